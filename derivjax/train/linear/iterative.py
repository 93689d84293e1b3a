"""Newton steps from products with the Hessian alone, for sparse data with too many columns to form one."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from derivjax.models import chain
from derivjax.models.base import scale_rows
from derivjax.train.linear import terms
from derivjax.train.linear.objective import Objective, Point, Step, as_theta

Map = Callable[[np.ndarray], np.ndarray]  # linear, between arrays shaped like theta

SMALL = 512  # the most unknowns for which a Hessian is formed from sparse data
MOST_PRODUCTS = 2000  # in one step
SHARP_PRODUCTS = 500  # the same, once steps are solved to rounding
_TINY = float(np.finfo(float).tiny)


class _Columns:
    """A sparse matrix that keeps its transpose. SciPy would make that anew for each product from the left."""

    __array_ufunc__ = None  # so that a NumPy array times this comes to `__rmatmul__`

    def __init__(self, matrix: Any) -> None:
        self._matrix, self._transpose = matrix, matrix.T

    def __matmul__(self, w: np.ndarray) -> np.ndarray:
        return self._matrix @ w

    def __rmatmul__(self, r: np.ndarray) -> np.ndarray:
        return (self._transpose @ r.T).T


class Hessian:
    """The damped Hessian on some columns of sparse rows and the bias, as a map between arrays (K, columns + 1)."""

    def __init__(self, objective: Objective, theta: np.ndarray, damping: float, A: Any, chosen: Any) -> None:
        """A holds the `chosen` entries' columns of X, outside which theta is 0."""
        self._objective, self._columns = objective, _Columns(A)
        params = objective.split(theta[:, chosen])
        self._curvature = terms.curvature(objective.loss, A, objective.rows.y, params, damping)
        self.A, self.squared = A, type(A)((A.data**2, A.indices, A.indptr), A.shape)
        self.l2, self.has_intercept = objective.penalty.l2[:, chosen], objective.intercept

    def times(self, v: np.ndarray) -> np.ndarray:
        objective, (_, y, s, total, _) = self._objective, self._objective.rows
        change = as_theta(chain.hessian_times(objective.loss, self._curvature, objective.split(v), self._columns, y, s))
        change = change / total + self.l2 * v
        change[:, -1] *= objective.intercept
        return change

    def outline(self) -> list[Any]:
        """What `diagonal_inverse` takes."""
        rows = self._objective.rows
        return [part / rows.total for part in terms.outline(self._curvature, self.A, self.squared, rows.weight)]

    def score_curvatures(self) -> np.ndarray:
        """Each row's share of the mean, times d²l/dz² for each of its scores: (m, K)."""
        rows, diagonal = self._objective.rows, self._curvature.diagonal
        diagonal = np.ones(len(rows.y)) if diagonal is None else diagonal
        return scale_rows(diagonal, rows.weight).reshape(len(rows.y), -1) / rows.total


def diagonal_inverse(
    objective: Objective, squares: np.ndarray, sums: np.ndarray, total: float
) -> tuple[Map, np.ndarray]:
    """An inverse from the Hessian's `outline`, as if the columns were uncorrelated once centred; and its diagonal."""
    total = max(total, _TINY)
    diagonal = np.append(squares + objective.penalty.l2.mean(axis=0)[:-1], total)[None]
    centre = sums / total * objective.intercept
    spread = diagonal[0, :-1] - centre * sums
    spread[spread <= (objective.rounding(diagonal) + objective.weak * diagonal)[0, :-1]] = np.inf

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
    size = first = dot(residual, direction)
    for _ in range(most):
        if not size > shrink * first:
            return Solved(x, finished=True)
        change = times(direction)
        if not (curvature := dot(direction, change)) > 0:
            return Solved(x, finished=False, concave=curvature < -1e-8 * size)
        x += size / curvature * direction
        residual -= size / curvature * change
        guess, before = inverse(residual), size
        size = dot(residual, guess)
        direction = guess + size / before * direction
    return Solved(x, finished=False)


class ConjugateSteps:
    """Truncated Newton: -H⁻¹g by preconditioned conjugate gradients, roughly at first and closely near the end."""

    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self._first_size = 0.0
        self.diagonal = np.zeros(objective.shape)
        self._is_sharp = False

    def propose(self, point: Point, damping: float, doubt: float) -> Step:
        """The next step. Solving on would be wasted once what is left to gain is well below `doubt`."""
        H = Hessian(self._objective, point.theta, damping, self._objective.rows.X, slice(None))
        inverse, self.diagonal = diagonal_inverse(self._objective, *H.outline())
        if self._is_sharp:
            return sharp_step(self._objective, point, H.times, inverse)
        size = max(dot(point.gradient, inverse(point.gradient)), _TINY)
        self._first_size = max(self._first_size, size)
        shrink = min(max((size / self._first_size) ** 0.5, 0.01 * doubt / size), 0.1 if size > doubt else 0.01)
        solved = conjugate_gradients(H.times, inverse, -point.gradient, shrink, MOST_PRODUCTS)
        return Step(solved.x, -dot(point.gradient, solved.x), solved.finished)

    def sharpen(self) -> bool:
        was_sharp, self._is_sharp = self._is_sharp, True
        return not was_sharp


def sharp_step(objective: Objective, point: Point, times: Map, inverse: Map) -> Step:
    """Newton's step, solved to rounding. A direction in which weights run off is the last that the solve finds."""
    size = max(dot(point.gradient, inverse(point.gradient)), _TINY)
    shrink = max(objective.gradient_noise(point) / size, objective.rows.eps)
    x = conjugate_gradients(times, inverse, -point.gradient, shrink, SHARP_PRODUCTS).x
    return Step(x, -dot(point.gradient, x))


def dot(a: np.ndarray, b: np.ndarray) -> float:
    """Without BLAS, whose threads would spin beside the sparse products that follow."""
    return float(np.einsum("ij,ij->", a, b))
