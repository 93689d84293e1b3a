"""Points on both sides of each comparison that f or the hand derivative makes, and exactly on its constants.

Paths are followed through the space, and halved wherever the choices that a jaxpr makes differ between two ends.
"""

import collections
import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from derivjax.check import display
from derivjax.check.jaxpr import internals
from derivjax.check.jaxpr.interpreter import Step
from derivjax.check.jaxpr.primitives import EQUALITIES, ORDERINGS, is_float
from derivjax.check.problem.space import Point
from derivjax.check.sampling.sampler import Sampler

Path = Callable[[float], np.ndarray]

BESIDE = 1e-3  # how closely a threshold is bracketed, as a share of its size
_DECADES = (-13, -9, -6, -4, -2, -1, 0, 1, 2, 4, 6)  # of the scales along a ray
_WATCHED = 256  # entries of each comparison
_WATCHED_TURNS = 16  # of a comparison in a loop
_MOST_CROSSINGS, _MOST_WORK = 160, 3e5  # thresholds in a search, and operations run to find them
_LOOKUPS = ("gather", "dynamic_slice")
_MOST_CONSTANTS, _MOST_LEAVES, _MOST_CHORDS = 8, 8, 12


class _Choice(NamedTuple):
    """What one comparison, rounding, ranking or look-up chose, entry by entry."""

    step: Step
    outcome: np.ndarray
    operands: tuple[np.ndarray, ...]  # the two sides, if it is a comparison


Choices = dict[tuple[int, int, int], _Choice]  # by equation, turn and pair of operands
Threshold = tuple[int, float | None]  # an equation, and the constant that is crossed in it


def _crossed(a: Choices, b: Choices) -> set[Threshold]:
    """The thresholds between two points. Each knot of a table counts as its own."""
    found: set[Threshold] = set()
    for key in a.keys() & b.keys():
        flips = a[key].outcome != b[key].outcome
        if not flips.any():
            continue
        constants: Any = np.nan
        if a[key].step.eqn.primitive.name in _LOOKUPS:
            constants = np.minimum(a[key].outcome, b[key].outcome)
        for here, there in zip(a[key].operands, b[key].operands):
            constants = np.where(here == there, here, constants)
        for constant in np.unique(np.broadcast_to(constants, flips.shape)[flips]).tolist():
            found.add((key[0], None if np.isnan(constant) else constant))
    return found


def _makes_a_choice(step: Step, inputs: list[Any]) -> bool:
    name = step.eqn.primitive.name
    decides = name in ORDERINGS | EQUALITIES or step.role == "decides"
    is_lookup = name in _LOOKUPS and len(inputs) > 1
    return ((decides and is_float(step.eqn.invars[0])) or is_lookup) and not np.iscomplexobj(inputs[0])


def _choices_of(step: Step, inputs: list[Any], outputs: list[Any]) -> Iterator[_Choice]:
    """A look-up chooses its indices, and a rounding or a ranking its result. A comparison chooses a side for each pair
    of neighbouring operands: `clamp(lo, x, hi)` has two pairs, and the lone operand of `abs` is paired with zero."""
    name = step.eqn.primitive.name
    if name not in ORDERINGS | EQUALITIES:
        outcome = inputs[1:] if name in _LOOKUPS else outputs[0]
        yield _Choice(step, np.nan_to_num(np.ravel(outcome)[:_WATCHED]), ())
        return
    for pair in zip(inputs, inputs[1:] or [np.zeros(())]):
        left, right = (side.flat[:_WATCHED] for side in np.broadcast_arrays(*pair))
        yield _Choice(step, left > right, (left, right))


class Branches:
    def __init__(self, sampler: Sampler) -> None:
        self._sampler, self._problem = sampler, sampler.problem
        self._probe = self._problem.kind.draw(sampler.example, sampler.rng)
        programs = [program for program in (self._problem.f.program, self._problem.hand.program) if program]
        work = sum(1 + getattr(s.eqn.outvars[0].aval, "size", 0) / 1000 for p in programs for s in p.steps if s.outputs)
        self._most_work, self._work = _MOST_WORK, work
        self._crossings: set[Threshold] = set()
        self._first: Choices = {}  # of each comparison, as it was first seen
        self._varies: set[int] = set()
        self._flipped: set[int] = set()
        self._cut_short: set[internals.Source | None] = set()

    def _choices(self, x: np.ndarray) -> Choices:
        found, turns, observed = {}, collections.Counter(), 0

        def observe(step: Step, inputs: list[Any], outputs: list[Any]) -> None:
            nonlocal observed
            observed += 1
            if not _makes_a_choice(step, inputs):
                return
            eqn = id(step.eqn)
            turns[eqn] += 1
            if turns[eqn] > _WATCHED_TURNS:
                self._cut_short.add(_source(step))
                return
            for number, choice in enumerate(_choices_of(step, inputs, outputs)):
                found[eqn, turns[eqn], number] = choice

        for program, args in ((self._problem.f.program, [x]), (self._problem.hand.program, [x, self._probe])):
            with contextlib.suppress(Exception):
                if program:
                    program(*args, observe=observe, watched=_WATCHED_TURNS)
        self._most_work -= max(self._work, observed)
        self._note(found)
        return found

    def _note(self, found: Choices) -> None:
        """Which comparisons have gone both ways, and which have at least had other operands."""
        for key, choice in found.items():
            first = self._first.setdefault(key, choice)
            if (choice.outcome != first.outcome).any() or np.ptp(1 * choice.outcome):
                self._flipped.add(key[0])
            elif key[0] not in self._varies and not all(map(np.array_equal, choice.operands, first.operands)):
                self._varies.add(key[0])

    @property
    def _is_spent(self) -> bool:
        return len(self._crossings) >= _MOST_CROSSINGS or self._most_work <= 0

    def points(self, seen: Sequence[np.ndarray]) -> Iterator[Point]:
        """`seen` are generic points at which f is finite."""
        if not seen or not self._choices(seen[0]):
            return
        sampler = self._sampler
        for path, grid in self._paths(seen):
            yield from filter(None, (sampler.inside(x, "edge") for x in self._bisect(path, grid)))
        most_constants = 1 if self._problem.is_large else _MOST_CONSTANTS
        for constant, sign in itertools.product(self._constants()[:most_constants], (1, -1)):
            x = sampler.near(0.3)
            x[sampler.rng.integers(sampler.space.free)] = sign * constant
            point = sampler.inside(x, "single")
            if point is not None:
                yield point

    def _paths(self, seen: Sequence[np.ndarray]) -> Iterator[tuple[Path, Any]]:
        """Two rays, the chords between the points, and then rays on which one leaf grows. Each comes with a grid."""
        space, logarithms = self._sampler.space, np.log(10) * np.array(_DECADES)

        def scaling(span: slice, sign: int, u: float) -> np.ndarray:
            x = seen[0].copy()
            x[span] *= sign * np.exp(u)
            return space.fold(x, np.random.default_rng(0))

        for sign in (1, -1):
            yield functools.partial(scaling, slice(None), sign), logarithms
        for a, b in itertools.pairwise(seen[:_MOST_CHORDS]):
            yield (lambda u, a=a, b=b: a + u * (b - a)), (0, 1)
        if len(space.slots) > 1:
            for slot, sign in itertools.product(space.slots[:_MOST_LEAVES], (1, -1)):
                if self._varies - self._flipped:  # a side that is still unseen may need one leaf to outgrow the others
                    yield functools.partial(scaling, slot.span, sign), logarithms[logarithms >= 0]

    def _bisect(self, path: Path, grid: Any) -> Iterator[np.ndarray]:
        """The two sides of each threshold on the path that has not been met before."""
        if self._is_spent:
            return
        ends = [(u, self._choices(path(u))) for u in grid]
        brackets = sorted(itertools.pairwise(ends), key=lambda pair: -abs(pair[0][0] + pair[1][0]))
        while brackets:
            (a, at_a), (b, at_b) = first, last = brackets.pop()
            new = _crossed(at_a, at_b) - self._crossings
            if not new:
                continue
            if self._is_spent:
                self._cut_short.update(_source(choice.step) for key, choice in at_a.items() if key[0] in dict(new))
            elif b - a <= BESIDE:
                self._crossings |= new
                margin = BESIDE / 10 if min(grid) < a < b < max(grid) else 0
                yield from (path(a - margin), path(b + margin))
            else:
                middle = ((a + b) / 2, self._choices(path((a + b) / 2)))
                brackets += [(middle, last), (first, middle)]

    def _constants(self) -> list[float]:
        """What the inputs may be compared with, those of equalities first."""
        names = {key[0]: choice.step.eqn.primitive.name for key, choice in self._first.items() if choice.operands}
        found = sorted(
            (names[eqn] not in EQUALITIES, abs(c))
            for eqn, c in self._crossings
            if eqn in names and c and 1e-30 < abs(c) < 1e30
        )
        return list(dict.fromkeys(c for _, c in found))

    def unchecked(self) -> tuple[list[str], list[str]]:
        """The places of the comparisons that never went the other way, and those whose search was cut short."""
        one_sided = {
            _source(choice.step)
            for key, choice in self._first.items()
            if key[0] in self._varies - self._flipped
            and choice.step.eqn.primitive.name in ORDERINGS - {"abs", "sign"}
            and not any(internals.rule_of(call) and not internals.is_users_rule(call) for call in choice.step.outer)
        }
        places = lambda sources: sorted({display.place(source) or "a library" for source in sources})
        return places(filter(None, one_sided)), places(self._cut_short)


def _source(step: Step) -> internals.Source | None:
    return next(filter(None, map(internals.source, (step.eqn, *step.outer[::-1]))), None)
