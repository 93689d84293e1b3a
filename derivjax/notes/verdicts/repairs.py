"""Naming the mistake in a false claim: the small change to its LaTeX that makes it true.

A repair is stated only after the repaired claim has passed the whole check.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from derivjax.notes.meaning.graph import Variable
from derivjax.notes.pages.names import TRANSPOSES, letter_of, symbol_of
from derivjax.notes.pages.scope import Definition
from derivjax.notes.text.syntax import (
    Node,
    name,
    names_in,
    number,
    parenthesised,
    parts,
    product,
    scripted,
    split_scripts,
    substitute,
    unwrapped,
)
from derivjax.notes.verdicts.equation import Equation, Question
from derivjax.notes.verdicts.readings import as_read
from derivjax.notes.verdicts.trial import Point, Trial, holds, trials

Path = tuple[int, ...]
Home = int | Definition  # a side of the claim, or a definition that it uses
_MOST_TERMS = 40
_MOST_REWRITES = 50
_RESCALINGS = {  # of a term on the right side, and of one that the right side should account for
    "sign": (
        "Wrong sign: the sides agree once {what} is negated.",
        "Wrong sign: the right side has {what} with the opposite sign.",
    ),
    "term": (
        "Extra term: the sides agree once {what} is dropped.",
        "Missing term: the right side leaves out what comes from {what}.",
    ),
    "scale": (
        "Wrong factor: the sides agree once {what} is multiplied by {by}.",
        "Wrong factor: the right side has {what} as if multiplied by {by}.",
    ),
}
_TITLES = {
    "sign": "Wrong sign",
    "transpose": "Wrong transpose",
    "order": "Wrong order",
    "index": "Wrong index",
    "factor": "Missing factor",
}


class Repair(NamedTuple):
    kind: str  # "sign", "scale", "term", or a key of _TITLES
    message: str
    is_trivial: bool = False  # the repaired sides are written alike, as with A = A^T


class Repairer:
    def __init__(self, false: Equation, seed: int) -> None:
        self.false, self.seed = false, seed
        sides = false.reading.sides
        self.trees: dict[Home, Node] = {1: sides[1], 0: sides[0]}
        left, right = (
            {term.data for term in false.graph.among(side.below, "named") if isinstance(term.data, Definition)}
            for side in false.reading.terms or (false.graph.constant(0),) * 2
        )
        for definition, body in false.reading.bodies.items():
            if definition in left - right and letter_of(definition.name) in names_in(sides[0]):
                self.trees[definition] = body

    def _edited(self, trees: dict[Home, Node]) -> Equation | None:
        sides = trees.get(0, self.trees[0]), trees.get(1, self.trees[1])
        edits = {home: tree for home, tree in trees.items() if isinstance(home, Definition)}
        question: Question = replace(self.false.question, sides=sides, edits=edits, is_phrased=True)
        return as_read(question, self.false.reading.choices)

    def _works(self, home: Home, tree: Node) -> bool:
        equation = self._edited({home: tree})
        return equation is not None and holds(equation, self.seed)

    def find(self, shapes_fit: bool) -> Repair | None:
        return next(itertools.chain(self._rescalings() if shapes_fit else (), self._rewrites()), None)

    def _rescalings(self) -> Iterator[Repair]:
        """Put a dial on every term, and see at one point which single turn would make the sides agree."""
        terms = [(home, path) for home, tree in self.trees.items() for path in _terms(tree, home)][:_MOST_TERMS]
        dialled = dict(self.trees)
        for n, (home, path) in sorted(enumerate(terms), key=lambda item: -len(item[1][1])):
            dialled[home] = _change(dialled[home], path, lambda term, n=n: _times(Node("dial", str(n)), term))
        equation = self._edited(dialled)
        # The second sizes are tried first: none of them is 2, so a factor of 2 is not taken for a size.
        for trial in trials(equation)[1::-1] if equation else ():
            if (point := trial.usable_point(np.random.default_rng(0))) is not None:
                dials = {int(v.name): v for v in trial.variables if v.hidden and v.name.isdigit()}
                scalars = {v.name: float(x) for v, x in zip(trial.variables, point) if _is_plain_number(v)}
                numbers = {text: size for text, size in trial.size_values.items() if text[0] != "?"} | scalars
                for n in sorted(dials):
                    gap = functools.partial(_gap, trial, point, dict.fromkeys(dials.values(), 1.0), dials[n])
                    yield from self._turns(*terms[n], gap, numbers)
                return

    def _turns(
        self, home: Home, path: Path, gap: Callable[[float], np.ndarray], numbers: Mapping[str, float]
    ) -> Iterator[Repair]:
        with np.errstate(all="ignore"):
            as_written, rate = gap(1), gap(2) - gap(1)
            turns = [-1, 0, 2, 0.5, 1 - as_written @ rate / (rate @ rate)]
            turn = next((t for t in turns if np.linalg.norm(gap(t)) < 1e-7 * np.linalg.norm(as_written)), None)
        if turn is None or (turn == 0 and not path):
            return
        for factor in itertools.islice(_explanations(turn, numbers), 3):
            if self._works(home, _change(self.trees[home], path, lambda term, factor=factor: _times(factor, term))):
                repair = self._describe(home, path, turn, factor)
                left, right = (set(parts(self.trees[side], "sum")) for side in (0, 1))
                yield repair._replace(is_trivial=repair.kind == "term" and len(left ^ right) < 2)

    def _describe(self, home: Home, path: Path, turn: float, factor: Node) -> Repair:
        kind = "sign" if np.isclose(turn, -1) else "term" if turn == 0 else "scale"
        term, place = _at(self.trees[home], path), self.false.reading.scope.history.place
        if isinstance(home, Definition):
            what = f"the term {term} in {home.name} on {place(home.line)}"
        else:
            what = f"the term {term}{' on the left' * (home == 0)}" if path else "the right side"
        return Repair(kind, _RESCALINGS[kind][home != 1].format(what=what, by=_as_text(factor)))

    def _rewrites(self) -> Iterator[Repair]:
        left, right = self.trees[0], self.trees[1]
        tried = 0
        for kind, path, new in itertools.islice(self._candidates(), 10 * _MOST_REWRITES):
            tree = _change(right, path, lambda _, new=new: new)
            if (equation := self._edited({1: tree})) is None:
                continue
            if holds(equation, self.seed):
                message = f"{_TITLES[kind]}: the sides agree once {_at(right, path)} is replaced by {new}."
                yield Repair(kind, message, is_trivial=unwrapped(tree) == left)
            if (tried := tried + 1) == _MOST_REWRITES:
                return

    def _candidates(self) -> Iterator[tuple[str, Path, Node]]:
        right, reading = self.trees[1], self.false.reading
        letters = sorted({span.letter for span in reading.graph.sizes.ranges if span.letter.isalpha()})
        paths = list(_paths(right))
        for path in paths:
            is_factor = not path or _at(right, path[:-1]).kind != "scripted"
            yield from ((kind, path, new) for kind, new in _variations(_at(right, path), letters, is_factor))
        # A factor of the chain rule that was forgotten is one that the left side or a definition is written with.
        sources = [self.trees[0], *reading.bodies.values()]
        factors = dict.fromkeys(_at(tree, path) for tree in sources for path in _paths(tree))
        factors = [node for node in factors if (symbol := symbol_of(node)) and not symbol.rest]
        for path in reversed(paths):
            node, parent = _at(right, path), _at(right, path[:-1])
            if not path or parent.kind == "reduce" or (parent.kind == "sum" and len(path) == 1):
                for factor in factors:
                    yield (
                        "factor",
                        path,
                        product(parenthesised(node) if node.kind in ("sum", "minus") else node, factor),
                    )


def _is_plain_number(variable: Variable) -> bool:
    return not (variable.shape or variable.hidden or variable.is_discrete)


def _gap(trial: Trial, point: Point, dials: dict[Variable, float], turned: Variable, turn: float) -> np.ndarray:
    """Left minus right, with one dial turned and the others at rest."""
    raw = (np.asarray({**dials, turned: turn}.get(v, x), float) for v, x in zip(trial.variables, point))
    return np.subtract(*trial.sides(*raw)).ravel()


def _paths(node: Node, path: Path = ()) -> Iterator[Path]:
    """Where the parts of a formula that have a value are, outermost first."""
    if node.kind not in ("list", "row", "sup", "times"):
        yield path
    first = {"call": 1, "apply": 1, "reduce": 1}.get(node.kind, 0)
    for n, child in enumerate(node.args[: 1 if node.kind in ("derivative", "at") else None]):
        if (n >= first and child.kind not in ("sub", "relation") and not symbol_of(node)) or (
            child.kind == "sup" and node.args[0] == name("e")
        ):
            yield from _paths(child, (*path, n))


def _terms(tree: Node, home: Home) -> Iterator[Path]:
    is_term = lambda path: _at(tree, path[:-1]).kind == "sum" if path else home == 1
    return iter(sorted(filter(is_term, _paths(tree)), key=len))


def _at(node: Node, path: Path) -> Node:
    return _at(node.args[path[0]], path[1:]) if path else node


def _change(node: Node, path: Path, change: Callable[[Node], Node]) -> Node:
    if not path:
        return change(node)
    return node._replace(
        args=tuple(_change(c, path[1:], change) if n == path[0] else c for n, c in enumerate(node.args))
    )


def _times(factor: Node, term: Node) -> Node:
    return product(factor, parenthesised(term))


def _negated(node: Node) -> Node:
    return (
        node.args[0]
        if node.kind == "minus"
        else Node("minus", "", (parenthesised(node) if node.kind == "sum" else node,))
    )


def _variations(node: Node, letters: list[str], is_factor: bool) -> Iterator[tuple[str, Node]]:
    """What the author may have meant in place of `node`."""
    base, scripts = split_scripts(node)
    if node.kind == "minus":
        yield "sign", node.args[0]
    elif node.kind == "apply" or (base == name("e") and scripts and scripts[0].kind == "sup"):
        inner = (1,) if node.kind == "apply" else (1, 0)
        yield "sign", _change(node, inner, _negated)
    if scripts and scripts[-1].kind == "sup" and scripts[-1].args[0] in TRANSPOSES:
        yield "transpose", scripted(base, scripts[:-1])
    elif is_factor and node.kind not in ("number", "minus", "fraction"):
        is_bare = node.kind in ("name", "brackets")
        yield "transpose", scripted(node if is_bare else parenthesised(node), (Node("sup", "", (TRANSPOSES[1],)),))
    if node.kind == "product":
        for n in range(len(node.args) - 1):
            if "times" not in (kinds := {node.args[n].kind, node.args[n + 1].kind}) and not kinds & {
                "number",
                "fraction",
            }:
                yield "order", product(*node.args[:n], node.args[n + 1], node.args[n], *node.args[n + 2 :])
    if symbol := symbol_of(node):
        own = [item for item in (*symbol.tags, *symbol.items) if item.text in letters]
        if len(own) == 2 and own[0] != own[1]:
            swapped = substitute(substitute(node, own[0], Node("hole")), own[1], own[0])
            yield "transpose", substitute(swapped, Node("hole"), own[1])
        for item, letter in itertools.product(own, letters):
            if letter != item.text:
                yield "index", substitute(node, item, name(letter))


def _explanations(value: float, numbers: Mapping[str, float]) -> Iterator[Node]:
    """`value` as a simple fraction times up to two of the page's sizes and scalars, simplest first."""
    powers = [(text, power) for text in numbers for power in (1, -1)]
    found = []
    for chosen in (c for count in range(3) for c in itertools.combinations_with_replacement(powers, count)):
        rest = float(value / math.prod(numbers[text] ** power for text, power in chosen))
        ratio = Fraction(rest).limit_denominator(4) if np.isfinite(rest) else Fraction(99)
        if abs(ratio - rest) <= 1e-7 * abs(rest) + 1e-12 and abs(ratio) <= 12:
            above, below = ([name(text) for text, power in chosen if power == sign] for sign in (1, -1))
            above = [number(ratio.numerator)] * (ratio.numerator != 1 or not above) + above
            below = [number(ratio.denominator)] * (ratio.denominator != 1) + below
            factor = Node("fraction", "", (product(*above), product(*below))) if below else product(*above)
            found.append((len(chosen) + (abs(ratio) not in (0, 0.5, 1, 2)) * 2, factor))
    return (factor for _, factor in sorted(found, key=lambda item: item[0]))


def _as_text(factor: Node) -> str:
    if factor.kind != "fraction":
        return str(factor)
    above, below = factor.args
    return f"{above}/({below})" if below.kind == "product" else f"{above}/{below}"
