"""Explains a failure that is not one of a claim's value at a point."""

from derivjax.check import display
from derivjax.check.diagnose.wording import conditions_of, gradient_name
from derivjax.check.engine.evidence import Violation
from derivjax.check.engine.stages.attempts import Status
from derivjax.check.engine.violations import (
    Change,
    Changed,
    CrashesWhen,
    DerivativeRaises,
    FirstCallDiffers,
    Imprecise,
    Overwrites,
)
from derivjax.check.explain import variations
from derivjax.check.explain.explanation import Explanation
from derivjax.check.explain.rerun import Rerun
from derivjax.check.frontends.operation import Source
from derivjax.check.problem.call import Variation
from derivjax.check.problem.operation import OperationAtCall
from derivjax.check.report import Mistake


def explain(rerun: Rerun, violation: Violation) -> Explanation:
    variation, found = violation
    conditions = conditions_of(rerun.calls.sizes, rerun.evidence.base.variation, variation)
    match found:
        case DerivativeRaises():
            return _raises(rerun, variation, found)
        case CrashesWhen():
            return _crashes(conditions, found)
        case FirstCallDiffers():
            return _first_call(rerun, variation, conditions, found)
        case Overwrites():
            return _overwrites(conditions, found)
        case Changed():
            return _changed(conditions, found)
        case Imprecise():
            return _imprecise(conditions, found)


def _when(conditions: list[str]) -> str:
    if conditions:
        return f" when {' and '.join(conditions)}"
    return ""


def _source_of(at_call: OperationAtCall, name: str) -> Source | None:
    """The line that last wrote this array's gradient, or else that of the backward pass."""
    sources = at_call.survey.sources
    return sources.get(name) or sources.get("")


def _raises(rerun: Rerun, variation: Variation, found: DerivativeRaises) -> Explanation:
    calls = rerun.calls
    small, conditions = variations.shrunk(rerun, variation, Status.RAISES)
    raised = calls.prepare(small).raised or found.raised
    if small.declared:
        advice = f"That call was declared, and {calls.subject.name} itself takes it."
    else:
        advice = f"{calls.subject.name} itself takes that call. {variations.advice(rerun, small)}"
    return Explanation(
        variations.headline(rerun, f"{calls.hand_name} raises", conditions, small),
        [*raised.lines, advice],
        mistake=Mistake("option" if small.options else "size", source=display.place(raised.source)),
        counterexample=calls.call(small).args,
    )


def _crashes(conditions: list[str], found: CrashesWhen) -> Explanation:
    return Explanation(
        f"the backward pass raises{_when([*conditions, found.when])}",
        [*found.raised.lines, "The forward pass takes that call. If it is not meant to work, refuse it with raise."],
        mistake=Mistake(found.kind, source=display.place(found.raised.source)),
        counterexample=found.at_call.args(found.x),
    )


def _first_call(rerun: Rerun, variation: Variation, conditions: list[str], found: FirstCallDiffers) -> Explanation:
    """It cannot be shrunk or replayed, since no later call is the first."""
    return Explanation(
        f"{rerun.calls.hand_name} gives other gradients on its first call than on its second{_when(conditions)}",
        [
            f"They differ by {found.change:.2g} times the largest entry, though the values are the same.",
            "An autotuner's trial launches may have been left in an accumulator. Reset it before the real launch.",
        ],
        mistake=Mistake("side_effect"),
        counterexample=rerun.calls.call(variation).args,
    )


def _overwrites(conditions: list[str], found: Overwrites) -> Explanation:
    at_call, x, which_pass, name, source = found
    advice = "Whatever else uses that tensor then gets a wrong gradient. Write to a new one"
    advice += ", or call ctx.mark_dirty on it and return it." if which_pass == "forward" else "."
    return Explanation(
        f"the {which_pass} pass of {at_call.subject.name} overwrites {name}{_when(conditions)}",
        [*display.quote(source), advice],
        mistake=Mistake("side_effect", None, name, display.place(source)),
        counterexample=at_call.args(x),
    )


def _changed(conditions: list[str], found: Changed) -> Explanation:
    at_call, x, experiment, change = found
    source = None
    if change.name:
        source = _source_of(at_call, change.name)
        what = f"{gradient_name(change.name)} is wrong"
    else:
        what = f"the value of {at_call.subject.name} changes"
    return Explanation(
        what + _when([*conditions, experiment.when]),
        [_describe(change), *display.quote(source)],
        mistake=Mistake(experiment.kind, None, change.name, display.place(source)),
        counterexample=at_call.args(x),
    )


def _describe(change: Change) -> str:
    _, found, expected, index = change
    if index is None:
        return f"It has shape {found.shape}, and otherwise {expected.shape}."
    entry = f"Its entry {list(index)}" if index else "It"
    now, otherwise = display.array(found[index]), display.array(expected[index])
    return f"{entry} is {now}, and otherwise {otherwise}, for the same values."


def _imprecise(conditions: list[str], found: Imprecise) -> Explanation:
    sentences = []
    if found.error is None:
        what = f"is lost in {found.dtype} at the example"
    else:
        if found.error < 1:
            how_much = f"errs by {100 * found.error:.2g}%"
        else:
            how_much = "is lost"
        what = f"{how_much} in {found.dtype}{_when(conditions)}"
        sentences.append(f"That type explains an error of {100 * found.allowed:.2g}% of its norm.")
    if found.is_right_in_float64:
        sentences.append("It is right in float64: a long sum, a count or a cancellation needs a wider type.")
    source = _source_of(found.at_call, found.name)
    return Explanation(
        f"{gradient_name(found.name)} {what}",
        [" ".join(sentences), *display.quote(source)],
        mistake=Mistake("precision", None, found.name, display.place(source)),
        counterexample=found.at_call.args(found.x),
    )
