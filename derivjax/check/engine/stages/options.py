"""The two stages for other values of the options: each alone; then each at odd sizes too, and some in pairs."""

import collections
import dataclasses
import itertools

import numpy as np

from derivjax.check.engine.calls import Calls
from derivjax.check.engine.runner import Runner
from derivjax.check.engine.stages.attempts import Status, attempt
from derivjax.check.engine.stages.operations import test_invariants, test_precision
from derivjax.check.engine.stages.sizes import is_opaque_kernel
from derivjax.check.problem.call import Variation
from derivjax.check.problem.space import Point, beside
from derivjax.check.references.autodiff import exact_reference
from derivjax.check.sampling.options import Option, overlap

_MOST_OPTIONS, _MOST_PAIRS = 24, 12


def applies(calls: Calls) -> bool:
    return bool(calls.options)


def explore(runner: Runner, share: float) -> None:
    """Tries each option alone. Values that the user has listed come first, and all are tried."""
    runner.budget.start_stage(share)
    calls, evidence, accepted = runner.calls, runner.evidence, runner.evidence.accepted_options
    waiting = collections.deque(calls.options)
    passed_over: list[Option] = []
    try:
        while waiting and (waiting[0].declared or len(accepted) < _MOST_OPTIONS):
            option = waiting[0]
            if option.place in calls.sizes.permutations or (option.may_overrun and is_opaque_kernel(runner)):
                passed_over.append(option)
            elif not _is_worth_trying(runner, option):
                if isinstance(option.value, float | np.floating):  # which may yet act at other inputs or options
                    evidence.idle_options.append(option)
                    passed_over.append(option)
            else:
                changed = {option.place: option.value}
                found = attempt(
                    runner, dataclasses.replace(evidence.base.variation, options=changed, declared=option.declared)
                )
                if found.agrees:
                    test_precision(runner, found.prepared)
                    accepted.append((option, found.prepared))
                elif found.status is Status.REFUSED and not option.declared:
                    passed_over.append(option)
            waiting.popleft()
    finally:  # the calls may have run out
        varied = [option.place for option, _ in accepted]
        untried = (option.place for option in (*passed_over, *waiting))
        evidence.held += [place for place in untried if not any(overlap(place, other) for other in varied)]


def combine(runner: Runner, share: float) -> None:
    runner.budget.start_stage(share)
    base, odd, accepted = runner.evidence.base.variation, runner.evidence.odd_sizes, runner.evidence.accepted_options
    if odd and odd.sizes != base.sizes:
        for option, _ in accepted:
            attempt(runner, dataclasses.replace(odd, options={option.place: option.value}))
    for (option, _), idle in itertools.islice(itertools.product(accepted, runner.evidence.idle_options), _MOST_PAIRS):
        runner.budget.require_calls()
        if runner.calls.matters(idle.place, idle.value, given={option.place: option.value}):
            attempt(runner, dataclasses.replace(base, options={option.place: option.value, idle.place: idle.value}))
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


def _is_worth_trying(runner: Runner, option: Option) -> bool:
    if not option.only_if_it_matters:
        return True
    runner.budget.require_calls()
    return _matters(runner, option)
