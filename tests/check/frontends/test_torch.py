"""Every check on tensors, and check_op on PyTorch."""

import copy
import functools

import numpy as np
import pytest

import derivjax as dj
from benchmarks import operations
from tests.check import helpers

torch = pytest.importorskip("torch")
failure = functools.partial(helpers.failure, check=dj.check_op)


def draw(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(sum(shape)))


def function(forward, backward, name="Op", **more):
    def saving(ctx, *args):
        ctx.save_for_backward(*args)
        ctx.save_for_forward(*args)
        return forward(*args)

    rules = {
        key: lambda ctx, g, rule=rule: rule(g, *ctx.saved_tensors)
        for key, rule in dict(more, backward=backward).items()
    }
    return type(name, (torch.autograd.Function,), {k: staticmethod(f) for k, f in dict(rules, forward=saving).items()})


def sine(slope, name="Sine", **more):
    return function(torch.sin, lambda g, x: g * slope(x), name, **more)


def tapped(slope):
    def backward(w):
        return 2 * slope(2 * w), {"z": slope(2 * w)}

    return lambda w: dj.tap("z", 2 * w).sin().sum(), backward


@pytest.mark.parametrize(
    "check, claim",
    [
        (dj.check_grad, lambda slope: (lambda x: x.sin().sum(), slope)),
        (dj.check_jacobian, lambda slope: (torch.sin, lambda x: slope(x).diag())),
        (dj.check_hessian, lambda slope: (lambda x: -x.cos().sum(), lambda x: slope(x).diag())),
        (dj.check_jvp, lambda slope: (torch.sin, lambda x, v: v * slope(x))),
        (dj.check_vjp, lambda slope: (torch.sin, lambda x, v: v * slope(x))),
        (dj.check_hvp, lambda slope: (lambda x: -x.cos().sum(), lambda x, v: v * slope(x))),
        (dj.check_backward, tapped),
        (dj.check_steps, lambda slope: ([lambda x: 1 - 2 * (x / 2).sin() ** 2, slope],)),
        (dj.check_rules, lambda slope: (lambda x: sine(slope).apply(2 * x),)),
    ],
)
def test_tensors_work_in_every_check(check, claim):
    assert check(*claim(torch.cos), draw(3), points=8)
    report = helpers.failure(*claim(lambda x: 1.001 * x.cos()), draw(3), check=check, points=8)
    assert isinstance(report.counterexample[0], torch.Tensor)


def test_complex_gradients_follow_pytorch():
    z = torch.view_as_complex(draw(3, 2))
    assert dj.check_op(function(lambda z: z * z, lambda g, z: 2 * g * z.conj()), z, points=8)
    failure(function(lambda z: z * z, lambda g, z: 2 * g * z), z, points=8)


@pytest.mark.parametrize(
    "fault, kind, words, line",
    [
        ("last columns", "size", "dx is wrong when x's last size is above 4 and not a multiple of 4", "concatenate"),
        ("two axes", "size", "dw is wrong when a leading axis is added to x", "add_rows(parts"),
        ("scale", "option", "when scale=0.7", ""),
        ("mode", "option", "db is wrong when mode='subtract'", "db = "),
        ("cotangent strides", "layout", "when the cotangent is transposed in memory", ""),
        ("input strides", "layout", "when x is transposed in memory", ""),
        ("needs", "side_effect", "dw is wrong when only w needs a gradient", ""),
        ("overwrites cotangent", "side_effect", "overwrites its cotangent", "mul_"),
        ("overwrites saved", "side_effect", "overwrites a tensor that was saved", "mul_"),
        ("shared state", "side_effect", "another call comes between the two passes", ""),
    ],
)
def test_a_fault_that_the_example_hides(fault, kind, words, line):
    op, args = operations.in_torch(operations.gate, fault, 4), (draw(8, 4), draw(4), draw(5)[1:])
    assert dj.check_op(op, *args, vary=False, points=4)
    report = failure(op, *args, points=4)
    assert report.mistake.kind == kind
    assert words in report.headline
    assert line in str(report)


@pytest.mark.parametrize("name", ["RMSNorm", "cross-entropy"])
def test_fused_operations(name):
    from benchmarks.fused_operations import cases

    right, wrong, args = cases()[name]
    assert "Autograd cannot see" not in str(dj.check_op(right, *args, points=8))
    assert [failure(op, *args, points=4).mistake.kind for op in wrong.values()] == list(wrong)


def test_a_cast_in_float64_still_copies_and_plain_rounding_is_no_fault():
    forward = lambda x: x.float().mul_(2).sin().to(x.dtype)
    assert dj.check_op(function(forward, lambda g, x: 2 * g * (2 * x).cos()), draw(4).bfloat16(), points=8)
    assert dj.check_op(lambda x: x.cumsum(0).softmax(0), draw(6).bfloat16(), points=8)


def test_a_kernel_for_half_precision_alone_is_held_to_its_reference():
    def kernel(factor):
        def forward(x):
            assert x.dtype == torch.float16
            return torch.from_numpy(np.sin(x.detach().numpy()))

        return function(forward, lambda g, x: factor * g * x.cos())

    assert dj.check_op(kernel(1), draw(32).half(), reference=torch.sin, points=8)
    failure(kernel(1.02), draw(32).half(), reference=torch.sin, points=8)
    assert "disagrees with tanh" in failure(kernel(1), draw(32).half(), reference=torch.tanh, points=8).headline


def test_a_library_operator_by_itself_and_inside_a_function():
    @torch.library.custom_op("derivjax_tests::power", mutates_args=())
    def power(x: torch.Tensor, n: float) -> torch.Tensor:
        return x.exp() ** n

    power.register_autograd(
        lambda ctx, g: (g * ctx.y, None), setup_context=lambda ctx, inputs, output: setattr(ctx, "y", output)
    )
    assert "when n=0.7" in failure(power, draw(3), 1.0, points=4).headline
    report = helpers.failure(lambda x: power(x, 2.0).sum(), draw(3), check=dj.check_rules, points=4)
    assert report.mistake[:3] == ("scale", 0.5, "derivjax_tests::power")


def test_forward_mode_and_the_second_order():
    assert dj.check_op(sine(torch.cos, jvp=lambda t, x: t * x.cos()), draw(3), order=2, points=8)
    assert "the forward mode" in failure(sine(torch.cos, jvp=lambda t, x: t), draw(3), points=8).headline
    assert "second backward" in failure(sine(lambda x: x.detach().cos()), draw(3), order=2, points=8).headline


def test_writing_to_an_input_needs_mark_dirty():
    class Exp(torch.autograd.Function):
        @staticmethod
        def forward(x):
            return x.exp_()

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.mark_dirty(*inputs)
            ctx.save_for_backward(output)

        @staticmethod
        def backward(ctx, g):
            return g * ctx.saved_tensors[0]

    assert dj.check_op(Exp, draw(3), points=8)
    sneaking = function(lambda x: x.data.exp_().clone(), lambda g, x: g * x)
    assert "the forward pass of Op overwrites" in failure(sneaking, draw(3), points=8).headline


def test_an_argument_without_a_gradient_is_a_constant_only_if_the_example_says_so():
    op = function(torch.mul, lambda g, x, table: (g * table, None))
    assert "leave it out with argnums" in str(failure(op, draw(3), draw(3), vary=False))
    assert dj.check_op(op, draw(3).requires_grad_(), draw(3), vary=False)


class Net(torch.nn.Module):
    def __init__(self, *rules):
        super().__init__()
        self.rules, self.layer, self.norm = rules, torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2)

    def forward(self, x):
        x = torch.nn.functional.dropout(self.norm(self.layer(x)), 0.2, self.training)
        return sum(rule.apply(x) for rule in self.rules)


def test_a_module_is_left_as_it_was():
    net, x = Net(sine(torch.cos)), draw(5, 3).requires_grad_()
    net.layer.bias.grad = torch.ones(2)
    before, state, parameters = copy.deepcopy(net.state_dict()), torch.get_rng_state(), list(net.parameters())
    assert dj.check_op(net, x, points=8)
    assert dj.check_rules(net, x, points=8)
    assert all(torch.equal(a, before[name]) and a.dtype == before[name].dtype for name, a in net.state_dict().items())
    assert all(p is q for p, q in zip(parameters, net.parameters()))
    assert (x.grad, net.layer.weight.grad, net.layer.bias.grad.tolist(), net.training) == (None, None, [1, 1], True)
    assert torch.equal(x, draw(5, 3))
    assert torch.equal(state, torch.get_rng_state())
    assert "__getattribute__" not in vars(type(torch.autograd.Function))


def test_every_wrong_rule_in_a_module_is_named_unless_it_is_skipped():
    first, second = sine(torch.sin, "First"), sine(torch.ones_like, "Second")
    net = Net(sine(torch.cos), first, second)
    report = helpers.failure(net, draw(5, 3), check=dj.check_rules, points=8)
    assert (report.mistake.path, report.headline) == ("First", "2 custom rules in Net are wrong: First, Second")
    assert "Second, which is in skip" in str(dj.check_rules(net, draw(5, 3), skip=[first, "Second"], points=8))


def test_a_checkpoint_and_attention_raise_no_alarm():
    from torch.utils.checkpoint import checkpoint

    class Saving(torch.nn.Linear):
        def forward(self, x):
            return checkpoint(lambda x: torch.nn.Linear.forward(self, x).sin(), x, use_reentrant=False)

    assert dj.check_op(Saving(2, 2), draw(3, 2), points=4)
    attention = torch.nn.functional.scaled_dot_product_attention
    assert dj.check_op(lambda q, k, v: attention(q, k, v), *draw(3, 1, 2, 5, 4), points=4)


def test_a_rule_that_goes_unheard_cannot_vouch_for_itself(monkeypatch):
    from derivjax.check.frontends.torch import Plain

    monkeypatch.setattr(Plain, "intercepts_autograd_functions", False)
    failure(sine(torch.sin), draw(3), vary=False)
    assert "Autograd cannot see" in str(dj.check_op(sine(torch.cos), draw(3), vary=False, points=8))


def test_autograd_sees_through_nested_and_chained_rules():
    inner = sine(torch.cos)
    outer = function(lambda x: inner.apply(2 * x), lambda g, x: 2 * g * (2 * x).cos())
    report = dj.check_op(lambda x: outer.apply(inner.apply(x)), draw(3), vary=False, points=8)
    assert "Autograd cannot see" not in str(report)
    assert not report.findings


def test_code_under_autocast_is_judged_in_its_own_type_even_in_inference_mode():
    def mixed(slope):
        return torch.autocast("cpu", torch.bfloat16)(lambda x, w: sine(slope).apply(x @ w))

    with torch.inference_mode():
        assert "raises" not in str(dj.check_op(mixed(torch.cos), draw(4, 8), draw(8, 3), points=12))
    failure(mixed(lambda x: 1.001 * x.cos()), draw(4, 8), draw(8, 3), points=12)


def test_a_narrow_sum_is_found_behind_a_softmax():
    op = operations.in_torch(operations.softmax, "narrow sum", 4)
    args = (t.bfloat16() for t in (draw(8, 11), draw(11), draw(11)))
    assert failure(op, *args, shapes=("_ 11", None, None), points=4).mistake.kind == "precision"
