"""How a claim differs from the truth at the points where it has failed, entry by entry."""

from collections.abc import Sequence

import numpy as np

from derivjax.check.compare.comparator import Comparator
from derivjax.check.compare.results import Compared, PointResult
from derivjax.check.compare.tables import ALL_COLUMNS, Table, measure_tables


class Discrepancy:
    """`results` are the failures that have values, the most ordinary first. `tables` are of all the points that have
    one, and `wrong` are those that show the mistake: at generic points, if any do."""

    def __init__(
        self, comparator: Comparator, results: Sequence[PointResult], rng: np.random.Generator, points: int | None
    ) -> None:
        compared = [result for result in results if isinstance(result, Compared)]
        failures = [result for result in compared if result.fails]
        self.results = sorted(failures, key=lambda r: (not r.point.generic, not r.point.ordinary, r.point.narrow))
        failing = _tables_of(self.results)
        if not any(table.point.generic for table in failing):
            if comparator.problem.kind.shape[1] > ALL_COLUMNS:
                count = 2
            else:
                count = 3
            if points is not None:
                count = min(count, max(1, points // 3))
            directional = [result for result in self.results if result.remark != "kink" and not Table.of(result)]
            failing += measure_tables(comparator, directional[:count], rng)
        self.tables = _tables_of([result for result in compared if not result.fails]) + failing
        wrong = [table for table in failing if table.excess.max() > 1]
        self.wrong = [table for table in wrong if table.point.generic] or wrong
        self._ordinary = [table for table in wrong if table.point.ordinary]
        ordinary = [result.fails for result in compared if result.point.ordinary]
        # Whether it fails at a fair share of ordinary points, as it would for a wrong factor.
        self.is_widespread = 4 * sum(ordinary) >= len(ordinary)

    @property
    def first(self) -> Compared:
        """The failure that shows the mistake best."""
        if not self.wrong:
            return self.results[0]
        return next(result for result in self.results if result.point is self.wrong[0].point)

    def relative_errors(self) -> tuple[float, float]:
        """The usual and the largest relative error of the worst entry, at ordinary points if any fail. An entry that
        happens to be near zero at a point sets neither."""
        if not self.wrong:
            error = max(result.dispute.relative_error for result in self.results if result.dispute)
            return error, error
        claim, truth, tolerance = stacked(self._ordinary or self.wrong)
        differs = abs(claim - truth) > tolerance
        entries = differs.any(0)
        size = abs(truth[:, entries])
        gap = np.where(differs[:, entries], abs(claim[:, entries] - truth[:, entries]), np.nan)
        lower_middle = (np.isfinite(gap).sum(0) - 1) // 2
        usual = np.take_along_axis(np.sort(gap / size, axis=0), lower_middle[None], axis=0).max()
        largest = float(np.nanmax(gap / np.fmax(size, np.nanmedian(size, axis=0))))
        if not self._ordinary:  # the other points are no fair sample of the region where it is wrong
            return largest, largest
        return min(float(usual), largest), largest


def stacked(tables: Sequence[Table]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The claim, the truth and the tolerance, each with a first axis over the tables."""
    _, claims, truths, tolerances = zip(*tables)
    return np.array(claims), np.array(truths), np.array(tolerances)


def _tables_of(results: Sequence[Compared]) -> list[Table]:
    return [table for table in map(Table.of, results) if table]
