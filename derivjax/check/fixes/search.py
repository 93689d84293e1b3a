"""The search: screen each edit where the truth is known, and state the likeliest that passes a whole new check."""

import ast
import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from derivjax.check.compare.results import Misshapen
from derivjax.check.compare.tables import Table
from derivjax.check.diagnose.failures import Failures, table_at
from derivjax.check.diagnose.hypothesis import Hint
from derivjax.check.engine.record import Record
from derivjax.check.fixes import edits, source
from derivjax.check.fixes.confirmation import Confirmation, Found, Recheck
from derivjax.check.fixes.edits import Edit, Edits
from derivjax.check.fixes.numbers import Written, ways_to_write
from derivjax.check.fixes.rewriting import Rewrite
from derivjax.check.fixes.sites import Site
from derivjax.check.fixes.subject import Subject
from derivjax.check.fixes.undoing import NoSearch
from derivjax.check.problem.analytic import Answer
from derivjax.check.problem.space import Point
from derivjax.check.state.origins import home_of

# The work allowed is counted and not timed, so that a seed gives the same answer on any machine. Its unit is one call
# of a function, in Python or C, and a hundred entries of an array count as one.
WORK = 12_000_000
_OVERHEAD, _DISPATCH = 1500, 300  # for each trial, and for each operand that goes through JAX or PyTorch
_SECONDS = 5.0  # in case the count misleads, as it does for time spent inside one call
_TRIALS_PER_POINT = 50  # if the user has limited the points
_MOST_CHECKS = 6  # edits that get whole new checks
_MOST_RANKED = 40  # edits that hold at a glance; any more are unlikelier than these
_SLACK = 10  # times the tolerance, since a table's was measured for the wrong formula, and perhaps at a glance
_NUDGE = 0.5


class Spent(Exception):
    """The search has used its budget."""


class Ambiguous(Exception):
    """The mistake is a factor that has two explanations, so any edit for it may be false."""


class Effect(NamedTuple):
    """What becomes of the claim as a site's value is scaled, for each unit of the multiplier."""

    scaling: np.ndarray | None
    is_focused: bool  # whether it leaves alone the arrays that are right


class Search:
    """`tables` are at points that fail. Where no table can show the mistake, as at a kink, they are at any others."""

    def __init__(
        self, record: Record, tables: list[Table], shown: Point, recheck: Recheck, hint: Hint, points: int | None
    ) -> None:
        self._record, self._points = record, [table.point for table in tables]
        claim, truth, tolerance = (np.array(a) for a in list(zip(*tables))[1:])
        self._known = known = np.isfinite(truth + tolerance)
        self._claim, self._truth, tolerance = claim[known], truth[known], tolerance[known]
        self._gap = gap = self._truth - self._claim
        self._wrong = ~(abs(gap) <= tolerance)
        slack = _SLACK * tolerance + 1e-10 * np.nan_to_num(abs(gap))
        self._slack = np.where(self._wrong, np.fmin(slack, np.fmax(tolerance, abs(gap) / 2)), slack)
        self._can_fit = self._wrong.any() and np.isfinite(gap).all()
        right = np.zeros(claim.shape, bool)
        for part in record.problem.kind.parts:
            block = (slice(None), *part.block)
            right[block] = not (abs(claim - truth)[block] > np.array([t.tolerance for t in tables])[block]).any()
        self._right = right[known]
        self._failing = self._points[0] if self._wrong.any() else record.failures[0].point
        others = (
            r.point for r in record.results if r.point.ordinary and not np.array_equal(r.point.x, self._failing.x)
        )
        other = next(others, None) or next(iter(record.sampler.ordinary(1)), self._failing)
        self._subject = Subject(record.sampler, home_of(recheck.target.function), self._failing, other)
        self._deadline = time.monotonic() + _SECONDS
        usual = self._subject.usual
        cost = (
            _OVERHEAD + self._subject.events + _DISPATCH * usual.dispatched + (usual.entries + 5 * claim[0].size) // 100
        )
        self._trials = min(WORK // cost, _TRIALS_PER_POINT * (points or WORK))
        self._hint = hint
        wrong = known.copy()
        wrong[known] = self._wrong
        self._confirmation = Confirmation(record, self._subject, recheck, points, self._failing, shown, wrong)
        self._written: dict[Any, list[Written]] = {}
        self._effects: dict[Site, Effect] = {}

    def _answer(self, site: Site, formula: str, point: Point) -> Answer | None:
        self._trials -= 1
        if self._trials < 0 or time.monotonic() > self._deadline:
            raise Spent
        return self._subject.answer(site, formula, point)

    def _try(self, site: Site, formula: str) -> np.ndarray | None:
        """The entries whose truth is known."""
        claims = []
        for point in self._points:
            if (answer := self._answer(site, formula, point)) is None:
                return None
            claims.append(answer.claim)
        found = np.array(claims)[self._known]
        return found if np.isfinite(found).all() else None

    def _agrees(self, claim: np.ndarray | None) -> bool:
        return claim is not None and bool((abs(claim - self._truth) <= self._slack).all())

    def _fit(self, effect: np.ndarray, gap: np.ndarray, *, roughly: bool = False) -> tuple[float, float] | None:
        """The multiple of an effect that closes a gap, and its error. `roughly`, most of the gap will do."""
        scale = self._slack + roughly * 1e-3 * (abs(gap) + abs(gap).max())
        a, b = effect / scale, gap / scale
        if not (largest := abs(a).max()) > 1:
            return None
        c = float((a / largest) @ b / ((a / largest) @ a))
        holds = (
            np.linalg.norm(b - c * a) < 0.6 * np.linalg.norm(b) if roughly else abs(b - c * a).max() <= max(1, abs(c))
        )
        return (c, max(1, abs(c)) * 2 / _SLACK / largest) if holds and c else None

    def _reaches(self, site: Site) -> bool:
        """Whether its value bears on the wrong entries and not on f. Its effect is noted."""
        each, scaling, moved = self._edits[site].each, None, np.zeros(len(self._claim), bool)
        if each(str) and self._subject.changes_f(site, each("{} * 1.5 + 0.25".format), self._failing):
            return False
        for change in (f"{{}} * {1 + _NUDGE}", "0.25 - {}") if self._can_fit and each(str) else ():
            claim = self._try(site, each(change.format))
            moved |= claim is None or abs(claim - self._claim) > 1e-3 * self._slack
            scaling = (claim - self._claim) / _NUDGE if claim is not None and "*" in change else scaling
            if moved[self._wrong].all():
                break
        is_focused = not moved.any() or (moved[self._wrong].mean() > 0.5 and not moved[self._right].any())
        self._effects[site] = Effect(scaling, is_focused)
        # A nudge need not tip a comparison, so a single number stays in any case.
        return not (self._can_fit and site.seen and site.seen.shape and each(str)) or bool(moved[self._wrong].any())

    def _ways(self, site: Site, value: float, error: float) -> list[Written]:
        if (key := (id(site.names), f"{value:.9g}")) not in self._written:
            self._written[key] = ways_to_write(value, error, site.names, self._subject.clues, self._subject.texts)
        return self._written[key]

    def _multiplier(self, site: Site) -> tuple[float, float, bool] | None:
        """With its error, and whether the claim is linear in the value, so that the secant method took one step."""
        if (slope := self._effects[site].scaling) is None:
            return None
        at, claim = 1.0, self._claim
        for step in range(8):
            if not (found := self._fit(slope, self._truth - claim, roughly=not self._fit(slope, self._truth - claim))):
                return None
            if (moved := self._try(site, self._edits[site].each(f"{{}} * {at + found[0]!r}".format))) is None:
                return None
            if self._agrees(moved):
                return at + found[0], found[1] * (_SLACK if step else 1), not step
            at, claim, slope = at + found[0], moved, (moved - claim) / found[0]
        return None

    def _scalings(self, site: Site) -> Iterator[Edit]:
        if not (found := self._multiplier(site)) or min(abs(found[0]), abs(found[0] + 1)) <= 4 * found[1]:
            return  # an operand to drop, or a sign
        (c, error, is_linear), number, ways = found, site.seen and site.seen.number, []
        if is_linear and self._subject.clues.is_ambiguous(c, max(error / abs(c), 1e-9)):
            raise Ambiguous(c)
        if not (site.seen and site.seen.kind == "i"):
            extra = 0.5 * (site.seen is None) + 0.7 * (not is_linear)
            ways += [(way, self._edits[site].each(way.times), way.cost + extra) for way in self._ways(site, c, error)]
        if number and not site.varies and "_like" not in site.text:  # in place of what is there
            for way in self._ways(site, c * number, error * abs(number)):
                is_idle = way.times() == "1" and isinstance(site.parent, ast.BinOp) and type(site.parent.op) is ast.Mult
                is_retyped = way.is_numeric and isinstance(site.node, ast.Constant) and not way.below
                cost = 0.7 + 0.1 * way.cost if is_retyped else max(way.cost, 0.9) + 0.1
                ways += [] if is_idle else [(way, way.times(), cost)]  # a factor of 1 is better dropped
        for way, formula, cost in ways:
            yield Edit(site, formula, edits.FACTOR, cost, factor=c if is_linear else None, idea=way.idea)

    def _holding(self, edit: Edit, *, scales: bool) -> Iterator[Edit]:
        """The edit, if it agrees at a glance; or what does when it `scales` by some constant."""
        site, claim = edit.site, self._try(edit.site, edit.formula)
        if self._agrees(claim):
            # A new term or factor may lack a coefficient that is 1 only here, as 2 / len(y) is with two rows.
            if not (scales and self._subject.clues.is_ambiguous(1.0)):
                yield edit
        elif claim is not None and scales and self._can_fit:
            if edit.term:
                found = self._fit(claim - self._claim, self._gap)
            else:  # where the claim is linear in the value, this takes away what the old one gave
                old = self._effects[site].scaling
                found = None if old is None else self._fit(claim - self._claim + old, self._gap + old)
            for way in self._ways(site, *found) if found else ():
                if edit.term:
                    term = way._replace(is_negative=False).times("" if edit.term == "1" else edit.term)
                    formula = f"{site.ref} {'-' if way.is_negative else '+'} {term}"
                else:
                    formula = way.times(edits.bracketed(edit.formula))
                if self._agrees(self._try(site, formula)):
                    yield edit._replace(formula=formula, cost=edit.cost + way.cost, idea=way.idea)

    def _rounds(self) -> Iterator[Iterator[Edit]]:
        """The edits that agree at a glance, the smallest kinds first."""
        subject, reshapes = self._subject, isinstance(self._record.failures[-1], Misshapen)
        editable = sorted(subject.editable, key=lambda site: (site.number in subject.clues.sites, -site.turn))
        self._edits = {s: Edits(s, subject.sites, subject.clues, self._hint, reshapes=reshapes) for s in editable}
        sites, share = [], self._trials // 2
        for site in itertools.takewhile(lambda _: self._trials > share, editable):
            sites += [site] if self._reaches(site) else []

        def tried(chosen: list[Site], *kinds: Callable[[Edits], Iterator[Edit]]) -> Iterator[Edit]:
            for kind, site in itertools.product(kinds, chosen):
                for edit in kind(self._edits[site]):
                    yield from self._holding(edit, scales=kind not in (Edits.small, Edits.renamings))

        def scaled(chosen: list[Site]) -> Iterator[Edit]:
            for edit in itertools.chain.from_iterable(map(self._scalings, chosen if self._can_fit else ())):
                yield from self._holding(edit, scales=False)

        for is_focused in (True, False):
            chosen = [site for site in sites if self._effects[site].is_focused == is_focused]
            yield itertools.chain(scaled(chosen), tried(chosen, Edits.small))
            yield tried(chosen, Edits.hinted)
            yield tried(chosen, Edits.renamings)
            yield tried(chosen, Edits.factors, Edits.slopes)
            yield tried(chosen, Edits.terms)
            yield tried(chosen, Edits.other_slopes)
        yield tried(sorted(sites, key=lambda site: not self._effects[site].is_focused), Edits.far_fetched)

    def find(self) -> Found | None:
        with self._subject.undo.afterwards():
            return self._first_confirmed()

    def _first_confirmed(self) -> Found | None:
        for holding in self._rounds():
            found, is_spent = [], False
            try:
                found.extend(
                    edit for edit in holding if self._wrong.any() or self._confirmation.mends(edit, self._failing)
                )
            except Spent:
                is_spent = True
            except Ambiguous as ambiguous:
                why = f"a factor of {ambiguous.args[0]:.6g} may be that number, or may come from a size or a setting"
                raise NoSearch(why) from None
            found = sorted(found, key=lambda edit: edit.slip.cost + edit.cost)[:_MOST_RANKED]
            ranked = sorted(((edit, self._rewrite(edit)) for edit in found), key=_unlikeliness)
            for i, (edit, rewrite) in enumerate(ranked):
                if self._confirmation.checks == _MOST_CHECKS or (i and time.monotonic() > self._deadline):
                    return None
                if confirmed := self._confirmation.confirmed(edit, rewrite):
                    return confirmed
            if is_spent:
                break
        return None

    def _rewrite(self, edit: Edit) -> Rewrite:
        return Rewrite(
            self._subject.sites, edit.site, edit.statement or edit.formula, is_statement=bool(edit.statement)
        )


def _unlikeliness(pair: tuple[Edit, Rewrite]) -> tuple[float, int]:
    """Of two that are as likely, the shorter; then the one nearer the result."""
    edit, rewrite = pair
    typed = max(0, len(rewrite.new) - len(rewrite.old)) + 20 * rewrite.new.count("\n")
    return round(edit.slip.cost + edit.cost + 0.02 * typed, 6), -edit.site.turn


def _tables(record: Record, failures: Failures | None) -> list[Table]:
    """Enough of them that no constant fits by chance."""
    if failures and failures.wrong:
        tables = sorted(failures.wrong[:4], key=lambda t: (t.point.narrow, not t.point.ordinary, -(t.excess > 1).sum()))
        return tables[: 1 if (tables[0].excess > 1).sum() > 2 else 3]
    if failures:
        return [table for table in failures.tables if table.point.generic][:1]
    points = record.sampler.ordinary(2) if isinstance(record.failures[-1], Misshapen) else [record.failures[0].point]
    some = np.linspace(0, record.problem.kind.shape[1] - 1, 8).astype(int).tolist()
    return [table_at(point, record, some) for point in points[:1]]


def find_fix(
    record: Record, failures: Failures | None, shown: Point, recheck: Recheck, hint: Hint, points: int | None
) -> Found | None:
    """There are no `failures` to compare if the claim has the wrong shape or is not finite. `shown` is the
    counterexample. Raises `NoSearch`."""
    try:
        with source.SWAPPING:
            tables = _tables(record, failures)
            return Search(record, tables, shown, recheck, hint, points).find() if tables else None
    except NoSearch:
        raise
    except Exception:  # the user's code runs in ways that it never has; whatever comes of that, the report stands
        return None
