"""Describes where a claim is wrong: in which arrays, in which entries and at which points."""

import functools
from collections.abc import Iterator

import numpy as np

from derivjax.check import display
from derivjax.check.compare.tables import Table, fit_factor
from derivjax.check.diagnose.factors import Factor
from derivjax.check.diagnose.failures import Failures, measure_the_rest
from derivjax.check.diagnose.hypothesis import Hypothesis
from derivjax.check.diagnose.wording import entry_name
from derivjax.check.problem.kinds import Part
from derivjax.check.report import Mistake

_MOST_ROWS = 12
_MOST_NAMED = 5  # entries


def _enclosing(wrong: np.ndarray) -> tuple[slice, ...]:
    """The smallest slices that hold every wrong entry."""
    hits = map(np.unique, np.nonzero(wrong))
    return tuple(slice(int(hit[0]), int(hit[-1]) + 1, int(np.gcd.reduce(np.diff(hit))) or 1) for hit in hits)


def _slice_text(part: slice, length: int) -> str:
    if part.stop - part.start == 1 and length > 1:
        return str(part.start)
    text = f"{part.start or ''}:"
    if part.stop + part.step <= length:
        text += str(part.stop)
    if part.step > 1:
        text += f":{part.step}"
    return text


def _index_text(index: tuple[slice, ...], shape: tuple[int, ...]) -> str:
    return f"[{', '.join(map(_slice_text, index, shape))}]"


def array_by_array(failures: Failures) -> list[str]:
    """A table with a row for each array, if there are several."""
    parts = failures.kind.parts
    if len({part.name for part in parts}) < 2 or not failures.wrong or failures.ignored.any():
        return []
    tables = [table for table in failures.tables if table.point.generic] or failures.wrong
    wrong = functools.reduce(np.logical_or, (table.excess > 1 for table in tables))
    known = functools.reduce(np.logical_or, (np.isfinite(table.truth + table.tolerance) for table in failures.wrong))
    rows: dict[str, str] = {}
    for part in parts:
        is_wrong = wrong[part.block].reshape(part.shape)
        if is_wrong.any() or part.name not in rows:
            rows[part.name] = _row(is_wrong, known[part.block])
    shown = sorted(rows, key=lambda name: not rows[name].startswith("wrong"))[:_MOST_ROWS]
    width = max(map(len, shown))
    lines = [f"    {name:{width}}  {text}" for name, text in rows.items() if name in shown]
    if len(rows) > len(shown):
        lines.append(f"    and {len(rows) - len(shown)} more")
    return ["Array by array:", *lines]


def _row(wrong: np.ndarray, measured: np.ndarray) -> str:
    if wrong.any():
        if wrong.ndim and measured.all() and wrong[_enclosing(wrong)].size < wrong.size:
            return f"wrong in {_index_text(_enclosing(wrong), wrong.shape)}"
        return "wrong"
    if measured.all():
        return "agrees"
    if measured.any():
        return "agrees where measured"
    return "not measured"


def wrong_in_some_entries(failures: Failures) -> Iterator[Hypothesis]:
    if not failures.wrong:
        return
    if not failures.ignored.any():
        measure_the_rest(failures.wrong[0], failures.record)  # so that the pattern is whole
    claim, truth, tolerance = failures.stacked()
    if not (abs(claim) > tolerance).any():
        finding = f"The {failures.kind.noun} given is zero, and the true one is not."
        yield Hypothesis(Mistake("scale", 0.0, failures.path), [finding])
        return
    if max(table.excess.max() for table in failures.wrong) <= 3:  # the others may be as wrong, unseen
        return
    for entries, text in _sets_of_entries(failures):
        fitted = fit_factor(truth[:, entries], claim[:, entries], tolerance[:, entries])
        factor: Factor | None = None
        if fitted and np.isfinite(truth[:, entries]).sum() > 1:
            factor = failures.factors.explain(*fitted)
            text += f", by a factor of {factor}" if factor.value else ", given as 0"
        mistake = Mistake("entries", factor and factor.value, failures.path)
        yield Hypothesis(mistake, [f"Wrong in {text}."], ignored=entries)


def _sets_of_entries(failures: Failures) -> list[tuple[np.ndarray, str]]:
    """Sets that hold every wrong entry seen and leave out some right ones, each with its words. The best first."""
    kind, wrong = failures.kind, failures.mask
    claim, truth, tolerance = failures.stacked()
    nonzero = (np.fmax(abs(claim), abs(truth)) > np.where(np.isnan(truth), 0, tolerance)).any(0) & ~failures.ignored
    parts = [part for part in kind.parts if wrong[part.block].any()]
    whole_arrays, count, sets = failures.entries_of(parts), int(wrong.sum()), []
    if (whole_arrays & nonzero & ~wrong).any():
        names = [entry_name(kind, *index) for index in np.argwhere(wrong)[:_MOST_NAMED]]
        sets.append((wrong, display.listing(names, count)))
    has_labels = any(slot.leaf.labels for part in parts for slot in part)
    box = None
    if len(parts) == 1 and count > 1 and not has_labels:
        box = _box_around(wrong, parts[0])
    if box:
        inside, text = box
        has_right_entries = (inside & nonzero & ~wrong & np.isfinite(truth).any(0)).any()
        if not has_right_entries:
            sets.insert(0, box)
        elif count > _MOST_NAMED:
            sets.insert(0, (inside, f"{count:,} entries of {text}"))
        else:
            sets.append((inside, f"{count:,} entries of {text}"))
    sets.append((whole_arrays, f"all of {display.some_of([part.name for part in parts])}"))
    return [(entries, text) for entries, text in sets if (nonzero & ~entries).any()]


def _box_around(wrong: np.ndarray, part: Part) -> tuple[np.ndarray, str] | None:
    """The smallest slice of the part that holds the wrong entries, and its description. None if that is all of it."""
    index = _enclosing(wrong[part.block].reshape(part.shape))
    in_part = np.zeros(part.shape, bool)
    in_part[index] = True
    if in_part.all():
        return None
    in_claim = np.zeros(wrong.shape, bool)
    in_claim[part.block] = in_part.reshape(in_claim[part.block].shape)
    return in_claim, f"{_index_text(index, part.shape)} of {part.name or 'the result'}"


def wrong_in_a_region(failures: Failures) -> Iterator[Hypothesis]:
    finding = region(failures)
    if finding:
        yield Hypothesis(Mistake("region", None, failures.path), [finding])


def region(failures: Failures) -> str | None:
    """Where the claim is wrong, if it is clearly right elsewhere."""
    ordinary = [table for table in failures.tables if table.point.ordinary and table.point.generic]
    generic_failures = [result for result in failures.results if result.point.generic]
    if not generic_failures:
        if not ordinary:
            return None
        if any(result.remark == "kink" for result in failures.results):
            return "It is right wherever there is a derivative, but at a kink it is not a subgradient."
        return "It is right at ordinary points, and wrong at special ones such as exact zeros or ties."
    if not failures.wrong:
        return None
    if failures.is_widespread and max(table.excess.max() for table in failures.wrong) < 100:
        return None
    if any(result.point.ordinary for result in generic_failures) and not _is_often_right(failures, ordinary):
        return None
    return f"It is right at some points and wrong at others{_boundary(failures)}."


def _is_often_right(failures: Failures, tables: list[Table]) -> bool:
    """Whether the entries that are wrong somewhere are, in a twentieth of these tables, not zero and clearly right."""
    mask, (claim, truth, _) = failures.mask, failures.stacked()
    gap = np.fmax(abs(claim - truth) / np.fmax(abs(claim), abs(truth)), 0)
    finest = np.median(gap[np.array([table.excess > 1 for table in failures.wrong])]) / 100
    right = [mask & (table.tolerance < finest * abs(table.claim)) & (table.excess <= 1) for table in tables]
    return bool(np.sum(right) >= 0.05 * len(right) * mask.sum() + 0.5)


def _boundary(failures: Failures) -> str:
    """If each entry of a gradient is wrong just where its own input is beyond some value, that condition."""
    kind, mask = failures.kind, failures.mask.ravel()
    names = {part.name for part in kind.parts if failures.mask[part.block].any()}
    if (kind.rows and not kind.is_elementwise) or len(names) != 1:
        return ""
    wrong_inputs = np.concatenate([table.point.x[table.excess.ravel() > 1] for table in failures.wrong])
    right_inputs = np.zeros(0)
    for table in failures.tables:
        if table.point.generic:
            is_clearly_right = (table.excess <= 1) & (table.tolerance < 1e-2 * abs(table.claim))
            right_inputs = np.append(right_inputs, table.point.x[mask & is_clearly_right.ravel()])
    if not right_inputs.size:
        return ""
    name = names.pop()
    for measure, text in ((np.asarray, name), (np.abs, f"|{name}|")):
        wrong, right = measure(wrong_inputs), measure(right_inputs)
        if wrong.min() > right.max():
            return f": it was right for {text} up to {right.max():.4g}, and wrong from {wrong.min():.4g} up"
        if wrong.max() < right.min():
            return f": it was right for {text} down to {right.min():.4g}, and wrong from {wrong.max():.4g} down"
    return ""
