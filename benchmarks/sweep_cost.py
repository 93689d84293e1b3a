"""What `pytest --derivjax` adds to a suite: time and memory while it records, and time for each check.

    python -m benchmarks.sweep_cost

It needs PyTorch, and Linux or macOS. Each suite runs in turn with and without recording, and its best time counts.
"""

import json
import os
import pathlib
import statistics
import subprocess
import sys
import tempfile

SUITES = {
    "TinyTensors": "50,000 calls with 15 entries",
    "FusedLayers": "1,500 tests of three fused layers",
    "LargeTensors": "16 rules with 134 MB of operands",
    "EagerJax": "1,500 eager gradients in JAX",
    "CompiledJax": "52 compilations in JAX, up to 34 MB",
}
REPEATS = 3


def run(suite, folder, *options):
    """What the suite has measured of itself."""
    measures = folder / "measures.json"
    command = [sys.executable, "-m", "pytest", "-o", "addopts=", "-p", "no:cacheprovider", *options]
    command.append(f"{pathlib.Path(__file__).with_name('sweep_suites.py')}::Test{suite}")
    subprocess.run(command, env=os.environ | {"SWEEP_MEASURES": str(measures)}, stdout=subprocess.DEVNULL, check=True)
    return json.loads(measures.read_text())


def row(suite, folder):
    report = folder / "rules.json"
    run(suite, folder, "--derivjax", f"--derivjax-report={report}")
    rules = [rule for rule in json.loads(report.read_text())["rules"] if rule["verdict"] != "not run"]
    without_checks = ["--derivjax", "-o", f"derivjax_skip={' '.join(rule['name'] for rule in rules)}"]
    plain, recorded = zip(*((run(suite, folder), run(suite, folder, *without_checks)) for _ in range(REPEATS)))
    (before, after), (lean, full) = (
        [min(measures[key] for measures in runs) for runs in (plain, recorded)] for key in ("seconds", "megabytes")
    )
    passes = sum(rule["verdict"] == "pass" for rule in rules)
    each = statistics.median(rule["seconds"] for rule in rules)
    return (
        f"{before:.1f} s | {after / before - 1:+.0%} | {full - lean:+.0f} MB | {passes} of {len(rules)} | {each:.1f} s"
    )


def main():
    print("| Suite | Its time | With recording | Peak memory | Pass | Median check |\n" + "| --- " * 6 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for suite in sys.argv[1:] or SUITES:
            print(f"| {SUITES[suite]} | {row(suite, pathlib.Path(folder))} |", flush=True)


if __name__ == "__main__":
    main()
