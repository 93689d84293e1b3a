"""The state of resolving names: what one reading of a claim has built, and what is bound where a formula stands."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Set
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from derivjax.notes.errors import Cause, Trouble, Unreadable
from derivjax.notes.meaning.algebra import Algebra
from derivjax.notes.meaning.choices import Choices, T, Weight
from derivjax.notes.meaning.graph import Term, Variable
from derivjax.notes.meaning.sizes import Dim, Mismatch, Range, Shape, Sizes
from derivjax.notes.pages.declarations import REALS, Domain
from derivjax.notes.pages.names import LAYERS, Symbol, integer, letter_of, other_weight, symbol_of
from derivjax.notes.pages.scope import Definition, Reference, Scope
from derivjax.notes.pages.survey import Survey
from derivjax.notes.text.syntax import Node, names_in, parts, plain

# An argument is bound under its name and its indices, which are there in a head such as K(x_i, x_j).
Bound = Mapping[tuple[str, tuple[Node, ...]], Term]


class Normal(NamedTuple):
    """The arguments of a normal density."""

    x: Term
    mean: Term
    variance: Term


@dataclass
class Reading:
    """One attempt to give a claim a meaning, under one set of choices."""

    scope: Scope
    choices: Choices
    translate: Callable[["Context", Node], Term]
    edits: Mapping[Definition, Node] = field(default_factory=dict)  # bodies to use instead, to try a repair
    section: int = 0
    sides: tuple[Node, ...] = ()
    terms: tuple[Term, ...] = ()  # of the sides, once both are resolved
    mentioned: set[str] = field(default_factory=set)  # every letter that the claim and its definitions hold
    variables: dict[tuple[str, int], Term] = field(default_factory=dict)  # by name and number of axes
    free_indices: dict[str, Term] = field(default_factory=dict)
    instances: dict[Hashable, Term] = field(default_factory=dict)
    bodies: dict[Definition, Node] = field(default_factory=dict)  # of the definitions used, as they were phrased
    open_definitions: list[Definition] = field(default_factory=list)
    arbitrary: dict[Term, list[Term]] = field(default_factory=dict)  # an undefined loss: what it is differentiated by
    idle_derivatives: list[str] = field(default_factory=list)  # of things that do not depend on the variable
    opaque: dict[Definition, Unreadable] = field(default_factory=dict)  # those that could not be read, and why
    # Constructs that cannot be evaluated, so that a mismatch is no evidence.
    unsupported_notation: list[Unreadable] = field(default_factory=list)
    frozen_letters: set[str] = field(default_factory=set)  # on which something depends in a way that is not modelled
    blocks_derivatives: Unreadable | None = None  # one of those whose stand-in has the wrong derivatives
    normals: dict[Term, Normal] = field(default_factory=dict)  # the normal densities
    tables: dict[str, dict[Any, Shape]] = field(default_factory=lambda: defaultdict(dict))  # see probability.py
    supports: dict[Hashable, Any] = field(default_factory=dict)
    label_ranges: dict[str, Range] = field(default_factory=dict)
    has_constants: bool = False  # some derivative is of a formula without its variable
    may_depend: bool = False  # and that formula holds something undefined, which may hide the variable
    picks_a_winner: bool = False  # it has an \argmax
    whole_scope: Scope | None = None  # if `scope` has forgotten some of its own section
    unspecified: list[str] = field(default_factory=list)  # functions and distributions that were drawn at random
    doubts: list[str] = field(default_factory=list)  # guesses, under which a false claim may be our misreading

    def __post_init__(self) -> None:
        self.graph = Algebra(Sizes(self.scope.survey.smaller, self.scope.history.survey.axes), self.choices)

    @property
    def guess_count(self) -> int:
        return len(self.doubts) + len(self.unspecified) + len(self.unsupported_notation)

    def require_independent(self, body: Node, letter: str) -> None:
        """A name whose definition is not used is a free symbol. That is sound unless a derivative passes through it."""
        letters = self.reach(names_in(body))
        for definition in (*self.opaque, *self._forgotten(letters)):
            own = {letter_of(definition.name), *(plain(found.text) for found in definition.inputs)}
            if letter_of(definition.name) in letters and letter in self.reach(names_in(definition.body)) - own:
                raise self.opaque.get(definition, misfit_of(definition))

    def _forgotten(self, letters: set[str]) -> list[Definition]:
        """The definitions of the claim's own section that lie before its horizon."""
        if self.whole_scope is None:
            return []
        definitions = (found for letter in sorted(letters) for found in self.whole_scope.defined_with(letter))
        return [found for found in definitions if found not in self.bodies and found.section == self.section]

    def reach(self, letters: Set[str]) -> set[str]:
        """`letters`, and those in the definitions that they lead to."""
        key, memory = (self.scope, frozenset(letters)), self.scope.history.memory
        if key not in memory:
            found, pending = set(), list(letters)
            while pending:
                letter = pending.pop()
                if letter not in found:
                    found.add(letter)
                    pending += (new for definition in self.scope.defined_with(letter) for new in definition.mentions)
            memory[key] = found
        return memory[key]


def misfit_of(definition: Definition) -> Unreadable:
    cause = Cause(Trouble.SHAPES, line=definition.line)
    return Unreadable(f"the definition of {definition.name} does not fit here", cause)


@dataclass(frozen=True)
class Context:
    reading: Reading
    bound: Bound = field(default_factory=dict)
    indices: Mapping[str, Term] = field(default_factory=dict)
    layers: Mapping[str, int] = field(default_factory=lambda: LAYERS)

    @property
    def graph(self) -> Algebra:
        return self.reading.graph

    @property
    def scope(self) -> Scope:
        return self.reading.scope

    @property
    def survey(self) -> Survey:
        return self.scope.survey

    def term(self, node: Node) -> Term:
        return self.reading.translate(self, node)

    def choose(self, key: Hashable, options: list[T], weight: Weight, question: str = "") -> T:
        return self.reading.choices.choose(key, options, weight, question)

    def doubt(self, reason: str) -> None:
        self.reading.doubts.append(reason)

    def hidden(self, name: str, shape: Shape, domain: Domain = REALS) -> Term:
        """A variable that the page does not name, such as a weight of an arbitrary function."""
        key, variables = (name, len(shape)), self.reading.variables
        if key not in variables:
            variables[key] = self.graph.variable(Variable(name, shape, domain, declared=True, hidden=True))
        if not self.graph.sizes.unify_shapes(variables[key].shape, shape):
            raise Mismatch(f"{name.partition('[')[0]} is used with two shapes", certain=False)
        return variables[key]

    def binding(self, name: str, term: Term) -> "Context":
        return replace(self, bound={**self.bound, (name, ()): term})

    def argument(self, name: str, indices: tuple[Node, ...] = ()) -> Term | None:
        """What is bound to `name`, in either weight unless the page tells the two apart."""
        if (name, indices) in self.bound or self.scope.tells_apart(name):
            return self.bound.get((name, indices))
        return self.bound.get((other_weight(name), indices))

    def refer(self, symbol: Symbol) -> Reference:
        if not symbol.subscripts and not symbol.tags:
            return self.scope.refer(symbol)
        local = frozenset((*self.indices, *(name for name, indices in self.bound if "_" in name and not indices)))
        options = dict.fromkeys(self.scope.refer(symbol, self.layers, local, other_way=way) for way in (False, True))
        if len(options) == 1:
            return next(iter(options))
        return self.choose(
            ("label", symbol.label()), list(options), Weight.EITHER, f"whether {symbol.label()} is an entry"
        )

    def dim(self, node: Node) -> Dim:
        """A size as written: a number, a name, or a name plus a number. Anything else is a size of its own."""
        terms = parts(node.args[0] if node.text == "( )" else node, "sum")
        offset = sum(filter(None, map(integer, terms)))
        others = [term for term in terms if integer(term) is None]
        symbols = [symbol for symbol in map(symbol_of, others) if symbol and not symbol.rest]
        if len(symbols) == len(others):
            named = [Dim(symbol.label(self.layers)) for symbol in symbols]
            return (named[0] if len(named) == 1 else self.graph.sizes.total(named)).plus(offset)
        if others[0].kind != "brackets":
            self.doubt(f"the size {node} is taken to be unrelated to the other sizes")
        return Dim(str(node))

    def new_index(self, letter: str) -> Term:
        """An index without written bounds. It keeps to a range that was declared for it, if the shapes allow."""
        span = self.graph.sizes.new_range(letter)
        declared = next((d.domain.span for d in self.scope.declarations(letter) if not d.letters), None)
        usual = self.survey.usual_bound.get(letter)
        if declared and self.choose(("range", letter), [True, False], Weight.FIRST):
            span.low, span.high = map(self.dim, declared)
        elif usual and names_in(usual) <= set(map(plain, self.survey.sizes)):
            span.usual = self.dim(usual)
        return self.graph.index(span)

    def free_index(self, letter: str) -> Term:
        """An index that no sum binds: the claim is made for each of its values."""
        if letter not in self.reading.free_indices:
            self.reading.free_indices[letter] = self.new_index(letter)
        return self.reading.free_indices[letter]
