"""The file that a result is saved in: an .npz of plain arrays, one of which is JSON that says how they fit together.

docs/saving.md defines the format. Files that users have saved must always open, so the names of the classes below and
of their fields are part of it.
"""

import dataclasses
import json
import os
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from derivjax import kernels, models
from derivjax.models.machines import KernelLogisticRegression, KernelRidge
from derivjax.models.svm import SVM
from derivjax.train.files import replacing

T = TypeVar("T")

FORMAT_VERSION = 3  # version 2 lacks the field `has_offset`, and version 1 `stop` too. Their defaults stand for them

_CLASSES: dict[str, type] = {
    cls.__name__: cls
    for cls in (
        models.Affine,
        models.LinearRegression,
        models.LogisticRegression,
        models.SoftmaxRegression,
        models.PoissonRegression,
        models.Network,
        SVM,
        KernelRidge,
        KernelLogisticRegression,
        kernels.Linear,
        kernels.Gaussian,
        kernels.Polynomial,
        kernels.Sum,
        kernels.Product,
        kernels.Scaled,
    )
}


def write(path: str | os.PathLike[str], fields: dict[str, Any]) -> None:
    """Save `fields` beside `path`, and move the file there only once it is whole."""
    arrays: dict[str, Any] = {}
    contents = {name: _encode(value, name, arrays) for name, value in fields.items()}
    with replacing(path) as file:
        np.savez(file, format_version=FORMAT_VERSION, contents=json.dumps(contents), **arrays)


def read(path: str | os.PathLike[str], build: Callable[[dict[str, Any]], T]) -> T:
    """`build` of the fields that `write` saved."""
    name = repr(os.fspath(path))
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(cast(Any, file), allow_pickle=False) as arrays:
                if "format_version" not in arrays:
                    raise ValueError("it has no format_version")
                version = arrays["format_version"].item()
                if version in range(1, FORMAT_VERSION + 1):
                    contents = json.loads(arrays["contents"].item())
                    return build({field: _decode(value, arrays) for field, value in contents.items()})
                if not isinstance(version, int) or version < 1:
                    raise ValueError(f"its format_version is {version!r}")
        except Exception as error:  # damage surfaces from zipfile, NumPy, json or a constructor, as almost anything
            raise ValueError(f"{name} is damaged, or is not a result saved by derivjax: {str(error)!r}.") from error
    raise ValueError(
        f"{name} has format version {version}, which is newer than the version {FORMAT_VERSION} that this derivjax "
        "reads. Upgrade derivjax to open it."
    )


def _encode(value: Any, name: str, arrays: dict[str, Any]) -> Any:
    """`value` as JSON. Its arrays go into `arrays`, each under its path."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        arrays[name] = value
        return {"array": name}
    if type(value) is tuple:
        return [_encode(item, f"{name}.{i}", arrays) for i, item in enumerate(value)]
    cls: Any = type(value)
    if cls not in _CLASSES.values():
        raise ValueError(
            f"Only built-in models can be saved, since a saved file holds no code, and this result's {name} is a "
            f"{cls.__name__}. Save result.params yourself, or pickle the result."
        )
    names = cls._fields if cls is models.Affine else [field.name for field in dataclasses.fields(cls)]
    fields = {field: _encode(getattr(value, field), f"{name}.{field}", arrays) for field in names}
    return {"class": cls.__name__, "fields": fields}


def _decode(value: Any, arrays: Any) -> Any:
    if isinstance(value, list):
        return tuple(_decode(item, arrays) for item in value)
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return arrays[value["array"]]
    if value["class"] not in _CLASSES:
        raise ValueError(f"it names a class that this derivjax does not have, {value['class']}")
    return _CLASSES[value["class"]](**{name: _decode(field, arrays) for name, field in value["fields"].items()})
