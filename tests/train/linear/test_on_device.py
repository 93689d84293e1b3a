"""The solvers on JAX arrays, as on an accelerator."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import derivjax as dj
from derivjax.fused import rows
from derivjax.models import LinearRegression, LogisticRegression, SoftmaxRegression
from tests.train.linear.problems import data

MODELS = [LinearRegression(l2=1.0), LogisticRegression(l1=3.0), SoftmaxRegression(l2=1.0)]


@pytest.fixture
def calls(monkeypatch):
    """Keeps arrays in JAX although they are on a CPU, and lists the arguments of each compiled sum over them."""
    seen, device_sum = [], rows._device_sum
    monkeypatch.setattr(rows, "_is_on_one_cpu", lambda X: False)
    monkeypatch.setattr(rows.Rows, "to_host", lambda self: self if self.on_host else pytest.fail("left the device"))
    monkeypatch.setattr(rows, "_device_sum", lambda *args: seen.append(args) or device_sum(*args))
    return seen, device_sum


def fit_in_jax(model, X, y):
    return dj.fit(model, jnp.asarray(X), y.astype(np.float32))


@pytest.mark.parametrize("model", MODELS)
def test_float32_on_a_device_gives_the_hosts_result_and_compiles_once(model, calls):
    (_, device_sum), (X, y) = calls, data(type(model))
    X = (X + 100).astype(np.float32)
    on_device, on_host = fit_in_jax(model, X, y), dj.fit(model, X, y, dtype=np.float32)
    assert on_device.converged
    assert_allclose(on_device.params.weights, on_host.params.weights, atol=1e-5)
    compiled = device_sum._cache_size()
    fit_in_jax(jax.tree.map(lambda strength: 2 * strength, model), X[::-1] * 2, y[::-1])
    assert device_sum._cache_size() == compiled


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_every_pass_lowers_for_accelerators_with_float32_products(model, platform, calls, monkeypatch):
    texts, (_, device_sum), spy = {}, calls, rows._device_sum

    def lower(term, *args):  # inside fit, so that its precision is in force
        if term not in texts:
            texts[term] = jax.export.export(device_sum, platforms=[platform])(term, *args).mlir_module()
        return spy(term, *args)

    monkeypatch.setattr(rows, "_device_sum", lower)
    fit_in_jax(model, *data(type(model)))
    text = "\n".join(texts.values())
    products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    assert len(products) >= 4
    assert all("HIGHEST" in line for line in products)
    assert "f64" not in text
