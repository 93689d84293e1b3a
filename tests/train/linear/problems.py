"""Data for the solvers' tests, and a measure of optimality that owes nothing to the solvers."""

import numpy as np
from scipy import special

from derivjax.models import LinearRegression, LogisticRegression, SoftmaxRegression

FAMILIES = [LinearRegression, LogisticRegression, SoftmaxRegression]


def data(family, rows=300, features=4):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, features))
    z = X[:, :3] @ [1.0, -1, 0.5] + rng.logistic(size=rows)
    return X, z if family is LinearRegression else np.digitize(z, [0] if family is LogisticRegression else [-1, 1])


def violation(result, X, y, sample_weight=None):
    """The largest entry of the smallest subgradient, for columns in units of their spread."""
    model, X, (W, b) = result.model, np.asarray(X, float), result.params
    s = np.ones(len(X)) if sample_weight is None else sample_weight
    z, W = (X @ W + b).reshape(len(X), -1), W.reshape(len(W), -1)
    if isinstance(model, SoftmaxRegression):
        r = special.softmax(z, axis=1) - np.eye(z.shape[1])[y]
    else:
        r = (special.expit(z) if isinstance(model, LogisticRegression) else z) - y[:, None]
    r *= s[:, None] / s.sum()
    l2, l1 = (np.reshape(value, (len(value), -1)) if np.ndim(value) else value for value in (model.l2, model.l1))
    A = X - X.mean(axis=0) * model.intercept
    g = A.T @ r + l2 * W / s.sum()
    g = np.where(W == 0, np.maximum(abs(g) - l1 / s.sum(), 0), abs(g + l1 * np.sign(W) / s.sum()))
    spread = np.sqrt(np.mean(A**2, axis=0) + np.max(l2) / s.sum() + 1e-24 * np.mean(X**2, axis=0) + 1e-300)
    return max((g / spread[:, None]).max(), abs(r.sum(axis=0)).max() * model.intercept)
