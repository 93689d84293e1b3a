"""Operations that iterate, and operations that are slow."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import derivjax as dj
from derivjax.check import clock
from tests.check.helpers import failure

pytestmark = pytest.mark.usefixtures("without_edits")  # which have their own tests


def iterated_sine(tolerance, factor=1.0):
    """sin(h), as the fixed point of a map that contracts less the larger h is."""

    def step(m, h):
        return (1 - 1 / (2 + h**2)) * m + jnp.sin(h) / (2 + h**2)

    @jax.custom_vjp
    def solve(h):
        is_going = lambda s: (abs(s[0] - s[1]).max() > tolerance) & (s[2] < 300)
        return jax.lax.while_loop(is_going, lambda s: (step(s[0], h), s[0], s[2] + 1), (0 * h, 1 + 0 * h, 0))[0]

    solve.defvjp(lambda h: (solve(h), h), lambda h, g: (factor * g * jnp.cos(h),))
    return solve


H = np.array([0.3, -0.6])


def test_a_solver_is_not_failed_where_it_does_not_converge():
    report = dj.check_op(iterated_sine(1e-9), H, vary=False)
    assert any("may not have converged" in line for line in report.unchecked)


def test_a_loose_tolerance_is_no_failure_and_a_wrong_rule_is():
    assert dj.check_op(iterated_sine(3e-4), H, vary=False, raise_exception=False).verdict == "inconclusive"
    assert failure(iterated_sine(1e-9, 1.005), H, vary=False, check=dj.check_op).mistake.kind == "scale"


def test_a_solver_is_not_failed_at_a_size_where_it_does_not_converge():
    solve = iterated_sine(1e-9)
    report = dj.check_op(lambda h: solve(h * len(h) ** 2 / 4), H, points=3)
    assert any("length is 17" in line and "may not have converged" in line for line in report.unchecked)


@pytest.fixture
def slow_sine(monkeypatch):
    """Each call takes a tenth of a second, by a clock that only this test sees."""
    torch = pytest.importorskip("torch")
    now = [0.0]

    class Time:
        monotonic = process_time = staticmethod(lambda: now[0])

    def sine(x):
        now[0] += 0.1
        return x.sin()

    monkeypatch.setattr(clock, "time", Time)
    return sine, torch.tensor([0.3, 1.2, -0.7]), now


def test_a_slow_operation_gets_a_verdict_in_time_and_says_what_was_left(slow_sine):
    sine, x, now = slow_sine
    assert any("used its time" in line for line in dj.check_op(sine, x).unchecked)
    assert now[0] < 20


def test_giving_points_lifts_the_limit_on_time(slow_sine):
    sine, x, now = slow_sine
    assert not any("used its time" in line for line in dj.check_op(sine, x, points=40).unchecked)
    assert now[0] > 20
