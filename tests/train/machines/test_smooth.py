import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import datasets, kernel_ridge, linear_model

import derivjax as dj
from derivjax.kernels import Gaussian, Linear, Polynomial
from derivjax.models import KernelLogisticRegression, KernelRidge
from derivjax.models.losses import Logistic
from derivjax.train import ConvergenceWarning
from tests.train.shared import LABELS, THREE, VALUES, WEIGHTS, X, compilations, flat

MACHINES = [(KernelRidge, VALUES), (KernelLogisticRegression, LABELS)]


def gradient_size(result, X, y, sample_weight=None):
    with jax.enable_x64(True):
        return np.abs(flat(result.model.grad(result.params, X, y, sample_weight))).max()


def test_ridge_matches_scikit_learn():
    result = dj.fit(KernelRidge(kernel=Gaussian(), l2=0.1), X, VALUES, sample_weight=WEIGHTS + 0.5)
    peer = kernel_ridge.KernelRidge(alpha=0.1, kernel="rbf", gamma=0.5).fit(X, VALUES, sample_weight=WEIGHTS + 0.5)
    assert_allclose(result.params.weights, peer.dual_coef_, rtol=1e-9)
    assert_allclose(result.predict(X + 0.3), peer.predict(X + 0.3), rtol=1e-9)
    assert result.params.bias == 0


def test_logistic_with_the_linear_kernel_is_logistic_regression_on_unscaled_data():
    X, y = (part[::5] for part in datasets.load_breast_cancer(return_X_y=True))
    result = dj.fit(KernelLogisticRegression(kernel=Linear(), l2=1), X, y)
    peer = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(X, y)
    assert result.converged
    assert_allclose(result.predict_proba(X), peer.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize(("family", "y"), MACHINES)
@pytest.mark.parametrize("l2", [1e-4, 1, 1e6])
def test_the_gradient_vanishes_and_the_loss_is_reported(family, y, l2):
    result = dj.fit(family(l2=l2), X, y, sample_weight=WEIGHTS)
    assert result.converged
    assert gradient_size(result, X, y, WEIGHTS) < 1e-10
    with jax.enable_x64(True):
        assert_allclose(result.losses[-1], result.model.loss(result.params, X, y, WEIGHTS), rtol=1e-9)


@pytest.mark.parametrize(("family", "y"), MACHINES)
def test_both_solvers_agree(family, y):
    assert_allclose(dj.fit(family(), X, y, solver="features").losses[-1], dj.fit(family(), X, y).losses[-1], rtol=1e-10)


@pytest.mark.parametrize(("family", "y"), MACHINES)
def test_centres_of_the_users_choice_are_kept(family, y):
    result = dj.fit(family().bind(X[:9]), X, y)
    assert (result.model.centres == X[:9]).all()
    assert gradient_size(result, X, y) < 1e-8


@pytest.mark.parametrize("solver", ["newton", "features"])
def test_logistic_takes_a_start_and_either_gradient(solver):
    fit = functools.partial(dj.fit, KernelLogisticRegression(), X, LABELS, solver=solver)
    cold = fit()
    assert fit(init=cold.params).steps == 1 < cold.steps
    far = fit(init=dj.Affine(100 * VALUES, -300.0))
    for result in (far, fit(gradient="autodiff")):
        assert_allclose(result.decision_function(X), cold.decision_function(X), atol=1e-7)


def test_under_autodiff_newtons_method_does_without_the_hand_slope(monkeypatch):
    monkeypatch.setattr(Logistic, "slope", lambda *_: pytest.fail("used the hand slope"))
    assert dj.fit(KernelLogisticRegression(), X.astype(np.float32), LABELS, gradient="autodiff").converged


def test_no_penalty_on_a_singular_gram_matrix():
    result = dj.fit(KernelRidge(kernel=Polynomial(degree=1), l2=0), X, VALUES)
    assert_allclose(result.predict(X), linear_model.LinearRegression().fit(X, VALUES).predict(X), rtol=1e-10)
    with pytest.warns(ConvergenceWarning, match="separable"):
        dj.fit(KernelLogisticRegression(l2=0), X, LABELS)


def test_a_penalty_lost_in_rounding_warns_and_still_fits():
    with pytest.warns(ConvergenceWarning, match="lost in rounding"):
        result = dj.fit(KernelRidge(kernel=Linear()), X * 1e9, VALUES)
    assert_allclose(result.predict(X * 1e9), X @ np.linalg.lstsq(X, VALUES)[0], rtol=1e-8)


@pytest.mark.parametrize(("l2", "dtype"), [(1, np.float32), (1e-6, np.float64)])
def test_float32_is_widened_only_where_it_would_be_wrong(l2, dtype):
    narrow, y = X.astype(np.float32), VALUES.astype(np.float32)
    model = KernelRidge(kernel=Gaussian(sigma=5), l2=l2)
    result = dj.fit(model, narrow, y)
    assert result.params.weights.dtype == dtype
    assert_allclose(result.predict(narrow), dj.fit(model, narrow.astype(float), y).predict(narrow), atol=1e-3)


@pytest.mark.parametrize(("family", "y"), MACHINES)
def test_other_rows_and_settings_compile_nothing(family, y):
    dj.fit(family(), X, y).predict(X)
    with compilations() as seen:
        dj.fit(family(kernel=Gaussian(sigma=2), l2=3), X[9:], y[9:]).predict(X[:20])
    assert not seen


@pytest.mark.parametrize("model", [KernelRidge(), KernelRidge(l2=0), KernelLogisticRegression()])
def test_what_cannot_fit_in_memory_is_refused_at_once(model):
    rows = np.arange(2_000_000)
    with pytest.raises(MemoryError, match=r"2,000,000 rows.* needs about [\d,.]+ GB.*fewer centres"):
        dj.fit(model, rows[:, None], rows % 2)


def test_logistic_is_for_two_classes_and_warns_when_cut_short():
    with pytest.raises(ValueError, match="3 classes"):
        dj.fit(KernelLogisticRegression(), X, THREE)
    with pytest.warns(ConvergenceWarning, match="max_steps"):
        dj.fit(KernelLogisticRegression(), X, LABELS, max_steps=1)
