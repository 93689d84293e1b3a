"""Right gradients that checkers tend to reject, each beside a wrong one that they tend to miss."""

import math
import zlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from scipy import integrate, linalg, optimize, special

import derivjax as dj
from tests.check.helpers import A, X, failure, opaque, w, y

# A verdict is settled before the search for an edit, which would take a minute more for this table.
pytestmark = pytest.mark.usefixtures("without_edits")

f32 = np.float32
SPD = A @ A.T + np.eye(4)


def root(a, xtol=1e-15):
    return optimize.brentq(lambda u: u**3 + u - a, -1e3, 1e3, xtol=xtol)


def bisection(a):
    def halve(_, ends):
        middle = (ends[0] + ends[1]) / 2
        low = middle**3 + middle < a
        return jnp.where(low, middle, ends[0]), jnp.where(low, ends[1], middle)

    return lax.fori_loop(0, 60, halve, (-1e3, 1e3))[0]


def fixed_point(a):
    return lax.while_loop(lambda s: abs(s[0] - s[1]) > 1e-10, lambda s: (jnp.sin(s[0]) / 2 + a, s[0]), (a + 1, a))[0]


def guarded_sinc(x):
    safe = jnp.where(x == 1, 2.0, x) - 1
    return jnp.sum(jnp.where(x == 1, 1.0, jnp.sin(safe) / safe) * x)


def sinc_slope(x, at_one):
    return np.where(x == 1, at_one, np.sinc((x - 1) / np.pi) - x * np.sign(x - 1) * special.spherical_jn(1, abs(x - 1)))


def patched_exp(x):
    return jnp.sum(jnp.where(x == 0, 1.0, jnp.exp(x)))


def in_float32(w, X):
    return (f32(X).T @ np.cos(f32(X @ w))).astype(float)


def argmax_of_pairs(x):
    return np.eye(2)[x.reshape(2, 2).argmax(1)].ravel()


def every_max_of_pairs(x):
    return 1.0 * (x.reshape(2, 2) == x.reshape(2, 2).max(1, keepdims=True)).ravel()


def arrhenius_slope(p):
    return 1e13 * np.exp(-p[0] / p[1]) * np.array([-1 / p[1], p[0] / p[1] ** 2])


def sinc_grad(third):
    def grad(x):
        t = linalg.norm(x)
        return 1 - x * (1 / third if t < 1e-3 else (np.sin(t) - t * np.cos(t)) / t**3)

    return grad


def cofactors(A):
    minor = lambda i, j: np.linalg.det(np.delete(np.delete(A, i, 0), j, 1))
    return np.array([[(-1) ** (i + j) * minor(i, j) for j in range(4)] for i in range(4)])


def huber(x):
    return np.where(abs(x) < 3, x**2 / 2, 3 * abs(x) - 4.5)


def bump_grad(slope):
    return lambda x: -huber(x) / 4 * np.exp(-(huber(x) ** 2) / 8) * slope(x)


def top_product_grad(gate):
    def grad(p):
        top = gate(np.max(p["a"] * p["b"])) * (np.arange(9) == np.argmax(p["a"] * p["b"]))
        return {"a": top * p["b"] + 1, "b": top * p["a"]}

    return grad


# f, a right gradient, a wrong one, the example
CASES = {
    "ones hide a power": (lambda x: jnp.sum(x**4), lambda x: 4 * x**3, lambda x: 4 * x**2, (np.ones(3),)),
    "symmetry hides a transpose": (
        jnp.linalg.det,
        lambda A: linalg.det(A) * linalg.inv(A).T,
        lambda A: linalg.det(A) * linalg.inv(A),
        (SPD,),
    ),
    "sizes twenty orders apart": (
        lambda x: jnp.sum(np.array([1e10, 1e-10]) * x**2),
        lambda x: x * [2e10, 2e-10],
        lambda x: x * [2e10, 2.1e-10],
        (w[:2],),
    ),
    "sizes far apart in a black box": (
        opaque(lambda x: np.sum([1e10, 1e-10] * x**2)),
        lambda x: x * [2e10, 2e-10],
        lambda x: x * [2e10, 2.1e-10],
        (w[:2],),
    ),
    "a steep exponential": (
        lambda p: 1e13 * jnp.exp(-p[0] / p[1]) + 1e-9 * p[1],
        lambda p: arrhenius_slope(p) + np.array([0, 1e-9]),
        arrhenius_slope,
        (np.array([12000.0, 300]),),
    ),
    "a tail lost to cancellation": (
        lambda z: jnp.sum(jax.nn.log_sigmoid(30 * z)),
        lambda z: 30 * (1 - special.expit(30 * z)),
        lambda z: 30 * (1 - special.expit(29 * z)),
        (np.array([2.0, 3.0]),),
    ),
    "data far from the origin": (jnp.var, lambda x: (x - x.mean()) / 2, lambda x: (x - x.mean()) / 1.5, (w + 1e8,)),
    "an ill-conditioned solve": (
        lambda b, H: jnp.sum(jnp.linalg.solve(H, b) ** 2),
        lambda b, H: 2 * linalg.inv(H) @ (linalg.inv(H) @ b),
        lambda b, H: 2.01 * linalg.inv(H) @ (linalg.inv(H) @ b),
        (np.ones(7), linalg.hilbert(7)),
    ),
    "a threshold a little off": (
        lambda x: jnp.sum(jnp.minimum(3 * x + 1, 700) ** 2),
        lambda x: 6 * (3 * x + 1) * (x < 233),
        lambda x: 6 * (3 * x + 1) * (x < 234),
        (w,),
    ),
    "a threshold in a black box": (
        opaque(lambda x: np.sum(np.minimum(x, 7e4) ** 2)),
        lambda x: 2 * x * (x < 7e4),
        lambda x: 2 * x,
        (w,),
    ),
    "a guard at a constant": (guarded_sinc, lambda x: sinc_slope(x, 1), lambda x: sinc_slope(x, 0), (w,)),
    "a mistake shared with autodiff": (patched_exp, np.exp, lambda x: np.exp(x) * (x != 0), (w,)),
    "NaN from the branch not taken": (
        lambda x: jnp.sum(jnp.where(x > 2, jnp.log(x) * x**0.5, x)),
        lambda x: np.where(x > 2, (1 + np.log(x) / 2) / np.sqrt(x), 1),
        lambda x: np.where(x > 2, (1 + np.log(x) / 2) / np.sqrt(x), 1.01),
        (w,),
    ),
    "a product with a zero": (
        jnp.prod,
        lambda x: np.array([np.prod(np.delete(x, i)) for i in range(4)]),
        lambda x: np.where(x == 0, 0, np.prod(x) / x),
        (w,),
    ),
    "a subgradient": (lambda x: jnp.sum(jnp.abs(x)), np.sign, lambda x: np.sign(x) + 1.5 * (x == 0), (w,)),
    "a subgradient in a black box": (
        opaque(lambda x: np.abs(x).sum()),
        np.sign,
        lambda x: np.sign(x) + 1.5 * (x == 0),
        (np.array([0.4, 0, -2]),),
    ),
    "ties in max pooling": (lambda x: jnp.sum(x.reshape(2, 2).max(1)), argmax_of_pairs, every_max_of_pairs, (w,)),
    "ties in a black box": (opaque(lambda x: x.reshape(2, 2).max(1).sum()), argmax_of_pairs, every_max_of_pairs, (w,)),
    "a median of ties": (
        jnp.median,
        lambda x: 1.0 * (np.arange(5) == np.argsort(x)[2]),
        lambda x: np.eye(5)[2],
        (np.zeros(5),),
    ),
    "many kinks at once": (
        lambda w, X: jnp.maximum(X @ w, 0) @ (y - 0.3),
        lambda w, X: X.T @ ((X @ w > 0) * (y - 0.3)),
        lambda w, X: X.T @ ((X @ w > 1e-3) * (y - 0.3)),
        (np.zeros(4), abs(X)),
    ),
    "repeated eigenvalues": (
        lambda S: jnp.trace((lambda values, V: V @ jnp.diag(values**2) @ V.T)(*jnp.linalg.eigh(S))),
        lambda S: S + S.T,
        lambda S: 2 * S,
        (np.eye(3),),
    ),
    "a narrow feature at the example": (
        lambda x: jnp.sum(1e3 * x**2 + jnp.tanh(3e4 * (x - 1)) / 1e3) + jnp.abs(x[0]),
        lambda x: 2e3 * x + 30 * (1 - np.tanh(3e4 * (x - 1)) ** 2) + np.sign(x) * [1, 0],
        lambda x: 2e3 * x + np.sign(x) * [1, 0],
        (np.ones(2),),
    ),
    "an oscillation that no step resolves": (
        lambda x: jnp.sum(jnp.sin(1e12 * x) / 1e3 + 1e3 * jnp.abs(x)),
        lambda x: 1e9 * np.cos(1e12 * x) + 1e3 * np.sign(x),
        lambda x: 1e3 * np.sign(x),
        (w,),
    ),
    "a staircase": (lambda x: jnp.sum(jnp.floor(x)), np.zeros_like, np.ones_like, (w,)),
    "a ripple in a black box": (
        opaque(lambda x: np.sum(x + 1e-6 * np.sin(1e5 * x))),
        lambda x: 1 + 0.1 * np.cos(1e5 * x),
        np.ones_like,
        (w,),
    ),
    "bisection, whose autodiff is zero": (
        bisection,
        lambda a: 1 / (1 + 3 * root(a) ** 2),
        lambda a: 1 / (1 + root(a) ** 2),
        (0.7,),
    ),
    "a loop that stops at a tolerance": (
        fixed_point,
        lambda a: 1 / (1 - np.cos(optimize.brentq(lambda u: np.sin(u) / 2 + a - u, a - 1, a + 1, xtol=1e-15)) / 2),
        lambda a: 1 / (1 - np.cos(a) / 2),
        (0.3,),
    ),
    "a root finder": (
        lambda a: root(a, 1e-9),
        lambda a: 1 / (1 + 3 * root(a) ** 2),
        lambda a: 1.001 / (1 + 3 * root(a) ** 2),
        (0.7,),
    ),
    "quadrature": (
        lambda a: integrate.quad(lambda t: math.exp(-a * t * t), 0, 1)[0],
        lambda a: integrate.quad(lambda t: -t * t * math.exp(-a * t * t), 0, 1)[0],
        lambda a: integrate.quad(lambda t: -t * math.exp(-a * t * t), 0, 1)[0],
        (0.7,),
    ),
    "a callback": (
        lambda x: jnp.sum(jax.pure_callback(special.j0, jax.ShapeDtypeStruct(x.shape, x.dtype), x)),
        lambda x: -special.j1(x),
        special.j1,
        (w,),
    ),
    "float32 hidden in the gradient": (
        lambda w, X: jnp.sum(jnp.sin(X @ w)),
        in_float32,
        lambda *a: 1.001 * in_float32(*a),
        (w, X),
    ),
    "float32 hidden in a black box": (
        opaque(lambda w, X: float(np.sum(np.tanh(f32(X @ w)))) + w @ w),
        lambda w, X: X.T @ np.cosh(X @ w) ** -2 + 2 * w,
        lambda w, X: 2 * w,
        (w, X),
    ),
    "labels that sum to 1 only in float32": (
        lambda Z, P: -jnp.sum(P * jax.nn.log_softmax(Z)),
        lambda Z, P: special.softmax(Z, 1) - P,
        lambda Z, P: special.softmax(Z, 1) - 1.001 * P,
        (f32(X), f32(special.softmax(X[::-1], 1))),
    ),
    "a function that only runs in float32": (
        lambda x: lax.scan(lambda total, a: (total + a * a, None), jnp.float32(0), x)[0],
        lambda x: 2 * x,
        lambda x: 2.002 * x,
        (f32(w),),
    ),
    "bfloat16": (
        lambda x: jnp.sum(jnp.tanh(x)),
        lambda x: 1 - np.tanh(x) ** 2,
        lambda x: (1 - np.tanh(x) ** 2) * x.dtype.type(1.02),
        (w.astype(jnp.bfloat16),),
    ),
    "a matrix of lower rank": (
        jnp.linalg.det,
        cofactors,
        lambda A: linalg.det(A) * np.linalg.pinv(A).T,
        (A,),
    ),
    "a series for small norms": (
        opaque(lambda x: np.sinc(linalg.norm(x) / np.pi) + x.sum()),
        sinc_grad(3),
        sinc_grad(-3),
        (w,),
    ),
    "a quotient that autodiff underflows": (
        lambda x: jnp.exp(x) @ w / jnp.sum(jnp.exp(x)),
        lambda x: special.softmax(x) * (w - special.softmax(x) @ w),
        lambda x: special.softmax(x) * w,
        (w,),
    ),
    "a logarithm of what has cancelled": (
        opaque(lambda z: -np.sum(np.log(1 - special.expit(z)))),
        special.expit,
        lambda z: special.expit(z) * (z < 9),
        (w,),
    ),
    "a power whose base rounds to 1": (
        opaque(lambda t: (1 + 1 / np.exp(t)) ** -np.exp(t)),
        lambda t: (1 + 1 / np.exp(t)) ** -np.exp(t) * (1 / (1 + np.exp(-t)) - np.exp(t) * np.log(1 + 1 / np.exp(t))),
        lambda t: (1 + 1 / np.exp(t)) ** -np.exp(t) / (1 + np.exp(-t)),
        (0.4,),
    ),
    "values rounded to six places": (
        opaque(lambda x: round(np.sum(np.sin(x)), 6)),
        np.cos,
        lambda x: 1.01 * np.cos(x),
        (w,),
    ),
    "a ripple that the rounding of f hides": (
        opaque(lambda x: 1e3 * np.sum(x**2) + 1e-4 * np.sum(np.sin(x**4))),
        lambda x: 2e3 * x + 4e-4 * x**3 * np.cos(x**4),
        lambda x: 2e3 * x + 4 * x**3,
        (w,),
    ),
    "a small wrong term beside float32 data": (
        opaque(lambda x, X: 1e3 * np.sum(np.tanh(X[:, :2] @ x[:2])) + 1e-4 * np.sum(x[2:] ** 2)),
        lambda x, X: np.r_[1e3 * (1 - np.tanh(X[:, :2] @ x[:2]) ** 2) @ X[:, :2], 2e-4 * x[2:]],
        lambda x, X: np.r_[1e3 * (1 - np.tanh(X[:, :2] @ x[:2]) ** 2) @ X[:, :2], 2.02e-4 * x[2:]],
        (f32(w), f32(X)),
    ),
    "a wrong branch that soon saturates": (
        opaque(lambda x: np.sum(np.exp(-(huber(x) ** 2) / 8))),
        bump_grad(lambda x: np.clip(x, -3, 3)),
        bump_grad(lambda x: np.where(abs(x) < 3, x, np.sign(x))),
        (w / 9,),
    ),
    "a wrong branch where two leaves have opposite signs": (
        opaque(lambda p: np.maximum(np.max(p["a"] * p["b"]), 0) + np.sum(p["a"])),
        top_product_grad(lambda top: top > 0),
        top_product_grad(lambda top: 1),
        ({"a": np.linspace(1, 2, 9), "b": np.linspace(2, 3, 9)},),
    ),
    "a tie that float32 makes among saturated values": (
        lambda x: jnp.max(jnp.tanh(9 * x)) + x @ x,
        lambda x: 9 * (1 - np.tanh(9 * x) ** 2) * (np.arange(4) == np.argmax(np.tanh(9 * x))) + 2 * x,
        lambda x: 9 * (1 - np.tanh(9 * x) ** 2) + 2 * x,
        (f32([1.1, 1.2, 1.3, -1]),),
    ),
    "a float32 tail behind a relu that is usually shut": (
        opaque(lambda x: np.maximum(np.tanh(x[0] * x[1] - 4), 0) + 1e-4 * x @ x),
        lambda x: (1 - np.tanh(x[0] * x[1] - 4) ** 2) * (x[0] * x[1] > 4) * x[::-1] + 2e-4 * x,
        lambda x: (1 - np.tanh(x[0] * x[1] - 4) ** 2) * x[::-1] + 2e-4 * x,
        (f32([3.3, 3.3]),),
    ),
    "a wrong branch beyond a jump in a black box": (
        opaque(lambda x: np.where(x > 10, 2 * x, x).sum()),
        lambda x: 1.0 + (x > 10),
        np.ones_like,
        (w,),
    ),
    "a round number for an offset": (
        lambda t: jnp.sum(jnp.sin((t - 1e8) / 60)),
        lambda t: np.cos((t - 1e8) / 60) / 60,
        lambda t: np.cos((t - 1e8) / 60) / 59.9,
        (1e8 + 50 * w,),
    ),
    "a guard that is slight near the example and gross beyond": (
        lambda x: jnp.sum(jax.scipy.special.log_ndtr(x)),
        lambda x: np.exp(-(x**2) / 2 - special.log_ndtr(x)) / np.sqrt(2 * np.pi),
        lambda x: np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi) / (special.ndtr(x) + 1e-10),
        (w,),
    ),
    "a complex input": (
        lambda z: jnp.sum(abs(z) ** 2),
        lambda z: 2 * z.conj(),
        lambda z: 2 * z.real,
        (w + 1j * w[::-1],),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_right_gradient_passes(name):
    f, right, _, args = CASES[name]
    assert dj.check_grad(f, right, *args).resolution < (0.4 if name == "bfloat16" else 0.04)


@pytest.mark.parametrize("name", CASES)
def test_the_wrong_gradient_fails_where_it_differs(name):
    f, right, wrong, args = CASES[name]
    at = failure(f, wrong, *args).counterexample
    with np.errstate(all="ignore"):
        assert not np.array_equal(*(jax.tree.leaves(grad(*at)) for grad in (wrong, right)))


@pytest.mark.parametrize("seed", range(1, 6))
@pytest.mark.parametrize("name", ["a root finder", "a threshold in a black box", "a power whose base rounds to 1"])
def test_a_hard_black_box_gets_its_verdict_under_other_seeds(name, seed):
    f, right, wrong, args = CASES[name]
    assert dj.check_grad(f, right, *args, seed=seed)
    failure(f, wrong, *args, seed=seed)


@pytest.mark.parametrize("wrap", [lambda f: f, opaque])
@pytest.mark.parametrize("dtype", [np.float64, f32])
def test_an_error_above_the_stated_resolution_is_noticed(wrap, dtype):
    f, grad = wrap(lambda w, X: (1 / (1 + (X @ w) ** 2)).sum()), lambda w, X: -2 * (X @ w) / (1 + (X @ w) ** 2) ** 2 @ X
    args = w.astype(dtype), X.astype(dtype)
    off = 1 + 3 * dj.check_grad(f, grad, *args).resolution * np.eye(4)[2]
    assert not dj.check_grad(f, lambda *a: grad(*a) * off.astype(a[0].dtype), *args, raise_exception=False)


@pytest.mark.parametrize("xp", [np, jnp])
def test_what_could_be_a_solvers_bias_is_inconclusive_until_rtol_says(xp):
    f, grad = lambda x: xp.sum(xp.sin(x)), lambda x: np.cos(x) * (1 + 1e-5 * np.sin(3 * x))
    report = dj.check_grad(f, grad, w, raise_exception=False)
    assert report.verdict == "inconclusive"
    assert dj.check_grad(f, grad, w, rtol=float(str(report).split("rtol=")[1].split(".\n")[0]))


def test_a_black_box_cannot_say_whether_two_kinks_lie_on_top_of_each_other():
    leaky, chain = lambda x: (x.clip(0) + x.clip(None, 0) / 10).sum(), lambda x: (x > 0) + (x < 0) / 10
    assert dj.check_grad(lambda x: leaky(jnp.asarray(x)), chain, w)
    report = dj.check_grad(opaque(leaky), chain, w, raise_exception=False)
    assert report.verdict == "inconclusive" and "not a subgradient" in str(report)
    assert dj.check_grad(opaque(leaky), chain, w, domain=dj.domains.where(lambda x: x != 0))


def test_a_derivative_that_underflows_is_moved_or_is_no_pass():
    x, z = np.random.default_rng(1).normal(size=(2, 900))
    f, grad = lambda x, z: jnp.exp(-jnp.sum((x - z) ** 2)), lambda x, z: 2 * (z - x) * np.exp(-np.sum((x - z) ** 2))
    assert any("surroundings of the example" in line for line in dj.check_grad(f, grad, x, z).unchecked)
    failure(f, lambda x, z: -grad(x, z), x, z)
    report = dj.check_grad(lambda x: f(x, z), lambda x: -grad(x, z), x, raise_exception=False)
    assert report.verdict == "inconclusive" and "underflows" in str(report)


@pytest.mark.parametrize("xp", [np, jnp])
def test_a_derivative_that_is_truly_zero_passes(xp):
    f = lambda x: xp.sum(xp.sin(x) ** 2 + xp.cos(x) ** 2)
    assert "zero at every point" in str(dj.check_grad(f, lambda x: np.sin(2 * x) - 2 * np.sin(x) * np.cos(x), w))
    failure(f, lambda x: np.full(4, 1e-3), w)


@pytest.mark.parametrize("xp, segment", [(np, 2), (np, 8), (np, 11), (jnp, 11)])
def test_each_segment_of_a_table_is_tried(xp, segment):
    knots = np.linspace(-2, 2, 12)
    slopes = np.r_[0, np.diff(np.tanh(knots)) / np.diff(knots), 0]
    slipped = slopes * np.where(np.arange(13) == segment, 1.5, 1)
    report = failure(lambda x: xp.interp(x, knots, np.tanh(knots)), lambda x: slipped[np.searchsorted(knots, x)], 0.1)
    assert knots[segment - 1] <= report.counterexample[0] <= knots[segment]


def test_what_the_search_for_thresholds_leaves_out_is_named():
    unreached = dj.check_grad(lambda x: jnp.sum(jnp.minimum(jnp.sin(x), 2)), np.cos, w)
    assert "no point reached, at test_verdicts.py" in unreached.unchecked[0]
    knots = np.linspace(0, 1, 1000)
    crowded = dj.check_grad(lambda x: jnp.asarray(knots)[(x * 999).astype(int)] * 0 + x, np.ones_like, 0.5)
    assert "too many to visit" in str(crowded)
    assert dj.check_grad(lambda x: jnp.sum(jnp.sin(x)), np.cos, w).unchecked == []


def test_a_function_that_often_raises_is_not_called_noisy():
    def f(x):
        if zlib.crc32(np.asarray(x).tobytes()) % 3 == 0 and not np.array_equal(x, w):
            raise ConnectionError("the licence server is busy")
        return np.sum(np.sin(x))

    report = dj.check_grad(f, np.cos, w, raise_exception=False)
    assert report.verdict != "fail" and "ConnectionError: the licence" in str(report) and "noise" not in str(report)


def test_a_fall_back_to_float32_is_reported():
    f, right, _, args = CASES["a function that only runs in float32"]
    assert dj.check_grad(f, right, *args).unchecked[0].startswith("float64")


def test_findings_are_not_failures():
    naive = dj.check_grad(jax.nn.logsumexp, lambda z: np.exp(z) / np.exp(z).sum(), w)
    assert any("overflows" in finding for finding in naive.findings)
    kinked = dj.check_grad(lambda x: jnp.sum(jnp.abs(x)), np.sign, w)
    assert any("kink" in finding for finding in kinked.findings)
    patched = dj.check_grad(patched_exp, np.exp, w)
    assert any("autodiff is wrong" in finding for finding in patched.findings)


def test_stop_gradient_allows_either_answer_and_no_third():
    f = lambda x: jnp.sum(x * lax.stop_gradient(x))
    for grad in (lambda x: x, lambda x: 2 * x):
        assert "stop_gradient" in dj.check_grad(f, grad, w).findings[0]
    assert failure(f, lambda x: 3 * x, w).mistake.kind == "scale"


def test_a_wrong_rule_does_not_vouch_for_itself():
    square = jax.custom_jvp(lambda x: x**2)
    square.defjvps(lambda t, _, x: x * t)
    f = lambda x: jnp.sum(square(x))
    assert failure(f, lambda x: x, w).mistake.factor == 0.5


def test_random_numbers_are_drawn_as_the_user_draws_them():
    draw = lambda: jax.random.normal(jax.random.key(0), (4,))
    noise = np.asarray(draw())
    assert dj.check_grad(lambda x: jnp.sum(draw() * x**2), lambda x: 2 * noise * x, w)


def test_rtol_admits_an_approximation_and_shows_in_the_resolution():
    f, rough = lambda x: jnp.sum(jnp.sin(x)), lambda x: np.cos(x) * (1 + 5e-4 * np.sin(7 * x))
    assert "rtol=" in str(failure(f, rough, w))
    assert 1e-3 <= dj.check_grad(f, rough, w, rtol=1e-3).resolution < 1e-2
    failure(f, lambda x: 1.01 * np.cos(x), w, rtol=1e-3)


@pytest.mark.parametrize(
    "f, reason",
    [
        (opaque(lambda x: np.sum(x**2) + np.random.default_rng(zlib.crc32(x.tobytes())).normal()), "noise"),
        (opaque(lambda x: np.sum(x**2) if np.array_equal(x, w) else np.nan), "Only"),
    ],
)
def test_thin_evidence_is_inconclusive(f, reason):
    with pytest.raises(dj.DerivativeError, match=reason) as caught:
        dj.check_grad(f, lambda x: 2 * x, w)
    assert caught.value.report.verdict == "inconclusive"
    assert not caught.value.report


def test_an_iteration_that_hangs_away_from_the_example_is_left():
    def f(x):
        while x < -100:
            pass
        return math.sin(x)

    assert dj.check_grad(f, math.cos, 0.5)


def test_calls_do_not_grow_with_the_number_of_parameters():
    def calls_to_name(n):
        calls = []
        f = opaque(lambda x: calls.append(None) or np.sum(np.tanh(x)))
        wrong = lambda x: (1 - np.tanh(x) ** 2) * np.where(np.arange(n) == n // 3, 1.01, 1)
        report = failure(f, wrong, np.random.default_rng(0).normal(size=n))
        assert f"entry [{n // 3}]" in str(report)
        assert report.mistake[:2] == ("entries", pytest.approx(1.01))
        return len(calls)

    assert max(calls_to_name(100), calls_to_name(20_000)) < 2000


def test_points_caps_the_work():
    assert dj.check_grad(lambda x: jnp.sum(jnp.sin(x)), np.cos, w, points=3).points == 3


def test_many_entries_that_rounding_ties_raise_no_alarm():
    """Near 0 every root is exactly 1. The formula gives the first the whole slope, and autodiff gives each a share."""
    f = lambda x: jnp.max(jnp.sqrt(1 + x**4))
    first = lambda x: np.arange(len(x)) == np.argmax(np.sqrt(1 + x**4))
    x = np.random.default_rng(0).normal(size=200)
    assert dj.check_grad(f, lambda x: first(x) * 2 * x**3 / np.sqrt(1 + x**4), x)
    failure(f, lambda x: first(x) * 2 * x**3, x)
    assert dj.check_grad(f, lambda x: first(x) * 2 * x**3 / np.sqrt(1 + x**4), np.full(200, 5e-5))


def test_a_black_box_whose_maximum_saturates_in_float32_raises_no_alarm():
    f = opaque(lambda x: np.max(np.tanh(12 + x[1:] / 4)) + np.sin(x[0]))

    def grad(x, slope=np.cos):
        z = 12 + x[1:] / 4
        return np.r_[slope(x[0]), (np.arange(len(z)) == np.argmax(np.tanh(z))) / np.cosh(z) ** 2 / 4]

    x = np.random.default_rng(0).normal(size=6).astype(f32)
    assert dj.check_grad(f, grad, x, domain=dj.domains.near(3))
    failure(f, lambda x: grad(x, np.sin), x)


def test_a_branch_that_shows_only_when_every_entry_takes_it():
    f = lambda p: jnp.max(jnp.maximum(p["s"] * p["b"], 0))

    def grad(p, is_open=lambda z: z > 0):
        z = p["s"] * p["b"]
        delta = (np.arange(len(z)) == np.argmax(np.maximum(z, 0))) * is_open(z)
        return {"s": delta @ p["b"], "b": delta * p["s"]}

    p = {"s": 0.7, "b": np.random.default_rng(0).normal(size=20)}
    assert dj.check_grad(f, grad, p)
    failure(f, lambda p: grad(p, lambda z: z != 0), p)


def test_a_branch_that_needs_one_leaf_to_outgrow_another():
    inner = lambda p: p["a"] - p["b"] @ p["b"]
    f = lambda p: jnp.minimum(inner(p), 50)
    grad = lambda p, top=50: {"a": 1.0 * (inner(p) < top), "b": -2 * p["b"] * (inner(p) < top)}
    p = {"a": 0.5, "b": np.random.default_rng(0).normal(size=200)}
    assert not dj.check_grad(f, grad, p).unchecked
    failure(f, lambda p: grad(p, np.inf), p)


def test_an_underflow_in_one_term_hides_no_mistake_in_another():
    f = lambda p: 1e3 + jnp.sum(jnp.exp(-(p["b"] ** 4))) + 1e-4 * jnp.sum(jnp.tanh(jnp.clip(p["w"], -7, 7)))

    def grad(p, top=7):
        inside = (p["w"] > -7) & (p["w"] < top)
        return {"b": -4 * p["b"] ** 3 * np.exp(-(p["b"] ** 4)), "w": 1e-4 * inside / np.cosh(p["w"].clip(-7, 7)) ** 2}

    p = {"b": np.random.default_rng(0).normal(size=50), "w": np.ones(2)}
    assert dj.check_grad(f, grad, p)
    failure(f, lambda p: grad(p, np.inf), p)


def test_the_tail_of_a_librarys_tanh_is_a_few_roundings_off():
    """XLA's tanh stays 3.5 epsilons below 1, so its `1 - tanh(z)**2` is several times the true tail."""
    offsets = np.array([0, 0, 18.6, 18.9])
    f = lambda x: jnp.sum(jnp.tanh(offsets + jnp.sin(x) / 10))
    grad = lambda x: np.asarray(1 - jnp.tanh(offsets + jnp.sin(x) / 10) ** 2) * np.cos(x) / 10
    assert dj.check_grad(f, grad, w)
    failure(f, lambda x: grad(x) * (1 + 1e-6), w)
