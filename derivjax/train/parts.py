"""The data of a user's own model: one array, or a pytree of arrays that each have a row for every sample."""

import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from derivjax.train import data, frames

# A float32 column whose mean is this many times its spread loses half its digits in a score, and all in a Hessian.
_FAR_FROM_ZERO = 100


def named_parts(value: Any, name: str) -> dict[str, Any]:
    """Each array in `value`, as the user gave it, under a name such as `X['time']`."""
    paths = jax.tree.leaves_with_path(value, is_leaf=_is_one_array)
    return {name + jax.tree_util.keystr(path): part for path, part in paths}


def read_parts(value: Any, name: str, rows: int | None = None) -> Any:
    """`value` with each part an array of finite numbers. All have as many rows as the first, or `rows` if given."""
    structure = jax.tree.structure(value, is_leaf=_is_one_array)
    if name == "X" and (value is None or jax.tree_util.treedef_is_leaf(structure)):
        return data.as_rows(value, matrix=False)
    arrays = {label: data.as_numbers(part, label) for label, part in named_parts(value, name).items()}
    for label, array in arrays.items():
        if array.ndim == 0:
            raise ValueError(
                f"{label} is a single value, but it must have a row for each sample. "
                "Let your functions close over a constant."
            )
        rows = len(array) if rows is None else rows
        data.require_rows(array, label, rows)
    if not rows:
        raise ValueError(f"{name} has no rows.")
    return structure.unflatten(arrays.values())


def is_one_part(value: Any) -> bool:
    """Whether data that has been read is a single array."""
    return hasattr(value, "shape")


def count_rows(value: Any) -> int:
    return jax.tree.leaves(value)[0].shape[0]


def count_features(X: Any) -> int:
    """The number of values in one row of all the parts."""
    return sum(math.prod(part.shape[1:]) for part in jax.tree.leaves(X))


def column_names(X: Any) -> tuple[Any, ...] | None:
    """The names of the columns of X, if it is a data frame, or of the frames among its parts."""
    names = (frames.column_names(part) or () for part in jax.tree.leaves(X, is_leaf=_is_one_array))
    return tuple(itertools.chain.from_iterable(names)) or None


def float_dtype(X: Any, others: list[Any]) -> np.dtype:
    """float32 if X has floats, and that type can hold them, the floats of the `others` and every integer."""
    floats = [part for part in jax.tree.leaves(X) if _is_float(part)]
    if not floats or not all(_fits_32_bits(part) for part in jax.tree.leaves((X, others))):
        return np.dtype(np.float64)
    return data.float_dtype(*floats, *filter(_is_float, jax.tree.leaves(others)))


def has_uncentred_column(X: Any) -> bool:
    """Whether a float column of a vector or a matrix varies, but by little beside its distance from 0."""
    for part in jax.tree.leaves(X):
        if _is_float(part) and part.ndim <= 2:
            spread, mean = part.std(axis=0), part.mean(axis=0)
            varies = part.max(axis=0) > part.min(axis=0)
            if (varies & (abs(mean) > _FAR_FROM_ZERO * spread)).any():
                return True
    return False


def cast_parts(value: Any, dtype: np.dtype, name: str) -> Any:
    """Floats in `dtype`, and integers in the signed type of the same width, so that small ones do not overflow.

    Booleans stay masks in a pytree. An X or a y of nothing else is numbers, 0 and 1.
    """
    is_single = is_one_part(value)

    def cast(path: Any, part: Any) -> Any:
        label = name + jax.tree_util.keystr(path)
        if part.dtype.kind == "b" and not is_single:
            return data.cast(part, part.dtype, label)
        if part.dtype.kind not in "iu":
            return data.cast(part, dtype, label)
        if dtype == np.float32 and not _fits_32_bits(part):
            raise ValueError(f"{label} holds integers of over 32 bits, which a float32 fit would cut. Use float64.")
        return data.cast(part, np.dtype(f"i{dtype.itemsize}"), label)

    return jax.tree.map_with_path(cast, value)


def _is_one_array(value: Any) -> bool:
    """Whether `value` is an array typed as a sequence: of numbers, of lists, or a list of equally long rows."""
    if type(value) not in (list, tuple):
        return False
    if any(isinstance(item, dict) for item in value):
        return False
    shapes = {item.shape for item in value if getattr(item, "ndim", 0)}
    if type(value) is tuple:
        return not shapes
    return len(shapes) <= 1 or len({shape[0] for shape in shapes}) > 1  # the last is refused, as ragged rows


def _is_float(part: Any) -> bool:
    return jnp.issubdtype(part.dtype, jnp.floating)


def _fits_32_bits(part: Any) -> bool:
    if part.dtype.kind not in "iu" or not part.size:
        return True
    limits = np.iinfo(np.int32)
    return limits.min <= int(part.min()) and int(part.max()) <= limits.max
