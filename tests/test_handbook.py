"""Each page of the handbook proves that its final formula is the gradient of its cost. Here both meet the code."""

import functools
import itertools
from pathlib import Path

import jax
import numpy as np
import pytest

import derivjax as dj
from derivjax.check import interpreted
from derivjax.cli import HANDBOOK
from derivjax.models import gates

rng = np.random.default_rng(0)
X, y, w, b = rng.normal(size=(7, 3)), rng.normal(size=7), rng.normal(size=3), np.float64(0.3)
labels, a = np.array([0, 1, 1, 0, 1, 0, 0]), rng.uniform(0, 1, 7)
KERNEL = dj.kernels.Gaussian(sigma=1.3)
GRAM = np.exp(-((X[:, None] - X[None]) ** 2).sum(-1) / (2 * 1.3**2))


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


@functools.cache
def page(name):
    return {key: interpreted(f) for key, f in dj.load_notes(HANDBOOK / f"{name}.md").functions.items()}


def assert_same(written, coded):
    jax.tree.map(
        functools.partial(np.testing.assert_allclose, rtol=1e-9), jax.tree.leaves(written), jax.tree.leaves(coded)
    )


def assert_matches(model, params, X, y, cost, gradient):
    assert_same([cost, gradient], [interpreted(method)(params, X, y) for method in (model.loss, model.grad)])


def test_the_index_lists_every_page():
    index = (HANDBOOK / "README.md").read_text(encoding="utf-8")
    assert [path.name for path in HANDBOOK.glob("*.md") if f"({path.name})" not in index] == ["README.md"]


def test_linear_regression():
    f, theta, with_ones = page("linear_regression"), np.r_[b, w], np.c_[np.ones(7), X]
    g = f["g"](X=with_ones, theta=theta, y=y)
    assert_matches(dj.models.LinearRegression(), dj.Affine(w, b), X, y, f["J"](theta, x=with_ones, y=y), (g[1:], g[0]))
    fitted = dj.fit(dj.models.LinearRegression(), X, y).params
    assert_same(f["theta_hat"](X=with_ones, y=y), np.r_[fitted.bias, fitted.weights])


def test_the_table_of_houses_has_rank_four():
    lines = (HANDBOOK / "linear_regression.md").read_text(encoding="utf-8").split("\n")
    table = np.array([line.strip("| ").split("|") for line in lines if line.startswith("| 1 ")], float)
    assert (table[:, :-1].shape, np.linalg.matrix_rank(table[:, :-1])) == ((4, 5), 4)


@pytest.mark.parametrize("name", ["Logistic", "Poisson"])
def test_logistic_and_poisson_regression(name):
    f, model, at = (
        page(f"{name.lower()}_regression"),
        getattr(dj.models, f"{name}Regression")(l2=0.7),
        dict(X=X, w=w, b=b),
    )
    gradient = f["g_w"](**at, y=labels, lambda_=0.7), f["g_b"](**at, y=labels)
    assert_matches(model, dj.Affine(w, b), X, labels, f["J"](w, b, X=X, y=labels, lambda_=0.7), gradient)
    assert_same(f["H"](**at, lambda_=0.7), interpreted(model.hessian)(dj.Affine(w, b), X, labels).weights.weights)


def test_softmax_regression():
    f, params = page("softmax_regression"), dj.Affine(rng.normal(size=(3, 4)), rng.normal(size=4))
    rows = [dict(W=params.weights, b=params.bias, x=x, y=np.eye(4)[label]) for x, label in zip(X, labels)]
    cost, *gradient = (np.mean([f[name](**row) for row in rows], 0) for name in ("ell", "g_W", "g_b"))
    assert_matches(dj.models.SoftmaxRegression(), params, X, labels, cost, gradient)


def test_regularisation():
    f, sparse, strengths = page("regularisation"), w * [1, 0, 1], dict(lambda_=0.7, mu=0.4)
    gradient = f["g_w"](X=X, y=y, w=sparse, b=b, **strengths), f["g_b"](X=X, y=y, w=sparse, b=b)
    cost = f["J"](sparse, b, X=X, y=y, **strengths)
    assert_matches(dj.models.LinearRegression(l2=0.7, l1=0.4), dj.Affine(sparse, b), X, y, cost, gradient)


def test_networks():
    f, target = page("networks"), np.array([1.0, 0.0])
    params = tuple(
        dj.Affine(rng.normal(size=shape), rng.normal(size=shape[1])) for shape in itertools.pairwise((3, 5, 4, 2))
    )
    at = {f"{letter}{l}": part for l, layer in enumerate(params, 1) for letter, part in zip("Wb", layer)}
    at |= dict(x=X[0], y=target)
    gradient = [(f[f"G{l}"](**at, lambda_=0.7), f[f"delta{l}"](**at)) for l in (1, 2, 3)]
    model = dj.models.Network(hidden=(5, 4), activation="tanh", l2=0.7)
    assert_matches(model, params, X[:1], target[None], f["J"](**at, lambda_=0.7), gradient)


@pytest.mark.parametrize("name", ["AND", "OR", "NOR", "NOT", "XNOR", "XOR"])
def test_gates(name):
    inputs = list(itertools.product((0.0, 1.0), repeat=1 if name == "NOT" else 2))
    assert [page("networks")[name](*row) for row in inputs] == list(getattr(gates, name)(inputs))


def test_kernels():
    f, u, v, polynomial = page("kernels"), X[0], X[1], dj.kernels.Polynomial(degree=3, offset=0.8)
    notes = dj.load_notes(HANDBOOK / "kernels.md").functions  # the degree is a size, and cannot be traced
    assert_same(notes["P"](u, v, d=3, R=0.8), polynomial(X[:1], X[1:2])[0, 0])
    assert_same(notes["g_P"](a=u, b=v, d=3, R=0.8), polynomial.grad(X[:1], X[1:2]).A[0])
    by_settings, by_a, _ = KERNEL.grad(X[:1], X[1:2])
    assert_same(f["G"](u, v, sigma=1.3), GRAM[0, 1])
    assert_same([f[name](a=u, b=v, sigma=1.3) for name in ("g_G", "g_sigma")], [by_a[0], by_settings])


def test_kernel_machines():
    f, at = page("kernel_machines"), dict(K=GRAM, lambda_=0.7)
    ridge = dj.models.KernelRidge(kernel=KERNEL, l2=0.7).bind(X)
    assert_matches(ridge, dj.Affine(a, 0.0), X, y, f["R"](a, y=y, **at), (f["g_R"](a=a, y=y, **at), 0.0))
    logistic = dj.models.KernelLogisticRegression(kernel=KERNEL, l2=0.7).bind(X)
    gradient = f["g_a"](a=a, b=b, t=labels, **at), f["g_b"](a=a, b=b, t=labels, K=GRAM)
    assert_matches(logistic, dj.Affine(a, b), X, labels, f["J"](a, b, t=labels, **at), gradient)


def test_svm():
    f, model, data = page("svm"), dj.models.SVM(kernel=dj.kernels.Linear(), C=0.7).bind(X), dict(x=X, y=2 * labels - 1)
    params = dj.Affine(a - 0.5, b)
    primal = X.T @ params.weights  # the model keeps the coefficients of w over the examples
    assert_same(f["J"](primal, b, C=0.7, **data), model.loss(params, X, labels))
    assert_same(X @ f["g_w"](w=primal, b=b, C=0.7, **data), model.grad(params, X, labels).weights)
    assert_same(f["D"](a, **data), interpreted(model.dual_loss)(a, X, labels))
    assert_same(f["d"](alpha=a, **data), interpreted(model.dual_grad)(a, X, labels))


def test_the_note_of_slips_has_no_claim_that_passes():
    report = dj.check_notes(Path(__file__).parents[1] / "examples" / "slips.md", raise_exception=False)
    assert [claim.verdict for claim in report.claims] == [*["fail"] * 5, "unchecked", "fail", "fail"]
    assert "multiplied by 2 m" in report.claims[0].message
