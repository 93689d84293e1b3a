"""Decides what becomes of each variation, and keeps count."""

import collections
from collections.abc import Callable, Sequence

from derivjax.check.errors import RaisesUnderX64
from derivjax.check.problem.problem import Problem
from derivjax.check.report import Report
from derivjax.check.problem.call import Variation
from derivjax.check.variations import controls, failure
from derivjax.check.variations.smallest import conditions_of
from derivjax.check.variations.trials import Outcome, Trials, is_failure

Visit = Callable[["Attempts", Variation, Sequence[Problem]], None]

_ROWS = {"size": "sizes", "option": "options", "layout": "layouts", "side_effect": "side effects"}


class Found(Exception):
    """Ends the search with this report."""

    def __init__(self, report: Report) -> None:
        self.report = report


class Attempts:
    """`visit` is given each variation that deserves a closer look once its values agree, and may raise `Found`."""

    def __init__(self, trials: Trials, tick: Callable[[], None], visit: Visit) -> None:
        self.trials, self._tick, self.visit = trials, tick, visit
        self.base = Variation()  # the call from which the others are made: the example, or a smaller one
        self.counts = collections.Counter[str]()  # of what held, by the kind of mistake that it would have been
        self.limits: list[str] = []
        self._left_out: dict[str, list[tuple[str, str]]] = collections.defaultdict(list)  # by the kind of reason

    def conditions(self, variation: Variation) -> list[str]:
        return conditions_of(self.trials.sizes, self.base, variation) if variation != Variation() else []

    def leave_out(self, when: Sequence[str], why: str) -> None:
        self._left_out[why.partition(":")[0]].append((" and ".join(when) or "the sizes are the example's", why))

    def _settled(self, outcome: Outcome) -> Outcome:
        trials, settled = self.trials, self.trials.settle(outcome, explain=False)
        if settled and settled.report:
            return outcome._replace(status="agrees", problems=tuple(trials.problems_at(outcome.variation)))
        if not is_failure(settled):
            return outcome._replace(status="unknown", why="too little could be measured")
        if why := controls.excuse(trials, self.base, outcome.variation):
            return outcome._replace(status="unknown", why=f"the derivative differs, but {why}")
        raise Found(failure.differs(trials, self.base, outcome))

    def attempt(self, variation: Variation, *, closely: bool = False) -> Outcome:
        """Raises `Found` for a failure."""
        trials, outcome, when = self.trials, self.trials.glance(variation), self.conditions(variation)
        self._tick()
        outcome = self._settled(outcome) if outcome.status == "differs" else outcome
        if outcome.status == "raises" and variation.declared:
            if trials.mode.switched:
                raise RaisesUnderX64(outcome.why)
            raise Found(failure.raises(trials, self.base, outcome))
        if outcome.status == "raises":
            self.leave_out(when, f"only {trials.hand_name} raises {outcome.why}")
        elif outcome.status == "unknown":
            self.leave_out(when, outcome.why)
        elif outcome.status == "refused" and variation.declared and variation.options:
            self.leave_out(when, f"{trials.subject.name} refuses it with {outcome.why}")
        elif outcome.status == "agrees":
            self.counts["option" if variation.options else "size"] += 1
            if closely:
                self.visit(self, outcome.variation, outcome.problems)
        return outcome

    def tried(self) -> list[str]:
        rows = [f"{_ROWS.get(k, k)} ({self.counts[k]})" for k in (*_ROWS, "precision") if self.counts[k]]
        return [f"Also tried: {', '.join(rows)}."] * bool(rows)

    def unchecked(self) -> list[str]:
        lines = [*self.limits, *["some other calls, which did not finish."] * self.trials.has_timed_out]
        for (when, why), *rest in self._left_out.values():
            lines.append(f"the call where {when}{f', and {len(rest)} more' * bool(rest)}: {why}.")
        return lines
