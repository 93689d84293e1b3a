"""What a check accepts, what it refuses, and what it leaves behind."""

import gc
import pickle
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import derivjax as dj
from tests.check.helpers import A, failure, opaque, w


def square(x):
    return jnp.sum(x**2)


def double(x):
    return 2 * x


class Pair(NamedTuple):
    a: np.ndarray
    b: float


def test_pytrees_argnums_and_fixed_objects():
    f = lambda label, p, c, *, power: c * jnp.sum(p["pair"].a ** power) * p["pair"].b * p["count"] * len(label)

    def grad(label, p, c, *, power):
        (a, b), k = p["pair"], p["count"] * len(label)
        return [{"pair": (c * power * a ** (power - 1) * b * k, c * k * np.sum(a**power))}, np.sum(a**power) * b * k]

    example = {"pair": Pair(w, 2.0), "count": 3, "name": "fixed"}
    assert dj.check_grad(f, grad, {1: 0, "b": 0}, example, 2, argnums=(1, 2), kwargs={"power": 3})


def test_value_with_gradient_or_aux():
    assert dj.check_grad(opaque(lambda x: (x @ x, 2 * x)), True, w)
    assert failure(lambda x: (x @ x, x), True, w).mistake.factor == 0.5
    with_aux = lambda x: (x @ x, {"note": "any object"})
    assert dj.check_grad(with_aux, double, w, has_aux=True)
    assert dj.check_grad(with_aux, lambda x: (2 * x, None), w, has_aux=True)
    assert dj.check_grad(lambda x: (with_aux(x), 2 * x), True, w, has_aux=True)


def test_functions_get_the_arrays_that_they_can_use():
    assert dj.check_grad(square, lambda x: x.at[:].multiply(2), w, points=4)
    assert dj.check_grad(square, lambda x: np.multiply(x, 2, out=x), jnp.asarray(w), points=4)
    assert dj.check_grad(square, jax.jit(double, donate_argnums=0), jnp.asarray(w), points=4)
    assert dj.check_grad(lambda x: x[0] * x[1], lambda x: np.array([x[1], x[0]]), [2, 3])


def test_functions_that_overwrite_their_arguments_or_reuse_a_buffer():
    buffer, x, scale = np.empty(4), w.copy(), np.full(4, 3.0)

    def f(x, scale):
        x = np.asarray(x)
        x *= scale
        scale[:] = 0
        return x @ x

    grad = lambda c: lambda x, scale: np.multiply(x, c * scale**2, out=buffer)
    assert dj.check_grad(f, grad(2), x, scale)
    assert failure(f, grad(1), x, scale).mistake.factor == 0.5
    assert (x == w).all() and (scale == 3).all()


@pytest.mark.parametrize("xp", [np, jnp])
def test_a_backward_pass_that_reads_what_the_forward_pass_stored(xp):
    stored = {}

    def forward(x):
        stored["y"] = xp.tanh(x)
        return xp.sum(stored["y"])

    assert dj.check_grad(forward, lambda x: 1 - stored["y"] ** 2, w, points=5)
    assert not isinstance(stored["y"], jax.core.Tracer)


noise = np.random.default_rng(0)


@pytest.mark.parametrize(
    "f, grad, example, options, words",
    [
        (jnp.sin, np.cos, w, {}, r"real scalar.*shape \(4,\)"),
        (lambda x: (x.sum(), x), np.cos, w, {}, "grad=True"),
        (lambda x: None, np.cos, w, {}, "returned None"),
        (square, True, w, {}, r"must return \(value, gradient\)"),
        (square, lambda x: None, w, {}, "returned None"),
        (square, double, np.array([True, False]), {}, "Nothing to differentiate.*booleans"),
        (square, double, jax.random.key(0), {}, "random key"),
        (square, double, jax.random.PRNGKey(0), {}, "random key"),
        (square, double, np.zeros(0), {}, "empty"),
        (square, double, np.array([1, np.nan]), {}, "example is not finite"),
        (lambda x: jnp.sum(jnp.log(x)), double, -abs(w), {}, "not finite at the example"),
        (lambda x: square(x) + noise.normal(), double, w, {}, "differs between two calls"),
        (opaque(lambda x: x @ x + noise.normal()), double, w, {}, "differs between two calls"),
        (square, lambda x: 2 * x + noise.normal(), w, {}, "differs between two calls"),
        (square, double, -abs(w), {"domain": dj.domains.positive}, "outside its domain, positive"),
        (square, double, abs(w), {"domain": dj.domains.simplex}, "sums to"),
        (square, double, A + A.T, {"domain": dj.domains.spd}, "eigenvalue"),
        (square, double, w, {"domain": "positive"}, "derivjax.domains"),
        (square, double, w, {"domain": {"a": dj.domains.positive}}, "structure"),
        (square, double, w, {"domain": dj.domains.where(lambda x: x[0] > 99)}, "outside its domain"),
        (square, double, w, {"argnums": 1}, "argnums"),
        (square, double, w, {"points": 0}, "points"),
        (square, double, w, {"rtol": -1}, "rtol"),
        (square, double, w, {"seed": 1.5}, "seed"),
    ],
)
def test_bad_input_names_its_cause(f, grad, example, options, words):
    with pytest.raises(ValueError, match=words):
        dj.check_grad(f, grad, example, raise_exception=False, **options)


@pytest.mark.parametrize("which", [0, 1])
def test_an_exception_at_the_example_is_passed_on(which):
    error = KeyError("the user's own")

    def broken(x):
        raise error

    with pytest.raises(KeyError) as caught:
        dj.check_grad(*((broken, double), (square, broken))[which], w)
    assert caught.value is error


@pytest.mark.parametrize("traceable", [True, False])
@pytest.mark.parametrize("right", [True, False])
def test_a_jitted_closure_works_at_full_precision_and_is_left_working(traceable, right):
    c = A[0].copy()
    jitted = jax.jit(lambda x: jnp.sum(jnp.sin(c * x)))
    before = jitted(w)
    f = jitted if traceable else lambda x: float(jitted(x))
    report = dj.check_grad(f, lambda x: c * np.cos(c * x) * (1 if right else 1 + 1e-5), w, raise_exception=False)
    assert bool(report) == right
    assert report.resolution < 1e-11 or not traceable
    assert not jax.config.jax_enable_x64
    assert jitted(w) == before and jitted(w[:1]).dtype == np.float32
    assert (jnp.asarray(c) + 1).dtype == np.float32


def test_caches_are_kept_when_nothing_needs_clearing(monkeypatch):
    cleared, c, narrow = [], A[1].copy(), np.float32(A[2])
    jax.clear_caches()  # of what other tests left
    gc.collect()
    monkeypatch.setattr(jax, "clear_caches", lambda: cleared.append(None))
    assert dj.check_grad(lambda x: jnp.sum(jax.nn.softplus(x) * c), lambda x: c / (1 + np.exp(-x)), w)
    assert dj.check_grad(jax.jit(lambda x, c: x @ c), lambda x, c: c, w, c)
    failure(lambda x: jnp.sum(x * narrow), lambda x: narrow * 1.0001, w)
    assert not cleared


def test_a_report_and_its_error_survive_pickling():
    report = failure(square, lambda x: x, w)
    assert str(pickle.loads(pickle.dumps(dj.DerivativeError(report))).report) == str(report)


@pytest.mark.parametrize("example", [[1.0, 0.5, 0.0], [1.0, 2, 0], (1, 2, 0)], ids=repr)
def test_a_list_of_numbers_is_a_vector(example):
    f, jacobian = lambda x: A[:3, :3] @ x**2, lambda x: 2 * A[:3, :3] * x[None]
    assert dj.check_jacobian(f, jacobian, example)
    assert failure(f, lambda x: jacobian(x).T, example, check=dj.check_jacobian).mistake.kind == "transpose"
    assert failure(square, lambda x: [2 * x[0], 2 * x[1], 9.0], example).mistake.kind == "entries"


def test_a_tuple_of_numbers_keeps_its_tuple_of_domains():
    f, grad = lambda p: p[0] * abs(p[1]), lambda p: (p[1], p[0])
    assert dj.check_grad(f, grad, (2.0, 3.0), domain=(None, dj.domains.positive))
    failure(f, grad, (2.0, 3.0), domain=(dj.domains.positive, None))


def test_a_derivative_that_took_over_the_name_of_f():
    assert str(dj.check_grad(square, jax.jit(jax.grad(square)), w)).startswith("PASS  grad agrees")


def test_an_integer_beside_floats_is_said_to_stay_fixed():
    report = dj.check_grad(lambda p: square(p["w"] + p["b"]), lambda p: {"w": 2 * p["w"], "b": 9.0}, {"w": w, "b": 0})
    assert "p['b']: integers stay fixed" in report.unchecked[0]
    assert "of b: integers" in dj.check_steps([lambda a, b: a * b, lambda a, b: a * b * b], 2, 1).unchecked[0]


def test_a_domain_that_leaves_a_parameter_out_names_it():
    f = lambda p: p["k"] * p["w"]
    with pytest.raises(ValueError, match="no entry for 'w'"):
        dj.check_grad(f, jax.grad(f), {"k": 1.0, "w": 2.0}, domain={"k": dj.domains.positive})


def test_an_input_without_a_value_is_shown_with_the_leaf_that_causes_that():
    f = lambda p: p["b"] + jnp.log(p["k"])
    report = dj.check_grad(f, lambda p: {"b": 1.0, "k": 1 / p["k"]}, {"b": 1.0, "k": 2.0})
    assert any("is not finite" in line and "p['k'] = " in line for line in report.unchecked)
