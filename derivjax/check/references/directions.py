"""The finite-difference reference: a whole claim is tested in a number of directions that does not grow with it."""

import functools
from collections.abc import Callable

import numpy as np

from derivjax.check.problem.kinds import Curve
from derivjax.check.problem.problem import Problem
from derivjax.check.problem.space import Point
from derivjax.check.references.differences import slope
from derivjax.check.references.estimate import (
    APPROXIMATION,
    FAR_OUT,
    NODES,
    STANDARD_ERRORS,
    Estimate,
    Reading,
    roughness,
)

_BAND = 1e3  # entries move together if their effects on f are within this factor, so that none hides another
_MOST_BANDS = 5
_NOISE_STEPS = (1e-5, 1e-3)  # so short that f's curvature leaves no trace in a quartic's residual
_FEW_ROWS = 6  # each row of a Hessian has its own cost; with more, a random mix of them is tested
_FEW_COLUMNS = 24  # of a Hessian's diagonal at one point, since each has its own cost


class Differences:
    def __init__(self, problem: Problem, usual: Point | None) -> None:
        """`usual` is an ordinary point."""
        self._usual = usual
        self._f, self._kind, self._space = problem.f, problem.kind, problem.space

    def groups(
        self, point: Point, claim: Estimate, *, careful: bool, first: np.ndarray | None = None
    ) -> list[np.ndarray]:
        """The sets of columns to move together. Where only a few can be tried, those marked in `first` are."""
        scale = self._space.step_scale(point.x) if self._kind.columns else np.ones(1)
        columns = np.flatnonzero(np.isfinite(claim.error).any(0) & (scale > 0))
        if self._kind.one_at_a_time:
            columns = point.rng().permutation(columns)
            columns = columns if first is None else columns[np.argsort(~first[columns], kind="stable")]
            return list(columns[: _FEW_COLUMNS if careful else 3, None])
        effects = abs(claim.value[:, columns]).max(0) * scale[columns]
        bands = np.fmin(np.log(effects.max(initial=0) / effects) / np.log(_BAND), _MOST_BANDS - 1).astype(int)
        return [columns[bands == band] for band in np.flatnonzero(np.bincount(bands))]

    def curve(self, point: Point, columns: np.ndarray, row: int | None = None, most_rows: int = _FEW_ROWS) -> Curve:
        """Along a random direction in these columns. Of a Hessian, only `row` is tested if one is given."""
        space, scale, rng = self._space, self._space.step_scale(point.x), point.rng()
        moved = np.zeros(space.size)
        moved[columns] = self._kind.columns is not None

        def rows() -> np.ndarray:
            if row is not None:
                return space.along(scale * (np.arange(space.size) == row))[None]
            return space.along(np.diag(scale)) if space.size <= most_rows else space.direction(scale, rng)[None]

        return self._kind.curve(self._f, point, space.direction(scale * moved, rng), rows)

    def _noise_at(self, point: Point) -> np.ndarray:
        """Moré and Wild's estimate: at the shorter of two steps over which the values move. 0 for mere rounding."""
        move = self._space.direction(self._space.step_scale(point.x), point.rng())
        line = lambda step: np.array([self._f(point.x + max(step, 8 * self._f.eps) * t * move) for t in NODES])
        if len(np.unique(values := line(_NOISE_STEPS[0]), axis=0)) < len(NODES) / 2:
            values = line(_NOISE_STEPS[1])
        noise = roughness(values)
        return np.where(np.isfinite(noise) & (noise > 100 * self._f.eps * abs(values[0])), noise, 0)

    @functools.cached_property
    def _usual_noise(self) -> np.ndarray | float:
        return self._noise_at(self._usual) if self._usual else 0.0

    def noise(self, point: Point, columns: np.ndarray) -> np.ndarray | float:
        """The noise in f that a step could miss. A solver's output does not move at all if its inputs barely do, as
        when only some of them move, or all are tiny."""
        here = self._noise_at(point) if len(columns) < self._kind.shape[1] else 0.0
        return here if point.ordinary else np.maximum(here, self._usual_noise)

    def glance(self, point: Point, columns: np.ndarray) -> Reading:
        """The slope along one direction, with an error bar that may be too small."""
        curve = self.curve(point, columns)
        value, error, _ = slope(curve, self._kind.order, self._f.eps, careful=False)
        return Reading(Estimate(value, error), "differences", curve.weights, curve.rows, columns)

    def read(
        self,
        point: Point,
        columns: np.ndarray,
        tested: Callable[[Point], np.ndarray],
        eps: float,
        row: int | None = None,
    ) -> Reading:
        """The slope along one direction, with its whole error bar.

        It is an average over the step. If the derivative being `tested` is not smooth over that step, through a ripple,
        a narrow feature or its own rounding to `eps`, then its value at the point may rightly differ by that much more.
        """
        curve = self.curve(point, columns, row)
        moved = np.flatnonzero(curve.weights)  # the other columns need not be finite
        slopes_at = lambda p: tested(p)[:, moved] @ curve.weights[moved]
        along = slopes_at if curve.rows is None else lambda p: curve.rows @ slopes_at(p)
        noise, size = self.noise(point, columns), np.nan_to_num(abs(along(point)), posinf=0)
        value, error, steps = slope(curve, self._kind.order, self._f.eps, noise, size, careful=True)
        for step in np.unique(steps[np.isfinite(error)]):
            # A mistake made only at an exact zero or tie must not count as roughness, so that node is moved off it.
            times = max(step, 4 * eps) * np.where(NODES == 0, 0 if point.generic else max(1e-4, eps**0.5), NODES)
            slopes = np.array([along(point._replace(x=point.x + t * curve.move)) for t in times])
            error = np.where(steps == step, error + STANDARD_ERRORS * roughness(slopes), error)
        return Reading(
            Estimate(value, error if point.ordinary else FAR_OUT * error),
            "differences",
            curve.weights,
            curve.rows,
            columns,
        )

    def column(self, point: Point, column: int) -> Estimate:
        """One column of the true derivative, at a glance; unknown where it would cost too much."""
        rows = self._kind.shape[0]
        curve = self.curve(point, np.array([column]), most_rows=2 * _FEW_ROWS)
        if curve.rows is not None and len(curve.rows) < rows:
            return Estimate(np.full(rows, np.nan), np.full(rows, np.inf))
        value, error, _ = slope(curve, self._kind.order, self._f.eps, careful=False)
        length = (curve.weights @ curve.weights) / curve.weights[column]  # as it was before its projection
        length = length * (np.ones(rows) if curve.rows is None else self._space.step_scale(point.x))
        return Estimate(value / length, (error + APPROXIMATION * abs(value)) / abs(length))

    def rough_columns(self, point: Point, columns: np.ndarray) -> Estimate:
        """Of a first derivative, by one central difference each. Its bend stands for its error, with much to spare."""
        step, centre, found = self._f.eps ** (1 / 3), self._f(point.x), []
        for column in columns:
            curve = self.curve(point, np.array([column]))
            ahead, behind = (curve.at(t) - centre for t in (step, -step))
            rise, bend = ahead - behind, abs(ahead + behind) + self._f.eps * abs(centre)
            rise, bend = (rise, bend) if curve.mix is None else (curve.mix @ rise, abs(curve.mix) @ bend)
            length = 2 * step * (curve.weights @ curve.weights) / curve.weights[column]
            found.append((rise / length, (STANDARD_ERRORS * bend + APPROXIMATION * abs(rise)) / abs(length)))
        return Estimate(*np.reshape(found, (len(columns), 2, self._kind.shape[0])).transpose(1, 2, 0))
