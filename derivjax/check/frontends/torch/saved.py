"""Copies of what autograd saves for its backward pass, since a forward pass may overwrite the originals."""

from typing import NamedTuple

import torch

from derivjax.check.tensors import is_dense
from derivjax.recording.torch.internals import unwatched, version_of


class _Saved(NamedTuple):
    original: torch.Tensor
    version: int
    copy: torch.Tensor


class SavedCopies:
    def __init__(self) -> None:
        self._of_this_operation: list[_Saved] = []

    def pack(self, tensor: torch.Tensor) -> torch.Tensor:
        with unwatched():
            saved = _Saved(tensor, version_of(tensor), tensor.detach().clone())
        self._of_this_operation.append(saved)
        return saved.copy

    def end_operation(self) -> None:
        """Autograd saves an operand before the kernel runs, and the kernel may then fill it, as `rrelu` fills its
        noise. That leaves its version alone, which an operation in place does not."""
        with unwatched():
            while self._of_this_operation:
                saved = self._of_this_operation.pop()
                if is_dense(saved.copy) and version_of(saved.original) == saved.version:
                    saved.copy.copy_(saved.original.detach())
