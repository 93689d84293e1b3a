"""check_op on JAX. The same on PyTorch is in test_torch.py."""

import functools
import os
import subprocess
import sys

import equinox
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import pallas
from jaxtyping import Array, Float

import derivjax as dj
from benchmarks import operations
from tests.check.helpers import A, X, failure, w

pytestmark = pytest.mark.usefixtures("without_edits")  # which have their own tests

failure = functools.partial(failure, check=dj.check_op)


def ruled(f, backward):
    op = jax.custom_vjp(f)
    op.defvjp(lambda *args: (op(*args), args), lambda args, g: backward(g, *args))
    return op


def sine(slope):
    op = jax.custom_jvp(lambda x: jnp.sin(x))
    op.defjvp(lambda primals, tangents: (op(*primals), slope(*primals) * tangents[0]))
    return op


@pytest.mark.parametrize(
    "fault, kind, words, dtype",
    [
        ("last rows", "size", "dw is wrong when x's first size is above 4 and not a multiple of 4", np.float64),
        ("shift", "option", "when shift=True", np.float64),
        ("needs", "side_effect", "dw is wrong when only w needs a gradient", np.float64),
        ("narrow sum", "precision", "in bfloat16 when x's first size is", jnp.bfloat16),
    ],
)
def test_a_fault_that_the_example_hides(fault, kind, words, dtype):
    op, args = operations.in_jax(operations.gate, fault, 4), [a.astype(dtype) for a in (X[:8], w, w)]
    report = failure(op, *args, shapes=("_ 4", "4", "4"), points=4)
    assert (report.mistake.kind, len(report.counterexample)) == (kind, 3)
    assert words in report.headline
    assert report.mistake.source.startswith("operations.py:")


def test_a_right_operation_passes_every_row():
    report = dj.check_op(operations.in_jax(operations.norm, None, 4), *(a.astype(np.float32) for a in (X, w, w)))
    assert all(row in report.details[-2] for row in ("sizes", "options", "side effects", "precision"))


def test_a_size_at_which_only_the_backward_pass_raises_fails_if_it_was_declared():
    square = lambda g, a, b: (g @ b.T, (a.T @ g).reshape(len(b), len(b)))

    def annotated(a: Float[Array, "4 4"], b: Float[Array, "4 k"]):
        return a @ b

    report = dj.check_op(ruled(lambda a, b: a @ b, lambda g, a, b: square(g, a[:4], b)), A, A, argnums=1, points=4)
    assert any("only the backward pass raises" in line for line in report.unchecked)
    assert "raises when k" in failure(ruled(annotated, square), A, A, points=4).headline


@pytest.mark.parametrize(
    "f, backward, args, why",
    [
        (lambda q: q[2] ** 2, lambda g, q: (jnp.zeros_like(q).at[2].set(2 * g * q[2]),), [w[:3]], "out of bounds"),
        (lambda x: x[:4] @ x[:4], lambda g, x: (2 * g * x,), [w], "ignores the end of x"),
        (lambda x, on: jnp.sum(x**2) * on.sum(), lambda g, x, on: (2 * g * x, None), [w, np.arange(4) == 1], "repeats"),
    ],
)
def test_a_call_that_it_was_not_meant_for_is_no_failure(f, backward, args, why):
    assert any(why in line for line in dj.check_op(ruled(f, backward), *args, points=4).unchecked)


def test_a_leading_axis_counts_only_if_the_function_takes_it_for_a_batch():
    by_length = lambda g, x: (jnp.full_like(x, g / len(x)),)
    assert "a leading axis is added to x" in failure(ruled(lambda x: jnp.mean(x), by_length), w, points=4).headline
    assert dj.check_op(ruled(lambda x: jnp.cumsum(x), lambda g, x: (jnp.cumsum(g[::-1])[::-1],)), w, points=4)


def test_a_large_example_is_checked_at_small_sizes_and_at_its_own():
    x = np.random.default_rng(0).normal(size=6000)
    assert len(failure(sine(jnp.sin), x).counterexample[0]) < 10
    assert failure(sine(lambda x: jnp.cos(x) * (len(x) < 5000)), x, points=4).counterexample[0].shape == (5000,)


def test_the_ties_of_a_large_example_count():
    shared = lambda g, x: (g * (x == x.max()) / (x == x.max()).sum().astype(x.dtype),)  # the count overflows
    failure(ruled(lambda x: jnp.max(x), shared), np.ones(70_000, np.float16), points=4)


def test_the_second_order_and_a_forward_mode_that_cannot_be_transposed():
    cut = sine(lambda x: jnp.cos(jax.lax.stop_gradient(x)))
    assert dj.check_op(cut, w, vary=False)
    assert "the second backward pass" in failure(cut, w, order=2, vary=False).headline
    assert dj.check_op(sine(jnp.cos), w, order=2, vary=False)
    looped = jax.custom_jvp(lambda x: 8 * x)
    doubling = lambda t: jax.lax.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, 2 * s[1]), (0, t))[1]
    looped.defjvp(lambda primals, tangents: (8 * primals[0], doubling(tangents[0])))
    report = dj.check_op(looped, w, vary=False)
    assert report.headline.startswith("the forward mode")
    assert report.unchecked[0].startswith("the backward pass, which raises")


def test_a_rule_that_is_wrong_only_under_vmap():
    double = jax.custom_batching.custom_vmap(lambda g: 2 * g)
    double.def_vmap(lambda size, batched, g: (3 * g, True))
    assert "under vmap" in failure(ruled(lambda x: 2 * x, lambda g, x: (double(g),)), w, shapes=["4"]).headline


def test_a_reference_must_have_the_same_values():
    assert dj.check_op(sine(jnp.cos), w, reference=jnp.sin, vary=False)
    assert "disagrees with tanh" in failure(sine(jnp.cos), w, reference=jnp.tanh, vary=False).headline


def test_a_module_has_its_parameters_differentiated_and_named():
    class Scale(equinox.Module):
        gain: jax.Array
        slip: float = equinox.field(static=True)

        def __call__(self, x):
            return ruled(jnp.multiply, lambda g, a, b: (g * b, self.slip * g * a))(x, self.gain)

    assert dj.check_op(Scale(jnp.ones(4), 1.0), w, vary=False)
    assert failure(Scale(jnp.ones(4), -1.0), w).mistake[:3] == ("sign", -1, "gain")
    assert dj.check_op(Scale(jnp.ones(4), -1.0), w, argnums=0, vary=False)


class Damped(equinox.Module):
    rate: float = equinox.field(static=True)

    def __call__(self, x):
        return ruled(lambda x: self.rate * x, lambda g, x: (g,))(x)


def test_a_modules_static_fields_are_varied():
    assert "when rate=0.7" in failure(Damped(1.0), w, points=4).headline
    assert dj.check_op(Damped(1.0), w, vary=dict(rate=[]), points=4)
    stack = equinox.nn.Sequential([equinox.nn.Lambda(Damped(1.0))])
    assert "when layers.0.fn.rate=0.7" in failure(stack, w, points=4).headline
    assert "other values of rate" in str(dj.check_op(jax.vmap(Damped(1.0)), w, points=4))


def test_arrays_from_outside_and_floats_beside_arrays_are_named():
    weights = jnp.asarray(A)
    report = dj.check_op(lambda p: p["gain"] * weights @ p["x"], dict(x=w, gain=2.0), vary=False, points=4)
    assert ["weights" in report.unchecked[0], "p['gain']" in report.unchecked[1]] == [True, True]
    assert "No hand-written rule ran" in str(report)


def test_a_rule_that_crashes_at_an_option_fails_unless_it_refuses():
    def make(refuses):
        @functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
        def stacked(x, twice=False):
            return jnp.stack([x, x]) if twice else x

        def backward(twice, _, g):
            assert not (refuses and twice)
            return (g,)

        stacked.defvjp(lambda x, twice: (stacked(x, twice), None), backward)
        return stacked

    assert failure(make(False), w, points=4).headline.startswith("the backward pass raises when twice=True")
    assert any("AssertionError" in line for line in dj.check_op(make(True), w, points=4).unchecked)


def test_a_surrogate_is_named_by_either_check():
    step = ruled(lambda x: jnp.sign(x), lambda g, x: (g / (1 + x**2),))
    assert failure(step, w).mistake.kind == failure(step, w, check=dj.check_rules).mistake.kind == "surrogate"
    assert dj.check_op(step, w, gradient_of=jnp.arctan, points=4)


def test_a_pallas_kernel_that_drops_its_last_block():
    def backward(g, x):
        def body(g, x, out):
            out[...] = g[...] * jnp.cos(x[...])

        block, shape = pallas.BlockSpec((2,), lambda i: (i,)), jax.ShapeDtypeStruct(x.shape, x.dtype)
        blocks = dict(grid=(max(len(x) // 2, 1),), in_specs=[block] * 2, out_specs=block)
        return (pallas.pallas_call(body, shape, interpret=True, **blocks)(g, x),)

    assert failure(ruled(lambda x: jnp.sin(x), backward), w.astype(np.float32)).counterexample[0].shape == (3,)


def test_errors_at_the_example():
    report = failure(ruled(lambda x: 2 * x, lambda g, x: (g.nothing,)), w)
    assert "the backward pass raises at the example" in report.headline
    assert report.mistake.source.startswith("test_op.py:")
    with pytest.raises(ZeroDivisionError):
        dj.check_op(lambda x: x * (1 / 0), w)
    with pytest.raises(ValueError, match="Nothing to differentiate"):
        dj.check_op(jnp.sin, np.arange(3))
    with pytest.raises(ValueError, match="order must be"):
        dj.check_op(jnp.sin, w, order=3)


def test_an_operation_runs_on_its_device_and_nothing_imports_torch():
    script = """
import sys, jax, jax.numpy as jnp, derivjax as dj
second, seen = jax.devices()[1], set()

def backward(x, g):
    seen.update(() if isinstance(g, jax.core.Tracer) else g.devices())
    return (g * jnp.cos(x),)

op = jax.custom_vjp(jnp.sin)
op.defvjp(lambda x: (jnp.sin(x), x), backward)
dj.check_op(op, jax.device_put(jnp.ones(3), second), vary=False, points=4)
assert seen == {second} and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"JAX_NUM_CPU_DEVICES": "2"}, check=True)


def test_a_keyword_array_is_not_differentiated_and_the_report_says_so():
    report = dj.check_op(lambda x, gain: gain * x, w, kwargs=dict(gain=w), vary=False, points=4)
    assert report.unchecked[0].startswith("the gradient of gain")
