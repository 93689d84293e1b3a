r"""Reading what a relation declares: `X \in \mathbb{R}^{m \times n}`, `j = 1, \dots, n`, `0 < p < 1`, `S \succ 0`."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from derivjax.notes.pages.names import LAYERS, integer, literal, symbol_of
from derivjax.notes.text.syntax import Node, number, parts, product, script, split_scripts

_REALS = (r"\mathbb{R}", r"\mathbf{R}", "R", r"\mathcal{R}")
_SYMMETRIC = (r"\mathbb{S}", r"\mathbf{S}", "S", r"\mathcal{S}")


class Domain(NamedTuple):
    """The values that each entry may take, and any structure of the whole."""

    low: float = -math.inf
    high: float = math.inf
    values: tuple[float, ...] = ()  # if only these
    span: tuple[Node, Node] | None = None  # if only the whole numbers from the first to the second
    structure: str = ""  # "symmetric", "spd" or "simplex"; "unread" where a declaration was not understood

    def narrowed(self, other: "Domain") -> "Domain":
        low, high = max(self.low, other.low), min(self.high, other.high)
        bounds = (low, high) if low < high else (other.low, other.high)
        return Domain(*bounds, other.values or self.values, other.span or self.span, other.structure or self.structure)


class Declared(NamedTuple):
    heads: tuple[Node, ...]
    domain: Domain
    sizes: tuple[Node, ...] | None = None  # None when the relation says nothing of the shape


class Span(NamedTuple):
    heads: tuple[Node, ...]
    low: Node
    high: Node


def declared_by(relation: Node) -> Declared | None:
    """What `relation` declares, if it has the form of a declaration."""
    found = None
    if span := range_in(relation):
        found = Declared(span.heads, Domain(span=(span.low, span.high)), ())
    elif relation.text == r"\in":
        heads, space = parts(relation.args[0], "list"), relation.args[1]
        found = _member_of(heads, space)
        if found is None and not str(space).startswith(r"\mathcal"):
            found = Declared(heads, Domain(structure="unread"))
    elif relation.text in (r"\succ", r"\succeq") and relation.args[1].text in ("0", r"\mathbf{0}"):
        found = Declared(parts(relation.args[0], "list"), Domain(structure="spd"))
    else:
        found = bounds_in(relation)
    return found if found and all(map(symbol_of, found.heads)) else None


def range_in(relation: Node) -> Span | None:
    r"""The range of `j \in \{1, \dots, n\}`, `j \in [n]`, `j = 1, \dots, n` or `1 \le j \le n`."""
    if relation.text == r"\le \le" and integer(relation.args[0]) == 1 and symbol_of(relation.args[2]):
        return Span(parts(relation.args[1], "list"), relation.args[0], relation.args[2])
    if relation.text not in ("=", r"\in"):
        return None
    heads, members = parts(relation.args[0], "list"), relation.args[1]
    if relation.text == r"\in" and members.text == "[ ]" and symbol_of(members.args[0]):
        return Span(heads, number(1), members.args[0])
    members = members.args[0] if members.text == r"\{ \}" else members
    items = [factor for item in parts(members, "list") for factor in parts(item, "product")]
    is_listed = relation.text == "=" and len(items) > 1 and [integer(item) for item in items[:2]] == [1, 2]
    if integer(items[0]) is not None and (is_listed or any(item.kind == "dots" for item in items[1:-1])):
        return Span(heads, items[0], items[-1])
    return None


def bounds_in(relation: Node) -> Declared | None:
    r"""The numeric bounds of `\lambda > 0` or `0 \le \alpha_i \le C`."""
    marks = set(relation.text.split()) if relation.kind == "relation" else {"="}
    if not (marks <= {"<", r"\le"} or marks <= {">", r"\ge"}) or len(relation.args) > 3:
        return None
    sides = relation.args if marks <= {"<", r"\le"} else relation.args[::-1]
    values = [literal(side) for side in sides]
    at = 1 if len(sides) == 3 or values[0] is not None else 0
    low, high = [None, *values, None][at], [*values, None][at + 1]
    domain = Domain(-math.inf if low is None else low, math.inf if high is None else high)
    is_bounded = values[at] is None and domain != Domain() and domain.low < domain.high
    return Declared(parts(sides[at], "list"), domain) if is_bounded else None


def _member_of(heads: tuple[Node, ...], space: Node) -> Declared | None:
    base, below, above = split_scripts(space)[0], script(space, "sub"), script(space, "sup")
    sizes = _factors(above) if above and above.text != "+" else ()
    is_positive = below is not None or (above is not None and above.text == "+")
    if base.text in _REALS:
        return Declared(heads, Domain(low=0) if is_positive else Domain(), sizes)
    if base.text in (r"\mathbb{N}", r"\mathbb{Z}"):
        return Declared(heads, Domain(values=(1, 2, 3, 4, 5)), sizes)
    if base.text in _SYMMETRIC and len(sizes) == 1:
        return Declared(heads, Domain(structure="spd" if is_positive else "symmetric"), sizes * 2)
    if base.text == r"\Delta":
        return Declared(heads, Domain(0, 1, structure="simplex"))
    if base.kind != "brackets":
        return None
    if span := range_in(Node("relation", r"\in", (heads[0], base))):
        return Declared(heads, Domain(span=(span.low, span.high)), sizes)
    values = tuple(value for item in parts(base.args[0], "list") if (value := literal(item)) is not None)
    if len(values) < len(parts(base.args[0], "list")) or len(values) < 2:
        return None
    if base.text == r"\{ \}":
        return Declared(heads, Domain(values=values), sizes)
    return Declared(heads, Domain(*values[:2]), sizes or None) if values[0] < values[1] else None


def _factors(above: Node) -> tuple[Node, ...]:
    r"""The sizes in `m \times n`, which is also typed as `m*n`, `m x n` or `m,n`."""
    sizes: list[list[Node]] = []
    for item in parts(above, "list"):
        sizes.append([])
        for n, term in enumerate(parts(item, "sum")):  # m \times n + 1 means m \times (n + 1)
            for position, factor in enumerate(parts(term, "product")):
                if factor.kind == "times" or factor.text == "x":
                    sizes.append([])
                elif sizes[-1] and position:
                    sizes[-1][-1] = product(sizes[-1][-1], factor)
                elif n or not sizes[-1]:
                    sizes[-1].append(factor)
    return tuple(terms[0] if len(terms) == 1 else Node("sum", "", tuple(terms)) for terms in sizes if terms)


def size_names(node: Node, layers: Mapping[str, int] = LAYERS) -> set[str]:
    """The names in a size such as `n_h + 1`."""
    if symbol := symbol_of(node):
        return {symbol.label(layers)}
    return {found for child in node.args for found in size_names(child, layers)}
