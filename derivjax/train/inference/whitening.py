"""Invert a Hessian H by finding directions V with VᵀHV = I, so that H⁻¹ = V Vᵀ.

Forming H squares the condition number of the data, so one pass loses the weak directions to rounding. Each further pass
measures the curvature on the data again, along the directions so far, and gains the digits of one more float. This is
the idea of iterated Cholesky QR.
"""

from collections.abc import Callable

import numpy as np

_MOST_PASSES = 5
_WELL_CONDITIONED = 1e-3  # the least eigenvalue, on a unit diagonal, with which one pass keeps nearly all the digits


class NoCurvature(Exception):
    """The Hessian is of no use along a `direction`, whose entries are in comparable units.

    `ratio` is given where the Hessian has a curvature that the loss does not: it is the loss's over the Hessian's.
    """

    def __init__(self, direction: np.ndarray, ratio: float | None = None) -> None:
        self.involved, self.ratio = abs(direction) >= 0.1 * abs(direction).max(), ratio

    def explain(self, names: list[str]) -> str:
        """What to tell the user, given the names of the parameters."""
        involved = [repr(name) for name, moves in zip(names, self.involved) if moves]
        listed = ", ".join(involved[:5]) + (", ..." if len(involved) > 5 else "")
        if self.ratio is None:
            return (
                f"The Hessian is singular, or not positive definite, in a direction that moves {listed}. The data does "
                "not decide these, as when columns are collinear or constant, so there are no standard errors. Drop a "
                "parameter, or add an L2 penalty."
            )
        return (
            f"In a direction that moves {listed}, the loss curves {self.ratio:.2g} times as much as the derivative of "
            "its gradient says, so there are no standard errors. The data may barely decide these, the minimum may be "
            "at a kink or at the edge of the domain, or the gradient may not be that of the loss."
        )


def whiten(measure: Callable[[np.ndarray], np.ndarray], first: np.ndarray, noise: float, eps: float) -> np.ndarray:
    """V, as a mix of the directions of a first basis, whose own matrix of curvatures is `first` (p, p).

    `measure(V)` gives VᵀHV for any such mix. On a unit diagonal of `first`, a curvature below `noise` counts as none.
    `eps` is the rounding error of a measurement.
    """
    basis, measured = np.eye(len(first)), first
    units = np.sqrt(np.abs(first.diagonal()))[:, None]
    for _ in range(_MOST_PASSES):
        usable = (measured.diagonal() > 0) & np.isfinite(measured).all(axis=0)
        if not usable.all():
            raise NoCurvature((np.where(units > 0, units, 1) * basis)[:, usable.argmin()])
        scale = np.sqrt(measured.diagonal())
        values, vectors = np.linalg.eigh((measured + measured.T) / 2 / scale[:, None] / scale[None])
        basis = basis / scale[None] @ (vectors / np.sqrt(np.maximum(values, eps))[None])
        lengths = np.linalg.norm(units * basis, axis=0)
        if lengths.max() ** -2 < noise:
            break
        if values[0] > _WELL_CONDITIONED:
            return basis
        measured = measure(basis)
    raise NoCurvature((units * basis)[:, np.linalg.norm(units * basis, axis=0).argmax()])
