"""Recognises a surrogate gradient: a rule that gives a slope to a function which is constant between its jumps."""

from derivjax.check import display
from derivjax.check.compare.results import Compared
from derivjax.check.diagnose.failures import Failures
from derivjax.check.diagnose.hypothesis import Diagnosis
from derivjax.check.problem.kinds import Part
from derivjax.check.report import Mistake

_SCALES = (1, -1, 30, -30)  # of the random inputs among which a jump is sought


def diagnose(failures: Failures) -> Diagnosis | None:
    """Only if that is so for every wrong array: a plain mistake beside a surrogate is still worth naming."""
    claim, parts = failures.record.problem.claim, failures.wrong_parts
    is_rule = claim.is_operation or claim.is_part
    if not (is_rule and parts and all(_is_flat(failures, part) and _jumps(failures, part) for part in parts)):
        return None
    names = [part.name for part in parts if part.name and failures.kind.columns]
    where = f" in {display.some_of(names)}" if names else ""
    lines = [
        f"{claim.f_name} is piecewise constant{where}, and {claim.hand_name} is not zero: a surrogate gradient.",
        "To check it, give check_op the function whose derivative it is meant to be, as gradient_of=.",
    ]
    return Diagnosis(Mistake("surrogate", None, failures.path), lines)


def _is_flat(failures: Failures, part: Part) -> bool:
    """Whether the true derivative of this array is zero at every generic point."""
    tables = [table for table in failures.wrong if table.point.generic]
    if not tables or any((abs(table.truth) > table.tolerance)[part.block].any() for table in tables):
        return False
    agreeing = [r for r in failures.record.results if isinstance(r, Compared) and r.point.generic and not r.dispute]
    return not any((abs(result.claim.value) > result.tolerance)[part.block].any() for result in agreeing)


def _jumps(failures: Failures, part: Part) -> bool:
    """Whether the values change with this array all the same."""
    problem, sampler = failures.record.problem, failures.sampler
    inputs = part.column.span if problem.kind.columns else slice(None)
    outputs = part.row.span if problem.kind.rows else slice(None)
    for scale in _SCALES:
        x = sampler.example.copy()
        x[inputs] = scale * sampler.normal()[inputs]
        change = (problem.f(problem.space.fold(x, sampler.rng)) - problem.f.at_example)[outputs]
        if (abs(change) > problem.f.eps**0.5 * abs(problem.f.at_example[outputs])).any():
            return True
    return False
