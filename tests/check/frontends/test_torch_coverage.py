"""What check_op differentiates and varies in PyTorch, and what a pass says that it left out."""

import dataclasses
import functools
import random

import numpy as np
import pytest

import derivjax as dj

torch = pytest.importorskip("torch")

from tests.check.frontends.test_torch import draw, failure, function, sine  # noqa: E402  (it needs PyTorch)

nn = torch.nn


def marked(*shape):
    return draw(*shape).requires_grad_()


def rule(forward, backward):
    """Both get all the arguments, whether or not they are tensors."""

    class Rule(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *args):
            ctx.args = [a.detach() if isinstance(a, torch.Tensor) else a for a in args]
            return forward(*args)

        @staticmethod
        def backward(ctx, g):
            found = backward(g, *ctx.args)
            found = found if isinstance(found, tuple) else (found,)
            return *found, *[None] * (len(ctx.args) - len(found))

    return Rule.apply


def says(report, *words):
    return any(all(word in line for word in words) for line in report.unchecked)


class Shifted(nn.Module):
    def __init__(self, slip):
        super().__init__()
        self.shift = nn.Parameter(draw(3))
        self._add = rule(torch.add, lambda g, x, shift: (g, slip * g.reshape(-1, 3).sum(0)))

    def forward(self, x):
        return self._add(x, self.shift)


# What is differentiated


@pytest.mark.parametrize(
    "wrap", [lambda m: lambda x: m(x).tanh(), lambda m: m.forward, lambda m: functools.partial(m.__call__)]
)
def test_parameters_are_checked_however_the_module_is_reached(wrap):
    assert dj.check_op(wrap(Shifted(1)), draw(2, 3), vary=False)
    assert failure(wrap(Shifted(-1)), draw(2, 3), vary=False).mistake[:3] == ("sign", -1, "shift")


def test_two_modules_go_by_their_own_names():
    first, second = Shifted(1), Shifted(-1)
    assert failure(lambda x: second(first(x)), draw(2, 3), vary=False).mistake.path == "second.shift"


def test_a_loose_tensor_and_a_module_under_no_grad_are_named():
    offset, teacher = marked(3), nn.Linear(3, 3)

    def distance(x):
        with torch.no_grad():
            target = teacher(torch.ones(3))
        return (x + offset - target) ** 2

    assert says(dj.check_op(distance, draw(3), vary=False), "offset", "weight")


def test_exactly_the_marked_tensors_are_differentiated():
    scaled = rule(torch.mul, lambda g, x, y: (g * y, 5 * g))
    assert says(dj.check_op(lambda x, y: scaled(x, y), marked(3), draw(3)), "other values of y")
    assert dj.check_op(lambda pair: scaled(*pair), (marked(3), draw(3)), vary=False)
    assert failure(lambda x, y: scaled(x, y), draw(3), kwargs=dict(y=marked(3)), vary=False).mistake.path == "y"


def test_a_marked_input_may_not_be_detached():
    assert "y gets no gradient" in str(failure(lambda x, y: x + y.detach().exp(), marked(3), marked(3), vary=False))
    assert dj.check_op(lambda x, y: x + y.detach().exp(), marked(3), draw(3), vary=False)
    failure(lambda x: torch.from_numpy(x.detach().numpy() ** 2), draw(3), vary=False)
    assert dj.check_op(lambda x: x * x.detach(), marked(3), vary=False)
    assert dj.check_op(lambda x, y: x * (y.detach() > 0), marked(3), marked(3), vary=False)


@pytest.mark.parametrize(
    "op, constant",
    [
        (lambda x, c: (x + c).softmax(-1), torch.tensor([0, -torch.inf, 0])),
        (lambda x, c: c @ x, draw(3, 3).relu().to_sparse()),
        (lambda x, c: nn.functional.batch_norm(x, c, torch.ones(3)), draw(3)),
    ],
)
def test_what_cannot_be_differentiated_is_a_named_constant(op, constant):
    assert says(dj.check_op(op, draw(3, 3), constant, points=8), "gradient of c")


def test_outputs_that_a_mask_makes_infinite_are_left_out():
    op = lambda slope: lambda x, mask: (sine(slope).apply(x) + mask).log_softmax(-1)
    args = marked(3), torch.tensor([0, -torch.inf, 0])
    assert says(dj.check_op(op(torch.cos), *args, points=8), "minus infinity")
    failure(op(torch.sin), *args, vary=False)


def test_a_lazy_module_is_refused_with_the_remedy():
    with pytest.raises(ValueError, match="Call it once"):
        dj.check_op(nn.LazyLinear(2), draw(3))


# Settings


def leaky(x, slope):
    return torch.where(x > 0, x, slope * x)


def test_an_integer_a_default_and_a_keyword_of_a_partial_are_varied():
    without_power = rule(lambda x, power: x**power, lambda g, x, power: g)
    op = lambda x, power=1: without_power(x, power)
    for report in (failure(op, draw(3), 1), failure(op, draw(3)), failure(functools.partial(op, power=1), draw(3))):
        assert "when power=2" in report.headline
    assert dj.check_op(op, draw(3), vary=dict(power=[1]))
    assert dj.check_op(op, draw(3), vary=dict(power=[]))


def test_an_axis_and_an_ignored_label_are_varied():
    running = rule(torch.cumsum, lambda g, x, dim: g.flip(-1).cumsum(-1).flip(-1))
    assert "when dim=0" in failure(lambda x, dim=-1: running(x, dim), draw(2, 3), points=4).headline
    kept = rule(lambda x, labels, ignored: x * (labels != ignored), lambda g, *_: g)
    op = lambda x, labels, ignore_index=-100: kept(x, labels, ignore_index)
    assert "when ignore_index=7" in failure(op, draw(3), torch.tensor([7, 7, 9]), points=4).headline


def test_an_integer_is_not_varied_for_a_kernel_that_may_overrun():
    seen = set()

    def forward(x, width):
        seen.add(width)
        return torch.from_numpy(width * x.detach().numpy())

    op = rule(forward, lambda g, x, width: width * g)
    assert says(dj.check_op(lambda x, width: op(x, width), draw(3), 5, points=4), "other values of width")
    assert seen == {5}


def test_a_flag_that_only_prints_is_left_alone(capsys):
    assert dj.check_op(lambda x, verbose=False: x.sin() if not verbose else print(x), draw(3)).unchecked == []
    assert capsys.readouterr().out == ""


class Leaky(nn.Module):
    def __init__(self, slope=1.0, slip=False):
        super().__init__()
        self.slope = slope
        self._rule = rule(leaky, lambda g, x, slope: g if slip else torch.where(x > 0, g, slope * g))

    def forward(self, x):
        return self._rule(x, self.slope if self.training else 0.5 * self.slope)


def test_attributes_are_varied_and_put_back():
    model = nn.Sequential(Leaky(slip=True))
    assert "when 0.slope=0.7" in failure(model, draw(3), points=8).headline
    assert "when training=False" in failure(model, draw(3), vary={"0.slope": []}, points=8).headline
    assert (model[0].slope, model[0].training) == (1.0, True)
    assert dj.check_op(nn.Sequential(Leaky()), draw(3), points=8)


def test_an_attribute_that_the_constructor_may_tie_to_another_raises_no_alarm():
    softplus = rule(lambda x, a, b: b * (a * x).exp().log1p(), lambda g, x, a, b: g * (a * x).sigmoid())

    class Softplus(nn.Module):
        def __init__(self, sharpness):
            super().__init__()
            self.sharpness, self.width = sharpness, 1 / sharpness

        def forward(self, x):
            return softplus(x, self.sharpness, self.width)

    assert says(dj.check_op(Softplus(2.0), draw(3), points=8), "may tie sharpness to width")


@dataclasses.dataclass(frozen=True)
class Config:
    gain: float = 1.0


without_gain = rule(lambda x, gain: gain * x, lambda g, x, gain: g)


class Holding(nn.Module):
    def __init__(self, read, **attributes):
        super().__init__()
        vars(self).update(attributes, read=read)

    def forward(self, x):
        return without_gain(x, self.read(self))


class Plain:
    def __init__(self, gain):
        self.gain = gain

    def __call__(self, x):
        return without_gain(x, self.gain)


@pytest.mark.parametrize(
    "op, args",
    [
        (Holding(lambda m: m.config.gain, config=Config()), ()),
        (Holding(lambda m: m._gain, _gain=1.0), ()),
        (Holding(lambda m: m.gains[1], gains=(1.0, 1.0)), ()),
        (lambda x, is_used=False, gain=1.0: without_gain(x, gain if is_used else 1), ()),
        (Plain(1.0), ()),
        (lambda x, config: without_gain(x, config.gain), (Config(),)),
        (lambda x, hyper: without_gain(x, hyper["gain"]), (dict(gain=1.0, betas=(0.9, 0.99)),)),
    ],
)
def test_a_setting_is_varied_wherever_it_is_kept(op, args):
    assert failure(op, marked(3), *args, points=4).mistake.kind == "option"


def test_a_threshold_above_a_small_example_is_varied():
    clipped = rule(lambda x, top: x.abs().clamp(max=top), lambda g, x, top: g * x.sign() * (x.abs() < 1))
    assert "=0.7" in failure(clipped, draw(3) / 100, 1.0, points=4).headline


# Indices and broadcasting


def scattering(add):
    def backward(g, table, rows):
        return torch.zeros_like(table).index_put((rows,), g, accumulate=add)

    pick = rule(lambda table, rows: table[rows], backward)
    return lambda table, rows: pick(table, rows)


def test_indices_are_tried_with_repeats_unless_they_are_a_permutation():
    some, every = torch.tensor([4, 1, 2]), torch.tensor([4, 1, 0, 2, 3])
    assert "when rows repeats an entry" in failure(scattering(False), draw(6), some, points=4).headline
    assert dj.check_op(scattering(True), draw(6), some, points=4)
    assert dj.check_op(scattering(False), draw(6), some, vary=dict(rows=[some]), points=4)
    undoing = rule(lambda x, order: x[order], lambda g, x, order: g[order.argsort()])
    assert dj.check_op(undoing, draw(5), every, points=4)
    twice = rule(lambda x, order: x[order], lambda g, x, order: g[order])
    failure(twice, draw(4), torch.tensor([3, 2, 1, 0]), points=4)
    only_short = rule(lambda x, order: x[order], lambda g, x, order: g[order.argsort()] * (len(x) < 9))
    assert "is 9 or more" in failure(only_short, draw(5), every, points=4).headline


def test_a_broadcast_array_must_get_the_sum_of_its_gradients():
    cropped = rule(torch.mul, lambda g, x, y: (g * y, (g * x)[: len(y)]))
    assert "is 1, and is broadcast" in failure(cropped, draw(4, 3), draw(4, 3) + 1, points=4).headline


def test_an_accidental_broadcast_is_named_and_not_failed():
    mean = rule(lambda x, y: (x * y).mean(0), lambda g, x, y: ((g * y / len(x)), (g * x / len(x)).expand_as(y)))
    assert says(dj.check_op(mean, draw(4), draw(4) + 1, points=4), "the forward pass broadcasts")


def test_labels_that_the_forward_pass_ignores_are_no_broadcast():
    forward = lambda x, labels: x.gather(1, labels[: len(x), None]).sum()
    backward = lambda g, x, labels: g * nn.functional.one_hot(labels, x.shape[1]).to(x)
    assert says(dj.check_op(rule(forward, backward), draw(3, 5), torch.tensor([1, 1, 4]), points=4), "ignores the end")


# Crashes and random branches


def test_a_crash_fails_and_a_refusal_is_named():
    def refuse(g):
        if not g.is_contiguous():
            raise ValueError("contiguous only")
        return g

    crashing = rule(torch.clone, lambda g, x: g.view(-1).view_as(x))
    report = failure(crashing, draw(2, 3), points=4)
    assert (report.headline, report.mistake.kind) == (
        "the backward pass raises when the cotangent is transposed in memory",
        "layout",
    )
    assert says(dj.check_op(rule(torch.clone, lambda g, x: refuse(g)), draw(2, 3), points=4), "contiguous only")


def test_a_crash_that_needs_an_option_and_a_narrow_type_fails():
    mixing = rule(
        lambda x, wide: x.clone(), lambda g, x, wide: g @ torch.eye(len(x), dtype=torch.float64) if wide else g
    )
    assert "raises when args[1]=True and the types" in failure(mixing, draw(3), False, points=4).headline


def test_a_crash_in_a_branch_of_the_backward_pass_fails():
    clipped = rule(torch.sin, lambda g, x: g * x.cos() if x.abs().max() > 0 else g.no_such_method())
    assert "AttributeError" in str(failure(clipped, draw(3), vary=False))


@pytest.mark.parametrize("uniform", [lambda: torch.rand(()).item(), random.random, np.random.rand])
def test_each_side_of_a_random_branch_is_met_and_the_generators_are_left_alone(uniform):
    def skipping(slip):
        return lambda x: sine(slip).apply(x) if uniform() < 0.3 else x

    states = lambda: (torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[2])
    before = states()
    for seed in range(3):
        failure(skipping(torch.sin), draw(3), vary=False, seed=seed)
    assert "random seeds" in str(dj.check_op(skipping(torch.cos), draw(3), vary=False))
    assert states() == before


def test_a_random_branch_of_training_is_met_from_a_module_in_eval_mode():
    class Skipping(nn.Module):
        def forward(self, x):
            return sine(torch.sin).apply(x) if self.training and random.random() < 0.3 else x.sin()

    assert "training=True" in failure(Skipping().eval(), draw(3), points=24).headline


def test_a_generator_among_the_arguments_is_put_back():
    generator = torch.Generator().manual_seed(1)
    before = generator.get_state()
    assert dj.check_op(lambda x, g: x * torch.randint(1, 9, x.shape, generator=g), draw(3), generator, points=4)
    assert torch.equal(generator.get_state(), before)


# Right operations


class Doubling(torch.Tensor):
    def doubled(self):
        return self + self


def force(x):
    return torch.autograd.grad(x.cos().prod(), x, create_graph=True)[0]


@pytest.mark.filterwarnings("ignore:.*torch.jit:DeprecationWarning", "ignore:.*torch.jit:FutureWarning")
@pytest.mark.parametrize(
    "make",
    [
        lambda: (nn.LSTM(3, 2), draw(2, 2, 3)),
        pytest.param(
            lambda: (torch.jit.script(nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2))), draw(4, 3)),
            marks=pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this PyTorch has no TorchScript"),
        ),
        lambda: (torch.func.vmap(torch.func.grad(lambda row: row.exp().prod())), draw(2, 3)),
        lambda: (force, draw(3)),
        lambda: (nn.utils.parametrizations.spectral_norm(nn.Linear(3, 2)), draw(2, 3)),
        lambda: (nn.utils.parametrizations.spectral_norm(nn.Linear(3, 2)).eval(), draw(2, 3)),
        lambda: (Doubling.doubled, draw(3).as_subclass(Doubling)),
    ],
)
def test_right_operations_of_every_make_pass(make):
    assert dj.check_op(*make(), points=8)


def test_a_reentrant_checkpoint_is_checked_and_leaves_no_gradient_behind():
    from torch.utils.checkpoint import checkpoint

    offset = marked(3)
    op = lambda inner: lambda x: checkpoint(inner, x + offset, use_reentrant=True)
    assert dj.check_op(op(Shifted(1)), draw(2, 3), points=8)
    failure(op(sine(torch.sin).apply), draw(2, 3), vary=False)
    assert offset.grad is None


def test_a_saved_tensor_may_be_a_workspace_unless_a_second_pass_is_harmed():
    def exponential(spoil):
        class Exp(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(torch.stack([x.exp(), x]))
                return x.exp()

            @staticmethod
            def backward(ctx, g):
                work = ctx.saved_tensors[0].data
                work[spoil] = g * work[0]
                return work[spoil].clone()

        return Exp

    assert dj.check_op(exponential(1), draw(3), points=4)
    assert "overwrites a tensor that was saved" in failure(exponential(0), draw(3), points=4).headline


@pytest.mark.parametrize("seed", [15, 28])  # at these, a short step does not move the input that is cast
def test_a_kernel_may_cast_only_one_of_its_inputs(seed):
    def forward(x, w):
        narrow = x.detach().numpy().astype(np.float32)
        return torch.from_numpy(np.tanh(narrow) * w.detach().numpy())

    op = function(forward, lambda g, x, w: (g * w * (1 - x.tanh() ** 2), g * x.tanh()))
    assert dj.check_op(op, draw(24).double(), draw(2, 24)[0].double(), vary=False, seed=seed)


def test_cancellation_in_the_tail_of_a_half_precision_formula_is_no_fault():
    tanh = function(torch.tanh, lambda g, x: g * (1 - x.tanh() ** 2))
    assert dj.check_op(tanh, (2.5 + draw(8) / 10).bfloat16(), points=8)


def test_a_half_precision_example_is_judged_as_given():
    variance = lambda x: x.float().var(correction=0).to(x.dtype)
    rounded_mean = function(variance, lambda g, x: (g * 2 * (x.float() - sum(x) / len(x)) / len(x)).to(x.dtype))
    assert not dj.check_op(rounded_mean, (100 + draw(16)).bfloat16(), vary=False, raise_exception=False)


# Surrogates, and what a pass says


def test_a_surrogate_is_named_and_can_be_checked():
    rounding = lambda factor: function(torch.round, lambda g, x: factor * g * (1 - x.tanh() ** 2))
    report = failure(rounding(1), draw(4))
    assert (report.mistake.kind, report.fix) == ("surrogate", None)
    assert dj.check_op(rounding(1), draw(4), gradient_of=torch.tanh, points=8)
    assert failure(rounding(-1), draw(4), gradient_of=torch.tanh).mistake.kind == "sign"
    assert failure(function(torch.relu, lambda g, x: g), draw(4), vary=False).mistake.kind != "surrogate"
    in_numpy = function(lambda x: torch.from_numpy(x.detach().numpy().round()), lambda g, x: g)
    assert failure(in_numpy, draw(8)).mistake.kind == "surrogate"
    assert (
        failure(function(torch.amax, lambda g, x: g * x.softmax(0)), draw(40), vary=False).mistake.kind != "surrogate"
    )
    half_masked = function(lambda x: x.clamp(0.8, 1.2), lambda g, x: g * (x < 1.2))
    assert failure(half_masked, 1 + draw(8) / 5, vary=False).mistake.kind != "surrogate"
    eight_bits = function(lambda x: (40 * x).round().long().to(x.dtype) / 40, lambda g, x: g)
    assert failure(eight_bits, draw(8)).mistake.kind == "surrogate"
    with pytest.raises(ValueError, match="not both"):
        dj.check_op(rounding(1), draw(4), gradient_of=torch.tanh, reference=torch.round)


def test_a_pass_names_its_rules_and_only_what_is_particular():
    assert "rules that ran: Sine." in str(dj.check_op(sine(torch.cos), draw(3), vary=False))
    plain = dj.check_op(torch.tanh, draw(3).double())
    assert "No hand-written rule ran" in str(plain)
    assert plain.unchecked == []
    assert says(dj.check_op(lambda x: x * (x < 1e9), draw(3).double(), vary=False), "no point reached", "coverage.py")


def test_a_name_in_skip_that_matches_nothing_is_reported():
    assert "skip names Sign" in str(dj.check_rules(sine(torch.cos).apply, draw(3), skip=["Sign"], points=4))


@pytest.mark.parametrize("seed", [1, 2])
def test_a_kernel_that_fills_what_autograd_has_saved(seed):
    report = dj.check_op(nn.RReLU(), marked(3, 4), seed=seed)
    assert report and "autodiff is wrong" not in str(report)
