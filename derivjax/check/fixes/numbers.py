"""Writes a measured factor as a person would have: in the names of the code, and in numbers that f holds."""

import ast
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NamedTuple

from derivjax.check.diagnose.sizes import names_of_sizes
from derivjax.check.fixes.sites import Names, Site, last_name, seen

NUMERIC = "a number"
_MOST_SYMBOLS = 16
_MOST_WAYS = 6  # of writing one factor
_CONSTANTS = {"pi": math.pi, "log(2)": math.log(2), "log(10)": math.log(10), "sqrt(2)": 2**0.5}
_MOST_PAIRED = 8  # literals whose products are tried

# How unlikely each symbol is as part of a factor.
_TWO, _READ, _NAMED_SIZE, _LITERAL, _SIZE, _COMPUTED, _RARE = 1.0, 1.1, 1.2, 1.3, 1.6, 2.2, 3.0
_NAMED_IN_F = 0.05  # less, for a name that f has too


@dataclass
class Clues:
    """What a call of f is made of."""

    sites: set[int] = field(default_factory=set)
    words: dict[str, None] = field(default_factory=dict)  # its names and keys, and the names of its operations
    literals: dict[float, None] = field(default_factory=dict)
    named: set[float] = field(default_factory=set)  # the numbers that it reads by name
    # The rest is about numbers that confirming an edit cannot move, such as sizes.
    constants: set[float] = field(default_factory=set)  # all that enter the arithmetic, other than literals
    sizes: set[float] = field(default_factory=set)  # those of them that an array's size may stand for
    twofold: set[float] = field(default_factory=set)  # those that are a setting, and also a length or another setting
    unmoved: set[float] = field(default_factory=set)  # the settings that stay, whether or not they enter it

    def note(self, site: Site, value: Any, _: FrameType) -> None:
        if site.number in self.sites:
            return
        self.sites.add(site.number)
        is_text = isinstance(site.node, ast.Constant) and isinstance(value, str)
        self.words[value if is_text else last_name(site.node)] = None
        found = seen(value)
        if found is None or found.number is None or not math.isfinite(found.number):
            return
        if isinstance(site.node, ast.Constant):
            self.literals[abs(found.number)] = None
        elif isinstance(site.node, ast.Name | ast.Attribute | ast.Subscript):
            self.named.add(found.number)

    def plain_numbers(self) -> dict[float, float]:
        """The numbers that differentiating f's literals can bring, each with its cost. An edit types no other."""
        literals = [k for k in self.literals if k]
        pairs = itertools.combinations(literals[:_MOST_PAIRED], 2)
        costs = {a * b: _RARE for a, b in pairs} | {k * (k - 1): _RARE for k in literals if k > 1}
        costs |= {2 * k: _LITERAL + _TWO for k in literals}
        return costs | dict.fromkeys(literals, _LITERAL) | {2.0: _TWO}

    def is_ambiguous(self, factor: float, slack: float = 1e-9) -> bool:
        """Whether two explanations of a factor cannot be told apart, as `2` and `len(y)` cannot with two rows."""

        def is_among(numbers: Any) -> bool:
            return any(math.isclose(abs(factor), k**power, rel_tol=slack) for k in numbers for power in (1, -1))

        if not is_among(k * n for n in self.constants for k in (1, 2, 0.5)):
            return False
        return is_among([1.0, *self.plain_numbers()]) or is_among(k * n for n in self.twofold for k in (1, 2, 0.5))

    def is_idle(self, number: float | None) -> bool:
        """Whether it is a setting on which f does not depend, and so would mend a derivative only by coincidence."""
        return number in self.unmoved and abs(number) not in self.constants


def literal(value: float) -> str:
    return f"{value:.12g}".replace("e-0", "e-").replace("e+", "e")


class Written(NamedTuple):
    """A product of symbols over another."""

    cost: float
    above: tuple[str, ...] = ()
    below: tuple[str, ...] = ()
    is_negative: bool = False
    moving: float = 1.0  # the value of those symbols that confirming an edit moves

    @property
    def is_numeric(self) -> bool:
        return all(symbol[0].isdigit() for symbol in self.above + self.below)

    @property
    def idea(self) -> str:
        """If one plain number has failed at other sizes or options, so will the rest."""
        return NUMERIC if self.is_numeric else self.times()

    def times(self, text: str = "") -> str:
        """The formula for this multiple of `text`."""
        formula = " * ".join(filter(None, (*self.above, text))) or "1"
        if len(self.below) > 1:
            formula += f" / ({' * '.join(self.below)})"
        elif self.below:
            formula += f" / {self.below[0]}"
        return f"-{formula}" if self.is_negative else formula

    def by(self, other: "Written") -> "Written":
        above, below = self.above + other.above, self.below + other.below
        return Written(self.cost + other.cost, above, below, moving=self.moving * other.moving)

    def reciprocal(self) -> "Written":
        return Written(self.cost + 0.1, self.below, self.above, moving=1 / self.moving)


class _Symbol(NamedTuple):
    cost: float
    text: str
    value: float


class _Part(NamedTuple):
    """One factor of a product, with its value."""

    written: Written
    value: float


def _size_symbols(names: Names, clues: Clues, texts: str) -> Iterator[_Symbol]:
    """`texts` is the source of both functions."""
    shapes = [found.shape for found in names.values.values()]
    square = {size for shape in shapes for size in shape if shape.count(size) > 1}  # which axis is meant is unknown
    for array, found in names.values.items():
        for name in names_of_sizes(array, found.shape, texts, is_tensor=found.library == "torch"):
            if name.size in clues.sizes and name.size not in square:
                yield _Symbol(_SIZE + name.cost, name.text, name.size)


def _named_symbols(names: Names, clues: Clues) -> Iterator[_Symbol]:
    """The single numbers in scope. One that f reads is the likeliest, and a computed one the least likely."""
    for name, (_, kind, number, _) in names.values.items():
        if not (number and math.isfinite(number)):
            continue
        is_assigned, is_integer = name in names.assigned, kind == "i"
        is_used_by_f = not {number, number - 1}.isdisjoint(clues.constants | clues.named)  # as n, or as n - 1
        if is_integer and is_assigned and not is_used_by_f:
            continue
        if number in clues.named or (name in clues.words and not is_assigned):
            cost = _READ
        elif is_integer:
            cost = _NAMED_SIZE
        else:
            cost = _COMPUTED
        if name in clues.words:
            cost -= _NAMED_IN_F
        yield _Symbol(cost, name, number)


def _likeliest_symbols(names: Names, clues: Clues, texts: str) -> list[_Symbol]:
    chosen: list[_Symbol] = []
    for symbol in sorted([*_size_symbols(names, clues, texts), *_named_symbols(names, clues)]):
        synonyms = sum(other.value == symbol.value for other in chosen)
        if synonyms < 3 and (symbol.value != 1 or symbol.cost <= _READ):
            chosen.append(symbol)
    return chosen[:_MOST_SYMBOLS]


def _part(symbol: _Symbol, clues: Clues, form: str = "{}", value: float | None = None, cost: float = 0.0) -> _Part:
    """The symbol, or a function of it that has this form and value."""
    if value is None:
        value = symbol.value
    moving = 1.0 if abs(symbol.value) in clues.constants else value
    return _Part(Written(symbol.cost + cost, (form.format(symbol.text),), moving=moving), value)


def _functions_of(symbols: list[_Symbol], clues: Clues) -> list[_Part]:
    parts = [_part(s, clues, "{}**2", s.value**2, 1) for s in symbols]
    parts += [_part(s, clues, "{}**0.5", s.value**0.5, 1.5) for s in symbols if s.value > 0]
    parts += [_part(s, clues, "({} - 1)", s.value - 1, 1.5) for s in symbols if s.value > 2]
    parts += [_part(s, clues, "(1 - {})", 1 - s.value, 1.5) for s in symbols if 0 < s.value < 1]
    return parts


def _library_constants(names: Names) -> list[_Part]:
    module = names.modules.get("numpy") or names.modules.get("jax.numpy") or names.modules.get("math")
    if not module:
        return []
    parts = [_Part(Written(_RARE, (f"{module}.{text}",)), value) for text, value in _CONSTANTS.items()]
    return [*parts, _Part(Written(_RARE, (f"{module}.pi",), ("180",)), math.pi / 180)]


def _with_reciprocals(parts: list[_Part]) -> list[_Part]:
    return parts + [_Part(written.reciprocal(), 1 / value) for written, value in parts if value]


def _plain_numbers(clues: Clues) -> dict[float, Written]:
    plain = {1.0: Written(0)}
    for number, cost in sorted(clues.plain_numbers().items(), key=lambda item: item[1]):
        plain.setdefault(number, Written(cost, (literal(number),)))
        cost_as_divisor = cost if number == round(number) else cost + 0.1
        plain.setdefault(1 / number, Written(cost_as_divisor, (), (literal(number),)))
    return plain


def _products(size: float, slack: float, names: Names, clues: Clues, texts: str) -> Iterator[_Part]:
    """Those of a plain number and up to two symbols whose absolute value is `size`, within a relative `slack`."""
    plain, chosen = _plain_numbers(clues), _likeliest_symbols(names, clues, texts)
    symbols = _with_reciprocals([_part(symbol, clues) for symbol in chosen])
    functions = _with_reciprocals(_functions_of(chosen, clues) + _library_constants(names))
    is_near = lambda value: abs(abs(value) - size) <= slack * size
    yield from (_Part(written, number) for number, written in plain.items() if is_near(number))
    common = [number for number, written in plain.items() if written.cost < _RARE]
    for part, number in itertools.product(symbols + functions, common):
        if is_near(number * part.value):
            yield _Part(plain[number].by(part.written), part.value)
    if slack >= 1e-5:  # among thousands of products, one would match a rough value by chance
        return
    pairs = itertools.chain(itertools.combinations(symbols, 2), itertools.product(symbols, functions))
    for (first, second), number in itertools.product(pairs, (1.0, 2.0, 0.5)):
        if is_near(number * first.value * second.value):
            yield _Part(plain[number].by(first.written).by(second.written), first.value * second.value)


def ways_to_write(value: float, error: float, names: Names, clues: Clues, texts: str) -> list[Written]:
    """The likeliest first."""
    size, slack = abs(value), max(error / abs(value), 1e-12)
    found = set()
    for written, product in _products(size, slack, names, clues, texts):
        cancels = not set(written.above).isdisjoint(written.below)
        if not cancels and not clues.is_ambiguous(size / written.moving, slack):
            found.add(written._replace(is_negative=value * product < 0))
    ranked = sorted(found)
    numeric = [way for way in ranked if way.is_numeric]
    return list(dict.fromkeys(ranked[:_MOST_WAYS] + numeric[:2]))
