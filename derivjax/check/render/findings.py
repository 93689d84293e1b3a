"""Puts into words what a run saw that is true, but no mistake."""

from collections.abc import Iterator, Sequence

from derivjax.check import display
from derivjax.check.compare.results import Compared, LeftOut
from derivjax.check.diagnose import wording
from derivjax.check.engine.record import Record
from derivjax.check.problem.problem import Problem
from derivjax.check.reasons import Caveat, Reason


def _describe_points(results: Sequence[Compared | LeftOut], problem: Problem) -> str:
    first = results[0]
    if first.point.kind == "example":
        text = "the example"
    else:
        text = wording.inputs(first.point.x, problem, 1)
    if isinstance(first, LeftOut) and first.raised:
        text += f" ({display.exception(first.raised)})"
    if len(results) == 1:
        return text
    return f"{len(results)} points, such as {text}"


def left_out(record: Record, reasons: Sequence[Reason]) -> Iterator[str]:
    """A line for each of these reasons for which a point was left out."""
    for reason in reasons:
        results = [result for result in record.results if isinstance(result, LeftOut) and result.reason is reason]
        if results:
            at = _describe_points(results, record.problem)
            yield Caveat(reason, {"at": at}).sentence(**wording.names_of(record.problem.claim))


def _points_with(record: Record, remark: str) -> str | None:
    results = [result for result in record.results if isinstance(result, Compared) and result.remark == remark]
    if results:
        return _describe_points(results, record.problem)
    return None


def findings(record: Record) -> Iterator[str]:
    """For a wrong formula, kinks and overflows are beside the point."""
    if record.problem.has_coarse_products:
        yield "its float32 results are as noisy as products in TF32 are, and were allowed that."
    claim = record.problem.claim
    if record.matches.has_two_meanings and not record.failures:
        yield from _meaning_of_stops(record)
    yield from _overwrites(record.problem)
    if record.failures:
        kinks = None
    else:
        kinks = _points_with(record, "kink")
    if kinks:
        yield f"{claim.f_name} has a kink at {kinks}, where {claim.hand_name} only had to fit the slopes nearby."
    if record.matches.calibration.is_autodiff_refuted:
        wrong = "ordinary points"
    else:
        wrong = _points_with(record, "autodiff")
    if wrong:
        yield f"autodiff is wrong or not finite at {wrong}; differences of {claim.f_name} decided there."
    if record.failures:
        return
    yield from left_out(record, (Reason.JUMP, Reason.LOST_DIGITS, Reason.NOT_FINITE, Reason.RAISES))
    if record.resolution.is_zero:
        yield f"the {claim.kind.noun} is zero at every point tried, so the resolution is an absolute one."


def _meaning_of_stops(record: Record) -> Iterator[str]:
    if len(record.matches.comparators) > 1:  # the two have agreed everywhere
        return
    framework = record.problem.arguments.framework
    stop, autodiff = framework.stop_name, framework.autodiff_name
    exact = record.comparator.exact
    if exact and exact.heeds_stops:
        meaning = f"{autodiff}'s"
    else:
        meaning = "the slope"
    yield f"{stop} parts {autodiff} from the slope of the values; the hand derivative is {meaning}."


def _overwrites(problem: Problem) -> Iterator[str]:
    claim, by_f = problem.claim, list(problem.f.overwritten)
    by_hand = list(problem.hand.overwritten)
    if claim.is_operation:  # whose backward pass runs the forward pass too
        by_hand = [name for name in by_hand if name not in by_f]
    for function, written in ((claim.f_name, by_f), (claim.hand_name, by_hand)):
        # A module's parameters are passed as a dict without a name, so they appear as ['weight'].
        parameters = [name[2:-2] for name in written if name.startswith("[")]
        arguments = [name for name in written if not name.startswith("[")]
        for noun, names in (("argument", arguments), ("parameter", parameters)):
            if names:
                yield (
                    f"{function} overwrites its {noun} {display.some_of(names)}. The check gave each call its own "
                    "copy; a caller who does not will find it changed."
                )
    held = problem.held.overwritten()
    if held:
        names = display.some_of(held)
        yield f"{claim.f_name} or {claim.hand_name} overwrites {names}. An object is not copied, so yours has changed."
