import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import load_wine
from sklearn.metrics.pairwise import rbf_kernel

import derivjax as dj
from derivjax.kernels import Gaussian, Linear, Polynomial, check_mercer

X = np.random.default_rng(0).normal(size=(178, 13))
WINE = load_wine().data


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "kernel",
    [Linear(), Gaussian(sigma=100), Polynomial(degree=4), rbf_kernel, lambda A, B: (A @ B.T).astype(np.float32)],
)
def test_kernels_pass_however_singular_their_gram_matrix(kernel, dtype):
    for points in (X, WINE, X + 1e3, X[np.arange(178) % 3], 0 * X):
        report = check_mercer(kernel, points.astype(dtype))
        assert report.verdict == "pass"
        assert report.witness is None


@pytest.mark.parametrize(
    ("function", "points"),
    [
        (lambda A, B: np.tanh(A @ B.T), X),
        (lambda A, B: (A @ B.T - 1) ** 2, X[:, :2]),
        (cdist, X),
        (lambda A, B: cdist(A, B) <= 1, [[0], [1], [2]]),
        (lambda A, B: A @ B.T - 1e-9, X),
        (lambda A, B: (A @ B.T) ** 2 - 1e-3 * (A @ B.T), np.vstack([X[:20, :2], [[3e2, 3e2]]])),
    ],
    ids=["tanh", "negative offset", "distance", "box", "barely", "beside a large point"],
)
def test_the_witness_refutes_what_is_not_a_kernel(function, points):
    report = check_mercer(function, points, raise_exception=False)
    assert report.verdict == "fail"
    assert not report
    points = np.array(points, float)
    assert report.witness @ function(points, points) @ report.witness < 0


def test_asymmetry_fails_and_raises():
    with pytest.raises(dj.DerivativeError, match="inner product is symmetric") as error:
        check_mercer(lambda A, B: A @ B.T + A[:, :1] - B[:, :1].T, X)
    assert error.value.report.verdict == "fail"


@pytest.mark.parametrize(
    ("kernel", "points", "message"),
    [
        ("rbf", X, "must be an instance"),
        (Linear(), [[1.0, np.nan]], r"X\[0, 1\] is nan"),
        (Linear(), X[0], "must be a matrix"),
        (Linear(), X[:0], "empty"),
        (lambda A, B: np.full((len(A), len(B)), np.inf), X, "must be finite"),
        (lambda A, B: A * B, X, "one value for each pair"),
        (Linear(), np.ones((2_000_000, 1)), "GB of memory"),
    ],
)
def test_bad_input(kernel, points, message):
    with pytest.raises(ValueError, match=message):
        check_mercer(kernel, points)
