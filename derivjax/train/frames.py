"""The labels of pandas objects: a frame's column names, the order of rows, and penalties given by name."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from derivjax.models.penalties import Labelled


def column_names(X: Any) -> tuple[Any, ...] | None:
    """The names of a data frame's columns, as text, numbers or tuples of them, which a saved file can hold."""
    return tuple(map(_plain, getattr(X, "columns", ()))) or None


def require_columns(found: tuple[Any, ...] | None, fitted: tuple[Any, ...] | None) -> None:
    """Raise if a data frame's columns are not those of the fit. 0, 1, ... are no names, unless reordered."""
    if found is None or fitted is None or _only_places(found, fitted):
        return
    for j, (name, expected) in enumerate(zip(found, fitted)):
        if name != expected:
            raise ValueError(
                f"Column {j} of X is {name!r}, but the model was fitted with {expected!r} there. "
                "Pass X[list(result.columns)]."
            )


def require_order_of_columns(found: tuple[Any, ...], fitted: tuple[Any, ...]) -> None:
    """Raise unless those of the `found` columns that the fit had are in its order. Others may be absent."""
    known, remaining = set(fitted), iter(fitted)
    for name in found:
        if name in known and name not in remaining:
            raise ValueError(f"The column {name!r} of X is out of the order that it had in the fit, result.columns.")


def require_one_row_order(inputs: dict[str, Any]) -> None:
    """Raise if two of the pandas objects among these named inputs hold the same row label at different places.

    Either the labels or the positions may be what is meant: sorting one of them spoils the positions, and
    `reset_index` on one of them spoils the labels.
    """
    indexed = [(name, value.index) for name, value in inputs.items() if hasattr(value, "iloc")]
    for i, (name, index) in enumerate(indexed):
        for other_name, other in indexed[:i]:
            if len(index) == len(other) and _is_misaligned(index, other):
                raise ValueError(
                    f"{other_name} and {name} have row labels in different orders, as after sorting, resampling or "
                    f"dropping rows of one of them. To pair the rows by label, pass {name}.loc[{other_name}.index]. To "
                    f"pair them by position, pass {name}.to_numpy()."
                )


def with_aligned_penalties(model: Any, columns: tuple[Any, ...] | None, classes: np.ndarray | None = None) -> Any:
    """`model`, with each penalty that has labels as an array in the order of the `columns` and the `classes`."""
    is_labelled = lambda node: isinstance(node, Labelled)

    def aligned(strength: Any) -> Any:
        if not is_labelled(strength):
            return strength
        values = strength.values[places_of(columns, strength.features, "A penalty", "column of X")]
        if strength.classes and classes is not None:
            values = values[:, places_of(tuple(classes.tolist()), strength.classes, "A penalty", "class")]
        return values

    if not any(map(is_labelled, jax.tree.leaves(model, is_leaf=is_labelled))):
        return model
    return jax.tree.map(aligned, model, is_leaf=is_labelled)


def places_of(wanted: tuple[Any, ...] | None, labels: Sequence[Any] | None, owner: str, noun: str) -> Any:
    """An index that puts entries with these `labels` in the order of the `wanted` ones. Without names, it keeps all."""
    if wanted is None or labels is None:
        return slice(None)
    wanted, labels = tuple(map(_plain, wanted)), tuple(map(_plain, labels))
    if labels == wanted or _only_places(labels, wanted):
        return slice(None)
    counts = Counter(labels)
    for name in wanted:
        if counts[name] != 1:
            raise ValueError(
                f"{owner} with labels needs one entry for each {noun}, but it has {counts[name]} for {name!r}. "
                "To pair them by position, pass its to_numpy()."
            )
    place = {label: i for i, label in enumerate(labels)}
    return [place[name] for name in wanted]


def _only_places(first: tuple[Any, ...], second: tuple[Any, ...]) -> bool:
    """Whether one has just the labels 0, 1, ... that pandas gives by default, and the other has none of them."""
    places = tuple(range(len(second)))
    return places in (first, second) and not set(first) & set(second)


def _is_misaligned(first: Any, second: Any) -> bool:
    """Whether two indexes of one length hold the same label at different places, other than by a lag."""
    if first.equals(second):
        return False
    first, second = first.to_flat_index(), second.to_flat_index()
    if _has_no_labels(first, second) or _has_no_labels(second, first):
        return False
    if not (first.is_unique and second.is_unique):
        return bool(first.isin(second).any())
    places = second.get_indexer(first)
    shifts = (places - np.arange(len(first)))[places >= 0]
    return len(np.unique(shifts)) > 1


def _has_no_labels(index: Any, other: Any) -> bool:
    """Whether `index` is the 0, 1, ... of an object made from an array, and lacks some of the `other`'s labels."""
    return index.tolist() == list(range(len(index))) and not other.isin(index).all()


def _plain(name: Any) -> Any:
    if isinstance(name, np.number | np.str_ | np.bool_):
        name = name.item()
    if isinstance(name, tuple):
        return tuple(map(_plain, name))
    if type(name) in (int, bool, str) or (type(name) is float and math.isfinite(name)):
        return name
    return str(name)
