"""These tests run on the accelerator that is present, or else on stand-ins. Those change the whole process, so this
folder is run on its own: `pytest -n0 tests/devices`."""

import importlib.util
import os

import jax
import pytest

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs some of the GPU's memory too
jax.config.update("jax_num_cpu_devices", 2)

if not importlib.util.find_spec("torch"):
    collect_ignore_glob = ["test_torch_*.py"]


@pytest.fixture(scope="session")
def torch_device():
    import torch

    from tests.devices import stand_in

    if torch.accelerator.is_available():
        return torch.device(torch.accelerator.current_accelerator().type, 0)
    if not stand_in.IS_POSSIBLE:
        pytest.skip("this PyTorch cannot take a device that is written in Python")
    return stand_in.install()


@pytest.fixture
def device(torch_device):
    import torch

    from tests.devices import stand_in

    stand_in.state.has_asserted, stand_in.state.tf32, stand_in.state.has_float64 = False, False, True
    torch.manual_seed(0)
    return torch_device


@pytest.fixture
def state(device):
    """That of the stand-in, for a test that would cost a real device its use, or that needs a mock kernel."""
    from tests.devices import stand_in

    if device.type != stand_in.NAME:
        pytest.skip("it needs the stand-in")
    return stand_in.state


@pytest.fixture
def jax_device():
    """The default device. Its stand-in is a second CPU device."""
    device = jax.devices()[1 if jax.default_backend() == "cpu" else 0]
    with jax.default_device(device):
        yield device
