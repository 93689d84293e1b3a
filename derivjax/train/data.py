"""Turn what users bring into arrays of numbers, or say what is wrong with it and where."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from derivjax.models.base import DENSE_ONLY
from derivjax.train.devices import to_host, with_automatic_axes

Array = np.ndarray | jax.Array

_WORTH_THREADS = 2**20  # entries, below which waking the threads of BLAS takes longer than a sum


def as_array(value: Any, name: str) -> Array:
    """`value` as an array of any dtype. A NumPy array is not copied, and a JAX array stays on its device."""
    if value is None:
        raise ValueError(f"{name} is None, but it must be an array.")
    if scipy.sparse.issparse(value):
        raise ValueError(f"{name} is a sparse matrix, but it must be a dense array. Pass {name}.toarray().")
    if isinstance(value, jax.Array):
        return with_automatic_axes(value)
    if np.ma.is_masked(value):
        raise ValueError(f"{_entry(name, np.argwhere(value.mask)[0])} is masked. Fill or drop the missing values.")
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(f"The rows of {name} are not all of one length.") from error


def as_numbers(value: Any, name: str) -> Array:
    """`value` as an array of finite real numbers."""
    array = as_array(value, name)
    if array.dtype.kind == "c":
        raise ValueError(f"{name} holds complex numbers, but it must be real.")
    if array.dtype.kind in "OSUTMm":
        array = _parse(np.asarray(array), name)
    require_finite(array, name)
    return array


def require_finite(array: Any, name: str) -> None:
    """Raise at the first NaN or infinity."""
    stored, array = array, array.data if scipy.sparse.issparse(array) else array
    if array.dtype.kind in "biu" or _sum_is_finite(array):
        return
    xp = jnp if isinstance(array, jax.Array) else np
    bad = ~xp.isfinite(array)
    if count := int(bad.sum()):  # none, if it was only the sum that overflowed
        where = np.unravel_index(int(bad.argmax()), array.shape)
        found = "NaN" if xp.isnan(array[where]) else "infinity"
        if stored is not array:
            where = np.searchsorted(stored.indptr, where[0], "right") - 1, stored.indices[where[0]]
        others = f", and {count - 1:,} more of its values are not finite" if count > 1 else ""
        raise ValueError(f"{name} contains {found} at {_entry(name, where)}{others}. Fill in or drop such values.")


def as_rows(X: Any, *, matrix: bool, sparse: bool = False) -> Any:
    """`X` as finite numbers, with at least one row and one feature. A `matrix` has shape (m, n).

    If it is sparse, and `sparse` allows that, it becomes a CSR array.
    """
    if scipy.sparse.issparse(X) and not sparse:
        raise ValueError(DENSE_ONLY)
    X = _as_csr(X) if scipy.sparse.issparse(X) else as_numbers(X, "X")
    if X.ndim and X.shape[0] == 0:
        raise ValueError(f"X has no rows: its shape is {X.shape}.")
    if X.ndim == 0 or (matrix and X.ndim != 2):
        hint = " Reshape it with X.reshape(-1, 1) for one feature, or X.reshape(1, -1) for one row." * (X.ndim == 1)
        raise ValueError(f"X must be 2-D, one row per example, but its shape is {X.shape}.{hint}")
    if 0 in X.shape:
        raise ValueError(f"X has no features: its shape is {X.shape}.")
    return X


def as_weights(sample_weight: Any, rows: int) -> np.ndarray:
    """`sample_weight` as `rows` numbers, none negative and not all zero."""
    weights = as_column(to_host(as_numbers(sample_weight, "sample_weight")), "sample_weight", rows)
    if (weights < 0).any():
        row = int((weights < 0).argmax())
        raise ValueError(f"sample_weight[{row}] is {float(weights[row]):g}, but a weight cannot be negative.")
    if not weights.any():
        raise ValueError("Every sample_weight is zero, so there is nothing to fit.")
    return weights


def as_column(array: np.ndarray, name: str, rows: int) -> np.ndarray:
    """An array of shape (rows,) or (rows, 1), as (rows,)."""
    require_rows(array, name, rows)
    if array.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"{name} must hold one value per row, in shape ({rows},), but its shape is {array.shape}.")
    return array.reshape(rows)


def require_rows(array: Array, name: str, rows: int) -> None:
    """Raise unless `array` has as many rows as X."""
    if array.ndim == 0:
        raise ValueError(f"X has {rows} rows, but {name} is a single value.")
    if len(array) != rows:
        raise ValueError(f"X has {rows} rows, but {name} has {len(array)} (its shape is {array.shape}).")


def float_dtype(*arrays: Array) -> np.dtype:
    """The precision of the data: float32 if none of it needs more, else float64."""
    narrow = all(jnp.issubdtype(array.dtype, jnp.floating) and array.dtype.itemsize <= 4 for array in arrays)
    return np.dtype(np.float32 if narrow else np.float64)


def cast(array: Any, dtype: np.dtype, name: str) -> Any:
    """`array` in `dtype`, copied only if it must be. A NumPy result is a read-only view, so the user's stays whole.

    The view is also a new object: JAX remembers how it converted an array by its identity, whatever the x64 mode.
    """
    with np.errstate(over="ignore"):
        if scipy.sparse.issparse(array):  # its own astype would copy the indices too
            parts = array.data.astype(dtype, copy=False), array.indices, array.indptr
            converted = scipy.sparse.csr_array(parts, array.shape)
        else:
            converted = array.astype(dtype, copy=False)
    if array.dtype.kind == "f" and array.dtype.itemsize > dtype.itemsize:
        require_finite(converted, f"{name}.astype({dtype})")
    if isinstance(converted, np.ndarray):
        converted = converted.view()
        converted.flags.writeable = False
    return converted


def _as_csr(X: Any) -> Any:
    """X with each entry stored once, and in order. SciPy would otherwise see to that in the user's own arrays."""
    if X.ndim != 2:
        return X
    if X.dtype.kind == "c":
        raise ValueError("X holds complex numbers, but it must be real.")
    X = scipy.sparse.csr_array(X)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    require_finite(X, "X")
    return X


def _sum_is_finite(array: Array) -> bool:
    """One pass at the speed of memory, with no temporary array."""
    if isinstance(array, jax.Array):
        return bool(np.isfinite(array.sum()))
    with np.errstate(all="ignore"):
        if array.size > _WORTH_THREADS and array.dtype in (np.float32, np.float64) and array.flags.forc:
            flat = array.ravel("K")
            return bool(np.isfinite(flat @ flat))  # BLAS uses every core, and np.sum one
        return bool(np.isfinite(array.sum()))


def _parse(array: np.ndarray, name: str) -> np.ndarray:
    """Objects or text, such as a data frame of mixed columns gives, as float64."""
    if array.dtype.kind in "Mm":
        raise ValueError(f"{name} holds dates or durations ({array.dtype}). Convert them to numbers first.")
    try:
        return array.astype(np.float64)
    except (TypeError, ValueError):
        for where, value in np.ndenumerate(array.astype(object)):
            try:
                float(value)
            except (TypeError, ValueError):
                raise ValueError(f"{_entry(name, where)} is {value!r}, which is not a number.") from None
        raise


def _entry(name: str, where: Any) -> str:
    return f"{name}[{', '.join(str(int(i)) for i in where)}]"
