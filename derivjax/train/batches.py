"""Minibatches: which rows each step sees, and when their noisy losses have levelled off."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from derivjax.pytree import flatten

STAGE_STEPS = 400


def shuffled_batches(rows: int, batch_size: int, seed: int) -> Iterator[np.ndarray]:
    """Endless stages of whole epochs, each a table (steps, batch_size) of row numbers.

    Every epoch has a new order, and fills its last batch from its own first rows, so that all batches are of one size.
    NumPy shuffles: it needs no compiling, and gives the same order in any precision and on any devices.
    """
    rng, steps = np.random.default_rng(seed), math.ceil(rows / batch_size)
    epochs = np.tile(np.arange(rows, dtype=np.int32), (math.ceil(STAGE_STEPS / steps), 1))
    while True:
        orders = rng.permuted(epochs, axis=1)
        yield np.hstack([orders, orders[:, : steps * batch_size - rows]]).reshape(-1, batch_size)


class Plateau:
    """Watches the stages of a run for the point where only noise is left.

    That is when a stage's mean loss has failed to beat the best by a share `tol`, and the parameters have turned back
    on their last move. The second test tells a minimum from a slope that is taken too slowly to lower the loss.
    """

    def __init__(self, tol: float) -> None:
        self._tol, self._best, self._stale = tol, math.inf, 0
        self._points: list[np.ndarray] = []

    def reached(self, losses: Sequence[float], params: Any) -> bool:
        loss = float(np.mean(losses))
        self._stale = 0 if loss + self._tol * abs(loss) < self._best else self._stale + 1
        self._best = min(self._best, loss)
        self._points = [*self._points[-2:], flatten(jax.device_get(params))[0]]
        if self._stale < 3:
            return False
        earlier, later = np.diff(self._points, axis=0)
        return bool(earlier @ later <= 0)
