r"""Sums over a set, as in `\sum_{i \in S}` and `\sum_{(x, y) \in D}`, and a set's size `|S|`.

A set is a random subset of an axis. One without indices may also be the whole axis, as a vocabulary is.
"""

from dataclasses import replace

from derivjax.notes.meaning.choices import Weight
from derivjax.notes.meaning.context import Context
from derivjax.notes.meaning.graph import Term
from derivjax.notes.meaning.symbols import index_value
from derivjax.notes.meaning.variables import variable
from derivjax.notes.pages.declarations import Domain
from derivjax.notes.pages.names import letter_of, shifted_letter, symbol_of
from derivjax.notes.pages.scope import Reference
from derivjax.notes.text.syntax import Node, name, names_in, parts, unwrapped, walk


def membership(ctx: Context, subset: Node, index: Term) -> Term:
    """1 where `index` lies in the set, else 0."""
    graph = ctx.graph
    first, *others = (part for part in walk(subset) if part.kind == "name")
    own = [part for part in others if part.text in ctx.indices or part.text in ctx.survey.index_letters]
    label = first.text if own else str(subset)
    shape = tuple(graph.sizes.fresh() for _ in range(len(own) + 1))
    marks = ctx.hidden(f"{label}[members]", shape, Domain(values=(0, 1, 1)))
    for position in (*(index_value(ctx, item) for item in own), index):
        marks = graph.entry(marks, position)
    if own or len(ctx.survey.sets & ctx.reading.mentioned) > 1:
        return marks
    is_whole = ctx.choose(("set", label), [False, True], Weight.EITHER, f"whether {label} holds all indices")
    return graph.constant(1) if is_whole else marks


def size_of_set(ctx: Context, subset: Node) -> Term | None:
    symbol = symbol_of(subset)
    if not symbol or letter_of(symbol.stem) not in ctx.survey.sets:
        return None
    index = ctx.graph.index(ctx.graph.sizes.new_range(""))
    return ctx.graph.reduce("sum", index, membership(ctx, subset, index))


def over_set(ctx: Context, members: Node, subset: Node) -> tuple[Context, Term, Term]:
    """The context of the terms, the index that the sum runs over, and its membership."""
    symbols = list(filter(None, map(symbol_of, parts(unwrapped(members), "list"))))
    scripts = [shifted_letter(item) for symbol in symbols for item in symbol.scripts if shifted_letter(item)]
    letters = scripts or sorted(names_in(members) & ctx.survey.index_letters)
    letter = letters[0] if letters else r"\iota"
    index = ctx.graph.index(ctx.graph.sizes.new_range(letter))
    inner = replace(ctx, indices={**ctx.indices, letter: index})
    for symbol in symbols if not letters else ():  # each member of the set has a value of its own for these names
        family = variable(inner, Reference(symbol.stem, (name(letter),), True))
        inner = inner.binding(symbol.stem, ctx.graph.entry(family, index))
    return inner, index, membership(ctx, subset, index)
