"""A verdict is about what the user's code returns when it is called normally."""

import functools
import types

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import mlir

import derivjax as dj
from tests.check.helpers import X, failure, w, y


def through_an_alias(x):
    z = x.copy()
    alias = z
    alias *= 2
    return z


def in_order(x):
    z = x.copy()
    z.sort()
    return z


def beyond_a_threshold(x):
    z = x.copy()
    alias = z
    alias -= (z > 20) * (z - 20)
    return z


weights = np.arange(1.0, 5.0)
as_traced = lambda x: 2 * weights * x
# a step that a trace takes for the identity, and the gradient of sum(weights * step(x)**2) in NumPy
STEPS = {
    "alias": (through_an_alias, lambda x: 8 * weights * x),
    "sort": (in_order, lambda x: 2 * weights[np.argsort(np.argsort(x))] * x),
    "far out": (beyond_a_threshold, lambda x: 2 * weights * x * (x <= 20)),
}


@pytest.mark.parametrize("example", [np.zeros(4), np.linspace(1, 2, 4)], ids=["zeros", "sorted"])
@pytest.mark.parametrize("total", [lambda a: a.sum(), jnp.sum], ids=["NumPy's result", "JAX's result"])
@pytest.mark.parametrize("name", STEPS)
def test_steps_in_place_have_numpys_meaning(name, total, example):
    step, grad = STEPS[name]
    f = lambda x: total(weights * step(x) ** 2)
    assert dj.check_grad(f, grad, example)
    failure(f, as_traced, example, points=30)


def test_the_examples_own_arrays_decide():
    f = lambda x, scale: (scale * through_an_alias(x) ** 2).sum()
    for scale in (weights, jnp.asarray(weights)):
        assert dj.check_grad(f, lambda x, scale: 2 * scale * x, jnp.asarray(w), scale, points=6)
        assert dj.check_grad(f, lambda x, scale: 8 * scale * x, w, scale, points=6)


def test_other_settings_are_judged_by_real_calls_too():
    def f(x, shift):
        z = x * 1
        alias = z
        alias -= shift
        return jnp.sum(z**2)

    def grad(x, shift):
        z = x * 2
        alias = z
        alias -= 2 * shift
        return z

    assert dj.check_grad(f, grad, w, 0.0)
    assert failure(f, lambda x, shift: 2 * x, w, 0.0).mistake.kind == "option"


def test_a_chain_a_tap_and_a_derivative_with_a_loop():
    assert dj.check_steps([lambda x: 2 * x, through_an_alias, lambda x: jnp.asarray(through_an_alias(x))], w)
    tapped = lambda x: jnp.sum(dj.tap("z", through_an_alias(x)) ** 2)
    assert dj.check_backward(tapped, lambda x: (8 * x, {"z": 4 * x}), w, points=6)
    looped = lambda x: lax.scan(lambda z, _: (z * 2, None), through_an_alias(x), length=1)[0]
    assert dj.check_grad(lambda x: jnp.sum(2 * x**2), looped, np.zeros(4), points=3)


def widened():
    """Right with x64 off. With it on, the value is float64 for a float32 input, and its tangent is not."""
    third = jax.custom_jvp(lambda x: x / 3 + jnp.zeros(x.shape))
    third.defjvp(lambda primals, tangents: (third(*primals), tangents[0] / 3))
    return third


@pytest.mark.parametrize(
    "check",
    [dj.check_op, dj.check_rules, lambda op, x, **o: dj.check_grad(f := lambda x: op(x).sum(), jax.grad(f), x, **o)],
    ids=["op", "rules", "grad"],
)
def test_the_checks_own_x64_fails_no_rule(check):
    report = check(widened(), jnp.linspace(-1, 2, 3), points=6)
    assert any("float64" in line for line in report.unchecked)


def test_a_black_box_draws_the_users_own_random_numbers():
    key = jax.random.key(3)
    noise = np.asarray(jax.random.normal(key, (4,)))
    assert dj.check_grad(lambda x: float(np.asarray(x) @ jax.random.normal(key, (4,))), lambda x: noise, w, points=6)


def test_a_librarys_primitive_is_given_jax_arrays():
    clear = lambda x: x.at[-1].set(0)
    primitive = Primitive("clear_last")
    primitive.def_impl(clear)
    primitive.def_abstract_eval(lambda x: x)
    mlir.register_lowering(primitive, mlir.lower_fun(clear, multiple_results=False))
    f = jax.jit(lambda x: lax.while_loop(lambda z: z[-1] != 0, primitive.bind, x).sum())
    assert dj.check_grad(f, lambda x: np.array([1.0, 1, 1, 0]), w, points=6)


@pytest.mark.parametrize("kind", [np.array, pd.Series])
def test_overwritten_data_is_reported_and_was_a_copy(kind):
    def grad(w, targets):
        targets -= X @ w
        return -2 * X.T @ targets

    mine = kind(y.copy())
    report = dj.check_grad(lambda w, targets: np.sum((X @ w - targets) ** 2), grad, 0 * w, mine, points=6)
    assert "Note: grad overwrites its argument targets" in str(report)
    assert np.array_equal(mine, y)


def test_an_array_inside_an_object_is_reported_and_put_back_if_it_spoils_the_check():
    data = types.SimpleNamespace(y=w.copy())
    report = dj.check_grad(lambda x, data: data.y.sort() or x @ data.y, lambda x, data: data.y, w, data, points=4)
    assert "overwrites data.y" in report.findings[0]

    def drifting(x, data):
        data.y -= x
        return data.y @ data.y

    with pytest.raises(ValueError, match=r"overwrites data\.y"):
        dj.check_grad(drifting, lambda x, data: x, w, data)
    assert np.array_equal(data.y, np.sort(w))


def test_f_and_a_failure_report_overwrites_too():
    def f(x, A):
        A.data *= 2
        return (A @ x).sum()

    A = scipy.sparse.csr_array(X)
    assert "f overwrites its argument A" in failure(f, lambda x, A: -A.sum(0), w, A, points=6).findings[0]
    assert np.array_equal(A.toarray(), X)
    assert not dj.check_grad(lambda x: x @ x, functools.partial(np.multiply, 2), w, points=6).findings
