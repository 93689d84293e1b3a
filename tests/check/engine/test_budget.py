"""A pass makes a bounded number of calls, whatever the size, and a check keeps no executables."""

import gc

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest

import derivjax as dj
from derivjax.check.engine.budget import CALLS_PER_POINT, MOST_CALLS


def counted_softplus(calls, dtype):
    def f(x, scale):
        calls.append(None)
        return np.logaddexp(0, (scale * x).astype(dtype)).sum()

    return f, lambda x, scale: scale / (1 + np.exp(-scale * x))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [3, 300])
def test_a_default_pass_of_a_black_box(size, dtype):
    calls = []
    report = dj.check_grad(*counted_softplus(calls, dtype), np.linspace(-1, 1, size), 1.5, shapes=("n", None))
    assert len(calls) <= MOST_CALLS
    assert "sizes" in str(report)


@pytest.mark.parametrize("points", [6, 20])
def test_points_bound_the_calls_and_every_entry_is_still_seen(points):
    calls, x = [], np.linspace(-1, 1, 50)
    f, grad = counted_softplus(calls, np.float64)
    dj.check_grad(f, grad, x, 1.5, points=points, vary=False)
    assert len(calls) <= CALLS_PER_POINT * points
    for entry in (0, 17, 49):
        wrong = lambda x, scale, entry=entry: grad(x, scale) * np.where(np.arange(50) == entry, 1.01, 1)
        assert dj.check_grad(f, wrong, x, 1.5, points=points, vary=False, raise_exception=False).verdict == "fail"


def kernel(launches=lambda g: 1):
    """tanh in float32, outside PyTorch. `launches` says how often its backward pass adds to the result."""
    torch = pytest.importorskip("torch")

    class Tanh(torch.autograd.Function):
        calls = 0

        @staticmethod
        def forward(ctx, x):
            Tanh.calls += 1
            ctx.y = np.tanh(x.detach().numpy().astype(np.float32))
            return torch.tensor(ctx.y, dtype=x.dtype)

        @staticmethod
        def backward(ctx, g):
            return launches(g) * g * torch.tensor(1 - ctx.y**2, dtype=g.dtype)

    return Tanh, torch.linspace(-1, 1, 12).reshape(3, 4)


def test_a_default_pass_of_an_opaque_operation():
    op, x = kernel()
    dj.check_op(op, x)
    assert op.calls <= MOST_CALLS


def test_the_first_backward_pass_at_a_new_size_is_not_thrown_away():
    seen = {(3, 4)}

    def twice_when_new(g):
        is_new = tuple(g.shape) not in seen
        seen.add(tuple(g.shape))
        return 2 if is_new else 1

    report = dj.check_op(*kernel(twice_when_new), raise_exception=False)
    assert (report.verdict, report.mistake.kind) == ("fail", "side_effect")
    assert "on its first call" in report.headline


def test_a_failing_check_with_an_edit_keeps_no_executable():
    def check_a_new_function():
        def backward(x, dy):
            return (dy * jnp.sin(x),)

        cosine = jax.custom_vjp(lambda x: jnp.cos(x))
        cosine.defvjp(lambda x: (cosine(x), x), backward)
        assert dj.check_op(cosine, jnp.ones(3), vary=False, raise_exception=False).fix

    def executables():
        gc.collect()
        return len(jax.extend.backend.get_backend().live_executables())

    check_a_new_function()
    before = executables()
    check_a_new_function()
    assert executables() <= before
