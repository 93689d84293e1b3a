"""A PyTorch device that needs no hardware and no compiler. Its tensors lie in host memory, and DLPack relabels them.

It has these habits of CUDA:
- Autograd runs its backward passes on a thread of the device's own.
- After an operator has met a bad index or range, nothing can be copied to or from the device again.
- It has its own random numbers, which differ with the float width.
- With `state.tf32`, a float32 matrix product keeps 10 bits of each operand.

Without `state.has_float64` it is like Apple's. `install` must come before the process's first backward pass.
"""

import ctypes
import functools
import types

import torch
from torch.utils import backend_registration
from torch.utils._pytree import tree_leaves, tree_map_only

__name__ = "torch.standin"  # so that a check takes these kernels for PyTorch's, and not for code of the user's to edit
NAME = "standin"
IS_POSSIBLE = hasattr(backend_registration, "_setup_privateuseone_for_python_backend")
LOST = "CUDA error: device-side assert triggered"

_HOST, _PRIVATE_USE = 1, 12  # DLPack's codes for the two devices
_ASSERTED = ("out of range", "out of bounds", "between 0 and 1", "p_in >= 0", "invalid Poisson rate", "than 1")
_PRODUCTS = ("mm", "bmm", "addmm")
_VIEWS = ("as_strided", "view", "_reshape_alias", "unfold", "view_as_real", "view_as_complex", "is_set_to")

state = types.SimpleNamespace(has_asserted=False, tf32=False, has_float64=True)
_libraries = []  # whose kernels last as long as they do
_generator = torch.Generator()
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _relabelled(tensor, device_code):
    """The same memory, as another device's. In a DLPack tensor, the device follows the pointer to the data."""
    entries = tensor.untyped_storage().nbytes() // tensor.itemsize
    capsule = torch._C._to_dlpack(tensor.detach().as_strided([entries], [1], 0))
    address = _pointer_in(capsule, b"dltensor") + ctypes.sizeof(ctypes.c_void_p)
    (ctypes.c_int32 * 2).from_address(address)[:] = device_code, 0
    return torch._C._from_dlpack(capsule).as_strided_(tensor.shape, tensor.stride(), tensor.storage_offset())


def on_host(tensor):
    """What a kernel sees: the tensor's own memory, unknown to autograd and to any mode."""
    if tensor.is_cpu:
        return tensor
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        if not tensor.numel():  # it may be an `out`, which the kernel must be able to resize
            return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
        return _relabelled(tensor, _HOST)


def _on_device(tensor):
    if tensor.dtype == torch.float64 and not state.has_float64:
        raise TypeError(f"{NAME} doesn't support float64")
    if not tensor.untyped_storage().nbytes():  # DLPack needs an address
        tensor = tensor.new_empty(1).as_strided(tensor.shape, tensor.stride())
    return _relabelled(tensor, _PRIVATE_USE)


def in_tf32(tensor):
    return ((tensor.view(torch.int32) + 2**12) & -(2**13)).view(torch.float32)


def _allocate(operator, *args, **kwargs):
    return _on_device(operator(*args, **kwargs | {"device": "cpu"}))


def _resize(tensor, size, memory_format=None):
    if list(tensor.shape) != list(size):
        tensor.data = _on_device(torch.empty(size, dtype=tensor.dtype, device="cpu"))
    return tensor


def _copy(source, target, non_blocking=False):
    if state.has_asserted:
        raise RuntimeError(LOST)
    on_host(target).copy_(on_host(source))
    return target


def _run_on_host(operator, args, kwargs):
    if state.tf32 and operator.overloadpacket.__name__ in _PRODUCTS and args[0].dtype == torch.float32:
        args = (*args[:-2], *map(in_tf32, args[-2:]))
    if torch.Tag.nondeterministic_seeded not in operator.tags:
        return operator(*args, **kwargs)
    of_the_cpu = torch.get_rng_state()
    seed = torch.randint(2**31, (), generator=_generator, device="cpu").item()
    torch.default_generator.manual_seed(seed + args[0].itemsize)
    try:
        return operator(*args, **kwargs)
    finally:
        torch.set_rng_state(of_the_cpu)


def _fallback(operator, *args, **kwargs):
    """Runs the CPU's kernel on the same memory."""
    if operator.namespace != "aten":
        raise NotImplementedError(f"{operator} has no kernel for {NAME}")
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    if "index" not in operator.name() and any(tensor.is_cpu and tensor.ndim for tensor in tensors):
        raise RuntimeError("Expected all tensors to be on the same device")
    hosted = {id(tensor): on_host(tensor) for tensor in tensors}
    originals = {id(hosted[id(tensor)]): tensor for tensor in tensors}

    def back_on_device(found):
        if id(found) not in originals:
            return _on_device(found)
        original = originals[id(found)]
        if original.shape != found.shape:
            original.data = _on_device(found)
        return original

    try:
        answer = _run_on_host(operator, *tree_map_only(torch.Tensor, lambda t: hosted[id(t)], (args, kwargs)))
    except (IndexError, RuntimeError) as error:
        if not any(words in str(error) for words in _ASSERTED):
            raise
        state.has_asserted = True
        raise RuntimeError(LOST) from None
    return tree_map_only(torch.Tensor, back_on_device, answer)


def _device_module():
    module = types.ModuleType(NAME)
    module.is_available = module.is_initialized = lambda: True
    module._is_in_bad_fork = lambda: False
    module.current_device, module.device_count = lambda: 0, lambda: 1
    module.manual_seed_all = _generator.manual_seed
    module.get_rng_state = lambda device=None: _generator.get_state()
    module.set_rng_state = lambda saved, device=None: _generator.set_state(saved)
    return module


def install():
    backend_registration._setup_privateuseone_for_python_backend(NAME, _device_module())
    aten, on_cpu = torch.ops.aten, torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
    kernels, others = torch.library.Library("aten", "IMPL", "PrivateUse1"), torch.library.Library("_", "IMPL")
    kernels.impl("empty.memory_format", functools.partial(_allocate, aten.empty.memory_format))
    kernels.impl("empty_strided", functools.partial(_allocate, aten.empty_strided.default))
    kernels.impl("resize_", _resize)
    kernels.impl("_copy_from", _copy)
    kernels.impl("_local_scalar_dense", lambda tensor: tensor.cpu().item())
    for name in _VIEWS:  # whose kernels read no entry, and so suit any device
        kernels.impl(name, functools.partial(getattr(aten, name).default.redispatch, on_cpu))
    others.fallback(_fallback, "PrivateUse1")
    _libraries.extend([kernels, others])
    return torch.device(NAME, 0)
