"""The readings of one claim: the likeliest under which its shapes fit, and another under which it is true."""

import itertools
from collections.abc import Collection, Hashable, Iterator, Mapping
from typing import NamedTuple

from derivjax.notes.errors import Unreadable
from derivjax.notes.meaning.choices import MAX_READINGS, Choices, Search, Weight
from derivjax.notes.meaning.sizes import Mismatch
from derivjax.notes.pages.names import is_zero
from derivjax.notes.verdicts.equation import HORIZON, Equation, Question
from derivjax.notes.verdicts.trial import check_equation, glances, seems_true

Picks = Mapping[Hashable, int]
_OTHER_READINGS = 20
_OTHER_BOUNDS = 1  # a loose bound seems true under most readings, and each costs a search for its weak point


class Misfit(NamedTuple):
    """The likeliest reading, where the shapes fit under none."""

    equation: Equation
    error: Mismatch

    @property
    def key(self) -> Hashable:
        """What the claims share that stumble on the same definition. It is not searched through for each of them."""
        return self.equation.reading.scope.horizon, self.error.within, self.error.template


Outcome = Equation | Misfit | Unreadable


def fitting(question: Question, search: Search, misfits: list[Misfit]) -> Iterator[Equation]:
    """The readings under which the shapes fit. The others are added to `misfits`."""
    for choices in search:
        equation = Equation(question, choices)
        try:
            yield equation.resolve()
        except Mismatch as error:
            misfits.append(Misfit(equation, error.with_traceback(None)))
            if misfits[-1].key not in question.scope.history.memory:
                search.vary(choices, equation.keys_to_vary(error))
        except Unreadable:
            if not search.departures:
                raise


def likeliest(
    question: Question, start: Picks | None = None, pinned: Collection[Hashable] = (), most: int = MAX_READINGS
) -> Outcome:
    misfits: list[Misfit] = []
    try:
        found = next(fitting(question, Search(start, pinned, most), misfits), None)
    except Unreadable as reason:
        return reason.with_traceback(None)
    if not found and len(misfits) > _OTHER_READINGS and all(misfit.error.within for misfit in misfits):
        question.scope.history.memory[misfits[0].key] = True
    return found or misfits[0]


def as_read(question: Question, choices: Choices) -> Equation | None:
    """`question` under the same choices as another, if it has a meaning under them."""
    try:
        return Equation(question, Choices(choices.picks)).resolve()
    except (Mismatch, Unreadable):
        return None


def is_true(outcome: Outcome | None, seed: int) -> bool:
    """At a glance."""
    try:
        return isinstance(outcome, Equation) and not is_empty(outcome) and bool(seems_true(outcome, seed))
    except Unreadable:
        return False


def holds(equation: Equation, seed: int) -> bool:
    """By the checker's verdict."""
    return is_true(equation, seed) and check_equation(equation, seed) is True


def true_reading(false: Equation, seed: int) -> Equation | None:
    """Another reading under which a false claim is true."""
    readings = itertools.chain(_of_other_shapes(false), _of_other_notation(false))
    likely = (equation for equation in readings if is_true(equation, seed))
    if false.is_inequality:
        specified = (equation for equation in likely if all(term.op != "arbitrary" for term in equation.terms))
        likely = itertools.islice(specified, _OTHER_BOUNDS)
    return next((equation for equation in likely if holds(equation, seed)), None)


def _of_other_shapes(false: Equation) -> Iterator[Equation]:
    """If the first guess at the shapes did not fit: the other readings that fit as easily as this one."""
    choices, departures = false.choices, lambda equation: sum(equation.choices.picks.values())
    kept = {key: option for key, option in choices.picks.items() if key == HORIZON or key not in choices.forks}
    if departures(false) > sum(kept.values()):
        others = itertools.islice(fitting(false.question, Search(kept, most=_OTHER_READINGS), []), 1, None)
        yield from itertools.takewhile(lambda equation: departures(equation) <= departures(false), others)


def _of_other_notation(false: Equation) -> Iterator[Equation]:
    """An option that could hide a slip is tried only as the first departure."""
    search = Search(false.choices.picks, [HORIZON] if false.choices.picks.get(HORIZON) else [], _OTHER_READINGS)
    for equation in fitting(false.question, search, []):
        weights = [Weight.ANY, Weight.EITHER]
        if search.departures:
            yield equation
        else:
            weights.append(Weight.UNSURE)
        for weight in weights:
            search.vary(
                equation.choices, [key for key, fork in equation.choices.forks.items() if fork.weight is weight]
            )


def is_empty(equation: Equation) -> bool:
    """Whether a claim might hold only because it differentiates something by a symbol that it does not depend on."""
    reading = equation.reading
    if has_zero(equation) and not reading.may_depend:
        return False
    if reading.idle_derivatives:
        return True
    return reading.has_constants and not any(glance.left.any() for _, glance in glances(equation, 0))


def has_zero(equation: Equation) -> bool:
    return any(map(is_zero, equation.reading.sides))
