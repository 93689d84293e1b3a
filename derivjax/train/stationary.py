"""Whether the point where L-BFGS has converged is a minimum, and not a saddle or far down a tail that levels off."""

from typing import Any, Protocol

import numpy as np

LEVELS_OFF = (
    "The loss has no minimum: it levels off as some parameters grow, as when classes are separable or the logarithm "
    "of a variance runs to minus infinity. The fit stopped at large values, whose size means nothing. Add a penalty."
)
PROBE_STEPS = 60
_DISPLACEMENTS = (1e-2, 1e-4, 1e-6)  # relative to each parameter. The first that stays in the loss's domain is used
_LONG_STEPS = 6


class Search(Protocol):
    """L-BFGS on one problem, as a function of flat parameters."""

    tol: float
    start: np.ndarray

    def evaluate(self, x: np.ndarray) -> Any:
        """The point at x: its `x`, `loss` and `grad`."""
        ...

    def probe(self, x: np.ndarray, afresh: bool = False) -> Any:
        """The point that a few steps from x reach: with the curvature that the fit has learnt, or `afresh`."""
        ...


def way_off_a_saddle(
    search: Search, end: Any, scale: float, largest: np.ndarray, rng: np.random.Generator
) -> np.ndarray | None:
    """A point that is clearly lower than `end`, if descent from beside it finds one.

    `scale` is the size of the loss, and `largest` the size that each entry of the gradient has reached.

    Descent from a symmetric start, such as zeros or equal components, keeps the symmetry and so can end at a saddle.
    Where the Hessian is singular, as it is for a mixture of equal components, a small step shows neither a fall nor a
    way back. Then long steps are tried, if the symmetry is still there.
    """
    x = end.x
    is_lower = lambda point: point.loss < end.loss - 100 * search.tol * scale
    is_steep = largest > scale
    sizes = np.maximum(abs(x), np.where(is_steep, scale / np.where(is_steep, largest, 1), 1))
    direction = sizes * rng.uniform(-1, 1, x.shape)
    for share in _DISPLACEMENTS:
        found = search.probe(x + share * direction)
        if np.isfinite(found.loss):
            break
    else:
        return None
    if is_lower(found):
        return found.x
    has_come_back = np.all(abs(found.x - x) < share / 10 * sizes)
    if has_come_back or not _keeps_symmetry(search.start, x, search.tol**0.5):
        return None
    for _ in range(_LONG_STEPS):
        further = search.probe(x + sizes * rng.uniform(-1, 1, x.shape), afresh=True)
        if is_lower(further):
            return further.x
    return None


def _keeps_symmetry(start: np.ndarray, end: np.ndarray, tol: float) -> bool:
    """Whether a parameter has stayed at 0, or two that started equal have moved as one."""
    order = np.lexsort((end, start))
    start, end = start[order], end[order]
    stay_equal = (np.diff(start) == 0) & (np.diff(end) <= tol * abs(end[1:]))
    return bool(stay_equal.any() or np.any((start == 0) & (end == 0)))


def levels_off(search: Search, end: Any, last_move: np.ndarray, scale: float) -> bool:
    """Whether the loss stays level beyond `end`, in the direction of the `last_move`, which gained almost nothing.

    At a minimum the loss rises about equally on both sides of that line. On a tail it rises only behind, and descent
    from further on does not come back.
    """
    behind, beyond = (search.evaluate(end.x + times * last_move) for times in (-2, 2))
    rise = max(beyond.loss - end.loss, search.tol**0.5 * scale)
    if not np.isfinite(beyond.loss) or behind.loss - end.loss <= 10 * rise:
        return False
    if not beyond.grad.any():
        return _fades(search, end.x - last_move, beyond.x)
    found = search.probe(beyond.x, afresh=True)
    stays_away = (found.x - end.x) @ last_move > last_move @ last_move
    return bool(stays_away and found.loss <= end.loss + 100 * search.tol * scale)


def _fades(search: Search, start: np.ndarray, flat: np.ndarray) -> bool:
    """Whether the gradient, which is exactly 0 at `flat`, underflows on the way there from `start`.

    That of a hinge is still sizeable a tenth of the way before it ends, and its flat minimum is a real one.
    """
    size_at = lambda share: np.abs(search.evaluate(start + share * (flat - start)).grad).max()
    sloping, level = 0.0, 1.0
    for _ in range(12):
        middle = (sloping + level) / 2
        if size_at(middle) > 0:
            sloping = middle
        else:
            level = middle
    return bool(size_at(0.9 * sloping) < 0.005 * size_at(0))
