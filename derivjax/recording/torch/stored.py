"""A tensor's entries as plain bytes on the host. A test that counts tensors, or a GPU's memory, then sees no copy."""

import dataclasses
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


def loaded(leaf: Any) -> Any:
    """The tensor that it stands for. Anything else stays as it is."""
    return leaf.view().to(leaf.device, copy=True) if isinstance(leaf, Stored) else leaf
