"""The parts of the engine that call nothing."""

import string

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
