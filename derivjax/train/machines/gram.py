"""Fit kernel ridge and kernel logistic regression by factoring the Gram matrix K of all the rows.

With the rows as centres and sample weights s, m times the gradient in a is K (s l'(z) + l2 a). Both solvers make the
bracket vanish, which is well posed for l2 > 0 even where K is singular.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve

from derivjax.fused.gram import bucket, pad_rows
from derivjax.fused.light import light
from derivjax.fused.memory import require_memory
from derivjax.models import Affine
from derivjax.models.losses import Logistic, Squared
from derivjax.train.machines.features import solve_in_features
from derivjax.train.machines.problems import (
    FEWER_CENTRES,
    TooNarrow,
    product_noise,
    require_finite_kernel,
    take_rows,
    weights_of,
    widening,
)
from derivjax.train.problem import Problem, Solution, Solver

MAX_STEPS = 100
TOLERABLE = 1e-4  # the rounding error of a score, against the size of the targets or one unit of log-odds

GramSolver = Callable[[Problem, jax.Array, np.ndarray, np.ndarray], Solution | None]


def _on_gram_matrix(solve: GramSolver) -> Solver:
    """A solver that gives `solve` a start, K, y and s, padded with weightless rows. It gives None if rounding wins."""

    @functools.wraps(solve)
    def solver(problem: Problem) -> Solution:
        model, weights = problem.model, weights_of(problem)
        rows = np.flatnonzero(weights)
        size, job = bucket(len(rows)), f"{type(model).__name__} on {len(rows):,} rows"
        require_memory(4 * size**2 * problem.X.dtype.itemsize, job, FEWER_CENTRES)
        X = take_rows(problem.X, rows)
        K = model.kernel(*[pad_rows(X, size, "edge")] * 2)
        require_finite_kernel(bool(_is_finite(K)), problem)
        y = pad_rows(np.asarray(problem.y)[rows].astype(X.dtype), size, "constant")
        a, b = model.init(problem.X, problem.y) if problem.init is None else problem.init
        start = Affine(pad_rows(a[rows], size, "constant"), b)
        solution = solve(problem._replace(init=start), K, y, pad_rows(weights[rows], size, "constant"))
        if solution is None:
            TooNarrow.signal(problem)
            del K
            reason = (
                f"l2={model.l2:g} is lost in rounding beside the values of {model.kernel} on this data, or that is not "
                "a kernel, so the fit left out the directions it cannot resolve. Scale the features, or raise l2."
            )
            return solve_in_features(problem)._replace(converged=False, reason=reason)
        a, b = jax.tree.map(np.asarray, solution.params)
        return solution._replace(params=Affine(a[: len(rows)], b), model=model.bind(X))

    return widening(solver)


@_on_gram_matrix
def solve_ridge(problem: Problem, K: jax.Array, y: np.ndarray, s: np.ndarray) -> Solution | None:
    """Solve (s K + l2 I) a = s y, in one step, which needs no start and no gradient."""
    a, loss, noise = _ridge(K, y, s, problem.model.l2)
    if not float(noise) <= TOLERABLE * np.abs(y).max():
        return None
    return Solution(Affine(a, np.zeros((), y.dtype)), np.asarray(loss)[None] / problem.m, 1, converged=True)


@_on_gram_matrix
def solve_logistic(problem: Problem, K: jax.Array, y: np.ndarray, s: np.ndarray) -> Solution | None:
    """Newton's method, until a full step would move no score by more than `tol`, or than its rounding error."""
    most = MAX_STEPS if problem.max_steps is None else problem.max_steps
    tol = float(np.finfo(y.dtype).eps) ** 0.5 if problem.tol is None else problem.tol
    params, losses, converged = _drawn_in(K, y, s, problem.model.l2, problem.init), [], False
    while not converged and len(losses) < most:
        params, numbers = _newton_step(K, y, s, problem.model.l2, params, problem.gradient == "autodiff")
        loss, move, noise = np.asarray(numbers).tolist()
        if not (noise <= TOLERABLE and np.isfinite(move)):
            return None
        losses.append(loss / problem.m)
        problem.progress(len(losses), most, losses[-1])
        converged = move <= max(tol, 16 * noise)
    return Solution(params, np.array(losses, y.dtype), len(losses), converged)


@light
def _drawn_in(K: Any, y: Any, s: Any, l2: float, start: Affine) -> Affine:
    """`start`, halved for as long as that lowers the loss. Far out there is no curvature to guide Newton's method."""
    (a, b), xp = start, K.__array_namespace__()
    Ka, shares = K @ a, 0.5 ** xp.arange(64, dtype=K.dtype)
    losses = Logistic.value(shares[:, None] * (Ka + b)[None], y[None]) @ s + l2 * shares**2 * (a @ Ka) / 2
    share = shares[losses.argmin()]
    return Affine(share * a, share * b)


@jax.jit
def _ridge(K: jax.Array, y: jax.Array, s: jax.Array, l2: float) -> tuple[jax.Array, jax.Array, jax.Array]:
    a = _solve_weighted(K, s, l2, (s * y)[:, None])[:, 0]
    z = K @ a
    return a, s @ Squared.value(z, y) + l2 * a @ z / 2, product_noise(K, a)


@functools.partial(jax.jit, static_argnames="autodiff")
def _newton_step(
    K: jax.Array, y: jax.Array, s: jax.Array, l2: float, params: Affine, autodiff: bool
) -> tuple[Affine, jax.Array]:
    """The next point, with m times its loss, the largest move of a score under the full step, and their rounding.

    With h = s l''(z), the step solves (h K + l2 I) da + h db = -(s l'(z) + l2 a) and Σ (a + da) = 0. The second
    equation is dJ/db = 0, given the first.
    """
    (a, b), eps = params, jnp.finfo(K.dtype).eps
    Ka = K @ a
    h = s * jnp.maximum(Logistic.curvature(Ka + b, y, 1), eps)
    slope = jax.grad(lambda z: Logistic.value(z, y).sum())(Ka + b) if autodiff else Logistic.slope(Ka + b, y)
    plain, per_bias = _solve_weighted(K, h, l2, jnp.stack([-s * slope - l2 * a, h], axis=1)).T
    db = (a + plain).sum() / per_bias.sum()
    da = plain - db * per_bias
    Kda = K @ da

    def loss(t: Any) -> jax.Array:
        return jnp.sum(s * Logistic.value(Ka + b + t * (Kda + db), y) + l2 * (a + t * da) * (Ka + t * Kda) / 2)

    shares = 0.5 ** jnp.arange(30, dtype=K.dtype)
    losses, noise = jax.vmap(loss)(shares), product_noise(K, a + da)
    best = jnp.argmax(losses <= losses.min() * (1 + 16 * (eps + noise)))  # the longest step that is as good as any
    numbers = jnp.stack(
        [losses[best], jnp.abs(Kda + db).max(), product_noise(K, a + shares[best] * da) + eps * jnp.abs(b)]
    )
    return Affine(a + shares[best] * da, b + shares[best] * db), numbers


def _solve_weighted(K: jax.Array, h: jax.Array, l2: Any, right: jax.Array) -> jax.Array:
    """(h K + l2 I)⁻¹ right, through the symmetric √h K √h + l2 I. Where h is 0, so are `right` and the answer."""
    root = jnp.sqrt(h)[:, None]
    factor = jax.lax.linalg.cholesky(root * K * root.T + l2 * jnp.eye(len(K), dtype=K.dtype), symmetrize_input=False)
    return root * cho_solve((factor, True), right / jnp.where(root > 0, root, 1))


_is_finite = light(lambda K: (abs(K.max()) < np.inf) & (abs(K.min()) < np.inf))
