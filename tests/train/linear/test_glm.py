"""Losses of a user's own, and Poisson regression, which is built the same way."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit
from sklearn import linear_model

import derivjax as dj
from derivjax.models import GLM, LinearRegression, LogisticRegression, PoissonRegression
from derivjax.train import ConvergenceWarning
from tests.train.shared import LABELS, SGD, THREE, VALUES, WEIGHTS, X, flat

SPOILED = np.where(np.arange(61) % 10, VALUES, 500)
SIGNS = 2.0 * LABELS - 1


def of_residual(value, slope, curvature):
    return dj.Loss(*(lambda z, y, f=f: f(z - y) for f in (value, slope, curvature)))


def squared(factor=1.0, offset=0.0):
    return of_residual(lambda r: factor * r * r / 2 + offset, lambda r: factor * r, lambda r: factor)


def huber(width):
    value = lambda r: np.where(abs(r) <= width, r * r / 2, width * (abs(r) - width / 2))
    return of_residual(value, lambda r: np.clip(r, -width, width), lambda r: 1.0 * (abs(r) <= width))


CAUCHY = of_residual(
    lambda r: np.log1p(r * r), lambda r: 2 * r / (1 + r * r), lambda r: 2 * (1 - r * r) / (1 + r * r) ** 2
)
WELSCH = of_residual(
    lambda r: -np.exp(-r * r), lambda r: 2 * r * np.exp(-r * r), lambda r: (2 - 4 * r * r) * np.exp(-r * r)
)
LOG_LOSS = dj.Loss(
    lambda z, y: np.logaddexp(0, -y * z), lambda z, y: -y * expit(-y * z), lambda z, y: expit(z) * expit(-z), expit
)


def relative_gradient(result, y):
    slopes = result.model.formulas.slope(X @ result.params.weights + result.params.bias, y)
    return np.abs(slopes @ np.c_[X, np.ones(61)]).max() / np.abs(slopes).sum()


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("penalty", [{}, {"l2": 2.0, "l1": 8.0}], ids=str)
def test_it_gives_what_the_built_in_model_with_that_loss_does(penalty, form):
    own = dj.fit(GLM(loss=LOG_LOSS, **penalty), form(X), SIGNS, sample_weight=WEIGHTS, check=False)
    built_in = dj.fit(LogisticRegression(**penalty), X, LABELS, sample_weight=WEIGHTS)
    assert own.converged and own.steps < 10
    assert_allclose(flat(own.params), flat(built_in.params), rtol=1e-8)
    assert_allclose(own.predict(form(X)), built_in.predict_proba(X)[:, 1], rtol=1e-8)


@pytest.mark.parametrize(("factor", "offset", "unit"), [(1, 1e12, 1), (1, -1e3, 1), (1e-18, 0, 1e9), (1e9, 0, 1e-12)])
def test_neither_the_units_nor_a_constant_in_the_loss_matter(factor, offset, unit):
    result = dj.fit(GLM(loss=squared(factor, offset)), X, unit * VALUES, check=False)
    assert result.converged and result.steps <= 3
    assert_allclose(flat(result.params), flat(dj.fit(LinearRegression(), X, unit * VALUES).params), rtol=1e-9)


@pytest.mark.parametrize("loss", [huber(1), huber(1e-3), CAUCHY, WELSCH], ids=["huber", "narrow", "cauchy", "welsch"])
def test_robust_losses_descend_to_a_minimum_though_their_curvature_is_zero_or_negative(loss):
    result = dj.fit(GLM(loss=loss), X, SPOILED, check=False)
    assert result.converged and result.steps < 60 and (np.diff(result.losses) < 1e-14).all()
    assert relative_gradient(result, SPOILED) < 1e-5
    assert_allclose(result.params.weights, [1, -2, 0.5], atol=0.2)


def test_a_loss_that_is_not_defined_at_zero_is_checked_and_fitted():
    gamma = dj.Loss(lambda z, y: y * z - jnp.log(z), lambda z, y: y - 1 / z, lambda z, y: z**-2, jnp.reciprocal)
    y = (1 / (20 + X @ [1, -2, 0.5])).astype(np.float32)
    result = dj.fit(GLM(loss=gamma), X.astype(np.float32), y)
    assert result.converged
    assert_allclose(flat(result.params), [1, -2, 0.5, 20], rtol=1e-5)
    with pytest.raises(ValueError, match="not finite at the starting parameters"):
        dj.fit(GLM(loss=gamma, intercept=False), X, y, check=False)


@pytest.mark.parametrize(
    ("loss", "features", "y", "stop", "message"),
    [
        (CAUCHY, [[1.0], [1], [-1], [-1]], [-5.0, 5, -5, 5], "stalled", "saddle"),
        (WELSCH, X, VALUES + 1000, "stalled", "plateau"),
        (squared(-1.0), X, VALUES, "no_minimum", "fell without end"),
        (LOG_LOSS, X, np.sign(X[:, 0]), "no_minimum", "scores run off"),
        (of_residual(abs, np.sign, lambda r: 0), X, VALUES, "max_steps", "kink"),
    ],
)
def test_a_point_that_is_no_minimum_is_not_called_one(loss, features, y, stop, message):
    with pytest.warns(ConvergenceWarning, match=message):
        result = dj.fit(GLM(loss=loss, intercept=False), features, y, max_steps=60, check=False)
    assert (result.converged, result.stop) == (False, stop)


@pytest.mark.parametrize("formula", ["slope", "curvature"])
def test_a_formula_that_is_wrong_only_near_its_target_is_refused(formula):
    right = getattr(huber(1), formula)
    wrong = dataclasses.replace(huber(1), **{formula: lambda z, y: right(z, y) * (1 + (abs(z - y) < 1))})
    with pytest.raises(dj.DerivativeError, match=f"{formula} disagrees"):
        dj.fit(GLM(loss=wrong), X, 1e4 * VALUES)


def test_check_model_needs_no_data():
    assert dj.check_model(GLM(loss=CAUCHY))


def test_faults_in_a_loss_are_named():
    with pytest.raises(ValueError, match="curvature must be a function"):
        dj.Loss(np.add, np.add, None)
    with pytest.raises(ValueError, match=r"needs loss=dj\.Loss"):
        GLM(loss=np.add)
    with pytest.raises(ValueError, match="value must keep the shape"):
        dj.fit(GLM(loss=of_residual(lambda r: np.mean(r * r), abs, abs)), X, VALUES)
    with pytest.raises(ValueError, match="each entry alone"):
        dj.fit(GLM(loss=of_residual(lambda r: r * r / len(r), abs, abs)), X, VALUES)


def test_a_global_that_the_loss_reads_is_read_at_each_fit():
    shift = 0.0
    model = GLM(loss=of_residual(lambda r: (r - shift) ** 2 / 2, lambda r: r - shift, lambda r: 1))
    for shift in (0.0, 1.0):
        result = dj.fit(model, X, VALUES, optimizer=SGD, max_steps=400, tol=0, check=False)
        assert result.model == model
        assert_allclose(result.params.bias, dj.fit(LinearRegression(), X, VALUES).params.bias + shift)


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_poisson_regression_agrees_with_scikit_learn_in_any_unit(unit):
    ours = dj.fit(PoissonRegression(l2=3 * unit), X * [1, 100, 1], unit * THREE, sample_weight=WEIGHTS)
    peer = linear_model.PoissonRegressor(alpha=3 / WEIGHTS.sum(), solver="newton-cholesky", tol=1e-12)
    peer.fit(X * [1, 100, 1], THREE, sample_weight=WEIGHTS)
    assert ours.converged
    assert_allclose(ours.predict(X), unit * peer.predict(X), rtol=1e-8)


@pytest.mark.parametrize("unit", [1, 1e6])
def test_a_group_with_no_counts_has_no_minimum_but_one_with_a_single_count_has(unit):
    features, y = np.c_[X, np.arange(61) < 4], unit * THREE * (np.arange(61) >= 4)
    with pytest.warns(ConvergenceWarning, match="count of 0"):
        assert dj.fit(PoissonRegression(), features, y).stop == "no_minimum"
    y[0] = 1
    assert dj.fit(PoissonRegression(), features, y).predict(features[:4]).sum() == pytest.approx(1, rel=1e-5)
