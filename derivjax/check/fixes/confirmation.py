"""Decides whether an edit that has passed the screen may be printed."""

import ast
import contextlib
import dataclasses
import itertools
import re
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from derivjax.check.caching import cached_property
from derivjax.check.compare.results import Compared
from derivjax.check.engine.record import Record
from derivjax.check.engine.spec import EditTarget
from derivjax.check.fixes.edits import Edit, Slip
from derivjax.check.fixes.rewriting import Edited, Rewrite
from derivjax.check.fixes.settings import is_extreme
from derivjax.check.fixes.sites import Site, Sites, last_name
from derivjax.check.fixes.watched import WatchedCode
from derivjax.check.problem.analytic import Answer
from derivjax.check.problem.problem import Claim
from derivjax.check.problem.space import Point
from derivjax.check.report import Fix


class Recheck(NamedTuple):
    """The code to edit, and how to run the engine again once it has been edited."""

    target: EditTarget
    claim_passes: Callable[[Claim], bool]  # one claim, at fresh points
    points_that_agree: Callable[[], int]  # in the whole check; 0 unless it passes


class ConfirmedEdit(NamedTuple):
    fix: Fix
    slip: Slip
    factor: float | None  # hand / true for the part that it mends


class Confirmation:
    """`failing` is the point at which edits are screened, and `shown` the counterexample. `wrong` marks the entries
    that differ, for each table of the search."""

    def __init__(
        self,
        record: Record,
        code: WatchedCode,
        recheck: Recheck,
        points: int | None,
        failing: Point,
        shown: Point,
        wrong: np.ndarray,
    ) -> None:
        self._record, self._code, self._recheck, self._points = record, code, recheck, points
        self._failing, self._shown, self._wrong = failing, shown, wrong
        self._refuted: set[Hashable] = set()
        self.checks = 0  # how many edits have had whole new checks

    def mends(self, edit: Edit, point: Point) -> bool:
        """By the whole comparison, with the edit still under watch."""
        comparator, unknown = self._record.comparator, np.full(self._record.problem.kind.shape, np.nan)
        hand = lambda at: self._code.answer(edit.site, edit.formula, at) or Answer(unknown)
        old, new = comparator.claim(point), hand(point).claim
        has_failed = point is self._shown or any(point is result.point for result in self._record.failures)
        if np.array_equal(old, new, equal_nan=True):
            return not has_failed
        if not np.isfinite(new).all():  # at a zero or far out that would pass a new check, but it mends nothing
            return not (has_failed or np.isfinite(old).all())
        return not comparator.with_hand(hand).compare_at(point).fails

    @cached_property
    def _witnesses(self) -> list[Point]:
        """Points that failed, points that agreed, and some that put every entry where a wrong one was. A new check
        meets each threshold in only a few entries, and an edit may have moved the mistake to others."""
        record, point = self._record, self._failing
        agreed = [r.point for r in record.results if isinstance(r, Compared) and not r.fails]
        points = [point, self._shown, record.results[0].point, *agreed[:: 1 + len(agreed) // 4]]
        if record.problem.is_large or self._points:
            return points[:3]
        sizes = [abs(point.x).max()]
        if self._wrong.any() and record.problem.kind.columns:
            sizes = abs(point.x[np.nonzero(self._wrong)[-1][:1]])
        mirrored = [-point.x, *(np.full_like(point.x, sign * sizes[0]) for sign in (1, -1))]
        drawn = (record.sampler.inside(record.sampler.near(1e-6, x), "far", narrow=point.narrow) for x in mirrored)
        return [*points, *(r.point for r in record.failures[::4]), *filter(None, drawn)]

    def _only_erases(self, edit: Edit) -> bool:
        """Whether it comes to multiplying by zero, as `g - g` does. Whoever wrote a gradient there meant one."""
        code, points = self._code, self._witnesses

        def claims(site: Site, formula: str) -> Iterator[np.ndarray | None]:
            answers = (code.answer(site, formula, point) for point in points)
            return (answer and answer.claim for answer in answers)

        edited = list(claims(edit.site, edit.formula))
        wrong = self._wrong.any(0)
        if wrong.any() and not any(claim is None or claim[wrong].any() for claim in edited):
            return True
        for site in dict.fromkeys([*_enclosing(edit.site, code.sites), *filter(self._is_returned, code.editable)]):
            if site.seen and site.seen.kind == "b":
                zero = f"{site.ref} & False"
            else:
                zero = f"{site.ref} * 0"
            pairs = (pair for pair in zip(edited, claims(site, zero)) if pair[0] is not None)
            if site.seen and all(itertools.starmap(np.array_equal, pairs)):
                return True
        return False

    def _is_returned(self, site: Site) -> bool:
        if isinstance(site.parent, ast.Tuple):
            whole = self._code.sites.get(site.parent)
        else:
            whole = site
        return whole is not None and isinstance(whole.parent, ast.Return | ast.Lambda)

    def _holds_at_other_settings(self, edit: Edit, edited: Edited) -> bool:
        code, settings, claim = self._code, self._code.settings, self._record.problem.claim
        for moves in settings.rounds(at_ordinary_sizes=_writes_an_extreme_number(edit)):
            if code.changes_f_when_moved(edit.site, edited.applied, moves, self._failing):
                return False
            with settings.moved(moves) as arguments, edited.applied(), code.fresh_traces():
                if not self._recheck.claim_passes(dataclasses.replace(claim, arguments=arguments)):
                    return False
        return True

    def confirmed(self, edit: Edit, rewrite: Rewrite) -> ConfirmedEdit | None:
        code, old = self._code, self._witnesses
        if (edit.idea or edit) in self._refuted or not all(self.mends(edit, point) for point in old):
            return None
        if any(code.changes_f(edit.site, edit.formula, point) for point in old[:3]) or self._only_erases(edit):
            return None
        code.undo.restore()  # each trial has put back only what ordinary calls change
        self.checks += 1
        self._refuted.add(edit.idea or edit)
        with contextlib.suppress(Exception):
            edited = rewrite.compiled(code.definitions, code.bench.outer)
            if not self._holds_at_other_settings(edit, edited):
                return None
            with code.undo.afterwards(), edited.applied(), code.fresh_traces():
                agreeing = self._recheck.points_that_agree()
            if agreeing:
                target = self._recheck.target
                if target.has_rules:
                    written = self._rule_of(edit.site)
                else:
                    written = target.function
                function = edited.version_of(written)
                fix = Fix(rewrite.file.name, rewrite.line, rewrite.old, rewrite.new, agreeing, function)
                return ConfirmedEdit(fix, edit.slip, edit.factor and 1 / edit.factor)
        return None

    def _rule_of(self, site: Site) -> Any:
        """The function that the framework calls, and which leads to the site."""
        called = site.definition.called
        by_code = {id(definition.called.code): definition for definition in self._code.definitions}
        while called.caller and id(called.caller.code) in by_code:
            called = called.caller
        return by_code[id(called.code)].functions[-1]


def _writes_an_extreme_number(edit: Edit) -> bool:
    """Other edits are not tried at ordinary sizes, since a derivative may ignore a tiny tolerance on purpose."""
    numbers = {name: seen.number for name, seen in edit.site.names.values.items() if seen.kind == "f"}
    is_written = lambda name: re.search(rf"(?<![\w.]){re.escape(name)}(?!\w)", edit.formula)
    return any(is_extreme(number) and is_written(name) for name, number in numbers.items())


def _enclosing(site: Site, sites: Sites) -> Iterator[Site]:
    """The site and the expressions around it; but not a constant itself, for which zero may be the right value."""
    is_constant = isinstance(site.node, ast.Constant) or "_like" in last_name(getattr(site.node, "func", site.node))
    around = sites.get(site.parent) if is_constant else site
    while around:
        yield around
        around = sites.get(around.parent)
