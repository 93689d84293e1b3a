"""Points on both sides of each comparison that f or the hand derivative makes, and exactly on its constants."""

import contextlib
import functools
import numbers
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy.optimize import brentq

from derivjax.check.internals import Equation, is_installed
from derivjax.check.operations import is_inexact
from derivjax.check.points import Sampler
from derivjax.check.space import Point

_COMPARISONS = frozenset("lt le gt ge eq ne max min clamp abs sign".split())
_WATCHED = 32  # entries of each comparison
_BESIDE = 1e-4  # how far, as a share of its size, a point is put from a threshold

Margins = dict[tuple[int, int], np.ndarray]


class Thresholds:
    def __init__(self, sampler: Sampler) -> None:
        self.sampler, self.subject = sampler, sampler.subject
        self.probe = self.subject.form.draw(sampler.example, sampler.rng)
        self.most = 2 if sampler.is_large else 12
        self.constants: dict[tuple[int, int], set[float]] = {}

    def margins(self, x: np.ndarray) -> Margins:
        """The left side less the right of each comparison, at `x`."""
        found: Margins = {}

        def observe(eqn: Equation, inputs: list[Any], _: list[Any]) -> None:
            if eqn.primitive.name not in _COMPARISONS or not is_inexact(inputs[0].dtype) or inputs[0].dtype.kind == "c":
                return
            for left, right in zip(inputs, inputs[1:] or [np.zeros(())]):
                key = id(eqn), sum(k[0] == id(eqn) for k in found)  # an equation in a loop is met many times
                if key[1] < 4:
                    found[key] = np.ravel(left - right)[:_WATCHED]
                    sides = {float(s.flat[0]) for s in (left, right) if (s == s.flat[0]).all()}
                    self.constants[key] = self.constants.get(key, sides) & sides

        if self.subject.f.program:
            self.subject.f(x, observe)
        if self.subject.hand.program:
            with contextlib.suppress(Exception):
                self.subject.hand.program(x, self.probe, observe=observe)
        return found

    def points(self, seen: Sequence[Point]) -> Iterator[Point]:
        sampler = self.sampler
        starts = [point.x for point in seen if point.generic][: 3 if sampler.is_large else None]
        if not starts:
            return
        if first := self.margins(starts[0]):
            starts += [sampler.space.fold(starts[0] * scale, sampler.rng) for scale in (1e6, -1e6, 1e-7, 1e-13)]
            yield from self._crossings(starts, [first, *map(self.margins, starts[1:])])
        compared = set().union(*self.constants.values())
        programs = (
            (self.subject.f.program, self.subject.claim.f),
            (self.subject.hand.program, self.subject.claim.hand),
        )
        written = [c for program, function in programs if not program for c in _written_constants(function)]
        if not self.subject.f.program:
            written += [float(a) for a in self.subject.arguments.fixed().values() if _is_real_number(a)]
        usable = lambda constants: [c for c in dict.fromkeys(constants) if 1e-30 < abs(c) < 1e30]
        for constant in usable(sorted(compared))[: self.most // 2]:
            yield from self._on(constant)
        # Tiny constants are a solver's tolerances or guards against zero, not thresholds of the input.
        for constant in usable(c for c in written if abs(c) > 1e-5 and abs(c) not in (0.5, 1, 2))[: self.most // 3]:
            yield from self._on(constant)
            yield from self._on(constant, 10 * _BESIDE)

    def _on(self, constant: float, beside: float = 0.0) -> Iterator[Point]:
        """Points with one entry at the constant, or with every entry around it."""
        sampler = self.sampler
        for sign in (1, -1):
            x = sampler.near(0.3)
            if beside:
                x = constant * (1 + sign * beside * sampler.rng.uniform(1, 2, x.size))
            else:
                x[sampler.rng.integers(sampler.space.free)] = sign * constant
            if point := sampler.inside(x, "edge" if beside else "single"):
                yield point

    def _crossings(self, starts: list[np.ndarray], margins: list[Margins]) -> Iterator[Point]:
        keys = list(dict.fromkeys(key for found in margins for key in found))
        crossed: list[np.ndarray] = []
        for key in sorted(keys, key=lambda key: key[1]):
            if len(crossed) == self.most:
                return
            rows = [(x, found[key]) for x, found in zip(starts, margins) if key in found]
            pairs = ((a, b, m * n < 0) for j, (b, n) in enumerate(rows) for a, m in rows[:j])
            if not (bracket := next((pair for pair in pairs if pair[2].any()), None)):
                continue
            a, b, flips = bracket
            sides = self._beside(a, b, functools.partial(self._margin, key, int(np.argmax(flips))))
            if sides and not any(np.allclose(sides[0], x, rtol=_BESIDE / 10, atol=0) for x in crossed):
                crossed.append(sides[0])
                yield from filter(None, (self.sampler.inside(x, "edge") for x in sides))

    def _margin(self, key: tuple[int, int], entry: int, x: np.ndarray) -> float:
        return float(self.margins(x)[key][entry])

    def _beside(self, a: np.ndarray, b: np.ndarray, margin: Callable[[np.ndarray], float]) -> list[np.ndarray]:
        """The points just before and just after the place between `a` and `b` where the margin changes sign."""
        a, b = sorted((a, b), key=lambda x: abs(x).max())
        try:  # the place may be many orders of magnitude nearer to the smaller end
            s: Any = brentq(lambda s: margin(a + np.exp(s) * (b - a)), -40, 0, xtol=_BESIDE / 100, maxiter=40)
        except (ValueError, KeyError, RuntimeError):
            return []
        return [a + min(np.exp(s) * (1 + side * _BESIDE), 1) * (b - a) for side in (-1, 1)]


def _is_real_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _is_users(function: Any) -> bool:
    return isinstance(function, types.FunctionType) and not is_installed(function.__code__.co_filename)


def _written_constants(function: Any, depth: int = 2) -> list[float]:
    """The numbers in an untraceable function's code, closure and helpers: any of them may be a threshold."""
    function = getattr(function, "func", getattr(function, "__func__", function))  # a partial or a method
    if not isinstance(function, types.FunctionType):
        return []
    found = list(function.__code__.co_consts)
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # an empty cell
            found.append(cell.cell_contents)
    found += [function.__globals__.get(name) for name in function.__code__.co_names]
    helpers = [f for f in found if depth and _is_users(f)]
    own = [float(c) for c in (*found, *(function.__defaults__ or ())) if _is_real_number(c) and abs(c) < 1e30]
    return own + [c for helper in helpers for c in _written_constants(helper, depth - 1)]
