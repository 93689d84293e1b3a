"""Places where the gradient is small or the loss has stopped falling, but which are not minima."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import derivjax as dj
from derivjax.train import ConvergenceWarning
from tests.train.shared import ADAM, LABELS, SGD, THREE, VALUES, X


def model_of(loss):
    return dj.Model(loss, jax.grad(loss))


def test_a_symmetric_start_of_a_mixture_is_left_by_the_default_solver_and_reported_by_an_optimiser():
    mixture = model_of(lambda means, x, _: -jnp.mean(jax.nn.logsumexp(-((x - means[None]) ** 2) / 2, axis=1)))
    x = X[:, :1] / 10 + 3 * np.sign(X[:, 1:2])
    assert_allclose(np.sort(dj.fit(mixture, x, init=np.zeros(2), check=False).params), [-3, 3], atol=0.1)
    with pytest.warns(ConvergenceWarning, match="saddle"):
        assert dj.fit(mixture, x, init=np.zeros(2), optimizer=SGD, check=False).stop == "stalled"


def test_a_tail_of_your_own_loss_is_no_minimum():
    logistic = model_of(lambda w, X, y: jnp.mean(jnp.logaddexp(0, (1 - 2 * y) * (X @ w))))
    assert dj.fit(logistic, X, LABELS, init=np.zeros(3), check=False).converged
    with pytest.warns(ConvergenceWarning, match="levels off"):
        assert dj.fit(logistic, X, (X[:, 0] > 0).astype(int), init=np.zeros(3), check=False).stop == "no_minimum"


def test_a_plateau_of_noise_is_stalled():
    model = dj.models.LinearRegression()
    assert dj.fit(model, X, VALUES, optimizer=ADAM, batch_size=8).converged
    with pytest.warns(ConvergenceWarning, match="Lower the learning rate"):
        assert dj.fit(model, 1000 * X, VALUES, optimizer=ADAM, batch_size=8).stop == "stalled"


def group_means(data):
    totals = jnp.zeros(3).at[data["group"]].add(data["x"])
    return totals / jnp.maximum(jnp.zeros(3).at[data["group"]].add(1), 1)


ROWS = {"x": VALUES, "group": THREE}
TIED = {
    "by order": lambda a, data: jnp.mean((data["x"][1:] - a * data["x"][:-1]) ** 2),
    "by group": lambda a, data: jnp.mean((data["x"] - group_means(data)[data["group"]] - a) ** 4),
    "by a penalty on a sum": lambda a, data: jnp.sum((data["x"] - a) ** 2) + 5 * a**2,
}


@pytest.mark.parametrize("tie", TIED)
def test_batches_are_refused_for_a_loss_that_ties_rows_together(tie):
    with pytest.raises(ValueError, match="neither a sum nor a mean"):
        dj.fit(model_of(TIED[tie]), ROWS, init=0.5, optimizer=ADAM, batch_size=8)


def test_batches_are_allowed_for_a_mean_over_a_mask_with_a_penalty():
    def loss(a, data):
        kept = data["group"] > 0
        return jnp.sum(jnp.where(kept, (data["x"] - a) ** 2, 0)) / kept.sum() + a**2

    assert dj.fit(model_of(loss), ROWS, init=0.5, optimizer=ADAM, batch_size=30, max_steps=2, tol=0).steps == 2


def test_numpy_noise_is_drawn_afresh_at_each_step_or_refused():
    rng = np.random.default_rng(0)
    noisy = dj.Model(
        lambda w, X, y: jnp.sum((w - rng.normal(size=20)) ** 2) / 2, lambda w, X, y: w - rng.normal(size=20)
    )
    options = {"init": np.ones(20), "check": False}
    result = dj.fit(noisy, X, optimizer=optax.sgd(0.02), max_steps=400, tol=0, **options)
    assert abs(result.params).max() < 0.4  # a frozen draw would be of unit size
    with pytest.raises(ValueError, match="L-BFGS needs the same loss"):
        dj.fit(noisy, X, **options)
    with pytest.raises(ValueError, match="frozen at one draw"):
        dj.fit(noisy, X, optimizer=SGD, gradient="autodiff", **options)
