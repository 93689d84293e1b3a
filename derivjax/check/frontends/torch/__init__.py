"""PyTorch: how to place, call and differentiate a function of tensors. Nothing else in derivjax imports it."""

import torch

if torch.__version__ < "2.13":  # PyTorch compares these as versions
    raise ImportError(f"derivjax needs PyTorch 2.13 or later to check tensors; this is {torch.__version__}.")

from derivjax.check.frontends.torch.autograd import Plain, computed
from derivjax.check.frontends.torch.framework import TorchFramework
from derivjax.check.frontends.torch.operation import TorchOperation
from derivjax.check.frontends.torch.saved import SavedModules, SavedTensors, with_entries
from derivjax.check.frontends.torch.survey import Surveyor, backward_source, rule_name, rule_of
from derivjax.check.frontends.torch.tensors import device_of, dtype_of, like, to_numpy

__all__ = [
    "Plain",
    "SavedModules",
    "SavedTensors",
    "Surveyor",
    "TorchFramework",
    "TorchOperation",
    "backward_source",
    "computed",
    "device_of",
    "dtype_of",
    "like",
    "rule_name",
    "rule_of",
    "to_numpy",
    "with_entries",
]
