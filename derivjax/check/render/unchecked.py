"""Puts into words what a run without a failure did not see."""

import collections
from collections.abc import Iterator

from derivjax.check import display
from derivjax.check.diagnose import wording
from derivjax.check.engine.evidence import Evidence, UnknownCall
from derivjax.check.engine.record import Record
from derivjax.check.problem.problem import HUGE
from derivjax.check.reasons import Caveat, Reason
from derivjax.check.render.findings import left_out
from derivjax.check.sampling import scan

_OF_POINTS = (
    Reason.SLOW_CONVERGENCE,
    Reason.JUMP,
    Reason.NO_REFERENCE,
    Reason.LOST_DIGITS,
    Reason.NOT_FINITE,
    Reason.RAISES,
)
_MOST_HELD = 16


def of_record(record: Record) -> Iterator[str]:
    problem, f = record.problem, record.problem.claim.f_name
    yield from left_out(record, _OF_POINTS)
    for error, x in record.refused.items():
        what = f"raises {error}" if error else "is not finite"
        yield f"inputs at which {f} {what}, such as {wording.whole_input(x, problem)}."
    if problem.arguments.integers:
        yield f"other values of {display.some_of(problem.arguments.integers)}: integers stay fixed, and floats vary."
    if problem.mode.why_narrow:
        yield f"float64, in which the code could not be run ({problem.mode.why_narrow})."
    yield from _missing_references(record)
    yield from _branches(record)
    yield from _entries(record)


def _missing_references(record: Record) -> Iterator[str]:
    problem, f = record.problem, record.problem.claim.f_name
    is_opaque = record.matches.calibration.is_opaque
    if problem.f.program:
        if is_opaque:
            yield f"what differences cannot see. They were the only reference, since JAX cannot differentiate {f}."
        return
    if not (is_opaque or problem.arguments.framework.can_trace):  # autograd has seen each comparison
        return
    line = "any branch that sampling did not meet"
    if scan.applies(problem) and not record.cut_short:
        line += f", from {scan.SMALLEST:g} to {scan.LARGEST:g} times the example"
    why = problem.f.why_opaque
    if not problem.arguments.framework.can_trace:
        why = f"Autograd cannot see through {f}"
    if why and problem.kind.order:
        why += ", so differences were the only reference"
    yield f"{line}. {why}." if why else f"{line}."


def _branches(record: Record) -> Iterator[str]:
    points = record.options.points
    if record.problem.is_huge:
        yield f"zeros, ties and the two sides of each threshold, which are not sought out in over {HUGE:,} entries."
    elif record.tried == points:
        yield f"all but the first {points} of the points, as `points` asks; the later ones seek out branches."
    elif record.branches:
        one_sided, cut_short = record.branches.unchecked()
        one_sided += [str(display.place(line)) for line in record.problem.arguments.framework.one_sided_comparisons]
        if one_sided:
            places = display.some_of(one_sided)
            yield f"a branch that no point reached, at {places}. It may lie inside a function such as max or clip."
        if cut_short:
            yield f"some thresholds at {display.some_of(cut_short)}: there are too many to visit."


def _entries(record: Record) -> Iterator[str]:
    resolution, kind, f = record.resolution, record.problem.kind, record.problem.claim.f_name
    if resolution.hidden:
        share = f"{resolution.hidden:,} of the {resolution.entries:,} entries"
        yield f"{share}, which are too small beside the rounding of {f}."
    if resolution.hidden_in_own_types:
        yield (
            f"{resolution.hidden_in_own_types:,} of the entries in the example's own types, whose rounding hides them; "
            "float64 showed them."
        )
    if resolution.misses_the_example:
        yield f"the surroundings of the example, where the {kind.noun} is zero or too small to measure."


def of_limits(evidence: Evidence) -> Iterator[str]:
    """The calls that were not tried."""
    calls = evidence.calls
    unfinished = dict(evidence.cut_short)
    for record in evidence.records:
        if record.cut_short:
            unfinished["later points"] = record.cut_short
    for reason in dict.fromkeys(unfinished.values()):
        what = ", some ".join(what for what, why in unfinished.items() if why is reason)
        yield Caveat(reason).sentence(what=what, f=calls.subject.name)
    yield from (caveat.sentence(f=calls.subject.name) for caveat in evidence.not_tried)
    if calls.has_timed_out:
        yield Reason.SOME_TIMED_OUT.value


def of_calls(evidence: Evidence) -> Iterator[str]:
    """One line for each reason for which calls gave no answer, and one for all that was held fixed."""
    calls = evidence.calls
    names = {"f": calls.subject.name, "hand": calls.hand_name}
    alike: dict[tuple[Reason, str], list[UnknownCall]] = collections.defaultdict(list)
    for unknown in evidence.unknown_calls:
        class_of_error = unknown.caveat.fields.get("error", "").partition(":")[0]
        alike[unknown.caveat.reason, class_of_error].append(unknown)
    for first, *others in alike.values():
        conditions = wording.conditions_of(calls.sizes, evidence.base.variation, first.variation)
        when = " and ".join(filter(None, [*conditions, first.condition])) or "the sizes are the example's"
        more = f", and {len(others)} more" if others else ""
        yield f"the call where {when}{more}: {first.caveat.sentence(**names)}."
    held = list(
        dict.fromkeys(calls.sizes.example.name(place) for place in evidence.held if place not in calls.sizes.ties)
    )
    if held:
        yield Caveat(Reason.HELD_FIXED).sentence(names=display.listing(held[:_MOST_HELD], len(held)))
