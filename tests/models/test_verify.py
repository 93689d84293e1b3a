import jax.numpy as jnp
import numpy as np
import pytest

import derivjax as dj
from derivjax.models import SVM, LinearRegression, LogisticRegression, Network, SoftmaxRegression
from derivjax.models.cases import random_case


def squared(w, X, y):
    return jnp.mean((X @ w - y) ** 2) / 2


def squared_grad(w, X, y):
    return X.T @ (X @ w - y) / len(X)


def zeros(X, y):
    return np.zeros(X.shape[1])


def broken(family, method, change):
    right = getattr(family, method)
    return type(family.__name__, (family,), {method: lambda *args, **kwargs: change(right(*args, **kwargs))})


def test_a_built_in_model_passes_on_data_with_labels_of_any_kind():
    X = np.random.default_rng(0).normal(size=(6, 2))
    report = dj.check_model(Network(hidden=(2,), l2=1.0), X.tolist(), list("abcabc"))
    assert report.verdict == "pass"
    assert "Network" in str(report)


@pytest.mark.parametrize(
    ("method", "change"),
    [
        ("grad", lambda g: dj.Affine(-np.asarray(g.weights), -np.asarray(g.bias))),
        ("hvp", lambda g: dj.Affine(-g.weights, -g.bias)),
        ("hessian", lambda H: dj.Affine(*(dj.Affine(-part.weights, -part.bias) for part in H))),
    ],
)
def test_each_derivative_is_checked(method, change):
    with pytest.raises(dj.DerivativeError, match=method[:4]) as raised:
        dj.check_model(broken(LinearRegression, method, change)())
    assert raised.value.report.mistake.kind == "sign"


def test_the_dual_gradient_is_checked(monkeypatch):
    right = SVM.dual_grad
    monkeypatch.setattr(SVM, "dual_grad", lambda *args: 2 * right(*args))
    assert dj.check_model(SVM(), raise_exception=False).mistake.factor == pytest.approx(2)


@pytest.mark.parametrize(
    ("model", "params", "features", "targets"),
    [
        (LogisticRegression(l2=np.ones(9)), None, 9, {0, 1}),
        (SoftmaxRegression(l1=np.ones((8, 5))), None, 8, {0, 1, 2, 3, 4}),
        (SoftmaxRegression(), dj.Affine(np.ones((8, 3)), np.ones(3)), 8, {0, 1, 2}),
        (SVM().bind(np.ones((4, 9))), dj.Affine(np.ones(4), np.ones(())), 9, {0, 1}),
    ],
)
def test_random_data_fits_what_the_model_fixes(model, params, features, targets):
    case = random_case(model, np.random.default_rng(0), 7, 3, params)
    assert case.X.shape == (7, features)
    assert set(case.y) == targets


def test_a_users_model_is_checked_with_or_without_data():
    assert dj.check_model(dj.Model(squared, squared_grad, zeros))
    summed = dj.Model(squared, lambda w, X, y: len(X) * squared_grad(w, X, y))
    X = np.random.default_rng(0).normal(size=(7, 3))
    report = dj.check_model(summed, X, X[:, 0], np.ones(3), raise_exception=False)
    assert report.mistake.factor == pytest.approx(7)


def test_a_gradient_right_for_only_some_targets_is_inconclusive_without_data():
    model = dj.Model(squared, lambda w, X, y: squared_grad(w, X, y**2), zeros)
    report = dj.check_model(model, raise_exception=False)
    assert report.verdict == "inconclusive"
    assert "y in {0, 1}" in str(report)


def test_a_users_gradient_that_ignores_sample_weights_fails():
    loss = lambda w, X, y, sample_weight=None: jnp.average((X @ w - y) ** 2, weights=sample_weight) / 2
    model = dj.Model(loss, lambda w, X, y, sample_weight=None: squared_grad(w, X, y), zeros)
    assert dj.check_model(model, np.eye(3), np.ones(3), raise_exception=False).verdict == "fail"


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((LinearRegression,), "takes a model"),
        ((LinearRegression(), np.ones((3, 2))), "both X and y"),
        ((dj.Model(squared, squared_grad),), "pass params="),
        ((LinearRegression(), np.ones((3, 2)), np.ones(4)), "each of the 3 rows"),
    ],
)
def test_bad_arguments(args, message):
    with pytest.raises(ValueError, match=message):
        dj.check_model(*args)


def test_data_in_parts_is_checked_as_fit_takes_it():
    loss = lambda w, X, y: np.sum(y["weight"] * (X @ w - y["value"]) ** 2)
    grad = lambda w, X, y: 2 * X.T @ (y["weight"] * (X @ w - y["value"]))
    X, y = np.arange(6.0).reshape(3, 2), {"weight": [1.0, 2, 3], "value": np.ones(3)}
    assert dj.check_model(dj.Model(loss, grad), X, y, np.ones(2))
    assert not dj.check_model(dj.Model(loss, lambda *args: -grad(*args)), X, y, np.ones(2), raise_exception=False)
