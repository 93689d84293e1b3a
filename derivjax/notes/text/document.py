"""From a Markdown file, a notebook or a LaTeX file to its passages."""

import contextlib
import json
import os
import re
from collections.abc import Iterator, Sequence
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
from derivjax.notes.text.passages import Addition, Document, Passage

_LATEX_CELL = re.compile(r"\s*%%(latex|markdown)\b")


def read_document(file: str, additions: Sequence[Addition] = ()) -> Document:
    """Raises `NotesError` if the file cannot be read."""
    document = Document(file, additions)
    if document.is_latex:
        document.passages.extend(_Project(document).passages(file, ()))
        return document
    if Path(file).suffix.lower() == ".ipynb":
        cells = _cells(file, _read_text(file, MAX_NOTEBOOK_BYTES))
    else:
        cells = [(None, _read_text(file, MAX_FILE_BYTES))]
    for cell, source in cells:
        lines, first = document.add_lines(source, file, cell)
        document.passages.extend(passage.moved_down(first) for passage in markdown_passages(lines))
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

    def __init__(self, document: Document) -> None:
        self.document = document
        self.reader = LatexReader()
        self.size = 0
        self.count = 0

    def passages(self, file: str, outer: tuple[str, ...]) -> Iterator[Passage]:
        """`outer` are the files that include this one."""
        text = _read_text(file, MAX_FILE_BYTES)
        self.size += len(text)
        self.count += 1
        lines, first = self.document.add_lines(text, file)
        chain = (*outer, os.path.realpath(file))
        for found in self.reader.passages("\n".join(lines), first):
            if not isinstance(found, Inclusion):
                yield found
                continue
            if self.size > MAX_INCLUDED_BYTES or self.count > MAX_INCLUSIONS or len(outer) > MAX_NESTING:
                limits = f"{MAX_INCLUDED_BYTES:,} characters, {MAX_INCLUSIONS:,} files or a depth of {MAX_NESTING}"
                raise NotesError(f"{self.document.file}: what it includes is past the limit of {limits}.")
            if found.is_package:
                yield from self._package(found, file, chain)
            else:
                yield from self._included(found, file, chain)

    def _paths(self, name: str, file: str) -> list[str]:
        """TeX looks beside the main file. The `import` package also looks beside the one that includes."""
        folders = dict.fromkeys([os.path.dirname(self.document.file), os.path.dirname(file)])
        return [os.path.normpath(os.path.join(folder, name)) for folder in folders]

    def _included(self, inclusion: Inclusion, file: str, chain: tuple[str, ...]) -> Iterator[Passage]:
        for path in self._paths(inclusion.name, file):
            source = path if path.lower().endswith(".tex") else path + ".tex"
            if os.path.realpath(source) in chain:
                yield Passage("unread", f"{inclusion.name} includes itself", inclusion.start)
                return
            if os.path.isfile(source):
                yield from self.passages(source, chain)
                return
            if os.path.isfile(path):  # a figure or a bibliography
                return
        yield Passage("unread", f"the included file {inclusion.name} was not found", inclusion.start)

    def _package(self, inclusion: Inclusion, file: str, chain: tuple[str, ...]) -> Iterator[Passage]:
        """The macros of a package that lies beside the paper. A journal's style file need not be UTF-8."""
        source = next(filter(os.path.isfile, self._paths(inclusion.name + ".sty", file)), None)
        if source is None or os.path.realpath(source) in chain:
            return
        with contextlib.suppress(NotesError):
            for passage in self.passages(source, chain):
                if passage.kind == "macro":
                    yield from (passage, Passage("prose", "", passage.start))
