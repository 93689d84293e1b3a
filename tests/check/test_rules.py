import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import derivjax as dj
from tests.check.helpers import A, X, failure, w


def swish_with(term):
    @jax.custom_vjp
    def swish(x):
        return x * jax.nn.sigmoid(x)

    def backward(x, g):
        s = jax.nn.sigmoid(x)
        return (g * (s + term * x * s * (1 - s)),)

    swish.defvjp(lambda x: (swish(x), x), backward)
    return swish


@jax.custom_jvp
def scaled(x, gain):
    return x * gain


scaled.defjvps(lambda t, _, x, gain: t * gain, None)  # right only while the gain is not differentiated

PLACES = {
    "jit": lambda g: jax.jit(lambda x: jnp.tanh(g(A @ scaled(x, 2.0)))),
    "scan": lambda g: lambda x: lax.scan(lambda h, row: (g(h + row), None), x, X)[0],
    "vmap": lambda g: lambda x: jax.vmap(g)(X * x[None]),
    "remat": jax.checkpoint,
    "branch not taken": lambda g: lambda x: lax.cond(x[0] > 100, g, jnp.sin, x),
    "while": lambda g: lambda x: lax.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, g(s[1])), (0, x))[1],
}


@pytest.mark.parametrize("place", PLACES)
def test_a_rule_is_found_wherever_it_is(place):
    assert dj.check_rules(PLACES[place](swish_with(1)), w)
    mistake = failure(PLACES[place](swish_with(0)), w, check=dj.check_rules).mistake
    assert mistake[:3] == ("term", 0, "swish")
    assert mistake.source.startswith("test_rules.py:")


def test_only_the_operands_that_are_differentiated_count():
    assert dj.check_rules(scaled, w, 2.0)
    assert failure(scaled, w, 2.0, argnums=(0, 1), check=dj.check_rules).mistake.path == "scaled"


def test_a_forward_rule_with_another_value():
    cube = jax.custom_vjp(lambda x: x**3)
    cube.defvjp(lambda x: (x**2, x), lambda x, g: (3 * g * x**2,))
    assert "value that the custom_vjp rule returns" in str(failure(cube, w, check=dj.check_rules))


def test_a_rule_in_numpy_in_a_float32_model():
    def sine(sign):
        rule = jax.custom_vjp(jnp.sin)
        rule.defvjp(lambda x: (jnp.sin(x), x), lambda x, g: (sign * np.asarray(g) * np.cos(np.asarray(x)),))
        return lambda x: rule(x.astype(jnp.float32))

    assert dj.check_rules(sine(1), np.float32(w))
    assert failure(sine(-1), np.float32(w), check=dj.check_rules).mistake.kind == "sign"


def test_a_rule_need_only_hold_on_the_domain():
    logdet = jax.custom_vjp(lambda S: jnp.linalg.slogdet(S)[1])
    logdet.defvjp(lambda S: (logdet(S), S), lambda S, g: (g * jnp.linalg.inv(S),))
    assert failure(logdet, A @ A.T, check=dj.check_rules).mistake.kind == "transpose"
    assert "domain" in dj.check_rules(logdet, A @ A.T, domain=dj.domains.spd).findings[0]


def test_a_rule_around_code_that_jax_cannot_trace():
    def sine(factor):
        rule = jax.custom_vjp(lambda x: np.sin(np.asarray(x)))
        rule.defvjp(lambda x: (rule(x), x), lambda x, g: (factor * g * np.cos(x),))
        return rule

    assert dj.check_rules(sine(1), w, points=5)
    assert failure(sine(2), w, check=dj.check_rules).mistake.factor == 2


@pytest.mark.parametrize("f", [jax.nn.relu, lambda x: np.sin(np.asarray(x))])
def test_no_rule_is_no_pass(f):
    assert dj.check_rules(f, w, raise_exception=False).verdict == "inconclusive"
