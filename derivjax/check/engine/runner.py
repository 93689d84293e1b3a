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

    @staticmethod
    def after(evidence: Evidence, options: Options, tick: Callable[[], None] = lambda: None) -> "Runner":
        """One that starts with the base call and the calibrations of an earlier run, and with none of its outcomes."""
        runner = Runner(evidence.calls, options, tick)
        runner.evidence.base, runner.evidence.calibrations = evidence.base, evidence.calibrations
        return runner

    def test(self, tested: Property, case: Case) -> Outcome:
        outcome = tested.test(case)
        self.calls.require_working_device()  # or what a lost one has raised would be evidence
        self.evidence.add(tested, case, outcome)
        self._tick()
        if self.evidence.violation:
            raise Refuted
        return outcome

    def for_experiments(self) -> "Runner":
        """Another runner, whose outcomes are no part of this one's evidence."""
        other = Runner.after(self.evidence, self.options.without_explanation(), self._tick)
        other.budget.start_stage(1)
        return other
