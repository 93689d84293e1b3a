import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from derivjax.check import interpreted
from derivjax.models import Affine, LinearRegression
from derivjax.train.moments import moments_of
from derivjax.train.problem import Problem
from tests.train.linear.problems import data


def summary_of(model, X, y, weight=None):
    m = len(X) if weight is None else weight.sum()
    return moments_of(Problem(model, X, y, weight, m, None, None, None, "analytic", 0, print))


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("offset", [0, 1e4])
def test_it_has_the_models_loss_and_gradient(intercept, offset):
    X, y = data(LinearRegression, 301, 6)
    X[:, 4], X[:, 5] = X[:, 0], 0
    X, weight = X + offset, np.arange(301.0) % 3
    model = LinearRegression(l2=np.arange(6), l1=0.5, intercept=intercept)
    moments = summary_of(model, X, y, weight)
    for params in (model.init(X, y), Affine(np.cos(np.arange(6)), np.array(2.0))):
        with jax.enable_x64(True):
            loss, grad = (interpreted(method)(params, X, y, weight) for method in (model.loss, model.grad))
        assert_allclose(moments.loss(params), loss, rtol=1e-10)
        assert_allclose(np.append(*moments.grad(params)), np.append(*grad), rtol=1e-9, atol=1e-12)


def test_a_small_loss_keeps_its_digits():
    X, noise = data(LinearRegression)
    params = Affine(np.array([1e3, -2e3, 0, 1]), np.array(5e3))
    moments = summary_of(LinearRegression(), X, X @ params.weights + params.bias + 1e-5 * noise)
    assert_allclose(moments.loss(params), np.mean((1e-5 * noise) ** 2) / 2, rtol=1e-6)
