"""The test suites that `sweep_cost` runs. Each class is one."""

import json
import os
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from benchmarks import fused_operations, operations
from benchmarks.memory import peak_memory


@pytest.fixture(scope="session", autouse=True)
def measure():
    """From the first test to the last, so that neither imports nor checks count."""
    start = time.perf_counter()
    yield
    peak = peak_memory()
    with open(os.environ["SWEEP_MEASURES"], "w") as file:
        json.dump({"seconds": time.perf_counter() - start, "megabytes": peak / 1e6}, file)


def cube(name):
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    def backward(ctx, g):
        return 3 * g * ctx.saved_tensors[0] ** 2

    return type(
        name, (torch.autograd.Function,), {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    )


CUBES = [cube(f"Cube{number}") for number in range(16)]
LAYERS = fused_operations.cases(64, 32)
NORM = operations.in_jax(operations.norm, None, 1)


class TestTinyTensors:
    @pytest.mark.parametrize("turn", range(1000))
    def test_steps(self, turn):
        x = torch.randn(3, 5, requires_grad=True)
        for _ in range(50):
            CUBES[0].apply(x).sum().backward()
        assert torch.allclose(x.grad, 150 * x**2, rtol=1e-3)


class TestFusedLayers:
    @pytest.mark.parametrize("turn", range(500))
    @pytest.mark.parametrize("name", LAYERS)
    def test_layer(self, name, turn):
        layer, _, args = LAYERS[name]
        args = [arg.clone().requires_grad_(arg.is_floating_point()) for arg in args]
        layer(*args).sum().backward()
        assert args[0].grad.isfinite().all()


class TestLargeTensors:
    @pytest.mark.parametrize("turn", range(2))
    @pytest.mark.parametrize("rule", CUBES)
    def test_large(self, rule, turn):
        x = torch.rand(8192, 4096, requires_grad=True)
        rule.apply(x).sum().backward()
        assert x.grad.min() >= 0


def total(x, w):
    return jnp.sin(NORM(x, w, w)).sum()


def draw(rows, width):
    return np.random.default_rng(rows).standard_normal((rows, width), np.float32), jnp.ones(width)


class TestEagerJax:
    @pytest.mark.parametrize("turn", range(300))
    def test_steps(self, turn):
        for _ in range(5):
            assert jnp.isfinite(jax.grad(total)(*draw(8, 16))).all()


class TestCompiledJax:
    @pytest.mark.parametrize("rows", [*range(2, 50), *range(2**14, 2**14 + 4)])
    def test_shape(self, rows):
        step = jax.jit(jax.grad(lambda x, w: jax.lax.scan(lambda h, _: (h, total(h, w)), x, length=2)[1].sum()))
        assert jnp.isfinite(step(*draw(rows, 512))).all()
