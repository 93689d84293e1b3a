"""Least squares to the limit of float64, however ill-conditioned, and with the smallest weights when singular.

Refinement evaluates the model's own gradient g in twice the working precision, with the solution x held in it too, and
corrects x by -(RᵀR)⁻¹g, where R is the triangle of a QR factorisation of A = [1 X]. Each correction shrinks the error
by about eps cond(A), where the normal equation's factor is eps cond(A)². Q is never formed, so A is read in blocks.
"""

from collections.abc import Iterator
from typing import Any, cast

import numpy as np
import scipy.linalg

from derivjax.fused import precise
from derivjax.fused.rows import Rows
from derivjax.models import chain
from derivjax.models.base import Affine, affine_map
from derivjax.models.losses import SQUARED
from derivjax.models.penalties import Penalty

_EPS = np.finfo(float).eps


def solve_precisely(rows: Rows, l2: np.ndarray, intercept: bool) -> tuple[np.ndarray, float, bool]:
    """theta (1, n + 1) and its loss, for host rows read from the origin 0 and an `l2` (n,) not divided by m.

    The last result is false if uneven sample weights hid a direction that the rows do span.
    """
    l2 = np.append(0, l2)  # here the bias comes first, so that it is never the column found redundant
    own_noise = 4 * _EPS * np.sqrt(sum(rows.X.shape))
    noise = 2 * np.finfo(rows.X.dtype).eps + own_noise
    R, scale, order, rank = _factor(rows, l2, intercept, noise)
    resolved = True
    if rank < len(order) and rows.weight is not None:
        # Whether columns are collinear is a fact about the rows, whatever they weigh.
        spanned = _factor(rows._replace(weight=rows.weight > 0), l2 / rows.weight.max(), intercept, noise)[-1]
        if spanned > rank:
            R, scale, order, rank = _factor(rows, l2, intercept, noise := own_noise)
            rank, resolved = min(rank, spanned), rank >= spanned
    basic, redundant, triangle = order[:rank], order[rank:], R[:rank, :rank]

    def refine(start: np.ndarray) -> tuple[np.ndarray, float]:
        x, last = precise.Precise(start), np.inf
        while True:
            descent, loss = _descent(rows, l2, x)
            half = _solve(triangle, descent[basic] / scale[basic], transposed=True)
            size, step = np.hypot.reduce(half), np.zeros_like(start)
            step[basic] = _solve(triangle, half) / scale[basic]
            if not size < last / 2 or (abs(step) <= _EPS / 4 * abs(x.high)).all():
                return x.high, loss
            x, last = x + step, size

    x, loss = refine(np.zeros(len(l2)))
    if len(redundant):
        # A redundant column is a mix C of the basic ones. Entries of C that rounding could explain are not real.
        C = _solve(triangle, R[:rank, rank:])
        C[abs(C) <= noise * np.linalg.norm(_solve(triangle, np.eye(rank)), axis=1)[:, None]] = 0
        C *= scale[None, redundant] / scale[basic, None]
        x[redundant] = _smallest_share(C[basic > 0], x[basic[basic > 0]])
        x[basic] -= C @ x[redundant]
        x, loss = refine(x)
    return np.roll(x, -1)[None], loss, resolved


def _blocks(rows: Rows) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """([1 X], y, sample weights), in blocks small enough that the slices of `precise.Matrix` fit in cache."""
    for X, y, weight in rows.blocks(max(rows.X.shape[1], 16), entries=2**17):
        ones = np.ones(len(X))
        A, y, weight = np.column_stack([ones, X]), y.astype(float), ones if weight is None else weight
        if weight.any():
            yield (A, y, weight) if weight.all() else (A[weight > 0], y[weight > 0], weight[weight > 0])


def _triangle(rows: Rows, l2: np.ndarray, intercept: bool) -> np.ndarray:
    """R with RᵀR = AᵀSA + L, where A = [1 X], or [0 X] without an intercept."""
    R: Any = np.diag(np.sqrt(l2))[l2 > 0]
    for A, _, weight in _blocks(rows):
        A[:, 0] = intercept
        R = np.linalg.qr(np.vstack([R, A * np.sqrt(weight)[:, None]]), mode="r")
    return R


def _factor(rows: Rows, l2: np.ndarray, intercept: bool, noise: float) -> tuple[Any, Any, np.ndarray, int]:
    """R with its columns scaled and reordered, the independent ones first; the scale; the order; and their number."""
    R = _triangle(rows, l2, intercept)
    scale = precise.power_of_two(np.hypot.reduce(R, axis=0))
    R /= scale[None]
    first = int(intercept)
    rest, order = cast(Any, scipy.linalg.qr(R[first:, 1:], mode="r", pivoting=True))
    order = np.concatenate([np.zeros(first, int), 1 + order])
    R = np.vstack([R[:first, order], np.pad(rest, ((0, 0), (first, 0)))])
    return R, scale, order, first + int(np.count_nonzero(abs(rest.diagonal()) > noise))


def _descent(rows: Rows, l2: np.ndarray, x: precise.Precise) -> tuple[np.ndarray, float]:
    """Minus m times the gradient, rounded only at the end; and the loss."""
    penalty = Penalty(l2, 0.0)
    total, loss = penalty.curvature(x), penalty.value(x.high)
    for A, y, weight in _blocks(rows):
        params, matrix = Affine(x, np.zeros(())), precise.Matrix(A)  # the bias is the weight of a column of ones
        total += chain.gradient(SQUARED, params, matrix, y, weight, with_value=False)[0].weights
        loss += weight @ SQUARED.value((affine_map(params, matrix) - y).high, 0)
    return -total.high, float(loss / rows.total)


def _smallest_share(C: np.ndarray, w: np.ndarray) -> np.ndarray:
    """The v that minimises |w - C v|² + |v|²: how much of the weights w to hand to the redundant columns."""
    Q, R = np.linalg.qr(np.vstack([C, np.eye(C.shape[1])]))
    return _solve(R, w @ Q[: len(C)])


def _solve(R: np.ndarray, b: np.ndarray, transposed: bool = False) -> np.ndarray:
    return scipy.linalg.solve_triangular(R, b, trans=int(transposed), check_finite=False)
