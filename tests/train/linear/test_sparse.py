import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import derivjax as dj
from derivjax.models import LinearRegression, LogisticRegression, PoissonRegression, SoftmaxRegression
from derivjax.train import ConvergenceWarning
from derivjax.train.linear import iterative
from tests.memory import peak_below
from tests.train.linear.problems import FAMILIES, data
from tests.train.shared import ADAM, flat


def thinned(family, rows=200, features=30):
    X, y = data(SoftmaxRegression if family is PoissonRegression else family, rows, features)
    X[:, 3:] *= X[:, 3:] > 1
    return X, y


@pytest.fixture(params=["Hessian", "products"])
def method(request, monkeypatch):
    if request.param == "products":
        monkeypatch.setattr(iterative, "SMALL", 0)


@pytest.mark.parametrize("family", [*FAMILIES, PoissonRegression])
@pytest.mark.parametrize("options", [{"l2": 0.5}, {"l1": 2.0}, {"l1": 1.0, "l2": 1.0, "intercept": False}], ids=str)
def test_the_answer_is_the_dense_one(family, options, method):
    (X, y), weight = thinned(family), np.arange(200) % 3
    X[:, 4], X[:, 5] = 0, 1.7e9 * options.get("intercept", True) + 100 * X[:, 2]  # a word never seen, and a time
    found, dense = (dj.fit(family(**options), A, y, sample_weight=weight) for A in (sparse.csr_array(X), X))
    assert found.converged
    assert_allclose(found.params.weights, dense.params.weights, atol=1e-5)
    assert_array_equal(found.params.weights == 0, dense.params.weights == 0)
    assert_allclose(found.losses[-1], dense.losses[-1], rtol=1e-10)


@pytest.mark.parametrize("form", [sparse.csc_matrix, sparse.coo_array, sparse.lil_matrix, sparse.dok_array])
@pytest.mark.parametrize("dtype", [bool, np.float32])
def test_any_format_and_type_fits_and_predicts(form, dtype):
    X, y = thinned(LogisticRegression)
    X = (X > 0).astype(dtype)
    found, dense = (dj.fit(LogisticRegression(l2=1.0), A, y) for A in (form(X), X))
    assert_allclose(found.predict_proba(form(X)), dense.predict_proba(X), atol=1e-6, strict=True)


def test_repeated_entries_add_up_and_the_matrix_is_left_as_it_was():
    parts = np.array([1.0, 2, 3, 4, 5]), np.array([1, 0, 1, 0, 1]), np.array([0, 3, 4, 5])
    X, model = sparse.csr_array(tuple(part.copy() for part in parts)), LinearRegression(l2=1.0)
    assert_allclose(flat(dj.fit(model, X, [1, 2, 4]).params), flat(dj.fit(model, X.toarray(), [1, 2, 4]).params))
    assert_array_equal(flat((X.data, X.indices, X.indptr)), flat(parts))


@pytest.mark.parametrize("shape", [(200, 30), (20, 60)])
def test_a_singular_problem_gets_the_smallest_weights(shape, method):
    X, y = thinned(LinearRegression, *shape)
    X[:, 4] = X[:, 0] - 3 * X[:, 5]
    found, dense = (dj.fit(LinearRegression(), A, y) for A in (sparse.csr_array(X), X))
    assert_allclose(flat(found.params), flat(dense.params), atol=1e-5)


def test_a_word_of_one_class_is_quasi_separation(method):
    X, y = thinned(LogisticRegression, features=5)
    with pytest.warns(ConvergenceWarning, match="quasi-separable"):
        dj.fit(LogisticRegression(), sparse.csr_array(np.c_[X, (np.arange(200) < 9) & (y == 1)]), y)


@pytest.mark.parametrize("batch_size", [None, 16])
def test_an_optimiser_takes_the_steps_that_it_takes_on_dense_data(batch_size):
    (X, y), options = (
        thinned(SoftmaxRegression),
        {"optimizer": ADAM, "batch_size": batch_size, "max_steps": 30, "tol": 0},
    )
    X[7] = 0
    found, dense = (dj.fit(SoftmaxRegression(l2=1.0), A, y, **options) for A in (sparse.csr_array(X), X))
    assert_allclose(found.losses, dense.losses, rtol=1e-10)


@pytest.mark.parametrize("model", [LogisticRegression(l2=1.0), LogisticRegression(l1=0.3), LinearRegression(l2=1.0)])
def test_memory_follows_the_non_zeros(model):
    rng, m, n = np.random.default_rng(0), 5000, 20_000
    X = sparse.csr_array((np.ones(10 * m), (np.arange(10 * m) // 10, rng.integers(n, size=10 * m))), (m, n))
    y = X @ rng.normal(size=n) > 0
    with peak_below(10e6):  # dense, X would take 800 MB
        result = dj.fit(model, X, y)
    assert result.converged and np.count_nonzero(result.params.weights) > 1000
    assert np.mean((result.predict(X) > 0.5) == y) > 0.95


def test_check_model_takes_a_corner_of_it():
    X, y = thinned(LogisticRegression)
    assert dj.check_model(LogisticRegression(l2=np.ones(30)), sparse.csr_array(X), y)


def word_counts(rows=600, words=1500):
    """Documents of very different lengths, whose words follow Zipf's law."""
    rng = np.random.default_rng(0)
    documents = np.repeat(np.arange(rows), rng.lognormal(3, 1.2, rows).astype(int) + 2)
    used = (words * rng.random(len(documents)) ** 5).astype(int)
    X = sparse.csr_array((rng.geometric(0.3, len(used)).astype(float), (documents, used)), (rows, words))
    return X, X @ (rng.normal(size=words) * (rng.random(words) < 0.05)) + rng.logistic(size=rows) > 0


@pytest.mark.parametrize("l1", [1e4, 1.0, 0.01])
def test_l1_on_word_counts_meets_the_conditions_of_a_minimum_in_few_steps(l1):
    X, y = word_counts()
    result = dj.fit(LogisticRegression(l1=l1), X, y, max_steps=60)
    weights, slope = result.params.weights, X.T @ (result.predict_proba(X)[:, 1] - y)
    assert_allclose(slope[weights != 0], -l1 * np.sign(weights[weights != 0]), rtol=1e-2)
    assert abs(slope[weights == 0]).max() <= 1.01 * l1
    assert dj.fit(LogisticRegression(l1=l1), X, y, init=result.params).steps <= 2


def test_an_entry_with_next_to_no_curvature_does_not_block_the_others():
    X = sparse.block_diag([word_counts()[0], [[1.0]]], format="csr")
    y, start = np.append(word_counts()[1], True), np.zeros(X.shape[1])
    start[-1] = 200  # its one document is classified with a confidence of 1 - 1e-87
    model = LogisticRegression(l1=0.5, intercept=False)
    result = dj.fit(model, X, y, init=dj.Affine(start, 0.0), max_steps=60)
    assert_allclose(result.losses[-1], dj.fit(model, X, y).losses[-1], rtol=1e-9)


@pytest.mark.parametrize("l1", [0.0, 0.01])
def test_quasi_separation_by_a_difference_of_columns_is_noticed_and_collinearity_is_harmless(l1):
    rng = np.random.default_rng(0)
    X, y = sparse.random_array((12_000, 520), density=0.02, format="csr", random_state=0), rng.random(12_000) < 0.5
    model = LogisticRegression(l1=np.r_[0, np.full(519, l1), 0])
    collinear = dj.fit(model, sparse.hstack([X, X[:, [0]]]), y)
    assert collinear.converged
    assert abs(collinear.params.weights).max() < 2
    marked = sparse.csr_array((np.arange(12_000) == y.argmax()).astype(float)[:, None])
    with pytest.warns(ConvergenceWarning, match="quasi-separable"):
        dj.fit(model, sparse.hstack([X, X[:, [0]] + marked]), y)
