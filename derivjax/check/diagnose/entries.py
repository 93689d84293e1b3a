"""Finds an entry of a claim, and the array of the user's answer that holds it."""

import numpy as np

from derivjax.check.compare.results import Compared, Entry, NotFinite, index_of_largest
from derivjax.check.problem.kinds import DerivativeKind, Part
from derivjax.check.problem.layout import Slot


def part_at(kind: DerivativeKind, row: int, column: int) -> tuple[Part, tuple[int, ...]]:
    """The array that holds an entry, and the entry's index in it."""
    part = next(part for part in kind.parts if _holds(part.row, row) and _holds(part.column, column))
    return part, _index_in(part.row, row) + _index_in(part.column, column)


def _holds(slot: Slot, position: int) -> bool:
    return slot.span.start <= position < slot.span.stop


def _index_in(slot: Slot, position: int) -> tuple[int, ...]:
    return tuple(int(i) for i in np.unravel_index(position - slot.span.start, slot.leaf.shape))


def worst_entry(result: Compared | NotFinite) -> Entry | None:
    """The entry that shows the mistake most plainly; None if only a direction through several shows it."""
    if isinstance(result, NotFinite):
        row, column = index_of_largest(~np.isfinite(result.claim))
        return row, column
    dispute = result.dispute
    if dispute is None:
        return None
    if dispute.reading.weights is None:
        gaps = abs(dispute.claimed - dispute.reading.estimate.value)
        row, column = index_of_largest(np.where(dispute.excess > 1, gaps, 0))
        return row, column
    columns, has_each_row = dispute.reading.columns, len(dispute.excess) == len(result.claim.value)
    if columns is not None and len(columns) == 1 and has_each_row:
        return dispute.worst[0], int(columns[0])
    return None
