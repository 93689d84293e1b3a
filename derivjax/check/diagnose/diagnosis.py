"""Tries each hypothesis about a mistake, the simplest first, and states the first that is confirmed."""

import numpy as np

from derivjax.check import clock, display
from derivjax.check.compare.results import NotFinite
from derivjax.check.diagnose import array_patterns, descriptions, terms
from derivjax.check.diagnose.failures import Failures
from derivjax.check.diagnose.hypothesis import Diagnosis, Hypothesis
from derivjax.check.diagnose.wording import entry_name
from derivjax.check.problem.problem import Problem
from derivjax.check.report import Mistake

SOURCES = (
    array_patterns.whole_is_scaled,
    array_patterns.conjugated,
    array_patterns.transposed,
    array_patterns.one_array_is_scaled,
    array_patterns.swapped,
    array_patterns.misused_cotangent,
    terms.wrong_terms,
    array_patterns.each_array_is_scaled,
    array_patterns.reparametrised,
    array_patterns.missing_penalty,
    descriptions.wrong_in_a_region,
    descriptions.wrong_in_some_entries,
)


def diagnose(failures: Failures) -> Diagnosis:
    if failures.results:
        for source in SOURCES:
            for hypothesis in source(failures):
                if clock.is_late():
                    return Diagnosis(Mistake("other", None, failures.path), ["There was no time to seek a repair."])
                diagnosis = _confirmed(hypothesis, failures)
                if diagnosis:
                    return diagnosis
    return Diagnosis(Mistake("other", None, failures.path), ["No simple repair makes the two agree.", *failures.limits])


def _confirmed(hypothesis: Hypothesis, failures: Failures) -> Diagnosis | None:
    if hypothesis.repair is None and hypothesis.ignored is None:
        return Diagnosis(hypothesis.mistake, hypothesis.lines)
    count = failures.points_that_confirm(hypothesis)
    return hypothesis.confirmed_at(count) if count else None


def nonfinite(result: NotFinite, problem: Problem) -> Diagnosis:
    kind, claim = problem.kind, problem.claim
    bad = ~np.isfinite(result.claim)
    paths = [part.path for part in kind.parts if bad[part.block].any()]
    path = next((tap for tap in claim.taps if tap in paths), paths[0])
    if result.point.kind == "example":
        where = "at the example"
    else:
        where = "at an ordinary point"
    if result.raised:
        text = f"{claim.hand_name} raises {where}: {display.exception(result.raised)}"
        return Diagnosis(Mistake("other", None, path), [text])
    first = tuple(np.argwhere(bad)[0])
    text = f"It is {result.claim[first]} {where}, in {entry_name(kind, *first)}, though {claim.f_name} is finite there."
    return Diagnosis(Mistake("nonfinite", None, path), [text])
