import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn import datasets, linear_model

import derivjax as dj
from derivjax.models import LinearRegression, LogisticRegression
from tests.train.linear.problems import FAMILIES, data, violation


@pytest.mark.parametrize("l2", [0, 0.2])
def test_the_elastic_net_agrees_with_scikit_learn(l2):
    X, y = datasets.load_diabetes(return_X_y=True)
    ours = dj.fit(LinearRegression(l1=100, l2=l2), X, y).params.weights
    theirs = linear_model.ElasticNet((100 + l2) / len(X), l1_ratio=100 / (100 + l2), tol=1e-13).fit(X, y).coef_
    assert 0 < np.count_nonzero(ours) < 10
    assert_allclose(ours, theirs, rtol=1e-8, atol=0)


def test_sparse_logistic_regression_agrees_with_scikit_learn():
    X, y = datasets.load_breast_cancer(return_X_y=True)
    X = (X - X.mean(axis=0)) / X.std(axis=0) / 20
    ours = dj.fit(LogisticRegression(l1=1.0), X, y).params.weights
    theirs = linear_model.LogisticRegression(l1_ratio=1, solver="saga", tol=1e-8, max_iter=20_000, random_state=0)
    assert_allclose(ours, theirs.fit(X, y).coef_[0], rtol=1e-3, atol=0)


@pytest.mark.parametrize("family", FAMILIES)
@given(
    seed=st.integers(0, 2**32),
    shape=st.sampled_from([(200, 8), (25, 30), (30, 300)]),
    l1=st.sampled_from([0.01, 1.0, 8.0]),
    l2=st.sampled_from([0, 0.5]),
    intercept=st.booleans(),
)
def test_the_solution_is_optimal(family, seed, shape, l1, l2, intercept):
    rng = np.random.default_rng(seed)
    X, y = data(family, *shape)
    X[:, 4], X[:, 5], X[:, 6] = X[:, 0], 7, X[:, 1] + 1e-3 * X[:, 6]
    X, weight = X * 10 ** rng.uniform(-1, 2, shape[1]), rng.uniform(0.1, 2, shape[0])
    model = family(l1=l1 * rng.uniform(0.5, 2, shape[1]), l2=l2, intercept=intercept)
    result = dj.fit(model, X, y, sample_weight=weight)
    assert result.converged
    assert violation(result, X, y, weight) < 1e-8


@pytest.mark.parametrize("family", FAMILIES)
def test_a_huge_penalty_leaves_only_the_weights_it_spares(family):
    X, y = data(family)
    result = dj.fit(family(l1=[1e9, 0, 1e9, 1e9]), X, y)
    assert result.params.weights.reshape(4, -1).any(axis=1).tolist() == [False, True, False, False]
    assert violation(result, X, y) < 1e-10
