"""What a public check asks of the engine."""

import dataclasses
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from derivjax import seeds
from derivjax.check.engine.calls import Calls
from derivjax.check.frontends.jax import Mode
from derivjax.check.problem.arguments import Arguments

Result = TypeVar("Result")


@dataclass(frozen=True)
class Options:
    points: int | None
    rtol: float
    seed: int
    # If False, the question is only whether the check passes. A run then stops at its first difference, which counts
    # as a failure even if more points would have shown it to be as small as a solver's bias.
    explain: bool = True

    @staticmethod
    def of(points: int | None, rtol: float | None, seed: int | None) -> "Options":
        """From what the user has passed. Raises ValueError."""
        if points is not None and (not isinstance(points, numbers.Integral) or points < 1):
            raise ValueError(f"points must be a whole number of 1 or more, not {points!r}.")
        if rtol is not None and (not isinstance(rtol, numbers.Real) or not 0 <= rtol < 1):
            raise ValueError(f"rtol must be a number from 0 up to, but not including, 1; got {rtol!r}.")
        return Options(points, float(rtol or 0), seeds.resolve(seed))

    def without_explanation(self) -> "Options":
        return dataclasses.replace(self, explain=False)


class EditTarget(NamedTuple):
    """The code in which to look for the edit that mends a failure."""

    function: Any  # the hand derivative as it was given; or an operation, if it `has_rules`
    has_rules: bool = False


@dataclass(frozen=True)
class Spec:
    arguments: Arguments  # the example
    domain: Any
    prepare: Callable[[Any, Mode], Calls]  # for a domain; it calls the user's code, and raises what that raises
    edit_target: EditTarget | None = None
    suggests_domain: bool = True  # whether a failure is searched for a domain on which it passes
    infers_intent: bool = False  # whether a rule that must be meant to differ is called a surrogate
    reports_lost_device: bool = True  # whether that ends in a report, or is raised
    may_move: bool = True  # whether the code may run on the CPU in place of its example's device

    def with_calls(self, work: Callable[[Calls], Result]) -> Result:
        """Does the work in the most precise mode in which the user's code runs."""
        __tracebackhide__ = True
        return self.arguments.in_best_mode(lambda mode: self.prepare(self.domain, mode), work, may_move=self.may_move)
