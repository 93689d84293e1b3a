"""Poisson regression, for counts and rates."""

import math
from typing import Any, ClassVar

import numpy as np

from derivjax.models.linear import LinearRegressor
from derivjax.models.losses import Curvature, Pointwise, log_of_mean
from derivjax.pytree import pytree_dataclass


class Poisson(Pointwise):
    """l = exp z - y z,   dl/dz = exp z - y,   d²l/dz² = exp z."""

    target_range = (0, math.inf)
    runaway = "Some rows with a count of 0 can be predicted perfectly at no cost to the rest"

    def value(self, z: Any, y: Any) -> Any:
        return self.output(z) - y * z

    def slope(self, z: Any, y: Any) -> Any:
        return self.output(z) - y

    def curvature(self, z: Any, y: Any) -> Curvature:
        return Curvature(self.output(z))

    def output(self, z: Any) -> Any:
        return z.__array_namespace__().exp(z)

    def draw_targets(self, rng: np.random.Generator, shape: Any) -> np.ndarray:
        return rng.poisson(2.0, shape).astype(float)

    def starts(self, mean: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
        return [log_of_mean(mean)]


@pytree_dataclass
class PoissonRegression(LinearRegressor):
    """Counts y ≥ 0 whose mean is h = exp(z), with z = X w + b.

    The loss is minus the log-likelihood, without the term log y!, in which there is no parameter:

        J       = Σ (h - y z) / m + Σ l2 w² / 2m + Σ l1 |w| / m
        dJ/dw   = (Xᵀ (h - y) + l2 w + l1 sign(w)) / m,      dJ/db = Σ (h - y) / m
        d²J/dw² = (Xᵀ diag(h) X + diag(l2)) / m

    `l2` and `l1` are numbers, or one per weight. With `intercept=False`, b is ignored and stays 0.
    """

    pointwise: ClassVar[Pointwise] = Poisson()
