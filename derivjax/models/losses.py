"""Pointwise losses of a score z against a target y, each with its first and second derivatives by hand.

`y` has the shape of `z`, and so has every result; a row's loss is the sum of `value` along that row. The formulas run
on NumPy arrays as NumPy and on JAX arrays as JAX, so a solver on the host compiles nothing.
"""

from typing import Any, Protocol


class Loss(Protocol):
    @staticmethod
    def output(z: Any) -> Any:
        """The prediction h that a score stands for."""

    @staticmethod
    def value(z: Any, y: Any) -> Any:
        """The loss l, entry by entry."""

    @staticmethod
    def slope(z: Any, y: Any) -> Any:
        """dl/dz."""

    @staticmethod
    def curvature(z: Any, y: Any, dz: Any) -> Any:
        """d²l/dz² applied to a change `dz` of the scores."""


class Squared:
    """l = (z - y)² / 2,   dl/dz = z - y,   d²l/dz² = 1."""

    @staticmethod
    def output(z: Any) -> Any:
        return z

    @staticmethod
    def value(z: Any, y: Any) -> Any:
        return (z - y) ** 2 / 2

    @staticmethod
    def slope(z: Any, y: Any) -> Any:
        return z - y

    @staticmethod
    def curvature(z: Any, y: Any, dz: Any) -> Any:
        return dz


class Logistic:
    """The log loss of h = sigmoid(z), for y in [0, 1].

        l       = -y log h - (1 - y) log(1 - h) = log(1 + exp z) - y z
        dl/dz   = h - y
        d²l/dz² = h (1 - h)

    Each is written in e = exp(-|z|) and u = [z >= 0], so that nothing overflows and a small result keeps its digits:
    l = log(1 + e) + (u - y) z, and h - y = (u - y) + (1 - 2u) e / (1 + e). Both sides of z = 0 are the same smooth
    function, so autodiff is right there too.
    """

    @staticmethod
    def output(z: Any) -> Any:
        u, e = _side_and_decay(z)
        return (u + (1 - u) * e) / (1 + e)

    @staticmethod
    def value(z: Any, y: Any) -> Any:
        u, e = _side_and_decay(z)
        return z.__array_namespace__().log1p(e) + (u - y) * z

    @staticmethod
    def slope(z: Any, y: Any) -> Any:
        u, e = _side_and_decay(z)
        return (u - y) + (1 - 2 * u) * e / (1 + e)

    @staticmethod
    def curvature(z: Any, y: Any, dz: Any) -> Any:
        _, e = _side_and_decay(z)
        return e / (1 + e) ** 2 * dz


class Softmax:
    """The cross-entropy of p = softmax(z) along each row, for targets y (m, K) whose row sums s are usually 1.

    l       = -Σ y_k log p_k,   where log p_k = z_k - log Σ exp z
    dl/dz   = s p - y                since d(log p_k)/dz_j = [k = j] - p_j
    d²l/dz² = s (diag(p) - p pᵀ)
    """

    @staticmethod
    def output(z: Any) -> Any:
        e = z.__array_namespace__().exp(z - z.max(axis=-1, keepdims=True))
        return e / _row_sums(e)

    @staticmethod
    def value(z: Any, y: Any) -> Any:
        xp = z.__array_namespace__()
        shifted = z - z.max(axis=-1, keepdims=True)
        return y * (xp.log(_row_sums(xp.exp(shifted))) - shifted)

    @staticmethod
    def slope(z: Any, y: Any) -> Any:
        return _row_sums(y) * Softmax.output(z) - y

    @staticmethod
    def curvature(z: Any, y: Any, dz: Any) -> Any:
        p = Softmax.output(z)
        return _row_sums(y) * p * (dz - _row_sums(p * dz))


def one_hot(y: Any, classes: int, dtype: Any) -> Any:
    """Classes y (m,) in 0..K-1 as targets (m, K). Any other label gives a row of NaN, since a trace cannot raise."""
    xp = y.__array_namespace__()
    matches = y[:, None] == xp.arange(classes)[None]
    return xp.where(matches.any(axis=1, keepdims=True), matches.astype(dtype), xp.nan)


def _side_and_decay(z: Any) -> tuple[Any, Any]:
    """u = [z >= 0] and exp(-|z|), by arithmetic: on random signs, NumPy's `where` costs more than its `exp`."""
    u = (z >= 0).astype(z.dtype)
    return u, z.__array_namespace__().exp((1 - 2 * u) * z)


def _row_sums(values: Any) -> Any:
    return values.sum(axis=-1, keepdims=True)
