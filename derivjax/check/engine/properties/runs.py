"""The property that the derivative can be computed, and repeated, at each call that the function takes."""

from derivjax.check.engine.calls import Calls, PreparedCall
from derivjax.check.engine.outcomes import Agrees, Case, Differs, Outcome, Rejected, Unknown
from derivjax.check.engine.violations import CrashesWhen, DerivativeRaises, FirstCallDiffers
from derivjax.check.errors import RaisesUnderX64, Unrepeatable
from derivjax.check.frontends.jax import DrawsAtRandom, Mode
from derivjax.check.problem.call import Variation
from derivjax.check.problem.operation import BACKWARD, FORWARD, OperationSubject
from derivjax.check.problem.problem import raised_by
from derivjax.check.raised import Raised
from derivjax.check.reasons import Caveat, Reason

_LEAST_CHANGE = 0.05  # of the largest entry; no order of summation explains it, even in half precision


def outcome_of_exception(found: CrashesWhen, mode: Mode, *, guesses_sizes: bool) -> Outcome:
    """For a backward pass that raises when it is asked for in another way than usual."""
    if guesses_sizes or not found.raised.is_crash:
        caveat = Caveat(Reason.ONLY_DERIVATIVE_RAISES, {"hand": BACKWARD, "error": found.raised.text})
        return Unknown(caveat, condition=found.when)
    if mode.switched:
        raise RaisesUnderX64(found.raised.text)
    return Differs(violation=found)


class DerivativeRuns:
    """`base` is a variation at which the derivative is known to run."""

    def __init__(self, calls: Calls, prepared: PreparedCall, base: Variation) -> None:
        self._calls, self._prepared, self._base = calls, prepared, base

    def category(self, case: Case) -> str:
        if case.variation.reseeds:
            return "random"
        return "option" if case.variation.options else "size"

    def test(self, case: Case) -> Outcome:
        raised, variation = self._prepared.raised, case.variation
        if raised is None:
            return Agrees()
        error = raised.error
        if isinstance(error, DrawsAtRandom):
            return Unknown(Caveat(Reason.RANDOM_NUMBERS))
        if isinstance(error, TimeoutError):
            return Unknown(Caveat(Reason.TIMED_OUT))
        if isinstance(error, Unrepeatable) and self._is_derivative_to_blame(error):
            return Differs(violation=FirstCallDiffers(error.change))
        fields = {"error": raised.text}
        if self._prepared.is_refused:
            return Rejected(Caveat(Reason.REFUSED, fields) if variation.declared and variation.options else None)
        if not (variation.declared or self._is_crash_at_valid_call(raised, variation)):
            return Unknown(Caveat(Reason.ONLY_DERIVATIVE_RAISES, fields))
        if self._calls.mode.switched:
            raise RaisesUnderX64(raised.text)
        return Differs(violation=DerivativeRaises(raised))

    def _is_crash_at_valid_call(self, raised: Raised, variation: Variation) -> bool:
        """Other sizes are only guessed. And if the crash needs float64, the check's own widening has caused it."""
        subject, call = self._calls.subject, self._prepared.call
        if variation.guesses_sizes(self._base) or not (
            raised.is_crash and isinstance(subject, OperationSubject) and call
        ):
            return False
        return raised_by(raised.error) == FORWARD or subject.at(call).raises_in_own_types()

    def _is_derivative_to_blame(self, error: Unrepeatable) -> bool:
        """An autotuner's trial launches may stay in an accumulator. But an option may also turn on random numbers."""
        calls, call = self._calls, self._prepared.call
        if not (isinstance(calls.subject, OperationSubject) and call and error.change > _LEAST_CHANGE):
            return False
        return calls.is_same(calls.values(call), calls.values(call))
