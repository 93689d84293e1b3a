"""Minimise a quadratic plus an L1 penalty from products with a sparse Hessian alone.

With the signs fixed the problem is quadratic. Each round solves that roughly, by conjugate gradients, and then searches
along the step with every entry stopped at 0. Many entries can join or leave in one round. The scheme is that of Moré
and Toraldo (1991) for bounds. As in Bertsekas (1982), an entry that is about to reach 0 is sent there, outside the
solve: with next to no curvature, as for a word whose documents are all classified with confidence, it would swamp it.
"""

import numpy as np

from derivjax.train.linear.iterative import Hessian, dot
from derivjax.train.linear.preconditioner import Preconditioner

MOST_ROUNDS = 10
MOST_PRODUCTS = 200  # in one round
_SHRINK = 0.1  # of the squared subgradient, in all the rounds. Newton's next step will change the quadratic anyway
_ROUND_SHRINK = 0.05  # of the squared residual, in one round
_OVERSHOOT = 0.1  # the share of a step's gain that may come from entries which it carries past 0
_SLOW = 20  # products in one round, after which the better preconditioner is worth its cost


class OrthantSolver:
    """Remembers, from one Newton step to the next, whether the problem has proved ill-conditioned."""

    def __init__(self) -> None:
        self.is_ill_conditioned = False
        self.goal: float | None = None  # for the squared residual of each round; by default a share of the first

    def minimise(
        self, H: Hessian, rough: Preconditioner, g: np.ndarray, l1: np.ndarray, start: np.ndarray
    ) -> tuple[np.ndarray, bool]:
        """An x that lowers g·d + dᵀHd / 2 + l1·|x|, where d = x - start, and whether it is as close as was asked."""
        x, slope, first_size, was_cut_short = start, g, None, False
        rounding = dot((4 * np.finfo(float).eps * start) ** 2, rough.diagonal)  # a smaller step would not change x
        for _ in range(MOST_ROUNDS):
            steepest = np.where(x == 0, slope - np.clip(slope, -l1, l1), slope + l1 * np.sign(x))
            leaving = (l1 > 0) & (steepest * x > x * x * rough.diagonal)  # a step in it alone would carry it past 0
            size = dot(steepest, np.where(leaving, x, steepest * rough.reciprocal))
            first_size = size if first_size is None else first_size
            if size <= max(_SHRINK * first_size, rounding):
                return x, True
            signs = np.sign(x)
            if not was_cut_short:  # until a whole step is taken, no entry joins: it would only be cut again
                signs = np.where(x == 0, -np.sign(steepest), signs)
            free = ((signs != 0) | (l1 == 0)) & ~leaving
            signs = np.where(l1 == 0, 0, signs)
            step = np.where(leaving, -x, self._step(H, rough, steepest, x, signs, free))
            x, change, share = _search(H, steepest, x, signs, step)
            slope, was_cut_short = slope + change, 0 < share < 1
        return x, False

    def _step(
        self,
        H: Hessian,
        rough: Preconditioner,
        steepest: np.ndarray,
        x: np.ndarray,
        signs: np.ndarray,
        free: np.ndarray,
    ) -> np.ndarray:
        """Newton's step for the `free` entries, given up once it carries too many of them far past 0."""
        inverse = rough.with_heavy_rows(free) if self.is_ill_conditioned else rough.by_diagonal(free)
        step, residual = np.zeros_like(x), -steepest
        direction = inverse(residual)
        size = dot(residual, direction)
        goal = _ROUND_SHRINK * size if self.goal is None else self.goal
        for count in range(1, MOST_PRODUCTS + 1):
            change = H.times(direction)
            curvature = dot(direction, change)
            if not curvature > 0:
                return step if count > 1 else direction
            step += size / curvature * direction
            residual -= size / curvature * change
            guess, last_size = inverse(residual), size
            size = dot(residual, guess)
            self.is_ill_conditioned |= count > _SLOW
            if size < goal:
                break
            past_zero = np.minimum((x + step) * signs, 0)
            if count > 2 and dot(past_zero, past_zero * rough.diagonal) > -_OVERSHOOT * dot(step, steepest):
                break
            direction = guess + size / last_size * direction
        return step


def _search(
    H: Hessian, steepest: np.ndarray, x: np.ndarray, signs: np.ndarray, step: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """A point along the step that lowers the objective, the change in the slope there, and its share of the step."""
    share = 1.0
    for _ in range(40):
        moved = x + share * step
        moved[moved * signs < 0] = 0
        move = moved - x
        change, linear = H.times(move), dot(move, steepest)
        if linear < 0 and linear + dot(move, change) / 2 < 0.01 * linear:
            return moved, change, share
        share *= 0.4
    return x, np.zeros_like(x), 0.0
