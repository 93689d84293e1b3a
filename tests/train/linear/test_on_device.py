"""The solvers on JAX arrays, as on an accelerator."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import derivjax as dj
from derivjax.fused import rows
from derivjax.models import LinearRegression, LogisticRegression, SoftmaxRegression
from tests.train.linear.problems import data
from tests.train.shared import lowered_products

MODELS = [LinearRegression(l2=1.0), LogisticRegression(l1=3.0), SoftmaxRegression(l2=1.0)]


@pytest.mark.parametrize("model", MODELS)
def test_float32_on_a_device_gives_the_hosts_result_lowers_in_full_precision_and_compiles_once(model, monkeypatch):
    products, device_sum = {}, rows._device_sum

    def lower_and_run(term, size, sharding, *arrays):  # inside fit, so that its precision is in force
        if term not in products:
            products[term] = lowered_products(functools.partial(device_sum, term, size, sharding), *arrays)
        return device_sum(term, size, sharding, *arrays)

    X, y = data(type(model))
    X, y = (X + 100).astype(np.float32), y.astype(np.float32)
    on_host = dj.fit(model, X, y)
    monkeypatch.setattr(rows, "_is_on_one_cpu", lambda X: False)
    monkeypatch.setattr(rows.Rows, "to_host", lambda self: self if self.on_host else pytest.fail("left the device"))
    monkeypatch.setattr(rows, "_device_sum", lower_and_run)
    on_device = dj.fit(model, jnp.asarray(X), y)
    assert on_device.converged
    assert_allclose(on_device.params.weights, on_host.params.weights, atol=1e-5)
    assert sum(map(len, products.values())) >= 4
    compiled = device_sum._cache_size()
    dj.fit(jax.tree.map(lambda strength: 2 * strength, model), jnp.asarray(X[::-1] * 2), y[::-1])
    assert device_sum._cache_size() == compiled


def test_a_huge_value_in_float32_is_not_taken_for_separation(monkeypatch):
    X, y = data(LogisticRegression)
    X, y = X.astype(np.float32), y.astype(np.float32)
    X[y.argmax(), 0] = 1e8 * np.sign(dj.fit(LogisticRegression(), X, y).params.weights[0])
    on_host = dj.fit(LogisticRegression(), X, y)
    monkeypatch.setattr(rows, "_is_on_one_cpu", lambda X: False)
    on_device = dj.fit(LogisticRegression(), jnp.asarray(X), y)
    assert_allclose(on_device.params.weights, on_host.params.weights, atol=1e-5)
