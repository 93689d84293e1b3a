"""What a page has declared, defined and assumed, as it stood at any point of reading."""

import bisect
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple

from derivjax.notes.pages.chance import Signature, variable_letter
from derivjax.notes.pages.declarations import Domain
from derivjax.notes.pages.names import (
    LAYER_LETTERS,
    LAYERS,
    Symbol,
    integer,
    is_capital,
    layer_of,
    letter_of,
    other_weight,
    shifted,
    shifted_letter,
    spell,
    symbol_of,
)
from derivjax.notes.pages.survey import Survey
from derivjax.notes.text.passages import Line
from derivjax.notes.text.syntax import Node, names_in, parts, plain, walk


@dataclass(eq=False)
class Entry:
    name: str
    line: int
    letters: tuple[str, ...] = ()  # the indices of a family: (i,) for x^{(i)} or p_i
    tagged: bool = False  # the first of them stands in ^{(...)}
    section: int = 0
    layer: int | None = None  # the value of l, in an entry for z^{(l)} or z^{(l+1)}: there is one for each layer

    @property
    def layers(self) -> Mapping[str, int]:
        return LAYERS if self.layer is None else {**LAYERS, **dict.fromkeys(LAYER_LETTERS, self.layer)}


@dataclass(eq=False)
class Declaration(Entry):
    sizes: tuple[Node, ...] | None = None
    domain: Domain = field(default_factory=Domain)


@dataclass(eq=False)
class Definition(Entry):
    _: KW_ONLY
    body: Node
    head: Node
    parameters: tuple[Node, ...] = ()  # in the subscript, as in h_\theta
    arguments: tuple[Node, ...] | None = None  # None unless it is a function
    signature: Signature | None = None  # of a probability
    is_claimed: bool = False  # it only stands by, in case a claim should turn out to be a definition
    is_explicit: bool = False  # written with :=
    tentative: bool = False  # written with `=` for a name already known: it counts only where a reading adopts it

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (*self.parameters, *(self.arguments or ()))

    @functools.cached_property
    def mentions(self) -> frozenset[str]:
        return names_in(self.body) | names_in(self.head)

    @functools.cached_property
    def has_shifts(self) -> bool:
        """Whether a subscript in it shifts one of its own indices, as t - 1 does."""
        subscripts = (part.args[0] for part in walk(self.body) if part.kind == "sub")
        items = (item for subscript in subscripts for item in parts(subscript, "list"))
        return any(letter in self.letters and shift for letter, shift in filter(None, map(shifted, items)))


class Reference(NamedTuple):
    name: str
    indices: tuple[Node, ...]
    tagged: bool


class Horizon(NamedTuple):
    """How much of the page a reading heeds."""

    declarations: int  # the time before which they are forgotten
    definitions: int
    survey: Callable[[], Survey]


class Law(NamedTuple):
    r"""`variable \sim distribution`."""

    variable: Node
    distribution: Node
    line: int


class History:
    """Every entry of a page, in the order of reading."""

    def __init__(self, survey: Survey, lines: Sequence[Line]) -> None:
        self.survey = survey
        self.lines = lines
        self.time = self.section = 0
        self.memory: dict[Hashable, Any] = {}  # answers that a scope has given, which never change
        self.letters: list[str] = []  # of each entry
        self.entries: dict[str, list[tuple[int, Entry]]] = defaultdict(list)
        self.names: dict[str, dict[str, None]] = defaultdict(dict)  # by the letter that they are written with
        self.laws: dict[str, list[tuple[int, Law]]] = defaultdict(list)  # by the letter of the variable

    def add(self, entry: Entry) -> None:
        letter = letter_of(entry.name)
        self.time += 1
        entry.section = self.section
        self.names[letter][entry.name] = None
        self.letters.append(letter)
        self.entries[entry.name].append((self.time, entry))

    def add_law(self, law: Law) -> None:
        letter = variable_letter(law.variable)
        self.time += 1
        self.letters.append(letter)
        self.laws[letter].append((self.time, law))

    def place(self, line: int) -> str:
        return str(self.lines[line])

    def is_reused(self, name: str) -> bool:
        definitions = [entry for _, entry in self.entries[name] if isinstance(entry, Definition)]
        return len({definition.line for definition in definitions if not definition.is_claimed}) > 1

    def now(self) -> "Scope":
        return Scope(self, self.time)


class Scope(NamedTuple):
    """The entries made up to `time`."""

    history: History
    time: int
    adopted: frozenset[Definition] = frozenset()
    horizon: Horizon | None = None

    @property
    def survey(self) -> Survey:
        return self.horizon.survey() if self.horizon else self.history.survey

    def entries(self, name: str) -> list[Entry]:
        """The newest entries under `name`, newest first. Bold and plain are one name, unless each has its own."""
        key = self, name
        if key not in self.history.memory:
            self.history.memory[key] = self._exactly(name) or self._exactly(other_weight(name))
        return self.history.memory[key]

    def _exactly(self, name: str) -> list[Entry]:
        timed = self.history.entries.get(name, [])
        end = bisect.bisect_right(timed, self.time, key=lambda item: item[0])
        return [entry for time, entry in reversed(timed[:end]) if self._counts(time, entry)]

    def letters_since(self, earlier: "Scope") -> set[str]:
        return set(self.history.letters[earlier.time : self.time])

    def _counts(self, time: int, entry: Entry) -> bool:
        if not isinstance(entry, Definition):
            return not self.horizon or time > self.horizon.declarations
        return (not self.horizon or time > self.horizon.definitions) and (not entry.tentative or entry in self.adopted)

    def definitions(self, name: str) -> Iterator[Definition]:
        return (entry for entry in self.entries(name) if isinstance(entry, Definition))

    def tells_apart(self, name: str) -> bool:
        return bool(self._exactly(name) and self._exactly(other_weight(name)))

    def defined_with(self, letter: str) -> Iterator[Definition]:
        """The current definitions of all names that are written with `letter`."""
        for name in self.history.names[letter]:
            yield from itertools.islice(self.definitions(name), 2)

    def declarations(self, name: str) -> list[Declaration]:
        return [entry for entry in self.entries(name) if isinstance(entry, Declaration)]

    def laws(self, letter: str) -> list[Law]:
        """The newest law of each variable that is written with `letter`."""
        timed = self.history.laws.get(letter, ())
        return list({plain(str(law.variable)): law for time, law in timed if time <= self.time}.values())

    def function(self, name: str) -> Definition | None:
        return next((found for found in self.definitions(name) if found.arguments is not None), None)

    def refer(
        self,
        symbol: Symbol,
        layers: Mapping[str, int] = LAYERS,
        local: frozenset[str] = frozenset(),
        *,
        other_way: bool = False,
    ) -> Reference:
        """The name and the indices of `symbol`: a known name wins, then indexing.

        `local` are the names that are bound where the symbol stands, as an argument or by a sum.
        A letter that the page never sums over may be an index, as in `p_y`, or a label, as in `b_h`: `other_way` gives
        the less likely of the two.
        """
        if not (symbol.tags or symbol.subscripts):
            return Reference(symbol.stem, (), False)
        key = self, symbol, *layers.values(), local, other_way
        if key not in self.history.memory:
            self.history.memory[key] = _Naming(self, symbol, layers, local, other_way).reference()
        return self.history.memory[key]


class _Naming:
    """Decides which scripts of one symbol are part of its name, and which are indices."""

    def __init__(
        self, scope: Scope, symbol: Symbol, layers: Mapping[str, int], local: frozenset[str], other_way: bool
    ) -> None:
        self.scope, self.symbol, self.layers, self.local, self.other_way = scope, symbol, layers, local, other_way
        self.survey, self.stem, self.items = scope.survey, plain(symbol.stem), symbol.items
        self.index_tags = tuple(filter(self._is_index_tag, symbol.tags))
        self.labels = tuple(tag for tag in symbol.tags if tag not in self.index_tags)
        entries = scope.entries(self._name(0))
        self.is_known_array = any(entry.letters or getattr(entry, "sizes", ()) for entry in entries)
        self.has_letter = any(map(self._is_index_letter, self.items))
        self.is_array = self.is_known_array or self.stem in self.survey.indexed or self.has_letter

    def reference(self) -> Reference:
        count = self._count_in_name()
        return Reference(self._name(count), self.index_tags + self.items[count:], bool(self.index_tags))

    def _name(self, count: int) -> str:
        return spell(self.symbol.stem, self.labels, self.items[:count], self.layers)

    def _count_in_name(self) -> int:
        """How many items of the subscript belong to the name."""
        if any(r"\mid" in below.text for below in self.symbol.subscripts):  # a filter's P_{k \mid k-1}
            return len(self.items)
        for count in range(len(self.items), 0, -1):
            name = self._name(count)
            is_known = self.scope.entries(name) or name in self.local or name in self.survey.sizes
            if is_known and all(map(self._is_index, self.items[count:])):
                return count
        # Indices end a subscript. They may follow a label only after a comma, as in \mu_{B,j}.
        groups = [parts(item, "product") for below in self.symbol.subscripts for item in parts(below, "list")]
        while groups and all(map(self._is_index, groups[-1])):
            groups.pop()
        return sum(map(len, groups))

    def _is_index_letter(self, node: Node) -> bool:
        return self.survey.is_index(node) or shifted_letter(node) in self.local

    def _is_index_tag(self, tag: Node) -> bool:
        if self.scope.entries(spell(self.symbol.stem, (tag,), (), self.layers)):
            return False
        if layer_of(tag, self.layers) is not None:
            return self.stem in self.survey.tagged and len(self.symbol.tags) == 1
        return self._is_index_letter(tag) or any(entry.tagged for entry in self.scope.entries(self.symbol.stem))

    def _is_index(self, item: Node) -> bool:
        if integer(item) is not None:
            return self.is_array or (self.stem in self.survey.wholes and not is_capital(self.stem))
        if item.kind == "scripted":  # p_{y_i}
            inner = symbol_of(item)
            return inner is not None and self.survey.index_count(inner) > 0
        letter = shifted_letter(item)
        if self._is_index_letter(item) or letter == ":":
            return True
        return self._may_be_index(letter) and self._is_likely_index(letter) != self.other_way

    @property
    def _is_full(self) -> bool:
        """Whether it has as many subscripts as its entries have elsewhere."""
        return 1 < len(self.items) == self.survey.indexed.get(self.stem)

    def _may_be_index(self, letter: str) -> bool:
        """For a letter that the page never sums over."""
        most_items = 2 if is_capital(self.stem) or self.has_letter or self._is_full else 1
        if len(letter) != 1 or not letter.islower() or len(self.items) > most_items:
            return False
        is_used_as_array = (self.stem, 0) in self.survey.arrays and letter in "ijkl"
        return self.is_array or is_used_as_array or self.stem == "e" or any(self.scope.definitions(self._name(0)))

    def _is_likely_index(self, letter: str) -> bool:
        if letter not in self.survey.stems or self.has_letter:
            return True
        if len(self.items) == 1:
            return self.is_known_array or letter in "yc"
        return self._is_full and letter in "klmnpqrs"


def layers_meant(symbol: Symbol) -> list[int | None]:
    """The values of l for which a statement about `z^{(l)}` or `z^{(l+1)}` is made: one for each layer."""
    for letter, shift in filter(None, map(shifted, symbol.tags)):
        if letter in LAYER_LETTERS:
            return [layer - shift for layer in range(1, LAYERS["L"] + 1)]
    return [None]


def function_name(name: str, arguments: Node) -> str:
    """Probabilities share one letter, so their event is part of their name: `p(y|)` and `p(y=1|)` are two functions."""
    items = parts(arguments, "list")
    marks = arguments.text.split() if arguments.kind == "list" else []
    is_conditional = r"\mid" in marks and letter_of(name) in ("p", "P", "q", "Q", r"\mathbb{P}")
    if not is_conditional and not any(item.kind == "relation" for item in items):
        return name
    events = items[: marks.index(r"\mid") + 1] if r"\mid" in marks else items
    return f"{name}({','.join(map(_event_name, events))}|)"


def _event_name(event: Node) -> str:
    subject, *values = parts(event, "relation")
    return letter_of(str(subject)) + "".join("=" if integer(value) is None else f"={value}" for value in values)


def call_arguments(arguments: Node) -> tuple[Node, ...]:
    """What a call passes. An event `y = k` passes its k, and `y = 1` passes nothing."""
    passed = []
    for item in parts(arguments, "list"):
        if item.kind != "relation":
            passed.append(item)
        elif integer(item.args[-1]) is None:
            passed.append(item.args[-1])
    return tuple(passed)


def call_of(function: Definition) -> Node:
    """The call that a function's bare name stands for: `J` is `J(\\theta)`."""
    return Node("default", args=(Node("name", function.name),))
