"""The claim beside the truth, entry by entry. For a black box that costs calls, so it is done only after a failure."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from derivjax.check.compare.comparator import Comparator
from derivjax.check.compare.results import Compared, Entry, compare, index_of_largest
from derivjax.check.compare.tolerance import beside_differences
from derivjax.check.problem.kinds import DerivativeKind
from derivjax.check.problem.space import Point

ALL_COLUMNS = 24  # with more, differences measure only a sample
_SAMPLED_LEAVES = _SAMPLED_COLUMNS = 8
# The slopes of the usual penalties, up to a constant, each with its formula in an array's name.
PENALTY_SLOPES = ((np.positive, " * {}"), (np.sign, " * sign({})"), (np.ones_like, ""))
_MOST_SEARCHES = 3  # for a wrong column, at one point


class Table(NamedTuple):
    """At one point. The truth is NaN where it is not known."""

    point: Point
    claim: np.ndarray
    truth: np.ndarray
    tolerance: np.ndarray

    @staticmethod
    def of(result: Compared) -> "Table | None":
        """The table that a result holds already, if any. Where differences agree, the claim is taken for the truth."""
        entrywise = result.entrywise
        if entrywise and (entrywise.differs or not result.dispute):
            return Table(result.point, entrywise.claimed, entrywise.reading.estimate.value, entrywise.tolerance)
        if not (entrywise or result.dispute or result.remark == "kink"):
            return Table(result.point, result.claim.value, result.claim.value, result.tolerance)
        return None

    @property
    def excess(self) -> np.ndarray:
        """Each entry's error over its tolerance; 0 where it is not known."""
        return np.nan_to_num(abs(self.claim - self.truth) / self.tolerance)

    @property
    def worst(self) -> Entry:
        """The wrong entry with the largest error."""
        row, column = index_of_largest(np.where(self.excess > 1, abs(self.claim - self.truth), 0))
        return row, column


def bisect_entries(entries: np.ndarray, is_in_first: Callable[[np.ndarray, np.ndarray], bool]) -> int:
    """A wrong entry among these, by halving. `is_in_first` is given the two halves, and says which to keep."""
    while len(entries) > 1:
        first, second = np.array_split(entries, 2)
        entries = first if is_in_first(first, second) else second
    return int(entries[0])


def measure_tables(comparator: Comparator, results: Sequence[Compared], rng: np.random.Generator) -> list[Table]:
    """For results that differ along a direction. Each table has a sample of columns, and a wrong one if it is found."""
    kind = comparator.problem.kind
    columns, tables = _sample_of_columns(kind, rng), []
    for result in results:
        table = Table(result.point, result.claim.value, np.full(kind.shape, np.nan), np.full(kind.shape, np.inf))
        for column in columns:
            _measure_column(comparator, result, table, column)
        for _ in range(_MOST_SEARCHES if table.excess.max() <= 1 else 0):
            column = _find_wrong_column(comparator, result, columns)
            if column is None:
                break
            _measure_column(comparator, result, table, column)
            columns.append(column)
        tables.append(table)
    return tables


def _sample_of_columns(kind: DerivativeKind, rng: np.random.Generator) -> list[int]:
    count = kind.shape[1]
    if kind.columns is None or count <= ALL_COLUMNS:
        return list(range(count))
    spans = [slot.span for slot in kind.columns.slots[-_SAMPLED_LEAVES:]]
    drawn = [rng.integers(span.start, span.stop, 1 + _SAMPLED_COLUMNS // len(spans)) for span in spans]
    return sorted({*np.concatenate(drawn).tolist(), 0, count - 1})


def _measure_column(comparator: Comparator, result: Compared, table: Table, column: int) -> None:
    table.truth[:, column], error = comparator.differences.column(table.point, column)
    table.tolerance[:, column] = error + result.claim.error[:, column]


def _find_wrong_column(comparator: Comparator, result: Compared, measured: Sequence[int]) -> int | None:
    assert result.dispute
    if result.dispute.reading.columns is None:
        return None
    suspects = np.setdiff1d(result.dispute.reading.columns, measured)
    claim = beside_differences(comparator.profile, result.point, result.claim)

    def differs(columns: np.ndarray) -> bool:
        return compare(claim, comparator.differences.fitted(result.point, columns)).differs

    if not (len(suspects) and differs(suspects)):
        return None
    return bisect_entries(suspects, lambda first, _: differs(first))


def fit_factor(x: np.ndarray, y: np.ndarray, tolerance: np.ndarray) -> tuple[float, float] | None:
    """The c, and its error, for which y = c x within the tolerance; None if there is none."""
    usable = np.isfinite(x + y + tolerance)
    x, y, tolerance = x[usable], y[usable], tolerance[usable]
    if not x.any():
        return None
    sharpness = abs(x) / tolerance
    rough_factor = np.median((y / x)[sharpness >= 0.1 * sharpness.max()])
    tolerance = tolerance * max(1, abs(rough_factor))
    # A column that differences measured on its own lacks the hand formula's noise in its tolerance.
    for noise in (0, 1e-6 * (abs(y) + np.median(abs(y))), 1e-6 * abs(y).max()):
        bar = tolerance + noise
        scale = (abs(x) / bar).max()
        weighted_x, weighted_y = x / bar / scale, y / bar / scale
        factor = float(weighted_x @ weighted_y / (weighted_x @ weighted_x))
        if (abs(y - factor * x) <= 4 * bar).all():
            return factor, float(1 / scale)
    return None
