"""`pytest --derivjax`, on small projects in processes of their own."""

import json

import pytest

from derivjax.check.rules.sweep import Sweep
from derivjax.sweep.rows import ENDED_DURING, Row, merged

pytest.importorskip("torch")

CONFTEST = """
import jax

@jax.custom_jvp
def double(x):
    return 2 * x

double.defjvps(lambda t, _, x: 2 * t)
jax.jit(double)(1.0)
"""

LAYERS = """
import os, torch

class Sine(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        print("a noisy kernel")
        ctx.save_for_backward(x)
        return x.sin()

    @staticmethod
    def backward(ctx, g):
        return g * ctx.saved_tensors[0].cos()

class Cosine(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.cos()

    @staticmethod
    def backward(ctx, g):
        (x,) = ctx.saved_tensors
        return g * x.sin()

class Crash(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: 2 * x)
    backward = staticmethod(lambda ctx, g: os._exit(9))
"""

TESTS = """
import sys, pytest, torch, layers

@pytest.mark.parametrize("name", ["Sine", "Cosine", "Crash", "Sine"])
def test_layer(name):
    getattr(layers, name).apply(torch.linspace(1, 2, 3, dtype=torch.float64))
    assert "jax" not in sys.modules
"""


@pytest.fixture
def sweep(pytester):
    pytester.makepyfile(layers=LAYERS, test_layers=TESTS)
    pytester.makeini("[pytest]\nfilterwarnings = error")

    def run(*args):
        options = "-p", "no:jaxtyping", "-p", "no:hypothesispytest", "--derivjax", "--derivjax-report=out/rules.json"
        result = pytester.runpytest_subprocess(*options, *args, timeout=200)
        rules = json.loads((pytester.path / "out/rules.json").read_text())["rules"]
        return result, {rule["name"]: rule for rule in rules}

    return run


def verdicts(rules):
    return [rules[name]["verdict"] for name in ("Sine", "Cosine", "Crash")]


def test_a_wrong_rule_fails_the_run_and_the_tests_keep_their_outcomes(sweep):
    result, rules = sweep("-o", "derivjax_skip=Crash Crush")
    assert (result.ret, verdicts(rules)) == (1, ["pass", "fail", "skipped"])
    result.stdout.fnmatch_lines(
        [
            "*4 passed*",
            "layers.py:14, called by test_layers.py::test_layer[[]Cosine]",
            "*+ return -g * x.sin()",
            "derivjax: 3 hand-written rules",
            "  FAIL     Cosine  layers.py:14  the backward pass disagrees*",
            "  1 pass",
            "  derivjax_skip names Crush, *",
        ]
    )
    result.stdout.no_fnmatch_line("*noisy kernel*")


def test_a_crash_loses_no_verdict_and_is_named(sweep):
    result, rules = sweep("-k", "Crash or Sine0")
    assert (result.ret, verdicts(rules)) == (9, ["pass", "not run", "inconclusive"])
    assert rules["Crash"]["summary"] == "the run ended during its check"
    assert result.outlines[-2:] == ["derivjax [1/2] Sine: pass", "derivjax [2/2] Crash: "]


def test_workers_and_strictness(sweep):
    result, rules = sweep("-n", "2", "-k", "Sine0 or Sine1", "--derivjax-strict", "--derivjax-package=layers")
    assert (result.ret, verdicts(rules)) == (1, ["pass", "not run", "not run"])
    assert "--derivjax-strict fails the run for" in result.stdout.str()


def test_a_worker_that_crashes_outranks_one_that_passes():
    passed = Row("Kernel", "layers.py", 1, "pass")
    crashed = passed._replace(verdict="inconclusive", summary=ENDED_DURING)
    assert merged([passed, crashed, passed._replace(verdict="not run")]) == [crashed]


def test_a_function_that_conftest_compiles_and_an_interrupt(pytester, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Sweep, "check", interrupted)
    pytester.makeconftest(CONFTEST)
    pytester.makepyfile("def test_nothing(): assert True")
    result = pytester.runpytest_inprocess("--derivjax")
    assert result.ret == pytest.ExitCode.INTERRUPTED
    result.stdout.fnmatch_lines(["  inconclusive  double  conftest.py:4  the run ended during its check"])


def test_rules_elsewhere_and_a_report_that_cannot_be_written(pytester):
    pytester.makepyfile("def test_nothing(): assert True")
    pytester.runpytest_inprocess("--derivjax").stdout.fnmatch_lines(["*give --derivjax-package=NAME."])
    pytester.runpytest_inprocess("--derivjax-package=nowhere").stdout.fnmatch_lines(["*nowhere, which no test*"])
    assert pytester.runpytest_inprocess("--derivjax-report=.").ret == pytest.ExitCode.USAGE_ERROR
