import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import derivjax as dj
from derivjax.models import SVM, LinearRegression, LogisticRegression, PoissonRegression, SoftmaxRegression
from tests.train.shared import LABELS, SGD, THREE, VALUES, X, flat

SHIFT = np.array([0.5, -1.0, 2.0])


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(
    ("model", "y", "shift"),
    [
        (LinearRegression(), VALUES, SHIFT),
        (LogisticRegression(), LABELS, SHIFT),
        (PoissonRegression(), THREE, SHIFT),
        (SoftmaxRegression(), THREE, np.outer(SHIFT, [1, 0, -1])),
    ],
)
def test_an_offset_in_the_span_of_the_columns_only_moves_the_weights(model, y, shift, form):
    plain, moved = dj.fit(model, X, y), dj.fit(model, form(X), y, offset=X @ shift)
    assert_allclose(moved.params.weights + shift, plain.params.weights, atol=1e-7)
    assert_allclose(moved.predict(form(X), offset=X @ shift), plain.predict(X), atol=1e-7)


def test_the_hand_derivatives_and_an_optimiser_on_batches_see_it():
    model, offset = LogisticRegression(), X[:, 0] ** 2
    best = dj.fit(model, X, LABELS, offset=offset)
    with jax.enable_x64(True):
        assert_allclose(flat(model.grad(best.params, X, LABELS, offset=offset)), 0, atol=1e-10)
    options = {"optimizer": SGD, "batch_size": 20, "max_steps": 50, "tol": 0, "offset": offset}
    assert_allclose(flat(dj.fit(model, X, LABELS, init=best.params, **options).params), flat(best.params), atol=0.05)


def test_a_huge_exposure_does_not_overflow_the_start():
    result = dj.fit(PoissonRegression(), X, THREE, offset=np.full(61, 800.0))
    assert_allclose(result.params.bias + 800, dj.fit(PoissonRegression(), X, THREE).params.bias, atol=1e-7)


def test_a_result_needs_an_offset_if_and_only_if_its_fit_had_one(tmp_path):
    dj.fit(LogisticRegression(), X, LABELS, offset=VALUES).save(tmp_path / "result")
    loaded = dj.load(tmp_path / "result")
    for method in (loaded.predict, loaded.predict_proba, loaded.decision_function):
        with pytest.raises(ValueError, match="needs offset="):
            method(X)
    with pytest.raises(ValueError, match="without an offset"):
        dj.fit(LogisticRegression(), X, LABELS).predict(X, offset=VALUES)


@pytest.mark.parametrize(
    ("model", "offset", "message"),
    [
        (SVM(), VALUES, "for linear models"),
        (PoissonRegression(), VALUES[1:], "offset has 60"),
        (PoissonRegression(), np.r_[-np.inf, VALUES[1:]], r"infinity at offset\[0\]"),
        (SoftmaxRegression(), VALUES, "each row and class"),
        (PoissonRegression(), pd.Series(VALUES)[::-1], "different orders"),
    ],
)
def test_a_bad_offset_is_named(model, offset, message):
    with pytest.raises(ValueError, match=message):
        dj.fit(model, pd.DataFrame(X), THREE, offset=offset)
