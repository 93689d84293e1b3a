"""Checking derivations as they are written, in Markdown and LaTeX.

A file passes through five stages:

    document           document.py finds the formulas
    syntax tree        macros.py, tokens.py, statements.py, parser.py with grammar.lark
    names and shapes   page.py reads the statements in order; resolve.py turns a formula into a graph.py
    JAX function       evaluate.py, and functions.py for `load_notes`
    claim              judge.py, which asks derivjax.check through trial.py
"""

from derivjax.notes.errors import NotesError
from derivjax.notes.functions import Notes, load_notes
from derivjax.notes.report import ClaimReport, NotesReport, check_notes

__all__ = ["ClaimReport", "Notes", "NotesError", "NotesReport", "check_notes", "load_notes"]
