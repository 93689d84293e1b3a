"""How well a run has seen each entry of a derivative, and whether that amounts to a check."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from derivjax.check.caching import cached_property
from derivjax.check.compare.comparator import Comparator
from derivjax.check.compare.results import Compared
from derivjax.check.compare.tolerance import last_digits
from derivjax.check.jaxpr.primitives import EPS, rounding_of
from derivjax.check.problem.space import Point
from derivjax.check.reasons import Caveat, Reason
from derivjax.check.references.estimate import NODES, roughness

COARSEST = 1e-2  # an entry is seen if a relative error of this size would show; in narrow types, a larger one


class Resolution(NamedTuple):
    """The summary of a run's coverage."""

    value: float = np.inf  # the relative error that would have shown in every entry that was seen
    sharpest: float = np.inf  # the same in float64 alone
    entries: int = 0
    is_zero: bool = False  # whether the derivative is zero at every point, so that these two are absolute
    hidden: int = 0  # entries that are not zero, yet too small to see
    hidden_in_own_types: int = 0  # entries that were seen in float64 alone
    misses_the_example: bool = False  # whether nothing was seen around the example
    doubt: Caveat | None = None  # why agreement is not a pass


class Coverage:
    """It is given only comparisons whose tolerances are close to those that would have decided a failure."""

    def __init__(self, comparator: Comparator, rtol: float) -> None:
        problem = comparator.problem
        self._problem, self._comparator, self._limit = problem, comparator, max(COARSEST, 30 * rtol)
        self._scale = comparator.profile.scale  # measured now, while no point's arrays take up memory
        steps = problem.f.program.steps if problem.f.program else ()
        self.eps = max([problem.f.eps, *(rounding_of(step.eqn) for step in steps)])
        self._dtype = np.float32 if problem.is_huge else np.float64
        self._relative = self._filled(np.inf)  # the least tolerance of each entry, over its size
        self._narrow: np.ndarray | None = None  # the same in the example's own types, if float64 is tried too
        self._absolute = self._filled(np.inf)  # the least tolerance at an ordinary point, as an effect on f
        self._largest = self._filled(0)  # the largest claim at an ordinary point, as an effect on f
        self._was_nonzero = np.zeros(problem.kind.shape, bool)
        self._stored: Any = None  # for each entry of a sparse matrix, its largest effect over the tolerance
        self._points: list[Point] = []  # the first and the latest
        self._sees_the_example = False

    def _filled(self, value: float) -> np.ndarray:
        return np.full(self._problem.kind.shape, value, self._dtype)

    def add(self, result: Compared, comparator: Comparator) -> None:
        problem, point = self._problem, result.point
        size = abs(result.claim.value).astype(self._dtype, copy=False)
        tolerance = (point.gain * last_digits(result.eps) * self._scale).astype(self._dtype, copy=False)
        np.maximum(tolerance, result.tolerance, out=tolerance)
        if point.narrow and problem.mode.wide:
            if problem.arguments.varied_eps > EPS:
                if self._narrow is None:
                    self._narrow = self._filled(np.inf)
                np.fmin(self._narrow, tolerance / size, out=self._narrow)
            return
        if problem.claim.matrix and problem.kind.probed:
            self._add_stored_entries(point, tolerance)
        self.eps, self._comparator = max(self.eps, result.eps), comparator
        if not problem.is_huge:
            self._points = [*self._points[:1], point]
        np.fmin(self._relative, tolerance / size, out=self._relative)
        self._was_nonzero |= size > 0
        if result.entrywise:
            self._was_nonzero |= result.entrywise.reading.estimate.value != 0
        if point.kind in ("example", "near"):
            self._sees_the_example |= bool((result.tolerance <= self._coarsest(self.eps) * size).any())
        if point.ordinary:
            if problem.kind.columns:
                lengths = problem.space.sizes(point.x)
            else:
                lengths = 1
            np.fmin(self._absolute, np.multiply(tolerance, lengths, out=tolerance), out=self._absolute)
            np.fmax(self._largest, np.multiply(size, lengths, out=size), out=self._largest)

    def _add_stored_entries(self, point: Point, tolerance: np.ndarray) -> None:
        """An error in an entry of a sparse matrix shows in the product, times the probe's entry in that column."""
        matrix = self._problem.matrix_at(point.x)
        if scipy.sparse.issparse(matrix):
            by_row, by_column = (scipy.sparse.diags_array(a) for a in (1 / tolerance.ravel(), abs(point.probe)))
            sharpness = by_row @ abs(scipy.sparse.csr_array(matrix)) @ by_column
            if self._stored is None:
                self._stored = sharpness
            else:
                self._stored = self._stored.maximum(sharpness)

    def _coarsest(self, eps: float) -> float:
        return max(self._limit, eps**0.2)

    @property
    def seen(self) -> np.ndarray:
        return self._relative <= self._coarsest(self.eps)

    @cached_property
    def _nonzero_above_noise(self) -> np.ndarray:
        derivative, space = self._comparator.exact or self._comparator.claim, self._problem.space
        found = np.zeros(self._problem.kind.shape, bool)
        for point in self._points:
            move = max(1e-6, 4 * self.eps) * space.direction(space.step_scale(point.x), point.rng())
            values = np.array([derivative(point._replace(x=point.x + t * move)) for t in NODES])
            # The last rounding of a sum of larger terms may be the same at every node, and then shows no roughness.
            constant_rounding = np.where(np.ptp(values, axis=0) == 0, self.eps * abs(values[0]).max(), 0)
            found |= abs(values[0]) > 100 * (roughness(values) + constant_rounding)
        return found

    @property
    def hidden(self) -> np.ndarray:
        """The entries that are not zero, yet too small to see."""
        candidates = ~self.seen & self._was_nonzero
        if self._problem.is_huge or not candidates.any():
            return candidates
        return candidates & self._nonzero_above_noise

    @property
    def wanted(self) -> np.ndarray:
        """The entries that a closer look at another point could help."""
        return self.hidden | np.isinf(self._absolute)

    @cached_property
    def _underflows(self) -> bool:
        exact, hand = self._comparator.exact, self._problem.hand
        for point in self._points:
            if "underflow" in hand.flags(point, hand(point)) or (exact and "underflow" in exact.flags(point)):
                return True
        return False

    @property
    def _is_all_tiny(self) -> bool:
        return not self.seen.any() and bool((self._absolute <= self.eps**0.5).all())

    @property
    def is_zero(self) -> bool:
        """Whether the derivative is truly zero at every point, so that no error in it is relative to anything."""
        return self._is_all_tiny and not self.hidden.any() and not self._underflows

    def doubt(self) -> Caveat | None:
        """Why agreement at these points is not a pass."""
        if self.is_zero:
            return None
        if self._is_all_tiny:
            return Caveat(Reason.UNDERFLOW)
        if not self.seen.any():
            return Caveat(Reason.NOISE, {"resolution": min(self._sharpest(), 1)})
        largest = max(np.max(self._largest, where=self.seen, initial=0), self.eps**0.5)
        unmeasured = int((self._absolute > 10 * self._coarsest(self.eps) * largest).sum())
        if not unmeasured:
            return None
        if self._problem.kind.one_at_a_time:
            reason = Reason.COSTLY_ENTRIES
        else:
            reason = Reason.NOISY_ENTRIES
        return Caveat(reason, {"count": unmeasured, "total": self._absolute.size})

    def _sharpest(self) -> float:
        """The resolution in the widest type: that of the worst entry among those seen."""
        if self.seen.any():
            return float(np.max(self._relative, where=self.seen, initial=0))
        if self.is_zero:
            return max(float(self._absolute.max()), self.eps)
        return float(self._relative.min())

    def summary(self, *, has_failed: bool) -> Resolution:
        """What was left out is beside the point for a claim that `has_failed`, and costs calls to learn."""
        sharpest, seen = self._sharpest(), self.seen
        resolution = Resolution(sharpest, sharpest, seen.size)
        if self._narrow is not None and seen.any():
            seen_narrow = seen & (self._narrow <= self._coarsest(self._problem.arguments.eps))
            if seen_narrow.any():
                narrow = self._narrow[seen_narrow].max()
            else:
                narrow = min(self._narrow.min(), 1)
            hidden = int((seen & ~seen_narrow).sum())
            resolution = resolution._replace(value=max(sharpest, float(narrow)), hidden_in_own_types=hidden)
        if has_failed:
            return resolution
        if seen.any():
            resolution = resolution._replace(
                hidden=int(self.hidden.sum()), misses_the_example=not self._sees_the_example
            )
        if seen.any() and self._stored is not None:
            resolution = self._of_stored_entries(resolution)
        return resolution._replace(is_zero=self.is_zero, doubt=self.doubt())

    def _of_stored_entries(self, of_products: Resolution) -> Resolution:
        relative = 1 / self._stored.data[self._stored.data > 0]
        seen = relative <= self._coarsest(self.eps)
        sharpest = float(np.max(relative, where=seen, initial=of_products.sharpest))
        value, hidden = max(of_products.value, sharpest), int((~seen).sum())
        return of_products._replace(value=value, sharpest=sharpest, entries=len(relative), hidden=hidden)
