import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose
from scipy import sparse, special

from derivjax.check import interpreted
from derivjax.models import Affine, LinearRegression, LogisticRegression, Network, PoissonRegression, SoftmaxRegression
from derivjax.models.cases import random_case

FAMILIES = [LinearRegression, LogisticRegression, SoftmaxRegression]


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


def case(model):
    return random_case(model, np.random.default_rng(0), 7, 3)


def flat(function, *args):
    return interpreted(lambda *args: ravel_pytree(function(*args))[0])(*args)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_loss_is_the_documented_one(family):
    model, (w, b), X, y = case(family(l2=[1, 2, 3], l1=0.5))
    z, s = X @ w + b[None], np.arange(7.0)
    values = {
        LinearRegression: lambda: (z - y) ** 2 / 2,
        LogisticRegression: lambda: np.logaddexp(0, z) - y * z,
        SoftmaxRegression: lambda: -special.log_softmax(z, axis=1)[range(7), y],
    }[family]()
    penalty = np.sum([1, 2, 3] @ w**2) / 2 + 0.5 * abs(w).sum()
    loss = interpreted(model.loss)
    assert_allclose(loss(Affine(w, b), X, y), values.mean() + penalty / 7)
    assert_allclose(loss(Affine(w, b), X, y[:, None], s), (s @ values + penalty) / s.sum())
    assert_allclose(loss(Affine(w, b), X, y, m=100), values.mean() + penalty / 100)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("intercept", [True, False])
def test_second_derivatives_agree_with_autodiff(family, intercept):
    model, params, X, y = case(family(l2=[1, 2, 3], l1=0.5, intercept=intercept))
    v, data = jax.tree.map(np.cos, params), (X, y, np.arange(7.0), 50.0)
    reference = lambda params, v: jax.jvp(lambda p: model.autodiff_grad(p, *data), (params,), (v,))[1]
    assert_allclose(flat(model.hvp, params, v, *data), flat(reference, params, v), atol=1e-14)
    assert_allclose(flat(model.hessian, params, *data), flat(jax.hessian(model.loss), params, *data), atol=1e-14)
    shapes = [jax.eval_shape(hessian, params, *data) for hessian in (model.hessian, jax.hessian(model.loss))]
    assert jax.tree.map(np.shape, shapes[0]) == jax.tree.map(np.shape, shapes[1])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_huge_logits_give_finite_right_values(dtype):
    X, y = np.array([[1], [-1], [1], [-1]], dtype), np.array([1, 0, 0, 0])
    binary = LogisticRegression(), Affine(np.array([1e4], dtype), np.zeros((), dtype))
    multiclass = SoftmaxRegression(), Affine(np.array([[0, 1e4]], dtype), np.zeros(2, dtype))
    for model, params in (binary, multiclass):
        assert interpreted(model.loss)(params, X, y) == 2500
        assert flat(model.grad, params, X, y)[-1] == flat(model.autodiff_grad, params, X, y)[-1] == 0.25
        assert not flat(model.hessian, params, X, y).any()
        assert interpreted(model.predict_proba)(params, X).tolist() == [[0, 1], [1, 0], [0, 1], [1, 0]]
        assert interpreted(model.decision_function)(params, X).tolist() == [1e4, -1e4, 1e4, -1e4]
        assert interpreted(model.predict)(params, X).tolist() == [1, 0, 1, 0]


def test_a_confident_row_keeps_the_digits_of_its_small_loss():
    args = Affine(np.array([50.0]), np.zeros(())), np.ones((1, 1)), np.ones(1)
    assert_allclose(interpreted(LogisticRegression().loss)(*args), np.exp(-50), rtol=1e-14)
    assert_allclose(flat(LogisticRegression().grad, *args), -np.exp(-50), rtol=1e-14)


def test_without_an_intercept_the_bias_is_ignored():
    model, params, X, y = case(LinearRegression(intercept=False))
    assert_allclose(interpreted(model.predict)(params, X), X @ params.weights)
    assert interpreted(model.grad)(params, X, y).bias == 0


@pytest.mark.parametrize("model", [LogisticRegression(), SoftmaxRegression(), PoissonRegression(), Network(hidden=2)])
def test_a_target_that_the_loss_is_not_meant_for_gives_nan(model):
    model, params, X, y = case(model)
    for method in (model.loss, model.grad):
        assert np.isnan(flat(method, params, X, np.where(y == y.min(), -1, y))).all()


@pytest.mark.parametrize("family", FAMILIES)
def test_a_sparse_matrix_gives_what_the_dense_one_does(family):
    model, params, X, y = case(family(l2=1.0))
    X *= X > 0
    for method in (model.loss_and_grad, lambda params, *data: model.hvp(params, params, *data)):
        found = jax.jit(lambda params, method=method: method(params, sparse.coo_matrix(X), y))(params)
        assert_allclose(ravel_pytree(found)[0], flat(method, params, X, y), atol=1e-14)
    found = model.hessian(params, sparse.csr_array(X), y)
    assert_allclose(ravel_pytree(found)[0], flat(model.hessian, params, X, y), atol=1e-14)


def test_a_model_keeps_its_own_copy_of_a_penalty():
    l2 = np.ones(3)
    model = LinearRegression(l2=l2)
    l2[0] = 5
    assert model.l2[0] == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": np.ones(1)}, "y must hold one value for each of the 7 rows"),
        ({"y": np.ones((7, 2))}, r"shape \(7, 2\)"),
        ({"X": np.ones(7)}, "X must be a matrix"),
        ({"X": np.ones((7, 4))}, "4 features, but the parameters are for 3"),
        ({"X": np.ones((0, 3)), "y": np.ones(0)}, "no rows"),
        ({"sample_weight": np.ones(1)}, "sample_weight must hold"),
        ({"m": np.ones(7)}, "m must be one number"),
        ({"params": np.ones(3)}, "must be a dj.Affine"),
        ({"params": Affine(np.ones((3, 1)), np.ones(1))}, "weights must have shape"),
        ({"params": Affine(np.ones(3), np.ones(7))}, "bias must have shape"),
        ({"model": LinearRegression(l2=np.ones(4))}, "the bias is never penalised"),
    ],
)
def test_nothing_broadcasts_silently(change, message):
    arguments = case(LinearRegression())._asdict() | change
    model = arguments.pop("model")
    for method in (model.loss, model.grad, model.hessian):
        with pytest.raises(ValueError, match=message):
            jax.eval_shape(method, **arguments)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"l2": -1}, "l2 must be finite and not negative, but it is -1"),
        ({"l1": [0, np.nan]}, r"l1\[1\] is nan"),
        ({"l2": "1"}, "l2 must be a number"),
        ({"intercept": "no"}, "True or False"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        LogisticRegression(**options)
