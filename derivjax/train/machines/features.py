"""Fit a smooth kernel machine as a linear model, in an orthonormal basis of the span of its centres' features.

With k(centres, centres) = U Λ Uᵀ and a = U Λ^(-1/2) w, the scores are k(X, centres) U Λ^(-1/2) w and the penalty's
aᵀ Kc a is ‖w‖². This needs no penalty and no square Gram matrix, so it serves l2 = 0 and centres of the user's choice.
"""

import numpy as np
import scipy.linalg

from derivjax.fused.memory import require_memory
from derivjax.models import Affine, KernelRidge, LinearRegression, LogisticRegression
from derivjax.train.linear import linear_solvers
from derivjax.train.machines.problems import FEWER_CENTRES, TooNarrow, require_finite_kernel, widening
from derivjax.train.problem import Problem, Solution


@widening
def solve_in_features(problem: Problem) -> Solution:
    """Directions too faint to tell from rounding are left out, which gives the solution of least ‖w‖."""
    model, X = problem.model, problem.X
    centres = X if model.centres is None else model.centres.astype(X.dtype)
    if centres.shape[1] != X.shape[1]:
        raise ValueError(f"X has {X.shape[1]} features, but the model's centres have {centres.shape[1]}.")
    job = f"{type(model).__name__} on {len(X):,} rows with {len(centres):,} centres"
    require_memory(8 * len(centres) * (3 * len(X) + 4 * len(centres)), job, FEWER_CENTRES)

    K = np.asarray(model.kernel(centres, centres))
    require_finite_kernel(np.isfinite(K).all(), problem)
    # On a unit diagonal, rounding is the same for every entry, so long feature vectors do not drown short ones.
    lengths = np.sqrt(np.abs(K.diagonal()))
    lengths = np.where(lengths > 0, lengths, 1)
    values, vectors = scipy.linalg.eigh(K / lengths[:, None] / lengths[None], overwrite_a=True, driver="evd")
    clear = values > 16 * np.finfo(X.dtype).eps * values[-1]
    if not clear.all():
        TooNarrow.signal(problem)
    basis = vectors[:, clear] / np.sqrt(values[clear])[None] / lengths[:, None] if clear.any() else 0 * vectors[:, :1]
    features = np.asarray(model.kernel.times(X, centres, basis))
    require_finite_kernel(np.isfinite(features).all(), problem)

    family = LinearRegression if isinstance(model, KernelRidge) else LogisticRegression
    linear = family(l2=model.l2, intercept=model.intercept)
    y, weights = (None if array is None else np.asarray(array) for array in (problem.y, problem.sample_weight))
    solve = next(iter(linear_solvers(linear).values()))
    init = None if problem.init is None else problem.init._replace(weights=basis.T @ (K @ problem.init.weights))
    solution = solve(problem._replace(model=linear, X=features, y=y, sample_weight=weights, init=init))
    params = Affine((basis @ solution.params.weights).astype(X.dtype), solution.params.bias)
    return solution._replace(params=params, model=model.bind(centres))
