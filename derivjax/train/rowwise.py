"""How a user's loss depends on its rows: whether it ties them together, and whether it is a sum or a mean of them."""

import functools
from collections.abc import Callable
from typing import Any, Literal

import jax
import numpy as np

from derivjax.check import interpreted
from derivjax.check.frontends.jax import trace
from derivjax.models import Model
from derivjax.models.traceable import traceable_grad, traceable_loss
from derivjax.pytree import flatten
from derivjax.train.devices import to_host
from derivjax.train.problem import Problem
from derivjax.train.programs import Data, call_directly, on_data

# What the weighted sum of the rows' losses is divided by: nothing, the sum of the weights, or the number of rows.
Divisor = Literal["one", "weight", "rows"]

_TIED_ROWS = 1024  # enough to show that rows are tied together
_ROWS_AT_ONCE = 4096


class RowFunctions:
    """A `Model`'s loss and gradient as functions of a flat vector x of parameters, on any rows of the data.

    They run in NumPy, so that trying several sets of rows compiles nothing.
    """

    def __init__(self, model: Model, params: Any, data: Data, autodiff: bool = False) -> None:
        self.x, self._unravel = flatten(params)
        self.data: Data = jax.tree.map(to_host, data)
        self.rows = len(jax.tree.leaves(self.data)[0])
        self._model = model
        loss = on_data(traceable_loss(model.loss))
        self._traceable = {"loss": loss, "grad": jax.grad(loss) if autodiff else on_data(traceable_grad(model.grad))}
        self._autodiff = autodiff

    def take(self, rows: np.ndarray) -> Data:
        return jax.tree.map(lambda array: array[rows], self.data)

    def loss(self, x: np.ndarray) -> float:
        return float(self._loss(self._params(x), *self.data))

    def gradient(self, x: np.ndarray, data: Any = None) -> np.ndarray:
        """On all the rows, or on those `data`."""
        return flatten(self._grad(self._params(x), *(data or self.data)))[0].astype(float)

    def gradient_change(self, direction: np.ndarray) -> np.ndarray | None:
        """The derivative of the gradient along `direction`; None if JAX cannot differentiate the gradient."""
        if self._jvp is None:
            return None
        return flatten(self._jvp(self._params(self.x), self._params(direction), *self.data))[0].astype(float)

    def group_gradients(self, data: Data) -> np.ndarray:
        """The gradient on each group of rows, for `data` with an axis of groups before that of the rows."""
        count, group_rows = jax.tree.leaves(data)[0].shape[:2]
        if not self._is_traceable("grad"):
            each = (jax.tree.map(lambda array, i=i: array[i], data) for i in range(count))
            return np.stack([self.gradient(self.x, group) for group in each])
        size, blocks = max(_ROWS_AT_ONCE // group_rows, 1), []
        for start in range(0, count, size):
            block = jax.tree.map(lambda array, start=start: array[start : start + size], data)
            leaves = jax.tree.leaves(self._batched_grad(self._params(self.x), *block))
            blocks.append(np.hstack([leaf.reshape(len(leaf), -1) for leaf in leaves]))
        return np.vstack(blocks).astype(float)

    def point_nearby(self, rng: np.random.Generator) -> np.ndarray:
        """A point beside x where the gradient is finite. At x itself, zeros or a minimum can hide what it does."""
        step = np.where(self.x == 0, 1, self.x) * rng.uniform(-1, 1, self.x.shape)
        for share in (1e-1, 1e-3, 1e-6):
            point = self.x + share * step
            if np.isfinite(self.gradient(point)).all():
                return point
        return self.x

    def _params(self, x: np.ndarray) -> Any:
        return self._unravel(x.astype(self.x.dtype))

    def _is_traceable(self, name: Any) -> bool:
        return self._autodiff or self._traces[name] is not None

    @functools.cached_property
    def _traces(self) -> dict[str, Any]:
        args = self._params(self.x), *self.data
        return {name: trace(on_data(getattr(self._model, name)), *args) for name in ("loss", "grad")}

    def _runnable(self, name: Any) -> Callable[..., Any]:
        if self._is_traceable(name):
            return interpreted(self._traceable[name])

        def on_copies(*args: Any) -> Any:
            with np.errstate(all="ignore"):
                return call_directly(self._model, name, *jax.tree.map(np.array, args))

        return on_copies

    @functools.cached_property
    def _loss(self) -> Callable[..., Any]:
        return self._runnable("loss")

    @functools.cached_property
    def _grad(self) -> Callable[..., Any]:
        return self._runnable("grad")

    @functools.cached_property
    def _batched_grad(self) -> Callable[..., Any]:
        return interpreted(jax.vmap(self._traceable["grad"], in_axes=(None, 0, 0, 0)))

    @functools.cached_property
    def _jvp(self) -> Callable[..., Any] | None:
        def jvp(params: Any, direction: Any, *data: Any) -> Any:
            return jax.jvp(lambda params: self._traceable["grad"](params, *data), (params,), (direction,))[1]

        params = self._params(self.x)
        return None if trace(jvp, params, params, *self.data) is None else interpreted(jvp)


def require_independent_rows(problem: Problem) -> None:
    """Raise if a `Model`'s gradient on shuffled batches would not add up to that on all the rows."""
    rows = min(max(problem.batch_size or 0, _TIED_ROWS), problem.rows)
    data = jax.tree.map(lambda array: array[:rows], Data(problem.X, problem.y, problem.sample_weight))
    functions = RowFunctions(problem.model, problem.init, data, problem.gradient == "autodiff")
    try:
        is_tied = _is_repeatable(functions) and divisor_of(functions) is None and not _is_some_mean(functions)
    except Exception:  # it may take only batches of its own size. Any other fault comes up again in the fit
        return
    if is_tied:
        raise ValueError(
            "This loss is neither a sum nor a mean over rows, so shuffled batches would minimise another function. It "
            "may tie rows together, as Cox's partial likelihood, a time series or a loss over groups does, or add a "
            "penalty to a sum. Leave out batch_size, or give each group one row of X, or write the loss as a mean plus "
            "a fixed penalty. To train on batches all the same, pass check=False."
        )


def _is_repeatable(functions: RowFunctions) -> bool:
    x = functions.point_nearby(np.random.default_rng(0))
    return _add_up([functions.gradient(x)], functions.gradient(x), functions.x.dtype)


def _is_some_mean(functions: RowFunctions) -> bool:
    """Whether the gradient is a fixed mix of those on two parts of the rows, as for a mean over the rows of a mask."""
    rng = np.random.default_rng(0)
    points = functions.point_nearby(rng), functions.point_nearby(rng)
    parts = [functions.take(rows) for rows in np.array_split(rng.permutation(functions.rows), 2)]
    a, b, whole = (np.concatenate([functions.gradient(x, data) for x in points]) for data in (*parts, functions.data))
    share = (whole - b) @ (a - b) / max((a - b) @ (a - b), np.finfo(float).tiny)
    return bool(0 <= share <= 1) and _add_up([share * a, (1 - share) * b], whole, functions.x.dtype)


def divisor_of(functions: RowFunctions) -> Divisor | None:
    """What makes the loss a sum or a mean over rows; None if it is neither.

    The rows are shuffled and split unequally. The gradients on the two parts, each times its divisor, must add up to
    that on the whole. One part's sample weights are doubled, which tells a mean by weight from a mean by count.
    """
    rng = np.random.default_rng(0)
    x = functions.point_nearby(rng)
    order, cut = rng.permutation(functions.rows), max(functions.rows // 3, 1)
    X, y, weights = functions.take(order[:cut])
    factor = 1 if weights is None else 2
    first = Data(X, y, None if weights is None else factor * weights)
    sets = first, functions.take(order[cut:]), functions.data
    gradients = [functions.gradient(x, data) for data in sets]
    for divisor in ("one", "weight", "rows"):
        a, b, whole = (size_of(divisor, data) * gradient for data, gradient in zip(sets, gradients))
        if _add_up([a / factor, b], whole, functions.x.dtype):
            return divisor
    return None


def size_of(divisor: Divisor, data: Data) -> float:
    """The value of that divisor for these rows."""
    if divisor == "one":
        return 1.0
    if divisor == "weight" and data.weights is not None:
        return float(data.weights.sum(dtype=float))
    return len(jax.tree.leaves(data.X)[0])


def _add_up(terms: list[np.ndarray], total: np.ndarray, dtype: np.dtype) -> bool:
    """Whether the `terms` sum to `total`, in each entry to a third of the digits of `dtype`.

    A small entry may be what is left of terms that cancel, so it counts as a hundredth of the largest.
    """
    size = sum(map(abs, terms), abs(total))
    tolerance = float(np.finfo(dtype).eps) ** (1 / 3)
    return bool(np.all(abs(sum(terms) - total) <= tolerance * (size + 0.01 * size.max())))
