"""Jacobians, Hessians, products and domains."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse

import derivjax as dj
from tests.check.helpers import A, X, failure, opaque, w

# These assert the name that the values give a mistake, which an edit could supply in their place.
pytestmark = pytest.mark.usefixtures("without_edits")

both_ways = pytest.mark.parametrize("wrap", [lambda f: f, opaque], ids=["traced", "black box"])


def layer(x):
    return (X @ x) ** 3


def jacobian(x):
    return 3 * (X @ x)[:, None] ** 2 * X


def energy(x):
    return layer(x).sum() + (x**4).sum()


def hessian(x, diagonal=1):
    return X.T @ (6 * (X @ x)[:, None] * X) + diagonal * np.diag(12 * x**2)


@both_ways
def test_jacobian(wrap):
    assert dj.check_jacobian(wrap(layer), jacobian, w)
    assert dj.check_jacobian(wrap(layer), lambda x: sparse.csr_array(jacobian(x)), w, points=3)
    assert failure(wrap(layer), lambda x: jacobian(x).T, w, check=dj.check_jacobian).mistake.kind == "transpose"
    off = np.ones((13, 4))
    off[7, 2] = 1.01
    assert "entry [7, 2]" in str(failure(wrap(layer), lambda x: off * jacobian(x), w, check=dj.check_jacobian))


def test_jacobian_between_pytrees():
    f = lambda p, s: {"u": s * p["a"] ** 2, "v": s * p["a"].sum()}
    blocks = lambda c: (
        lambda p, s: {"u": ({"a": np.diag(2 * s * p["a"])}, p["a"] ** 2), "v": ({"a": np.full(4, c * s)}, p["a"].sum())}
    )
    assert dj.check_jacobian(f, blocks(1), {"a": w}, 2.0, argnums=(0, 1))
    mistake = failure(f, blocks(2), {"a": w}, 2.0, argnums=(0, 1), check=dj.check_jacobian).mistake
    assert mistake[:3] == ("scale", 2, "['v'][0]['a']")


@both_ways
def test_products(wrap):
    assert dj.check_jvp(wrap(layer), lambda x, v: jacobian(x) @ v, w)
    assert dj.check_vjp(wrap(layer), lambda x, v: v @ jacobian(x), w)
    assert failure(wrap(layer), lambda x, v: jacobian(x) @ v / 3, w, check=dj.check_jvp).mistake.kind == "scale"
    report = failure(wrap(layer), lambda x, v: abs(v) @ jacobian(x), w, check=dj.check_vjp)
    x, v = report.counterexample
    assert not np.allclose(abs(v) @ jacobian(x), v @ jacobian(x))


@both_ways
def test_second_derivatives(wrap):
    f = wrap(energy)
    assert dj.check_hessian(f, hessian, w)
    assert dj.check_hessian(f, lambda x: np.diag(hessian(x)), w, diagonal=True)
    assert dj.check_hvp(f, lambda x, v: hessian(x) @ v, w)
    assert failure(f, lambda x: hessian(x) / 2, w, check=dj.check_hessian).mistake[:2] == ("scale", 0.5)
    failure(f, lambda x: hessian(x) + 1e-2 * (A - A.T), w, check=dj.check_hessian)
    failure(f, lambda x: hessian(x).sum(1), w, diagonal=True, check=dj.check_hessian)
    failure(f, lambda x, v: hessian(x, 0.99) @ v, w, check=dj.check_hvp)


def test_a_term_missing_from_a_hessian():
    assert failure(energy, lambda x: hessian(x, 0), jnp.asarray(w), check=dj.check_hessian).mistake[:2] == ("term", 0)


@pytest.mark.parametrize("coupling", [0, 1])
def test_a_long_diagonal(coupling):
    f = lambda z: jnp.sum(jnp.sin(z)) + coupling * jnp.sum(z) ** 2
    z = np.linspace(-2, 2, 150)
    assert dj.check_hessian(f, lambda z: 2 * coupling - np.sin(z), z, diagonal=True)
    failure(f, lambda z: 2 * coupling - np.sin(z) + (np.arange(150) == 97), z, diagonal=True, check=dj.check_hessian)


def test_a_diagonal_too_long_for_differences_is_not_passed():
    report = dj.check_hessian(
        opaque(lambda z: np.sum(z**2)), lambda z: 2 + 0 * z, np.ones(2000), diagonal=True, raise_exception=False
    )
    assert report.verdict == "inconclusive"


@both_ways
def test_complex_products_follow_jax(wrap):
    z, f = w + 1j * w[::-1], lambda z: z**2 * z.conj()
    assert dj.check_jvp(wrap(f), lambda z, v: 2 * z * z.conj() * v + z**2 * v.conj(), z)
    assert dj.check_vjp(wrap(f), lambda z, v: 2 * z * z.conj() * v + (z**2 * v).conj(), z)
    assert dj.check_jacobian(wrap(lambda z: z**3), lambda z: np.diag(3 * z**2), z)
    failure(wrap(f), lambda z: np.diag(2 * z * z.conj()), z, check=dj.check_jacobian)


def test_a_jacobian_at_a_kink():
    assert dj.check_jacobian(jax.nn.relu, lambda x: np.diag(1.0 * (x >= 0)), np.zeros(3))
    failure(jax.nn.relu, lambda x: np.diag((x > 0) - 1.0 * (x == 0)), np.zeros(3), check=dj.check_jacobian)


def is_spd(S):
    return np.allclose(S, S.T) and np.linalg.eigvalsh(S).min() > 0


DOMAINS = {
    "positive": (dj.domains.positive, abs(w), lambda x: (x > 0).all()),
    "unit_interval": (dj.domains.unit_interval, np.array([0, 0.4, 1]), lambda x: ((x >= 0) & (x <= 1)).all()),
    "interval": (
        dj.domains.interval([-np.inf, 5], [-3, 5.1]),
        np.array([-4, 5.05]),
        lambda x: x[0] <= -3 and 5 <= x[1] <= 5.1,
    ),
    "simplex": (dj.domains.simplex, np.full((2, 4), 0.25), lambda p: (p >= 0).all() and np.allclose(p.sum(1), 1)),
    "symmetric": (dj.domains.symmetric, A + A.T, lambda S: np.allclose(S, S.T)),
    "spd": (dj.domains.spd, A @ A.T, is_spd),
    "near": (dj.domains.near(0.1), w, lambda x: abs(x - w).max() <= 0.1),
    "where": (dj.domains.where(lambda x: x @ x < 1), w / 3, lambda x: x @ x < 1),
    "both": (dj.domains.spd & dj.domains.near(0.5), A @ A.T, lambda S: is_spd(S) and abs(S - A @ A.T).max() <= 0.5),
}


@pytest.mark.parametrize("name", DOMAINS)
def test_points_and_steps_stay_inside(name):
    domain, example, inside = DOMAINS[name]
    seen = []
    f = opaque(lambda x: seen.append(inside(x)) or np.sum(x**3))
    grad = lambda c: lambda x: seen.append(inside(np.asarray(x))) or c * x**2
    assert dj.check_grad(f, grad(3), example, domain=domain)
    assert failure(f, grad(6), example, domain=domain).mistake[:2] == ("scale", 2)
    assert all(seen)


def test_only_directions_along_the_domain_count():
    f, grad = (
        lambda p: jnp.sum(p["q"] * jnp.log(p["q"])) * p["t"],
        lambda p: {"q": p["t"] * np.log(p["q"]), "t": p["q"] @ np.log(p["q"])},
    )
    example = {"q": np.array([0.2, 0.3, 0.5]), "t": -1.0}
    assert dj.check_grad(f, grad, example, domain={"q": dj.domains.simplex, "t": None})
    failure(f, grad, example)
    assert dj.check_hessian(
        lambda p: jnp.sum(p**2), lambda p: 2 * np.eye(3) + 1, example["q"], domain=dj.domains.simplex
    )


def test_a_predicate_sees_the_whole_pytree():
    f, grad = lambda p: jnp.maximum(p["a"], p["b"]), lambda p: {"a": 1.0, "b": 0.0}
    assert dj.check_grad(f, grad, {"a": 2.0, "b": 1.0}, domain=dj.domains.where(lambda p: p["a"] > p["b"]))


def test_holds_on_stays_inside_the_domain_that_was_given():
    f = lambda p: jnp.sum(jnp.minimum(p["a"], 9) * abs(p["b"]))
    grad, example = lambda p: {"a": p["b"], "b": p["a"]}, {"a": np.ones(2), "b": np.full(2, 0.01)}
    report = failure(f, grad, example, domain={"a": None, "b": dj.domains.positive})
    assert "'b': dj.domains.positive & dj.domains.near(" in str(report)
    assert dj.check_grad(f, grad, example, domain=report.holds_on)
    assert failure(f, lambda p: {"a": 2 * p["b"], "b": p["a"]}, example).holds_on is None
