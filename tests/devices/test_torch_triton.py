"""Triton kernels: compiled on a GPU, and in Triton's interpreter on the CPU."""

import importlib
import os

import pytest
import torch

from tests.devices.helpers import check, verdict_of

CAN_RUN = torch.cuda.is_available() or os.environ.get("TRITON_INTERPRET") == "1"
pytestmark = [
    pytest.mark.skipif(not CAN_RUN, reason="it needs a GPU or TRITON_INTERPRET=1"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning"),  # the interpreter's own use of NumPy
]


@pytest.fixture
def kernels():
    pytest.importorskip("triton")
    return importlib.import_module("tests.devices.triton_kernels")


def draw(*shape):
    values = torch.randn(*shape, generator=torch.Generator().manual_seed(0))
    return values.to("cuda" if torch.cuda.is_available() else "cpu")


def test_a_right_kernel_passes(kernels):
    report = check(kernels.softplus(), draw(2, 32), points=8)
    assert report, report


@pytest.mark.parametrize(
    ("slip", "kind"),
    [({"factor": 1.05}, "scale"), ({"drops_last_block": True}, "size"), ({"ignores_strides": True}, "layout")],
)
def test_a_wrong_kernel_fails(slip, kind, kernels):
    report = check(kernels.softplus(**slip), draw(2, 32), points=8)
    assert report.verdict == "fail" and report.mistake.kind == kind, report


@pytest.mark.parametrize(("factor", "verdict"), [(1.0, "pass"), (1.05, "fail")])
@pytest.mark.parametrize("reference", [None, torch.mm])
def test_a_product(factor, verdict, reference, kernels):
    x, w = draw(2, 16, 16)
    assert verdict_of(kernels.product(factor=factor), x, w, reference=reference, vary=False) == verdict
