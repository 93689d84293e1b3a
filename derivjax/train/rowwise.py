"""How a user's loss depends on its rows: whether their order matters, and whether it is a sum or a mean over them."""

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
from derivjax.train.programs import call_directly, on_data

# What the weighted sum of the rows' losses is divided by: nothing, the sum of the weights, or the number of rows.
Divisor = Literal["one", "weight", "rows"]

_ORDER_ROWS = 256  # enough to show that the order matters
_ROWS_AT_ONCE = 4096


class RowFunctions:
    """A `Model`'s loss and gradient as functions of a flat vector x of parameters, on any rows of the data.

    They run in NumPy, so that trying several sets of rows compiles nothing.
    """

    def __init__(self, model: Model, params: Any, data: tuple[Any, Any, Any], autodiff: bool = False) -> None:
        """`data` is X, y and the sample weights or None."""
        self.x, self._unravel = flatten(params)
        self.data = jax.tree.map(to_host, data)
        self.rows = len(jax.tree.leaves(self.data)[0])
        self._model = model
        loss = on_data(traceable_loss(model.loss))
        self._traceable = {"loss": loss, "grad": jax.grad(loss) if autodiff else on_data(traceable_grad(model.grad))}
        self._autodiff = autodiff

    def take(self, rows: np.ndarray) -> tuple[Any, Any, Any]:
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

    def group_gradients(self, groups: np.ndarray) -> np.ndarray:
        """The gradient on each row of `groups`, a table of row numbers, with all sample weights 1."""
        X, y, weights = self.take(groups)
        data = X, y, None if weights is None else np.ones_like(weights)
        if not self._is_traceable("grad"):
            each = (jax.tree.map(lambda array, i=i: array[i], data) for i in range(len(groups)))
            return np.stack([self.gradient(self.x, group) for group in each])
        size, blocks = max(_ROWS_AT_ONCE // groups.shape[1], 1), []
        for start in range(0, len(groups), size):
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


def require_exchangeable_rows(problem: Problem) -> None:
    """Raise if a `Model`'s gradient changes with the order of the rows, which shuffled batches do not keep."""
    rows = min(max(problem.batch_size or 0, _ORDER_ROWS), problem.rows)
    data = jax.tree.map(lambda array: array[:rows], (problem.X, problem.y, problem.sample_weight))
    functions = RowFunctions(problem.model, problem.init, data, problem.gradient == "autodiff")
    rng = np.random.default_rng(problem.seed)
    try:
        x = functions.point_nearby(rng)
        in_order, again = functions.gradient(x), functions.gradient(x)
        shuffled = functions.gradient(x, functions.take(rng.permutation(rows)))
    except Exception:  # it may take only batches of its own size. Any other fault comes up again in the fit
        return
    is_repeatable = _add_up([again], in_order, problem.dtype)
    if is_repeatable and not _add_up([shuffled], in_order, problem.dtype):
        raise ValueError(
            "This loss ties rows together: its gradient changes with their order, as that of Cox's partial likelihood "
            "or of a time series does. Shuffled batches would minimise another function. Leave out batch_size or, if "
            "that is what you want, pass check=False."
        )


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
    first = X, y, None if weights is None else factor * weights
    sets = first, functions.take(order[cut:]), functions.data
    gradients = [functions.gradient(x, data) for data in sets]
    for divisor in ("one", "weight", "rows"):
        a, b, whole = (size_of(divisor, data) * gradient for data, gradient in zip(sets, gradients))
        if _add_up([a / factor, b], whole, functions.x.dtype):
            return divisor
    return None


def size_of(divisor: Divisor, data: tuple[Any, Any, Any]) -> float:
    """The value of that divisor for X, y and the sample weights or None."""
    X, _, weights = data
    if divisor == "one":
        return 1.0
    if divisor == "weight" and weights is not None:
        return float(weights.sum(dtype=float))
    return len(jax.tree.leaves(X)[0])


def _add_up(terms: list[np.ndarray], total: np.ndarray, dtype: np.dtype) -> bool:
    """Whether the `terms` sum to `total`, in each entry to a third of the digits of `dtype`."""
    size = sum(map(abs, terms), abs(total))
    tolerance = float(np.finfo(dtype).eps) ** (1 / 3)
    return bool(np.all(abs(sum(terms) - total) <= tolerance * (size + tolerance * size.max())))
