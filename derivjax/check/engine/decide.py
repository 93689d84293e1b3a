"""From the evidence to a verdict. Nothing here calls the user's code."""

from typing import NamedTuple

import numpy as np

from derivjax.check import report
from derivjax.check.compare.results import Compared
from derivjax.check.compare.tables import Table, fit_factor
from derivjax.check.engine.discrepancy import Discrepancy, stacked
from derivjax.check.engine.evidence import Evidence, Violation
from derivjax.check.engine.record import Record
from derivjax.check.problem.kinds import Part
from derivjax.check.reasons import Caveat, Reason

# The relative bias that the usual tolerance of an ODE solver or a root finder leaves in a slope. It is smooth, so
# values alone cannot tell it from a mistake of that size.
SOLVER_BIAS = 1e-4
LARGEST_BIAS = 100 * SOLVER_BIAS  # at any one point
GROSS = 0.1  # a relative error that no solver's tolerance explains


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
    """Whether the failures are as small as a solver's bias, and are not a constant factor, which no solver gives."""
    if record.discrepancy is None or not is_small(record):
        return False
    usual, _ = record.discrepancy.relative_errors()
    return usual < SOLVER_BIAS and not _is_constant_factor(record.discrepancy, record.problem.kind.parts)


def _is_constant_factor(discrepancy: Discrepancy, parts: list[Part]) -> bool:
    """Whether each array of the claim is a constant times the true one, at every ordinary or failing point."""
    if not (discrepancy.is_widespread and discrepancy.wrong):
        return False
    tables: list[Table] = [table for table in discrepancy.tables if table.point.ordinary and table.point.generic]
    claims, truths, tolerances = stacked([*tables, *discrepancy.wrong])
    for part in parts:
        claim, truth, tolerance = (array[:, *part.block] for array in (claims, truths, tolerances))
        if not (abs(claim - truth) > tolerance).any():
            continue
        fitted = fit_factor(truth, claim, tolerance)
        if fitted is None or (abs(claim - fitted[0] * truth) > tolerance).any():
            return False
    return bool(np.isfinite(truths).sum() > 1)
