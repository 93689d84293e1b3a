"""The readings of one claim: the likeliest under which its shapes fit, and another under which it is true."""

import itertools
import re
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


class Misfit(NamedTuple):
    """The likeliest reading, where the shapes fit under none."""

    equation: Equation
    error: Mismatch


Outcome = Equation | Misfit | Unreadable


def _fitting(question: Question, search: Search, misfits: list[Misfit]) -> Iterator[Equation]:
    for choices in search:
        equation = Equation(question, choices)
        try:
            yield equation.resolve()
        except Mismatch as error:
            misfits.append(Misfit(equation, error.with_traceback(None)))
            if _trouble(misfits[-1]) not in question.scope.history.memory:
                search.vary(choices, equation.keys_to_vary(error))
        except Unreadable:
            if not search.departures:
                raise


def likeliest(
    question: Question, start: Picks | None = None, pinned: Collection[Hashable] = (), most: int = MAX_READINGS
) -> Outcome:
    misfits: list[Misfit] = []
    try:
        found = next(_fitting(question, Search(start, pinned, most), misfits), None)
    except Unreadable as reason:
        return reason.with_traceback(None)
    if not found and len(misfits) > _OTHER_READINGS and all(misfit.error.within for misfit in misfits):
        question.scope.history.memory[_trouble(misfits[0])] = True
    return found or misfits[0]


def _trouble(misfit: Misfit) -> Hashable:
    """What the claims share that stumble on the same definition. It is not searched through for each of them."""
    return misfit.equation.reading.scope.horizon, re.sub(r"n_\{\d+\}", "", str(misfit.error))


def as_read(question: Question, choices: Choices) -> Equation | None:
    """`question` under the same choices as another, if it has a meaning under them."""
    try:
        return Equation(question, Choices(choices.picks)).resolve()
    except (Mismatch, Unreadable):
        return None


def is_true(outcome: Outcome | None, seed: int) -> bool:
    try:
        return isinstance(outcome, Equation) and not is_empty(outcome) and bool(seems_true(outcome, seed))
    except Unreadable:
        return False


def _holds(equation: Equation, seed: int) -> bool:
    return is_true(equation, seed) and check_equation(equation, seed) is True


def true_reading(false: Equation, seed: int) -> Equation | None:
    """Another reading under which a false claim is true: one whose shapes fit as easily, or one of other notation."""
    first, cost = false.reading.choices, lambda equation: sum(equation.reading.choices.picks.values())
    horizon = {key: option for key, option in first.picks.items() if key == HORIZON or key not in first.forks}
    rivals = (
        itertools.islice(_fitting(false.question, Search(horizon, most=_OTHER_READINGS), []), 1, None)
        if cost(false) > sum(horizon.values())
        else ()
    )
    for equation in itertools.takewhile(lambda equation: cost(equation) <= cost(false), rivals):
        if _holds(equation, seed):
            return equation
    search = Search(first.picks, most=_OTHER_READINGS)
    for equation in _fitting(false.question, search, []):
        if search.departures and _holds(equation, seed):
            return equation
        choices = equation.reading.choices
        for weight in (Weight.EITHER, Weight.UNSURE)[: 1 + (not search.departures)]:
            keys = [key for key, fork in choices.forks.items() if fork.weight is weight]
            search.vary(choices, [key for key in keys if key != HORIZON or not horizon.get(HORIZON)])
    return None


def is_empty(equation: Equation) -> bool:
    """Whether a claim might hold only because it differentiates something by a symbol that it does not depend on."""
    reading = equation.reading
    if (has_zero(equation) and not reading.may_depend) or not (reading.idle_derivatives or reading.has_constants):
        return False
    return bool(reading.idle_derivatives) or not any(
        abs(found.left).max(initial=0) for _, found in glances(equation, 0)
    )


def has_zero(equation: Equation) -> bool:
    return any(map(is_zero, equation.reading.sides))
