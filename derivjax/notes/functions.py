"""The definitions of a page as JAX functions."""

import numbers
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from derivjax.notes.errors import NotesError, Unreadable
from derivjax.notes.evaluate import Evaluator
from derivjax.notes.meaning.calls import defined_call
from derivjax.notes.meaning.choices import Choices, Search
from derivjax.notes.meaning.context import Context, Reading
from derivjax.notes.meaning.definitions import instance
from derivjax.notes.meaning.graph import Term, Variable
from derivjax.notes.meaning.resolve import translate
from derivjax.notes.meaning.sizes import Dim, Mismatch
from derivjax.notes.pages.names import Symbol, identifier
from derivjax.notes.pages.reader import read_page
from derivjax.notes.pages.scope import Definition, Scope
from derivjax.notes.text.document import read_document
from derivjax.notes.text.syntax import Node, name
from derivjax.text import printable


class Notes(NamedTuple):
    """`functions` maps each defined name, in plain letters, to its last definition in the file."""

    functions: dict[str, Callable[..., jax.Array]]


def load_notes(path: str | os.PathLike[str]) -> Notes:
    r"""Read the definitions of a Markdown file or notebook as JAX functions, without checking its claims.

    A function's written arguments are positional, and its free symbols are keywords in plain letters: `theta`,
    `lambda_`, `y_hat`, `W1`. A family such as x^{(i)} is one array, with i along its first axis. Sizes such as m come
    from the shapes.
    """
    page = read_page(read_document(os.fspath(path)))
    scope = page.history.now()
    return Notes({identifier(found.name): _as_function(found, scope) for found in page.definitions})


def _as_function(definition: Definition, scope: Scope) -> Callable[..., jax.Array]:
    title = identifier(definition.name)

    def function(*args: Any, **symbols: Any) -> jax.Array:
        expected = definition.arguments or ()
        if len(args) != len(expected):
            listed = ", ".join(identifier(str(parameter)) for parameter in expected)
            raise TypeError(f"{title}({listed}) takes {len(expected)} positional argument(s), not {len(args)}.")
        try:
            return _Call(definition, scope, args, symbols).value()
        except Unreadable as reason:
            raise NotesError(printable(f"{title} cannot be computed: {reason}.")) from None

    function.__name__ = function.__qualname__ = title
    function.__doc__ = printable(f"{definition.head} = {definition.body}, from {scope.history.place(definition.line)}.")
    return function


class _Call:
    """One call, read so that the symbols have the shapes of the arrays given."""

    def __init__(self, definition: Definition, scope: Scope, args: tuple[Any, ...], symbols: Mapping[str, Any]) -> None:
        self.definition, self.scope, self.symbols = definition, scope, symbols
        self.title = identifier(definition.name)
        self.args = [jnp.asarray(arg) for arg in args]

    def value(self) -> jax.Array:
        search, errors = Search(), []
        for choices in search:
            try:
                return self._evaluate(choices)
            except (Mismatch, TypeError) as error:
                errors.append(error)
                search.vary(choices, list(choices.forks))
        if isinstance(errors[0], TypeError):
            raise errors[0]
        raise ValueError(printable(f"The shapes given to {self.title} do not fit its formula: {errors[0]}."))

    def _evaluate(self, choices: Choices) -> jax.Array:
        reading = Reading(self.scope, choices, translate)
        graph, sizes = reading.graph, reading.graph.sizes
        term, given = self._resolve(Context(reading))
        sizes.settle()
        for reason in (*reading.opaque.values(), *reading.unsupported_notation):
            raise reason
        terms = graph.marked(term.below)
        free = [t.data for t in terms if t.op == "variable" and t.data not in given]
        if reading.arbitrary or any(t.op == "arbitrary" for t in terms):
            raise Unreadable("it uses a function that the file does not define")
        indices = {letter: index for letter, index in reading.free_indices.items() if term.loose & index.bit}
        given |= {variable: jnp.asarray(self._keyword(variable.name, free)) for variable in free}
        values = self._sizes(reading, given)
        dims = [dim for t in terms for dim in t.shape] + [t.data for t in terms if t.op == "size"]
        dims += [t.data.high or t.data.dim for t in terms if t.op == "index"]
        for dim in map(sizes.find, dims):
            if dim.is_open and dim.name not in values:
                raise Mismatch("the size of an axis is not determined")
            if dim.name and dim.name not in values:
                values[dim.name] = int(self._keyword(dim.name, free))
        known = {identifier(text) for text in (*values, *indices, *(variable.name for variable in free))}
        if unknown := sorted(self.symbols.keys() - known):
            raise TypeError(f"{self.title} has no free symbol {unknown[0]}; it has {_listed(free)}.")
        dtype = jnp.result_type(float, *given.values())
        floats = {variable: array.astype(dtype) for variable, array in given.items()}
        fixed = {index: jnp.asarray(self._keyword(letter, free), "int32") for letter, index in indices.items()}
        return Evaluator(sizes, values, floats, dtype, indices=fixed)(term)

    def _resolve(self, ctx: Context) -> tuple[Term, dict[Variable, jax.Array]]:
        definition, given = self.definition, {}
        if definition.arguments is None:
            return instance(ctx, definition, {}, {}), given
        for parameter, array in zip(definition.arguments, self.args):
            variable = Variable(str(parameter), tuple(ctx.graph.sizes.fresh() for _ in array.shape), declared=True)
            ctx, given[variable] = ctx.binding(f"[{len(given)}]", ctx.graph.variable(variable)), array
        written: tuple[Node, ...] = tuple(name(f"[{n}]") for n in range(len(given)))
        ctx = replace(ctx, layers=definition.layers)
        return defined_call(ctx, definition, Symbol(definition.name, (), (), 0, ()), written), given

    def _keyword(self, text: str, free: list[Variable]) -> Any:
        if identifier(text) not in self.symbols:
            raise TypeError(f"{self.title} needs the keyword {identifier(text)}; its free symbols are {_listed(free)}.")
        return self.symbols[identifier(text)]

    def _sizes(self, reading: Reading, given: Mapping[Variable, jax.Array]) -> dict[str, int]:
        """The value of each size that the arrays show."""
        sizes, values = reading.graph.sizes, {"": 0}
        for variable, array in given.items():
            dims: list[Dim] = [sizes.find(dim) for dim in variable.shape]
            lengths = ((dim.name, length - dim.offset) for dim, length in zip(dims, array.shape))
            if len(dims) != array.ndim or any(values.setdefault(text, value) != value for text, value in lengths):
                known = "".join(f", with {text} = {value}" for text, value in values.items() if text[:1].isalpha())
                expected = sizes.describe(variable.shape)
                raise Mismatch(f"{identifier(variable.name)} has shape {array.shape} and should be {expected}{known}")
        for text, value in values.items():
            stated = self.symbols.get(identifier(text), value)
            if text and isinstance(stated, numbers.Real) and stated != value:
                raise Mismatch(f"{text} is given as {self.symbols[identifier(text)]}, and the shapes say {value}")
        uses = [(span, *use) for span in sizes.ranges for use in span.uses]
        for span, dim, shift in uses:
            is_known = span.high and {sizes.find(span.high).name, sizes.find(dim).name} <= values.keys()
            if is_known and sizes.bounds(span, values)[1] + shift >= sizes.value(dim, values) + sizes.origin(dim):
                raise Mismatch(f"the index {span.letter} leaves its axis")
        return values


def _listed(free: list[Variable]) -> str:
    return ", ".join(dict.fromkeys(identifier(variable.name) for variable in free)) or "none"
