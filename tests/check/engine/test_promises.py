"""The nine promises of docs/method.md, as properties of generated programs."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax

import derivjax as dj
from benchmarks import soundness
from benchmarks.programs import generate
from derivjax.check.jaxpr import primitives

seeds = st.integers(0, 10**6)
programs = seeds.map(generate)
few = settings(max_examples=3)
# These promises are about verdicts, which are settled before the search for an edit. It would triple their time.
verdicts_only = pytest.mark.usefixtures("without_edits")


def check(f, grad, *args, **options):
    return dj.check_grad(f, grad, *args, raise_exception=False, **options)


def with_an_idle_loop(f):
    def idling(p, X):
        spin = lambda: lax.while_loop(lambda s: s > 1e-5, lambda s: s / 2, jnp.cos(p["s"]) + 2)
        return f(p, X) + (0 * spin() if isinstance(p["s"], jax.Array) else 0)

    return idling


def with_an_idle_branch(f):
    return lambda p, X: f(p | {"w": p["w"] + 0}, X) if p["w"][0] < 0 else f(p, X)


def as_lists(program):
    example, X = jax.tree.map(lambda a: a.astype(float), program.args)
    return {name: a.tolist() for name, a in example.items()}, X


IDLE = {
    "a loop": lambda program, grad: check(with_an_idle_loop(program.f), grad, *program.args),
    "a branch": lambda program, grad: check(
        with_an_idle_branch(dj.check.interpreted(program.f) if not program.black_box else program.f),
        grad,
        *program.args,
    ),
    "a narrow argument": lambda program, grad: check(
        lambda p, X, c: program.f(p, X), lambda p, X, c: grad(p, X), *program.args, np.ones(2, jnp.bfloat16)
    ),
    "lists": lambda program, grad: check(program.f, grad, *as_lists(program)),
}


@verdicts_only
@pytest.mark.parametrize("idle", IDLE)
@settings(max_examples=2)
@given(program=programs)
def test_1_idle_code_changes_no_verdict(idle, program):
    slightly_off = lambda p, X: jax.tree.map(lambda a: a * a.dtype.type(1.0005), program.right(p, X))
    assert [IDLE[idle](program, grad).verdict for grad in (program.right, slightly_off)] == ["pass", "fail"]


@verdicts_only
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, jnp.bfloat16])
@few
@given(program=programs, entry=st.integers(0, 2))
def test_2_three_times_the_resolution_never_passes(dtype, program, entry):
    args = jax.tree.map(lambda a: a.astype(dtype), program.args)
    report = check(program.f, program.right, *args, points=12)
    off = 1 + 3 * report.resolution * (np.arange(len(args[0]["b"])) == entry)

    def wrong(p, X):
        g = program.right(p, X)
        return g | {"b": (g["b"] * off).astype(g["b"].dtype)}

    drawn = [jax.tree.map(lambda a, c=c: (a.astype(float) + c) * c, program.args) for c in (0.3, -0.7)]
    is_seen = any(program.right(*at)["b"][entry] for at in drawn) and not any("small" in s for s in report.unchecked)
    assert not (report and is_seen and check(program.f, wrong, *args, points=12))


@few
@given(program=programs)
def test_3_a_pass_says_what_it_did_not_see(program):
    def choosy(p, X):
        if p["s"] < -5:
            raise NotImplementedError("no kernel for this")
        return program.right(p, X)

    report = check(program.f, choosy, *program.args)
    assert report and all(line in str(report) for line in report.unchecked)
    assert any("NotImplementedError: no kernel for this" in line for line in report.unchecked)
    assert any("not trace" in line for line in report.unchecked) == program.black_box


@verdicts_only
@few
@given(program=programs, limit=st.floats(5, 50))
def test_4_a_failure_is_certain_and_holds_on_passes(program, limit):
    xp = np if program.black_box else jnp
    clipped = lambda p, X: program.f(p, X) + xp.sum(xp.clip(p["b"], -limit, limit) ** 2)
    grad = lambda p, X: (g := program.right(p, X)) | {"b": g["b"] + 2 * p["b"]}
    report = check(clipped, grad, *program.args)
    assert report.verdict == "fail" and abs(report.counterexample[0]["b"]).max() > limit
    assert f"domain={report.holds_on}" in "".join(str(report).splitlines()[:3])
    assert check(clipped, grad, *program.args, domain=eval(repr(report.holds_on)), seed=1)


@few
@given(program=programs.filter(lambda program: not program.black_box))
def test_5_a_fault_in_the_interpreter_is_noticed_and_reported(program):
    f = lambda p, X: program.f(p, X) + jnp.cosh(jnp.tanh(p["s"]) + 1)
    slope = lambda s: np.sinh(np.tanh(s) + 1) * (1 - np.tanh(s) ** 2)
    grad = lambda p, X: (g := program.right(p, X)) | {"s": g["s"] + slope(p["s"])}
    with mock.patch.dict(primitives.TABLE, cosh=primitives.TABLE["sinh"]):
        report = check(jax.jit(f), grad, *program.args, points=4)
    assert report and any("interpreter" in line for line in report.unchecked)


@settings(max_examples=2)
@given(program=programs)
def test_6_a_check_ends_on_any_thread_and_leaves_the_process_alone(program):
    def f(p, X):
        stuck = lambda s: s < -2000
        if program.black_box:
            while stuck(p["s"]):
                pass
        return program.f(p, X) + (0 if program.black_box else 0 * lax.while_loop(stuck, lambda s: s, p["s"]))

    state = lambda: (list(warnings.filters), np.geterr(), threading.enumerate(), jax.config.jax_enable_x64)
    before = state()
    with ThreadPoolExecutor(2) as pool:
        reports = list(pool.map(lambda seed: check(f, program.right, *program.args, seed=seed), range(2)))
    assert all(reports) and state() == before


@few
@given(seed=seeds)
def test_7_and_8_a_right_gradient_passes_as_its_code_runs_and_is_not_harmed(seed):
    assert soundness.judge(seed, is_wrong=False).keys() == {"right gradients"}


@settings(max_examples=2)
@given(seed=seeds)
def test_7_8_and_9_a_wrong_one_fails_is_not_harmed_and_gets_no_false_edit(seed):
    assert soundness.judge(seed, is_wrong=True).keys() - {"true edit"} == {"wrong gradients"}
