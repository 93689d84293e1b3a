import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import rbf_kernel

import derivjax as dj
from derivjax.kernels import Gaussian, Linear
from derivjax.models import SVM, KernelLogisticRegression, KernelRidge
from tests.train.shared import LABELS, THREE, VALUES, WEIGHTS, X, flat

CENTRES = X[:9]
K, KC = rbf_kernel(X, CENTRES, gamma=0.5), rbf_kernel(CENTRES, gamma=0.5)
PARAMS = dj.Affine(np.random.default_rng(0).normal(size=9), np.array(0.3))
UNIT = dj.kernels.Gaussian(sigma=1.0)
Z, SIZE = K @ PARAMS.weights, PARAMS.weights @ KC @ PARAMS.weights


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


@pytest.mark.parametrize(
    ("model", "y", "expected"),
    [
        (SVM(kernel=UNIT, C=2), LABELS, SIZE / 2 + 2 * WEIGHTS @ np.maximum(0, 1 - (2 * LABELS - 1) * (Z + 0.3))),
        (KernelRidge(kernel=UNIT, l2=2), VALUES, (WEIGHTS @ (Z - VALUES) ** 2 + 2 * SIZE) / (2 * WEIGHTS.sum())),
        (
            KernelLogisticRegression(kernel=UNIT, l2=2),
            LABELS,
            (WEIGHTS @ np.logaddexp(0, (1 - 2 * LABELS) * (Z + 0.3)) + SIZE) / WEIGHTS.sum(),
        ),
    ],
)
def test_loss_is_the_stated_formula(model, y, expected):
    assert_allclose(model.bind(CENTRES).loss(PARAMS, X, y, WEIGHTS), expected, rtol=1e-12)


def test_svm_batches_average_to_the_whole_gradient():
    model = SVM().bind(CENTRES)
    batches = [flat(model.grad(PARAMS, X[i:60:2], LABELS[i:60:2], m=60)) for i in (0, 1)]
    assert_allclose(np.mean(batches, axis=0), flat(model.grad(PARAMS, X[:60], LABELS[:60])), rtol=1e-12)


def test_a_row_on_the_margin_has_slope_zero_by_hand_and_by_autodiff():
    model, params, x, y = SVM(kernel=Linear()).bind([[1]]), dj.Affine(np.ones(1), np.zeros(())), [[1], [-1]], [1, 0]
    assert flat(model.grad(params, x, y)).tolist() == flat(model.autodiff_grad(params, x, y)).tolist() == [1, 0]


def test_dual_and_its_gradient():
    alpha, t = np.random.default_rng(0).random(61), 2 * LABELS - 1
    Q = np.outer(t, t) * rbf_kernel(X, gamma=0.5)
    assert_allclose(SVM(kernel=UNIT).dual_loss(alpha, X, LABELS), alpha @ Q @ alpha / 2 - alpha.sum(), rtol=1e-12)
    assert_allclose(SVM(kernel=UNIT).dual_grad(alpha, X, LABELS), Q @ alpha - 1, atol=1e-12)


def test_three_classes_get_a_machine_for_each_pair_and_a_tie_goes_to_the_first():
    model = SVM().bind(CENTRES)
    weights, _ = model.init(X, THREE)
    assert weights.shape == (9, 3)
    assert model.predict(dj.Affine(weights, np.array([1.0, 1, 1])), X).tolist() == [2] * 61
    assert model.predict(dj.Affine(weights, np.array([1.0, -1, 5])), X).tolist() == [0] * 61


def test_padded_numpy_rows_score_as_jax_rows_do():
    model = KernelLogisticRegression(kernel=UNIT).bind(CENTRES)
    assert_allclose(model.decision_function(PARAMS, X), Z + 0.3, rtol=1e-12)
    assert_allclose(jax.jit(model.decision_function)(PARAMS, X), Z + 0.3, rtol=1e-12)


def test_the_centres_are_a_copy_that_works_in_either_float_width():
    centres = CENTRES.copy()
    model = KernelRidge(kernel=UNIT).bind(centres)
    centres[:] = 0
    assert_allclose(jax.jit(model.predict)(PARAMS, X), Z, rtol=1e-12)
    with jax.enable_x64(False):
        assert_allclose(jax.jit(model.predict)(PARAMS, X), Z, atol=1e-5)
    assert "centres" not in repr(model)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SVM(C=0), "C must be finite and positive"),
        (lambda: SVM(kernel="rbf"), "dj.kernels.Gaussian"),
        (lambda: SVM(kernel=Gaussian), "must be an instance"),
        (lambda: KernelRidge(l2=-1), "l2 must be finite and not negative"),
        (lambda: SVM().bind([[1.0, np.inf]]), "centres must be finite"),
        (lambda: SVM().bind([1.0, 2.0]), "one centre per row"),
        (lambda: SVM().predict(PARAMS, X), r"model.bind\(X\)"),
        (lambda: SVM().bind(X).predict(PARAMS, X), "9 rows, but the model has 61 centres"),
        (lambda: SVM().bind(CENTRES).predict(PARAMS, X[:, :2]), "X has 2 features"),
        (lambda: SVM().bind(CENTRES).predict(PARAMS, X[0]), r"shape \(3,\)"),
        (lambda: SVM().bind(CENTRES).loss(PARAMS, X, LABELS[1:]), "each of the 61 rows"),
        (lambda: SVM(kernel=UNIT).dual_grad(np.ones(60), X, LABELS), "each of the 61 rows"),
        (lambda: SVM(kernel=UNIT).dual_loss(np.ones((61, 2)), X, THREE), "one column for each pair"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
