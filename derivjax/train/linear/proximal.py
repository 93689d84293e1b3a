"""Steps for an objective with an L1 penalty: proximal Newton, on the columns that are in use or about to be."""

from typing import Any

import numpy as np

from derivjax.train.linear import iterative
from derivjax.train.linear.cholesky import Cholesky, submatrix
from derivjax.train.linear.objective import Objective, Point, Step
from derivjax.train.linear.orthant import OrthantSolver
from derivjax.train.linear.preconditioner import Preconditioner

_FIRST_COLUMNS = 1000  # in a working set of sparse data


class ProximalSteps:
    """Proposes the minimum of the L1 penalty plus the quadratic model of the rest, so zeros are exact."""

    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        # Start large where that is cheap: on a device, where each size compiles, and if one Hessian serves every step
        rows, (K, size) = objective.rows, objective.shape
        generous = not rows.on_host or (objective.loss.quadratic and size <= len(rows.y) and not rows.is_sparse)
        self._room = max((1024 if generous else 128) // K, 16)
        self._columns: np.ndarray | None = None  # the working set; None for every column
        self._H: np.ndarray | None = None  # for those columns, if it has been formed
        self._stalled = False  # whether the columns left out are all that is left to gain from
        self.diagonal = np.zeros(objective.shape)

    def propose(self, point: Point, damping: float, doubt: float) -> Step:
        """The next step. Its Hessian is always fresh, so there is nothing to `doubt`."""
        objective, theta, l1 = self._objective, point.theta, self._objective.penalty.l1
        columns, complete = self._working_set(point)
        chosen = np.zeros(theta.shape, bool)
        chosen[:, slice(None) if columns is None else np.append(columns, -1)] = True
        target, finished = self._target(point, damping, columns, chosen)
        gain = -float(np.sum(point.gradient * (target - theta) + l1 * (abs(target) - abs(theta))))
        self._stalled = not complete and gain <= 1e-6 * objective.misfit(point)
        return Step(target - theta, gain, complete and finished)

    def sharpen(self) -> bool:
        """A Hessian that is formed resolves every direction already."""
        return False

    def _target(self, point: Point, damping: float, columns: Any, chosen: np.ndarray) -> tuple[np.ndarray, bool]:
        """The minimum of the model on the `chosen` entries of theta, and whether it was found closely enough."""
        objective, theta = self._objective, point.theta
        if self._H is None or not objective.loss.quadratic or columns is not self._columns:
            self._H, self._columns = objective.hessian(theta, damping, columns), columns
        H = self._H
        self.diagonal[chosen] = H.diagonal()
        free = chosen & objective.free & (self.diagonal > objective.rounding(self.diagonal))
        target, l1 = theta.copy(), objective.penalty.l1
        target[chosen & ~free & (l1 > 0)] = 0  # such a column is constant, and explains nothing
        H = submatrix(H, free[chosen])
        target[free] = minimise_quadratic(H, point.gradient[free], l1[free], theta[free], objective.rows.eps)
        return target, True

    def _working_set(self, point: Point) -> tuple[np.ndarray | None, bool]:
        """The columns in use and the likeliest to join them (None for all), and whether that is all that want to."""
        used, pull = self._pulls(point)
        wanted = np.count_nonzero(pull > 1)
        if self._H is not None and (self._columns is None or np.count_nonzero(pull[self._columns] > 1) == wanted):
            return self._columns, True
        if self._stalled:
            self._room *= 2
        while self._room < min(wanted, 1.5 * np.count_nonzero(used)):
            self._room *= 2
        if self._room >= 0.7 * len(pull):
            return None, True
        return np.sort(np.argpartition(-pull, self._room)[: self._room]), bool(wanted <= self._room)

    def _pulls(self, point: Point) -> tuple[np.ndarray, np.ndarray]:
        """Which columns are in use, and each one's slope over its penalty. One that is in use has infinity."""
        l1 = self._objective.penalty.l1[:, :-1]
        used = ((point.theta[:, :-1] != 0) | (l1 == 0)).any(axis=0)
        return used, np.where(used, np.inf, (abs(point.gradient[:, :-1]) / np.where(l1 > 0, l1, 1)).max(axis=0))


class SparseProximalSteps(ProximalSteps):
    """For sparse data with many columns: steps from products with the Hessian, in memory that follows the non-zeros.

    A Hessian is formed only where few columns are in play and products have proved slow.
    """

    def __init__(self, objective: Objective) -> None:
        super().__init__(objective)
        self._by_column, self._solver = objective.rows.X.tocsc(), OrthantSolver()
        self._is_sharp = False

    def sharpen(self) -> bool:
        was_sharp, self._is_sharp = self._is_sharp, True
        return not was_sharp

    def _working_set(self, point: Point) -> tuple[np.ndarray, bool]:
        used, pull = self._pulls(point)
        wanted = np.flatnonzero(pull > 1)
        room = max(_FIRST_COLUMNS, 2 * int(np.count_nonzero(used)))
        if len(wanted) <= room:
            return wanted, True
        return np.sort(np.argpartition(-pull, room)[:room]), False

    def _target(self, point: Point, damping: float, columns: Any, chosen: np.ndarray) -> tuple[np.ndarray, bool]:
        if self._solver.is_ill_conditioned and np.count_nonzero(chosen) <= iterative.SMALL:
            return super()._target(point, damping, columns, chosen)
        kept = np.append(columns, -1)
        H = iterative.Hessian(self._objective, point.theta, damping, self._by_column[:, columns], kept)
        if self._is_sharp:
            self._solver.goal = self._objective.gradient_noise(point)
        rough = Preconditioner(H)
        self.diagonal[:, kept], target = rough.diagonal, point.theta.copy()
        parts = (array[:, kept] for array in (point.gradient, self._objective.penalty.l1, point.theta))
        target[:, kept], finished = self._solver.minimise(H, rough, *parts)
        return target, finished


def minimise_quadratic(H: np.ndarray, g: np.ndarray, l1: np.ndarray, start: np.ndarray, eps: float) -> np.ndarray:
    """The x that minimises g·d + dᵀHd / 2 + l1·|x|, where d = x - start, by an active-set method.

    With the signs of x fixed the problem is quadratic. Solve that; walk towards its solution, leaving at 0 each entry
    that would change sign; and on arrival, let in the zeros whose slope exceeds their penalty. The objective falls at
    every step, so no set of signs recurs. H gets a trace of damping, so that it may be singular.
    """
    scale = np.sqrt(H.diagonal())
    H, g, l1, start = H / scale[:, None], g / scale, l1 / scale, start * scale
    H /= scale[None]
    damping = 4 * eps * np.sqrt(len(H))
    H[np.diag_indices_from(H)] += damping
    x, arrived = start.copy(), False
    for _ in range(100 + 10 * len(x)):
        slope = g + H @ (x - start)
        active = (x != 0) | (l1 == 0)
        excess = np.where(active, 0, abs(slope) - l1 * (1 + 1e-12))
        joining = np.argsort(-excess)[: min(np.count_nonzero(excess > 0), max(16, np.count_nonzero(active) // 2))]
        if arrived and not len(joining):
            break
        signs = np.sign(x)
        if arrived:
            signs[joining] = -np.sign(slope[joining])
        moving, d = _solve_signed(H, slope + l1 * signs, signs, active, joining if arrived else joining[:0], damping)
        if arrived and active[moving].all():
            break  # what was left of their excess was rounding
        x[moving], arrived = _walk(H, moving, slope[moving], l1[moving], x[moving], d)
    return x / scale


def _solve_signed(
    H: np.ndarray, slope: np.ndarray, signs: np.ndarray, active: np.ndarray, joining: np.ndarray, damping: float
) -> tuple[np.ndarray, np.ndarray]:
    """The entries to move and their Newton step. Any of `joining` that it would send the wrong way stays out."""
    while True:
        moving = np.concatenate([np.flatnonzero(active), joining])
        block = submatrix(H, moving)
        while (factor := Cholesky.of_scaled(block, np.ones(len(block)))) is None:
            damping *= 10
            block[np.diag_indices_from(block)] += damping
        d = -factor.solve(slope[moving])
        agrees = d[len(d) - len(joining) :] * signs[joining] > 0
        if agrees.all():
            return moving, d
        joining = joining[agrees] if agrees.any() or len(joining) == 1 else joining[:1]


def _walk(
    H: np.ndarray, moving: np.ndarray, slope: np.ndarray, l1: np.ndarray, x: np.ndarray, d: np.ndarray
) -> tuple[np.ndarray, bool]:
    """The best of several points along x + t d, with entries stopped at 0, and whether none had to stop."""
    crossing = (l1 > 0) & (x * d < 0) & (abs(d) >= abs(x))
    if not crossing.any():
        return x + d, True
    stops = np.full(len(x), np.inf)
    stops[crossing] = -x[crossing] / d[crossing]
    ordered = np.sort(stops[crossing])
    times = np.append(ordered[2 ** np.arange(len(ordered).bit_length()) - 1], 1)[:, None]
    points = np.where(times >= stops[None], 0, x[None] + times * d[None])
    moves = points - x[None]
    changes = moves @ slope + (moves @ submatrix(H, moving) * moves).sum(axis=1) / 2 + (abs(points) - abs(x)[None]) @ l1
    return points[changes.argmin()], False
