r"""How a page writes its probabilities: which letters are distributions, and of which variables.

One letter serves for many functions, and the names of its arguments say which: p(x), p(z) and p(z \mid x) all differ.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from derivjax.notes.pages.names import integer, letter_of, symbol_of
from derivjax.notes.text.syntax import (
    Node,
    base_of,
    names_in,
    number,
    parts,
    plain,
    script,
    substitute,
    unwrapped,
    walk,
)
from derivjax.notes.text.vocabulary import DIVERGENCE, EXPECTATIONS

LETTERS = {"p", "q", "P", "Q", r"\pi", r"\mathbb{P}"}
NORMALS = (r"\mathcal{N}", "N", r"\mathrm{Normal}")
ENTROPIES = ("H", r"\mathcal{H}", r"\mathbb{H}")
_COUNTERS = {"i", "j", "k", "l", "c"}


class Call(NamedTuple):
    head: Node
    arguments: Node

    @property
    def letter(self) -> str:
        return letter_of(base_of(self.head).text)

    @property
    def events(self) -> tuple[Node, ...]:
        """The arguments before a bar or a semicolon."""
        items = parts(self.arguments, "list")
        marks = self.arguments.text.split() if self.arguments.kind == "list" else []
        count = next((place + 1 for place, mark in enumerate(marks) if mark != ","), len(items))
        return items[:count]

    @property
    def conditions(self) -> tuple[Node, ...]:
        return parts(self.arguments, "list")[len(self.events) :]


class Signature(NamedTuple):
    """The variables of a call. An argument that is a formula, as in p(2x), has an empty name."""

    events: tuple[str, ...]
    conditions: frozenset[str]  # those that are random; a parameter may be left out

    def matches(self, other: "Signature") -> bool:
        same_events = all(a == b or not (a and b) for a, b in zip(self.events, other.events))
        return same_events and len(self.events) == len(other.events) and self.conditions == other.conditions


class Chance:
    def __init__(self, formulas: Iterable[Node]) -> None:
        self.letters: set[str] = set()  # that are used as distributions
        self.calls: dict[str, dict[Call, None]] = defaultdict(dict)  # by letter, in the order of the page
        self.outcomes: set[str] = set()  # the letters of the random variables
        self.outcomes_of: dict[str, set[str]] = defaultdict(set)  # the same for each distribution
        self.sequences: set[str] = set()  # with two members in one call, as in q(x_t \mid x_{t-1})
        self.integrated: set[str] = set()
        self.labels: set[str] = set()  # that take the values of an index, as in p(z = k)
        self.values: dict[str, set[int]] = defaultdict(set)  # from p(y = 1)
        self._indexed: set[str] = set()
        for formula in formulas:
            self._note_formula(formula)
        self.letters -= self._indexed - {letter for letter, calls in self.calls.items() if calls}  # those are vectors
        for letter in self.letters:
            for call in self.calls[letter]:
                self._note_variables(call)

    def is_distribution(self, head: Node) -> bool:
        symbol = symbol_of(head)
        return symbol is not None and letter_of(symbol.stem) in self.letters

    def is_entropy(self, call: Call) -> bool:
        """As H(q), H(p, q) and H(q(z)) are."""
        heads = [parts(item, "product")[0] for item in parts(call.arguments, "list")]
        heads = [head.args[0] if head.kind == "call" else head for head in heads]
        return call.head.text in ENTROPIES and len(heads) <= 2 and all(map(self.is_distribution, heads))

    def is_divergence(self, call: Call) -> bool:
        """Of two distributions, and not of two vectors."""
        is_density = lambda item: not symbol_of(item) or self.is_distribution(item)
        return call.head.text == DIVERGENCE and any(map(is_density, parts(call.arguments, "list")))

    def variable_name(self, argument: Node) -> str:
        r"""Which variable an argument gives a value to. x, x' and x^{(i)} are one, unless they stand in one call."""
        subject = subject_of(argument)
        letter = variable_letter(subject)
        return plain(str(subject)) if letter in self.sequences else letter

    def signature(self, call: Call) -> Signature:
        random = (item for item in call.conditions if variable_letter(subject_of(item)) in self.outcomes)
        return Signature(tuple(map(self.variable_name, call.events)), frozenset(map(self.variable_name, random)))

    def _note_formula(self, formula: Node) -> None:
        summed = set(_summed_letters(formula))
        self.integrated |= set(_integrated_letters(formula))
        for symbol in filter(None, map(symbol_of, walk(formula))):
            if any(item.text in _COUNTERS for item in symbol.items):
                self._indexed.add(letter_of(symbol.stem))
        calls = [call for call in calls_in(formula) if call.letter in LETTERS]
        for call in calls:
            self.calls[call.letter][call] = None
            is_event = any(item.text == "=" for item in call.events)
            is_summed = any(variable_letter(item) in summed | self.integrated for item in call.events)
            is_conditional = r"\mid" in call.arguments.text or (call.conditions and call.letter != "Q")
            is_joint = call.letter == "p" and len(call.events) > 1
            if is_event or is_summed or is_conditional or is_joint or _is_set_to_normal(call, formula):
                self.letters.add(call.letter)
        for measure in _measures(formula):
            self.letters |= {letter_of(name) for name in names_in(measure)} & LETTERS

    def _note_variables(self, call: Call) -> None:
        items = parts(call.arguments, "list")
        letters = [variable_letter(subject_of(item)) for item in items]
        events = set(letters[: len(call.events)]) - {""}
        self.outcomes |= events
        self.outcomes_of[call.letter] |= events
        self.sequences |= {letter for letter in events if letters.count(letter) > 1}
        for item, letter in zip(items, letters):
            value = value_of(item)
            whole = integer(value)
            if variable_letter(value) in _COUNTERS:
                self.labels.add(letter)
            elif item.text == "=" and whole is not None:
                self.values[letter].add(whole)


def calls_in(formula: Node) -> Iterator[Call]:
    """Each symbol that stands before brackets, in a tree that may or may not be phrased."""
    for node in walk(formula):
        if node.kind == "call":
            yield Call(*node.args)
        elif node.kind == "product":
            for head, after in zip(node.args, node.args[1:]):
                if symbol_of(head) and base_of(after).text in ("( )", "[ ]"):
                    yield Call(head, base_of(after).args[0])


def value_of(argument: Node) -> Node:
    return argument.args[1] if argument.text == "=" else argument


def subject_of(argument: Node) -> Node:
    """The z of `z = k` and of `z = 1`, but the x of `X = x`."""
    if argument.text != "=":
        return argument
    subject, value = argument.args
    return value if variable_letter(value) not in {"", *_COUNTERS} else subject


def variable_letter(node: Node) -> str:
    """The letter of a symbol without its accents, or nothing for any other formula."""
    symbol = symbol_of(node)
    if symbol is None:
        return ""
    return re.sub(r"^\\(?:hat|tilde|bar)\{(.*)\}$", r"\1", letter_of(symbol.stem))


def summed_symbols(below: Node) -> tuple[Node, ...]:
    r"""The symbols of `\sum_{x, y}`, `\sum_{x \in X}` and `\sum_{z = 1}`."""
    items = parts(unwrapped(below), "list")
    subjects = (item.args[0] if item.text in ("=", r"\in") else item for item in items)
    return tuple(symbol for subject in subjects for symbol in parts(unwrapped(subject), "list"))


def _summed_letters(formula: Node) -> Iterator[str]:
    for node in walk(formula):
        below = script(node, "sub")
        if below and base_of(node).text in (r"\sum", r"\int"):
            yield from filter(None, map(variable_letter, summed_symbols(below)))


def _integrated_letters(formula: Node) -> Iterator[str]:
    for node in walk(formula):
        if node.kind == "product" and any(base_of(factor).text == r"\int" for factor in node.args):
            for mark, variable in zip(node.args, node.args[1:]):
                if mark.text in ("d", r"\mathrm{d}") and variable_letter(unwrapped(variable)):
                    yield variable_letter(unwrapped(variable))


def _is_set_to_normal(call: Call, formula: Node) -> bool:
    r"""As in q(z) = \mathcal{N}(m, v)."""
    if formula.kind != "relation" or formula.text != "=":
        return False
    head, law = (parts(side, "product")[0] for side in formula.args)
    return head == call.head and plain(law.text) in NORMALS


def _measures(formula: Node) -> Iterator[Node]:
    r"""The places where a distribution is expected: below an E, after \sim and in a divergence."""
    for node in walk(formula):
        below = script(node, "sub")
        if below and base_of(node).text in EXPECTATIONS:
            yield below
        elif node.kind == "relation" and node.text == r"\sim":
            yield base_of(parts(node.args[1], "product")[0])
    for call in calls_in(formula):
        if call.head.text == DIVERGENCE:
            yield from (base_of(parts(item, "product")[0]) for item in parts(call.arguments, "list"))


def spelled_out(variables: Iterable[Node]) -> list[Node]:
    """The same variables, with `x_{0:T}` as `x_0` and `x_{1:T}`."""
    spelled = []
    for variable in variables:
        span = script(variable, "sub")
        if span and span.text == ":" and span.kind == "relation" and integer(span.args[0]) == 0:
            spelled.append(substitute(variable, span, number(0)))
            spelled.append(substitute(variable, span, span._replace(args=(number(1), span.args[1]))))
        else:
            spelled.append(variable)
    return spelled
