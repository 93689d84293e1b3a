"""The search: screen each edit where the truth is known, and state the likeliest that passes a whole new check."""

import itertools
import time
from collections.abc import Iterator, Sequence

import numpy as np

from derivjax.check import clock
from derivjax.check.compare.results import Misshapen
from derivjax.check.compare.tables import Table
from derivjax.check.diagnose.failures import Failures, table_at
from derivjax.check.diagnose.hypothesis import Hint
from derivjax.check.engine.record import Record
from derivjax.check.fixes import catalogue, source
from derivjax.check.fixes.confirmation import Confirmation, ConfirmedEdit, Recheck
from derivjax.check.fixes.edits import Edit
from derivjax.check.fixes.rewriting import Rewrite
from derivjax.check.fixes.screening import Ambiguous, Screen, Spent
from derivjax.check.fixes.target import Target
from derivjax.check.fixes.undoing import NoSearch
from derivjax.check.fixes.watched import WatchedCode
from derivjax.check.fixes.writer import Writer
from derivjax.check.problem.space import Point
from derivjax.check.state.origins import home_of

# The work allowed is counted and not timed, so that a seed gives the same answer on any machine. Its unit is one call
# of a function, in Python or C, and a hundred entries of an array count as one.
WORK = 12_000_000
_OVERHEAD, _DISPATCH = 1500, 300  # for each trial, and for each operand that goes through JAX or PyTorch
_SECONDS = 5.0  # in case the count misleads, as it does for time spent inside one call
_TRIALS_PER_POINT = 50  # if the user has limited the points
_MOST_CHECKS = 6  # edits that get whole new checks
_MOST_RANKED = 40  # edits that pass the screen; any more are unlikelier than these
_OUT_OF_TIME = "the search ran out of time"


def find_fix(
    record: Record, failures: Failures | None, shown: Point, recheck: Recheck, hint: Hint, points: int | None
) -> ConfirmedEdit | None:
    """There are no `failures` to compare if the claim has the wrong shape or is not finite. `shown` is the
    counterexample. Raises `NoSearch`."""
    if clock.is_late():
        raise NoSearch(_OUT_OF_TIME)
    try:
        with source.SWAPPING:
            tables = _tables(record, failures)
            if tables:
                return EditSearch(record, tables, shown, recheck, hint, points).find()
            return None
    except NoSearch:
        raise
    except Exception:  # the user's code runs in ways that it never has; whatever comes of that, the report stands
        return None


def _tables(record: Record, failures: Failures | None) -> list[Table]:
    """Enough of them that no constant fits by chance."""
    if failures and failures.wrong:
        wrong_entries = lambda table: (table.excess > 1).sum()
        tables = sorted(failures.wrong[:4], key=lambda t: (t.point.narrow, not t.point.ordinary, -wrong_entries(t)))
        if wrong_entries(tables[0]) > 2:
            return tables[:1]
        return tables[:3]
    if failures:
        return [table for table in failures.tables if table.point.generic][:1]
    if isinstance(record.failures[-1], Misshapen):
        points = record.sampler.ordinary(2)
    else:
        points = [record.failures[0].point]
    some_columns = np.linspace(0, record.problem.kind.shape[1] - 1, 8).astype(int).tolist()
    return [table_at(point, record, some_columns) for point in points[:1]]


class EditSearch:
    """`tables` are at points that fail. Where no table can show the mistake, as at a kink, they are at any others."""

    def __init__(
        self, record: Record, tables: list[Table], shown: Point, recheck: Recheck, hint: Hint, points: int | None
    ) -> None:
        self._record, self._hint = record, hint
        self._target = target = Target(tables, record.problem.kind.parts)
        if target.wrong.any():
            self._failing = target.points[0]
        else:
            self._failing = record.failures[0].point
        home = home_of(recheck.target.function)
        self._code = code = WatchedCode(record.sampler, home, self._failing, _other_point(record, self._failing))
        self._deadline = time.monotonic() + _SECONDS
        self._screen = Screen(code, target, _trials_allowed(code, tables[0].claim.size, points), self._deadline)
        self._confirmation = Confirmation(record, code, recheck, points, self._failing, shown, target.wrong_in_tables)

    def find(self) -> ConfirmedEdit | None:
        with self._code.undo.afterwards():
            try:
                return self._first_confirmed()
            except Spent:
                if time.monotonic() > self._deadline:
                    raise NoSearch(_OUT_OF_TIME) from None
                return None
            except Ambiguous as ambiguous:
                why = f"a factor of {ambiguous.args[0]:.6g} may be that number, or may come from a size or a setting"
                raise NoSearch(why) from None

    def _first_confirmed(self) -> ConfirmedEdit | None:
        for candidates in self._rounds():
            screened: list[Edit] = []
            try:
                screened.extend(filter(self._may_mend, candidates))
            except Spent:
                confirmed = self._likeliest_confirmed(screened)
                if confirmed is None:
                    raise
                return confirmed
            confirmed = self._likeliest_confirmed(screened)
            if confirmed:
                return confirmed
        return None

    def _may_mend(self, edit: Edit) -> bool:
        """Where the target does not show the mistake, to meet it is not enough."""
        return bool(self._target.wrong.any()) or self._confirmation.mends(edit, self._failing)

    def _likeliest_confirmed(self, screened: list[Edit]) -> ConfirmedEdit | None:
        cheapest = sorted(screened, key=lambda edit: edit.slip.cost + edit.cost)[:_MOST_RANKED]
        ranked = sorted(((edit, Rewrite(self._code.sites, edit)) for edit in cheapest), key=_unlikeliness)
        for number, (edit, rewrite) in enumerate(ranked):
            if self._confirmation.checks == _MOST_CHECKS or (number and time.monotonic() > self._deadline):
                raise Spent
            confirmed = self._confirmation.confirmed(edit, rewrite)
            if confirmed:
                return confirmed
        return None

    def _rounds(self) -> Iterator[Iterator[Edit]]:
        """The edits that meet the target. Sites that leave the right arrays alone come first."""
        writers = self._sites_that_matter()
        focused = [at for at in writers if self._screen.effects[at.site].is_focused]
        others = [at for at in writers if not self._screen.effects[at.site].is_focused]
        for chosen in (focused, others):
            constant_factors = itertools.chain.from_iterable(map(self._screen.constant_factors, chosen))
            yield itertools.chain(constant_factors, self._holding(catalogue.FIRST_ROUND, chosen))
            for kinds in catalogue.LATER_ROUNDS:
                yield self._holding(kinds, chosen)
        yield self._holding(catalogue.LAST_ROUND, focused + others)

    def _sites_that_matter(self) -> list[Writer]:
        """The latest first. To find them may take half of the trials."""
        code, reserve, found = self._code, self._screen.trials_left // 2, []
        may_reshape = isinstance(self._record.failures[-1], Misshapen)
        for site in sorted(code.editable, key=lambda site: (site.number in code.clues.sites, -site.turn)):
            if self._screen.trials_left <= reserve:
                break
            at = Writer(site, code.sites, code.clues, self._hint, may_reshape=may_reshape)
            if self._screen.reaches(at, self._failing):
                found.append(at)
        return found

    def _holding(self, kinds: Sequence[catalogue.Kind], writers: list[Writer]) -> Iterator[Edit]:
        for kind, at in itertools.product(kinds, writers):
            for edit in kind.candidates(at):
                yield from self._screen.holding(edit, takes_a_coefficient=kind.takes_a_coefficient)


def _other_point(record: Record, point: Point) -> Point:
    for result in record.results:
        if result.point.ordinary and not np.array_equal(result.point.x, point.x):
            return result.point
    return next(iter(record.sampler.ordinary(1)), point)


def _trials_allowed(code: WatchedCode, claim_size: int, points: int | None) -> int:
    entries = code.usual.entries + 5 * claim_size
    trials = WORK // (_OVERHEAD + code.events + _DISPATCH * code.usual.dispatched + entries // 100)
    if points is None:
        return trials
    return min(trials, _TRIALS_PER_POINT * points)


def _unlikeliness(pair: tuple[Edit, Rewrite]) -> tuple[float, int]:
    """Of two that are as likely, the shorter; then the one nearer the result."""
    edit, rewrite = pair
    typed = max(0, len(rewrite.new) - len(rewrite.old)) + 20 * rewrite.new.count("\n")
    return round(edit.slip.cost + edit.cost + 0.02 * typed, 6), -edit.site.turn
