"""From the evidence to a verdict. Nothing here calls the user's code."""

from typing import NamedTuple

import numpy as np

from derivjax.check import report
from derivjax.check.compare.results import Compared
from derivjax.check.compare.tables import PENALTY_SLOPES, Table, fit_factor
from derivjax.check.engine.discrepancy import Discrepancy, stacked
from derivjax.check.engine.evidence import Evidence, Violation
from derivjax.check.engine.record import Record
from derivjax.check.problem.kinds import Part
from derivjax.check.problem.problem import LARGEST_BIAS, SOLVER_BIAS
from derivjax.check.reasons import Caveat, Reason

GROSS = 0.1  # a relative error that no solver's tolerance explains
_CLEARLY, _CLEAR_ENTRIES = 30, 4  # times the tolerance, in so many entries of the tables


class Verdict(NamedTuple):
    status: report.Verdict
    record: Record | None = None  # of the claim that fails or is in doubt
    violation: Violation | None = None
    doubt: Caveat | None = None

    @property
    def passes(self) -> bool:
        return self.status == "pass"


def decide(evidence: Evidence) -> Verdict:
    if evidence.violation:
        return Verdict("fail", violation=evidence.violation)
    for record in evidence.records:
        if record.failures and not may_be_bias(record):
            return Verdict("fail", record)
    for record in evidence.records:
        doubt = doubt_about(record)
        if doubt:
            return Verdict("inconclusive", record, doubt=doubt)
    return Verdict("pass")


def doubt_about(record: Record) -> Caveat | None:
    """Why a record without a certain failure is not a pass."""
    if may_be_bias(record):
        return Caveat(Reason.SOLVER_BIAS)
    if ambiguous_kink(record):
        return Caveat(Reason.AMBIGUOUS_KINK)
    if not (record.has_few_points or record.resolution.doubt):
        return None
    errors = [error for error in record.refused if error]
    if errors:
        return Caveat(Reason.F_RAISES, {"error": errors[0]})
    if record.has_few_points:
        return Caveat(Reason.FEW_POINTS, {"count": record.agreed})
    return record.resolution.doubt


def ambiguous_kink(record: Record) -> Compared | None:
    """A point at which the claim is no subgradient, unless two kinks of a black box coincide there."""
    disputed = (result for result in record.results if isinstance(result, Compared) and result.dispute)
    return next((result for result in disputed if not result.fails), None)


def is_small(record: Record) -> bool:
    """Whether every failure is a difference in value that is never larger than a solver's bias can be."""
    discrepancy = record.discrepancy
    if discrepancy is None or len(discrepancy.results) < len(record.failures) or discrepancy.first.remark == "kink":
        return False
    _, largest = discrepancy.relative_errors()
    return largest < LARGEST_BIAS


def may_be_bias(record: Record) -> bool:
    """Whether the failures are as small as a solver's bias, and have no exact form that a solver would not give."""
    discrepancy, kind = record.discrepancy, record.problem.kind
    if discrepancy is None:
        return False
    if record.problem.iterates and _differs_only_far_out(record):  # where a solver need not converge
        return True
    if not is_small(record):
        return False
    usual, _ = discrepancy.relative_errors()
    if usual >= SOLVER_BIAS and not record.problem.iterates:
        return False
    if not discrepancy.wrong:
        return True
    is_factor = discrepancy.is_widespread and _is_constant_factor(discrepancy, kind.parts)
    return not (is_factor or (kind.is_gradient and _is_penalty(discrepancy)))


def _differs_only_far_out(record: Record) -> bool:
    return all(isinstance(failure, Compared) and not failure.point.ordinary for failure in record.failures)


def _fair_sample(discrepancy: Discrepancy) -> list[Table]:
    """The tables of the ordinary points, and of those that fail."""
    ordinary = [table for table in discrepancy.tables if table.point.ordinary and table.point.generic]
    return [*ordinary, *discrepancy.wrong]


def _is_multiple(x: np.ndarray, y: np.ndarray, tolerance: np.ndarray) -> bool:
    fitted = fit_factor(x, y, tolerance)
    return fitted is not None and not (abs(y - fitted[0] * x) > tolerance).any()


def _is_constant_factor(discrepancy: Discrepancy, parts: list[Part]) -> bool:
    """Whether each array of the claim is a constant times the true one."""
    claims, truths, tolerances = stacked(_fair_sample(discrepancy))
    for part in parts:
        claim, truth, tolerance = (array[:, *part.block] for array in (claims, truths, tolerances))
        if (abs(claim - truth) > tolerance).any() and not _is_multiple(truth, claim, tolerance):
            return False
    return bool(np.isfinite(truths).sum() > 1)


def _is_penalty(discrepancy: Discrepancy) -> bool:
    """Whether the error in the wrong entries of a gradient is the slope of a penalty, such as c x."""
    tables = _fair_sample(discrepancy)
    claims, truths, tolerances = stacked(tables)
    excess = np.array([table.excess for table in tables])
    if (excess > _CLEARLY).sum() < _CLEAR_ENTRIES:  # any error that is barely seen would fit
        return False
    wrong = (excess > 1).any(0)
    inputs = np.array([table.point.x[None] for table in tables])[:, wrong]
    errors, tolerance = (claims - truths)[:, wrong], tolerances[:, wrong]
    return any(_is_multiple(slope(inputs), errors, tolerance) for slope, _ in PENALTY_SLOPES)
