"""Directives that might let a claim be checked. None is shown to the author before advice.py has tried it."""

import contextlib
import re
from collections.abc import Iterable, Iterator

from derivjax.notes.errors import Trouble, Unreadable
from derivjax.notes.meaning.choices import Search, Weight
from derivjax.notes.meaning.graph import Variable
from derivjax.notes.pages.names import letter_of, symbol_of
from derivjax.notes.pages.roles import has_derivative
from derivjax.notes.text.syntax import Node, listed, names_in, number, parts, product, unwrapped, walk
from derivjax.notes.verdicts import explain
from derivjax.notes.verdicts.equation import HORIZON, Equation, is_about_symbol
from derivjax.notes.verdicts.readings import Misfit, fitting, is_true
from derivjax.notes.verdicts.verdict import Verdict, unchecked

_READINGS = 24  # in the search for shapes under which a claim is true
_MOST_SUBSTITUTIONS = 3  # in one step
_VARIANCES = (r"\sigma^2", "s^2")
_ATOMS = ("call", "moment")


def for_unreadable(reason: Unreadable) -> list[str]:
    """An unknown command may be a name, or only a style."""
    if reason.cause.trouble is not Trouble.UNKNOWN_COMMAND:
        return []
    command = reason.cause.subject
    bodies = [rf"{{\mathrm{{{command[1:]}}}}}", "[1]{#1}", "{}"]
    return [rf"\newcommand{{{command}}}{body}" for body in bodies]


def on_rival(false: Equation, true: Equation, *details: str) -> Verdict:
    """For a claim that is true under a reading which its section does not bear out."""
    taken = false.choices.taken()
    changed = {
        key: true.choices.forks[key] for key, option in true.choices.taken().items() if option != taken.get(key, 0)
    }
    questions = " and ".join(dict.fromkeys(fork.question for fork in changed.values() if fork.question))
    if any(fork.weight is Weight.UNSURE for fork in changed.values()):
        reason = "it is true or false"
    else:
        reason = "it is true only under another reading than its section has"
    verdict = unchecked(Trouble.AMBIGUOUS, f"{reason}, depending on {questions}" if questions else reason, *details)
    return verdict.suggesting(*_declarations(true, false)) if any(map(is_about_symbol, changed)) else verdict


def for_misfit(misfit: Misfit, seed: int) -> list[str]:
    """Declarations under which the claim is true, from a search through the shapes of all its undeclared symbols."""
    search = Search(misfit.equation.choices.picks, [HORIZON], _READINGS)
    symbols = [key for key in misfit.equation.choices.forks if is_about_symbol(key)]
    matrices = [key for key in symbols if misfit.equation.choices.forks[key].options[0] == 2]
    search.start_from({key: _number_option(misfit.equation, key) for key in matrices})
    with contextlib.suppress(Unreadable):
        for equation in fitting(misfit.equation.question, search, []):
            if is_true(equation, seed):
                return _declarations(equation, misfit.equation)
            search.vary(equation.choices, [key for key in equation.choices.forks if is_about_symbol(key)])
    return []


def _number_option(equation: Equation, key: object) -> int:
    return equation.choices.forks[key].options.index(0)


def _declarations(true: Equation, false: Equation) -> list[str]:
    """One directive for the guessed symbols whose number of axes differs between the two readings."""
    before = {(variable.name, len(variable.shape)) for variable in false.guesses()}
    changed = [variable for variable in true.guesses() if (variable.name, len(variable.shape)) not in before]
    return [_declaration(true, changed)] if changed else []


def _declaration(equation: Equation, variables: Iterable[Variable]) -> str:
    """A size that has no name yet is named after the first symbol that has it."""
    lines, names = [], {}
    for variable in variables:
        letter = re.sub(r"\W|math[a-z]+", "", letter_of(variable.name))
        for axis, dim in enumerate(map(equation.graph.sizes.find, variable.shape[len(variable.letters) :])):
            if dim.is_open:
                names.setdefault(dim.name, rf"{'mnk'[axis % 3]}_{{\mathrm{{{letter}}}}}")
        lines.append(explain.declaration(equation, variable, names))
    return ", ".join(dict.fromkeys(lines))


def statistics(equation: Equation) -> list[str]:
    """The free c of `x_i - c` is often the mean, and a free s^2 beside it the variance. Often only the text says so."""
    parts_in_use = list(walk(listed(*equation.reading.sides, *equation.reading.bodies.values())))
    numbers = {variable.name for variable in equation.named_variables() if not variable.shape}
    centred = next((part for part in parts_in_use if _is_centred(part, numbers)), None)
    if centred is None:
        return []
    member, (centre,) = centred.args[0], centred.args[1].args
    symbol = symbol_of(member)
    assert symbol
    (index,) = symbol.scripts
    count = equation.reading.scope.survey.usual_bound.get(index.text, rf"\sum_{index} 1")
    mean = rf"{centre} := \frac{{1}}{{{count}}} \sum_{index} {member}"
    spread = next((part for part in parts_in_use if str(part) in _VARIANCES and part.args[0].text in numbers), None)
    if spread is None:
        return [mean]
    return [rf"{mean}, \quad {spread} := \frac{{1}}{{{count}}} \sum_{index} ({centred})^2", mean]


def _is_centred(part: Node, numbers: set[str]) -> bool:
    if part.kind != "sum" or len(part.args) != 2 or part.args[1].kind != "minus":
        return False
    member = symbol_of(part.args[0])
    is_member = member and not member.rest and [item.kind for item in member.scripts] == ["name"]
    return bool(is_member) and part.args[1].args[0].text in numbers


def substitutions(equation: Equation) -> list[str]:
    """A step often puts one thing for another, for a reason that only the text gives. This says which it was."""
    if len(equation.reading.sides) != 2 or equation.question.relation != "=":
        return []
    pairs = list(dict.fromkeys(_differences(*equation.reading.sides)))
    is_whole_claim = pairs == [tuple(map(unwrapped, equation.reading.sides))]
    if is_whole_claim or len(pairs) > _MOST_SUBSTITUTIONS or not all(_may_be_known(*pair) for pair in pairs):
        return []
    oriented = [(left, right) if _is_atom(left) else (right, left) for left, right in pairs]
    given = "given " + r", \quad ".join(f"{old} = {new}" for old, new in oriented)
    definitions = [_as_definition(equation, *pair) for pair in pairs]
    return [r", \quad ".join(filter(None, definitions)), given] if all(definitions) else [given]


def _may_be_known(left: Node, right: Node) -> bool:
    """Whether the text might say that these are equal. Two spellings of one symbol are likelier a slip."""
    symbols = symbol_of(left), symbol_of(right)
    if has_derivative(listed(left, right)):  # that is what is to be checked
        return False
    if symbols[0] and symbols[1] and letter_of(symbols[0].stem) == letter_of(symbols[1].stem):
        return False
    return (_is_atom(left) and left not in walk(right)) or (_is_atom(right) and right not in walk(left))


def _is_atom(node: Node) -> bool:
    symbol = symbol_of(node)
    is_variable = symbol is not None and not symbol.rest and letter_of(symbol.stem) != "I"
    return node.kind in _ATOMS or is_variable


def _as_definition(equation: Equation, left: Node, right: Node) -> str | None:
    for head, body in ((right, left), (left, right)):
        symbol = symbol_of(head.args[0] if head.kind == "call" else head)
        if symbol is None or symbol.rest:
            continue
        letter = letter_of(symbol.stem)
        is_new = letter not in names_in(body) and not any(equation.reading.scope.defined_with(letter))
        if is_new and body.kind != "number" and not symbol_of(body):
            return f"{head} := {body}"
    return None


def _differences(left: Node, right: Node) -> Iterator[tuple[Node, Node]]:
    """The smallest parts in which two formulas differ."""
    left, right = unwrapped(left), unwrapped(right)
    if left == right:
        return
    for kind in ("sum", "product"):
        if kind in (left.kind, right.kind):
            yield from _different_members(kind, parts(left, kind), parts(right, kind))
            return
    if _are_alike(left, right):
        for pair in zip(left.args, right.args):
            yield from _differences(*pair)
    else:
        yield left, right


def _are_alike(left: Node, right: Node) -> bool:
    """Whether they apply the same operation, to arguments that may differ."""
    if (left.kind, left.text, len(left.args)) != (right.kind, right.text, len(right.args)) or not left.args:
        return False
    if left.kind in ("apply", "reduce", "moment"):
        return left.args[0] == right.args[0] and left.args[2:] == right.args[2:]
    if left.kind in ("scripted", "derivative"):
        return left.args[1:] == right.args[1:]
    return left.kind != "call"


def _different_members(kind: str, left: Iterable[Node], right: Iterable[Node]) -> Iterator[tuple[Node, Node]]:
    left, right = ([member for member in side if member.kind != "times"] for side in (left, right))
    only_left = [member for member in left if member not in right]
    only_right = [member for member in right if member not in left]
    if len(only_left) == len(only_right):
        for pair in zip(only_left, only_right):
            yield from _differences(*pair)
    else:
        yield _joined(kind, only_left), _joined(kind, only_right)


def _joined(kind: str, members: list[Node]) -> Node:
    if not members:
        return number(0 if kind == "sum" else 1)
    return Node("sum", "", tuple(members)) if kind == "sum" and members[1:] else product(*members)
