"""Explains a factor by the problem's own numbers, such as 1/(2m), where m = len(y)."""

import contextlib
import dis
import inspect
import itertools
import math
import tokenize
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from derivjax.check.arrays import dtype_of, from_tensor
from derivjax.check.diagnose.sizes import names_of_sizes
from derivjax.check.problem.problem import Claim

_CONSTANTS = {"ln(2)": math.log(2), "ln(10)": math.log(10), "sqrt(2)": 2**0.5, "pi": math.pi, "(pi/180)": math.pi / 180}
_PLAIN = 4  # a ratio of numbers up to this needs no explaining
_MOST_ARRAYS = 40


def _product(symbols: tuple[str, ...]) -> str:
    if all(len(symbol) == 1 for symbol in symbols):
        separator = ""
    else:
        separator = "*"
    return separator.join(symbols)


class Factor(NamedTuple):
    value: float
    above: tuple[str, ...] = ()  # the symbols of the numerator and denominator, if it is explained
    below: tuple[str, ...] = ()
    where: str = ""  # a clause that defines a symbol
    is_negated: bool = False  # whether a minus stands before the symbols
    is_compound: bool = False  # whether that symbol is a product of sizes or a sum of weights

    @property
    def symbols(self) -> tuple[str, ...]:
        return self.above + self.below

    @property
    def complexity(self) -> int:
        return len(self.symbols) + int(self.is_compound)

    @property
    def reciprocal(self) -> "Factor":
        return self._replace(value=1 / self.value, above=self.below, below=self.above)

    @property
    def _formula(self) -> str:
        formula = _product(self.above) or "1"
        if len(self.below) > 1:
            formula += f"/({_product(self.below)})"
        elif self.below:
            formula += f"/{self.below[0]}"
        return f"-{formula}" if self.is_negated else formula

    def __str__(self) -> str:
        distance_from_one = abs(abs(self.value) - 1) or 1
        digits = min(16, 6 + max(0, -int(math.log10(distance_from_one))))
        number = f"{self.value:.{digits}g}"
        if not self.symbols or self._formula == number:
            return number
        return f"{number} = {self._formula}{self.where}"

    @property
    def inverse(self) -> str:
        """What to multiply by to undo it."""
        if self.symbols:
            return self.reciprocal._formula
        return str(self.reciprocal)


class Size(NamedTuple):
    symbol: str
    where: str = ""
    is_compound: bool = False


class Factors(NamedTuple):
    """The numbers from which a factor may be made, by their values."""

    sizes: dict[float, Size]
    scalars: dict[float, str]

    @staticmethod
    def of(claim: Claim) -> "Factors":
        arrays = {name: np.asarray(from_tensor(array)) for name, array in claim.arguments.fixed().items()}
        arrays |= {leaf.name: np.broadcast_to(np.nan, leaf.shape) for leaf in claim.arguments.layout.leaves}
        for name, array in _outer_arrays(claim.f).items():
            arrays.setdefault(name, array)
        arrays = dict(itertools.islice(arrays.items(), _MOST_ARRAYS))
        scalars: dict[float, str] = {}
        unread = _unread_parameters(claim.f)
        for name, array in arrays.items():
            is_real_number = array.ndim == 0 and array.dtype.kind == "f" and np.isfinite(array)
            if is_real_number and array != np.round(array) and name not in unread:  # a whole one may be a count
                scalars.setdefault(float(array), name)
        return Factors(_sizes_of(arrays, _source_of(claim.f) + _source_of(claim.hand)), scalars)

    def _candidates(self) -> Iterator[Factor]:
        """Simplest first."""
        sizes = [
            (Factor(value, (size.symbol,), where=size.where, is_compound=size.is_compound), size.symbol)
            for value, size in self.sizes.items()
            if value > 2
        ]
        yield Factor(2, ("2",))
        yield from (size for size, _ in sizes)
        yield from (Factor(value, (name,)) for value, name in self.scalars.items())
        for size, m in sizes:
            yield size._replace(value=2 * size.value, above=("2", m))
            yield size._replace(value=size.value / 2, below=("2",))
        yield from (Factor(2 * value, ("2", name)) for value, name in self.scalars.items())
        yield from (Factor(3, ("3",)), Factor(4, ("4",)), Factor(1.5, ("3",), ("2",)))
        for size, m in sizes:
            yield size._replace(value=size.value / (size.value - 1), below=(f"({m} - 1)",))
            yield size._replace(value=size.value**0.5, above=(f"sqrt({m})",))
        yield from (Factor(value, (name,)) for name, value in _CONSTANTS.items())
        for value, name in self.scalars.items():
            yield Factor(value**2, (f"{name}**2",))
            for size, m in sizes:
                yield size._replace(value=value / size.value, above=(name,), below=(m,))
                yield size._replace(value=value * size.value, above=(name, m))

    def matches(self, value: float, error: float) -> Iterator[Factor]:
        """The factors within `error` of `value`, simplest first."""
        yield from (Factor(plain) for plain in (0.0, -1.0) if abs(value - plain) <= error)
        candidates = self._candidates()
        if error >= 1e-4 * abs(value):  # among hundreds of candidates, one would match a rough value by chance
            candidates = itertools.islice(candidates, 1)
        for candidate in candidates:
            for factor in (candidate, candidate.reciprocal):
                if abs(abs(factor.value) - abs(value)) <= error:
                    sign = math.copysign(1, value * factor.value)
                    yield factor._replace(value=sign * factor.value, is_negated=sign < 0)
        fraction = float(Fraction(value).limit_denominator(100))
        if abs(fraction - value) <= error and fraction != 1:
            yield Factor(fraction)

    def explain(self, value: float, error: float) -> Factor:
        """The factor within `error` of `value`, or `value` itself. A symbol is given only where it can be no
        coincidence: where no other as short, and no ratio as plain as 2/3, has that value too."""
        named, numeric = [], None
        for factor in self.matches(value, error):
            if all(symbol.isdigit() for symbol in factor.symbols):
                numeric = factor
                break
            named.append(factor)
        if not named:
            return numeric or Factor(value)
        least = min(factor.complexity for factor in named)
        simplest = [factor for factor in named if factor.complexity == least]
        ratio = Fraction(abs(value)).limit_denominator(_PLAIN)
        is_plain_ratio = ratio.numerator <= _PLAIN and abs(ratio - abs(value)) <= error
        if is_plain_ratio or len(simplest) > 1:
            return numeric or Factor(named[0].value)
        return simplest[0]

    def explained_and_measured(self, value: float, error: float) -> list[Factor]:
        """The second is to be tried if the first does not hold."""
        return list(dict.fromkeys([self.explain(value, error), Factor(value)]))


def _sizes_of(arrays: dict[str, np.ndarray], source: str) -> dict[float, Size]:
    names = [size for name, array in arrays.items() for size in names_of_sizes(name, array.shape, source)]
    names.sort(key=lambda name: (not name.is_one_axis, name.cost))
    sizes: dict[float, Size] = {}

    def add(value: float, text: str, *, is_compound: bool = True) -> None:
        sizes.setdefault(value, Size("m", f", where m = {text}", is_compound))

    for name in names:
        add(name.size, name.text, is_compound=not name.is_one_axis)
    for name, array in arrays.items():
        for i, j in itertools.combinations(range(array.ndim), 2):
            add(array.shape[i] * array.shape[j], f"{name}.shape[{i}] * {name}.shape[{j}]")
        if array.ndim == 1 and array.dtype.kind in "fb" and (array >= 0).all():
            add(float(array.sum()), f"{name}.sum()")
    return sizes


def _source_of(function: Any) -> str:
    with contextlib.suppress(TypeError, OSError, SyntaxError, tokenize.TokenError):
        return inspect.getsource(function)
    return ""


def _outer_arrays(function: Any) -> dict[str, np.ndarray]:
    """The arrays and numbers that it takes from its module and its closure."""
    with contextlib.suppress(TypeError, ValueError, AttributeError):
        variables = inspect.getclosurevars(inspect.unwrap(function))
        outer = {**variables.globals, **variables.nonlocals}
        return {name: np.asarray(from_tensor(value)) for name, value in outer.items() if dtype_of(value) is not None}
    return {}


def _unread_parameters(function: Any) -> set[str]:
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None:
        return set()
    read = set(code.co_cellvars)
    for instruction in dis.get_instructions(code):
        if "LOAD_FAST" in instruction.opname:
            names = instruction.argval  # since Python 3.13, one instruction may load two
            read.update([names] if isinstance(names, str) else names)
    return set(code.co_varnames) - read
