"""Kernels that autograd cannot see, and that run only on the stand-in."""

import time

import numpy as np
import pytest
import torch

import derivjax as dj
from tests.check.frontends.test_torch import function
from tests.devices import stand_in
from tests.devices.helpers import check, mentions, quick, verdict_of

pytestmark = pytest.mark.usefixtures("state")


def kernel(compute, dtypes=(torch.float32, torch.float64)):
    """As a C++ extension is: it checks the type and not the device, and no mode sees inside it."""

    def launch(*tensors):
        assert tensors[0].dtype in dtypes
        if any(tensor.is_cpu for tensor in tensors):
            stand_in.state.has_asserted = True  # an illegal address
        with torch._C.DisableTorchFunction(), torch.no_grad():
            return compute(*map(stand_in.on_host, tensors)).to(tensors[0].device)

    return launch


def asserting(condition, compute):
    def checked(*tensors):
        stand_in.state.has_asserted |= not condition(*tensors)
        return compute(*tensors)

    return kernel(checked)


FLOAT32 = (torch.float32,)
sine_backward = lambda g, x: g * x.cos()


@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (1.01, "fail")])
def test_float32_is_judged_as_float32(factor, verdict, device):
    op = function(kernel(torch.sin, FLOAT32), kernel(lambda g, x: factor * g * x.cos(), FLOAT32))
    report = check(op, torch.randn(3, 4, device=device), vary=False)
    assert report.verdict == verdict, report


@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (1.05, "fail")])
@pytest.mark.parametrize("reference", [None, torch.mm])
def test_a_kernel_that_multiplies_in_tf32(factor, verdict, reference, device):
    dot = kernel(lambda a, b: stand_in.in_tf32(a.contiguous()) @ stand_in.in_tf32(b.contiguous()), FLOAT32)
    op = function(dot, lambda g, x, w: (dot(g, w.T), factor * dot(x.T, g)))
    x, w = torch.randn(4, 6, device=device), torch.randn(6, 5, device=device)
    assert verdict_of(op, x, w, reference=reference, vary=False) == verdict


@pytest.mark.parametrize(("factor", "verdict"), [(2, "pass"), (2.05, "fail")])
def test_float32_atomics(factor, verdict, device):
    rng = np.random.default_rng(0)

    def total(x):
        terms = rng.permutation(x.numpy() ** 2)
        return torch.tensor(np.cumsum(terms, dtype=np.float32)[-1], dtype=x.dtype)

    report = quick(function(kernel(total), lambda g, x: factor * g * x), torch.randn(300, device=device))
    assert report.verdict == verdict, report


def sizes_met(device, shape, *, through=lambda op: op.apply, **options):
    met = set()
    sine = function(kernel(lambda x: met.add(tuple(x.shape)) or x.sin()), sine_backward)
    report = check(through(sine), torch.randn(shape, device=device), points=4, **options)
    assert report, report
    return met, report


@pytest.mark.parametrize("through", [lambda op: op.apply, lambda op: lambda x: x + op.apply(x)])
def test_a_kernel_gets_only_fewer_rows(through, device):
    met, report = sizes_met(device, (8, 32), through=through)
    assert met == {(8, 32), (7, 32), (2, 32), (1, 32)}
    assert mentions(report, "first size above 8, and other values of")


def test_declared_sizes_are_all_tried(device):
    met, report = sizes_met(device, (8,), shapes=("n",))
    assert (4099,) in met
    assert not mentions(report, "Declare shapes=")


def test_a_fault_in_the_last_block_is_found_below_the_examples_size(device):
    def backward(g, x):
        return torch.where(torch.arange(len(x)) < len(x) // 16 * 16, g * x.cos(), 0)

    report = check(function(kernel(torch.sin), kernel(backward)), torch.randn(64, device=device), points=4)
    assert report.mistake.kind == "size"


def test_sizes_that_could_disagree_are_held(device):
    """The table has twice as many entries as x, and the labels index x."""
    table, labels = torch.randn(12, device=device), torch.tensor([5, 0], device=device)
    fits = asserting(lambda x, w: len(w) == 2 * len(x), lambda x, w: x * w[:1])
    picks = asserting(lambda x, labels: labels.max() < len(x), lambda x, labels: 2 * x)
    calls = [
        (function(fits, lambda g, x, w: (g * w[:1], None)), torch.randn(6, device=device, requires_grad=True), table),
        (function(lambda x: picks(x, labels), lambda g, x: 2 * g), torch.randn(6, device=device)),
    ]
    for call in calls:
        report = check(*call, points=4)
        assert report and mentions(report, "other values of"), report


def test_a_kernel_gets_only_values_in_the_examples_range(device):
    log = function(asserting(lambda p: ((p >= 0) & (p <= 1)).all(), torch.log1p), lambda g, p: g / (1 + p))
    p = torch.rand(5, device=device)
    report = check(log, p)
    assert report and mentions(report, "outside 0 to 1"), report
    assert quick(lambda x, p: x * log.apply(p), p - 1, p, domain=(dj.domains.interval(-3, 3), None))
    assert check(log, p, domain=dj.domains.interval(-0.5, 2)).verdict == "inconclusive"


def test_a_kernel_is_found_behind_a_switch_or_a_type(device):
    short = function(asserting(lambda x: len(x) <= 6, torch.sin), sine_backward).apply

    def switched(x, fused=False):
        return short(x) if fused else x.sin()

    for op in (switched, lambda x: switched(x, x.dtype == torch.float32)):
        report = check(op, torch.randn(6, device=device), points=4)
        assert report and mentions(report, "Declare shapes="), report


def test_a_factor_that_shows_only_in_a_whole_array_is_named_for_that_array(device):
    dot = kernel(lambda a, b: stand_in.in_tf32(a.contiguous()) @ stand_in.in_tf32(b.contiguous()), FLOAT32)
    op = function(dot, lambda g, x, w: (g @ w.T, 1.02 * x.T @ g))
    report = check(op, torch.randn(4, 32, device=device), torch.randn(32, 24, device=device), vary=False)
    assert (report.mistake.kind, report.mistake.path) == ("scale", "args[1]"), report


def test_a_cast_in_a_kernel_is_not_taken_for_tf32(device):
    op = function(kernel(torch.sin), kernel(lambda g, x: (g * x.cos()).bfloat16().to(x.dtype)))
    assert verdict_of(op, torch.randn(8, 16, device=device), reference=torch.sin, vary=False) == "fail"


def test_plain_code_gets_all_values_and_sizes(device):
    wrong_below_zero = function(torch.abs, lambda g, x: g)
    assert verdict_of(wrong_below_zero, torch.rand(5, device=device)) == "fail"
    wrong_when_long = function(torch.sin, lambda g, x: g * x.cos() * (len(x) < 100))
    assert verdict_of(wrong_when_long, torch.randn(5, device=device), points=4) == "fail"


class Scaled(torch.nn.Module):
    def __init__(self, op):
        super().__init__()
        self.op, self.gain = op, torch.nn.Parameter(torch.ones(()))

    def forward(self, x, shift=0.5):
        return self.gain * self.op.apply(x + shift)


@pytest.mark.parametrize(
    ("condition", "words"),
    [
        (lambda x: len(x) != 2, "x (2,) in float"),
        (lambda x: x.abs().max() < 50, "gain () in float"),
    ],
)
def test_a_lost_device_names_its_call(condition, words, device):
    module = Scaled(function(asserting(condition, torch.sin), sine_backward)).to(device)
    report = check(module, torch.randn(6, device=device))
    assert report.verdict == "inconclusive"
    assert "standin:0 was lost" in report.headline
    assert words in report.details[0]
    assert stand_in.LOST in report.details[1]


def test_a_lost_device_names_its_layout(device):
    op = function(torch.sin, asserting(lambda g, x: g.is_contiguous(), sine_backward))
    assert "when the cotangent is transposed" in check(op, torch.randn(3, 4, device=device), points=4).details[0]


def test_a_failure_stands_if_the_device_is_lost_in_its_diagnosis(device):
    op = function(asserting(lambda x: x.count_nonzero() > 2, torch.sin), lambda g, x: 2 * g * x.cos())
    report = check(op, torch.randn(6, device=device), points=4)
    assert report.verdict == "fail"
    assert "was lost" in report.headline


def test_a_recorded_rule_that_loses_the_device_is_named(device):
    op = function(asserting(lambda x: len(x) != 2, torch.sin), sine_backward)
    with dj.record() as recorded:
        op.apply(torch.randn(6, device=device, requires_grad=True))
    report = recorded.check(points=4, raise_exception=False)
    assert report.verdict == "inconclusive"
    assert "was lost in the call with" in str(report) and "(2,)" in str(report)


def test_compiling_for_each_size_does_not_end_the_sizes_early(device):
    compiled = set()

    def backward(g, x):
        if (x.dtype, len(x)) not in compiled and len(x) > 16:
            compiled.add((x.dtype, len(x)))
            time.sleep(0.3)
        return g * x.cos() * (len(x) <= 1024)

    op = function(kernel(torch.sin), kernel(backward))
    assert verdict_of(op, torch.randn(6, device=device), shapes=("n",), points=4) == "fail"


def test_an_expanded_cotangent_has_room_for_a_kernel_that_ignores_strides(device):
    room = []

    def backward(g, x):
        if not all(g.stride()):
            room.append(g.untyped_storage().nbytes() / g.nbytes)
        return 2 * g

    assert check(function(lambda x: 2 * x, backward), torch.randn(8, 4096, device=device), shapes=(None,), points=2)
    assert min(room) >= 1
