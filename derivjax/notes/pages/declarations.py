r"""Reading what a relation declares: `X \in \mathbb{R}^{m \times n}`, `j = 1, \dots, n`, `0 < p < 1`, `S \succ 0`."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from derivjax.notes.pages.names import LAYERS, integer, is_zero, literal, symbol_of
from derivjax.notes.text.syntax import DOTS, Node, base_of, name, number, parts, product, script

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


REALS = Domain()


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
    found = _declared_by(relation) if relation.kind == "relation" else None
    return found if found and all(map(symbol_of, found.heads)) else None


def _declared_by(relation: Node) -> Declared | None:
    span, heads = range_in(relation), parts(relation.args[0], "list")
    if span:
        return Declared(span.heads, Domain(span=(span.low, span.high)), ())
    if relation.text == r"\in":
        space = relation.args[1]
        is_data_set = str(space).startswith(r"\mathcal")
        return _member_of(heads, space) or (None if is_data_set else Declared(heads, Domain(structure="unread")))
    if relation.text in (r"\succ", r"\succeq") and is_zero(relation.args[1]):
        return Declared(heads, Domain(structure="spd"))
    return bounds_in(relation)


def range_in(relation: Node) -> Span | None:
    r"""The range of `j \in \{1, \dots, n\}`, `j \in [n]`, `j = 1, \dots, n` or `1 \le j \le n`."""
    if relation.text == r"\le \le" and integer(relation.args[0]) == 1 and symbol_of(relation.args[2]):
        return Span(parts(relation.args[1], "list"), relation.args[0], relation.args[2])
    if relation.text not in ("=", r"\in"):
        return None
    heads, members = parts(relation.args[0], "list"), relation.args[1]
    if relation.text == r"\in" and members.text == "[ ]" and symbol_of(members.args[0]):
        return Span(heads, number(1), members.args[0])
    items = _members(members)
    counts_up = relation.text == "=" and list(map(integer, items[:2])) == [1, 2]
    if integer(items[0]) is not None and (counts_up or DOTS in items[1:-1]):
        return Span(heads, items[0], items[-1])
    return None


def _members(listing: Node) -> list[Node]:
    r"""The commas around `\dots` are often left out."""
    listing = listing.args[0] if listing.text == r"\{ \}" else listing
    return [factor for item in parts(listing, "list") for factor in parts(item, "product")]


def bounds_in(relation: Node) -> Declared | None:
    r"""The numeric bounds of `\lambda > 0` or `0 \le \alpha_i \le C`."""
    marks = set(relation.text.split())
    if relation.kind != "relation" or len(relation.args) > 3:
        return None
    if marks <= {"<", r"\le"}:
        rising = list(relation.args)
    elif marks <= {">", r"\ge"}:
        rising = list(reversed(relation.args))
    else:
        return None
    if len(rising) == 2 and literal(rising[0]) is None:
        rising.insert(0, Node("any"))
    low, value, high = map(literal, [*rising, Node("any")][:3])
    domain = Domain(-math.inf if low is None else low, math.inf if high is None else high)
    is_bounded = value is None and domain != Domain() and domain.low < domain.high
    return Declared(parts(rising[1], "list"), domain) if is_bounded else None


def _member_of(heads: tuple[Node, ...], space: Node) -> Declared | None:
    base, above = base_of(space), script(space, "sup")
    is_positive = script(space, "sub") is not None or above == name("+")
    sizes = () if above is None or above == name("+") else _factors(above)
    if base.text in _REALS:
        return Declared(heads, Domain(low=0) if is_positive else Domain(), sizes)
    if base.text in (r"\mathbb{N}", r"\mathbb{Z}"):
        return Declared(heads, Domain(values=(1, 2, 3, 4, 5)), sizes)
    if base.text in _SYMMETRIC and len(sizes) == 1:
        return Declared(heads, Domain(structure="spd" if is_positive else "symmetric"), sizes * 2)
    if base.text == r"\Delta":
        return Declared(heads, Domain(0, 1, structure="simplex"))
    return _member_of_brackets(heads, base, sizes) if base.kind == "brackets" else None


def _member_of_brackets(heads: tuple[Node, ...], space: Node, sizes: tuple[Node, ...]) -> Declared | None:
    """Of a range, a finite set or an interval."""
    span = range_in(Node("relation", r"\in", (heads[0], space)))
    if span:
        return Declared(heads, Domain(span=(span.low, span.high)), sizes)
    written = [literal(item) for item in parts(space.args[0], "list")]
    values = tuple(value for value in written if value is not None)
    if None in written or len(values) < 2:
        return None
    if space.text == r"\{ \}":
        return Declared(heads, Domain(values=values), sizes)
    return Declared(heads, Domain(values[0], values[1]), sizes or None) if values[0] < values[1] else None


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
    symbol = symbol_of(node)
    if symbol:
        return {symbol.label(layers)}
    return {found for child in node.args for found in size_names(child, layers)}
