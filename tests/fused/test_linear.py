import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from derivjax.fused import linear
from derivjax.models import Affine, LinearRegression, LogisticRegression


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(linear, "_MOST_ROWS", 8)
    monkeypatch.setattr(linear, "_FEWEST_ROWS", 8)
    monkeypatch.setattr(linear, "_STRIPS", 4)
    monkeypatch.setattr(linear, "_STRIP_ROW_BYTES", [19 * 8])


def through(pull_back):
    def function(w, X, y):
        residual = lambda z, y, s: (jnp.tanh(z) * s * y.reshape(-1, *[1] * (w.ndim - 1)), z * z)
        return pull_back(residual, ((w, w[0]),), X, y, 0.5)

    return function


@pytest.mark.parametrize(("rows", "n", "outputs"), [(43, 19, ()), (47, 5, ()), (40, 19, (2,))])
def test_blocks_give_the_plain_result_under_every_transformation(small_blocks, rows, n, outputs):
    rng = np.random.default_rng(0)
    args = rng.normal(size=(n, *outputs)) / 4, rng.normal(size=(rows, n)), rng.normal(size=rows)

    def transformed(f, w, X, y):
        squares = lambda *args: sum(jnp.sum(part**2) for part in f(*args))
        batched = jax.vmap(f, (0, 0, None))(jnp.stack([w, -2 * w]), jnp.stack([X, X + 1]), y)
        return f(w, X, y), batched, jax.grad(squares, (0, 1, 2))(w, X, y)

    with jax.enable_x64(True):
        assert "scan" in str(jax.make_jaxpr(through(linear.pull_back))(*args))
        tuned, plain = (
            jax.jit(transformed, static_argnums=0)(through(f), *args)
            for f in (linear.pull_back, linear.plain_pull_back)
        )
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-11), tuned, plain)


def test_float32_stays_accurate_over_millions_of_rows():
    X = np.random.default_rng(0).random((3_000_001, 2), np.float32) + 1
    params, y = Affine(np.ones(2, np.float32), np.float32(0)), np.zeros(len(X), np.float32)
    exact = X.sum(axis=1, dtype=float) @ X / len(X)
    assert_allclose(LinearRegression().grad(params, X, y).weights, exact, rtol=2e-6)
    for loss in (LinearRegression().loss(params, X, y), LinearRegression().loss_and_grad(params, X, y)[0]):
        assert_allclose(loss, np.mean(X.sum(axis=1, dtype=float) ** 2) / 2, rtol=2e-6)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_accelerators_get_the_plain_products_at_the_precision_in_force(platform):
    shape = lambda *sizes: jax.ShapeDtypeStruct(sizes, jnp.float32)
    args = Affine(shape(32), shape()), shape(2**20, 32), shape(2**20)
    with jax.default_matmul_precision("highest"):
        text = jax.export.export(jax.jit(LogisticRegression().grad), platforms=[platform])(*args).mlir_module()
    products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    assert len(products) == 2
    assert all("HIGHEST" in line for line in products)
    assert "stablehlo.while" not in text
