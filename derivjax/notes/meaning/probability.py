r"""A distribution that the page does not specify: a random positive table over small finite sets.

All calls of one letter are marginals and conditionals of one joint table, so the rules of probability hold exactly, and
no independence does. Each entry is a smooth random function of the variables' values and of any parameters, so a call
has a value, and derivatives, at any point.

The table's variables are known only once the whole claim has been read. Until then a call is a "probability" term,
which `with_tables` writes out.
"""

from collections.abc import Mapping
from typing import NamedTuple

from derivjax.notes.meaning.choices import Weight
from derivjax.notes.meaning.context import Context
from derivjax.notes.meaning.graph import Term
from derivjax.notes.meaning.sizes import Dim, Range, Shape
from derivjax.notes.meaning.symbols import index_value
from derivjax.notes.pages.chance import Call, calls_in, spelled_out, subject_of, value_of, variable_letter
from derivjax.notes.pages.declarations import REALS, Domain
from derivjax.notes.pages.names import integer, symbol_of
from derivjax.notes.text.syntax import Node, listed, plain

_POINTS = Dim("", 3)  # in the support of each variable
_WAVES = (Dim("", 3),)  # whose sum is the logarithm of an entry
_PARAMETERS = {
    "w",
    "W",
    *("\\" + name for name in "theta Theta phi varphi Phi psi lambda eta omega beta mu nu".split()),
}


class Support(NamedTuple):
    """The values of a random variable."""

    counter: Term
    value: Term
    cell: Term  # the measure of each value: 1, or for a continuous variable a random width, so a density may exceed 1


class _Axis(NamedTuple):
    """An input of a table."""

    name: str
    letter: str
    rank: int


class _Query(NamedTuple):
    """The arguments of a "probability" term are the values of these axes, in this order."""

    table: str
    events: tuple[_Axis, ...]
    conditions: tuple[_Axis, ...]
    parameters: tuple[_Axis, ...]


def support(ctx: Context, letter: str, shape: Shape, domain: Domain = REALS) -> Support:
    """All variables with one letter have the same values. Each call gives a new index over them."""
    graph, sizes = ctx.graph, ctx.graph.sizes
    if not shape and _is_label(ctx, letter):
        index = graph.index(sizes.new_range(f"[{letter}]"))
        sizes.unify(index.data.dim, _labels(ctx, letter).dim)
        return Support(index, index, graph.constant(1))
    numbers = () if shape else _listed_values(ctx, letter)
    if numbers:
        points = graph.stack([[graph.constant(number)] for number in numbers])
    else:
        points = ctx.hidden(f"{letter}[values]", (_POINTS, *shape), domain)
    index = graph.index(sizes.new_range(f"[{letter}]", Dim("", 1), points.shape[0]))
    is_continuous = letter in ctx.survey.chance.integrated and not numbers
    cell = ctx.hidden(f"{letter}[cell]", (), Domain(0.05, 1)) if is_continuous else graph.constant(1)
    return Support(index, graph.entry(points, index), cell)


def sum_over(ctx: Context, values: Support, term: Term) -> Term:
    return ctx.graph.reduce("sum", values.counter, ctx.graph.times(values.cell, term))


def _is_label(ctx: Context, letter: str) -> bool:
    return letter in ctx.survey.chance.labels or letter in ctx.survey.index_letters


def _labels(ctx: Context, letter: str) -> Range:
    if letter not in ctx.reading.label_ranges:
        ctx.reading.label_ranges[letter] = ctx.graph.sizes.new_range(f"[{letter}]")
    return ctx.reading.label_ranges[letter]


def _listed_values(ctx: Context, letter: str) -> tuple[float, ...]:
    for declaration in ctx.scope.declarations(letter)[:1]:
        if declaration.domain.values:
            return declaration.domain.values
    seen = ctx.survey.chance.values.get(letter, set())
    return tuple(sorted(seen | {0, 1} if len(seen) == 1 else seen))


def probability(ctx: Context, call: Call) -> Term | None:
    """None if an argument is a formula, and so does not say which variable it is a value of."""
    events, conditions = spelled_out(call.events), spelled_out(call.conditions)
    if not all(variable_letter(subject_of(item)) for item in (*events, *conditions)):
        return None
    random = [item for item in conditions if not _is_parameter(ctx, call, item)]
    event_values, condition_values = (dict(_input(ctx, item) for item in items) for items in (events, random))
    if len(event_values | condition_values) < len(events) + len(random):
        return None
    table, indices = _table_of(ctx, call.head)
    parameters = dict(_input(ctx, item) for item in _with_omitted_parameters(ctx, call))
    parameters |= {_Axis(f"index {place}", "", 0): index for place, index in enumerate(indices)}
    ctx.reading.tables[table] |= {axis: value.shape for axis, value in (event_values | condition_values).items()}
    ctx.reading.unspecified.append(
        f"no formula gives {table}, and the text may assume more of it, such as an independence"
    )
    query = _Query(table, tuple(event_values), tuple(condition_values), tuple(parameters))
    values = (*event_values.values(), *condition_values.values(), *parameters.values())
    return ctx.graph.make("probability", values, (), query)


def _table_of(ctx: Context, head: Node) -> tuple[str, list[Term]]:
    r"""The name of the table, without the \theta of `p_\theta`, and the indices that pick it from a family."""
    symbol = symbol_of(head)
    assert symbol
    labels = tuple(item for item in symbol.items if variable_letter(item) not in _PARAMETERS)
    ref = ctx.refer(symbol._replace(subscripts=labels))
    return plain(ref.name) + "'" * symbol.primes, [index_value(ctx, index) for index in ref.indices]


def _is_parameter(ctx: Context, call: Call, condition: Node) -> bool:
    r"""Whether a condition only picks the table. Such a one may be left out, as in q(z) for q(z \mid x)."""
    letter = variable_letter(subject_of(condition))
    if letter in ctx.survey.chance.outcomes_of[call.letter]:
        return False
    if ";" in call.arguments.text and letter in _PARAMETERS:
        return True
    may_be_left_out = letter in _PARAMETERS or call.letter in ("q", "Q")
    return may_be_left_out and ctx.choose("conditions are left out", [False, True], Weight.ANY)


def _parameters(ctx: Context, call: Call) -> dict[str, Node]:
    symbol = symbol_of(call.head)
    below = [item for item in (symbol.items if symbol else ()) if variable_letter(item) in _PARAMETERS]
    fixed = [item for item in call.conditions if _is_parameter(ctx, call, item)]
    return {
        ctx.survey.chance.variable_name(item): item for item in (*below, *fixed) if variable_letter(subject_of(item))
    }


def _with_omitted_parameters(ctx: Context, call: Call) -> list[Node]:
    r"""Beside `p_\theta(x \mid z)`, the short `p(z)` has that \theta too."""
    parameters = _parameters(ctx, call)
    for other in calls_in(listed(*ctx.reading.sides)):
        if other.letter == call.letter:
            parameters = _parameters(ctx, other) | parameters
    return list(parameters.values())


def _input(ctx: Context, argument: Node) -> tuple[_Axis, Term]:
    letter, written = variable_letter(subject_of(argument)), value_of(argument)
    is_index = ctx.survey.is_index(written) and integer(written) is None and written.text not in ctx.survey.sizes
    value = index_value(ctx, written) if is_index else ctx.graph.column(ctx.term(written))
    if value.op == "index":
        ctx.graph.sizes.share(_labels(ctx, letter), value.data)
    return _Axis(ctx.survey.chance.variable_name(argument), letter, len(value.shape)), value


def with_tables(ctx: Context, term: Term) -> Term:
    """`term` with each probability written out, as the ratio of two marginals."""

    def written_out(part: Term) -> Term:
        if part.op != "probability":
            return part
        query: _Query = part.data
        values = dict(zip((*query.events, *query.conditions, *query.parameters), part.args))
        given = {axis: values[axis] for axis in (*query.conditions, *query.parameters)}
        return ctx.graph.divide(_marginal(ctx, query.table, values), _marginal(ctx, query.table, given))

    return ctx.graph.rebuild(term, written_out) if ctx.reading.tables else term


def _marginal(ctx: Context, table: str, fixed: Mapping[_Axis, Term]) -> Term:
    """The sum of the table's entries over all axes but the `fixed` ones."""
    supports = ctx.reading.supports
    summed = {}
    for axis, shape in ctx.reading.tables[table].items():
        if axis not in fixed:
            if (table, axis) not in supports:
                supports[table, axis] = support(ctx, axis.letter, shape)
            summed[axis] = supports[table, axis]
    total = _entry(ctx, table, {**fixed, **{axis: values.value for axis, values in summed.items()}})
    for values in summed.values():
        total = sum_over(ctx, values, total)
    return total


def _entry(ctx: Context, table: str, values: Mapping[_Axis, Term]) -> Term:
    """exp(a · sin(b + Σ w x)), over the values x of the axes. It ties every axis to every other."""
    graph = ctx.graph
    weights = lambda name, shape=_WAVES: ctx.hidden(f"{table}[{name}]", shape, Domain(0, 2))
    phases = [weights("phase")]
    for axis, value in sorted(values.items(), key=lambda item: item[0]):
        number = graph.inner(weights(f"along {axis.name}", value.shape), value) if value.shape else value
        phases.append(graph.times(number, weights(f"rate {axis.name} {axis.rank}")))
    return graph.entrywise("exp", graph.inner(weights("amplitude"), graph.entrywise("sin", graph.add(*phases))))
