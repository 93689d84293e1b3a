r"""Recognising derivatives and integrals among the factors of a product."""

from collections.abc import Sequence
from typing import NamedTuple

from derivjax.notes.errors import Unreadable
from derivjax.notes.pages.names import integer, symbol_of
from derivjax.notes.text.syntax import (
    Node,
    base_of,
    name,
    number,
    parts,
    product,
    script,
    scripted,
    split_scripts,
    unwrapped,
)
from derivjax.notes.text.vocabulary import DIFFERENTIALS

Factors = Sequence[Node]
ANY = Node("any")  # the variable of a \nabla without a subscript
_PARTIAL = Node("operator", r"\partial")


class Quotient(NamedTuple):
    r"""What `\frac{\partial^2 f}{\partial x \partial y}` differentiates (nothing, in an operator), and by what."""

    body: Factors
    variables: list[Node]


class Operator(NamedTuple):
    mark: str  # \partial or \nabla
    variables: list[Node]


def _is_d(node: Node) -> bool:
    return base_of(node).text in (r"\partial", *DIFFERENTIALS)


def _is_braced(node: Node) -> bool:
    return node.kind == "brackets" and not node.text


def _unbraced(node: Node) -> Factors:
    return parts(node.args[0] if _is_braced(node) else node, "product")


def _numerator_and_denominator(fraction: Node) -> tuple[Factors, Factors]:
    above, below = _unbraced(fraction.args[0]), []
    for factor in _unbraced(fraction.args[1]):
        below += _unbraced(factor) if _is_d(_unbraced(factor)[0]) else [factor]
    if above[0] == below[0] == name(r"\delta") and len(below) > 1:  # typed for \partial
        return [_PARTIAL, *above[1:]], [_PARTIAL, *below[1:]]
    if above[0] == _PARTIAL and len(below) == 1 and symbol_of(below[0]):  # the second \partial was left out
        return above, [_PARTIAL, *below]
    return above, below


def derivative_quotient(node: Node) -> Quotient | None:
    if node.kind != "fraction":
        return None
    above, below = _numerator_and_denominator(node)
    if not (_is_d(above[0]) and _is_d(below[0]) and len(below) > 1):
        return None
    starts = [place for place, factor in enumerate(below) if _is_d(factor)]
    order = integer(script(above[0], "sup") or number(len(starts)))
    pieces = [below[start + 1 : end] for start, end in zip(starts, [*starts[1:], len(below)])]
    if not all(pieces) or order is None or order > 9:
        raise Unreadable(f"{node} is not a derivative that can be read")
    variables = [product(*piece) for piece in pieces]
    if len(variables) == 1 and order > 1:
        variables = [_without_power(variables[0], order)] * order
    if len(variables) != order:
        raise Unreadable(f"the two orders of {node} differ")
    return Quotient(above[1:], variables)


def _without_power(variable: Node, order: int) -> Node:
    base, scripts = split_scripts(unwrapped(variable))
    kept, power = list(scripts), Node("sup", "", (number(order),))
    if power in kept:
        kept.remove(power)
    return scripted(base, tuple(kept))


def derivative_operator(node: Node) -> Operator | None:
    r"""As `\frac{d}{dt}`, `\partial_x` and `\nabla^2_w` are."""
    quotient = derivative_quotient(node)
    if quotient:
        return None if quotient.body else Operator(r"\partial", quotient.variables)
    mark, below, above = base_of(node).text, script(node, "sub"), script(node, "sup")
    if mark != r"\nabla" and not (mark == r"\partial" and below):
        return None
    order = integer(above) if above else 1
    if order not in (1, 2) or (below and below.kind == "list"):
        raise Unreadable(f"{node} is not a derivative that can be read")
    variables = list(parts(below, "product")) if below else [ANY]
    return Operator(mark, variables * order if len(variables) == 1 else variables)


def with_slashed_derivatives(factors: Factors) -> Factors:
    r"""Write `\partial L / \partial w` as a fraction."""
    for slash, factor in enumerate(factors[:-2]):
        if factor.text != "/" or not _is_d(factors[slash + 1]):
            continue
        start = max((place for place in range(slash) if _is_d(factors[place])), default=None)
        if start is None:
            continue
        end = slash + 3
        while end + 1 < len(factors) and _is_d(factors[end]) and script(factors[start], "sup"):
            end += 2
        fraction = Node("fraction", "", (product(*factors[start:slash]), product(*factors[slash + 1 : end])))
        return [*factors[:start], fraction, *with_slashed_derivatives(factors[end:])]
    return factors


def is_differential(factors: Factors, place: int) -> bool:
    """Whether the `dx` of an integral starts at `place`."""
    if place + 1 >= len(factors) or factors[place].text not in DIFFERENTIALS:
        return False
    return symbol_of(unwrapped(factors[place + 1])) is not None


def open_integrals(factors: Factors) -> int:
    """How many more integral signs than differentials they hold."""
    signs = sum(base_of(factor).text == r"\int" for factor in factors)
    return signs - sum(is_differential(factors, place) for place in range(len(factors)))


def split_integral(head: Node, rest: Factors) -> tuple[Factors, Factors, Factors]:
    r"""The integrand, the variables and the factors after the integral, for the factors that follow `\int`."""
    end = next((place for place in range(len(rest)) if open_integrals(rest[: place + 2]) < 0), None)
    if end is None:  # as in \int_z p(z)
        below = script(head, "sub")
        if below is None or script(head, "sup") or not all(map(symbol_of, parts(below, "list"))):
            raise Unreadable(r"an integral does not name its variable, as dx would")
        return rest, parts(below, "list"), ()
    variables, after = [], end
    while is_differential(rest, after):
        variables.append(rest[after + 1])
        after += 2
    if end == 0 and rest[after:]:  # as in \int dx f(x)
        return rest[after:], variables, ()
    return rest[:end] or [number(1)], variables, rest[after:]
