import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.metrics import pairwise

import derivjax as dj
from derivjax.kernels import Custom, Gaussian, Linear, Polynomial
from tests.train.shared import compilations, flat

_rng = np.random.default_rng(0)
A, B, G = _rng.normal(size=(7, 3)), _rng.normal(size=(5, 3)), _rng.normal(size=(7, 5))


def cosine(A, B):
    return jnp.cos(A[:, :1] - B[:, :1].T)


def cosine_derivative(A, B, G):
    W, first = G * jnp.sin(A[:, :1] - B[:, :1].T), jnp.eye(1, A.shape[1])
    return -W.sum(axis=1)[:, None] * first, W.sum(axis=0)[:, None] * first


# Each kernel as a function of one positive parameter, with its Gram matrix from elsewhere
KERNELS = {
    "linear": (lambda p: Linear(), lambda p: A @ B.T),
    "gaussian": (lambda p: Gaussian(sigma=p), lambda p: pairwise.rbf_kernel(A, B, gamma=1 / (2 * p**2))),
    "polynomial": (lambda p: Polynomial(degree=3, offset=p), lambda p: pairwise.polynomial_kernel(A, B, 3, 1, p)),
    "affine": (lambda p: Polynomial(degree=1, offset=p), lambda p: A @ B.T + p),
    "combined": (
        lambda p: p * Gaussian(sigma=p) * Polynomial(degree=2, offset=p) + Linear() * 0.5,
        lambda p: p * np.exp(-(cdist(A, B) ** 2) / (2 * p**2)) * (A @ B.T + p) ** 2 + A @ B.T / 2,
    ),
    "custom": (
        lambda p: np.float64(p) * Custom(function=cosine, derivative=cosine_derivative),
        lambda p: p * np.cos(A[:, :1] - B[:, :1].T),
    ),
}


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


@pytest.mark.parametrize("name", KERNELS)
def test_gram_matrix_and_its_product(name):
    make, expected = KERNELS[name]
    assert_allclose(make(1.3)(A, B), expected(1.3), rtol=1e-12)
    assert_allclose(make(1.3).times(A, B, G.T), expected(1.3) @ G.T, rtol=1e-11)


@pytest.mark.parametrize("name", KERNELS)
@given(seed=st.integers(0, 2**32 - 1), parameter=st.floats(0.2, 5))
def test_hand_gradient_agrees_with_autodiff(name, seed, parameter):
    rng, kernel = np.random.default_rng(seed), KERNELS[name][0](parameter)
    args = [rng.normal(size=array.shape) for array in (A, B, G)]
    hand, reference = kernel.grad(*args), jax.jit(type(kernel).autodiff_grad)(kernel, *args)
    assert jax.tree.structure(hand) == jax.tree.structure(reference)
    assert_allclose(flat(hand), flat(reference), rtol=1e-9, atol=1e-11)


def test_the_checker_passes_the_gaussian_gradient_and_fails_a_broken_one():
    total = lambda sigma, A, B: jnp.sum(Gaussian(sigma=sigma)(A, B))

    def hand(sigma, A, B, factor=1):
        grad = Gaussian(sigma=sigma).grad(A, B)
        return factor * grad.kernel.sigma, grad.A, grad.B

    options = {"argnums": (0, 1, 2), "domain": (dj.domains.positive, None, None), "points": 4}
    dj.check_grad(total, hand, 1.3, A, B, **options)
    with pytest.raises(dj.DerivativeError):
        dj.check_grad(total, lambda *args: hand(*args, factor=0.5), 1.3, A, B, **options)


@pytest.mark.parametrize(("dtype", "far", "atol"), [(np.float64, 1e9, 1e-10), (np.float32, 1e4, 3e-5)])
@pytest.mark.parametrize("layout", ["shifted", "two clusters", "an outlier"])
def test_gaussian_is_accurate_far_from_the_origin(dtype, far, atol, layout):
    shift = {"shifted": np.ones(7), "two clusters": np.arange(7) % 2, "an outlier": np.arange(7) == 6}[layout]
    X = (A + far * shift[:, None]).astype(dtype)
    K = np.asarray(Gaussian(sigma=0.8)(X, X))
    assert K.dtype == dtype
    assert K.max() <= 1
    assert_allclose(K, np.exp(-(cdist(X, X) ** 2) / (2 * 0.8**2)), rtol=0, atol=atol)


@pytest.mark.parametrize("far", [0, 1e8])
def test_gaussian_times_its_own_rows_in_tiles(far):
    X = np.random.default_rng(0).normal(size=(601, 3)) + far * (np.arange(601) % 2)[:, None]
    v = np.cos(np.arange(601))
    assert_allclose(Gaussian().times(X, None, v), np.exp(-(cdist(X, X) ** 2) / 2) @ v, atol=1e-11)


def test_gaussian_gradient_on_points_spread_over_many_sigma():
    near, far = A + 1e4 * (np.arange(7) % 2)[:, None], B + 1e4 * (np.arange(5) % 2)[:, None]
    reference = jax.jit(Gaussian.autodiff_grad)(Gaussian(), near, far, G)
    assert_allclose(flat(Gaussian().grad(near, far, G)), flat(reference), atol=1e-9)


@pytest.mark.parametrize(
    ("kernel", "dim"),
    [
        (Linear(), 3),
        (Polynomial(degree=4, offset=0.7), math.comb(3 + 4, 3)),
        (Polynomial(degree=4, offset=0), math.comb(3 + 4 - 1, 4)),
        (Polynomial(degree=1, offset=2), 4),
        (2.5 * Linear() + Linear() * Polynomial(degree=1, offset=2), 3 + 3 * 4),
    ],
)
def test_features_give_the_gram_matrix(kernel, dim):
    features = np.asarray(kernel.features(A))
    assert features.shape == (7, dim) == (7, kernel.feature_dim(3))
    assert_allclose(features @ features.T, kernel(A, A), rtol=1e-11, atol=1e-11)


def test_the_textbook_quadratic_map():
    assert_allclose(Polynomial(degree=2, offset=0).features([[2, 3]]), [[4, 6 * math.sqrt(2), 9]])


def test_feature_maps_that_cannot_be_built_are_refused():
    assert Gaussian().feature_dim(3) == (Gaussian() + Linear()).feature_dim(3) == math.inf
    with pytest.raises(ValueError, match="infinite dimension"):
        Gaussian().features(A)
    with pytest.raises(ValueError, match=f"too large to build: {math.comb(789, 5):,} features for each of 2 rows"):
        Polynomial(degree=5).features(np.ones((2, 784)))
    with pytest.raises(ValueError, match="too large"):
        Polynomial(degree=100).features(np.ones((1, 100_000)))
    with pytest.raises(ValueError, match="not known"):
        (Linear() + cosine).feature_dim(3)


def test_a_function_that_jax_cannot_trace_keeps_float64_and_refuses_autodiff():
    kernel = Linear() + pairwise.laplacian_kernel
    expected = 9 * A @ B.T + pairwise.laplacian_kernel(3 * A, 3 * B)
    assert_allclose(jax.jit(lambda A, B: kernel(3 * A, 3 * B))(A, B), expected, rtol=1e-13)
    with pytest.raises(ValueError, match="JAX cannot trace"):
        jax.eval_shape(kernel.autodiff_grad, A, B)


def test_an_error_in_a_users_function_is_passed_on():
    def broken(A, B):
        raise KeyError("gamma")

    with pytest.raises(KeyError, match="gamma"):
        Custom(function=broken)(A, B)


def test_another_parameter_compiles_nothing():
    (2 * Gaussian(sigma=1))(A, B)
    with compilations() as seen:
        (3.5 * Gaussian(sigma=np.float32(2)))(A, B)
    assert not seen


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Gaussian(sigma=0), "sigma must be finite and positive, but it is 0"),
        (lambda: Gaussian(sigma=np.nan), "sigma must be finite"),
        (lambda: Gaussian(sigma=[1, 2]), "sigma must be one number"),
        (lambda: Polynomial(degree=2.5), "degree must be a whole number"),
        (lambda: Polynomial(degree=0), "degree must be a whole number"),
        (lambda: Polynomial(offset=-1), "negative offset this is not a kernel"),
        (lambda: -2 * Linear(), "Only a positive multiple"),
        (lambda: Linear() + Gaussian, "must be an instance"),
        (lambda: Linear()(A[0], B), r"A must be a matrix .* shape \(3,\)"),
        (lambda: Linear()(A, B[:, :2]), "A have 3 features, but those of B have 2"),
        (lambda: Linear().grad(A, B, G.T), "G must have the shape of the Gram matrix"),
        (lambda: Linear().times(A, B, G), "one row for each of the 5 rows of B"),
        (lambda: Linear().feature_dim(0), "1 or more"),
        (lambda: Custom(function=lambda a, b: jnp.sum(a) * jnp.sum(b))(A, B), "one value for each pair"),
        (lambda: Custom(function=lambda a, b: np.exp(-np.sum((a - b) ** 2)))(A, B), "one value for each pair"),
        (lambda: Custom(function=cosine).grad(A, B), "no hand gradient"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
