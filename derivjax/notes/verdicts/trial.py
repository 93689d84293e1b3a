"""Putting an equation to the test, at small and unequal sizes.

A glance takes both sides at a few ordinary points in NumPy, with derivatives by differences. It costs about a
millisecond, and so serves to search through readings and repairs. A verdict comes from the checker, with autodiff, its
sampler and its error bars. The two ways to differentiate must bear each other out.
"""

import contextlib
import functools
import itertools
import weakref
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from derivjax.check.api.equal import Inequality, check_equal
from derivjax.notes import arrays, quadrature
from derivjax.notes.errors import MAX_ENTRIES, TooLarge, Unreadable
from derivjax.notes.evaluate import Array, Evaluator
from derivjax.notes.meaning.graph import Variable
from derivjax.notes.meaning.sizes import SMALL
from derivjax.notes.pages.names import letter_of
from derivjax.notes.verdicts.equation import Equation
from derivjax.notes.verdicts.evolution import tightest_point
from derivjax.notes.verdicts.sampling import Sampler, onto_zeros

Point = list[np.ndarray]  # one raw array for each variable, or one stack of them
EPS = float(np.finfo(float).eps)
_POINTS = 8  # of a glance
_SIZES = 2  # sets of sizes at which a claim must hold
_UNDER_AN_EQUATION = 1e-6  # an assumed equation is solved only so well
_SMALL_INTEGRAL = 0.01  # below this, the error of a quadrature is absolute: its integrand may cancel
_LARGER = 12  # is added to each size, to see whether an inequality needs the sizes to be small
_SLACK = 3e3  # times the error of a difference quotient of ordinary values


class Witness(NamedTuple):
    sizes: Mapping[str, int]
    values: dict[Variable, np.ndarray]
    left: np.ndarray
    right: np.ndarray
    raw: Point


class Glance(NamedTuple):
    """At the points where both sides have a value."""

    points: Point
    left: np.ndarray
    right: np.ndarray
    differs: np.ndarray


class Trial:
    """An equation at one set of sizes."""

    def __init__(self, equation: Equation, size_values: Mapping[str, int], seed: int) -> None:
        self.equation, self.size_values, self.variables, self.seed = equation, size_values, equation.variables, seed
        kinds = lambda variable: {kind for letter, kind in equation.structures if letter == letter_of(variable.name)}
        self.samplers = [Sampler(found, kinds(found), equation.graph.sizes, size_values) for found in self.variables]
        order = max(term.order for term in (*equation.sides, *equation.zeros))
        self._step = EPS ** (1 / (order + 2))  # it balances rounding against truncation
        self.tolerance = _SLACK * (self._step**2 if order else EPS)
        if equation.zeros:
            self.tolerance += _UNDER_AN_EQUATION
        if equation.has_quadrature:
            self.tolerance += quadrature.TOLERANCE
            for sampler in self.samplers:
                sampler.keep_moderate()

    def _evaluator(self, raw: Point, count: int = 0) -> Evaluator:
        """For stacks of `count` points in NumPy; with none, for one point in JAX."""
        given = {s.variable: s.make(arrays.NUMPY if count else arrays.JAX, x) for s, x in zip(self.samplers, raw)}
        how = {"step": self._step, "depth": 1} if count else {}
        return Evaluator(self.equation.graph.sizes, self.size_values, given, float, MAX_ENTRIES / (count or 1), **how)

    def _value(self, evaluate: Evaluator, side: int) -> Array:
        """NaN where a condition does not hold."""
        term = self.equation.sides[side]
        result = evaluate(term)
        for guard in map(evaluate, self.equation.guards):
            holds = guard.reshape(guard.shape + (1,) * len(term.shape)) != 0
            result = evaluate.xp.where(holds, result, np.nan)
        return result

    def _compared(self, evaluate: Evaluator, side: int) -> Array:
        """The left side takes the value of the right wherever an inequality holds, or the gap is within the error of a
        quadrature. So every claim is an equality."""
        equation, value = self.equation, self._value(evaluate, side)
        if side == 1 or not (equation.is_inequality or equation.has_quadrature):
            return value
        right = self._value(evaluate, 1)
        allowed = quadrature.TOLERANCE * (abs(right) + _SMALL_INTEGRAL) if equation.has_quadrature else 0.0
        return evaluate.xp.where(self.excess(value, right) <= allowed, right, value)

    def excess(self, left: Array, right: Array) -> Array:
        """By how much the claim is false. It is negative where an inequality holds with room to spare."""
        if not self.equation.is_inequality:
            return abs(left - right)
        return left - right if self.equation.question.relation in ("<", r"\le") else right - left

    def sides(self, points: Point, *, as_written: bool = False) -> tuple[np.ndarray, np.ndarray]:
        count = len(points[0]) if points else 1
        evaluate, value = self._evaluator(points, count), self._value if as_written else self._compared
        left, right = value(evaluate, 0), value(evaluate, 1)
        shape = (count, *left.shape[1:])
        return np.broadcast_to(left, shape), np.broadcast_to(right, shape)

    def _residuals(self, points: Point) -> np.ndarray:
        count = len(points[0])
        values = map(self._evaluator(points, count), self.equation.zeros)
        return np.hstack([np.broadcast_to(a, (count, *a.shape[1:])).reshape(count, -1) for a in values])

    def draw(self, count: int) -> Point:
        """Under an assumed equation, one point at most."""
        points = [sampler.draw(count, self.seed) for sampler in self.samplers]
        if not self.equation.zeros:
            return points
        solved = (onto_zeros(self._residuals, self.samplers, list(point)) for point in list(zip(*points))[:2])
        return [raw[None] for raw in next(filter(None, solved), [])]

    def look(self, points: Point) -> Glance:
        left, right = self.sides(points)
        gap, size = (abs(a).reshape(len(a), -1).max(1, initial=0) for a in (left - right, right))
        kept, slack = np.isfinite(gap), self.tolerance
        differs = gap > slack * size * 10 + max(slack * 1e-1, 1e-12)
        return Glance([raw[kept] for raw in points], left[kept], right[kept], differs[kept])

    @functools.cached_property
    def glance(self) -> Glance | None:
        """None if no point was found at which both sides have a value. Raises `TooLarge`."""
        counts = [_POINTS, 8 * _POINTS]
        if self.equation.zeros:
            counts = [_POINTS]
        elif self.equation.reading.picks_a_winner:  # a slip changes the winner at only some points
            counts = [8 * _POINTS]
        with contextlib.suppress(np.linalg.LinAlgError):
            for count in counts:
                found = self._glance_at(count)
                if found and found.differs.size:
                    return found
        return None

    def _glance_at(self, count: int) -> Glance | None:
        try:
            points = self.draw(count)
            return self.look(points) if len(points) == len(self.variables) else None
        except TooLarge:
            points = self.draw(2) if count == _POINTS else []
            return self.look([raw[-1:] for raw in points]) if len(points) == len(self.variables) else None

    def scores(self, points: Point) -> np.ndarray:
        """How nearly each point breaks an inequality, in two rows: relative to the sides, and with a floor."""
        left, right = self.sides(points, as_written=True)
        excess, size = self.excess(left, right), abs(left) + abs(right)
        scores = np.stack([excess / (size + 1e-9), excess / (size + 1)]).reshape(2, len(left), -1)
        return np.nan_to_num(scores, nan=-np.inf).max(-1, initial=-np.inf)

    @functools.cached_property
    def tightest(self) -> Point:
        """Where an inequality comes nearest to being false."""
        return tightest_point(self.samplers, self.scores, self.seed)

    @functools.cached_property
    def enlarged(self) -> "Trial":
        sizes = {name: value if name.isdigit() else value + _LARGER for name, value in self.size_values.items()}
        return Trial(self.equation, sizes, self.seed)

    def witness(self, glance: Glance) -> Witness:
        at = int(np.argmax(glance.differs))
        return self._witness([raw[at] for raw in glance.points], glance.left[at], glance.right[at])

    def _witness(self, point: Point, left: np.ndarray, right: np.ndarray) -> Witness:
        values = {s.variable: np.asarray(s.make(arrays.NUMPY, raw)) for s, raw in zip(self.samplers, point)}
        return Witness(self.size_values, values, left, right, point)

    def check(self, example: Point) -> bool | Witness | None:
        """The checker's verdict: True if the sides agree, a witness if they differ, and None if it cannot tell."""
        landmarks = list(self._landmarks(example))
        verdicts = (self._check_from(start, landmarks) for start in (example, *landmarks[:2]))
        return next(filter(None, verdicts), None)

    def _check_from(self, example: Point, landmarks: list[Point]) -> bool | Witness | None:
        left = lambda *raw: self._compared(self._evaluator(list(raw)), 0)
        right = lambda *raw: self._compared(self._evaluator(list(raw)), 1)
        domain = [sampler.domain for sampler in self.samplers]
        found = check_equal(
            left, right, example, domain, seed=self.seed, other_examples=landmarks, confirms=self._differences_agree
        )
        return self._witness(*found) if isinstance(found, Inequality) else found

    def _landmarks(self, example: Point) -> Iterator[Point]:
        """Points at which free numbers lie near one of the claim's large constants: exp(t - 50) is flat elsewhere."""
        is_free = [sampler.low == -sampler.high == -np.inf and not sampler.kinds for sampler in self.samplers]
        if not any(is_free) or self.equation.has_quadrature:
            return
        rng = np.random.default_rng(self.seed)
        constants = {abs(term.data) for term in self.equation.terms if term.op == "constant"}
        largest = sorted((constant for constant in constants if 4 < constant < np.inf), reverse=True)[:3]
        for constant, share, sign in itertools.product(largest, (1, 0.5), (1, -1)):
            moved = [np.where(rng.random(np.shape(raw)) < share, raw + sign * constant, raw) for raw in example]
            yield [new if free else np.asarray(raw) for free, new, raw in zip(is_free, moved, example)]

    def _differences_agree(self, found: Inequality) -> bool:
        """Whether the gap that autodiff finds is also there by differences, unless those would cost too much.

        A step that leaves the range of floats makes a gap of its own, as in 1 / (e^400)^2. Quadrature allows for it.
        """
        past_range = "ignore" if self.equation.has_quadrature else "raise"
        try:
            with np.errstate(over=past_range, under=past_range):
                left, right = self.sides([raw[None] for raw in found.args])
        except FloatingPointError:
            return False
        except (TooLarge, np.linalg.LinAlgError):
            return True
        gap = found.left - found.right
        return bool((abs(left - right - gap) < abs(gap) / 2)[0][abs(gap) == abs(gap).max()].any())


def trials(equation: Equation, seed: int, *, small: bool = True) -> Iterator[Trial]:
    """Large sizes are made `small` unless the claim holds a number that could be one of them."""
    small &= all(not SMALL < abs(term.data) < np.inf for term in equation.graph.among(equation.below, "constant"))
    for n, values in enumerate(equation.graph.sizes.samples(equation.dims(), small=small)):
        yield Trial(equation, values, seed + n)


def glances(equation: Equation, seed: int) -> Iterator[tuple[Trial, Glance]]:
    """Sizes at which a side has no value, as X^T X has no inverse with too few rows, do not count."""
    candidates = itertools.islice(trials(equation, seed), 3 if equation.zeros else None)
    return itertools.islice(((trial, trial.glance) for trial in candidates if trial.glance), _SIZES)


def seems_true(equation: Equation, seed: int) -> bool | None:
    """By a glance alone, which one bad difference must not sway. None if that cannot tell."""
    seen = None
    with contextlib.suppress(TooLarge):
        for _, glance in glances(equation, seed):
            forgiven = 1 if glance.differs.size > 4 and not equation.is_inequality else 0
            seen = bool(glance.differs.sum() <= forgiven)
            if not seen:
                break
    return seen


def glimpse(equation: Equation, seed: int) -> Witness | None:
    """A point at which the sides differ at a glance."""
    return next((trial.witness(glance) for trial, glance in glances(equation, seed) if glance.differs.any()), None)


def gross_difference(equation: Equation, seed: int) -> Witness | None:
    """One that needs no checker, unless the claim is to fail."""
    try:
        witness = glimpse(equation, seed)
    except Unreadable:
        return None
    if witness is None or any(map(str.isdigit, witness.sizes)):  # a size such as 784 was made small
        return None
    return None if np.allclose(witness.left, witness.right, rtol=1e-2, atol=1e-3) else witness


def has_value(equation: Equation, side: int, seed: int) -> bool:
    """Whether one side is finite at any ordinary point."""
    trial = next(trials(equation, seed))
    return bool(np.isfinite(trial.sides(trial.draw(8 * _POINTS))[side]).any())


def is_tight(inequality: Equation, seed: int) -> bool:
    """Whether its two sides are equal."""
    trial, glance = next(glances(inequality, seed))
    left, right = trial.sides(glance.points, as_written=True)
    return bool(np.allclose(left, right, rtol=10 * trial.tolerance, atol=trial.tolerance))


def check_equation(equation: Equation, seed: int) -> bool | Witness | None:
    if equation not in _verdicts:  # a claim is asked about when its meaning is settled, and again for its verdict
        _verdicts[equation] = _check_equation(equation, seed)
    return _verdicts[equation]


_verdicts: weakref.WeakKeyDictionary[Equation, bool | Witness | None] = weakref.WeakKeyDictionary()


def _check_equation(equation: Equation, seed: int) -> bool | Witness | None:
    """The checker's verdict at the first sizes, and at any others where a glance finds a difference.

    The checker's points would leave an assumed equation, and far out rounding ties the candidates of an argmax.
    There, the glances decide.
    """
    try:
        seen = list(glances(equation, seed))
    except TooLarge:
        return _at_full_size(equation, seed)
    if equation.zeros or equation.reading.picks_a_winner:
        is_evidence = bool(seen) and not equation.is_inequality  # one point says nothing of an inequality
        return glimpse(equation, seed) or is_evidence or None
    verdict = None
    for trial, glance in sorted(seen, key=lambda pair: not pair[1].differs.any()):
        if verdict is None or glance.differs.any():
            verdict = trial.check([raw[np.argmax(glance.differs)] for raw in glance.points])
        if isinstance(verdict, Witness):
            return _at_full_size(equation, seed) if any(map(str.isdigit, trial.size_values)) else verdict
    if verdict is True and equation.is_inequality:
        return _violation(seen[0][0]) or True
    return verdict


def _violation(trial: Trial) -> Witness | None:
    """An inequality may be false in only a small region, or only at larger sizes. The checker confirms it."""
    for sized in [trial, trial.enlarged] if trial.size_values else [trial]:
        with contextlib.suppress(TooLarge, np.linalg.LinAlgError):
            if sized.look([raw[None] for raw in sized.tightest]).differs.any():
                verdict = sized.check(sized.tightest)
                if isinstance(verdict, Witness):
                    return verdict
    return None


def _at_full_size(equation: Equation, seed: int) -> bool | Witness | None:
    trial = next(trials(equation, seed, small=False))
    points = [] if equation.zeros else [[sampler.draw(2, seed)[n] for sampler in trial.samplers] for n in (0, 1)]
    return next(filter(None, map(trial.check, points)), None)
