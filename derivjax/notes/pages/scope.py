"""What a page has declared, defined and assumed, as it stood at any point of reading."""

import bisect
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple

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
    spell,
    symbol_of,
)
from derivjax.notes.pages.survey import Survey
from derivjax.notes.text.passages import Line
from derivjax.notes.text.syntax import Node, names_in, parts, plain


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
    is_claimed: bool = False  # it only stands by, in case a claim should turn out to be a definition
    is_explicit: bool = False  # written with :=
    tentative: bool = False  # written with `=` for a name already known: it counts only where a reading adopts it

    @functools.cached_property
    def mentions(self) -> frozenset[str]:
        return names_in(self.body) | names_in(self.head)


class Reference(NamedTuple):
    name: str
    indices: tuple[Node, ...]
    tagged: bool


class Horizon(NamedTuple):
    """How much of the page a reading heeds."""

    declarations: int  # the time before which they are forgotten
    definitions: int
    survey: Callable[[], Survey]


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

    def add(self, entry: Entry) -> None:
        self.names[letter_of(entry.name)][entry.name] = None
        self.time, entry.section = self.time + 1, self.section
        self.letters.append(letter_of(entry.name))
        self.entries[entry.name].append((self.time, entry))

    def place(self, line: int) -> str:
        return str(self.lines[line])

    def is_reused(self, name: str) -> bool:
        return (
            len(
                {
                    entry.line
                    for _, entry in self.entries[name]
                    if isinstance(entry, Definition) and not entry.is_claimed
                }
            )
            > 1
        )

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
        if (key := (self, name)) not in self.history.memory:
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
        if (key := (self, symbol, *layers.values(), local, other_way)) not in self.history.memory:
            self.history.memory[key] = self._refer(symbol, layers, local, other_way)
        return self.history.memory[key]

    def _refer(self, symbol: Symbol, layers: Mapping[str, int], local: frozenset[str], other_way: bool) -> Reference:
        survey, stem = self.survey, plain(symbol.stem)
        is_known = lambda name: bool(self.entries(name)) or name in local or name in survey.sizes

        def is_letter(node: Node) -> bool:
            return (found := shifted(node)) is not None and (found[0] in survey.index_letters or found[0] in local)

        def is_index_tag(tag: Node) -> bool:
            if self.entries(spell(symbol.stem, (tag,), (), layers)):
                return False
            if layer_of(tag, layers) is not None:
                return stem in survey.tagged and len(symbol.tags) == 1
            return is_letter(tag) or any(entry.tagged for entry in self.entries(symbol.stem))

        index_tags = tuple(filter(is_index_tag, symbol.tags))
        labels = tuple(tag for tag in symbol.tags if tag not in index_tags)
        items, name = symbol.items, spell(symbol.stem, labels, (), layers)
        is_known_array = any(entry.letters or getattr(entry, "sizes", ()) for entry in self.entries(name))
        is_array, has_letter = is_known_array or stem in survey.indexed, any(map(is_letter, items))

        def is_index(item: Node) -> bool:
            if integer(item) is not None:
                return is_array or (stem in survey.wholes and not is_capital(stem)) or has_letter
            if item.kind == "scripted":  # p_{y_i}
                inner = symbol_of(item)
                return inner is not None and survey.index_count(inner) > 0
            letter = (shifted(item) or ("",))[0]
            if is_letter(item) or letter == ":":
                return True
            is_full = 1 < len(items) == survey.indexed.get(stem)  # as many as its entries have elsewhere
            if len(letter) != 1 or not letter.islower() or len(items) > 1 + (is_capital(stem) or has_letter or is_full):
                return False
            is_likely = letter not in survey.stems or (len(items) == 1 and (is_known_array or letter in "yc"))
            may_be_array = is_array or has_letter or stem == "e" or any(self.definitions(name))
            may_be_array |= (stem, 0) in survey.arrays and letter in "ijkl"
            return may_be_array and (is_likely or has_letter or (is_full and letter in "klmnpqrs")) != other_way

        for cut in range(len(items), 0, -1):
            if is_known(label := spell(symbol.stem, labels, items[:cut], layers)) and all(map(is_index, items[cut:])):
                return Reference(label, index_tags + items[cut:], bool(index_tags))
        # Indices end a subscript. They may follow a label only after a comma, as in \mu_{B,j}.
        groups = [parts(item, "product") for sub in symbol.subscripts for item in parts(sub, "list")]
        while groups and all(map(is_index, groups[-1])):
            groups.pop()
        cut = sum(map(len, groups))
        return Reference(spell(symbol.stem, labels, items[:cut], layers), index_tags + items[cut:], bool(index_tags))


def layers_meant(symbol: Symbol) -> list[int | None]:
    """The values of l for which a statement about `z^{(l)}` or `z^{(l+1)}` is made: one for each layer."""
    for letter, shift in filter(None, map(shifted, symbol.tags)):
        if letter in LAYER_LETTERS:
            return [layer - shift for layer in range(1, LAYERS["L"] + 1)]
    return [None]


def function_name(name: str, arguments: Node) -> str:
    """Probabilities share one letter, so their event is part of their name: `p(y|)` and `p(y=1|)` are two functions."""
    items, marks = parts(arguments, "list"), arguments.text.split() if arguments.kind == "list" else []
    is_event = any(item.kind == "relation" for item in items)
    if not is_event and (r"\mid" not in marks or letter_of(name) not in ("p", "P", "q", "Q", r"\mathbb{P}")):
        return name
    events = []
    for item in items[: marks.index(r"\mid") + 1] if r"\mid" in marks else items:
        subject, *value = parts(item, "relation")
        events.append(letter_of(str(subject)) + "".join(f"={v}" if integer(v) is not None else "=" for v in value))
    return f"{name}({','.join(events)}|)"


def call_arguments(arguments: Node) -> tuple[Node, ...]:
    """What a call passes. An event `y = k` passes its k, and `y = 1` passes nothing."""
    values = (item.args[-1] if item.kind == "relation" else item for item in parts(arguments, "list"))
    return tuple(v for v, item in zip(values, parts(arguments, "list")) if v is item or integer(v) is None)


def call_of(function: Definition) -> Node:
    """The call that a function's bare name stands for: `J` is `J(\\theta)`."""
    return Node("default", args=(Node("name", function.name),))
