import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from derivjax.fused import rows as module
from derivjax.fused.blocks import sum_blocks
from derivjax.fused.rows import Rows


def moments(A, y, weight):
    return (weight * y) @ A, A.T @ A


@pytest.mark.parametrize("place", [np.asarray, np.asfortranarray, jnp.asarray])
def test_a_sum_over_blocks_is_the_plain_sum(place, monkeypatch):
    monkeypatch.setattr(module, "_DEVICE_BLOCK", 2**14)
    rng = np.random.default_rng(0)
    X, y, weight, origin = rng.normal(size=(70_001, 3)), rng.normal(size=70_001), rng.random(70_001), np.arange(3.0)
    with jax.enable_x64(True):
        sums = Rows(place(X), place(y), place(weight), weight.sum(), origin).sum(moments)
    for found, plain in zip(sums, moments(X - origin, y, weight)):
        assert_allclose(found, plain, rtol=1e-11)


def test_the_running_sum_loses_nothing_over_many_blocks():
    values = np.full(400_003, 0.1, np.float32)
    total = jax.jit(lambda values: sum_blocks(jnp.sum, (values,), 4))(values)
    assert_allclose(total, values.sum(dtype=float), rtol=2e-7)


def test_only_columns_far_from_zero_are_shifted_and_rows_without_weight_have_no_say():
    X = np.random.default_rng(0).normal(size=(1000, 3)) * [1, 1, 0] + [1, 1e6, 0.1]
    X[:900], weight = -1e12, np.repeat([0.0, 1], [900, 100])
    origin = Rows.of(X, X[:, 0], weight, 100, centre=True).origin
    assert origin[[0, 2]].tolist() == [0, 0.1]
    assert abs(origin[1] - 1e6) < 1


def test_an_array_on_one_cpu_is_read_in_place():
    X = jnp.ones((1000, 4))
    assert Rows.of(X, X[:, 0], None, 1000, centre=False).X.ctypes.data == X.unsafe_buffer_pointer()
