"""Finds a wrong entry of a matrix that is known only by its products, and says what is particular to such a matrix."""

import contextlib
from collections.abc import Iterator

import numpy as np
import scipy.sparse

from derivjax.check import display
from derivjax.check.compare.comparator import Comparator
from derivjax.check.compare.results import Compared, Entry
from derivjax.check.compare.tables import bisect_entries
from derivjax.check.problem.matrices import is_operator
from derivjax.check.problem.space import Point

_UNLIKE = 1e-6  # relative; u (A v) and (A' u) v that differ by more are not parted by rounding or a solver's tolerance


def _values(comparator: Comparator, point: Point, entry: Entry) -> tuple[float, float]:
    """Yours and the true one."""
    truth = comparator.exact(point)[entry] if comparator.exact else np.nan
    truth = truth if np.isfinite(truth) else comparator.differences.column(point, entry[1]).value[entry[0]]
    return float(comparator.claim(point)[entry]), float(truth)


def locate(comparator: Comparator, point: Point, entry: Entry) -> Compared | None:
    """Halves the vector of a product that is wrong in one entry, until a unit vector shows the mistake."""
    chosen, places = np.flatnonzero(point.probe), np.arange(len(point.probe))

    def gap(part: np.ndarray) -> float:
        yours, true = _values(comparator, point._replace(probe=point.probe * np.isin(places, part)), entry)
        return np.nan_to_num(abs(yours - true))

    wrong = bisect_entries(chosen, lambda first, second: gap(first) >= gap(second))
    unit = point._replace(probe=np.where(places == wrong, 1.0, 0.0))
    result = comparator.compare_at(unit)
    return result if isinstance(result, Compared) and result.fails else None


def remarks(comparator: Comparator, point: Point, entry: Entry | None) -> Iterator[str]:
    """`entry` is the wrong one of the claim, if one is known: for a product, at a unit vector."""
    claim, kind, at = comparator.problem.claim, comparator.problem.kind, entry
    if entry and kind.probed:
        at = (sum(entry), int(np.argmax(point.probe)))[:: -1 if claim.is_transposed else 1]
        yours, true = display.numbers(*(float(f"{a:.9g}") for a in _values(comparator, point, entry)))
        yield f"Entry {list(at)} of the matrix is {yours}, and should be {true}. There may be others."
    with contextlib.suppress(Exception):  # an operator need not have both directions
        A = comparator.problem.matrix_at(point.x)
        if at and scipy.sparse.issparse(A) and not (((stored := A.tocoo()).row == at[0]) & (stored.col == at[1])).any():
            yield f"Entry {list(at)} lies outside the pattern of entries that the matrix stores."
        if is_operator(A):
            u, v = (point.rng().normal(size=n) for n in A.shape)
            one, other = u * np.ravel(A.matvec(v)), v * np.ravel(A.rmatvec(u)).conj()
            if abs(one.sum() - other.sum()) > _UNLIKE * (np.linalg.norm(one) + np.linalg.norm(other)):
                yield "Its matvec and rmatvec are not each other's transpose."
