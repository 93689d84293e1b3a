"""The table of JAX's common primitives: what each does to numbers, and its version in NumPy.

With it a jaxpr runs without compiling. Floats are held at 64 bits throughout, so a cast to a narrow type changes no
value here; `rounding_of` tells how much it would.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy import special

from derivjax.check.jaxpr.factorisations import factorisation
from derivjax.check.jaxpr.internals import Equation, within

Operation = Callable[..., Any]
# An equation only moves numbers, rounds each result once, sums many terms, or turns floats into a discrete choice.
Role = Literal["moves", "rounds", "sums", "decides"]

EPS = float(np.finfo(float).eps)


@functools.cache
def is_inexact(dtype: Any) -> bool:
    return jnp.issubdtype(dtype, np.inexact)


def is_float(var: Any) -> bool:
    return is_inexact(getattr(var.aval, "dtype", bool))


@functools.cache
def widest(dtype: Any) -> Any:
    """float64 or complex128 for a floating type; any other type is itself."""
    if not is_inexact(dtype):
        return dtype
    return np.dtype(np.complex128 if jnp.issubdtype(dtype, np.complexfloating) else np.float64)


@functools.cache
def eps_of(*dtypes: Any) -> float:
    """The machine epsilon of the narrowest floating type."""
    return max([EPS, *(float(jnp.finfo(dtype).eps) for dtype in dtypes if is_inexact(dtype))])


class Primitive(NamedTuple):
    role: Role
    build: Callable[["_Call"], Operation | None]  # None for a use that only JAX can run
    elementwise: bool = False


class _Call(NamedTuple):
    """What an operation may need to know of its equation."""

    p: Any  # the parameters
    avals: list[Any]  # of the operands
    source: tuple[int, ...]  # the shape of the first operand
    shape: tuple[int, ...]  # of the result
    dtype: Any  # of the result, as it is held here


def _logistic(x: Any) -> Any:
    small = np.exp(np.where(np.real(x) < 0, x, -x))
    return np.where(np.real(x) < 0, small, 1) / (1 + small)


def _lgamma(x: Any) -> Any:
    return np.where(np.isinf(x), np.inf, special.gammaln(x))


def _digamma(x: Any) -> Any:
    """At the pole 0, one release of JAX gives NaN and another an infinity, so there JAX itself is asked."""
    if np.all(x):
        return special.psi(x)
    return np.asarray(lax.digamma(x))


def _select(which: Any, *cases: Any) -> Any:
    if len(cases) == 2:
        return np.where(which, cases[1], cases[0])
    return np.choose(which, cases, mode="clip")


def _polynomial(x: Any, *coefficients: Any) -> Any:
    return functools.reduce(lambda total, c: total * x + c, coefficients[-2::-1], coefficients[-1] + np.zeros_like(x))


def _complex(real: Any, imaginary: Any) -> Any:
    return np.stack(np.broadcast_arrays(real, imaginary), -1).view(complex)[..., 0]  # 1j * inf would hold a NaN


def _remainder_of_integers(a: Any, b: Any) -> Any:
    return np.where(b == 0, a, np.fmod(a, b))


def _divide_integers(a: Any, b: Any) -> Any:
    return np.where(b == 0, ~np.zeros_like(a), (a - np.fmod(a, b)) // b)


def _convert(source: Any, dtype: Any) -> Operation:
    if source.kind == "c" and dtype.kind in "fiub":
        return lambda x: _convert(np.dtype(float), dtype)(np.real(x))
    if source.kind == "f" and dtype.kind in "iu":  # JAX saturates, where NumPy wraps around
        least, most = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
        return lambda x: np.where(x >= most, most, np.where(x <= least, least, np.nan_to_num(x).astype(dtype)))
    return lambda x: np.asarray(x, dtype)


def _broadcast(c: _Call) -> Operation:
    if not c.source and math.prod(c.shape) <= 1000:  # quicker than a view
        return functools.partial(np.full, c.shape)
    axes = c.p["broadcast_dimensions"]  # in any order, so this may transpose
    order, placed = np.argsort(axes), dict(zip(axes, c.source))
    spread = tuple(placed.get(axis, 1) for axis in range(len(c.shape)))
    if spread == c.shape:
        return lambda x: x.transpose(order).reshape(spread)
    return lambda x: np.broadcast_to(x.transpose(order).reshape(spread), c.shape)


def _bitcast(c: _Call) -> Operation | None:
    source, target = c.avals[0].dtype, c.avals[-1].dtype
    if c.source == c.shape:
        return lambda x: np.asarray(x, source).view(target).astype(c.dtype)
    return None


def _shift(kind: str, move: Operation) -> Primitive:
    """`kind` is how the bits are read: "u" fills with zeros, and "i" with the sign."""
    as_bits = lambda x: np.asarray(x).view(f"{kind}{x.dtype.itemsize}")
    return Primitive("moves", lambda c: lambda x, n: np.asarray(move(as_bits(x), as_bits(n))).view(c.dtype), True)


def _total_order(compare: Operation) -> Primitive:
    """As `searchsorted` compares floats: by their bits, so that NaN has a place too."""
    bits = lambda x: np.asarray(x).view(np.int64)
    key = lambda x: bits(x) ^ (bits(x) >> 63 & (2**63 - 1)) if x.dtype.kind == "f" else x
    return Primitive("decides", lambda c: lambda a, b: compare(key(a), key(b)), True)


def _round(c: _Call) -> Operation:
    away = lambda x: np.where(abs(x - np.trunc(x)) == 0.5, np.trunc(x) + np.sign(x), np.rint(x))
    if c.p["rounding_method"] == lax.RoundingMethod.TO_NEAREST_EVEN:
        return np.rint
    return away


def _sort(c: _Call) -> Operation | None:
    def sort(keys: Any, *others: Any) -> list[Any]:
        order = np.argsort(keys, c.p["dimension"], stable=True)
        return [np.take_along_axis(a, order, c.p["dimension"]) for a in (keys, *others)]

    if c.p["num_keys"] == 1 and c.avals[0].dtype.kind != "c":
        return sort
    return None


def _split(c: _Call) -> Operation:
    ends = np.cumsum(c.p["sizes"]).tolist()
    pieces = [(slice(None),) * c.p["axis"] + (slice(start, end),) for start, end in zip([0, *ends], ends)]
    return lambda x: [x[piece] for piece in pieces]


def _slice(c: _Call) -> Operation:
    strides = c.p["strides"] or [1] * len(c.shape)
    return operator.itemgetter(tuple(map(slice, c.p["start_indices"], c.p["limit_indices"], strides)))


def _reshape(c: _Call) -> Operation:
    order = c.p["dimensions"]
    return lambda x: (x if order is None else x.transpose(order)).reshape(c.shape)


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
        start = 0
        if d in batched:
            start = count(outer_axes[batched_indices[batched.index(d)]])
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
    if reverse:
        turn = functools.partial(np.flip, axis=axis)
    else:
        turn = np.asarray
    return lambda x: turn(combine.accumulate(turn(x), axis, x.dtype))


def _each(role: Role, **functions: Operation) -> dict[str, Primitive]:
    return {name: Primitive(role, lambda _, f=f: f, True) for name, f in functions.items()}


def _named(module: Any, names: str) -> dict[str, Operation]:
    return {name: getattr(module, name) for name in names.split()}


def _reduction(role: Role, combine: np.ufunc) -> Primitive:
    return Primitive(role, lambda c: functools.partial(combine.reduce, axis=c.p["axes"], dtype=c.dtype))


def _running(role: Role, combine: np.ufunc) -> Primitive:
    return Primitive(role, lambda c: _cumulative(combine, c.p["axis"], c.p["reverse"]))


def _by_type(floats: Operation, integers: Operation) -> Primitive:
    return Primitive("rounds", lambda c: floats if is_inexact(c.dtype) else integers, True)


def _moves(build: Callable[[_Call], Operation | None]) -> Primitive:
    return Primitive("moves", build)


_same = lambda x: x

TABLE: dict[str, Primitive] = {
    **_each("rounds", **_named(np, "sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh atan2")),
    **_each("rounds", **_named(np, "exp exp2 expm1 log log2 log1p sqrt cbrt square"), **_named(operator, "add sub")),
    **_each("rounds", **_named(special, "erf erfc"), erf_inv=special.erfinv, lgamma=_lgamma),
    **_each("rounds", add_any=operator.add, pow=np.power, logistic=_logistic, polynomial=_polynomial),
    **_each("rounds", rsqrt=lambda x: 1 / np.sqrt(x), one_minus_square=lambda x: (1 - x) * (1 + x)),
    **_each("rounds", reduce_precision=_same, digamma=_digamma),
    **_each("moves", **_named(np, "abs real imag conj"), neg=operator.neg, max=np.maximum, min=np.minimum),
    **_each("moves", clamp=lambda lo, x, hi: np.minimum(np.maximum(x, lo), hi), select_n=_select),
    **_each("moves", complex=_complex, xor=operator.xor),
    **_each("moves", **{"and": operator.and_, "or": operator.or_, "not": operator.invert}),
    **_each("moves", copy=_same, stop_gradient=_same, name=_same, sharding_constraint=_same),
    **_each("decides", **_named(operator, "eq ne lt le gt ge"), **_named(np, "sign floor ceil"), is_finite=np.isfinite),
    "lt_to": _total_order(operator.lt),
    "le_to": _total_order(operator.le),
    "round": Primitive("decides", _round, True),
    "bitcast_convert_type": Primitive("decides", _bitcast),
    "shift_left": _shift("u", np.left_shift),
    "shift_right_logical": _shift("u", np.right_shift),
    "shift_right_arithmetic": _shift("i", np.right_shift),
    "sort": _moves(_sort),
    "mul": Primitive("rounds", lambda c: functools.partial(np.multiply, dtype=c.dtype), True),
    "div": _by_type(np.divide, _divide_integers),
    "rem": _by_type(np.fmod, _remainder_of_integers),
    "integer_pow": Primitive("rounds", lambda c: lambda x: x ** c.p["y"], True),
    "convert_element_type": Primitive("rounds", lambda c: _convert(widest(c.avals[0].dtype), c.dtype)),
    "dot_general": Primitive(
        "sums", lambda c: _dot(c.source, c.avals[1].shape, c.p["dimension_numbers"], c.shape, c.dtype)
    ),
    "reduce_sum": _reduction("sums", np.add),
    "reduce_prod": _reduction("sums", np.multiply),
    "reduce_max": _reduction("moves", np.maximum),
    "reduce_min": _reduction("moves", np.minimum),
    "reduce_and": _reduction("moves", np.bitwise_and),
    "reduce_or": _reduction("moves", np.bitwise_or),
    "cumsum": _running("sums", np.add),
    "cumprod": _running("sums", np.multiply),
    "cummax": _running("moves", np.maximum),
    "cummin": _running("moves", np.minimum),
    "argmax": Primitive("decides", lambda c: lambda x: np.argmax(x, c.p["axes"][0]).astype(c.dtype)),
    "argmin": Primitive("decides", lambda c: lambda x: np.argmin(x, c.p["axes"][0]).astype(c.dtype)),
    "broadcast_in_dim": _moves(_broadcast),
    "reshape": _moves(_reshape),
    "squeeze": _moves(lambda c: lambda x: x.reshape(c.shape)),
    "transpose": _moves(lambda c: lambda x: x.transpose(c.p["permutation"])),
    "rev": _moves(lambda c: lambda x: np.flip(x, c.p["dimensions"])),
    "slice": _moves(_slice),
    "dynamic_slice": _moves(lambda c: lambda x, *starts: x[_window(starts, c.shape, c.source)]),
    "dynamic_update_slice": _moves(lambda c: _update_slice),
    "concatenate": _moves(lambda c: lambda *xs: np.concatenate(xs, c.p["dimension"])),
    "stack": _moves(lambda c: lambda *xs: np.stack(xs, c.p["axis"])),
    "split": _moves(_split),
    "unstack": _moves(lambda c: lambda x: list(np.moveaxis(x, c.p["axis"], 0))),
    "tile": _moves(lambda c: lambda x: np.tile(x, c.p["reps"])),
    "pad": _moves(lambda c: _pad(c.p["padding_config"], c.source)),
    "iota": _moves(lambda c: lambda: np.indices(c.shape, c.dtype)[c.p["dimension"]]),
    "gather": _moves(lambda c: _gather(c.p, c.shape) if c.source else None),
    "scatter": _moves(lambda c: _scatter(c.p, operator.setitem) if c.source and not c.p["update_jaxpr"] else None),
    "scatter-add": Primitive("sums", lambda c: _scatter(c.p, np.add.at) if c.source else None),
}
ORDERINGS = frozenset("lt le gt ge lt_to le_to max min clamp abs sign".split())  # of two operands, or of one and 0
EQUALITIES = frozenset(("eq", "ne"))
# IEEE 754 does not ask for these to be rounded correctly. On a CPU, XLA's tanh errs by up to 3.5 epsilons in float64.
TRANSCENDENTAL = frozenset(
    """exp exp2 expm1 log log1p logistic pow sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh
    erf erfc erf_inv lgamma digamma""".split()
)


def operation(eqn: Equation) -> Operation | None:
    """The equation as a NumPy function of its operands, or None if it has to run in JAX."""
    avals = [v.aval for v in (*eqn.invars, *eqn.outvars)]
    if not eqn.outvars or not all(isinstance(getattr(a, "dtype", None), np.dtype) and a.size for a in avals):
        return None  # keys, tokens and empty arrays
    known = TABLE.get(eqn.primitive.name)
    if known is None:
        return factorisation(eqn)
    return known.build(_Call(eqn.params, avals, avals[0].shape, avals[-1].shape, widest(avals[-1].dtype)))


def role(eqn: Equation) -> Role:
    """The table's, as the types bear it out. An equation outside the table may do anything that a sum does."""
    takes, gives = any(map(is_float, eqn.invars)), any(map(is_float, eqn.outvars))
    if not gives:
        return "decides" if takes else "moves"
    known = TABLE.get(eqn.primitive.name)
    if known is None:
        return "sums"
    return known.role if takes else "moves"


def rounding_of(eqn: Equation) -> float:
    """The relative size of the rounding that JAX would do in an equation."""
    eps = eps_of(*(v.aval.dtype for v in eqn.outvars if is_float(v)))
    if eqn.primitive.name == "pallas_call":  # a kernel often accumulates in float32, whatever it is given
        return max(eps, eps_of(*{v.aval.dtype for inner in within(eqn) for v in inner.outvars if is_float(v)}))
    if eqn.primitive.name == "reduce_precision":
        return max(eps, 2.0 ** -eqn.params["mantissa_bits"])
    return eps
