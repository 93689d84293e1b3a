"""How far apart two right answers can be. It is measured, for each entry and at each point."""

import contextlib
import functools
from collections.abc import Callable

import numpy as np

from derivjax.check.arguments import EPS, unit_of
from derivjax.check.points import Sampler
from derivjax.check.space import Point
from derivjax.check.strain import strain
from derivjax.check.subject import Reference

Side = Callable[[Point], np.ndarray]

_LIBRARIES = 4096 * EPS  # relative; two libraries' special functions and solvers differ by more than one rounding
_FAR_OUT = 1e-7  # relative; shortcuts such as softplus(z) = z for z > 20 are not mistakes


def safety(unit: float) -> int:
    """Tolerance over measured noise. Half precision has no digits to spare, and its sums are taken in float32."""
    return 16 if unit < 1e-4 else 4


class Rounding:
    def __init__(self, sampler: Sampler, reference: Reference | None, truth: Side, rtol: float) -> None:
        """`truth` is the best guide to the derivative's sizes: autodiff if there is any."""
        self.sampler, self.subject, self.form, self.rng = sampler, sampler.subject, sampler.subject.form, sampler.rng
        self.reference, self.truth, self.rtol = reference, truth, rtol
        # Terms may cancel that neither side shows, as in 1 - tanh(z)^2; they are about as large as the entry gets.
        scale = np.where(sampler.sizes < 1e-3, sampler.sizes, 1)
        sizes = [self._size(scale * self.rng.normal(size=scale.size)) for _ in range(3)]
        typical = np.median(sizes, axis=0)
        typical = np.where(np.any(sizes, axis=0), typical, np.median(typical[typical > 0]) if typical.any() else 0)
        self._at_unit_scale = self.typical = typical
        if reference:  # a steep function, such as exp(-E / RT), is far smaller where the user means it
            near = np.median([self._size(sampler.near(spread)) for spread in (0.3, 0.3, 0.03)], axis=0)
            self.typical = np.where(near > 0, np.minimum(typical, 1e3 * near), typical)
        self.hidden_unit = 0.0  # float32's, once the hand formula has shown rounding that its types do not

    def _size(self, x: np.ndarray) -> np.ndarray:
        point = self.sampler.inside(x, "unit")
        return np.nan_to_num(abs(self.truth(point)), posinf=0) if point else np.zeros(self.form.shape)

    @functools.cached_property
    def _unsaturated(self) -> np.ndarray:
        """Each entry's size at the origin, unless it has a pole there."""
        x = self.rng.normal(size=self.sampler.space.size)
        small, smaller = self._size(1e-6 * x), self._size(1e-9 * x)
        return np.where(smaller < 2 * small + 1e-300, small, 0)

    def floor(self, point: Point, value: np.ndarray, unit: float) -> np.ndarray:
        """The tolerance that needs no measuring."""
        size = np.nan_to_num(abs(value), posinf=0)
        relative = max(safety(unit) * unit / 2, _LIBRARIES if point.ordinary else _FAR_OUT)
        floor = relative * size + safety(unit) * unit / 2 * self.typical + (1e-290 if unit < 1e-7 else 1e-36)
        if self.rtol:  # an approximation's error does not vanish where an entry happens to
            floor += self.rtol * np.maximum(np.maximum(size, self.typical), np.median(size))
        return floor

    def is_gross(self, gap: np.ndarray, tolerance: np.ndarray) -> bool:
        """Whether a gap is too wide for any second look to forgive."""
        return bool((abs(gap) > 1e6 * tolerance + 1e-5 * self._at_unit_scale).any())

    def of_reference(self, point: Point, unit: float, samples: int, *, keep_decisions: bool = True) -> np.ndarray:
        """The tolerance for the rounding inside the first witness, were it done with this unit."""
        if self.reference is None:
            return self.roughness(point, self.truth, 3 * unit) * safety(unit)
        inputs = self.reference.inputs(point)
        try:
            (noise,) = self.reference.program.noise(inputs, unit, self.rng, samples, keep_decisions=keep_decisions)
        except TimeoutError:
            return np.full(self.form.shape, np.inf)
        noise = np.nan_to_num(noise.reshape(self.form.shape), nan=np.inf, posinf=np.inf)
        return safety(unit) * self.form.project(noise, bound=True)

    def second_look(self, point: Point, unit: float, samples: int) -> np.ndarray:
        """`of_reference`, also counting that rounding may put a value across a kink, or tie it with another.

        Where the point itself may be on a kink, that is measured a little way off, or any slope would pass there.
        """
        if point.generic:
            return self.of_reference(point, unit, samples, keep_decisions=False)
        space = self.sampler.space
        beside = point._replace(x=point.x + space.direction(min(1e4 * unit, 1e-2) * space.reach(point.x), self.rng))
        flips = self.of_reference(beside, unit, samples, keep_decisions=False)
        return self.of_reference(point, unit, samples) + np.where(flips < 1e-3 * self.typical.max(), flips, 0)

    def roughness(self, point: Point, side: Side, step: float) -> np.ndarray:
        """How much `side` jitters along a line that starts beside the point: what no cubic explains.

        Zeros stay zeros, and ties all break one way, so a jump at the point itself is not taken for noise.
        """
        space = self.sampler.space
        v = space.direction(np.minimum(abs(point.x), space.reach(point.x)), self.rng)
        start = min(1000, 1e-3 / step)  # far enough that rounding does not tie again what was tied
        along = lambda t: point._replace(x=point.x + t * step * v, probe=point.probe * (1 + t * step))
        values = np.array([side(along(start + t)) for t in range(1, 8)])
        return np.nan_to_num(abs(np.diff(values, 4, axis=0)).max(0) / 8, posinf=0)

    def is_too_fast(self, point: Point, hand: Side, claimed: np.ndarray) -> bool:
        """Whether the claim is of an oscillation that the shortest step would not resolve, and would take for noise."""
        return self.roughness(point, hand, 1e-10).max() > 1e-3 * abs(claimed).max() > 0

    def of_hand(self, point: Point, hand: Side, unit: float) -> np.ndarray:
        """The tolerance for the hand formula's own rounding, which may be unlike the reference's."""
        noise = self.roughness(point, hand, 3 * unit)
        if program := self.subject.hand.program:
            with contextlib.suppress(Exception):
                moved = self.subject.hand.assemble(program.noise([point.x, point.probe], unit, self.rng, 3))
                noise = np.fmax(noise, self.form.project(abs(moved), bound=True))
        return safety(unit) * (noise + self._flushed(point, unit))

    def _flushed(self, point: Point, unit: float) -> np.ndarray | float:
        """What a formula such as 1 - sigmoid(z) loses far out: at most its tiny terms, or a unit of full ones."""
        if self.reference is None:
            return 0 if point.kind in ("example", "near") else unit * self._unsaturated
        program, inputs = self.reference.program, self.reference.inputs(point)
        if "saturation" not in strain(program, inputs, unit):
            return 0
        (moved,) = program.noise(inputs, unit, self.rng, 4, flush=True)
        moved = self.form.project(moved.reshape(self.form.shape), bound=True)
        return np.fmin(moved, unit * np.maximum(self._unsaturated, self._at_unit_scale))

    def hidden(self, point: Point, hand: Side, claimed: np.ndarray, unit: float) -> np.ndarray:
        """The tolerance for coarser rounding than the types show, such as a cast inside a compiled library."""
        # Kinks and ripples are in the reference too, so they leave no mark on the difference.
        side = (lambda p: hand(p) - self.truth(p)) if self.reference or self.form.order == 0 else hand
        steps = [step for step in (1e-11, 1e-8, 2e-6) if step > 30 * unit]
        noise = np.max([0 * claimed, *(self.roughness(point, side, step) for step in steps)], axis=0)
        size = np.maximum(abs(claimed), self.typical)
        noise = np.where(noise < 1e-3 * size, noise, 0)
        if point.ordinary and (noise > 1e-9 * size).mean() > 0.3:
            self.hidden_unit = unit_of(np.float32)
        return safety(unit) * noise
