"""The stage for an operation that draws random numbers, and so may take another branch with others."""

import dataclasses

import numpy as np

from derivjax.check.engine.calls import Calls
from derivjax.check.engine.runner import Runner
from derivjax.check.engine.stages.attempts import attempt
from derivjax.check.problem.call import RANDOM_SEED, Place
from derivjax.check.problem.operation import OperationSubject

_SEEDS = 24  # a branch that one draw in ten takes is met in 12 checks of 13


def applies(calls: Calls) -> bool:
    return isinstance(calls.subject, OperationSubject) and calls.subject.operation.is_random


def explore(runner: Runner, share: float) -> None:
    runner.budget.start_stage(share)
    count = min(_SEEDS, runner.options.points or _SEEDS)
    for seed in np.random.default_rng(runner.options.seed).integers(2**31, size=count).tolist():
        attempt(runner, dataclasses.replace(runner.evidence.base.variation, options={Place(RANDOM_SEED): seed}))
