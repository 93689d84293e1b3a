"""The verdicts on recorded rules: only a sure fault fails."""

import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import derivjax as dj
from derivjax.check.engine.spec import Options
from derivjax.check.rules import sweep
from derivjax.check.rules.examples import Skipped
from tests.recording.helpers import record

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("without_edits")  # which have their own tests


def function(forward, backward, name="Rule"):
    def saving(ctx, *args):
        ctx.args = [arg.detach() if torch.is_tensor(arg) else arg for arg in args]
        return forward(*args)

    methods = {"forward": staticmethod(saving), "backward": staticmethod(lambda ctx, *g: backward(*g, *ctx.args))}
    return type(name, (torch.autograd.Function,), methods)


def in_jax(forward, backward):
    rule = jax.custom_vjp(forward)
    rule.defvjp(lambda x: (forward(x), x), lambda x, g: (backward(g, x),))
    return rule


def draw(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(3)).requires_grad_()


def checked(program):
    recorder = record(program)
    [rule] = recorder.samples
    return sweep.Sweep(recorder, Skipped(()), Options.of(None, None, None)).check(rule)


x, M, Z = draw(5), draw(3, 3), draw(3, 3, dtype=torch.complex128)
pose = torch.cat([torch.linalg.qr(M)[0], x[:3, None]], 1)
capped_exp = lambda x: x.clamp(max=6).exp(), lambda g, x: g * x.clamp(max=6).exp()
square = lambda factor: (lambda A: A @ A, lambda g, A: factor * (g @ A + A @ g))  # if A = A^H
entropy = lambda p: (p / p.sum(-1, keepdim=True)).log(), lambda g, p: g / p
lower_part = lambda L: L.exp(), lambda g, L: (g * L.exp()).tril()
fine = lambda g, x: g * x.cos()
noise = lambda x: x * torch.rand_like(x)

CASES = {
    "right": ((torch.sin, fine), [x], "pass"),
    "a guard that no call meets": (capped_exp, [x], "local"),
    "a guard that a later call meets": (capped_exp, [x, x + 6], "fail"),
    "a guard that only an infinite call meets": (capped_exp, [x + torch.inf], "inconclusive"),
    "wrong behind a mask": (
        (lambda z: z.softmax(0), lambda g, z: g * z.softmax(0)),
        [x.where(x != x[0], -torch.inf)],
        "fail",
    ),
    "a guard that only a mask meets": (
        (lambda x: x.clamp(min=-9).sin(), fine),
        [x.where(x != x[0], -torch.inf)],
        "inconclusive",
    ),
    "symmetric": (square(1), [M + M.T], "local"),
    "symmetric, and then not": (square(1), [M + M.T, M], "fail"),
    "symmetric, and wrong there too": (square(2), [M + M.T], "fail"),
    "Hermitian": (square(1), [Z + Z.mH], "local"),
    "probabilities": (entropy, [M.softmax(-1)], "local"),
    "log-probabilities": ((lambda l: l.logsumexp(-1), lambda g, l: 0 * l), [M.log_softmax(-1)], "local"),
    "unit vectors in float32": (
        (lambda u: u[0] / u.norm(), lambda g, u: g * torch.eye(5)[0]),
        [(x / x.norm()).float()],
        "local",
    ),
    "sorted": ((lambda x: x.max(), lambda g, x: g * torch.eye(len(x))[-1]), [x.sort()[0]], "local"),
    "a pose": ((lambda T: T[:, :3] @ T[:, :3].T @ T[:, 3], lambda g, T: g.outer(torch.eye(4)[3])), [pose], "local"),
    "triangular": (lower_part, [M.tril()], "local"),
    "wrong at zeros, which are no structure": ((torch.sin, lambda g, x: 2 * fine(g, x)), [0 * x], "fail"),
    "gradient reversal": ((torch.clone, lambda g, x: -g), [x], "surrogate"),
    "straight through a clamp": ((lambda x: x.clamp(-0.5, 0.5), lambda g, x: g), [x], "surrogate"),
    "a forgotten factor is not straight through": ((lambda x: 2 * x, lambda g, x: g), [x], "fail"),
    "wrong where a clamp is the identity": ((lambda x: x.clamp(-9, 9), lambda g, x: 2 * g), [x], "fail"),
    "a stochastic estimate": ((noise, lambda g, x: noise(g)), [x], "inconclusive"),
    "the residual of an iteration": ((lambda x: 1e-15 * x.sin(), lambda g, x: 0 * g), [x], "inconclusive"),
    "a backward pass that samples": ((torch.sin, lambda g, x: noise(g)), [x], "inconclusive"),
    "spikes beside a state": (
        (lambda v: (1.0 * (v > 0), v.tanh()), lambda dz, dv, v: dv * v.cos() + dz),
        [x],
        "inconclusive",
    ),
    "a backward pass that refuses": ((torch.sin, lambda g, x: pytest.fail("no")), [x], "inconclusive"),
    "a backward pass that crashes": ((torch.sin, lambda g, x: (g, g)), [x.detach()], "fail"),
    "no gradient where none was needed": ((torch.sin, lambda g, x: None), [x.detach()], "inconclusive"),
    "no gradient where one was": ((torch.sin, lambda g, x: None), [x], "fail"),
}


@pytest.mark.parametrize("case", CASES)
def test_verdict(case):
    passes, calls, verdict = CASES[case]
    rule = function(*passes)
    found = checked(lambda: list(map(rule.apply, calls)))
    assert found.verdict == verdict, found.report


def test_a_wrong_size_is_reported_rather_than_a_guard_far_away():
    forward, backward = capped_exp
    rule = function(forward, lambda g, x: backward(g, x) * (1 + (len(x) > 10)))
    found = checked(lambda: rule.apply(x))
    assert (found.verdict, found.report.mistake.kind) == ("fail", "size")


@pytest.mark.parametrize(("used", "verdict"), [(1, "local"), (2, "fail")])
def test_an_output_whose_cotangent_is_ignored(used, verdict):
    rule = function(lambda x: (x.sin(), x.exp()), lambda g, _, x: fine(g, x))
    assert checked(lambda: sum(rule.apply(x)[:used]).sum().backward()).verdict == verdict


def test_the_phase_of_an_eigenvector_has_no_derivative():
    eigenvectors = lambda A: torch.linalg.eigh(A)[1]

    def backward(g, A):
        values, V = torch.linalg.eigh(A)
        gaps = (values - values[:, None]).fill_diagonal_(torch.inf)
        dA = V @ (V.mH @ g / gaps) @ V.mH
        return (dA + dA.mH) / 2

    assert "phases" in checked(lambda: function(eigenvectors, backward).apply(Z + Z.mH)).summary
    assert checked(lambda: function(eigenvectors, lambda *a: -backward(*a)).apply(Z + Z.mH)).verdict == "fail"


def test_a_rule_that_is_right_for_the_cotangents_that_reach_it():
    """It takes the cotangent to sum to zero, as it does behind a softmax."""
    rule = function(lambda x: x.sin() + x.exp().sum(), fine)
    assert checked(lambda: (rule.apply(x).softmax(0) @ x).backward()).summary.startswith("right for the cotangents")
    assert checked(lambda: (rule.apply(x) @ x).backward()).verdict == "fail"


def test_an_operand_that_another_argument_holds_too():
    layer = torch.nn.Linear(5, 5, dtype=torch.float64)
    rule = function(lambda layer, bias: layer(x).detach(), lambda g, layer, bias: (None, 2 * g))
    assert "holds one of its operands" in checked(lambda: rule.apply(layer, layer.bias)).summary


@pytest.mark.parametrize(("factor", "verdict"), [(1, "local"), (2, "fail")])
def test_a_rule_that_is_given_one_operand_twice(factor, verdict):
    rule = function(lambda A, B: A @ B.T, lambda g, A, B: (factor * (g + g.T) @ A, None))
    assert checked(lambda: rule.apply(M, M)).verdict == verdict


def test_every_recorded_option_is_checked(monkeypatch):
    monkeypatch.setattr(sweep, "_FOR_OTHER_CALLS", 0)
    rule = function(lambda x, mode: x.sin(), lambda g, x, mode: (fine(g, x) * (1 + (mode == "d")), None))
    assert checked(lambda: [rule.apply(x, mode) for mode in "a" * 99 + "bcd"]).verdict == "fail"


def test_a_surrogate_does_not_hide_another_option():
    rule = function(lambda x, mode: x.round() if mode == "hard" else x.tanh(), lambda g, x, mode: (g, None))
    assert "piecewise constant" in checked(lambda: rule.apply(x, "hard")).summary
    assert checked(lambda: [rule.apply(x, mode) for mode in ("hard", "soft")]).verdict == "fail"


def test_a_call_under_autocast():
    rule = function(torch.mm, lambda g, A, B: (g @ B.T, A.T @ g))
    assert checked(torch.autocast("cpu")(lambda: rule.apply(M.bfloat16(), M.T.float()))).verdict == "pass"


def test_options_that_the_forward_pass_pops():
    rule = function(lambda x, options: getattr(x, options.pop("name"))(), lambda g, x, _: (fine(g, x), None))
    assert checked(lambda: rule.apply(x, {"name": "sin"})).verdict == "pass"


def test_values_under_jit_are_evidence_too():
    rule = in_jax(*square(1))
    found = checked(lambda: jax.jit(lambda B: rule(B @ B.T))(np.float32(M.detach())))
    assert found.summary.endswith("as long as A is symmetric")


@pytest.mark.parametrize(("factor", "verdict"), [(1, "inconclusive"), (2, "fail")])
def test_without_values_a_rule_fails_only_if_it_is_wrong_for_any(factor, verdict):
    assert checked(lambda: jax.eval_shape(in_jax(*square(factor)), jnp.eye(2))).verdict == verdict


def test_a_check_that_never_ends_costs_only_its_rule(monkeypatch):
    monkeypatch.setattr(sweep, "TIME_LIMIT", 1.5)
    released = threading.Event()
    stuck, wrong = function(torch.sin, lambda g, x: released.wait(), "Stuck"), function(torch.cos, fine, "Wrong")
    with dj.record() as recorded:
        wrong.apply(stuck.apply(x))
    report = recorded.check(raise_exception=False)
    released.set()
    assert report.mistake.path == "Wrong"
    assert "Stuck: its check ended with TimeoutError" in report.unchecked[0]


def test_one_report_for_a_recording():
    right, rounding = function(torch.sin, fine, "Right"), function(torch.round, fine, "Round")
    wrong = function(torch.cos, fine, "Wrong")
    with dj.record() as recorded:
        wrong.apply(rounding.apply(right.apply(x)))
        with pytest.raises(ValueError, match="has not ended"):
            recorded.check()
    with pytest.raises(dj.DerivativeError, match="Wrong: the backward pass disagrees"):
        recorded.check(points=4)
    report = recorded.check(skip=[wrong, "Wrnog"], points=4)
    assert report.headline.endswith("calls: Right")
    assert [line.split()[:3] for line in report.findings] == [["skip", "names", "Wrnog,"], ["Round", "has", "a"]]
    assert report.unchecked[0] == "the rule of Wrong, which is in skip."


def test_nothing_recorded_is_no_pass_and_a_check_is_not_recorded():
    with dj.record() as recorded:
        dj.check_op(function(torch.sin, fine), x, points=2, vary=False)
        dj.check_rules(function(torch.sin, fine).apply, x, points=2)
    with pytest.raises(dj.DerivativeError, match="no hand-written rule ran"):
        recorded.check()
