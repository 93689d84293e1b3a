"""From a Markdown file or a notebook to its passages: formulas, directives, headings and the prose between them.

Markdown's parser says where code, headings and quotes are. Mathematics is then found in the source itself, because a
formula may open in mid-sentence and hold lines, such as `- b` or a lone `=`, that Markdown would take for structure.
"""

import bisect
import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from markdown_it import MarkdownIt

from derivjax.notes.errors import MAX_FILE_BYTES, MAX_NOTEBOOK_BYTES, NotesError


class Passage(NamedTuple):
    kind: Literal["display", "inline", "directive", "heading", "prose", "unclosed"]
    text: str
    line: int  # of its first character, as an index into `Document.lines`


class Line(NamedTuple):
    text: str
    number: int  # from 1, within the file or within the notebook's cell
    cell: int | None

    def __str__(self) -> str:
        return f"line {self.number}" + (f" of cell {self.cell}" if self.cell else "")


class Document(NamedTuple):
    lines: list[Line]
    passages: list[Passage]


def read_document(path: Path) -> Document:
    """Read a Markdown file, or the Markdown cells of a notebook. Raises `NotesError` if that is impossible."""
    is_notebook = path.suffix.lower() == ".ipynb"
    text = _read_text(path, MAX_NOTEBOOK_BYTES if is_notebook else MAX_FILE_BYTES)
    document = Document([], [])
    for cell, source in _markdown_cells(path, text) if is_notebook else [(None, text)]:
        lines, first = re.split(r"\r\n?|\n", source), len(document.lines)
        document.lines.extend(Line(line, number, cell) for number, line in enumerate(lines, 1))
        document.passages.extend(found._replace(line=first + found.line) for found in _Scanner(lines).passages())
    return document


def _read_text(path: Path, limit: int) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
        if len(data) > limit:
            raise NotesError(f"{path}: the file is larger than the limit of {limit:,} bytes. Split it.")
        text = data.decode("utf-8-sig")
    except OSError as error:
        raise NotesError(f"{path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise NotesError(f"{path}: not UTF-8 text (at byte {error.start}). Save it as UTF-8.") from None
    if "\0" in text:
        raise NotesError(f"{path}: not UTF-8 text (it holds null bytes). Save it as UTF-8.")
    return text


def _markdown_cells(path: Path, text: str) -> list[tuple[int, str]]:
    try:
        cells = enumerate(json.loads(text)["cells"], 1)
        sources = [(number, "".join(cell["source"])) for number, cell in cells if cell["cell_type"] == "markdown"]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise NotesError(f"{path}: not a Jupyter notebook of format 4.") from None
    if sum(len(source) for _, source in sources) > MAX_FILE_BYTES:
        raise NotesError(f"{path}: its Markdown is larger than the limit of {MAX_FILE_BYTES:,} characters. Split it.")
    return sources


_MARKDOWN = MarkdownIt("commonmark", {"html": False, "maxNesting": 100}).disable(["inline", "lheading", "reference"])
_OPENER = re.compile(
    r"<!--|<(?:code|pre|script|style)\b|\$\$|\$`|\$|`{1,16}|\\\\?[\[(]"
    r"|\\begin\{(?:equation|align|aligned|alignat|flalign|gather|multline|eqnarray|split)\*?\}|\\.|\n"
)
_CLOSERS = {"<!--": "-->", "$`": "`$", r"\[": r"\]", r"\(": r"\)", r"\\[": r"\\]", r"\\(": r"\\)"}
_DIRECTIVE = re.compile(r"\s*derivjax\s*[:：]", re.IGNORECASE)


class _Scanner:
    """Finds the passages of one piece of Markdown, in a single pass."""

    def __init__(self, lines: list[str]) -> None:
        self.text = "\n".join(lines) + "\n"
        self.starts = [0, *itertools.accumulate(len(line) + 1 for line in lines)]
        self.quote_depth = [0] * len(lines)
        self.blocks: dict[int, tuple[int, Passage | None]] = {}  # first line: (line after the last, what it holds)
        self.walls = [len(lines)]  # lines that no formula runs across
        self.blanks = [n for n, line in enumerate([*lines, ""]) if not line.strip(" \t>")]
        self.next_found: dict[str, int] = {}
        for token in _MARKDOWN.parse(self.text):
            first, end = token.map or (0, 0)
            if token.type == "blockquote_open":
                self.quote_depth[first:end] = [depth + 1 for depth in self.quote_depth[first:end]]
            elif token.type == "heading_open":
                self.blocks[first] = first, Passage("heading", "", first)
            elif token.type in ("fence", "code_block"):
                is_math = token.info.strip(" {}").lower() == "math"
                self.blocks[first] = end, Passage("display", token.content, first + 1) if is_math else None
            if token.type in ("heading_open", "fence"):
                self.walls.insert(-1, first)

    def passages(self) -> Iterator[Passage]:
        position = prose = 0
        while position < len(self.text):
            line = self._line(position)
            if position == self.starts[line] and line in self.blocks:
                end, found = self.blocks.pop(line)
                start, position = position, self.starts[end]
            else:
                opener = _OPENER.search(self.text, position)
                assert opener  # the text ends with a newline
                start = opener.start()
                position, found = self._enclosed(opener)
                if found is None:
                    continue
            yield Passage("prose", self.text[prose:start], self._line(prose))
            prose = position
            if found:
                yield found
        yield Passage("prose", self.text[prose:], self._line(prose))

    def _line(self, position: int) -> int:
        return bisect.bisect_right(self.starts, position) - 1

    def _enclosed(self, opener: re.Match[str]) -> tuple[int, Passage | None]:
        """Where to read on after `opener`, and the passage that it opens, if any."""
        mark, start, line = opener.group(), opener.end(), self._line(opener.start())
        if mark.startswith(r"\begin"):
            closer, start = mark.replace("begin", "end"), opener.start()
        elif mark[0] in "$`" or mark in _CLOSERS:
            closer = _CLOSERS.get(mark, mark)
        elif mark[0] == "<":
            closer = f"</{mark[1:]}>"
        else:
            return start, None
        is_display = mark in ("$$", r"\[", r"\\[") or mark.startswith(r"\begin")
        stops = self.walls if is_display else self.blanks
        limit = len(self.text) if mark[0] == "<" else self.starts[stops[bisect.bisect_right(stops, line)]]
        end = self._find(closer, opener.end())
        if end >= limit:
            return opener.end(), Passage("unclosed", mark, line) if is_display and mark[-1] != "[" else None
        after = end + len(closer)
        body = self.text[start : after if mark.startswith(r"\begin") else end]
        body = re.sub(rf"\n(?:[ \t]*>){{0,{self.quote_depth[line]}}}", "\n", body)
        if mark == "<!--" and (directive := _DIRECTIVE.match(body)):
            return after, Passage("directive", body[directive.end() :], line)
        if mark[0] in "<`":
            return after, None
        if mark == "$" and self._is_money(start, end):
            return start, None
        return after, Passage("display" if is_display else "inline", body, line)

    def _find(self, closer: str, start: int) -> int:
        """The next unescaped `closer`. Answers are kept, so that many unclosed openers cost one search."""
        if self.next_found.get(closer, -1) < start:
            edge = "`" if set(closer) == {"`"} else ""
            pattern = rf"(?<!`){closer}(?!`)" if edge else rf"(?<![^\\]\\){re.escape(closer)}"
            found = re.compile(pattern).search(self.text, start)
            self.next_found[closer] = found.start() if found else len(self.text)
        return self.next_found[closer]

    def _is_money(self, start: int, end: int) -> bool:
        """Whether the dollar signs around `text[start:end]` belong to amounts, as in `$5 or $6` and `5$ or 6$`."""
        before, body, after = self.text[max(start - 2, 0)], self.text[start:end], self.text[end + 1]
        if before.isdigit() and body[0] in " ,.)\n":
            return True
        is_amount = re.match(r"\d[\d,.]*[kKM]?(?:[,.;:)]?\s+[^\W\d]{2}|[^\x00-\x7f]|\s*\|)", body)
        return body[0].isdigit() and (after.isdigit() or after == "$" or bool(is_amount and "\\" not in body))
