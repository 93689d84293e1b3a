"""The table of built-in models. `derivjax check`, the tests and the benchmark all read it, so a new row joins each."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from derivjax.check import Report
from derivjax.kernels import Gaussian, Linear, Polynomial
from derivjax.models.cases import Case, random_case
from derivjax.models.linear import LinearRegression, LogisticRegression, SoftmaxRegression
from derivjax.models.machines import KernelLogisticRegression, KernelRidge
from derivjax.models.network import Network
from derivjax.models.poisson import PoissonRegression
from derivjax.models.svm import SVM
from derivjax.models.verify import check_as_batch


def _linear(family: type) -> Callable[[np.random.Generator, int], Any]:
    return lambda rng, n: family(l2=rng.uniform(0.1, 2, n), l1=rng.uniform(0.1, 2))


def _network(output: str, *activations: str) -> Callable[[np.random.Generator, int], Any]:
    hidden = (4, 3)[: len(activations)]
    return lambda rng, n: Network(
        hidden=hidden, activation=activations, output=output, l2=rng.uniform(0.1, 2), l1=rng.uniform(0.1, 2)
    )


# Each row draws a model with random settings, for data with n features.
MODELS: dict[str, Callable[[np.random.Generator, int], Any]] = {
    "LinearRegression": _linear(LinearRegression),
    "LogisticRegression": _linear(LogisticRegression),
    "SoftmaxRegression": _linear(SoftmaxRegression),
    "PoissonRegression": _linear(PoissonRegression),
    "Network (sigmoid)": _network("sigmoid", "sigmoid"),
    "Network (softmax)": _network("softmax", "relu", "tanh"),
    "Network (linear)": _network("linear", "softplus", "identity"),
    "SVM": lambda rng, n: SVM(kernel=Gaussian(sigma=rng.uniform(0.7, 1.5) * n**0.5), C=rng.uniform(0.1, 2)),
    "KernelRidge": lambda rng, n: KernelRidge(
        kernel=Polynomial(degree=2, offset=rng.uniform(0, 2)), l2=rng.uniform(0.1, 2)
    ),
    "KernelLogisticRegression": lambda rng, n: KernelLogisticRegression(
        kernel=Gaussian(sigma=rng.uniform(0.7, 1.5) * n**0.5) + 1 / n * Linear(), l2=rng.uniform(0.1, 2)
    ),
}


def builtin_case(name: str, rng: np.random.Generator, rows: int, features: int) -> Case:
    """That row's model, with random settings, data and parameters."""
    return random_case(MODELS[name](rng, features), rng, rows, features)


def check_builtin(name: str, seed: int = 0) -> Report:
    """A quick `check_model` of that row: one random case, at a dozen points a derivative. It raises no failure."""
    rng = np.random.default_rng(seed)
    case = builtin_case(name, rng, rows=int(rng.integers(6, 12)), features=int(rng.integers(2, 6)))
    with jax.enable_x64(True):  # once, so that no check has to switch it and clean up after
        return check_as_batch(case, rng, seed, points=12)
