"""Expectations, variances, covariances, divergences and entropies."""

from collections.abc import Callable, Set

from derivjax.notes.errors import Unreadable
from derivjax.notes.meaning.choices import Weight
from derivjax.notes.meaning.context import Context
from derivjax.notes.meaning.functionals import at_random_values, mean_over
from derivjax.notes.meaning.graph import Term
from derivjax.notes.meaning.integrals import Integrand, is_summed_inside
from derivjax.notes.meaning.measures import (
    Joint,
    Measure,
    as_call,
    expect,
    is_normal_law,
    joints_below,
    law_of,
    measures_of,
    variables_of,
)
from derivjax.notes.pages.chance import Call, calls_in, variable_letter
from derivjax.notes.pages.names import is_capital, letter_of, symbol_of
from derivjax.notes.pages.scope import Definition
from derivjax.notes.text.syntax import Node, base_of, listed, name, names_in, parts, rewrite, script, walk
from derivjax.notes.text.vocabulary import COVARIANCES, EXPECTATIONS

# These are not random, unless the page says so.
_COEFFICIENTS = {"a", "b", "c", r"\alpha", r"\beta", r"\lambda", r"\mu"}
_MOST_GUESSES = 2  # of the distribution of an expectation that has no subscript
_ANONYMOUS = name("[x]")  # the variable of a divergence between two normal laws


def moment(ctx: Context, head: Node, arguments: Node) -> Term:
    graph, letter, written = ctx.graph, base_of(head).text, Call(head, arguments)
    if len(written.events) != (2 if letter in COVARIANCES else 1):
        raise Unreadable(f"{head} has {len(written.events)} arguments")
    expected = _expectation(ctx, written)
    first, last = written.events[0], written.events[-1]
    if letter in EXPECTATIONS:
        return expected(lambda inner: inner.term(first))
    means = {part: expected(lambda inner, part=part: inner.term(part)) for part in (first, last)}

    def spread(inner: Context) -> Term:
        a, b = (graph.subtract(inner.term(part), means[part]) for part in (first, last))
        return graph.times(a, graph.transpose(b) if b.shape else b)

    return expected(spread)


def _expectation(ctx: Context, written: Call) -> Callable[[Integrand], Term]:
    """The operator that takes the mean of a formula, under the distribution that this moment has."""
    below = script(written.head, "sub")
    options: list[Joint | None] = [*joints_below(ctx, below), None] if below else _implied_joints(ctx, written)
    options = [
        joint for joint in options if joint is None or not is_summed_inside(variables_of(joint), written.arguments)
    ]
    joint = ctx.choose(("measure", below), options, Weight.ANY)
    if joint is None:
        return lambda integrand: _empirical_mean(ctx, written, integrand(ctx))
    return lambda integrand: expect(ctx, joint, integrand)


def _implied_joints(ctx: Context, written: Call) -> list[Joint | None]:
    """Without a subscript: the laws that the page has stated, a density in the claim, or (None) any distribution.

    Several laws are taken to be independent only where the claim works an expectation out. Elsewhere that would hide a
    slip in a covariance.
    """
    sides, chance = ctx.reading.sides, ctx.survey.chance
    moments = [[part for part in walk(side) if part.kind == "moment"] for side in sides]
    inside = ctx.reading.reach(names_in(listed(written.arguments, *(part for side in moments for part in side))))
    given = names_in(listed(*written.conditions))
    laws = tuple(measure for letter in sorted(inside - given) for measure in law_of(ctx, letter))
    calls = (call for call in calls_in(listed(*sides)) if chance.is_distribution(call.head))
    densities = [(Measure(call),) for call in dict.fromkeys(calls) if _is_of_inside(call, inside, given)]
    if moments and all(moments):
        return [None, *([laws] if len(laws) == 1 else []), *densities[:_MOST_GUESSES]]
    return [*([laws] if laws else []), *densities[:_MOST_GUESSES], None]


def _is_of_inside(call: Call, inside: set[str], given: frozenset[str]) -> bool:
    letters = {variable_letter(event) for event in call.events}
    return all(letter not in given and {letter, letter.upper()} & inside for letter in letters)


def _empirical_mean(ctx: Context, written: Call, term: Term) -> Term:
    """The mean over a few random values. Whatever the claim does not use as a constant may be random."""
    reading, below = ctx.reading, script(written.head, "sub")
    reading.unspecified.append("no formula gives the distribution of an expectation")
    without_moments = lambda side: rewrite(side, lambda part: Node("any") if part.kind == "moment" else None)
    outside = names_in(listed(*map(without_moments, reading.sides)))
    random = ctx.survey.random | (names_in(below) if below else frozenset())
    given = names_in(listed(*written.conditions))
    constants = ((outside | _COEFFICIENTS) - random) | given
    held = _defined_constants(ctx, term, constants)
    for name_of_constant, stand_in in held.items():
        term = ctx.graph.replace(term, name_of_constant, stand_in)

    def is_random(variable: Term) -> bool:
        letter = letter_of(variable.data.name)
        is_random_number = is_capital(letter) and not variable.shape and letter not in given
        return not variable.data.hidden and (letter not in constants or is_random_number)

    variables = list(filter(is_random, ctx.graph.among(term.below, "variable")))
    if below:  # its distribution may depend on these, which this mean does not
        reading.frozen_letters |= names_in(below)
    index, (value,) = at_random_values(ctx, variables, f"E {below} {sorted(given)}", term)
    for name_of_constant, stand_in in held.items():
        value = ctx.graph.replace(value, stand_in, name_of_constant)
    return mean_over(ctx, index, value)


def _defined_constants(ctx: Context, term: Term, letters: Set[str]) -> dict[Term, Term]:
    """The defined names with these letters, outermost first, each with a stand-in that hides what it is made of."""
    named = [part for part in ctx.graph.among(term.below, "named") if isinstance(part.data, Definition)]
    constant = [part for part in named if part.data.arguments is None and letter_of(part.data.name) in letters]
    return {part: ctx.graph.node(part.shape) for part in reversed(constant)}


def divergence(ctx: Context, arguments: Node) -> Term:
    """Kullback and Leibler's: the mean of log q - log p under q."""
    if len(parts(arguments, "list")) != 2:
        raise Unreadable(f"the divergence of {arguments} is not understood")
    ctx, q, p = _pair(ctx, *arguments.args)
    return expect(ctx, (q,), lambda inner: ctx.graph.subtract(_log_density(inner, q), _log_density(inner, p)))


def entropy(ctx: Context, arguments: Node) -> Term:
    """H(q), or the cross-entropy H(q, p): the mean of -log p under q."""
    distributions = parts(arguments, "list")
    ctx, q, p = _pair(ctx, distributions[0], distributions[-1])
    return ctx.graph.negative(expect(ctx, (q,), lambda inner: _log_density(inner, p)))


def _pair(ctx: Context, first: Node, second: Node) -> tuple[Context, Measure, Measure]:
    """Two distributions of the same variables. Either may name those."""
    named = [call for call in map(as_call, (first, second)) if call and not is_normal_law(call)]
    variables = Measure(named[0]).variables if named else ()
    law = as_call(first)
    if law and not named and is_normal_law(law):
        ctx, variables = _with_anonymous_variable(ctx, law), (_ANONYMOUS,)
    q = _one_of(ctx, first, measures_of(ctx, first, variables))
    if second == first:
        return ctx, q, q
    return ctx, q, _one_of(ctx, second, measures_of(ctx, second, q.variables))


def _with_anonymous_variable(ctx: Context, law: Call) -> Context:
    mean, variance = map(ctx.term, law.arguments.args)
    return ctx.binding(_ANONYMOUS.text, ctx.graph.broadcast(mean, variance.shape[:1]) if not mean.shape else mean)


def _one_of(ctx: Context, written: Node, measures: list[Measure]) -> Measure:
    if not measures or not all(map(symbol_of, measures[0].variables)):
        raise Unreadable(f"it is not clear which distribution {written} is; write it with its variables")
    return ctx.choose(("measure", written), measures, Weight.ANY)


def _log_density(ctx: Context, measure: Measure) -> Term:
    """The name of a defined density is seen through, so that log(exp(x)) is x and does not underflow."""
    density = measure.density(ctx)
    while density.op == "named":
        density = density.args[0]
    return ctx.graph.entrywise("log", density)
