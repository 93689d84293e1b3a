import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets, metrics, model_selection

import derivjax as dj
from derivjax.check import interpreted
from derivjax.models import Network
from derivjax.train import ConvergenceWarning
from tests.train.shared import ADAM, THREE, VALUES, WEIGHTS, X, compilations, flat


@pytest.mark.parametrize(("seed", "unit"), [(0, 1), (1, 16)], ids=["raw", "scaled"])
def test_the_defaults_learn_digits(seed, unit):
    pixels, digits = datasets.load_digits(return_X_y=True)
    train, test, y_train, y_test = model_selection.train_test_split(pixels / unit, digits, random_state=seed)
    result = dj.fit(Network(), train, y_train, seed=seed)
    assert result.converged and np.mean(result.predict(test) == y_test) >= 0.96


def test_without_a_penalty_the_defaults_stop_before_they_fit_noise():
    features, y = datasets.load_diabetes(return_X_y=True)
    model, train, test = Network(output="linear"), slice(330), slice(330, None)
    result = dj.fit(model, features[train], y[train])
    assert (result.stop, result.converged, len(result.losses)) == ("early_stopping", False, result.steps)
    assert metrics.r2_score(y[test], result.predict(features[test])) > 0.4
    assert result.losses[-1] == pytest.approx(np.mean((result.predict(features[train]) - y[train]) ** 2) / 2)
    assert_array_equal(flat(dj.fit(model, features[train][::-1], y[train][::-1]).params), flat(result.params))
    assert_array_equal(flat(dj.fit(model, features[train], y[train], max_steps=500).params), flat(result.params))
    with pytest.warns(ConvergenceWarning, match="in 500 steps"):
        overfitted = dj.fit(model, features[train], y[train], max_steps=500, early_stopping=False)
    assert overfitted.stop == "max_steps" and overfitted.losses[-1] < result.losses[-1] / 2

    clean = np.tanh(20 * features[train, 0]) * features[train, 2]
    assert metrics.r2_score(clean, dj.fit(model, features[train], clean).predict(features[train])) > 0.9999


def test_a_fit_that_is_stuck_is_not_taken_for_an_overfitted_one():
    x = np.linspace(-3, 3, 100)[:, None]
    waves = Network(hidden=8, activation=(jnp.sin, jnp.cos), output="linear")
    assert dj.fit(waves, x, np.sin(3 * x), check=False).losses[-1] < 1e-3


def test_two_hidden_units_learn_xor_from_any_seed():
    inputs, xor = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    for seed in range(10):
        assert dj.fit(Network(hidden=2), inputs, xor, seed=seed).predict(inputs).tolist() == xor


def test_parity_is_learnt_although_no_line_helps():
    bits = np.array(list(itertools.product([0, 1], repeat=6)))
    assert_array_equal(dj.fit(Network(), bits, bits.sum(axis=1) % 2).predict(bits), bits.sum(axis=1) % 2)


def test_a_weight_is_exactly_a_repeated_row():
    model, rows = Network(hidden=3, output="linear"), np.repeat(np.arange(61), WEIGHTS.astype(int))[::-1]
    weighted = dj.fit(model, X, VALUES, sample_weight=WEIGHTS, max_steps=50, tol=0)
    with compilations() as seen:
        repeated = dj.fit(model, X[rows], VALUES[rows], max_steps=50, tol=0)
    assert not seen
    assert_array_equal(flat(weighted.params), flat(repeated.params))


def test_the_minimum_is_that_of_the_stated_loss_in_the_users_units():
    features = np.c_[(X + 4) * [100, 1, 1e-3], np.full(61, 0.1)]
    y = np.c_[50 * VALUES + 1000, X[:, 0] ** 2]
    model = Network(hidden=3, activation="tanh", output="linear", l2=2.0, l1=3.0)
    result = dj.fit(model, features, y, sample_weight=WEIGHTS, tol=1e-10)
    with jax.enable_x64(True):
        loss, grad = (interpreted(f)(result.params, features, y, WEIGHTS) for f in (model.loss, model.grad))
    assert result.losses[-1] == pytest.approx(loss, rel=1e-10) and len(result.losses) == result.steps
    assert result.predict(features).shape == (61, 2)
    zero = flat(result.params) == 0
    assert not result.params[0].weights[3].any()  # of the constant feature
    assert np.abs(flat(grad)[zero]).max() <= 3.0 / WEIGHTS.sum()
    assert np.abs(flat(grad) * flat(result.params)).max() < 1e-4 * loss

    with compilations() as seen:
        again = dj.fit(model, features, y, sample_weight=WEIGHTS, init=result.params)
    assert not seen and again.losses[0] == pytest.approx(loss, rel=1e-8)
    with pytest.warns(ConvergenceWarning, match="in 7 steps"):
        dj.fit(model, features, y, sample_weight=WEIGHTS, max_steps=7)


def test_a_matrix_of_targets_is_predicted_as_a_matrix():
    options = {"optimizer": ADAM, "max_steps": 300, "tol": 0}
    tags = dj.fit(Network(hidden=4), X, X > 0, **options)
    assert np.mean(tags.predict(X) == (X > 0)) > 0.98
    assert_array_equal(tags.predict_proba(X) > 0.5, tags.predict(X))
    by_label = dj.fit(Network(hidden=4, output="softmax"), X, THREE, **options)
    by_matrix = by_label._replace(classes=None)
    assert_allclose(by_matrix.predict(X), np.eye(3)[by_label.predict(X)])


def test_a_target_in_small_units_is_learnt_beside_a_large_noisy_one():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(1000, 2))
    y = np.c_[1e5 * (features[:, 0] + 0.3 * rng.normal(size=1000)), 1e-3 * features[:, 0] * features[:, 1]]
    result = dj.fit(Network(hidden=6, output="linear", l2=1.0), features, y)
    large, small = metrics.r2_score(y, result.predict(features), multioutput="raw_values")
    assert large > 0.9 and small > 0.95
    assert result.stop == "early_stopping"  # the minimum would spend every hidden unit on the large target's noise
    squares = sum(np.sum(layer.weights**2) for layer in result.params)
    assert result.losses[-1] == pytest.approx(np.sum((result.predict(features) - y) ** 2) / 2000 + squares / 2000)
