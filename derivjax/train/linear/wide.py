"""Data with more columns than rows, solved as a problem with no more columns than rows."""

import dataclasses
from typing import Any, NamedTuple, cast

import numpy as np
import scipy.linalg
import scipy.sparse

from derivjax.fused.rows import Rows
from derivjax.models.base import Affine, scale_rows
from derivjax.train.problem import Problem, Solution, Solver


def is_wide(problem: Problem) -> bool:
    """Whether the weights lie in the span of the rows, and that is much the smaller space."""
    rows, n = problem.X.shape
    l2 = np.asarray(problem.model.l2)
    dense = not scipy.sparse.issparse(problem.X)
    return dense and n > max(rows, 256) and not np.any(problem.model.l1) and l2.shape in ((), (n,))


def solve_in_row_space(solve: Solver, problem: Problem) -> Solution:
    """Rotate the weights so that all but a few have no effect on any row, and solve for those few, on the host.

    Once each column is divided by the root of its `l2`, a rotation changes neither the penalty nor which solution is
    smallest. Columns with a penalty and columns without are rotated apart.
    """
    model, n = problem.model, problem.X.shape[1]
    X, y, weight, *_ = Rows.of(problem.X, problem.y, problem.sample_weight, problem.m, centre=False).to_host()
    origin = X[0 if weight is None else weight.argmax()] * model.intercept
    l2 = np.broadcast_to(model.l2, n)
    spans = [_Span.of(X, origin, np.flatnonzero(group), l2) for group in (l2 > 0, l2 == 0) if group.any()]
    strengths = np.concatenate([np.full(span.basis.shape[1], float(l2[span.columns[0]] > 0)) for span in spans])
    init = problem.init
    if init is not None:
        start = [span.basis.T @ scale_rows(init.weights[span.columns], span.roots) for span in spans]
        init = Affine(np.concatenate(start), init.bias + origin @ init.weights)
    reduced, model = np.hstack([span.coordinates for span in spans]), dataclasses.replace(model, l2=strengths)
    solution = solve(problem._replace(model=model, X=reduced, y=y, sample_weight=weight, init=init))

    few, bias = solution.params
    weights = np.zeros((n, *few.shape[1:]), X.dtype)
    for span, part in zip(spans, np.split(few, [spans[0].basis.shape[1]])):
        weights[span.columns] = scale_rows(span.basis @ part, 1 / span.roots)
    return solution._replace(params=Affine(weights, np.asarray(bias - origin.astype(float) @ weights, X.dtype)))


class _Span(NamedTuple):
    """(X - origin)[:, columns] / roots = coordinates @ basisᵀ, where the basis is orthonormal."""

    columns: np.ndarray
    roots: np.ndarray
    coordinates: np.ndarray
    basis: np.ndarray

    @classmethod
    def of(cls, X: np.ndarray, origin: np.ndarray, columns: np.ndarray, l2: np.ndarray) -> "_Span":
        roots = np.sqrt(np.where(l2 > 0, l2, 1))
        # Householder's QR keeps the digits of small columns only if the large ones come first
        columns = columns[np.argsort(-((X.max(axis=0) - X.min(axis=0)) / roots)[columns], kind="stable")]
        roots, shift = roots[columns], origin[columns]
        A = np.empty((len(X), len(columns)), X.dtype)  # the one copy of X: filled by rows, and factored in place
        for row, source in zip(A, X):
            row[:] = (source[columns] - shift) / roots
        Q, R = cast(Any, scipy.linalg.qr(A.T, overwrite_a=True, mode="economic", check_finite=False))
        if l2[columns[0]] > 0:
            return cls(columns, roots, R.T, Q)
        # With no penalty, a direction that holds only rounding error would be fitted like any other
        U, sizes, Vt = scipy.linalg.svd(R, full_matrices=False)
        noise = 2 * np.finfo(X.dtype).eps * (np.linalg.norm(sizes) + np.sqrt(len(X)) * np.linalg.norm(shift))
        rank = max(np.count_nonzero(sizes > noise), 1)
        for block in np.array_split(Q, 8):
            block[:] = block @ U
        return cls(columns, roots, Vt[:rank].T * sizes[None, :rank], Q[:, :rank])
