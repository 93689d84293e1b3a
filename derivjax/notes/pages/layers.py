r"""Networks whose layers are told apart only by the letters of their indices.

In z_j = \sum_i w_{ij} a_i and z_k = \sum_j w_{jk} a_j, the a_i and the a_j are two arrays, and so are the two w. Such a
page is rewritten with the layer above each symbol: z^{(2)}_k = \sum_j w^{(2)}_{jk} a^{(1)}_j.
Any further layers keep their spelling, which the new one sets apart from these two.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from derivjax.notes.pages.names import symbol_of
from derivjax.notes.pages.survey import derivative_parts
from derivjax.notes.text.syntax import Node, number, parenthesised, rewrite, scripted, split_scripts, walk

Layers = dict[tuple[str, frozenset[str]], int]  # of a symbol, by its stem and the letters of its indices


class _Connection(NamedTuple):
    """What a weighted sum joins."""

    weight: str
    source: str  # the index that is summed
    target: str


def lettered_layers(formulas: Sequence[Node]) -> Layers:
    """Empty unless one weighted sum leads into another, and the page differentiates by the weights of both."""
    variables = (variable for formula in formulas for _, variable in derivative_parts(formula))
    varied = {_key(part) for variable in variables for part in walk(variable)}
    connections = dict.fromkeys(found for formula in formulas for found in _connections(formula))
    trained = [found for found in connections if (found.weight, frozenset(found[1:])) in varied]
    for first, second in itertools.permutations(trained, 2):
        letters = first.source, first.target, second.target
        if first.weight == second.weight and first.target == second.source and len(set(letters)) == 3:
            weights = {(first.weight, frozenset(letters[:2])): 1, (first.weight, frozenset(letters[1:])): 2}
            return weights | _units(formulas, letters)
    return {}


def with_layers(side: Node, layers: Layers) -> Node:
    def change(part: Node) -> Node | None:
        key = _key(part)
        if key is None or key not in layers:
            return None
        base, scripts = split_scripts(part)
        return scripted(base, (Node("sup", "", (parenthesised(number(layers[key])),)), *scripts))

    return rewrite(side, change) if layers else side


def _key(node: Node) -> tuple[str, frozenset[str]] | None:
    symbol = symbol_of(node)
    if symbol is None or symbol.tags or not symbol.items or any(item.kind != "name" for item in symbol.items):
        return None
    return symbol.stem, frozenset(item.text for item in symbol.items)


def _connections(formula: Node) -> Iterator[_Connection]:
    head = _key(formula.args[0]) if formula.kind == "relation" else None
    if head is None or len(head[1]) != 1:
        return
    (target,) = head[1]
    body = list(walk(formula.args[1]))
    if any(part.text == r"\sum" for part in body) and not any(derivative_parts(formula)):
        for stem, letters in filter(None, map(_key, body)):
            if len(letters) == 2 and target in letters and not head[0].startswith(r"\delta"):
                (source,) = letters - {target}
                yield _Connection(stem, source, target)


def _units(formulas: Sequence[Node], letters: Sequence[str]) -> Layers:
    """The symbols with one index that stand in more than one layer."""
    used: dict[str, set[str]] = defaultdict(set)
    for stem, indices in filter(None, (_key(part) for formula in formulas for part in walk(formula))):
        if len(indices) == 1:
            used[stem] |= indices & set(letters)
    shared = {stem: own for stem, own in used.items() if len(own) > 1}
    return {(stem, frozenset({letter})): letters.index(letter) for stem, own in shared.items() for letter in own}
