"""Tests a whole claim against differences of f, in a number of directions that does not grow with its size."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from derivjax.check.differences import Differences
from derivjax.check.forms import Trial
from derivjax.check.points import Sampler
from derivjax.check.space import Point

_GROUPS = 12
_FEW_ROWS = 6  # each row of a Hessian has its own cost


class Reading(NamedTuple):
    """The row of a trial that agrees least."""

    columns: np.ndarray  # that the direction moved
    row: int | None  # None if rows were mixed
    claimed: float
    true: float
    tolerance: float
    step: float  # if one entry was moved, what the slope is that entry of the claim times

    @property
    def refutes(self) -> bool:
        return abs(self.claimed - self.true) > self.tolerance


class Slopes:
    def __init__(self, sampler: Sampler) -> None:
        subject = sampler.subject
        self._f, self._form, self._space, self._rng = subject.f, subject.form, subject.space, sampler.rng
        self._differences = Differences(subject.f.unit if subject.mode.wide else subject.unit)
        self._next = 0  # where entries are tried one at a time, each point goes on from the last

    def _trial(self, point: Point, columns: np.ndarray, signs: np.ndarray | None, row: int | None, most: int) -> Trial:
        space, reach = self._space, self._space.reach(point.x)
        v = np.zeros(space.size)
        if self._form.columns:
            lengths = reach[columns] * self._rng.uniform(0.5, 1, len(columns))
            v[columns] = np.copysign(lengths, self._rng.normal(size=len(columns)) if signs is None else signs[columns])

        def rows() -> np.ndarray:
            if row is not None:
                return space.along(reach * (np.arange(space.size) == row))[None]
            return space.along(np.diag(reach)) if space.size <= most else space.direction(reach, self._rng)[None]

        return self._form.trial(self._f, point, space.along(v), rows)

    def groups(self, point: Point, claim: np.ndarray, columns: np.ndarray, *, sweep: bool) -> list[np.ndarray]:
        """The sets of entries to move together. A sweep keeps small entries from the large ones that hide them."""
        if self._form.one_at_a_time:
            count = min(len(columns), _GROUPS if sweep or len(columns) > _GROUPS else 2)
            self._next += count
            return list(np.take(columns, range(self._next - count, self._next), mode="wrap")[:, None])
        if not (sweep or point.kind == "far") or len(columns) == 1:
            return [columns]
        sizes = abs(claim[:, columns]).max(0) * self._space.reach(point.x)[columns]
        if sweep:
            return np.array_split(columns[np.argsort(-sizes)], min(_GROUPS, len(columns)))
        is_small = sizes < 1e-4 * sizes.max()  # far out, one term often dwarfs the others
        return [group for group in (columns[~is_small], columns[is_small]) if len(group)]

    def test(
        self,
        point: Point,
        claim: np.ndarray,
        allowance: np.ndarray,
        columns: np.ndarray,
        *,
        hasty: bool,
        aligned: bool = False,
        row: int | None = None,
        hand: Callable[[Point], np.ndarray] | None = None,
    ) -> tuple[Reading, np.ndarray]:
        """One trial, and for each entry in `columns` the error that it would have noticed there.

        `allowance` is the claim's own tolerance. With `aligned` signs, the errors of a wrong factor add up.
        Given the `hand` derivative, a disagreement counts only at steps over which that is smooth.
        """
        trial = self._trial(point, columns, claim[0] if aligned else None, row, _FEW_ROWS)
        moved = np.flatnonzero(trial.weights)
        weights = trial.weights[moved]
        expected, allowed = claim[:, moved] @ weights, np.minimum(allowance[:, moved], 1e290) @ abs(weights)
        if trial.rows is not None:
            expected, allowed = trial.rows @ expected, abs(trial.rows) @ allowed
        slope = self._differences.test(trial.curve, expected, allowed, point, hasty=hasty)
        if hand and (move := trial.move) is not None:
            claimed = lambda t: hand(point._replace(x=point.x + t * move))[:, moved] @ weights
            slope = self._differences.within_smooth(trial.curve, slope, claimed, expected, allowed)
        bar = slope.error + allowed
        i = int(np.argmax(np.nan_to_num(abs(slope.value - expected) / bar)))
        mixed = trial.rows is not None and len(trial.rows) < len(claim)
        reading = Reading(
            columns,
            row if mixed else i,
            expected[i],
            slope.value[i],
            bar[i],
            self._steps(point, trial, columns[0])[row if mixed and row else i],
        )
        if trial.rows is not None:
            bar = (bar[:, None] / abs(trial.rows)).min(0)
        return reading, bar[:, None] / abs(trial.weights[columns])

    def column(self, point: Point, column: int) -> tuple[np.ndarray, np.ndarray]:
        """One column of the true derivative and its error; NaN where it would cost too much."""
        rows = self._form.shape[0]
        trial = self._trial(point, np.array([column]), None, None, 2 * _FEW_ROWS)
        if trial.rows is not None and len(trial.rows) < rows:
            return np.full(rows, np.nan), np.full(rows, np.inf)
        slope = self._differences.measure(trial.curve)
        steps = self._steps(point, trial, column)
        return slope.value / steps, slope.error / abs(steps)

    def _steps(self, point: Point, trial: Trial, column: int) -> np.ndarray:
        """For a trial of one column, each row's slope over its entry of the claim."""
        step = (trial.weights @ trial.weights) / trial.weights[column]  # as it was before its projection
        return step * (np.ones(self._form.shape[0]) if trial.rows is None else self._space.reach(point.x))

    def remainders(self, point: Point, claim: np.ndarray, columns: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """What the Taylor expansion that the claim gives misses, at each step along one direction."""
        trial = self._trial(point, columns, None, None, 0)
        at, order, mix = trial.curve
        expected = claim @ trial.weights if trial.rows is None else trial.rows @ claim @ trial.weights
        centre = at(0)
        changes = np.array([at(t) - centre if order == 1 else at(t) + at(-t) - 2 * centre for t in steps])
        changes = changes if mix is None else changes @ mix.T
        return np.linalg.norm(changes - np.outer(steps**order, expected), axis=1)

    def locate(self, point: Point, claim: np.ndarray, allowance: np.ndarray, columns: np.ndarray) -> int | None:
        """A wrong column among those that a refuted direction moved, by halving."""
        while len(columns) > 1:
            first, second = np.array_split(np.sort(columns), 2)
            columns = first if self.test(point, claim, allowance, first, hasty=True)[0].refutes else second
        return int(columns[0]) if self.test(point, claim, allowance, columns, hasty=True)[0].refutes else None
