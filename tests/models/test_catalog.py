"""Every row of the table of models inherits these."""

import functools

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.flatten_util import ravel_pytree

from derivjax.check import interpreted
from derivjax.models.catalog import MODELS, builtin_case, check_builtin


@interpreted
def both_gradients(model, *args):
    return [ravel_pytree(grad(*args))[0] for grad in (model.grad, model.autodiff_grad)]


@functools.cache
def draw(name, seed, rows, features, weighted, scale, dtype):
    """The hand gradient and the reference, flattened."""
    rng = np.random.default_rng(seed)
    model, params, X, y = builtin_case(name, rng, rows, features)
    options = (rng.uniform(0, 2, rows), 40.0) if weighted else ()
    args = model, jax.tree.map(lambda leaf: np.asarray(scale * leaf), params), X, y, *options
    with jax.enable_x64(dtype == np.float64):
        return both_gradients(*args)


def agree(hand, reference):
    return np.abs(hand - reference).max() <= 1000 * np.finfo(reference.dtype).eps * np.abs(reference).max()


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    ("rows", "features", "weighted", "dtype"), [(7, 3, True, np.float64), (4, 5, False, np.float32)]
)
@settings(max_examples=10)
@given(seed=st.integers(0, 2**32), scale=st.sampled_from([0.0, 0.01, 1.0, 10.0]))
def test_analytic_and_autodiff_gradients_agree(name, seed, rows, features, weighted, scale, dtype):
    hand, reference = draw(name, seed, rows, features, weighted, scale, dtype)
    assert hand.dtype == dtype
    assert agree(hand, reference)


@pytest.mark.parametrize("name", [name for name in MODELS if not name.startswith("Network")])
def test_the_loss_and_gradient_together_are_those_of_autodiff(name):
    @interpreted
    def both(model, *args):
        return [ravel_pytree(f(*args))[0] for f in (model.loss_and_grad, jax.value_and_grad(model.loss))]

    with jax.enable_x64(True):
        assert agree(*both(*builtin_case(name, np.random.default_rng(0), 7, 3), np.arange(7.0), 40.0))


@pytest.mark.parametrize("name", MODELS)
def test_a_broken_gradient_would_be_noticed(name, monkeypatch):
    hand, reference = draw(name, 0, 7, 3, True, 1.0, np.float64)
    assert agree(hand, reference)
    assert not agree(np.append(hand[0] * (1 + 1e-6) + 1e-9, hand[1:]), reference)

    family = type(MODELS[name](np.random.default_rng(0), 3))
    grad = family.grad
    forgets_the_weights = lambda self, params, X, y, sample_weight, m: grad(self, params, X, y, None, m)
    monkeypatch.setattr(family, "grad", forgets_the_weights)
    model, *args = builtin_case(name, np.random.default_rng(0), 7, 3)
    assert not agree(*interpreted(both_gradients.__wrapped__)(model, *args, np.arange(7.0), 40.0))


@pytest.mark.parametrize("name", MODELS)
def test_the_checker_passes_it(name):
    report = check_builtin(name, seed=1)
    assert report.verdict == "pass"
    assert report.points >= 12
    assert report.error < report.resolution < 1e-9
