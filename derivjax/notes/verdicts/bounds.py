"""The margin of an inequality that held wherever it was tried."""

import contextlib

import numpy as np

from derivjax.notes.errors import TooLarge
from derivjax.notes.verdicts.equation import Equation
from derivjax.notes.verdicts.evolution import tightest_point
from derivjax.notes.verdicts.trial import Point, Trial, glances

_NO_MARGIN = 1e-5  # as near as the search comes to a point of equality
_MODERATE = 10  # beyond it, a margin such as that of e^x > 0 is small without ever being zero
_SHRINKING = 0.8  # a margin that keeps less than this share at the larger sizes may run out


def touches(inequality: Equation, seed: int) -> bool:
    """Whether its sides are equal where all its symbols are 0, or 1, or at the tightest moderate point."""
    trial, _ = next(glances(inequality, seed))

    def closeness(points: Point) -> np.ndarray:
        is_moderate = np.all([abs(raw).reshape(len(raw), -1).max(1, initial=0) < _MODERATE for raw in points], 0)
        return np.where(is_moderate, trial.scores(points)[:1], -np.inf)

    rng = np.random.default_rng(seed)
    plain = [[s.domain.fold(np.full(s.shape, value), rng) for s in trial.samplers] for value in (0.0, 1.0)]
    for point in (*plain, tightest_point(trial.samplers, closeness, seed)):
        with contextlib.suppress(np.linalg.LinAlgError):
            left, right = trial.sides([raw[None] for raw in point], as_written=True)
            if (abs(left - right) <= _NO_MARGIN * (abs(left) + abs(right))).any():
                return True
    return False


def shrinks_with_size(inequality: Equation, seed: int) -> bool:
    """As that of |a|_1 <= 5 |a|_2 does, which is false from 26 entries."""
    trial, _ = next(glances(inequality, seed))
    if not trial.size_values or inequality.reading.tables:
        return False
    with contextlib.suppress(TooLarge, np.linalg.LinAlgError):
        small, large = _margins(trial), _margins(trial.enlarged)
        return bool(((small > 100 * _NO_MARGIN) & (large < _SHRINKING * small)).any())
    return False


def _margins(trial: Trial) -> np.ndarray:
    """The least relative margin and the least absolute one. They are also sought where all entries are equal."""
    drawn = trial.draw(16)
    level = [np.broadcast_to(raw.mean(tuple(range(1, raw.ndim)), keepdims=True), raw.shape) for raw in drawn]
    points = [np.concatenate([best[None], *others]) for best, *others in zip(trial.tightest, drawn, level)]
    left, right = trial.sides(points, as_written=True)
    margin = -trial.excess(left, right)
    both = np.stack([margin / (abs(left) + abs(right)), margin]).reshape(2, -1)
    return np.nan_to_num(both, nan=np.inf).min(1)
