import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets

import derivjax as dj
from derivjax.models import LinearRegression, LogisticRegression
from derivjax.train import ConvergenceWarning
from derivjax.train.lbfgs import Memory
from tests.train.shared import LABELS, VALUES, X, compilations, flat


def test_the_compact_form_is_bfgs_on_the_last_pairs():
    rng, k, d = np.random.default_rng(0), 3, 5
    A = rng.normal(size=(d, d))
    pairs = [(s, (A @ A.T + np.eye(d)) @ s) for s in rng.normal(size=(7, d))]
    memory, add = Memory.empty(k, d, np.dtype(np.float32)), dj.check.interpreted(Memory.add)
    for s, y in pairs:
        memory = add(memory, s.astype(np.float32), y.astype(np.float32))
    H = np.diag(memory.diagonal)
    for s, y in pairs[-k:]:
        V = np.eye(d) - np.outer(y, s) / (s @ y)
        H = V.T @ H @ V + np.outer(s, s) / (s @ y)
    assert_allclose(memory.times(np.ones(d)), H @ np.ones(d), rtol=1e-4)


@pytest.mark.parametrize(("dtype", "gap"), [(np.float64, 1e-12), (np.float32, 1e-4)])
def test_unscaled_features_need_no_tuning(dtype, gap):
    features, y = datasets.load_breast_cancer(return_X_y=True)
    result = dj.fit(LogisticRegression(l2=1.0), features, y, solver="lbfgs", dtype=dtype)
    assert result.converged and result.steps < 400
    assert result.losses[-1] == pytest.approx(dj.fit(LogisticRegression(l2=1.0), features, y).losses[-1], rel=gap)


@pytest.mark.parametrize("units", [[1e-6, 1, 1e6], [1e-9] * 3, [1e9] * 3, [1, 1e8, 1]])
@pytest.mark.parametrize("scale", [1e-8, 1, 1e8])
def test_no_choice_of_units_matters(units, scale):
    features, y = (X + 5) * np.array([units]), scale * VALUES
    result = dj.fit(LinearRegression(), features, y, solver="lbfgs", gradient="autodiff")
    assert result.converged
    assert_allclose(flat(result.params), flat(dj.fit(LinearRegression(), features, y).params), rtol=1e-6)


def test_a_start_at_the_minimum_takes_one_step():
    result = dj.fit(LinearRegression(), X, 0 * VALUES, solver="lbfgs", gradient="autodiff")
    assert result.converged and result.losses.tolist() == [0]


def test_l1_gives_exact_zeros_and_a_second_fit_compiles_nothing():
    features, y = datasets.load_diabetes(return_X_y=True, scaled=False)
    dj.fit(LinearRegression(l1=1.0), features, y, solver="lbfgs")
    model = LinearRegression(l1=5000.0, l2=1.0)
    with compilations() as seen:
        result = dj.fit(model, features, y, solver="lbfgs")
    best = dj.fit(model, features, y).params
    assert not seen and 0 < np.count_nonzero(best.weights) < 10
    assert_array_equal(result.params.weights == 0, best.weights == 0)
    assert_allclose(flat(result.params), flat(best), rtol=1e-6)


def test_a_kink_at_the_minimum_is_convergence():
    model = dj.Model(lambda w, X, y: jnp.abs(X @ w - y).mean(), lambda w, X, y: X.T @ jnp.sign(X @ w - y) / len(y))
    result = dj.fit(model, X, VALUES, init=np.zeros(3), check=False)
    dual = scipy.optimize.linprog(-VALUES, A_eq=X.T, b_eq=np.zeros(3), bounds=(-1, 1))
    assert result.converged and result.losses[-1] == pytest.approx(-dual.fun / 61, rel=1e-8)


def test_a_far_start_and_a_loss_with_a_domain():
    model = dj.Model(lambda w, *_: jnp.sum(jnp.exp(w) - jnp.log(w)), lambda w, *_: jnp.exp(w) - 1 / w)
    result = dj.fit(model, X, None, init=[80.0, 1e-3], check=False)
    assert_allclose(result.params * np.exp(result.params), 1, rtol=1e-5)
    with pytest.raises(ValueError, match="not finite at the starting parameters"):
        dj.fit(model, X, None, init=[1.0, -1.0], check=False)


def test_an_unchecked_wrong_gradient_does_not_converge():
    model = dj.Model(lambda w, X, y: jnp.mean((X @ w - y) ** 2), lambda w, X, y: X.T @ (X @ w - y) + 100)
    with pytest.warns(ConvergenceWarning, match="the gradient is not that of the loss"):
        assert not dj.fit(model, X, VALUES, init=np.zeros(3), check=False).converged


@pytest.mark.parametrize(("unit", "dtype"), [(1, np.float32), (1e9, np.float64)])
def test_a_column_of_unix_times_hides_no_other(unit, dtype):
    features, y = np.c_[np.ones(61), unit * (1.7e9 + 1e7 * X[:, 0]), X[:, 1:]].astype(dtype), VALUES.astype(dtype)
    model = dj.Model(lambda w, X, y: jnp.mean((X @ w - y) ** 2) / 2, lambda w, X, y: X.T @ (X @ w - y) / len(y))
    result = dj.fit(model, features, y, init=np.zeros(4), check=False)
    assert result.losses[-1] == pytest.approx(dj.fit(LinearRegression(), X, VALUES).losses[-1], rel=1e-3)


def test_a_linear_model_is_centred_first():
    features, y = (X * [1e5, 1, 1] + [1.7e9, 0, 0]).astype(np.float32), VALUES.astype(np.float32)
    best = dj.fit(LinearRegression(), features, y)
    for init in (None, best.params):
        result = dj.fit(LinearRegression(), features, y, solver="lbfgs", init=init)
        assert result.converged
        assert_allclose(flat(result.params), flat(best.params), rtol=1e-3)


def test_quasi_separation_is_not_convergence():
    features = np.c_[X[:, :2], (np.arange(61) < 9) * LABELS]
    with pytest.warns(ConvergenceWarning, match="quasi-separable"):
        assert dj.fit(LogisticRegression(), features, LABELS, solver="lbfgs").stop == "no_minimum"


def test_a_loss_that_falls_without_end_is_not_convergence():
    loss = lambda w, X, y: jnp.mean(jnp.logaddexp(0, X @ w) - y * (X @ w))  # meant for labels of 0 and 1
    model = dj.Model(loss, lambda w, X, y: X.T @ (1 / (1 + jnp.exp(-X @ w)) - y) / len(y))
    with pytest.warns(ConvergenceWarning, match="no minimum"):
        assert dj.fit(model, X, 2 * LABELS - 1, init=np.zeros(3), check=False).stop == "no_minimum"
