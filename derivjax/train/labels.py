"""A classifier's labels, as the user gives them and as the classes 0..K-1 that the pure methods take."""

import numbers
from typing import Any

import numpy as np

from derivjax.train.data import require_finite

MANY = 20  # classes


def encode_labels(y: np.ndarray, sample_weight: np.ndarray | None, model: Any) -> tuple[np.ndarray, np.ndarray]:
    """The distinct labels in sorted order, and each row's place among them. A row that weighs 0 counts as absent."""
    y = _without_objects(y)
    if y.dtype.kind == "f":
        require_finite(y, "y")
    if y.dtype.kind in "Mm" and (missing := np.isnat(y)).any():
        raise ValueError(f"y[{missing.argmax()}] is NaT, a missing value. Fill it in or drop its row.")
    if y.dtype.kind == "c":
        raise ValueError("y holds complex numbers, but labels must be real numbers or text.")
    classes = np.unique(y if sample_weight is None else y[sample_weight > 0])
    if len(classes) < 2:
        among = "" if sample_weight is None else " among the rows with a weight above 0"
        raise ValueError(f"y has only one class{among}: {classes.tolist()[0]!r}. A classifier needs at least two.")
    if y.dtype.kind == "f" and _look_continuous(classes, len(y)):
        raise ValueError(
            f"y looks continuous: it has {len(classes)} distinct values in {len(y)} rows, such as {_listed(classes)}. "
            'For values, use LinearRegression, KernelRidge or Network(output="linear"). If these are labels, pass them '
            "as integers or text."
        )
    if model.task == "binary" and len(classes) > 2:
        raise ValueError(
            f"{type(model).__name__} is for two classes, but y has {len(classes)} classes: {_listed(classes)}. "
            "For more, use SoftmaxRegression, Network or SVM."
        )
    return classes, np.searchsorted(classes[:-1], y).astype(np.int32)


def _look_continuous(values: np.ndarray, rows: int) -> bool:
    """Whether these distinct floats are too many to be labels. Whole numbers get more of the benefit of the doubt."""
    return len(values) > (np.clip(rows / 2, 2, MANY) if (values % 1).any() else max(rows / 4, MANY))


def _without_objects(y: np.ndarray) -> np.ndarray:
    """Python objects, such as a data frame holds, as an array of text or of numbers."""
    if y.dtype.kind not in "OT":
        return y
    labels = y.tolist()
    kind = str if isinstance(labels[0], str) else numbers.Real | np.bool_
    for row, label in enumerate(labels):
        if not isinstance(label, kind) or label != label:
            raise ValueError(f"y[{row}] is {label!r}. Labels must be all text or all numbers, and none missing.")
    return np.array(labels)


def _listed(classes: np.ndarray) -> str:
    return ", ".join(map(repr, classes[:5].tolist())) + ", ..." * (len(classes) > 5)
