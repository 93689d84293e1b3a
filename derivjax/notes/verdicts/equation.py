"""One reading of a claim, as graphs for its two sides and for the conditions that it is made under."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeGuard

from derivjax.notes.meaning.algebra import is_guess
from derivjax.notes.meaning.calculus import LAYOUTS, with_arbitrary_losses
from derivjax.notes.meaning.choices import Choices, Weight
from derivjax.notes.meaning.context import Context, Reading
from derivjax.notes.meaning.definitions import phrased, summed_letters
from derivjax.notes.meaning.graph import Term, Variable
from derivjax.notes.meaning.resolve import translate
from derivjax.notes.meaning.sizes import Dim, Mismatch
from derivjax.notes.meaning.sums import condition
from derivjax.notes.pages.conditions import Condition, Structure, structure_in
from derivjax.notes.pages.names import integer, letter_of, shifted
from derivjax.notes.pages.scope import Definition, Horizon, Scope
from derivjax.notes.text.syntax import Node, names_in

HORIZON = "horizon"  # the key of that choice


@dataclass(frozen=True)
class Question:
    """Whether two sides are equal, in a scope and under conditions."""

    sides: tuple[Node, Node]
    scope: Scope
    conditions: tuple[Condition, ...] = ()
    structures: tuple[Structure, ...] = ()
    horizons: tuple[Horizon, ...] = ()  # narrower ones than the whole page, for where that does not fit
    section: int = 0
    is_phrased: bool = False
    edits: Mapping[Definition, Node] = field(default_factory=dict)


class Equation:
    """Raises `Mismatch` if the shapes do not fit under `choices`, and `Unreadable` if no choice would help."""

    def __init__(self, question: Question, choices: Choices) -> None:
        self.question = question
        horizon = choices.choose(HORIZON, [None, *question.horizons], Weight.UNSURE, "what earlier sections define")
        self.reading = Reading(
            question.scope._replace(horizon=horizon), choices, translate, question.edits, question.section
        )
        self.reading.whole_scope = question.scope if horizon else None
        self.graph = self.reading.graph
        self.zeros: list[Term] = []  # what the conditions make zero
        self.guards: list[Term] = []  # what is nonzero where they hold
        self.structures = set(question.structures)
        self.is_left_sound = self.fits = False

    def resolve(self) -> "Equation":
        reading, question = self.reading, self.question
        ctx = Context(reading)
        reading.sides = question.sides if question.is_phrased else tuple(phrased(ctx, side) for side in question.sides)
        reading.mentioned = reading.reach(names_in(Node("list", "", question.sides)))
        conditions = [found.relation for found in question.conditions]
        fixed = {r.args[0].text: self.graph.constant(n) for r in conditions if (n := self._fixed_index(r)) is not None}
        ctx = replace(ctx, indices=fixed)
        conditions = [r for r in conditions if self._fixed_index(r) is None and not self._equates_sizes(ctx, r)]
        left = ctx.term(reading.sides[0])
        self.is_left_sound, doubts = True, len(reading.doubts) + len(reading.unsupported_notation)
        reading.terms = left, ctx.term(reading.sides[1])
        self.is_doubtful = (
            doubts > 0,
            len(reading.doubts) + len(reading.unsupported_notation) > doubts,
        )  # whether each side brought a doubt
        left, right = self._same_shape(*(with_arbitrary_losses(ctx, term) for term in reading.terms))
        self.free = {letter: i for letter, i in reading.free_indices.items() if (left.loose | right.loose) & i.bit}
        self._doubt_escaped_indices(left, right)
        self.sides, self._one_sided = (left, right), left.loose ^ right.loose
        for relation in conditions:
            self._assume(ctx, relation)
        self.sides = tuple(self._for_all(side, list(self.free.values())) for side in self.sides)
        self.below = 0
        for term in (*self.sides, *self.zeros, *self.guards):
            self.below |= term.below
        if any(term.loose for term in (*self.sides, *self.zeros, *self.guards)):
            raise Mismatch("a definition uses an index that is not in its name", certain=False)
        self.variables: list[Variable] = [term.data for term in self.graph.among(self.below, "variable")]
        self.graph.sizes.settle()
        self._attach_counts()
        self.fits = True
        return self

    def _fixed_index(self, relation: Node) -> int | None:
        """The 0 of `j = 0`."""
        is_index = relation.args[0].text in self.reading.scope.survey.index_letters
        return integer(relation.args[1]) if relation.text == "=" and is_index else None

    def _equates_sizes(self, ctx: Context, relation: Node) -> bool:
        if not names_in(relation) <= ctx.survey.sizes or not shifted(relation.args[0]):
            return False
        if relation.text == "=":
            self.graph.sizes.equate(relation.args[0].text, ctx.dim(relation.args[1]))
        return True

    def _same_shape(self, left: Term, right: Term) -> tuple[Term, Term]:
        graph = self.graph
        is_zero = lambda term: term.op == "constant" and term.data == 0
        if is_zero(left) or is_zero(right):
            return (
                (graph.broadcast(left, right.shape), right)
                if is_zero(left)
                else (left, graph.broadcast(right, left.shape))
            )
        if not graph.sizes.unify_shapes(left.shape, right.shape):
            error = graph.mismatch("the left side is {} and the right side is {}", left, right)
            # Authors often write only the diagonal of a Jacobian, or only the nonzero part of a larger derivative.
            is_loose = lambda a, b: (
                a.op == "derivative" and a.args[0].shape and len(a.shape) > len(graph.column(b).shape)
            )
            error.certain = not (is_loose(left, right) or is_loose(right, left))
            raise error
        return left, right

    def _doubt_escaped_indices(self, left: Term, right: Term) -> None:
        for letter, index in self.free.items():
            for side, other, node in zip((left, right), (right, left), self.reading.sides):
                if side.loose & ~other.loose & index.bit and letter in summed_letters(node):
                    self.reading.doubts.append(f"{letter} stands outside its sum, which ends at the next plus or minus")

    def _for_all(self, term: Term, indices: Sequence[Term]) -> Term:
        for index in reversed(indices):
            term = self.graph.table(index, term)
        return term

    def _assume(self, ctx: Context, relation: Node) -> None:
        graph, reading = self.graph, self.reading
        letters = names_in(relation) - ctx.survey.sizes
        indices = {letter for letter in letters if letter in ctx.survey.index_letters or letter in self.free}
        if structure := structure_in(relation):
            self.structures.add(structure)
            if structure.kind == "leading one":  # the rows of X have it too
                self.structures.add(structure._replace(letter=structure.letter.upper()))
            if not any(reading.scope.defined_with(structure.letter)):
                return
        if not (
            indices <= self.free.keys() if letters == indices else reading.reach(letters) - indices & reading.mentioned
        ):
            return
        own = reading.free_indices
        reading.free_indices = dict(self.free) if relation.text != "=" or letters == indices else {}
        relation = phrased(ctx, relation)
        difference = self._difference(ctx, relation) if relation.text == "=" and letters != indices else None
        if difference is not None:
            self.zeros.append(
                self._for_all(difference, [i for i in reading.free_indices.values() if difference.loose & i.bit])
            )
        else:
            reading.free_indices = dict(self.free)
            holds = graph.total(condition(ctx, relation), "min")
            for letter, index in reading.free_indices.items():
                if letter not in self.free and holds.loose & index.bit:
                    holds = graph.reduce("min", index, holds)
            self.sides = tuple(graph.entrywise("select", holds, side, graph.constant(0)) for side in self.sides)
            self.guards.append(graph.total(self._for_all(holds, list(self.free.values())), "max"))
        reading.free_indices = own

    def _difference(self, ctx: Context, relation: Node) -> Term | None:
        """Left minus right, if some variable in it can be moved to make it zero."""
        left, right = map(ctx.term, relation.args)
        if right.op != "constant":
            left, right = self._same_shape(left, right)
        difference = self.graph.entrywise("add", left, self.graph.negative(right))
        return (
            difference if any(not t.data.is_discrete for t in self.graph.among(difference.below, "variable")) else None
        )

    def dims(self) -> list[Dim]:
        """Every size that evaluating needs."""
        terms = self.graph.marked(self.below)
        spans = [term.data for term in terms if term.op == "index"] + [v.span for v in self.variables if v.span]
        dims = [dim for term in terms if term.op != "table" for dim in term.shape]
        dims += [dim for span in spans for dim in (span.low, span.high or span.dim) if dim]
        return dims + [term.data for term in terms if term.op == "size"] + [d for t in terms for d in t.shape]

    def _attach_counts(self) -> None:
        """An `n` that no shape or sum mentions, as in `\\frac{1}{n} \\sum_i`, counts some axis that has no size yet."""
        sizes, terms = self.graph.sizes, self.graph.marked(self.below)
        spans = [term.data for term in terms if term.op == "index"]
        axes = [span.high or span.dim for span in spans] + [d for t in terms if t.op != "table" for d in t.shape]
        for count in (term.data for term in terms if term.op == "size"):
            found = list(dict.fromkeys(sizes.find(dim) for dim in axes))
            if sizes.find(count).name not in {"", *(dim.name for dim in found)}:
                if candidates := [dim for dim in found if dim.is_open]:
                    sizes.unify(self.reading.choices.choose(("count", count.name), candidates, Weight.EITHER), count)
                elif not all(side.depends_on(self.graph.size(count)) for side in self.sides):
                    self.reading.doubts.append(f"nothing says what {count.name} counts")

    def strangers(self, side: int) -> list[Variable]:
        """The variables of one side that the other does not depend on."""
        alone = self.sides[side].below & ~self.sides[1 - side].below
        return [term.data for term in self.graph.among(alone, "variable") if not term.data.hidden]

    @property
    def is_balanced(self) -> bool:
        return not (self.strangers(0) or self.strangers(1))

    def lone_indices(self) -> list[str]:
        return [letter for letter, index in self.free.items() if self._one_sided & index.bit]

    def unlikely_shapes(self) -> int:
        """How many symbols have another shape than their look suggests."""
        return sum(option > 0 for key, option in self.reading.choices.taken().items() if _is_about_symbol(key))

    def guesses(self, marks: int = -1) -> list[Variable]:
        return [term.data for term in self.graph.among(marks, "variable") if is_guess(term)]

    def keys_to_vary(self, error: Mismatch) -> list[object]:
        """The choices that might make the shapes fit: about the symbols involved, then about notation."""
        letters = {letter_of(term.data.name) for term in self.graph.among(error.culprits, "variable")}
        forks = self.reading.choices.forks
        symbols = [key for key in forks if _is_about_symbol(key)]
        involved = [key for key in symbols if letter_of(key[1]) in letters or error.culprits == -1]
        involved.sort(key=lambda key: key[2])  # a bare letter is less sure than one with indices
        return [*involved, *(key for key in forks if key not in symbols and key not in (HORIZON, *LAYOUTS))]


def _is_about_symbol(key: object) -> TypeGuard[tuple[str, str, int]]:
    return isinstance(key, tuple) and key[0] == "symbol"
