"""A classifier's labels, as the user gives them and as the classes 0..K-1 that the pure methods take."""

from typing import Any

import numpy as np

from derivjax.train.data import require_finite


def encode_labels(y: np.ndarray, model: Any) -> tuple[np.ndarray, np.ndarray]:
    """The distinct labels in sorted order, and each row's place among them."""
    if y.dtype.kind == "f":
        require_finite(y, "y")
    classes, codes = np.unique(y, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {classes.tolist()[0]!r}. A classifier needs at least two.")
    if model.task == "binary" and len(classes) > 2:
        raise ValueError(f"{type(model).__name__} separates two classes, but y has {len(classes)}.")
    return classes, codes.astype(np.int32)
