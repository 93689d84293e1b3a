"""The numbers for `Report.plot`. They are taken during the check, so that a report holds no function of the user's."""

import numpy as np

from derivjax.check.compare.results import Compared, Entry
from derivjax.check.compare.tables import Table
from derivjax.check.diagnose.entries import worst_entry
from derivjax.check.engine.record import Record
from derivjax.check.report import Picture

_MOST_SHOWN = 2000  # entries, and as many wrong ones


def of(result: Compared, table: Table | None, record: Record) -> Picture | None:
    if table is None and result.entrywise:
        table = Table.of(result)
    comparison = result.dispute or next(iter(result.comparisons), None)
    if table:
        hand, true, wrong = table.claim, table.truth, table.excess > 1
    elif comparison:
        hand, true, wrong = comparison.claimed, comparison.reading.estimate.value, comparison.excess > 1
    else:
        return None
    known = np.flatnonzero(np.isfinite(true + hand))
    shown = np.union1d(known[:: 1 + len(known) // _MOST_SHOWN], np.flatnonzero(wrong)[:_MOST_SHOWN]).astype(int)
    order = record.problem.kind.order
    steps, remainders = np.zeros(0), np.zeros(0)
    if order:
        steps, remainders = _taylor_remainders(
            result, table.worst if table and wrong.any() else worst_entry(result), record
        )
    return Picture(hand.ravel()[shown], true.ravel()[shown], wrong.ravel()[shown], steps, remainders, order)


def _taylor_remainders(result: Compared, entry: Entry | None, record: Record) -> tuple[np.ndarray, np.ndarray]:
    """Along the wrong entry's column, or else along all of them."""
    problem, kind = record.problem, record.problem.kind
    if entry:
        columns = np.array([entry[1]])
    else:
        columns = np.arange(1 if kind.one_at_a_time else kind.shape[1])
    decades = 1 if problem.is_large or record.options.points else 0.5
    steps = 10.0 ** -np.arange(0.5, 7, decades)
    curve = record.comparator.differences.curve(result.point, columns, most_rows=0)
    centre = curve.at(0)
    if kind.order == 1:
        changes = np.array([curve.at(step) - centre for step in steps])
    else:
        changes = np.array([curve.at(step) + curve.at(-step) - 2 * centre for step in steps])
    if curve.mix is not None:
        changes = changes @ curve.mix.T
    slopes = result.claim.value @ curve.weights
    if curve.rows is not None:
        slopes = curve.rows @ slopes
    return steps, np.linalg.norm(changes - np.outer(steps**kind.order, slopes), axis=1)
