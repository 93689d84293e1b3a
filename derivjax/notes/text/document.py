"""From a Markdown file, a notebook or a LaTeX file to its passages."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from derivjax.notes.errors import (
    MAX_FILE_BYTES,
    MAX_INCLUDED_BYTES,
    MAX_INCLUSIONS,
    MAX_NESTING,
    MAX_NOTEBOOK_BYTES,
    NotesError,
)
from derivjax.notes.text.latex import Inclusion, LatexReader
from derivjax.notes.text.markdown import markdown_passages
from derivjax.notes.text.passages import Document, Passage

_LATEX_CELL = re.compile(r"\s*%%(latex|markdown)\b")


def read_document(file: str) -> Document:
    """Raises `NotesError` if the file cannot be read."""
    document, suffix = Document([], []), Path(file).suffix.lower()
    if suffix == ".tex":
        document.passages.extend(_Project(document, file).passages(file, ()))
        return document
    is_notebook = suffix == ".ipynb"
    text = _read_text(file, MAX_NOTEBOOK_BYTES if is_notebook else MAX_FILE_BYTES)
    for cell, source in _cells(file, text) if is_notebook else [(None, text)]:
        lines, first = document.add_lines(source, file, cell)
        document.passages.extend(found._replace(line=first + found.line) for found in markdown_passages(lines))
    return document


def _read_text(file: str, limit: int) -> str:
    try:
        with open(file, "rb") as opened:
            data = opened.read(limit + 1)
        if len(data) > limit:
            raise NotesError(f"{file}: the file is larger than the limit of {limit:,} bytes. Split it.")
        text = data.decode("utf-8-sig")
    except OSError as error:
        raise NotesError(f"{file}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise NotesError(f"{file}: not UTF-8 text (at byte {error.start}). Save it as UTF-8.") from None
    if "\0" in text:
        raise NotesError(f"{file}: not UTF-8 text (it holds null bytes). Save it as UTF-8.")
    return text


def _cells(file: str, text: str) -> list[tuple[int, str]]:
    """The cells that a notebook renders as text."""
    try:
        cells = [(cell["cell_type"], "".join(cell.get("source", ""))) for cell in json.loads(text)["cells"]]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise NotesError(f"{file}: not a Jupyter notebook of format 4.") from None
    shown = [(n, source) for n, (kind, source) in enumerate(cells, 1) if kind != "code" or _LATEX_CELL.match(source)]
    if sum(len(source) for _, source in shown) > MAX_FILE_BYTES:
        raise NotesError(f"{file}: its Markdown is larger than the limit of {MAX_FILE_BYTES:,} characters. Split it.")
    return shown


class _Project:
    """A LaTeX file with all that it includes."""

    def __init__(self, document: Document, root: str) -> None:
        self.document, self.root, self.reader = document, root, LatexReader()
        self.size = self.count = 0

    def passages(self, file: str, outer: tuple[str, ...]) -> Iterator[Passage]:
        """`outer` are the files that include this one."""
        text = _read_text(file, MAX_FILE_BYTES)
        self.size, self.count = self.size + len(text), self.count + 1
        lines, first = self.document.add_lines(text, file)
        for found in self.reader.passages("\n".join(lines), first):
            if not isinstance(found, Inclusion):
                yield found
                continue
            if self.size > MAX_INCLUDED_BYTES or self.count > MAX_INCLUSIONS or len(outer) > MAX_NESTING:
                limits = f"{MAX_INCLUDED_BYTES:,} characters, {MAX_INCLUSIONS:,} files or a depth of {MAX_NESTING}"
                raise NotesError(f"{self.root}: what it includes is past the limit of {limits}.")
            try:
                chain = (*outer, os.path.realpath(file))
                included = self._locate(found.name, file, chain)
            except NotesError as error:
                yield Passage("unread", str(error), found.line)
            else:
                yield from self.passages(included, chain) if included else ()

    def _locate(self, name: str, file: str, chain: tuple[str, ...]) -> str | None:
        """The file that TeX would read, if it is one of LaTeX source: a figure or a bibliography is not."""
        for folder in dict.fromkeys(map(os.path.dirname, (self.root, file))):
            path = os.path.normpath(os.path.join(folder, name))
            source = path if path.lower().endswith(".tex") else path + ".tex"
            if os.path.isfile(source):
                if os.path.realpath(source) in chain:
                    raise NotesError(f"{name} includes itself")
                return source
            if os.path.isfile(path):
                return None
        raise NotesError(f"the included file {name} was not found")
