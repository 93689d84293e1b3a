"""Copies the operands of a call, unseen by autograd, by `torch.func` and by the program's own modes."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from derivjax.recording.calls import Example, NoExample, RecordedCall
from derivjax.recording.cropping import cropped, cropped_option, cropped_sizes
from derivjax.recording.reachable import reachable
from derivjax.recording.torch import internals
from derivjax.recording.torch.stored import Stored, loaded, stored, stored_object


def _autocasts() -> dict[str, torch.dtype]:
    return {kind: torch.get_autocast_dtype(kind) for kind in ("cpu", "cuda") if torch.is_autocast_enabled(kind)}


@dataclasses.dataclass(eq=False)
class TorchCall(RecordedCall):
    default_dtype: torch.dtype = dataclasses.field(default_factory=torch.get_default_dtype)
    autocasts: dict[str, torch.dtype] = dataclasses.field(default_factory=_autocasts)

    def values(self) -> list[Any]:
        return list(map(loaded, self.leaves))

    def with_own_cotangents(self) -> Any:
        if not self.cotangents or any(cotangent is None for cotangent in self.cotangents.values()):
            return None
        cotangents = {number: loaded(cotangent) for number, cotangent in self.cotangents.items()}
        if not any(map(_is_generic, cotangents.values())):
            return None

        def contracted(*args: Any) -> Any:
            outputs = [y for y in internals.tree_leaves(self.function.apply(*args)) if is_floating(y)]
            return sum((outputs[number] * cotangent.conj()).real.sum() for number, cotangent in cotangents.items())

        return contracted

    @contextlib.contextmanager
    def restored(self) -> Iterator[Example]:
        leaves = [x.detach().requires_grad_() if i in self.marked else x for i, x in enumerate(self.values())]
        args, kwargs = internals.tree_unflatten(leaves, self.structure)
        with contextlib.ExitStack() as settings:
            settings.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(self.default_dtype)
            for kind, dtype in self.autocasts.items():
                settings.enter_context(torch.autocast(kind, dtype, cache_enabled=False))
            yield Example(self.function, args, kwargs, [leaves[i] for i in self.marked])


def is_tensor(leaf: Any) -> bool:
    return isinstance(leaf, torch.Tensor)


def is_floating(leaf: Any) -> bool:
    return is_tensor(leaf) and (leaf.is_floating_point() or leaf.is_complex())


def _is_generic(cotangent: torch.Tensor) -> bool:
    """As against that of a sum or of one entry, with which many a wrong backward pass is right."""
    return cotangent.to_dense().abs().unique().numel() > max(2, cotangent.numel() / 4)


def _is_integer(tensor: torch.Tensor) -> bool:
    return not is_floating(tensor) and tensor.dtype != torch.bool


def nbytes_of(tensor: torch.Tensor | Stored) -> int:
    if isinstance(tensor, Stored):
        return len(tensor.memory)
    if tensor.layout == torch.strided:
        return tensor.numel() * tensor.element_size()
    values = internals.stored_values(tensor)
    return values.numel() * (values.element_size() + 8 * tensor.ndim)  # with their indices


def held_by(function: Any, leaves: Sequence[Any]) -> list[torch.Tensor]:
    """The tensors that the function closes over, or that other arguments hold."""
    methods = vars(function).values() if isinstance(function, type) else ()
    roots = [
        *(method for method in methods if isinstance(method, staticmethod)),
        *(x for x in leaves if not is_tensor(x)),
    ]
    return [found for found in reachable(roots, torch.Tensor) if issubclass(type(found), torch.Tensor)]


def with_values(tensor: torch.Tensor) -> torch.Tensor:
    """The plain tensor under those of `torch.func`; under `vmap`, the first of the batch."""
    tensor = internals.without_transforms(tensor)
    if tensor.is_meta or tensor.is_nested or internals.is_wrapper(tensor):
        raise NoExample(f"it was called only with tensors that cannot be copied, such as a {type(tensor).__name__}")
    if tensor.is_cuda and torch.cuda.is_current_stream_capturing():
        raise NoExample("it was called only while a CUDA graph was captured")
    return tensor.detach()


def copies(leaves: Sequence[Any], room: float) -> list[Any]:
    """The leaves, with a copy for each tensor. If those would take more bytes than `room`, they are cropped."""
    leaves = [with_values(leaf) if is_tensor(leaf) else leaf for leaf in leaves]
    tensors, sizes = list(filter(is_tensor, leaves)), {}
    if sum(map(nbytes_of, tensors)) > room:
        if any(tensor.layout != torch.strided for tensor in tensors):
            raise NoExample("its operands were too large to keep")
        sizes = cropped_sizes([(tensor.shape, tensor.element_size()) for tensor in tensors], room)

    def copy(leaf: Any) -> Any:
        if is_tensor(leaf):
            return stored(cropped(leaf, sizes, _is_integer))
        return stored_object(leaf) if held_by(None, [leaf]) else cropped_option(leaf, sizes)

    return list(map(copy, leaves))


def is_below_infinity(tensor: torch.Tensor) -> bool:
    """Whether it has neither NaN nor plus infinity. Minus infinity is what a mask gives."""
    is_usual_float = tensor.is_floating_point() and tensor.element_size() > 1
    if not (is_usual_float and tensor.layout == torch.strided and tensor.numel()):
        return True
    return with_values(tensor).max().item() < math.inf
