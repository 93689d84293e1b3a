"""The conditions that a claim is made under, and the common ones that a variable can simply be given."""

from typing import NamedTuple

from derivjax.notes.pages.names import TRANSPOSES, integer, letter_of, symbol_of
from derivjax.notes.text.syntax import Node, base_of, number, parts, script, scripted, split_scripts, unwrapped

INEQUALITIES = {"<", r"\le", ">", r"\ge"}
COMPARISONS = {"=", r"\ne", *INEQUALITIES}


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
    subject, kind = _subject_and_kind(*relation.args)
    symbol = symbol_of(unwrapped(subject))
    return Structure(letter_of(symbol.stem), kind) if symbol and kind else None


def _subject_and_kind(left: Node, right: Node) -> tuple[Node, str]:
    factors, value, symbol = parts(left, "product"), integer(right), symbol_of(left)
    if _transposed(left) == right or left == _transposed(right):
        return left, "symmetric"
    if value == 1 and symbol and symbol.items and integer(symbol.items[-1]) == 0:
        return left, "leading one"
    if value == 1 and base_of(left).text == r"\lVert \rVert" and script(left, "sub") in (None, number(2)):
        return base_of(left).args[0], "unit"
    if len(factors) != 2:
        return left, ""
    if base_of(factors[0]).text == r"\sum":
        return factors[1], _kind_of_sum(script(factors[0], "sub"), factors[1], value)
    if _transposed(factors[0]) != factors[1]:
        return left, ""
    if letter_of(base_of(right).text) == "I":
        return factors[1], "orthonormal"
    return factors[1], "unit" if value == 1 else ""


def _kind_of_sum(below: Node | None, term: Node, value: int | None) -> str:
    symbol = symbol_of(unwrapped(term))
    if symbol is None or symbol.rest or not symbol.scripts:
        return ""
    summed = parts(below, "relation")[0] if below else symbol.scripts[-1]
    if value == 1 and summed == symbol.scripts[-1]:
        return "simplex"
    if value == 0 and summed == symbol.scripts[0]:
        return "centred"
    return ""


def _transposed(node: Node) -> Node | None:
    """What `node` is the transpose of."""
    base, scripts = split_scripts(node)
    kept = tuple(found for found in scripts if not (found.kind == "sup" and found.args[0] in TRANSPOSES))
    return scripted(base, kept) if len(kept) < len(scripts) else None
