"""Writes a measured factor as a person would have: in the names of the code, and in numbers that f holds."""

import ast
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NamedTuple

from derivjax.check.fixes.sites import Names, Site, last_name, seen

NUMERIC = "a number"
_MOST_SYMBOLS = 16
_MOST_WAYS = 6  # of writing one factor
_MOST_PAIRED = 8  # literals whose products are tried

# How unlikely each symbol is as part of a factor.
_TWO, _READ, _LITERAL, _SIZE, _COMPUTED, _RARE = 1.0, 1.1, 1.3, 1.6, 2.2, 3.0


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
        if site.number not in self.sites:
            self.sites.add(site.number)
            is_text = isinstance(site.node, ast.Constant) and isinstance(value, str)
            self.words[value if is_text else last_name(site.node)] = None
            if (found := seen(value)) and found.number is not None and math.isfinite(found.number):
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
        below = f" / ({' * '.join(self.below)})" if len(self.below) > 1 else "".join(f" / {s}" for s in self.below)
        return "-" * self.is_negative + (" * ".join(filter(None, (*self.above, text))) or "1") + below

    def over(self, other: "Written") -> "Written":
        above, below = self.above + other.below, self.below + other.above
        return Written(self.cost + other.cost, above, below, moving=self.moving / other.moving)


def _size_symbols(names: Names, clues: Clues, texts: str) -> Iterator[tuple[float, str, float]]:
    """Each with its cost and value. `texts` is the source of both functions."""
    shapes = [found.shape for found in names.values.values()]
    square = {size for shape in shapes for size in shape if shape.count(size) > 1}  # which axis is meant is unknown
    for name, (shape, _, _, library) in names.values.items():
        total = f"{name}.numel()" if library == "torch" else f"{name}.size"
        ways = [(f"{name}.shape[{axis}]" if axis else f"len({name})", n) for axis, n in enumerate(shape)]
        for i, (text, n) in enumerate([*ways, (total, math.prod(shape))] if shape else ()):
            if n in clues.sizes and n not in square:
                yield _SIZE + 0.02 * (i + len(shape)) + 0.1 * (not name.isidentifier()) - 0.3 * (text in texts), text, n


def _named_symbols(names: Names, clues: Clues) -> Iterator[tuple[float, str, float]]:
    for name, (_, kind, number, _) in names.values.items():
        if not (number and math.isfinite(number)):
            continue
        is_assigned = name in names.assigned
        if number in clues.named or (name in clues.words and not is_assigned):
            cost = _READ
        elif kind == "i":
            cost = _SIZE - 0.4
        else:
            cost = _COMPUTED
        is_idle_size = kind == "i" and is_assigned and not {number, number - 1} & (clues.constants | clues.named)
        if not is_idle_size:
            yield cost - 0.05 * (name in clues.words), name, number


def ways_to_write(value: float, error: float, names: Names, clues: Clues, texts: str) -> list[Written]:
    """The likeliest first."""
    size, slack = abs(value), max(error / abs(value), 1e-12)
    is_near = lambda a, b: abs(a - b) <= slack * abs(b)
    plain = {1.0: Written(0)}
    for k, cost in sorted(clues.plain_numbers().items(), key=lambda item: item[1]):
        plain.setdefault(k, Written(cost, (literal(k),)))
        plain.setdefault(1 / k, Written(cost + 0.1 * (k != round(k)), (), (literal(k),)))
    common = [k for k, way in plain.items() if way.cost < _RARE]
    symbols, taken = [], []
    for cost, text, number in sorted([*_size_symbols(names, clues, texts), *_named_symbols(names, clues)]):
        if (number != 1 or cost <= _READ) and taken.count(number) < 3 and len(taken) < _MOST_SYMBOLS:
            taken.append(number)
            symbols.append((Written(cost, (text,)), number))
    forms = [(w._replace(cost=w.cost + 1, above=(f"{w.above[0]}**2",)), n * n, n) for w, n in symbols]
    forms += [(w._replace(cost=w.cost + 1.5, above=(f"{w.above[0]}**0.5",)), n**0.5, n) for w, n in symbols if n > 0]
    forms += [(w._replace(cost=w.cost + 1.5, above=(f"({w.above[0]} - 1)",)), n - 1, n) for w, n in symbols if n > 2]
    forms += [
        (w._replace(cost=w.cost + 1.5, above=(f"(1 - {w.above[0]})",)), 1 - n, n) for w, n in symbols if 0 < n < 1
    ]
    marked = lambda w, number, symbol: (w if abs(symbol) in clues.constants else w._replace(moving=number), number)
    symbols, forms = [marked(w, n, n) for w, n in symbols], list(itertools.starmap(marked, forms))
    if module := names.modules.get("numpy") or names.modules.get("jax.numpy") or names.modules.get("math"):
        constants = {"pi": math.pi, "log(2)": math.log(2), "log(10)": math.log(10), "sqrt(2)": 2**0.5}
        forms += [(Written(_RARE, (f"{module}.{text}",)), number) for text, number in constants.items()]
        forms.append((Written(_RARE, (f"{module}.pi",), ("180",)), math.pi / 180))
    both_ways = lambda items: items + [(Written(0.1).over(w), 1 / n) for w, n in items if n]
    symbols, forms = both_ways(symbols), both_ways(forms)
    pairs = itertools.chain(itertools.combinations(symbols, 2), itertools.product(symbols, forms))
    product = lambda a, b: a.over(Written(0).over(b))
    found = [w._replace(is_negative=value < 0) for k, w in plain.items() if is_near(k, size)]
    # Among thousands of products, one would match a rough value by chance.
    for parts in itertools.chain(((one,) for one in symbols + forms), pairs if slack < 1e-5 else ()):
        number = math.prod(n for _, n in parts)
        for k in (1.0, 2.0, 0.5) if len(parts) > 1 else common:
            if is_near(k * abs(number), size):
                written = product(plain[k], product(parts[0][0], parts[1][0]) if len(parts) > 1 else parts[0][0])
                found += [written._replace(is_negative=value * number < 0)] * (not {*written.above} & {*written.below})
    found = sorted(way for way in dict.fromkeys(found) if not clues.is_ambiguous(size / way.moving, slack))
    numeric = [w for w in found if w.is_numeric][:2]
    return list(dict.fromkeys(found[:_MOST_WAYS] + numeric))
