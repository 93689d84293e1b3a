"""The one place where a property is tested."""

from collections.abc import Callable

from derivjax.check.engine.budget import Budget
from derivjax.check.engine.calls import Calls
from derivjax.check.engine.evidence import Evidence
from derivjax.check.engine.outcomes import Case, Outcome, Property
from derivjax.check.engine.spec import Options


class Refuted(Exception):
    """Ends a stage whose failure is in the evidence."""


class Runner:
    def __init__(self, calls: Calls, options: Options, tick: Callable[[], None] = lambda: None) -> None:
        self.calls, self.options, self._tick = calls, options, tick
        self.budget = Budget(calls.subject.counter, options.points)
        self.evidence = Evidence(calls)

    def test(self, tested: Property, case: Case) -> Outcome:
        outcome = tested.test(case)
        self.evidence.add(tested, case, outcome)
        self._tick()
        if self.evidence.violation:
            raise Refuted
        return outcome

    def for_experiments(self) -> "Runner":
        """Another runner, whose outcomes are no part of this one's evidence."""
        other = Runner(self.calls, self.options.without_explanation(), self._tick)
        other.evidence.base, other.evidence.calibrations = self.evidence.base, self.evidence.calibrations
        other.budget.start_stage(1)
        return other
