r"""`\sum`, `\prod`, `\max` and `\min` over indices, and the conditions that select terms."""

import functools
from dataclasses import replace

from derivjax.notes.errors import Unreadable, unsupported
from derivjax.notes.meaning.choices import Weight
from derivjax.notes.meaning.context import Context
from derivjax.notes.meaning.definitions import phrased
from derivjax.notes.meaning.graph import Term
from derivjax.notes.meaning.sets import over_set
from derivjax.notes.meaning.symbols import index_value
from derivjax.notes.pages.declarations import range_in
from derivjax.notes.pages.names import LAYER_LETTERS, layer_of, shifted, symbol_of
from derivjax.notes.text.syntax import Node, name, names_in, parts, script, split_scripts, unwrapped, walk

_COMPARISONS = {"=": "eq", r"\ne": "ne", "<": "lt", r"\le": "le", ">": "gt", r"\ge": "ge"}
_NEUTRAL = {"sum": 0.0, "prod": 1.0, "max": float("-inf"), "min": float("inf")}


def condition(ctx: Context, relation: Node) -> Term:
    """1 where `relation` holds, and 0 elsewhere."""
    graph = ctx.graph
    relation = unwrapped(relation)
    if relation.kind == "list":
        return functools.reduce(graph.times, (condition(ctx, item) for item in relation.args))
    if relation.kind != "relation" or not set(relation.text.split()) <= _COMPARISONS.keys():
        raise Unreadable(f"the condition {relation} is not understood")
    is_index = lambda side: (found := shifted(side)) and found[0] in ctx.survey.index_letters - ctx.survey.sizes
    sides = [
        index_value(ctx, side) if is_index(side) and not _has_values(ctx, side) else ctx.term(side)
        for side in relation.args
    ]
    tests = []
    for mark, left, right in zip(relation.text.split(), sides, sides[1:]):
        _note_whole_values(ctx, left, right, mark)
        _note_whole_values(ctx, right, left, mark)
        tests.append(graph.entrywise(_COMPARISONS[mark], left, right))
    return functools.reduce(lambda a, b: graph.entrywise("multiply", a, b), tests)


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


def reduction(ctx: Context, head: Node, body: Node) -> Term:
    graph, function = ctx.graph, split_scripts(head)[0].text.lstrip("\\")
    below, above = script(head, "sub"), script(head, "sup")
    if below and below.text == r"\in" and not range_in(below) and names_in(below.args[1]):
        inner, index, is_member = over_set(ctx, *below.args)
        value = graph.entrywise("select", is_member, inner.term(body), graph.constant(_NEUTRAL[function]))
        return graph.reduce(function, index, value)
    letters, low, high, conditions = _limits(ctx, below, above, body)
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
    if function in ("max", "min") and not all(index.data.uses for index in counters.values()):
        raise unsupported("optimisation problems", head)
    for index in counters.values():
        if not value.depends_on(index) and (value.shape or not index.data.high):
            ctx.doubt(f"the terms of {head} do not depend on {index.data.letter}")
    for test in conditions:
        chosen = condition(inner, phrased(inner, test))
        value = graph.entrywise("select", chosen, value, graph.constant(_NEUTRAL[function]))
    for index in reversed(counters.values()):
        value = graph.reduce(function, index, value)
    return value


def _tags(body: Node) -> list[Node]:
    return [tag for part in walk(body) if (symbol := symbol_of(part)) for tag in symbol.tags]


def _limits(
    ctx: Context, below: Node | None, above: Node | None, body: Node
) -> tuple[list[str], Node | None, Node | None, list[Node]]:
    """The letters that a sum binds, their first and last value, and the conditions on its terms."""
    if below is None:
        symbols = filter(None, map(symbol_of, walk(body)))
        found = (shifted(item) for symbol in symbols for item in ctx.refer(symbol).indices)
        letters = sorted({pair[0] for pair in found if pair} - ctx.indices.keys())
        return [ctx.choose(("summed", body), letters, Weight.EITHER)] if letters else [], None, above, []
    below = unwrapped(below)
    if span := range_in(below):
        return [head.text for head in span.heads], span.low, span.high, []
    if below.text == r"\ne" and all(side.kind == "name" for side in below.args):  # either letter may be the one summed
        is_swapped = ctx.choose("summed side", [False, True], Weight.EITHER, f"which index runs in {below}")
        below = below._replace(args=below.args[::-1]) if is_swapped else below
    above = above.args[1] if above and above.text == "=" else above  # \sum_{i=1}^{i=n}
    letters, low, conditions = [], None, []
    for item in parts(below, "list"):
        first, *others = parts(item, "relation")
        marks = item.text.split() if others else []
        heads = [factor.text for factor in parts(first, "product") if factor.kind == "name"]
        if not letters or not others or (marks == ["="] and low is None and heads):
            if len(heads) != len(parts(first, "product")) or r"\in" in marks:
                raise Unreadable(f"a sum over {below} is not read")
            letters += heads
        if marks[:1] == [":"]:  # i : y_i = k
            conditions.append(Node("relation", " ".join(marks[1:]), tuple(others)))
        elif marks == ["="] and low is None and heads:
            low = others[0]
        elif others:
            conditions.append(item)
            is_new = others[0].text in ctx.survey.index_letters - ctx.indices.keys() - ctx.reading.free_indices.keys()
            if is_new and marks == ["<"] and above is None:  # i < j
                letters.append(others[0].text)
    return list(dict.fromkeys(letters)), low, above, conditions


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
