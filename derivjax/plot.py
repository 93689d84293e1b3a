"""Pictures of fits. Each function draws on `ax`, or on a new figure, and returns the axes. Needs the `plot` extra."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Literal, cast

import numpy as np
import scipy.sparse

from derivjax.models import SVM
from derivjax.models.linear import LinearModel
from derivjax.text import printable
from derivjax.train import Result, data, fit, frames

try:
    from matplotlib import pyplot
    from matplotlib.axes import Axes
    from matplotlib.ticker import MaxNLocator
except ImportError as error:
    raise ImportError("derivjax.plot needs matplotlib, which derivjax's `plot` extra installs.") from error

__all__ = ["decision_boundary", "loss_curves", "regularisation_path"]

GRID = 250  # points along each side of a decision boundary's picture
STRENGTHS = 30  # along a default path
NAMED = 10  # features in a path's legend: one for each of matplotlib's default colours
_MARKERS = "o^sDvPX"  # so that classes differ by more than their colour


def loss_curves(results: Result | Mapping[Any, Result], *, ax: Axes | None = None) -> Axes:
    """The loss after each step of a fit, or of several fits by name. Losses that span a decade get a log scale."""
    named = results if isinstance(results, Mapping) else {"": results}
    if not named or not all(isinstance(result, Result) for result in named.values()):
        raise ValueError("loss_curves takes the Result of a fit, or a dict of them by name.")
    ax = _axes(ax)
    curves = [result.losses for result in named.values()]
    lines = [ax.plot(np.arange(len(c)) + 1, c, marker="o" if len(c) <= 30 else "", markersize=4)[0] for c in curves]
    values = np.concatenate(curves)
    spans_a_decade = values.size and 0 < 10 * values.min() < values.max()
    ax.set(xlabel="step", ylabel="loss", yscale="log" if spans_a_decade else "linear")
    ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    if named is results:
        _legend(ax, lines, list(named))
    return ax


def decision_boundary(result: Result, X: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """The regions that a classifier of two features gives each class, under the rows X (m, 2) with their labels y.

    An SVM's support vectors are ringed, and with two classes its margins are dashed.
    """
    if not isinstance(result, Result) or (result.classes is None and result.model.task is not None):
        raise ValueError("decision_boundary takes the Result of fitting a classifier to labels.")
    if result.has_offset:
        raise ValueError("This model was fitted with an offset, so its two features alone do not decide a class.")
    if result.n_features != 2:
        raise ValueError(f"A decision boundary is drawn over 2 features, but the model has {result.n_features}.")
    result.predict(X)  # which refuses other features than those of the fit
    names = result.columns or frames.column_names(X) or ("x1", "x2")
    frames.require_one_row_order({"X": X, "y": y})
    X = np.asarray(data.as_rows(X, matrix=True), float)
    y = data.as_column(np.asarray(data.as_array(y, "y")), "y", len(X))
    classes = np.unique(y) if result.classes is None else result.classes
    labels = _positions(y, classes, "y holds")
    u, v = np.meshgrid(*map(_span, X.T))
    grid = np.column_stack([u.ravel(), v.ravel()])
    regions = _positions(result.predict(grid), classes, "The model predicts").reshape(u.shape)

    ax, handles = _axes(ax), []
    for k in range(len(classes)):
        ax.contourf(u, v, regions == k, levels=[0.5, 1.5], colors=[f"C{k}"], alpha=0.15)
        handles.append(ax.scatter(*X[labels == k].T, s=16, color=f"C{k}", marker=_MARKERS[k % len(_MARKERS)], zorder=3))
    entries, is_svm = classes.tolist(), isinstance(result.model, SVM)
    if result.classes is not None and len(classes) == 2:
        scores = result.decision_function(grid).reshape(u.shape)
        for level in (-1, 0, 1) if is_svm else (0,):
            if scores.min() < level < scores.max():
                ax.contour(u, v, scores, levels=[level], colors="0.2", linewidths=1, linestyles="--" if level else "-")
    if is_svm:
        handles.append(ax.scatter(*result.model.centres.T, s=70, facecolors="none", edgecolors="0.2", linewidths=0.7))
        entries.append("support vector")
    _write(ax.xaxis.label, names[0])
    _write(ax.yaxis.label, names[1])
    figure = ax.figure.figure if ax.figure else None  # the root, if the axes are in a subfigure
    makes_room = figure is not None and figure.get_layout_engine() is not None  # for a legend that covers no data
    below = dict(loc="upper center", bbox_to_anchor=(0.5, -0.18), ncols=3, frameon=False)
    _legend(ax, handles, entries, **(below if makes_room else {}))
    return ax


def regularisation_path(
    model: LinearModel,
    X: Any,
    y: Any,
    *,
    penalty: Literal["l1", "l2"] = "l2",
    strengths: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The weights of a linear model, fitted at each of several strengths of one penalty. Its other settings are kept.

    The default strengths run from where the penalty hardly matters to where it leaves almost no weight. The legend
    names the features with the largest weights, by a data frame's columns. Softmax has a line for each class.
    """
    if not isinstance(model, LinearModel):
        raise ValueError(f"A regularisation path is for a linear model, not for a {type(model).__name__}.")
    if penalty not in ("l1", "l2"):
        raise ValueError(f'penalty must be "l1" or "l2", not {penalty!r}.')
    frames.require_one_row_order({"X": X, "y": y})
    names, X = frames.column_names(X), data.as_rows(X, matrix=True, sparse=True)
    model = frames.with_aligned_penalties(model, names)
    X = cast(Any, X if scipy.sparse.issparse(X) else np.asarray(X))
    names = None if names == tuple(range(X.shape[1])) else names
    strengths = _default_strengths(model, X, y, penalty) if strengths is None else _as_strengths(strengths)
    weights = [
        fit(dataclasses.replace(model, **{penalty: s}), X, y, check=not i).params.weights
        for i, s in enumerate(strengths.tolist())
    ]
    path = np.reshape(weights, (len(strengths), X.shape[1], -1))
    largest = np.sort(np.argsort(-np.abs(path).max(axis=(0, 2)))[:NAMED])

    ax = _axes(ax)
    ax.plot(strengths, np.delete(path, largest, axis=1).reshape(len(path), -1), color="0.8", linewidth=0.8)
    lines = [ax.plot(strengths, path[:, j], color=f"C{k}")[0] for k, j in enumerate(largest)]
    ax.set(xscale="log", xlabel=penalty, ylabel="weight")
    _legend(
        ax, lines, [str(names[j]) if names else f"x{j + 1}" for j in largest], loc="upper left", bbox_to_anchor=(1, 1)
    )
    return ax


def _default_strengths(model: LinearModel, X: Any, y: Any, penalty: str) -> np.ndarray:
    """L2 competes with each column's sum of squares, and L1 with the slope of the loss where all weights are 0."""
    if penalty == "l2":
        mean = model.intercept * X.mean(axis=0, dtype=float)
        if scipy.sparse.issparse(X):
            squares = X.astype(float).power(2).sum(axis=0) - X.shape[0] * mean**2
        else:
            squares = np.square(X - mean[None]).sum(axis=0)
        squares = squares[squares > 1e-20 * squares.max()] if squares.any() else np.ones(1)
        return np.geomspace(squares.min() / 1e3, squares.max() * 1e2, STRENGTHS)
    flat = fit(dataclasses.replace(model, l1=0.0, l2=1.0), np.zeros((X.shape[0], 1)), y, check=False)
    y = np.ravel(y)
    if flat.classes is None:
        residuals = model.pointwise.slope(np.full(len(y), flat.params.bias, float), y.astype(float))
    else:
        residuals = flat.predict_proba([[0.0]]) - (y[:, None] == flat.classes[None])
    return (np.abs(X.T @ residuals).max() or 1) * np.geomspace(1e-3, 1.2, STRENGTHS)


def _as_strengths(strengths: Any) -> np.ndarray:
    values = np.asarray(data.as_numbers(strengths, "strengths"))
    if values.ndim != 1 or len(values) < 2 or values.min() <= 0:
        raise ValueError("strengths must be two or more numbers above 0, since they are drawn on a log scale.")
    return np.sort(values)


def _positions(labels: np.ndarray, classes: np.ndarray, subject: str) -> np.ndarray:
    """The place of each label among `classes`."""
    place = {label: k for k, label in enumerate(classes.tolist())}
    try:
        return np.array([place[label] for label in labels.ravel().tolist()])
    except KeyError as error:
        raise ValueError(f"{subject} {error}, which is not one of the classes {list(place)!r:.200}.") from None


def _span(values: np.ndarray) -> np.ndarray:
    """Even steps over the values and a margin around them."""
    margin = 0.1 * (np.ptp(values) or abs(values[0]) or 1)
    return np.linspace(values.min() - margin, values.max() + margin, GRID)


def _axes(ax: Axes | None) -> Axes:
    return pyplot.subplots(layout="constrained")[1] if ax is None else ax


def _legend(ax: Axes, handles: Sequence[Any], labels: Sequence[Any], **place: Any) -> None:
    """The labels are written in afterwards, since matplotlib may hide an entry whose label starts with `_`."""
    for text, label in zip(ax.legend(handles, [""] * len(handles), fontsize="small", **place).get_texts(), labels):
        _write(text, label)


def _write(text: Any, label: Any) -> None:
    """Show a user's label as it is, and never as mathtext or TeX."""
    text.set(text=printable(str(label)), parse_math=False, usetex=False)
