"""Explains a factor by the problem's own numbers, such as 1/(2m), where m = X.shape[0]."""

import contextlib
import dis
import inspect
import itertools
import math
from collections.abc import Iterator
from fractions import Fraction
from types import CodeType
from typing import NamedTuple

import numpy as np

from derivjax.check.arrays import dtype_of, from_tensor
from derivjax.check.problem.problem import Claim

_CONSTANTS = {"ln(2)": math.log(2), "ln(10)": math.log(10), "sqrt(2)": 2**0.5, "pi": math.pi, "(pi/180)": math.pi / 180}
_PLAIN = 4  # a ratio of numbers up to this needs no explaining


class Factor(NamedTuple):
    value: float
    above: tuple[str, ...] = ()  # the symbols of the numerator and denominator, if it is explained
    below: tuple[str, ...] = ()
    where: str = ""
    is_negated: bool = False  # whether a minus stands before the symbols

    def _ratio(self, above: tuple[str, ...], below: tuple[str, ...]) -> str:
        product = lambda symbols: "".join(symbols) if all(len(s) == 1 for s in symbols) else "*".join(symbols)
        denominator = f"/({product(below)})" if len(below) > 1 else f"/{below[0]}" if below else ""
        return "-" * self.is_negated + (product(above) or "1") + denominator

    def __str__(self) -> str:
        number = f"{self.value:.{min(16, 6 + max(0, -int(math.log10(abs(abs(self.value) - 1) or 1))))}g}"
        formula = self._ratio(self.above, self.below) if self.above or self.below else number
        return number if formula == number else f"{number} = {formula}{self.where}"

    @property
    def inverse(self) -> str:
        return self._ratio(self.below, self.above) if self.above or self.below else str(Factor(1 / self.value))


class Factors(NamedTuple):
    sizes: dict[float, tuple[str, str]]  # for each value, its symbol and a clause that says what that is
    scalars: dict[float, str]

    @staticmethod
    def of(claim: Claim) -> "Factors":
        named = {name: np.asarray(from_tensor(a)) for name, a in claim.arguments.fixed().items()}
        named |= {leaf.name: np.broadcast_to(np.nan, leaf.shape) for leaf in claim.arguments.layout.leaves}
        f, unread = inspect.unwrap(claim.f), set()
        with contextlib.suppress(TypeError, ValueError, AttributeError):
            seen = inspect.getclosurevars(f)
            outer = {**seen.globals, **seen.nonlocals}
            named |= {
                n: np.asarray(from_tensor(a)) for n, a in outer.items() if dtype_of(a) is not None and n not in named
            }
            unread = set(f.__code__.co_varnames) - {*f.__code__.co_cellvars, *_loaded(f.__code__)}
        sizes: dict[float, str] = {}
        scalars: dict[float, str] = {}
        items = list(itertools.islice(named.items(), 40))
        for name, a in items:
            for axis, length in enumerate(a.shape):
                sizes.setdefault(length, f"{name}.shape[{axis}]")
        for name, a in items:
            sizes.setdefault(a.size, f"{name}.size")
            for i, j in itertools.combinations(range(a.ndim), 2):
                sizes.setdefault(a.shape[i] * a.shape[j], f"{name}.shape[{i}] * {name}.shape[{j}]")
            if a.ndim == 1 and a.dtype.kind in "fb" and (a >= 0).all():
                sizes.setdefault(float(a.sum()), f"{name}.sum()")
        for name, a in items:  # a whole number that is no size is an order or a count, which f cannot be asked about
            if a.ndim == 0 and a.dtype.kind == "f" and np.isfinite(a) and a != np.round(a) and name not in unread:
                scalars.setdefault(float(a), name)
        return Factors({size: ("m", f", where m = {name}") for size, name in sizes.items()}, scalars)

    def _candidates(self) -> Iterator[Factor]:
        """Simplest first."""
        sizes = [(size, *names) for size, names in self.sizes.items() if size > 2]
        yield Factor(2, ("2",))
        yield from (Factor(size, (m,), (), where) for size, m, where in sizes)
        yield from (Factor(c, (name,)) for c, name in self.scalars.items())
        for size, m, where in sizes:
            yield from (Factor(2 * size, ("2", m), (), where), Factor(size / 2, (m,), ("2",), where))
        yield from (Factor(2 * c, ("2", name)) for c, name in self.scalars.items())
        yield from (Factor(k, (str(k),)) for k in (3, 4))
        yield Factor(1.5, ("3",), ("2",))
        for size, m, where in sizes:
            yield Factor(size / (size - 1), (m,), (f"({m} - 1)",), where)
            yield Factor(size**0.5, (f"sqrt({m})",), (), where)
        yield from (Factor(c, (name,)) for name, c in _CONSTANTS.items())
        for c, name in self.scalars.items():
            yield Factor(c * c, (f"{name}**2",))
            for size, m, where in sizes:
                yield from (Factor(c / size, (name,), (m,), where), Factor(c * size, (name, m), (), where))

    def matches(self, value: float, error: float) -> Iterator[Factor]:
        """The factors within `error` of `value`, simplest first."""
        yield from (Factor(plain) for plain in (0.0, -1.0) if abs(value - plain) <= error)
        # Among hundreds of candidates, one would match a rough value by chance.
        for factor in itertools.islice(self._candidates(), None if error < 1e-4 * abs(value) else 1):
            for f in (factor, Factor(1 / factor.value, factor.below, factor.above, factor.where)):
                if abs(abs(f.value) - abs(value)) <= error:
                    sign = math.copysign(1, value * f.value)
                    yield f._replace(value=sign * f.value, is_negated=sign < 0)
        simple = float(Fraction(value).limit_denominator(100))
        yield from [Factor(simple)] * (abs(simple - value) <= error and simple != 1)

    def explain(self, value: float, error: float) -> Factor:
        """The factor within `error` of `value`, or `value` itself. A symbol is given only where it can be no
        coincidence: where no other as short, and no ratio as plain as 2/3, has that value too."""
        found = list(self.matches(value, error))
        plain = next((f for f in found if all(map(str.isdigit, f.above + f.below))), None)
        named = found[: found.index(plain) if plain else None]
        if not named:
            return plain or Factor(value)
        length = lambda f: len(f.above + f.below) + (".shape" not in f.where or "*" in f.where) * bool(f.where)
        shortest = [f for f in named if length(f) == min(map(length, named))]
        ratio = Fraction(abs(value)).limit_denominator(_PLAIN)
        is_plain = ratio.numerator <= _PLAIN and abs(ratio - abs(value)) <= error
        return (plain or Factor(named[0].value)) if is_plain or len(shortest) > 1 else shortest[0]


def _loaded(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if "LOAD_FAST" in instruction.opname:
            yield from [instruction.argval] if isinstance(instruction.argval, str) else instruction.argval
