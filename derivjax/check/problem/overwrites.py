"""Which of its arguments a call has written to."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse

from derivjax.check.frontends.arrays import from_tensor, is_pandas, is_tensor, leaves_with_names


def _differs(used: Any, fresh: Any) -> bool:
    if used is fresh:
        return False
    if scipy.sparse.issparse(fresh):
        return used.shape != fresh.shape or (used != fresh).nnz > 0
    if is_pandas(fresh):
        return not used.equals(fresh)
    if isinstance(fresh, np.ndarray) or is_tensor(fresh):
        return np.asarray(from_tensor(used)).tobytes() != np.asarray(from_tensor(fresh)).tobytes()
    return False


def overwritten(used: Mapping[str, Any], fresh: Mapping[str, Any]) -> list[str]:
    """The names of the arrays that differ between the arguments of a finished call, and the same made anew."""
    after = leaves_with_names(used)
    return [name for name, leaf in leaves_with_names(fresh).items() if name in after and _differs(after[name], leaf)]
