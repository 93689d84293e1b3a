r"""Integrals, and sums over the values of a random variable.

An integral is evaluated by the first of these rules that fits:

    a normal density is a factor           Gauss-Hermite quadrature
    an unspecified distribution is inside  a sum over that distribution's table
    the variable is a number               double-exponential quadrature

Any other is formal: a sum over a few random points. That does not give its value. It keeps what is true of every
integral, such as linearity, so a step that only rewrites the integrand can pass. A formal reading is also tried where
quadrature finds no value.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from derivjax.notes.errors import Unreadable, unsupported
from derivjax.notes.meaning.choices import Weight
from derivjax.notes.meaning.context import Context, Normal
from derivjax.notes.meaning.definitions import summed_letters
from derivjax.notes.meaning.graph import Term
from derivjax.notes.meaning.phrasing import phrased
from derivjax.notes.meaning.probability import sum_over, support
from derivjax.notes.meaning.standard import arbitrary_number
from derivjax.notes.meaning.symbols import indexed
from derivjax.notes.meaning.variables import variable
from derivjax.notes.pages.chance import spelled_out, value_of, variable_letter
from derivjax.notes.pages.declarations import Domain
from derivjax.notes.pages.names import literal, symbol_of
from derivjax.notes.pages.scope import Reference
from derivjax.notes.text.syntax import Node, listed, names_in, script, unwrapped

Integrand = Callable[[Context], Term]


class Limits(NamedTuple):
    """None stands for an infinite one."""

    low: Term | None
    high: Term | None


class _Variable(NamedTuple):
    """A variable of integration."""

    ref: Reference
    letter: str
    free: Term  # what it would be outside the integral, which gives its shape

    @property
    def domain(self) -> Domain:
        return self.free.whole.data.domain if self.free.whole.op == "variable" else Domain()


def integral(ctx: Context, head: Node, body: Node, variables: Sequence[Node]) -> Term:
    below, above = script(head, "sub"), script(head, "sup")
    limits = None
    if below and above:
        limits = Limits(_limit(ctx, value_of(below), -math.inf), _limit(ctx, above, math.inf))
    if is_summed_inside(variables, body):
        raise unsupported("integrals over a whole sequence")
    return integrate(ctx, variables, lambda inner: inner.term(body), limits)


def _limit(ctx: Context, written: Node, infinity: float) -> Term | None:
    if literal(written) == infinity:
        return None
    if r"\infty" in names_in(written):
        raise Unreadable(f"the limit {written} of an integral is not understood")
    limit = ctx.term(phrased(ctx, written))
    if limit.shape:
        raise ctx.graph.mismatch("an integral cannot have {} as its limit", limit, certain=False)
    return limit


def is_summed_inside(variables: Sequence[Node], body: Node) -> bool:
    r"""An integral over x_i binds that one member, and not those of a `\sum_i` inside it."""
    symbols = filter(None, map(symbol_of, variables))
    return bool(names_in(listed(*(item for symbol in symbols for item in symbol.scripts))) & summed_letters(body))


def sum_over_outcomes(ctx: Context, variables: Sequence[Node], integrand: Integrand) -> Term:
    if not variables:
        return integrand(ctx)
    first, *others = spelled_out(variables)
    bound = _variable(ctx, first)
    values = support(ctx, bound.letter, bound.free.shape, bound.domain)
    return sum_over(ctx, values, sum_over_outcomes(_binding(ctx, bound, values.value), others, integrand))


def integrate(ctx: Context, variables: Sequence[Node], integrand: Integrand, limits: Limits | None = None) -> Term:
    if not variables:
        return integrand(ctx)
    first, *others = spelled_out(map(unwrapped, variables))
    bound = _variable(ctx, first)
    point = ctx.graph.named(bound.free, object())
    body = integrate(_binding(ctx, bound, point), others, integrand, limits)
    return _Integral(ctx, bound, point, body, limits).value()


def _variable(ctx: Context, written: Node) -> _Variable:
    symbol = symbol_of(written)
    if symbol is None or symbol.rest:
        raise Unreadable(f"{written} is not a variable that can be summed or integrated over")
    ref = ctx.refer(symbol._replace(stem=symbol.stem + "'" * symbol.primes, primes=0))
    free = ctx.argument(ref.name, ref.indices)
    if free is None:
        free = indexed(ctx, variable(ctx, ref, ref.name.rstrip("'")), ref.indices)
    return _Variable(ref, variable_letter(written), ctx.graph.column(free))


def _binding(ctx: Context, bound: _Variable, value: Term) -> Context:
    """The capital of a random variable stands for its value too, as in E[X] beside p(x)."""
    names = {(bound.ref.name, bound.ref.indices): value}
    capital = bound.ref.name.upper()
    is_averaged = capital in ctx.survey.averaged - ctx.survey.chance.outcomes - ctx.survey.called
    if is_averaged and len(capital) == 1 and not ctx.scope.entries(capital):
        names[capital, bound.ref.indices] = value
    return replace(ctx, bound={**ctx.bound, **names})


class _Integral:
    """`point` stands for the variable in `body`, until a rule is chosen."""

    def __init__(self, ctx: Context, bound: _Variable, point: Term, body: Term, limits: Limits | None) -> None:
        self.ctx, self.graph, self.bound, self.point, self.body = ctx, ctx.graph, bound, point, body
        self.has_limits = limits is not None
        self.limits = limits or self._declared_limits()
        self.is_whole = limits is None or limits == (None, None)

    def value(self) -> Term:
        factors = self._factors(self.body)
        density = next(filter(self._is_normal_density, factors), None)
        if density and self.is_whole:
            factors.remove(density)
            rest = self.graph.product(factors)
            return self._under_normal(self.ctx.reading.normals[density], rest)
        inside = {term.op for term in self.graph.marked(self.body.below) if term.depends_on(self.point)}
        if "probability" in inside and self.is_whole:
            return self._over_support(self.body)
        is_bounded = None not in self.limits
        is_explicit = "probability" not in inside and ("arbitrary" not in inside or is_bounded)
        if is_explicit and not self.point.shape and self._is_evaluated():
            return self._by_quadrature()
        subject = "integrals in several dimensions" if is_explicit else "integrals of unspecified functions"
        self.ctx.reading.unsupported_notation.append(unsupported(subject))
        return self._formal()

    def _declared_limits(self) -> Limits:
        ends = self.bound.domain.low, self.bound.domain.high
        return Limits(*(self.graph.constant(end) if math.isfinite(end) else None for end in ends))

    def _is_evaluated(self) -> bool:
        return self.ctx.choose("integrals", [True, False], Weight.ANY)

    def _at(self, body: Term, value: Term) -> Term:
        return self.graph.replace(body, self.point, self.graph.named(value, self.point.data))

    def _factors(self, term: Term) -> list[Term]:
        """Those that multiply it entry by entry. At most one of them is not a number."""
        inner = _unnamed(term, self.point)
        if inner in self.ctx.reading.normals:
            return [inner]
        if inner.op == "entrywise" and inner.data == "multiply" and not all(arg.shape for arg in inner.args):
            return [factor for arg in inner.args for factor in self._factors(arg)]
        return [term]

    def _is_normal_density(self, factor: Term) -> bool:
        normal = self.ctx.reading.normals.get(factor)
        if normal is None or self.graph.column(_unnamed(normal.x, self.point)) is not self.point:
            return False
        return not (normal.mean.depends_on(self.point) or normal.variance.depends_on(self.point))

    def _under_normal(self, normal: Normal, body: Term) -> Term:
        """The mean of `body` at x = mean + L u, where L L^T is the variance and u is standard normal."""
        graph, shape = self.graph, self.point.shape
        root = (
            graph.make("cholesky", (normal.variance,), shape * 2) if shape else graph.entrywise("sqrt", normal.variance)
        )
        at = lambda standard: self._at(body, graph.add(normal.mean, graph.times(root, standard)))
        if self._is_evaluated():
            node = graph.node(shape)
            return graph.make("normal", (node, at(node)), body.shape)
        values = support(self.ctx, "[standard normal]", shape)
        return graph.divide(sum_over(self.ctx, values, at(values.value)), sum_over(self.ctx, values, graph.constant(1)))

    def _by_quadrature(self) -> Term:
        if not self.has_limits:
            self.ctx.doubt("an integral has no limits, and is taken over all values")
        node, finite = self.graph.node(()), tuple(limit for limit in self.limits if limit)
        which = tuple(limit is not None for limit in self.limits)
        return self.graph.make("integral", (node, self._at(self.body, node), *finite), self.body.shape, which)

    def _over_support(self, body: Term) -> Term:
        values = support(self.ctx, self.bound.letter, self.point.shape, self.bound.domain)
        return sum_over(self.ctx, values, self._at(body, values.value))

    def _formal(self) -> Term:
        """The weight of each point is an arbitrary function of the limits."""
        if self.is_whole:
            return self._over_support(self.body)
        which = [limit is not None for limit in self.limits]
        weight = arbitrary_number(self.ctx, f"limits {which}", [self.point, *filter(None, self.limits)])
        return self._over_support(self.graph.times(weight, self.body))


def _unnamed(term: Term, point: Term) -> Term:
    while term.op == "named" and term is not point:
        term = term.args[0]
    return term
