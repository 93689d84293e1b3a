"""Each primitive in the interpreter's table, against JAX, on ordinary values and on edge values."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.ad_checkpoint import checkpoint_name

from derivjax.check import interpreted
from derivjax.check.jaxpr import internals, primitives

EDGES = np.array([0.0, -0.0, 1, -1, 0.5, -0.5, 2.5, -3, 0.3, 1e-30, 20, -745, 710, 1e19, np.inf, -np.inf, np.nan])
WHOLE = np.array([0, 1, -1, 7, -7, 31, 32, 2**31 - 1, -(2**31)], np.int32)
TRUTHS = np.array([False, True])
COMPLEX = np.array([0, 1, -1j, 0.3 + 0.4j, -2 + 1.5j])
GRID = np.r_[EDGES[:12], np.arange(11.0), np.nan].reshape(2, 3, 4)
SQUARE = np.array([[0.5, 2, -1], [3, -1, 0.7], [1.1, 4, 2]])
INDICES = np.array([2, -1, 2, 7, 0, -9])


def pairs(values, count=2):
    return tuple(map(np.array, zip(*itertools.product(values, repeat=count))))


def named(names, *cases):
    return [(getattr(lax, name), case) for name in names.split() for case in cases if hasattr(lax, name)]


def on_grid(*functions):
    return [(function, (GRID,)) for function in functions]


def gradient(f):
    return jax.grad(lambda x: f(x).sum())


UNARY = (
    "sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh exp exp2 expm1 log log2 log1p sqrt cbrt rsqrt square"
)
REDUCTIONS = (jnp.sum, jnp.prod, jnp.max, jnp.min, jnp.argmax, jnp.argmin)
SPREAD = jax.sharding.NamedSharding(jax.sharding.Mesh(np.array(jax.devices()[:1]), "i"), jax.P())

CASES = [
    *named(UNARY + " erf erfc erf_inv lgamma digamma logistic abs neg sign floor ceil round is_finite", (EDGES,)),
    *named("one_minus_square stop_gradient", (EDGES,)),
    *named("abs neg sign square bitwise_not", (WHOLE,)),
    *named("real imag conj abs sign exp sqrt tanh logistic", (COMPLEX,)),
    *named("add sub mul div rem max min eq ne lt le gt ge", pairs(EDGES), pairs(WHOLE)),
    *named("pow atan2 complex", pairs(EDGES)),
    *named("shift_left shift_right_logical shift_right_arithmetic", pairs(WHOLE), pairs(WHOLE.view(np.uint32))),
    *named("bitwise_and bitwise_or bitwise_xor", pairs(WHOLE), pairs(TRUTHS)),
    *named("clamp", pairs(EDGES[[0, 2, 3, 14, 16]], 3)),
    (lambda x: lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN), (EDGES,)),
    (lambda x: [lax.integer_pow(x, n) for n in (0, 2, 3, -1, -2)], (EDGES,)),
    (lambda x: [x.astype(t) for t in (np.int8, np.uint8, np.int32, np.int64, np.uint64, bool, complex)], (EDGES,)),
    (lambda x: [x.astype(t) for t in (np.int8, np.uint32, bool, float)], (WHOLE,)),
    (lambda x: [lax.bitcast_convert_type(a, t) for a, t in ((x, np.int64), (x.astype("f"), np.int32))], (EDGES[:8],)),
    (lambda x: lax.reduce_precision(x, 11, 52), (EDGES,)),
    (lambda x: [jnp.searchsorted(np.sort(EDGES), x, side) for side in ("left", "right")], (EDGES,)),
    (
        lambda x: [jnp.polyval(np.array([2.0, -1, 3]), x), *([lax.polynomial(x, (3.0, -1.0, 2.0))] if NEWER else [])],
        (EDGES[:12],),
    ),
    (gradient(lambda x: jnp.sin(x) * x), (EDGES[:12],)),
    (lambda x: [jnp.copy(x), checkpoint_name(x, "x"), lax.with_sharding_constraint(x, SPREAD)], (EDGES,)),
    (lambda x: [jnp.where(x > 0, x, 1), lax.select_n(np.arange(17, dtype=np.int32) % 3, x, 2 * x, -x)], (EDGES,)),
    *on_grid(*(lambda x, f=f: [f(x, axis) for axis in (None, 0, 2)] for f in REDUCTIONS)),
    *on_grid(
        *(lambda x, f=f: [f(x, 1), f(x, 2, reverse=True)] for f in (lax.cumsum, lax.cumprod, lax.cummax, lax.cummin))
    ),
    *on_grid(
        lambda x: [(x > 1).any(0), (x > -1).all((1, 2))],
        lambda x: [jnp.sort(x, 0), jnp.argsort(x, 2), jnp.sort(x.ravel())],
        lambda x: [jnp.einsum("bij,bkj->ibk", x, x), jnp.tensordot(x[0], x[0], 0), x[0, 0] @ x[0, 1]],
        lambda x: [lax.broadcast_in_dim(x[0], (4, 5, 3), (2, 0)), lax.broadcast_in_dim(x[:1, 0], (3, 4), (0, 1))],
        lambda x: [
            lax.reshape(x, (4, 6), (2, 0, 1)),
            lax.squeeze(x[:1], (0,)),
            x.transpose(1, 2, 0),
            lax.rev(x, (0, 2)),
        ],
        lambda x: [lax.slice(x, (0, 1, 0), (2, 3, 4), (1, 1, 3)), lax.pad(x, 7.0, ((0, 0, 2), (1, -2, 1), (-1, 2, 0)))],
        lambda x: [
            lax.dynamic_slice(x, (9, x[0, 0].argmax(), -7), (1, 2, 2)),
            lax.dynamic_update_slice(x, x[:1, :2], (1, 5, 0)),
        ],
        lambda x: [jnp.concatenate([x, x[:1]]), jnp.stack([x, -x], 2), jnp.split(x, [1, 3], 2), jnp.unstack(x, axis=1)],
        lambda x: [jnp.tile(x, (2, 1, 3)), x + lax.broadcasted_iota(float, x.shape, 1)],
        lambda x: [jnp.asarray(x).at[:, INDICES].get(mode=mode, fill_value=3) for mode in ("clip", "fill")],
        lambda x: jax.vmap(lambda row, i: row[i] * lax.dynamic_slice(row, (i,), (2,)))(x.reshape(6, 4), INDICES),
        lambda x: [jnp.asarray(x).at[:, INDICES].add(2.0, mode=mode) for mode in ("clip", "drop")],
        lambda x: jnp.asarray(x).at[np.array([0, 9]), 1].set(x[:, 0]),
    ),
    (lambda a: [jnp.linalg.cholesky(a @ a.T), jnp.linalg.cholesky(a + a.T), jnp.linalg.inv(a)], (SQUARE,)),
    (lambda a: [lax.linalg.lu(a), lax.linalg.lu(a[:2]), lax.linalg.lu(a[:, :2]), lax.linalg.lu(0 * a)], (SQUARE,)),
    (
        lambda a: [
            lax.linalg.triangular_solve(a, a.T, left_side=left, lower=lower, transpose_a=turned, unit_diagonal=unit)
            for left, lower, turned, unit in itertools.product([False, True], repeat=4)
        ],
        (SQUARE,),
    ),
]
NEWER = hasattr(lax, "polynomial")


def used(f, args):
    equations = internals.equations(jax.make_jaxpr(f)(*args))
    return {eqn.primitive.name for eqn in equations if primitives.operation(eqn) is not None}


@pytest.fixture(scope="module")
def by_jax():
    """All cases as one program, which compiles in a fraction of the time."""
    with jax.enable_x64(True), jax.numpy_rank_promotion("allow"):
        run = internals.compiled(lambda operands: [f(*args) for (f, _), args in zip(CASES, operands)], quickly=True)
        return jax.device_get(run([tuple(a.copy() for a in args) for _, args in CASES]))


@pytest.mark.parametrize("number", range(len(CASES)), ids=lambda i: f"{i}-{getattr(CASES[i][0], '__name__', '')}")
def test_the_values_are_those_of_jax(number, by_jax):
    f, args = CASES[number]
    with jax.enable_x64(True), jax.numpy_rank_promotion("allow"):
        ours = interpreted(f)(*(a.copy() for a in args))
    for mine, theirs in zip(jax.tree.leaves(ours), jax.tree.leaves(by_jax[number]), strict=True):
        assert (mine.dtype, mine.shape) == (theirs.dtype, theirs.shape)
        if mine.dtype.kind in "fc":  # JAX flushes what is below the smallest normal number
            np.testing.assert_allclose(mine, theirs, rtol=1e-12, atol=1e-300)
        else:
            np.testing.assert_array_equal(mine, theirs)


def test_no_primitive_in_the_table_goes_untested():
    with jax.enable_x64(True), jax.numpy_rank_promotion("allow"):
        tested = set().union(*(used(f, tuple(a.copy() for a in args)) for f, args in CASES))
    newer = {name for name in ("polynomial", "one_minus_square", "log2") if not hasattr(lax, name)}
    assert primitives.TABLE.keys() - tested - newer == set()
