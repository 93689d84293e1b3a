"""What the points of one claim, at one call, have shown."""

import collections
from collections.abc import Iterator

import numpy as np

from derivjax.check.compare.comparator import Comparator
from derivjax.check.compare.results import Compared, LeftOut, PointResult
from derivjax.check.engine.coverage import Coverage, Resolution
from derivjax.check.engine.discrepancy import Discrepancy
from derivjax.check.engine.properties.matches_reference import MatchesReference
from derivjax.check.engine.spec import Options
from derivjax.check.problem.call import Variation
from derivjax.check.problem.space import Point
from derivjax.check.reasons import Reason
from derivjax.check.sampling.branches import Branches

ENOUGH_POINTS = 3  # that must agree for a pass


class Record:
    def __init__(self, matches: MatchesReference, variation: Variation) -> None:
        self.matches, self.variation = matches, variation
        self.problem, self.sampler = matches.problem, matches.sampler
        self.results: list[PointResult] = []
        self.failures: list[PointResult] = []
        self.tried = 0  # points
        self.judged = 0  # of those, the ones that were not left out
        self.agreed = 0  # of those, the ones that agree where f is smooth
        self.measured: collections.Counter[bool] = collections.Counter()  # ordinary points, by whether they were narrow
        self.error = 0.0  # the worst relative difference at an ordinary point, or at a failing one
        self.coverage: Coverage | None = None  # kept only for a claim that is sampled in full
        self.branches: Branches | None = None  # if thresholds were sought
        self.pending: Iterator[Point] = iter(())  # the points that have not been tried yet
        self.cut_short: Reason | None = None  # why some are pending, if the budget is why
        # These three are set by `close`.
        self.resolution = Resolution()
        self.discrepancy: Discrepancy | None = None
        self.refused: dict[str, np.ndarray] = {}

    @property
    def options(self) -> Options:
        return self.matches.options

    @property
    def comparator(self) -> Comparator:
        return self.matches.comparator

    @property
    def has_few_points(self) -> bool:
        return self.agreed < min(ENOUGH_POINTS, self.options.points or ENOUGH_POINTS)

    def add(self, result: PointResult) -> None:
        self.tried += 1
        if not isinstance(result, LeftOut):
            self.judged += 1
        if result.fails:
            self.failures.append(result)
        if isinstance(result, Compared):
            self._add_comparison(result)
        if self._is_worth_its_memory(result):
            self.results.append(result)

    def _add_comparison(self, result: Compared) -> None:
        point = result.point
        if not result.dispute and result.remark != "kink" and (point.generic or point.ordinary):
            self.agreed += 1
        if result.is_measured and point.ordinary:
            self.measured[point.narrow] += 1
        if self.coverage and self._shows_resolution(result):
            self.coverage.add(result, self.comparator)
        is_widest = not (point.narrow and self.problem.mode.wide)
        if result.fails or (point.ordinary and point.generic and is_widest):
            self.error = max(self.error, (result.dispute or result.comparisons[0]).relative_error)

    def _shows_resolution(self, result: Compared) -> bool:
        """A screen's tolerance is too small to report, unless a measured point has shown how much must be added to it.
        With millions of entries, there is no other."""
        if result.is_measured:
            return True
        point = result.point
        if result.dispute or not (point.generic and point.ordinary):
            return False
        is_calibrated = not result.entrywise and self.comparator.differences.noise_model is not None
        return self.problem.is_huge or (is_calibrated and not (point.narrow and self.problem.mode.wide))

    def _is_worth_its_memory(self, result: PointResult) -> bool:
        if not isinstance(result, Compared) or result.dispute or not self.problem.is_large:
            return True
        return not self.problem.is_huge and self.agreed <= ENOUGH_POINTS

    def close(self) -> None:
        """Takes the last measurements that a verdict needs, so that `decide` calls nothing."""
        self.refused = dict(self.sampler.refused)
        if self.coverage:
            self.resolution = self.coverage.summary(has_failed=bool(self.failures))
        if self.options.explain and any(isinstance(failure, Compared) for failure in self.failures):
            self.discrepancy = Discrepancy(self.comparator, self.results, self.sampler.rng, self.options.points)
