"""The finite-difference reference: a whole claim is tested in a number of directions that does not grow with it.

There are three readings along a direction, in order of cost: `central` takes 2 calls, `fitted` 8 or more, and
`measured` some dozens. Only a `measured` reading can fail a claim.
"""

import copy
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from derivjax.check.caching import cached_property
from derivjax.check.jaxpr.primitives import EPS
from derivjax.check.problem.kinds import Curve
from derivjax.check.problem.problem import Problem
from derivjax.check.problem.space import Point
from derivjax.check.references.differences import error_per_noise, slope
from derivjax.check.references.estimate import (
    APPROXIMATION,
    FAR_OUT,
    NODES,
    STANDARD_ERRORS,
    Estimate,
    Field,
    NoiseModel,
    Reading,
    roughness,
)

_BAND = 1e3  # entries move together if their effects on f are within this factor, so that none hides another
_MOST_BANDS = 5
_NOISE_STEPS = (1e-5, 1e-3)  # so short that f's curvature leaves no trace in a quartic's residual
_ROUGH = 1e-5  # the relative error that will do for a column in a diagnosis
_TINY_STEP = 1e-12
_ROUNDINGS = 100  # noise within this many epsilons of a value is only rounding
_LONGEST_CENTRAL_STEP = 3e-2
_DEVIATIONS = 5  # of the noise in a value, in the error bar of a central difference
_FEW_ROWS = 3  # each row of a Hessian has its own cost; with more, a random mix of them is tested
_ALL_ROWS = 12  # the same, when a diagnosis asks for a column
_MEASURED_COLUMNS, _SCREENED_COLUMNS, _PREFERRED_COLUMNS = 3, 3, 48  # of a Hessian's diagonal, at one point


class _Noise(NamedTuple):
    """In the values of f at one point. It is 0 where there is only their last rounding."""

    absolute: np.ndarray | float  # in each
    relative: float  # in the typical one, over its size and that of its slope


class Differences:
    def __init__(self, problem: Problem, ordinary_point: Callable[[], Point | None]) -> None:
        self._f, self._kind, self._space = problem.f, problem.kind, problem.space
        self._ordinary_point = ordinary_point
        self.noise_model: NoiseModel | None = None  # from a `measured` reading, once there has been one
        self._latest_curve: tuple[Point, np.ndarray, Curve] | None = None
        self._latest_noise: tuple[Point, _Noise] | None = None
        self._signs: np.ndarray | None = None  # of each direction's entries, if they are not random

    def with_noise(self, noise_model: NoiseModel | None) -> "Differences":
        other = copy.copy(self)  # which keeps what has been measured
        other.noise_model = noise_model
        return other

    def uphill(self, gradient: np.ndarray) -> "Differences":
        """The same in directions that have the gradient's signs. A wrong factor then adds up over all entries, and
        shows through noise that would hide it in a random direction."""
        other = copy.copy(self)
        other._signs, other._latest_curve = np.where(gradient < 0, -1, 1), None
        return other

    def _reading(self, estimate: Estimate, curve: Curve, columns: np.ndarray, **more: Any) -> Reading:
        is_random = self._signs is None
        return Reading(estimate, "differences", curve.weights, curve.rows, columns, has_random_signs=is_random, **more)

    def bands(self, point: Point, claim: Estimate, preferred: np.ndarray | None, *, few: bool) -> list[np.ndarray]:
        """The sets of columns to move together. Where each must move alone, only some are tried: first those that are
        `preferred`, and no more than a `few` if each is costly."""
        if self._kind.columns:
            scale = self._space.step_scale(point.x)
        else:
            scale = np.ones(1)
        columns = np.flatnonzero(np.isfinite(claim.error).any(0) & (scale > 0))
        if self._kind.one_at_a_time:
            return list(self._some_columns(point, columns, preferred, few=few)[:, None])
        effects = abs(claim.value[:, columns]).max(0) * scale[columns]
        ranks = np.log(effects.max(initial=0) / effects) / np.log(_BAND)
        bands = np.fmin(ranks, _MOST_BANDS - 1).astype(int)
        return [columns[bands == band] for band in np.flatnonzero(np.bincount(bands))]

    def _some_columns(
        self, point: Point, columns: np.ndarray, preferred: np.ndarray | None, *, few: bool
    ) -> np.ndarray:
        columns, count = point.rng().permutation(columns), _SCREENED_COLUMNS
        if preferred is not None:
            columns = columns[np.argsort(~preferred[columns], kind="stable")]
            count = int(np.clip(preferred.sum(), _SCREENED_COLUMNS, _PREFERRED_COLUMNS))
        return columns[: _MEASURED_COLUMNS if few else count]

    def curve(self, point: Point, columns: np.ndarray, row: int | None = None, most_rows: int = _FEW_ROWS) -> Curve:
        """Along a random direction in these columns. Of a Hessian, only `row` is tested if one is given."""
        space, scale, rng = self._space, self._space.step_scale(point.x), point.rng()
        lengths = np.zeros(space.size)
        if self._kind.columns:
            lengths[columns] = scale[columns]

        def rows() -> np.ndarray:
            if row is not None:
                return space.along(scale * (np.arange(space.size) == row))[None]
            if space.size <= most_rows:
                return space.along(np.diag(scale))
            return space.direction(scale, rng)[None]

        direction = space.direction(lengths, rng)
        if self._signs is not None:
            direction = space.along(self._signs * abs(direction))
        return self._kind.curve(self._f, point, direction, rows)

    def central(self, point: Point, columns: np.ndarray, claim: np.ndarray, row: int | None = None) -> Reading:
        """One central difference, at the step h that balances rounding against truncation: (noise / slope)^(1/3).

        Its error bar holds the noise in f, and no truncation error. So it can agree with a claim, but not refute one.
        """
        curve, order = self.curve(point, columns, row, most_rows=0), self._kind.order
        model = self._model
        centre, size = curve.at(0.0), _size_along(curve, claim)
        if model.relative > _ROUNDINGS * self._f.eps:
            relative = model.relative
        else:
            relative = self._f.eps
        noise = relative * _magnitude(curve, centre, size) + 1e-300
        step = (np.hypot.reduce(noise) / np.hypot.reduce(size)) ** (1 / (order + 2))
        step = float(np.fmax(np.fmin(step, min(model.step, _LONGEST_CENTRAL_STEP)), 8 * self._f.eps))
        ahead, behind = curve.at(step) - centre, curve.at(-step) - centre
        if order == 1:
            value, error = (ahead - behind) / (2 * step), _DEVIATIONS * noise / step
        else:
            value, error = (ahead + behind) / step**2, 4 * _DEVIATIONS * noise / step**2
        if curve.mix is not None:
            value = curve.mix @ value
        margin = 2 * error_per_noise(model.step, order) * noise * max(1, model.relative / relative)
        return self._reading(Estimate(value, error), curve, columns, margin=margin)

    def _shared_curve(self, point: Point, columns: np.ndarray, row: int | None, most_rows: int) -> Curve:
        """A measured slope usually follows a fitted one, and needs the same values of f. So the latest are kept."""
        if self._kind.order != 1:
            return self.curve(point, columns, row, most_rows)
        if not (self._latest_curve and self._latest_curve[0] is point and self._latest_curve[1] is columns):
            curve = self.curve(point, columns)
            self._latest_curve = point, columns, curve._replace(at=functools.cache(curve.at))
        return self._latest_curve[2]

    def fitted(self, point: Point, columns: np.ndarray) -> Reading:
        """The slope of a fitted quartic, at a step that suits the point. Its error bar may be too small."""
        curve = self._shared_curve(point, columns, None, 0)
        noise = self._modelled_noise(curve)
        value, error, _ = slope(curve, self._kind.order, self._f.eps, noise, allows_for_stairs=False)
        return self._reading(Estimate(value, error), curve, columns, margin=error)

    def measured(self, point: Point, columns: np.ndarray, tested: Field, eps: float, row: int | None = None) -> Reading:
        """The slope along one direction, with its whole error bar.

        It is an average over the step. If the derivative being `tested` is not smooth over that step, through a ripple,
        a narrow feature or its own rounding to `eps`, then its value at the point may rightly differ by that much more.
        """
        curve, order = self._shared_curve(point, columns, row, _FEW_ROWS), self._kind.order
        moved = np.flatnonzero(curve.weights)  # the other columns need not be finite

        def along(derivative: np.ndarray) -> np.ndarray:
            slopes = derivative[:, moved] @ curve.weights[moved]
            return slopes if curve.rows is None else curve.rows @ slopes

        here = tested(point)
        expected = np.nan_to_num(abs(along(here)), posinf=0)
        value, error, steps = slope(
            curve, order, self._f.eps, self._noise(point, columns), expected, allows_for_stairs=True
        )
        for step in np.unique(steps[np.isfinite(error)]):
            times = max(step, 4 * eps) * NODES
            if not point.generic:  # a mistake made only at an exact zero or tie must not count as roughness
                times[0] = max(step, 4 * eps) * max(1e-4, eps**0.5)
            derivatives = (tested(point._replace(x=point.x + t * curve.move)) if t else here for t in times)
            slopes = np.array([along(derivative) for derivative in derivatives])
            error = np.where(steps == step, error + STANDARD_ERRORS * roughness(slopes), error)
        magnitude = _magnitude(curve, curve.at(0.0), _size_along(curve, here))
        model = _noise_model(error, steps, magnitude, order)
        if not point.ordinary:
            error = FAR_OUT * error
        return self._reading(Estimate(value, error), curve, columns, noise_model=model)

    @cached_property
    def _ordinary_noise(self) -> _Noise:
        point = self._ordinary_point()
        if point is None:
            return _Noise(0.0, 0.0)
        return self._measure_noise(point)

    @cached_property
    def _is_quantised(self) -> bool:
        """Whether f stands still over a tiny step, as it does if it works in float32 inside. Only then is its roughness
        sure to be noise: that of any other function may be a fine ripple, which a shorter step resolves."""
        point = self._ordinary_point() if self._f.eps == EPS else None
        if point is None:
            return False
        move = self._space.direction(self._space.step_scale(point.x), point.rng())
        return bool(np.mean(self._f(point.x + _TINY_STEP * move) == self._f(point.x)) > 0.9)

    @property
    def _model(self) -> NoiseModel:
        if self.noise_model:
            return self.noise_model
        return NoiseModel(self._ordinary_noise.relative if self._is_quantised else 0.0, _LONGEST_CENTRAL_STEP)

    def _modelled_noise(self, curve: Curve) -> np.ndarray | float:
        """Without it, a fit would go down to steps so short that a function in float32 does not move at all."""
        relative = self._model.relative
        if relative > _ROUNDINGS * self._f.eps and self._is_quantised:
            return relative * abs(curve.at(0.0))
        return 0.0

    def _noise(self, point: Point, columns: np.ndarray) -> np.ndarray | float:
        """The noise in f that a step could miss. A solver's output does not move at all if its inputs barely do, as
        when only some of them move, or all are tiny."""
        here = 0.0
        if len(columns) < self._kind.shape[1] or self._is_quantised:
            if self._latest_noise is None or self._latest_noise[0] is not point:
                self._latest_noise = point, self._measure_noise(point)
            here = self._latest_noise[1].absolute
        if point.ordinary:
            return here
        return np.maximum(here, self._ordinary_noise.absolute)

    def _measure_noise(self, point: Point) -> _Noise:
        """Moré and Wild's estimate, at the shorter of two steps over which the values move."""
        move = self._space.direction(self._space.step_scale(point.x), point.rng())
        values_at = lambda step: np.array([self._f(point.x + t * move if t else point.x) for t in step * NODES])
        step, longer = np.maximum(_NOISE_STEPS, 8 * self._f.eps)
        values = values_at(step)
        if len({value.tobytes() for value in values}) < len(NODES) / 2:
            step, values = longer, values_at(longer)
        noise = roughness(values)
        noise = np.where(np.isfinite(noise) & (noise > _ROUNDINGS * self._f.eps * abs(values[0])), noise, 0)
        magnitude = abs(values[0]) + abs(values[1] - values[2]) / (2 * step)
        return _Noise(noise, float(np.median(np.nan_to_num(noise / magnitude, posinf=0))))

    def column(self, point: Point, column: int) -> Estimate:
        """One column of the true derivative, by a fitted slope; unknown where it would cost too much."""
        rows = self._kind.shape[0]
        curve = self.curve(point, np.array([column]), most_rows=_ALL_ROWS)
        if curve.rows is not None and len(curve.rows) < rows:
            return Estimate(np.full(rows, np.nan), np.full(rows, np.inf))
        value, error, _ = slope(
            curve, self._kind.order, self._f.eps, self._modelled_noise(curve), allows_for_stairs=False, rtol=_ROUGH
        )
        length = np.full(rows, _length_before_projection(curve, column))
        if curve.rows is not None:
            length *= self._space.step_scale(point.x)
        return Estimate(value / length, (error + APPROXIMATION * abs(value)) / abs(length))

    def rough_columns(self, point: Point, columns: np.ndarray) -> Estimate:
        """Columns of a first derivative, by one central difference each. The second difference bounds the error."""
        step, centre = self._f.eps ** (1 / 3), self._f(point.x)
        values, errors = np.zeros((2, self._kind.shape[0], len(columns)))
        for i, column in enumerate(columns):
            curve = self.curve(point, np.array([column]))
            ahead, behind = curve.at(step) - centre, curve.at(-step) - centre
            rise, bend = ahead - behind, abs(ahead + behind) + self._f.eps * abs(centre)
            if curve.mix is not None:
                rise, bend = curve.mix @ rise, abs(curve.mix) @ bend
            length = 2 * step * _length_before_projection(curve, column)
            values[:, i] = rise / length
            errors[:, i] = (STANDARD_ERRORS * bend + APPROXIMATION * abs(rise)) / abs(length)
        return Estimate(values, errors)


def _length_before_projection(curve: Curve, column: int) -> float:
    """How far a curve along one column moved that column, before the move was projected on the domain."""
    return (curve.weights @ curve.weights) / curve.weights[column]


def _size_along(curve: Curve, derivative: np.ndarray) -> np.ndarray:
    """The size to expect of each slope of the curve: its terms have random signs, and add in quadrature."""
    size = np.hypot.reduce(np.nan_to_num(derivative * curve.weights, posinf=0, neginf=0, copy=False), axis=1, initial=0)
    if curve.rows is None:
        return size
    return np.hypot.reduce(curve.rows * size, axis=1, initial=0)


def _magnitude(curve: Curve, centre: np.ndarray, size: np.ndarray) -> np.ndarray:
    """What the noise in each of the curve's values is proportional to. Rounding f's inputs gives the second term."""
    if curve.mix is None:
        values = abs(centre)
    else:
        values = np.hypot.reduce(curve.mix * centre, axis=1, initial=0)
    return values + size


def _noise_model(error: np.ndarray, steps: np.ndarray, magnitude: np.ndarray, order: int) -> NoiseModel | None:
    """The noise that would give the typical row of a measured slope its error bar."""
    relative = error / error_per_noise(steps, order) / magnitude
    usable = np.flatnonzero(np.isfinite(relative))
    if not usable.size:
        return None
    row = usable[np.argsort(relative[usable])[(len(usable) - 1) // 2]]
    return NoiseModel(float(relative[row]), float(steps[row]))
