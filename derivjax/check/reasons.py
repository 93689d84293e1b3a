"""Every reason for which a trial gives no answer, a check leaves something out, or a verdict is inconclusive."""

import enum
from collections.abc import Mapping
from typing import Any, NamedTuple


class Reason(enum.Enum):
    """Each value is the sentence that a report prints. `{f}` and `{hand}` are the names of the two functions."""

    # A point gives no answer. `{at}` describes the points.
    JUMP = "{f} has a jump at {at}."
    NO_REFERENCE = "no reference knows the {noun} at {at}."
    LOST_DIGITS = "a formula overflows, underflows or loses its digits at {at}."
    SLOW_CONVERGENCE = "the two differ at {at}, where an iteration is slow and may not have converged."
    NOT_FINITE = "{hand} is not finite at {at}."
    RAISES = "{hand} raises at {at}, where {f} does not."

    # A call with other sizes or options gives no answer. These follow "the call where ...:".
    REFUSED = "{f} refuses it with {error}"
    ONLY_DERIVATIVE_RAISES = "only {hand} raises {error}"
    TIMED_OUT = "it did not finish"
    RANDOM_NUMBERS = "its random numbers differ with the float width; turn on jax_enable_x64 to check it"
    SLOW_AT_CALL = "the derivative differs, but an iteration is slow there and may not have converged"
    NOTHING_KNOWN = "no reference knows the derivative there"
    OUT_OF_BOUNDS = "the derivative differs, but {f} reads out of bounds there"
    NOT_FOR_A_GPU = "the derivative differs, but Pallas would refuse its kernel's sizes on a GPU"
    IGNORED_ENTRIES = "the derivative differs, but {f} ignores the end of {array} there"
    REPEATED_ENTRIES = (
        "the derivative differs, but resizing repeats entries of {array}, which alone makes it differ, and may not be "
        "valid"
    )
    NO_BROADCASTING = (
        "the forward pass broadcasts {array} there, but the other gradients are wrong too, as if that were not meant. "
        "If it is, give such an example"
    )
    TIED_ATTRIBUTES = (
        "the derivative differs, but the constructor may tie {first} to {second}. If not, list {first} in vary="
    )
    NO_FLOAT64 = "its precision, with nothing in float64 to measure it by; pass reference="

    # Some calls were not tried.
    OUT_OF_CALLS = "some {what}: the check had reached its limit on calls of {f}."
    OUT_OF_TIME = "some {what}: the check had used its time. Giving points= lifts that limit."
    ENDED_IN_DOUBT = "{what}, which are tried only once the points have passed."
    HELD_FIXED = "other values of {names}. To try some, list them in vary=."
    SOME_TIMED_OUT = "some other calls, which did not finish."
    SPARSE_INDICES = "other values of {sizes}: the indices of a sparse matrix are not resized."
    UNGUARDED_KERNEL = (
        "one axis at another size than its equals, which a kernel may not guard against. Declare shapes=."
    )
    UNSAFE_SIZES = (
        "{sizes}, since code that autodiff cannot see through may run past its arrays, and cost the process its "
        "device. Declare shapes= to try them."
    )
    UNSAFE_VALUES = (
        "{values}, unlike the example, since a kernel that asserts a range can cost the process its device. Give "
        "domain= to try them."
    )
    NO_OTHER_SIZE = "other values of {sizes}: none could be tried."
    NO_LARGER_SIZE = "{size} above {reached}: that is refused, or would take too long."
    TOO_SLOW = "{size} above {reached}: one call there took {seconds:.1g} s, so a larger one would take too long."

    # The verdict is inconclusive.
    AMBIGUOUS_KINK = (
        "At {at} it is not a subgradient{difference}. That is a mistake, unless two kinks of {f} lie on top of each "
        "other there. To leave such points out, pass domain=dj.domains.where(...)."
    )
    F_RAISES = "Too little could be measured, and {f} raises at some inputs: {error}"
    FEW_POINTS = (
        "Only {count} of the points tried could be used: at the rest, a function was not finite, raised or had a kink. "
        "Give another example, or say where the inputs lie with domain=."
    )
    UNDERFLOW = "The {noun} underflows, or is too small to see, at every point. Give an example where it is larger."
    NOISE = (
        "There is too much noise in the values to measure the {noun}: no entry is known to better than "
        "{resolution:.0%}. Use float64, or tighten any inner solver."
    )
    NOISY_ENTRIES = (
        "{count:,} of the {total:,} entries could not be measured at ordinary points. Reduce any noise in the values, "
        "or try a smaller example."
    )
    COSTLY_ENTRIES = (
        "{count:,} of the {total:,} entries could not be measured at ordinary points. Each has its own cost: try a "
        "smaller example."
    )
    SOLVER_BIAS = "It may be a small mistake, or a solver's or an approximation's bias."


class Caveat(NamedTuple):
    """A reason, with the values of those fields of its sentence that only the caller knows."""

    reason: Reason
    fields: Mapping[str, Any] = {}

    def sentence(self, **names: Any) -> str:
        return self.reason.value.format(**{**names, **self.fields})
