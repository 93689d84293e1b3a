"""When floating point, and not the derivation, is to blame for a hand derivative's answer."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from derivjax.check.hand import Answer
from derivjax.check.outcome import Outcome
from derivjax.check.points import Sampler
from derivjax.check.space import Point
from derivjax.check.strain import Flag, strain
from derivjax.check.subject import Reference


class Excuses:
    def __init__(self, sampler: Sampler, reference: Reference | None, claim: Callable[[Point], np.ndarray]) -> None:
        self._sampler, self._reference, self._claim = sampler, reference, claim
        self._is_equality = sampler.subject.form.order == 0

    def overflows(self, point: Point, answer: Answer, unit: float) -> bool:
        """Whether a finite answer may be wrong only because something inside overflowed or underflowed."""
        own, references = self._strains(point, answer, unit)
        # f's own underflow is routine, as in a softmax, and the second witness, if there is one, sees past it.
        underflow = "underflow" in own or (self._is_equality and "underflow" in references)
        return "overflow" in own | references or (underflow and point.kind == "far")

    def nonfinite(self, failed: Outcome, answer: Answer, unit: float) -> Outcome:
        """`failed`, whose claim is NaN or infinite; or, if that is no mistake, the same point as skipped."""
        point, claim, truth = failed.point, failed.claim, failed.truth
        skipped = functools.partial(dataclasses.replace, failed, status="skipped", truth=None)
        if point.kind == "example":
            infinite_slope = truth is not None and np.isinf(truth).any() and (claim == truth)[~np.isfinite(claim)].all()
            return skipped(remark="singular") if infinite_slope else failed
        if self._is_equality:  # it is only claimed where both sides are defined
            return skipped()
        if answer.declined:
            return skipped(remark="declined")
        if not point.generic:
            return skipped(remark="singular")
        own, references = self._strains(point, answer, unit)
        extreme = point.kind == "edge" or (point.kind == "far" and abs(point.x).min() < 1e-2)
        if "singular" in own or "stray" not in own:  # or raised no flag at all, as compiled code does not
            unseen = not self._reference and (point.kind == "far" or "singular" in own)
            extreme = extreme or unseen or not (own | references).isdisjoint(("saturation", "underflow", "overflow"))
        return skipped(remark="overflow") if "overflow" in own or (extreme and self._heals(point)) else failed

    def _strains(self, point: Point, answer: Answer, unit: float) -> tuple[set[Flag], set[Flag]]:
        """Those of the hand formula, and of the first witness."""
        own = strain(self._sampler.subject.hand.program, [point.x, point.probe], unit) | set(answer.flags)
        reference = self._reference
        return own, strain(reference.program, reference.inputs(point), unit) if reference else set()

    def _heals(self, point: Point) -> bool:
        """Whether the hand formula is finite at the point's signs and milder sizes, so that sizes are to blame."""
        for scale in (1, 1e-3):
            milder = self._sampler.inside(np.copysign(scale * self._sampler.near(0.1), point.x), "edge")
            if milder is None or np.isfinite(self._claim(milder)).all():
                return True
        return False
