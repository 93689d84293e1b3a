"""From the passages of a document to their statements."""

import re

from derivjax.notes.errors import Unreadable, as_unreadable
from derivjax.notes.pages.conventions import (
    EINSTEIN,
    index_letters,
    raised_labels,
    with_einstein_sums,
    with_raised_labels,
)
from derivjax.notes.text.macros import Macros, Token, split_tex
from derivjax.notes.text.passages import Passage
from derivjax.notes.text.statements import Statement, split_statements
from derivjax.notes.text.syntax import Node
from derivjax.notes.text.tokens import classify


def all_formulas(passages: list[list[Statement]]) -> list[Node]:
    return [as_formula(found) for statements in passages for main in statements for found in (main, *main.asides)]


def with_conventions(passages: list[Passage], formulas: list[list[Statement]]) -> list[list[Statement]]:
    labels = raised_labels(all_formulas(formulas))
    said = (
        n for n, found in enumerate(passages) if found.kind in ("prose", "directive") and EINSTEIN.search(found.text)
    )
    einstein = next(said, len(passages))

    def written_out(statement: Statement, sums: bool) -> Statement:
        sides = [with_raised_labels(side, labels) for side in statement.sides]
        sides = [with_einstein_sums(side, frozenset(index_letters(sides[0]))) if sums else side for side in sides]
        return statement._replace(sides=tuple(sides), asides=tuple(written_out(a, sums) for a in statement.asides))

    return [[written_out(found, n > einstein) for found in statements] for n, statements in enumerate(formulas)]


def stands_alone(passages: list[Passage], n: int) -> bool:
    """Whether an inline equation has a paragraph, an item or a line of its own, and so serves as a display."""
    if passages[n].kind != "inline" or "=" not in passages[n].text:
        return False
    before, after = ("\n\n" * (n == 1) + passages[n - 1].text)[-40:], (passages[n + 1].text + "\n")[:40]
    ends = r"\n[ \t>]*\n|\\\\|<br ?/?>|</?center>|  \n"
    starts = rf"(?:{ends}|\n\s*(?:[-*+]|\d+\.|\\item) )[\s>]*$"
    return bool(re.search(starts, before) and re.match(rf"[ .,;。，]*(?:{ends}|\n\s*[-*+] )", after))


def statements_of(passage: Passage, macros: Macros) -> list[Statement]:
    text = (
        re.sub(r"^\s*(assume|skip|summation convention)\b", "", passage.text)
        if passage.kind == "directive"
        else passage.text
    )
    try:
        if passage.kind == "unread":
            raise Unreadable(passage.text)
        if passage.kind in ("display", "inline", "directive"):
            return split_statements(classify(macros.expand(split_tex(text, passage.line))))
    except Exception as error:
        lines = [passage.line + n for n, line in enumerate(text.split("\n")) if "=" in line] or [passage.line]
        reason = as_unreadable(error)
        side = Node("unreadable", str(reason), cause=reason.cause)
        return [Statement((side, side), (Token("REL", "=", lines[0]),))]
    return []


def as_formula(statement: Statement) -> Node:
    if not statement.relations:
        return statement.sides[0]
    return Node("relation", " ".join(relation.text for relation in statement.relations), statement.sides)
