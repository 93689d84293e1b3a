import os
import pickle
import signal
import threading

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import derivjax as dj
from derivjax.models import KernelRidge, LinearRegression, LogisticRegression
from derivjax.train import ConvergenceWarning, DivergenceError, loop
from derivjax.train.batches import shuffled_batches
from tests.train.shared import ADAM, LABELS, SGD, VALUES, WEIGHTS, X, compilations, flat

LOGISTIC = LogisticRegression(l2=1.0)


def test_steps_and_losses_are_those_of_the_textbook():
    A, theta, losses = np.c_[X, np.ones(61)], np.zeros(4), []
    for _ in range(300):
        theta -= 0.1 * A.T @ (A @ theta - VALUES) / 61
        losses.append(np.mean((A @ theta - VALUES) ** 2) / 2)
    for gradient in ("analytic", "autodiff"):
        result = dj.fit(LinearRegression(), X, VALUES, optimizer=SGD, max_steps=300, tol=0, gradient=gradient)
        assert (result.steps, result.converged) == (300, False)
        assert_allclose(flat(result.params), theta, rtol=1e-12)
        assert_allclose(result.losses, losses, rtol=1e-12)


def test_both_gradients_give_one_trajectory_on_weighted_batches():
    options = {"optimizer": ADAM, "batch_size": 8, "sample_weight": WEIGHTS, "max_steps": 500, "tol": 0}
    hand, auto = (dj.fit(LOGISTIC, X, LABELS, gradient=gradient, **options) for gradient in ("analytic", "autodiff"))
    assert_allclose(hand.losses, auto.losses, rtol=1e-10)
    assert_allclose(flat(hand.params), flat(auto.params), rtol=1e-10)
    assert_array_equal(dj.fit(LOGISTIC, X, LABELS, **options).losses, hand.losses)
    assert not np.allclose(dj.fit(LOGISTIC, X, LABELS, seed=1, **options).losses, hand.losses)


def test_descent_converges_and_knows_a_good_start():
    best = dj.fit(LOGISTIC, X, LABELS)
    result = dj.fit(LOGISTIC, X, LABELS, optimizer=SGD)
    assert result.converged and len(result.losses) == result.steps
    assert_allclose(flat(result.params), flat(best.params), atol=1e-5)
    assert dj.fit(LOGISTIC, X, LABELS, optimizer=SGD, init=best.params).steps == 1


def test_one_feature_in_large_units_does_not_decide_convergence():
    with pytest.warns(ConvergenceWarning, match="did not converge in 10,000 steps"):
        result = dj.fit(LinearRegression(), X * [1, 1e9, 1], VALUES, optimizer=optax.sgd(1e-19))
    assert not result.converged


def test_batches_of_one_row_honour_weights_and_penalty():
    model, decaying = LinearRegression(l2=20.0), optax.sgd(lambda step: 3 / (step + 100))
    result = dj.fit(model, X, VALUES, sample_weight=WEIGHTS, optimizer=decaying, batch_size=1, max_steps=6100, tol=0)
    assert_allclose(flat(result.params), flat(dj.fit(model, X, VALUES, sample_weight=WEIGHTS).params), atol=5e-3)


def test_batches_stop_at_a_plateau_but_not_on_a_slow_slope():
    result = dj.fit(LOGISTIC, X, LABELS, optimizer=ADAM, batch_size=8, sample_weight=WEIGHTS)
    assert result.converged and result.steps < 10_000
    assert_allclose(flat(result.params), flat(dj.fit(LOGISTIC, X, LABELS, sample_weight=WEIGHTS).params), atol=0.2)
    with pytest.warns(ConvergenceWarning):
        dj.fit(LOGISTIC, X, LABELS, optimizer=optax.sgd(1e-9), batch_size=8)


def test_every_epoch_sees_every_row_in_a_new_order():
    epochs = next(shuffled_batches(61, 8, seed=0)).reshape(-1, 64)
    assert all(set(epoch[:61]) == set(range(61)) for epoch in epochs)
    assert len({tuple(epoch) for epoch in epochs}) == len(epochs)


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.lbfgs(),
        optax.chain(optax.sgd(1.0), optax.scale_by_backtracking_linesearch(15, store_grad=True)),
        optax.chain(optax.add_noise(1e-30, 0.5, key=0), optax.inject_hyperparams(optax.sgd)(0.5)),
        optax.contrib.sam(optax.sgd(0.5), optax.sgd(0.1), opaque_mode=True),
        optax.contrib.sophia(optax.cosine_decay_schedule(0.3, 2000), b1=0.5, gamma=1.0, weight_decay=0),
        optax.lookahead(optax.sgd(0.5), sync_period=3, slow_step_size=0.5),
        optax.MultiSteps(optax.chain(optax.sgd(1.0), optax.scale_by_backtracking_linesearch(15)), 2),
    ],
    ids=["lbfgs", "backtracking", "keys and weak types", "sam", "sophia", "lookahead", "wrapped"],
)
def test_optimisers_with_special_needs_use_only_the_hand_gradient(optimizer):
    A = np.c_[X, np.ones(61)]
    blind = lambda w, X, y: jax.lax.stop_gradient(((X @ w - y) ** 2).mean() / 2)
    model = dj.Model(blind, lambda w, X, y: X.T @ (X @ w - y) / len(y))
    with compilations() as seen:
        result = dj.fit(model, A, VALUES, init=np.zeros(4), optimizer=optimizer, check=False)
    assert_allclose(result.params, np.linalg.lstsq(A, VALUES)[0], atol=1e-5)
    assert len(seen) <= 3  # the optimiser's first state, its loop, and that which confirms a minimum


@pytest.mark.parametrize("kind", ["lookahead", "schedule-free"])
def test_the_parameters_for_evaluation_are_returned_with_their_loss(kind):
    A, ahead = np.c_[X, np.ones(61)], kind == "lookahead"
    inner = optax.lookahead(SGD, 3, 0.5) if ahead else optax.contrib.schedule_free_sgd(0.3)
    optimizer = optax.chain(optax.clip(100.0), inner)
    result = dj.fit(LinearRegression(), X, VALUES, optimizer=optimizer, max_steps=5, tol=0)
    params = optax.LookaheadParams.init_synced(np.zeros(4)) if ahead else np.zeros(4)
    state, update = inner.init(params), jax.jit(inner.update)
    for _ in range(5):
        updates, state = update(A.T @ (A @ (params.fast if ahead else params) - VALUES) / 61, state, params)
        params = optax.apply_updates(params, updates)
    expected = params.slow if ahead else optax.contrib.schedule_free_eval_params(state, params)
    assert_allclose(flat(result.params), expected, rtol=1e-5)
    assert result.losses[-1] == pytest.approx(np.mean((result.predict(X) - VALUES) ** 2) / 2)


def test_a_slope_that_passes_for_rounding_is_told_from_one_that_is():
    options = {"optimizer": optax.sgd(5e-37), "gradient": "autodiff"}
    with pytest.warns(ConvergenceWarning, match="different units"):
        assert dj.fit(LinearRegression(), X * [1, 1e18, 1], VALUES, **options).stop == "stalled"
    centred = X - X.mean(axis=0), VALUES - VALUES.mean()  # so the bias's gradient is only ever rounding
    assert dj.fit(LinearRegression(), *centred, optimizer=SGD, gradient="autodiff").converged


def test_an_optimiser_trains_a_kernel_machine():
    result = dj.fit(KernelRidge(), X, VALUES, optimizer=SGD, max_steps=2000, tol=0)
    assert_array_equal(result.model.centres, X)
    assert result.losses[-1] == pytest.approx(dj.fit(KernelRidge(), X, VALUES).losses[-1], rel=0.02)


@pytest.mark.parametrize("options", [{}, {"batch_size": 8, "sample_weight": WEIGHTS}])
def test_a_second_fit_compiles_nothing(options):
    options = {"optimizer": ADAM, "max_steps": 5, "tol": 0, **options}
    dj.fit(LogisticRegression(), X, LABELS, **options)
    with compilations() as seen:
        dj.fit(LogisticRegression(l2=2), X[::-1], 1.0 - LABELS, **{**options, "max_steps": 900, "seed": 3})
    assert not seen


@pytest.mark.parametrize(
    ("unit", "max_steps"), [(1, 10_000), (1, 10), (1e-20, 10)], ids=["overflow", "large", "rising"]
)
def test_divergence_raises(unit, max_steps):
    with pytest.raises(DivergenceError, match=r"diverged.*smaller step"):
        dj.fit(LinearRegression(), 10 * X, unit * VALUES, optimizer=SGD, max_steps=max_steps, tol=0)


def test_a_log_loss_that_bounces_far_above_its_start_asks_for_a_smaller_step():
    with pytest.raises(DivergenceError, match="smaller step"):
        dj.fit(LogisticRegression(), 1000 * X, LABELS, optimizer=SGD)
    with pytest.warns(ConvergenceWarning, match=r"loss rose.*smaller step"):
        dj.fit(LogisticRegression(), 100 * X, LABELS, optimizer=SGD, max_steps=2)


def test_a_model_without_an_intercept_drops_that_of_its_start():
    start = dj.Affine(np.ones(3), 5.0)
    assert dj.fit(LinearRegression(intercept=False), X, VALUES, init=start, optimizer=SGD).params.bias == 0


def test_running_out_of_steps_warns_in_the_callers_name():
    with pytest.warns(ConvergenceWarning, match="did not converge in 3 steps") as caught:
        result = dj.fit(LOGISTIC, X, LABELS, optimizer=SGD, max_steps=3)
    assert not result.converged and caught[0].filename == __file__


@pytest.mark.parametrize("l2", [0, [0, 100, 100]])
def test_separable_classes_are_named(l2):
    with pytest.warns(ConvergenceWarning, match="separable"):
        assert not dj.fit(LogisticRegression(l2=l2), X + np.sign(X), X[:, 0] > 0, optimizer=SGD).converged


def test_chunks_do_not_change_the_result(monkeypatch):
    options = {"optimizer": ADAM, "batch_size": 8, "sample_weight": WEIGHTS, "max_steps": 450, "tol": 0}
    expected = dj.fit(LOGISTIC, X, LABELS, **options)
    monkeypatch.setattr(loop, "CHUNK_SECONDS", 0)
    assert_array_equal(dj.fit(LOGISTIC, X, LABELS, **options).losses, expected.losses)


@pytest.mark.skipif(os.name != "posix", reason="sends itself SIGINT")
def test_ctrl_c_stops_an_endless_fit():
    options = {"optimizer": ADAM, "tol": 0}
    dj.fit(LOGISTIC, X, LABELS, max_steps=1, **options)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            dj.fit(LOGISTIC, X, LABELS, max_steps=10**12, **options)
    finally:
        signal.signal(signal.SIGINT, before)


def test_a_result_pickles_exactly():
    result = dj.fit(LOGISTIC, X, np.array(["no", "yes"])[LABELS], optimizer=SGD)
    copy = pickle.loads(pickle.dumps(result))
    assert_array_equal(copy.predict_proba(X), result.predict_proba(X), strict=True)
    assert_array_equal(copy.predict(X), result.predict(X), strict=True)
