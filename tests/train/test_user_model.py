import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import derivjax as dj
from tests.train.shared import SGD, VALUES, WEIGHTS, X

BEST = np.linalg.lstsq(X, VALUES)[0]


def loss(w, X, y):
    return ((X @ w - y) ** 2).mean() / 2


def grad(w, X, y):
    return X.T @ (X @ w - y) / len(y)


def test_a_model_with_init_predict_and_a_pytree():
    model = dj.Model(
        loss=lambda p, X, y: loss(p["w"], X, y - p["b"]),
        grad=lambda p, X, y: {"w": grad(p["w"], X, y - p["b"]), "b": jnp.mean(X @ p["w"] + p["b"] - y)},
        init=lambda X, y: {"w": [0] * X.shape[1], "b": 0},
        predict=lambda p, X: X @ p["w"] + p["b"],
    )
    result = dj.fit(model, X, VALUES[:, None])
    assert result.converged
    assert_allclose(result.predict(X), dj.fit(dj.models.LinearRegression(), X, VALUES).predict(X), rtol=1e-8)


def test_a_wrong_gradient_is_refused():
    with pytest.raises(dj.DerivativeError, match="check=False") as caught:
        dj.fit(dj.Model(loss, lambda *args: 2 * grad(*args)), X, VALUES, init=np.zeros(3))
    assert caught.value.report.verdict == "fail"


def test_a_wrong_activation_slope_is_refused():
    with pytest.raises(dj.DerivativeError):
        dj.fit(dj.models.Network(activation=(jnp.sin, jnp.sin), output="linear"), X, VALUES)


@pytest.mark.parametrize("optimizer", [None, optax.lbfgs()], ids=["default", "optax"])
def test_numpy_code_trains_in_float64_with_weights(optimizer):
    def numpy_loss(w, X, y, sample_weight):
        return float(np.average((np.dot(X, w) - y) ** 2, weights=sample_weight)) / 2

    def numpy_grad(w, X, y, sample_weight):
        y -= np.dot(X, w)  # its arguments are its own
        return -np.dot(y * sample_weight, X) / sample_weight.sum()

    model, root = dj.Model(numpy_loss, numpy_grad), np.sqrt(WEIGHTS)
    result = dj.fit(model, X, VALUES, sample_weight=WEIGHTS, init=np.zeros(3), optimizer=optimizer, tol=1e-11)
    assert_allclose(result.params, np.linalg.lstsq(root[:, None] * X, root * VALUES)[0], rtol=1e-9)


def test_y_is_a_column_where_the_loss_needs_one():
    result = dj.fit(dj.Model(loss, grad), X, VALUES, init=np.zeros((3, 1)), optimizer=SGD)
    assert_allclose(result.params, BEST[:, None], rtol=1e-5)


def test_a_value_that_the_loss_closes_over_is_read_at_each_fit():
    shift = 0.0
    model = dj.Model(lambda w, X, y: loss(w - shift, X, y), lambda w, X, y: grad(w - shift, X, y))
    for shift in (0.0, 1.0):
        assert_allclose(dj.fit(model, X, VALUES, init=BEST, optimizer=SGD, max_steps=400, tol=0).params, BEST + shift)


@pytest.mark.parametrize("check", [True, False])
def test_a_closed_over_float64_array_keeps_its_digits_and_later_calls_work(check):
    target = np.array([1 / 3, 2 / 3, np.pi])
    distance = jax.jit(lambda w, X, y: jnp.sum((w - target) ** 2) / 2)
    slope = jax.jit(lambda w, X, y: w - target)
    before = distance(np.zeros(3), X, VALUES), slope(np.zeros(3), X, VALUES)
    result = dj.fit(dj.Model(distance, slope), X, VALUES, init=np.zeros(3), optimizer=SGD, tol=1e-13, check=check)
    assert_allclose(result.params, target, rtol=1e-12)
    after = jax.jit(lambda w: w - target)(np.zeros(3))
    assert after.dtype == np.float32 and np.array_equal(after, before[1])


def test_faults_in_a_model_are_named():
    with pytest.raises(ValueError, match="grad must be a function"):
        dj.Model(loss, None)
    with pytest.raises(ValueError, match="pass them to fit as init="):
        dj.Model(loss, grad, init=np.zeros(3))
    with pytest.raises(ValueError, match="no starting parameters"):
        dj.fit(dj.Model(loss, grad), X, VALUES)
    options = {"init": np.zeros(3), "check": False}
    with pytest.raises(ValueError, match=r"has shape \(3, 1\), but the parameter has shape \(3,\)"):
        dj.fit(dj.Model(loss, lambda *args: grad(*args)[:, None]), X, VALUES, **options)
    with pytest.raises(ValueError, match="must return one number"):
        dj.fit(dj.Model(lambda w, X, y: X @ w - y, grad), X, VALUES, **options)
    with pytest.raises(ZeroDivisionError):
        dj.fit(dj.Model(loss, lambda *_: 1 / 0), X, VALUES, **options)
    with pytest.raises(TypeError, match="sample_weight"):
        dj.fit(dj.Model(loss, grad), X, VALUES, sample_weight=WEIGHTS, **options)
    with pytest.raises(ValueError, match="JAX cannot trace"):
        dj.fit(dj.Model(lambda *args: float(loss(*args)), grad), X, VALUES, gradient="autodiff", **options)
    with pytest.raises(ValueError, match=r"no predict.*predict="):
        dj.Result(np.zeros(3), dj.Model(loss, grad), np.zeros(1), 1, True, 3).predict(X)
