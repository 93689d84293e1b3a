"""`fit` against other libraries, from NumPy in to NumPy out. Each section's docstring is its caption in the results."""

import functools
import importlib.util
import math
import pkgutil
import warnings
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from scipy.sparse import issparse
from sklearn.pipeline import Pipeline, make_pipeline

import derivjax as dj
from benchmarks.problems import LINEAR, NONLINEAR
from benchmarks.rows import OURS, Row, size_of
from derivjax.fused.sparse import SparseRows
from derivjax.timing import Prepared, race, timed

LIBRARIES = {"sklearn": "scikit-learn", "sklearnex": "intelex", "daal4py": "intelex", "glum": "glum", "skglm": "skglm"}


class Attempt(NamedTuple):
    fit: Callable
    seconds: float
    loss: float
    settings: str = ""


def linear(scale):
    """Linear models in float64. The error is how far the loss lies above the lowest found, and may be 1e-8 of it.

    Each peer has the fastest of its solvers, at the loosest tolerance that is this accurate.
    """
    for name, build in LINEAR.items():
        yield from contest(name, build(scale), scale)


def nonlinear(scale):
    """Networks take the same 20 epochs of Adam in float32, and their losses may lie 25% above the lowest.

    Kernel machines are in float64. The SVM's primal may lie 1e-4 above the lowest, and the other losses 1e-8.
    """
    for name, build in NONLINEAR.items():
        yield from contest(name, build(scale), scale)


def contest(name, problem, scale):
    """A row for derivjax, and one for each library that is installed."""
    seconds, result = timed(problem.fit)
    ours = Attempt(problem.fit, seconds, loss(problem, result.model, result.params))
    entrants = {OURS: (seconds, ours)}
    for module, library in LIBRARIES.items():
        peers = [peer for peer in problem.peers if peer.estimator.startswith(f"{module}.")]
        if peers and importlib.util.find_spec(module):
            entrants[library] = best_of(peers, problem, ours.loss * (1 + problem.tolerance))
    lowest = min(attempt.loss for _, attempt in entrants.values())
    for contender, (first, attempt) in entrants.items():
        # One library at a time: the threads of each keep spinning for a while, and would slow down the next.
        (timing,) = race([Prepared(attempt.fit, first, None)], seconds=0.7 * scale, rounds=3)
        error = attempt.loss / lowest - 1
        yield Row(
            f"{name}, {size_of(problem.X)}", contender, *timing, error, error <= problem.tolerance, attempt.settings
        )


def best_of(peers, problem, goal):
    """The time of a library's first fit, and its fastest attempt that reaches the loss `goal`, or else its closest."""
    attempts, fastest = [], math.inf
    for peer in peers:
        for attempt in tighten(peer, problem):
            attempts.append(attempt)
            if attempt.loss <= goal:
                fastest = min(fastest, attempt.seconds)
            if attempt.seconds >= fastest:  # a tighter tolerance would only take longer
                break
    close = [attempt for attempt in attempts if attempt.loss <= goal and attempt.seconds < 1.5 * fastest]
    if len(close) > 1:  # one time each is too noisy to choose by
        return attempts[0].seconds, min(close, key=lambda attempt: min(attempt.seconds, timed(attempt.fit)[0]))
    return attempts[0].seconds, close[0] if close else min(attempts, key=lambda attempt: attempt.loss)


def tighten(peer, problem):
    """Attempts at ever tighter tolerances."""
    kind = pkgutil.resolve_name(peer.estimator)
    option = "gradient_tol" if peer.estimator.startswith("glum.") else "tol"
    for choice in [peer.choice | {option: tol} for tol in peer.tols] or [peer.choice]:
        estimator = kind(**peer.fixed, **choice)
        if peer.features:
            estimator = make_pipeline(peer.features(problem.X), estimator)
        fit = functools.partial(quietly, estimator.fit, problem.X, problem.y)
        seconds, _ = timed(fit)
        settings = ", ".join(f"{key}={value}" for key, value in choice.items())
        yield Attempt(fit, seconds, loss(problem, *as_ours(estimator, problem.model)), settings)


def quietly(fit, X, y):
    """A peer's warning that it has not converged adds nothing to its loss, which is measured."""
    with warnings.catch_warnings(action="ignore"):
        fit(X, y)


def as_ours(estimator, model):
    """Another library's solution as a model and its parameters, so that one function scores them all."""
    if isinstance(estimator, Pipeline):
        features, last = estimator[0], estimator[-1]
        weights = features.normalization_.T @ last.coef_[0]
        return model.bind(features.components_), dj.Affine(weights, last.intercept_[0])
    if isinstance(model, dj.models.Network):
        return model, tuple(map(dj.Affine, estimator.coefs_, estimator.intercepts_))
    if isinstance(model, dj.models.SVM):
        return model.bind(estimator.support_vectors_), dj.Affine(estimator.dual_coef_[0], estimator.intercept_[0])
    if isinstance(model, dj.models.KernelRidge):
        return model.bind(estimator.X_fit_), dj.Affine(estimator.dual_coef_, np.zeros(()))
    return model, dj.Affine(np.squeeze(estimator.coef_.T), np.squeeze(estimator.intercept_))


def loss(problem, model, params):
    with jax.enable_x64(True):
        X = SparseRows.of(problem.X) if issparse(problem.X) else problem.X.view()
        return float(_loss(model, params, X, problem.y.view()))


_loss = jax.jit(lambda model, *args: model.loss(*args))
