"""The problems that are fitted, each with the estimators of other libraries that solve it."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import optax
from scipy import sparse
from scipy.signal import lfilter
from sklearn.kernel_approximation import Nystroem

import derivjax as dj
from derivjax.kernels import Gaussian
from derivjax.models import (
    SVM,
    KernelLogisticRegression,
    KernelRidge,
    LinearRegression,
    LogisticRegression,
    Network,
    PoissonRegression,
    SoftmaxRegression,
)

TOLS = (1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-8, 1e-10)
EPOCHS, BATCH, ADAM = 20, 100, optax.adam(1e-3)


class Peer(NamedTuple):
    """One way for another library to solve a problem: its class, and the settings to try, from loosest to tightest."""

    estimator: str  # as module.Class
    fixed: dict[str, Any]  # what makes the problem the same
    choice: dict[str, Any] = {}  # noqa: RUF012 - never changed
    tols: tuple[float, ...] = TOLS
    features: Callable[[np.ndarray], Any] | None = None  # makes a transformer that goes before the estimator


@dataclasses.dataclass
class Problem:
    model: Any
    X: np.ndarray
    y: np.ndarray
    peers: list[Peer]
    tolerance: float = 1e-8  # how far a fit's loss may lie above the lowest, relative to that
    options: dict[str, Any] = dataclasses.field(default_factory=dict)

    def fit(self):
        return dj.fit(self.model, self.X, self.y, progress=False, **self.options)


def draw(rows, columns, outputs=1, dtype=np.float64):
    """Features of unit variance whose neighbours have correlation 0.5, linear scores of them, and the generator."""
    rng = np.random.default_rng(0)
    X = np.empty((max(int(rows), 20), columns), dtype)
    for block in np.array_split(X, 100):  # so that drawing needs no more memory than X
        block[:] = lfilter([0.75**0.5], [1, -0.5], rng.standard_normal(block.shape))
    return X, X @ rng.normal(0, 2 / columns**0.5, (columns, outputs)).astype(dtype), rng


def curved(rows, columns, dtype=np.float64):
    """Features, and noisy values that no linear model fits."""
    X, z, rng = draw(rows, columns, 2, dtype)
    return X, (np.sin(z[:, 0]) + np.tanh(z[:, 0] * z[:, 1]) + rng.normal(0, 0.3, len(X))).astype(dtype)


def scikit_like(estimator, fixed, choices=({},), twin="sklearnex", **rest):
    """An estimator of scikit-learn and its twin in scikit-learn-intelex, under each of the `choices`."""
    return [Peer(f"{root}.{estimator}", fixed, choice, **rest) for root in ("sklearn", twin) for choice in choices]


def glum(family, alpha, l1_ratio):
    return Peer("glum.GeneralizedLinearRegressor", {"family": family, "alpha": alpha, "l1_ratio": l1_ratio})


def ridge(scale):
    X, z, rng = draw(200_000 * scale, 100)
    peers = scikit_like("linear_model.Ridge", {"alpha": 1.0}, tols=())  # by default, Cholesky
    y = z[:, 0] + rng.standard_normal(len(X))
    return Problem(LinearRegression(l2=1.0), X, y, [*peers, glum("normal", 1 / len(X), 0)])


def lasso(scale, rows=20_000, columns=500, alpha=0.03):
    X, _, rng = draw(rows * scale, columns)
    y = X[:, :: columns // 50] @ rng.standard_normal(50) + rng.normal(0, 3, len(X))
    choices = [{"precompute": True}, {"precompute": False}]
    peers = scikit_like("linear_model.Lasso", {"alpha": alpha}, choices, twin="daal4py.sklearn")
    peers += [glum("normal", alpha, 1), Peer("skglm.Lasso", {"alpha": alpha})]
    return Problem(LinearRegression(l1=alpha * len(X)), X, y, peers)


def logistic_peers():
    solvers = [{"solver": solver} for solver in ("lbfgs", "newton-cg", "newton-cholesky")]
    return scikit_like("linear_model.LogisticRegression", {"C": 1.0, "max_iter": 1000}, solvers)


def logistic(scale, rows=200_000, columns=100):
    X, z, rng = draw(rows * scale, columns)
    y = (z[:, 0] + rng.logistic(size=len(X)) > 0).astype(int)
    return Problem(LogisticRegression(l2=1.0), X, y, [*logistic_peers(), glum("binomial", 1 / len(X), 0)])


def softmax(scale):
    X, z, rng = draw(50_000 * scale, 50, outputs=5)
    return Problem(SoftmaxRegression(l2=1.0), X, np.argmax(z + rng.gumbel(size=z.shape), axis=1), logistic_peers())


def poisson(scale):
    X, z, rng = draw(200_000 * scale, 50)
    fixed = {"alpha": 1 / len(X), "max_iter": 1000}
    peers = [Peer("sklearn.linear_model.PoissonRegressor", fixed, {"solver": s}) for s in ("lbfgs", "newton-cholesky")]
    y = rng.poisson(np.exp(z[:, 0] / 4)).astype(float)
    return Problem(PoissonRegression(l2=1.0), X, y, [*peers, glum("poisson", 1 / len(X), 0)])


def text(scale, words=30):
    """Documents as counts of words, of which a few are common and most are rare."""
    rng, rows, columns = np.random.default_rng(0), max(int(100_000 * scale), 100), max(int(30_000 * scale), 100)
    places = (
        np.arange(rows * words, dtype=np.int32) // words,
        (columns * rng.random(rows * words) ** 3).astype(np.int32),
    )
    X = sparse.csr_array((np.full(rows * words, words**-0.5), places), (rows, columns))
    y = (X @ rng.normal(0, 3, columns) + rng.logistic(size=rows) > 0).astype(int)
    solvers = [{"solver": solver} for solver in ("lbfgs", "newton-cg")]
    peers = [Peer("sklearn.linear_model.LogisticRegression", {"C": 1.0, "max_iter": 1000}, s) for s in solvers]
    return Problem(LogisticRegression(l2=1.0), X, y, peers)


def word_counts(scale):
    """Raw counts in documents of very different lengths, under an L1 penalty. liblinear would penalise an intercept."""
    rng, rows, columns = np.random.default_rng(0), max(int(8_000 * scale), 100), max(int(20_000 * scale), 100)
    documents = np.repeat(np.arange(rows, dtype=np.int32), rng.lognormal(3.5, 1, rows).astype(int) + 1)
    words = (columns * rng.random(len(documents)) ** 5).astype(np.int32)
    X = sparse.csr_array((rng.geometric(0.6, len(words)).astype(float), (documents, words)), (rows, columns))
    y = (X @ (rng.normal(size=columns) * (rng.random(columns) < 0.05)) + rng.logistic(size=rows) > 0).astype(int)
    fixed = {"C": 1.0, "l1_ratio": 1, "fit_intercept": False, "max_iter": 1000, "random_state": 0}
    peer = Peer("sklearn.linear_model.LogisticRegression", fixed, {"solver": "liblinear"})
    return Problem(LogisticRegression(l1=1.0, intercept=False), X, y, [peer])


def network(output, scale):
    """The same steps of Adam on both sides. They start and shuffle differently, so their losses agree only roughly."""
    fewest = 1_500 if output == "linear" else 400  # with fewer rows, and so steps, the random start decides the loss
    X, y = curved(max(5_000 * scale, fewest), 50, np.float32)
    if output != "linear":
        y = np.digitize(y, [0] if output == "sigmoid" else [-1, 0, 1])
    fixed = {"hidden_layer_sizes": (64,), "alpha": 0, "batch_size": BATCH, "random_state": 0}
    fixed |= {"max_iter": EPOCHS, "n_iter_no_change": EPOCHS}
    peer = Peer(f"sklearn.neural_network.MLP{'Regressor' if output == 'linear' else 'Classifier'}", fixed, tols=())
    options = {"optimizer": ADAM, "batch_size": BATCH, "max_steps": EPOCHS * len(X) // BATCH, "tol": 0}
    return Problem(Network(hidden=(64,), activation="relu", output=output), X, y, [peer], 0.25, options)


def svm(scale):
    X, y = curved(8_000 * scale, 50)
    peers = scikit_like("svm.SVC", {"gamma": 1 / 50, "C": 1.0, "cache_size": 2000}, tols=(1e-3,))
    return Problem(SVM(kernel=Gaussian(sigma=5.0), C=1.0), X, (y > 0).astype(int), peers, tolerance=1e-4)


def kernel_ridge(scale):
    peer = Peer("sklearn.kernel_ridge.KernelRidge", {"kernel": "rbf", "gamma": 1 / 18, "alpha": 1.0}, tols=())
    return Problem(KernelRidge(kernel=Gaussian(sigma=3.0), l2=1.0), *curved(4_000 * scale, 20), [peer])


def kernel_logistic(scale):
    """scikit-learn has no such estimator, but Nystroem features on all the rows make it the same problem."""
    X, y = curved(1_500 * scale, 20)
    features = lambda X: Nystroem(gamma=1 / 18, n_components=len(X), random_state=0)
    peer = Peer("sklearn.linear_model.LogisticRegression", {"C": 1.0}, {"solver": "newton-cg"}, TOLS[2:], features)
    return Problem(KernelLogisticRegression(kernel=Gaussian(sigma=3.0), l2=1.0), X, (y > 0).astype(int), [peer])


LINEAR = {
    "Ridge": ridge,
    "Lasso": lasso,
    "Wide lasso": functools.partial(lasso, rows=500, columns=2_000, alpha=0.2),
    "Logistic": logistic,
    "Small logistic": functools.partial(logistic, rows=2_000, columns=10),
    "Sparse logistic": text,
    "L1 logistic on word counts": word_counts,
    "Softmax": softmax,
    "Poisson": poisson,
}
NONLINEAR = {
    **{f"Network ({output})": functools.partial(network, output) for output in ("sigmoid", "softmax", "linear")},
    "SVM": svm,
    "Kernel ridge": kernel_ridge,
    "Kernel logistic": kernel_logistic,
}
