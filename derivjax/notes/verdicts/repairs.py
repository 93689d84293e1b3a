"""Naming the mistake in a false claim: the small change to its LaTeX that makes it true.

A repair is stated only after the repaired claim has passed the whole check.
"""

import contextlib
import functools
import itertools
import re
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from derivjax.check.diagnose.factors import Factor, Factors, Size
from derivjax.notes.errors import TooLarge, Unreadable
from derivjax.notes.meaning.context import Context
from derivjax.notes.meaning.graph import Variable
from derivjax.notes.meaning.phrasing import phrased
from derivjax.notes.pages.names import letter_of, symbol_of
from derivjax.notes.pages.scope import Definition
from derivjax.notes.text.macros import split_tex
from derivjax.notes.text.parser import parse
from derivjax.notes.text.syntax import (
    Node,
    names_in,
    parenthesised,
    parts,
    product,
    unwrapped,
)
from derivjax.notes.text.tokens import classify
from derivjax.notes.verdicts.edits import Path, changed, part_at, paths_in, term_paths, variations
from derivjax.notes.verdicts.equation import Equation
from derivjax.notes.verdicts.readings import as_read, has_zero, is_true
from derivjax.notes.verdicts.trial import Point, Trial, Witness, check_equation, glances

Home = int | Definition  # a side of the claim, or a definition that it uses
_SIDES = ("left", "right")
_LARGEST_FACTOR = 12  # of a number that a slip leaves out, or of its reciprocal
_ROUNDING = 1e-9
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
_MOST_REWRITES_WITH_TABLES = 16  # nested sums over probabilities make each trial ten times dearer
_PLAIN_KINDS = ("sign", "swap", "inverse")
_TITLES = {
    "sign": "Wrong sign",
    "transpose": "Wrong transpose",
    "order": "Wrong order",
    "swap": "The wrong way round",
    "inverse": "Wrong inverse",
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

    @property
    def is_plain(self) -> bool:
        """Whether it is of a kind that no misreading and no unstated premise would look like."""
        return self.kind in _PLAIN_KINDS or (self.kind == "scale" and self.is_numeric)


class Repairer:
    """`suspect` is the side that is taken to be wrong."""

    def __init__(self, false: Equation, suspect: int, seed: int) -> None:
        self.false, self.suspect, self.sound, self.seed = false, suspect, 1 - suspect, seed
        sides = false.written or false.reading.sides
        self.trees: dict[Home, Node] = {suspect: sides[suspect], self.sound: sides[self.sound]}
        if not false.reading.terms:
            return
        named = [{term.data for term in false.graph.among(side.below, "named")} for side in false.reading.terms]
        for definition, body in false.reading.bodies.items():
            is_written = letter_of(definition.name) in names_in(sides[self.sound])
            if is_written and definition in named[self.sound] - named[suspect]:
                self.trees[definition] = body

    def _edited(self, trees: dict[Home, Node]) -> Equation | None:
        sides = trees.get(0, self.trees[0]), trees.get(1, self.trees[1])
        edits = {home: tree for home, tree in trees.items() if isinstance(home, Definition)}
        allows_constant = bool(self.false.subject)
        question = replace(
            self.false.question, sides=sides, edits=edits, allows_constant=allows_constant, is_phrased=True
        )
        return as_read(question, self.false.choices)

    def _holds(self, equation: Equation | None, witness: Witness | None) -> bool:
        """The witness comes first: a claim may be false only where no glance goes."""
        if equation is None or not is_true(equation, self.seed):
            return False
        is_nonzero = any(abs(found.left).max(initial=0) > _ROUNDING for _, found in glances(equation, self.seed))
        if not (is_nonzero or has_zero(equation) or equation.question.solves):
            return False  # it only wipes both sides out
        if witness and _differs_at(witness, equation, self.seed):
            return False
        return check_equation(equation, self.seed) is True

    def find(self, witness: Witness | None) -> Repair | None:
        """There is no witness where the shapes do not fit."""
        with contextlib.suppress(TooLarge, np.linalg.LinAlgError):
            return next(itertools.chain(self.rescalings(witness) if witness else (), self._rewrites(witness)), None)
        return None

    def rescalings(self, witness: Witness) -> Iterator[Repair]:
        """Put a dial on every term, and see at one point which single turn would make the sides agree."""
        terms = [(home, path) for home, tree in self.trees.items() for path in term_paths(tree, home == self.suspect)]
        terms = terms[:_MOST_TERMS]
        equation = self._edited(self._with_dials(terms))
        if equation is None:
            return
        trial, point = _telling_point(self.false, equation, witness, self.seed)
        sizes = {float(value): Size(text) for text, value in trial.size_values.items() if text[0] not in "?123456789"}
        scalars = {raw.item(): v.name for v, raw in zip(trial.variables, point) if _is_plain_number(v) and raw.item()}
        for number, place in sorted(_dials(equation).items()):
            turn = _mending_turn(trial, point, place)
            if turn is not None:
                yield from self._turned(*terms[number], turn, Factors(sizes, scalars), witness)

    def _with_dials(self, terms: list[tuple[Home, Path]]) -> dict[Home, Node]:
        """The innermost first, so that the paths of the others stay valid."""
        trees = dict(self.trees)
        for number, (home, path) in sorted(enumerate(terms), key=lambda item: -len(item[1][1])):
            trees[home] = changed(trees[home], path, functools.partial(_times, Node("dial", str(number))))
        return trees

    def _turned(self, home: Home, path: Path, turn: float, factors: Factors, witness: Witness) -> Iterator[Repair]:
        for factor in itertools.islice(factors.matches(turn, 1e-5 * abs(turn) + 1e-9), 4):
            node = self._written(factor)
            if node is None or (factor.value == 0 and not path):
                continue
            tree = changed(self.trees[home], path, functools.partial(_times, node))
            if self._holds(self._edited({home: tree}), witness):
                kind = {-1.0: "sign", 0.0: "term"}.get(factor.value, "scale")
                yield Repair(
                    kind,
                    self._describe(home, path, kind, node),
                    is_trivial=self._is_trivial(kind, path),
                    is_whole=not path,
                    is_numeric=names_in(node).isdisjoint(map(letter_of, factors.scalars.values())),
                    has_size=bool(names_in(node)),
                    is_omission=home != self.suspect and kind == "term",
                )

    def _is_trivial(self, kind: str, path: Path) -> bool:
        if kind == "term":
            return len(set(parts(self.trees[0], "sum")) ^ set(parts(self.trees[1], "sum"))) < 2
        return not path and _are_alike(*self.false.reading.sides)

    def _written(self, factor: Factor) -> Node | None:
        """A factor as a formula, unless it is a number that no one would leave out by a slip."""
        if factor.above or factor.below:
            above, below, is_negated = " ".join(factor.above) or "1", " ".join(factor.below) or "1", factor.is_negated
        else:
            ratio = Fraction(abs(factor.value)).limit_denominator(_LARGEST_FACTOR)
            if abs(ratio - abs(factor.value)) > 1e-9 or ratio.numerator > _LARGEST_FACTOR:
                return None
            above, below, is_negated = str(ratio.numerator), str(ratio.denominator), factor.value < 0
        text = above if below == "1" else rf"\frac{{{above}}}{{{below}}}"
        text = re.sub(r"(?<![\\a-z])pi", r"\\pi", text).replace("**", "^")
        with contextlib.suppress(Unreadable):
            return phrased(Context(self.false.reading), parse(classify(split_tex("-" + text if is_negated else text))))
        return None

    def _describe(self, home: Home, path: Path, kind: str, factor: Node) -> str:
        term, side = part_at(self.trees[home], path), f"the {_SIDES[self.suspect]} side"
        if isinstance(home, Definition):
            what = f"the term {term} in {home.name} on {self.false.reading.scope.history.place(home.line)}"
        elif not path:
            what = side
        elif home == self.suspect == 1:
            what = f"the term {term}"
        else:
            what = f"the term {term} on the {_SIDES[home]}"
        on_suspect, on_other = _RESCALINGS[kind]
        return (on_suspect if home == self.suspect else on_other).format(what=what, side=side, by=_as_text(factor))

    def _rewrites(self, witness: Witness | None) -> Iterator[Repair]:
        wrong, where = self.trees[self.suspect], " on the left" if self.suspect == 0 else ""
        candidates = itertools.chain(self._variations(), self._forgotten_factors())
        most = _MOST_REWRITES
        if self.false.reading.tables:
            candidates = sorted(itertools.islice(candidates, most), key=lambda found: found[0] not in _PLAIN_KINDS)
            most = _MOST_REWRITES_WITH_TABLES
        for kind, path, new in itertools.islice(candidates, most):
            tree = changed(wrong, path, lambda _, new=new: new)
            if self._holds(self._edited({self.suspect: tree}), witness):
                message = f"{_TITLES[kind]}: the sides agree once {part_at(wrong, path)}{where} is replaced by {new}."
                yield Repair(kind, message, is_trivial=unwrapped(tree) == self.trees[self.sound])

    def _variations(self) -> Iterator[tuple[str, Path, Node]]:
        """A claim about numbers alone has no transposes and no order."""
        wrong, graph = self.trees[self.suspect], self.false.graph
        letters = sorted({span.letter for span in graph.sizes.ranges if span.letter.isalpha()})
        is_of_arrays = lambda term: term.op in ("matmul", "transpose") or len(term.shape) > 1
        has_arrays = not self.false.fits or any(map(is_of_arrays, self.false.terms))
        for path in paths_in(wrong):
            is_factor = not path or part_at(wrong, path[:-1]).kind != "scripted"
            for kind, new in variations(part_at(wrong, path), letters, is_factor):
                if has_arrays or kind not in ("transpose", "order"):
                    yield kind, path, new

    def _forgotten_factors(self) -> Iterator[tuple[str, Path, Node]]:
        """A factor of the chain rule that was forgotten is one that the other side or a definition is written with."""
        wrong, sources = self.trees[self.suspect], [self.trees[self.sound], *self.false.reading.bodies.values()]
        written = dict.fromkeys(part_at(tree, path) for tree in sources for path in paths_in(tree))
        symbols = {node: symbol_of(node) for node in written}
        factors = [node for node, symbol in symbols.items() if symbol and not symbol.rest]
        for path in reversed(list(paths_in(wrong))):
            node, parent = part_at(wrong, path), part_at(wrong, path[:-1])
            if not path or parent.kind == "reduce" or (parent.kind == "sum" and len(path) == 1):
                enclosed = parenthesised(node) if node.kind in ("sum", "minus") else node
                yield from (("factor", path, product(enclosed, factor)) for factor in factors)


def _dials(equation: Equation) -> dict[int, int]:
    """The place of each dial among the variables, by its number."""
    return {int(v.name): place for place, v in enumerate(equation.variables) if v.hidden and v.name.isdigit()}


def _mending_turn(trial: Trial, point: Point, dial: int) -> float | None:
    """The value of one dial at which the sides agree: a usual one, or the one that a straight line leads to."""

    def gaps(turns: list[float]) -> np.ndarray:
        stacks = [np.repeat(raw, len(turns), 0) for raw in point]
        stacks[dial] = np.array(turns, float)
        return np.subtract(*trial.sides(stacks, as_written=True)).reshape(len(turns), -1)

    turns = [1.0, 2.0, -1.0, 0.0, 0.5]
    found = gaps(turns)
    rate = found[1] - found[0]
    turns.append(float(1 - found[0] @ rate / (rate @ rate)))
    norms = np.linalg.norm([*found, *gaps(turns[-1:])], axis=1)
    tolerance = max(1e-5, 10 * trial.tolerance) * norms[0]
    mending = [turn for turn, norm in zip(turns, norms) if norm < tolerance and np.isfinite(turn)]
    if 0 in mending:  # the term is left out, and any other turn that fits is a coincidence
        return 0.0
    return next(iter(mending), None)


def _is_plain_number(variable: Variable) -> bool:
    return not (variable.shape or variable.hidden or variable.is_discrete)


def _carried(trial: Trial, witness: Witness) -> Point:
    """A witness of one equation as a stack of one point for another. Dials are at rest."""
    known = {(variable.name, np.shape(raw)): raw for variable, raw in zip(witness.values, witness.raw)}
    point = []
    for sampler in trial.samplers:
        key = sampler.variable.name, sampler.shape
        if key in known:
            point.append(known[key][None])
        else:
            point.append(np.ones(1) if sampler.variable.name.isdigit() else sampler.draw(1, 0))
    return point


def _differs_at(witness: Witness, equation: Equation, seed: int) -> bool:
    """False too if an edit has given the equation other sizes than the witness has."""
    needed = {name for dim in equation.dims() for name in equation.graph.sizes.names(dim)}
    if not needed <= witness.sizes.keys():
        return False
    trial = Trial(equation, witness.sizes, seed)
    return bool(trial.look(_carried(trial, witness)).differs.any())


def _telling_point(false: Equation, dialled: Equation, witness: Witness, seed: int) -> tuple[Trial, Point]:
    """A point without zeros and ones if there is one, at the later sizes: none of those is 2, like a factor of 2."""
    ordinary = [trial.witness(glance) for trial, glance in glances(false, seed) if glance.differs.any()]
    witness = ordinary[-1] if ordinary else witness
    trial = Trial(dialled, witness.sizes, seed)
    return trial, _carried(trial, witness)


def _are_alike(left: Node, right: Node) -> bool:
    """Whether they differ only by a number, as in 2t = t."""
    rest = lambda side: [f for f in parts(side.args[0] if side.kind == "minus" else side, "product") if names_in(f)]
    return rest(left) == rest(right)


def _times(factor: Node, term: Node) -> Node:
    return product(factor, parenthesised(term))


def _as_text(factor: Node) -> str:
    if factor.kind != "fraction":
        return str(factor)
    above, below = factor.args
    return f"{above}/({below})" if below.kind == "product" else f"{above}/{below}"
