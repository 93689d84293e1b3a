"""Makes a failing point as simple as it can be, and describes it."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from derivjax.check import display
from derivjax.check.compare.comparator import Comparator
from derivjax.check.diagnose.failures import Table, altered
from derivjax.check.diagnose.patterns import entry_name, part_at
from derivjax.check.frontends.arrays import from_tensor, like
from derivjax.check.problem.arguments import is_floating
from derivjax.check.problem.kinds import DerivativeKind
from derivjax.check.problem.layout import Leaf
from derivjax.check.problem.manifolds import Chart
from derivjax.check.problem.problem import Problem
from derivjax.check.report import Picture
from derivjax.check.compare.results import Compared, Misshapen, NotFinite
from derivjax.check.run import CheckRun

Entry = tuple[int, int]

_TRIES = 14  # simpler points; half as many where each is costly


def worst_entry(result: Compared | NotFinite) -> Entry | None:
    """The entry that shows the mistake most plainly."""
    if isinstance(result, NotFinite):
        score = ~np.isfinite(result.claim)
    elif (seen := result.dispute) is None:
        return None
    elif seen.reading.weights is None:
        score = np.where(seen.excess > 1, abs(seen.claimed - seen.reading.estimate.value), 0)
    else:
        columns, has_rows = seen.reading.columns, len(seen.excess) == len(result.claim.value)
        return (seen.worst[0], int(columns[0])) if columns is not None and len(columns) == 1 and has_rows else None
    row, column = np.unravel_index(np.argmax(score), score.shape)
    return int(row), int(column)


def shrink(
    result: Compared | NotFinite, table: Table | None, comparator: Comparator, run: CheckRun
) -> Compared | NotFinite:
    """A point with zeros, ones and short numbers where it can have them, at which the claim fails in the same way."""
    problem, space, rng = run.problem, run.problem.space, run.sampler.rng
    entry, costly = table.worst if table else worst_entry(result), problem.is_large or not comparator.exact
    costly = costly or (isinstance(result, Compared) and result.remark == "autodiff")
    if entry and costly and isinstance(result, Compared):
        others = np.broadcast_to(np.arange(problem.kind.shape[1]) != entry[1], problem.kind.shape)
        comparator = altered(comparator, ignored=others)
    original, budget = result, min(_TRIES // (1 + costly), (run.most or 99) // 4)
    kind = "example" if isinstance(result, NotFinite) else "special" if result.point.generic else "single"
    for simplify in _simplifications(problem, entry):
        x = np.concatenate([simplify(result.point.x)[: space.free], space.example[space.free :]])
        x = space.fold(x, rng) if space.couples else x
        x = problem.arguments.rounded(x) if result.point.narrow else x
        if not budget or np.array_equal(x, result.point.x) or not np.allclose(space.fold(x, rng), x):
            continue
        if np.isfinite(problem.f(x)).all():
            tried, budget = comparator.look(result.point._replace(x=x, kind=kind), careful=False), budget - 1
            result = tried if isinstance(tried, Compared | NotFinite) and _fails_alike(tried, original) else result
    for point in (
        (result.point, original.point) if result is not original or (costly and not run.most) else ()
    ):  # a glance may mislead
        if isinstance(found := comparator.look(point, careful=True), Compared | NotFinite) and found.fails:
            return found
    return original


def _fails_alike(tried: Compared | NotFinite, original: Compared | NotFinite) -> bool:
    """A simpler point must not stumble on a kink or a singularity that has nothing to do with the mistake."""
    if isinstance(tried, NotFinite) or isinstance(original, NotFinite):
        return type(tried) is type(original) and bool((np.isfinite(tried.claim) >= np.isfinite(original.claim)).all())
    if not (tried.dispute and original.dispute) or (tried.remark == "kink") != (original.remark == "kink"):
        return False
    if tried.remark == "kink":
        return True
    found, before = tried.dispute, original.dispute
    gap = abs(found.claimed - found.reading.estimate.value)[found.worst]
    whole_tolerance = np.median(before.tolerance[before.excess > 1])  # which a glance does not measure
    return bool(gap > whole_tolerance and np.nanmax(found.excess) > min(100, np.nanmax(before.excess) / 10))


def _simplifications(problem: Problem, entry: Entry | None) -> Iterator[Callable[[np.ndarray], np.ndarray]]:
    size, slots = problem.space.size, problem.space.slots
    index = np.arange(size)
    others = index != (entry[1] if entry and problem.kind.columns else entry[0] if entry else 0)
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


def describe(result: Compared | NotFinite, problem: Problem) -> str:
    probed, point = problem.kind.probed, result.point
    shown, more = (
        inputs(point.x, problem),
        " (the rest in report.counterexample)" * (problem.space.slots[-1].number > 2),
    )
    if probed:
        shown += "".join(
            f", {problem.claim.probe_name}{' of ' * leaf.path[:1].isalpha()}{leaf.path} = {_sparse(a)}"
            for leaf, a in zip(probed.leaves[:2], probed.split(point.probe))
        )
    return f"Simplest failing input: {shown}{more}{difference(result, problem.kind)}"


def derivatives(result: Compared | NotFinite | Misshapen, run: CheckRun) -> tuple[Any, Any]:
    """The hand derivative and the true one. At a kink there is no true one."""
    kind, remark = run.problem.kind, result.remark if isinstance(result, Compared) else None
    if isinstance(result, Misshapen):
        yours, entry = jax.tree.map(from_tensor, run.problem.hand.as_returned(result.point)), None
    else:
        yours = kind.as_answer(result.claim.value if isinstance(result, Compared) else result.claim)
        entry = worst_entry(result)
    if remark == "kink":
        return yours, kind.as_answer(np.full(kind.shape, np.nan))
    return yours, kind.as_answer(Table.at(result.point, run, entry[1:] if entry else (), exact=not remark).truth)


def inputs(x: np.ndarray, problem: Problem, most: int = 3) -> str:
    space, count = problem.space, min(most, problem.space.slots[-1].number + 1)

    def shown(number: int, leaf: Leaf, a: np.ndarray) -> str:
        if isinstance(chart := space.manifolds.get(number), Chart):
            point = from_tensor(chart.point(copy.deepcopy(chart.example), like(a, chart.coordinates()), None))
            return _sparse(np.asarray(point)) if is_floating(point) else "(in report.counterexample)"
        named = (
            [f"{label!r}: {display.array(value)}" for label, value in zip(leaf.labels[:16], a)] if leaf.labels else []
        )
        return f"{{{display.listing(named, a.size)}}}" if named else _sparse(a)

    leaves = zip(range(count), space.layout.leaves, space.layout.split(x))
    return ", ".join(f"{leaf.name} = {shown(number, leaf, a)}" for number, leaf, a in leaves)


def _sparse(a: np.ndarray) -> str:
    if a.size <= 16 or np.count_nonzero(a) > 3:
        return display.array(a)
    entries = [f"{i.tolist()} = {display.array(a[tuple(i)])}" for i in np.argwhere(a)]
    return f"zeros{a.shape}" + (f" but for {', '.join(entries)}" if entries else "")


def difference(result: Compared | NotFinite, kind: DerivativeKind) -> str:
    entry, seen = worst_entry(result), result.dispute if isinstance(result, Compared) else None
    claim = result.claim if isinstance(result, NotFinite) else result.claim.value
    if seen and seen.reading.source == "subgradient":
        (value, error), at = seen.reading.estimate, seen.worst
        low, high = (f"{bound + 0:.4g}" for bound in np.round([value[at] - error[at], value[at] + error[at]], 12))
        nearby = f"the slope nearby is {low}" if low == high else f"the slopes nearby run from {low} to {high}"
        where = entry_name(kind, *entry) if entry else "as the input is scaled"
        return f"; {where}: yours {seen.claimed[at]:.5g}, but {nearby}"
    if entry is None:
        assert seen
        values = display.numbers(seen.claimed[seen.worst], seen.reading.estimate.value[seen.worst])
        return "; along a random direction: yours {}, true {}".format(*values)
    true = seen.reading.estimate.value[entry] if seen and seen.reading.weights is None else np.nan
    if seen and (weights := seen.reading.weights) is not None:
        row, length = entry[0], weights @ weights / weights[entry[1]]
        length *= 1 if seen.reading.rows is None else seen.reading.rows[row, row]
        true = claim[entry] + (seen.reading.estimate.value[row] - seen.claimed[row]) / length
    part, name = part_at(kind, *entry)[0], entry_name(kind, *entry)
    sign = -1 if part.column.imaginary and not (part.row.imaginary or kind.is_conjugated) else 1
    yours, true = display.numbers(sign * claim[entry], sign * true)
    return f"; {'' if name == 'its value' else name + ': '}yours {yours}" + (f", true {true}" if true != "nan" else "")


def picture(result: Compared, table: Table | None, run: CheckRun) -> Picture | None:
    """The numbers for `Report.plot`, taken now so that a report holds on to none of the user's functions."""
    kind, point, table = run.problem.kind, result.point, table or (result.entrywise and Table.of(result))
    if table:
        hand, true, wrong = table.claim, table.truth, table.excess > 1
    elif seen := result.dispute or next(iter(result.comparisons), None):
        hand, true, wrong = seen.claimed, seen.reading.estimate.value, seen.excess > 1
    else:
        return None
    known = np.flatnonzero(np.isfinite(true + hand))
    shown = np.union1d(known[:: 1 + len(known) // 2000], np.flatnonzero(wrong)[:2000]).astype(int)
    values = hand.ravel()[shown], true.ravel()[shown], wrong.ravel()[shown]
    if not kind.order:
        return Picture(*values, np.zeros(0), np.zeros(0), 0)
    entry = table.worst if table and wrong.any() else worst_entry(result)
    columns = np.array([entry[1]]) if entry else np.arange(1 if kind.one_at_a_time else kind.shape[1])
    steps = 10.0 ** -np.arange(0.5, 7, 1 if run.problem.is_large or run.most else 0.5)
    at, _, weights, mix, rows = run.comparator.differences.curve(point, columns, most_rows=0)
    expected, centre = result.claim.value @ weights, at(0)
    changes = np.array([at(t) - centre if kind.order == 1 else at(t) + at(-t) - 2 * centre for t in steps])
    missed = (changes if mix is None else changes @ mix.T) - np.outer(
        steps**kind.order, expected if rows is None else rows @ expected
    )
    return Picture(*values, steps, np.linalg.norm(missed, axis=1), kind.order)
