"""A linear model with a pointwise loss of the user's own."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from derivjax.fused.gram import bucket, pad_rows
from derivjax.models.linear import LinearRegressor
from derivjax.models.losses import Curvature, Pointwise, log_of_mean
from derivjax.models.traceable import entrywise
from derivjax.pytree import pytree_dataclass

Formula = Callable[[Any, Any], Any]


@dataclasses.dataclass(frozen=True)
class Loss:
    """Your own loss of a score against a target, with its first two derivatives, for `GLM`. `fit` checks them.

    value(z, y)       the loss of each row, for scores z (m,) and targets y (m,); take no sum or mean
    slope(z, y)       its derivative in z
    curvature(z, y)   the derivative of `slope` in z
    predict(z)        the prediction that a score stands for; by default the score itself

    They act on each entry alone, and may be written with JAX or NumPy.
    """

    value: Formula
    slope: Formula
    curvature: Formula
    predict: Callable[[Any], Any] | None = None

    def __post_init__(self) -> None:
        for name, fn in vars(self).items():
            if not callable(fn) and (fn is not None or name != "predict"):
                raise ValueError(f"A Loss's {name} must be a function, not a {type(fn).__name__}.")

    def __repr__(self) -> str:
        given = [fn for fn in vars(self).values() if fn is not None]
        return f"Loss({', '.join(getattr(fn, '__name__', None) or repr(fn) for fn in given)})"


@dataclasses.dataclass(frozen=True)
class UserLoss(Pointwise):
    """A `Loss` as the chain rule takes it. Nothing is assumed of it: not its sign, its units or its convexity."""

    formulas: Loss

    convex = False

    def value(self, z: Any, y: Any) -> Any:
        return entrywise(self.formulas.value, z, y, name="A Loss's value")

    def slope(self, z: Any, y: Any) -> Any:
        return entrywise(self.formulas.slope, z, y, name="A Loss's slope")

    def curvature(self, z: Any, y: Any) -> Curvature:
        return Curvature(entrywise(may_be_constant(self.formulas.curvature), z, y, name="A Loss's curvature"))

    def output(self, z: Any) -> Any:
        predict = self.formulas.predict
        if predict is None:
            return z
        padded = z
        if isinstance(z, np.ndarray):  # `predict` may use jax.numpy, which compiles for each new size
            padded = pad_rows(z, bucket(len(z)), "edge")
        return entrywise(predict, padded, name="A Loss's predict")[: len(z)]

    def starts(self, mean: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
        """Scores may be in the units of y, or of its logarithm, or neither, and the loss may not be defined at 0."""
        return [np.zeros(1), mean, np.median(y, keepdims=True), log_of_mean(mean), np.ones(1), -np.ones(1)]

    def runs_on(self, z: Any, y: Any, dz: Any, damping: Any) -> Any:
        """A long step may be only a matter of units, unless it flattens the loss, or only the damping ends it."""
        before, after = (self.curvature(at, y).diagonal for at in (z, z + dz))
        flattens = super().runs_on(z, y, dz, damping) & (after < 0.6 * before) & (after > 0)
        return flattens | (abs(dz) * damping > 0.01)


@pytree_dataclass
class GLM(LinearRegressor):
    """A linear model with your own `dj.Loss` l of the scores z = X w + b.

        J       = Σ l(z, y) / m + Σ l2 w² / 2m + Σ l1 |w| / m
        dJ/dw   = (Xᵀ slope(z, y) + l2 w + l1 sign(w)) / m,      dJ/db = Σ slope(z, y) / m
        d²J/dw² = (Xᵀ diag(curvature(z, y)) X + diag(l2)) / m

    As for every model, `model.loss` is the method that gives J. The `Loss` is kept as `model.formulas`.
    """

    formulas: Any = dataclasses.field(default=None, metadata={"static": True, "keyword": "loss"})

    def __init__(
        self, loss: Loss | None = None, *, l2: Any = 0.0, l1: Any = 0.0, intercept: bool = True, formulas: Any = None
    ) -> None:
        """`formulas` is the name by which `dataclasses.replace` hands on the `loss`."""
        formulas = formulas if loss is None else loss
        if not isinstance(formulas, Loss):
            raise ValueError(f"GLM needs loss=dj.Loss(value, slope, curvature), not {formulas!r:.60}.")
        vars(self).update(formulas=formulas, l2=l2, l1=l1, intercept=intercept)
        self.__post_init__()

    @property
    def pointwise(self) -> Pointwise:  # pyright: ignore[reportIncompatibleVariableOverride]
        return UserLoss(self.formulas)

    def decision_function(self, params: Any, X: Any, *, offset: Any = None) -> jax.Array:
        """The scores z, (m,)."""
        return self._scores(params, X, offset)

    def uncached(self) -> "GLM":
        """This model under an identity that JAX has compiled nothing for, so that a global it reads is not stale."""
        return dataclasses.replace(
            self, formulas=dataclasses.replace(self.formulas, value=functools.partial(self.formulas.value))
        )


def may_be_constant(curvature: Formula) -> Formula:
    """`curvature`, which may now return one number for all rows."""

    @functools.wraps(curvature)
    def for_each_row(z: Any, y: Any) -> Any:
        h = curvature(z, y)
        return h if h is None or np.ndim(h) else h + 0 * z

    return for_each_row
