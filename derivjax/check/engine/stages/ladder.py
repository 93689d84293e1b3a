"""The sizes that one set of axes is tried at, from 1 up to what can be afforded."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from derivjax.check.engine.calls import PreparedCall
from derivjax.check.engine.runner import Runner
from derivjax.check.engine.stages.attempts import attempt
from derivjax.check.engine.stages.operations import test_precision
from derivjax.check.problem.call import Axis
from derivjax.check.reasons import Caveat, Reason

LARGE_SIZES = (131, 1031, 4099)  # each is just past a power of two
_PAST_A_BLOCK = 17
_MOST_WORK = np.array([3e3, 2e7, 5e5])  # equations to trace, entries in all results, and entries to differentiate
_MOST_SECONDS = 0.5  # for one call. This guards against a slow kernel, whose work cannot be counted from outside


class _Cost(NamedTuple):
    size: int
    work: np.ndarray  # in the units of `_MOST_WORK`
    seconds: float


class Ladder:
    def __init__(self, runner: Runner, axes: Sequence[Axis], *, declared: bool, may_be_one: bool) -> None:
        self._runner, self._axes, self._may_be_one = runner, axes, may_be_one
        self._base = dataclasses.replace(runner.evidence.base.variation, declared=declared)
        self._size = runner.calls.sizes.size_in(self._base, axes[0])
        self._tried = {self._size}
        self._agreeing: dict[int, PreparedCall] = {}
        self._block = 1  # every size that the function takes may be a multiple of this
        self._largest = runner.calls.sizes.largest(axes[0])

    @property
    def agreeing(self) -> list[int]:
        return sorted(self._agreeing)

    def _try(self, size: int) -> bool:
        if size not in self._tried and 0 < size <= self._largest:
            found = attempt(self._runner, self._base.resized(self._axes, size))
            self._tried.add(size)
            if found.agrees:
                self._agreeing[size] = found.prepared
        return size in self._agreeing

    def try_next_size(self) -> bool:
        return self._try(self._size + 1 if self._size < self._largest else self._size - 1)

    def try_small_sizes(self) -> None:
        past_a_block = max(_PAST_A_BLOCK, 2 ** self._size.bit_length() + 1)
        takes_next, _, takes_odd = self.try_next_size(), self._try(2), self._try(past_a_block)
        if not (takes_next or takes_odd) and self._size > 1:  # it may take only even sizes, or whole blocks
            self._block = self._size
            self._try(2 * self._size)
            self._try(4 * self._size)
        if self._agreeing and self._may_be_one:  # had the others been refused, a fixed size would now be broadcast
            self._try(1)

    def try_large_sizes(self) -> None:
        if not self._agreeing:
            return
        largest_small, reason = self.agreeing[-1], Reason.NO_LARGER_SIZE
        costs = [self._cost(size) for size in self.agreeing[-2:]]
        for size in (size // self._block * self._block for size in LARGE_SIZES if size > 2 * largest_small):
            if len(costs) < 2 or (_predicted_work(*costs[-2:], size) > _MOST_WORK).any():
                break
            if _predicted_seconds(costs, size) > _MOST_SECONDS:
                reason = Reason.TOO_SLOW
                break
            if not self._try(size):
                break
            if size < LARGE_SIZES[-1] - self._block:
                costs.append(self._cost(size))
        largest = self.agreeing[-1]
        if largest > largest_small:
            test_precision(self._runner, self._agreeing[largest])
        self._agreeing = {size: prepared._replace(call=None, problems=()) for size, prepared in self._agreeing.items()}
        sizes = self._runner.calls.sizes
        reached = max(largest, sizes.size(self._axes[0]))
        is_short = reached < LARGE_SIZES[1] // 2 and math.isinf(self._largest)
        if is_short or reason is Reason.TOO_SLOW:
            fields = {"size": sizes.axis_name(self._axes[0]), "reached": reached, "seconds": costs[-1].seconds}
            self._runner.evidence.not_tried.append(Caveat(reason, fields))

    def _cost(self, size: int) -> _Cost:
        _, call, problems, _, _ = self._agreeing[size]
        assert call
        survey = self._runner.calls.subject.survey(call, problems[0])
        work = np.array([survey.steps, survey.entries, problems[0].space.size]) + 1.0
        return _Cost(size, work, max(problem.hand.seconds for problem in problems))


def _predicted_work(first: _Cost, second: _Cost, size: int) -> np.ndarray:
    """If it grows by the same whole power of the size as between these two."""
    powers = np.log(second.work / first.work) / np.log(second.size / first.size)
    return second.work * (size / second.size) ** np.ceil(powers - 0.2).clip(0)


def _predicted_seconds(costs: Sequence[_Cost], size: int) -> float:
    """Beyond a call's overhead, which hides any growth at small sizes. Each time is that of the quickest of several
    calls, so no compilation is in it."""
    first, second = costs[-2:]
    if second.size < LARGE_SIZES[0] // 2:
        return 0.0
    overhead = min(cost.seconds for cost in costs)
    before, now = first.seconds - overhead, second.seconds - overhead
    is_quadratic = first.size >= LARGE_SIZES[0] // 2 and now > 2 * before * second.size / first.size
    return now * (size / second.size) ** (2 if is_quadratic else 1)
