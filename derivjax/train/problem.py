"""What `fit` hands to a solver, and what it gets back."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

# Why a fit stopped. Only the first is at a minimum.
Stop = Literal["converged", "max_steps", "early_stopping", "no_minimum", "stalled"]


class Problem(NamedTuple):
    """Validated data and settings. A solver runs inside `fit`'s scopes for float width and product precision."""

    model: Any
    X: Any  # (m, n) floats: a NumPy or SciPy CSR array, never written to, or a jax.Array, perhaps sharded by rows
    y: Any  # as the pure methods take it: floats, or classes 0..K-1
    sample_weight: Any | None  # (m,); rows that pad a sharded X weigh 0
    m: float  # the number of rows, or the sum of their weights
    init: Any | None  # the user's start, if any
    max_steps: int | None  # None: the solver's own default
    tol: float | None  # None: the solver's own default
    gradient: Literal["analytic", "autodiff"]
    seed: int
    progress: Callable[[int, int, float], None]  # called between chunks with (steps so far, most steps, loss)
    optimizer: Any | None = None  # an optax optimiser; only the descent loop is given one
    batch_size: int | None = None
    early_stopping: bool | None = None  # of a network; None: where nothing else holds it back
    padding: int = 0  # how many rows at the end only round their number up, such as to equal shares for devices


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
