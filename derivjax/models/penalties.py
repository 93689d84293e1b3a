"""The L2 and L1 penalties on weights, with their derivatives by hand. A model divides them by m."""

from typing import Any, NamedTuple

import jax
import numpy as np

from derivjax.pytree import pytree_dataclass, static


@pytree_dataclass
class Labelled:
    """Strengths that came as a pandas Series or frame. `fit` matches their labels with the columns of X.

    The pure methods see no column names, and take the values in the order given.
    """

    values: Any
    features: tuple[Any, ...] = static()  # the label of each row of `values`
    classes: tuple[Any, ...] = static()  # of each column, if there are any


def as_strength(value: Any, name: str) -> Any:
    """A penalty's strength as a model stores it: a float, or a read-only copy of an array. Tracers pass unchecked."""
    if isinstance(value, jax.core.Tracer):  # pyright: ignore[reportAttributeAccessIssue]
        return value
    if isinstance(value, Labelled):
        return value
    array = np.asarray(value)
    if array.dtype.kind not in "iufb":
        raise ValueError(f"{name} must be a number, or an array of one number per weight, not {value!r}.")
    array = array.astype(float)
    bad = np.argwhere(~(np.isfinite(array) & (array >= 0)))
    if len(bad):
        where = f"{name}{bad[0].tolist()}" if array.ndim else "it"
        raise ValueError(f"{name} must be finite and not negative, but {where} is {array[tuple(bad[0])]}.")
    array.flags.writeable = False
    if hasattr(value, "iloc"):
        return Labelled(values=array, features=tuple(value.index), classes=tuple(getattr(value, "columns", ())))
    return array if array.ndim else float(array)


class Penalty(NamedTuple):
    """P = Σ l2 w² / 2 + Σ l1 |w|,   dP/dw = l2 w + l1 sign(w),   d²P/dw² = diag(l2).

    At w = 0 the subgradient of |w| is taken as 0. `value` writes |w| as w sign(w), so that autodiff takes the same.
    """

    l2: Any
    l1: Any

    @classmethod
    def on(cls, weights: Any, l2: Any, l1: Any = 0.0) -> "Penalty":
        """Strengths laid out like `weights`. Each is one number, one per weight, or one per row of a weight matrix."""
        return cls(_spread(l2, weights, "l2"), _spread(l1, weights, "l1"))

    def value(self, w: Any) -> Any:
        return (self.l2 * w * w / 2 + self.l1 * w * w.__array_namespace__().sign(w)).sum()

    def slope(self, w: Any) -> Any:
        return self.l2 * w + self.l1 * w.__array_namespace__().sign(w)

    def curvature(self, dw: Any) -> Any:
        """d²P/dw² applied to a change `dw` of the weights."""
        return self.l2 * dw


def _spread(strength: Any, weights: Any, name: str) -> Any:
    if isinstance(strength, Labelled):
        strength = strength.values
    xp, shape = weights.__array_namespace__(), np.shape(strength)
    if shape not in ((), weights.shape, weights.shape[:1]):
        raise ValueError(
            f"{name} has shape {shape}, but the weights have shape {weights.shape}. "
            "Give one number, or one for each weight; the bias is never penalised."
        )
    # astype copies: JAX remembers a NumPy array's conversion by its identity, whatever the float width in force
    strength = strength.astype(weights.dtype) if shape else xp.asarray(strength, weights.dtype)
    return xp.broadcast_to(strength.reshape(shape + (1,) * (weights.ndim - len(shape))), weights.shape)
