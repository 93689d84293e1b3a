"""Runs a check from claim to report. Every public check is an adapter over this."""

import dataclasses
import math
import numbers
from dataclasses import dataclass

import numpy as np

from derivjax import seeds
from derivjax.check import counterexample, precision
from derivjax.check.arguments import EPS, Style
from derivjax.check.diagnosis import Diagnosis, Diagnostician, nonfinite
from derivjax.check.findings import findings
from derivjax.check.judge import AutodiffErrs, Judge
from derivjax.check.outcome import Outcome
from derivjax.check.points import Sampler
from derivjax.check.report import DerivativeError, Report, resolution_line
from derivjax.check.shapes import misshapen
from derivjax.check.subject import Claim, Reference, Subject
from derivjax.check.survey import Survey

_SOLVERS = 3e-5  # relative; the smooth bias that an ODE solver's or root finder's usual tolerance leaves in a slope
_SOLVERS_AT_WORST = 1e-3  # here and there it is far larger


@dataclass(frozen=True)
class Options:
    points: int | None
    rtol: float
    seed: int

    @staticmethod
    def of(points: int | None, rtol: float | None, seed: int | None) -> "Options":
        if points is not None and (not isinstance(points, numbers.Integral) or points < 1):
            raise ValueError(f"points must be a whole number of 1 or more, not {points!r}.")
        if rtol is not None and (not isinstance(rtol, numbers.Real) or not 0 <= rtol < 1):
            raise ValueError(f"rtol must be a number from 0 up to, but not including, 1; got {rtol!r}.")
        return Options(points, float(rtol or 0), seeds.resolve(seed))


def check(claim: Claim, options: Options) -> Report:
    __tracebackhide__ = True
    for name, function in ((claim.f_name, claim.f), (claim.hand_name, claim.hand)):
        if not callable(function):
            raise TypeError(
                f"Expected a function for {name}, got {type(function).__name__}: pass it without calling it."
            )
    prepare, work = lambda mode: Subject(claim, mode), lambda subject: examine(subject, options)
    return precision.in_best_mode(prepare, work, narrow=claim.arguments.unit > EPS)


def conclude(report: Report, raise_exception: bool) -> Report:
    __tracebackhide__ = True
    if raise_exception and not report:
        raise DerivativeError(report)
    return report


def _survey(subject: Subject, reference: Reference | None, options: Options, least_unit: float = 0.0) -> Survey:
    sampler = Sampler(subject, np.random.default_rng(options.seed))
    try:
        return Survey(Judge(sampler, reference, options.rtol, least_unit), options.points, options.rtol)
    except AutodiffErrs:
        return _survey(subject, None, options, least_unit)


def examine(subject: Subject, options: Options) -> Report:
    """The report on a subject. It must be called in the scope in which the subject was made."""
    __tracebackhide__ = True
    survey = _survey(subject, subject.reference(), options)
    surveys, notes = [survey], []
    if subject.has_stops and (heeding := subject.reference(heed_stops=True)):
        if survey.failures or survey.doubt():
            surveys.insert(0, _survey(subject, heeding, options))
            if not surveys[0].failures:
                note = "stop_gradient parts jax.grad from the slope of the values; the hand derivative is jax.grad's."
                return _without_failure(surveys[0], options, [note])
        elif Judge(survey.sampler, heeding, options.rtol)(_typical(survey).point).fails:
            notes.append("stop_gradient parts jax.grad from the slope of the values; the hand derivative is the slope.")
    if not survey.failures:
        return _without_failure(survey, options, notes)
    mode = subject.mode
    unseen = mode.switched and not mode.cleared and not (subject.f.program and subject.hand.program)
    if unseen and survey.error < 1e-4 and precision.any_stale():
        raise precision.StaleCache
    diagnosis, outcome, judge = _diagnose(surveys[0])
    if diagnosis.exact or len(surveys) == 1:
        survey = surveys[0]
    else:
        diagnosis, outcome, judge = _diagnose(survey)
    return _at_coarser_precision(survey, diagnosis, options) or _failure(survey, diagnosis, outcome, judge, options)


def _at_coarser_precision(survey: Survey, diagnosis: Diagnosis, options: Options) -> Report | None:
    """A pass, if a tiny disagreement that no repair explains is within what the problem's own precision allows."""
    subject, reference = survey.judge.subject, survey.judge.reference
    # Narrow data, such as probabilities that sum to 1 only in float32, bounds how well a derivation can hold.
    unit = max(subject.arguments.unit, survey.judge.rounding.hidden_unit)
    if any(outcome.status != "differs" for outcome in survey.failures):
        return None
    if diagnosis.exact and abs((diagnosis.mistake.factor or 0) - 1) > unit:
        return None
    if unit > subject.unit and survey.error < unit**0.25:
        coarse, cause = _survey(subject, reference, options, unit), "narrow floats in the data or the hand formula"
    elif max(options.rtol, diagnosis.gap) < _SOLVERS and subject.f.iterates(o.point.x for o in survey.outcomes[:8]):
        coarse = _survey(subject, None, dataclasses.replace(options, rtol=_SOLVERS_AT_WORST))
        cause = f"the tolerance of an iteration in {subject.claim.f_name}"
    else:
        return None
    note = f"the two differ by up to {survey.error:.0e}, in no way that a repair explains. That fits {cause}."
    if coarse.failures or any(_persists(outcome, coarse.judge) for outcome in survey.failures):
        return None
    return _without_failure(coarse, options, [note])


def _persists(failure: Outcome, lenient: Judge) -> bool:
    """Whether a failure's worst entry fails on its own, where the allowance for larger ones cannot hide it."""
    if failure.truth is None or failure.excess.max() <= 1:
        return False
    gaps = abs(failure.claim - failure.truth) / np.maximum(abs(failure.truth), lenient.rounding.typical + 1e-300)
    gaps = np.where(failure.excess > 1, gaps, 0)
    return lenient.variant(ignored=gaps < gaps.max())(failure.point).fails


def _diagnose(survey: Survey) -> tuple[Diagnosis, Outcome, Judge]:
    failures, judge = survey.failures, survey.judge
    if failures[-1].status == "misshapen":
        return misshapen(failures[-1], judge), failures[-1], judge
    invalid = [o for o in failures if o.status == "nonfinite"]
    if len(invalid) > 3 * sum(o.status == "differs" and o.point.generic for o in failures):
        return nonfinite(invalid[0], survey), invalid[0], judge
    diagnostician = Diagnostician(survey)
    diagnosis, evidence = diagnostician.diagnose(), diagnostician.evidence
    return diagnosis._replace(gap=evidence.gap), (evidence.wrong or evidence.failures)[0], evidence.judge


def _typical(survey: Survey) -> Outcome:
    usable = [o for o in survey.outcomes if o.status == "agrees" and o.tolerance is not None]
    return min(usable or survey.outcomes, key=lambda o: not (o.point.generic and o.point.ordinary))


def _compared(claim: Claim) -> str:
    return claim.f_name if claim.form.order == 0 else f"the {claim.form.noun} of {claim.f_name}"


def _report(survey: Survey, options: Options, shown: Outcome, judge: Judge, notes: list[str]) -> Report:
    """What every verdict shares."""
    return Report(
        "inconclusive",
        f"{judge.subject.claim.hand_name} could not be compared with {_compared(judge.subject.claim)}",
        resolution=survey.resolution,
        findings=notes + findings(survey),
        points=survey.judged,
        error=survey.error,
        seed=options.seed,
        picture=counterexample.picture(shown, judge),
    )


def _without_failure(survey: Survey, options: Options, notes: list[str]) -> Report:
    report, claim = _report(survey, options, _typical(survey), survey.judge, notes), survey.judge.subject.claim
    if doubt := survey.doubt():
        return dataclasses.replace(report, details=(doubt,))
    headline = f"{claim.hand_name} agrees with {_compared(claim)} at {survey.judged} point{'s' * (survey.judged > 1)}"
    return dataclasses.replace(report, verdict="pass", headline=headline, details=(resolution_line(report.resolution),))


def _failure(survey: Survey, diagnosis: Diagnosis, outcome: Outcome, judge: Judge, options: Options) -> Report:
    subject, lines = judge.subject, list(diagnosis.lines)
    report = _report(survey, options, outcome, judge, [])
    headline = f"{subject.claim.hand_name} does not have the shape of {_compared(subject.claim)}"
    if outcome.status != "misshapen":
        counts = f"{len(survey.failures)} of {survey.judged} points"
        headline = f"{subject.claim.hand_name} disagrees with {_compared(subject.claim)} at {counts}"
        if 0 < survey.error < 1e-3 and not diagnosis.exact and outcome.status == "differs" and not outcome.violation:
            suggested = 10.0 ** math.ceil(math.log10(survey.error) + 0.5)
            lines.append(f"The relative error is only {survey.error:.0e}. If that is meant, pass rtol={suggested:.0e}.")
        outcome = counterexample.shrink(outcome, judge)
        lines.append(counterexample.describe(outcome, judge))
        if math.isfinite(report.resolution):
            lines.append(f"Resolution {report.resolution:.1e}, in {_precision(outcome, subject)}")
    point = outcome.point
    args, _ = subject.hand.arguments_at(point.x, point.probe, Style(subject.mode.wide and not point.narrow))
    return dataclasses.replace(
        report,
        verdict="fail",
        headline=headline,
        details=tuple(lines),
        mistake=diagnosis.mistake,
        counterexample=tuple(args[:-1] if subject.claim.taps else args),
    )


def _precision(outcome: Outcome, subject: Subject) -> str:
    unit = max(outcome.unit, subject.unit)
    return "float64" if unit < 1e-7 else "float32" if unit < 5e-4 else "half precision"
