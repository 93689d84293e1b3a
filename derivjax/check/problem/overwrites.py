"""Which of its arguments a call has written to."""

from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np
import scipy.sparse

from derivjax.check.arrays import from_tensor, is_dense, is_pandas, is_tensor, leaves_with_names
from derivjax.check.state.stores import attributes_of


def _differs(used: Any, fresh: Any) -> bool:
    if used is fresh:
        return False
    if scipy.sparse.issparse(fresh):
        return used.shape != fresh.shape or (used != fresh).nnz > 0
    if is_pandas(fresh):
        return not used.equals(fresh)
    if isinstance(fresh, np.ndarray) or (is_tensor(fresh) and is_dense(fresh)):
        return not np.array_equal(_as_bytes(used), _as_bytes(fresh))
    return False


def _as_bytes(array: Any) -> np.ndarray:
    """So that NaN equals NaN. Only an array that is not contiguous, or that holds objects, is copied."""
    entries = np.ascontiguousarray(from_tensor(array))
    if entries.dtype.hasobject:
        return np.frombuffer(entries.tobytes(), np.uint8)
    return entries.ravel().view(np.uint8)


def overwritten(used: Mapping[str, Any], fresh: Mapping[str, Any]) -> list[str]:
    """The names of the arrays that differ between the arguments of a finished call, and the same made anew."""
    after = leaves_with_names(used)
    return [name for name, leaf in leaves_with_names(fresh).items() if name in after and _differs(after[name], leaf)]


class HeldArrays:
    """The arrays that are attributes of the objects among some arguments, which are not copied for each call."""

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        self._saved = {
            f"{name}.{attribute}": (array, array.copy())
            for name, leaf in leaves_with_names(arguments).items()
            if not (scipy.sparse.issparse(leaf) or callable(leaf) or isinstance(leaf, ModuleType))
            for attribute, array in attributes_of(leaf).items()
            if type(array) is np.ndarray and array.flags.writeable
        }

    def overwritten(self) -> list[str]:
        return [name for name, (array, saved) in self._saved.items() if _differs(array, saved)]

    def restore(self) -> None:
        for name in self.overwritten():
            np.copyto(*self._saved[name])
