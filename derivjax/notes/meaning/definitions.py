"""Writing out a definition where it is used."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from derivjax.notes.errors import Unreadable
from derivjax.notes.meaning.choices import Choices, Weight
from derivjax.notes.meaning.context import Bound, Context
from derivjax.notes.meaning.graph import Term
from derivjax.notes.meaning.phrases import Phraser
from derivjax.notes.meaning.sizes import Mismatch
from derivjax.notes.pages.names import is_capital, letter_of, symbol_of
from derivjax.notes.pages.scope import Definition, call_arguments, function_name
from derivjax.notes.text.syntax import Node, names_in, plain, script, split_scripts, substitute, walk
from derivjax.notes.text.vocabulary import MOMENTS, USUAL_FUNCTIONS

_FUNCTION_LETTERS = {"f", "g", "h", "p", "q", "P", "F", "J", "L", "O", "o", r"\ell", r"\sigma", r"\phi", r"\psi"}
_FUNCTION_LETTERS |= {r"\varphi"}

IGNORED = "ignored"  # with a definition, the key of the choice to do without it


class BadDefinition(Unreadable):
    """A definition that a claim needs cannot be read."""


def phrased(ctx: Context, node: Node, local: frozenset[str] = frozenset()) -> Node:
    """`node` with its calls and the reach of its operators made explicit. `local` names are arguments."""
    choices = ctx.reading.choices
    known = ctx.scope.history.memory.setdefault((ctx.scope, node, local, *ctx.indices, *ctx.bound), [])
    for made, result in known:
        if all(choices.picks.get(key, 0) == option for key, option in made.taken().items()):
            choices.forks |= made.forks
            return result
    ctx.reading.choices = Choices(choices.picks)
    try:
        known.append((ctx.reading.choices, _phrase(ctx, node, local)))
    finally:
        choices.forks |= ctx.reading.choices.forks
        ctx.reading.choices = choices
    return known[-1][1]


def _phrase(ctx: Context, node: Node, local: frozenset[str]) -> Node:
    def is_call(head: Node, brackets: Node) -> bool:
        symbol = symbol_of(head)
        assert symbol
        letter, inner = plain(symbol.stem), brackets.args[0]
        entries = ctx.scope.entries(ctx.refer(symbol).name) or ctx.scope.entries(symbol.stem)
        if inner.kind in ("list", "relation") and (inner.kind == "list" or letter in ("p", "P", r"\mathbb{P}")):
            return True
        bare = [part for part in walk(inner) if part.kind in ("sum", "minus") and head in part.args]
        if (
            letter in local or bare or (symbol.rest and is_capital(letter) and not ctx.scope.function(symbol.stem))
        ):  # as in \sigma(1 - \sigma)
            return False
        if ctx.scope.function(ctx.refer(symbol).name) or ctx.scope.function(symbol.stem):
            return True
        if brackets.text == "[ ]":
            return False
        if entries:
            is_symbol = inner.kind == "name"
            return letter in ctx.survey.called and isinstance(entries[0], Definition) and (is_symbol or letter in "JLf")
        if letter.startswith((r"\mathrm{", r"\mathcal{")) and letter != r"\mathrm{d}":
            return letter[8:-1] in USUAL_FUNCTIONS or letter not in ctx.survey.uncalled or letter in ctx.survey.called
        if letter in _FUNCTION_LETTERS:
            return letter in ctx.survey.called or letter not in ctx.survey.uncalled
        is_simple = symbol_of(inner) is not None or letter not in ctx.survey.uncalled
        return (
            letter != "d" and letter not in ctx.survey.sizes - {"K", "k"} and letter in ctx.survey.called and is_simple
        )

    def is_moment(head: Node, brackets: Node) -> bool:
        letter = split_scripts(head)[0].text
        is_about_chance = ctx.scope.history.survey.random or not MOMENTS.isdisjoint(
            ctx.scope.history.survey.stems - {"E"}
        )
        return letter != "E" or bool((brackets.text == "[ ]" or is_about_chance) and not ctx.scope.entries(letter))

    has_differentials = "d" in ctx.survey.differentials and not ctx.scope.entries("d")
    return Phraser(is_call, is_moment, has_differentials, not ctx.scope.entries(r"\Delta"), ctx.reading.choices).phrase(
        node
    )


def pick(ctx: Context, definitions: list[Definition]) -> Definition:
    """The newest definition. If it was written with `=` for a known name, the author may still mean the one before."""
    options = definitions[: 1 + definitions[0].tentative]
    return ctx.choose(("definition", definitions[0]), options, Weight.EITHER, f"which {definitions[0].name} is meant")


def body_of(ctx: Context, definition: Definition) -> Node:
    reading = ctx.reading
    if definition not in reading.bodies:
        arguments = (*definition.parameters, *(definition.arguments or ()))
        local = frozenset(plain(argument.text) for argument in arguments if argument.kind == "name")
        body = phrased(replace(ctx, indices={}, bound={}), definition.body, local)
        for argument in arguments:  # as in Cost(h(x), y)
            if not symbol_of(argument):
                body = substitute(body, phrased(ctx, argument), Node("name", f"[{argument}]"))
        reading.bodies[definition] = body
    return reading.edits.get(definition, reading.bodies[definition])


def instance(ctx: Context, definition: Definition, arguments: Bound, indices: Mapping[str, Term]) -> Term:
    """The value of a definition, as an array over its indices if it has some.

    Arguments of enclosing calls stay bound, so that J(w) sees its w through the z = Xw that it is written with.
    """
    reading, graph = ctx.reading, ctx.graph
    reach = reading.reach(names_in(definition.body)) if ctx.bound else set()
    bound = {key: term for key, term in ctx.bound.items() if letter_of(key[0]) in reach} | dict(arguments)
    key = definition, frozenset(bound.items()), frozenset(indices.items())
    if key in reading.instances:
        return reading.instances[key]
    place = f"the definition of {definition.name} on {ctx.scope.history.place(definition.line)}"
    if definition in reading.open_definitions:
        raise BadDefinition(f"{place} leads back to itself")
    reading.open_definitions.append(definition)
    own = {letter: graph.index(graph.sizes.new_range(letter)) for letter in definition.letters}
    try:
        body = body_of(ctx, definition)
        value = Context(reading, bound, {**indices, **own}, definition.layers).term(body)
        _check_loose_indices(ctx, body, value, place)
    except Unreadable as reason:
        raise (
            reason if isinstance(reason, BadDefinition) else BadDefinition(f"in {place}, {reason}", reason.cause)
        ) from None
    except Mismatch as error:
        message = str(error) if str(error).startswith("in the definition") else f"in {place}, {error}"
        placed = Mismatch(message, error.culprits, certain=False)
        placed.within = error.within or definition
        raise placed from None
    finally:
        reading.open_definitions.pop()
    for letter, index in reversed(own.items()):
        if usual := ctx.survey.usual_bound.get(letter):
            index.data.usual = ctx.dim(usual) if symbol_of(usual) else None
        if any(shift for _, shift in index.data.uses):
            raise BadDefinition(f"in {place}, the shifted index {letter} leaves the array")
        value = graph.table(index, value)
    reading.instances[key] = graph.named(value, definition)
    return reading.instances[key]


def unless_unreadable(ctx: Context, definition: Definition, value: Callable[[], Term]) -> Term | None:
    """None if the definition cannot be read. Its name is then a free symbol, so that one bad line blocks no others."""
    if ctx.reading.choices.picks.get((IGNORED, definition)):
        ctx.reading.opaque[definition] = Unreadable(f"the definition of {definition.name} does not fit here")
    if definition not in ctx.reading.opaque:
        try:
            return value()
        except BadDefinition as reason:
            ctx.reading.opaque[definition] = reason.with_traceback(None)
    return None


def _check_loose_indices(ctx: Context, body: Node, value: Term, place: str) -> None:
    for letter, index in ctx.reading.free_indices.items():
        if value.loose & index.bit and letter in summed_letters(body):
            raise Unreadable(f"{letter} is used outside its sum, which ends at the next plus or minus")
        if value.loose & index.bit and letter in ctx.indices:
            ctx.doubt(f"{place} uses the index {letter}, which is not in its name")


def summed_letters(node: Node) -> set[str]:
    sums = (script(part.args[0], "sub") for part in walk(node) if part.kind == "reduce")
    return {letter for below in sums if below for letter in names_in(below.args[0] if below.args else below)}


def find_function(ctx: Context, head: Node, arguments: Node) -> list[Definition]:
    """The definitions that a call may mean, newest first."""
    symbol = symbol_of(head)
    assert symbol
    names = (symbol.label(ctx.layers), ctx.refer(symbol).name, symbol._replace(subscripts=()).label(ctx.layers))
    count = len(call_arguments(arguments))
    for name in (*names, symbol.stem):
        for key in (function_name(name, arguments), name):
            if found := [
                d for d in ctx.scope.definitions(key) if d.arguments is not None and len(d.arguments) >= count
            ]:
                return found if key != name or arguments.kind != "relation" else []
    return []
