"""The scope in which a check runs, and the care that JAX's caches need when the float width changes.

JAX remembers its conversion of a NumPy array by identity, whatever the width. While a cached trace closes over a
float64 array, that array keeps its first width in the other mode too: silently float32 for a check, or an error for the
user's later calls. Clearing the caches cures both, but makes everything recompile, so it is done only on evidence.
"""

import contextlib
import gc
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from derivjax.check import internals


def x64_is_on() -> bool:
    return jax.dtypes.canonicalize_dtype(float) == np.float64


@contextlib.contextmanager
def scope(x64: bool) -> Iterator[None]:
    """On the CPU, which always has float64, and deaf to the warnings that points far from the example provoke."""
    with (
        jax.enable_x64(x64),
        jax.default_device("cpu"),
        jax.debug_nans(False),
        jax.debug_infs(False),
        warnings.catch_warnings(action="ignore"),
        np.errstate(all="ignore"),
    ):
        yield


def _conversion(array: np.ndarray) -> Any:
    return next(internals.captured(jax.make_jaxpr(lambda: jax.lax.copy_p.bind(array))()))


def is_stale(jaxpr: internals.Jaxpr) -> bool:
    """Whether the jaxpr holds a float32 copy of a float64 array, rather than a view of a float32 one."""
    narrow = (c for c in internals.captured(jaxpr) if isinstance(c, np.ndarray) and c.dtype in ("f", "F"))
    return any(isinstance(c.base, np.ndarray) and _conversion(c.base) is not c for c in narrow)


def forget() -> None:
    jax.clear_caches()
    gc.collect()


def forget_wide_conversions() -> None:
    """Clear the caches if they hold a 64-bit conversion of an array that someone else can still use."""
    kind = type(_conversion(np.zeros(2, np.float32)))

    def any_held() -> bool:
        conversions = [o for o in gc.get_objects() if type(o) is kind]
        # Two references are the conversion's own and getrefcount's.
        return any(c.dtype.char in "dDlLqQ" and c.base is not None and sys.getrefcount(c.base) > 2 for c in conversions)

    for remedy in (gc.collect, forget):
        if not any_held():
            return
        remedy()
