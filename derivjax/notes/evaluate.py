"""From a graph to JAX: what each operation computes. Sums are vectorised, and derivatives are JAX's own."""

import functools
import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from derivjax.notes.errors import MAX_ENTRIES, Unreadable
from derivjax.notes.graph import Term, Variable
from derivjax.notes.sizes import ROW, Shape, Sizes

_WORST_CONDITION = 1e9  # while checking, a matrix that is worse than this has no inverse
_FORWARD_ENTRIES = 64  # a gradient with more is taken in reverse


def _fold(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *args: functools.reduce(function, args)


def _log_factorial(x: jax.Array) -> jax.Array:
    return lax.lgamma(x + 1)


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
            self._known[term] = value + self._nudges[term] if term in self._nudges else value
        return self._known[term]

    def shape(self, shape: Shape) -> tuple[int, ...]:
        return tuple(self.sizes.value(dim, self.size_values) for dim in shape)

    def _allow(self, entries: int) -> int:
        if self.checking and entries * self._copies > MAX_ENTRIES:
            raise Unreadable(f"checking it needs an array of more than the limit of {MAX_ENTRIES:,} entries")
        return entries * self._copies

    def _within(self, body: Term, moved: int, copies: int) -> Callable[..., "Evaluator"]:
        """Makes evaluators for `body` with the terms marked in `moved` changed. What they leave alone is shared."""
        shared, pending, seen = {}, [body], set()
        bound = sum(index.bit for index in self.indices)
        while pending:
            if (term := pending.pop()) not in seen:
                seen.add(term)
                if term.below & moved or term.loose & ~bound:
                    pending += term.args
                else:
                    shared[term] = self(term)
        copies = self._allow(copies)
        return lambda **changes: replace(self, _known=dict(shared), _copies=copies, **changes)

    def _constant(self, value: float) -> jax.Array:
        return lax.full((), value, self.dtype)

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
                return jnp.eye(self.shape(term.shape)[0], dtype=self.dtype)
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
                inner = self._within(term.args[0], sum(moved.bit for moved in moves), 2)
                along = lambda t: inner(_nudges=self._nudged({v: t * step for v, step in moves.items()}))(term.args[0])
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
                return lax.reshape(x, shape) if ROW in (*term.shape, *term.args[0].shape) else x.T
            case "matmul" | "contract":
                count = data or min(x.ndim - 1, 1)  # a column times a row sums over nothing
                axes = tuple(range(x.ndim - count, x.ndim)), tuple(range(count))
                return lax.reshape(lax.dot_general(x, others[0], (axes, ((), ())), precision="highest"), shape)
            case "total":
                return _REDUCTIONS[data](x, tuple(range(x.ndim)))
            case "trace":
                return jnp.trace(x)
            case "det":
                return jnp.linalg.det(x)
            case "inverse":
                inverse = jnp.linalg.inv(x)
                if not self.checking:
                    return inverse
                return inverse * jnp.where(abs(x).max() * abs(inverse).max() < _WORST_CONDITION, 1, jnp.nan)
            case "softmax":
                return jax.nn.softmax(x, axis=data)
            case "stack":
                return jnp.stack([x, *others]).reshape(shape)
        assert term.op == "arbitrary"
        return 0.5 + 0.3 * lax.sin((0.7 + data) * x + 6 * data) + 0.15 * lax.tanh(0.9 * x - data)

    def _position(self, index: Term, origin: int) -> jax.Array:
        whole = self.indices[index] if index.op == "index" else lax.convert_element_type(self(index), "int32")
        return whole - origin

    def _table(self, index: Term, body: Term) -> jax.Array:
        first, last = self.sizes.bounds(index.data, self.size_values)
        count = max(last - first + 1, 0)
        inner = self._within(body, index.bit, count)
        values = lax.iota("int32", count) + first
        return jax.vmap(lambda value: inner(indices={**self.indices, index: value})(body))(values)

    def _nudged(self, steps: Mapping[Term, jax.Array]) -> dict[Term, jax.Array]:
        summed = {term: step + self._nudges[term] if term in self._nudges else step for term, step in steps.items()}
        return {**self._nudges, **summed}

    def _derivative(self, body: Term, target: Term) -> jax.Array:
        """Add a step to `target`, recompute what depends on it, and differentiate by the step."""
        zero = lax.full(self.shape(target.shape), 0, self.dtype)
        in_reverse = not body.shape and zero.size > _FORWARD_ENTRIES
        inner = self._within(body, target.whole.bit, 2 if in_reverse else zero.size + 1)
        place = self._placer(target)
        moved = lambda step: inner(_nudges=self._nudged({target.whole: place(step)}))(body)
        if not target.shape:
            return jax.jvp(moved, (zero,), (self._constant(1),))[1]
        return (jax.grad if in_reverse else jax.jacfwd)(moved)(zero)

    def _placer(self, target: Term) -> Callable[[jax.Array], jax.Array]:
        """Turns a step in an entry of an array into a step in the whole array."""
        if target.op != "entry":
            return operator.pos
        (array, index), axis = target.args, target.data
        shape, outer = self.shape(array.shape), self._placer(array)
        here = lax.broadcasted_iota("int32", shape, axis) == self._position(index, self.sizes.origin(array.shape[axis]))
        weights, kept = lax.convert_element_type(here, self.dtype), [n for n in range(len(shape)) if n != axis]
        return lambda step: outer(weights * lax.broadcast_in_dim(step, shape, kept))
