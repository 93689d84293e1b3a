import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

from derivjax.check import interpreted
from derivjax.models import Network, from_bias_first, gates, to_bias_first
from derivjax.models.activations import ACTIVATIONS
from tests.train.shared import flat

rng = np.random.default_rng(0)
X, CLASSES, TARGETS = rng.normal(size=(7, 3)), np.arange(7) % 4, rng.random((7, 4))
THETAS = rng.normal(size=(5, 4)), rng.normal(size=(4, 6))


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


def test_the_cost_is_that_of_the_bias_first_formula():
    a = X
    for theta in THETAS:
        a = expit(np.c_[np.ones(7), a] @ theta.T)
    Y, weights = np.eye(4)[CLASSES], np.concatenate([theta[:, 1:].ravel() for theta in THETAS])
    cost = -np.sum(Y * np.log(a) + (1 - Y) * np.log(1 - a)) + 3 * weights @ weights / 2 + 2 * np.abs(weights).sum()
    model, params = Network(hidden=5, l2=3, l1=2), from_bias_first(THETAS)
    assert_allclose(interpreted(model.forward)(params, X), a)
    assert_allclose(interpreted(model.predict_proba)(params, X), a / a.sum(axis=1, keepdims=True))
    assert_array_equal(interpreted(model.predict)(params, X), a.argmax(axis=1))
    for y in (CLASSES, CLASSES[:, None], Y):
        assert_allclose(interpreted(model.loss)(params, X, y), cost / 7)


def test_bias_first_matrices_go_both_ways():
    params = from_bias_first(THETAS)
    assert [layer.weights.shape for layer in params] == [(3, 5), (5, 4)]
    for theta, back in zip(THETAS, to_bias_first(params), strict=True):
        assert_array_equal(back, theta)
    with pytest.raises(ValueError, match=r"thetas\[1\] must have shape \(out, 6\)"):
        from_bias_first([THETAS[0], THETAS[1].T])


@pytest.mark.parametrize(
    ("activation", "output"),
    list(zip([*ACTIVATIONS, ["relu", (jnp.sin, jnp.cos)]], 2 * ["sigmoid", "softmax", "linear"], strict=True)),
)
def test_backpropagation_agrees_with_autodiff(activation, output):
    l2 = [rng.random((3, 5)), 2.0, 0.0]
    model = Network(hidden=(5, 2), activation=activation, output=output, l2=l2, l1=0.5)
    gradients = interpreted(model.grad), interpreted(model.autodiff_grad)
    for size in (0, 1, 1e4):
        params = jax.tree.map(lambda leaf, size=size: size * rng.normal(size=leaf.shape), model.init(X, TARGETS))
        hand, auto = (flat(grad(params, X, TARGETS, TARGETS[:, 0], 20.0)) for grad in gradients)
        assert np.isfinite(hand).all()
        assert_allclose(hand, auto, rtol=1e-6, atol=1e-9 * max(size, 1))


@pytest.mark.parametrize(("output", "outputs"), [("sigmoid", 1), ("softmax", 2)])
def test_two_classes_have_two_probabilities_and_one_score(output, outputs):
    model = Network(hidden=(), output=output)
    params = model.init(X, CLASSES % 2)
    assert params[0].weights.shape == (3, outputs)
    score = interpreted(model.decision_function)(params, X)
    assert_allclose(interpreted(model.predict_proba)(params, X), np.c_[expit(-score), expit(score)])
    assert_array_equal(interpreted(model.predict)(params, X), score > 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"activation": "rleu"}, "Unknown activation 'rleu'.*'relu'"),
        ({"activation": jnp.tanh}, "with its derivative"),
        ({"activation": ("relu", "tanh")}, "2 entries, but there are 1 hidden layers"),
        ({"output": "tanh"}, "Unknown output"),
        ({"hidden": (3, 0)}, "whole number above 0"),
        ({"hidden": 2.5}, "whole number above 0"),
        ({"l2": -1}, "not negative"),
        ({"l1": (1, -1)}, r"l1\[1\]"),
        ({"l2": (1, 2, 3)}, "each of the 2 layers"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        Network(**options)


@pytest.mark.parametrize(
    ("model", "features", "y", "message"),
    [
        (Network(hidden=(5, 5)), X, CLASSES, "tuple of 3"),
        (Network(hidden=6), X, CLASSES, r"shapes \[\(3, 6\)"),
        (Network(hidden=5), X[:, :2], CLASSES, "2 features"),
        (Network(hidden=5), X, TARGETS[:, :2], r"y has shape \(7, 2\)"),
        (Network(hidden=5), X, CLASSES[:6], "each of the 7 rows"),
        (Network(hidden=5, output="linear"), X, CLASSES, r"y has shape \(7,\)"),
    ],
)
def test_nothing_broadcasts(model, features, y, message):
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(model.loss, from_bias_first(THETAS), features, y)


@pytest.mark.parametrize(
    ("name", "truth"),
    {"AND": "0001", "OR": "0111", "NOR": "1000", "XOR": "0110", "XNOR": "1001", "NOT": "10"}.items(),
)
def test_truth_tables(name, truth):
    gate, truth = getattr(gates, name), [int(bit) for bit in truth]
    inputs = np.array(list(itertools.product([0, 1], repeat=len(truth) // 2)))
    assert gate(inputs).tolist() == truth
    assert_allclose(interpreted(gate.model.forward)(gate.params, inputs)[:, 0], truth, atol=5e-5)


def test_a_numpy_activation_runs_under_jit():
    params = from_bias_first(THETAS)
    numpy, traced = Network(hidden=5, activation=(np.sin, np.cos)), Network(hidden=5, activation=(jnp.sin, jnp.cos))
    found, expected = jax.jit(numpy.grad)(params, X, CLASSES), interpreted(traced.autodiff_grad)(params, X, CLASSES)
    jax.tree.map(assert_allclose, found, expected)
