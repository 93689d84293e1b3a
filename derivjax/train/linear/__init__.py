"""The solvers of the linear models. Passes over the data run where it lives; the small algebra runs on the host."""

import numpy as np

from derivjax.models.linear import LinearModel
from derivjax.train.linear.least_squares import least_squares
from derivjax.train.linear.newton import newton
from derivjax.train.problem import Solver

__all__ = ["linear_solvers"]


def linear_solvers(model: LinearModel) -> dict[str, Solver]:
    """The solvers that suit `model`, the best first."""
    if model.pointwise.quadratic and not np.any(model.l1):
        return {"normal": least_squares, "newton": newton}
    return {"newton": newton}
