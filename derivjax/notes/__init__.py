"""Checking derivations as they are written, in Markdown and LaTeX.

A file passes through these stages, and each imports only those before it:

    text/         the document, and a syntax tree for each side of each formula
    pages/        declarations, definitions and claims, in the order of reading
    meaning/      names and shapes: a graph of array operations
    evaluate.py   the graph's values; functions.py offers them to `load_notes`
    verdicts/     one reading for each section (settle.py), then a verdict on each claim (judge.py)
    advice.py     the lines that an author could add, each tried on the file
    checking.py   runs these stages for report.py; search.py finds the files for the command
    output/       the marked-up page, and GitHub's annotations
"""

from derivjax.notes.checking import check_notes
from derivjax.notes.errors import NotesError
from derivjax.notes.functions import Notes, load_notes
from derivjax.notes.report import ClaimReport, NotesReport

__all__ = ["ClaimReport", "Notes", "NotesError", "NotesReport", "check_notes", "load_notes"]
