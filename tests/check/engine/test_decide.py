"""The parts of the engine that call nothing."""

import string

import jax.numpy as jnp
import numpy as np
import pytest

import derivjax as dj
from derivjax.check import checker
from derivjax.check.engine.decide import decide
from derivjax.check.engine.shrink import shrink
from derivjax.check.reasons import Reason
from tests.check.helpers import w


@pytest.mark.parametrize(
    ("error", "verdict"),
    [
        (lambda x: 0.0, "pass"),
        (lambda x: 1e-5 * np.cos(x), "fail"),  # a constant factor, which no solver's tolerance gives
        (lambda x: 1e-5 * np.cos(x) * np.tanh(x), "inconclusive"),
        (lambda x: 3e-5 * x, "fail"),  # nor the slope of a penalty
        (lambda x: 0.1 * np.cos(x) * np.tanh(x), "fail"),
    ],
)
def test_the_verdict_follows_from_the_evidence_without_a_call(error, verdict, monkeypatch):
    calls, calls_by_decide = [], []

    def f(x):
        calls.append(x)
        return np.sin(x).sum()

    def grad(x):
        calls.append(x)
        return np.cos(x) + error(x)

    def watched(evidence):
        before, found = len(calls), decide(evidence)
        calls_by_decide.append(len(calls) - before)
        return found

    monkeypatch.setattr(checker, "decide", watched)
    assert dj.check_grad(f, grad, w, raise_exception=False).verdict == verdict
    assert calls_by_decide == [0]


def test_each_pass_of_the_shrinker_keeps_its_first_candidate_that_fails():
    fewer_rows = lambda shape: [(rows, shape[1]) for rows in range(1, shape[0])]
    fewer_columns = lambda shape: [(shape[0], columns) for columns in range(1, shape[1])]
    passes = [fewer_rows, fewer_columns]
    assert shrink((9, 9), passes, lambda shape: shape[0] > 2 and shape[1] % 3 == 0) == (3, 3)
    assert shrink((9, 9), passes, lambda shape: shape == (9, 9)) == (9, 9)


def test_no_two_reasons_share_a_sentence_and_each_names_its_fields():
    assert len(Reason) == len(Reason.__members__)
    for reason in Reason:
        fields = [field for _, field, _, _ in string.Formatter().parse(reason.value) if field is not None]
        assert all(field.isidentifier() for field in fields)


@pytest.mark.parametrize("rtol", [None, 1e-9, 1e-5])
def test_a_bias_does_not_hide_a_gross_error_far_out(rtol):
    f = lambda x: jnp.sum(jnp.where(abs(x) > 100, 2 * x, x))
    report = dj.check_grad(f, lambda x: 1 + 1e-6 * np.sin(x), w, rtol=rtol, raise_exception=False)
    assert report.verdict == "fail"


def test_a_bias_is_not_blamed_on_autodiff_and_says_what_was_not_reached():
    f, grad = lambda x, c: c * jnp.sum(jnp.exp(x)), lambda x, c: c * np.exp(x) * (1 + 2e-5 * np.sin(x))
    report = dj.check_grad(f, grad, w, 1.5, raise_exception=False)
    assert (report.verdict, report.findings) == ("inconclusive", [])
    assert any(line.startswith("other values of the options") for line in report.unchecked)


def test_every_listed_value_is_tried():
    f, grad = lambda x, k: k * jnp.sum(x), lambda x, k: np.full_like(x, min(k, 38))
    report = dj.check_grad(f, grad, w, 1, vary={"k": list(range(2, 40))}, raise_exception=False)
    assert "k=39" in report.headline


def test_a_formula_that_overflows_to_a_finite_value_far_out_is_not_failed():
    grad = lambda x: (np.exp(x) / np.sqrt(1 + np.exp(x) ** 2)) ** 2  # 0 and not 1, for x from 355 to 709
    dj.check_grad(lambda x: np.sum(np.logaddexp(0, 2 * x)) / 2, grad, np.full(3, 40.0))


@pytest.mark.parametrize("penalty", [lambda x: jnp.sum(x[1:] ** 2), lambda x: jnp.sum(abs(x))])
def test_a_tiny_penalty_that_is_dropped_is_no_bias(penalty):
    f = lambda x: jnp.sum(jnp.sin(x)) + 3e-8 * penalty(x)
    report = dj.check_grad(f, np.cos, w, raise_exception=False)
    assert (report.verdict, report.mistake.kind) == ("fail", "term")


def test_digits_that_are_lost_behind_an_underflow_fail_no_right_gradient():
    def f(t):  # 0 by underflow, and then 1 once the small term is absorbed
        return (1 + np.exp(-t / 2)) ** -np.exp(t)

    def grad(t):
        small = np.exp(-t / 2)
        return f(t) * np.exp(t) * (small / 2 / (1 + small) - np.log1p(small))

    assert "loses its digits" in str(dj.check_grad(f, grad, 0.5, seed=1))


def test_a_wrong_branch_behind_an_underflow_still_fails():
    f = lambda t: np.exp(-(t**2)) + np.maximum(t - 60, 0)
    report = dj.check_grad(f, lambda t: -2 * t * np.exp(-(t**2)) + 2.0 * (t > 60), 0.5, raise_exception=False)
    assert report.verdict == "fail"
