"""JAX's common primitives in NumPy, so that a jaxpr runs without compiling. Floats are held at 64 bits throughout."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from derivjax.check.internals import Equation

Operation = Callable[..., Any]


@functools.cache
def is_inexact(dtype: Any) -> bool:
    return jnp.issubdtype(dtype, np.inexact)


@functools.cache
def widest(dtype: Any) -> Any:
    """float64 or complex128 for a floating type; any other type is itself."""
    if not is_inexact(dtype):
        return dtype
    return np.dtype(np.complex128 if jnp.issubdtype(dtype, np.complexfloating) else np.float64)


def _logistic(x: Any) -> Any:
    small = np.exp(np.where(np.real(x) < 0, x, -x))
    return np.where(np.real(x) < 0, small, 1) / (1 + small)


def _select(which: Any, *cases: Any) -> Any:
    return np.where(which, cases[1], cases[0]) if len(cases) == 2 else np.choose(which, cases, mode="clip")


def _polynomial(x: Any, *coefficients: Any) -> Any:
    return functools.reduce(lambda total, c: total * x + c, reversed(coefficients), np.zeros_like(x))


def _divide_integers(a: Any, b: Any) -> Any:
    return (a - np.fmod(a, b)) // b


ELEMENTWISE: dict[str, Operation] = {
    **{name: getattr(np, name) for name in "sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh atan2".split()},
    **{name: getattr(np, name) for name in "exp exp2 expm1 log log2 log1p sqrt cbrt square".split()},
    **{name: getattr(np, name) for name in "abs sign floor ceil real imag conj".split()},
    **{name: getattr(operator, name) for name in "add sub neg eq ne lt le gt ge xor".split()},
    "add_any": operator.add,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "max": np.maximum,
    "min": np.minimum,
    "pow": np.power,
    "rem": np.fmod,
    "is_finite": np.isfinite,
    "logistic": _logistic,
    "select_n": _select,
    "polynomial": _polynomial,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "one_minus_square": lambda x: (1 - x) * (1 + x),
    "clamp": lambda lo, x, hi: np.minimum(np.maximum(x, lo), hi),
    "complex": lambda re, im: re + 1j * im,
    **dict.fromkeys(("copy", "stop_gradient", "name", "reduce_precision", "sharding_constraint"), lambda x: x),
}
_REDUCTIONS = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
}


def _convert(source: Any, dtype: Any) -> Operation:
    if source.kind == "c" and dtype.kind in "fiu":
        return lambda x: _convert(np.dtype(float), dtype)(np.real(x))
    if source.kind == "f" and dtype.kind in "iu":
        return lambda x: np.clip(np.nan_to_num(x), np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
    return lambda x: np.asarray(x, dtype)


def _dot(left: tuple[int, ...], right: tuple[int, ...], numbers: Any, shape: tuple[int, ...], dtype: Any) -> Operation:
    (left_sum, right_sum), (left_batch, right_batch) = numbers
    left_free = [i for i in range(len(left)) if i not in (*left_sum, *left_batch)]
    right_free = [i for i in range(len(right)) if i not in (*right_sum, *right_batch)]
    left_axes, right_axes = (left_batch, left_free, left_sum), (right_batch, right_sum, right_free)

    def as_matrices(sizes: tuple[int, ...], groups: Any) -> Operation:
        order, folded = [i for group in groups for i in group], [math.prod(sizes[i] for i in group) for group in groups]
        return lambda x: np.asarray(x, dtype).transpose(order).reshape(folded)

    a, b = as_matrices(left, left_axes), as_matrices(right, right_axes)
    return lambda x, y: (a(x) @ b(y)).reshape(shape)


def _pad(config: Any, source: tuple[int, ...]) -> Operation:
    spans = [max(n + (n - 1) * gap, 0) for n, (_, _, gap) in zip(source, config)]
    size = [max(lo, 0) + span + max(hi, 0) for span, (lo, hi, _) in zip(spans, config)]
    inside = tuple(slice(max(lo, 0), max(lo, 0) + span, gap + 1) for span, (lo, _, gap) in zip(spans, config))
    kept = tuple(slice(max(-lo, 0), n - max(-hi, 0)) for n, (lo, hi, _) in zip(size, config))

    def pad(x: Any, fill: Any) -> Any:
        out = np.full(size, fill)
        out[inside] = x
        return out[kept]

    return pad


def _window(starts: Any, sizes: Any, shape: Any) -> tuple[slice, ...]:
    clamped = [min(max(int(start), 0), n - size) for start, size, n in zip(starts, sizes, shape)]
    return tuple(slice(start, start + size) for start, size in zip(clamped, sizes))


def _update_slice(x: Any, update: Any, *starts: Any) -> Any:
    out = np.array(x)
    out[_window(starts, update.shape, out.shape)] = update
    return out


def _addresses(operand: tuple[int, ...], shape: tuple[int, ...], numbers: Any, indices: Any) -> tuple[Any, Any]:
    """For a gather's result or a scatter's updates: each entry's index in the operand, and whether it is in bounds."""
    window_axes, dropped, indexed, batched, batched_indices = numbers
    outer_axes = [axis for axis in range(len(shape)) if axis not in window_axes]
    count = lambda axis: np.arange(shape[axis]).reshape([-1 if i == axis else 1 for i in range(len(shape))])
    windows = dict(zip((d for d in range(len(operand)) if d not in (*dropped, *batched)), window_axes))
    address, inside = [], np.True_
    for d, n in enumerate(operand):
        start = count(outer_axes[batched_indices[batched.index(d)]]) if d in batched else 0
        if d in indexed:
            wanted = np.expand_dims(indices[..., indexed.index(d)], window_axes).astype(int)
            start = np.minimum(np.maximum(wanted, 0), n - (shape[windows[d]] if d in windows else 1))
            inside = inside & (start == wanted)
        address.append(np.broadcast_to(start + (count(windows[d]) if d in windows else 0), shape))
    return tuple(address), np.broadcast_to(inside, shape)


def _gather(params: Any, shape: tuple[int, ...]) -> Operation:
    def gather(x: Any, indices: Any) -> Any:
        address, inside = _addresses(x.shape, shape, params["dimension_numbers"], indices)
        if params["mode"] != lax.GatherScatterMode.FILL_OR_DROP:
            return x[address]
        return np.where(inside, x[address], np.asarray(params["fill_value"], x.dtype))

    return gather


def _scatter(params: Any, write: Operation) -> Operation:
    def scatter(x: Any, indices: Any, updates: Any) -> Any:
        address, inside = _addresses(x.shape, updates.shape, params["dimension_numbers"], indices)
        kept, out = inside | (params["mode"] == lax.GatherScatterMode.CLIP), np.array(x)
        write(out, tuple(a[kept] for a in address), np.asarray(updates)[kept])
        return out

    return scatter


def _cumulative(combine: np.ufunc, axis: int, reverse: bool) -> Operation:
    turn = functools.partial(np.flip, axis=axis) if reverse else np.asarray
    return lambda x: turn(combine.accumulate(turn(x), axis, x.dtype))


def operation(eqn: Equation) -> Operation | None:
    """The equation as a NumPy function of its operands, or None if it has to run in JAX."""
    name, p = eqn.primitive.name, eqn.params
    avals = [v.aval for v in (*eqn.invars, *eqn.outvars)]
    if not eqn.outvars or not all(isinstance(getattr(a, "dtype", None), np.dtype) and a.size for a in avals):
        return None  # keys, tokens and empty arrays
    if name in ELEMENTWISE:
        return ELEMENTWISE[name]
    source, shape, dtype = avals[0].shape, avals[-1].shape, widest(avals[-1].dtype)
    if name.removeprefix("reduce_") in _REDUCTIONS:
        return functools.partial(_REDUCTIONS[name.removeprefix("reduce_")].reduce, axis=p["axes"], dtype=dtype)
    if name.removeprefix("cum") in _REDUCTIONS:
        return _cumulative(_REDUCTIONS[name.removeprefix("cum")], p["axis"], p["reverse"])
    match name:
        case "mul":
            return operator.mul if is_inexact(avals[0].dtype) else functools.partial(np.multiply, dtype=dtype)
        case "div":
            return np.divide if is_inexact(dtype) else _divide_integers
        case "integer_pow":
            return lambda x: x ** p["y"]
        case "convert_element_type":
            return _convert(widest(avals[0].dtype), dtype)
        case "dot_general":
            return _dot(source, avals[1].shape, p["dimension_numbers"], shape, dtype)
        case "broadcast_in_dim":
            placed = dict(zip(p["broadcast_dimensions"], source))
            spread = tuple(placed.get(axis, 1) for axis in range(len(shape)))
            if not source and math.prod(shape) <= 1000:  # quicker than a view
                return functools.partial(np.full, shape)
            return lambda x: x.reshape(spread) if spread == shape else np.broadcast_to(x.reshape(spread), shape)
        case "reshape" | "squeeze":
            order = p["dimensions"] if name == "reshape" else None
            return lambda x: (x if order is None else x.transpose(order)).reshape(shape)
        case "transpose":
            return lambda x: x.transpose(p["permutation"])
        case "rev":
            return lambda x: np.flip(x, p["dimensions"])
        case "slice":
            index = tuple(map(slice, p["start_indices"], p["limit_indices"], p["strides"] or [1] * len(shape)))
            return operator.itemgetter(index)
        case "dynamic_slice":
            return lambda x, *starts: x[_window(starts, shape, source)]
        case "dynamic_update_slice":
            return _update_slice
        case "concatenate":
            return lambda *xs: np.concatenate(xs, p["dimension"])
        case "stack":
            return lambda *xs: np.stack(xs, p["axis"])
        case "split":
            ends = np.cumsum(p["sizes"]).tolist()
            pieces = [(slice(None),) * p["axis"] + (slice(start, end),) for start, end in zip([0, *ends], ends)]
            return lambda x: [x[piece] for piece in pieces]
        case "unstack":
            return lambda x: list(np.moveaxis(x, p["axis"], 0))
        case "tile":
            return lambda x: np.tile(x, p["reps"])
        case "pad":
            return _pad(p["padding_config"], source)
        case "iota":
            return lambda: np.indices(shape, dtype)[p["dimension"]]
        case "argmax" | "argmin":
            return lambda x: getattr(np, name)(x, p["axes"][0]).astype(dtype)
        case "gather" if source:
            return _gather(p, shape)
        case "scatter" | "scatter-add" if source and not (name == "scatter" and p["update_jaxpr"]):
            return _scatter(p, operator.setitem if name == "scatter" else np.add.at)
    return None
