"""What each built-in model needs of y."""

from typing import Any

import numpy as np

from derivjax.models import Network
from derivjax.train import data
from derivjax.train.devices import to_host
from derivjax.train.labels import encode_labels


def read_targets(model: Any, y: Any, rows: int, sample_weight: np.ndarray | None) -> tuple[Any, np.ndarray | None]:
    """y as the model's pure methods take it, and the labels that its classes stand for, if it has any."""
    if y is None:
        raise ValueError(f"y is None, but {type(model).__name__} needs a target or a label for each row.")
    given, y = y, to_host(data.as_array(y, "y"))
    data.require_rows(y, "y", rows)
    if isinstance(model, Network) and y.ndim == 2 and y.shape[1] > 1:
        return _target_matrix(to_host(data.as_numbers(y, "y")), model), None
    if model.task == "regression":
        y = data.as_column(to_host(data.as_numbers(y, "y")), "y", rows)
        low, high = model.pointwise.target_range
        if len(outside := np.flatnonzero((y < low) | (y > high))):
            allowed = f"of {low:g} or more" if high == np.inf else f"from {low:g} to {high:g}"
            raise ValueError(f"y[{outside[0]}] is {y[outside[0]]}, but {type(model).__name__} is for values {allowed}.")
        return y, None
    if isinstance(given, list | tuple) and y.dtype.kind == "U":  # NumPy has made text of any numbers among them
        y = np.array(given, object)
    classes, y = encode_labels(data.as_column(y, "y", rows), sample_weight, model)
    return y, classes


def _target_matrix(Y: np.ndarray, model: Network) -> np.ndarray:
    if model.output != "linear" and len(outside := np.argwhere((Y < 0) | (Y > 1))):
        i, k = outside[0]
        raise ValueError(f'y[{i}, {k}] is {Y[i, k]}, but targets for output="{model.output}" lie between 0 and 1.')
    if model.output == "softmax" and len(off := np.flatnonzero(np.abs(Y.sum(axis=1) - 1) > 1e-2)):
        raise ValueError(
            f'Row {off[0]} of y sums to {Y[off[0]].sum()}, but for output="softmax" each row sums to 1. '
            'For labels that do not exclude each other, use output="sigmoid".'
        )
    return Y
