"""Tensors to and from NumPy, in which a check does its own arithmetic. It is imported only once a tensor is met."""

import contextlib
import functools
from collections.abc import Iterable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import torch

from derivjax.recording.torch.internals import is_wrapper, unwatched

CPU = torch.device("cpu")
_SPARE = 2**16  # bytes: a block of 128 rows of 128 float32 numbers


@functools.cache
def _numpy_type(dtype: torch.dtype) -> np.dtype | None:
    name = str(dtype).removeprefix("torch.")
    kind: Any = getattr(jnp, name, None)  # JAX's include bfloat16 and float8
    return kind and np.dtype(kind)


def torch_type(dtype: Any) -> torch.dtype:
    if isinstance(dtype, torch.dtype):
        return dtype
    return getattr(torch, np.dtype(dtype).name)


def dtype_of(tensor: torch.Tensor) -> Any:
    """None for a packed or a quantised type, which NumPy cannot hold."""
    return _numpy_type(tensor.dtype)


def is_dense(thing: Any) -> bool:
    """Whether it is a tensor that a check can make others like: not sparse, nested, packed or a wrapper of others."""
    if not isinstance(thing, torch.Tensor) or thing.layout != torch.strided or thing.is_nested:
        return False
    return not is_wrapper(thing) and dtype_of(thing) is not None


def device_of(devices: Iterable[torch.device]) -> torch.device:
    """Where a call with tensors on these devices runs: on an accelerator, if any of them is one."""
    return max(devices, key=lambda device: device.type != "cpu")


def error_of(device: torch.device) -> Exception | None:
    """Waits for the device's work. Returns the error, if it has been lost."""
    try:
        with unwatched():
            torch.zeros(1, device=device).cpu()
    except torch.OutOfMemoryError:
        return None
    except RuntimeError as error:
        return error.with_traceback(None)
    return None


@functools.cache
def has_float64(device: torch.device) -> bool:
    """Apple's GPUs have not."""
    try:
        torch.empty(1, dtype=torch.float64, device=device)
    except TypeError:
        return False
    return True


def to_numpy(tensor: torch.Tensor) -> np.ndarray:
    dtype, dense = dtype_of(tensor), tensor.detach().to_dense()
    return (dense if dtype.isbuiltin == 1 else dense.float()).numpy(force=True).astype(dtype, order="C")


def with_spare_room(tensor: torch.Tensor) -> torch.Tensor:
    """A kernel that runs past the end of its last block, at a size that it was not written for, then harms nothing."""
    # It may have no memory of its own, as under vmap.
    with contextlib.suppress(RuntimeError), unwatched():
        tensor.untyped_storage().resize_(tensor.untyped_storage().nbytes() + _SPARE)
    return tensor


def empty(shape: Sequence[int], order: Sequence[int], dtype: torch.dtype, device: Any) -> torch.Tensor:
    """A tensor with spare room, whose axes lie in memory in this order."""
    strides, entries = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis] = entries
        entries *= max(shape[axis], 1)
    allocate = torch.empty if dtype.is_floating_point else torch.zeros  # an index from the spare room is then valid
    memory = allocate(entries + _SPARE // dtype.itemsize, dtype=dtype, device=device)
    return memory.as_strided_(shape, strides)


@torch.inference_mode(False)
def like(array: Any, original: torch.Tensor | None, dtype: Any = None, device: Any = None) -> torch.Tensor:
    """A new tensor with the values of `array`, of the class of `original`, and with its order of axes in memory."""
    dtype = torch_type(array.dtype if dtype is None else dtype)
    if not isinstance(array, torch.Tensor):
        array = torch.from_numpy(np.require(array, None if array.dtype.isbuiltin == 1 else np.float32, ["C", "W"]))
    order = list(range(array.ndim))
    if original is not None:
        device = device or original.device
        if original.ndim == array.ndim and not original.is_contiguous() and all(original.stride()):
            order.sort(key=lambda axis: -original.stride(axis))
    with unwatched():
        tensor = empty(array.shape, order, dtype, device).copy_(array)
    if original is None or type(original) in (torch.Tensor, torch.nn.Parameter):
        return tensor
    tensor = tensor.as_subclass(type(original))
    vars(tensor).update(vars(original))
    return tensor
