import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import datasets, linear_model

import derivjax as dj
from derivjax.models import LinearRegression, LogisticRegression, SoftmaxRegression
from derivjax.train.linear import smooth
from tests.memory import peak_below
from tests.train.linear.problems import FAMILIES, data, violation

CLASSIFIERS = FAMILIES[1:]


@pytest.mark.parametrize(
    ("family", "load"), [(LogisticRegression, datasets.load_breast_cancer), (SoftmaxRegression, datasets.load_wine)]
)
def test_agrees_with_scikit_learn_on_unscaled_features(family, load):
    X, y = load(return_X_y=True)
    weight = np.arange(len(X)) % 3
    ours = dj.fit(family(l2=2.0), X, y, sample_weight=2 * weight)
    theirs = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(X, y, sample_weight=weight)
    assert ours.converged
    assert_allclose(ours.params.weights.T, theirs.coef_.squeeze(), atol=1e-7)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-8)
    assert len(ours.losses) == ours.steps
    assert (np.diff(ours.losses) <= 1e-15).all()


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda X: X * [1e-12, 1, 1e6, 1e12], id="scaled"),
        pytest.param(lambda X: X + 1e6, id="far"),
        pytest.param(lambda X: np.column_stack([X, X[:, 0] + X[:, 1]]) + 1000, id="collinear"),
        pytest.param(lambda X: np.column_stack([X[:, :3], X[:, 0] + 1e-7 * X[:, 3]]), id="nearly collinear"),
        pytest.param(lambda X: np.column_stack([X, np.full(len(X), 0.1), np.zeros(len(X))]), id="constant"),
    ],
)
def test_the_fit_depends_only_on_the_span_of_the_columns(family, change):
    X, y = data(family)
    plain, changed = (dj.fit(family(), A, y, solver="newton") for A in (X, change(X)))
    assert changed.converged
    assert_allclose(changed.losses[-1], plain.losses[-1], rtol=1e-8)
    assert_allclose(
        change(X) @ changed.params.weights + changed.params.bias,
        X @ plain.params.weights + plain.params.bias,
        atol=1e-6,
    )


@pytest.mark.parametrize("family", CLASSIFIERS)
@pytest.mark.parametrize("outlier", [1e9, -1e9])
def test_an_outlier_is_neither_convergence_nor_separation(family, outlier):
    X, y = data(family)
    X[0, 0] = outlier
    result = dj.fit(family(), X, y)
    assert result.converged
    assert violation(result, X, y) < 1e-9


@pytest.mark.parametrize("family", CLASSIFIERS)
def test_separable_classes_warn_by_that_name(family):
    X, y = data(family)
    with pytest.warns(UserWarning, match="are separable"):
        result = dj.fit(family(), np.column_stack([X, y]), y)
    assert not result.converged
    assert (result.predict(np.column_stack([X, y])) == y).all()
    assert dj.fit(family(l2=1e-9), np.column_stack([X, y]), y).converged


@pytest.mark.parametrize("family", CLASSIFIERS)
@pytest.mark.parametrize("mixed", [0, 1])
@pytest.mark.parametrize("largest_hessian", [smooth.DENSE, 2])
def test_a_rare_feature_of_one_class_is_quasi_separation(family, mixed, largest_hessian, monkeypatch):
    monkeypatch.setattr(smooth, "DENSE", largest_hessian)
    X, y = data(family)
    rare = (np.arange(len(X)) < 20) & (y == 1)
    with pytest.warns(UserWarning, match="quasi-separable"):
        assert not dj.fit(family(), np.column_stack([X, rare + mixed * X[:, 0]]), y).converged


@pytest.mark.filterwarnings("ignore:The classes are separable")
@pytest.mark.parametrize("family", CLASSIFIERS)
def test_weights_act_as_repeated_rows_even_on_separable_classes(family):
    (X, y), counts = data(family, 15, 30), np.arange(15) % 4
    weighted = dj.fit(family(), X, y, sample_weight=counts)
    repeated = dj.fit(family(), X.repeat(counts, axis=0), y.repeat(counts))
    assert_allclose(weighted.params.weights, repeated.params.weights, atol=1e-8)


def test_softmax_biases_sum_to_zero():
    X, y = data(SoftmaxRegression)
    assert abs(dj.fit(SoftmaxRegression(l1=2.0), X + 1000, y).params.bias.sum()) < 1e-9


def test_one_misplaced_row_of_tiny_weight_prevents_separation():
    X, y, weight = np.array([[-1.0], [-2], [1], [2], [1.5]]), np.array([0, 0, 1, 1, 0]), np.array([1, 1, 1, 1, 1e-5])
    assert dj.fit(LogisticRegression(), X, y, sample_weight=weight).converged


def sorted_rows(X, y):
    order = np.argsort(y)
    return X[order], y[order], None


def rare_features(X, y):
    X[:, 5:] *= np.random.default_rng(1).random(X[:, 5:].shape) < 1e-4
    return X, y, None


def imbalanced(X, y):
    return X, y * (X[:, 0] > 3.2), None


def ill_conditioned(X, y):
    return np.cumsum(X * np.logspace(0, -6, X.shape[1]), axis=1), y, None


def uneven_weights(X, y):
    return X, y, np.exp(3 * X[:, 4])


@pytest.mark.parametrize("spoil", [sorted_rows, rare_features, imbalanced, ill_conditioned, uneven_weights])
def test_sampling_the_rows_costs_no_accuracy(spoil):
    X, y, weight = spoil(*data(LogisticRegression, 60_001, 20))
    result = dj.fit(LogisticRegression(l2=0.01), X, y, sample_weight=weight)
    assert result.converged
    assert violation(result, X, y, weight) < 2e-7


@pytest.mark.parametrize("family", CLASSIFIERS)
@pytest.mark.parametrize("intercept", [True, False])
def test_wide_data(family, intercept):
    X, y = data(family, 30, 400)
    model = family(l2=np.linspace(1, 9, 400), intercept=intercept)
    result = dj.fit(model, X + 3, y)
    assert violation(result, X + 3, y) < 1e-10
    assert dj.fit(model, X + 3, y, init=result.params).steps == 1


@pytest.mark.parametrize("limit", [8, 20])
def test_too_many_unknowns_for_a_hessian(limit, monkeypatch):
    monkeypatch.setattr(smooth, "DENSE", limit)
    X, y = data(SoftmaxRegression, 300, 12)
    X = np.column_stack([X * np.logspace(0, 4, 12) + 5, np.ones(300)])
    assert violation(dj.fit(SoftmaxRegression(l2=0.1), X, y), X, y) < 1e-6


@pytest.mark.parametrize("family", CLASSIFIERS)
def test_a_start_with_no_curvature(family):
    X, y = data(family)
    start = family().init(X, y)
    start.weights.flat = 1e4 * np.cos(np.arange(start.weights.size))
    assert violation(dj.fit(family(l2=1.0), X, y, init=start), X, y) < 1e-10


def test_autodiff_takes_the_same_steps():
    X, y = data(LogisticRegression)
    hand, auto = (dj.fit(LogisticRegression(l2=1.0), X, y, gradient=kind) for kind in ("analytic", "autodiff"))
    assert_allclose(auto.losses, hand.losses, rtol=1e-13)


def test_running_out_of_steps():
    with pytest.warns(UserWarning, match="max_steps"):
        result = dj.fit(LogisticRegression(), *data(LogisticRegression), max_steps=2)
    assert (result.steps, result.converged) == (2, False)


@pytest.mark.parametrize(("scale", "message"), [(1e170, "too large"), (1e-170, "Column 1 of X is too small")])
def test_data_whose_squares_leave_the_range_of_floats_is_refused(scale, message):
    X, y = data(LogisticRegression)
    with pytest.raises(ValueError, match=message):
        dj.fit(LogisticRegression(), X * [1, scale, 1, 1], y)


@pytest.mark.parametrize(
    ("model", "shape", "copies"),
    [
        (LogisticRegression(l2=1.0), (100_000, 40), 0.6),
        (LinearRegression(l1=1.0), (100_000, 40), 0.6),
        (LinearRegression(), (100, 40_000), 1.25),
    ],
)
def test_a_fit_needs_about_one_more_copy_of_x_at_most(model, shape, copies):
    X, y = data(type(model), *shape)
    X += 1000
    with peak_below(copies * X.nbytes):
        dj.fit(model, X, y)
