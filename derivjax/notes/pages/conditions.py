"""The conditions that a claim is made under, and the common ones that a variable can simply be given."""

from typing import NamedTuple

from derivjax.notes.pages.names import TRANSPOSES, integer, letter_of, symbol_of
from derivjax.notes.text.syntax import Node, parts, script, scripted, split_scripts, unwrapped


class Condition(NamedTuple):
    relation: Node
    line: int


class Structure(NamedTuple):
    letter: str  # of the variable
    kind: str  # a key of ASSUMPTIONS


# What to write for each kind of structure, with # for the variable.
ASSUMPTIONS = {
    "symmetric": r"# = #^\top",
    "simplex": r"\sum_k #_k = 1",
    "orthonormal": r"#^\top # = I",
    "unit": r"\|#\| = 1",
    "leading one": "#_0 = 1",
    "centred": r"\sum_i #_i = 0",
}


def structure_in(relation: Node) -> Structure | None:
    """The structure that `relation` gives a variable, if it is one of ASSUMPTIONS in some spelling."""
    if relation.text != "=":
        return None
    left, right = relation.args
    factors, value = parts(left, "product"), integer(right)
    subject, kind = factors[-1], ""
    if _transposed(left) == right or left == _transposed(right):
        subject, kind = left, "symmetric"
    elif value == 1 and (symbol := symbol_of(left)) and symbol.items and integer(symbol.items[-1]) == 0:
        kind = "leading one"
    elif len(factors) == 2 and _transposed(factors[0]) == subject:
        kind = "unit" if value == 1 else "orthonormal" if letter_of(split_scripts(right)[0].text) == "I" else ""
    elif (
        split_scripts(left)[0].text == r"\lVert \rVert"
        and value == 1
        and integer(script(left, "sub") or Node("number", "2")) == 2
    ):
        subject, kind = split_scripts(left)[0].args[0], "unit"
    elif (
        len(factors) == 2 and split_scripts(factors[0])[0].text == r"\sum" and (symbol := symbol_of(unwrapped(subject)))
    ):
        below, indices = script(factors[0], "sub"), (*symbol.tags, *symbol.items)
        summed = parts(below, "relation")[0] if below else indices[-1] if indices else None
        kind = (
            "simplex"
            if value == 1 and summed in indices[-1:]
            else "centred"
            if value == 0 and summed in indices[:1]
            else ""
        )
        kind = "" if symbol.rest else kind
    symbol = symbol_of(unwrapped(subject))
    return Structure(letter_of(symbol.stem), kind) if symbol and kind else None


def _transposed(node: Node) -> Node | None:
    """What `node` is the transpose of."""
    base, scripts = split_scripts(node)
    kept = tuple(found for found in scripts if not (found.kind == "sup" and found.args[0] in TRANSPOSES))
    return scripted(base, kept) if len(kept) < len(scripts) else None
