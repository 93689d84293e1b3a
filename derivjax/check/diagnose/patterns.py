"""Describes which entries are wrong, and at which points."""

import functools
from collections.abc import Iterator

import numpy as np

from derivjax.check import display
from derivjax.check.diagnose.failures import Failures
from derivjax.check.diagnose.wording import entry_name

_MOST_ROWS = 12


def _enclosing(wrong: np.ndarray) -> tuple[slice, ...]:
    """The smallest slices that hold every wrong entry."""
    hits = map(np.unique, np.nonzero(wrong))
    return tuple(slice(int(hit[0]), int(hit[-1]) + 1, int(np.gcd.reduce(np.diff(hit))) or 1) for hit in hits)


def _slices(index: tuple[slice, ...], shape: tuple[int, ...]) -> str:
    def text(s: slice, length: int) -> str:
        if s.stop - s.start == 1 < length:
            return str(s.start)
        return f"{s.start or ''}:{s.stop if s.stop + s.step <= length else ''}" + f":{s.step}" * (s.step > 1)

    return f"[{', '.join(map(text, index, shape))}]"


def verdicts(failures: Failures) -> list[str]:
    """A table with a row for each array, if there are several."""
    kind, rows = failures.kind, {}
    if len({part.name for part in kind.parts}) < 2 or not failures.wrong or failures.ignored.any():
        return []
    tables = [table for table in failures.tables if table.point.generic] or failures.wrong
    wrong = functools.reduce(np.logical_or, (table.excess > 1 for table in tables))
    known = functools.reduce(np.logical_or, (np.isfinite(t.truth + t.tolerance) for t in failures.wrong))
    for part in kind.parts:
        bad, measured = wrong[part.block].reshape(part.shape), known[part.block]
        if bad.any():
            where = _slices(_enclosing(bad), bad.shape) if bad.ndim and measured.all() else ""
            rows[part.name] = "wrong" + f" in {where}" * bool(where.strip("[:, ]"))
        else:
            rows.setdefault(
                part.name, "agrees" if measured.all() else "agrees where measured" if measured.any() else "not measured"
            )
    shown = sorted(rows, key=lambda name: not rows[name].startswith("wrong"))[:_MOST_ROWS]
    lines = [f"    {name:{max(map(len, shown))}}  {text}" for name, text in rows.items() if name in shown]
    return ["Array by array:", *lines, *[f"    and {len(rows) - len(shown)} more"] * (len(rows) > len(shown))]


def wrong_entries(failures: Failures) -> Iterator[tuple[np.ndarray, str]]:
    """Sets of entries that hold every wrong one seen and leave some right ones out, smallest first."""
    kind, seen = failures.kind, failures.mask
    claim, truth, tolerance = failures.stacked()
    live = (np.fmax(abs(claim), abs(truth)) > np.where(np.isnan(truth), 0, tolerance)).any(0) & ~failures.ignored
    parts = [part for part in kind.parts if seen[part.block].any()]
    whole = np.zeros(kind.shape, bool)
    for part in parts:
        whole[part.block] = True
    names = [entry_name(kind, *index) for index in np.argwhere(seen)[:5]]
    guesses = [(seen, display.listing(names, int(seen.sum())))] if (whole & live & ~seen).any() else []
    if len(parts) == 1 and seen.sum() > 1 and not any(slot.leaf.labels for slot in parts[0]):
        block, box = seen[parts[0].block].reshape(parts[0].shape), np.zeros(kind.shape, bool)
        index = _enclosing(block)
        inside = np.zeros(block.shape, bool)
        inside[index] = True
        box[parts[0].block] = inside.reshape(box[parts[0].block].shape)
        text = f"{_slices(index, block.shape)} of {parts[0].name or 'the result'}"
        is_whole = not (box & live & ~seen & np.isfinite(truth).any(0)).any()
        if not inside.all():
            text = text if is_whole else f"{seen.sum():,} entries of {text}"
            guesses.insert(0 if is_whole or seen.sum() > len(names) else len(guesses), (box, text))
    guesses.append((whole, "all of " + display.listing([part.name for part in parts[:4]], len(parts))))
    return ((mask, text) for mask, text in guesses if (live & ~mask).any())


def region(failures: Failures) -> str | None:
    """Where the claim is wrong, if it is clearly right elsewhere."""
    ordinary = [t for t in failures.tables if t.point.ordinary and t.point.generic]
    if not any(result.point.generic for result in failures.results):
        if not ordinary:
            return None
        if any(result.remark == "kink" for result in failures.results):
            return "It is right wherever there is a derivative, but at a kink it is not a subgradient."
        return "It is right at ordinary points, and wrong at special ones such as exact zeros or ties."
    if not failures.wrong or (failures.is_widespread and max(t.excess.max() for t in failures.wrong) < 100):
        return None
    mask, (claim, truth, _) = failures.mask, failures.stacked()
    gap = np.fmax(abs(claim - truth) / np.fmax(abs(claim), abs(truth)), 0)
    finest = np.median(gap[np.array([t.excess > 1 for t in failures.wrong])]) / 100
    # Entries that are wrong somewhere, yet at an ordinary point are not zero and clearly right.
    right = [mask & (t.tolerance < finest * abs(t.claim)) & (t.excess <= 1) for t in ordinary]
    if any(r.point.ordinary and r.point.generic for r in failures.results) and (
        np.sum(right) < 0.05 * len(right) * mask.sum() + 0.5
    ):
        return None
    return f"It is right at some points and wrong at others{_boundary(failures)}."


def _boundary(failures: Failures) -> str:
    """If each entry of a gradient is wrong just where its own input is beyond some value, that condition."""
    kind, mask = failures.kind, failures.mask.ravel()
    names = {part.name for part in kind.parts if failures.mask[part.block].any()}
    if (kind.rows and not kind.is_elementwise) or len(names) != 1:
        return ""
    wrong = np.concatenate([t.point.x[t.excess.ravel() > 1] for t in failures.wrong])
    right = [
        t.point.x[mask & ((t.excess <= 1) & (t.tolerance < 1e-2 * abs(t.claim))).ravel()]
        for t in failures.tables
        if t.point.generic
    ]
    right, name = np.concatenate([[], *right]), names.pop()
    for size, text in ((np.asarray, name), (np.abs, f"|{name}|")) if right.size else ():
        a, b = size(wrong), size(right)
        if a.min() > b.max():
            return f": it was right for {text} up to {b.max():.4g}, and wrong from {a.min():.4g} up"
        if a.max() < b.min():
            return f": it was right for {text} down to {b.min():.4g}, and wrong from {a.max():.4g} down"
    return ""
