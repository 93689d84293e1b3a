"""One reading of a claim, as graphs for its two sides and for the conditions that it is made under."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeGuard

from derivjax.notes.meaning.algebra import is_guess
from derivjax.notes.meaning.calculus import LAYOUTS, with_arbitrary_losses
from derivjax.notes.meaning.choices import Choices, Weight
from derivjax.notes.meaning.context import Context, Reading
from derivjax.notes.meaning.definitions import summed_letters
from derivjax.notes.meaning.graph import QUADRATURES, Term, Variable
from derivjax.notes.meaning.phrasing import phrased
from derivjax.notes.meaning.probability import with_tables
from derivjax.notes.meaning.resolve import translate
from derivjax.notes.meaning.sizes import Dim, Mismatch
from derivjax.notes.meaning.sums import condition
from derivjax.notes.pages.conditions import INEQUALITIES, Condition, Structure, structure_in
from derivjax.notes.pages.names import integer, letter_of, shifted
from derivjax.notes.pages.scope import Definition, Horizon, Scope
from derivjax.notes.text.syntax import Node, listed, names_in, substitute_members
from derivjax.notes.verdicts.relations import Sides, substituted, up_to_constant, without_constants

HORIZON = "horizon"  # the key of that choice


@dataclass(frozen=True)
class Question:
    """Whether a relation holds between two sides, in a scope and under conditions."""

    sides: tuple[Node, Node]
    scope: Scope
    conditions: tuple[Condition, ...] = ()
    structures: tuple[Structure, ...] = ()
    horizons: tuple[Horizon, ...] = ()  # narrower ones than the whole page, for where that does not fit
    section: int = 0
    relation: str = "="
    head: Node | None = None  # the first side of its chain
    solves: Condition | None = None  # if the question is whether the right side is a solution of this equation
    substitutions: tuple[Node, ...] = ()  # equations whose right side is put for their left, wherever that stands
    allows_constant: bool = False  # the sides may differ by a constant term, though neither says so
    varies_all: bool = False  # that constant must be free of every variable that both sides have
    is_phrased: bool = False
    edits: Mapping[Definition, Node] = field(default_factory=dict)


class Equation:
    """`resolve` raises `Mismatch` if the shapes do not fit under `choices`, and `Unreadable` if none would."""

    def __init__(self, question: Question, choices: Choices) -> None:
        self.question, self.choices = question, choices
        horizon = choices.choose(HORIZON, [None, *question.horizons], Weight.UNSURE, "what earlier sections define")
        scope = question.scope._replace(horizon=horizon)
        self.reading = Reading(scope, choices, translate, question.edits, question.section)
        self.reading.whole_scope = question.scope if horizon else None
        self.graph = self.reading.graph
        self.zeros: list[Term] = []  # what the conditions make zero
        self.guards: list[Term] = []  # what is nonzero where they hold
        self.structures = set(question.structures)
        self.written: tuple[Node, ...] = ()  # the sides without any "+ const"
        self.subject = ""  # what a constant factor or term must be free of, if the claim allows one
        self.is_doubtful = [False, False]  # whether each side brought a doubt
        self.unspecified: list[set[Hashable]] = [set(), set()]
        self.is_left_sound = self.fits = False

    @property
    def is_inequality(self) -> bool:
        return self.question.relation in INEQUALITIES

    def resolve(self) -> "Equation":
        reading, question = self.reading, self.question
        ctx = Context(reading)
        reading.sides = question.sides if question.is_phrased else tuple(phrased(ctx, side) for side in question.sides)
        for old, new in (relation.args for relation in question.substitutions):
            reading.sides = tuple(
                substitute_members(side, phrased(ctx, old), phrased(ctx, new)) for side in reading.sides
            )
        reading.mentioned = reading.reach(names_in(listed(*question.sides)))
        ctx, conditions = self._with_cases(ctx)
        left, right = self._resolved_sides(ctx)
        self.free = {letter: i for letter, i in reading.free_indices.items() if (left.loose | right.loose) & i.bit}
        self._doubt_escaped_indices(left, right)
        self.sides, self._one_sided = (left, right), left.loose ^ right.loose
        for relation in conditions:
            self._assume(ctx, relation)
        self._complete(ctx)
        self.graph.sizes.settle()
        self._attach_counts()
        self.fits = True
        return self

    def _with_cases(self, ctx: Context) -> tuple[Context, list[Node]]:
        """Apply the conditions that fix an index or a size, and return the others."""
        fixed, others = {}, []
        for relation in (found.relation for found in self.question.conditions):
            value = self._fixed_index(relation)
            if value is not None:
                fixed[relation.args[0].text] = self.graph.constant(value)
            elif not self._equates_sizes(ctx, relation):
                others.append(relation)
        return replace(ctx, indices=fixed), others

    def _resolved_sides(self, ctx: Context) -> Sides:
        reading, question = self.reading, self.question
        if question.solves:
            equation = self._same_shape(*(ctx.term(phrased(ctx, side)) for side in question.solves.relation.args))
            return substituted(ctx, reading.sides[0], ctx.term(reading.sides[1]), equation)
        written = self.written = without_constants(ctx, reading.sides) if question.relation == "=" else reading.sides
        reading.terms = self._side(ctx, written, 0), self._side(ctx, written, 1)
        self.unspecified = [self._unspecified(term) for term in reading.terms]
        sides = self._same_shape(*(with_arbitrary_losses(ctx, term) for term in reading.terms))
        if question.relation == r"\propto" or question.allows_constant or written != reading.sides:
            is_factor = question.relation == r"\propto"
            sides, self.subject = up_to_constant(ctx, sides, question.head, is_factor, question.varies_all)
        return sides

    def _side(self, ctx: Context, written: Sequence[Node], side: int) -> Term:
        before = self.reading.guess_count
        term = ctx.term(written[side])
        self.is_left_sound = True
        self.is_doubtful[side] = self.reading.guess_count > before
        return term

    def _unspecified(self, side: Term) -> set[Hashable]:
        """The arbitrary functions, the probabilities and the random values that a side is written with."""
        terms = self.graph.marked(side.below)
        functions = {term.data for term in terms if term.op in ("arbitrary", "probability")}
        return functions | {term.data for term in terms if term.op == "variable" and term.data.hidden}

    def _complete(self, ctx: Context) -> None:
        """Make the sides arrays over their free indices, and write out their probabilities."""
        left, right = (with_tables(ctx, self._for_all(side, list(self.free.values()))) for side in self.sides)
        self.sides = left, right
        self.zeros = [with_tables(ctx, term) for term in self.zeros]
        self.guards = [with_tables(ctx, term) for term in self.guards]
        self.below = 0
        for term in (*self.sides, *self.zeros, *self.guards):
            if term.loose:
                raise Mismatch("a definition uses an index that is not in its name", certain=False)
            self.below |= term.below
        self.terms = self.graph.marked(self.below)
        self.variables: list[Variable] = [term.data for term in self.terms if term.op == "variable"]
        self.has_quadrature = any(term.op in QUADRATURES for term in self.terms)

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

    def _same_shape(self, left: Term, right: Term) -> Sides:
        """A zero has any shape, and a bound that is a number holds for each entry."""
        graph = self.graph
        has_any_shape = lambda term: term.op == "constant" and (term.data == 0 or self.is_inequality)
        if has_any_shape(left):
            return graph.broadcast(left, right.shape), right
        if has_any_shape(right):
            return left, graph.broadcast(right, left.shape)
        if not graph.sizes.unify_shapes(left.shape, right.shape):
            error = graph.mismatch("the left side is {} and the right side is {}", left, right)
            error.certain = not (self._is_abridged(left, right) or self._is_abridged(right, left))
            raise error
        return left, right

    def _is_abridged(self, whole: Term, part: Term) -> bool:
        """Authors often write only the diagonal of a Jacobian, or only the nonzero part of a larger derivative."""
        is_jacobian = whole.op == "derivative" and bool(whole.args[0].shape)
        return is_jacobian and len(whole.shape) > len(self.graph.column(part).shape)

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
        reading = self.reading
        structure = structure_in(relation)
        if structure:
            self.structures.add(structure)
            if structure.kind == "leading one":  # the rows of X have it too
                self.structures.add(structure._replace(letter=structure.letter.upper()))
            if not any(reading.scope.defined_with(structure.letter)):
                return
        letters = names_in(relation) - ctx.survey.sizes
        indices = letters & (ctx.survey.index_letters | self.free.keys())
        if letters == indices:
            is_relevant = indices <= self.free.keys()
        else:
            is_relevant = bool((reading.reach(letters) - indices) & reading.mentioned)
        if not is_relevant:
            return
        own = reading.free_indices
        is_equation = relation.text == "=" and letters != indices
        if not (is_equation and self._assume_equation(ctx, phrased(ctx, relation))):
            self._assume_case(ctx, phrased(ctx, relation))
        reading.free_indices = own

    def _assume_equation(self, ctx: Context, relation: Node) -> bool:
        """It holds for all values of its own indices. False if no variable can be moved to make it hold."""
        indices = self.reading.free_indices = {}
        difference = self._difference(ctx, relation)
        if difference is not None:
            self.zeros.append(self._for_all(difference, [i for i in indices.values() if difference.loose & i.bit]))
        return difference is not None

    def _assume_case(self, ctx: Context, relation: Node) -> None:
        """The sides are compared only where it holds."""
        graph = self.graph
        indices = self.reading.free_indices = dict(self.free)
        holds = graph.total(condition(ctx, relation), "min")
        for letter, index in indices.items():
            if letter not in self.free and holds.loose & index.bit:
                holds = graph.reduce("min", index, holds)
        left, right = (graph.entrywise("select", holds, side, graph.constant(0)) for side in self.sides)
        self.sides = left, right
        self.guards.append(graph.total(self._for_all(holds, list(self.free.values())), "max"))

    def _difference(self, ctx: Context, relation: Node) -> Term | None:
        """Left minus right, if some variable in it can be moved to make it zero."""
        left, right = map(ctx.term, relation.args)
        if right.op != "constant":
            left, right = self._same_shape(left, right)
        difference = self.graph.entrywise("add", left, self.graph.negative(right))
        can_move = any(not term.data.is_discrete for term in self.graph.among(difference.below, "variable"))
        return difference if can_move or self._unspecified(difference) else None

    def _axes(self) -> list[Dim]:
        """The sizes that the indices run up to, and those of the arrays."""
        spans = [term.data for term in self.terms if term.op == "index"]
        shapes = [term.shape for term in self.terms if term.op != "table"]
        return [span.high or span.dim for span in spans] + [dim for shape in shapes for dim in shape]

    def dims(self) -> list[Dim]:
        """Every size that evaluating needs."""
        spans = [term.data for term in self.terms if term.op == "index"]
        spans += [variable.span for variable in self.variables if variable.span]
        dims = [dim for term in self.terms if term.op != "table" for dim in term.shape]
        dims += [dim for span in spans for dim in (span.low, span.high or span.dim) if dim]
        return dims + self._counts() + [dim for term in self.terms for dim in term.shape]

    def _counts(self) -> list[Dim]:
        return [term.data for term in self.terms if term.op == "size"]

    def _attach_counts(self) -> None:
        r"""An `n` that no shape or sum mentions, as in `\frac{1}{n} \sum_i`, counts some axis that has no size yet."""
        sizes, axes = self.graph.sizes, self._axes()
        for count in self._counts():
            found = list(dict.fromkeys(map(sizes.find, axes)))
            if sizes.find(count).name in {"", *(dim.name for dim in found)}:
                continue
            candidates = [dim for dim in found if dim.is_open]
            if candidates:
                sizes.unify(self.choices.choose(("count", count.name), candidates, Weight.EITHER), count)
            elif not all(side.depends_on(self.graph.size(count)) for side in self.sides):
                self.reading.doubts.append(f"nothing says what {count.name} counts")

    def named_variables(self) -> list[Variable]:
        """Those that the page writes, whether or not the shapes fit."""
        return [term.data for term in self.graph.among(-1, "variable") if not term.data.hidden]

    def is_integrated(self, variable: Variable) -> bool:
        """Whether it is a number that only a quadrature runs over."""
        return self.fits and self.has_quadrature and not variable.shape and variable not in self.variables

    def one_sided_variables(self, side: int) -> list[Variable]:
        """The variables of one side that the other does not depend on."""
        if self.subject or self.question.solves:
            return []
        alone = self.sides[side].below & ~self.sides[1 - side].below
        return [term.data for term in self.graph.among(alone, "variable") if not term.data.hidden]

    @property
    def is_balanced(self) -> bool:
        return not (self.one_sided_variables(0) or self.one_sided_variables(1))

    def lone_indices(self) -> list[str]:
        return [letter for letter, index in self.free.items() if self._one_sided & index.bit]

    def unlikely_shapes(self) -> int:
        """How many symbols have another shape than their look suggests."""
        return sum(option > 0 for key, option in self.choices.taken().items() if is_about_symbol(key))

    def guesses(self, marks: int = -1) -> list[Variable]:
        return [term.data for term in self.graph.among(marks, "variable") if is_guess(term)]

    def keys_to_vary(self, error: Mismatch) -> list[Hashable]:
        """The choices that might make the shapes fit: about the symbols involved, then about notation."""
        letters = {letter_of(term.data.name) for term in self.graph.among(error.culprits, "variable")}
        symbols = [key for key in self.choices.forks if is_about_symbol(key)]
        involved = [key for key in symbols if letter_of(key[1]) in letters or error.culprits == -1]
        involved.sort(key=lambda key: key[2])  # a bare letter is less sure than one with indices
        return [*involved, *(key for key in self.choices.forks if key not in (*symbols, HORIZON, *LAYOUTS))]


def is_about_symbol(key: object) -> TypeGuard[tuple[str, str, int]]:
    """The key of a choice of shape holds the symbol's name and the number of its indices."""
    return isinstance(key, tuple) and key[0] == "symbol"
