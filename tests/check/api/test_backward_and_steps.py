import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import derivjax as dj
from tests.check.helpers import A, X, failure, opaque, w

pytestmark = pytest.mark.usefixtures("without_edits")  # which have their own tests

PARAMS = {"U": A / 2, "v": w}


def loss_in(xp):
    def loss(p, X):
        hidden = dj.tap("hidden", X @ p["U"])
        score = dj.tap("score", xp.tanh(hidden) @ p["v"])
        return xp.mean(score**2)

    return loss


def backward_with(mean=1 / 13, slope=lambda a: 1 - a**2, last=1):
    def backward(p, X):
        a = np.tanh(X @ p["U"])
        score = 2 * mean * (a @ p["v"])
        hidden = np.outer(score, p["v"]) * slope(a)
        return {"U": last * X.T @ hidden, "v": a.T @ score}, {"hidden": hidden, "score": score}

    return backward


@pytest.mark.parametrize("loss", [jax.jit(loss_in(jnp)), opaque(loss_in(np))], ids=["jitted", "black box"])
def test_the_first_wrong_delta_is_named(loss):
    found = lambda **slip: failure(loss, backward_with(**slip), PARAMS, X, check=dj.check_backward)
    assert dj.check_backward(loss, backward_with(), PARAMS, X)
    assert found(mean=1).mistake[:3] == ("scale", pytest.approx(13), "score")
    assert found(last=-1).mistake[:3] == ("sign", -1, "['U']")
    report = found(slope=lambda a: 1)
    assert report.mistake.path == "hidden"
    assert "That of score, before it, is right" in str(report)
    assert len(report.counterexample) == 2


def test_a_missing_slope_is_found_at_its_delta():
    report = failure(loss_in(jnp), backward_with(slope=lambda a: 1), PARAMS, X, check=dj.check_backward)
    assert report.mistake.kind == "chain_factor"
    assert "xp.tanh(hidden)" in str(report)


def test_deltas_in_a_scan_are_stacked():
    f = lambda x: lax.scan(lambda total, a: (dj.tap("t", total * a), None), x[0] * 0 + 1, x)[0]
    later = lambda x: np.r_[np.cumprod(x[:0:-1])[::-1], 1]
    grad = lambda x: later(x) * np.r_[1, np.cumprod(x[:-1])]
    assert dj.check_backward(f, lambda x: (grad(x), {"t": later(x)}), w)
    assert failure(f, lambda x: (grad(x), {"t": later(x)[::-1]}), w, check=dj.check_backward).mistake.path == "t"


def test_a_tap_changes_nothing_outside_a_check():
    assert dj.tap("z", w) is w
    np.testing.assert_allclose(jax.jit(jax.grad(lambda x: jnp.sum(dj.tap("z", x) ** 2)))(w), 2 * w, rtol=1e-6)


@pytest.mark.parametrize(
    "f, backward, words",
    [
        (lambda x: jnp.sum(dj.tap("z", x)), lambda x: (x, {"zz": x}), "delta for 'zz', but f taps 'z'"),
        (lambda x: jnp.sum(dj.tap("z", dj.tap("z", x))), lambda x: (x, {"z": x}), "2 times"),
        (lambda x: jnp.sum(dj.tap("z", x)), lambda x: x, "must return"),
    ],
)
def test_bad_taps(f, backward, words):
    with pytest.raises(ValueError, match=words):
        dj.check_backward(f, backward, w)


SQUARES = [
    lambda a, b: (a + b) ** 2,
    lambda a, b: a * (a + b) + b * (a + b),
    opaque(lambda a, b: a**2 + 2 * a * b + b**2),
]


def test_the_first_false_step_is_named():
    assert dj.check_steps(SQUARES, w, 1.0)
    report = failure([*SQUARES, lambda a, b: a**2 + 2 * a * b + b, lambda a, b: a], w, 1.0, check=dj.check_steps)
    assert report.mistake.path == "step 3"
    assert dj.check_steps([*SQUARES, lambda a, b: a**2 + 2 * a * b + b], w, 1.0, argnums=0)
    assert failure([SQUARES[0], lambda a, b: -((a + b) ** 2)], w, 1.0, check=dj.check_steps).mistake.kind == "sign"


def test_underflow_in_an_earlier_step_is_not_blamed_on_the_next():
    assert dj.check_steps([lambda z: jnp.exp(-z) ** 2 * jnp.exp(z) * jnp.exp(z / 2), lambda z: jnp.exp(-z / 2)], 1.0)


def test_steps_count_where_both_are_defined_and_off_any_jump():
    assert dj.check_steps([lambda x: jnp.log(x**2), lambda x: 2 * jnp.log(x)], abs(w))
    assert dj.check_steps([jax.vmap(jax.grad(jnp.abs)), jnp.sign], np.array([0, 1.0]))
    assert dj.check_steps([lambda x: jnp.sin(x) ** 2 + jnp.cos(x) ** 2 - 1, jnp.zeros_like], w)
    assert failure([lambda x: jnp.sqrt(x**2), lambda x: x], abs(w), check=dj.check_steps).mistake.kind == "region"
    assert dj.check_steps([lambda x: jnp.sqrt(x**2), lambda x: x], abs(w), domain=dj.domains.positive)


@pytest.mark.parametrize(
    "one", [lambda x: np.sin(x) ** 2 + np.cos(x) ** 2, lambda x: np.cosh(x) ** 2 - np.sinh(x) ** 2]
)
def test_rounding_in_a_numpy_step_is_no_mistake(one):
    assert dj.check_steps([np.zeros_like, lambda x: one(x) - 1, np.zeros_like], w)
