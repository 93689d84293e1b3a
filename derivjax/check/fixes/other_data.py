"""Other entries for an array of data, on which a derivation that was right should still be."""

from typing import Any

import numpy as np

from derivjax.check.arrays import from_tensor, is_pandas, like
from derivjax.check.jaxpr.primitives import is_inexact

_FACTORS = 0.6, 0.9  # what was between 0 and 1 stays there
_FROM_ZERO = 0.3


def _other_entries(entries: np.ndarray, rng: np.random.Generator, *, unevenly: bool) -> np.ndarray | None:
    is_uniform = bool((entries == entries.flat[0]).all())
    if not is_inexact(entries.dtype):  # only a mask that hides nothing, or weights that are all alike
        if not (is_uniform and entries.size > 1 and entries.dtype.kind in "biu" and entries.flat[0] > 0):
            return None
        other = entries.copy()
        other.flat[-1] = int(other.flat[-1]) - 1  # which is still in range, if it is an index
        return other
    if not is_uniform and np.isin(entries, (-1, 0, 1)).all():  # labels: a derivation may count on y * y being 1
        return None
    factors = rng.uniform(*_FACTORS, entries.shape if unevenly or is_uniform else ())
    return np.asarray((entries if entries.any() else entries + _FROM_ZERO) * factors).astype(entries.dtype)


def other_data(value: Any, rng: np.random.Generator, *, unevenly: bool) -> Any:
    """For a float, an array, a tensor or a pandas object; None if it should stay as it is.

    One factor for all entries keeps their signs, order, symmetry and spacing. Moved `unevenly`, each has its own.
    """
    if is_pandas(value) and value.ndim == 2:
        other = value.copy()
        for i in range(value.shape[1]):
            column = other_data(value.iloc[:, i], rng, unevenly=unevenly)
            if column is not None:
                other.isetitem(i, column)
        return other
    entries = _other_entries(np.asarray(from_tensor(value)), rng, unevenly=unevenly)
    if entries is None:
        return None
    if is_pandas(value):
        return type(value)(entries, value.index, name=value.name)
    if isinstance(value, float | complex | np.generic):
        return type(value)(entries[()])
    if type(value) is np.ndarray or not isinstance(value, np.ndarray):
        return like(entries, value)
    return None
