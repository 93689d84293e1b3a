"""Runs the tests that involve a device, and the benchmarks, on whatever accelerator is present. Writes one report.

Each part has a process and a time limit of its own, so a lost device or a hang costs only that part. It exits with 1
if a test fails, a result is not accurate, or a part does not end. No missed goal of speed fails it.
"""

import argparse
import concurrent.futures
import json
import os
import pathlib
import subprocess
import sys
import time
from typing import NamedTuple

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # several processes share the GPU

import jax

from benchmarks import derivatives, device_fits, results
from benchmarks.rows import Row

ROOT = pathlib.Path(__file__).parents[1]
SECTIONS = {"gradient": derivatives.gradient, "fits": device_fits.against_cpu}
GOALS = {"gradient": 1.8, "fits": 10}  # ratios; that of the gradient is not for networks, nor for 100 rows
FOR_TESTS, FOR_A_SECTION = 260, 100  # seconds; with two sections that is under 8 minutes
ON_A_CPU = 0.1  # of the rows, where the benchmarks only show that they work
DESCRIBE_PYTORCH = """
import torch
name = torch.cuda.get_device_name() if torch.cuda.is_available() else torch.accelerator.current_accelerator(True)
print(f"PyTorch {torch.__version__} on {name or 'a stand-in'}")
"""


class Part(NamedTuple):
    output: str
    errors: str
    ending: str  # empty if it succeeded


def run(arguments, seconds, **environment):
    process = subprocess.Popen(
        [sys.executable, "-u", *arguments],
        cwd=ROOT,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    try:
        output, errors = process.communicate(timeout=max(seconds, 0))
    except subprocess.TimeoutExpired:
        process.kill()
        return Part(*process.communicate(), "ran out of time")
    return Part(output, errors, f"exited with {process.returncode}" if process.returncode else "")


def run_tests(files, seconds):
    """Yields each file's part of the report, and whether it passed."""
    deadline = time.monotonic() + seconds
    pytorch = run(["-c", DESCRIBE_PYTORCH], seconds).output.strip()
    yield pytorch or "PyTorch is not installed, so its tests were not run.", True
    files = [file for file in files if pytorch or "torch" not in file.name]
    interpret = {"TRITON_INTERPRET": "1"} if "stand-in" in pytorch else {}

    def test(file):
        options = ["-n0", "-q", "-ra", "--tb=short", "-p", "no:cacheprovider"]
        return run(["-m", "pytest", *options, str(file)], deadline - time.monotonic(), **interpret)

    with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
        for file, part in zip(files, pool.map(test, files)):
            yield f"## {file.name}: {part.ending or 'no failure'}\n\n{quoted(part)}", not part.ending


def quoted(part):
    text = part.output + (part.errors[-4000:] if part.ending else "")
    return "\n".join(f"    {line}" for line in text.strip().splitlines())


def run_section(name, scale, seconds):
    """Its part of the report, and whether it ended and was accurate. The rows before a crash are kept."""
    part = run(["-m", "benchmarks.accelerator", "--section", name, "--scale", str(scale)], seconds)
    rows = [Row(*json.loads(line)) for line in part.output.splitlines() if line.startswith("[") and line.endswith("]")]
    caption = " ".join(SECTIONS[name].__doc__.split())
    goal = f"The goal on an accelerator is a ratio of {GOALS[name]}."
    text = [f"## {name}: {part.ending or 'ended'}", f"{caption} {goal}", results.table(rows)]
    if part.ending:
        text.append(quoted(part._replace(output="")))
    return "\n\n".join(text), not part.ending and all(row.accurate for row in rows)


def parts(scale):
    setting = ", ".join(f"{key} {value}" for key, value in results.environment(scale).items())
    yield f"# derivjax on {jax.devices()[0].device_kind}\n\n{setting}", True
    yield from run_tests(sorted((ROOT / "tests" / "devices").glob("test_*.py")), FOR_TESTS)
    for name in SECTIONS:
        yield run_section(name, scale, FOR_A_SECTION)


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accelerator", description=__doc__)
    parser.add_argument("--out", type=pathlib.Path, default=ROOT / "benchmarks/out/accelerator.md", help="a file")
    parser.add_argument("--scale", type=float, help="the share of each benchmark's rows")
    parser.add_argument("--section", choices=SECTIONS, help="only print this benchmark's rows, as JSON")
    options = parser.parse_args(argv)
    scale = options.scale or (ON_A_CPU if jax.default_backend() == "cpu" else 1)
    if options.section:
        for row in SECTIONS[options.section](scale):
            print(json.dumps(row, default=lambda number: number.item()))
        return 0
    start, has_failed = time.monotonic(), False
    options.out.parent.mkdir(parents=True, exist_ok=True)
    with options.out.open("w", encoding="utf-8") as report:
        for text, is_good in parts(scale):
            has_failed |= not is_good
            for file in (sys.stdout, report):
                print(text, end="\n\n", file=file, flush=True)
    print(
        f"{'Something failed' if has_failed else 'Nothing failed'} in {time.monotonic() - start:.0f} s: {options.out}"
    )
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
