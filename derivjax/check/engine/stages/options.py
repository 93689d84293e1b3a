"""The stage for other values of the options: each alone, each at odd sizes too, and some in pairs."""

import dataclasses
import itertools

from derivjax.check.engine.calls import PreparedCall
from derivjax.check.engine.runner import Runner
from derivjax.check.engine.stages.attempts import attempt
from derivjax.check.engine.stages.operations import test_invariants, test_precision
from derivjax.check.reasons import Caveat, Reason
from derivjax.check.sampling.options import Option

_MOST_OPTIONS, _MOST_PAIRS = 24, 12


def explore(runner: Runner, share: float) -> None:
    runner.budget.start_stage(share)
    base, odd = runner.evidence.base.variation, runner.evidence.odd_sizes
    accepted = _try_each_alone(runner)
    if odd and odd.sizes != base.sizes:
        for option, _ in accepted:
            attempt(runner, dataclasses.replace(odd, options={option.place: option.value}))
    pairs = itertools.combinations([option for option, _ in accepted], 2)
    for pair in itertools.islice(((a, b) for a, b in pairs if a.place.key != b.place.key), _MOST_PAIRS):
        attempt(runner, dataclasses.replace(base, options={option.place: option.value for option in pair}))
    for _, prepared in accepted:
        if not prepared.problems[0].arguments.framework.can_trace:  # in JAX, each experiment is a new trace
            test_invariants(runner, prepared)


def _try_each_alone(runner: Runner) -> list[tuple[Option, PreparedCall]]:
    """Returns those at which the derivative agrees. Values that the user has listed come first."""
    options, accepted = runner.calls.options, []
    if len(options) > _MOST_OPTIONS:
        runner.evidence.not_tried.append(
            Caveat(Reason.TOO_MANY_OPTIONS, {"tried": _MOST_OPTIONS, "total": len(options)})
        )
    for option in options[:_MOST_OPTIONS]:
        if option.only_if_it_matters and not runner.calls.matters(option.place, option.value):
            continue
        changed = {option.place: option.value}
        found = attempt(
            runner, dataclasses.replace(runner.evidence.base.variation, options=changed, declared=option.declared)
        )
        if found.agrees:
            test_precision(runner, found.prepared)
            accepted.append((option, found.prepared))
    return accepted
