"""What a file is cut into, whatever its format: formulas, directives, headings and the prose between them."""

import bisect
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

MATH_ENVIRONMENTS = (
    "equation align aligned alignat xalignat flalign gather gathered multline eqnarray IEEEeqnarray split "
    "displaymath dmath math empheq"
).split()
DIRECTIVE = re.compile(r"\s*derivjax\s*[:：]", re.IGNORECASE)


class Position(NamedTuple):
    line: int  # an index into `Document.lines`
    column: int = 0  # from 0


NOWHERE = Position(0)  # of what no file holds


class Positions:
    """Turns offsets into a text, whose first line has the index `first_line`, into positions."""

    def __init__(self, text: str, first_line: int = 0) -> None:
        self._first_line = first_line
        self.starts = [0, *(found.end() for found in re.finditer("\n", text))]

    def at(self, offset: int) -> Position:
        row = bisect.bisect_right(self.starts, offset) - 1
        return Position(self._first_line + row, offset - self.starts[row])


class Passage(NamedTuple):
    """The text of an "unread" passage says why its mathematics was not read."""

    kind: Literal["display", "inline", "directive", "macro", "heading", "prose", "code", "unread"]
    text: str
    start: Position

    @property
    def line(self) -> int:
        return self.start.line

    def moved_down(self, lines: int) -> "Passage":
        return self._replace(start=Position(self.line + lines, self.start.column))


class Line(NamedTuple):
    text: str
    file: str
    number: int  # from 1, within the file or within the notebook's cell
    cell: int | None = None

    def __str__(self) -> str:
        if self.cell:
            return f"line {self.number} of cell {self.cell}"
        return f"line {self.number}"


class Addition(NamedTuple):
    """A line that the file does not have, to see what it would do."""

    text: str
    before: Line


@dataclass
class Document:
    file: str
    additions: Sequence[Addition] = ()
    lines: list[Line] = field(default_factory=list)
    passages: list[Passage] = field(default_factory=list)

    @property
    def is_latex(self) -> bool:
        return self.file.lower().endswith(".tex")

    def add_lines(self, text: str, file: str, cell: int | None = None) -> tuple[list[str], int]:
        """The lines of `text` with any additions, and the index of the first. An addition shifts no line's number."""
        first = len(self.lines)
        for number, content in enumerate(re.split(r"\r\n?|\n", text), 1):
            line = Line(content, file, number, cell)
            self.lines += [line._replace(text=added.text) for added in self.additions if added.before == line]
            self.lines.append(line)
        return [line.text for line in self.lines[first:]], first
