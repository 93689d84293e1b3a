"""A check among other people's settings, loops and threads."""

import contextlib
import signal
import subprocess
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import derivjax as dj
from derivjax.check import progress
from tests.check.helpers import X, failure, opaque, w


def sines(x):
    return jnp.sum(jnp.sin(x))


@contextlib.contextmanager
def flags(*names):
    known = [name for name in names if name in jax.config.values]
    for name in known:
        jax.config.update(name, True)
    try:
        yield
    finally:
        for name in known:
            jax.config.update(name, False)


SETTINGS = {
    "checking leaks": jax.checking_leaks,
    "strict promotion": lambda: jax.numpy_dtype_promotion("strict"),
    "the coming defaults": lambda: flags("jax_custom_vjp3", "jax_custom_jvp3", "jax_remat3", "jax_scan3"),
}


@pytest.mark.parametrize("setting", SETTINGS)
def test_under_settings_of_jax(setting):
    def model(term):
        swish = jax.custom_vjp(lambda x: x * jax.nn.sigmoid(x))
        backward = lambda x, g: (g * jax.nn.sigmoid(x) * (1 + term * x * jax.nn.sigmoid(-x)),)
        swish.defvjp(lambda x: (x * jax.nn.sigmoid(x), x), backward)
        layer = jax.checkpoint(lambda h: jax.nn.softplus(jax.vmap(swish)(h)))
        return lambda x: lax.scan(lambda h, _: (layer(h), None), x, None, length=2)[0].sum()

    with SETTINGS[setting]():
        assert "<lambda>" in dj.check_rules(model(1), w, points=8).headline
        assert failure(model(0), w, points=8, check=dj.check_rules).mistake[:2] == ("term", 0)
        assert not dj.check_grad(model(0), jax.jit(jax.grad(model(1))), w, points=8).unchecked[1:]
        tapped = lambda x: sines(dj.tap("z", 2 * x))
        assert dj.check_backward(tapped, lambda x: (2 * np.cos(2 * x), {"z": np.cos(2 * x)}), w, points=4)


def test_without_a_cpu_back_end(monkeypatch):
    def local_devices(backend=None):
        if backend == "cpu":
            raise RuntimeError("Unknown backend cpu")
        return jax.devices()

    monkeypatch.setattr(jax, "local_devices", local_devices)
    seen = set()
    grad = lambda x: seen.add((jax.config.jax_default_device, jax.config.jax_default_matmul_precision)) or np.cos(x)
    assert dj.check_grad(sines, grad, w)
    assert seen == {(jax.devices()[0], "highest")}


@jax.jit
def root(x):
    """Newton's method, which never stops for a negative number."""
    return lax.while_loop(lambda z: abs(z * z - x).max() > 1e-13 * abs(x).max(), lambda z: (z + x / z) / 2, x + 1)


@pytest.mark.parametrize(
    "f, grad",
    [
        (lambda x: root(x).sum(), lambda x: 0.5 / root(x)),
        (opaque(lambda x: float(root(x).sum())), lambda x: 0.5 / np.sqrt(x)),
        (lambda x: jnp.sqrt(abs(x)).sum(), opaque(lambda x: 0.5 / np.asarray(root(x)))),
        (lambda x: jax.vmap(root)(x).sum(), lambda x: 0.5 / np.sqrt(x)),
    ],
    ids=["traced", "in a black box", "only in the derivative", "batched"],
)
def test_a_compiled_loop_that_need_not_stop(f, grad):
    report = dj.check_grad(f, grad, np.array([2.0, 3.0]), points=5)
    assert any("does not end" in line for line in report.unchecked)


@pytest.mark.skipif(sys.platform == "win32", reason="sends a Unix signal")
def test_ctrl_c_stops_a_loop_that_never_ends_at_the_example():
    code = """if True:
        import signal, jax, derivjax as dj
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job would ignore it
        def f(x):
            print("started", flush=True)
            return jax.lax.while_loop(lambda z: z > 0, lambda z: z + 0, x)
        dj.check_grad(f, f, 1.0)
    """
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        try:
            child.stdout.readline()
            time.sleep(1.5)  # by now it runs compiled
            child.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in child.communicate(timeout=60)[1]
        finally:
            child.kill()


def test_only_a_long_check_shows_progress(monkeypatch, capsys):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 3600)
    dj.check_grad(sines, np.cos, w, points=3)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    dj.check_grad(sines, np.cos, w, points=3)
    assert "Checking cos: 3 points" in capsys.readouterr().err


@pytest.mark.parametrize("grad", [np.cos, np.sin])
def test_few_points_mean_few_calls(grad):
    calls = []
    dj.check_grad(opaque(lambda x: calls.append(x) or np.sin(x).sum()), grad, X[0], points=3, raise_exception=False)
    assert len(calls) <= 150
