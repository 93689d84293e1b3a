"""Finds a wrong entry of a matrix that is known only by its products, and says what is particular to such a matrix."""

import contextlib
from typing import Any

import numpy as np
import scipy.sparse

from derivjax.check import display
from derivjax.check.compare.comparator import Comparator
from derivjax.check.compare.results import Compared, Entry
from derivjax.check.compare.tables import bisect_entries
from derivjax.check.problem.matrices import is_operator
from derivjax.check.problem.space import Point

_UNLIKE = 1e-6  # relative; u (A v) and (A' u) v that differ by more are not parted by rounding or a solver's tolerance


def examine(comparator: Comparator, point: Point, entry: Entry | None) -> tuple[Compared | None, list[str]]:
    """For a product, the failure at a unit vector if one is found; and lines about the matrix. `entry` is a wrong one
    of the claim at the point."""
    lines, at_unit_vector = [], None
    if entry and comparator.problem.kind.probed:
        at_unit_vector = _failure_at_unit_vector(comparator, point, entry)
        if at_unit_vector is None:
            entry = None
        else:
            point = at_unit_vector.point
            yours, true = display.numbers(*(float(f"{value:.9g}") for value in _values(comparator, point, entry)))
            in_product, in_vector = sum(entry), int(np.argmax(point.probe))  # a product has one row or one column
            if comparator.problem.claim.is_transposed:
                entry = (in_vector, in_product)
            else:
                entry = (in_product, in_vector)
            lines.append(f"Entry {list(entry)} of the matrix is {yours}, and should be {true}. There may be others.")
    with contextlib.suppress(Exception):  # an operator need not have both directions
        matrix = comparator.problem.matrix_at(point.x)
        if entry and scipy.sparse.issparse(matrix) and not _stores(matrix, entry):
            lines.append(f"Entry {list(entry)} lies outside the pattern of entries that the matrix stores.")
        if is_operator(matrix) and not _has_matching_transpose(matrix, point):
            lines.append("Its matvec and rmatvec are not each other's transpose.")
    return at_unit_vector, lines


def _values(comparator: Comparator, point: Point, entry: Entry) -> tuple[float, float]:
    """The claimed and the true one."""
    if comparator.exact:
        truth = comparator.exact(point)[entry]
    else:
        truth = np.nan
    if not np.isfinite(truth):
        truth = comparator.differences.column(point, entry[1]).value[entry[0]]
    return float(comparator.claim(point)[entry]), float(truth)


def _failure_at_unit_vector(comparator: Comparator, point: Point, entry: Entry) -> Compared | None:
    """Halves the vector of a product that is wrong in one entry, until a unit vector shows the mistake."""
    chosen, places = np.flatnonzero(point.probe), np.arange(len(point.probe))

    def gap(part: np.ndarray) -> float:
        yours, true = _values(comparator, point._replace(probe=point.probe * np.isin(places, part)), entry)
        return np.nan_to_num(abs(yours - true))

    wrong = bisect_entries(chosen, lambda first, second: gap(first) >= gap(second))
    unit = point._replace(probe=np.where(places == wrong, 1.0, 0.0))
    result = comparator.compare_at(unit)
    if isinstance(result, Compared) and result.fails:
        return result
    return None


def _stores(matrix: Any, entry: Entry) -> bool:
    stored = matrix.tocoo()
    return bool(((stored.row == entry[0]) & (stored.col == entry[1])).any())


def _has_matching_transpose(operator: Any, point: Point) -> bool:
    u, v = (point.rng().normal(size=length) for length in operator.shape)
    forward, backward = u * np.ravel(operator.matvec(v)), v * np.ravel(operator.rmatvec(u)).conj()
    differs = abs(forward.sum() - backward.sum()) > _UNLIKE * (np.linalg.norm(forward) + np.linalg.norm(backward))
    return not differs
