"""Conventions that hold for a whole page, written out so that later stages need not know them."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from derivjax.notes.pages.names import LAYERS, TRANSPOSES, integer, is_bold, is_capital, shifted, symbol_of
from derivjax.notes.pages.survey import derivative_parts
from derivjax.notes.text.syntax import Node, name, parenthesised, parts, product, rewrite, scripted, walk

EINSTEIN = re.compile(
    r"einstein(?:'s)?[ -]*(?:sum|notation|convention|index)|summation convention|repeated ind(?:ex|ices)[^.]{0,30}summ"
    r"|爱因斯坦求和|縮約記法|einsteinsche",
    re.IGNORECASE,
)


def with_einstein_sums(side: Node, kept: frozenset[str]) -> Node:
    """A sum before each product that holds an index twice. The `kept` letters are not summed."""
    return _summed(side, kept)[0]


def index_letters(node: Node) -> list[str]:
    symbol = symbol_of(node)
    return [item.text for item in (symbol.items if symbol else ()) if re.fullmatch(r"[a-z]|\\[a-z]+", item.text)]


def _summed(node: Node, kept: frozenset[str]) -> tuple[Node, Counter[str]]:
    """The node with its sums, and how often each index that is still free stands in it."""
    if node.kind in ("sub", "sup", "unreadable") or any(part.text == r"\sum" for part in walk(node)):
        return node, Counter(index_letters(scripted(name("x"), (node,)))) if node.kind == "sub" else Counter()
    children = [_summed(child, kept) for child in node.args]
    node, counts = node._replace(args=tuple(child for child, _ in children)), Counter[str]()
    for _, found in children:
        counts = counts + found if node.kind in ("product", "scripted", "fraction") else counts | found
    repeated = [letter for letter, count in counts.items() if count > 1 and letter not in kept]
    if not repeated:
        return node, counts
    sums = (scripted(Node("operator", r"\sum"), (Node("sub", "", (name(letter),)),)) for letter in repeated)
    return parenthesised(product(*sums, *parts(node, "product"))), counts - Counter(dict.fromkeys(repeated, 99))


def raised_labels(formulas: Iterable[Node]) -> set[tuple[str, str]]:
    r"""The letters whose bare superscript is no power, as in `x^k` and `W^1`, each with that index, or "" for digits.

    A power is not defined or differentiated by, a vector is not raised to one, and no one writes a first power.
    """
    found: set[tuple[str, str]] = set()
    for formula in formulas:
        below = [factor for _, variable in derivative_parts(formula) for factor in parts(variable, "product")]
        named = {formula.args[0], *below} if formula.kind == "relation" else set(below)
        for part in walk(formula):
            for stem, above in _raised(part):
                is_vector = is_bold(stem) and not is_capital(stem)
                if integer(above) == 1:
                    found.add((stem, ""))
                elif (index := shifted(above)) and index[0] in "ijkt" and (part in named or is_vector):
                    found.add((stem, index[0]))
    return found


def with_raised_labels(side: Node, labels: set[tuple[str, str]]) -> Node:
    """Such superscripts in brackets, as other authors write them."""
    letters = {letter for _, letter in labels if letter}

    def change(part: Node) -> Node | None:
        for stem, above in _raised(part):
            index = (shifted(above) or ("",))[0] if integer(above) is None else ""
            has_subscript = any(found.kind == "sub" for found in part.args)
            if (index or integer(above) in range(10)) and (
                (stem, index) in labels or (index in letters and has_subscript)
            ):
                tag = Node("sup", "", (parenthesised(above),))
                return part._replace(
                    args=tuple(tag if found.args == (above,) and found.kind == "sup" else found for found in part.args)
                )
        return None

    return rewrite(side, change) if labels else side


def _raised(node: Node) -> Iterator[tuple[str, Node]]:
    symbol = symbol_of(node) if node.kind == "scripted" else None
    if symbol and symbol.stem != "e" and not symbol.tags and symbol.rest and symbol.rest[0].kind == "sup":
        above = symbol.rest[0].args[0]
        yield from [(symbol.stem, above)] * (above not in TRANSPOSES and above.text not in LAYERS)
