"""The `derivjax` command."""

import argparse
import contextlib
import importlib.metadata
import io
import json
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # JAX is imported only once there is something to check, so that --help is instant
    from derivjax.notes import ClaimReport, NotesReport
    from derivjax.notes.text.passages import Document

HANDBOOK = Path(__file__).parent / "handbook"
_PASSED, _FAILED, _UNDECIDED, _BROKEN = 0, 1, 2, 3


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    parser = _parser()
    options = parser.parse_args(argv)
    if (options.html or options.github) and not options.paths:
        parser.error("--html and --github need a file or a folder to check")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # notes may hold characters that a terminal cannot show
    try:
        if options.paths:
            return _check_paths(options)
        return _check_library(options.seed, options.json)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception:  # Python's own status would be 1, which says that a claim is false
        traceback.print_exc()
        return _BROKEN


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError("must be a whole number of 0 or more")
    return int(text)


def _page_path(text: str) -> Path:
    """Else `--html a.md b.md` would overwrite a.md."""
    if not text.lower().endswith((".html", ".htm")):
        raise argparse.ArgumentTypeError("takes the name of the page to write, which must end in .html")
    return Path(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="derivjax", description="Check derivations, in code and as written.")
    parser.add_argument("--version", action="version", version=importlib.metadata.version("derivjax"))
    check = parser.add_subparsers(required=True, dest="command").add_parser(
        "check",
        help="check the mathematics of Markdown, notebooks and LaTeX, or with none, the library itself",
        description="Check each claim in the mathematics of Markdown files, Jupyter notebooks and LaTeX files. "
        "With no path, check the hand gradient of every built-in model, and the handbook that derives them.",
        epilog="Exit status: 0 if every claim passes, 1 if one fails, 2 if none fails but some are unchecked, "
        "there are none, or a file cannot be read, 3 if derivjax itself fails.",
    )
    check.add_argument("paths", nargs="*", metavar="PATH", help="a file, or a folder to search")
    form = check.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print the result as JSON")
    form.add_argument(
        "--github", action="store_true", help="print failures, doubts and typos as GitHub annotations too"
    )
    check.add_argument(
        "--html", type=_page_path, metavar="FILE", help="write the document, typeset, with each sign marked"
    )
    check.add_argument("-v", "--verbose", action="store_true", help="list every claim and definition")
    check.add_argument("--allow-empty", action="store_true", help="succeed if there is no claim")
    check.add_argument(
        "--allow-unchecked", action="store_true", help="succeed if claims are unchecked, or there is none"
    )
    check.add_argument("--seed", type=_seed, default=0, help="of the random points (default: 0)")
    return parser


@contextlib.contextmanager
def _progress_bar(file: str) -> Iterator[Callable[[float], None]]:
    """Gives a function to call with each share of the work. The bar is shown only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda share: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(file, total=1)
        yield lambda share: bar.advance(task, share)


def _check_paths(options: argparse.Namespace) -> int:
    from derivjax.notes.checking import check_document
    from derivjax.notes.report import one_line, summary
    from derivjax.notes.search import read_all

    (documents, errors), reports, is_broken = read_all(options.paths), [], False
    for file, document in documents.items():
        try:
            with _progress_bar(one_line(file)) as advance:
                reports.append(check_document(document, options.seed, advance))
        except Exception as error:
            errors.append(f"{file}: derivjax itself failed, with {type(error).__name__}: {error}")
            is_broken = True
        else:
            _show(options, reports[-1].findings(verbose=options.verbose), reports[-1].claims)
    if reports or not errors:
        title = one_line(reports[0].file) if len(reports) == 1 else f"{len(reports)} files"
        _show(options, [*summary(reports), f"{title}: {_tally(reports)}"])
    if options.html and reports:
        errors += _write_page(options.html, [(documents[report.file], report) for report in reports])
    errors = list(map(one_line, errors))
    if options.json:
        print(json.dumps({**_as_json(reports), "errors": errors}, indent=1))
    for error in errors:
        print(error, file=sys.stderr)
    status = _status_of_notes(options, reports, has_errors=bool(errors))
    return _BROKEN if is_broken and status != _FAILED else status


def _show(options: argparse.Namespace, lines: list[str], claims: Sequence["ClaimReport"] = ()) -> None:
    from derivjax.notes.output import github

    if options.json or not lines:
        return
    if options.github:
        lines = [github.annotation(claim) for claim in claims if claim.is_finding] + github.as_text(lines)
    print(*lines, sep="\n", flush=True)


def _write_page(path: Path, results: Sequence[tuple["Document", "NotesReport"]]) -> list[str]:
    """The errors, if it could not be written."""
    from derivjax.notes.output.page import marked_page

    sources = {line.file for document, _ in results for line in document.lines}
    if path.exists() and any(map(path.samefile, sources)):
        return [f"{path}: it is one of the files that were checked, and was left as it is."]
    page = marked_page(results)
    try:
        path.write_text(page, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        return [f"{path}: {error.strerror}."]
    return []


def _status_of_notes(options: argparse.Namespace, reports: Sequence["NotesReport"], has_errors: bool) -> int:
    verdicts = {claim.verdict for report in reports for claim in report.claims}
    if options.allow_unchecked:
        verdicts.discard("unchecked")
    if options.allow_empty or options.allow_unchecked:
        verdicts.add("pass")
    return _status([*verdicts, "unchecked"] if has_errors else [*verdicts])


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
        "root_causes": [found._asdict() for report in reports for found in report.root_causes],
    }


def _tally(reports: Sequence["NotesReport"]) -> str:
    from derivjax.notes.report import tally

    return tally([claim for report in reports for claim in report.claims])


def _status(verdicts: Sequence[str]) -> int:
    return _FAILED if "fail" in verdicts else _PASSED if set(verdicts) == {"pass"} else _UNDECIDED
