"""A result predicts from rows on the host in NumPy, so that a new number of rows compiles nothing."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import derivjax as dj
from derivjax.models import GLM, LogisticRegression, Network, PoissonRegression, SoftmaxRegression
from derivjax.train import Result
from tests.train.shared import LABELS, THREE, X, compilations


def untrained(model, y):
    params = model.init(X, y)
    return Result(params, model, np.zeros(1), 1, True, n_features=3, classes=np.unique(y))


EXPONENTIAL = dj.Loss(lambda z, y: np.exp(z) - y * z, lambda z, y: np.exp(z) - y, lambda z, y: np.exp(z), jnp.exp)
CALLS = {
    "logistic": lambda: dj.fit(LogisticRegression(), X, LABELS).predict_proba,
    "softmax": lambda: dj.fit(SoftmaxRegression(), X, THREE).predict_proba,
    "Poisson": lambda: dj.fit(PoissonRegression(), X, THREE).predict,
    "own loss": lambda: dj.fit(GLM(loss=EXPONENTIAL), X, THREE, check=False).predict,
    "network": lambda: untrained(Network(hidden=4, output="softmax"), THREE).predict_proba,
}


@pytest.mark.parametrize("name", CALLS)
def test_it_agrees_with_jax_and_compiles_nothing_for_a_new_size(name):
    method = CALLS[name]()
    on_host = method(X)
    with compilations() as seen:
        assert_allclose(method(X[:37]), on_host[:37], rtol=1e-12)
    assert not seen
    assert_allclose(method(jnp.asarray(X)), on_host, rtol=1e-5)
