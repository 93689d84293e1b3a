"""The stage for an operation that draws random numbers, and so may take another branch with others."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from derivjax.check.engine.calls import Calls
from derivjax.check.engine.runner import Runner
from derivjax.check.engine.stages.attempts import attempt
from derivjax.check.problem.call import RANDOM_SEED, AttributeKey, Place
from derivjax.check.problem.operation import OperationSubject

_SEEDS = 24  # a branch that one draw in ten takes is met in 12 checks of 13


def _draws_with(calls: Calls) -> Mapping[str, Any] | None:
    """The attributes that make it draw, if those may be varied."""
    if not isinstance(calls.subject, OperationSubject):
        return None
    attributes = calls.subject.operation.draws_with
    if not attributes:
        return attributes
    may_vary = set(map(AttributeKey, attributes)) <= {option.place.key for option in calls.options}
    return attributes if may_vary and calls.subject.reference is None else None  # a reference need not follow


def applies(calls: Calls) -> bool:
    return _draws_with(calls) is not None


def explore(runner: Runner, share: float) -> None:
    runner.budget.start_stage(share)
    options = {Place(AttributeKey(path)): value for path, value in (_draws_with(runner.calls) or {}).items()}
    count = min(_SEEDS, runner.options.points or _SEEDS)
    for seed in np.random.default_rng(runner.options.seed).integers(2**31, size=count).tolist():
        attempt(
            runner, dataclasses.replace(runner.evidence.base.variation, options=options | {Place(RANDOM_SEED): seed})
        )
