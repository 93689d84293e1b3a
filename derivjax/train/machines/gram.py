"""Fit kernel ridge and kernel logistic regression by factoring the Gram matrix K of all the rows.

With the rows as centres, the gradient in a is K (r + v a), where r is the model's `row_slopes` and v a its
`centre_slopes`. Newton's method makes the bracket vanish, which is well posed for l2 > 0 even where K is singular. K
stays on its device, and the vectors are on the host.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve
from scipy.linalg import get_lapack_funcs

from derivjax.fused.gram import bucket, pad_rows
from derivjax.fused.jit_unless_cpu import is_on_cpu, jit_unless_cpu
from derivjax.fused.memory import require_memory
from derivjax.models import Affine
from derivjax.models.base import Mean
from derivjax.train.line_search import Trial, line_search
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


class _Point(NamedTuple):
    a: np.ndarray
    b: np.ndarray
    Ka: np.ndarray


class _System(NamedTuple):
    """m times a machine's loss on rows that are its centres, padded with rows that weigh nothing."""

    model: Any
    K: jax.Array
    y: np.ndarray
    mean: Mean  # the sample weights themselves, and an m of 1
    autodiff: bool

    def point(self, a: np.ndarray, b: Any) -> _Point:
        return _Point(a, np.asarray(b, a.dtype), np.asarray(_times(self.K, a)) if a.any() else a)

    def loss(self, at: _Point) -> Any:
        return self._data_loss(at.Ka + at.b) + self.model.centre_slopes(at.a, self.mean) @ at.Ka / 2

    def slope(self, at: _Point, along: _Point) -> Any:
        return self._row_slopes(at) @ (along.Ka + along.b) + self.model.centre_slopes(at.a, self.mean) @ along.Ka

    def newton_step(self, at: _Point) -> _Point:
        """With h = dr/dz, it solves (h K + v I) da + h db = -(r + v a) and, if there is a bias, Σ (a + da) = 0.

        The second equation is dJ/db = 0, given the first.
        """
        model, mean = self.model, self.mean
        h = np.maximum(model.row_curvatures(at.Ka + at.b, self.y, mean), np.finfo(self.y.dtype).eps * mean.share)
        right = np.stack([-self._row_slopes(at) - model.centre_slopes(at.a, mean), h], axis=1)
        plain, per_bias = _solve_weighted(self.K, h, model.centre_slopes(1.0, mean), right).T
        db = (at.a + plain).sum() / per_bias.sum() if model.intercept else 0
        return self.point(plain - db * per_bias, db)

    def noise(self, at: _Point) -> float:
        """The rounding error of a score."""
        return float(_product_noise(self.K, at.a) + np.finfo(self.y.dtype).eps * abs(at.b))

    def _data_loss(self, z: Any) -> Any:
        return self.mean.of(self.model.pointwise.value(z, self.y))

    def _row_slopes(self, at: _Point) -> np.ndarray:
        z = at.Ka + at.b
        if self.autodiff:
            return np.asarray(jax.grad(self._data_loss)(z))
        return self.model.row_slopes(z, self.y, self.mean)


def _on_gram_matrix(solve: Callable[[Problem, _System, Affine], Solution | None]) -> Solver:
    """A solver that gives `solve` the system and a start. `solve` gives None if rounding wins."""

    @functools.wraps(solve)
    def solver(problem: Problem) -> Solution:
        model, weights = problem.model, weights_of(problem)
        rows = np.flatnonzero(weights)
        size, job = bucket(len(rows)), f"{type(model).__name__} on {len(rows):,} rows"
        require_memory(4 * size**2 * problem.X.dtype.itemsize, job, FEWER_CENTRES)
        X, padded = take_rows(problem.X, rows), lambda column: pad_rows(np.asarray(column)[rows], size, "constant")
        K = model.kernel(*[pad_rows(X, size, "edge")] * 2)
        require_finite_kernel(bool(_is_finite(K)), problem)
        y, mean = padded(problem.y).astype(X.dtype), Mean(padded(weights), 1)
        a, b = model.init(problem.X, problem.y) if problem.init is None else problem.init
        with np.errstate(all="ignore"):
            solution = solve(problem, _System(model, K, y, mean, problem.gradient == "autodiff"), Affine(padded(a), b))
        if solution is None:
            TooNarrow.signal(problem)
            del K
            reason = (
                f"l2={model.l2:g} is lost in rounding beside the values of {model.kernel} on this data, or that is not "
                "a kernel, so the fit left out the directions it cannot resolve. Scale the features, or raise l2."
            )
            return solve_in_features(problem)._replace(stop="stalled", reason=reason)
        a, b = solution.params
        return solution._replace(params=Affine(a[: len(rows)], b), model=model.bind(X))

    return widening(solver)


@_on_gram_matrix
def solve_ridge(problem: Problem, system: _System, start: Affine) -> Solution | None:
    """The loss is quadratic, so one step from 0 solves (s K + l2 I) a = s y."""
    end = system.newton_step(system.point(np.zeros_like(start.weights), 0))
    if not system.noise(end) <= TOLERABLE * np.abs(system.y).max():
        return None
    return Solution(Affine(end.a, end.b), system.loss(end)[None] / problem.m, 1, "converged")


@_on_gram_matrix
def solve_logistic(problem: Problem, system: _System, start: Affine) -> Solution | None:
    """Newton's method, until a full step would move no score by more than `tol`, or than its rounding error."""
    most, eps = MAX_STEPS if problem.max_steps is None else problem.max_steps, np.finfo(system.y.dtype).eps
    tol = float(eps) ** 0.5 if problem.tol is None else problem.tol
    # Far out there is no curvature to guide Newton's method, so a start must beat that of 0.
    here = min(system.point(*start), system.point(0 * start.weights, 0), key=system.loss)
    losses, stop = [], "max_steps"
    while stop == "max_steps" and len(losses) < most:
        step = system.newton_step(here)

        def evaluate(t: Any, here: _Point = here, step: _Point = step) -> Trial:
            there = _Point(*(old + np.asarray(t, old.dtype) * change for old, change in zip(here, step)))
            return Trial(there, system.loss(there), system.slope(there, step))

        move, noise, loss = np.abs(step.Ka + step.b).max(), system.noise(whole := evaluate(1).point), system.loss(here)
        if move <= max(tol, 16 * noise):
            here, stop = whole, "converged"
        else:
            outcome = line_search(evaluate, Trial(here, loss, system.slope(here, step)), 16 * (eps + noise) * loss)
            here = system.point(*outcome.point[:2])
            move = move if outcome.t else np.nan
        if not (system.noise(here) <= TOLERABLE and np.isfinite(move)):
            return None
        losses.append(system.loss(here) / problem.m)
        problem.progress(len(losses), most, losses[-1])
    return Solution(Affine(here.a, here.b), np.array(losses, system.y.dtype), len(losses), stop)


def _solve_weighted(K: jax.Array, h: np.ndarray, l2: float, right: np.ndarray) -> np.ndarray:
    """(h K + l2 I)⁻¹ right, through the symmetric √h K √h + l2 I, or NaN if that has no Cholesky factor.

    Where h is 0, so are `right` and the answer.
    """
    root = np.sqrt(h)[:, None]
    solve = _solve_on_host if is_on_cpu(K) else _solve_on_device
    return root * np.asarray(solve(K, root, l2, right / np.where(root > 0, root, 1)))


@jax.jit
def _solve_on_device(K: jax.Array, root: jax.Array, l2: float, right: jax.Array) -> jax.Array:
    factor = jax.lax.linalg.cholesky(root * K * root.T + l2 * jnp.eye(len(K), dtype=K.dtype), symmetrize_input=False)
    return cho_solve((factor, True), right)


def _solve_on_host(K: jax.Array, root: np.ndarray, l2: float, right: np.ndarray) -> np.ndarray:
    """LAPACK factors one copy in place and without the padding, where XLA would make three."""
    size = np.flatnonzero(root).max(initial=0) + 1
    M = np.asarray(K)[:size, :size] * root[:size]
    M *= root[:size].T
    M.flat[:: size + 1] += l2
    (posv,) = get_lapack_funcs(("posv",), (M,))  # pyright: ignore[reportGeneralTypeIssues]
    _, solved, failed = posv(M.T, right[:size], lower=True, overwrite_a=True)
    return pad_rows(solved + np.nan if failed else solved, len(right), "constant")


_times = jit_unless_cpu(lambda K, a: K @ a)
_product_noise = jit_unless_cpu(lambda K, a: product_noise(K.diagonal(), a))
_is_finite = jit_unless_cpu(lambda K: (abs(K.max()) < np.inf) & (abs(K.min()) < np.inf))
