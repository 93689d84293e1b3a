r"""Expectations, integrals, limits and optimisation problems, each over a few random values of its variable.

That does not give their values. It keeps what is true of any of them, such as linearity, or that `\arg\max` is the
same for f and \log f. So a step that only rewrites what is inside can pass, and one that evaluates is left unchecked.
"""

from collections.abc import Sequence

from derivjax.notes.errors import unsupported
from derivjax.notes.meaning.context import Context
from derivjax.notes.meaning.graph import Term, Variable
from derivjax.notes.meaning.sizes import Dim
from derivjax.notes.meaning.standard import arbitrary_number
from derivjax.notes.pages.names import is_capital, letter_of, symbol_of
from derivjax.notes.text.syntax import Node, names_in, parts, plain, rewrite, script, split_scripts
from derivjax.notes.text.vocabulary import FUNCTIONALS

_VALUES = Dim("", 5)
_COEFFICIENTS = {"a", "b", "c", r"\alpha", r"\beta", r"\lambda", r"\mu"}  # are not random, unless the page says so


def functional(ctx: Context, head: Node, body: Node, bound: Node | None) -> Term:
    """`bound` is what follows the d of an integral."""
    graph, kind, below = ctx.graph, split_scripts(head)[0].text, script(head, "sub")
    reason = unsupported(FUNCTIONALS[kind], split_scripts(head)[0])
    bound = bound or (below and parts(below, "relation")[0])
    if not bound or (kind != r"\int" and ctx.reading.open_definitions):
        raise reason
    ctx.reading.unsupported_notation.append(reason)
    variables = [ctx.term(item) for item in parts(bound, "list")]
    if any(variable.whole.op != "variable" for variable in variables):
        raise reason
    where = str(below.args[1:] if below else "") if kind != r"\int" else ""
    index, (value, *values) = _at_random_values(ctx, [v.whole for v in variables], where, ctx.term(body), *variables)
    if kind == r"\int":
        limits = [
            ctx.term(limit) for limit in (below, script(head, "sup")) if limit and r"\infty" not in names_in(limit)
        ]
        weight = arbitrary_number(ctx, str(head) if len(limits) < 2 else kind, [index, *limits])
        return graph.reduce("sum", index, graph.times(weight, value))
    if kind == r"\lim":
        return _mean(ctx, index, value)
    if value.shape:
        raise graph.mismatch(f"{head} acts on {{}}", value, certain=False)
    best = graph.reduce("max" if "max" in kind or kind == r"\sup" else "min", index, value)
    if "arg" not in kind:
        return best
    ctx.reading.picks_a_winner = True
    again = graph.index(graph.sizes.new_range("", Dim("", 1), _VALUES))
    value, chosen = (graph.replace(term, index, again) for term in (value, values[0]))
    return graph.reduce("sum", again, graph.times(graph.entrywise("eq", value, best), chosen))


def moment(ctx: Context, letter: str, arguments: Node) -> Term:
    """An expectation, or a variance or covariance. Whatever the claim does not use as a constant may be random."""
    graph, reading = ctx.graph, ctx.reading
    reading.unsupported_notation.append(unsupported("expectations", letter))
    if r"\mid" in arguments.text:
        raise reading.unsupported_notation[-1]
    terms = [ctx.term(argument) for argument in parts(arguments, "list")]
    outside = (rewrite(side, lambda part: Node("any") if part.kind == "moment" else None) for side in reading.sides)
    constants = reading.reach(names_in(Node("list", "", tuple(outside))))
    constants = (constants | _COEFFICIENTS) - ctx.survey.random

    def expected(term: Term) -> Term:
        found = [v for v in graph.among(term.below, "variable") if not v.data.hidden]
        random = [
            v for v in found if letter_of(v.data.name) not in constants or (is_capital(v.data.name) and not v.shape)
        ]
        index, (value,) = _at_random_values(ctx, random, "E", term)
        return _mean(ctx, index, value)

    if plain(letter) in (r"\mathbb{E}", "E") and len(terms) == 1:
        return expected(terms[0])
    if len(terms) != 1 + ("ov" in letter):
        raise reading.unsupported_notation[-1]
    a, b = (graph.add(term, graph.negative(expected(term))) for term in (terms[0], terms[-1]))
    return expected(graph.times(a, graph.transpose(b) if b.shape else b))


def _mean(ctx: Context, index: Term, value: Term) -> Term:
    return ctx.graph.divide(ctx.graph.reduce("sum", index, value), ctx.graph.constant(_VALUES.offset))


def _at_random_values(ctx: Context, variables: Sequence[Term], where: str, *terms: Term) -> tuple[Term, Sequence[Term]]:
    graph, known = ctx.graph, ctx.reading.variables
    index = graph.index(graph.sizes.new_range("", Dim("", 1), _VALUES))
    for variable in dict.fromkeys(variables):
        own: Variable = variable.data
        if (key := (f"{own.name}[{where}]", len(own.shape))) not in known:
            known[key] = graph.variable(Variable(key[0], (_VALUES, *own.shape), own.domain, declared=True, hidden=True))
            known[key].data.span = own.span
        terms = tuple(graph.replace(term, variable, graph.entry(known[key], index)) for term in terms)
    return index, terms


def is_functional(ctx: Context, head: Node) -> bool:
    r"""`\max_i` runs over an index, where `\max_w` is an optimisation problem."""
    kind, below = split_scripts(head)[0].text, script(head, "sub")
    subject = below and symbol_of(parts(parts(below, "list")[0], "relation")[0])
    return kind in FUNCTIONALS and (kind[0] == "\\" or not subject or subject.stem not in ctx.survey.index_letters)
