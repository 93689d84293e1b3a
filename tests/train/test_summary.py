"""Standard errors, against statsmodels and against values that are known exactly."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import statsmodels.api as sm
from numpy.testing import assert_allclose

import derivjax as dj
from derivjax.models import GLM, SVM, LinearRegression, LogisticRegression, PoissonRegression, SoftmaxRegression
from derivjax.train import ConvergenceWarning, Result
from tests.train.shared import LABELS, THREE, VALUES, WEIGHTS, X

DESIGN = np.column_stack([X, np.ones(len(X))])
COUNTS = np.random.default_rng(1).poisson(np.exp(X @ [0.5, -0.3, 0] + 1)).astype(float)
OWN_POISSON = dj.Loss(lambda z, y: np.exp(z) - y * z, lambda z, y: np.exp(z) - y, lambda z, y: np.exp(z))
FAMILIES = {
    "least squares": (LinearRegression(), VALUES, sm.families.Gaussian()),
    "logistic": (LogisticRegression(), LABELS, sm.families.Binomial()),
    "Poisson": (PoissonRegression(), COUNTS, sm.families.Poisson()),
    "own loss": (GLM(loss=OWN_POISSON), COUNTS, sm.families.Poisson()),
}


def peer(y, family, robust=False, rows=slice(None), offset=None):
    model = sm.GLM(y[rows], DESIGN[rows], family, offset=None if offset is None else offset[rows])
    return model.fit(tol=1e-13, cov_type="HC0" if robust else "nonrobust")


def at_the_minimum(loss, grad, params=None):
    """A result for a model of the counts, without the cost of compiling its fit."""
    params = peer(COUNTS, sm.families.Poisson()).params if params is None else params
    return Result(params, dj.Model(loss, grad), np.zeros(1), 1, True, n_features=4)


@pytest.mark.parametrize("robust", [False, True])
@pytest.mark.parametrize("name", FAMILIES)
def test_the_covariance_is_that_of_statsmodels_with_weights_as_repeated_rows(name, robust):
    (model, y, family), offset = FAMILIES[name], X[:, 0] ** 2 / 4
    result = dj.fit(model, X, y, sample_weight=WEIGHTS, offset=offset, check=False)
    summary = result.summary(X, y, WEIGHTS, offset, robust)
    true = peer(y, family, robust, np.repeat(np.arange(len(X)), WEIGHTS.astype(int)), offset)
    assert_allclose(summary.estimates, true.params, rtol=1e-7)
    assert_allclose(summary.covariance, true.cov_params(), rtol=1e-6)


def test_least_squares_uses_students_t_and_the_rest_the_normal_distribution():
    fits = (
        (LinearRegression(), X[:, 0] + COUNTS, lambda y: sm.OLS(y, DESIGN).fit()),
        (LogisticRegression(), LABELS, lambda y: sm.Logit(y, DESIGN).fit(disp=0)),
    )
    for model, y, fit_peer in fits:
        summary, true = dj.fit(model, X, y).summary(X, y), fit_peer(y)
        assert_allclose(summary.statistics, true.tvalues, rtol=1e-7)
        assert_allclose(summary.p_values, true.pvalues, rtol=1e-6)
        assert_allclose(summary.intervals, true.conf_int(), rtol=1e-7)


def test_differences_between_softmax_classes_have_the_errors_of_a_multinomial_logit():
    summary = dj.fit(SoftmaxRegression(), X, THREE).summary(X, THREE)
    from_first = np.kron(np.eye(4), [[-1, 1, 0], [-1, 0, 1]])
    errors = np.sqrt(np.diag(from_first @ summary.covariance @ from_first.T))
    assert_allclose(errors, sm.MNLogit(THREE, DESIGN).fit(disp=0).bse.ravel(), rtol=1e-7)
    assert summary.names[-4:] == ("x2[2]", "bias[0]", "bias[1]", "bias[2]")


def test_longley_has_nists_certified_errors():
    data = sm.datasets.longley.load_pandas()
    errors = dj.fit(LinearRegression(), data.exog, data.endog).summary(data.exog, data.endog).standard_errors
    assert_allclose(errors[[0, 5, 6]], [84.9149257747669, 455.478499142212, 890420.383607373], rtol=1e-11)


@pytest.mark.parametrize(("form", "rtol"), [(scipy.sparse.csr_array, 1e-8), (np.float32, 1e-5), (jnp.asarray, 1e-5)])
def test_other_forms_of_x(form, rtol):
    summary = dj.fit(LogisticRegression(), form(X), LABELS).summary(form(X), LABELS)
    assert_allclose(summary.standard_errors, peer(LABELS, sm.families.Binomial()).bse, rtol=rtol)


def test_an_l2_penalty_is_a_prior_and_the_table_says_so():
    result = dj.fit(LogisticRegression(l2=3.0), X, LABELS)
    summary, p = result.summary(X, LABELS), result.predict_proba(X)
    precision = DESIGN.T * p.prod(axis=1) @ DESIGN + np.diag([3, 3, 3, 0])
    assert_allclose(summary.covariance, np.linalg.inv(precision), rtol=1e-9)
    assert "L2 penalty shrinks" in str(summary)


def test_the_table_shows_names_as_text_and_a_bias_that_is_held():
    frame = pd.DataFrame(X, columns=["age", "dose\x1b[2J", "two\nlines"])
    lines = str(dj.fit(LinearRegression(intercept=False), frame, VALUES).summary(frame, VALUES)).splitlines()
    assert lines[0].split() == ["estimate", "std.", "error", "t", "p", "2.5%", "97.5%"]
    assert [line[:3] for line in lines[1:5]] == ["age", "dos", "two", "bia"]
    assert "\x1b" not in lines[2]
    assert lines[4].split() == ["bias", "0", "0"]


@pytest.mark.parametrize("robust", [False, True])
@pytest.mark.parametrize(("xp", "reduce"), [(jnp, "mean"), (jnp, "sum"), (np, "mean")])
def test_a_likelihood_of_your_own_may_be_a_sum_or_a_mean_in_jax_or_numpy(xp, reduce, robust):
    total = getattr(xp, reduce)
    result = at_the_minimum(
        lambda w, X, y: total(xp.exp(X @ w) - y * (X @ w)),
        lambda w, X, y: total(X * (xp.exp(X @ w) - y)[:, None], axis=0),
    )
    summary = result.summary(DESIGN, COUNTS, robust=robust)
    assert_allclose(summary.covariance, peer(COUNTS, sm.families.Poisson(), robust).cov_params(), rtol=1e-6)
    assert f"The loss is a {reduce}" in str(summary)


def test_a_loss_that_is_not_the_likelihood_of_the_data_is_pointed_out():
    y = 100 * COUNTS
    params = np.linalg.lstsq(DESIGN, y)[0]
    result = at_the_minimum(lambda w, X, y: ((X @ w - y) ** 2).sum() / 2, lambda w, X, y: (X @ w - y) @ X, params)
    assert "Pass robust=True" in " ".join(result.summary(DESIGN, y).notes)


def test_overdispersion_is_pointed_out_and_so_is_the_meaning_of_weights():
    notes = lambda y: " ".join(dj.fit(PoissonRegression(), X, y, sample_weight=WEIGHTS).summary(X, y, WEIGHTS).notes)
    assert "speaks against" in notes(9 * COUNTS)
    assert "speaks against" not in notes(COUNTS)
    assert f"frequencies, of {WEIGHTS.sum():g} rows" in notes(COUNTS)


@pytest.mark.parametrize("divisor", [1, 61])
def test_a_weighted_loss_that_lacks_a_factor_is_pointed_out(divisor):
    params = peer(COUNTS, sm.families.Poisson(), rows=np.repeat(np.arange(61), WEIGHTS.astype(int))).params
    result = at_the_minimum(
        lambda w, X, y, sample_weight: sample_weight @ (jnp.exp(X @ w) - y * (X @ w)) / divisor,
        lambda w, X, y, sample_weight: sample_weight * (jnp.exp(X @ w) - y) @ X / divisor,
        params,
    )
    assert ("speaks against" in str(result.summary(DESIGN, COUNTS, WEIGHTS))) == (divisor > 1)


def test_a_gradient_that_needs_every_group_gets_plain_errors_and_a_reason_for_no_robust_ones():
    counts = np.bincount(THREE)
    model = dj.Model(
        lambda means, group, y: np.sum((np.take(means, group) - y) ** 2) / 2,
        lambda means, group, y: np.bincount(group, np.take(means, group) - y),
    )
    result = Result(np.bincount(THREE, VALUES) / counts, model, np.zeros(1), 1, True, n_features=1)
    assert_allclose(result.summary(THREE, VALUES).standard_errors, counts**-0.5)
    with pytest.raises(ValueError, match="failed on a single row"):
        result.summary(THREE, VALUES, robust=True)


def test_a_loss_that_is_neither_a_sum_nor_a_mean_is_refused():
    params = np.linalg.solve(DESIGN.T @ DESIGN + np.eye(4), DESIGN.T @ VALUES)
    result = at_the_minimum(
        lambda w, X, y: (((X @ w - y) ** 2).sum() + w @ w) / 2, lambda w, X, y: (X @ w - y) @ X + w, params
    )
    with pytest.raises(ValueError, match="neither a sum nor a mean"):
        result.summary(DESIGN, VALUES)


def test_a_gradient_that_is_not_that_of_the_loss_gives_no_errors():
    result = at_the_minimum(
        lambda w, X, y: jnp.sum(jnp.exp(X @ w) - y * (X @ w)), lambda w, X, y: 2 * (jnp.exp(X @ w) - y) @ X
    )
    with pytest.raises(ValueError, match=r"the loss curves 0\.5 times as much"):
        result.summary(DESIGN, COUNTS)


@pytest.mark.parametrize(
    ("model", "features", "y", "message"),
    [
        (LinearRegression(l1=1.0), X, VALUES, "L1 penalty"),
        (LinearRegression(), np.column_stack([X, X[:, 0] - X[:, 1]]), VALUES, "singular.*'x0', 'x1', 'x3'"),
        (LogisticRegression(), np.column_stack([X, np.ones(61)]), LABELS, "singular.*'x3'"),
        (LinearRegression(), X[:4], VALUES[:4], "fit 4 rows exactly"),
        (SVM(), X, LABELS, "linear model or a dj.Model"),
    ],
)
def test_there_is_no_table_where_there_are_no_standard_errors(model, features, y, message):
    result = dj.fit(model, features, y)
    with pytest.raises(ValueError, match=message):
        result.summary(features, y)


def test_a_fit_that_did_not_converge_or_other_data_is_refused():
    with pytest.warns(ConvergenceWarning):
        separated = dj.fit(LogisticRegression(), X, X[:, 0] > 0)
    with pytest.raises(ValueError, match=r"did not converge.*no_minimum"):
        separated.summary(X, X[:, 0] > 0)
    with pytest.raises(ValueError, match="not at the minimum"):
        dj.fit(LogisticRegression(), X, LABELS, sample_weight=WEIGHTS).summary(X, LABELS)
