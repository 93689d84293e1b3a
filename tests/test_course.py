"""The formulas of Andrew Ng's Machine Learning course, written out in NumPy as it writes them, against the models.

Its gates, kernels, SVM dual and Mercer's condition are tested beside their code, and its lessons in test_examples.py.
"""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from scipy.stats import bernoulli

import derivjax as dj
from derivjax.check import interpreted
from derivjax.models import LinearRegression, LogisticRegression, Network, from_bias_first, to_bias_first
from tests.train.shared import LABELS, SGD, VALUES, X

M, ALPHA = len(X), 0.1  # the step of SGD
DESIGN, THETA = np.c_[np.ones(M), X], np.array([0.4, -0.7, 1.1, 0.2])  # x0 = 1, and θ0 first
PARAMS = dj.Affine(THETA[1:], np.array(THETA[0]))
both_models = pytest.mark.parametrize(
    ("family", "g", "y"), [(LinearRegression, np.positive, VALUES), (LogisticRegression, expit, LABELS)]
)


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


def theta_of(params):
    return np.append(params.bias, params.weights)


def test_one_feature_gives_the_familiar_line():
    x = X[:, 0]
    slope = np.sum((x - x.mean()) * VALUES) / np.sum((x - x.mean()) ** 2)
    result = dj.fit(LinearRegression(), x[:, None], VALUES)
    assert_allclose(theta_of(result.params), [VALUES.mean() - slope * x.mean(), slope])


def test_the_squared_cost_carries_a_half_and_its_penalty_leaves_out_theta0():
    h, model = DESIGN @ THETA, LinearRegression(l2=3.0)
    assert_allclose(interpreted(model.predict)(PARAMS, X), h)
    cost = (np.sum((h - VALUES) ** 2) + 3 * np.sum(THETA[1:] ** 2)) / (2 * M)
    assert_allclose(interpreted(model.loss)(PARAMS, X, VALUES), cost)


@both_models
def test_both_gradients_are_the_mean_of_error_times_feature(family, g, y):
    expected = [np.sum((g(DESIGN @ THETA) - y) * DESIGN[:, j]) / M for j in range(4)]
    assert_allclose(theta_of(interpreted(family().grad)(PARAMS, X, y)), expected)


def test_descent_until_convergence_solves_the_normal_equation():
    expected = np.linalg.solve(DESIGN.T @ DESIGN, DESIGN.T @ VALUES)
    assert_allclose(theta_of(dj.fit(LinearRegression(), X, VALUES).params), expected)
    assert_allclose(theta_of(dj.fit(LinearRegression(), X, VALUES, optimizer=SGD).params), expected, rtol=1e-5)


def test_the_log_loss_by_cases_merged_and_as_a_likelihood():
    h, y, model = expit(DESIGN @ THETA), LABELS, LogisticRegression()
    assert_allclose(interpreted(model.predict_proba)(PARAMS, X), np.c_[1 - h, h])
    by_cases = np.where(y == 1, -np.log(h), -np.log(1 - h))
    merged = -y * np.log(h) - (1 - y) * np.log(1 - h)
    for costs in (by_cases, merged, -bernoulli.logpmf(y, h)):
        assert_allclose(interpreted(model.loss)(PARAMS, X, y), costs.mean())


def test_the_chain_rule_through_the_sigmoid():
    h, model = expit(DESIGN @ THETA), LogisticRegression()
    dh = interpreted(jax.jacfwd(lambda params, X: model.predict_proba(params, X)[:, 1]))(PARAMS, X)
    dh = np.c_[dh.bias, dh.weights]
    assert_allclose(dh, DESIGN * (h * (1 - h))[:, None])
    chained = ((h - LABELS) / (h * (1 - h))) @ dh / M
    assert_allclose(theta_of(interpreted(model.grad)(PARAMS, X, LABELS)), chained)


@both_models
@pytest.mark.parametrize("lam", [20.0, 700.0])  # 1 - αλ/m is a positive fraction only while αλ < m
def test_a_step_first_shrinks_every_theta_but_theta0(family, g, y, lam):
    shrunk = THETA * np.r_[1, [1 - ALPHA * lam / M] * 3]
    expected = shrunk - ALPHA / M * DESIGN.T @ (g(DESIGN @ THETA) - y)
    result = dj.fit(family(l2=lam), X, y, optimizer=SGD, init=PARAMS, max_steps=1, tol=0)
    assert_allclose(theta_of(result.params), expected)


@both_models
@pytest.mark.parametrize("penalty", ["l2", "l1"])
def test_a_huge_lambda_leaves_only_theta0(family, g, y, penalty):
    weights, theta0 = dj.fit(family(**{penalty: 1e10}), X, y).params
    assert_allclose(weights, 0, atol=1e-7 if penalty == "l2" else 0)
    assert_allclose(g(theta0), y.mean(), rtol=1e-6)


def test_a_3_3_1_forward_pass_unit_by_unit():
    rng, (x1, x2, x3) = np.random.default_rng(0), X[0]
    first, second = rng.normal(size=(3, 4)), rng.normal(size=(1, 4))
    a1, a2, a3 = (expit(t0 + t1 * x1 + t2 * x2 + t3 * x3) for t0, t1, t2, t3 in first)
    h = expit(second[0, 0] + second[0, 1] * a1 + second[0, 2] * a2 + second[0, 3] * a3)
    assert_allclose(interpreted(Network(hidden=(3,)).forward)(from_bias_first([first, second]), X[:1]), [[h]])


def test_each_layer_has_its_own_shape_and_activation():
    model = Network(hidden=(5, 2, 6), activation=("tanh", "relu", "sigmoid"))
    params = jax.tree.map(lambda leaf: leaf + 0.1, model.init(X, np.arange(M) % 4))
    thetas, a = to_bias_first(params), X
    assert [theta.shape for theta in thetas] == [(5, 4), (2, 6), (6, 3), (4, 7)]  # s(l+1) x (s(l) + 1)
    for theta, g in zip(thetas, (np.tanh, lambda z: np.maximum(z, 0), expit, expit)):
        a = g(np.c_[np.ones(M), a] @ theta.T)
    assert_allclose(interpreted(model.forward)(params, X), a)
