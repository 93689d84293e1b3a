"""Everything that a run has found."""

import collections
from typing import NamedTuple

from derivjax.check.engine.calls import Calls, PreparedCall
from derivjax.check.engine.outcomes import Agrees, Case, Differs, Outcome, Property, Rejected, Unknown
from derivjax.check.engine.properties.matches_reference import Calibration, MatchesReference
from derivjax.check.engine.record import Record
from derivjax.check.engine.violations import Finding
from derivjax.check.problem.call import Place, Variation
from derivjax.check.reasons import Caveat, Reason
from derivjax.check.sampling.options import Option


class Violation(NamedTuple):
    """A failure that is not one of a claim's value at a point."""

    variation: Variation
    found: Finding


class UnknownCall(NamedTuple):
    variation: Variation
    condition: str
    caveat: Caveat


class Evidence:
    def __init__(self, calls: Calls) -> None:
        self.calls = calls
        self.base: PreparedCall = calls.example  # whose values are sampled in full: the example, or a smaller call
        self.odd_sizes: Variation | None = None  # a call that agrees, and whose sizes are odd as far as they can be
        self.accepted_options: list[tuple[Option, PreparedCall]] = []  # those at which the derivative agrees
        self.idle_options: list[Option] = []  # floats that had no effect
        self.calibrations: dict[str, Calibration] = {}  # what the base call has taught, by the name of the derivative
        self._records: dict[MatchesReference, Record] = {}
        self.violation: Violation | None = None
        self.passed: collections.Counter[str] = collections.Counter()  # cases, by their category
        self.unknown_calls: list[UnknownCall] = []
        self.not_tried: list[Caveat] = []
        self.cut_short: dict[str, Reason] = {}  # the stages that did not finish, by what they try
        self.held: list[Place] = list(calls.held)  # the settings and the data that kept their values
        self.stages_left: list[str] = []  # what they would have tried, if the run ended early

    @property
    def records(self) -> list[Record]:
        """Those of the base call, in the order of its claims; then any that has failed at another call."""
        return list(self._records.values())

    def record_of(self, matches: MatchesReference, variation: Variation) -> Record:
        if matches not in self._records:
            self._records[matches] = Record(matches, variation)
        return self._records[matches]

    def forget(self, record: Record) -> None:
        """Frees the arrays of a record that has no bearing on the verdict."""
        del self._records[record.matches]

    def add(self, tested: Property, case: Case, outcome: Outcome) -> None:
        """The result at a point goes to the record of its claim. An outcome without one is about a whole call."""
        match outcome:
            case Agrees(result) | Differs(result) | Unknown(result=result) if result is not None:
                assert isinstance(tested, MatchesReference)
                self.record_of(tested, case.variation).add(result)
            case Agrees():
                self.passed[tested.category(case) or ""] += 1
            case Differs(violation=found) if found:
                self.violation = Violation(case.variation, found)
            case Unknown(caveat, condition=condition):
                self.unknown_calls.append(UnknownCall(case.variation, condition, caveat))
            case Rejected(caveat) if caveat:
                self.unknown_calls.append(UnknownCall(case.variation, "", caveat))
