import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator
from scipy.spatial.transform import Rotation
from scipy.special import expit

import derivjax as dj
from derivjax.check.problem import problem
from tests.check.helpers import A, X, failure, opaque, w, y
from tests.memory import peak_below

pytestmark = pytest.mark.usefixtures("without_edits")  # which have their own tests

S, UNIT, Q = A + A.T, w / np.linalg.norm(w), np.linalg.qr(X[:4, :2])[0]
BOTH = pytest.mark.parametrize("wrap", [lambda f: f, opaque], ids=["traced", "black box"])
hat = lambda v: np.cross(np.eye(3), v)


@BOTH
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_sphere(wrap, dtype):
    f, x = wrap(lambda x: x @ S @ x), UNIT.astype(dtype)
    assert dj.check_grad(f, lambda x: 2 * (S @ x - (x @ S @ x) * x), x, domain=dj.domains.sphere)
    assert failure(f, lambda x: S @ x, x, domain=dj.domains.sphere).mistake[:2] == ("scale", 0.5)


def test_points_cover_the_sphere_and_never_leave_it():
    seen, pole = [], np.eye(3)[2]
    f = opaque(lambda x: seen.append(x) or abs(x[2]) ** 3)
    assert dj.check_jvp(f, lambda x, v: 3 * x[2] * abs(x[2]) * v[2] + x @ v, pole, domain=dj.domains.sphere)
    assert failure(f, lambda x: 3 * x[2] ** 2 * pole, pole, domain=dj.domains.sphere).counterexample[0][2] < 0
    assert np.allclose(np.linalg.norm(seen, axis=1), 1, atol=1e-14)


@BOTH
def test_orthonormal_columns_as_one_leaf(wrap):
    f = wrap(lambda p: (p["Q"] * (A @ p["Q"] * np.array([[1.0, 3]]))).sum() * p["c"])
    euclidean = lambda Q: S @ Q * [1, 3]

    def grad(project):
        return lambda p: {"Q": p["c"] * project(p["Q"], euclidean(p["Q"])), "c": np.sum(p["Q"] * euclidean(p["Q"])) / 2}

    example, domain = {"Q": Q, "c": 0.5}, {"Q": dj.domains.stiefel, "c": None}
    right = grad(lambda Q, G: G - Q @ (Q.T @ G + G.T @ Q) / 2)
    assert dj.check_grad(f, right, example, domain=domain)
    assert failure(f, grad(lambda Q, G: G - Q @ Q.T @ G), example, domain=domain).mistake.path == "['Q']"
    assert failure(f, right, example).holds_on == domain


def test_the_shape_of_the_example_is_offered_only_where_it_helps():
    f = lambda x: x @ S @ x
    assert failure(f, lambda x: 2 * (S @ x - f(x) * x), UNIT).holds_on is dj.domains.sphere
    assert failure(lambda B: jnp.sum(B * A), lambda B: A.T, S).holds_on is dj.domains.symmetric
    assert failure(f, lambda x: S @ x, UNIT).holds_on is None
    assert failure(lambda x: x @ x, lambda x: 3 * x, UNIT).holds_on is None


def test_a_chart_for_an_object_beside_a_free_argument():
    chart = dj.domains.chart(lambda turn, step: turn * Rotation.from_rotvec(step), 3)
    f, options = lambda turn, p: turn.apply(p), {"argnums": (0, 1), "domain": (chart, None)}
    right = lambda turn, p: (-turn.as_matrix() @ hat(p), turn.as_matrix())
    assert dj.check_jacobian(f, right, Rotation.identity(), w[:3], **options)
    on_the_left = lambda turn, p: (-hat(turn.apply(p)), turn.as_matrix())
    report = failure(f, on_the_left, Rotation.identity(), w[:3], check=dj.check_jacobian, **options)
    assert not np.allclose(on_the_left(*report.counterexample)[0], right(*report.counterexample)[0])
    assert np.allclose(report.true[0], right(*report.counterexample)[0], atol=1e-6)


def test_a_hessian_in_a_chart_and_a_retraction_of_short_reach():
    turn = lambda z, t: z @ np.array([[np.cos(t[0]), np.sin(t[0])], [-np.sin(t[0]), np.cos(t[0])]])
    assert dj.check_hessian(lambda z: z[0], lambda z: [[-z[0]]], [1.0, 0], domain=dj.domains.chart(turn, 1))
    nudge = dj.domains.chart(lambda z, t: (z + t * [-z[1], z[0]]) / np.hypot(1, t), 1)
    assert failure(lambda z: z[1], lambda z: [abs(z[0])], np.array([1.0, 0]), domain=nudge).counterexample[0][0] < 0


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda: dj.check_grad(np.sum, np.ones_like, w, domain=dj.domains.sphere), "has length"),
        (lambda: dj.check_grad(np.sum, np.ones_like, A, domain=dj.domains.stiefel), "from the identity"),
        (lambda: dj.check_hessian(np.sum, np.diag, UNIT, domain=dj.domains.sphere), "depends on the retraction"),
        (lambda: dj.check_op(jnp.sin, w, domain=dj.domains.chart(np.add, 4)), "a chart serves only"),
        (lambda: dj.domains.positive & dj.domains.chart(np.add, 4), "cannot be combined"),
        (lambda: dj.check_grad(lambda x: x - x.mean(), np.ones_like, w, elementwise=True), "f is not elementwise"),
        (lambda: dj.check_grad(np.sin, np.cumsum, w, elementwise=True), "cumsum is not elementwise"),
        (lambda: dj.check_grad(np.sum, np.ones_like, w, elementwise=True), "must return the shape of its input"),
        (lambda: dj.check_jacobian(jnp.sin, lambda x: jnp.diag(jnp.cos(x)), np.ones(10**5)), "check_jvp or check_vjp"),
        (lambda: dj.check_hessian(lambda x: x @ x, lambda x: 2 * np.eye(len(x)), np.ones(10**6)), "check_hvp"),
    ],
)
def test_what_is_refused(call, words):
    with pytest.raises(ValueError, match=words):
        call()


def chain(x):
    return np.sin(np.asarray(x)) + np.r_[x[1:], 0] ** 2


def chain_jacobian(x):
    return sp.diags([np.cos(x), 2 * x[1:]], [0, 1], format="csr")


@pytest.mark.parametrize("n", [9, 700])
def test_an_entry_outside_the_pattern(n):
    calls = []
    f = lambda x: calls.append(1) or chain(x) + (np.arange(n) == 7) * x[2]
    report = failure(f, chain_jacobian, np.ones(n), check=dj.check_jacobian, points=6)
    assert "Entry [7, 2] lies outside the pattern" in str(report) and len(report.counterexample) == 1
    assert len(calls) < 3000
    assert dj.check_jacobian(chain, chain_jacobian, np.ones(n), points=6)


def test_a_wrong_entry_of_a_sparse_hessian():
    n = 400
    f = lambda x: jnp.sum(jnp.sin(x)) + x[1:] @ x[:-1]
    hess = lambda c: lambda x: sp.diags([np.ones(n - 1), -np.sin(x), 1 + c * (np.arange(n - 1) == 123)], [-1, 0, 1])
    assert dj.check_hessian(f, hess(0.0), np.ones(n), points=6)
    text = str(failure(f, hess(0.5), np.ones(n), check=dj.check_hessian, points=6))
    assert "Entry [123, 124] of the matrix is 1.5, and should be 1." in text and "pattern" not in text


def test_both_directions_of_an_operator():
    def jac(back):
        return lambda x: LinearOperator(
            (13, 4), lambda v: X @ (np.cos(x) * v), back and (lambda u: back(x, u)), dtype=float
        )

    f, slip = lambda x: X @ np.sin(np.asarray(x)), X + (np.arange(13) == 5)[:, None] * (np.arange(4) == 2)
    assert "rmatvec" not in str(dj.check_jacobian(f, jac(None), w))
    assert "rmatvec" in str(dj.check_jacobian(f, jac(lambda x, u: np.cos(x) * (u @ X)), w))
    text = str(failure(f, jac(lambda x, u: np.cos(x) * (u @ slip)), w, check=dj.check_jacobian))
    assert "Entry [5, 2] of the matrix" in text and "not each other's transpose" in text


@BOTH
def test_elementwise(wrap):
    x, f = np.array([[0.2, 3], [1e-3, 40]]), wrap(lambda x: (jnp if isinstance(x, jax.Array) else np).log(x))
    assert dj.check_grad(f, np.reciprocal, x, elementwise=True)
    huber = wrap(lambda r: (abs(r) < 2) * r**2 / 2 + (abs(r) >= 2) * (2 * abs(r) - 2))
    assert dj.check_grad(huber, lambda r: np.clip(r, -2, 2), w, elementwise=True)
    assert failure(huber, lambda r: r, w / 9, elementwise=True).mistake.kind == "region"


def test_an_entry_outside_the_domain_spoils_no_other():
    f = lambda x: np.sqrt(4 - np.asarray(x) ** 2)
    assert (
        failure(f, lambda x: -np.minimum(x, 1.5) / f(x), np.full(300, 0.1), elementwise=True).mistake.kind == "region"
    )


def test_a_function_that_returns_its_hessian_too():
    both = lambda c: lambda x: (np.sum(np.asarray(x) ** 3), c * np.diag(x))
    assert dj.check_hessian(both(6), True, w)
    assert failure(both(3), True, w, check=dj.check_hessian).mistake.factor == 0.5


@pytest.mark.parametrize("elementwise", [False, True])
def test_a_boosting_objective(elementwise):
    def loss(y, z):
        losses = np.logaddexp(0, np.asarray(z)) - y * z
        return losses if elementwise else losses.sum()

    objective = lambda a, b: lambda y, z: (a * (expit(z) - y), b * expit(z) * expit(-z))
    options = {"argnums": 1, "points": 8, "elementwise" if elementwise else "diagonal": True}
    assert dj.check_hessian(loss, objective(1, 1), y, X[:, 0], **options)
    for a, b, words in ((2, 1, "the gradient from"), (1, 2, "the Hessian from")):
        assert words in failure(loss, objective(a, b), y, X[:, 0], check=dj.check_hessian, **options).headline


def test_a_series_of_named_parameters():
    start, f = (
        pd.Series({"rate": 0.5, "scale": 2.0, "shift": 1.0}),
        lambda p: p["scale"] * np.exp(p["rate"]) + p["shift"],
    )
    grad = lambda c: lambda p: {"shift": 1, "scale": c * np.exp(p["rate"]), "rate": p["scale"] * np.exp(p["rate"])}
    assert dj.check_grad(f, grad(1), start) and dj.check_grad(f, lambda p: pd.Series(grad(1)(p)), start)
    report = failure(f, grad(2), start)
    assert "Wrong in entry ['scale']" in str(report) and "{'rate': " in str(report)
    assert list(report.counterexample[0].index) == list(start.index)
    frame = lambda p: pd.DataFrame({"shift": [0, 1], "rate": [1, 0], "scale": [0, 0]})
    assert dj.check_jacobian(lambda p: p[["rate", "shift"]].to_numpy(), frame, start)


@BOTH
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_huge_gradient_in_little_memory(wrap, dtype, monkeypatch):
    monkeypatch.setattr(problem, "HUGE", 1000)
    x, f = np.linspace(-2, 2, 30_000, dtype=dtype), wrap(lambda x: (x**2 / (1 + x**2)).sum())
    grad = lambda c: lambda x: 2 * x / (1 + x**2) ** 2 * np.where(np.arange(len(x)) == 7777, c, 1).astype(x.dtype)
    assert "entry [7777]" in str(report := failure(f, grad(1.5), x))
    assert report.yours[7777] == pytest.approx(1.5 * report.true[7777], 1e-3)
    with peak_below(20 * 8 * x.size):
        assert "not sought out" in str(dj.check_grad(f, grad(1), x))


def test_a_kink_at_a_huge_example_is_no_failure(monkeypatch):
    monkeypatch.setattr(problem, "HUGE", 1000)
    assert dj.check_grad(lambda x: jnp.sum(jnp.maximum(x, 0)), lambda x: 1.0 * (x > 0), np.zeros(2000))
