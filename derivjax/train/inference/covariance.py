"""What each kind of model works out for a summary."""

from typing import NamedTuple

import numpy as np


class Covariance(NamedTuple):
    """With V the directions that make the Hessian of the whole negative log-likelihood an identity."""

    estimates: np.ndarray  # (p,)
    directions: np.ndarray  # V (p, q), for the q parameters that are free
    gradient: np.ndarray  # Vᵀg (q,), for the gradient g of that sum
    products: np.ndarray | None  # Σ (Vᵀg)(Vᵀg)ᵀ (q, q) over the rows' own gradients, if it was worked out
    rounding: float  # the length of `gradient` that rounding the parameters could explain
    rows: float  # their number, or the sum of their weights
    dispersion: float = 1.0  # the variance of the noise in least squares
    degrees_of_freedom: float | None = None  # those left to estimate it
    notes: tuple[str, ...] = ()
