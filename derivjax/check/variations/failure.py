"""The report on a variation that fails."""

import dataclasses

from derivjax.check.report import Mistake, Report
from derivjax.check.problem.call import Variation
from derivjax.check.variations import controls
from derivjax.check.variations.smallest import conditions_of, fewest_changes, smallest
from derivjax.check.variations.trials import Outcome, Trials, is_failure


def _shrunk(trials: Trials, base: Variation, outcome: Outcome) -> tuple[Outcome, list[str]]:
    """The same outcome with the fewest changes and at the smallest sizes, and the conditions on which it comes."""

    def fails(variation: Variation) -> bool | None:
        found = trials.glance(variation).status
        return found == outcome.status if found in (outcome.status, "agrees") else None

    sizes = {axis: trials.sizes.size(axis) for axis in base.sizes} | dict(outcome.variation.sizes)
    fewest = fewest_changes(trials.sizes, base, dataclasses.replace(outcome.variation, sizes=sizes), fails)
    small, conditions = smallest(trials.sizes, base, fewest, fails)
    return trials.glance(small), [*conditions_of(trials.sizes, base, fewest, with_sizes=False), *conditions]


def _headline(trials: Trials, subject: str, conditions: list[str], variation: Variation) -> str:
    case = f"; smallest case: {trials.shapes(variation)}" if variation.sizes or variation.batched else ""
    return f"{subject} when {' and '.join(conditions) or 'the sizes are those of the example'}{case}"


def raises(trials: Trials, base: Variation, outcome: Outcome) -> Report:
    outcome, conditions = _shrunk(trials, base, outcome)
    return Report(
        "fail",
        _headline(trials, f"{trials.hand_name} raises", conditions, outcome.variation),
        (outcome.why, f"That call was declared, and {trials.subject.name} itself takes it."),
        mistake=Mistake("option" if outcome.variation.options else "size"),
        counterexample=trials.call(outcome.variation).args,
        seed=trials.options.seed,
    )


def differs(trials: Trials, base: Variation, found: Outcome) -> Report:
    """Shrinking goes by glances, so its result must be confirmed as the first failure was."""
    if not trials.options.explain:
        return Report("fail", "")
    outcome, conditions = _shrunk(trials, base, found)
    examined = trials.settle(outcome, explain=True) if outcome.status == "differs" else None
    if not is_failure(examined) or controls.excuse(trials, base, outcome.variation):
        outcome, conditions = found, conditions_of(trials.sizes, base, found.variation)
        examined = trials.settle(found, explain=True)
    assert examined and outcome.claim
    report, variation = examined.report, outcome.variation
    if report.mistake is None:  # the difference may be a solver's bias
        return dataclasses.replace(report, headline=f"{report.headline}, when {' and '.join(conditions)}")
    part, kind = (
        trials.subject.wrong_part(outcome.claim, report.mistake.path),
        "option" if variation.options else "size",
    )
    report = dataclasses.replace(report, mistake=report.mistake._replace(kind=kind))
    report = trials.subject.located(report, trials.call(variation), outcome.claim)
    advice = "If that call is not meant to work, refuse it in the code, or pass vary=False."
    headline = _headline(trials, f"{part} is wrong", conditions, variation)
    return dataclasses.replace(report, headline=headline, details=(*report.details, advice))
