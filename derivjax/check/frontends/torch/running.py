"""One call of the user's PyTorch code: in float64 throughout if asked, and leaving no trace behind."""

import contextlib
import contextvars
import functools
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.nn.parameter import is_lazy
from torch.overrides import TorchFunctionMode

from derivjax.check.frontends.attributes import with_attribute
from derivjax.check.frontends.torch import devices, random_numbers
from derivjax.check.frontends.torch.branches import SeenBranches
from derivjax.check.state.guard import guarded_reach
from derivjax.check.tensors import CPU, dtype_of, with_spare_room
from derivjax.recording.hooks import wrapped
from derivjax.recording.torch.internals import (
    backward_under,
    buffers_of,
    has_child,
    library_operator,
    operator_under,
    parameters_of,
    unwatched,
)
from derivjax.recording.torch.operands import is_floating
from derivjax.recording.torch.rules import has_setup_context

_WIDER = {
    **dict.fromkeys((torch.float32, torch.float16, torch.bfloat16), torch.float64),
    torch.complex64: torch.complex128,
}
_CASTS = (torch.Tensor.float, torch.Tensor.half, torch.Tensor.bfloat16)
_CONVERSIONS = (torch.Tensor.to, torch.Tensor.type)
BACKWARD_PASSES = (torch.autograd.grad, torch.autograd.backward, torch.Tensor.backward)
_EMPTY = {torch.empty, torch.empty_like, torch.empty_strided, torch.Tensor.new_empty}
_BUFFERS = {*_EMPTY, torch.zeros, torch.zeros_like, torch.Tensor.new_zeros}
_SPARSE = {getattr(torch, f"sparse_{name}_tensor") for name in ("coo", "csr", "csc", "bsr", "bsc", "compressed")}

_ATTENTION = torch.nn.functional.scaled_dot_product_attention
_ALTERED = {*_CASTS, *_BUFFERS, *_SPARSE, _ATTENTION}

_current: contextvars.ContextVar["Running | None"] = contextvars.ContextVar("running", default=None)


def _wrap_lookup(real: Callable[..., Any]) -> Callable[..., Any]:
    """PyTorch has no hook for `Function.apply`, which users bind early and newer versions run in C++. But it looks up
    `forward` and `setup_context` on each call, so their metaclass hands out stand-ins for as long as any call needs."""

    def look_up(function: Any, name: str) -> Any:
        found, running = real(function, name), _current.get()
        is_intercepted = name == "forward" or (name == "setup_context" and has_setup_context(function))
        if not (is_intercepted and running and running.intercepts_autograd_functions):
            return found
        stand_in = getattr(running, name)
        return functools.wraps(found)(lambda *args, **kwargs: stand_in(function, found, args, kwargs))

    return look_up


@functools.cache
def _eps_of(dtype: torch.dtype) -> float:
    return torch.finfo(dtype).eps


def _names_a_narrow_type(args: Any, kwargs: Any) -> bool:
    return any(isinstance(a, torch.dtype) and a in _WIDER for a in (*args, *kwargs.values()))


class Running(TorchFunctionMode):
    """Sees each operation of one call, those of its backward pass too.

    If `wide`, every cast to a narrower type gives float64, as does every narrow tensor that the code meets. Memory that
    is asked for empty holds NaN, so that what is never written shows.
    """

    intercepts_autograd_functions = False

    def __init__(self, device: torch.device, wide: bool = False, branches: SeenBranches | None = None) -> None:
        super().__init__()
        self._branches = branches
        self._device, self._wide, self._thread = devices.accelerator_for(device), wide, threading.get_ident()
        self._on_device: devices.CpuFirst | None = None
        self._widened: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        self.eps = 0.0  # of the narrowest type that any operation has given
        self.has_intervened = False  # whether any operation was not left as it is
        self._protected: set[int] = set()
        self._afterwards = contextlib.ExitStack()

    def run(self, call: Callable[[], Any], *, sees_operations: bool = True) -> Any:
        """Makes the call eagerly, with gradients on and the user's modules protected. It starts from the user's own
        random state, which is put back."""
        __tracebackhide__ = True
        device, token = self._device, _current.set(self)
        with self._afterwards as stack:
            stack.callback(_current.reset, token)
            stack.enter_context(torch.random.fork_rng([] if device == CPU else [device], device_type=device.type))
            stack.enter_context(torch.inference_mode(False))  # which also turns gradients on
            # A device's own thread would see no timeout and no edit. The line above has just turned such threads on.
            stack.enter_context(torch.autograd.set_multithreading_enabled(False))
            stack.enter_context(torch.nn.modules.module.register_module_forward_pre_hook(self._hook))
            if "torch._dynamo" in sys.modules:  # compiled code would be compiled again for each type and size
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            if self.intercepts_autograd_functions:
                stack.enter_context(wrapped(type(torch.autograd.Function), "__getattribute__", _wrap_lookup))
            for generator in guarded_reach().generators:
                stack.callback(generator.set_state, generator.get_state())
            for module in guarded_reach().modules:  # a call of its `forward`, or of another method, meets no hook
                self.protect(module)
            if device != CPU:
                self._on_device = stack.enter_context(devices.guarding(device))
            if sees_operations:
                stack.enter_context(self)
            return call()

    @property
    def may_have_multiplied(self) -> bool:
        """Matrices, on an accelerator."""
        return bool(self._on_device and self._on_device.may_have_multiplied)

    def seed(self, seed: int, *, all_generators: bool) -> None:
        """Until the call ends. Python's and NumPy's generators take longer to save than a small call takes."""
        random_numbers.seed_pytorch(seed, self._device)
        if all_generators:
            self._afterwards.enter_context(random_numbers.others_seeded(seed))

    def _hook(self, module: torch.nn.Module, _: Any) -> None:
        if threading.get_ident() == self._thread:
            self.before_module(module)

    def before_module(self, module: torch.nn.Module) -> None:
        self.protect(module)

    def protect(self, root: torch.nn.Module) -> None:
        """Until the call ends, the module has copies of its buffers and frozen parameters. Then it gets its attributes
        and gradients back."""
        if id(root) in self._protected:
            return
        for module in root.modules():
            if id(module) not in self._protected and not is_uninitialised(module):
                self._protected.add(id(module))
                with unwatched():
                    self._protect_alone(module)

    def _protect_alone(self, module: torch.nn.Module) -> None:
        for table in (vars(module), parameters_of(module), buffers_of(module)):
            self._afterwards.callback(_refill, table, dict(table.items()))
        parameters = {name: p for name, p in parameters_of(module).items() if p is not None}
        _update(parameters_of(module), _copies({name: p for name, p in parameters.items() if not p.requires_grad}))
        _update(buffers_of(module), _copies(dict(buffers_of(module).items())))
        for parameter in parameters.values():
            if parameter.is_leaf and parameter.requires_grad:
                self._afterwards.callback(setattr, parameter, "grad", parameter.grad)
                parameter.grad = None

    def forward(self, function: Any, real: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """This and the next stand for a `Function`'s own, if this `intercepts_autograd_functions`."""
        return real(*args, **kwargs)

    def setup_context(self, function: Any, real: Callable[..., Any], args: Sequence[Any], kwargs: Any) -> Any:
        return real(*args, **kwargs)

    def _widen(self, thing: Any) -> Any:
        if isinstance(thing, torch.Tensor):
            if thing.dtype in _WIDER:  # one copy for the whole call, so that what is written to it stays
                self.has_intervened = True
                if id(thing) not in self._widened:
                    with torch.enable_grad():
                        self._widened[id(thing)] = thing, thing.to(_WIDER[thing.dtype])
                return self._widened[id(thing)][1]
        elif isinstance(thing, torch.dtype):
            self.has_intervened |= thing in _WIDER
            return _WIDER.get(thing, thing)
        elif type(thing) in (tuple, list):
            return type(thing)(map(self._widen, thing))
        return thing

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        __tracebackhide__ = True
        kwargs = kwargs or {}
        self.has_intervened |= func in _ALTERED
        if self._wide:
            result = self._in_float64(func, types, args, kwargs)
        else:
            result = self.operate(func, types, args, kwargs)
            if is_floating(result) and dtype_of(result) is not None:
                self.eps = max(self.eps, _eps_of(result.dtype))
        if self._branches:
            self._branches.note(func, args, result)
        if func in _BUFFERS and not result.requires_grad:
            if func in _EMPTY and is_floating(result):
                result.fill_(np.nan)
            with_spare_room(result)
        return result

    def _in_float64(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        __tracebackhide__ = True
        is_cast = func in _CASTS or (func in _CONVERSIONS and _names_a_narrow_type(args, kwargs))
        args, kwargs = self._widen(args), {key: self._widen(value) for key, value in kwargs.items()}
        result = self.operate(torch.Tensor.double if func in _CASTS else func, types, args, kwargs)
        if is_cast and result is args[0]:  # the code may count on a copy
            result = result.clone()
        if isinstance(result, torch.Tensor):
            return self._widen(result)
        return result

    def operate(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        __tracebackhide__ = True
        if func is _ATTENTION:
            key, value = ((kwargs | dict(zip(("query", "key", "value"), args)))[name] for name in ("key", "value"))
            if key.shape[-2] != value.shape[-2]:  # PyTorch's fused kernel does not check, and may crash
                raise ValueError("attention needs as many values as keys")
        if func in _SPARSE:
            return _sparse_tensor(func, args, kwargs)
        # These two run more of the user's code, which must be seen too.
        if func in BACKWARD_PASSES:
            return backward_under(self, lambda: func(*args, **kwargs))
        if library_operator(func):
            return operator_under(self, func, args, kwargs)
        return func(*args, **kwargs)


def _sparse_tensor(make: Any, args: Any, kwargs: Any) -> torch.Tensor:
    """By default PyTorch checks no index, and one that is out of range can abort the process."""
    try:
        return make(*args, **kwargs | {"check_invariants": True})
    except RuntimeError as error:
        if "sorted and distinct" not in str(error):  # which is checked last, and which most kernels do not need
            raise
    return make(*args, **kwargs)


def is_uninitialised(module: torch.nn.Module) -> bool:
    """A lazy module must keep what its first call sets up."""
    tensors = (*parameters_of(module).values(), *buffers_of(module).values())
    return any(is_lazy(tensor) for tensor in tensors if tensor is not None)


def _copies(table: Mapping[str, Any]) -> dict[str, Any]:
    """Each keeps the attributes that libraries hang on it."""
    copies = {name: t.clone() for name, t in table.items() if t is not None}
    for name, copy in copies.items():
        vars(copy).update(vars(table[name]))
    return copies


def _update(table: Any, items: Mapping[str, Any]) -> None:
    """The tables of a scripted module are no dicts."""
    for name, item in items.items():
        table[name] = item


def _refill(table: Any, items: Mapping[str, Any]) -> None:
    if isinstance(table, dict):
        table.clear()
    _update(table, items)


def current() -> Running:
    running = _current.get()
    assert running
    return running


def set_parameter(module: torch.nn.Module, name: str, tensor: torch.Tensor) -> None:
    """Until the call ends, since a checkpoint needs it in the backward pass too."""
    current().protect(module)
    _update(parameters_of(module), {name: tensor})


def set_attribute(module: torch.nn.Module, path: str, value: Any) -> None:
    """Until the call ends. `train` itself is not called, since some modules change their weights in it."""
    current().protect(module)
    name, _, rest = path.partition(".")
    if rest and has_child(module, name):
        set_attribute(module.get_submodule(name), rest, value)
        return
    for owner in module.modules() if path == "training" else [module]:
        if not isinstance(owner, torch.jit.ScriptModule):  # whose attributes are not put back
            setattr(owner, name, with_attribute(getattr(owner, name), rest, value))
