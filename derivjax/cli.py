"""The `derivjax` command."""

import argparse
import importlib.metadata
import io
import json
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # JAX is imported only once there is something to check, so that --help is instant
    from derivjax.notes import NotesReport

HANDBOOK = Path(__file__).parent / "handbook"
_SUFFIXES = (".md", ".markdown", ".qmd", ".rmd", ".ipynb")
_PASSED, _FAILED, _UNDECIDED = 0, 1, 2


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    options = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # notes may hold characters that a terminal cannot show
    try:
        if options.paths:
            return _check_paths(options.paths, options.seed, options.json)
        return _check_library(options.seed, options.json)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError("must be a whole number of 0 or more")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="derivjax", description="Check derivations, in code and as written.")
    parser.add_argument("--version", action="version", version=importlib.metadata.version("derivjax"))
    check = parser.add_subparsers(required=True, dest="command").add_parser(
        "check",
        help="check the mathematics of Markdown files and notebooks, or with none, the library itself",
        description="Check each equals sign in the display mathematics of Markdown files and Jupyter notebooks. "
        "With no path, check the hand gradient of every built-in model, and the handbook that derives them.",
        epilog="Exit status: 0 if every claim passes, 1 if one fails, 2 if none fails but some are unchecked, "
        "there are none, or a file cannot be read.",
    )
    check.add_argument("paths", nargs="*", type=Path, metavar="PATH", help="a file, or a folder to search")
    check.add_argument("--json", action="store_true", help="print the result as JSON")
    check.add_argument("--seed", type=_seed, default=0, help="of the random points (default: 0)")
    return parser


def _files(paths: Sequence[Path]) -> Iterator[Path]:
    """Each file as given, and the notes in each folder, apart from hidden ones such as .git and .ipynb_checkpoints."""
    for path in paths:
        if not os.path.isdir(path):
            yield path
        for folder, folders, names in os.walk(path):
            folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "node_modules")
            yield from (Path(folder, name) for name in sorted(names) if name.lower().endswith(_SUFFIXES))


def _check_paths(paths: Sequence[Path], seed: int, as_json: bool) -> int:
    from derivjax.check.display import printable
    from derivjax.notes import NotesError, check_notes

    reports, errors = [], []
    for path in dict.fromkeys(_files(paths)):
        try:
            reports.append(check_notes(path, seed=seed, raise_exception=False))
        except NotesError as error:
            errors.append(printable(str(error)).replace("\n", r"\n"))
            print(errors[-1], file=sys.stderr)
        else:
            if not as_json:
                print(reports[-1], flush=True)
    if as_json:
        print(json.dumps({**_as_json(reports), "errors": errors}, indent=1))
    elif len(reports) > 1 or not (reports or errors):
        print(f"{len(reports)} files: {_tally(reports)}")
    return _status([claim.verdict for report in reports for claim in report.claims] + ["unread"] * len(errors))


def _check_library(seed: int, as_json: bool) -> int:
    from derivjax.models.catalog import MODELS, check_builtin
    from derivjax.notes import check_notes

    show = lambda text: None if as_json else print(text, flush=True)
    width, models = max(map(len, MODELS)), []
    show(f"{'model':{width}}  points  worst error  resolution  verdict")
    for name in MODELS:
        report = check_builtin(name, seed=seed)
        show(f"{name:{width}}  {report.points:6}  {report.error:11.1e}  {report.resolution:10.1e}  {report.verdict}")
        if not report:
            show(report)
        fields = ("points", "error", "resolution", "verdict")
        models.append({"model": name, **{field: getattr(report, field) for field in fields}})
    paths = sorted(path for path in HANDBOOK.glob("*.md") if path.name != "README.md")
    pages = [check_notes(path, seed=seed, raise_exception=False) for path in paths]
    claims = [claim for page in pages for claim in page.claims]
    for claim in claims:
        if claim.verdict != "pass":
            show(claim)
    show(f"\nhandbook, {len(pages)} pages: {_tally(pages)}")
    if as_json:
        print(json.dumps({"models": models, **_as_json(pages)}, indent=1))
    return _status([*(model["verdict"] for model in models), *(claim.verdict for claim in claims)])


def _as_json(reports: Sequence["NotesReport"]) -> dict[str, list[dict[str, object]]]:
    return {
        "claims": [claim._asdict() for report in reports for claim in report.claims],
        "definitions": [found._asdict() for report in reports for found in report.definitions],
    }


def _tally(reports: Sequence["NotesReport"]) -> str:
    from derivjax.notes.report import tally

    return tally([claim for report in reports for claim in report.claims])


def _status(verdicts: Sequence[str]) -> int:
    return _FAILED if "fail" in verdicts else _PASSED if set(verdicts) == {"pass"} else _UNDECIDED
