"""The second witness: the slope of a curve from its values, with an error bar that it measures itself.

A quartic is fitted to nine values. What it leaves unexplained, be that rounding, a solver's tolerance, a kink or too
long a step, sets the error bar. Several step lengths are tried, and each row takes the one with the smallest bar.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from derivjax.check.space import Point

_NODES = np.array([0, 0.237, -0.237, 0.519, -0.519, 0.781, -0.781, 1, -1])  # uneven, so that no period fits them
_POWERS = np.vander(_NODES, 5, increasing=True)
_FIT = np.linalg.pinv(_POWERS)
_LEFT_OVER = np.eye(9) - _POWERS @ _FIT
_STEPS = (1e-3, 1e-2, 1e-4, 1e-1, 1e-5, 0.5, 1e-6, 1e-7, 1e-9, 1e-11)
_SAFETY = 20  # standard errors, estimated on four degrees of freedom; a disagreement must also be repeated
_FINEST = 1e-7  # relative; a smooth bias, such as an inner solver's, leaves no roughness to measure


class Curve(NamedTuple):
    """The derivative of `mix @ at(t)` of the given order, at t = 0, is wanted. Steps are fractions of 1."""

    at: Callable[[float], np.ndarray]
    order: int = 1
    mix: np.ndarray | None = None


class Slope(NamedTuple):
    value: np.ndarray
    error: np.ndarray  # infinite where the witness abstains
    step: np.ndarray
    flat: np.ndarray  # whether the values did not move at all
    noise: np.ndarray  # in the values

    def refutes(self, expected: np.ndarray, allowance: np.ndarray) -> np.ndarray:
        return abs(self.value - expected) > self.error + allowance


class Differences:
    """Measures slopes of one function, and remembers which step length served it best."""

    def __init__(self, unit: float) -> None:
        self.unit = unit
        self.step = 1e-3 if unit < 1e-10 else 1e-1
        self._is_known = False  # whether any ordinary slope has been measured well
        self._searches = 5  # of every step length, that may be spent on a slope that is in no dispute
        self._grain = np.zeros(2)  # noise well above rounding that ordinary points have shown: absolute, relative

    def fit(self, curve: Curve, step: float, centre: np.ndarray, shift: float = 0.0) -> Slope:
        values = np.array([curve.at(shift + step * t) if t or shift else centre for t in _NODES])
        level, moved = abs(values).max(0), values - values[0]
        if curve.mix is not None:
            level, moved = abs(curve.mix) @ level, moved @ curve.mix.T
        noise = np.maximum(np.sqrt(((_LEFT_OVER @ moved) ** 2).sum(0) / 4), self.unit * level / 4)
        # Where a coarse function barely moves, it hides its coarseness.
        coarsest = max(self._grain * [1, abs(centre).max()]) if len(noise) == 1 else self._grain[1] * level
        weights = _FIT[curve.order] * math.factorial(curve.order) / step**curve.order
        value = weights @ moved
        error = (
            np.maximum(_SAFETY * np.linalg.norm(weights) * np.maximum(noise, coarsest / 4), _FINEST * abs(value))
            + 1e-290
        )
        usable = np.isfinite(value + error)
        value, error = np.where(usable, value, 0), np.where(usable, error, np.inf)
        return Slope(value, error, np.full(value.shape, step), ~moved.any(0), noise)

    def _best(self, fits: list[Slope]) -> Slope:
        """Row by row, the fit with the smallest error."""
        every = Slope(*map(np.array, zip(*fits)))
        # Until the function's grain is known, values that only move at longer steps may be a staircase.
        doubtful = every.flat & (~every.flat & np.isfinite(every.error)).any(0) & (not self._is_known)
        chosen = np.where(doubtful, np.inf, every.error).argmin(0)
        return Slope(*(np.take_along_axis(field, chosen[None], 0)[0] for field in every))

    def measure(self, curve: Curve, *, most: int = 3) -> Slope:
        """The slope, with no claim in mind."""
        return self._climb(curve, curve.at(0), lambda best, tried: tried >= most or _is_precise(best))[0]

    def _climb(self, curve: Curve, centre: np.ndarray, done: Callable[[Slope, int], bool]) -> tuple[Slope, list[Slope]]:
        fits: list[Slope] = []
        for step in sorted(_STEPS, key=lambda step: round(abs(math.log(step / self.step)), 3)):
            if step > 8 * self.unit:
                fits.append(self.fit(curve, step, centre))
                if done(self._best(fits), len(fits)):
                    break
        return self._best(fits), fits

    def test(self, curve: Curve, expected: np.ndarray, allowance: np.ndarray, point: Point, *, hasty: bool) -> Slope:
        """The slope, measured until it clearly bears out `expected` or has been given every chance to.

        `hasty` is for when the verdict no longer hangs on it. Only curves through ordinary points are learned from.
        """
        centre, ordinary = curve.at(0), point.ordinary
        first = ordinary and self._searches > 3  # learn whether the function has a grain or a ripple

        def done(best: Slope, tried: int) -> bool:
            if best.refutes(expected, allowance).any():
                return hasty and (tried >= 3 or (_is_precise(best) and not best.flat.any()))
            if point.generic and tried < 6 and (best.error > 1e-2 * abs(expected) + allowance).all():
                return False  # every step so far may have crossed a kink nearby
            rough = ordinary and self._searches > 0 and ((best.error > 1e-4 * abs(expected)) & ~best.flat).any()
            return (_is_precise(best) and (tried >= 3 or not first)) or (tried >= 3 and not rough and not first)

        best, fits = self._climb(curve, centre, done)
        self._searches -= first or (ordinary and len(fits) > 3)
        for _ in range(0 if hasty else 4):
            refuted = best.refutes(expected, allowance)
            row = int(np.argmax(np.where(refuted, abs(best.value - expected) / best.error, 0)))
            if not refuted.any() or self._stands(curve, centre, best, fits, row, expected[row], allowance[row]):
                break
        else:
            best.error[best.refutes(expected, allowance) & (not hasty)] = np.inf
        if ordinary and (best.error < 1e-2 * abs(best.value)).any():
            self._learn(best, fits, abs(centre).max() + 1e-300)
        return best

    def within_smooth(
        self,
        curve: Curve,
        slope: Slope,
        claimed: Callable[[float], np.ndarray],
        expected: np.ndarray,
        allowance: np.ndarray,
    ) -> Slope:
        """`slope`, with each row that refutes measured again at a step over which the `claimed` slope is smooth.

        A longer step averages away a ripple or a narrow feature. If that is lost in the rounding of the values, it
        leaves no roughness in them either, and only the claim tells of it.
        """
        refuted = slope.refutes(expected, allowance)
        for first in np.unique(slope.step[refuted]):
            rows, gap, step = refuted & (slope.step == first), abs(slope.value - expected), first
            while step > 8 * self.unit:
                roughness = abs(_LEFT_OVER @ np.array([claimed(step * t) for t in _NODES])).max(0)
                if not (roughness > gap / 5)[rows].any():
                    break
                step /= 10
            if step < first:
                again = self.fit(curve, step, curve.at(0))
                lost = again.flat & (not self._is_known)
                slope.error[rows & (lost | ~again.refutes(expected, allowance))] = np.inf
        return slope

    def _learn(self, best: Slope, fits: list[Slope], level: float) -> None:
        row = np.argmax(abs(best.value) / best.error)
        self.step, noise = float(best.step[row]), best.noise[row]
        # Truncation changes by orders of magnitude from one step length to the next; a grain does not.
        # Nor does a narrow feature, so the short steps that would resolve one must have been tried.
        plateau = sum(0.2 < fit.noise[row] / noise < 5 for fit in fits) > 1
        searched = _is_precise(best) or min(fit.step[row] for fit in fits) <= max(1e-9, 100 * self.unit)
        if noise > 1e3 * self.unit * level and plateau and searched:
            self._grain = np.maximum(self._grain, [noise, noise / level])
        self._is_known |= bool(self._grain.any()) or noise < 1e3 * self.unit * level

    def _stands(
        self,
        curve: Curve,
        centre: np.ndarray,
        best: Slope,
        fits: list[Slope],
        row: int,
        expected: float,
        allowance: float,
    ) -> bool:
        """Whether one row's disagreement survives a second look. If not, `best` is corrected."""
        again = self.fit(curve, 0.71 * best.step[row], centre)
        best.error[:] = np.where(
            best.step == best.step[row], np.maximum(best.error, again.error) + abs(again.value - best.value), best.error
        )
        value, error = best.value[row], best.error[row]
        if abs(value - expected) <= error + allowance:
            return False
        # The slope may truly depend on the scale. A staircase, such as a solver's output, has at long steps the slope
        # that is meant; a fine ripple has it at short ones. Only a ripple's slope changes from place to place.
        for rival in sorted(fits, key=lambda fit: fit.error[row]):
            gap, bar = abs(rival.value[row] - value), rival.error[row]
            if abs(rival.value[row] - expected) > bar + allowance or gap < 10 * (bar + error) or rival.flat[row]:
                continue
            short, long = sorted((rival, best), key=lambda fit: fit.step[row])
            shifts = min(long.step[row], 3e3 * short.step[row]) * np.array([0.37, -0.61, 0.83])
            elsewhere = [self.fit(curve, short.step[row], centre, shift) for shift in shifts]
            ripples = any(abs(fit.value[row] - short.value[row]) > gap / 5 + fit.error[row] for fit in elsewhere)
            if ripples and long is rival:
                return True
            abstains = not ripples and short is rival
            for field, rivals in zip(best, rival):
                field[row] = rivals[row]
            best.error[row] = np.inf if abstains else bar
            return False
        return True


def _is_precise(slope: Slope) -> bool:
    return bool(((slope.error <= 2 * _FINEST * abs(slope.value)) | (slope.flat & (slope.step >= 1e-3))).all())
