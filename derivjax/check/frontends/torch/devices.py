"""Keeps an accelerator usable. CUDA tests indices and ranges by asserts inside its kernels, and after one has failed
the process can use that device no more."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import torch

from derivjax.check import latest_call
from derivjax.check.state.guard import guarded_reach
from derivjax.check.tensors import CPU, device_of, error_of, is_dense
from derivjax.recording.torch.internals import (
    DispatchMode,
    is_aten,
    library_operator,
    run_kernel,
    tree_leaves,
    tree_map,
    unwatched,
)
from derivjax.recording.torch.operands import is_floating, is_tensor

# These assert on their first operand, or on floats. So do the operators that draw from a distribution.
_ASSERT_ON_VALUES = frozenset(("binary_cross_entropy", "repeat_interleave", "_assert_async"))
# Matrix products; and the buffers and transfers by which work may be left to a kernel, whose products cannot be seen.
_MAY_MULTIPLY = re.compile(r"mm|mv|matmul|conv|attention|rnn|lstm|gru|linalg|linear|dist|empty|zero|full")


@contextlib.contextmanager
def guarding(device: torch.device) -> Iterator["CpuFirst"]:
    """The scope of one call on an accelerator. Raises `DeviceLost`, in place of any error of the call's own."""
    try:
        with CpuFirst() as mode:
            yield mode
    except Exception:
        _require_working(device)
        raise
    _require_working(device)


def accelerator_for(device: torch.device) -> torch.device:
    """Code whose arguments are on this device may still work with tensors that it holds on an accelerator."""
    return device_of([device, *guarded_reach().devices])


def _require_working(device: torch.device) -> None:
    error = error_of(device)
    if error:
        raise latest_call.loss_of(device, error)


class CpuFirst(DispatchMode):
    """Each of PyTorch's operators that may assert runs on the CPU first, where a bad operand raises an ordinary error.
    That covers tensors in a closure and code that cannot run on the CPU as a whole, but no kernel of the user's."""

    may_have_multiplied = False  # matrices, in any operator so far

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        __tracebackhide__ = True
        kwargs = kwargs or {}
        with unwatched():
            tensors = list(filter(is_tensor, tree_leaves((args, kwargs))))
            is_on_device = not types and any(tensor.device != CPU for tensor in tensors)
            if not self.may_have_multiplied:
                self.may_have_multiplied = not is_aten(func) or _may_multiply(func, tensors, kwargs)
            if is_on_device and is_aten(func) and _may_assert(func, tensors):
                _try_on_cpu(func, args, kwargs)
        if is_on_device and library_operator(func):  # whose kernel may use such operators
            with self:
                return run_kernel(func, args, kwargs)
        return func(*args, **kwargs)


def _may_multiply(operator: Any, tensors: list[torch.Tensor], kwargs: Any) -> bool:
    is_transfer = bool(tensors) and kwargs.get("device") not in (None, tensors[0].device)
    return is_transfer or bool(_MAY_MULTIPLY.search(operator.name()))


def _asserts_on_values(operator: Any) -> bool:
    return operator.overloadpacket.__name__ in _ASSERT_ON_VALUES or torch.Tag.nondeterministic_seeded in operator.tags


def _may_assert(operator: Any, tensors: list[torch.Tensor]) -> bool:
    """Indices, labels, offsets and masks come after the tensor that they are for. A backward operator gets those that
    its forward one has taken."""
    if torch.Tag.pointwise in operator.tags or "backward" in operator.name():
        return False
    return _asserts_on_values(operator) or not all(map(is_floating, tensors[1:]))


def _try_on_cpu(operator: Any, args: Any, kwargs: Any) -> None:
    """Raises what the CPU's kernel raises, unless it has none for these types."""
    __tracebackhide__ = True
    needs_floats = _asserts_on_values(operator)

    def for_cpu(leaf: Any) -> Any:
        if isinstance(leaf, torch.device):
            return CPU
        if isinstance(leaf, torch.Generator):
            return None
        if not is_tensor(leaf):
            return leaf
        if is_floating(leaf) and is_dense(leaf) and not needs_floats:  # a table may be large, and only its shape counts
            return torch.empty(leaf.shape, dtype=leaf.dtype, device=CPU)
        return leaf.to(CPU, copy=True)

    random_state = torch.get_rng_state()
    try:
        with unwatched():
            operator(*tree_map(for_cpu, args), **tree_map(for_cpu, kwargs))
    except RuntimeError as error:
        if not (isinstance(error, NotImplementedError) or "not implemented" in str(error)):
            raise
    finally:
        torch.set_rng_state(random_state)
