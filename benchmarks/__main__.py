"""Times hand derivatives against autodiff, and fits against other libraries. Writes JSON, tables and a plot.

It exits with 1 if derivjax is less accurate than a section requires. No time, however slow, fails it.
"""

import argparse
import inspect
import pathlib
import sys

from benchmarks import calls, derivatives, fits, growth, results
from benchmarks.rows import OURS

SECTIONS = {
    section.__name__: section
    for section in (
        derivatives.gradient,
        derivatives.read,
        derivatives.hessian,
        derivatives.loop,
        fits.linear,
        fits.nonlinear,
        calls.calls,
        growth.growth,
    )
}
QUICK = 0.02  # of the rows


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; by default all")
    parser.add_argument("--quick", action="store_true", help="use small problems, to see that it all works")
    parser.add_argument("--out", type=pathlib.Path, default=pathlib.Path(__file__).parent / "out", help="a folder")
    options = parser.parse_args(argv)
    if unknown := [name for name in options.sections if name not in SECTIONS]:
        parser.error(f"there is no section {unknown[0]!r}; choose from {', '.join(SECTIONS)}")
    scale, folder = (QUICK, options.out / "quick") if options.quick else (1, options.out)
    setting, captions = results.environment(scale), {name: inspect.getdoc(run) for name, run in SECTIONS.items()}
    done, inaccurate = results.earlier(folder, setting), []
    for name in options.sections or SECTIONS:
        done[name] = rows = list(SECTIONS[name](scale))
        print(f"## {name}", captions[name], results.table(rows), sep="\n\n", end="\n\n", flush=True)
        inaccurate += [f"{name}: {row.problem}" for row in rows if row.contender == OURS and not row.accurate]
        results.write(folder, setting, {name: done[name] for name in SECTIONS if name in done}, captions)
    print(f"The results are in {folder}.", *(f"Not accurate enough in {place}" for place in inaccurate), sep="\n")
    return 1 if inaccurate else 0


if __name__ == "__main__":
    sys.exit(main())
