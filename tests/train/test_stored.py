import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import derivjax as dj
from derivjax.fused import gram
from derivjax.models import SVM, KernelRidge
from derivjax.train import stored
from tests.train.shared import THREE, VALUES, WEIGHTS, X, flat

OPTIONS = {"optimizer": optax.sgd(1e-3), "max_steps": 20, "tol": 0, "sample_weight": WEIGHTS}


def test_stored_and_tiled_gram_matrices_give_the_trajectory_of_autodiff(monkeypatch):
    model = SVM().bind(X[:11])
    reference, kept = (dj.fit(model, X, THREE, gradient=gradient, **OPTIONS) for gradient in ("autodiff", "analytic"))
    monkeypatch.setattr(stored, "MOST_BYTES", 0)
    monkeypatch.setattr(gram, "TILE", 8)
    for result in (kept, dj.fit(model, X, THREE, **OPTIONS)):
        assert_allclose(result.losses, reference.losses, rtol=1e-10)
        assert_allclose(flat(result.params), flat(reference.params), atol=1e-12)
        assert_allclose(result.decision_function(X), reference.decision_function(X), atol=1e-10)


@pytest.mark.parametrize(("most_bytes", "stores"), [(2 * 61 * 61 * 8, True), (2 * 61 * 61 * 8 - 1, False)])
def test_the_kernel_is_evaluated_once_unless_its_matrices_are_too_large(monkeypatch, most_bytes, stores):
    calls = []

    def kernel(A, B):
        calls.append(len(np.asarray(A)))
        return np.exp(np.asarray(A) @ np.asarray(B).T / 10)

    monkeypatch.setattr(stored, "MOST_BYTES", most_bytes)
    monkeypatch.setattr(gram, "TILE", 40)  # or the compiler itself takes a single tile out of the loop
    dj.fit(KernelRidge(kernel=kernel), X, VALUES, **OPTIONS)
    assert (len(calls) < OPTIONS["max_steps"]) == stores
