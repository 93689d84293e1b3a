"""PyTorch's own operators, on an accelerator."""

import threading
import time

import pytest
import torch
import torch.nn.functional as F

import derivjax as dj
from tests.check.frontends.test_torch import function
from tests.devices import stand_in
from tests.devices.helpers import check, quick, verdict_of

pytestmark = pytest.mark.usefixtures("device")


def is_usable(device):
    return torch.ones(2, device=device).sum().item() == 2


def test_the_device_has_an_autograd_thread(device):
    threads = []
    op = function(torch.sin, lambda g, x: threads.append(threading.get_ident()) or g)
    op.apply(torch.ones(2, device=device, requires_grad=True)).sum().backward()
    assert threads[0] != threading.get_ident()


def test_a_bad_index_costs_the_stand_in_its_use(state, device):
    with pytest.raises(RuntimeError, match=stand_in.LOST):
        torch.ones(2, device=device)[torch.tensor([2], device=device)]
    with pytest.raises(RuntimeError, match=stand_in.LOST):
        is_usable(device)


def with_asserts(device):
    """Operations that assert at some other size or value than their example's."""
    table, labels = torch.randn(8, 3, device=device), torch.tensor([0, 2, 1, 2], device=device)
    targets = torch.rand(4, 3, device=device)
    rows = lambda x: torch.arange(len(x), device=x.device)
    return {
        "a table": lambda x: (x + F.embedding(rows(x), table)).tanh(),
        "a list of indices": lambda x: x[[0, 3]].sin(),
        "labels in a closure": lambda x: F.cross_entropy(x, labels),
        "probabilities": lambda x: F.binary_cross_entropy(x, targets),
        "indices from values": lambda x: x * table[(7 * x.detach()).long(), 0],
        "a draw": lambda x: x.sin() + 0 * torch.bernoulli(x.detach()),
    }


@pytest.mark.parametrize(
    "name", ["a table", "a list of indices", "labels in a closure", "probabilities", "indices from values", "a draw"]
)
def test_no_call_of_the_checks_meets_an_assert(name, device):
    report = check(with_asserts(device)[name], 0.1 + 0.8 * torch.rand(4, 3, device=device), points=10)
    assert report, report
    assert is_usable(device)


def test_nor_inside_a_library_operator_or_a_backward_pass(device):
    table = torch.randn(8, device=device)
    weights = lambda x: table.to(x.dtype)[torch.arange(len(x), device=x.device)]

    @torch.library.custom_op("derivjax_tests::weighted", mutates_args=())
    def weighted(x: torch.Tensor) -> torch.Tensor:
        return x * weights(x)

    weighted.register_autograd(lambda ctx, g: g * weights(g))
    only_backward = function(lambda x: 2 * x, lambda g, x: 2 * g + 0 * weights(g))
    for op in (weighted, only_backward):
        assert check(op, torch.randn(4, device=device), points=4)
    assert is_usable(device)


def test_a_wrong_rule_gets_its_edit_in_the_backward_pass(device):
    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x**3

        @staticmethod
        def backward(ctx, g):
            (x,) = ctx.saved_tensors
            return 2 * g * x**2

    assert quick(Cube, torch.randn(3, device=device)).fix.new == "return 3 * g * x**2"


def test_a_backward_pass_that_does_not_end_is_interrupted(device):
    endings = []

    def backward(g, x):
        if x.min() < 0 and not endings:
            endings.append("interrupted")
            for _ in range(3000):
                time.sleep(0.01)
            endings[0] = "by itself"
        return g * x.cos()

    quick(function(torch.sin, backward), torch.rand(4, device=device) + 0.5)
    assert endings == ["interrupted"]


@pytest.mark.parametrize("size", [1, 1e-4])
def test_dropout_passes_however_little_it_changes_the_values(size, device):
    block = lambda x, w: x + F.dropout((x @ w).tanh(), 0.1)
    report = quick(block, torch.randn(6, 8, device=device), size * torch.randn(8, 8, device=device))
    assert report, report


def test_dropout_hides_no_mistake(device):
    wrong = function(torch.sin, lambda g, x: 1.05 * g * x.cos())
    assert quick(lambda x: F.dropout(wrong.apply(x), 0.3), torch.randn(12, device=device)).verdict == "fail"


def test_a_check_leaves_the_devices_random_numbers_alone(device):
    x = torch.ones(5, device=device)
    expected = torch.rand(3, device=device).cpu()
    torch.manual_seed(0)
    quick(lambda x: F.dropout(x, 0.5), x, points=2)
    assert torch.equal(torch.rand(3, device=device).cpu(), expected)


@pytest.fixture
def tf32(device):
    stand_in.state.tf32 = True
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high")
    yield
    torch.set_float32_matmul_precision(before)


@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (1.001, "fail")])
def test_tf32_products_fail_nothing_and_hide_nothing(factor, verdict, tf32, device):
    linear = function(torch.mm, lambda g, x, w: (g @ w.T, factor * x.T @ g))
    report = check(linear, torch.randn(16, 8, device=device), torch.randn(8, 24, device=device), points=6)
    assert report.verdict == verdict, report


@pytest.mark.parametrize("slope", [lambda x: x.cos().half().to(x.dtype), lambda x: ((x + 2e4) - 2e4).cos()])
def test_lost_digits_without_a_product_are_not_taken_for_tf32(slope, device):
    op = function(torch.sin, lambda g, x: g * slope(x))
    assert verdict_of(op, torch.randn(8, 16, device=device), points=4, vary=False) == "fail"


def test_an_example_on_the_cpu_that_moves_to_the_device(device):
    op = with_asserts(device)["a table"]
    assert check(lambda x: op(x.to(device)), torch.randn(4, 3), points=4)
    assert is_usable(device)


def test_a_default_device_keeps_autograd_as_the_reference(device):
    sine, x = function(torch.sin, lambda g, x: g * x.cos()), torch.randn(3, device=device)
    with device:
        report = quick(sine, x)
    assert report and report.unchecked == quick(sine, x).unchecked


@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (1.01, "fail")])
@pytest.mark.parametrize("reference", [None, torch.sin])
def test_a_device_without_float64(factor, verdict, reference, state, device):
    from derivjax.check.tensors import has_float64

    state.has_float64 = False
    has_float64.cache_clear()
    sine = function(torch.sin, lambda g, x: factor * g * x.cos())
    report = quick(sine, torch.randn(3, device=device), reference=reference)
    has_float64.cache_clear()
    assert report.verdict == verdict, report


def test_formulas_and_recorded_calls(device):
    x, wrong = torch.randn(3, device=device), function(torch.sin, lambda g, x: g * x.sin())
    assert dj.check_grad(lambda x: x.sin().sum(), torch.cos, x, points=8)
    assert dj.check_rules(lambda x: wrong.apply(2 * x), x, points=8, raise_exception=False).verdict == "fail"
    with dj.record() as recorded:
        wrong.apply(x.requires_grad_()).sum().backward()
    assert recorded.check(points=8, raise_exception=False).verdict == "fail"
