import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose

from derivjax.check import interpreted
from derivjax.check.jaxpr import primitives
from derivjax.check.jaxpr.interpreter import Program

A = np.random.default_rng(0).uniform(0.1, 0.9, size=(4, 3))
INDICES = np.array([2, -1, 2, 7, 0])

FUNCTIONS = {
    "curves": lambda a: jax.nn.sigmoid(40 * a - 20) + lax.rsqrt(a) + jnp.arccosh(1 + a) + jnp.sinc(a) + a**a + a**-3,
    "pieces": lambda a: lax.clamp(0.3, a, 0.6) + abs(a - 0.5) * jnp.sign(a - 0.3) + jnp.floor(5 * a) + (a - 1) % 0.3,
    "products": lambda a: jnp.einsum("bij,kbj->ibk", jnp.stack([a, a**2]), jnp.stack([a[:2]] * 5)),
    "moves": lambda a: jnp.concatenate([jnp.tile(a, (1, 2))[::-1, 1::2], a.T.reshape(4, 3), *jnp.split(a, [1], 1)], 1),
    "pad": lambda a: lax.pad(a, 7.0, ((1, -2, 1), (-1, 2, 0))),
    "windows": lambda a: lax.dynamic_update_slice(a, lax.dynamic_slice(a**2, (9, a[0].argmax()), (2, 2)), (1, 5)),
    "gather": lambda a: jnp.asarray(a)[INDICES] + jnp.take(a, INDICES, 0, mode="fill", fill_value=3),
    "batched gather": lambda a: jax.vmap(lambda row, i: row[i] * lax.dynamic_slice(row, (i,), (2,)))(a, INDICES[:4]),
    "scatter": lambda a: jnp.asarray(a).at[INDICES].add(a[0] ** 2).at[np.array([0, 9]), 1].set(a[1, :2]),
    "complex": lambda a: abs(jnp.exp(1j * a) + a).sum() + (a * (1 + 2j)).conj().imag,
    "linear algebra": lambda a: jnp.linalg.solve(a.T @ a, a[0]) + jnp.linalg.eigvalsh(a.T @ a) + jnp.sort(a[1]),
    "short scan": lambda a: lax.scan(lambda c, row: (jnp.sin(c) * row + a[0], c), a[1], a, reverse=True)[1],
    "long scan": lambda a: lax.fori_loop(0, 300, lambda i, x: jnp.cos(x) * a, a),
    "while": lambda a: a * lax.while_loop(lambda z: z[0] < 3e4, lambda z: z + 1.5, lax.stop_gradient(a[0]))[None] / 3e4,
    "branches": lambda a: lax.switch(a[0].argmin(), [jnp.sin, jnp.cos, jax.checkpoint(jnp.tan)], a),
    "random": lambda a: a * jax.random.normal(jax.random.key(0), a.shape),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_gradients_match_the_compiler(name):
    f = FUNCTIONS[name]
    both = lambda a: (f(a), jax.grad(lambda a: jnp.sum(jnp.sin(f(a))))(a))
    with jax.enable_x64(True), jax.numpy_rank_promotion("allow"):
        for ours, theirs in zip(interpreted(both)(A), jax.jit(both)(A)):
            assert ours.dtype == theirs.dtype
            assert_allclose(ours, theirs, rtol=1e-9, atol=1e-12)


def test_common_operations_never_reach_the_compiler():
    loss = lambda a: jnp.mean(jax.nn.logsumexp(jnp.tanh(a @ a.T)[INDICES], axis=1)) + jnp.sum(jnp.abs(a[1:]))
    jaxpr = jax.make_jaxpr(jax.grad(loss))(A.copy())
    assert all(primitives.operation(step.eqn) is not None for step in Program(jaxpr).steps)


def test_noise_has_the_size_of_the_terms_that_cancel():
    with jax.enable_x64(True):
        program = Program(jax.make_jaxpr(lambda x: ((x + 1e8) - 1e8, 2 * x))(1.0))
    cancelled, plain = program.rounding([np.array(1.0)], 1e-15, np.random.default_rng(0), 8)
    assert 1e-8 < cancelled < 1e-6
    assert 1e-16 < plain < 1e-14


@pytest.mark.parametrize(
    "f",
    [
        lambda x: jnp.where(jnp.sin(x) == jnp.sin(x).max(), 1.0, 5.0).sum() + jnp.exp(x - jnp.inf).sum(),
        lambda x: x[jnp.floor(0.5 * jnp.sum(x > 0)).astype(int)],
    ],
    ids=["a value computed twice", "an index computed in floats"],
)
def test_noise_spares_what_is_exact(f):
    with jax.enable_x64(True):
        (noise,) = Program(jax.make_jaxpr(f)(A[:, 0].copy())).rounding([A[:, 0]], 1e-15, np.random.default_rng(0), 8)
    assert noise < 1e-13


def test_each_operation_is_disturbed_by_its_own_type():
    f = lambda x: (3 * x, 3 * x.astype(np.float32), lax.reduce_precision(x, 8, 7))
    with jax.enable_x64(True):
        noise = Program(jax.make_jaxpr(f)(0.3)).rounding([np.array(0.3)], 0.0, np.random.default_rng(0), 8)
    assert np.log10(noise) == pytest.approx([-15.6, -6.9, -2.7], abs=0.5)


def test_a_loop_that_never_ends_is_stopped():
    halve = lambda x: lax.while_loop(lambda x: x > 1, lambda x: jnp.where(x > 100, x, x / 2), x)
    program = Program(jax.make_jaxpr(halve)(1.0))
    assert program(np.array(8.0)) == [1]
    with pytest.raises(TimeoutError):
        program(np.array(200.0))
