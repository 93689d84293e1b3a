"""Explains a claim that is wrong at some points: the mistake, the simplest failing input and the edit that mends it."""

import dataclasses
import math

import numpy as np

from derivjax.check import display
from derivjax.check.compare.results import Compared, Misshapen, NotFinite
from derivjax.check.diagnose import counterexample, intent, matrices, picture, surrogates, wording
from derivjax.check.diagnose.descriptions import array_by_array
from derivjax.check.diagnose.diagnosis import diagnose, nonfinite
from derivjax.check.diagnose.entries import part_at, worst_entry
from derivjax.check.diagnose.failures import Failures
from derivjax.check.diagnose.hypothesis import Diagnosis
from derivjax.check.diagnose.shapes import misshapen
from derivjax.check.engine.decide import is_small
from derivjax.check.engine.record import Record
from derivjax.check.engine.stages.one_claim import sample_in_full
from derivjax.check.explain.explanation import Explanation
from derivjax.check.explain.rerun import Rerun
from derivjax.check.fixes.confirmation import ConfirmedEdit, Recheck
from derivjax.check.fixes.search import find_fix
from derivjax.check.fixes.undoing import NoSearch
from derivjax.check.jaxpr.primitives import EPS
from derivjax.check.problem import kinds
from derivjax.check.problem.problem import HUGE, Claim
from derivjax.check.reasons import Reason
from derivjax.check.report import Mistake

Failure = Compared | NotFinite | Misshapen


def explain(rerun: Rerun, record: Record) -> Explanation:
    if isinstance(record.failures[-1], Misshapen):
        explanation = _explain_shape(rerun, record, record.failures[-1])
    elif record.problem.is_huge and type(record.problem.kind) is kinds.Gradient:
        explanation = _explain_briefly(record)
    elif _is_mostly_not_finite(record):
        explanation = _explain_not_finite(rerun, record)
    else:
        explanation = _explain_difference(rerun, record)
    return _with_claims_own_terms(explanation, record.problem.claim)


def explain_bias(record: Record) -> Explanation:
    """For a difference that is too small to be told from a solver's bias. A repair of it is only a suggestion."""
    assert record.discrepancy
    failures = Failures(record)
    diagnosis = diagnose(failures)
    usual, _ = record.discrepancy.relative_errors()
    claim, doubt = record.problem.claim, Reason.SOLVER_BIAS.value
    if not is_small(record):
        headline = (
            f"{claim.hand_name} differs from {wording.truth_of(claim)} far from the example, at {_counts(record)}"
        )
        return Explanation(headline, [*diagnosis.lines, "That may be a mistake, or the limit of a solver."], record)
    if diagnosis.exact:
        lines = [*diagnosis.lines, doubt]
    else:
        lines = [f"No simple repair explains that. {doubt}"]
    headline = f"{claim.hand_name} differs from {wording.truth_of(claim)} by about {usual:.0e}, at {_counts(record)}"
    drawn = picture.of(failures.first, next(iter(failures.wrong), None), record)
    return Explanation(headline, [*lines, _advice_on_rtol(record)], record, picture=drawn)


def _counts(record: Record) -> str:
    return f"{len(record.failures)} of {record.judged} points"


def _advice_on_rtol(record: Record) -> str:
    assert record.discrepancy
    _, largest = record.discrepancy.relative_errors()
    exponent = math.ceil(math.log10(np.clip(largest, EPS, 1)) + 0.5)
    return f"If that is meant, pass rtol={10.0**exponent:.0e}."


def _is_mostly_not_finite(record: Record) -> bool:
    not_finite = sum(isinstance(failure, NotFinite) for failure in record.failures)
    differing = sum(isinstance(failure, Compared) and failure.point.generic for failure in record.failures)
    return not_finite > 3 * differing


def _explain_shape(rerun: Rerun, record: Record, failure: Misshapen) -> Explanation:
    claim = record.problem.claim
    headline = f"{claim.hand_name} does not have the shape of {wording.truth_of(claim)}"
    return _conclude(rerun, record, None, misshapen(failure, record), failure, headline, [])


def _disagrees(record: Record) -> str:
    claim = record.problem.claim
    return f"{claim.hand_name} disagrees with {wording.truth_of(claim)} at {_counts(record)}"


def _closing_lines(record: Record, shown: Compared | NotFinite) -> list[str]:
    lines = [wording.simplest_input(shown, record.problem)]
    if math.isfinite(record.resolution.sharpest):
        lines.append(f"Resolution {record.resolution.sharpest:.1e}")
    return lines


def _explain_not_finite(rerun: Rerun, record: Record) -> Explanation:
    first = next(failure for failure in record.failures if isinstance(failure, NotFinite))
    diagnosis = nonfinite(first, record.problem)
    shown = counterexample.simplest(first, None, record.comparator, record)
    return _conclude(rerun, record, None, diagnosis, shown, _disagrees(record), _closing_lines(record, shown))


def _diagnose(rerun: Rerun, record: Record) -> tuple[Record, Failures, Diagnosis]:
    """If the claim fails under both meanings of `stop_gradient`, the one that obeys it is preferred where it gives a
    repair."""
    if len(record.matches.comparators) > 1:
        obeying = sample_in_full(rerun.runner(), record.matches.obeying_stops(), record.variation)
        if obeying.discrepancy:
            failures = Failures(obeying)
            diagnosis = diagnose(failures)
            if diagnosis.exact:
                return obeying, failures, diagnosis
    failures = Failures(record)
    surrogate = surrogates.diagnose(failures)
    if surrogate is None and rerun.spec.infers_intent:
        surrogate = intent.diagnose(failures)
    return record, failures, surrogate or diagnose(failures)


def _explain_difference(rerun: Rerun, record: Record) -> Explanation:
    record, failures, diagnosis = _diagnose(rerun, record)
    claim, first, table = record.problem.claim, failures.first, next(iter(failures.wrong), None)
    drawn, lines = picture.of(first, table, record), array_by_array(failures)
    if record.discrepancy and is_small(record) and not diagnosis.exact:
        _, largest = record.discrepancy.relative_errors()
        lines.append(f"The relative error is only {largest:.0e}. {_advice_on_rtol(record)}")
    shown = None
    if claim.matrix:
        shown, remarks = matrices.examine(record.comparator, first.point, table.worst if table else None)
        lines += remarks
    if claim.matrix and record.problem.kind.probed:
        diagnosis.lines.insert(0, f"It was checked by its product with a vector {claim.probe_name}:")
    shown = shown or counterexample.simplest(first, table, failures.comparator, record)
    lines += _closing_lines(record, shown)
    explanation = _conclude(rerun, record, failures, diagnosis, shown, _disagrees(record), lines)
    return dataclasses.replace(explanation, picture=drawn)


def _explain_briefly(record: Record) -> Explanation:
    """One wrong entry of a gradient with millions. A diagnosis would take hundreds of arrays."""
    failure, kind, lines = record.failures[0], record.problem.kind, []
    assert isinstance(failure, Compared | NotFinite)
    table = None
    if record.discrepancy:
        table = next(iter(record.discrepancy.wrong), None)
    truth = table.truth if table else np.full(kind.shape, np.nan)
    if isinstance(failure, NotFinite):
        name, claim = "nonfinite", failure.claim
    else:
        name, claim = "other", failure.claim.value
    if isinstance(failure, Compared) and table and failure.entrywise:
        count = int((table.excess > 1).sum())
        lines.append(f"It differs in {count:,} of the {claim.size:,} entries.")
        if count < claim.size / 2:
            name = "entries"
    entry, path = table.worst if table else worst_entry(failure), ""
    if entry:
        yours, true = display.numbers(claim[entry], truth[entry])
        lines.append(f"At report.counterexample, {wording.entry_name(kind, *entry)}: yours {yours}, true {true}")
        path = part_at(kind, *entry)[0].path
    lines.append(f"To have the mistake named and mended, check an example of at most {HUGE:,} entries.")
    return Explanation(
        _disagrees(record),
        lines,
        record,
        Mistake(name, None, path),
        counterexample.arguments(failure.point, record.problem),
        yours=kind.as_answer(claim),
        true=kind.as_answer(truth),
    )


def _conclude(
    rerun: Rerun,
    record: Record,
    failures: Failures | None,
    diagnosis: Diagnosis,
    shown: Failure,
    headline: str,
    last_lines: list[str],
) -> Explanation:
    """Adds the edit, if one is found, and the counterexample."""
    found, unchecked, target = None, [], rerun.spec.edit_target
    if target and record.problem.kind.order and diagnosis.mistake.kind != "surrogate":
        recheck = Recheck(target, rerun.claim_passes, rerun.points_that_agree)
        try:
            found = find_fix(record, failures, shown.point, recheck, diagnosis.hint, rerun.options.points)
        except NoSearch as why:
            unchecked.append(f"whether one edit mends it: {why}.")
    if found:
        diagnosis = _with_edit(diagnosis, found)
    yours, true = counterexample.derivatives(shown, record)
    return Explanation(
        headline,
        [*diagnosis.lines, *last_lines],
        record,
        diagnosis.mistake,
        counterexample.arguments(shown.point, record.problem),
        yours,
        true,
        fix=found.fix if found else None,
        unchecked=unchecked,
    )


def _with_edit(diagnosis: Diagnosis, found: ConfirmedEdit) -> Diagnosis:
    """The edit also names a mistake that the values could not."""
    (fix, slip, factor), mistake, lines = found, diagnosis.mistake, diagnosis.lines
    place = display.place((fix.file, fix.line))
    is_vague = mistake.kind == "entries" and slip.kind in ("transpose", "swapped")
    if mistake.kind == "other" or is_vague:
        sentence = slip.sentence
        if factor and slip.kind == "term":
            sentence = f"One term is off by a factor of {factor:.6g}."
        mistake = Mistake(slip.kind, factor, mistake.path, place)
        lines = [*lines[:2], sentence] if is_vague else [sentence]
    elif mistake.kind in ("term", "chain_factor"):
        mistake = mistake._replace(source=mistake.source or place)
    return diagnosis._replace(mistake=mistake, lines=[*lines, *fix.lines])


def _with_claims_own_terms(explanation: Explanation, claim: Claim) -> Explanation:
    """Names the wrong step of a chain, or the first wrong delta of a backward pass."""
    mistake, taps = explanation.mistake, list(claim.taps)
    assert mistake
    if claim.path:
        return dataclasses.replace(explanation, mistake=mistake._replace(path=claim.path))
    if not (taps and mistake.path) or mistake.kind == "shape":
        return explanation
    line = "The deltas are right; the gradient is not."
    if mistake.path in taps:
        line, index = f"The first wrong delta is that of {mistake.path}.", taps.index(mistake.path)
        if index:
            line += f" That of {taps[index - 1]}, before it, is right."
    return dataclasses.replace(explanation, lines=[line, *explanation.lines])
