"""The hand derivative's error bar: how far from the truth floating point can take a right formula.

The bar is the sum of the terms in `TERMS`. A comparison adds them in order, and stops as soon as the two sides agree.
So a difference is reported only once every term is in, and leaving out the costly terms never turns one into a pass.
"""

import collections
import contextlib
import enum
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from derivjax.check.compare.profile import Profile, scaled_points
from derivjax.check.jaxpr.interpreter import Program
from derivjax.check.jaxpr.primitives import EPS, eps_of
from derivjax.check.problem.analytic import Answer
from derivjax.check.problem.space import Point
from derivjax.check.references.estimate import (
    APPROXIMATION,
    FAR_OUT,
    NODES,
    STANDARD_ERRORS,
    Estimate,
    Field,
    Reading,
    roughness,
)

Bound = np.ndarray | float  # one for each entry of a claim, or one for all

SAMPLES, SAFETY = 8, 4  # of Monte Carlo arithmetic: four times the furthest of eight is about 16 standard deviations
_NOISE_STEP = 1e-4  # relative; long enough to cross a float32's or a cancelled value's rounding many times
_TAIL_STEP = 0.05  # relative; over this, the tail of an exponential is far from any polynomial
_INWARD = (0.3, 0.1)  # multiples of a point
_BESIDE = 1e-5  # relative; how far from a zero or a tie the rounding is measured


def last_digits(eps: float) -> float:
    """The relative error of the last quarter of a type's digits. Two libraries' special functions and solvers differ
    by more than one rounding."""
    return eps**0.75


class Cost(enum.IntEnum):
    FREE = 0  # needs no call
    ONCE = 1  # is measured once for each claim
    EACH_POINT = 2  # is measured at the point


class Evaluation(NamedTuple):
    """The hand derivative's `answer` at a point. `hand` gives its claim at any other."""

    profile: Profile
    point: Point
    answer: Answer
    hand: Field


# Terms that need no call


def _own_digits(at: Evaluation) -> Bound:
    """Far out there is also room for a shortcut such as softplus(z) = z."""
    relative = last_digits(at.answer.eps)
    if not at.point.ordinary:
        relative = max(relative, FAR_OUT * APPROXIMATION)
    return relative * abs(at.answer.claim)


def _underflow(at: Evaluation) -> Bound:
    if at.answer.eps == EPS:
        return 1e-290
    if at.answer.eps == eps_of(np.float16):
        return 1e-7
    return 1e-36


def _size_or_median(at: Evaluation) -> np.ndarray:
    size = abs(at.answer.claim)
    return np.maximum(size, np.median(size), out=size)


def _rtol(at: Evaluation) -> Bound:
    """The error of an approximation does not vanish where an entry happens to."""
    if not at.profile.rtol:
        return 0.0
    return at.profile.rtol * _size_or_median(at)


def _smooth_error_of_f(at: Evaluation) -> Bound:
    return APPROXIMATION * abs(at.answer.claim)


# Terms that are measured once


def _rtol_of_typical_size(at: Evaluation) -> Bound:
    if not at.profile.rtol:
        return 0.0
    return at.profile.rtol * np.maximum(at.point.gain * at.profile.scale - _size_or_median(at), 0)


def _smooth_error_at_typical_size(at: Evaluation) -> Bound:
    """The tolerance of a quadrature in f stays as it is while the tail of a density dies away."""
    size, typical = abs(at.answer.claim), at.point.gain * at.profile.typical_sizes
    if at.point.ordinary:
        typical = np.minimum(typical, size.max())
    else:
        typical = FAR_OUT * typical
    return APPROXIMATION * np.maximum(typical - size, 0)


def _loss_in_tail(at: Evaluation) -> np.ndarray:
    """What a formula such as 1 - tanh(z)^2 loses in its tail: the rounding of terms of the entry's typical size."""
    return at.point.gain * last_digits(at.answer.eps) * at.profile.scale


def _is_tail_measurable(at: Evaluation) -> bool:
    """A steep function, such as exp(-E / RT), may be far smaller around the example than anywhere else. There, its
    typical size would hide any mistake, so the loss in its tail is measured if a reference allows."""
    return at.profile.exact is not None and at.point.kind in ("example", "near")


def _digits_of_largest(at: Evaluation) -> float:
    return STANDARD_ERRORS * last_digits(at.answer.eps) * abs(at.answer.claim).max()


def _cancellation(at: Evaluation) -> Bound:
    allowed = _loss_in_tail(at)
    if _is_tail_measurable(at):
        return np.minimum(allowed, _digits_of_largest(at), out=allowed)
    return allowed


def _hidden_noise(at: Evaluation) -> Bound:
    """In a narrow type, the term for cancellation is as large already."""
    if at.answer.eps > EPS:
        return 0.0
    return at.point.gain * at.profile.hidden_noise


# Terms that are measured at the point


def _overflow(at: Evaluation) -> Bound:
    """Far out, a formula that has overflowed on the way to a finite result may be anything."""
    if not at.point.ordinary and "overflow" in at.profile.problem.hand.flags(at.point, at.answer):
        return np.inf
    return 0.0


def _generic_point(at: Evaluation) -> Point:
    """The point, moved off any zero or tie, where a disturbance would choose another branch."""
    point, space = at.point, at.profile.problem.space
    if point.generic:
        return point
    return point._replace(x=point.x + _BESIDE * space.direction(space.step_scale(point.x), point.rng()))


def _monte_carlo(
    at: Evaluation,
    program: Program,
    inputs: Callable[[Point], list[np.ndarray]],
    as_claim: Callable[[list], np.ndarray],
) -> Bound:
    point, eps = _generic_point(at), at.answer.eps
    with contextlib.suppress(Exception):  # such as a loop that does not end
        moved = as_claim(program.rounding(inputs(point), eps, point.rng(), SAMPLES))
        bound = SAFETY * np.nan_to_num(moved, posinf=np.inf)
        if point.ordinary and eps > EPS:  # the next factor would cost a narrow type too much of its resolution
            return bound
        # Rounding may tie n entries for a maximum. Autodiff gives each a share of the slope, and a formula may give all
        # n shares to one of them, which a few samples need not meet.
        return bound * (1 + program.broken_ties(inputs(point), eps, point.rng()))
    return 0.0


def _rounding_in_hand(at: Evaluation) -> Bound:
    hand = at.profile.problem.hand
    if not hand.program:
        return 0.0
    return _monte_carlo(at, hand.program, lambda p: [p.x, p.probe], hand.assemble_bound)


def _rounding_in_reference(at: Evaluation) -> Bound:
    """This also stands in for the rounding of a hand formula that has no jaxpr."""
    exact, problem, point = at.profile.exact, at.profile.problem, at.point
    if exact is None:
        return 0.0
    if exact.program:
        kind = problem.kind
        return _monte_carlo(
            at, exact.program, exact.inputs, lambda out: kind.project(out[0].reshape(kind.shape), bound=True)
        )
    eps = problem.f.eps
    move = max(_NOISE_STEP, 4 * eps) * problem.space.outward(point.x)
    values = np.array([exact(point._replace(x=point.x + t * move)) for t in NODES])
    return FAR_OUT * STANDARD_ERRORS * roughness(values) + SAFETY * eps * abs(values[0])


def _loop_truncation(at: Evaluation) -> Bound:
    if at.profile.exact is None:
        return 0.0
    return SAFETY * at.profile.exact.truncation(_generic_point(at))


def _noise_in_hand(at: Evaluation) -> Bound:
    """The lesser of the noise on the two sides of the point, so that a threshold on one side is not taken for noise."""
    point, eps = at.point, at.answer.eps
    if at.profile.problem.hand.is_interpreted(point):
        return 0.0
    if point.generic and not at.profile.exact:  # the reading of finite differences includes it
        return 0.0
    step = max(_NOISE_STEP, 4 * eps)
    noise = _noise_on_one_side(at, step)
    if not _is_negligible(at, noise):
        noise = np.minimum(noise, _noise_on_one_side(at, -step))
    if point.ordinary or eps > EPS:
        return STANDARD_ERRORS * noise
    return FAR_OUT * STANDARD_ERRORS * noise


def _is_negligible(at: Evaluation, noise: np.ndarray) -> bool:
    """Whether the noise is within the terms that the error bar has anyway."""
    relative = max(last_digits(at.answer.eps), at.profile.rtol)
    return bool((STANDARD_ERRORS * noise <= relative * np.maximum(abs(at.answer.claim), at.profile.scale)).all())


def _noise_on_one_side(at: Evaluation, step: float) -> np.ndarray:
    exact, line = at.profile.exact, lambda: scaled_points(at.profile.problem, at.point, step)
    claims = np.array([at.hand(point) for point in line()])
    noise = roughness(claims)
    if exact and not _is_negligible(at, noise):  # what moves in step with the reference is a feature of f
        ratio = np.nan_to_num(at.answer.claim / exact(at.point), nan=1, posinf=1, neginf=1)
        noise = np.fmin(noise, roughness(claims - ratio * np.array([exact(point) for point in line()])))
    return np.nan_to_num(noise, nan=np.inf, posinf=np.inf)


def _lost_tail(at: Evaluation) -> Bound:
    """The rest of `_loss_in_tail`, as far as the gap to the reference is as irregular as a lost tail would make it."""
    exact, point, space = at.profile.exact, at.point, at.profile.problem.space
    if exact is None or not _is_tail_measurable(at):
        return 0.0
    rest = np.maximum(_loss_in_tail(at) - _digits_of_largest(at), 0)
    if not rest.any():
        return 0.0
    move = _TAIL_STEP * space.direction(space.step_scale(point.x), point.rng())
    line = [point._replace(x=point.x + t * move) for t in NODES]
    gaps = np.array([at.hand(other) - exact(other) for other in line])
    return np.fmin(rest, STANDARD_ERRORS * SAFETY * roughness(gaps, degree=1))


def _underestimated_size(at: Evaluation) -> Bound:
    """In float32, the tolerance is too tight if an entry's typical size is underestimated, as when a ReLU is inactive
    at most samples. So its size is also taken nearer the origin, where the signs are the same and nothing saturates.
    The probe gets other signs there, so that a sum which cancels by chance does not do so again."""
    if at.answer.eps == EPS:
        return 0.0
    problem, point, scale = at.profile.problem, at.point, at.profile.scale
    largest, rng = scale, point.rng()
    for share in _INWARD:
        x = problem.space.fold(share * point.x, rng)
        probe = problem.kind.as_probe(point.probe * rng.choice([-1, 1], point.probe.size), x)
        if np.isfinite(problem.f(x)).all():
            largest = np.fmax(largest, abs(at.hand(point._replace(x=x, probe=probe))))
    return last_digits(at.answer.eps) * (np.fmin(largest, scale.max()) - scale)


def _ties_in_black_box(at: Evaluation) -> Bound:
    """Values that saturate in float32 tie there, and a maximum may pick another than it does in float64. Without a
    jaxpr nothing shows that, but it changes f by no more than one rounding."""
    problem, point = at.profile.problem, at.point
    kind = problem.kind
    if problem.f.program or kind.order != 1 or at.answer.eps == EPS or not (point.narrow and problem.mode.wide):
        return 0.0
    size = abs(problem.f(point.x))
    if kind.rows:
        size = size[:, None]
    elif kind.probed:
        size = np.max(size * abs(point.probe))
    if kind.columns:
        length = problem.space.step_scale(point.x, inside=False)
    else:
        length = 1
    return np.asarray(eps_of(np.float32) * size / length)


class Term(NamedTuple):
    name: str
    cost: Cost
    size: Callable[[Evaluation], Bound]
    is_for_differences: bool = False  # whether it counts only against finite differences


TERMS = (
    Term("last digits", Cost.FREE, _own_digits),
    Term("underflow", Cost.FREE, _underflow),
    Term("rtol", Cost.FREE, _rtol),
    Term("projection or repair", Cost.FREE, lambda at: at.answer.error),
    Term("smooth error of f", Cost.FREE, _smooth_error_of_f, is_for_differences=True),
    Term("cancellation", Cost.ONCE, _cancellation),
    Term("rtol of the typical size", Cost.ONCE, _rtol_of_typical_size),
    Term("smooth error at the typical size", Cost.ONCE, _smooth_error_at_typical_size, is_for_differences=True),
    Term("hidden noise", Cost.ONCE, _hidden_noise),
    Term("overflow", Cost.EACH_POINT, _overflow),
    Term("underestimated size", Cost.EACH_POINT, _underestimated_size),
    Term("rounding in the hand derivative", Cost.EACH_POINT, _rounding_in_hand),
    Term("rounding in the reference", Cost.EACH_POINT, _rounding_in_reference),
    Term("ties in a black box", Cost.EACH_POINT, _ties_in_black_box),
    Term("loop truncation", Cost.EACH_POINT, _loop_truncation),
    Term("noise in the hand derivative", Cost.EACH_POINT, _noise_in_hand),
    Term("lost tail", Cost.EACH_POINT, _lost_tail),
)


class ErrorBar:
    """The error bar at one point. It starts with the free terms, and is widened one term at a time."""

    def __init__(self, at: Evaluation) -> None:
        self._at, self._pending = at, collections.deque(TERMS)
        self._error = np.zeros(at.answer.claim.shape)
        self._for_differences: list[Term] = []  # computed on demand, since most points need no differences
        self.add_all(Cost.FREE)

    def add_next(self, most: Cost) -> bool:
        """Adds the next term that is not zero and costs at most this much. Returns False if there is none."""
        while self._pending and self._pending[0].cost <= most:
            term = self._pending.popleft()
            if term.is_for_differences:
                self._for_differences.append(term)
                return True
            size = term.size(self._at)
            if np.any(size):
                self._error = self._error + size
                return True
        return False

    def add_all(self, most: Cost) -> None:
        while self.add_next(most):
            pass

    @property
    def claim(self) -> Estimate:
        return Estimate(self._at.answer.claim, self._error)

    def claim_beside(self, reading: Reading) -> Estimate:
        """The claim with the terms that count against this reading."""
        if reading.source != "differences":
            return self.claim
        return _with_terms(self.claim, self._for_differences, self._at)


def beside_differences(profile: Profile, point: Point, estimate: Estimate) -> Estimate:
    """An estimate of the derivative, with all the room that the smooth error of f's values may need."""
    at = Evaluation(profile, point, Answer(estimate.value), lambda _: estimate.value)
    return _with_terms(estimate, [term for term in TERMS if term.is_for_differences], at)


def _with_terms(estimate: Estimate, terms: list[Term], at: Evaluation) -> Estimate:
    error = estimate.error
    for term in terms:
        error = error + term.size(at)
    return Estimate(estimate.value, error)


# An operation is also compared with itself. Those tolerances are for whole arrays.

_LEAST_CHANGE = 1e-3  # another order of sums moves a result by a few roundings, and a misread array by its own size
_ALL_ROUNDING = 1e-2  # an array that is all rounding is held to this share of the largest one's size
_LONG_SUMS = 3e-4  # what thousands of float32 terms lose when they are added one by one, which is a fair way to add


def between_runs(arrays: list[np.ndarray], eps: float, rtol: float) -> list[float]:
    """How far each of these results may move when the same values are computed in another order."""
    sizes = [float(np.max(abs(array), where=np.isfinite(array), initial=0)) for array in arrays]
    relative = max(_LEAST_CHANGE, eps**0.5, rtol)
    return [relative * max(size, _ALL_ROUNDING * max(sizes)) for size in sizes]


def of_a_long_sum(eps: float) -> float:
    """The relative error in the norm of a gradient that needs no other excuse than its type."""
    return max(last_digits(eps), _LONG_SUMS)
