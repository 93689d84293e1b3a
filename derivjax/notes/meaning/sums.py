r"""`\sum`, `\prod`, `\max` and `\min` over indices, and the conditions that select terms."""

import functools
from dataclasses import replace
from typing import NamedTuple

from derivjax.notes.errors import Unreadable, unsupported
from derivjax.notes.meaning.choices import Weight
from derivjax.notes.meaning.context import Context
from derivjax.notes.meaning.graph import Term
from derivjax.notes.meaning.integrals import sum_over_outcomes
from derivjax.notes.meaning.phrasing import phrased
from derivjax.notes.meaning.sets import over_set
from derivjax.notes.meaning.sizes import Dim
from derivjax.notes.meaning.symbols import index_value
from derivjax.notes.pages.chance import summed_symbols, value_of
from derivjax.notes.pages.declarations import range_in
from derivjax.notes.pages.names import LAYER_LETTERS, integer, layer_of, literal, shifted_letter, symbol_of
from derivjax.notes.text.syntax import Node, base_of, name, names_in, parts, script, unwrapped, walk

_COMPARISONS = {"=": "eq", r"\ne": "ne", "<": "lt", r"\le": "le", ">": "gt", r"\ge": "ge"}
_NEUTRAL = {"sum": 0.0, "prod": 1.0, "max": float("-inf"), "min": float("inf")}


def condition(ctx: Context, relation: Node) -> Term:
    """1 where `relation` holds, and 0 elsewhere."""
    graph, relation = ctx.graph, unwrapped(relation)
    if relation.kind == "list":
        return graph.product([condition(ctx, item) for item in relation.args])
    if relation.text in (r"\ne", r"\notin") and relation.args[1].text == r"\{ \}":  # k \notin \{i, j\}
        subject, excluded = relation.args[0], parts(relation.args[1].args[0], "list")
        return graph.product([condition(ctx, Node("relation", r"\ne", (subject, other))) for other in excluded])
    if relation.kind != "relation" or not set(relation.text.split()) <= _COMPARISONS.keys():
        raise Unreadable(f"the condition {relation} is not understood")
    sides = [index_value(ctx, side) if _is_index(ctx, side) else ctx.term(side) for side in relation.args]
    tests = []
    for mark, left, right in zip(relation.text.split(), sides, sides[1:]):
        _note_whole_values(ctx, left, right, mark)
        _note_whole_values(ctx, right, left, mark)
        tests.append(graph.entrywise(_COMPARISONS[mark], left, right))
    return functools.reduce(lambda a, b: graph.entrywise("multiply", a, b), tests)


def _is_index(ctx: Context, side: Node) -> bool:
    return shifted_letter(side) in ctx.survey.index_letters - ctx.survey.sizes and not _has_values(ctx, side)


def _has_values(ctx: Context, side: Node) -> bool:
    return side.text not in ctx.indices and any(not found.domain.span for found in ctx.scope.declarations(side.text))


def _note_whole_values(ctx: Context, term: Term, other: Term, mark: str) -> None:
    """What is tested for equality with an index or a number takes such values, declared or not."""
    graph = ctx.graph
    if other.op == "index" and term.op == "index":
        graph.sizes.share(term.data, other.data)
    elif mark in ("=", r"\ne") and term.whole.op == "variable":
        variable = term.whole.data
        if other.op == "index" and not variable.domain.values:
            graph.sizes.share(graph.range_of(term), other.data)
        elif other.op == "constant" and not variable.declared and variable.name[0] in "ytc":  # a class label
            values = (-1, 1) if other.data < 0 else variable.domain.values or (0, 1)
            variable.domain = variable.domain._replace(values=values)


class _Limits(NamedTuple):
    """The letters that a sum binds, their first and last value, and the conditions on its terms."""

    letters: list[str]
    low: Node | None
    high: Node | None
    conditions: list[Node]


def reduction(ctx: Context, head: Node, body: Node) -> Term:
    function, below = base_of(head).text.lstrip("\\"), script(head, "sub")
    if below and below.text == r"\in" and not range_in(below):
        values = _listed_numbers(below)
        if values:
            return _over_numbers(ctx, function, below.args[0], values, body)
    if below and function == "sum" and all(map(ctx.survey.is_outcome, summed_symbols(below))):
        return sum_over_outcomes(ctx, summed_symbols(below), lambda inner: inner.term(body))
    if below and below.text == r"\in" and not range_in(below) and names_in(below.args[1]):
        inner, index, is_member = over_set(ctx, *below.args)
        return ctx.graph.reduce(function, index, _selected(ctx, function, is_member, inner.term(body)))
    return _over_indices(ctx, head, function, _limits(ctx, below, script(head, "sup"), body), body)


def _selected(ctx: Context, function: str, is_chosen: Term, value: Term) -> Term:
    return ctx.graph.entrywise("select", is_chosen, value, ctx.graph.constant(_NEUTRAL[function]))


def _listed_numbers(membership: Node) -> list[float]:
    r"""The 0 and 1 of `h \in \{0, 1\}`."""
    subject, members = membership.args
    if members.text != r"\{ \}" or not symbol_of(subject):
        return []
    written = [literal(item) for item in parts(members.args[0], "list")]
    return [] if None in written else [value for value in written if value is not None]


def _over_numbers(ctx: Context, function: str, subject: Node, values: list[float], body: Node) -> Term:
    graph, symbol = ctx.graph, symbol_of(subject)
    assert symbol
    ref = ctx.refer(symbol)
    if any(symbol_of(part) and part.args[:1] == (subject,) and script(part, "sub") for part in walk(body)):
        raise Unreadable(f"{subject} is summed as a number, and also has entries")
    index = graph.index(graph.sizes.new_range("", Dim("", 1), Dim("", len(values))))
    value = graph.entry(graph.stack([[graph.constant(number)] for number in values]), index)
    inner = replace(ctx, bound={**ctx.bound, (ref.name, ref.indices): value})
    return graph.reduce(function, index, inner.term(body))


def _over_indices(ctx: Context, head: Node, function: str, limits: _Limits, body: Node) -> Term:
    graph, (letters, low, high, conditions) = ctx.graph, limits
    if not letters:
        value = ctx.term(body)
        if not value.shape:
            raise graph.mismatch(f"{head} has no index, and acts on {{}}", value, certain=False)
        return graph.total(value, function)
    if letters[0] in LAYER_LETTERS and any(letters[0] in names_in(tag) for tag in _tags(body)):
        return _over_layers(ctx, function, low, high, body)
    counters = {letter: _counter(ctx, letter, low, high, conditions) for letter in letters}
    inner = replace(ctx, indices={**ctx.indices, **counters})
    value = inner.term(body)
    for index in counters.values():
        _check_use(ctx, head, index, value)
    for test in conditions:
        value = _selected(ctx, function, condition(inner, phrased(inner, test)), value)
    for index in reversed(counters.values()):
        value = graph.reduce(function, index, value)
    return value


def _check_use(ctx: Context, head: Node, index: Term, value: Term) -> None:
    if base_of(head).text in ("max", "min") and not index.data.uses:
        raise unsupported("optimisation problems", head)
    if not value.depends_on(index) and (value.shape or not index.data.high):
        ctx.doubt(f"the terms of {head} do not depend on {index.data.letter}")


def _tags(body: Node) -> list[Node]:
    return [tag for symbol in filter(None, map(symbol_of, walk(body))) for tag in symbol.tags]


def _limits(ctx: Context, below: Node | None, above: Node | None, body: Node) -> _Limits:
    if below is None or integer(below) is not None:  # \sum x_i and \sum_1^n x_i
        symbols = filter(None, map(symbol_of, walk(body)))
        found = {shifted_letter(item) for symbol in symbols for item in ctx.refer(symbol).indices}
        letters = sorted(found - ctx.indices.keys() - {""})
        return _Limits([ctx.choose(("summed", body), letters, Weight.EITHER)] if letters else [], below, above, [])
    below = unwrapped(below)
    span = range_in(below)
    if span:
        return _Limits([head.text for head in span.heads], span.low, span.high, [])
    if below.text == r"\ne" and all(side.kind == "name" for side in below.args):  # either letter may be the one summed
        is_swapped = ctx.choose("summed side", [False, True], Weight.EITHER, f"which index runs in {below}")
        below = below._replace(args=below.args[::-1]) if is_swapped else below
    limits = _Limits([], None, value_of(above) if above else None, [])  # \sum_{i=1}^{i=n}
    for item in parts(below, "list"):
        limits = _with_item(ctx, limits, item, below)
    return limits._replace(letters=list(dict.fromkeys(limits.letters)))


def _with_item(ctx: Context, limits: _Limits, item: Node, below: Node) -> _Limits:
    """`limits`, with one more item of a sum's subscript: letters, a first value or a condition."""
    first, *others = parts(item, "relation")
    marks = item.text.split() if others else []
    heads = parts(first, "product")
    are_letters = all(head.kind == "name" for head in heads)
    gives_start = marks == ["="] and limits.low is None and are_letters
    if gives_start or not limits.letters or not others:
        if not are_letters or r"\in" in marks:
            raise Unreadable(f"a sum over {below} is not read")
        limits.letters.extend(head.text for head in heads)
    if gives_start:
        return limits._replace(low=others[0])
    if marks[:1] == [":"]:  # i : y_i = k
        limits.conditions.append(Node("relation", " ".join(marks[1:]), tuple(others)))
    elif others:
        limits.conditions.append(item)
        unbound = ctx.survey.index_letters - ctx.indices.keys() - ctx.reading.free_indices.keys()
        if marks == ["<"] and others[0].text in unbound and limits.high is None:  # i < j
            limits.letters.append(others[0].text)
    return limits


def counting(ctx: Context, letter: str, low: Node, high: Node) -> tuple[Context, Term]:
    index = ctx.graph.index(ctx.graph.sizes.new_range(letter, ctx.dim(low), ctx.dim(high)))
    return replace(ctx, indices={**ctx.indices, letter: index}), index


def _counter(ctx: Context, letter: str, low: Node | None, high: Node | None, conditions: list[Node]) -> Term:
    """An index between two bounds. A bound that holds another index becomes a condition."""
    moving = {*ctx.indices, *ctx.reading.free_indices, "i", "j"}
    if high is not None and r"\infty" in names_in(high):
        raise unsupported("infinite sums")
    if low is not None and names_in(low) & moving:
        conditions.append(Node("relation", r"\ge", (name(letter), low)))
        low = None
    if high is not None and names_in(high) & moving:
        conditions.append(Node("relation", r"\le", (name(letter), high)))
        high = None
    if high is None and low is None:
        return ctx.new_index(letter)
    return ctx.graph.index(ctx.graph.sizes.new_range(letter, low and ctx.dim(low), high and ctx.dim(high)))


def _over_layers(ctx: Context, function: str, low: Node | None, high: Node | None, body: Node) -> Term:
    """Layers differ in shape, so a sum over them is written out."""
    first, last = (layer_of(low, ctx.layers) if low else 1), (layer_of(high, ctx.layers) if high else ctx.layers["L"])
    if function != "sum" or first is None or last is None or not first <= last <= 20:
        raise Unreadable("this sum or product over layers is not read")
    layers = ({**ctx.layers, **dict.fromkeys(LAYER_LETTERS, layer)} for layer in range(first, last + 1))
    return ctx.graph.add(*(replace(ctx, layers=numbers).term(body) for numbers in layers))
