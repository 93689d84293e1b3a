"""A model's loss on its training data, as one argument that a compiled loop can take."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from derivjax.fused.sparse import SparseRows
from derivjax.models import LinearRegression, Model
from derivjax.pytree import pytree_dataclass, static
from derivjax.train.devices import replicate
from derivjax.train.moments import Moments, moments_of
from derivjax.train.precision import full_products
from derivjax.train.problem import Problem
from derivjax.train.programs import Program
from derivjax.train.stored import can_store, store


@pytree_dataclass
class Objective:
    """The data and the model's numbers are leaves, so that new ones of the same shape compile nothing."""

    model: Any  # or a user's `Program`, or the `Moments` of a least-squares problem, which need no data
    X: Any
    y: Any
    sample_weight: Any
    m: Any
    scale: Any = None  # of a weighted batch: its weight, over that of the average batch
    rows: int = static()  # any rows after these are only padding
    gradient: str = static()
    sharding: Any = static()  # of X

    @classmethod
    def of(cls, problem: Problem, full_passes: int) -> "Objective":
        """The problem's objective on its devices, for a solver that may evaluate it on all rows that many times.

        With no such passes, it is only for `batch`.
        """
        model, data = problem.model, (problem.X, problem.y, problem.sample_weight)
        first_part = jax.tree.leaves(problem.X)[0]
        sharding = (first_part if isinstance(first_part, jax.Array) else jax.device_put(0)).sharding
        gradient = problem.gradient
        if isinstance(model, Model):
            rows = problem.rows if full_passes else problem.batch_size
            model, gradient = _program(problem, rows, sharding), "analytic"  # the program holds whichever is wanted
        else:
            if _moments_pay(problem, full_passes):
                model, data = moments_of(problem), (None, None, None)
            elif scipy.sparse.issparse(problem.X):
                data = (SparseRows.of(problem.X, min(problem.batch_size or 0, problem.rows)), *data[1:])
            model = jax.tree.map(lambda leaf: np.array(leaf, problem.dtype), model)
        model, m = replicate((model, np.array(problem.m, problem.dtype)), sharding)
        X, y, weights = jax.device_put(data, sharding)
        if gradient == "analytic" and full_passes and can_store(model, X):
            model, X = store(model, X)
        return cls(
            model=model, X=X, y=y, sample_weight=weights, m=m, rows=problem.rows, gradient=gradient, sharding=sharding
        )

    def loss(self, params: Any) -> jax.Array:
        return self._apply(self.model.loss, params)

    def grad(self, params: Any) -> Any:
        return self._apply(self.model.grad, params) if self.gradient == "analytic" else jax.grad(self.loss)(params)

    def loss_and_grad(self, params: Any) -> tuple[jax.Array, Any]:
        if self.gradient == "autodiff":
            return jax.value_and_grad(self.loss)(params)
        if hasattr(self.model, "loss_and_grad"):
            return self._apply(self.model.loss_and_grad, params)
        return self.loss(params), self.grad(params)

    def batch(self, rows: jax.Array) -> "Objective":
        """An estimate of this objective from those rows. For a built-in model it is unbiased, weights or none."""
        take = lambda array: array.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)
        X = self.X.take(rows) if isinstance(self.X, SparseRows) else jax.tree.map(take, self.X)
        y, weights = jax.tree.map(take, (self.y, self.sample_weight))
        if self.sharding.num_devices > 1 and len(rows) % self.sharding.num_devices == 0:
            X, y, weights = jax.lax.with_sharding_constraint((X, y, weights), self.sharding)
        scale = None if weights is None else weights.mean() * self.rows / self.m
        if scale is not None and isinstance(self.model, Program):  # how its loss uses the weights is its own affair
            scale = jnp.sign(scale)
        return dataclasses.replace(self, X=X, y=y, sample_weight=weights, scale=scale, rows=len(rows))

    def _apply(self, method: Any, params: Any) -> Any:
        if isinstance(self.model, Moments):
            return method(params)
        if isinstance(self.model, Program):
            data = jax.tree.map(lambda array: array[: self.rows], (self.X, self.y, self.sample_weight))
            result = method(params, *data)
        else:
            result = method(params, self.X, self.y, sample_weight=self.sample_weight, m=self.m)
        if self.scale is None:
            return result
        return jax.tree.map(lambda leaf: jnp.where(self.scale > 0, self.scale * leaf, 0), result)


def platform_of(sharding: Any) -> str:
    return next(iter(sharding.device_set)).platform


def _program(problem: Problem, rows: int | None, sharding: Any) -> Program:
    """The user's model, traced for that many rows."""
    resized = lambda array: jax.ShapeDtypeStruct((rows, *array.shape[1:]), array.dtype)
    data = jax.tree.map(resized, (problem.X, problem.y, problem.sample_weight))
    with full_products(platform_of(sharding)):
        return Program.of(problem.model, problem.gradient == "autodiff", problem.init, *data)


def _moments_pay(problem: Problem, full_passes: int) -> bool:
    """Whether XᵀX is smaller than X, and costs less to form than the passes over X that it saves."""
    if not isinstance(problem.model, LinearRegression) or problem.gradient != "analytic":
        return False
    rows, n = problem.X.shape
    return 2 * n <= rows and not scipy.sparse.issparse(problem.X) and full_passes >= 8 + n / 15
