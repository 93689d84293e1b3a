"""What each operation of a graph computes, in JAX with its autodiff, or in NumPy with central differences.

A value has `depth` leading axes before its own shape: one for each enclosing sum, integral or derivative, the innermost
first, and in NumPy a last one for the points. An axis along which a value does not change has length 1.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any

import jax
import numpy as np

from derivjax.notes import arrays, quadrature
from derivjax.notes.errors import MAX_ENTRIES, TooLarge
from derivjax.notes.meaning.graph import QUADRATURES, Term, Variable
from derivjax.notes.meaning.sizes import ROW, Shape, Sizes

Array = Any  # of NumPy or of JAX

_SMALL_MATRIX = 8
_MOST_NODES, _ENTRIES_AT_A_NODE = 2_000, 50  # of a Gauss-Hermite rule
_FORWARD_ENTRIES = 64  # a gradient with more is taken in reverse


@dataclass(frozen=True)
class Evaluator:
    """The values of terms, at given sizes and values of the variables."""

    sizes: Sizes
    size_values: Mapping[str, int]
    given: Mapping[Variable, Array]
    dtype: Any
    room: float = math.inf  # the most entries of one array
    step: float = 0.0  # of the differences; JAX is used if there is none
    depth: int = 0
    indices: Mapping[Term, Array] = field(default_factory=dict)
    _nudges: Mapping[Term, Array] = field(default_factory=dict)  # added to the terms that derivatives are taken by
    _known: dict[Term, Array] = field(default_factory=dict)
    _shapes: dict[Shape, tuple[int, ...]] = field(default_factory=dict)

    def __call__(self, term: Term) -> Array:
        if term not in self._known:
            self._allow(math.prod(self.shape(term.shape)) if term.op != "table" else 1)
            value = self._compute(term)
            if term in self._nudges:
                value = self.xp.add(value, self._padded(self._nudges[term], term))
            self._known[term] = value
        return self._padded(self._known[term], term)

    @property
    def xp(self) -> SimpleNamespace:
        return arrays.NUMPY if self.step else arrays.JAX

    def shape(self, shape: Shape) -> tuple[int, ...]:
        if shape not in self._shapes:
            self._shapes[shape] = tuple(self.sizes.value(dim, self.size_values) for dim in shape)
        return self._shapes[shape]

    def _padded(self, value: Array, term: Term) -> Array:
        missing = self.depth + len(term.shape) - value.ndim
        return value.reshape((1,) * missing + value.shape) if missing else value

    def _allow(self, entries: int) -> None:
        if entries > self.room:
            raise TooLarge

    def _within(self, body: Term, moved: int, copies: int) -> "Evaluator":
        """An evaluator for `body` with one more leading axis, along which the terms marked in `moved` change."""
        self._allow(copies)
        shared, pending, changing = {}, [body], set()
        bound = sum(index.bit for index in self.indices)
        while pending:
            term = pending.pop()
            if not (term.below & moved or term.loose & ~bound):
                shared[term] = self(term)
            elif term not in changing:
                changing.add(term)
                pending += term.args
        return replace(self, depth=self.depth + 1, room=self.room / max(copies, 1), _known=shared)

    def _nudged(self, steps: Mapping[Term, Array]) -> "Evaluator":
        earlier = {term: self._padded(self._nudges[term], term) for term in steps if term in self._nudges}
        summed = {term: step + earlier[term] if term in earlier else step for term, step in steps.items()}
        return replace(self, _known=dict(self._known), _nudges={**self._nudges, **summed})

    def _compute(self, term: Term) -> Array:
        return self._padded(self._leaf(term) if not term.args else self._compound(term), term)

    def _leaf(self, term: Term) -> Array:
        match term.op:
            case "variable":
                return self.given[term.data]
            case "index" | "node":
                return self.indices[term].astype(self.dtype)
            case "identity":
                return np.eye(self.shape(term.shape)[0], dtype=self.dtype)
        return np.array(term.data if term.op == "constant" else self.shape((term.data,))[0], self.dtype)

    def _compound(self, term: Term) -> Array:
        """The operations that decide for themselves where their arguments are evaluated."""
        match term.op:
            case "table":
                return self._moved(self._each(*term.args), self.depth)
            case "reduce":
                return getattr(self.xp, f"reduce_{term.data}")(self._each(*term.args), (0,))
            case "integral":
                limits = map(self, term.args[2:])
                low, high = (next(limits)[None] if is_finite else None for is_finite in term.data)
                return quadrature.integrate(self.xp, self._integrand(*term.args[:2]), low, high, self.depth)
            case "normal":
                return self._normal_mean(*term.args)
            case "entry":
                return self._entry(term.args[0], term.args[1], term.data)
            case "fixed":
                return self._held(term.args[0])
            case "derivative":
                value = self._derivative(*term.args)
                return value.squeeze(-2) if value.ndim > self.depth + len(term.shape) else value  # by a row
            case "differential":
                moves = {moved: self(step)[None] for moved, step in zip(term.args[1::2], term.args[2::2])}
                return self._slopes(term.args[0], moves, 1)[0]
        return self._operation(term, *map(self, term.args))

    def _operation(self, term: Term, x: Array, *others: Array) -> Array:
        xp, data, shape, front = self.xp, term.data, self.shape(term.shape), x.shape[: self.depth]
        match term.op:
            case "named":
                return x
            case "entrywise":
                return self._entrywise(data, (x, *others), len(shape))
            case "power":
                return xp.whole_power(x, data)
            case "broadcast":
                own = [length if axis in data[1] else 1 for axis, length in enumerate(shape)]
                return xp.broadcast(x.reshape((*front, *own)), (*front, *shape))
            case "total":
                return getattr(xp, f"reduce_{data}")(x, tuple(range(self.depth, x.ndim)))
            case "softmax":
                return xp.softmax(x, axis=self.depth + data)
            case "stack":
                return self._stack((x, *others), shape)
            case "arbitrary":
                return 0.5 + 0.3 * xp.sin((0.7 + data) * x + 6 * data) + 0.15 * xp.tanh(0.9 * x - data)
        return self._linear_algebra(term, x, *others)

    def _entrywise(self, function: str, args: tuple[Array, ...], rank: int) -> Array:
        ndim = self.depth + rank
        padded = (arg.reshape(arg.shape + (1,) * (ndim - arg.ndim)) if arg.ndim < ndim else arg for arg in args)
        value = arrays.entrywise(self.xp, function, *padded)
        return value if value.dtype == self.dtype else value.astype(self.dtype)

    def _linear_algebra(self, term: Term, x: Array, *others: Array) -> Array:
        xp = self.xp
        match term.op:
            case "transpose" if ROW in (*term.shape, *term.args[0].shape):
                return x.reshape(x.shape[: self.depth] + self.shape(term.shape))
            case "transpose":
                return x.swapaxes(-1, -2)
            case "matmul":
                return self._contract(term, x, others[0], len(term.args[0].shape) - 1)  # a column times a row: none
            case "contract":
                return self._contract(term, x, others[0], term.data)
            case "trace":
                return arrays.trace(xp, x)
            case "cholesky":
                return arrays.cholesky(xp, x)
            case "blocks":
                return self._blocks(term, (x, *others))
            case "det" | "inverse" if self.room < math.inf and x.shape[-1] <= _SMALL_MATRIX:
                return arrays.by_products(xp, x, term.op, strict=bool(self.step))
        assert term.op in ("det", "inverse")
        return getattr(xp, term.op)(x)

    def _contract(self, term: Term, x: Array, y: Array, count: int) -> Array:
        """Sum over the last `count` axes of x and the first of y."""
        cut = x.ndim - count
        rows, inner = math.prod(x.shape[self.depth : cut]), math.prod(x.shape[cut:])
        columns = math.prod(y.shape[self.depth :]) // max(inner, 1)
        left, right = (
            x.reshape((*x.shape[: self.depth], rows, inner)),
            y.reshape((*y.shape[: self.depth], inner, columns)),
        )
        product = self.xp.matmul(left, right)
        return product.reshape(product.shape[: self.depth] + self.shape(term.shape))

    def _blocks(self, term: Term, cells: tuple[Array, ...]) -> Array:
        heights, widths = map(self.shape, term.data)
        front = np.broadcast_shapes(*(cell.shape[: self.depth] for cell in cells))
        remaining, rows = iter(cells), []
        for height in heights:
            row = []
            for width, cell in zip(widths, remaining):
                matrix = cell.reshape((*cell.shape[: self.depth], height, width))
                row.append(self.xp.broadcast(matrix, (*front, height, width)))
            rows.append(self.xp.concatenate(row, self.depth + 1))
        return self.xp.concatenate(rows, self.depth).reshape(front + self.shape(term.shape))

    def _integrand(self, node: Term, body: Term) -> quadrature.Integrand:
        def at(nodes: Array) -> Array:
            inner = self._within(body, node.bit, len(nodes))
            return self._filled(replace(inner, indices={**self.indices, node: nodes})(body), len(nodes))

        return at

    def _normal_mean(self, node: Term, body: Term) -> Array:
        """The nodes are shared out between this quadrature and those inside it."""
        shape = self.shape(node.shape)
        dimensions = math.prod(shape)
        budget = min(self.room / _ENTRIES_AT_A_NODE, _MOST_NODES) ** (1 / (1 + _quadrature_depth(body, {})))
        counts = quadrature.normal_rules(dimensions, budget)
        if counts[0] ** dimensions > min(self.room, MAX_ENTRIES):
            raise TooLarge
        return quadrature.normal_mean(self.xp, self._integrand(node, body), shape, counts, self.depth)

    def _held(self, term: Term) -> Array:
        """The value of `term` as if the innermost derivative did not move it."""
        if not self.step:
            return jax.lax.stop_gradient(self(term))
        resting = dict(list(self._nudges.items())[:-1])
        return replace(self, _known={}, _nudges=resting)(term)

    def _stack(self, parts: tuple[Array, ...], shape: tuple[int, ...]) -> Array:
        """The entries of all `parts`, one after another."""
        front = np.broadcast_shapes(*(part.shape[: self.depth] for part in parts))
        flat = [part.reshape((*part.shape[: self.depth], -1)) for part in parts]
        whole = self.xp.concatenate([self.xp.broadcast(part, (*front, part.shape[-1])) for part in flat], self.depth)
        return whole.reshape(front + shape)

    def _each(self, index: Term, body: Term) -> Array:
        """`body` at each value of `index`, along a new first axis."""
        first, last = self.sizes.bounds(index.data, self.size_values)
        inner = self._within(body, index.bit, last - first + 1)
        values = np.arange(first, last + 1).reshape(-1, *(1,) * self.depth)
        return self._filled(replace(inner, indices={**self.indices, index: values})(body), len(values))

    def _filled(self, value: Array, count: int) -> Array:
        return value if len(value) == count else self.xp.broadcast(value, (count, *value.shape[1:]))

    def _moved(self, value: Array, axis: int) -> Array:
        return value.transpose((*range(1, axis + 1), 0, *range(axis + 1, value.ndim))) if axis else value

    def _position(self, array: Term, index: Term, axis: int) -> Array:
        """Counted from 0. It is an array of NumPy's unless it rests on a variable, as a class label does."""
        if index.data == "add" and len(index.args) == 2 and index.args[1].op == "constant":
            return self._position(array, index.args[0], axis) + index.args[1].data
        whole = self._padded(self.indices[index], index) if index.op == "index" else self(index)
        return whole - self.sizes.origin(array.shape[axis])

    def _marks(self, array: Term, index: Term, axis: int) -> Array:
        """True at one position of an axis of `array`."""
        position, rank = self._position(array, index, axis), len(array.shape)
        along = np.arange(self.shape(array.shape)[axis]).reshape(
            *(1,) * (self.depth + axis), -1, *(1,) * (rank - axis - 1)
        )
        return position.reshape(position.shape + (1,) * rank) == along

    def _entry(self, array: Term, index: Term, axis: int) -> Array:
        value, position, at = self(array), self._position(array, index, axis), self.depth + axis
        if isinstance(position, np.ndarray | np.generic) and position.size and _counts(index):
            first, count = int(np.asarray(position).min()), position.size
            lead = position.shape.index(count) if count > 1 else None
            if 0 <= first <= value.shape[at] - count and (lead is None or value.shape[lead] == 1):
                value = (
                    value[(slice(None),) * at + (slice(first, first + count),)] if count < value.shape[at] else value
                )
                return (value if lead is None else value.swapaxes(lead, at)).squeeze(at)
        self._allow(math.prod(value.shape[self.depth :]))
        return self.xp.reduce_sum(self.xp.where(self._marks(array, index, axis), value, 0), (at,))

    def _derivative(self, body: Term, target: Term) -> Array:
        """Add a step to `target`, recompute what depends on it, and differentiate by the step."""
        shape, place = self.shape(target.shape), self._placer(target)
        if not (self.step or body.shape) and math.prod(shape) > _FORWARD_ENTRIES:
            inner, front = self._within(body, target.whole.bit, 2), self(target).shape[: self.depth]
            total = lambda step: inner._nudged({target.whole: place(step)})(body).sum()
            return jax.grad(total)(np.zeros((1, *np.broadcast_shapes(front, self(body).shape), *shape), self.dtype))[0]
        count = math.prod(shape)
        self._allow(count**2)
        basis = np.eye(count, dtype=self.dtype).reshape(count, *(1,) * self.depth, *shape)
        slopes = self._slopes(body, {target.whole: place(basis)}, count)
        return self._moved(slopes, slopes.ndim - 1).reshape(slopes.shape[1:] + shape)

    def _slopes(self, body: Term, moves: Mapping[Term, Array], count: int) -> Array:
        """The slope of `body` in each of `count` directions, which run along the first axis of each move."""
        inner = self._within(body, sum(moved.bit for moved in moves), 2 * count)
        if self.step:
            steps = {moved: np.concatenate([move, -move]) * self.step for moved, move in moves.items()}
            values = self._filled(inner._nudged(steps)(body), 2 * count)
            return (values[:count] - values[count:]) / (2 * self.step)
        along = lambda *steps: inner._nudged(dict(zip(moves, steps)))(body)
        zeros = [np.zeros(move.shape, self.dtype) for move in moves.values()]
        return self._filled(jax.jvp(along, zeros, list(moves.values()))[1], count)

    def _placer(self, target: Term) -> Callable[[Array], Array]:
        """Turns a step in an entry of an array into a step in the whole array."""
        if target.op != "entry":
            return lambda step: step
        array, index = target.args
        marks, outer = self._marks(array, index, target.data).astype(self.dtype), self._placer(array)
        at = 1 + self.depth + target.data
        return lambda step: outer(marks[None] * step.reshape((*step.shape[:at], 1, *step.shape[at:])))


def _quadrature_depth(term: Term, known: dict[Term, int]) -> int:
    if term not in known:
        inside = max((_quadrature_depth(arg, known) for arg in term.args), default=0)
        known[term] = inside + 1 if term.op in QUADRATURES else inside
    return known[term]


def _counts(index: Term) -> bool:
    """Whether it is a number, a size, or an index with a fixed shift: then its values are a slice."""
    is_shifted = index.data == "add" and len(index.args) == 2 and index.args[1].op == "constant"
    return (index.args[0] if is_shifted else index).op in ("index", "constant", "size")
