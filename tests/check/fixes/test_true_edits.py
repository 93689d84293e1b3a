"""An edit holds at other settings and data, and leaves the forward pass alone."""

import enum
import functools
import importlib.util

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import derivjax as dj
from tests.check.helpers import cell, failure, w

# The ways in which a setting T reaches f, each with what the two functions call it and how they are made.
PLACES = {
    "argument": ("def f(x, T): return {f}\ndef grad(x, T): return {grad}\nargs = (T,)", "T"),
    "default": ("def f(x, T=T): return {f}\ndef grad(x, T=T): return {grad}\ndel T", "T"),
    "global": ("def f(x): return {f}\ndef grad(x): return {grad}", "T"),
    "dict": ("c = dict(T=T)\ndel T\ndef f(x): return {f}\ndef grad(x): return {grad}", 'c["T"]'),
    "attribute": (
        "class M:\n def f(self, x): return {f}\n def grad(self, x): return {grad}\n"
        "m = M()\nm.T = T\ndel T\nf, grad = m.f, m.grad",
        "self.T",
    ),
}


def mended(source, report):
    lines = source.split("\n")
    lines[report.fix.line - 1] = lines[report.fix.line - 1].replace(report.fix.old, report.fix.new)
    return "\n".join(lines)


def edit_of(source, example, other, x=w):
    """The edit that the `example` values give, once it is shown to hold for the `other` values; or None."""
    names = cell(source, **example)
    report = failure(names["f"], names["grad"], x, *names.get("args", ()), points=12)
    if report.fix is None:
        return None
    edited, unedited = cell(mended(source, report), "<edited>", **other), cell(source, **other)
    assert dj.check_grad(unedited["f"], edited["grad"], np.linspace(-1, 2, 5), *edited.get("args", ()), points=12)
    return report.fix.new


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("T", [0.5, 2])
def test_a_setting_is_written_by_its_name(place, T):
    template, name = PLACES[place]
    source = template.format(f=f"np.sum(np.sin(x)) / {name}", grad="np.cos(x)")
    assert edit_of(source, {"T": T}, {"T": 7}).endswith(f"np.cos(x) / {name}")


Weight = enum.Enum("Weight", "HALF WHOLE")

# f, the wrong gradient, values of c at which a false edit would hold, and another
COINCIDENCES = {
    "a step": ("np.sum(x**2) / (c[1] - c[0])", "2 * x", np.arange(5) / 2, np.arange(3) / 7),
    "two rows": ("np.mean(np.outer(c, x)**2, 0).sum()", "2 * x * (c @ c)", np.array([1.5, 3]), np.arange(7.0)),
    "a missing 2": ("np.mean(np.outer(c, x)**2, 0).sum()", "x * np.mean(c**2)", np.array([1.5, 3]), np.arange(7.0)),
    "2 / 4": ("np.mean(np.outer(c, x)**2, 0).sum()", "x * (c @ c)", np.arange(4.0), np.arange(7.0)),
    "2 / 2": ("np.sum(np.sin(x)) + np.sum(x**2) / len(c)", "np.cos(x)", np.ones(2), np.ones(7)),
    "a mask": ("np.sum(np.sin(x)) / c.sum()", "np.cos(x)", np.array([1.0, 0, 1]), np.array([1.0, 0, 1, 1])),
    "weights of 1": ("np.sum(x**2) * c.mean()", "x", np.ones(3), np.full(3, 5.0)),
    "a power that is a size": ("np.sum(x**c)", "x**(c - 1)", 4, 3),
    "whole weights": ("np.sum(np.outer(c, np.sin(x))) / 3", "np.cos(x)", np.full(3, 2), np.full(3, 5)),
    "a flag of 0": ("np.sum(x**2 + c * np.sin(x))", "2 * x * c", 0, 1),
    "a switch": ("np.sum(np.sin(x)) / (2 if c else 1)", "np.cos(x)", True, False),
    "a switch that is a number": ("np.sum(np.sin(x)) / (2 if c else 1)", "np.cos(x)", 1, 0),
    "an enum": ("np.sum(np.sin(x)) / (2 if c is type(c).HALF else 1)", "np.cos(x)", Weight.HALF, Weight.WHOLE),
    "turns of a loop": ("sum(np.sum(np.sin(x)) for _ in range(c))", "np.cos(x)", 2, 3),
    "copies": ("np.sum(np.tile(np.sin(x), c))", "np.cos(x)", 2, 3),
    "even weights": (
        "np.sum(c * np.sin(x[0])) * 7 / sum(c)",
        "np.cos(x[0]) * c.sum() * (x == x[0])",
        np.ones(7),
        np.arange(3.0),
    ),
    "a full mask": ("np.sum(np.sin(x)) / c.sum()", "np.cos(x) + 0 * len(c)", np.ones(5, bool), np.arange(5) > 1),
    "a table": (
        "np.sum(np.sin(x)) * c.weight.iloc[0]",
        "np.cos(x)",
        pd.DataFrame({"weight": [2.0]}),
        pd.DataFrame({"weight": [3.0]}),
    ),
    "a text for a library": ("getattr(np, c)(np.sin(x) * np.ones((7, 1)), 0).sum()", "7 * np.cos(x)", "mean", "sum"),
    "None for a library": (
        "np.average(np.sin(x[0]) * np.arange(7.0), weights=c)",
        "np.cos(x[0]) * np.arange(7.0).sum() * (x == x[0])",
        None,
        np.arange(7.0),
    ),
    "a text": (
        "np.mean(np.sin(x)[1:]) if c == 'mean' else np.sum(np.sin(x)[1:])",
        "np.r_[0, np.cos(x)[1:]]",
        "mean",
        "",
    ),
    "None": ("np.sum(x**2) if c is None else np.sum(c * x**2)", "x", None, 3.0),
    "a threshold": ("np.sum(np.minimum(x, c)) + 1", "1.0 * (x < 0)", 1.0, 0.4),
}


@pytest.mark.parametrize("name", COINCIDENCES)
def test_no_edit_holds_only_for_the_example(name):
    f, grad, example, other = COINCIDENCES[name]
    new = edit_of(f"def f(x): return {f}\ndef grad(x): return {grad}", {"c": example}, {"c": other})
    assert new is None or "c" in new.replace("cos", "")


@pytest.mark.parametrize(
    "divisor, c, other",
    [
        ("len(c)", np.arange(4), np.arange(7)),
        ("c.shape[0]", np.arange(4), np.arange(7)),
        ("c", 4, 7),
        ("c.sum()", np.array([1.0, 1, 0, 1, 1]), np.ones(7)),
    ],
)
def test_a_setting_does_not_stand_in_for_another_number_that_equals_it(divisor, c, other):
    text = f"def f(x): return np.sum(np.sin(x)) / {divisor} + k * x @ x\ndef grad(x): return np.cos(x) + 2 * k * x"
    assert "/ k" not in (edit_of(text, {"c": c, "k": 4}, {"c": other, "k": 4}) or "")


BRANCHES = {
    "match": ("match c:\n        case 'half': total /= 2\n        case _: pass", "half", "whole"),
    "an assertion": ("if c:\n        assert len(x)\n        total /= 2", True, False),
    "a helper that works in place": (
        "total = total * np.ones(1)\n    if c: halve(total)\n    total = total[0]",
        True,
        False,
    ),
    "a stored condition": ("halves = c == 'half'\n    if halves: total /= 2", "half", "whole"),
}


@pytest.mark.parametrize("name", BRANCHES)
def test_no_edit_holds_on_one_branch_alone(name):
    lines, example, other = BRANCHES[name]
    f = f"def halve(a): a /= 2\ndef f(x):\n    total = np.sum(np.sin(x))\n    {lines}\n    return total"
    assert edit_of(f"{f}\ndef grad(x): return np.cos(x)", {"c": example}, {"c": other}) is None


def test_a_setting_inside_a_cached_result():
    source = (
        "import functools\n@functools.lru_cache\ndef ramp(n): return np.arange(n) / dt\n"
        "def f(x): return ramp(len(x)) @ x\ndef grad(x): return np.arange(len(x)) * 1.0"
    )
    assert edit_of(source, {"dt": 0.5}, {"dt": 0.1}) in (None, "def grad(x): return np.arange(len(x)) * 1.0 / dt")


def test_a_setting_that_is_compiled_into_f():
    source = "f = jax.jit(lambda x: jnp.sum(jnp.sin(x)) / T)\ndef grad(x): return np.cos(x)"
    assert edit_of(source, {"T": 0.5}, {"T": 3.0}).endswith("np.cos(x) / T")


def test_a_setting_of_a_function_without_source():
    f = eval("lambda x: np.sum(np.sin(x)) * len(rows)", {"np": np, "rows": np.ones(2)})
    assert failure(f, lambda x: np.cos(x), w, points=12).fix is None


def test_labels_stay_labels():
    source = (
        "def f(x): return np.sum((x[0] * c - 1)**2)\ndef grad(x): return (x[0] - c).sum() * (np.arange(len(x)) == 0)"
    )
    assert "2" in edit_of(source, {"c": np.array([1.0, -1, 1])}, {"c": np.array([-1.0, 1, 1, 1, -1])})


@pytest.mark.parametrize("both", [False, True])
def test_a_helper_of_the_forward_pass_is_not_edited(both):
    def shifted(x, shifts):
        if shifts:
            x = x - 1
        return x

    f, grad = lambda x, shifts: np.sum(shifted(x, shifts) ** 2), lambda x, shifts: 2 * shifted(x, True)
    pair = (lambda x, shifts: (f(x, shifts), grad(x, shifts)), True) if both else (f, grad)
    assert failure(*pair, w, False, points=12).fix is None


@pytest.mark.parametrize(
    ("name", "other_code", "is_edited"),
    [
        ("weights", "", True),
        ("weights", "def predict(x): return weights(x)", False),
        ("lse_grad", "other = lse_grad", True),
    ],
)
def test_a_helper_that_other_code_uses_is_edited_only_if_it_is_a_derivative(name, other_code, is_edited):
    names = cell(
        f"def {name}(x):\n    return np.exp(x) / np.exp(x).sum()\n"
        "def f(p): return -np.logaddexp.reduce(p['a']) - np.logaddexp.reduce(p['b'])\n"
        f"def grad(p): return dict(a={name}(p['a']), b={name}(p['b']))\n{other_code}"
    )
    report = failure(names["f"], names["grad"], dict(a=w, b=w[:3]), points=12)
    assert (report.fix is not None) == is_edited


def test_a_helper_keeps_returning_floats():
    def slope(x):
        return np.abs(x)

    fix = failure(lambda x: np.sum(np.maximum(x, 0) ** 2), lambda x: 2 * x * slope(x), w).fix
    assert fix is None or fix.new != "return x > 0"


def test_the_value_of_a_rule_is_not_bent():
    @jax.custom_vjp
    def exp(x):
        return jnp.exp(x)

    def forward(x):
        y = jnp.exp(x)
        return y, y

    exp.defvjp(forward, eval("lambda y, g: (g * y / 2,)"))
    fix = failure(exp, w, check=dj.check_op, vary=False, points=6).fix
    assert fix is None or np.allclose(fix.function(w)[0], np.exp(w))


def test_the_call_is_not_routed_around_the_rule():
    reversed_gradient = jax.custom_vjp(lambda x: x)
    reversed_gradient.defvjp(eval("lambda x: (x, None)"), eval("lambda _, g: (-g,)"))

    def op(x, strength):
        if strength == 0.0:
            return x
        return reversed_gradient(x)

    assert failure(op, w, 0.5, check=dj.check_op, points=6).fix is None


@pytest.mark.parametrize("rest", ["0", "x"])
@pytest.mark.parametrize("gradient", ["g", "g * (abs(x) < 1)"])
def test_a_straight_through_estimator_is_not_told_to_return_zero(gradient, rest):
    names = cell(
        f"def backward(x, g):\n    return ({gradient},)\nste = jax.custom_vjp(lambda x: jnp.round(x))\n"
        f"ste.defvjp(lambda x: (ste(x), x), backward)\nop = lambda x: ste(x) + {rest}"
    )
    assert failure(names["op"], w, check=functools.partial(dj.check_op, vary=False, points=6)).fix is None


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
def test_a_setting_of_a_function_of_pytorch():
    import torch

    class Cooled(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, T):
            ctx.T = T
            return x / T

        @staticmethod
        def backward(ctx, g):
            return g, None

    for T in (0.5, 2):
        report = failure(Cooled.apply, torch.tensor(w), T, check=dj.check_op, vary=False, points=6)
        assert report.fix.new == "return g / ctx.T, None"


@pytest.mark.parametrize("tiny", [1e-4, 1e-5, 1e-6])
def test_an_edit_in_a_tiny_setting_is_not_right_only_to_first_order(tiny):
    def f(x, e):
        return np.sum(x**2) * (1 + e)

    def grad(x, e):
        return x

    x = np.array([0.3, -1.2, 2.0])
    fix = dj.check_grad(f, grad, x, tiny, raise_exception=False).fix
    assert fix is None or np.allclose(fix.function(x, 0.5), 3 * x)
