"""The comparison of two values that have error bars, and the possible results for a claim at one point."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from derivjax.check.caching import cached_property
from derivjax.check.errors import Mismatch
from derivjax.check.problem.space import Point
from derivjax.check.reasons import Reason
from derivjax.check.references.estimate import Estimate, Reading

Entry = tuple[int, int]  # a row and a column of a claim


class Comparison(NamedTuple):
    """A reading beside the claim's own value for it. Entry by entry, the two agree, differ or are not `known`."""

    reading: Reading
    claimed: np.ndarray
    tolerance: np.ndarray
    excess: np.ndarray  # the gap over the tolerance; NaN where either is unknown

    @property
    def known(self) -> np.ndarray:
        return ~np.isnan(self.excess)

    @property
    def differs(self) -> bool:
        return bool((self.excess > 1).any())

    @property
    def worst(self) -> tuple[int, ...]:
        return index_of_largest(np.fmax(self.excess, 0))

    @property
    def relative_error(self) -> float:
        """The largest gap over the largest true value; 0 if they agree and the truth is within its own rounding."""
        true, known = self.reading.estimate.value, self.known
        gap = np.max(abs(self.claimed - true), where=known, initial=0)
        size = np.max(abs(true), where=known, initial=0)
        least_tolerance = np.min(self.tolerance, where=known, initial=np.inf)
        if gap > 0 and (self.differs or size > 10 * least_tolerance):
            return float(gap / max(size, gap))
        return 0.0


def index_of_largest(array: np.ndarray) -> tuple[int, ...]:
    return tuple(int(i) for i in np.unravel_index(np.argmax(array), array.shape))


def compare(claim: Estimate, reading: Reading) -> Comparison:
    """Two values differ if their error bars do not meet. No other code makes that decision."""
    ours, theirs = reading.of(claim), reading.estimate
    tolerance = ours.error + theirs.error
    excess = abs(ours.value - theirs.value)
    is_known = np.isfinite(excess) & np.isfinite(tolerance)
    excess /= tolerance
    excess[~is_known] = np.nan
    return Comparison(reading, ours.value, tolerance, excess)


@dataclass(frozen=True)
class Compared:
    """At least one reference knew something at this point."""

    point: Point
    claim: Estimate
    comparisons: list[Comparison]
    is_measured: bool  # whether the error bars have all their terms. A screen stops adding terms once the two agree
    eps: float
    remark: Literal["kink", "autodiff"] | None = None  # f has a kink here, or autodiff is wrong here

    @cached_property
    def dispute(self) -> Comparison | None:
        """A comparison that differs. One whose reading is certain is preferred."""
        differing = [comparison for comparison in self.comparisons if comparison.differs]
        return max(differing, key=lambda comparison: comparison.reading.certain, default=None)

    @property
    def fails(self) -> bool:
        return self.dispute is not None and self.dispute.reading.certain

    @property
    def entrywise(self) -> Comparison | None:
        """The comparison with a reference that gives every entry."""
        return next((c for c in self.comparisons if c.reading.source == "exact"), None)

    @cached_property
    def tolerance(self) -> np.ndarray:
        """For each entry, the least error in it alone that would have shown."""
        if len(self.comparisons) == 1 and self.entrywise and self.entrywise.known.all():
            return self.entrywise.tolerance
        least = np.full(self.claim.value.shape, np.inf)
        for comparison in self.comparisons:
            reading = comparison.reading
            if reading.source == "exact":
                np.minimum(least, comparison.tolerance, out=least, where=comparison.known)
            elif reading.source == "differences" and reading.weights is not None:
                bar = np.where(comparison.known, comparison.tolerance + reading.margin, np.inf)
                if reading.rows is not None:
                    bar = (bar[:, None] / abs(reading.rows)).min(0)
                columns = reading.columns
                least[:, columns] = np.fmin(least[:, columns], bar[:, None] / abs(reading.weights[columns]))
        return least


@dataclass(frozen=True)
class NotFinite:
    """The hand derivative raises or is not finite, and floating point is not the cause."""

    point: Point
    claim: np.ndarray
    raised: Exception | None
    fails = True


@dataclass(frozen=True)
class Misshapen:
    """The hand derivative has the wrong structure or shape."""

    point: Point
    mismatch: Mismatch
    fails = True


@dataclass(frozen=True)
class LeftOut:
    """The point is no evidence either way."""

    point: Point
    reason: Reason
    raised: Exception | None = None
    fails = False


PointResult = Compared | NotFinite | Misshapen | LeftOut
