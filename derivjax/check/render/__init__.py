"""From a verdict, its evidence and its explanation to a `Report`."""

import dataclasses

from derivjax.check import display
from derivjax.check.compare.results import Compared
from derivjax.check.diagnose import picture, wording
from derivjax.check.engine.decide import Verdict, ambiguous_kink
from derivjax.check.engine.evidence import Evidence
from derivjax.check.engine.record import Record
from derivjax.check.engine.spec import Options
from derivjax.check.errors import DeviceLost
from derivjax.check.explain import Explanation
from derivjax.check.problem.operation import OperationSubject
from derivjax.check.reasons import Caveat, Reason
from derivjax.check.render import unchecked
from derivjax.check.render.findings import findings
from derivjax.check.report import Mistake, Picture, Report, merged, resolution_line

__all__ = ["render", "render_loss"]

_CATEGORIES = {
    "size": "sizes",
    "option": "options",
    "random": "random seeds",
    "layout": "layouts",
    "side_effect": "side effects",
    "precision": "precision",
}


def render(options: Options, evidence: Evidence, verdict: Verdict, explanation: Explanation | None) -> Report:
    if explanation:
        report = _explained(options, verdict, explanation)
    elif verdict.passes:
        report = _passed(evidence)
    elif verdict.record and not verdict.record.failures:
        report = _inconclusive(verdict, verdict.record)
    else:  # no explanation was asked for
        report = Report(verdict.status, "", seed=options.seed)
    lines = [*evidence.calls.unchecked, *report.unchecked]
    if verdict.status == "inconclusive" and evidence.stages_left:
        lines.append(Caveat(Reason.ENDED_IN_DOUBT).sentence(what=", ".join(evidence.stages_left)))
    return dataclasses.replace(report, unchecked=lines)


def render_loss(options: Options, lost: DeviceLost, *, has_failed: bool) -> Report:
    """`has_failed` tells whether the derivative had been found wrong before that."""
    details = (
        f"The call: {lost.call}.",
        lost.error,
        "This process cannot use that device again. If the call is valid, the fault is the kernel's. If not, refuse it "
        "with an assert in Python, or rule it out with domain=, shapes= or vary=.",
    )
    if has_failed:
        headline = f"the derivative is wrong, and {lost.device} was lost while the cause was sought"
        return Report("fail", headline, details, mistake=Mistake("other"), seed=options.seed)
    return Report("inconclusive", f"{lost.device} was lost in one of the check's calls", details, seed=options.seed)


def _of_record(record: Record, verdict: Verdict, headline: str, details: list[str]) -> Report:
    return Report(
        verdict.status,
        headline,
        tuple(details),
        resolution=record.resolution.value,
        findings=list(findings(record)),
        points=record.judged,
        error=record.error,
        seed=record.options.seed,
    )


def _explained(options: Options, verdict: Verdict, explanation: Explanation) -> Report:
    if explanation.record:
        report = _of_record(explanation.record, verdict, explanation.headline, explanation.lines)
    else:
        report = Report(verdict.status, explanation.headline, tuple(explanation.lines), seed=options.seed)
    return dataclasses.replace(
        report,
        mistake=explanation.mistake,
        counterexample=explanation.counterexample,
        yours=explanation.yours,
        true=explanation.true,
        picture=explanation.picture,
        fix=explanation.fix,
        holds_on=explanation.holds_on,
        unchecked=explanation.unchecked,
    )


def _without_failure(record: Record, verdict: Verdict, headline: str, detail: str) -> Report:
    report = _of_record(record, verdict, headline, [detail])
    return dataclasses.replace(report, unchecked=list(unchecked.of_record(record)), picture=_typical_picture(record))


def _typical_picture(record: Record) -> Picture | None:
    smooth = [result for result in record.results if isinstance(result, Compared) and result.remark != "kink"]
    ordinary = [result for result in smooth if result.point.generic and result.point.ordinary]
    if smooth and record.options.explain:
        return picture.of((ordinary or smooth)[0], None, record)
    return None


def _inconclusive(verdict: Verdict, record: Record) -> Report:
    assert verdict.doubt
    problem, fields = record.problem, wording.names_of(record.problem.claim)
    kink = ambiguous_kink(record)
    if kink:
        fields |= {"at": wording.inputs(kink.point.x, problem), "difference": wording.difference(kink, problem.kind)}
    headline = f"{problem.claim.hand_name} could not be compared with {wording.truth_of(problem.claim)}"
    why = verdict.doubt.sentence(**fields)
    is_kernel = problem.claim.is_operation and record.matches.calibration.is_opaque
    if is_kernel and not problem.mode.wide:
        why += " For a kernel that cannot run in float64, give a plain version as reference=."
    return _without_failure(record, verdict, headline, why)


def _agrees(record: Record) -> Report:
    claim, resolution = record.problem.claim, record.resolution
    headline = f"{claim.hand_name} agrees with {wording.truth_of(claim)} at {display.count(record.judged, 'point')}"
    line = resolution_line(resolution.value)
    if resolution.sharpest < resolution.value / 10:
        line += f" That is in the example's own types; in float64 it is {resolution.sharpest:.1e}."
    return _without_failure(record, Verdict("pass"), headline, line)


def _passed(evidence: Evidence) -> Report:
    """The headline is about a derivative, if any claim is."""
    records = sorted(evidence.records, key=lambda record: record.problem.kind.order == 0)
    first, *others = map(_agrees, records)
    if others:
        report = merged([first, *others], first.headline)
    else:
        report = first
    details = [*report.details, *(f"Also, {other.headline}." for other in others)]
    counts = [f"{name} ({evidence.passed[key]})" for key, name in _CATEGORIES.items() if evidence.passed[key]]
    if counts:
        details.append(f"Also tried: {', '.join(counts)}.")
    details += _rules_that_ran(evidence)
    lines = [*unchecked.of_calls(evidence), *report.unchecked, *unchecked.of_limits(evidence)]
    return dataclasses.replace(report, details=tuple(details), unchecked=lines)


def _rules_that_ran(evidence: Evidence) -> list[str]:
    subject = evidence.calls.subject
    if not isinstance(subject, OperationSubject):
        return []
    names = list(dict.fromkeys(name for rules in subject.rules_by_call for name in rules or ()))
    if names:
        return [f"Hand-written rules that ran: {display.listing(names[:8], len(names))}."]
    if None in subject.rules_by_call:
        return [f"JAX cannot trace {subject.name}, so it is not known which hand-written rules ran, if any."]
    return ["No hand-written rule ran: only the framework's own derivatives were checked."]
