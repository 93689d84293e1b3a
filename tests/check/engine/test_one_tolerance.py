"""A mistake fails wherever it is met: at another option, in a sparse matrix or at another scale."""

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

import derivjax as dj
from tests.check.helpers import failure


@pytest.mark.parametrize("example", [0.5, 1.0])
def test_a_small_entry_is_seen_at_another_value_of_an_option(example):
    scales = np.array([3e5, 2e-8, 40.0])

    def f(x, decay):
        return jnp.sum(scales * jnp.sin(x) * jnp.array([1.0, decay, 1.0]))

    x = np.array([0.4, -0.2, 1.1])
    dj.check_grad(f, lambda x, decay: scales * np.cos(x) * [1, decay, 1], x, example)
    failure(f, lambda x, decay: scales * np.cos(x), x, example)


@pytest.mark.parametrize("origin", [0.0, 6e4, 1.7e6, 1.7e9])
def test_a_narrow_feature_at_a_large_parameter_is_not_taken_for_a_jump(origin):
    times = origin + np.linspace(-0.2, 0.2, 21)

    def ramp(p):
        return p[0] * np.tanh((times - p[1]) / 0.05)

    def jacobian(sign):
        def jac(p):
            t = np.tanh((times - p[1]) / 0.05)
            return np.c_[t, sign * p[0] * (1 - t**2) / 0.05]

        return jac

    p = np.array([1.3, origin + 0.013])
    dj.check_jacobian(ramp, jacobian(-1), p)
    assert not dj.check_jacobian(ramp, jacobian(+1), p, raise_exception=False)


def test_a_small_entry_of_a_sparse_jacobian_is_seen_beside_a_large_one():
    n, stiff, weak = 400, 5e7, 0.03

    def f(u):
        return stiff * u + weak * np.r_[u[1:], 0]

    def jacobian(sign):
        return lambda u: scipy.sparse.diags_array([np.full(n, stiff), np.full(n - 1, sign * weak)], offsets=[0, 1])

    dj.check_jacobian(f, jacobian(+1), np.ones(n))
    failure(f, jacobian(-1), np.ones(n), check=dj.check_jacobian)


@pytest.mark.parametrize("seed", range(3))
def test_a_wrong_series_for_small_arguments_is_seen_in_a_black_box(seed):
    def versine(x):
        return float(2 * np.sin(np.linalg.norm(x) / 2) ** 2)

    def gradient(leading):
        def grad(x):
            angle = np.linalg.norm(x)
            return x * (leading - angle**2 / 6 if angle < 1e-4 else np.sin(angle) / angle)

        return grad

    x = np.array([0.3, -0.5, 0.2])
    dj.check_grad(versine, gradient(1.0), x, seed=seed)
    failure(versine, gradient(0.5), x, seed=seed)
