"""Small edits to a syntax tree: what an author may have meant in place of each of its parts."""

import itertools
from collections.abc import Callable, Iterator

from derivjax.notes.pages.names import TRANSPOSES, integer, is_zero, symbol_of
from derivjax.notes.text.syntax import (
    Node,
    name,
    negated,
    number,
    parenthesised,
    product,
    scripted,
    split_scripts,
    substitute,
)
from derivjax.notes.text.vocabulary import DIVERGENCE

Path = tuple[int, ...]
Variation = tuple[str, Node]  # the kind of mistake, and the part as it should be
_TRANSPOSE, _INVERSE = Node("sup", "", (TRANSPOSES[1],)), Node("sup", "", (negated(number(1)),))


def paths_in(node: Node, path: Path = ()) -> Iterator[Path]:
    """Where the parts of a formula that have a value are, outermost first."""
    if node.kind not in ("list", "row", "sup", "times"):
        yield path
    for place in _operands(node):
        yield from paths_in(node.args[place], (*path, place))


def _operands(node: Node) -> list[int]:
    if node.kind in ("derivative", "at"):
        return [0]
    if node.kind in ("call", "apply", "reduce", "moment"):
        return [1]
    if symbol_of(node):
        is_exponential = node.args[:1] == (name("e"),)
        return [place for place, child in enumerate(node.args) if is_exponential and child.kind == "sup"]
    return [place for place, child in enumerate(node.args) if child.kind not in ("sub", "relation")]


def term_paths(tree: Node, with_whole: bool) -> list[Path]:
    is_term = lambda path: part_at(tree, path[:-1]).kind == "sum" if path else with_whole
    return sorted(filter(is_term, paths_in(tree)), key=len)


def part_at(node: Node, path: Path) -> Node:
    return part_at(node.args[path[0]], path[1:]) if path else node


def changed(node: Node, path: Path, change: Callable[[Node], Node]) -> Node:
    if not path:
        return change(node)
    args = list(node.args)
    args[path[0]] = changed(args[path[0]], path[1:], change)
    return node._replace(args=tuple(args))


def variations(node: Node, letters: list[str], is_factor: bool) -> Iterator[Variation]:
    """`letters` are the indices in use."""
    yield from _of_sign(node)
    yield from _of_superscript(node, is_factor)
    yield from _of_order(node)
    yield from _of_indices(node, letters)


def _opposite(node: Node) -> Node:
    if node.kind == "minus":
        return node.args[0]
    return negated(parenthesised(node) if node.kind == "sum" else node)


def _of_sign(node: Node) -> Iterator[Variation]:
    base, scripts = split_scripts(node)
    if node.kind == "table":
        cells = (path for path in paths_in(node) if len(path) == 2 and not is_zero(part_at(node, path)))
        yield from (("sign", changed(node, path, _opposite)) for path in cells)
    elif node.kind == "minus":
        yield "sign", node.args[0]
    elif node.kind == "apply":
        yield "sign", changed(node, (1,), _opposite)
    elif base == name("e") and scripts and scripts[0].kind == "sup":
        yield "sign", changed(node, (1, 0), _opposite)


def _of_superscript(node: Node, is_factor: bool) -> Iterator[Variation]:
    base, scripts = split_scripts(node)
    above = scripts[-1].args[0] if scripts and scripts[-1].kind == "sup" else None
    if above in TRANSPOSES:
        yield "transpose", scripted(base, scripts[:-1])
        yield "inverse", scripted(base, (*scripts[:-1], _INVERSE))
        return
    if above and integer(above) == -1:
        yield "inverse", scripted(base, scripts[:-1])
    if is_factor and node.kind not in ("number", "minus", "fraction"):
        enclosed = node if node.kind in ("name", "brackets") else parenthesised(node)
        yield "transpose", scripted(enclosed, (_TRANSPOSE,))


def _of_order(node: Node) -> Iterator[Variation]:
    if node.kind == "product":
        for place, (first, second) in enumerate(itertools.pairwise(node.args)):
            if {first.kind, second.kind}.isdisjoint({"times", "number", "fraction"}):
                yield "order", product(*node.args[:place], second, first, *node.args[place + 2 :])
    elif node.kind == "fraction" and "number" not in (part.kind for part in node.args):
        yield "swap", node._replace(args=node.args[::-1])
        above, below = node.args
        for place, factor in enumerate(above.args if above.kind == "product" and below.kind == "call" else ()):
            yield "swap", node._replace(args=(changed(above, (place,), lambda _: below), factor))  # in Bayes' rule
    elif node.kind == "call" and len(node.args[1].args) == 2:
        head, arguments = node.args
        if head.text == DIVERGENCE or arguments.text == r"\mid":
            yield "swap", node._replace(args=(head, arguments._replace(args=arguments.args[::-1])))


def _of_indices(node: Node, letters: list[str]) -> Iterator[Variation]:
    symbol = symbol_of(node)
    own = [item for item in (symbol.scripts if symbol else ()) if item.text in letters]
    if len(own) == 2 and own[0] != own[1]:
        swapped = substitute(substitute(node, own[0], Node("hole")), own[1], own[0])
        yield "transpose", substitute(swapped, Node("hole"), own[1])
    for item, letter in itertools.product(own, letters):
        if letter != item.text:
            yield "index", substitute(node, item, name(letter))
