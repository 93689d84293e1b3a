import inspect
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from scipy.special import expit

import derivjax as dj
from derivjax.check.diagnose import edges
from tests.check.helpers import A, X, failure, opaque, w, y

# An edit names a mistake too, and would hide a fault in the diagnosis from values, which is what these test.
pytestmark = pytest.mark.usefixtures("without_edits")


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return f"test_diagnosis.py:{first + next(i for i, line in enumerate(lines) if text in line)}"


def ridge(theta, X, y, lam):
    residual = X @ theta - y
    penalty = lam * jnp.sum(theta[1:] ** 2)
    return jnp.mean(residual**2) / 2 + penalty


def ridge_grad(data=1.0, penalty=1.0):
    return lambda t, X, y, lam: data * X.T @ (X @ t - y) / len(y) + penalty * 2 * lam * np.r_[0, t[1:]]


@pytest.mark.parametrize(
    "data, penalty, kind, factor, words",
    [
        (-1, -1, "sign", -1, "wrong sign"),
        (13, 13, "scale", 13, "13 = m, where m = len(y)"),
        (13 / 12, 13 / 12, "scale", 13 / 12, "m/(m - 1)"),
        (1, 1 / 26, "term", 1 / 26, "1/(2m), where m = len(y)"),
        (1, 1 / 0.7, "term", 1 / 0.7, "1/lam"),
        (1, 0, "term", 0, "missing"),
        (1, -1, "term", -1, "wrong sign"),
        (1, 1.2345, "term", 1.2345, "1.2345"),
    ],
)
def test_factors_are_explained(data, penalty, kind, factor, words):
    report = failure(ridge, ridge_grad(data, penalty), w, X, y, 0.7)
    assert report.mistake[:2] == (kind, pytest.approx(factor))
    assert words in str(report)
    assert "fresh points" in str(report)
    if kind == "term":
        assert report.mistake.source == line_of(ridge, "penalty =")
        assert "penalty = lam * jnp.sum" in str(report)


def test_two_mistakes_at_once_are_not_given_one_name():
    assert failure(ridge, ridge_grad(3, 0.2), w, X, y, 0.7).mistake.kind == "other"


def test_a_penalty_is_recognised_in_a_black_box():
    f = opaque(lambda t, X, y, lam: np.mean((X @ t - y) ** 2) / 2 + lam * np.sum(t[1:] ** 2))
    report = failure(f, ridge_grad(1, 0.5), w, X, y, 0.7)
    assert report.mistake.kind == "term"
    assert "true - yours = 0.7 * x" in str(report)


def network(layers, X):
    for W, b in layers:
        z = X @ W + b[None]
        X = jnp.tanh(z)
    return jnp.sum(X)


def network_grad(slope=lambda a: 1 - a**2, bias=np.sum, turn=lambda W: W):
    def grad(layers, X):
        activations, out = [X], []
        for W, b in layers:
            activations.append(np.tanh(activations[-1] @ W + b))
        delta = np.ones_like(activations[-1])
        for i in reversed(range(len(layers))):
            delta = delta * slope(activations[i + 1])
            out.insert(0, (turn(activations[i].T @ delta), bias(delta, 0)))
            delta = delta @ layers[i][0].T
        return out

    return grad


LAYERS = [(A / 2, np.zeros(4)), (A.T / 2, np.zeros(4))]


def test_a_slope_missing_from_every_layer():
    mistake = failure(network, network_grad(slope=lambda a: 1), LAYERS, X).mistake
    assert (mistake.kind, mistake.source) == ("chain_factor", line_of(network, "tanh"))


def test_leaves_are_named():
    mistake = failure(network, network_grad(bias=np.mean), LAYERS[:1], X).mistake
    assert mistake[:3] == ("scale", pytest.approx(1 / 13), "[0][1]")
    assert failure(network, network_grad(turn=np.transpose), LAYERS, X).mistake[:3] == ("transpose", None, "[0][0]")
    assert failure(network, network_grad(slope=lambda a: a * (1 - a)), LAYERS, X).mistake.kind == "other"


def test_a_sigmoid_written_out_is_one_chain_factor():
    f = lambda w, X: jnp.sum(1 / (1 + jnp.exp(-X @ w))) ** 2
    assert failure(f, lambda w, X: 2 * expit(X @ w).sum() * X.sum(0), w, X).mistake.kind == "chain_factor"


def test_an_inner_constant_is_a_chain_factor():
    f = lambda x: jnp.sum(jnp.sin(3 * x) + x**2)
    assert failure(f, lambda x: np.cos(3 * x) + 2 * x, w).mistake.kind == "chain_factor"


def test_a_term_with_no_effect_is_not_blamed_for_its_neighbour():
    def f(x, lam):
        total = jnp.sum(x**4)
        total += lam * jnp.sum(x**2)
        return total + jnp.sum(jnp.sin(x))

    assert failure(f, lambda x, lam: 2 * lam * x + np.cos(x), w, 0.0).mistake.source == line_of(f, "x**4")


def recurrent_scan(W, inputs):
    return jnp.sum(lax.scan(lambda h, u: (jnp.tanh(W @ h + u),) * 2, jnp.zeros(4), inputs)[1])


def recurrent_loop(W, inputs):
    h, total = jnp.zeros(4), 0
    for u in inputs:
        h = jnp.tanh(W @ h + u)
        total += jnp.sum(h)
    return total


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("f", [jax.jit(recurrent_scan), recurrent_loop])
def test_a_path_through_time_is_missed(f, seed):
    def truncated(W, inputs):
        h, G = np.zeros(4), np.zeros((4, 4))
        for u in inputs:
            h, before = np.tanh(W @ h + u), h
            G += np.outer(1 - h**2, before)
        return G

    mistake = failure(f, truncated, A / 3, X[:5], seed=seed).mistake
    assert mistake[:2] == ("term", 0)
    assert mistake.source in (line_of(recurrent_scan, "tanh"), line_of(recurrent_loop, "tanh"))


@pytest.mark.parametrize(
    "grad, kind, words",
    [
        (lambda W, X: X.T @ np.ones((13, 2)) @ np.ones((2, 5)), "shape", "has shape (4, 5), where (4, 2) is expected"),
        (lambda W, X: np.ones((2, 13)) @ X, "transpose", "Transposed, the two agree"),
        (lambda W, X: X[:, :, None] * np.ones(2), "shape", "Summed over axis 0, the two agree"),
        (lambda W, X: {"W": W}, "shape", "is a dict"),
    ],
)
def test_shapes(grad, kind, words):
    report = failure(lambda W, X: jnp.sum(X @ W), grad, A[:, :2], X)
    assert report.mistake.kind == kind
    assert words in str(report)


def test_a_missing_leaf_is_named():
    report = failure(lambda p: p["a"] * p["b"], lambda p: {"a": p["b"]}, {"a": 1.0, "b": 2.0})
    assert report.mistake[:3] == ("shape", None, "['b']")


@pytest.mark.parametrize("wrap", [lambda f: f, opaque])
def test_a_wrong_row(wrap):
    wrong = lambda E: 2 * E + 1.0 * (np.arange(13) == 5)[:, None]
    report = failure(wrap(lambda E: (E**2).sum()), wrong, X)
    assert report.mistake.kind == "entries"
    assert "[5, :] of" in str(report)


def test_a_region_is_described():
    report = failure(lambda x: jnp.sum(jax.nn.elu(x, 0.5)), lambda x: np.exp(np.minimum(x, 0)), abs(w))
    assert report.mistake.kind == "region"
    assert "right for x down to" in str(report)


def test_nan_at_an_ordinary_point():
    report = failure(lambda x: jnp.sum(jnp.abs(x) ** 2.5), lambda x: 2.5 * x**1.5, abs(w))
    assert report.mistake.kind == "nonfinite"
    assert (report.counterexample[0] < 0).any() and "yours nan\n" in str(report)


def test_saturation_elsewhere_does_not_excuse_a_nan():
    f = lambda x: jnp.sum(jnp.tanh(100 * x) + jnp.sqrt((x + 0.3) ** 2))
    grad = lambda x: 100 * np.cosh(np.clip(100 * x, -99, 99)) ** -2 + np.sqrt(x + 0.3) ** 2 / abs(x + 0.3)
    assert failure(f, grad, np.full(3, 0.1, np.float32)).mistake.kind == "nonfinite"


def test_a_conjugate_is_named():
    assert "conjugate" in str(failure(lambda z: jnp.sum(abs(z) ** 2), lambda z: 2 * z, w + 2j))


def test_the_counterexample_is_simple_and_replays():
    first, again, other = (failure(ridge, ridge_grad(1, 0), w, X, y, 0.7, seed=seed) for seed in (5, 5, 6))
    assert str(first) == str(again) != str(other)
    assert "seed=5" in str(first)
    theta, *rest = first.counterexample
    assert sorted(abs(theta)) == [0, 0, 0, 1]
    assert all(np.array_equal(a, b) for a, b in zip(rest, (X, y, 0.7)))


def test_a_program_beyond_the_budget_gets_a_verdict_with_less_detail(monkeypatch):
    monkeypatch.setattr(edges, "MOST_EQUATIONS", 3)
    assert "not searched term by term" in str(failure(network, network_grad(slope=lambda a: 1), LAYERS, X))


@pytest.mark.parametrize(
    "vjp, words",
    [
        (lambda x, v: np.cos(x), "ignores v: it is the same for any"),
        (lambda x, v: v * v * np.cos(x), "uses v twice"),
        (lambda x, v: v * np.cos(x) + x, "has a term that ignores v"),
    ],
)
def test_slips_with_the_cotangent(vjp, words):
    report = failure(opaque(np.sin), vjp, w, check=dj.check_vjp)
    assert report.mistake.kind == "cotangent" and words in str(report)


@pytest.mark.parametrize("b", [A[0], A])
def test_swapped_results(b):
    report = failure(
        lambda a, b: jnp.sum(jnp.sin(a)) + jnp.sum(b**2), lambda a, b: (2 * b, np.cos(a)), w, b, argnums=(0, 1)
    )
    assert report.mistake.kind == "swapped" and "for a and b are in each other's place" in str(report)
    assert np.allclose(report.yours[0], 2 * report.counterexample[1])
    assert np.allclose(report.true[1], 2 * report.counterexample[1])


def test_a_derivative_by_a_scale_and_not_by_its_logarithm():
    f = lambda log_scale: np.sum(np.sin(np.exp(np.asarray(log_scale))))
    report = failure(f, lambda t: np.cos(np.exp(t)), w)
    assert report.mistake.kind == "chain_factor" and "by exp(log_scale), and not by log_scale" in str(report)
    assert "by log(" in str(failure(opaque(lambda s: np.sum(np.sin(s))), lambda s: s * np.cos(s), w))


@pytest.mark.parametrize("wrap", [lambda f: f, opaque])
def test_slices_and_a_row_for_each_array(wrap):
    def grad(p):
        dE = 2 * p["E"]
        dE[1::2, 2:] = 7
        return {"E": dE, "b": 3 * p["b"] ** 2}

    report = failure(wrap(lambda p: (p["E"] ** 2).sum() + (p["b"] ** 3).sum()), grad, {"E": X, "b": w})
    assert "Wrong in [1::2, 2:] of " in str(report)
    assert re.search(r"\['E'\]  wrong in \[1::2, 2:\]\n.*\['b'\]  agrees\n", str(report))
    assert np.allclose(report.true["E"], 2 * report.counterexample[0]["E"], atol=1e-6)


def test_the_two_derivatives_of_complex_arguments():
    report = failure(lambda z: jnp.sum(abs(z) ** 2), lambda z: 2 * z, w + 2j)
    assert np.allclose(report.yours, 2 * report.counterexample[0]) and np.allclose(report.true, report.yours.conj())


@pytest.mark.parametrize(
    "shape, factor, order, words",
    [
        ((3,), 2 / 3, 7, "factor of 0.666667 = 2/3."),
        ((2, 5, 8), 0.1, 7, "factor of 0.1."),
        ((7,), 1 / 10, 5, "of 0.1."),
    ],
)
def test_a_coincidence_is_not_given_as_the_cause(shape, factor, order, words):
    f = lambda x, order: jnp.sum(jnp.sin(x)) + order
    assert words in str(failure(f, lambda x, order: factor * np.cos(x), np.ones(shape), order))


@pytest.mark.parametrize("seed", range(3))
def test_a_wrong_branch_is_no_missing_term(seed):
    f = lambda x: 2 * min(max(float(x), -1e-3), 1e-3)
    assert failure(f, lambda x: 2.0 if abs(x) <= 1e-3 else 0.4, 0.7, seed=seed).mistake.kind in ("region", "other")


def test_wrong_entries_that_the_first_sample_of_a_black_box_missed():
    def f(p):
        return np.sum(np.sin(p["W"])) + p["s"] ** 2

    def grad(p):
        dW = np.cos(p["W"])
        dW[3, 4] = 0
        return {"W": dW, "s": p["s"]}

    report = failure(f, grad, {"W": np.linspace(-1, 1, 72).reshape(8, 9), "s": 0.7})
    assert report.mistake.kind == "entries" and "entry [3, 4]" in str(report)
