"""Tensors, and objects that hold them, as plain bytes on the host. A test that counts live tensors, or a GPU's memory,
then sees no copy; and no autograd graph is kept alive."""

import dataclasses
import io
import pickle
import types
from typing import Any

import torch


@dataclasses.dataclass(frozen=True)
class Stored:
    memory: bytearray
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    device: torch.device

    def view(self) -> torch.Tensor:
        return torch.frombuffer(self.memory, dtype=self.dtype).as_strided(self.shape, self.strides)


def stored(tensor: torch.Tensor) -> Stored | torch.Tensor:
    """A copy with the same order of axes in memory. That of a sparse or otherwise special tensor is a tensor."""
    if type(tensor) is not torch.Tensor or tensor.layout != torch.strided or tensor.is_quantized or not tensor.numel():
        return tensor.clone()
    strides = tensor.stride() if tensor.is_contiguous() else torch.empty_like(tensor, device="meta").stride()
    copy = Stored(bytearray(tensor.nbytes), tensor.dtype, tuple(tensor.shape), strides, tensor.device)
    copy.view().copy_(tensor)
    return copy


@dataclasses.dataclass(frozen=True)
class _TensorInside:
    entries: Stored | torch.Tensor
    requires_grad: bool
    is_parameter: bool


@dataclasses.dataclass(frozen=True)
class StoredObject:
    """Its pickle, which never leaves the process."""

    pickled: bytes
    outside: list[Any]  # what the pickle refers to: its tensors, and the classes and functions, which are not copied


def stored_object(thing: Any) -> Any:
    """A copy of an object that holds tensors, such as a module; or the object itself, if it cannot be pickled."""
    file, outside = io.BytesIO(), {}

    class Pickler(pickle.Pickler):
        def persistent_id(self, obj: Any) -> int | None:
            if not isinstance(obj, torch.Tensor | type | types.FunctionType | types.ModuleType):
                return None
            return outside.setdefault(id(obj), (len(outside), obj))[0]

    try:
        Pickler(file).dump(thing)
    except Exception:
        return thing
    found = [_inside(obj) if isinstance(obj, torch.Tensor) else obj for _, obj in outside.values()]
    outside.clear()  # which the class would keep until the next collection
    return StoredObject(file.getvalue(), found)


def _inside(tensor: torch.Tensor) -> _TensorInside:
    return _TensorInside(stored(tensor.detach()), tensor.requires_grad, isinstance(tensor, torch.nn.Parameter))


def loaded(leaf: Any) -> Any:
    """The tensor or the object that it stands for. Anything else stays as it is."""
    match leaf:
        case Stored():
            return leaf.view().to(leaf.device, copy=True)
        case _TensorInside(entries, requires_grad, is_parameter=True):
            return torch.nn.Parameter(loaded(entries), requires_grad)
        case _TensorInside(entries, requires_grad):
            return loaded(entries).requires_grad_(requires_grad)
        case StoredObject(pickled, outside):
            objects = list(map(loaded, outside))

            class Unpickler(pickle.Unpickler):
                def persistent_load(self, pid: int) -> Any:
                    return objects[pid]

            return Unpickler(io.BytesIO(pickled)).load()
    return leaf
