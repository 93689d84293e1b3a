"""The slope of a curve from its values, with an error bar that it measures itself.

A quartic is fitted to nine values. What it leaves unexplained, be that rounding, a solver's tolerance, a kink or too
long a step, sets the error bar. Steps get shorter until that no longer helps, and each row takes its best one.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from derivjax.check.problem.kinds import Curve
from derivjax.check.references.estimate import APPROXIMATION, NODES, STANDARD_ERRORS, polynomial_fit, roughness

Rows = np.ndarray | float  # a number for each row, or one for all
Wanted = Callable[[np.ndarray], np.ndarray]  # from slopes to the error that would be small enough

_STEPS = (0.3, 3e-2, 3e-3, 1e-4, 3e-6, 1e-7, 3e-9, 1e-10)
_FINEST_STEPS = (3e-12, 1e-13)  # for a feature that is narrow beside a large input, such as a time stamp
_FIRST = 3e-3  # about the best for a quartic in float64
_GROSS_NOISE = 1e-3  # relative to the values
_PLATEAU = 10  # estimates of one noise lie within this factor of each other
_FLOAT32_NOISE = 1e-6  # relative to the values
_ONLY_ROUNDING = 4  # noise within this many times the least possible is no reason to go on
# The offset for the local slope of a piecewise-constant f, as a fraction of the step. It rarely crosses a jump.
_NUDGE = 1e-3
_FINE_STAIRS = 1e-2  # stairs that blur a slope by less than this are noise; coarser ones may be what f means


class Slope(NamedTuple):
    value: np.ndarray
    error: np.ndarray  # infinite where it is unknown
    step: np.ndarray


class _Fit(NamedTuple):
    times: np.ndarray
    values: np.ndarray
    slope: np.ndarray
    noise: np.ndarray  # in the values; infinite if any of them is
    rounding: np.ndarray  # the least that the noise can be


@functools.cache
def _weights(order: int) -> np.ndarray:
    """Those that take the values at the nodes to the derivative of the nearest quartic."""
    return polynomial_fit(4)[0][order] * math.factorial(order)


def error_per_noise(step: Rows, order: int) -> Rows:
    """The error bar of a slope at this step, for each unit of noise in the values."""
    return STANDARD_ERRORS * math.hypot(*_weights(order)) / step**order


class _Ladder:
    """One curve, at each length of step."""

    def __init__(self, curve: Curve, order: int, eps: float, noise: Rows) -> None:
        self._curve, self._order, self._eps, self._noise = curve, order, eps, noise
        self._weights = _weights(order)
        self.steps = [step for step in (*_STEPS, *_FINEST_STEPS) if step > 8 * eps]
        self._at = functools.cache(curve.at)
        self._fits: dict[tuple[float, float], _Fit] = {}  # caching the method would keep them until a collection

    def fit(self, step: float, shift: float = 0.0) -> _Fit:
        if (step, shift) not in self._fits:
            self._fits[step, shift] = self._fit(step, shift)
        return self._fits[step, shift]

    def _mixed(self, values: np.ndarray) -> np.ndarray:
        if self._curve.mix is None:
            return values
        return values @ self._curve.mix.T

    def _fit(self, step: float, shift: float = 0.0) -> _Fit:
        times, found = step * (NODES + shift), []
        for t in times:
            has_left_the_domain = found and np.isnan(found[-1]).all()
            found.append(found[-1] if has_left_the_domain else self._at(t))
        values = np.array(found)
        rounding = np.maximum(self._eps / 4 * abs(values).max(0), self._noise) + 1e-300
        if self._curve.mix is not None:  # the roundings of different values add in quadrature
            rounding = np.hypot.reduce(self._curve.mix * rounding, axis=1, initial=0)
        moved = self._mixed(values - values[0])
        noise = np.maximum(roughness(moved), rounding)
        known = np.isfinite(noise)
        slope = np.where(known, self._weights @ moved / step**self._order, 0)
        return _Fit(times, values, slope, np.where(known, noise, np.inf), rounding)

    def _error(self, step: float | np.ndarray, noise: np.ndarray) -> np.ndarray:
        return error_per_noise(step, self._order) * noise

    def descend(self, wanted: Wanted) -> np.ndarray:
        """For each row, the first step that gives the error `wanted` of its slope, or leaves nothing but rounding."""
        shortest = np.zeros(1)
        for step in [step for step in self.steps if step <= _FIRST] or self.steps[-1:]:
            fit = self.fit(step)
            good = (self._error(step, fit.noise) <= wanted(fit.slope)) | (fit.noise <= _ONLY_ROUNDING * fit.rounding)
            good |= self._has_rounding_of_float32(step)
            if step <= _STEPS[-1]:
                good |= ~self._has_unresolved_feature(fit)
            shortest = np.where((shortest == 0) & (good | (step == self.steps[-1])), step, shortest)
            if shortest.all():
                break
        return shortest

    def _has_rounding_of_float32(self, step: float) -> np.ndarray | bool:
        """Whether the noise is the same at this step and at two longer ones, and as small as a hidden cast makes it.
        At still shorter steps, the inputs that are cast would not move, while the others would."""
        steps = [longer for longer in self.steps if step <= longer <= _FIRST][-3:]
        if len(steps) < 3:
            return False
        fits = [self.fit(longer) for longer in steps]
        noise, sizes = np.array([fit.noise for fit in fits]), abs(fits[-1].values).max(0)
        if self._curve.mix is not None:
            sizes = np.hypot.reduce(self._curve.mix * sizes, axis=1, initial=0)
        return (noise.max(0) <= _PLATEAU * noise.min(0)) & (noise.max(0) <= _FLOAT32_NOISE * sizes)

    def _has_unresolved_feature(self, fit: _Fit) -> np.ndarray:
        """Whether what the quartic misses is so large a part of the values that it cannot be noise."""
        sizes = abs(self._mixed(fit.values)).max(0)
        return np.isfinite(fit.noise) & (fit.noise > _GROSS_NOISE * sizes)

    def best(self, longest: float, shortest: np.ndarray, wanted: Wanted, least_noise: Rows = 0.0) -> Slope:
        """Row by row, the slope with the smallest error; but no step is longer than the error `wanted` needs, since
        it might cross a threshold of the hand derivative. Noise seen at one step is there at all longer ones too."""
        steps = np.array([[step] for step in self.steps[::-1] if shortest.min() <= step <= longest])
        fits = [self.fit(float(step)) for step in steps[:, 0]]
        noise, usable = np.array([fit.noise for fit in fits]), steps >= shortest
        pooled = np.maximum.accumulate(np.where(usable & np.isfinite(noise), noise, 0))
        errors = np.where(usable, self._error(steps, np.maximum(np.maximum(noise, pooled), least_noise)), np.inf)
        slopes = np.array([fit.slope for fit in fits])
        for longer in range(1, len(fits)):  # over a narrow feature, a long step gives a small slope and a small error
            contradiction = (abs(slopes[:longer] - slopes[longer]) - errors[:longer]).max(0)
            errors[longer] = np.maximum(errors[longer], contradiction)
        is_enough = errors <= wanted(slopes)
        chosen = np.where(is_enough.any(0), is_enough.argmax(0), errors.argmin(0)), np.arange(len(shortest))
        return Slope(slopes[chosen], errors[chosen], steps[chosen[0], 0])

    def stairs(self, short: float) -> np.ndarray:
        """The height of any stairs that lie just beyond a step; 0 where there are none.

        A solver's output, or a value that was rounded on the way, climbs by jumps that a short step falls between. So
        the next longer step is rough. But so it is beside a kink or on a ripple, where the short step is the right one.
        The two are told apart by the slopes at the longer step's nodes: only for stairs do they not show its roughness.
        """
        long, first = self.steps[self.steps.index(short) - 1], self.fit(short)
        fits = (self.fit(long, shift) for shift in (0.0, 1.0, -1.0))  # f may not be finite on both sides
        fit = next((fit for fit in fits if np.isfinite(fit.noise).all()), self.fit(long))
        bar = self._error(long, fit.noise)
        precise = np.maximum(APPROXIMATION * abs(first.slope), self._error(short, first.noise))
        matters = np.isfinite(bar) & ((bar > precise) | (abs(fit.slope - first.slope) > bar))
        if not matters.any():
            return np.zeros(len(bar))
        nudge = max(_NUDGE * short, 8 * self._eps)
        rises = roughness(self._mixed(np.array([self._at(t + nudge) for t in fit.times]) - fit.values), degree=3)
        # Smooth or kinked, the slopes are about ten times as rough as the values. A nudge may also meet a stair.
        unexplained, jumped = rises * long / nudge < fit.noise / 3, rises > fit.noise / 30
        return np.where(matters & (unexplained | jumped), fit.noise, 0)


def slope(
    curve: Curve,
    order: int,
    eps: float,
    noise: Rows = 0.0,
    size: Rows = 0.0,
    *,
    allows_for_stairs: bool,
    rtol: float = APPROXIMATION,
) -> Slope:
    """The curve's derivative at 0, for values that are rounded to `eps` and have at least this `noise`.

    No step is tried once the error is within `rtol` of the slope, or of the `size` expected of it. Unless it
    `allows_for_stairs`, its error bar may be too small.
    """
    ladder = _Ladder(curve, order, eps, noise)
    wanted = lambda slope: rtol * np.maximum(abs(slope), size)
    shortest = ladder.descend(wanted)
    found = ladder.best(max(_FIRST, shortest.max()), shortest, wanted)
    for longer in (step for step in ladder.steps[::-1] if step > _FIRST):
        is_flat = (found.value == 0) & (not allows_for_stairs)
        if not (is_flat | (found.error <= wanted(found.value))).all():
            found = ladder.best(longer, shortest, wanted)
    if not allows_for_stairs:
        return found
    stairs = np.zeros(len(shortest))
    for step in np.unique(found.step[(found.step < ladder.steps[0]) & np.isfinite(found.error)]):
        stairs = np.where(found.step == step, ladder.stairs(float(step)), stairs)
    if not stairs.any():
        return found
    value, error, step = ladder.best(ladder.steps[0], shortest, wanted, stairs)
    either = (stairs > 0) & (error > _FINE_STAIRS * abs(value))
    return Slope(value, np.where(either, error + abs(value - found.value), error), step)
