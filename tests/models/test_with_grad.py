import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import derivjax as dj

x = np.array([0.5, -1.0, 2.0], np.float32)

# The hand gradient is wrong on purpose, to show which one was used: the true one is 3 a x².
f = dj.with_grad(lambda x, a: a * jnp.sum(x**3), lambda x, a: 10 * a * x**2)


def test_the_value_is_unchanged_and_both_modes_use_the_hand_gradient():
    assert f(x, 2.0) == pytest.approx(2 * np.sum(x**3))
    for derivative in (jax.grad(f), jax.jacfwd(f)):
        assert_allclose(jax.jit(derivative)(x, 2.0), 20 * x**2)
    assert_allclose(jax.jit(jax.vmap(jax.grad(f), (None, 0)))(x, x), 10 * np.outer(x, x**2))


def test_second_derivatives_differentiate_the_hand_gradient():
    assert_allclose(jax.jit(jax.hessian(f))(x, 2.0), np.diag(40 * x))
    assert_allclose(jax.jit(jax.jacfwd(jax.grad(f), argnums=1))(x, 2.0), 10 * x**2)


def test_other_arguments_and_closures_keep_their_true_derivatives():
    def closing(x, a):
        return dj.with_grad(lambda x: a * jnp.sum(x**3), lambda x: 10 * a * x**2)(x)

    for function in (f, closing):
        by_x, by_a = jax.jit(jax.grad(function, (0, 1)))(x, 2.0)
        assert_allclose(by_x, 20 * x**2)
        assert_allclose(by_a, np.sum(x**3))


def test_pytrees_strings_and_integers():
    def loss(params, rows, power, *, mode):
        return {"plain": 1}[mode] * sum(jnp.sum(params["w"][rows] ** power) for _ in range(power))

    paired = dj.with_grad(loss, lambda params, rows, power, *, mode: {"w": params["w"] + rows[0]})
    slope = jax.jit(lambda params, rows: jax.grad(paired)(params, rows, 2, mode="plain"))
    assert_allclose(slope({"w": x}, np.array([2, 0]))["w"], x + 2)


def test_numpy_functions_keep_float64_and_refuse_a_second_derivative():
    paired = dj.with_grad(lambda x, a: np.dot(np.sin(x), a), lambda x, a: np.cos(x) * a)
    with jax.enable_x64(True):
        wide = x / np.float64(3)
        value, slope = jax.jit(jax.vmap(jax.value_and_grad(lambda x: paired(2 * x, wide))))(wide[None])
        assert_allclose(value, [np.sin(2 * wide) @ wide], rtol=1e-15)
        assert_allclose(slope, [2 * np.cos(2 * wide) * wide], rtol=1e-15)
    with pytest.raises(ValueError, match="JAX cannot trace"):
        jax.eval_shape(jax.hessian(paired), x, x)


@pytest.mark.parametrize(
    ("grad", "message"),
    [
        (lambda p: {"w": p["w"].sum()}, r"params\['w'\] has shape \(\)"),
        (lambda p: {"v": p["w"]}, "laid out like"),
        (lambda p: None, "laid out like"),
    ],
)
def test_a_gradient_of_the_wrong_form_is_not_broadcast(grad, message):
    with pytest.raises(ValueError, match=message):
        jax.grad(dj.with_grad(lambda p: p["w"].sum(), grad))({"w": x})


def test_check_rules_finds_a_wrong_pair_and_points_to_it():
    def energy(x):
        return jnp.sum(x**2)

    def half_its_slope(x):
        return x

    report = dj.check_rules(lambda x: jnp.sin(dj.with_grad(energy, half_its_slope)(x)), x, raise_exception=False)
    assert (report.verdict, report.mistake.path) == ("fail", "energy")
    assert "half_its_slope" in str(report)
