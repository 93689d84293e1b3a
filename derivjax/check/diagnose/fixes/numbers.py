"""Writes a measured factor as a person would have: in the names of the code, and in numbers that f holds."""

import ast
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from types import FrameType
from typing import Any, NamedTuple

from derivjax.check.diagnose.fixes.sites import Names, Site, last_name, seen

_COUNTING = {"mean", "average", "var", "std", "len", "shape", "size", "numel", "cov", "mse_loss", "cross_entropy"}
NUMERIC = "a number"
_MOST_SYMBOLS = 16
_MOST_WAYS = 6  # of writing one factor

# How unlikely each symbol is as part of a factor. A name that f never reads is likelier a coincidence than a cause.
_TWO, _READ, _LITERAL, _SIZE, _SMALL, _COMPUTED, _DECIMAL, _UNRELATED = 1.0, 1.1, 1.3, 1.6, 2.0, 2.2, 3.0, 5.0


@dataclass
class Clues:
    """What a call of f is made of."""

    sites: set[int] = field(default_factory=set)
    words: dict[str, None] = field(default_factory=dict)  # its names, and those of its operations
    literals: dict[float, None] = field(default_factory=dict)
    named: set[float] = field(default_factory=set)  # the numbers that it reads by name

    def note(self, site: Site, value: Any, _: FrameType) -> None:
        if site.number not in self.sites:
            self.sites.add(site.number)
            self.words[last_name(site.node)] = None
            if (found := seen(value)) and found.number is not None and math.isfinite(found.number):
                if isinstance(site.node, ast.Constant):
                    self.literals[abs(found.number)] = None
                elif isinstance(site.node, ast.Name | ast.Attribute | ast.Subscript):
                    self.named.add(found.number)


def literal(value: float) -> str:
    return f"{value:.12g}".replace("e-0", "e-").replace("e+", "e")


class Written(NamedTuple):
    """A product of symbols over another."""

    cost: float
    above: tuple[str, ...] = ()
    below: tuple[str, ...] = ()
    is_negative: bool = False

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
        return Written(self.cost + other.cost, self.above + other.below, self.below + other.above)


def _symbols(names: Names, clues: Clues, texts: str) -> Iterator[tuple[float, str, float]]:
    """Each with its cost and value. `texts` is the source of both functions."""
    counts = not clues.sites or any(word in texts or word in clues.words for word in _COUNTING)
    size_cost, sizes = _SIZE if counts else _DECIMAL + 1, set()
    for name, (shape, _, _, library) in names.values.items():
        total = f"{name}.numel()" if library == "torch" else f"{name}.size"
        ways = [(f"{name}.shape[{axis}]" if axis else f"len({name})", n) for axis, n in enumerate(shape)]
        for i, (text, n) in enumerate([*ways, (total, math.prod(shape))] if shape else ()):
            sizes.add(n)
            yield size_cost + 0.02 * (i + len(shape)) + 0.1 * (not name.isidentifier()) - 0.3 * (text in texts), text, n
    for name, value in names.values.items():
        if value.number and math.isfinite(value.number):
            is_read = value.number in clues.named or (name in clues.words and name not in names.assigned)
            is_size = value.number in sizes and name in names.assigned
            cost = (
                _READ
                if is_read
                else size_cost - 0.4
                if is_size
                else _COMPUTED
                if name in names.assigned
                else _UNRELATED
            )
            yield cost - 0.05 * (name in clues.words), name, value.number


def ways_to_write(value: float, error: float, names: Names, clues: Clues, texts: str) -> list[Written]:
    """The likeliest first."""
    size, slack = abs(value), max(error / abs(value), 1e-12)
    is_near = lambda a, b: abs(a - b) <= slack * abs(b)
    whole = {float(k): _SMALL for k in (3, 4)} | {2 * k: _LITERAL + _TWO for k in clues.literals if k}
    whole |= {k: _LITERAL for k in clues.literals if k} | {2.0: _TWO}
    plain = {1.0: Written(0)}
    for k, cost in sorted(whole.items(), key=lambda item: item[1]):
        plain.setdefault(k, Written(cost, (literal(k),)))
        plain.setdefault(1 / k, Written(cost + 0.1 * (k != round(k)), (), (literal(k),)))
    symbols, taken = [], []
    for cost, text, number in sorted(_symbols(names, clues, texts)):
        if (number != 1 or cost <= _READ) and taken.count(number) < 3 and len(taken) < _MOST_SYMBOLS:
            taken.append(number)
            symbols.append((Written(cost, (text,)), number))
    forms = [(w._replace(cost=w.cost + 1, above=(f"{w.above[0]}**2",)), n * n) for w, n in symbols]
    forms += [(w._replace(cost=w.cost + 1.5, above=(f"{w.above[0]}**0.5",)), n**0.5) for w, n in symbols if n > 0]
    forms += [(w._replace(cost=w.cost + 1.5, above=(f"({w.above[0]} - 1)",)), n - 1) for w, n in symbols if n > 2]
    forms += [(w._replace(cost=w.cost + 1.5, above=(f"(1 - {w.above[0]})",)), 1 - n) for w, n in symbols if 0 < n < 1]
    if module := names.modules.get("numpy") or names.modules.get("jax.numpy") or names.modules.get("math"):
        constants = {"pi": math.pi, "log(2)": math.log(2), "log(10)": math.log(10), "sqrt(2)": 2**0.5}
        forms += [(Written(_DECIMAL, (f"{module}.{text}",)), number) for text, number in constants.items()]
        forms.append((Written(_DECIMAL, (f"{module}.pi",), ("180",)), math.pi / 180))
    both_ways = lambda items: items + [(Written(0.1).over(w), 1 / n) for w, n in items if n]
    symbols, forms = both_ways(symbols), both_ways(forms)
    pairs = itertools.chain(itertools.combinations(symbols, 2), itertools.product(symbols, forms))
    product = lambda a, b: a.over(Written(0).over(b))
    found = [w for k, w in plain.items() if is_near(k, size)]
    found = [w._replace(is_negative=value < 0) for w in [*found, *_decimals(size, slack)]]
    # Among thousands of products, one would match a rough value by chance.
    for parts in itertools.chain(((one,) for one in symbols + forms), pairs if slack < 1e-5 else ()):
        number = math.prod(n for _, n in parts)
        for k in (1.0, 2.0, 0.5) if len(parts) > 1 else plain:
            if is_near(k * abs(number), size):
                written = product(plain[k], product(parts[0][0], parts[1][0]) if len(parts) > 1 else parts[0][0])
                found += [written._replace(is_negative=value * number < 0)] * (not {*written.above} & {*written.below})
    found = sorted(dict.fromkeys(found))
    numeric = [w for w in found if w.is_numeric][:2]
    return list(dict.fromkeys(found[:_MOST_WAYS] + numeric))


def _decimals(size: float, slack: float) -> Iterator[Written]:
    """Only those with far fewer digits than were measured: any other would be a fit, and no slip."""
    for digits in itertools.takewhile(lambda d: d <= 6 and 10.0**-d > 20 * slack, itertools.count(1)):
        for inverted, number in enumerate((size, 1 / size)):
            if abs((short := float(f"{number:.{digits}g}")) - number) <= slack * number:
                written = Written(_DECIMAL + digits / 4 + 0.1 * (short != round(short)), (literal(short),))
                yield Written(0.05).over(written) if inverted else written
    ratio = Fraction(size).limit_denominator(12)
    if slack < 1e-4 and 1 < ratio.numerator <= 12 and ratio.denominator > 1 and abs(ratio - size) <= slack * size:
        yield Written(_DECIMAL + 0.3, (str(ratio.numerator),), (str(ratio.denominator),))
