"""The definitions of a page as JAX functions."""

import contextlib
import itertools
import numbers
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from inspect import Parameter, Signature
from typing import Any, NamedTuple, cast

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
from derivjax.notes.text.syntax import name
from derivjax.text import printable

_MOST_RANKS, _READINGS_OF_A_SIGNATURE = 9, 6


class Notes(NamedTuple):
    """`functions` maps each defined name, in plain letters, to its last definition in the file."""

    functions: dict[str, Callable[..., jax.Array]]


def load_notes(path: str | os.PathLike[str]) -> Notes:
    r"""Read the definitions of a Markdown file or notebook as JAX functions, without checking its claims.

    A function's written arguments are positional, and its free symbols are keywords in plain letters: `theta`,
    `lambda_`, `y_hat`, `W1`. A family such as x^{(i)} is one array, with i along its first axis. Sizes such as m come
    from the shapes. `inspect.signature` and `help` show the keywords.
    """
    page = read_page(read_document(os.fspath(path)))
    scope = page.history.now()
    return Notes({identifier(found.name): _as_function(found, scope) for found in page.definitions})


def _as_function(definition: Definition, scope: Scope) -> Callable[..., jax.Array]:
    title = identifier(definition.name)
    positional = [identifier(str(parameter)) for parameter in definition.arguments or ()]

    def function(*args: Any, **symbols: Any) -> jax.Array:
        if len(args) != len(positional):
            raise TypeError(
                f"{title}({', '.join(positional)}) takes {len(positional)} positional argument(s), not {len(args)}."
            )
        try:
            return _evaluate(definition, scope, [jnp.asarray(arg) for arg in args], symbols)
        except Unreadable as reason:
            raise NotesError(printable(f"{title} cannot be computed: {reason}.")) from None

    function.__name__ = function.__qualname__ = title
    function.__doc__ = printable(f"{definition.head} = {definition.body}, from {scope.history.place(definition.line)}.")
    with contextlib.suppress(ValueError):  # two symbols have one name in plain letters
        cast(Any, function).__signature__ = _signature(definition, scope, positional)
    return function


def _signature(definition: Definition, scope: Scope, positional: list[str]) -> Signature:
    """The keywords of the likeliest reading. A size that some array shows may be left out."""
    parameters = [Parameter(text, Parameter.POSITIONAL_ONLY) for text in positional]
    formula = _likeliest(definition, scope)
    if formula is None:
        return Signature([*parameters, Parameter("symbols", Parameter.VAR_KEYWORD)])
    shown = {size for variable in (*formula.arguments, *formula.free) for size in formula.size_names(variable.shape)}
    sizes = [size for size in formula.needed_sizes() if size[0].isalpha()]
    required = [variable.name for variable in formula.free] + list(formula.indices)
    required += [size for size in sizes if size not in shown]
    defaults = dict.fromkeys(required, Parameter.empty) | {size: None for size in sizes if size in shown}
    keywords = {identifier(text): default for text, default in defaults.items()}
    parameters += [Parameter(text, Parameter.KEYWORD_ONLY, default=default) for text, default in keywords.items()]
    return Signature(parameters)


def _likeliest(definition: Definition, scope: Scope) -> "_Formula | None":
    """With arguments that are vectors, or else numbers or matrices."""
    ranks = itertools.product((1, 0, 2), repeat=len(definition.arguments or ()))
    for own in itertools.islice(ranks, _MOST_RANKS):
        search = Search(most=_READINGS_OF_A_SIGNATURE)
        for choices in search:
            try:
                return _Formula(definition, scope, choices, own)
            except Mismatch:
                search.vary(choices, list(choices.forks))
            except (Unreadable, RecursionError):
                return None
    return None


def _evaluate(definition: Definition, scope: Scope, args: list[jax.Array], symbols: Mapping[str, Any]) -> jax.Array:
    """Under the first reading in which the symbols have the shapes of the arrays given."""
    search, errors = Search(), []
    symbols = {text: value for text, value in symbols.items() if value is not None}
    for choices in search:
        try:
            return _Call(_Formula(definition, scope, choices, [arg.ndim for arg in args]), args, symbols).value()
        except (Mismatch, TypeError) as error:
            errors.append(error)
            search.vary(choices, list(choices.forks))
    if isinstance(errors[0], TypeError):
        raise errors[0]
    title = identifier(definition.name)
    raise ValueError(printable(f"The shapes given to {title} do not fit its formula: {errors[0]}."))


class _Formula:
    """One reading of a definition, for arguments with these numbers of axes."""

    def __init__(self, definition: Definition, scope: Scope, choices: Choices, ranks: Sequence[int]) -> None:
        self.title = identifier(definition.name)
        reading = Reading(scope, choices, translate)
        self.sizes = reading.graph.sizes
        shapes = (tuple(self.sizes.fresh() for _ in range(rank)) for rank in ranks)
        self.arguments = [
            Variable(str(text), shape, declared=True) for text, shape in zip(definition.arguments or (), shapes)
        ]
        self.term = self._resolve(Context(reading), definition)
        self.sizes.settle()
        for reason in (*reading.opaque.values(), *reading.unsupported_notation):
            raise reason
        if reading.arbitrary or reading.unspecified:
            raise Unreadable("it uses a function or a distribution that the file does not define")
        self.terms = reading.graph.marked(self.term.below)
        self.free = [term.data for term in self.terms if term.op == "variable" and term.data not in self.arguments]
        self.indices = {letter: index for letter, index in reading.free_indices.items() if self.term.loose & index.bit}

    def _resolve(self, ctx: Context, definition: Definition) -> Term:
        if definition.arguments is None:
            return instance(ctx, definition, {}, {})
        written = tuple(name(f"[{place}]") for place in range(len(self.arguments)))
        for stand_in, variable in zip(written, self.arguments):
            ctx = ctx.binding(stand_in.text, ctx.graph.variable(variable))
        return defined_call(
            replace(ctx, layers=definition.layers), definition, Symbol(definition.name, (), (), 0, ()), written
        )

    def size_names(self, dims: Iterable[Dim]) -> list[str]:
        return list(dict.fromkeys(text for dim in dims for text in self.sizes.names(dim)))

    def needed_sizes(self) -> list[str]:
        dims = [dim for term in self.terms for dim in term.shape]
        dims += [term.data for term in self.terms if term.op == "size"]
        return self.size_names(dims + [term.data.high or term.data.dim for term in self.terms if term.op == "index"])


class _Call:
    def __init__(self, formula: _Formula, args: list[jax.Array], symbols: Mapping[str, Any]) -> None:
        self.formula, self.sizes, self.symbols = formula, formula.sizes, symbols
        self.given = dict(zip(formula.arguments, args))
        self.given |= {variable: jnp.asarray(self._keyword(variable.name)) for variable in formula.free}

    def value(self) -> jax.Array:
        formula, values = self.formula, self._sizes_of_arrays()
        self._require_consistent(values)
        for size in formula.needed_sizes():
            if size not in values:
                if Dim(size).is_open:
                    raise Mismatch("the size of an axis is not determined")
                values[size] = int(self._keyword(size))
        known = map(identifier, (*values, *formula.indices, *(variable.name for variable in formula.free)))
        unknown = sorted(self.symbols.keys() - set(known))
        if unknown:
            raise TypeError(f"{formula.title} has no free symbol {unknown[0]}; it has {self._listed()}.")
        dtype = jnp.result_type(float, *self.given.values())
        floats = {variable: array.astype(dtype) for variable, array in self.given.items()}
        fixed = {index: jnp.asarray(self._keyword(letter), "int32") for letter, index in formula.indices.items()}
        return Evaluator(self.sizes, values, floats, dtype, indices=fixed)(formula.term)

    def _keyword(self, text: str) -> Any:
        if identifier(text) not in self.symbols:
            title = self.formula.title
            raise TypeError(f"{title} needs the keyword {identifier(text)}; its free symbols are {self._listed()}.")
        return self.symbols[identifier(text)]

    def _listed(self) -> str:
        return ", ".join(dict.fromkeys(identifier(variable.name) for variable in self.formula.free)) or "none"

    def _sizes_of_arrays(self) -> dict[str, int]:
        values = {"": 0}
        for variable, array in self.given.items():
            dims = [self.sizes.find(dim) for dim in variable.shape]
            lengths = ((dim.name, length - dim.offset) for dim, length in zip(dims, array.shape))
            if len(dims) != array.ndim or any(values.setdefault(text, value) != value for text, value in lengths):
                known = "".join(f", with {text} = {value}" for text, value in values.items() if text[:1].isalpha())
                expected = self.sizes.describe(variable.shape)
                raise Mismatch(f"{identifier(variable.name)} has shape {array.shape} and should be {expected}{known}")
        return values

    def _require_consistent(self, values: Mapping[str, int]) -> None:
        """A size that is also given as a keyword must agree, and no index may leave its axis."""
        sizes = self.sizes
        for text, value in values.items():
            stated = self.symbols.get(identifier(text), value)
            if text and isinstance(stated, numbers.Real) and stated != value:
                raise Mismatch(f"{text} is given as {stated}, and the shapes say {value}")
        for span in sizes.ranges:
            for dim, shift in span.uses:
                is_known = span.high and set(self.formula.size_names([span.high, dim])) <= values.keys()
                if is_known and sizes.bounds(span, values)[1] + shift >= sizes.value(dim, values) + sizes.origin(dim):
                    raise Mismatch(f"the index {span.letter} leaves its axis")
