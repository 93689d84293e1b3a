"""A rule's verdict as `--derivjax-report` writes it. The workers of pytest-xdist hand theirs over in the same form."""

import json
import pathlib
from collections.abc import Iterable
from typing import NamedTuple

from derivjax.recording.verdicts import VERDICTS, RuleVerdict

ENDED_BEFORE, ENDED_DURING = "the run ended before its check", "the run ended during its check"


class Row(NamedTuple):
    name: str
    file: str  # from pytest's root folder, if it lies there
    line: int
    verdict: RuleVerdict
    test: str | None = None
    summary: str = ""
    report: str = ""
    seconds: float = 0.0  # that its check took


def write(path: pathlib.Path, rows: Iterable[Row]) -> None:
    path.write_text(json.dumps({"rules": [row._asdict() for row in rows]}, indent=2) + "\n", encoding="utf-8")


def read(path: pathlib.Path) -> list[Row]:
    return [Row(**fields) for fields in json.loads(path.read_text(encoding="utf-8"))["rules"]]


def _precedence(row: Row) -> tuple[bool, bool, bool, int]:
    """Only a failure outranks a check that a worker never finished."""
    return row.verdict != "fail", row.summary != ENDED_DURING, row.summary != ENDED_BEFORE, VERDICTS.index(row.verdict)


def merged(rows: Iterable[Row]) -> list[Row]:
    """One for each rule, in the order of their places."""
    chosen: dict[tuple[str, int, str], Row] = {}
    for row in sorted(rows, key=_precedence):
        chosen.setdefault((row.file, row.line, row.name), row)
    return [chosen[key] for key in sorted(chosen)]
