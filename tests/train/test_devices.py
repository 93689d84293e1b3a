import functools
import os
import pickle
import socket
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import derivjax as dj
from derivjax.models import LinearRegression, LogisticRegression, Network, SoftmaxRegression
from derivjax.train import devices, loop
from derivjax.train.precision import full_products
from tests.train import sharded_fits
from tests.train.shared import ADAM, LABELS, THREE, VALUES, X, flat, lowered_products

on_one_device = functools.cache(sharded_fits.fit)


def run_and_compare(folder, arguments, devices_each, names):
    """Run one process of `sharded_fits` for each list of `arguments`."""
    environment = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices_each)}
    outputs = [folder / f"{i}.pickle" for i in range(len(arguments))]
    command = [sys.executable, "-W", "error::UserWarning", "-m", "tests.train.sharded_fits"]
    root = Path(__file__).parents[2]
    processes = [
        subprocess.Popen([*command, out, *args], cwd=root, env=environment) for out, args in zip(outputs, arguments)
    ]
    try:
        expected = {name: on_one_device(name) for name in names}
        assert [process.wait(timeout=600) for process in processes] == [0] * len(processes)
    finally:
        for process in processes:
            process.kill()
            process.wait()
    for output in outputs:
        results = pickle.loads(output.read_bytes())
        assert len(results) == len(expected) + len(sharded_fits.ALREADY_SHARDED)
        gaps = {name: np.abs(flat(found) - flat(expected[name.split(",")[0]])).max() for name, found in results.items()}
        assert not {name: gap for name, gap in gaps.items() if not gap < 1e-9}


def test_four_devices_give_the_result_of_one(tmp_path):
    run_and_compare(tmp_path, [[]], devices_each=4, names=sharded_fits.FITS)


def test_two_processes_give_the_result_of_one(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    run_and_compare(tmp_path, [[address, "0"], [address, "1"]], devices_each=1, names=sharded_fits.ACROSS_PROCESSES)


class Lowered(Exception):
    """Ends a fit once its loop has been lowered, to save compiling it."""


@pytest.mark.parametrize(
    ("model", "y", "options"),
    [
        (LinearRegression(), VALUES, {"optimizer": ADAM}),
        (LogisticRegression(), LABELS, {"optimizer": optax.lbfgs()}),
        (SoftmaxRegression(l1=1.0), THREE, {"solver": "lbfgs"}),
        (Network(), THREE, {}),
        (Network(), THREE, {"optimizer": ADAM, "batch_size": 8, "gradient": "autodiff"}),
        (sharded_fits.OWN, sharded_fits.PARTS, {"init": np.zeros(3), "check": False}),
    ],
)
def test_the_loops_lower_for_accelerators_in_full_precision(monkeypatch, model, y, options):
    def lower(self, state, batches=None):
        chunk = functools.partial(loop.run_chunk, self.step)
        assert len(lowered_products(chunk, self.objective, state, batches, np.int32(0), np.int32(1))) > 1
        raise Lowered

    monkeypatch.setattr(loop.Loop, "run", lower)
    monkeypatch.setattr("derivjax.train.objective.platform_of", lambda _: "gpu")
    with pytest.raises(Lowered):
        dj.fit(model, X, y, dtype=np.float32, **options)


def test_a_product_left_to_the_hardware_would_be_noticed():
    with pytest.raises(AssertionError):
        lowered_products(jnp.dot, np.ones(3, np.float32), np.ones(3, np.float32))


def test_float64_stays_on_the_host_where_the_device_has_none(monkeypatch):
    monkeypatch.setattr(devices, "supports", lambda device, dtype: dtype != np.float64)
    with pytest.warns(UserWarning, match=r"no float64.*dtype=np.float32") as caught:
        assert dj.fit(LinearRegression(), X, VALUES).params.weights.dtype == np.float64
    assert caught[0].filename == __file__
    assert dj.fit(LinearRegression(), X, VALUES, dtype=np.float32).params.weights.dtype == np.float32


@pytest.mark.parametrize("platform", ["cpu", "gpu", "tpu"])
def test_only_a_cpu_runs_its_loops_at_the_default_precision(platform):
    with full_products(platform):
        assert ("HIGHEST" in str(jax.make_jaxpr(lambda A: A.T @ A)(X.copy()))) == (platform != "cpu")
