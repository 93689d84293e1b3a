"""From a phrased syntax tree to a graph: the meaning of each kind of node."""

import functools
import itertools
from collections.abc import Callable, Sequence

from derivjax.notes.errors import Unreadable
from derivjax.notes.meaning import calculus, calls, expectations, functionals, integrals, literals, sets, standard, sums
from derivjax.notes.meaning.algebra import is_guess, is_matrix, is_row, is_vector
from derivjax.notes.meaning.choices import Weight
from derivjax.notes.meaning.context import Context
from derivjax.notes.meaning.definitions import pick, usable
from derivjax.notes.meaning.graph import Term
from derivjax.notes.meaning.symbols import indexed, symbol_value
from derivjax.notes.pages.names import TRANSPOSES, Symbol, integer, symbol_of
from derivjax.notes.text.syntax import Node, name, number, parts, product, script, scripted, split_scripts, unwrapped

_ENTRYWISE = {r"\odot": "multiply", r"\oslash": "divide"}
_MARKS = ("*", "+", "-", r"\dagger")


def translate(ctx: Context, node: Node) -> Term:
    if node.kind not in _MEANINGS:
        raise Unreadable(f"{node} has no value that can be computed")
    return _MEANINGS[node.kind](ctx, node)


def _table(ctx: Context, node: Node) -> Term:
    return _cases(ctx, node.args) if node.text == "cases" else literals.matrix(ctx, node)


def _default_call(ctx: Context, node: Node) -> Term:
    """A function's name without its arguments."""
    function = node.args[0].text
    definitions = usable(ctx, (found for found in ctx.scope.definitions(function) if found.arguments is not None))
    if not definitions:
        raise Unreadable(f"{function} is used within its own definition")
    return calls.defined_call(ctx, pick(ctx, definitions), Symbol(function, (), (), 0, ()), ())


def _reduce(ctx: Context, node: Node) -> Term:
    head, body, *variables = node.args
    if variables:
        return integrals.integral(ctx, head, body, variables)
    if functionals.is_functional(ctx, head):
        return functionals.functional(ctx, head, body)
    return sums.reduction(ctx, head, body)


def _at(ctx: Context, node: Node) -> Term:
    body, point = node.args
    symbol = symbol_of(point.args[0]) if point.text == "=" else None
    if symbol is None:
        raise Unreadable(f"{node} has no value that can be computed")
    return ctx.binding(symbol.label(ctx.layers), ctx.graph.named(ctx.term(point.args[1]), "at")).term(body)


def _scripted(ctx: Context, node: Node) -> tuple[Term, Sequence[Node]]:
    """The value of a base with the scripts that belong to it, and the scripts that act on that value."""
    base, scripts = split_scripts(node)
    if _is_exponential(ctx, node):
        return standard.standard_function(ctx, "exp", [ctx.term(scripts[0].args[0])]), scripts[1:]
    if base == number(1) and (script(node, "sup") in TRANSPOSES or script(node, "sub")):
        node = scripted(name(r"\mathbf{1}"), scripts)
    symbol = symbol_of(node)
    if symbol:
        return symbol_value(ctx, symbol)
    below, others = script(node, "sub"), [found for found in scripts if found.kind != "sub"]
    if base.text == r"\lVert \rVert" or (base.text == r"\lvert \rvert" and below and below.text in ("1", "2", "F")):
        return standard.norm(ctx, ctx.term(base.args[0]), below), others
    if below == name("+"):  # the positive part
        return ctx.graph.entrywise("max", ctx.term(base), ctx.graph.constant(0)), others
    return ctx.term(base), others if base.text == r"\langle \rangle" else scripts


def _is_exponential(ctx: Context, node: Node) -> bool:
    base, scripts = split_scripts(node)
    if base != name("e") or not scripts or scripts[0].kind != "sup" or script(node, "sub"):
        return False
    exponent = scripts[0].args[0]
    is_squared_error = integer(exponent) == 2 and (ctx.scope.entries("e") or ctx.argument("e"))
    return not is_squared_error and exponent not in TRANSPOSES and exponent.text not in _MARKS


def _with_scripts(ctx: Context, value: Term, scripts: Sequence[Node]) -> Term:
    graph = ctx.graph
    for found in scripts:
        if found.kind == "sub":
            items = Symbol("", (), found.args, 0, ()).items
            value = indexed(ctx, value, items)
        elif found.kind == "postfix":
            value = calculus.prime(ctx, value) if found.text == "'" else graph.entrywise("factorial", value)
        else:
            value = _superscript(ctx, value, found.args[0])
    return value


def _superscript(ctx: Context, value: Term, above: Node) -> Term:
    graph = ctx.graph
    if _transposes(ctx, value, above):
        return graph.transpose(value)
    if above.kind == "minus" and above.args[0] in TRANSPOSES:
        return graph.transpose(graph.of_square("inverse", value, "an inverse"))
    if above.kind == "product" and above.args[0].text in (r"\odot", r"\circ") and len(above.args) == 2:
        return graph.entrywise("power", value, ctx.term(above.args[1]))
    if above.text in _MARKS:
        raise Unreadable(f"the superscript {above} is not understood")
    if value.shape and unwrapped(above) is not above:
        raise graph.mismatch("{} has a superscript in brackets", value, certain=False)
    exponent = ctx.term(above)
    if exponent.shape and is_guess(exponent) and not value.shape:
        raise graph.mismatch("an exponent is {}", exponent, certain=False)
    return graph.power(value, exponent)


def _transposes(ctx: Context, value: Term, above: Node) -> bool:
    """A T on a plain number is a power, if the page has such a size."""
    if value.shape:
        return above in TRANSPOSES or above == name("t")
    has_size = "T" in ctx.survey.sizes or ctx.scope.entries("T")
    return above in TRANSPOSES and not (above == name("T") and has_size and value.whole.op in ("variable", "constant"))


def _product(ctx: Context, factors: Sequence[Node]) -> Term:
    """Juxtaposition binds more tightly than a written sign, and signs act from left to right."""
    groups = [list(group) for _, group in itertools.groupby(factors, lambda factor: factor.kind == "times")]
    signs = [group[0].text for group in groups[1::2]]
    if groups[0][0].kind == "times" or groups[-1][0].kind == "times":
        raise Unreadable(f"{product(*factors)} lacks a factor")
    operands = [[ctx.term(factor) for factor in group] for group in groups[::2]]
    value = _juxtaposed(ctx, operands[0])
    for sign, terms in zip(signs, operands[1:]):
        # In a \odot b x^T, the product with x^T comes last.
        is_split = sign != "/" and sum(bool(term.shape) for term in terms) > 1 and bool(value.shape)
        if is_split and ctx.choose(("binds", *factors), [False, True], Weight.EITHER):
            value = _juxtaposed(ctx, [_signed_product(ctx, sign, value, terms[0]), *terms[1:]])
        else:
            value = _signed_product(ctx, sign, value, _juxtaposed(ctx, terms))
    return value


def _signed_product(ctx: Context, sign: str, a: Term, b: Term) -> Term:
    graph = ctx.graph
    if sign in _ENTRYWISE:
        return graph.entrywise(_ENTRYWISE[sign], a, b)
    if sign == "/":
        return graph.divide(a, b)
    if sign == r"\otimes":
        if len(a.shape) != 1 or len(b.shape) != 1:
            raise graph.mismatch(r"\otimes is read only between vectors, not {} and {}", a, b, certain=False)
        return graph.times(a, graph.transpose(b))
    return _dotted(ctx, sign, a, b)


def _dotted(ctx: Context, sign: str, a: Term, b: Term) -> Term:
    r"""`\cdot`, `\times` or `*`, between vectors or matrices."""
    graph = ctx.graph
    if len(a.shape) == len(b.shape) == 1 and not (b.op == "derivative" and b.args[0].shape):
        options = ["inner", "entrywise"] if sign == r"\cdot" else ["entrywise", "inner"]
        is_inner = ctx.choose(("between vectors", sign), options, Weight.FIRST) == "inner"
        return graph.inner(a, b) if is_inner else graph.entrywise("multiply", a, b)
    if sign == r"\cdot" and is_row(a) and is_row(b):
        return graph.inner(a, b)
    if sign == "*" and is_matrix(a) and is_matrix(b) and ctx.choose("star", [True, False], Weight.EITHER):
        return graph.entrywise("multiply", a, b)
    return _juxtaposed(ctx, [a, b])


def _juxtaposed(ctx: Context, terms: Sequence[Term]) -> Term:
    graph, value = ctx.graph, terms[0]
    for n, term in enumerate(terms[1:], 1):
        count = len(term.args[0].shape) if term.op == "derivative" else 0
        if (
            count
            and len(value.shape) >= count
            and (len(value.shape) == 1 or max(len(value.shape), len(term.shape)) > 2)
        ):
            value = graph.chain(value, term, count)
        elif is_row(term) and len(value.shape) == 2 and n + 1 < len(terms):  # as in A x^T y
            return graph.times(value, _juxtaposed(ctx, terms[n:]))
        elif is_vector(value) and len(value.shape) == len(term.shape) == 1 and not (is_guess(value) or is_guess(term)):
            is_entrywise = ctx.choose("juxtaposed vectors", [False, True], Weight.FIRST)
            value = graph.entrywise("multiply", value, term) if is_entrywise else graph.times(value, term)
        else:
            value = graph.times(value, term)
    return value


def _root(ctx: Context, degree: Node, content: Node) -> Term:
    graph, value = ctx.graph, ctx.term(content)
    if is_matrix(value):
        raise graph.mismatch("the root of a matrix ({}) is not read", value, certain=False)
    if degree == number(2):
        return graph.entrywise("sqrt", value)
    return graph.entrywise("power", value, graph.divide(graph.constant(1), ctx.term(degree)))


def _brackets(ctx: Context, node: Node) -> Term:
    inner = node.args[0]
    if node.text == r"\lVert \rVert":
        return standard.norm(ctx, ctx.term(inner), None)
    if node.text == r"\lvert \rvert":
        return sets.size_of_set(ctx, inner) or standard.absolute(ctx, ctx.term(inner))
    if node.text == r"\langle \rangle":
        if len(parts(inner, "list")) != 2:
            raise Unreadable(f"{node} is not an inner product of two things")
        return ctx.graph.inner(*map(ctx.term, inner.args))
    if inner.kind == "relation" and (node.text == "[ ]" or not {"=", r"\ne"} & set(inner.text.split())):
        return sums.condition(ctx, inner)
    if inner.kind == "list" and node.text in ("( )", "[ ]") and r"\mid" not in inner.text:
        is_column = ";" in inner.text or ctx.choose(("tuple", node.text), [False, True], Weight.EITHER)
        return literals.vector(ctx, inner.args, is_column)
    return ctx.term(inner)


def _cases(ctx: Context, rows: Sequence[Node]) -> Term:
    """The first case whose condition holds. Where none does, there is no value."""
    graph, branches = ctx.graph, []
    for row in rows:
        value, *tests = row.args if row.args[1:] else parts(row.args[0], "list")
        branches.append((ctx.term(value), [sums.condition(ctx, test) for test in tests]))
    result = graph.constant(float("nan"))
    for value, tests in reversed(branches):
        result = graph.entrywise("select", functools.reduce(graph.times, tests), value, result) if tests else value
    return result


_MEANINGS: dict[str, Callable[[Context, Node], Term]] = {
    "number": lambda ctx, node: ctx.graph.constant(float(node.text)),
    "name": lambda ctx, node: _with_scripts(ctx, *_scripted(ctx, node)),
    "scripted": lambda ctx, node: _with_scripts(ctx, *_scripted(ctx, node)),
    "sum": lambda ctx, node: ctx.graph.add(*map(ctx.term, node.args)),
    "minus": lambda ctx, node: ctx.graph.negative(ctx.term(node.args[0])),
    "product": lambda ctx, node: _product(ctx, node.args),
    "fraction": lambda ctx, node: ctx.graph.divide(*map(ctx.term, node.args)),
    "binomial": lambda ctx, node: ctx.graph.entrywise("binomial", *map(ctx.term, node.args)),
    "root": lambda ctx, node: _root(ctx, *node.args),
    "brackets": _brackets,
    "table": _table,
    "line": lambda ctx, node: literals.vector(ctx, node.args, is_column=False),
    "call": lambda ctx, node: _with_scripts(ctx, *calls.call(ctx, *node.args)),
    "default": _default_call,
    "apply": lambda ctx, node: _with_scripts(ctx, *calls.application(ctx, *node.args)),
    "reduce": _reduce,
    "moment": lambda ctx, node: expectations.moment(ctx, *node.args),
    "derivative": calculus.derivative,
    "differential": lambda ctx, node: calculus.differential(ctx, ctx.term(node.args[0])),
    "at": _at,
    "dial": lambda ctx, node: ctx.hidden(node.text, ()),  # a number that repairs.py turns
}
