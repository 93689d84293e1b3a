"""PyTorch: how to place, call and differentiate a function of tensors. It is imported only once a tensor is met."""

from derivjax.check.frontends.torch.autograd import Plain, computed
from derivjax.check.frontends.torch.framework import TorchFramework
from derivjax.check.frontends.torch.operation import TorchOperation
from derivjax.check.frontends.torch.running import Running
from derivjax.check.frontends.torch.survey import backward_source, rule_name, rule_of
from derivjax.check.tensors import device_of
from derivjax.recording.torch.internals import version_of

__all__ = [
    "Plain",
    "Running",
    "TorchFramework",
    "TorchOperation",
    "backward_source",
    "computed",
    "device_of",
    "rule_name",
    "rule_of",
    "version_of",
]
