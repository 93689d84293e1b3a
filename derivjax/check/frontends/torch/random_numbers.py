"""The global generators from which PyTorch code may draw: its own, Python's and NumPy's."""

import contextlib
import pickle
import random
from collections.abc import Iterator

import numpy as np
import torch

from derivjax.check.tensors import CPU


def seed_pytorch(seed: int, device: torch.device) -> None:
    torch.default_generator.manual_seed(seed)
    if device != CPU:
        _seed_accelerator(seed, device)


def _seed_accelerator(seed: int, device: torch.device) -> None:
    """`manual_seed` seeds the current device, which need not be this one."""
    module = torch.get_device_module(device)
    with module.device(device) if module.device_count() > 1 else contextlib.nullcontext():
        seeding = getattr(module, "manual_seed", None) or module.manual_seed_all  # a backend needs only the second
        seeding(seed)


def _pytorch_state(device: torch.device) -> torch.Tensor:
    if device == CPU:
        return torch.get_rng_state()
    return torch.cat([torch.get_rng_state(), torch.get_device_module(device).get_rng_state(device)])


def has_drawn_from_pytorch(device: torch.device) -> bool:
    """Since `seed_pytorch`, to whose state this goes back."""
    state = _pytorch_state(device)
    seed_pytorch(torch.initial_seed(), device)
    return not torch.equal(state, _pytorch_state(device))


def state_of_others() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))


@contextlib.contextmanager
def others_seeded(seed: int) -> Iterator[None]:
    python, numpy = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
