import jax
import jax.numpy as jnp
import numpy as np
import pytest

import derivjax as dj
from derivjax import timing
from derivjax.timing import Benchmark, Timing

rng = np.random.default_rng(0)
W, X = rng.normal(size=3), rng.normal(size=(7, 3))


@pytest.fixture(autouse=True)
def briefly(monkeypatch):
    monkeypatch.setattr(timing, "SECONDS", 0)


def loss(w, X):
    return jnp.sum(jnp.sin(X @ w))


def grad(w, X):
    return X.T @ jnp.cos(X @ w)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_both_are_measured_in_the_precision_of_the_data(dtype):
    traced = []

    def watched(w, X):
        traced.append((w.dtype, X.dtype))
        return grad(w, X)

    result = dj.benchmark(loss, watched, W.astype(dtype), X.astype(dtype))
    assert traced[-1] == (dtype, dtype)
    assert (result.dtype, result.report.verdict) == (dtype, "pass")
    assert result.difference < 100 * np.finfo(dtype).eps
    assert result.speedup == result.autodiff.warm / result.analytic.warm
    assert min(*result.analytic[::2], *result.autodiff[::2]) > 0
    assert jnp.ones(1).dtype == np.float32


def test_a_wrong_gradient_is_refused_even_if_it_is_right_at_the_example():
    wrong = lambda w, X: X.sum(axis=0)
    with pytest.raises(dj.DerivativeError):
        dj.benchmark(loss, wrong, np.zeros(3), X)
    unchecked = dj.benchmark(loss, wrong, W, X, check=False)
    assert unchecked.difference > 0.01
    assert "check_grad: not run" in str(unchecked)


def test_memory_shows_what_the_derivation_saves():
    pairs = lambda x: jnp.sum(jnp.sin(x[:, None] - x[None]) @ x)
    by_sums = lambda x: (
        jnp.cos(x) * (jnp.cos(x) @ x - jnp.cos(x).sum() * x + jnp.sin(x).sum())
        + jnp.sin(x) * (jnp.sin(x) @ x - jnp.sin(x).sum() * x - jnp.cos(x).sum())
    )
    result = dj.benchmark(pairs, by_sums, rng.normal(size=300), check=False)
    assert result.difference < 1e-12
    assert result.analytic.memory < 300 * 300 < result.autodiff.memory


def test_a_numpy_gradient_is_timed_as_it_is_and_cannot_change_the_arguments():
    def in_numpy(w, X):
        scratch = np.zeros(100_000)
        scratch[:3] = X.T @ np.cos(X @ w)
        w[:] = 0
        return scratch[:3].copy()

    w = W.copy()
    result = dj.benchmark(loss, in_numpy, w, X)
    assert result.analytic.compile is None
    assert 800_000 <= result.analytic.memory < 900_000
    assert result.difference < 1e-12
    assert (w == W).all()


def test_pytrees_argnums_and_arguments_that_are_no_arrays():
    def f(mode, params, *, power):
        return {"sum": jnp.sum}[mode](params["w"] ** power) * params["scale"]

    def df(mode, params, *, power):
        w = params["w"]
        return {"w": power * w ** (power - 1) * params["scale"], "scale": jnp.sum(w**power)}

    result = dj.benchmark(f, df, "sum", {"w": W, "scale": 2.0}, argnums=1, kwargs={"power": 3})
    assert result.difference < 1e-12


def test_a_function_that_closes_over_an_array_works_before_and_after():
    data = X.copy()
    f = jax.jit(lambda w: loss(w, data))
    before = f(W.copy())
    assert dj.benchmark(f, lambda w: grad(w, data), W, check=False).difference < 1e-12
    assert f(W.copy()) == before


def test_a_function_that_jax_cannot_differentiate():
    with pytest.raises(ValueError, match="no autodiff to compare with"):
        dj.benchmark(lambda w: np.sum(np.sin(w)), np.cos, W)


def test_an_error_in_the_gradient_is_passed_on():
    with pytest.raises(ZeroDivisionError):
        dj.benchmark(loss, lambda w, X: 1 / 0, W, X, check=False)


@pytest.mark.parametrize(
    ("warm", "outcome"), [(1e-3, "2.00x as fast"), (1.95e-3, "within noise"), (6e-3, "3.00x as slow")]
)
def test_the_table(warm, outcome):
    timings = Timing(warm, 1e-4, None, 999_900), Timing(2e-3, 1e-4, 0.25, 64)
    _, hand, autodiff, summary, _ = str(Benchmark(*timings, 0.0, np.dtype("float32"), "cpu", None)).splitlines()
    assert hand.split()[-3:] == ["-", "1", "MB"]
    assert autodiff.split()[1:] == ["2", "ms", "250", "ms", "64", "B"]
    assert outcome in summary
