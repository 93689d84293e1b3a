"""The check of a gradient with millions of entries, in a small multiple of their memory.

Measured error bars take dozens of arrays. So every entry is held to a fixed tolerance, a block at a time, and only the
few that are furthest out go on to the whole comparison, as a small claim of their own. Only that can fail.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.core import Tracer

from derivjax.check import display
from derivjax.check.coverage import COARSEST
from derivjax.check.diagnose.patterns import entry_name, part_at
from derivjax.check.errors import Mismatch
from derivjax.check.jaxpr import internals
from derivjax.check.jaxpr.primitives import EPS
from derivjax.check.problem import domains, kinds
from derivjax.check.problem.arguments import Arguments
from derivjax.check.problem.problem import Claim, Problem
from derivjax.check.problem.space import Point
from derivjax.check.progress import progress
from derivjax.check.references.differences import Slope, slope
from derivjax.check.references.estimate import APPROXIMATION, FAR_OUT
from derivjax.check.references.exact import Exact
from derivjax.check.report import Mistake, Report, resolution_line
from derivjax.check.sampling.values import Sampler

Fails = Callable[[Claim], bool]  # by the whole comparison, at its example

HUGE = 2**20  # entries
_BLOCK = 2**16
_WORST = 4  # entries of the small claim
_MOST_DISPUTES = 2  # that come to nothing


class Look(NamedTuple):
    """What one point showed."""

    suspects: list[int]  # entries that are out of tolerance, the worst last
    differing: int = 0  # of all such entries, if that is known


def applies(problem: Problem, exact: Exact | None) -> bool:
    space = problem.space
    is_plain = not (space.couples or problem.claim.taps or any(leaf.is_complex for leaf in space.layout.leaves))
    return type(problem.kind) is kinds.Gradient and space.size > HUGE and is_plain and not (exact and exact.has_stops)


class Sieve:
    def __init__(self, problem: Problem, exact: Exact | None, rtol: float, seed: int, fails: Fails) -> None:
        self._problem, self._exact, self._seed, self._fails = problem, exact, seed, fails
        self._rtol, self._sampler = max(rtol, problem.least_rtol), Sampler(problem, seed)
        # By whether the point was narrow: the least tolerance of each entry over its size, or NaN while it is zero.
        self._relative: dict[bool, np.ndarray] = {}

    def _points(self) -> Iterator[Point | None]:
        sampler, size, rng = self._sampler, self._problem.space.size, self._sampler.rng
        is_narrow = self._problem.mode.wide and self._problem.arguments.eps > EPS
        yield sampler.inside(sampler.near(0.3), "near")
        yield sampler.inside(rng.normal(size=size), "unit")
        yield sampler.inside(-sampler.near(0.3), "unit")
        yield sampler.point(sampler.example, "example", narrow=is_narrow)
        yield sampler.inside(rng.normal(size=size) * 10 ** rng.uniform(-3, 2, size), "far")
        for _ in range(2 * is_narrow):
            yield sampler.inside(sampler.near(0.3), "near", narrow=True)

    def _blocks(self) -> Iterator[tuple[slice, slice]]:
        """Each with the span of its array."""
        for span in (slot.span for slot in self._problem.space.slots):
            yield from ((slice(i, min(i + _BLOCK, span.stop)), span) for i in range(span.start, span.stop, _BLOCK))

    def _note(self, point: Point, block: slice, tolerance: np.ndarray, claim: np.ndarray) -> None:
        if point.narrow not in self._relative:
            self._relative[point.narrow] = np.full(self._problem.space.size, np.nan, np.float32)
        least = self._relative[point.narrow][block]
        least[...] = np.fmin(least, np.where(claim[block] == 0, np.nan, tolerance / abs(claim[block])))

    def _by_autodiff(self, point: Point, claim: np.ndarray, truth: np.ndarray, rtol: float) -> Look:
        usual = {
            s.span.start: np.nanmean(abs(truth[s.span][:: 1 + len(truth) // _BLOCK])) for s in self._problem.space.slots
        }

        def excesses(block: slice, span: slice) -> tuple[np.ndarray, np.ndarray]:
            tolerance = rtol * (abs(truth[block]) + usual[span.start]) + 1e-290
            return np.nan_to_num(abs(claim[block] - truth[block]) / tolerance, nan=np.inf), tolerance

        worst, count = [], 0
        for block, span in self._blocks():
            excess = excesses(block, span)[0]
            worst = sorted([*worst, (float(excess.max()), block.start + int(excess.argmax()))])[-_WORST:]
            count += int((excess > 1).sum())
        for block, span in self._blocks():
            self._note(point, block, max(1, worst[-1][0]) * excesses(block, span)[1], claim)
        return Look([i for excess, i in worst if excess > 1], count)

    def _slope(self, point: Point, move: np.ndarray, start: int, stop: int) -> Slope:
        def at(t: float) -> np.ndarray:
            x = point.x.copy()
            x[start:stop] += t * move[start:stop]
            return self._problem.f(x)

        return slope(kinds.Curve(at, move, move), 1, self._problem.f.eps, careful=False)

    def _by_differences(self, point: Point, claim: np.ndarray, rtol: float) -> Look:
        """Along one direction; and if that differs, along halves of it, down to one entry."""
        space = self._problem.space
        move = space.direction(space.step_scale(point.x), point.rng())

        def along(start: int, stop: int) -> tuple[float, float]:
            """The gap, and its tolerance."""
            found, effects = self._slope(point, move, start, stop), claim[start:stop] * move[start:stop]
            bias = 5 * max(rtol, APPROXIMATION) * np.linalg.norm(effects)
            return abs(effects.sum() - found.value[0]), found.error[0] + bias

        (gap, tolerance), start, stop = along(0, space.size), 0, space.size
        for block, _ in self._blocks():
            self._note(point, block, max(gap, tolerance) / abs(move[block]), claim)
        while gap > tolerance and stop - start > 1:
            middle = (start + stop) // 2
            start, stop = (start, middle) if np.greater(*along(start, middle)) else (middle, stop)
        return Look([start] if gap > tolerance else [])

    def _look(self, point: Point) -> Look:
        self._problem.confirm(point)
        answer = self._problem.hand(point)
        claim, rtol = (
            answer.claim[0],
            max(self._rtol, answer.eps**0.75, 0 if point.ordinary else FAR_OUT * APPROXIMATION),
        )
        if not np.isfinite(claim).all():
            return Look([int(np.argmin(np.isfinite(claim)))])
        if self._exact and np.isfinite(truth := self._exact(point)[0]).all():
            return self._by_autodiff(point, claim, truth, rtol)
        return self._by_differences(point, claim, rtol)

    def _small_claim(self, point: Point, entries: list[int]) -> Claim:
        """Of these entries alone, with the others held at the point."""
        problem, kind = self._problem, self._problem.kind

        def whole(values: Any) -> Any:
            if isinstance(values[0], Tracer):
                return jnp.asarray(point.x).at[np.array(entries)].set(jnp.stack(values))
            x = point.x.copy()
            x[entries] = values
            return x

        def f(*values: Any) -> Any:
            x = whole(values)
            if isinstance(x, Tracer) and not (problem.f.program and self._exact):
                raise TypeError(problem.f.why_opaque)
            return internals.as_function(problem.f.program.jaxpr)(x)[0][0] if isinstance(x, Tracer) else problem.f(x)[0]  # pyright: ignore

        def hand(*values: Any) -> Any:
            values = tuple(map(np.asarray, values))  # which refuses a tracer
            answer = problem.hand(point._replace(x=whole(values), narrow=point.narrow and values[0].dtype != float))
            if answer.raised:
                raise answer.raised
            is_narrow = answer.eps > EPS and problem.mode.wide
            return tuple(answer.claim[0, entries].astype(np.float32 if is_narrow else float))

        dtypes = (part_at(kind, 0, i)[0].column.leaf.dtype if point.narrow else float for i in entries)
        values = list(map(np.asarray, point.x[entries], dtypes))
        arguments = Arguments(values, None, range(len(entries)), list(map(str, entries)))
        rooms = problem.space.step_scale(point.x)[entries]
        domain = tuple(domains.near(room) if room else domains.interval(a, a) for room, a in zip(rooms, values))
        return dataclasses.replace(
            problem.claim, f=f, hand=hand, arguments=arguments, domain=domain, other_examples=(), is_part=True
        )

    def _failure(self, point: Point, look: Look, judged: int) -> Report:
        problem, kind, claim, entry = self._problem, self._problem.kind, self._problem.claim, look.suspects[-1]
        yours, true = problem.hand(point).claim, self._exact(point) if self._exact else np.full(kind.shape, np.nan)
        if not np.isfinite(true[0, entry]):
            move = problem.space.step_scale(point.x)
            true[0, entry] = self._slope(point, move, entry, entry + 1).value[0] / move[entry]
        values = display.numbers(yours[0, entry], true[0, entry])
        is_local = 0 < look.differing < problem.space.size / 2
        name = "nonfinite" if not np.isfinite(yours[0, entry]) else "entries" if is_local else "other"
        style = problem.arguments.styles(problem.mode.wide and not point.narrow)[0]
        return Report(
            "fail",
            f"{claim.hand_name} disagrees with the derivative of {claim.f_name} at 1 of {judged} points",
            (
                *[f"It differs in {look.differing:,} of the {problem.space.size:,} entries."] * bool(look.differing),
                "At report.counterexample, {}: yours {}, true {}".format(entry_name(kind, 0, entry), *values),
                f"To have the mistake named and mended, check an example of at most {HUGE:,} entries.",
            ),
            mistake=Mistake(name, None, part_at(kind, 0, entry)[0].path),
            counterexample=tuple(problem.hand.arguments_at(point.x, point.probe, style)[0]),
            points=judged,
            seed=self._seed,
            yours=kind.as_answer(yours),
            true=kind.as_answer(true),
        )

    def run(self, most: int | None) -> Report:
        claim, agreed, disputes = self._problem.claim, 0, []
        with progress(f"Checking {claim.hand_name}") as tick:
            for point in itertools.islice(filter(None, self._points()), most):
                try:
                    look = self._look(point)
                except Mismatch as mismatch:
                    headline = f"{claim.hand_name} does not have the shape of the derivative of {claim.f_name}"
                    details = (f"The derivative{mismatch.path and ' for '}{mismatch.path} {mismatch.problem}.",)
                    return Report(
                        "fail", headline, details, mistake=Mistake("shape", None, mismatch.path), seed=self._seed
                    )
                tick()
                agreed += not look.suspects
                is_worth_it = look.suspects and len(disputes) <= _MOST_DISPUTES
                if is_worth_it and self._fails(self._small_claim(point, look.suspects)):
                    return self._failure(point, look, agreed + len(disputes) + 1)
                disputes += [point.kind] * bool(look.suspects)
                del point  # before the next is drawn
        return self._without_failure(agreed, len(disputes), most)

    def _without_failure(self, agreed: int, disputes: int, most: int | None) -> Report:
        """At a point whose dispute came to nothing, the tolerance was as large as the gaps, and counts as such."""
        claim, size, worst = self._problem.claim, self._problem.space.size, []
        unchecked = [
            f"zeros, ties and the two sides of each threshold, which are not sought out in over {HUGE:,} entries."
        ]
        unchecked += [f"{disputes} points in full, where rounding or a kink parts the two in some entries."] * bool(
            disputes
        )
        for narrow, relative in sorted(self._relative.items()):
            limit = max(COARSEST, 30 * self._rtol, self._problem.arguments.eps**0.2 * narrow)
            worst.append(float(np.max(relative, where=relative <= limit, initial=0)))
            if hidden := int((relative > limit).sum()):
                unchecked.append(
                    f"{hidden:,} of the {size:,} entries{' in their own types' * narrow}, which are too small to see."
                )
        points, resolution = agreed + disputes, max(worst, default=0)
        report = Report(
            "pass", "", points=points, seed=self._seed, resolution=resolution or np.inf, unchecked=unchecked
        )
        if not (worst and worst[0]) or points < min(3, most or 3) or disputes > _MOST_DISPUTES:
            headline = f"{claim.hand_name} could not be compared with the derivative of {claim.f_name}"
            advice = "At this size, too little could be measured. Check a smaller example."
            return dataclasses.replace(report, verdict="inconclusive", headline=headline, details=(advice,))
        headline = (
            f"{claim.hand_name} agrees with the derivative of {claim.f_name} at {points} point{'s' * (points > 1)}"
        )
        return dataclasses.replace(report, headline=headline, details=(resolution_line(resolution),))
