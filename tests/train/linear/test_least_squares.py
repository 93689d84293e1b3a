from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import datasets, linear_model

import derivjax as dj
from derivjax.fused.rows import Rows
from derivjax.models import LinearRegression
from tests.train.linear.problems import data, violation


def theta(result):
    return np.append(result.params.bias, result.params.weights)


def rational_solution(X, y, weight, l2):
    """The normal equation, solved with no rounding at all."""
    exact = np.vectorize(Fraction, otypes=[object])
    A, weight = exact(np.column_stack([np.ones(len(X)), X])), exact(weight)
    M = np.column_stack([A.T * weight @ A + np.diag(exact(np.append(0, l2))), A.T * weight @ exact(y)])
    for i in range(len(M)):
        M[i] /= M[i, i]
        others = np.arange(len(M)) != i
        M[others] -= np.outer(M[others, i], M[i])
    return M[:, -1].astype(float)


@pytest.mark.parametrize("l2", [0, 3.0])
def test_agrees_with_scikit_learn(l2):
    X, y = datasets.load_diabetes(return_X_y=True, scaled=False)
    weight = np.arange(len(X)) % 3
    ours = dj.fit(LinearRegression(l2=l2), X, y, sample_weight=weight)
    theirs = linear_model.Ridge(alpha=l2, solver="svd").fit(X, y, sample_weight=weight)
    assert_allclose(theta(ours), np.append(theirs.intercept_, theirs.coef_), rtol=1e-9)
    assert_allclose(ours.losses, [(weight @ (ours.predict(X) - y) ** 2 + l2 * theirs.coef_ @ theirs.coef_) / 882])


def test_wampler1_is_solved_exactly():
    """Of NIST's Statistical Reference Datasets: y = 1 + x + ... + x⁵ at x = 0..20. Every certified value is 1."""
    X = np.arange(21.0)[:, None] ** np.arange(1, 6)
    assert theta(dj.fit(LinearRegression(), X, 1 + X.sum(axis=1))).tolist() == [1] * 6


@pytest.mark.parametrize("l2", [np.zeros(10), np.arange(10) * 1e-9])
def test_an_ill_conditioned_polynomial_is_solved_to_the_last_digits(l2):
    rng = np.random.default_rng(0)
    X, y, weight = rng.uniform(3, 9, (40, 1)) ** np.arange(1, 11), rng.normal(size=40), rng.random(40)
    result = dj.fit(LinearRegression(l2=l2), X, y, sample_weight=weight)
    assert_allclose(theta(result), rational_solution(X, y, weight, l2), rtol=1e-13)


@pytest.mark.parametrize(("gap", "precise"), [(1e-2, False), (1e-9, True)])
def test_only_an_ill_conditioned_problem_pays_for_qr(gap, precise, monkeypatch):
    fetched, to_host = [], Rows.to_host
    monkeypatch.setattr(Rows, "to_host", lambda rows: fetched.append(True) or to_host(rows))
    X, y = data(LinearRegression, 20_001)
    X[:, 3] = X[:, 0] + gap * X[:, 3]
    X = X * [1e-6, 1, 1e6, 1] + [0, 1e4, 0, 0]
    assert violation(dj.fit(LinearRegression(), X, y), X, y) < (1e-8 if precise else 1e-12)
    assert bool(fetched) == precise


@pytest.mark.parametrize("shape", [(4, 7), (5000, 7), (30, 400)])
@pytest.mark.parametrize("intercept", [True, False])
def test_a_singular_problem_gets_the_smallest_weights(shape, intercept):
    X, y = data(LinearRegression, *shape)
    X[:, 4], X[:, 5], X[:, 6] = X[:, 0] - 100 * X[:, 1], 0.1, 0
    X[1] = X[0]
    expected = np.linalg.pinv(X - X.mean(axis=0) * intercept, 1e-12) @ y
    assert_allclose(dj.fit(LinearRegression(intercept=intercept), X, y).params.weights, expected, atol=1e-10)


def test_duplicates_share_their_weight_beside_columns_of_other_scales():
    X, y = data(LinearRegression)
    X *= [1e9, 1e-9, 1, 1]
    w = dj.fit(LinearRegression(), X, y).params.weights
    shared = dj.fit(LinearRegression(), np.column_stack([X, X[:, 0]]), y).params.weights
    assert_allclose(shared, [w[0] / 2, *w[1:], w[0] / 2], rtol=1e-12)


def test_wide_ridge_with_some_weights_left_free():
    X, y = data(LinearRegression, 30, 400)
    l2 = np.append(np.zeros(3), np.linspace(1, 9, 397))
    assert violation(dj.fit(LinearRegression(l2=l2), X + 50, y), X + 50, y) < 1e-11


@pytest.mark.parametrize("scale", [1e-170, 1e170])
def test_squares_may_leave_the_range_of_floats(scale):
    X, y = data(LinearRegression, 2000)
    weights = [dj.fit(LinearRegression(), A, y).params.weights for A in (X, X * scale)]
    assert_allclose(weights[1] * scale, weights[0], rtol=1e-12)


def test_float32_is_right_to_its_last_digit_over_a_million_rows():
    X, y = (array.astype(np.float32) for array in data(LinearRegression, 1_000_000, 3))
    X += 100
    narrow, wide = (dj.fit(LinearRegression(), X, y, dtype=dtype).params.weights for dtype in (None, float))
    assert narrow.dtype == np.float32
    assert_allclose(narrow, wide, rtol=1e-7)


def test_columns_collinear_to_float32_rounding_are_collinear():
    X, y = (array.astype(np.float32) for array in data(LinearRegression, 5000))
    X[:, 3] = X[:, 0] + X[:, 1]
    assert abs(dj.fit(LinearRegression(), X + 10, y).params.weights).max() < 2


@pytest.mark.parametrize(("dtype", "heavy"), [(np.float32, 1e16), (np.float64, 1e20)])
def test_rows_of_huge_weight_leave_the_others_their_say(dtype, heavy):
    X, y = (array.astype(dtype) for array in data(LinearRegression, 40))
    weight = np.r_[heavy, heavy, np.ones(38)].astype(dtype)
    result = dj.fit(LinearRegression(), X, y, sample_weight=weight)
    exact = rational_solution(X.astype(float), y.astype(float), weight.astype(float), np.zeros(4))
    assert_allclose(theta(result), exact, rtol=1e-6)


@pytest.mark.parametrize("l1", [0, 0.1])
def test_rows_lost_in_rounding_are_reported_unless_they_do_not_matter(l1):
    X, y = data(LinearRegression)
    with pytest.warns(UserWarning, match="sample weights so large"):
        assert not dj.fit(LinearRegression(l1=l1), X, y, sample_weight=np.r_[1e40, 1e40, np.ones(298)]).converged
    assert dj.fit(LinearRegression(l1=l1), X, y, sample_weight=np.r_[np.ones(20), np.full(280, 1e-40)]).converged
