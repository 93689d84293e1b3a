"""NumPy arithmetic in about twice the precision of float64. A precise number is a pair (high, low) that sums to it."""

import numpy as np

Pair = tuple[np.ndarray, np.ndarray]


def add(*terms: np.ndarray) -> Pair:
    """The sum of `terms`, with the rounding error of each addition kept (Knuth's two-sum)."""
    high, low = terms[0], np.zeros_like(terms[0])
    for term in terms[1:]:
        high, error = _two_sum(high, term)
        low = low + error
    return _two_sum(high, low)


def multiply(a: np.ndarray, b: Pair) -> Pair:
    """a b, entry by entry. Halves of 26 bits multiply exactly (Dekker)."""
    (a1, a2), (b1, b2) = _halves(a), _halves(b[0])
    return add(a1 * b1, a1 * b2, a2 * b1, a2 * b2, a * b[1])


class Matrix:
    """A matrix whose products with vectors are good to about 90 bits, relative to each column's largest entry.

    Columns are scaled by powers of two and cut into slices so short that BLAS multiplies and adds them without
    rounding (Ozaki's scheme). Only products with the last slice, which is tiny, are rounded.
    """

    def __init__(self, A: np.ndarray) -> None:
        self._bits = (53 - max(A.shape).bit_length()) // 2
        self._scale = power_of_two(abs(A).max(axis=0))
        self._slices = self._cut(A / self._scale[None])

    def times(self, v: Pair) -> Pair:
        """A v."""
        return self._product(self._slices, (v[0] * self._scale, v[1] * self._scale))

    def transposed_times(self, v: Pair) -> Pair:
        """Aᵀ v."""
        high, low = self._product([part.T for part in self._slices], v)
        return high * self._scale, low * self._scale

    def _product(self, slices: list[np.ndarray], v: Pair) -> Pair:
        scale = power_of_two(abs(v[0]).max())
        first, second, last = self._cut(v[0] / scale)
        parts = np.stack([first, second, last + v[1] / scale])
        high, low = add(*(term for part in slices for term in parts @ part.T))
        return high * scale, low * scale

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


def _two_sum(a: np.ndarray, b: np.ndarray) -> Pair:
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def _halves(a: np.ndarray) -> Pair:
    spread = a * (2.0**27 + 1)
    high = spread - (spread - a)
    return high, a - high
