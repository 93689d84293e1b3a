"""Pins what the checker assumes about JAX's unstable interfaces."""

import inspect

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import pytest
from jax import lax

from derivjax.check.jaxpr import internals

x = np.array([0.3, -1.2], np.float32)


@jax.custom_vjp
def wrong_square(x):
    return x**2


wrong_square.defvjp(lambda x: (x**2, x), lambda x, g: (7 * g,))
wrong_tanh = jax.custom_jvp(jnp.tanh)
wrong_tanh.defjvps(lambda t, y, x: 7 * t)
wrong_cube = jax.custom_gradient(lambda x: (x**3, lambda g: 7 * g))


def chosen(predicate, f):
    return [eqn for eqn in internals.equations(jax.make_jaxpr(f)(x)) if predicate(eqn)]


@pytest.mark.parametrize("f", [wrong_square, wrong_tanh, wrong_cube, jax.vmap(wrong_square), jax.jit(wrong_tanh)])
def test_a_users_rule_is_recognised(f):
    assert len(chosen(internals.is_users_rule, f)) == 1


@pytest.mark.parametrize("f", [jax.nn.relu, jax.nn.relu6, jax.nn.softplus, jax.scipy.special.logit, jnp.sinc])
def test_jaxs_own_rules_are_left_alone(f):
    assert not chosen(internals.is_users_rule, f)


def test_only_a_users_stop_gradient_counts():
    assert not chosen(internals.is_users_stop, lambda x: jax.nn.log_softmax(x) + jax.nn.logsumexp(x))
    assert chosen(internals.is_users_stop, lambda x: jax.tree.map(lax.stop_gradient, x))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda f: f,
        jax.jit,
        jax.checkpoint,
        lambda f: lambda x: lax.map(f, x),
        lambda f: lambda x: lax.cond(x[0] > 0, f, jnp.sin, x),
    ],
)
def test_a_bypassed_rule_is_not_heard(wrap):
    jaxpr = internals.bypass(jax.make_jaxpr(wrap(wrong_square))(x), internals.is_users_rule)
    np.testing.assert_allclose(jax.grad(lambda x: internals.as_function(jaxpr)(x)[0].sum())(x), 2 * x)


def test_origins_and_source_lines():
    (eqn,) = chosen(internals.is_users_rule, lambda x: wrong_square(x))
    assert internals.source(eqn) == (__file__, inspect.currentframe().f_lineno - 1)
    rule = internals.rule_of(eqn)
    assert (rule.kind, rule.name, rule.rule_at[0]) == ("custom_vjp", "wrong_square", __file__)
    assert rule.function_at == internals.defined_at(wrong_square.fun)


def test_scan_counts():
    f = lambda x: lax.scan(lambda c, row: ((c[0] + x, c[1] * row), c[1]), (x, x[0]), x)
    (eqn,) = chosen(lambda eqn: eqn.primitive.name == "scan", f)
    assert internals.scan_counts(eqn) == (1, 2)


def test_compiled_code_sums_a_product_with_a_filled_matrix():
    assert internals.compiled(lambda a: jnp.sum(a @ jnp.ones((64, 64))))(np.ones((64, 64), np.float32)) == 64**3
