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
from derivjax.notes import arrays
from derivjax.notes.errors import MAX_ENTRIES, TooLarge
from derivjax.notes.evaluate import Array, Evaluator
from derivjax.notes.meaning.graph import Term, Variable
from derivjax.notes.meaning.sizes import SMALL
from derivjax.notes.pages.names import letter_of
from derivjax.notes.verdicts.equation import Equation
from derivjax.notes.verdicts.sampling import Sampler, onto_zeros

Point = list[np.ndarray]  # one raw array for each variable, or one stack of them
EPS = float(np.finfo(float).eps)
_POINTS = 8  # of a glance
_SIZES = 2  # sets of sizes at which a claim must hold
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
        self.tolerance = _SLACK * (self._step**2 if order else EPS) + 1e-6 * bool(equation.zeros)

    def _evaluator(self, raw: Point, count: int = 0) -> Evaluator:
        """For stacks of `count` points in NumPy; with none, for one point in JAX."""
        given = {s.variable: s.make(arrays.NUMPY if count else arrays.JAX, x) for s, x in zip(self.samplers, raw)}
        how = {"step": self._step, "depth": 1} if count else {}
        return Evaluator(self.equation.graph.sizes, self.size_values, given, float, MAX_ENTRIES / (count or 1), **how)

    def _side(self, evaluate: Evaluator, side: Term) -> Array:
        result = evaluate(side)
        for guard in map(evaluate, self.equation.guards):
            holds = guard.reshape(guard.shape + (1,) * len(side.shape)) != 0
            result = (arrays.NUMPY if evaluate.step else arrays.JAX).where(holds, result, np.nan)
        return result

    def sides(self, points: Point) -> tuple[np.ndarray, np.ndarray]:
        evaluate = self._evaluator(points, count := len(points[0]) if points else 1)
        left, right = (self._side(evaluate, side) for side in self.equation.sides)
        return np.broadcast_to(left, shape := (count, *left.shape[1:])), np.broadcast_to(right, shape)

    def _residuals(self, points: Point) -> np.ndarray:
        values = map(self._evaluator(points, count := len(points[0])), self.equation.zeros)
        return np.hstack([np.broadcast_to(a, (count, *a.shape[1:])).reshape(count, -1) for a in values])

    def _draw(self, count: int) -> Point:
        points = [sampler.draw(count, self.seed) for sampler in self.samplers]
        if not self.equation.zeros:
            return points
        solved = (onto_zeros(self._residuals, self.samplers, list(point)) for point in list(zip(*points))[:2])
        return [np.array(raw) for raw in zip(*itertools.islice(filter(None, solved), 1))]

    def look(self, points: Point) -> Glance:
        left, right = self.sides(points)
        gap, size = (abs(a).reshape(len(a), -1).max(1, initial=0) for a in (left - right, right))
        kept, slack = np.isfinite(gap), self.tolerance
        differs = gap > slack * size * 10 + max(slack * 1e-1, 1e-12)
        return Glance([raw[kept] for raw in points], left[kept], right[kept], differs[kept])

    @functools.cached_property
    def glance(self) -> Glance | None:
        """None if no point was found at which both sides have a value. Raises `TooLarge`."""
        with contextlib.suppress(np.linalg.LinAlgError):
            many = self.equation.reading.picks_a_winner  # a slip changes the winner at only some points
            for count in (_POINTS, 8 * _POINTS)[many : 1 + (not self.equation.zeros)]:
                try:
                    points = self._draw(count)
                    found = self.look(points) if len(points) == len(self.variables) else None
                except TooLarge:
                    points = self._draw(2) if count == _POINTS else []
                    found = self.look([raw[-1:] for raw in points]) if points or not self.variables else None
                if found and found.differs.size:
                    return found
        return None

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
        left, right = (
            lambda *raw, side=side: self._side(self._evaluator(list(raw)), side) for side in self.equation.sides
        )
        domain = [sampler.domain for sampler in self.samplers]
        found = check_equal(
            left, right, example, domain, seed=self.seed, other_examples=landmarks, confirms=self._differences_agree
        )
        return self._witness(*found) if isinstance(found, Inequality) else found

    def _landmarks(self, example: Point) -> Iterator[Point]:
        """Points at which free numbers lie near one of the claim's large constants: exp(t - 50) is flat elsewhere."""
        free, rng = (
            [s.low == -s.high == -np.inf and not s.kinds for s in self.samplers],
            np.random.default_rng(self.seed),
        )
        constants = sorted({abs(term.data) for term in self.equation.graph.among(self.equation.below, "constant")})
        for constant in [c for c in constants if 4 < c < np.inf][:-4:-1] * any(free):
            for share, sign in itertools.product((1, 0.5), (1, -1)):
                moves = (
                    is_free * sign * constant * (rng.random(np.shape(raw)) < share)
                    for is_free, raw in zip(free, example)
                )
                yield [np.asarray(raw + move) for raw, move in zip(example, moves)]

    def _differences_agree(self, found: Inequality) -> bool:
        """Whether the gap that autodiff finds is also there by differences, unless those would cost too much."""
        try:
            left, right = self.sides([raw[None] for raw in found.args])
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
    found = ((trial, trial.glance) for trial in itertools.islice(trials(equation, seed), 3 if equation.zeros else None))
    return itertools.islice(((trial, glance) for trial, glance in found if glance), _SIZES)


def seems_true(equation: Equation, seed: int) -> bool | None:
    """By a glance alone, which one bad difference must not sway. None if that cannot tell."""
    seen = None
    with contextlib.suppress(TooLarge):
        for _, glance in glances(equation, seed):
            if not (seen := bool(glance.differs.sum() <= (glance.differs.size > 4))):
                break
    return seen


def glimpse(equation: Equation, seed: int) -> Witness | None:
    """A point at which the sides differ at a glance."""
    return next((trial.witness(glance) for trial, glance in glances(equation, seed) if glance.differs.any()), None)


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
        return glimpse(equation, seed) or bool(seen) or None
    verdict = None
    for trial, glance in sorted(seen, key=lambda pair: not pair[1].differs.any()):
        if verdict is None or glance.differs.any():
            verdict = trial.check([raw[np.argmax(glance.differs)] for raw in glance.points])
        if isinstance(verdict, Witness):
            return _at_full_size(equation, seed) if any(map(str.isdigit, trial.size_values)) else verdict
    return verdict


def _at_full_size(equation: Equation, seed: int) -> bool | Witness | None:
    trial = next(trials(equation, seed, small=False))
    points = [] if equation.zeros else [[sampler.draw(2, seed)[n] for sampler in trial.samplers] for n in (0, 1)]
    return next(filter(None, map(trial.check, points)), None)
