"""Trying the readings of a claim in turn, from the likeliest."""

import itertools
from collections.abc import Collection, Hashable, Iterator
from typing import NamedTuple

from derivjax.notes.errors import Unreadable
from derivjax.notes.meaning.choices import Choices, Fork, Search, Weight
from derivjax.notes.meaning.sizes import Mismatch
from derivjax.notes.verdicts.equation import Equation, Question
from derivjax.notes.verdicts.trial import holds

_OTHER_READINGS = 12


class Misfit(NamedTuple):
    """The likeliest reading, where the shapes fit under none."""

    equation: Equation
    error: Mismatch


def _fitting(question: Question, search: Search, misfits: list[Misfit]) -> Iterator[Equation]:
    for choices in search:
        equation = Equation(question, choices)
        try:
            yield equation.resolve()
        except Mismatch as error:
            misfits.append(Misfit(equation, error))
            search.vary(choices, equation.keys_to_vary(error))
        except Unreadable:
            if not choices.picks:
                raise


def likeliest(question: Question) -> Equation | Misfit:
    misfits: list[Misfit] = []
    return next(_fitting(question, Search(), misfits), None) or misfits[0]


def _rivals(first: Equation) -> Iterator[Equation]:
    """The other readings that fit and are as likely as the first."""
    cost = lambda equation: sum(equation.reading.choices.picks.values())
    others = itertools.islice(_fitting(first.question, Search(), []), 1, _OTHER_READINGS) if cost(first) else ()
    return itertools.takewhile(lambda equation: cost(equation) <= cost(first), others)


def as_read(question: Question, choices: Choices) -> Equation | None:
    """`question` under the same choices as another, if it has a meaning under them."""
    try:
        return Equation(question, Choices(choices.picks)).resolve()
    except (Mismatch, Unreadable):
        return None


def true_reading(false: Equation, seed: int, settled: Collection[Hashable]) -> tuple[Equation, list[Fork]] | None:
    """Another reading under which a false claim is true, with the forks at which it is not sure to be the one meant.

    The forks with `settled` keys keep their options.
    """
    search, first = Search(), false.reading.choices
    keeps_settled = lambda choices: all(choices.picks.get(key) == first.picks.get(key) for key in settled)
    for equation in _rivals(false):
        if keeps_settled(equation.reading.choices) and not is_empty(equation) and holds(equation, seed):
            return equation, []
    open_keys = lambda choices: [
        key for key, fork in choices.forks.items() if fork.weight is not Weight.FIRST and key not in settled
    ]
    search.vary(first, sorted(open_keys(first), key=lambda key: first.forks[key].weight is Weight.UNSURE))
    for equation in itertools.islice(_fitting(false.question, search, []), _OTHER_READINGS):
        choices = equation.reading.choices
        if keeps_settled(choices) and not is_empty(equation) and holds(equation, seed):
            changed = [key for key in choices.forks if choices.picks.get(key, 0) != first.picks.get(key, 0)]
            return equation, [choices.forks[key] for key in changed if choices.forks[key].weight is not Weight.EITHER]
        search.vary(choices, [key for key in open_keys(choices) if choices.forks[key].weight is Weight.EITHER])
    return None


def is_empty(equation: Equation) -> bool:
    """Whether a claim might hold only because it differentiates something by a symbol that it does not depend on."""
    has_zero = any(side.text in ("0", r"\mathbf{0}") for side in equation.reading.sides)
    return bool(equation.reading.idle_derivatives) and not has_zero
