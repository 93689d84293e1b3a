"""Every model's gradient and every solver, on an accelerator."""

import jax
import numpy as np
import optax
import pytest

import derivjax as dj
from derivjax import models
from derivjax.devices import supports
from derivjax.fused import jit_unless_cpu, rows
from derivjax.kernels import Gaussian
from derivjax.models.catalog import MODELS, builtin_case
from derivjax.timing import relative_difference
from derivjax.train.machines import gram

rng = np.random.default_rng(0)
X = rng.normal(size=(300, 5))
VALUES = np.sin(X[:, 0]) + X[:, 1] + 0.3 * rng.normal(size=300)
LABELS, CLASSES, COUNTS = (VALUES > 0).astype(int), np.digitize(VALUES, [-0.7, 0.7]), rng.poisson(np.exp(X[:, 0] / 2))
KERNEL = Gaussian(sigma=2.0)
STEPS = {"optimizer": optax.sgd(0.05), "max_steps": 30, "tol": 0}
OWN = dj.Model(lambda w, X, y: ((X @ w - y) ** 2).mean(), lambda w, X, y: 2 * X.T @ (X @ w - y) / len(y))

FITS = {
    "normal equation": (models.LinearRegression(l2=1.0), VALUES, {"solver": "normal"}),
    "lasso": (models.LinearRegression(l1=20.0), VALUES, {"solver": "newton"}),
    "logistic by Newton": (models.LogisticRegression(l2=1.0), LABELS, {"solver": "newton"}),
    "logistic by L-BFGS": (models.LogisticRegression(l2=1.0), LABELS, {"solver": "lbfgs"}),
    "softmax": (models.SoftmaxRegression(l2=1.0), CLASSES, {}),
    "Poisson": (models.PoissonRegression(l2=1.0), COUNTS, {}),
    "network by L-BFGS": (models.Network(hidden=(1,), activation="tanh", output="linear", l2=3.0), VALUES, {}),
    "network by minibatches": (models.Network(hidden=(4,), output="softmax"), CLASSES, STEPS | {"batch_size": 50}),
    "SVM": (models.SVM(kernel=KERNEL), LABELS, {"solver": "dual"}),
    "kernel ridge": (models.KernelRidge(kernel=KERNEL, l2=1.0), VALUES, {"solver": "cholesky"}),
    "kernel ridge in features": (models.KernelRidge(kernel=KERNEL, l2=1.0), VALUES, {"solver": "features"}),
    "kernel logistic": (models.KernelLogisticRegression(kernel=KERNEL, l2=1.0), LABELS, {"solver": "newton"}),
    "a user's model": (OWN, VALUES, {"init": np.zeros(5)}),
}


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request, jax_device):
    if not supports(jax_device, request.param):
        pytest.skip("the device has no float64")
    return request.param


@pytest.mark.parametrize("name", MODELS)
def test_the_hand_gradient_is_that_of_autodiff(name, dtype, jax_device):
    case = builtin_case(name, np.random.default_rng(0), rows=700, features=33)
    with jax.enable_x64(dtype == np.float64), jax.default_matmul_precision("highest"):
        model, *args = case.model, *jax.device_put(case[1:], jax_device)
        hand, reference = jax.jit(lambda model, *args: (model.grad(*args), model.autodiff_grad(*args)))(model, *args)
        assert jax.tree.leaves(hand)[0].devices() == {jax_device}
        assert relative_difference(hand, reference) < 1000 * np.finfo(dtype).eps


@pytest.mark.parametrize("name", FITS)
def test_a_solver_gives_its_result_on_the_cpu(name, dtype, jax_device, monkeypatch):
    model, y, options = FITS[name]
    with jax.default_device(jax.devices("cpu")[0]):
        on_cpu = dj.fit(model, X.astype(dtype), y, progress=False, **options)
    if jax_device.platform == "cpu":  # the stand-in must take an accelerator's paths
        monkeypatch.setattr(rows, "_is_on_one_cpu", lambda X: False)
        for module in (jit_unless_cpu, gram):
            monkeypatch.setattr(module, "is_on_cpu", lambda tree: False)
    with jax.enable_x64(True):
        placed = jax.device_put(X.astype(dtype), jax_device)
    on_device = dj.fit(model, placed, y, progress=False, **options)
    assert on_device.converged == on_cpu.converged
    assert on_device.losses[-1] == pytest.approx(on_cpu.losses[-1], rel=1e-4)
    if model is not OWN:
        found, expected = (result.predict(X.astype(dtype)) for result in (on_device, on_cpu))
        assert np.isclose(found, expected, atol=0.02).mean() >= 0.99  # a row may lie on a boundary between classes
