"""The run loop: compare at each point that the samplers give, and keep count of what was seen."""

import collections
import itertools
from collections.abc import Iterator

import numpy as np

from derivjax.check.breakdown import lies_beyond_breakdown
from derivjax.check.compare import Comparator
from derivjax.check.coverage import Coverage
from derivjax.check.problem.problem import Problem
from derivjax.check.problem.space import Point
from derivjax.check.progress import progress
from derivjax.check.references.exact import Exact
from derivjax.check.results import Compared, Comparison, LeftOut, Misshapen, PointResult
from derivjax.check.sampling import scan
from derivjax.check.sampling.branches import Branches
from derivjax.check.sampling.values import Sampler

_ENOUGH = 3  # ordinary points: so many get whole error bars in each type, and so many must agree for a pass
_FOR_A_DIAGNOSIS = 12  # failing points; a large problem has a third as many


class CheckRun:
    """With `explain` false, it stops at the first failure."""

    def __init__(
        self, problem: Problem, exact: Exact | None, *, most: int | None, rtol: float, seed: int, explain: bool
    ) -> None:
        self.problem, self.most, self.rtol = problem, most, rtol
        self.sampler = Sampler(problem, seed)
        self.comparator = Comparator.of(self.sampler, exact, rtol)
        self.coverage, self.branches = Coverage(self.comparator, rtol), Branches(self.sampler)
        self.results: list[PointResult] = []
        self.failures: list[PointResult] = []
        self.judged = self.agreed = self._tried = 0
        self.error = 0.0
        self._measured: collections.Counter[bool] = collections.Counter()  # by whether the point was narrow
        enough = 1 if not explain else _FOR_A_DIAGNOSIS // 3 if problem.is_large else _FOR_A_DIAGNOSIS
        with progress(f"Checking {problem.claim.hand_name}") as tick:
            for point in itertools.islice(self._points(), most):
                self._record(self._compare(point))
                tick()
                if len(self.failures) == enough or isinstance(self.results[-1], Misshapen):
                    break
        self.refused, self.is_cut_short = dict(self.sampler.refused), self._tried == most

    def _points(self) -> Iterator[Point]:
        yield from self.sampler.points()
        generic = [result.point.x for result in self.results if result.point.generic]
        if any(result.point.ordinary for result in self.failures) or not generic:
            return
        yield from self.branches.points(generic)
        yield from scan.points(self.sampler, self.comparator.claim, generic[0])
        # An entry that drowns in the rounding of f may show where the other inputs are zero.
        for column in np.flatnonzero(self.coverage.hidden.any(0))[: 4 * bool(self.problem.kind.columns)]:
            alone = self.sampler.near(0.3) * (np.arange(self.problem.space.size) == column)
            yield from (point._replace(kind="alone") for point in [self.sampler.inside(alone, "special")] if point)

    def _compare(self, point: Point) -> PointResult:
        self.problem.confirm(point)
        is_selective = self.problem.kind.one_at_a_time and self._measured
        first = np.asarray(self.coverage.wanted.any(0)) if is_selective else None
        result = self.comparator.compare_at(point, careful=self._deserves_care(point), first=first)
        if not (isinstance(result, Compared) and result.fails) or self.failures:  # one sure failure settles the verdict
            return result
        return LeftOut(point, "overflow") if lies_beyond_breakdown(self.comparator, result, self.most) else result

    def _deserves_care(self, point: Point) -> bool:
        """Whether to measure whole error bars where the two agree anyway, so as to learn the resolution."""
        if not point.generic:
            return point.kind == "alone" or (point.kind == "example" and (self.most or np.inf) <= _ENOUGH)
        if point.ordinary and self._measured[point.narrow] < _ENOUGH:
            return True
        if self.failures or not self.coverage.seen.any():
            return not self.failures and not self.coverage.is_zero
        return point.ordinary and bool(self.coverage.wanted.any())

    def _record(self, result: PointResult) -> None:
        point, self._tried = result.point, self._tried + 1
        self.judged += not isinstance(result, LeftOut)
        self.failures += [result] * result.fails
        if isinstance(result, Compared):
            self.agreed += not result.dispute and result.remark != "kink" and (point.generic or point.ordinary)
            if result.careful:
                self._measured[point.narrow] += point.ordinary
                self.coverage.record(result)
            is_sharpest = not (point.narrow and self.problem.mode.wide)
            if result.fails or (point.ordinary and point.generic and is_sharpest):
                self.error = max(self.error, _relative_error(result.dispute or result.comparisons[0]))
            if self.problem.is_large and not result.dispute and self.agreed > _ENOUGH:
                return  # its arrays are not worth their memory
        self.results.append(result)

    @property
    def has_few_points(self) -> bool:
        return self.agreed < min(_ENOUGH, self.most or _ENOUGH)


def _relative_error(comparison: Comparison) -> float:
    true, known = comparison.reading.estimate.value, comparison.known
    gap, size = (np.max(abs(a), where=known, initial=0) for a in (comparison.claimed - true, true))
    # Where the truth is no larger than its own rounding, a ratio says nothing.
    is_telling = comparison.differs or size > 10 * np.min(comparison.tolerance, where=known, initial=np.inf)
    return float(gap / max(size, gap)) if gap > 0 and is_telling else 0.0
