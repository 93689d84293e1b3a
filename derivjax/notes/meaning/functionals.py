r"""Limits and optimisation problems, each over a few random values of its variable.

That does not give their values. It keeps what is true of any of them, such as that `\arg\max` is the same for f and
\log f. So a step that only rewrites what is inside can pass, and one that evaluates is left unchecked.
"""

from collections.abc import Sequence

from derivjax.notes.errors import unsupported
from derivjax.notes.meaning.context import Context
from derivjax.notes.meaning.graph import Term
from derivjax.notes.meaning.sizes import Dim
from derivjax.notes.pages.names import symbol_of
from derivjax.notes.text.syntax import Node, base_of, parts, script
from derivjax.notes.text.vocabulary import FUNCTIONALS

_VALUES = Dim("", 5)


def functional(ctx: Context, head: Node, body: Node) -> Term:
    graph, kind, below = ctx.graph, base_of(head).text, script(head, "sub")
    reason = unsupported(FUNCTIONALS[kind], base_of(head))
    if below is None or ctx.reading.open_definitions:
        raise reason
    ctx.reading.unsupported_notation.append(reason)
    ctx.reading.blocks_derivatives = reason
    variables = [ctx.term(item) for item in parts(parts(below, "relation")[0], "list")]
    if any(variable.whole.op != "variable" for variable in variables):
        raise reason
    wholes = [variable.whole for variable in variables]
    index, (value, argument) = at_random_values(ctx, wholes, str(below.args[1:]), ctx.term(body), variables[0])
    if kind == r"\lim":
        return mean_over(ctx, index, value)
    if value.shape:
        raise graph.mismatch(f"{head} acts on {{}}", value, certain=False)
    best = graph.reduce("max" if "max" in kind or kind == r"\sup" else "min", index, value)
    if "arg" not in kind:
        return best
    ctx.reading.picks_a_winner = True
    again = graph.index(graph.sizes.new_range("", Dim("", 1), _VALUES))
    is_best = graph.entrywise("eq", graph.replace(value, index, again), best)
    return graph.reduce("sum", again, graph.times(is_best, graph.replace(argument, index, again)))


def mean_over(ctx: Context, index: Term, value: Term) -> Term:
    return ctx.graph.divide(ctx.graph.reduce("sum", index, value), ctx.graph.constant(_VALUES.offset))


def at_random_values(ctx: Context, variables: Sequence[Term], where: str, *terms: Term) -> tuple[Term, Sequence[Term]]:
    """An index over a few values of the variables, and the terms at those. The values are the same for each `where`."""
    graph = ctx.graph
    index = graph.index(graph.sizes.new_range("", Dim("", 1), _VALUES))
    for variable in dict.fromkeys(variables):
        values = ctx.hidden(f"{variable.data.name}[{where}]", (_VALUES, *variable.shape), variable.data.domain)
        values.data.span = variable.data.span
        terms = tuple(graph.replace(term, variable, graph.entry(values, index)) for term in terms)
    return index, terms


def is_functional(ctx: Context, head: Node) -> bool:
    r"""`\max_i` runs over an index, where `\max_w` is an optimisation problem."""
    kind, below = base_of(head).text, script(head, "sub")
    if kind not in ("max", "min"):
        return kind in FUNCTIONALS
    subject = below and symbol_of(parts(parts(below, "list")[0], "relation")[0])
    return not subject or subject.stem not in ctx.survey.index_letters
