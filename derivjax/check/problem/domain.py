"""What a domain must tell a check, and the intersection of two."""

from collections.abc import Callable
from typing import Any

import numpy as np


class Domain:
    """Every real array. The other domains narrow it, and `a & b` is the intersection of two."""

    name = "Domain()"
    couples = False  # whether some directions lead out of the domain from everywhere
    is_real = False  # whether it has no meaning for complex entries
    predicates: tuple[Callable[[Any], Any], ...] = ()  # of all that the domain is given for, not of each array

    @property
    def manifold(self) -> Any:
        """The curved domain that it lies on, if any."""
        return None

    @property
    def imaginary_part(self) -> "Domain":
        """The domain of that part of a complex array. The real part has this one."""
        return self

    def around(self, example: np.ndarray) -> "Domain":
        """The domain for one array of the example."""
        return self

    def fault(self, a: np.ndarray, rounding: float) -> str | None:
        """Why `a` is outside, or None if it is inside to within `rounding`."""
        return None

    def fold(self, a: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """`a` if it is inside, else a point inside that is like it."""
        return a

    def room(self, a: np.ndarray) -> np.ndarray | float:
        """How far each entry can move, all at once, without leaving."""
        return np.inf

    def along(self, v: Any, *, bound: bool = False) -> Any:
        """The part of `v` that lies along the domain; with `bound`, how large that can be for entries as large as
        `v`'s. `v` may have extra axes in front."""
        return v

    def __and__(self, other: "Domain") -> "Domain":
        if not isinstance(other, Domain) or hasattr(other, "__rand__"):
            return NotImplemented
        return _Both(self, other)

    def __repr__(self) -> str:
        return f"dj.domains.{self.name}"


class _Both(Domain):
    def __init__(self, a: Domain, b: Domain, example: np.ndarray | None = None) -> None:
        if a.couples and b.couples:
            raise ValueError(f"{a} and {b} each tie entries together, and cannot be combined.")
        self._a, self._b = (b, a) if b.couples else (a, b)  # only the first may couple
        self._example = example
        self.couples, self.is_real = self._a.couples, a.is_real or b.is_real
        self.predicates, self.name = a.predicates + b.predicates, f"{a.name} & {b}"

    @property
    def manifold(self) -> Any:
        return self._a.manifold

    def around(self, example: np.ndarray) -> Domain:
        return _Both(self._a.around(example), self._b.around(example), example)

    def fault(self, a: np.ndarray, rounding: float) -> str | None:
        return self._a.fault(a, rounding) or self._b.fault(a, rounding)

    def fold(self, a: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        a = self._a.fold(self._b.fold(a, rng), rng)
        for _ in range(60):  # both are convex and hold the example, so the way to it stays in one and enters the other
            if not self._b.fault(a, 0):
                break
            a = (a + self._example) / 2
            if self.manifold:
                a = self._a.fold(a, rng)
        return a

    def room(self, a: np.ndarray) -> np.ndarray | float:
        room = self._b.room(a)
        if self.couples:
            room = np.min(room) / 2
        return np.minimum(self._a.room(a), room)

    def along(self, v: Any, *, bound: bool = False) -> Any:
        return self._a.along(v, bound=bound)
