"""What an edited derivative must give: the true values, at the few points where edits are screened."""

from typing import NamedTuple

import numpy as np

from derivjax.check.compare.tables import Table
from derivjax.check.engine.discrepancy import stacked
from derivjax.check.problem.kinds import Part

SLACK = 10  # times the tolerance, since a table's was measured for the wrong formula, and perhaps only screened


class Multiple(NamedTuple):
    value: float
    error: float


class Target:
    """Its arrays are flat, and hold only the entries of the tables whose truth is `known`."""

    def __init__(self, tables: list[Table], parts: list[Part]) -> None:
        self.points = [table.point for table in tables]
        claim, truth, tolerance = stacked(tables)
        self.known = np.isfinite(truth + tolerance)
        in_right_array = np.zeros(claim.shape, bool)
        for part in parts:
            in_right_array[:, *part.block] = not (abs(claim - truth) > tolerance)[:, *part.block].any()
        self.in_right_array = in_right_array[self.known]
        self.claim, self.truth, tolerance = claim[self.known], truth[self.known], tolerance[self.known]
        self.gap = self.truth - self.claim
        self.wrong = ~(abs(self.gap) <= tolerance)
        slack = SLACK * tolerance + 1e-10 * np.nan_to_num(abs(self.gap))
        self._slack = np.where(self.wrong, np.fmin(slack, np.fmax(tolerance, abs(self.gap) / 2)), slack)
        self.can_fit = bool(self.wrong.any() and np.isfinite(self.gap).all())

    @property
    def wrong_in_tables(self) -> np.ndarray:
        """`wrong`, with an axis over the tables and two over the claim."""
        wrong = self.known.copy()
        wrong[self.known] = self.wrong
        return wrong

    def is_met_by(self, claim: np.ndarray | None) -> bool:
        return claim is not None and bool((abs(claim - self.truth) <= self._slack).all())

    def moved_in(self, claim: np.ndarray) -> np.ndarray:
        """The entries in which another claim is not the user's."""
        return abs(claim - self.claim) > 1e-3 * self._slack

    def fit(self, effect: np.ndarray, gap: np.ndarray) -> Multiple | None:
        """The multiple of an effect that closes a gap in every entry."""
        multiple, residual = _least_squares(effect / self._slack, gap / self._slack)
        if multiple and abs(residual).max() <= max(1, abs(multiple.value)):
            return multiple
        return None

    def fit_roughly(self, effect: np.ndarray, gap: np.ndarray) -> Multiple | None:
        """The multiple of an effect that closes most of a gap."""
        scale = self._slack + 1e-3 * (abs(gap) + abs(gap).max())
        multiple, residual = _least_squares(effect / scale, gap / scale)
        if np.linalg.norm(residual) < 0.6 * np.linalg.norm(gap / scale):
            return multiple
        return None


def _least_squares(x: np.ndarray, y: np.ndarray) -> tuple[Multiple | None, np.ndarray]:
    """c and y - c x, for arrays in units of their slack. There is no c if x is within the slack, or if c is 0."""
    largest = abs(x).max()
    if not largest > 1:
        return None, y
    c = float((x / largest) @ y / ((x / largest) @ x))
    if not c:
        return None, y
    return Multiple(c, max(1, abs(c)) * 2 / SLACK / largest), y - c * x
