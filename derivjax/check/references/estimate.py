"""A value with an error bar, and how the noise in a function is measured from its values."""

import functools
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

Field = Callable[..., np.ndarray]  # a derivative, as a function of the point

# Where a function is sampled along a line. They are uneven, so that no period fits them, and the ends come first, so
# that a step out of the domain is soon noticed.
NODES = np.array([0, 1, -1, 0.781, -0.781, 0.519, -0.519, 0.237, -0.237])
# An error bar is this many standard errors. They are estimated on four degrees of freedom, for which Student's t
# exceeds 20 once in 27,000 times.
STANDARD_ERRORS = 20
# The relative error allowed to what errs smoothly, and so leaves no noise to measure: a library's quadrature or series,
# and far out a shortcut such as softplus(z) = z.
APPROXIMATION = 1e-7

# Away from ordinary points, error bars from values are widened by this. Noise there has heavy tails, and what is
# sought is a wrong branch, which is no small error.
FAR_OUT = 10


class Estimate(NamedTuple):
    """Where either part is not finite, the value is unknown."""

    value: np.ndarray
    error: np.ndarray


class NoiseModel(NamedTuple):
    """The noise in the values of f, as it was measured at one point. It sets the step and error bar of a screen."""

    relative: float  # to the size of the values and of their slope
    step: float  # at which the slope was sharpest


class Reading(NamedTuple):
    """What a reference knows of the true derivative D: `rows @ D @ weights`, where None stands for every entry."""

    estimate: Estimate
    source: Literal["exact", "differences", "subgradient"]
    weights: np.ndarray | None = None
    rows: np.ndarray | None = None
    columns: np.ndarray | None = None  # those that the direction was drawn to test
    certain: bool = True  # False if a sound derivative could lie outside the error bar
    margin: np.ndarray | float = 0.0  # how much wider a measured reading would probably be, if this one is not
    noise_model: NoiseModel | None = None  # what a measured difference has found
    has_random_signs: bool = True  # whether the weights have

    def of(self, claim: Estimate) -> Estimate:
        """The same quantity, as a claim has it."""
        if self.weights is None:
            return claim
        moved = np.flatnonzero(self.weights)
        value, errors = claim.value[:, moved] @ self.weights[moved], abs(claim.error[:, moved] * self.weights[moved])
        error = errors.sum(1)
        if self.has_random_signs:  # many errors then add in quadrature: Hoeffding's bound, at five deviations
            largest = errors.max(1, keepdims=True, initial=1e-300)
            error = np.fmin(error, 5 * largest[:, 0] * np.sqrt(((errors / largest) ** 2).sum(1)))
        if self.rows is None:
            return Estimate(value, error)
        return Estimate(self.rows @ value, abs(self.rows) @ error)


@functools.cache
def polynomial_fit(degree: int) -> tuple[np.ndarray, np.ndarray]:
    """The matrices that take values at the nodes to the nearest polynomial's coefficients, and to what it misses."""
    powers = np.vander(NODES, degree + 1, increasing=True)
    fit = np.linalg.pinv(powers)
    return fit, np.eye(len(NODES)) - powers @ fit


def roughness(values: np.ndarray, degree: int = 4) -> np.ndarray:
    """The standard deviation of what no polynomial explains in values at the nodes, which run along the first axis.

    This is Moré and Wild's estimate of computational noise, by least squares in place of a table of differences.
    """
    missed = polynomial_fit(degree)[1] @ (values - values[0]).reshape(len(NODES), -1)
    return np.hypot.reduce(missed, axis=0).reshape(values.shape[1:]) / np.sqrt(len(NODES) - degree - 1)
