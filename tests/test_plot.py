import importlib
import sys

import jax.numpy as jnp
import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal

import derivjax as dj
from derivjax.models import SVM, LinearRegression, LogisticRegression, SoftmaxRegression
from derivjax.plot import decision_boundary, loss_curves, regularisation_path
from tests.train.shared import LABELS, THREE, VALUES, X

matplotlib.use("agg")

PLANE = X[:, :2]
MARKUP = [r"$\nonsense{$", "_under $1 or $2", "red\x1b[31m"]
AS_TEXT = [r"$\nonsense{$", "_under $1 or $2", r"red\x1b[31m"]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def logistic():
    return dj.fit(LogisticRegression(l2=1.0), PLANE, LABELS)


def legend(ax):
    """Its entries, once the figure is drawn, which would fail on bad mathtext."""
    ax.figure.canvas.draw()
    return [text.get_text() for text in ax.get_legend().get_texts()]


def regions(ax):
    return [drawn for drawn in ax.collections if getattr(drawn, "filled", False)]


@pytest.mark.parametrize(("losses", "scale"), [([9, 1, 0.1], "log"), ([2, 1.5], "linear"), ([1, 0, -1], "linear")])
def test_a_loss_curve(logistic, losses, scale):
    ax = pyplot.subplots()[1]
    assert loss_curves(logistic._replace(losses=np.array(losses)), ax=ax) is ax
    assert_array_equal(ax.lines[0].get_xydata(), list(enumerate(losses, 1)))
    assert (ax.get_yscale(), ax.get_legend()) == (scale, None)


def test_the_boundary_of_a_linear_classifier_is_its_line(logistic):
    ax = decision_boundary(logistic, PLANE.tolist(), LABELS[:, None])
    (boundary,) = ax.collections[-1].get_paths()
    assert_allclose(boundary.vertices @ logistic.params.weights + logistic.params.bias, 0, atol=1e-9)
    assert_array_equal(ax.collections[3].get_offsets(), PLANE[LABELS == 1])


def test_each_region_holds_the_points_predicted_for_its_class():
    result = dj.fit(SoftmaxRegression(l2=1.0), PLANE, THREE + 1)
    ax = decision_boundary(result, PLANE, THREE + 1)
    inside = np.array([region.get_paths()[0].contains_points(PLANE) for region in regions(ax)])
    assert np.mean(inside.argmax(axis=0) + 1 == result.predict(PLANE)) > 0.96
    assert legend(ax) == ["1", "2", "3"]


def test_an_svm_shows_its_margins_and_support_vectors():
    result = dj.fit(SVM(), PLANE, LABELS)
    ax = decision_boundary(result, PLANE, LABELS)
    assert [drawn.levels.item() for drawn in ax.collections[4:7]] == [-1, 0, 1]
    assert_array_equal(ax.collections[-1].get_offsets(), result.model.centres)
    assert legend(ax) == ["0", "1", "support vector"]


def test_a_users_own_classifier(logistic):
    own = dj.Model(jnp.sum, jnp.ones_like, predict=lambda w, X: (X @ w > 0).astype(int))
    result = logistic._replace(model=own, params=np.array([1.0, 0.0]), classes=None)
    assert regions(decision_boundary(result, PLANE, LABELS))[1].get_paths()[0].vertices[:, 0].min() > -0.02
    with pytest.raises(ValueError, match="The model predicts 0, which is not one of the classes"):
        decision_boundary(result, PLANE, LABELS + 1)


def test_the_path_holds_the_fitted_weights_and_keeps_the_other_penalty():
    ax = regularisation_path(LinearRegression(l1=2.0), X, VALUES, strengths=[100, 1])
    expected = [dj.fit(LinearRegression(l1=2.0, l2=l2), X, VALUES).params.weights for l2 in (1, 100)]
    assert_allclose([line.get_ydata() for line in ax.lines], np.transpose(expected))
    assert legend(ax) == ["x1", "x2", "x3"]


@pytest.mark.parametrize("penalty", ["l1", "l2"])
@pytest.mark.parametrize(
    ("model", "y"),
    [(LinearRegression(), VALUES), (LogisticRegression(intercept=False), LABELS), (SoftmaxRegression(), THREE)],
)
def test_the_default_path_runs_from_free_weights_to_none(model, y, penalty):
    features = 30 * X + 5
    ax = regularisation_path(model, features, y, penalty=penalty)
    sizes = np.abs([line.get_ydata() for line in ax.lines]).sum(axis=0)
    assert sizes[0] > 0.6 * np.abs(dj.fit(model, features, y).params.weights).sum()
    assert sizes[-5] > sizes[-1]
    assert sizes[-1] <= (0.02 * sizes[0] if penalty == "l2" else 0)


def test_only_the_largest_weights_are_named():
    wide = np.random.default_rng(0).normal(size=(61, 13))
    ax = regularisation_path(LinearRegression(), wide, wide @ np.arange(13), strengths=[1, 10])
    assert (len(ax.lines), legend(ax)) == (13, [f"x{j}" for j in range(4, 14)])


def test_users_labels_and_names_stay_text(logistic):
    frame, labels = pd.DataFrame(X, columns=MARKUP), np.array(MARKUP)[THREE]
    plane = frame[MARKUP[:2]]
    axes = [
        loss_curves(dict.fromkeys(MARKUP, logistic)),
        regularisation_path(LinearRegression(), frame, VALUES, strengths=[1, 10]),
        decision_boundary(dj.fit(SoftmaxRegression(l2=1.0), plane, labels), plane, pd.Series(labels)),
    ]
    for ax in axes:
        assert legend(ax) == AS_TEXT
        assert not any(text.get_parse_math() for text in ax.get_legend().get_texts())
    assert [axes[2].get_xlabel(), axes[2].get_ylabel()] == AS_TEXT[:2]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda result: loss_curves(result.losses), "takes the Result of a fit"),
        (lambda result: loss_curves({}), "takes the Result of a fit"),
        (lambda result: decision_boundary(result.model, PLANE, LABELS), "fitting a classifier"),
        (lambda _: decision_boundary(dj.fit(LinearRegression(), PLANE, VALUES), PLANE, VALUES), "fitting a classifier"),
        (lambda result: decision_boundary(result._replace(n_features=3), X, LABELS), "2 features, but the model has 3"),
        (lambda result: decision_boundary(result, X, LABELS), "X has 3 features"),
        (lambda result: decision_boundary(result, PLANE, LABELS[1:]), "y has 60"),
        (lambda result: decision_boundary(result, PLANE, THREE), "y holds 2, which is not one of the classes"),
        (lambda _: regularisation_path(SVM(), X, LABELS), "for a linear model"),
        (lambda result: regularisation_path(result.model, X, LABELS, penalty="l0"), "penalty must be"),
        (lambda result: regularisation_path(result.model, X, LABELS, strengths=[0, 1]), "above 0"),
        (lambda result: regularisation_path(result.model, X, THREE), "two classes"),
    ],
)
def test_bad_input_leaves_no_figure(logistic, call, message):
    with pytest.raises(ValueError, match=message):
        call(logistic)
    assert pyplot.get_fignums() == []


def test_without_matplotlib_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.delitem(sys.modules, "derivjax.plot")
    with pytest.raises(ImportError, match="`plot` extra"):
        importlib.import_module("derivjax.plot")
