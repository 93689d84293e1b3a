"""Each reference on its own: the truth lies within its error bar, and the bar is no wider than it need be."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax import lax

from derivjax.check.compare.profile import Profile
from derivjax.check.compare.results import compare
from derivjax.check.compare.tolerance import Cost, ErrorBar, Evaluation
from derivjax.check.frontends.jax import Mode, scope
from derivjax.check.jaxpr.primitives import EPS
from derivjax.check.problem.arguments import Arguments
from derivjax.check.problem.kinds import Curve, Gradient
from derivjax.check.problem.problem import Claim, Problem
from derivjax.check.problem.space import Point
from derivjax.check.references.autodiff import exact_reference
from derivjax.check.references.differences import slope
from derivjax.check.references.estimate import NODES, Estimate, Reading, roughness
from derivjax.check.references.subgradients import Neighbours, Selections
from tests.check.helpers import w
from tests.memory import peak_below


@contextlib.contextmanager
def problem_of(f, x, hand=np.zeros_like, kind="example"):
    with scope(x64=True):
        problem = Problem(
            Claim(f, hand, "f", "grad", Arguments([x], None, 0, ["x"]), Gradient), Mode(True, True, False)
        )
        yield problem, Point(problem.space.example, kind, np.zeros(0))


def test_the_comparison_has_three_answers():
    claim = Estimate(np.array([[1.0, 1, 1, 1]]), np.array([[0.1, 0.1, np.inf, 0.1]]))
    seen = compare(claim, Reading(Estimate(np.array([[1.25, 1.35, 9, np.nan]]), np.full((1, 4), 0.2)), "exact"))
    assert seen.known.tolist() == [[True, True, False, False]]
    assert (seen.excess > 1).tolist() == [[False, True, False, False]]


def test_roughness_measures_noise_and_not_curvature():
    noise = 1e-6 * np.random.default_rng(0).normal(size=(9, 2000))
    assert np.sqrt(np.mean(roughness(noise + (NODES**4 - 3 * NODES)[:, None]) ** 2)) == pytest.approx(1e-6, rel=0.05)


def jitter(t):
    return np.random.default_rng(np.float64(t).view(np.uint64)).normal()


CURVES = {  # of the time and a number from 1 to 2; the slope at 0; the widest error bar that will do
    "smooth": (lambda t, a: np.exp(a * t), lambda a: a, 1e-6),
    "a large offset": (lambda t, a: 1e9 + np.sin(a * t), lambda a: a, 1e-2),
    "noise": (lambda t, a: np.sin(a * t) + 1e-8 * jitter(t + a), lambda a: a, 1e-3),
    "a kink nearby": (lambda t, a: abs(t - a * 1e-5), lambda a: -1, 1e-6),
    "a jump nearby": (lambda t, a: a * t + (t > 0.05), lambda a: a, 1e-6),
    "a ripple": (lambda t, a: t + 1e-6 * np.sin(1e5 * a * t), lambda a: 1 + 0.1 * a, 1e-4),
    "a solver's stairs": (lambda t, a: np.round(np.sin(a * t + 0.5), 7), lambda a: a * np.cos(0.5), 1e-3),
    "stairs beside a smooth term": (lambda t, a: np.float32(a + t) + 3 * np.float64(t), lambda a: 4, 1e-3),
    "the edge of the domain": (lambda t, a: np.sqrt(t + a * 4e-4), lambda a: 25 / np.sqrt(a), 1e-2),
}


@pytest.mark.parametrize("name", CURVES)
@given(a=st.floats(1, 2))
def test_differences_know_their_error(name, a):
    values, true, widest = CURVES[name]
    with np.errstate(all="ignore"):
        value, error, _ = slope(
            Curve(lambda t: np.array([values(t, a)]), np.ones(1), np.ones(1)), 1, EPS, allows_for_stairs=True
        )
    assert abs(value - true(a)) <= error < widest


def test_differences_give_second_derivatives_and_know_when_they_cannot():
    measure = lambda f, order: slope(
        Curve(lambda t: np.array([f(t)]), np.ones(1), np.ones(1)), order, EPS, allows_for_stairs=True
    )
    with np.errstate(all="ignore"):
        value, error, _ = measure(lambda t: np.cos(3 * t), 2)
        assert abs(value + 9) <= error < 1e-4
        assert measure(np.sqrt, 1).error == np.inf
        assert measure(abs, 1).error > 1


def test_autodiff_is_deaf_to_the_users_rules_and_stops():
    square = jax.custom_jvp(lambda x: x**2)
    square.defjvps(lambda t, _, x: 7 * t)
    with problem_of(lambda x: jnp.sum(square(x) + x * lax.stop_gradient(x)), w) as (problem, point):
        np.testing.assert_allclose(exact_reference(problem)(point)[0], 4 * w)
        np.testing.assert_allclose(exact_reference(problem, heeds_stops=True)(point)[0], 3 * w)


def test_a_loop_has_a_truncation_error_only_if_it_converges():
    geometric = lambda x: lax.while_loop(lambda s: s[1] > 1e-4, lambda s: (s[0] + s[1], s[1] * x), (0.0, 1.0))[0]
    with problem_of(geometric, 0.5) as (problem, point):
        reference = exact_reference(problem)
        assert reference.truncation(point) == pytest.approx(4 - reference(point), rel=1e-3)
    stepping = lambda x: lax.while_loop(lambda s: s[1] < 1, lambda s: (s[0] * x, s[1] + 0.3), (1.0, 0.0))[0]
    with problem_of(stepping, 1.5) as (problem, point):
        assert exact_reference(problem).truncation(point) == 0


@pytest.mark.parametrize(
    "f, x, pieces", [(jnp.sin, [0.0, 1], 1), (jnp.abs, [0.0, 1], 2), (jnp.abs, [0.0, 0], 3), (jnp.max, [2.0, 2], 2)]
)
def test_neighbours_count_the_pieces_that_meet(f, x, pieces):
    with problem_of(lambda x: jnp.sum(f(x)), x) as (problem, point):
        nearby = Neighbours(problem, point, exact_reference(problem), np.full((1, 2), 1e-12), 12)
        assert nearby.pieces == pieces and not nearby.jumps()


def test_the_subdifferential_of_a_tied_max():
    with problem_of(jnp.max, [2.0, 2, 1]) as (problem, point):
        nearby = Neighbours(problem, point, exact_reference(problem), np.full((1, 3), 1e-12), 12)
        value, error = nearby.across_the_kink([], certain=True).estimate
        np.testing.assert_allclose([value - error, value + error], [[[0, 0, 0]], [[1, 1, 0]]], atol=1e-9)
        np.testing.assert_allclose(nearby.along_the_kink()[0].estimate, [[2], [0]], atol=1e-9)


@pytest.mark.parametrize("centre, furthest", [(0.0, 1), (0.5, 1.5), (-3.0, 4)])
def test_the_spread_is_the_distance_to_the_furthest_sample(centre, furthest):
    with problem_of(lambda x: jnp.sum(jnp.abs(x)), [0.0]) as (problem, point):
        nearby = Neighbours(problem, point, exact_reference(problem), np.zeros((1, 1)), 2)
        assert nearby.spread(np.array([[centre]])).tolist() == [[furthest]]


def test_with_no_finite_sample_there_is_no_spread():
    with problem_of(jnp.sum, [0.0]) as (problem, point):
        nearby = Neighbours(problem, point, lambda point: np.array([[np.nan]]), np.zeros((1, 1)), 2)
        assert nearby.pieces == 0 and nearby.spread(np.array([[5.0]])).tolist() == [[0]]


def test_neighbours_take_little_more_memory_than_their_samples_and_slacks():
    x, directions = np.zeros(20_000), 12
    samples_and_slacks = 2 * (2 * directions) * x.nbytes
    with problem_of(jnp.sum, x, kind="single") as (problem, point), peak_below(2 * samples_and_slacks):
        Neighbours(problem, point, lambda point: np.cos(point.x)[None], np.zeros((1, x.size)), directions)


def test_a_jump_is_no_kink():
    with problem_of(lambda x: jnp.sum(jnp.floor(x) + x), [1.0, 0.5]) as (problem, point):
        assert Neighbours(problem, point, exact_reference(problem), np.zeros((1, 2)), 2).jumps()


def test_each_operation_takes_its_own_side():
    with problem_of(lambda x: jnp.maximum(x, 0) + 10 * jnp.minimum(x, 0), 0.0) as (problem, point):
        assert {round(a.item(), 6) for a in Selections(exact_reference(problem))(point)} == {0, 1, 10, 11}


@pytest.mark.parametrize(
    "hand, loss",
    [
        (lambda x: np.cos(np.asarray(x)), 1e-16),
        (lambda x: np.cos(np.asarray(x)) + 1e6 - 1e6, 1e-10),
        (lambda x: np.cos(np.asarray(x, np.float32)).astype(float), 1e-7),
    ],
)
def test_the_hand_derivatives_error_bar_follows_its_rounding(hand, loss):
    with problem_of(lambda x: jnp.sum(jnp.sin(x)), w, hand, "unit") as (problem, point):
        claim = lambda p: problem.hand(p).claim
        profile = Profile(problem, exact_reference(problem), claim, 0.0, 0)
        whole = ErrorBar(Evaluation(profile, point, problem.hand(point), claim))
        whole.add_all(Cost.EACH_POINT)
    value, bar = whole.claim
    assert (abs(value - np.cos(w)) <= bar).all() and bar.max() < max(100 * loss, 1e-11)
