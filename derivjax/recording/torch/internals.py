"""All of PyTorch's private names that derivjax uses. None of them is stable, so each has a test."""

import contextlib
import functools
import inspect
import re
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, TypeVar

import torch

from derivjax.recording.hooks import wrapped
from derivjax.recording.torch.version import require_support

PRIVATE_NAMES = """
    _C.DisableTorchFunction _C._DisableFuncTorch _C._DisableTorchDispatch _C._is_tracing _C._jit_resolve_packet
    _C._set_grad_enabled _C._dispatch_call_boxed _C._dispatch_has_kernel_for_dispatch_key _C._dispatch_keys
    _C._dispatch_keyset_full_after _C._dynamo.eval_frame._FrameAction _C._dynamo.eval_frame._FrameExecStrategy
    _C._dynamo.eval_frame.set_code_exec_strategy _C._functorch.get_unwrapped _C._functorch.is_batchedtensor
    _C._functorch.is_functorch_wrapped_tensor _C._functorch.maybe_get_bdim _functorch.autograd_function
    _guards.CompileContext.try_get _library.custom_ops.OPDEFS _ops.OpOverload._handle _ops.OpOverloadPacket
    autograd.Function._backward_cls autograd._engine_run_backward jit.ScriptModule ops.aten.sin._qualified_op_name
    utils._python_dispatch.TorchDispatchMode utils._pytree.tree_leaves Tensor._post_accumulate_grad_hooks Tensor._values
    Tensor._version UntypedStorage._cdata
""".split()
require_support(PRIVATE_NAMES)

from torch._guards import CompileContext  # noqa: E402
from torch._library.custom_ops import OPDEFS  # noqa: E402
from torch._ops import OpOverload, OpOverloadPacket  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_map_only, tree_unflatten  # noqa: E402

__all__ = ["tree_flatten", "tree_leaves", "tree_map", "tree_map_only", "tree_unflatten"]

Function = TypeVar("Function", bound=Callable[..., Any])

_C: Any = torch._C
is_tracing = _C._is_tracing  # for `torch.jit.trace`
unwatched = torch._C.DisableTorchFunction  # a scope whose operations no `TorchFunctionMode` sees
SET_GRAD_ENABLED = torch._C._set_grad_enabled  # what such a mode sees of `no_grad`
CONTEXT_CLASS = "_backward_cls"  # the attribute of a `Function` from which `apply` makes its `ctx`
OPERATOR_CLASSES = (OpOverload, OpOverloadPacket)
_BUILT_IN = ("aten", "prim", "prims", "profiler")
_GENERATED = "GeneratedBackwardFor_"  # begins the name of the `Function` that `register_autograd` makes


@contextlib.contextmanager
def unseen() -> Iterator[None]:
    """A scope whose operations make ordinary tensors, and are seen by no mode and no transform of `torch.func`."""
    with torch.inference_mode(False), unwatched(), torch._C._DisableTorchDispatch(), torch._C._DisableFuncTorch():
        yield


class DispatchMode(TorchDispatchMode):
    """Sees each operator below autograd."""

    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Hiding from the compiler would import it, which takes seconds. A check runs nothing compiled."""
        return False


def backward_under(mode: Any, backward_pass: Callable[[], Any]) -> Any:
    """Runs `torch.autograd.grad` or `backward` from inside a `TorchFunctionMode`, which then sees what it does."""
    __tracebackhide__ = True
    waiting = {threading.get_ident(): mode}

    def wrap(real: Callable[..., Any]) -> Callable[..., Any]:
        def run(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            with waiting.pop(threading.get_ident(), contextlib.nullcontext()):
                return real(*args, **kwargs)

        return run

    with wrapped(torch.autograd, "_engine_run_backward", wrap):
        return backward_pass()


def operator_under(mode: Any, called: OpOverload | OpOverloadPacket, args: Any, kwargs: Any) -> Any:
    """The same for a library operator."""
    __tracebackhide__ = True
    operator = overload_for(called, args, kwargs)
    if operator is None:
        return called(*args, **kwargs)  # which says why no overload matches
    with mode:
        return _C._dispatch_call_boxed(operator._handle, *args, **kwargs)


def parameters_of(module: torch.nn.Module) -> Any:
    """The table that holds its own. That of a scripted module is no dict."""
    return module._parameters


def buffers_of(module: torch.nn.Module) -> Any:
    return module._buffers


def has_child(module: torch.nn.Module, name: str) -> bool:
    return name in module._modules


def version_of(tensor: torch.Tensor) -> int:
    """A count of the operations that have changed it in place."""
    return tensor._version


def hidden_from_compiler(*, with_callees: bool) -> Callable[[Function], Function]:
    """Inside a compiled function, `torch.compile` otherwise compiles every Python function that runs."""
    frames = _C._dynamo.eval_frame
    for_callees = frames._FrameAction.SKIP if with_callees else frames._FrameAction.DEFAULT

    def hide(function: Function) -> Function:
        frames.set_code_exec_strategy(
            function.__code__, frames._FrameExecStrategy(frames._FrameAction.SKIP, for_callees)
        )
        return function

    return hide


def is_compiling() -> bool:
    """Up to PyTorch 2.11 at least, `torch.compiler.is_compiling` is false in code that the compiler itself calls."""
    return torch.compiler.is_compiling() or CompileContext.try_get() is not None


def is_in_torch_func(frame: FrameType) -> bool:
    """Whether it is the code that runs a `Function` under `vmap`, by calling its `forward` itself."""
    return frame.f_globals.get("__name__") == "torch._functorch.autograd_function"


def without_transforms(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor under the wrappers of `torch.func`. Of a batch, it is the first member."""
    functorch = _C._functorch
    axes = []
    while functorch.is_functorch_wrapped_tensor(tensor):
        if functorch.is_batchedtensor(tensor):
            axes.append(functorch.maybe_get_bdim(tensor))
        tensor = functorch.get_unwrapped(tensor)
    for axis in reversed(axes):
        tensor = tensor.select(axis, 0)
    return tensor


def is_wrapper(tensor: torch.Tensor) -> bool:
    """Whether its class stands for other tensors, or for none, as a `DTensor` or a `FakeTensor` does."""
    return any("__torch_dispatch__" in vars(base) for base in type(tensor).__mro__ if base is not torch.Tensor)


def stored_values(tensor: torch.Tensor) -> torch.Tensor:
    """Of a sparse tensor, even if it is not coalesced."""
    return tensor._values() if tensor.is_sparse else tensor.values()


def all_functions(base: type = torch.autograd.Function) -> Iterator[Any]:
    for function in base.__subclasses__():
        yield function
        yield from all_functions(function)


def python_operators() -> Iterator[tuple[OpOverload, Any]]:
    """Each operator that was made by `custom_op` or given to `register_autograd`, with its backward function or None.
    Those that were registered last come first."""
    for function in reversed(torch.autograd.Function.__subclasses__()):
        if function.__name__.startswith(_GENERATED):
            backward = type.__getattribute__(function, "backward")
            held = inspect.getclosurevars(backward).nonlocals
            if "orig_backward" in held:  # for an operator of lists of tensors
                held = inspect.getclosurevars(held["orig_backward"]).nonlocals
            yield held["op"], held["info"]._backward_fn


def has_autograd_kernel(operator: OpOverload) -> bool:
    keys = ("Autograd", "AutogradCPU", "AutogradCUDA")
    with contextlib.suppress(RuntimeError):  # TorchScript's operators are not in the dispatcher
        return any(torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), key) for key in keys)
    return False


@hidden_from_compiler(with_callees=True)
def is_built_in(operator: OpOverload | OpOverloadPacket) -> bool:
    packet = operator.overloadpacket if isinstance(operator, OpOverload) else operator
    return packet._qualified_op_name.partition("::")[0] in _BUILT_IN


def overload_for(operator: OpOverload | OpOverloadPacket, args: Any, kwargs: Any) -> OpOverload | None:
    """The one that this call runs, or None if it matches none."""
    if isinstance(operator, OpOverload):
        return operator
    names = operator.overloads()
    with contextlib.suppress(RuntimeError):
        if len(names) > 1:
            names = [torch._C._jit_resolve_packet(operator._qualified_op_name, *args, **kwargs)]
        return getattr(operator, names[0])
    return None


def library_operator(function: Any) -> OpOverload | None:
    """The `torch.library` operator that a function is, unless it is one of PyTorch's own."""
    if isinstance(function, OpOverloadPacket):
        function = getattr(function, function.overloads()[0])
    if isinstance(function, OpOverload) and function.namespace not in _BUILT_IN:
        return function
    return None


def is_aten(function: Any) -> bool:
    return isinstance(function, OpOverload) and function.namespace == "aten"


def operator_of(op: Any) -> OpOverload | None:
    """The same, also for what `torch.library.custom_op` returns."""
    return library_operator(getattr(op, "_opoverload", op))


def registered_forward(operator: OpOverload) -> Callable[..., Any] | None:
    """The function that `torch.library.custom_op` was given, if that made the operator."""
    return getattr(OPDEFS.get(operator.name()), "_init_fn", None)


def registered_backward(operator: OpOverload) -> Callable[..., Any] | None:
    return getattr(OPDEFS.get(operator.name()), "_backward_fn", None)


def run_kernel(operator: OpOverload, args: Any, kwargs: Any) -> Any:
    """Runs the operator's own code for these tensors, without its backward pass."""
    __tracebackhide__ = True
    tensors = (leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor))
    keys = functools.reduce(_C.DispatchKeySet.__or__, map(_C._dispatch_keys, tensors))
    return operator.redispatch(keys & _C._dispatch_keyset_full_after(_C.DispatchKey.Python), *args, **kwargs)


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
