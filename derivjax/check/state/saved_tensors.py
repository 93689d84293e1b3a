"""Copies of the user's tensors and modules, from which they can be put back as they were."""

from collections.abc import Iterable
from typing import Any

import torch

from derivjax.check.tensors import CPU, error_of
from derivjax.recording.torch.internals import buffers_of, parameters_of


def with_entries(tensors: Iterable[torch.Tensor]) -> list[torch.Tensor]:
    """The dense tensors that have memory: not those of a lazy module, nor those on the meta device."""
    return [t for t in tensors if not torch.nn.parameter.is_lazy(t) and t.layout == torch.strided and not t.is_meta]


def is_same(now: torch.Tensor, before: torch.Tensor) -> bool:
    """NaN counts as equal to NaN."""
    return now.shape == before.shape and bool(((now == before) | ((now != now) & (before != before))).all())


class SavedTensors:
    """Their entries, their memory and their `grad`. All goes through `data`, so the user's own graphs stay valid."""

    def __init__(self, tensors: Iterable[torch.Tensor]) -> None:
        tensors = with_entries(tensors)
        self._gradients = [(tensor, tensor.grad) for tensor in tensors if tensor.is_leaf]
        tensors += with_entries(gradient for _, gradient in self._gradients if gradient is not None)
        self._saved = [(tensor, tensor.data, tensor.data.clone()) for tensor in tensors]

    def restore(self) -> None:
        lost = set(filter(error_of, {memory.device for _, memory, _ in self._saved} - {CPU}))
        for tensor, memory, entries in self._saved:
            if memory.device in lost:
                continue
            if not is_same(memory, entries):
                with torch.inference_mode(memory.is_inference()):
                    memory.copy_(entries)
            if not tensor.is_set_to(memory):
                tensor.data = memory
        for tensor, gradient in self._gradients:
            if tensor.grad is not gradient:
                tensor.grad = gradient


class SavedModules:
    """Their parameters and buffers."""

    def __init__(self, modules: Iterable[torch.nn.Module]) -> None:
        tables: list[Any] = [table for module in modules for table in (parameters_of(module), buffers_of(module))]
        self._tables = [(table, dict(table.items())) for table in tables]
        tensors = {id(t): t for _, items in self._tables for t in items.values() if t is not None}
        self._tensors = SavedTensors(tensors.values())

    def restore(self) -> None:
        for table, items in self._tables:
            for name, tensor in items.items():
                if name not in table or table[name] is not tensor:
                    table[name] = tensor
        self._tensors.restore()
