import dataclasses
import pickle

import jax
import numpy as np
import pytest

from derivjax.models import LinearRegression, LogisticRegression


def test_numbers_are_leaves_and_structure_is_static():
    traces = []
    doubled = jax.jit(lambda model: traces.append(model.intercept) or 2 * model.l2)
    assert [doubled(LinearRegression(l2=l2)) for l2 in (1, 2.5)] == [2, 5]
    doubled(LinearRegression(intercept=False))
    assert traces == [True, False]


def test_rebuilding_skips_validation():
    assert jax.tree.map(lambda _: "anything", LinearRegression()).l2 == "anything"


def test_instances_are_frozen_keyword_only_values():
    model = LinearRegression(l2=[1, 2])
    assert model == pickle.loads(pickle.dumps(model))
    assert hash(model) == hash(LinearRegression(l2=np.array([1.0, 2])))
    assert model not in (LinearRegression(l2=[1, 3]), LogisticRegression(l2=[1, 2]), None)
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.l2 = 0
    with pytest.raises(TypeError):
        LinearRegression(1.0)
