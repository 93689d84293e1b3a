"""The signs that an equality was meant to hold for all values, rather than to be solved."""

from derivjax.notes.meaning.graph import Term
from derivjax.notes.pages.names import letter_of, literal, symbol_of
from derivjax.notes.pages.page import Claim
from derivjax.notes.pages.scope import Definition
from derivjax.notes.text.syntax import Node, parts, split_scripts, unwrapped
from derivjax.notes.verdicts.equation import Equation


def is_meant_always(claim: Claim, equation: Equation) -> bool:
    """For a claim whose shapes fit: it has no variable, gives a derivative, continues a chain or rewrites a name."""
    sides = equation.reading.sides
    if not equation.variables or (gives_derivative(equation) and not _balances_derivatives(equation)):
        return True
    if equation.subject:
        is_in_chain = claim.continues or claim.is_continued
        return is_in_chain or not any(equation.unspecified) or starts_with_definition(equation)
    if any(literal(side) is not None or side.text == "I" for side in sides):
        return False
    if sides[0].kind == "moment" and equation.has_quadrature and not symbol_of(sides[1]):  # under a stated law
        return True
    if equation.is_balanced and (claim.is_continued or _expands_definitions(equation)) and not symbol_of(sides[1]):
        return True
    return claim.continues or (starts_with_definition(equation) and not symbol_of(sides[1]))  # but not h(x) = y


def suspect_side(equation: Equation) -> int:
    """The side that was worked out: the right one, unless that is just a derivative or a name."""
    is_given = lambda side: _is_derivative(side) or side.kind == "call" or symbol_of(side) is not None
    left, right = equation.reading.sides
    return 0 if is_given(right) and not is_given(left) else 1


def gives_derivative(equation: Equation) -> bool:
    return any(map(_is_derivative, equation.reading.sides))


def starts_with_definition(equation: Equation) -> bool:
    left = equation.reading.sides[0]
    symbol = symbol_of(left.args[0] if left.kind == "call" else left)
    return symbol is not None and any(equation.reading.scope.defined_with(letter_of(symbol.stem)))


def _expands_definitions(equation: Equation) -> bool:
    """Whether the left side is made of defined names alone, and the right side has none, as in 1 - g(z) = e^z.

    Elsewhere a defined name may be a mere ingredient of a condition, as in R(w) w = B w.
    """
    left, right = equation.sides
    reached = {left}
    for term in reversed(equation.graph.marked(left.below)):  # a term comes before its arguments
        if term in reached and not _is_defined(term):
            reached.update(term.args)
    is_bare = any(term.op == "variable" for term in reached)
    return not is_bare and not any(map(_is_defined, equation.graph.marked(right.below)))


def _is_defined(term: Term) -> bool:
    return term.op == "named" and isinstance(term.data, Definition)


def _is_derivative(side: Node) -> bool:
    whole = unwrapped(side.args[0] if side.kind == "minus" else side)
    while whole.kind == "reduce":
        whole = unwrapped(whole.args[1])
    core, scripts = split_scripts(whole)
    core = unwrapped(core.args[0] if core.kind == "at" else core)
    if core.kind in ("call", "apply"):
        scripts = split_scripts(core.args[0])[1]
    return core.kind == "derivative" or (core.kind != "name" and Node("postfix", "'") in scripts)


def _balances_derivatives(equation: Equation) -> bool:
    r"""Whether it has the form of \nabla f = \lambda \nabla g."""
    has_derivative = lambda side: any(map(_is_derivative, parts(side, "product")))
    return all(map(has_derivative, equation.reading.sides)) and bool(equation.one_sided_variables(1))
