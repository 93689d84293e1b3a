import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import derivjax as dj
from derivjax.models import LinearRegression, LogisticRegression, Network
from derivjax.train import data
from tests.memory import peak_below
from tests.train.shared import LABELS, SGD, THREE, VALUES, WEIGHTS, X, flat


def spoiled(array, where, value, dtype=float):
    array = np.array(array, dtype)
    array[where] = value
    return array


BAD_DATA = {
    r"NaN at X\[4, 2\]": {"X": spoiled(X, (4, 2), np.nan)},
    r"NaN at X\[5, 1\]": {"X": np.repeat(spoiled(X, (5, 1), np.nan), 2, axis=0)[::2]},
    r"NaN at X\[6, 0\]": {"X": spoiled(X, (6, 0), None, object)},
    r"infinity at X\[7, 0\], and 2 more": {"X": np.asfortranarray(spoiled(X, 7, -np.inf))},
    r"infinity at y\[9\]": {"y": spoiled(VALUES, 9, np.inf)},
    r"X\[2, 1\] is 'n/a', which is not a number": {"X": spoiled(X, (2, 1), "n/a", object)},
    r"X\[3, 0\] is <NA>": {"X": pd.DataFrame(spoiled(X, (3, 0), np.nan)).astype("Float64").astype(object)},
    r"X\[1, 2\] is masked": {"X": np.ma.masked_invalid(spoiled(X, (1, 2), np.nan))},
    r"X.astype\(float32\) contains infinity": {"X": X * 1e60, "dtype": np.float32},
    "complex": {"X": X + 1j},
    "dates": {"X": np.zeros((61, 3), "datetime64[D]")},
    "not all of one length": {"X": [[1, 2], [3]], "y": [1, 2]},
    "X has 61 rows, but y has 60": {"y": VALUES[1:]},
    "X has 61 rows, but y has 1 ": {"y": VALUES[None]},
    "y is a single value": {"y": 1.0},
    "y is None": {"y": None},
    r"one value per row.*\(61, 3\)": {"y": X},
    "no rows": {"X": X[:0], "y": VALUES[:0]},
    "no features": {"X": X[:, :0]},
    r"2-D.*reshape\(-1, 1\)": {"X": X[:, 0]},
    "only the linear models": {"model": Network(output="linear"), "X": scipy.sparse.csr_array(X)},
    "not networks, kernel machines": {"model": dj.models.KernelRidge(), "X": scipy.sparse.csr_array(X)},
    r"NaN at X\[8, 1\]": {"X": scipy.sparse.csc_matrix(spoiled(X * (X > 0), (8, 1), np.nan))},
    "y is a sparse matrix": {"y": scipy.sparse.csr_array(VALUES[:, None])},
    r"y\[1\] is NaT": {"model": LogisticRegression(), "y": np.array(["2020", "NaT", *["2021"] * 59], "datetime64[Y]")},
    r"y\[3\] is -1.0.*0 or more": {"model": dj.models.PoissonRegression(), "y": spoiled(THREE, 3, -1)},
    "early_stopping is for a Network": {"early_stopping": True},
    "early_stopping must be": {"early_stopping": 10},
    r"sample_weight\[3\] is -1": {"sample_weight": spoiled(WEIGHTS, 3, -1)},
    r"NaN at sample_weight\[3\]": {"sample_weight": spoiled(WEIGHTS, 3, np.nan)},
    "sample_weight has 60": {"sample_weight": WEIGHTS[1:]},
    "Every sample_weight is zero": {"sample_weight": 0 * WEIGHTS},
    r"init.weights has shape \(2,\).*\(3,\)": {"init": dj.Affine(np.zeros(2), 0.0)},
    r"init.bias contains NaN": {"init": dj.Affine(np.zeros(3), np.nan)},
    "init must be laid out like": {"init": np.zeros(3)},
    "not the class itself": {"model": LinearRegression},
    "model must be one of": {"model": "ridge"},
    "max_steps must be": {"max_steps": 0},
    "max_steps must be an integer": {"max_steps": 2.5},
    "batch_size must be": {"batch_size": -1, "optimizer": SGD},
    "pass an optimizer too": {"batch_size": 8},
    "seed must be": {"seed": None},
    "tol must be": {"tol": np.nan},
    "gradient must be": {"gradient": "numeric"},
    "dtype must be float32 or float64": {"dtype": np.int32},
    "dtype must be": {"dtype": "wide"},
    "Choose from 'normal'": {"solver": "sag"},
    "not both": {"solver": "lbfgs", "optimizer": SGD},
    "must be an optax optimiser": {"optimizer": optax.sgd},
    "distinct JAX devices": {"devices": "gpu"},
    "JAX has": {"devices": 1000},
    "only one class: 'a'": {"model": LogisticRegression(), "y": ["a"] * 61},
    "only one class among": {"model": LogisticRegression(), "y": LABELS, "sample_weight": LABELS},
    "two classes, but y has 3": {"model": LogisticRegression(), "y": THREE},
    "looks continuous": {"model": Network()},
    "23 distinct values.*pass them as integers": {"model": Network(), "y": np.arange(61.0) % 23},
    r"NaN at y\[8\]": {"model": LogisticRegression(), "y": spoiled(LABELS, 8, np.nan)},
    r"y\[60\] is nan": {"model": LogisticRegression(), "y": ["a", "b"] * 30 + [np.nan]},
    r"y\[2\] is None": {"model": LogisticRegression(), "y": spoiled(LABELS, 2, None, object)},
    r"y\[0, 0\] is 2.0": {"model": Network(), "y": 2 * np.ones((61, 2))},
    "Row 0 of y sums to 2": {"model": Network(output="softmax"), "y": np.ones((61, 2))},
}


@pytest.mark.parametrize("message", BAD_DATA)
def test_bad_input_is_named(message):
    with pytest.raises(ValueError, match=message):
        dj.fit(**{"model": LinearRegression(), "X": X, "y": VALUES, **BAD_DATA[message]})


def test_nan_is_found_in_a_jax_array():
    with pytest.raises(ValueError, match=r"NaN at X\[4, 2\]"):
        dj.fit(LinearRegression(), jnp.array(spoiled(X, (4, 2), np.nan)), VALUES)


def test_a_call_under_jit_points_to_the_pure_methods():
    with pytest.raises(ValueError, match=r"cannot run under jit.*result.model.predict"):
        jax.jit(dj.fit(LinearRegression(), X, VALUES).predict)(X)


def test_values_whose_squares_overflow_are_finite():
    huge = X * 1e200
    assert data.as_numbers(huge, "X") is huge


@pytest.mark.parametrize("order", "CF")
def test_validation_makes_no_copy(order):
    large = np.ones((20_000, 50), order=order)
    with peak_below(large.size / 10):
        read = data.cast(data.as_rows(large, matrix=True), large.dtype, "X")
    assert np.shares_memory(read, large)
    assert large.flags.writeable and not read.flags.writeable


WHOLE = np.round(10 * X).astype(int)


@pytest.mark.parametrize(
    ("features", "targets"),
    [
        (WHOLE, VALUES),
        (WHOLE.tolist(), VALUES.tolist()),
        (WHOLE.astype(np.int8), VALUES[:, None]),
        (pd.DataFrame(WHOLE).astype({0: "Int64", 1: float}), pd.Series(VALUES)),
        (pd.DataFrame(WHOLE, columns=list("abc")), pd.DataFrame(VALUES)),
    ],
)
def test_every_form_of_the_data_gives_one_result(features, targets):
    expected, result = dj.fit(LinearRegression(), WHOLE * 1.0, VALUES), dj.fit(LinearRegression(), features, targets)
    assert_allclose(flat(result.params), flat(expected.params), rtol=1e-14)
    assert_allclose(result.predict(features), expected.predict(WHOLE), rtol=1e-13)


@pytest.mark.parametrize("names", [(-1, 1), (1, 2), (0.5, 1.5), (False, True), ("no", "yes"), ("z", "a")])
@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist, pd.Series, pd.Categorical, lambda y: y[:, None]])
def test_labels_come_back_as_they_went_in(names, form):
    names = np.array(names)
    result = dj.fit(LogisticRegression(), X, form(names[LABELS]))
    assert_array_equal(result.classes, np.sort(names))
    assert_array_equal(result.predict(X), names[dj.fit(LogisticRegression(), X, LABELS).predict(X)], strict=True)


def test_a_class_that_weighs_nothing_is_absent():
    kept = THREE != 1
    weighted = dj.fit(LogisticRegression(l2=1.0), X, THREE, sample_weight=kept)
    assert_array_equal(weighted.classes, [0, 2])
    assert_allclose(flat(weighted.params), flat(dj.fit(LogisticRegression(l2=1.0), X[kept], THREE[kept]).params))


def test_predict_checks_its_features():
    frame = pd.DataFrame(X, columns=list("abc"))
    result = dj.fit(LinearRegression(), frame, VALUES)
    for message, features in {
        "X has 2 features, but the model was fitted with 3": X[:, :2],
        "Column 0 of X is 'b'": frame[list("bac")],
        r"NaN at X\[0, 0\]": X * np.nan,
        "2-D": X[0],
    }.items():
        with pytest.raises(ValueError, match=message):
            result.predict(features)
    with pytest.raises(ValueError, match="LinearRegression has no predict_proba"):
        result.predict_proba(X)


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize(
    ("features", "targets", "asked", "expected"),
    [
        (np.float64, np.float64, None, np.float64),
        (np.float32, np.float32, None, np.float32),
        (np.float32, np.float64, None, np.float64),
        (np.float32, np.int64, None, np.float32),
        (np.float16, np.float16, None, np.float32),
        (np.float64, np.float64, jnp.float32, np.float32),
        (np.float32, np.float32, "float64", np.float64),
    ],
)
def test_precision_is_that_of_the_data(x64, features, targets, asked, expected):
    with jax.enable_x64(x64):
        result = dj.fit(LinearRegression(), X.astype(features), VALUES.astype(targets), dtype=asked)
        assert jax.config.jax_enable_x64 == x64
        assert result.predict(X.astype(np.float32)).dtype == expected
        exact = X @ result.params.weights.astype(float) + result.params.bias
        assert_allclose(result.predict(X), exact, rtol=1e-13)
    assert {(type(leaf), leaf.dtype.type) for leaf in result.params} == {(np.ndarray, expected)}


def test_the_arrays_given_are_neither_changed_nor_kept():
    given = X.copy(), VALUES.copy(), WEIGHTS.copy(), np.ones(3)
    init = dj.Affine(given[3], 0)
    result = dj.fit(LinearRegression(), *given[:2], sample_weight=given[2], init=init, optimizer=SGD)
    for array, original in zip(given, (X, VALUES, WEIGHTS, np.ones(3))):
        assert_array_equal(array, original)
        assert array.flags.writeable and not np.shares_memory(array, result.params.weights)


def test_a_subclass_is_refused_and_the_advice_trains_its_own_loss():
    class Quartic(LinearRegression):
        def loss(self, params, X, y):
            return super().loss(params, X, y) + (params.weights**4).sum()

        def grad(self, params, X, y):
            weights, bias = super().grad(params, X, y)
            return dj.Affine(weights + 4 * params.weights**3, bias)

    model, X = Quartic(), np.random.default_rng(0).normal(size=(20, 3))
    with pytest.raises(ValueError, match=r"subclass.*dj\.Model\(model\.loss"):
        dj.fit(model, X, X @ [1, 2, 3])
    result = dj.fit(dj.Model(model.loss, model.grad, model.init, model.predict), X, X @ [1, 2, 3])
    assert np.allclose(model.grad(result.params, X, X @ [1, 2, 3]).weights, 0, atol=1e-4)


@pytest.mark.parametrize(
    "names", [["age", 2020, 2021], [0, 1, 2], [("a", 1), ("a", 2), ("b", 1)], pd.date_range("2020", periods=3)]
)
def test_reordered_columns_are_refused_whatever_their_names(names, tmp_path):
    frame = pd.DataFrame(X, columns=names)
    dj.fit(LinearRegression(), frame, VALUES).save(tmp_path / "fit.npz")
    result = dj.load(tmp_path / "fit.npz")
    assert_allclose(result.predict(frame), result.predict(X), rtol=1e-13)
    with pytest.raises(ValueError, match="Column 1 of X"):
        result.predict(frame.iloc[:, [0, 2, 1]])


def test_a_frame_without_names_is_read_by_position():
    named, plain = pd.DataFrame(X, columns=list("abc")), pd.DataFrame(X)
    assert_array_equal(*(dj.fit(LinearRegression(), A, VALUES).predict(B) for A, B in [(named, plain), (plain, named)]))


@pytest.mark.parametrize(
    ("model", "options"), [(LogisticRegression(l2=1.0), {"optimizer": SGD}), (dj.models.SVM(), {})], ids=["sgd", "svm"]
)
def test_the_callers_guards_do_not_reach_a_fit(model, options):
    with jax.numpy_dtype_promotion("strict"), jax.transfer_guard("disallow"):
        guarded = dj.fit(model, X, LABELS, **options).decision_function(X)
        assert jax.config.jax_numpy_dtype_promotion == "strict"
    assert_array_equal(guarded, dj.fit(model, X, LABELS, **options).decision_function(X))
