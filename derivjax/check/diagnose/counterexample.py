"""Makes a failing point as simple as it can be, and gives the arguments and the two derivatives there."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from derivjax.check import clock
from derivjax.check.arrays import from_tensor
from derivjax.check.compare.comparator import Comparator, Effort
from derivjax.check.compare.results import Compared, Entry, Misshapen, NotFinite, PointResult
from derivjax.check.compare.tables import Table
from derivjax.check.diagnose.entries import worst_entry
from derivjax.check.diagnose.failures import altered, table_at
from derivjax.check.engine.record import Record
from derivjax.check.engine.shrink import shrink
from derivjax.check.problem.problem import Problem
from derivjax.check.problem.space import Point

Failure = Compared | NotFinite
Simplification = Callable[[np.ndarray], np.ndarray]

_TRIES = 14  # simpler points; half as many where each is costly
_MOST_LEAVES = 6  # that are each set to zero


def simplest(failure: Failure, table: Table | None, comparator: Comparator, record: Record) -> Failure:
    """A point with zeros, ones and short numbers where it can have them, at which the claim fails in the same way."""
    problem, points = record.problem, record.options.points
    entry = table.worst if table else worst_entry(failure)
    by_differences = not comparator.exact or (isinstance(failure, Compared) and failure.remark == "autodiff")
    is_costly = problem.is_large or by_differences
    if entry and is_costly and isinstance(failure, Compared):
        other_columns = np.broadcast_to(np.arange(problem.kind.shape[1]) != entry[1], problem.kind.shape)
        comparator = altered(comparator, ignored=other_columns)
    tries_left = _tries(points, is_costly=is_costly)

    def screened(simplify: Simplification, current: PointResult) -> Iterator[PointResult]:
        nonlocal tries_left
        if not tries_left or clock.is_late():
            return
        point = _simplified(simplify, current.point, failure, record)
        if point is not None and np.isfinite(problem.f(point.x)).all():
            tries_left -= 1
            yield comparator.compare_at(point, Effort.SCREEN)

    passes = (functools.partial(screened, simplify) for simplify in _simplifications(problem, entry))
    found: PointResult = shrink(failure, passes, lambda result: _fails_alike(result, failure))
    if found is failure and not (is_costly and points is None):
        return failure
    for point in (found.point, failure.point):  # a screen may mislead
        result = comparator.compare_at(point)
        if isinstance(result, Compared | NotFinite) and result.fails:
            return result
    return failure


def _tries(points: int | None, *, is_costly: bool) -> int:
    tries = _TRIES // 2 if is_costly else _TRIES
    return tries if points is None else min(tries, points // 4)


def _simplified(simplify: Simplification, point: Point, failure: Failure, record: Record) -> Point | None:
    """None if that changes nothing, or leaves the domain."""
    space, rng = record.problem.space, record.sampler.rng
    x = np.concatenate([simplify(point.x)[: space.free], space.example[space.free :]])
    if space.couples:
        x = space.fold(x, rng)
    if point.narrow:
        x = record.problem.arguments.rounded(x)
    if np.array_equal(x, point.x) or not np.allclose(space.fold(x, rng), x):
        return None
    if isinstance(failure, NotFinite):
        return point._replace(x=x, kind="example")
    return point._replace(x=x, kind="special" if failure.point.generic else "single")


def _fails_alike(tried: PointResult, original: Failure) -> bool:
    """A simpler point must not stumble on a kink or a singularity that has nothing to do with the mistake."""
    if isinstance(original, NotFinite):
        return isinstance(tried, NotFinite) and bool((np.isfinite(tried.claim) >= np.isfinite(original.claim)).all())
    if not (isinstance(tried, Compared) and tried.dispute and original.dispute):
        return False
    if "kink" in (tried.remark, original.remark):
        return tried.remark == original.remark
    now, before = tried.dispute, original.dispute
    gap = abs(now.claimed - now.reading.estimate.value)[now.worst]
    whole_tolerance = np.median(before.tolerance[before.excess > 1])  # which a screen does not measure
    return bool(gap > whole_tolerance and np.nanmax(now.excess) > min(100, np.nanmax(before.excess) / 10))


def _setting(chosen: np.ndarray | bool, value: float) -> Simplification:
    return lambda x: np.where(chosen & (x != 0), value, x)


def _rounding_to(digits: int) -> Simplification:
    def rounded(x: np.ndarray) -> np.ndarray:
        power_of_ten = 10 ** np.floor(np.log10(abs(x)))
        return np.nan_to_num(np.round(x / power_of_ten, digits - 1) * power_of_ten)

    return rounded


def _simplifications(problem: Problem, entry: Entry | None) -> Iterator[Simplification]:
    """The boldest first."""
    slots, index = problem.space.slots, np.arange(problem.space.size)
    row, column = entry or (0, 0)
    others = index != (column if problem.kind.columns else row)
    between = lambda start, stop: (start <= index) & (index < stop)
    yield _setting(others, 0.0)
    yield _setting(True, 1.0)
    yield np.sign
    yield np.round
    yield _rounding_to(1)
    if len(slots) > 1:
        yield from (_setting(others & between(s.span.start, s.span.stop), 0.0) for s in slots[:_MOST_LEAVES])
    for pieces, afterwards in ((2, _rounding_to(2)), (4, _rounding_to(3)), (12, _setting(True, 1.0))):
        for piece in np.array_split(index, min(pieces, len(index))):
            yield _setting(between(piece[0], piece[-1] + 1), 0.0)
        yield afterwards


def arguments(point: Point, problem: Problem) -> tuple[Any, ...]:
    """The positional arguments of the user's derivative at a point."""
    style = problem.arguments.own_style(problem.mode.wide and not point.narrow)
    args, _ = problem.hand.arguments_at(point.x, point.probe, style)
    if problem.claim.matrix and problem.kind.probed:  # the user's function gives the matrix, and takes no vector
        del args[1]
    return tuple(args[:-1] if problem.claim.taps else args)


def derivatives(result: Compared | NotFinite | Misshapen, record: Record) -> tuple[Any, Any]:
    """The hand derivative and the true one. At a kink there is no true one."""
    kind, remark = record.problem.kind, result.remark if isinstance(result, Compared) else None
    if isinstance(result, Misshapen):
        yours, entry = jax.tree.map(from_tensor, record.problem.hand.as_returned(result.point)), None
    else:
        yours = kind.as_answer(result.claim.value if isinstance(result, Compared) else result.claim)
        entry = worst_entry(result)
    if remark == "kink":
        return yours, kind.as_answer(np.full(kind.shape, np.nan))
    table = table_at(result.point, record, [entry[1]] if entry else [], by_autodiff=remark != "autodiff")
    return yours, kind.as_answer(table.truth)
