"""A formula with its names resolved: a graph of array operations, each of which knows its shape.

Definitions and calls are written out, and equal terms are one node. So a derivative by a defined quantity is a
derivative by a node, and cuts the graph there. evaluate.py says what each operation computes.
"""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

from derivjax.notes.errors import MAX_OPERATIONS, MAX_ORDER, PAST_A_LIMIT, Unreadable
from derivjax.notes.meaning.sizes import Range, Shape, Sizes
from derivjax.notes.pages.declarations import Domain

QUADRATURES = ("integral", "normal")
BINDERS = ("table", "reduce", *QUADRATURES)  # their first argument is the index or the node that they run over


@dataclass(eq=False)
class Variable:
    """A free symbol, which a check samples."""

    name: str
    shape: Shape
    domain: Domain = field(default_factory=Domain)
    letters: tuple[str, ...] = ()  # the indices of a family
    tagged: bool = False
    declared: bool = False
    hidden: bool = False  # a weight inside a function that the page leaves arbitrary
    span: Range | None = None  # if its values are those of an index, as a class label's are

    @property
    def is_discrete(self) -> bool:
        return bool(self.domain.values or self.span)

    def __str__(self) -> str:
        name, letters = self.name, self.letters
        if self.tagged:
            name, letters = f"{name}^{{({letters[0]})}}", letters[1:]
        return f"{name}_{{{' '.join(letters)}}}" if letters else name


@dataclass(eq=False)
class Term:
    op: str
    args: tuple["Term", ...]
    data: Any
    shape: Shape
    bit: int  # marks this term in the two sets below
    below: int  # this term and all that it is computed from
    loose: int  # the indices that it needs a value of
    order: int  # of derivatives within derivatives

    def depends_on(self, other: "Term") -> bool:
        return bool(self.below & other.bit)

    @property
    def whole(self) -> "Term":
        """The array that this is an entry of, or itself."""
        return self.args[0].whole if self.op == "entry" else self


class Graph:
    def __init__(self, sizes: Sizes) -> None:
        self.sizes = sizes
        self._terms: dict[Hashable, Term] = {}

    def make(self, op: str, args: tuple[Term, ...], shape: Shape, data: Hashable = None) -> Term:
        key = op, args, data
        if key not in self._terms:
            self._terms[key] = self._new(op, args, shape, data)
        return self._terms[key]

    def _new(self, op: str, args: tuple[Term, ...], shape: Shape, data: Hashable) -> Term:
        if len(self._terms) >= MAX_OPERATIONS:
            raise Unreadable(f"written out, it has more than the limit of {MAX_OPERATIONS:,} operations", PAST_A_LIMIT)
        order = max((arg.order for arg in args), default=0)
        if op in ("derivative", "differential"):
            order += 1
        if order > MAX_ORDER:
            raise Unreadable(f"it has a derivative of higher order than the limit of {MAX_ORDER}", PAST_A_LIMIT)
        bit = below = 1 << len(self._terms)
        loose = bit if op in ("index", "node") else 0
        for arg in args:
            below |= arg.below
            loose |= arg.loose
        if op in BINDERS:
            loose &= ~args[0].bit
        return Term(op, args, data, shape, bit, below, loose, order)

    def among(self, marks: int, op: str) -> Iterator[Term]:
        """The terms of one operation in a set such as `Term.below`."""
        return (term for term in list(self._terms.values()) if term.bit & marks and term.op == op)

    def marked(self, marks: int) -> list[Term]:
        return [term for term in self._terms.values() if term.bit & marks]

    def replace(self, root: Term, old: Term, new: Term) -> Term:
        rebuilt = {old: new}
        for term in self.marked(root.below):  # arguments come before the terms that use them
            if term is not old and term.depends_on(old):
                rebuilt[term] = self.make(term.op, tuple(rebuilt.get(a, a) for a in term.args), term.shape, term.data)
        return rebuilt.get(root, root)

    def rebuild(self, root: Term, change: Callable[[Term], Term]) -> Term:
        """`root` with `change` applied to each of its terms, from the leaves up."""
        rebuilt: dict[Term, Term] = {}
        for term in self.marked(root.below):
            rebuilt[term] = change(self.make(term.op, tuple(rebuilt[arg] for arg in term.args), term.shape, term.data))
        return rebuilt[root]
