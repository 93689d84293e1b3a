import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import derivjax as dj
from derivjax.train import model_check
from tests.train.shared import SGD, THREE, VALUES, WEIGHTS, X, compilations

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


def test_a_refit_compiles_nothing_and_sees_an_array_that_was_changed_in_place():
    shift = np.zeros(3)
    model = dj.Model(lambda w, X, y: loss(w - shift, X, y), lambda w, X, y: grad(w - shift, X, y))
    dj.fit(model, X, VALUES, init=np.zeros(3), check=False)
    shift[:] = [1, 2, 3]
    with compilations() as seen:
        result = dj.fit(model, X[::-1], VALUES[::-1], init=np.zeros(3), check=False)
    assert not seen
    assert_allclose(result.params, BEST + shift)


def test_a_refit_sees_a_global_inside_a_function_whose_trace_jax_keeps():
    target = 1.0

    def step(total, row):
        return total + target, None

    mean = lambda X: jax.lax.scan(step, jnp.zeros((), X.dtype), X)[0] / len(X)
    model = dj.Model(lambda w, X: (w - mean(X)) ** 2 / 2, lambda w, X: w - mean(X), init=lambda X: 0.0)
    for target in (1.0, 5.0):
        assert_allclose(dj.fit(model, X, optimizer=SGD, max_steps=400, tol=0, check=False).params, target)


def test_data_in_parts_keeps_its_integers_and_masks_also_in_batches():
    def residuals(means, data):
        return jnp.where(data["seen"], means[data["group"]] - data["value"], 0)

    model = dj.Model(
        loss=lambda means, data, _: jnp.mean(residuals(means, data) ** 2) / 2,
        grad=lambda means, data, _: jnp.zeros(3).at[data["group"]].add(residuals(means, data)) / len(data["group"]),
        predict=lambda means, data: means[data["group"]],
    )
    seen = WEIGHTS > 0
    data = {"group": THREE.astype(np.uint8), "seen": seen, "value": np.where(seen, 2.0 * THREE, 99)}
    result = dj.fit(model, data, init=np.zeros(3), optimizer=SGD, batch_size=16, max_steps=1500, tol=0)
    assert_allclose(result.predict({"group": [2, 0, 1]}), [4, 0, 2], atol=1e-6)


@pytest.mark.parametrize(
    ("time", "message"),
    [(VALUES[1:], r"y\['time'\] has 60"), (1.0, "a single value"), (np.r_[VALUES[1:], np.nan], r"y\['time'\]\[60\]")],
)
def test_a_bad_part_is_named(time, message):
    with pytest.raises(ValueError, match=message):
        dj.fit(dj.Model(loss, grad), X, {"time": time}, init=np.zeros(3))


def test_the_check_takes_options():
    positive_only = dj.Model(lambda w, X, y: jnp.sum((abs(w) - 1) ** 2), lambda w, X, y: 2 * (w - 1))
    options = {"init": np.full(2, 0.5), "optimizer": SGD, "max_steps": 1, "tol": 0}
    with pytest.raises(dj.DerivativeError):
        dj.fit(positive_only, X, **options)
    assert dj.fit(positive_only, X, check={"domain": dj.domains.positive}, **options).steps == 1
    with pytest.raises(ValueError, match="no option 'point'"):
        dj.fit(positive_only, X, check={"point": 3}, **options)


def test_a_costly_model_is_checked_on_a_sample_but_a_slip_in_one_other_row_is_still_found(monkeypatch):
    features, y, rows_checked = np.tile(X, (4, 1)), np.tile(VALUES, 4), []
    check = model_check._check
    monkeypatch.setattr(model_check, "COSTLY_ENTRIES", 0)
    monkeypatch.setattr(model_check, "_check", lambda *args: rows_checked.append(len(args[2][0])) or check(*args))
    options = {"init": np.zeros(3), "optimizer": SGD, "max_steps": 1, "tol": 0}
    dj.fit(dj.Model(loss, grad), features, y, **options)
    assert rows_checked == [model_check.SAMPLE_ROWS]
    y[100] = 1000
    with pytest.raises(dj.DerivativeError):
        dj.fit(dj.Model(loss, lambda w, X, y: grad(w, X, jnp.minimum(y, 999))), features, y, **options)


def test_a_float32_column_far_from_zero_is_fitted_in_float64():
    features = np.column_stack([X[:, :2] + np.array([2000, 0])[None], np.ones(61)]).astype(np.float32)
    result = dj.fit(dj.Model(loss, grad), features, VALUES.astype(np.float32), init=np.zeros(3), check=False)
    assert_allclose(result.params, np.linalg.lstsq(features.astype(float), VALUES)[0], rtol=1e-5)
