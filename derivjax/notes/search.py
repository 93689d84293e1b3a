"""Finding and reading the files that a command names."""

import os
from collections.abc import Iterator, Sequence

from derivjax.notes.errors import NotesError
from derivjax.notes.text.document import read_document
from derivjax.notes.text.passages import Document

SUFFIXES = (".md", ".markdown", ".qmd", ".rmd", ".ipynb", ".tex")


def read_all(paths: Sequence[str]) -> tuple[dict[str, Document], list[str]]:
    """The documents by file, and what could not be read. A file is read once, however it is reached."""
    documents, errors, seen = {}, [], set()
    for path in paths:
        for file in _search(path, seen, errors) if os.path.isdir(path) else [path] * _is_new(path, seen):
            try:
                documents[file] = read_document(file)
            except NotesError as error:
                errors.append(str(error))
    # A LaTeX file that another one includes is checked there, with its preamble.
    parts = {file: {line.file for line in document.lines} for file, document in documents.items()}
    included: set[str] = set()
    for file in sorted(parts, key=lambda file: -len(parts[file])):
        if os.path.realpath(file) in included:
            del documents[file]
        included |= set(map(os.path.realpath, parts[file]))
    return documents, errors


def _is_new(path: str, seen: set[str]) -> bool:
    count = len(seen)
    seen.add(os.path.realpath(path))
    return len(seen) > count


def _search(top: str, seen: set[str], errors: list[str]) -> Iterator[str]:
    report = lambda error: errors.append(f"{error.filename}: this folder was not searched: {error.strerror}.")
    for folder, folders, names in os.walk(top, onerror=report, followlinks=True) if _is_new(top, seen) else ():
        inside = lambda name, folder=folder: os.path.normpath(os.path.join(folder, name))
        folders.sort(key=lambda name: (os.path.islink(inside(name)), name))
        folders[:] = [name for name in folders if _is_the_authors(name, inside(name)) and _is_new(inside(name), seen)]
        for file in (inside(name) for name in sorted(names) if name.lower().endswith(SUFFIXES) and name[0] != "."):
            if not os.path.isfile(file):  # opening a pipe would wait for ever
                errors.append(f"{file}: not a regular file.")
            elif _is_new(file, seen):
                yield file


def _is_the_authors(name: str, folder: str) -> bool:
    is_environment = any(os.path.exists(os.path.join(folder, mark)) for mark in ("pyvenv.cfg", "conda-meta"))
    return not (name.startswith(".") or name in ("node_modules", "site-packages") or is_environment)
