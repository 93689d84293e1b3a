import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from derivjax.fused.gaussian import embed, embedded_gram, embedded_times
from derivjax.fused.gram import bucket, gram_pull_back, gram_times
from derivjax.fused.jit_unless_cpu import jit_unless_cpu
from derivjax.kernels import Gaussian
from tests.train.shared import compilations, flat, lowered_products

_rng = np.random.default_rng(0)
A, B = _rng.normal(size=(1103, 3)), _rng.normal(size=(601, 3))  # primes, so that no block divides them


def cosine(A, B):
    """NaN on a row of zeros, so padding with them would show."""
    unit = lambda X: X / jnp.linalg.norm(X, axis=1, keepdims=True)
    return unit(A) @ unit(B).T


def residual(z, y):
    return jnp.tanh(z) - y


def plain_pull_back(A, V):
    r = residual(cosine(A, B) @ V, A[:, 0])
    return cosine(A, B).T @ r, r.sum()


# The tuned operation, its plain definition, and the shape of V
OPERATIONS = {
    "times": (lambda A, V: gram_times(cosine, A, jnp.asarray(B), V), lambda A, V: cosine(A, B) @ V, (601,)),
    "symmetric": (lambda A, V: gram_times(cosine, A, None, V), lambda A, V: cosine(A, A) @ V, (1103, 2)),
    "pull back": (lambda A, V: gram_pull_back(residual, cosine, A, B, V, A[:, 0]), plain_pull_back, (601,)),
    "embedded": (
        lambda A, V: embedded_times(embed(A, 1.5)[0], embed(A, 1.5)[0][:37], V),
        lambda A, V: jnp.exp(-jnp.sum((A[:, None] - A[None, :37]) ** 2, axis=2) / 4.5) @ V,
        (37,),
    ),
}


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


@pytest.mark.parametrize("name", OPERATIONS)
def test_agrees_with_the_plain_definition_under_jit_vmap_and_grad(name):
    tuned, plain, shape = OPERATIONS[name]
    V = np.random.default_rng(1).normal(size=(2, *shape)) / 10

    def outputs(operation):
        size = lambda A, V: sum(jnp.sum(part**2) for part in jax.tree.leaves(operation(A, V)))
        return jax.jit(lambda A, V: (jax.vmap(operation, (None, 0))(A, V), jax.grad(size, (0, 1))(A, V[0])))(A, V)

    assert_allclose(flat(outputs(tuned)), flat(outputs(plain)), rtol=1e-8, atol=1e-8)


def test_the_embedded_gaussian_is_accurate_far_from_the_origin():
    embedded, _ = embed(B + 1e8, 1.5)
    assert_allclose(embedded_gram(embedded, embedded), Gaussian(sigma=1.5)(B + 1e8, B + 1e8), atol=1e-13)


def test_no_gram_matrix_is_stored_even_under_grad():
    X, v = jax.ShapeDtypeStruct((50_000, 3), np.float32), jax.ShapeDtypeStruct((50_000,), np.float32)
    grad = jax.jit(jax.grad(lambda X, v: v @ gram_times(cosine, X, None, v)))
    assert grad.lower(X, v).compile().memory_analysis().temp_size_in_bytes < 100e6


@pytest.mark.parametrize(("platform", "tiles"), [("cpu", 19_110), ("cuda", 77), ("tpu", 77)])
def test_tiles_are_sized_for_the_platform(platform, tiles):
    shapes = (jax.ShapeDtypeStruct(shape, np.float32) for shape in [(100_000, 3), (50_000, 3), (50_000,)])
    text = jax.export.export(jax.jit(Gaussian().times), platforms=[platform])(*shapes).mlir_module()
    loop_bounds = re.findall(r"dense<(\d+)> : tensor<i\d+>", text)
    assert {"19110", "77"} & set(loop_bounds) == {str(tiles)}


@pytest.mark.parametrize("rows", [50, 20_000])
def test_outside_a_fit_products_that_cancel_are_still_in_full_precision(rows):
    def everything(X, v):
        k = Gaussian()
        return k(X, X), k.grad(X, X), k.times(X, X, v), k.times(X, None, v), gram_pull_back(residual, k, X, X, v, v)

    with jax.enable_x64(False):
        assert lowered_products(everything, *(jax.ShapeDtypeStruct(s, np.float32) for s in [(rows, 3), (rows,)]))


def test_buckets_are_few_and_close():
    sizes = np.arange(1, 100_000)
    buckets = np.array([bucket(int(size)) for size in sizes])
    assert (buckets >= sizes).all()
    assert (buckets[1024:] <= 1.125 * sizes[1024:]).all()
    assert len(set(buckets)) < 60


def test_jit_unless_cpu_compiles_nothing_on_a_cpu():
    x = jax.device_put(np.arange(11.0), jax.devices("cpu")[0])
    with compilations() as seen:
        assert jit_unless_cpu(lambda x, c: (x * c).sum())(x, 2.0) == 110
    assert not seen
