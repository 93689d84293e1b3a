import re
import subprocess
import sys

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn import datasets
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel
from sklearn.preprocessing import scale
from sklearn.svm import SVC

import derivjax as dj
from derivjax.kernels import Gaussian, Linear, Polynomial
from derivjax.models import SVM
from derivjax.train import ConvergenceWarning
from derivjax.train.machines import box_qp, small_pairs, working_sets
from tests.train.shared import LABELS, THREE, WEIGHTS, X, compilations, lowered_products

CANCER = datasets.load_breast_cancer(return_X_y=True)


def noisy_ring(rows):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 3))
    y = np.linalg.norm(X, axis=1) + 0.15 * rng.normal(size=rows) > 1.5
    return X[np.argsort(y)], np.sort(y)


def violation(result, X, y):
    """libsvm's measure, from the fitted model alone: C is 1 and no two rows are alike."""
    t, place = 2.0 * y - 1, {row.tobytes(): i for i, row in enumerate(X)}
    beta = np.zeros(len(X))
    beta[[place[centre.tobytes()] for centre in result.model.centres]] = result.params.weights
    assert abs(beta.sum()) < 1e-9
    assert ((t * beta >= 0) & (t * beta <= 1)).all()
    residual = t - result.decision_function(X)
    return residual[beta < np.maximum(t, 0)].max() - residual[beta > np.minimum(t, 0)].min()


@pytest.mark.parametrize("name", ["linear", "rbf", "poly"])
@pytest.mark.parametrize(
    ("load", "scaled"),
    [(datasets.load_iris, False), (datasets.load_breast_cancer, True), (datasets.load_digits, False)],
)
def test_decisions_match_svc(load, scaled, name):
    X, y = load(return_X_y=True)
    X, y = (scale(X) if scaled else X)[:600], y[:600]
    gamma = 1 / (X.shape[1] * X.var())
    kernels = {
        "linear": Linear(),
        "rbf": Gaussian(sigma=(2 * gamma) ** -0.5),
        "poly": gamma**3 * Polynomial(degree=3, offset=1 / gamma),
    }
    result = dj.fit(SVM(kernel=kernels[name]), X[::2], y[::2])
    peer = SVC(kernel=name, gamma=gamma, coef0=1, tol=1e-8).fit(X[::2], y[::2])
    assert result.converged
    assert_array_equal(result.predict(X), peer.predict(X))
    difference = result.decision_function(X) - peer.decision_function(X)
    assert_allclose(difference, difference.round(), atol=2e-3)
    assert np.mean(difference.round() != 0) < 0.002  # a vote can turn on a score within rounding of 0


def test_the_gap_is_the_primal_less_the_dual():
    result = dj.fit(SVM(C=3), X, LABELS, tol=0.1)
    chosen = (X[:, None] == result.model.centres[None]).all(axis=2)
    with jax.enable_x64(True):
        primal = float(result.model.loss(result.params, X, LABELS))
        dual = float(result.model.dual_loss(chosen @ np.abs(result.params.weights), X, LABELS))
    assert result.losses[-1] == pytest.approx(primal, rel=1e-12)
    assert 0 < result.duality_gap == pytest.approx(primal + dual, rel=1e-6)
    assert dj.fit(SVM(C=3), X, LABELS, tol=1e-10).duality_gap < 1e-8


def test_sample_weights_act_as_duplicate_rows():
    counts = WEIGHTS.astype(int)
    weighted = dj.fit(SVM(), X, THREE, sample_weight=WEIGHTS, tol=1e-9)
    repeated = dj.fit(SVM(), X.repeat(counts, axis=0), THREE.repeat(counts), tol=1e-9)
    gamma = 1 / X.repeat(counts, axis=0).var(axis=0).sum()
    peer = SVC(gamma=gamma, tol=1e-9).fit(X[counts > 0], THREE[counts > 0], sample_weight=WEIGHTS[counts > 0])
    assert_allclose(weighted.decision_function(X), repeated.decision_function(X), atol=1e-7)
    assert_allclose(weighted.decision_function(X), peer.decision_function(X), atol=1e-5)


def test_rows_that_are_alike_but_for_their_labels():
    result = dj.fit(SVM(), np.ones((5, 3)), ["a", "b", "b", "a", "b"])
    assert result.converged
    assert result.predict(np.ones((1, 3))).tolist() == ["b"]


def test_with_no_free_support_vector_the_bias_is_the_middle_of_its_range():
    rows = np.r_[np.flatnonzero(LABELS == 0)[:20], np.flatnonzero(LABELS == 1)[:20]]
    result, peer = (
        dj.fit(SVM(kernel=Gaussian(), C=0.01), X[rows], LABELS[rows]),
        SVC(C=0.01, gamma=0.5).fit(X[rows], LABELS[rows]),
    )
    assert_array_equal(np.abs(result.params.weights), np.full(40, 0.01))
    assert_allclose(result.params.bias, peer.intercept_[0], atol=1e-7)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_unscaled_features_reach_the_optimum(dtype):
    """Pair updates alone would take millions of steps here, and float32 cannot hold the answer."""
    X, y = CANCER[0][:250].astype(dtype), CANCER[1][:250]
    result = dj.fit(SVM(kernel=Linear()), X, y)
    assert result.converged
    assert result.params.weights.dtype == np.float64
    assert violation(result, X.astype(float), y) <= 1e-3


def test_float32_stays_float32_where_it_suffices():
    result = dj.fit(SVM(), X.astype(np.float32), LABELS)
    scores = result.decision_function(X.astype(np.float32))
    assert scores.dtype == result.params.weights.dtype == result.model.centres.dtype == np.float32
    assert_allclose(scores, SVC(gamma=1 / X.var(axis=0).sum(), tol=1e-8).fit(X, LABELS).decision_function(X), atol=2e-3)


@pytest.mark.parametrize(("rows", "kernel"), [(1500, Polynomial(degree=2)), (8300, Gaussian())])
def test_working_sets_reach_the_tolerance_on_sorted_rows(rows, kernel):
    X, y = noisy_ring(rows)
    result = dj.fit(SVM(kernel=kernel), X, y)
    assert result.converged
    assert len(result.losses) == result.steps > 2
    assert violation(result, X, y) <= 1e-3
    if isinstance(kernel, Gaussian):  # the search ran in float32, and the report must not have
        a, centres = result.params.weights, result.model.centres
        hinge = np.maximum(0, 1 - (2.0 * y - 1) * result.decision_function(X)).sum()
        assert result.losses[-1] == pytest.approx(a @ rbf_kernel(centres, gamma=0.5) @ a / 2 + hinge, rel=1e-12)


def test_a_numpy_function_as_the_kernel():
    result, peer = dj.fit(SVM(kernel=laplacian_kernel), X, LABELS), SVC(kernel=laplacian_kernel).fit(X, LABELS)
    assert_allclose(result.decision_function(X), peer.decision_function(X), atol=2e-3)


@pytest.mark.parametrize("model", [SVM(kernel=cdist), dj.models.KernelRidge(kernel=Linear() + cdist)])
def test_a_distance_is_not_taken_for_a_kernel(model):
    with pytest.raises(ValueError, match="not a kernel"):
        dj.fit(model, X, LABELS)


@pytest.mark.parametrize(("platform", "loops"), [("cpu", 1), ("cuda", 2), ("tpu", 2)])
def test_an_accelerator_takes_many_pair_updates_between_looks_at_the_condition(platform, loops):
    box, K = box_qp.Box(*[jax.ShapeDtypeStruct((128,), np.float32)] * 4), jax.ShapeDtypeStruct((128, 128), np.float32)
    text = jax.export.export(box_qp.update_pairs, platforms=[platform])(K, box, 0.1).mlir_module()
    assert text.count("stablehlo.while") == loops
    assert bool(re.search(rf"dense<{box_qp.PAIRS_PER_TURN}> : tensor<i32>", text)) == (loops == 2)


def test_updates_past_the_target_change_nothing(monkeypatch):
    t = 2 * LABELS.astype(np.float32) - 1
    args = rbf_kernel(X).astype(np.float32), box_qp.Box(0 * t, t, np.minimum(t, 0), np.maximum(t, 0)), 1e-3
    expected, _ = box_qp.update_pairs(*args)
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *args, cpu, default: default(*args))
    assert_array_equal(jax.jit(lambda *args: box_qp.update_pairs.__wrapped__(*args))(*args)[0], expected)


def test_options_that_the_dual_cannot_use_are_refused():
    start = SVM().init(X, LABELS)
    assert dj.fit(SVM(), X, LABELS, init=start).converged
    with pytest.raises(ValueError, match=r"cannot use init.*optimizer="):
        dj.fit(SVM(), X, LABELS, init=start._replace(bias=1.0))
    with pytest.raises(ValueError, match='cannot use gradient="autodiff"'):
        dj.fit(SVM(), X, LABELS, gradient="autodiff")


def test_the_default_width_comes_from_the_data_whatever_its_units_and_origin():
    plain, moved = dj.fit(SVM(), X, THREE), dj.fit(SVM(), 1000 * X + 50, THREE)
    assert 2 * plain.model.kernel.sigma**2 == pytest.approx(X.var(axis=0).sum())
    assert_allclose(moved.decision_function(1000 * X + 50), plain.decision_function(X), atol=1e-3)


@pytest.mark.parametrize("C", [1.0, 1e7], ids=["easy", "left to the working sets"])
def test_pairs_that_are_solved_together_have_the_solutions_that_they_have_alone(C, monkeypatch):
    y = np.arange(61) % 13 if C == 1 else THREE  # 78 pairs take two compiled calls
    model = SVM(kernel=Linear(), C=C)
    together = dj.fit(model, X, y, sample_weight=WEIGHTS + 1)
    monkeypatch.setattr(small_pairs, "MOST_ROWS", 0)
    alone = dj.fit(model, X, y, sample_weight=WEIGHTS + 1)
    assert together.converged
    assert abs(together.losses[-1] - alone.losses[-1]) <= max(together.duality_gap, alone.duality_gap)
    assert together.duality_gap < 1e-3 * alone.losses[-1]


def test_stopping_short_warns():
    with pytest.warns(ConvergenceWarning, match="max_steps"):
        assert not dj.fit(SVM(), X, LABELS, max_steps=1).converged
    with pytest.warns(ConvergenceWarning, match="Rounding stopped the SVM"):
        assert not dj.fit(SVM(), X, LABELS, tol=1e-20).converged
    assert dj.fit(SVM(), X, LABELS, tol=0).duality_gap < 1e-12


def test_a_kernel_that_overflows_is_named():
    with pytest.raises(ValueError, match=r"Polynomial\(degree=2.* NaN or infinity"):
        dj.fit(SVM(kernel=Polynomial(degree=2)), X * 1e100, LABELS)


def test_other_rows_settings_and_support_vectors_compile_nothing():
    dj.fit(SVM(), X, LABELS).predict(X)
    with compilations() as seen:
        dj.fit(SVM(kernel=Gaussian(sigma=2), C=10), X[9:], LABELS[9:]).predict(X[:20])
    assert not seen


def test_every_step_lowers_with_full_precision_and_no_callback():
    q = working_sets.WORKING_SET
    shaped = lambda *shape, dtype=np.float32: jax.ShapeDtypeStruct(shape, dtype)
    box, part, rows = box_qp.Box(*[shaped(4 * q)] * 4), box_qp.Box(*[shaped(q)] * 4), shaped(q, dtype=np.int32)

    def step(kernel, X, box, part, rows):
        rows, K, part = working_sets.choose(kernel, X, box, rows)
        beta = box_qp.interior_point(K, part, box_qp.update_pairs.__wrapped__(K, part, 0.1)[0], 1e-3)
        return working_sets.iterate_statistics(box, working_sets.spread(kernel, X, box, rows, beta), 0.0)

    with dj.train.precision.precision_of(np.dtype(np.float32)):
        assert lowered_products(step, Gaussian(), shaped(4 * q, 3), box, part, rows)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_50000_rows_train_and_predict_within_2_gb():
    script = """
import re, numpy as np, derivjax as dj
X = np.random.default_rng(0).normal(size=(50_000, 4))
result = dj.fit(dj.models.SVM(kernel=dj.kernels.Gaussian(sigma=2.0)), X, X[:, 0] > 0)
print(np.mean(result.predict(X) == (X[:, 0] > 0)), re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
    accuracy, kilobytes = map(float, subprocess.check_output([sys.executable, "-c", script]).split())
    assert accuracy > 0.99
    assert kilobytes < 2e6
