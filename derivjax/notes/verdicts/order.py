"""Whether a verdict rests on the guessed shape of a capital letter. Numbers commute, where matrices do not."""

import itertools
from collections.abc import Hashable, Iterator
from dataclasses import replace

from derivjax.notes.meaning.choices import Choices
from derivjax.notes.meaning.slopes import variable_of
from derivjax.notes.pages.conditions import Structure
from derivjax.notes.pages.names import integer, is_bold, is_capital, letter_of, symbol_of
from derivjax.notes.pages.survey import is_transposed
from derivjax.notes.text.syntax import Node, listed, script, walk
from derivjax.notes.verdicts.equation import Equation, is_about_symbol
from derivjax.notes.verdicts.readings import as_read, is_true, likeliest
from derivjax.notes.verdicts.trial import seems_true

_MOST_GROUPS, _READINGS = 7, 8
_ENTRY_LETTERS = set("ijklmn")


def guessed_numbers(equation: Equation) -> dict[Hashable, str]:
    """The undeclared capitals that are read as numbers and could be matrices, by the key of that choice."""
    written = listed(*equation.reading.sides, *equation.reading.bodies.values())
    entries = {
        letter_of(symbol.stem) for symbol in filter(None, map(symbol_of, walk(written))) if _is_entry(symbol.items)
    }
    guessed = {letter_of(variable.name) for variable in equation.guesses()} - entries
    found = {}
    for key in filter(is_about_symbol, equation.choices.forks):
        is_number = equation.choices.option(key) == 0 and 2 in equation.choices.forks[key].options
        if is_number and is_capital(key[1]) and letter_of(key[1]) in guessed:
            found[key] = key[1]
    return found


def _is_entry(subscripts: tuple[Node, ...]) -> bool:
    return len(subscripts) == 2 and all(item.text in _ENTRY_LETTERS or integer(item) is not None for item in subscripts)


def needs_to_commute(true: Equation, seed: int) -> list[str]:
    """The guessed numbers, if the claim also makes sense for matrices, and is then true only of diagonal ones."""
    numbers = guessed_numbers(true)
    if not any(_looks_like_matrix(true, key, name) for key, name in numbers.items()):
        return []
    for group in itertools.islice(_groups(list(numbers)), _MOST_GROUPS):
        matrices = {key: true.choices.forks[key].options.index(2) for key in group}
        general = likeliest(true.question, {**true.choices.picks, **matrices}, matrices, _READINGS)
        if not isinstance(general, Equation):
            continue
        letters = {letter_of(variable.name) for variable in general.guesses() if is_capital(variable.name)}
        structures = (*true.question.structures, *(Structure(letter, "diagonal") for letter in letters))
        diagonal = as_read(replace(true.question, structures=structures), general.choices)
        is_order = seems_true(general, seed) is False and is_true(diagonal, seed)
        return sorted({numbers[key] for key in group}) if is_order else []
    return []


def true_of_a_vector(false: Equation, seed: int) -> str | None:
    """An undeclared capital that is read as a matrix, if the claim is true with a vector in its place."""
    for key in filter(is_about_symbol, false.choices.forks):
        if false.choices.option(key) != 2 or letter_of(key[1]) in differentiated_by(false):
            continue
        as_vector = Choices({**false.choices.picks, key: false.choices.forks[key].options.index(1)})
        if is_true(as_read(false.question, as_vector), seed):
            return key[1]
    return None


def differentiated_by(equation: Equation) -> set[str]:
    targets = (variable_of(term.args[1]) for term in equation.terms if term.op == "derivative")
    return {letter_of(target.data.name) for target in targets if target.op == "variable"}


def _groups(keys: list[Hashable]) -> Iterator[tuple[Hashable, ...]]:
    """The largest first."""
    for count in range(len(keys), 0, -1):
        yield from itertools.combinations(keys, count)


def _looks_like_matrix(equation: Equation, key: Hashable, name: str) -> bool:
    """It was one at first, or is bold, transposed or inverted."""
    if equation.choices.forks[key].options[0] == 2 or is_bold(name):
        return True
    for part in walk(listed(*equation.reading.sides)):
        symbol, above = symbol_of(part), script(part, "sup")
        if (
            symbol
            and above
            and letter_of(symbol.stem) == letter_of(name)
            and (is_transposed(part) or integer(above) == -1)
        ):
            return True
    return False
