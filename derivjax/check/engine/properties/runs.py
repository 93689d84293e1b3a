"""The property that the derivative can be computed, and repeated, at each call that the function takes."""

from derivjax.check import display
from derivjax.check.engine.calls import Calls, PreparedCall
from derivjax.check.engine.outcomes import Agrees, Case, Differs, Outcome, Rejected, Unknown
from derivjax.check.engine.violations import DerivativeRaises, FirstCallDiffers
from derivjax.check.errors import RaisesUnderX64, Unrepeatable
from derivjax.check.frontends.jax import DrawsAtRandom
from derivjax.check.problem.operation import OperationSubject
from derivjax.check.reasons import Caveat, Reason

_LEAST_CHANGE = 0.05  # of the largest entry; no order of summation explains it, even in half precision


class DerivativeRuns:
    def __init__(self, calls: Calls, prepared: PreparedCall) -> None:
        self._calls, self._prepared = calls, prepared

    def category(self, case: Case) -> str:
        return "option" if case.variation.options else "size"

    def test(self, case: Case) -> Outcome:
        error, variation = self._prepared.error, case.variation
        if error is None:
            return Agrees()
        if isinstance(error, DrawsAtRandom):
            return Unknown(Caveat(Reason.RANDOM_NUMBERS))
        if isinstance(error, TimeoutError):
            return Unknown(Caveat(Reason.TIMED_OUT))
        if isinstance(error, Unrepeatable) and self._is_derivative_to_blame(error):
            return Differs(violation=FirstCallDiffers(error.change))
        fields = {"error": display.exception(error)}
        if self._prepared.is_refused:
            return Rejected(Caveat(Reason.REFUSED, fields) if variation.declared and variation.options else None)
        if not variation.declared:
            return Unknown(Caveat(Reason.ONLY_DERIVATIVE_RAISES, fields))
        if self._calls.mode.switched:
            raise RaisesUnderX64(fields["error"])
        return Differs(violation=DerivativeRaises(fields["error"]))

    def _is_derivative_to_blame(self, error: Unrepeatable) -> bool:
        """An autotuner's trial launches may stay in an accumulator. But an option may also turn on random numbers."""
        calls, call = self._calls, self._prepared.call
        if not (isinstance(calls.subject, OperationSubject) and call and error.change > _LEAST_CHANGE):
            return False
        return calls.is_same(calls.values(call), calls.values(call))
