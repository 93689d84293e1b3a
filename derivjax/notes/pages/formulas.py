"""From the passages of a document to their statements."""

import re

from derivjax.notes.errors import Unreadable, as_unreadable
from derivjax.notes.pages.conventions import (
    EINSTEIN,
    depth_names,
    index_letters,
    raised_labels,
    with_divergences,
    with_einstein_sums,
    with_last_layer,
    with_raised_labels,
    with_sequences,
)
from derivjax.notes.pages.layers import lettered_layers, with_layers
from derivjax.notes.text.brackets import mark_stray_braces
from derivjax.notes.text.macros import Macros, Token, split_tex
from derivjax.notes.text.passages import Passage
from derivjax.notes.text.statements import Statement, split_statements
from derivjax.notes.text.syntax import Node, unreadable
from derivjax.notes.text.tokens import classify


def all_formulas(passages: list[list[Statement]]) -> list[Node]:
    return [as_formula(found) for statements in passages for main in statements for found in (main, *main.asides)]


def with_conventions(passages: list[Passage], formulas: list[list[Statement]]) -> list[list[Statement]]:
    everything = all_formulas(formulas)
    labels, depths, layers = raised_labels(everything), depth_names(everything), lettered_layers(everything)

    def respelled(side: Node) -> Node:
        side = with_raised_labels(side, labels)
        side = with_layers(with_last_layer(side, depths), layers)
        return with_divergences(with_sequences(side))

    def written_out(statement: Statement, has_einstein_sums: bool) -> Statement:
        sides = [respelled(side) for side in statement.sides]
        if has_einstein_sums:
            sides = [with_einstein_sums(side, frozenset(index_letters(sides[0]))) for side in sides]
        asides = (written_out(aside, has_einstein_sums) for aside in statement.asides)
        return statement._replace(sides=tuple(sides), asides=tuple(asides))

    written, is_einstein_named = [], False
    for passage, statements in zip(passages, formulas):
        written.append([written_out(statement, is_einstein_named) for statement in statements])
        if passage.kind in ("prose", "directive") and EINSTEIN.search(passage.text):
            is_einstein_named = True
    return written


def stands_alone(passages: list[Passage], n: int) -> bool:
    """Whether an inline equation has a paragraph, an item or a line of its own, and so serves as a display."""
    if passages[n].kind != "inline" or "=" not in passages[n].text:
        return False
    before, after = passages[n - 1].text[-40:], (passages[n + 1].text + "\n")[:40]
    if n == 1:  # the start of the file
        before = "\n\n" + before
    ends = r"\n[ \t>]*\n|\\\\|<br ?/?>|</?center>|  \n"
    starts = rf"(?:{ends}|\n\s*(?:[-*+]|\d+\.|\\item) )[\s>]*$"
    return bool(re.search(starts, before) and re.match(rf"[ .,;。，]*(?:{ends}|\n\s*[-*+] )", after))


def statements_of(passage: Passage, macros: Macros) -> list[Statement]:
    text = passage.text
    if passage.kind == "directive":
        text = re.sub(r"^\s*(assume|given|skip|summation convention)\b", lambda found: " " * len(found[0]), text)
    try:
        if passage.kind == "unread":
            raise Unreadable(text)
        if passage.kind in ("display", "inline", "directive", "macro"):
            tokens = mark_stray_braces(split_tex(text, passage.start))
            return split_statements(classify(macros.expand(tokens)))
    except Exception as error:
        side = unreadable(as_unreadable(error))
        sign = next((token for token in split_tex(text, passage.start) if token.text == "="), None)
        at = sign.at if sign and passage.kind != "unread" else passage.start
        return [Statement((side, side), (Token("REL", "=", at),))]
    return []


def as_formula(statement: Statement) -> Node:
    if not statement.relations:
        return statement.sides[0]
    return Node("relation", " ".join(relation.text for relation in statement.relations), statement.sides)
