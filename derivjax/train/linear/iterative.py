"""Newton steps from products with the Hessian alone, for sparse data with too many columns to form one."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse

from derivjax.models import chain
from derivjax.train.linear import terms
from derivjax.train.linear.objective import Objective, Point, Step, as_theta

Map = Callable[[np.ndarray], np.ndarray]  # linear, between arrays shaped like theta

SMALL = 512  # the most unknowns for which a Hessian is formed from sparse data
MOST_PRODUCTS = 2000  # in one step
_TINY = float(np.finfo(float).tiny)


class Hessian(NamedTuple):
    """The damped Hessian on some columns of sparse rows and the bias."""

    times: Map
    inverse: Map  # a rough one, to precondition with
    diagonal: np.ndarray  # (1, columns + 1), averaged over the scores

    @classmethod
    def at(cls, objective: Objective, theta: np.ndarray, damping: float, columns: np.ndarray | None) -> "Hessian":
        (X, y, s, total, _), loss = objective.rows, objective.loss
        curvature = terms.curvature(loss, X, y, objective.split(theta), damping)
        chosen = slice(None) if columns is None else np.append(columns, -1)
        A, l2 = X if columns is None else X[:, columns], objective.penalty.l2[:, chosen]

        def times(v: np.ndarray) -> np.ndarray:
            change = as_theta(chain.hessian_times(loss, curvature, objective.split(v), A, y, s)) / total + l2 * v
            change[:, -1] *= objective.intercept
            return change

        squared = scipy.sparse.csr_array((A.data**2, A.indices, A.indptr), A.shape)
        squares, sums, corner = (part / total for part in terms.outline(curvature, A, squared, s))
        return cls(times, *diagonal_inverse(objective, squares, sums, corner, chosen))


def diagonal_inverse(
    objective: Objective, squares: np.ndarray, sums: np.ndarray, total: float, chosen: slice | np.ndarray = slice(None)
) -> tuple[Map, np.ndarray]:
    """An inverse from the Hessian's `outline`, as if the columns were uncorrelated once centred; and its diagonal."""
    total = max(total, _TINY)
    diagonal = np.append(squares + objective.penalty.l2.mean(axis=0)[chosen][:-1], total)[None]
    centre = sums / total * objective.intercept
    spread = diagonal[0, :-1] - centre * sums
    spread[spread <= (objective.rounding(diagonal, chosen) + objective.weak * diagonal)[0, :-1]] = np.inf

    def inverse(g: np.ndarray) -> np.ndarray:
        weights = (g[:, :-1] - np.outer(g[:, -1], centre)) / spread[None]
        return np.column_stack([weights, g[:, -1] / total - weights @ centre])

    return inverse, diagonal


class Solved(NamedTuple):
    x: np.ndarray
    finished: bool  # whether it reached the accuracy that was asked for
    concave: bool = False  # whether it met a direction of negative curvature


def conjugate_gradients(times: Map, inverse: Map, right: np.ndarray, shrink: float, most: int) -> Solved:
    """H⁻¹ right, until the residual's square, as the preconditioner measures it, has shrunk by that factor."""
    x, residual = np.zeros_like(right), right.copy()
    direction = inverse(residual)
    size = first = _dot(residual, direction)
    for _ in range(most):
        if not size > shrink * first:
            return Solved(x, finished=True)
        change = times(direction)
        if not (curvature := _dot(direction, change)) > 0:
            return Solved(x, finished=False, concave=curvature < -1e-8 * size)
        x += size / curvature * direction
        residual -= size / curvature * change
        guess, before = inverse(residual), size
        size = _dot(residual, guess)
        direction = guess + size / before * direction
    return Solved(x, finished=False)


class ConjugateSteps:
    """Truncated Newton: -H⁻¹g by preconditioned conjugate gradients, roughly at first and closely near the end."""

    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self._first_size = 0.0
        self.diagonal = np.zeros(objective.shape)

    def propose(self, point: Point, damping: float, doubt: float) -> Step:
        """The next step. Solving on would be wasted once what is left to gain is well below `doubt`."""
        H = Hessian.at(self._objective, point.theta, damping, None)
        self.diagonal, size = H.diagonal, max(_dot(point.gradient, H.inverse(point.gradient)), _TINY)
        self._first_size = max(self._first_size, size)
        shrink = min(max((size / self._first_size) ** 0.5, 0.01 * doubt / size), 0.1 if size > doubt else 0.01)
        solved = conjugate_gradients(H.times, H.inverse, -point.gradient, shrink, MOST_PRODUCTS)
        return Step(solved.x, -_dot(point.gradient, solved.x), solved.finished)


def proximal_gradient(H: Hessian, g: np.ndarray, l1: np.ndarray, start: np.ndarray, shrink: float) -> Solved:
    """The x that minimises g·d + dᵀHd / 2 + l1·|x|, where d = x - start, until a step's square has shrunk that much.

    This is FISTA (Beck and Teboulle, 2009) in the units of H's diagonal, with backtracking, and with the momentum
    dropped whenever it points uphill (O'Donoghue and Candès, 2015). H may be singular.
    """
    units = np.where(H.diagonal > 0, H.diagonal, _TINY)
    x, slope, ahead, slope_ahead, stiffness, age, first = start, g, start, g, 1.0, 0, None
    for _ in range(MOST_PRODUCTS):
        metric = stiffness * units
        pulled = ahead * metric - slope_ahead
        new = (pulled - np.clip(pulled, -l1, l1)) / metric
        move = new - ahead
        change, length = H.times(move), _dot(move, metric * move)
        if _dot(move, change) > length:
            stiffness *= 2
            continue
        first = stiffness * length if first is None else first
        if not stiffness * length > shrink * first:
            return Solved(new, finished=True)
        age = 0 if _dot(metric * move, new - x) < 0 else age + 1
        momentum, new_slope = age / (age + 3), slope_ahead + change
        ahead, slope_ahead = new + momentum * (new - x), new_slope + momentum * (new_slope - slope)
        x, slope = new, new_slope
    return Solved(x, finished=False)


def _dot(a: np.ndarray, b: np.ndarray) -> float:
    """Without BLAS, whose threads would spin beside the sparse products that follow."""
    return float(np.einsum("ij,ij->", a, b))
