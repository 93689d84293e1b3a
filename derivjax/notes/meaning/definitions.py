"""Writing out a definition where it is used."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from derivjax.notes.errors import Unreadable
from derivjax.notes.meaning.choices import Weight
from derivjax.notes.meaning.context import Bound, Context, misfit_of
from derivjax.notes.meaning.graph import Term
from derivjax.notes.meaning.phrasing import phrased
from derivjax.notes.meaning.sizes import Mismatch
from derivjax.notes.pages.chance import Call
from derivjax.notes.pages.names import letter_of, symbol_of
from derivjax.notes.pages.scope import Definition, call_arguments, function_name
from derivjax.notes.text.syntax import Node, names_in, plain, script, substitute, walk

IGNORED = "ignored"  # with a definition, the key of the choice to do without it


class BadDefinition(Unreadable):
    """A definition that a claim needs cannot be read."""


def usable(ctx: Context, definitions: Iterable[Definition]) -> list[Definition]:
    """Within its own definition, however indirectly, a name means what it meant before, or is a free symbol.

    So two names that are each defined by the other cost a claim one of those definitions, and not its verdict.
    """
    definitions = list(definitions)
    circular = [found for found in definitions if found in ctx.reading.open_definitions]
    for found in circular:
        ctx.doubt(f"{found.name} stands within its own definition, on {ctx.scope.history.place(found.line)}")
    return [found for found in definitions if found not in circular]


def pick(ctx: Context, definitions: list[Definition]) -> Definition:
    """The newest definition. If it was written with `=` for a known name, the author may still mean the one before."""
    newest = definitions[0]
    options = definitions[:2] if newest.tentative else [newest]
    return ctx.choose(("definition", newest), options, Weight.EITHER, f"which {newest.name} is meant")


def body_of(ctx: Context, definition: Definition) -> Node:
    reading = ctx.reading
    if definition not in reading.bodies:
        local = frozenset(plain(argument.text) for argument in definition.inputs if argument.kind == "name")
        body = phrased(replace(ctx, indices={}, bound={}), definition.body, local)
        for argument in definition.inputs:  # as in Cost(h(x), y)
            if not symbol_of(argument):
                body = substitute(body, phrased(ctx, argument), Node("name", f"[{argument}]"))
        reading.bodies[definition] = body
    return reading.edits.get(definition, reading.bodies[definition])


def instance(
    ctx: Context, definition: Definition, arguments: Bound, indices: Mapping[str, Term], *, is_entry: bool = False
) -> Term:
    """The value of a definition, as an array over its indices if it has some. If `is_entry`, `indices` give those.

    Arguments of enclosing calls stay bound, so that J(w) sees its w through the z = Xw that it is written with.
    """
    reading = ctx.reading
    reach = reading.reach(names_in(definition.body)) if ctx.bound else set()
    bound = {key: term for key, term in ctx.bound.items() if letter_of(key[0]) in reach} | dict(arguments)
    key = definition, frozenset(bound.items()), frozenset(indices.items()), is_entry
    if key in reading.instances:
        return reading.instances[key]
    place = f"the definition of {definition.name} on {ctx.scope.history.place(definition.line)}"
    reading.open_definitions.append(definition)
    try:
        value = _written_out(ctx, definition, bound, indices, () if is_entry else definition.letters)
    except BadDefinition:
        raise
    except Unreadable as reason:
        raise BadDefinition(f"in {place}, {reason}", reason.cause.on_line(definition.line)) from None
    except Mismatch as error:
        raise error.inside(definition, place) from None
    finally:
        reading.open_definitions.pop()
    reading.instances[key] = ctx.graph.named(value, definition)
    return reading.instances[key]


def _written_out(
    ctx: Context, definition: Definition, bound: Bound, indices: Mapping[str, Term], letters: Iterable[str]
) -> Term:
    graph = ctx.graph
    own = {letter: graph.index(graph.sizes.new_range(letter)) for letter in letters}
    body = body_of(ctx, definition)
    value = Context(ctx.reading, bound, {**indices, **own}, definition.layers).term(body)
    for letter, index in ctx.reading.free_indices.items():
        if value.loose & index.bit and letter in summed_letters(body):
            raise Unreadable(f"{letter} is used outside its sum, which ends at the next plus or minus")
        if value.loose & index.bit and letter in ctx.indices:
            ctx.doubt(f"the definition of {definition.name} uses the index {letter}, which is not in its name")
    for letter, index in reversed(own.items()):
        usual = ctx.survey.usual_bound.get(letter)
        if usual and symbol_of(usual):
            index.data.usual = ctx.dim(usual)
        if any(shift for _, shift in index.data.uses):
            raise Unreadable(f"the shifted index {letter} leaves the array")
        value = graph.table(index, value)
    return value


def unless_unreadable(ctx: Context, definition: Definition, value: Callable[[], Term]) -> Term | None:
    """None if the definition cannot be read. Its name is then a free symbol, so that one bad line blocks no others."""
    opaque = ctx.reading.opaque
    if ctx.reading.choices.picks.get((IGNORED, definition)):
        opaque[definition] = misfit_of(definition)
    if definition not in opaque:
        try:
            return value()
        except BadDefinition as reason:
            opaque[definition] = reason.with_traceback(None)
    return None


def summed_letters(node: Node) -> set[str]:
    sums = (script(part.args[0], "sub") for part in walk(node) if part.kind == "reduce" and len(part.args) == 2)
    return {letter for below in sums if below for letter in names_in(below.args[0] if below.args else below)}


def find_function(ctx: Context, head: Node, arguments: Node) -> list[Definition]:
    """The definitions that a call may mean, newest first."""
    symbol = symbol_of(head)
    assert symbol
    names = symbol.label(ctx.layers), ctx.refer(symbol).name, symbol._replace(subscripts=()).label(ctx.layers)
    for name in (*names, symbol.stem):
        for key in (function_name(name, arguments), name):
            found = [
                definition for definition in ctx.scope.definitions(key) if _fits(ctx, definition, Call(head, arguments))
            ]
            if found:
                is_other_event = key == name and arguments.kind == "relation"
                return [] if is_other_event else usable(ctx, found)
    return []


def _fits(ctx: Context, definition: Definition, call: Call) -> bool:
    if definition.arguments is None or len(definition.arguments) < len(call_arguments(call.arguments)):
        return False
    return definition.signature is None or definition.signature.matches(ctx.survey.chance.signature(call))
