"""Each hand derivative exists once: break it, and both `check_model` and the default fit are affected.

A network needs no row here: its solver calls `grad` itself.
"""

import warnings

import jax
import numpy as np
import pytest
import scipy.sparse

import derivjax as dj
from derivjax import models
from derivjax.models import chain, losses, machines, poisson, svm
from derivjax.models.catalog import check_builtin
from derivjax.models.penalties import Penalty
from derivjax.train.linear import iterative
from derivjax.train.machines import box_qp
from tests.train.shared import LABELS, THREE, VALUES, X, flat

FITS = {  # by their names in the table of models
    "LinearRegression": (models.LinearRegression(l2=5.0), VALUES),
    "LogisticRegression": (models.LogisticRegression(l2=1.0), LABELS),
    "SoftmaxRegression": (models.SoftmaxRegression(l2=1.0, l1=0.1), THREE),
    "PoissonRegression": (models.PoissonRegression(), THREE),
    "KernelRidge": (models.KernelRidge(), VALUES),
    "KernelLogisticRegression": (models.KernelLogisticRegression(), LABELS),
    "SVM": (models.SVM(), LABELS),
}
BREAKS = [
    ("LinearRegression", [chain], "gradient"),
    ("SoftmaxRegression", [chain], "hessian"),
    ("LogisticRegression", [Penalty], "curvature"),
    ("LogisticRegression", [losses.Logistic], "slope"),
    ("LogisticRegression", [losses.Logistic], "curvature"),
    ("LogisticRegression", [chain], "hessian_times"),
    ("PoissonRegression", [poisson.Poisson], "curvature"),
    ("KernelRidge", [machines.KernelMachine], "row_slopes"),
    ("KernelRidge", [machines.KernelMachine], "centre_slopes"),
    ("KernelLogisticRegression", [machines.SmoothMachine], "row_curvatures"),
    ("SVM", [svm, box_qp], "dual_residual"),
]


def outcome(model, features, y):
    with warnings.catch_warnings(action="ignore"):
        result = dj.fit(model, features, y, max_steps=2)
    return np.append(flat(result.params), result.losses[-1])


def forget_traces():
    """Of the compiled methods that call a broken part. Clearing all of JAX's caches would slow the other tests."""
    for family, method in (
        (machines.KernelMachine, "_grad"),
        (machines.KernelMachine, "_loss_and_grad"),
        (machines.SmoothMachine, "_hvp"),
    ):
        getattr(family, method).clear_cache()
    box_qp.update_pairs.clear_cache()


@pytest.fixture(autouse=True)
def forget_broken_traces():
    yield
    forget_traces()


@pytest.mark.parametrize(("name", "homes", "part"), BREAKS, ids=[f"{name}-{part}" for name, _, part in BREAKS])
def test_the_derivative_that_is_checked_is_the_one_that_trains(name, homes, part, monkeypatch):
    (model, y), features, right = FITS[name], X, getattr(homes[0], part)
    if part == "hessian_times":  # only a large sparse problem is solved by products
        features = scipy.sparse.csr_array(X)
        monkeypatch.setattr(iterative, "SMALL", 0)
    before = outcome(model, features, y)
    for home in homes:
        assert getattr(home, part) is right
        monkeypatch.setattr(home, part, lambda *a, **k: jax.tree.map(lambda v: v + 0.1, right(*a, **k)))
    forget_traces()
    assert np.abs(outcome(model, features, y) - before).max() > 1e-9
    assert check_builtin(name).verdict == "fail"
