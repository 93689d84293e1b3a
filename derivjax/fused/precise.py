"""NumPy arithmetic in about twice the precision of float64, behind the usual operators, so that formulas run in it."""

from typing import Any, Literal

import numpy as np


class Precise:
    """A vector of numbers `high + low`, where `high` alone is the nearest float64."""

    dtype = np.dtype(float)
    __array_ufunc__ = None  # so that a NumPy array times this comes to `__rmul__`

    def __init__(self, *terms: Any) -> None:
        """The sum of `terms`, with the rounding error of each addition kept (Knuth's two-sum)."""
        high, low = terms[0], np.zeros_like(terms[0])
        for term in terms[1:]:
            high, error = _two_sum(high, term)
            low = low + error
        self.high, self.low = _two_sum(high, low)

    @property
    def ndim(self) -> int:
        return self.high.ndim

    @property
    def T(self) -> "Precise":
        return self

    def __getitem__(self, index: Any) -> "Precise":
        return Precise(self.high[index], self.low[index])

    def __add__(self, other: Any) -> "Precise":
        return Precise(self.high, self.low, *((other.high, other.low) if isinstance(other, Precise) else (other,)))

    def __sub__(self, other: Any) -> "Precise":
        return self + -other

    def __mul__(self, factor: np.ndarray) -> "Precise":
        """Entry by entry. Halves of 26 bits multiply exactly (Dekker)."""
        (a1, a2), (b1, b2) = _halves(factor), _halves(self.high)
        return Precise(a1 * b1, a1 * b2, a2 * b1, a2 * b2, factor * self.low)

    __rmul__ = __mul__

    def sum(self, axis: Literal[0]) -> "Precise":
        return (self @ Matrix(np.ones((len(self.high), 1))))[0]


class Matrix:
    """A matrix whose products with vectors are good to about 90 bits, relative to each column's largest entry.

    Columns are scaled by powers of two and cut into slices so short that BLAS multiplies and adds them without
    rounding (Ozaki's scheme). Only products with the last slice, which is tiny, are rounded.
    """

    def __init__(self, A: np.ndarray) -> None:
        self._bits = (53 - max(A.shape).bit_length()) // 2
        self._scale = power_of_two(abs(A).max(axis=0))
        self._slices = self._cut(A / self._scale[None])

    def __matmul__(self, v: Precise) -> Precise:
        return self._product(self._slices, v.high * self._scale, v.low * self._scale, 1.0)

    def __rmatmul__(self, v: Precise) -> Precise:
        return self._product([part.T for part in self._slices], v.high, v.low, self._scale)

    def _product(self, slices: list[np.ndarray], high: np.ndarray, low: np.ndarray, factor: Any) -> Precise:
        scale = power_of_two(abs(high).max())
        first, second, last = self._cut(high / scale)
        parts = np.stack([first, second, last + low / scale])
        total = Precise(*(term for part in slices for term in parts @ part.T))
        return Precise(total.high * scale * factor, total.low * scale * factor)

    def _cut(self, values: np.ndarray) -> list[np.ndarray]:
        """Numbers below 1 as three parts. Adding and removing a large number rounds to a multiple of its last place."""
        parts = []
        for bits in (self._bits, 2 * self._bits):
            large = 1.5 * 2.0 ** (52 - bits)
            parts.append((values + large) - large)
            values = values - parts[-1]
        return [*parts, values]


def power_of_two(values: np.ndarray) -> np.ndarray:
    """The first power of two above each value, and 1 for 0: a scale that divides without rounding."""
    return np.ldexp(1.0, np.frexp(values)[1])


def _two_sum(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def _halves(a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    spread = a * (2.0**27 + 1)
    high = spread - (spread - a)
    return high, a - high
