"""The stage for other values of the options: each alone, each at odd sizes too, and some in pairs."""

import dataclasses
import itertools

import numpy as np

from derivjax.check.engine.calls import PreparedCall
from derivjax.check.engine.runner import Runner
from derivjax.check.engine.stages.attempts import attempt
from derivjax.check.engine.stages.operations import test_invariants, test_precision
from derivjax.check.problem.call import Variation
from derivjax.check.problem.space import Point, beside
from derivjax.check.reasons import Caveat, Reason
from derivjax.check.references.autodiff import exact_reference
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


def _matters(runner: Runner, option: Option) -> bool:
    """Whether f depends on it. A term that is lost in the rounding of f's values may still show in autodiff."""
    calls = runner.calls
    if calls.matters(option.place, option.value):
        return True
    before = calls.example.problems[0]
    if not before.f.program:
        return False
    changed = calls.prepare(Variation(options={option.place: option.value})).problems
    if not changed:
        return False
    x = beside(before.space.example)
    point = Point(x, "near", before.kind.draw(x, np.random.default_rng(0)))
    old, new = exact_reference(before), exact_reference(changed[0])
    if old is None or new is None:
        return False
    return not np.array_equal(old(point), new(point), equal_nan=True)


def _try_each_alone(runner: Runner) -> list[tuple[Option, PreparedCall]]:
    """Returns those at which the derivative agrees. Values that the user has listed come first, and all are tried."""
    options, accepted = runner.calls.options, []
    most = max(_MOST_OPTIONS, sum(option.declared for option in options))
    if len(options) > most:
        runner.evidence.not_tried.append(Caveat(Reason.TOO_MANY_OPTIONS, {"tried": most, "total": len(options)}))
    for option in options[:most]:
        if option.only_if_it_matters and not _matters(runner, option):
            continue
        changed = {option.place: option.value}
        found = attempt(
            runner, dataclasses.replace(runner.evidence.base.variation, options=changed, declared=option.declared)
        )
        if found.agrees:
            test_precision(runner, found.prepared)
            accepted.append((option, found.prepared))
    return accepted
