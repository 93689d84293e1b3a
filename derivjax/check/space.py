"""The set in which the varied leaves move, as flat vectors."""

from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from derivjax.check.arguments import Arguments, unit_of
from derivjax.check.domains import Domain
from derivjax.check.precision import InputError

Kind = Literal["example", "near", "unit", "far", "edge", "special", "single"]


class Point(NamedTuple):
    """Where a claim is tried.

    "near" points surround the example and "unit" ones the origin; "far" ones have other scales; an "edge" point is
    just beside a threshold. A "special" point has many exact zeros or ties, and a "single" point has one.
    """

    x: np.ndarray
    kind: Kind
    probe: np.ndarray  # the vector of a product such as jvp(x, v); empty if there is none
    narrow: bool = False  # whether the hand derivative runs in the example's own precision

    @property
    def ordinary(self) -> bool:
        return self.kind in ("example", "near", "unit")

    @property
    def generic(self) -> bool:
        """Whether only chance could put it on a kink."""
        return self.kind in ("near", "unit", "far", "edge")


class Space:
    def __init__(self, arguments: Arguments, domain: Any, held: int = 0) -> None:
        """The last `held` leaves count as directions but stay at the example's values at every point."""
        self.layout, self.example = arguments.layout, arguments.example
        self.size = self.layout.size
        self.domains = self._per_leaf(domain)
        self.slots = self.layout.slots[: sum(slot.number < len(self.domains) - held for slot in self.layout.slots)]
        self.free = self.slots[-1].span.stop
        self.couples = any(domain.couples for domain in self.domains)
        for leaf, a, domain in zip(self.layout.leaves, self.layout.split(self.example), self.domains):
            if type(domain) is Domain:
                continue
            if fault := "it is complex" if leaf.is_complex else domain.fault(a, unit_of(leaf.dtype) ** 0.6):
                raise InputError(f"The example of {leaf.name} is outside its domain, {domain}: {fault}.")

    def _per_leaf(self, domain: Any) -> list[Domain]:
        given, prefix = jax.tree.flatten(domain, lambda node: node is None)
        if not all(d is None or isinstance(d, Domain) for d in given):
            raise InputError(f"domain must be one of derivjax.domains, or a pytree of them and None; got {domain!r}.")
        try:
            parts = prefix.flatten_up_to(self.layout.structure.unflatten(range(self.layout.structure.num_leaves)))
        except ValueError as error:
            raise InputError(f"domain does not have the structure of the differentiated arguments: {error}") from None
        domains = {i: d or Domain() for d, part in zip(given, parts) for i in jax.tree.leaves(part)}
        return [domains[i] for i in self.layout.chosen]

    def fold(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """`x` if it is inside, else a point inside that is like it."""
        folded = [self.domains[s.number].fold(x[s.span].reshape(s.leaf.shape), rng).ravel() for s in self.slots]
        return np.concatenate([*folded, self.example[self.free :]])

    def along(self, v: Any, *, bound: bool = False, xp: Any = np) -> Any:
        """The part of each row of `v` that lies along the domain; see `Domain.along`."""
        if not self.couples:
            return v
        front = v.shape[:-1]
        blocks = [(self.domains[s.number], v[..., s.span].reshape(front + s.leaf.shape)) for s in self.layout.slots]
        return xp.concatenate([d.along(block, bound=bound).reshape((*front, -1)) for d, block in blocks], axis=-1)

    def sizes(self, x: np.ndarray) -> np.ndarray:
        """Each entry's size, and for a zero the middle size in its leaf, or 1."""
        return np.where(x == 0, self._middles(x), abs(x))

    def _middles(self, x: np.ndarray) -> np.ndarray:
        middles = np.ones(self.size)
        for slot in self.layout.slots:
            sample = abs(x[slot.span][:: 1 + x[slot.span].size // 1000])
            if sample.any():
                middles[slot.span] = np.sort(sample[sample > 0])[(np.count_nonzero(sample) - 1) // 2]
        return middles

    def reach(self, x: np.ndarray) -> np.ndarray:
        """For each entry, the length of which steps are fractions. Steps that long, all at once, stay inside."""
        reach = np.maximum(abs(x), self._middles(x))
        for slot in self.layout.slots:
            room = self.domains[slot.number].room(x[slot.span].reshape(slot.leaf.shape))
            reach[slot.span] = np.minimum(reach[slot.span].reshape(slot.leaf.shape), room).ravel()
        return reach

    def direction(self, reach: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A random direction in which every entry moves by about its `reach`."""
        share = rng.uniform(-0.5, 0.5, self.size)
        return self.along(reach * (share + np.copysign(0.5, share)))
