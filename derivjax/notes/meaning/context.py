"""The state of resolving names: what one reading of a claim has built, and what is bound where a formula stands."""

from collections.abc import Callable, Hashable, Mapping, Set
from dataclasses import dataclass, field, replace

from derivjax.notes.errors import Unreadable
from derivjax.notes.meaning.algebra import Algebra
from derivjax.notes.meaning.choices import Choices, T, Weight
from derivjax.notes.meaning.graph import Term
from derivjax.notes.meaning.sizes import Dim, Sizes
from derivjax.notes.pages.names import LAYERS, Symbol, integer, letter_of, other_weight, symbol_of
from derivjax.notes.pages.scope import Definition, Reference, Scope
from derivjax.notes.pages.survey import Survey
from derivjax.notes.text.syntax import Node, names_in, parts, plain

# An argument is bound under its name and its indices, which are there in a head such as K(x_i, x_j).
Bound = Mapping[tuple[str, tuple[Node, ...]], Term]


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
    open_definitions: list[Hashable] = field(default_factory=list)
    arbitrary: dict[Term, list[Term]] = field(default_factory=dict)  # an undefined loss: what it is differentiated by
    idle_derivatives: list[str] = field(default_factory=list)  # of things that do not depend on the variable
    opaque: dict[Definition, Unreadable] = field(default_factory=dict)  # those that could not be read, and why
    # Constructs that cannot be evaluated, so that a mismatch is no evidence.
    unsupported_notation: list[Unreadable] = field(default_factory=list)
    has_constants: bool = False  # some derivative is of a formula without its variable
    may_depend: bool = False  # and that formula holds something undefined, which may hide the variable
    picks_a_winner: bool = False  # it has an \argmax
    whole_scope: Scope | None = None  # if `scope` has forgotten some of its own section
    doubts: list[str] = field(default_factory=list)  # guesses, under which a false claim may be our misreading

    def __post_init__(self) -> None:
        self.graph = Algebra(Sizes(self.scope.survey.smaller, self.scope.history.survey.axes), self.choices)

    def require_independent(self, body: Node, letter: str) -> None:
        """A name whose definition is not used is a free symbol. That is sound unless a derivative passes through it."""
        letters, whole = self.reach(names_in(body)), self.whole_scope
        forgotten = (d for other in letters for d in whole.defined_with(other) if d not in self.bodies) if whole else ()
        for definition in (*self.opaque, *(d for d in forgotten if d.section == self.section)):
            own = {letter_of(definition.name), *(plain(found.text) for found in definition.arguments or ())}
            if letter_of(definition.name) in letters and letter in self.reach(names_in(definition.body)) - own:
                misfit = Unreadable(f"the definition of {definition.name} does not fit here")
                raise self.opaque.get(definition, misfit)

    def reach(self, letters: Set[str]) -> set[str]:
        """`letters`, and those in the definitions that they lead to."""
        if (key := (self.scope, frozenset(letters))) not in (memory := self.scope.history.memory):
            found, pending = set(), list(letters)
            while pending:
                if (letter := pending.pop()) not in found:
                    found.add(letter)
                    pending += (new for definition in self.scope.defined_with(letter) for new in definition.mentions)
            memory[key] = found
        return memory[key]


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
        numbers = [value for term in terms if (value := integer(term)) is not None]
        others = [term for term in terms if integer(term) is None]
        if len(others) == 1 and (symbol := symbol_of(others[0])) and not symbol.rest:
            return Dim(symbol.label(self.layers), sum(numbers))
        if others and others[0].kind != "brackets":
            self.doubt(f"the size {node} is taken to be unrelated to the other sizes")
        return Dim(str(node)) if others else Dim("", sum(numbers))

    def new_index(self, letter: str) -> Term:
        """An index without written bounds. It keeps to a range that was declared for it, if the shapes allow."""
        span = self.graph.sizes.new_range(letter)
        declared = next((d.domain.span for d in self.scope.declarations(letter) if not d.letters), None)
        if declared and self.choose(("range", letter), [True, False], Weight.FIRST):
            span.low, span.high = map(self.dim, declared)
        elif (usual := self.survey.usual_bound.get(letter)) and names_in(usual) <= set(map(plain, self.survey.sizes)):
            span.usual = self.dim(usual)
        return self.graph.index(span)

    def free_index(self, letter: str) -> Term:
        """An index that no sum binds: the claim is made for each of its values."""
        if letter not in self.reading.free_indices:
            self.reading.free_indices[letter] = self.new_index(letter)
        return self.reading.free_indices[letter]
