"""Screens edits: runs each under watch at the points of the target, and keeps those that give the true values."""

import ast
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from derivjax.check.fixes import edits
from derivjax.check.fixes.edits import Edit
from derivjax.check.fixes.numbers import Written, ways_to_write
from derivjax.check.fixes.sites import Site
from derivjax.check.fixes.target import SLACK, Multiple, Target
from derivjax.check.fixes.watched import WatchedCode
from derivjax.check.fixes.writer import Writer, bracketed
from derivjax.check.problem.space import Point

_NUDGE = 0.5
_SECANT_STEPS = 8


class Spent(Exception):
    """The search has used its trials."""


class Ambiguous(Exception):
    """The mistake is a factor that has two explanations, so any edit for it may be false."""


class Effect(NamedTuple):
    """What becomes of the claim as a site's value is changed."""

    scaling: np.ndarray | None  # the change for each unit of a multiplier
    is_focused: bool  # whether it leaves alone the arrays that are right


class Screen:
    """It raises `Spent` after this many `trials`, or at the `deadline`."""

    def __init__(self, code: WatchedCode, target: Target, trials: int, deadline: float) -> None:
        self._code, self._target, self._deadline = code, target, deadline
        self.trials_left = trials
        self.effects: dict[Site, Effect] = {}
        self._written: dict[Any, list[Written]] = {}

    def _claim_with(self, site: Site, formula: str) -> np.ndarray | None:
        """The entries whose truth is known; None if the edited code fails or is not finite there."""
        claims = []
        for point in self._target.points:
            self.trials_left -= 1
            if self.trials_left < 0 or time.monotonic() > self._deadline:
                raise Spent
            answer = self._code.answer(site, formula, point)
            if answer is None:
                return None
            claims.append(answer.claim)
        claim = np.array(claims)[self._target.known]
        return claim if np.isfinite(claim).all() else None

    def reaches(self, at: Writer, failing: Point) -> bool:
        """Whether the site's value bears on the wrong entries and not on f. Its effect is noted."""
        site, target, disturbed = at.site, self._target, at.each("{} * 1.5 + 0.25".format)
        if disturbed and self._code.changes_f(site, disturbed, failing):
            return False
        if not (disturbed and target.can_fit):
            self.effects[site] = Effect(None, is_focused=True)
            return True
        scaled = self._claim_with(site, at.each(lambda value: f"{value} * {1 + _NUDGE}"))
        moved = self._moved_in(scaled)
        if not moved[target.wrong].all():
            moved |= self._moved_in(self._claim_with(site, at.each("0.25 - {}".format)))
        is_focused = not moved.any() or (moved[target.wrong].mean() > 0.5 and not moved[target.in_right_array].any())
        self.effects[site] = Effect(None if scaled is None else (scaled - target.claim) / _NUDGE, is_focused)
        # A nudge need not tip a comparison, so a single number stays in any case.
        return not at.shape or bool(moved[target.wrong].any())

    def _moved_in(self, claim: np.ndarray | None) -> np.ndarray:
        if claim is None:
            return np.ones(len(self._target.claim), bool)
        return self._target.moved_in(claim)

    def _ways(self, site: Site, value: float, error: float) -> list[Written]:
        key = id(site.names), f"{value:.9g}"
        if key not in self._written:
            self._written[key] = ways_to_write(value, error, site.names, self._code.clues, self._code.texts)
        return self._written[key]

    def _multiplier(self, at: Writer) -> tuple[Multiple, bool] | None:
        """That of the site's value which mends the claim, by the secant method; and whether one step found it, so that
        the claim is linear in the value."""
        target, slope = self._target, self.effects[at.site].scaling
        if slope is None:
            return None
        multiplier, claim = 1.0, target.claim
        for number in range(_SECANT_STEPS):
            step = target.fit(slope, target.truth - claim) or target.fit_roughly(slope, target.truth - claim)
            if step is None:
                return None
            multiplier += step.value
            moved = self._claim_with(at.site, at.each(f"{{}} * {multiplier!r}".format))
            if moved is None:
                return None
            if target.is_met_by(moved):
                is_linear = number == 0
                return Multiple(multiplier, step.error if is_linear else SLACK * step.error), is_linear
            claim, slope = moved, (moved - claim) / step.value
        return None

    def constant_factors(self, at: Writer) -> Iterator[Edit]:
        """The edits that multiply the site's value by a constant, and hold. Raises `Ambiguous`."""
        found = self._multiplier(at)
        if found is None:
            return
        (c, error), is_linear = found
        if min(abs(c), abs(c + 1)) <= 4 * error:  # an operand to drop, or a sign
            return
        if is_linear and self._code.clues.is_ambiguous(c, max(error / abs(c), 1e-9)):
            raise Ambiguous(c)
        for edit in (*self._multiplied(at, c, error, is_linear=is_linear), *self._retyped(at, c, error)):
            yield from self.holding(edit._replace(factor=c if is_linear else None), takes_a_coefficient=False)

    def _multiplied(self, at: Writer, c: float, error: float, *, is_linear: bool) -> Iterator[Edit]:
        if at.seen.kind == "i":
            return
        cost = 0.0 if is_linear else 0.7
        if at.site.seen is None:  # each item of a tuple
            cost += 0.5
        for way in self._ways(at.site, c, error):
            yield at.edit(at.each(way.times), edits.FACTOR, way.cost + cost, idea=way.idea)

    def _retyped(self, at: Writer, c: float, error: float) -> Iterator[Edit]:
        """Another constant in place of the one that is there."""
        number = at.seen.number
        if not number or at.site.varies or "_like" in at.site.text:
            return
        is_a_factor = isinstance(at.parent, ast.BinOp) and isinstance(at.parent.op, ast.Mult)
        for way in self._ways(at.site, c * number, error * abs(number)):
            if is_a_factor and way.times() == "1":  # it is better dropped
                continue
            if way.is_numeric and isinstance(at.node, ast.Constant) and not way.below:
                cost = 0.7 + 0.1 * way.cost
            else:
                cost = max(way.cost, 0.9) + 0.1
            yield at.edit(way.times(), edits.FACTOR, cost, idea=way.idea)

    def holding(self, edit: Edit, *, takes_a_coefficient: bool) -> Iterator[Edit]:
        """The edit, if it meets the target; or else with each spelling of a coefficient that makes it do so."""
        claim = self._claim_with(edit.site, edit.formula)
        if self._target.is_met_by(claim):
            # A new term or factor may lack a coefficient that is 1 only here, as 2 / len(y) is with two rows.
            if not (takes_a_coefficient and self._code.clues.is_ambiguous(1.0)):
                yield edit
            return
        if claim is None or not (takes_a_coefficient and self._target.can_fit):
            return
        coefficient = self._coefficient(edit, claim)
        if coefficient is None:
            return
        for way in self._ways(edit.site, *coefficient):
            formula = _with_coefficient(edit, way)
            if self._target.is_met_by(self._claim_with(edit.site, formula)):
                yield edit._replace(formula=formula, cost=edit.cost + way.cost, idea=way.idea)

    def _coefficient(self, edit: Edit, claim: np.ndarray) -> Multiple | None:
        target = self._target
        if edit.term:
            return target.fit(claim - target.claim, target.gap)
        old_share = self.effects[edit.site].scaling  # what the old value gave, if the claim is linear in it
        if old_share is None:
            return None
        return target.fit(claim - target.claim + old_share, target.gap + old_share)


def _with_coefficient(edit: Edit, way: Written) -> str:
    if not edit.term:
        return way.times(bracketed(edit.formula))
    term = way._replace(is_negative=False).times("" if edit.term == "1" else edit.term)
    sign = "-" if way.is_negative else "+"
    return f"{edit.site.ref} {sign} {term}"
