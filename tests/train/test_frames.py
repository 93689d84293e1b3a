"""The labels of pandas objects are followed, or refused where they could mean two things."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import derivjax as dj
from derivjax.models import LinearRegression, SoftmaxRegression
from tests.train.shared import THREE, VALUES, WEIGHTS, X

FRAME, TARGET = pd.DataFrame(X, columns=["a", "b", "c"]), pd.Series(VALUES)
BY_POSITION = dj.fit(LinearRegression(), X, VALUES).params.weights


def test_the_same_rows_in_two_orders_are_refused():
    ordered = FRAME.sort_values("b")
    with pytest.raises(ValueError, match=r"y\.loc\[X\.index\]"):
        dj.fit(LinearRegression(), ordered, TARGET)
    with pytest.raises(ValueError, match=r"sample_weight\.loc"):
        dj.fit(LinearRegression(), ordered, TARGET.loc[ordered.index], sample_weight=pd.Series(WEIGHTS))
    assert_allclose(dj.fit(LinearRegression(), ordered, TARGET.loc[ordered.index]).params.weights, BY_POSITION)


@pytest.mark.parametrize(
    ("X", "y"),
    [(FRAME.drop(5), TARGET.drop(50)), (FRAME.sample(61, replace=True, random_state=0), TARGET)],
    ids=["dropped apart", "resampled alone"],
)
def test_a_label_at_two_places_is_refused(X, y):
    with pytest.raises(ValueError, match="different orders"):
        dj.fit(LinearRegression(), X, y)


def test_columns_keep_their_order_when_a_part_is_left_out():
    model = dj.Model(np.sum, np.sum, predict=lambda w, parts: parts["x"] @ w)
    result = dj.Result(np.arange(3.0), model, np.zeros(1), 1, True, n_features=4, columns=("time", "a", "b", "c"))
    assert_allclose(result.predict({"x": FRAME}), X @ np.arange(3))
    with pytest.raises(ValueError, match="'a' of X is out of the order"):
        result.predict({"x": FRAME[["b", "a", "c"]]})


@pytest.mark.parametrize(
    "index", [np.arange(1, 62), np.random.default_rng(0).permutation(100)[:61]], ids=["lag", "split"]
)
def test_labels_that_are_not_a_reordering_are_paired_by_position(index):
    assert_allclose(dj.fit(LinearRegression(), FRAME, TARGET.set_axis(index)).params.weights, BY_POSITION)


def test_penalties_follow_the_names_of_columns_and_classes():
    named = dj.fit(LinearRegression(l2=pd.Series({"c": 0.0, "a": 50.0, "b": 3.0})), FRAME, VALUES)
    assert_allclose(named.params.weights, dj.fit(LinearRegression(l2=[50, 3, 0]), X, VALUES).params.weights)
    l2 = pd.DataFrame(np.arange(1.0, 10).reshape(3, 3), index=["a", "b", "c"], columns=[0, 1, 2])
    shuffled = dj.fit(SoftmaxRegression(l2=l2.iloc[::-1, [1, 2, 0]]), FRAME, THREE)
    assert_allclose(shuffled.params.weights, dj.fit(SoftmaxRegression(l2=l2.to_numpy()), X, THREE).params.weights)


def test_a_penalty_that_lacks_a_column_is_refused():
    with pytest.raises(ValueError, match="has 0 for 'c'"):
        dj.fit(LinearRegression(l2=pd.Series({"a": 1.0, "b": 1.0, "C": 1.0})), FRAME, VALUES)
