"""Makes a failing point as simple as it can be, and describes it."""

from collections.abc import Callable, Iterator

import numpy as np

from derivjax.check import display
from derivjax.check.forms import Form
from derivjax.check.judge import Judge
from derivjax.check.outcome import Outcome
from derivjax.check.patterns import entry_name, part_at
from derivjax.check.report import Picture
from derivjax.check.space import Point


def worst_entry(outcome: Outcome) -> tuple[int, int] | None:
    """The entry that shows the mistake most plainly."""
    if outcome.status == "nonfinite":
        score = ~np.isfinite(outcome.claim)
    elif outcome.truth is not None:
        score = np.where(outcome.excess > 1, np.fmax(abs(outcome.claim - outcome.truth), 0), 0)
    elif (seen := outcome.reading) and len(seen.columns) == 1 and seen.row is not None:
        return seen.row, int(seen.columns[0])
    else:
        return None
    row, column = np.unravel_index(np.argmax(score), score.shape)
    return (int(row), int(column)) if score.any() else None


def shrink(outcome: Outcome, judge: Judge) -> Outcome:
    """A point with zeros, ones and short numbers where it can have them, at which the claim fails in the same way."""
    sampler, entry = judge.sampler, worst_entry(outcome)
    if outcome.status == "misshapen":
        return outcome
    costly = sampler.is_large or not (judge.reference or judge.form.order == 0)
    if entry and costly and outcome.status == "differs":
        judge = judge.variant(ignored=np.broadcast_to(np.arange(judge.form.shape[1]) != entry[1], judge.form.shape))
    judge.hasty, budget = True, 8 if costly else 14
    original = outcome
    for simplify in _simplifications(judge, entry):
        x = simplify(outcome.point.x.copy())
        x[sampler.space.free :] = sampler.example[sampler.space.free :]
        x = sampler.space.fold(x, sampler.rng) if sampler.space.couples else x
        x = judge.subject.arguments.rounded(x) if outcome.point.narrow else x
        inside = np.allclose(sampler.space.fold(x, sampler.rng), x) and np.isfinite(judge.subject.f(x)).all()
        if not inside or np.array_equal(x, outcome.point.x):
            continue
        kind = "example" if outcome.status == "nonfinite" else "special" if original.point.generic else "single"
        tried = judge(Point(x, kind, outcome.point.probe, outcome.point.narrow))
        if _fails_alike(tried, original):
            outcome = tried
        if (budget := budget - 1) == 0:
            break
    judge.hasty = False  # what was found in haste must stand up to a second look
    return outcome if outcome is original or judge(outcome.point).fails else original


def _fails_alike(tried: Outcome, original: Outcome) -> bool:
    """A simpler point must not stumble on a kink or a singularity that has nothing to do with the mistake."""
    if tried.status != original.status or bool(tried.violation) != bool(original.violation):
        return False
    if tried.status == "nonfinite":
        return bool((np.isfinite(tried.claim) >= np.isfinite(original.claim)).all())
    if tried.violation or tried.reading:
        return not tried.reading or abs(tried.reading.claimed - tried.reading.true) > 10 * tried.reading.tolerance
    return tried.excess.max() > min(100, original.excess.max() / 10)


def _simplifications(judge: Judge, entry: tuple[int, int] | None) -> Iterator[Callable[[np.ndarray], np.ndarray]]:
    size, slots = judge.sampler.space.size, judge.sampler.space.slots
    index = np.arange(size)
    others = index != (entry[1] if entry and judge.form.columns else entry[0] if entry else 0)
    put = lambda chosen, value: lambda x: np.where(chosen & (x != 0), value, x)
    rounded = lambda digits: lambda x: np.nan_to_num(np.round(x / (s := 10 ** np.floor(np.log10(abs(x)))), digits) * s)
    yield put(others, 0.0)
    yield put(True, 1.0)
    yield np.sign
    yield np.round
    yield rounded(0)
    yield from (put(others & (s.span.start <= index) & (index < s.span.stop), 0.0) for s in slots[:6] if len(slots) > 1)
    for pieces in (2, 4, 12):
        for chunk in np.array_split(index, min(pieces, size)):
            yield put((chunk[0] <= index) & (index <= chunk[-1]), 0.0)
        yield rounded(1) if pieces == 2 else put(True, 1.0) if pieces == 12 else rounded(2)


def describe(outcome: Outcome, judge: Judge) -> str:
    form, layout, point = judge.form, judge.sampler.space.layout, outcome.point
    leaves = list(zip(layout.leaves, layout.split(point.x)))[: judge.sampler.space.slots[-1].number + 1]
    shown = [f"{leaf.name} = {_sparse(a)}" for leaf, a in leaves[:3]]
    if form.probed:
        shown += [
            f"v{leaf.path} = {_sparse(a)}" for leaf, a in zip(form.probed.leaves[:2], form.probed.split(point.probe))
        ]
    more = " (the rest in report.counterexample)" if len(leaves) > 3 else ""
    return f"Simplest failing input: {', '.join(shown)}{more}{_difference(outcome, form)}"


def _sparse(a: np.ndarray) -> str:
    if a.size <= 12 or np.count_nonzero(a) > 3:
        return display.array(a)
    entries = [f"{i.tolist()} = {display.array(a[tuple(i)])}" for i in np.argwhere(a)]
    return f"zeros{a.shape}" + (f" but for {', '.join(entries)}" if entries else "")


def _difference(outcome: Outcome, form: Form) -> str:
    if found := outcome.violation:
        moved = np.flatnonzero(found.direction)
        along = f"along {display.array(found.direction)}"
        where = entry_name(form, found.row, moved[0]) if len(moved) == 1 else along
        low, high = (f"{bound:.4g}" for bound in (found.low, found.high))
        nearby = f"the slope nearby is {low}" if low == high else f"the slopes nearby run from {low} to {high}"
        return f"; {where}: yours {found.claimed:.5g}, but {nearby}"
    if (entry := worst_entry(outcome)) is None:
        seen = outcome.reading
        return (
            "; along a random direction: yours {}, true {}".format(*display.numbers(seen.claimed, seen.true))
            if seen
            else ""
        )
    part, _ = part_at(form, *entry)
    sign = -1 if part.column.imaginary and not part.row.imaginary else 1
    if outcome.truth is not None:
        true = outcome.truth[entry]
    else:
        seen = outcome.reading
        true = outcome.claim[entry] + (seen.true - seen.claimed) / seen.step if seen else np.nan
    yours, true = display.numbers(sign * outcome.claim[entry], sign * true)
    name = entry_name(form, *entry)
    return f"; {'' if name == 'its value' else name + ': '}yours {yours}" + (f", true {true}" if true != "nan" else "")


def picture(outcome: Outcome, judge: Judge) -> Picture | None:
    """The numbers for `Report.plot`, taken now so that a report holds on to none of the user's functions."""
    form, point, rng = judge.form, outcome.point, judge.sampler.rng
    if outcome.truth is not None:
        wrong = (outcome.excess > 1).ravel()
        known = np.flatnonzero(np.isfinite(outcome.truth + outcome.claim))
        shown = np.union1d(known[:: 1 + len(known) // 2000], np.flatnonzero(wrong)[:2000]).astype(int)
        values = outcome.claim.ravel()[shown], outcome.truth.ravel()[shown], wrong[shown]
    elif seen := outcome.reading:
        values = np.array([seen.claimed]), np.array([seen.true]), np.array([seen.refutes])
    else:
        return None
    if not form.order:
        return Picture(*values, np.zeros(0), np.zeros(0), 0)
    entry = worst_entry(outcome)
    columns = np.array([entry[1]]) if entry else rng.permutation(form.shape[1])[: 1 if form.one_at_a_time else None]
    steps = 10.0 ** -np.arange(0.5, 7, 1 if judge.sampler.is_large else 0.5)
    return Picture(*values, steps, judge.slopes.remainders(point, outcome.claim, columns, steps), form.order)
