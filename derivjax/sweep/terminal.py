"""What `pytest --derivjax` prints."""

import collections
from collections.abc import Collection, Sequence
from typing import Any

from derivjax.recording.verdicts import VERDICTS
from derivjax.sweep.rows import Row
from derivjax.text import printable

_LONGEST_SUMMARY = 200  # characters


def _place(row: Row) -> str:
    return printable(f"{row.file}:{row.line}")


def write_reports(terminal: Any, rows: Sequence[Row], verdicts: Collection[str]) -> None:
    for row in rows:
        if row.verdict in verdicts and row.report:
            terminal.write_sep("_", printable(row.name), red=row.verdict == "fail", bold=True)
            terminal.write_line(f"{_place(row)}, called by {printable(row.test or 'an import')}")
            terminal.write_line(printable(row.report))


def write_table(terminal: Any, rows: Sequence[Row], failing: Collection[str], notes: Sequence[str]) -> None:
    terminal.write_line(f"derivjax: {len(rows)} hand-written {'rule' if len(rows) == 1 else 'rules'}", bold=True)
    listed = [row for verdict in VERDICTS for row in rows if row.verdict == verdict != "pass"]
    cells = [(row.verdict.replace("fail", "FAIL"), printable(row.name), _place(row)) for row in listed]
    widths = [max(map(len, column)) for column in zip(*cells)]
    for row, texts in zip(listed, cells):
        summary = " ".join(printable(row.summary).split())
        if len(summary) > _LONGEST_SUMMARY:
            summary = summary[:_LONGEST_SUMMARY] + "..."
        line = "  ".join(["", *map(str.ljust, texts, widths), summary]).rstrip()
        terminal.write_line(line, red=row.verdict in failing)
    passes = collections.Counter(row.verdict for row in rows)["pass"]
    if passes:
        terminal.write_line(f"  {passes} pass", green=True)
    for note in notes:
        terminal.write_line(f"  {printable(note)}", yellow=True)
