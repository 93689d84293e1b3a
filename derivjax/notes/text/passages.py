"""What a file is cut into, whatever its format: formulas, directives, headings and the prose between them."""

import re
from typing import Literal, NamedTuple

MATH_ENVIRONMENTS = (
    "equation align aligned alignat xalignat flalign gather gathered multline eqnarray IEEEeqnarray split "
    "displaymath dmath math empheq"
).split()
DIRECTIVE = re.compile(r"\s*derivjax\s*[:：]", re.IGNORECASE)


class Passage(NamedTuple):
    """The text of an "unread" passage says why its mathematics was not read."""

    kind: Literal["display", "inline", "directive", "heading", "prose", "unread"]
    text: str
    line: int  # of its first character, as an index into `Document.lines`


class Line(NamedTuple):
    text: str
    file: str
    number: int  # from 1, within the file or within the notebook's cell
    cell: int | None = None

    def __str__(self) -> str:
        return f"line {self.number}" + (f" of cell {self.cell}" if self.cell else "")


class Document(NamedTuple):
    lines: list[Line]
    passages: list[Passage]

    def add_lines(self, text: str, file: str, cell: int | None = None) -> tuple[list[str], int]:
        """The lines of `text`, and the index of the first."""
        lines, first = re.split(r"\r\n?|\n", text), len(self.lines)
        self.lines.extend(Line(line, file, number, cell) for number, line in enumerate(lines, 1))
        return lines, first
