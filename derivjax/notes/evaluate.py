"""From a graph to JAX: what each operation computes. Sums are vectorised, and derivatives are JAX's own."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from derivjax.notes.errors import MAX_ENTRIES, Unreadable
from derivjax.notes.meaning.graph import Term, Variable
from derivjax.notes.meaning.sizes import ROW, Shape, Sizes

_SMALL_MATRIX = 8
_FORWARD_ENTRIES = 64  # a gradient with more is taken in reverse


def _fold(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *args: functools.reduce(function, args)


def _log_factorial(x: jax.Array) -> jax.Array:
    return lax.lgamma(x + 1)


def _identity(n: int, dtype: Any) -> jax.Array:
    rows, columns = (lax.broadcasted_iota("int32", (n, n), axis) for axis in (0, 1))
    return lax.convert_element_type(lax.eq(rows, columns), dtype)


def _trace(x: jax.Array) -> jax.Array:
    return lax.reduce_sum(lax.mul(x, _identity(len(x), x.dtype)), (0, 1))


def _by_products(x: jax.Array, wanted: str) -> jax.Array:
    """The "det" or "inverse" of a small matrix by Faddeev and LeVerrier's recurrence, which needs no compiled routine.

    An inverse that is mostly rounding, as that of X^T X with too few rows is, comes out as NaN.
    """
    n, identity = len(x), _identity(len(x), x.dtype)
    adjugate, moved, coefficient = identity, x, lax.neg(_trace(x))
    for k in range(2, n + 1):
        adjugate = lax.add(moved, lax.mul(coefficient, identity))
        moved = lax.dot(x, adjugate)
        coefficient = lax.div(_trace(moved), -float(k))
    if wanted == "det":
        return lax.neg(coefficient) if n % 2 else coefficient
    error = lax.reduce_max(lax.abs(lax.add(lax.div(moved, coefficient), identity)), (0, 1))
    return lax.div(adjugate, lax.mul(coefficient, jnp.where(error < 1e-7, -1, jnp.nan)))


_ENTRYWISE: dict[str, Callable[..., Any]] = {
    **{name: getattr(lax, name) for name in "exp log sin cos tan sinh cosh tanh erf sqrt abs sign".split()},
    **{name: getattr(lax, name) for name in "eq ne lt le gt ge".split()},
    **{"arctan": lax.atan, "arcsin": lax.asin, "arccos": lax.acos, "sigmoid": lax.logistic, "negative": lax.neg},
    **{"add": _fold(lax.add), "max": _fold(lax.max), "min": _fold(lax.min)},
    **{"multiply": lax.mul, "divide": lax.div, "power": jnp.power, "softplus": jax.nn.softplus},
    "sech": lambda x: 1 / lax.cosh(x),
    "logit": lambda p: lax.log(p / (1 - p)),
    "factorial": lambda n: lax.exp(_log_factorial(n)),
    "binomial": lambda n, k: lax.exp(_log_factorial(n) - _log_factorial(k) - _log_factorial(n - k)),
    "select": lambda test, a, b: jnp.where(test != 0, a, b),
}
_REDUCTIONS = {"sum": lax.reduce_sum, "prod": lax.reduce_prod, "max": lax.reduce_max, "min": lax.reduce_min}


@dataclass(frozen=True)
class Evaluator:
    """The values of terms, at given sizes and values of the variables."""

    sizes: Sizes
    size_values: Mapping[str, int]
    given: Mapping[Variable, jax.Array]
    dtype: Any
    checking: bool = False  # whether to keep to the limit on arrays, and to refuse inverses that are mostly rounding
    indices: Mapping[Term, jax.Array] = field(default_factory=dict)
    _nudges: Mapping[Term, jax.Array] = field(default_factory=dict)  # added to the terms that derivatives are taken by
    _copies: int = 1  # how many values of each term the enclosing sums and derivatives need
    _known: dict[Term, jax.Array] = field(default_factory=dict)

    def __call__(self, term: Term) -> jax.Array:
        if term not in self._known:
            self._allow(math.prod(self.shape(term.shape)) if term.op != "table" else 1)
            value = self._compute(term)
            self._known[term] = lax.add(value, self._nudges[term]) if term in self._nudges else value
        return self._known[term]

    def shape(self, shape: Shape) -> tuple[int, ...]:
        return tuple(self.sizes.value(dim, self.size_values) for dim in shape)

    def _allow(self, entries: int) -> int:
        if self.checking and entries * self._copies > MAX_ENTRIES:
            raise Unreadable(f"checking it needs an array of more than the limit of {MAX_ENTRIES:,} entries")
        return entries * self._copies

    def _within(self, body: Term, moved: int, copies: int) -> tuple["Evaluator", list[Term]]:
        """An evaluator for `body` once the terms marked in `moved` change, and the terms that it must compute anew."""
        shared, pending, changing = {}, [body], {}
        bound = sum(index.bit for index in self.indices)
        while pending:
            term = pending.pop()
            if not (term.below & moved or term.loose & ~bound):
                shared[term] = self(term)
            elif term not in changing:
                changing[term] = None
                pending += term.args
        return replace(self, _known=shared, _copies=self._allow(copies)), list(changing)

    def _nudged(self, steps: Mapping[Term, jax.Array]) -> "Evaluator":
        summed = {term: step + self._nudges[term] if term in self._nudges else step for term, step in steps.items()}
        return replace(self, _known=dict(self._known), _nudges={**self._nudges, **summed})

    def _constant(self, value: float) -> Any:
        return np.array(value, self.dtype)

    def _compute(self, term: Term) -> jax.Array:
        data = term.data
        match term.op:
            case "constant":
                return self._constant(data)
            case "size":
                return self._constant(self.sizes.value(data, self.size_values))
            case "variable":
                return self.given[data]
            case "index":
                return lax.convert_element_type(self.indices[term], self.dtype)
            case "identity":
                return _identity(self.shape(term.shape)[0], self.dtype)
            case "table":
                return self._table(*term.args)
            case "reduce":
                return _REDUCTIONS[data](self._table(*term.args), (0,))
            case "entry":
                array, index = term.args
                position = self._position(index, self.sizes.origin(array.shape[data]))
                return lax.dynamic_index_in_dim(self(array), position, data, False, allow_negative_indices=False)
            case "derivative":
                return self._derivative(*term.args)
            case "differential":
                moves = dict(zip(term.args[1::2], map(self, term.args[2::2])))
                inner, _ = self._within(term.args[0], sum(moved.bit for moved in moves), 2)
                along = lambda t: inner._nudged({moved: t * step for moved, step in moves.items()})(term.args[0])
                return jax.jvp(along, (self._constant(0),), (self._constant(1),))[1]
        return self._operation(term, *map(self, term.args))

    def _operation(self, term: Term, x: jax.Array, *others: jax.Array) -> jax.Array:
        data, shape = term.data, self.shape(term.shape)
        match term.op:
            case "named":
                return x
            case "fixed":
                return lax.stop_gradient(x)
            case "entrywise":
                value = _ENTRYWISE[data](x, *others)
                return value if value.dtype == self.dtype else lax.convert_element_type(value, self.dtype)
            case "power":
                return lax.integer_pow(x, data)
            case "broadcast":
                return lax.broadcast_in_dim(x, shape, data[1])
            case "transpose":
                return lax.reshape(x, shape) if ROW in (*term.shape, *term.args[0].shape) else lax.transpose(x, (1, 0))
            case "matmul" | "contract":
                count = data or min(x.ndim - 1, 1)  # a column times a row sums over nothing
                axes = tuple(range(x.ndim - count, x.ndim)), tuple(range(count))
                return lax.reshape(lax.dot_general(x, others[0], (axes, ((), ())), precision="highest"), shape)
            case "total":
                return _REDUCTIONS[data](x, tuple(range(x.ndim)))
            case "trace":
                return _trace(x)
            case "det" | "inverse" if self.checking and len(x) <= _SMALL_MATRIX:
                return _by_products(x, term.op)
            case "det":
                return jnp.linalg.det(x)
            case "inverse":
                return jnp.linalg.inv(x)
            case "softmax":
                return jax.nn.softmax(x, axis=data)
            case "stack":
                return jnp.stack([x, *others]).reshape(shape)
        assert term.op == "arbitrary"
        return 0.5 + 0.3 * lax.sin((0.7 + data) * x + 6 * data) + 0.15 * lax.tanh(0.9 * x - data)

    def _position(self, index: Term, origin: int) -> jax.Array:
        whole = self.indices[index] if index.op == "index" else lax.convert_element_type(self(index), "int32")
        return lax.sub(whole, np.int32(origin))

    def _table(self, index: Term, body: Term) -> jax.Array:
        first, last = self.sizes.bounds(index.data, self.size_values)
        count = max(last - first + 1, 0)
        inner, changing = self._within(body, index.bit, count)
        # The entries of an array that the index runs along are mapped over, rather than looked up one by one.
        entries = [t for t in changing if t.op == "entry" and t.args[1] is index and t.args[0] in inner._known]
        starts = [first - self.sizes.origin(entry.args[0].shape[entry.data]) for entry in entries]
        slices = [lax.slice_in_dim(self(e.args[0]), s, s + count, axis=e.data) for e, s in zip(entries, starts)]

        def row(value: jax.Array, *parts: jax.Array) -> jax.Array:
            known = inner._known | dict(zip(entries, parts))
            return replace(inner, indices={**self.indices, index: value}, _known=known)(body)

        values = lax.add(lax.iota("int32", count), np.int32(first))
        return jax.vmap(row, (0, *(entry.data for entry in entries)))(values, *slices)

    def _derivative(self, body: Term, target: Term) -> jax.Array:
        """Add a step to `target`, recompute what depends on it, and differentiate by the step."""
        zero = np.zeros(self.shape(target.shape), self.dtype)
        in_reverse = not body.shape and zero.size > _FORWARD_ENTRIES
        inner, _ = self._within(body, target.whole.bit, 2 if in_reverse else zero.size + 1)
        place = self._placer(target)
        moved = lambda step: inner._nudged({target.whole: place(step)})(body)
        if not target.shape:
            return jax.jvp(moved, (zero,), (self._constant(1),))[1]
        return (jax.grad if in_reverse else jax.jacfwd)(moved)(zero)

    def _placer(self, target: Term) -> Callable[[jax.Array], jax.Array]:
        """Turns a step in an entry of an array into a step in the whole array."""
        if target.op != "entry":
            return lambda step: step
        (array, index), axis = target.args, target.data
        shape, outer = self.shape(array.shape), self._placer(array)
        here = lax.broadcasted_iota("int32", shape, axis) == self._position(index, self.sizes.origin(array.shape[axis]))
        weights, kept = lax.convert_element_type(here, self.dtype), [n for n in range(len(shape)) if n != axis]
        return lambda step: outer(lax.mul(weights, lax.broadcast_in_dim(step, shape, kept)))
