"""`fit` on JAX's default device against the CPU. The section's docstring is its caption in the results."""

import dataclasses

import jax
import numpy as np

from benchmarks.problems import LINEAR, NONLINEAR
from benchmarks.rows import OURS, Row, size_of
from derivjax.devices import cpu, default_device
from derivjax.timing import Prepared, race, timed

NAMES = ("Ridge", "Logistic", "Softmax", "Poisson", "Network (softmax)", "SVM", "Kernel ridge", "Kernel logistic")
TOLERANCE = 1e-3


def against_cpu(scale):
    """Fits in float32, with X on the device already, against the same fits on the CPU. The error is the relative
    difference of their losses."""
    for name in NAMES:
        problem = (LINEAR | NONLINEAR)[name](scale)
        X = problem.X.astype(np.float32)
        on_device, device_loss = time_fit(dataclasses.replace(problem, X=jax.device_put(X, default_device())), scale)
        with jax.default_device(cpu()):
            on_cpu, cpu_loss = time_fit(dataclasses.replace(problem, X=X), scale)
        error, label = abs(device_loss / cpu_loss - 1), f"{name}, {size_of(X)}"
        yield Row(label, OURS, *on_device, error, error <= max(TOLERANCE, problem.tolerance))
        yield Row(label, "the CPU", *on_cpu)


def time_fit(problem, scale):
    seconds, result = timed(problem.fit)
    (timing,) = race([Prepared(problem.fit, seconds, None)], seconds=0.7 * scale, rounds=3)
    return timing, float(result.losses[-1])
