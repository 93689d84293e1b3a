"""Pointwise losses of a score z against a target y, each with its first and second derivatives by hand.

`y` has the shape of `z`, and so has every result; a row's loss is the sum of `value` along that row. The formulas run
on NumPy arrays as NumPy and on JAX arrays as JAX, so a solver on the host compiles nothing.
"""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np


class Curvature(NamedTuple):
    """d²l/dz_k dz_j for each row: `diagonal[k]` where k = j, and -p_k p_j elsewhere, with p the `coupling`."""

    diagonal: Any  # shaped like z, or None for 1
    coupling: Any = None  # (m, K), or None if each row has one score

    def times(self, dz: Any) -> Any:
        """The change in the slopes when the scores change by `dz`."""
        change = dz if self.diagonal is None else self.diagonal * dz
        if self.coupling is None:
            return change
        moved = self.coupling * dz
        return change - self.coupling * (_row_sums(moved) - moved)


@dataclass(frozen=True)
class Pointwise:
    """A loss is `value`, `slope` and `curvature`. The rest is what it may tell the models and their solvers."""

    convex: ClassVar[bool] = True
    quadratic: ClassVar[bool] = False  # its curvature is 1 everywhere
    joint: ClassVar[bool] = False  # a row has a score for each class, and only their differences count
    from_zero: ClassVar[bool] = False  # a perfect prediction costs 0, so the size of the loss measures the misfit
    target_range: ClassVar[tuple[float, float]] = (-math.inf, math.inf)
    runaway: ClassVar[str] = "The loss keeps falling as some rows' scores run off"  # why it may have no minimum

    def value(self, z: Any, y: Any) -> Any:
        """The loss l, entry by entry."""
        raise NotImplementedError

    def slope(self, z: Any, y: Any) -> Any:
        """dl/dz."""
        raise NotImplementedError

    def curvature(self, z: Any, y: Any) -> Curvature:
        """d²l/dz²."""
        raise NotImplementedError

    def output(self, z: Any) -> Any:
        """The prediction h that a score stands for."""
        return z

    def damped(self, z: Any, y: Any, damping: Any) -> Curvature:
        """The curvature for a Newton step: never negative, and such that no row asks to move by over 1 / `damping`."""
        return Curvature(self.curvature(z, y).diagonal.clip(0) + damping * abs(self.slope(z, y)))

    def targets(self, y: Any, z: Any) -> Any:
        """y in the shape and type of z. One that the loss is not meant for becomes NaN, since a trace cannot raise."""
        y, (low, high) = y.astype(z.dtype), self.target_range
        if (low, high) == (-math.inf, math.inf):
            return y
        return y.__array_namespace__().where((low <= y) & (y <= high), y, math.nan)

    def draw_targets(self, rng: np.random.Generator, shape: Any) -> np.ndarray:
        """Random values to regress on, for a check."""
        return rng.standard_normal(shape)

    def starts(self, mean: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
        """Scores to give every row at first, for targets `y` with that weighted `mean`. A solver takes the best."""
        return [mean]

    def contrasts(self, z: Any, y: Any) -> Any:
        """The part of the scores, or of a change in them, on which the loss depends."""
        return z

    def runs_on(self, z: Any, y: Any, dz: Any, damping: Any) -> Any:
        """Whether a Newton step `dz` is long. Near a minimum steps shrink; down the tail of exp(-z) each adds 1."""
        return abs(self.contrasts(dz, y)) > 0.5 + 1e-3 * abs(self.contrasts(z, y))


class Squared(Pointwise):
    """l = (z - y)² / 2,   dl/dz = z - y,   d²l/dz² = 1."""

    quadratic = from_zero = True

    def value(self, z: Any, y: Any) -> Any:
        return (z - y) ** 2 / 2

    def slope(self, z: Any, y: Any) -> Any:
        return z - y

    def curvature(self, z: Any, y: Any) -> Curvature:
        return Curvature(None)

    def damped(self, z: Any, y: Any, damping: Any) -> Curvature:
        return self.curvature(z, y)


class _CrossEntropy(Pointwise):
    from_zero = True
    target_range = (0, 1)
    runaway = "The classes are quasi-separable: some rows can be classified perfectly at no cost to the rest"


class Logistic(_CrossEntropy):
    """The log loss of h = sigmoid(z), for y in [0, 1].

        l       = -y log h - (1 - y) log(1 - h) = log(1 + exp z) - y z
        dl/dz   = h - y
        d²l/dz² = h (1 - h)

    Each is written in e = exp(-|z|) and u = [z >= 0], so that nothing overflows and a small result keeps its digits:
    l = log(1 + e) + (u - y) z, and h - y = (u - y) + (1 - 2u) e / (1 + e). Both sides of z = 0 are the same smooth
    function, so autodiff is right there too.
    """

    def value(self, z: Any, y: Any) -> Any:
        u, e = _side_and_decay(z)
        return z.__array_namespace__().log1p(e) + (u - y) * z

    def slope(self, z: Any, y: Any) -> Any:
        u, e = _side_and_decay(z)
        return (u - y) + (1 - 2 * u) * e / (1 + e)

    def curvature(self, z: Any, y: Any) -> Curvature:
        _, e = _side_and_decay(z)
        return Curvature(e / (1 + e) ** 2)

    def output(self, z: Any) -> Any:
        u, e = _side_and_decay(z)
        return (u + (1 - u) * e) / (1 + e)

    def starts(self, mean: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
        return [log_of_mean(mean) - log_of_mean(1 - mean)]


class Softmax(_CrossEntropy):
    """The cross-entropy of p = softmax(z) along each row, for targets y (m, K) whose row sums s are usually 1.

    l       = -Σ y_k log p_k,   where log p_k = z_k - log Σ exp z
    dl/dz   = s p - y                since d(log p_k)/dz_j = [k = j] - p_j
    d²l/dz² = s (diag(p) - p pᵀ)
    """

    joint = True

    def value(self, z: Any, y: Any) -> Any:
        xp = z.__array_namespace__()
        shifted = z - z.max(axis=-1, keepdims=True)
        return y * (xp.log(_row_sums(xp.exp(shifted))) - shifted)

    def slope(self, z: Any, y: Any) -> Any:
        r = _row_sums(y) * self.output(z) - y
        return r - y * _row_sums(r)  # that sum is 0, which gives back the digits that p - 1 loses when p is near 1

    def curvature(self, z: Any, y: Any) -> Curvature:
        return self.damped(z, y, 0)

    def output(self, z: Any) -> Any:
        e = z.__array_namespace__().exp(z - z.max(axis=-1, keepdims=True))
        return e / _row_sums(e)

    def damped(self, z: Any, y: Any, damping: Any) -> Curvature:
        """The curvature at probabilities that are moved a little towards the targets."""
        xp, s = z.__array_namespace__(), _row_sums(y)
        damping = xp.minimum(xp.asarray(damping, z.dtype), 1)  # past half way to the targets, the curvature would fall
        p = (self.output(z) + damping * y) / (1 + damping)
        others = xp.where(p > 0.5, _row_sums(p * (p <= 0.5)), 1 - p)  # 1 - p, without cancellation
        return Curvature(s * p * others, xp.sqrt(s) * p)

    def targets(self, y: Any, z: Any) -> Any:
        return one_hot(y, z.shape[1], z.dtype) if y.ndim == 1 else super().targets(y, z)

    def starts(self, mean: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
        return [log_of_mean(mean)]

    def contrasts(self, z: Any, y: Any) -> Any:
        """Differences from the row's own class, which are the ones that keep their digits."""
        return z - _row_sums(y * z)


SQUARED, LOGISTIC, SOFTMAX = Squared(), Logistic(), Softmax()


def binary_probabilities(z: Any) -> Any:
    """The probabilities (m, 2) of classes 0 and 1, from the log-odds z (m,) of class 1."""
    return LOGISTIC.output(z[None] * np.array([[-1], [1]], z.dtype)).T  # NumPy is slow along an axis of two


def one_hot(y: Any, classes: int, dtype: Any) -> Any:
    """Classes y (m,) in 0..K-1 as targets (m, K). Any other label gives a row of NaN, since a trace cannot raise."""
    xp = y.__array_namespace__()
    matches = y[:, None] == xp.arange(classes)[None]
    return xp.where(matches.any(axis=1, keepdims=True), matches.astype(dtype), xp.nan)


def log_of_mean(mean: np.ndarray) -> np.ndarray:
    """The logarithm of a mean that may be 0, as in a sample that lacks a rare class."""
    return np.log(np.maximum(mean, np.finfo(float).eps))


def _side_and_decay(z: Any) -> tuple[Any, Any]:
    """u = [z >= 0] and exp(-|z|), by arithmetic: on random signs, NumPy's `where` costs more than its `exp`."""
    u = (z >= 0).astype(z.dtype)
    return u, z.__array_namespace__().exp((1 - 2 * u) * z)


def _row_sums(values: Any) -> Any:
    return values.sum(axis=-1, keepdims=True)
