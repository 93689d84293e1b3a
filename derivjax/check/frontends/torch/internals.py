"""PyTorch's private names. None of them is stable, so each has a test.

Only a module's `_parameters`, `_buffers` and `_modules`, a tensor's `_version` and `DisableTorchFunction` are used
elsewhere too.
"""

import contextlib
import re
from collections.abc import Callable
from typing import Any

import torch
from torch._library.custom_ops import OPDEFS
from torch._ops import OpOverload, OpOverloadPacket
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

__all__ = [
    "SET_GRAD_ENABLED",
    "compiled_rule_name",
    "has_accumulation_hooks",
    "kernel_of",
    "library_operator",
    "memory_of",
    "operator_of",
    "registered_backward",
    "registered_forward",
    "tree_leaves",
    "tree_map",
    "tree_map_only",
    "unwatched",
]

unwatched = torch._C.DisableTorchFunction  # a scope whose operations no `TorchFunctionMode` sees
SET_GRAD_ENABLED = torch._C._set_grad_enabled  # what such a mode sees of `no_grad`


def library_operator(function: Any) -> OpOverload | None:
    """The `torch.library` operator that a function is, unless it is one of PyTorch's own."""
    if isinstance(function, OpOverloadPacket):
        function = getattr(function, function.overloads()[0])
    if isinstance(function, OpOverload) and function.namespace not in ("aten", "profiler"):
        return function
    return None


def operator_of(op: Any) -> OpOverload | None:
    """The same, also for what `torch.library.custom_op` returns."""
    return library_operator(getattr(op, "_opoverload", op))


def registered_forward(operator: OpOverload) -> Callable[..., Any] | None:
    """The function that `torch.library.custom_op` was given, if that made the operator."""
    return getattr(OPDEFS.get(operator.name()), "_init_fn", None)


def registered_backward(operator: OpOverload) -> Callable[..., Any] | None:
    return getattr(OPDEFS.get(operator.name()), "_backward_fn", None)


def kernel_of(operator: OpOverload, device: torch.device) -> Callable[..., Any]:
    """The operator's own code for a device, without its backward pass."""
    key = device.type.upper()
    kernel, keys = torch.library.get_kernel(operator, key), torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, key))
    return lambda *args, **kwargs: kernel.call_boxed(keys, *args, **kwargs)


def compiled_rule_name(node: Any) -> str | None:
    """That of the `torch::autograd::Function`, written in C++, which made this node of a graph."""
    found = re.search(r"CppNode<(.*)>", node.name())
    return found and found[1]


def has_accumulation_hooks(tensor: torch.Tensor) -> bool:
    """Such a hook may take an optimiser's step."""
    return bool(tensor._post_accumulate_grad_hooks)


def memory_of(tensor: torch.Tensor) -> int:
    """A number that a dense tensor shares with its views; 0 for any other."""
    with contextlib.suppress(RuntimeError):  # a sparse one has no storage, and nor has one under vmap
        return tensor.untyped_storage()._cdata
    return 0
