import pickle

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn import datasets, linear_model
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator

import derivjax as dj
from derivjax import models
from derivjax.kernels import Gaussian, Linear, Polynomial
from derivjax.sklearn import Classifier, Regressor
from tests.train.shared import ADAM, LABELS, THREE, VALUES, X

# The SVM stops at a tolerance far above this check's 1e-7. SVC fails it too.
INEXACT = {"check_sample_weight_equivalence_on_dense_data": "the solver stops at its tolerance"}


@pytest.mark.filterwarnings("ignore::derivjax.train.ConvergenceWarning", "ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    ("estimator", "excused"),
    [
        (Regressor(models.LinearRegression()), {}),
        (Regressor(models.LinearRegression(l2=1, l1=0.1)), {}),
        (Regressor(models.PoissonRegression(l2=1)), {}),
        (Classifier(models.LogisticRegression()), {}),
        (Classifier(models.SoftmaxRegression()), {}),
        (Regressor(models.KernelRidge()), {}),
        (Classifier(models.SVM()), INEXACT),
        (Regressor(models.Network(hidden=(5,), output="linear")), {}),
        (Classifier(models.Network(hidden=(5,))), {}),
        (Classifier(models.KernelLogisticRegression()), {}),
    ],
    ids=lambda value: type(value.model).__name__ if hasattr(value, "model") else "",
)
def test_check_estimator(estimator, excused):
    assert len(check_estimator(estimator, expected_failed_checks=excused)) > 50


def test_grid_search_over_l2_in_a_pipeline_agrees_with_ridge():
    X, y = datasets.load_diabetes(return_X_y=True)
    search = lambda last, name: GridSearchCV(make_pipeline(StandardScaler(), last), {name: [0.1, 30, 1e4]}).fit(X, y)
    ours = search(Regressor(models.LinearRegression()), "regressor__model__l2")
    peer = search(linear_model.Ridge(), "ridge__alpha")
    assert_allclose(ours.cv_results_["mean_test_score"], peer.cv_results_["mean_test_score"], rtol=1e-9)
    assert_allclose(ours.best_estimator_[-1].coef_, peer.best_estimator_[-1].coef_, rtol=1e-9)
    assert_allclose(ours.best_estimator_[-1].intercept_, peer.best_estimator_[-1].intercept_, rtol=1e-9)


def test_grid_search_over_sigma_agrees_with_svc():
    X, y = datasets.load_iris(return_X_y=True)
    sigmas = np.array([0.1, 1.5, 30])
    ours = GridSearchCV(Classifier(models.SVM()), {"model__kernel__sigma": sigmas}).fit(X, y)
    peer = GridSearchCV(SVC(), {"gamma": 1 / (2 * sigmas**2)}).fit(X, y)
    assert_allclose(ours.cv_results_["mean_test_score"], peer.cv_results_["mean_test_score"])
    assert ours.best_estimator_.result_.model.kernel == Gaussian(sigma=1.5)


def test_nested_settings():
    model = models.SVM(kernel=Linear())
    estimator = Classifier(model).set_params(model__kernel__right__degree=2, model__kernel=Linear() + Polynomial())
    assert estimator.get_params()["model__kernel__right__degree"] == 2
    assert clone(estimator).model == models.SVM(kernel=Linear() + Polynomial(degree=2))
    assert model.kernel == Linear()
    assert estimator.set_params(model__hidden=(3,), model=models.Network()).model == models.Network(hidden=(3,))
    with pytest.raises(ValueError, match="Invalid parameter 'sigma' for Linear"):
        Classifier(model).set_params(model__kernel__sigma=1)


def own_model(predict):
    loss = lambda w, X, y: jnp.mean((X @ w - y + 0.5) ** 2) / 2
    grad = lambda w, X, y: X.T @ (X @ w - y + 0.5) / len(X)
    return dj.Model(loss, grad, init=lambda X, y: np.zeros(X.shape[1]), predict=predict)


def test_a_users_model_as_a_regressor():
    fitted = clone(Regressor(own_model(lambda w, X: X @ w + 0.5))).fit(X, VALUES)
    assert_allclose(fitted.predict(X), X @ np.linalg.lstsq(X, VALUES - 0.5)[0] + 0.5, atol=1e-5)
    assert not hasattr(fitted, "coef_")


@pytest.mark.parametrize("predict", [lambda w, X: X @ w > 0, lambda w, X: np.outer(X @ w, [-1, 1])])
def test_a_users_model_as_a_classifier(predict):
    labels = np.array(["no", "yes"])[LABELS]
    fitted = Classifier(own_model(predict)).fit(X, labels)
    assert (fitted.predict(X) == np.where(X @ np.linalg.lstsq(X, LABELS - 0.5)[0] > 0, "yes", "no")).all()
    assert not hasattr(fitted, "predict_proba")


def test_a_users_scores_are_not_taken_for_classes():
    with pytest.raises(ValueError, match=r"must return classes 0\.\.1"):
        Classifier(own_model(lambda w, X: X @ w)).fit(X, LABELS).predict(X)


def test_the_settings_of_fit_are_passed_on():
    model, settings = models.Network(hidden=(4,), output="linear"), {"optimizer": ADAM, "max_steps": 9, "tol": 0}
    Y = np.c_[VALUES, -VALUES]
    fitted = clone(Regressor(model, seed=3, **settings)).fit(X, Y)
    assert (fitted.predict(X) == dj.fit(model, X, Y, seed=3, **settings).predict(X)).all()


def test_data_frames_keep_their_column_names():
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    fitted = Classifier(models.LogisticRegression(l2=1)).fit(frame, LABELS)
    assert fitted.coef_.shape == (1, 3)
    with pytest.raises(ValueError, match="same order"):
        fitted.predict(frame[["b", "a", "c"]])


def test_the_result_knows_the_columns_and_numbers_count_as_names():
    frame = pd.DataFrame(X, columns=[2019, 2020, 2021])
    fitted = Regressor(models.LinearRegression()).fit(frame, VALUES)
    for predict in (fitted.predict, fitted.result_.predict):
        with pytest.raises(ValueError, match="Column 0 of X is 2021"):
            predict(frame.iloc[:, ::-1])


@pytest.mark.parametrize("classes", [3, 4])
def test_a_class_that_weighs_nothing_keeps_its_column(classes):
    y = np.arange(61) % classes
    fitted = Classifier(models.SoftmaxRegression(l2=1)).fit(X, y, sample_weight=y != 1)
    assert fitted.classes_.tolist() == list(range(classes)) and not fitted.predict_proba(X)[:, 1].any()
    assert_allclose(fitted.decision_function(X), X @ fitted.coef_.T + fitted.intercept_, atol=1e-12)
    assert_allclose(softmax(fitted.decision_function(X), axis=1), fitted.predict_proba(X), atol=1e-12)


def test_an_estimator_with_an_optimiser_pickles_and_still_fits():
    fitted = Classifier(models.SoftmaxRegression(), optimizer=ADAM, max_steps=5, tol=0).fit(X, THREE)
    copy = pickle.loads(pickle.dumps(fitted))
    assert_allclose(copy.fit(X, THREE).coef_, fitted.coef_)
    assert fitted.optimizer is ADAM


def test_a_loss_of_ones_own_serves_both_wrappers():
    slope = lambda z, y: z - y
    model = models.GLM(loss=dj.Loss(lambda z, y: (z - y) ** 2 / 2, slope, lambda z, y: 1))
    regressor = clone(Regressor(model, check=False)).set_params(model__l2=3.0).fit(X, VALUES)
    assert regressor.get_params()["model__loss__slope"] is slope
    assert_allclose(pickle.loads(pickle.dumps(regressor)).coef_, linear_model.Ridge(3.0).fit(X, VALUES).coef_)
    classifier, peer = (
        e.fit(X, 2 * LABELS - 1) for e in (Classifier(model, check=False), linear_model.RidgeClassifier(0))
    )
    assert (classifier.predict(X) == peer.predict(X)).all()


def test_a_model_in_the_wrong_wrapper_is_refused():
    with pytest.raises(ValueError, match="Wrap it in Classifier"):
        Regressor(models.SVM()).fit(X, LABELS)
    with pytest.raises(ValueError, match="Wrap it in Regressor"):
        Classifier(models.KernelRidge()).fit(X, LABELS)
