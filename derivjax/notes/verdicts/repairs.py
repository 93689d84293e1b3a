"""Naming the mistake in a false claim: the small change to its LaTeX that makes it true.

A repair is stated only after the repaired claim has passed the whole check.
"""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from derivjax.check.diagnose.factors import Factor, Factors, Size
from derivjax.notes.errors import TooLarge, Unreadable
from derivjax.notes.meaning.context import Context
from derivjax.notes.meaning.definitions import phrased
from derivjax.notes.meaning.graph import Variable
from derivjax.notes.pages.names import TRANSPOSES, letter_of, symbol_of
from derivjax.notes.pages.scope import Definition
from derivjax.notes.text.macros import split_tex
from derivjax.notes.text.parser import parse
from derivjax.notes.text.syntax import (
    Node,
    name,
    names_in,
    parenthesised,
    parts,
    product,
    scripted,
    split_scripts,
    substitute,
    unwrapped,
)
from derivjax.notes.text.tokens import classify
from derivjax.notes.verdicts.equation import Equation, Question
from derivjax.notes.verdicts.readings import as_read, has_zero, is_true
from derivjax.notes.verdicts.trial import Point, Trial, Witness, check_equation, glances

Path = tuple[int, ...]
Home = int | Definition  # a side of the claim, or a definition that it uses
_MOST_TERMS = 40
_MOST_REWRITES = 60
_RESCALINGS = {  # of a term on the wrong side, and of one that the wrong side should account for
    "sign": (
        "Wrong sign: the sides agree once {what} is negated.",
        "Wrong sign: {side} has {what} with the opposite sign.",
    ),
    "term": (
        "Extra term: the sides agree once {what} is dropped.",
        "Missing term: {side} leaves out what comes from {what}.",
    ),
    "scale": (
        "Wrong factor: the sides agree once {what} is multiplied by {by}.",
        "Wrong factor: {side} has {what} as if multiplied by {by}.",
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
    is_whole: bool = False  # it rescales a whole side
    is_numeric: bool = False  # its factor holds no symbol but a size
    has_size: bool = False
    is_omission: bool = False  # it drops a term of the other side


class Repairer:
    """`suspect` is the side that is taken to be wrong."""

    def __init__(self, false: Equation, suspect: int, seed: int) -> None:
        self.false, self.suspect, self.sound, self.seed = false, suspect, 1 - suspect, seed
        sides = false.reading.sides
        self.trees: dict[Home, Node] = {suspect: sides[suspect], self.sound: sides[self.sound]}
        used = [
            {term.data for term in false.graph.among(side.below, "named") if isinstance(term.data, Definition)}
            for side in false.reading.terms or (false.graph.constant(0),) * 2
        ]
        for definition, body in false.reading.bodies.items():
            if definition in used[self.sound] - used[suspect] and letter_of(definition.name) in names_in(
                sides[self.sound]
            ):
                self.trees[definition] = body

    def _edited(self, trees: dict[Home, Node]) -> Equation | None:
        sides = trees.get(0, self.trees[0]), trees.get(1, self.trees[1])
        edits = {home: tree for home, tree in trees.items() if isinstance(home, Definition)}
        question: Question = replace(self.false.question, sides=sides, edits=edits, is_phrased=True)
        return as_read(question, self.false.reading.choices)

    def _holds(self, equation: Equation | None, witness: Witness | None) -> bool:
        """The witness comes first: a claim may be false only where no glance goes."""
        if equation is None or not is_true(equation, self.seed):
            return False
        if not has_zero(equation) and not any(
            found.left.any() and found.right.any() for _, found in glances(equation, self.seed)
        ):
            return False  # it only wipes both sides out
        there = witness and _at_witness(equation, witness, self.seed)
        return not (there and there[0].look(there[1]).differs.any()) and check_equation(equation, self.seed) is True

    def find(self, witness: Witness | None) -> Repair | None:
        """There is no witness where the shapes do not fit."""
        with contextlib.suppress(TooLarge, np.linalg.LinAlgError):
            return next(itertools.chain(self.rescalings(witness) if witness else (), self._rewrites(witness)), None)
        return None

    def rescalings(self, witness: Witness) -> Iterator[Repair]:
        """Put a dial on every term, and see at one point which single turn would make the sides agree."""
        terms = [(home, path) for home, tree in self.trees.items() for path in _terms(tree, home == self.suspect)]
        terms, dialled = terms[:_MOST_TERMS], dict(self.trees)
        for n, (home, path) in sorted(enumerate(terms), key=lambda item: -len(item[1][1])):
            dialled[home] = _change(dialled[home], path, lambda term, n=n: _times(Node("dial", str(n)), term))
        if (equation := self._edited(dialled)) is None:
            return
        dials = {int(v.name): at for at, v in enumerate(equation.variables) if v.hidden and v.name.isdigit()}
        trial, point = _telling_point(self.false, equation, witness, self.seed)
        sizes = {float(value): Size(text) for text, value in trial.size_values.items() if text[0] not in "?123456789"}
        scalars = {raw.item(): v.name for v, raw in zip(trial.variables, point) if _is_plain_number(v) and raw.item()}

        def gaps(dial: int, turns: list[float]) -> np.ndarray:
            stacks = [np.repeat(raw, len(turns), 0) for raw in point]
            stacks[dial] = np.array(turns, float)
            return np.subtract(*trial.sides(stacks)).reshape(len(turns), -1)

        for n, dial in sorted(dials.items()):
            turns = [1, 2, -1, 0, 0.5]
            as_written, doubled, *_ = found = gaps(dial, turns)
            rate = doubled - as_written
            turns.append(1 - as_written @ rate / (rate @ rate))
            norms = np.linalg.norm([*found, *gaps(dial, turns[-1:])], axis=1)
            if (works := norms < max(1e-5, 10 * trial.tolerance) * norms[0]).any() and np.isfinite(
                turns[np.argmax(works)]
            ):
                yield from self._turned(*terms[n], float(turns[np.argmax(works)]), Factors(sizes, scalars), witness)

    def _turned(self, home: Home, path: Path, turn: float, factors: Factors, witness: Witness) -> Iterator[Repair]:
        for factor in itertools.islice(factors.matches(turn, 1e-5 * abs(turn) + 1e-9), 4):
            node = self._written(factor)
            if node is None or (factor.value == 0 and not path):
                continue
            tree = _change(self.trees[home], path, lambda term, node=node: _times(node, term))
            if self._holds(self._edited({home: tree}), witness):
                kind = {-1.0: "sign", 0.0: "term"}.get(factor.value, "scale")
                left, right = (set(parts(self.trees[side], "sum")) for side in (0, 1))
                is_trivial = (
                    len(left ^ right) < 2 if kind == "term" else not path and _are_alike(*self.false.reading.sides)
                )
                is_numeric = names_in(node).isdisjoint(map(letter_of, factors.scalars.values()))
                yield Repair(
                    kind,
                    self._describe(home, path, kind, node),
                    is_trivial,
                    not path,
                    is_numeric,
                    bool(names_in(node)),
                    home != self.suspect and kind == "term",
                )

    def _written(self, factor: Factor) -> Node | None:
        """A factor as a formula, unless it is a number that no one would leave out by a slip."""
        ratio = Fraction(abs(factor.value)).limit_denominator(12)
        symbols = (factor.above, factor.below) if factor.above or factor.below else ratio.as_integer_ratio()
        if not (factor.above or factor.below or (abs(ratio - abs(factor.value)) < 1e-9 and ratio.numerator <= 12)):
            return None
        above, below = (" ".join(part) or "1" if isinstance(part, tuple) else str(part) for part in symbols)
        text = re.sub(r"(?<![\\a-z])pi", r"\\pi", above if below == "1" else rf"\frac{{{above}}}{{{below}}}")
        is_negated = factor.is_negated if factor.above or factor.below else factor.value < 0
        with contextlib.suppress(Unreadable):
            written = parse(classify(split_tex("-" * is_negated + text.replace("**", "^"), 0)))
            return phrased(Context(self.false.reading), written)
        return None

    def _describe(self, home: Home, path: Path, kind: str, factor: Node) -> str:
        term, place = _at(self.trees[home], path), self.false.reading.scope.history.place
        side = f"the {('left', 'right')[self.suspect]} side"
        if isinstance(home, Definition):
            what = f"the term {term} in {home.name} on {place(home.line)}"
        else:
            what = f"the term {term}{(' on the left', ' on the right' * (not self.suspect))[home]}" if path else side
        return _RESCALINGS[kind][home != self.suspect].format(what=what, side=side, by=_as_text(factor))

    def _rewrites(self, witness: Witness | None) -> Iterator[Repair]:
        wrong, where = self.trees[self.suspect], " on the left" * (not self.suspect)
        for kind, path, new in itertools.islice(self._candidates(), _MOST_REWRITES):
            tree = _change(wrong, path, lambda _, new=new: new)
            if self._holds(self._edited({self.suspect: tree}), witness):
                message = f"{_TITLES[kind]}: the sides agree once {_at(wrong, path)}{where} is replaced by {new}."
                yield Repair(kind, message, is_trivial=unwrapped(tree) == self.trees[self.sound])

    def _candidates(self) -> Iterator[tuple[str, Path, Node]]:
        right, reading = self.trees[self.suspect], self.false.reading
        letters = sorted({span.letter for span in reading.graph.sizes.ranges if span.letter.isalpha()})
        paths = list(_paths(right))
        for path in paths:
            is_factor = not path or _at(right, path[:-1]).kind != "scripted"
            yield from ((kind, path, new) for kind, new in _variations(_at(right, path), letters, is_factor))
        # A factor of the chain rule that was forgotten is one that the other side or a definition is written with.
        sources = [self.trees[self.sound], *reading.bodies.values()]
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


def _carried(trial: Trial, witness: Witness) -> Point:
    """A witness of one equation as a stack of one point for another. Dials are at rest."""
    known = {(v.name, np.shape(raw)): raw for v, raw in zip(witness.values, witness.raw)}
    fresh = lambda s: np.ones(1) if s.variable.name.isdigit() else s.draw(1, 0)
    return [known[key][None] if (key := (s.variable.name, s.shape)) in known else fresh(s) for s in trial.samplers]


def _at_witness(equation: Equation, witness: Witness, seed: int) -> tuple[Trial, Point] | None:
    """None if an edit has given the equation other sizes."""
    if {equation.graph.sizes.find(dim).name for dim in equation.dims()} <= {"", *witness.sizes}:
        return (trial := Trial(equation, witness.sizes, seed)), _carried(trial, witness)
    return None


def _telling_point(false: Equation, dialled: Equation, witness: Witness, seed: int) -> tuple[Trial, Point]:
    """A point without zeros and ones if there is one, at the later sizes: none of those is 2, like a factor of 2."""
    ordinary = [trial.witness(glance) for trial, glance in glances(false, seed) if glance.differs.any()]
    witness = (ordinary or [witness])[-1]
    return (trial := Trial(dialled, witness.sizes, seed)), _carried(trial, witness)


def _are_alike(left: Node, right: Node) -> bool:
    """Whether they differ only by a number, as in 2t = t."""
    rest = lambda side: [f for f in parts(side.args[0] if side.kind == "minus" else side, "product") if names_in(f)]
    return rest(left) == rest(right)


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


def _terms(tree: Node, whole: bool) -> Iterator[Path]:
    is_term = lambda path: _at(tree, path[:-1]).kind == "sum" if path else whole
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


def _as_text(factor: Node) -> str:
    if factor.kind != "fraction":
        return str(factor)
    above, below = factor.args
    return f"{above}/({below})" if below.kind == "product" else f"{above}/{below}"
