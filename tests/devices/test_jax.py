"""JAX's operations on an accelerator, and on several devices."""

import functools
import importlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import pallas
from jax.extend.core import Primitive
from jax.interpreters import mlir

import derivjax as dj
from derivjax.check.frontends import jax as frontend
from derivjax.devices import default_device
from tests.devices.helpers import check, mentions, quick, verdict_of

X = np.random.default_rng(0).normal(size=(8, 128)).astype(np.float32)


def rule(forward, backward):
    op = jax.custom_vjp(forward)
    op.defvjp(lambda *args: (forward(*args), args), lambda args, g: backward(g, *args))
    return op


def launch(body, platform, *args):
    """Runs a Pallas kernel on whole arrays, by the back end that this JAX has for the platform."""
    out = jax.ShapeDtypeStruct(args[0].shape, args[0].dtype)
    if platform != "gpu":
        return pallas.pallas_call(body, out, interpret=platform == "cpu")(*args)
    try:
        triton = importlib.import_module("jax.experimental.pallas.triton")
    except ImportError:
        return importlib.import_module("jax.experimental.pallas.mosaic_gpu").kernel(body, out_type=out)(*args)
    return pallas.pallas_call(body, out, compiler_params=triton.CompilerParams())(*args)


def pallas_cube(platform, factor):
    def forward(x, y):
        y[...] = x[...] * x[...] * x[...]

    def backward(g, x, dx):
        dx[...] = factor * g[...] * x[...] * x[...]

    return rule(lambda x: launch(forward, platform, x), lambda g, x: (launch(backward, platform, g, x),))


@pytest.mark.parametrize(("factor", "verdict"), [(3, "pass"), (3.15, "fail")])
def test_a_pallas_kernel(factor, verdict, jax_device):
    report = check(pallas_cube(jax_device.platform, factor), jnp.asarray(X), points=6)
    assert report.verdict == verdict, report
    assert verdict == "fail" or mentions(report, "Declare shapes=")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # of Pallas's Triton back end
@pytest.mark.parametrize(("platform", "lowered_for"), [("gpu", "cuda"), ("tpu", "tpu")])
def test_that_kernel_lowers_for_accelerators(platform, lowered_for):
    gradient = jax.jit(jax.grad(lambda x: pallas_cube(platform, 3)(x).sum()))
    assert "custom_call" in gradient.trace(X).lower(lowering_platforms=(lowered_for,)).as_text()


def only_on(device, compute):
    """A primitive that refuses any other device, as a compiled kernel does."""

    def refusing(x):
        if default_device() != device:
            raise ValueError("Only interpret mode is supported on CPU backend.")
        return compute(x)

    kernel = Primitive("kernel")
    kernel.def_abstract_eval(lambda x: x)
    kernel.def_impl(refusing)
    mlir.register_lowering(kernel, mlir.lower_fun(refusing, multiple_results=False))
    return lambda x: kernel.bind(x)


def recorded(op, x, **options):
    with dj.record() as recording:
        jax.jit(lambda x: op(2 * x))(x)
    return recording.check(**options)


CHECKS = {
    "check_op": dj.check_op,
    "with a reference": functools.partial(dj.check_op, reference=jnp.sin),
    "from NumPy": lambda op, x, **options: dj.check_op(op, np.asarray(x), **options),
    "check_rules": lambda op, x, **options: dj.check_rules(lambda x: op(op(x)), x, **options),
    "check_grad": lambda op, x, **options: dj.check_grad(
        lambda x: op(x).sum(), jax.grad(lambda x: op(x).sum()), x, **options
    ),
    "record": recorded,
}


@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (1.05, "fail")])
@pytest.mark.parametrize("name", CHECKS)
def test_a_kernel_that_runs_only_on_its_device(name, factor, verdict, jax_device):
    op = rule(only_on(jax_device, jnp.sin), lambda g, x: (factor * g * jnp.cos(x),))
    report = CHECKS[name](op, jnp.asarray(X[0, :3]), points=5, raise_exception=False)
    assert report.verdict == verdict, report


def test_an_example_takes_the_check_to_its_device(jax_device):
    op, x = rule(only_on(jax_device, jnp.sin), lambda g, x: (g * jnp.cos(x),)), jax.device_put(X[0, :3], jax_device)
    with jax.default_device(jax.devices("cpu")[0]):
        assert quick(op, x)


def test_the_default_precision_of_a_product_fails_nothing(jax_device):
    def dot(a, b):
        if jax_device.platform == "cpu" and a.dtype == np.float32 and not jax.config.jax_default_matmul_precision:
            a, b = (jax.lax.reduce_precision(c, 8, 7) for c in (a, b))  # as a TPU does
        return a @ b

    linear = rule(dot, lambda g, x, w: (dot(g, w.T), dot(x.T, g)))
    report = quick(linear, jnp.asarray(X[:4, :3]), jnp.asarray(X[4:7, :5]))
    assert report and report.resolution < 1e-3, report


def test_a_device_without_float64_is_given_none(jax_device, monkeypatch):
    monkeypatch.setattr(frontend, "supports", lambda device, dtype: False)
    types = set()
    op = rule(lambda x: types.add(x.dtype.name) or jnp.sin(x), lambda g, x: (g * jnp.cos(x),))
    assert mentions(quick(op, jnp.asarray(X[0, :3])), "its device has none")
    assert types == {"float32"}


def test_a_lost_device_names_its_call(jax_device, monkeypatch):
    def lost(*args, **kwargs):
        raise jax.errors.JaxRuntimeError("CUDA_ERROR_ILLEGAL_ADDRESS")

    def overrunning(x):
        if len(x) == 2:
            monkeypatch.setattr(jax, "device_put", lost)
        return jnp.sin(x)

    op = rule(only_on(jax_device, overrunning), lambda g, x: (g * jnp.cos(x),))
    report = check(op, jnp.asarray(X[0, :4]), shapes=("n",), points=4)
    assert report.verdict == "inconclusive" and "(2,)" in report.details[0], report


@pytest.mark.parametrize(("factor", "verdict"), [(2, "pass"), (4, "fail")])
@pytest.mark.parametrize("axis_type", [jax.sharding.AxisType.Explicit, jax.sharding.AxisType.Auto])
def test_a_sharded_example_keeps_its_sharding(axis_type, factor, verdict):
    devices = jax.devices() if jax.device_count() > 1 else jax.devices("cpu")
    square = rule(jnp.square, lambda g, x: (factor * g * x,))
    with jax.set_mesh(jax.make_mesh((2,), ("i",), (axis_type,), devices=devices[:2])):
        local = lambda x, w: square(x) * jax.lax.psum(w.sum(), "i")
        op = jax.shard_map(local, in_specs=jax.P("i"), out_specs=jax.P("i"))
        assert verdict_of(op, *jax.device_put((X[0, :4], X[1, :4]), jax.P("i")), points=3, vary=False) == verdict


def test_a_sharded_example_needs_no_mesh_in_context():
    devices = jax.devices() if jax.device_count() > 1 else jax.devices("cpu")
    mesh = jax.make_mesh((2,), ("i",), (jax.sharding.AxisType.Explicit,), devices=devices[:2])
    x = jax.device_put(X[:4, :3], jax.NamedSharding(mesh, jax.P("i")))
    assert check(jnp.sin, x, points=3, shapes=(None,))
    assert not mentions(dj.check_grad(lambda x: jnp.sin(x).sum(), jnp.cos, x, points=3), "cannot trace")
