"""What `fit` hands to a solver, and what it gets back."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from derivjax.models import Model

# Why a fit stopped. Only the first is at a minimum.
Stop = Literal["converged", "max_steps", "early_stopping", "no_minimum", "stalled"]


def no_progress(steps: int, most: int, loss: float) -> None:
    """Report nothing, for a run that is not the fit itself."""


class Problem(NamedTuple):
    """Validated data and settings. A solver runs inside `fit`'s scopes for float width and product precision.

    For a `Model`, X and y are pytrees of arrays of any type, and there is always an `init`.
    """

    model: Any
    X: Any  # (m, n) floats: a NumPy or SciPy CSR array, never written to, or a jax.Array, perhaps sharded by rows
    y: Any  # as the pure methods take it: floats, or classes 0..K-1; with the offset, if there is one
    sample_weight: Any | None  # (m,); rows that pad a sharded X weigh 0
    m: float  # the number of rows, or the sum of their weights
    init: Any | None  # the user's start, if any
    max_steps: int | None = None  # None: the solver's own default
    tol: float | None = None  # None: the solver's own default
    gradient: Literal["analytic", "autodiff"] = "analytic"
    seed: int = 0
    progress: Callable[[int, int, float], None] = no_progress  # gets (steps so far, most steps, loss) between chunks
    optimizer: Any | None = None  # an optax optimiser; only the descent loop is given one
    batch_size: int | None = None
    early_stopping: bool | None = None  # of a network; None: where nothing else holds it back
    has_users_start: bool = False  # a solver may also set `init`, to go on from where it was
    padding: int = 0  # how many rows at the end only round their number up, such as to equal shares for devices

    @property
    def rows(self) -> int:
        """The number of rows, without any padding."""
        return jax.tree.leaves(self.X)[0].shape[0] - self.padding

    @property
    def is_batched(self) -> bool:
        return self.batch_size is not None and self.batch_size < self.rows

    @property
    def dtype(self) -> np.dtype:
        """The precision of the fit."""
        return jax.tree.leaves(self.init)[0].dtype if isinstance(self.model, Model) else self.X.dtype


class Solution(NamedTuple):
    """A solver's answer. `fit` turns it into a `Result`, and warns if it has not converged."""

    params: Any
    losses: np.ndarray  # after each step
    steps: int
    stop: Stop
    model: Any | None = None  # where fitting changes the model: a kernel machine bound to its centres
    duality_gap: float | None = None
    reason: str | None = None  # what to tell the user, where there is more to say than that the steps ran out

    @property
    def converged(self) -> bool:
        return self.stop == "converged"


Solver = Callable[[Problem], Solution]
