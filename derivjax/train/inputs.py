"""Read a data set for a model: X, y, the sample weights and an offset, checked against each other."""

from typing import Any, NamedTuple

import numpy as np

from derivjax.models import Model
from derivjax.models.base import WithOffset
from derivjax.models.linear import LinearModel
from derivjax.train import data, frames, parts
from derivjax.train.devices import to_host
from derivjax.train.targets import read_targets


class Inputs(NamedTuple):
    """A data set in one precision, as the solvers take it."""

    X: Any
    y: Any  # with the offset, if there is one
    sample_weight: Any | None
    dtype: np.dtype
    classes: np.ndarray | None = None  # a classifier's labels

    @property
    def total_weight(self) -> float:
        """The number of rows, or the sum of their weights."""
        if self.sample_weight is None:
            return float(parts.count_rows(self.X))
        return float(self.sample_weight.sum(dtype=np.float64))


def read_inputs(model: Any, X: Any, y: Any, sample_weight: Any, offset: Any, dtype: np.dtype | None) -> Inputs:
    """The data in `dtype`, or by default in its own precision. Raises `ValueError` with the place of any fault."""
    if offset is not None:
        require_linear(model)
    if isinstance(model, Model):
        return _read_parts(X, y, sample_weight, dtype)
    frames.require_one_row_order({"X": X, "y": y, "sample_weight": sample_weight, "offset": offset})
    X = data.as_rows(X, matrix=True, sparse=isinstance(model, LinearModel))
    rows = X.shape[0]
    weights = None if sample_weight is None else data.as_weights(sample_weight, rows)
    has_dtype = not isinstance(y, list | tuple)
    y, classes = read_targets(model, y, rows, weights)
    if dtype is None:
        dtype = data.float_dtype(X, y) if has_dtype and y.dtype.kind == "f" else data.float_dtype(X)
    if offset is not None:
        offset = read_offset(model, offset, rows, classes)
    if offset is not None and model.pointwise.quadratic:  # least squares sees only their difference
        y, offset = y.astype(float) - offset, None
    y = data.cast(y, dtype if classes is None else y.dtype, "y")
    if offset is not None:
        y = WithOffset(y=y, offset=data.cast(offset, dtype, "offset"))
    return Inputs(data.cast(X, dtype, "X"), y, _cast_weights(weights, dtype), dtype, classes)


def read_offset(model: LinearModel, offset: Any, rows: int, classes: np.ndarray | None) -> np.ndarray:
    """`offset` as finite numbers in the shape of the scores."""
    array = to_host(data.as_numbers(offset, "offset"))
    if not model.pointwise.joint or classes is None:
        return data.as_column(array, "offset", rows)
    if array.shape != (rows, len(classes)):
        raise ValueError(
            f"offset must hold one value for each row and class, in shape {(rows, len(classes))}, "
            f"but its shape is {array.shape}."
        )
    return array[:, frames.places_of(tuple(classes.tolist()), frames.column_names(offset), "offset", "class")]


def require_linear(model: Any) -> None:
    """Raise unless `model` can take an offset."""
    if isinstance(model, Model):
        raise ValueError(
            "offset is for linear models. Pass it to your own functions in X, as in dict(X=X, offset=...)."
        )
    if not isinstance(model, LinearModel):
        raise ValueError(f"offset is for linear models, not for {type(model).__name__}.")


def _read_parts(X: Any, y: Any, sample_weight: Any, dtype: np.dtype | None) -> Inputs:
    given = parts.named_parts(X, "X") | parts.named_parts(y, "y")
    frames.require_one_row_order(given | {"sample_weight": sample_weight})
    has_dtype = [hasattr(part, "shape") for part in parts.named_parts(y, "y").values()]
    X = parts.read_parts(X, "X")
    rows = parts.count_rows(X)
    y = parts.read_parts(y, "y", rows)
    weights = None if sample_weight is None else data.as_weights(sample_weight, rows)
    if dtype is None:
        dtype = parts.float_dtype(X, [y] if all(has_dtype) else [])
    return Inputs(
        parts.cast_parts(X, dtype, "X"), parts.cast_parts(y, dtype, "y"), _cast_weights(weights, dtype), dtype
    )


def _cast_weights(weights: np.ndarray | None, dtype: np.dtype) -> np.ndarray | None:
    return None if weights is None else data.cast(weights, dtype, "sample_weight")
