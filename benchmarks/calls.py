"""Small calls that are made often, against other libraries. The section's docstring is its caption in the results."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
import statsmodels.api as sm
from sklearn import datasets, linear_model, svm

import derivjax as dj
from benchmarks.problems import draw
from benchmarks.rows import OURS, Row
from derivjax.timing import Prepared, race, relative_difference, timed

TOLERANCE = 1e-3


def calls(scale):
    """Small calls, in float64. The error is the relative difference between the two answers, and may be 1e-3."""
    for build in (prediction, digits, table, refit):
        name, ours, peer_name, peer = build()
        (first, answer), (peer_first, expected) = timed(ours), timed(peer)
        error = relative_difference(answer, expected)
        for contender, call, seconds in ((OURS, ours, first), (peer_name, peer, peer_first)):
            (timing,) = race([Prepared(call, seconds, None)], seconds=0.7 * scale, rounds=3)
            yield Row(name, contender, *timing, error, error <= TOLERANCE)


def labelled(rows, columns):
    X, z, rng = draw(rows, columns)
    return X, (z[:, 0] + rng.logistic(size=rows) > 0).astype(int)


def prediction():
    X, y = labelled(1_000, 20)

    def on_new_sizes(model):
        sizes = itertools.cycle(range(10, 1_000))
        return lambda: model.predict_proba(X[: next(sizes)])

    ours = dj.fit(dj.models.LogisticRegression(l2=1.0), X, y)
    peer = linear_model.LogisticRegression(tol=1e-8).fit(X, y)
    return "predict_proba on 10 to 999 rows", on_new_sizes(ours), "scikit-learn", on_new_sizes(peer)


def digits():
    """The answer is Σ α, over all the pairs of classes."""
    X, y = datasets.load_digits(return_X_y=True)
    ours = lambda: abs(dj.fit(dj.models.SVM(), X, y).params.weights).sum()
    peer = lambda: abs(svm.SVC(gamma=1 / X.var(axis=0).sum()).fit(X, y).dual_coef_).sum()
    return "SVM on the digits, 1,797 x 64", ours, "scikit-learn", peer


def table():
    X, y = labelled(2_000, 10)
    design = sm.add_constant(X, prepend=False)
    ours = lambda: dj.fit(dj.models.LogisticRegression(), X, y).summary(X, y).standard_errors
    peer = lambda: sm.Logit(y, design).fit(disp=0).bse
    return "Logistic fit and standard errors, 2,000 x 10", ours, "statsmodels", peer


def refit():
    """One turn of a bootstrap. The peer's functions are compiled once, so it would miss a change in a global."""
    X, y = labelled(500, 5)
    loss = lambda w, X, y: jnp.mean(jnp.logaddexp(0, X @ w) - y * (X @ w))
    grad = lambda w, X, y: (jax.nn.sigmoid(X @ w) - y) @ X / len(y)
    model, both = dj.Model(loss, grad), jax.jit(lambda *args: (loss(*args), grad(*args)))

    def peer():
        with jax.enable_x64(True):
            return scipy.optimize.minimize(both, np.zeros(5), (X, y), "L-BFGS-B", jac=True, tol=1e-12).x

    ours = lambda: dj.fit(model, X, y, init=np.zeros(5), check=False).params
    return "Refit of a dj.Model, 500 x 5", ours, "SciPy with jit", peer
