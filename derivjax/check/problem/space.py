"""The set in which the varied leaves move, as flat vectors."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from derivjax.check.arrays import dtype_of, from_tensor, is_floating, is_tensor, like
from derivjax.check.errors import InputError
from derivjax.check.jaxpr.primitives import eps_of
from derivjax.check.problem.arguments import Argnums, Arguments, as_sequence
from derivjax.check.problem.domains import Domain, stacked
from derivjax.check.problem.layout import Layout, Leaf, Slot
from derivjax.check.problem.manifolds import Chart, Embedded

Kind = Literal["example", "near", "unit", "far", "edge", "special", "single", "alone"]


_SAMPLED_ENTRIES = 1000
_ROUNDINGS_IN_A_CHART = 30


def rounding_of_example(leaf: Leaf) -> float:
    """How far outside its domain an array of the example may lie, as a simplex does that was summed in float32."""
    return eps_of(leaf.dtype) ** 0.6


class Point(NamedTuple):
    """Where a claim is tried.

    "near" points surround the example and "unit" ones the origin; "far" ones have other scales; an "edge" point is
    just beside a threshold. A "special" point has many exact zeros or ties, a "single" point has one in each leaf,
    and at an "alone" point every entry but one is zero.
    """

    x: np.ndarray
    kind: Kind
    probe: np.ndarray  # the vector of a product such as jvp(x, v); empty if there is none
    narrow: bool = False  # whether the hand derivative runs in the example's own precision
    seed: int = 0
    gain: np.ndarray | float = 1.0  # how many times its usual size the probe makes the claim, or each of its entries

    @property
    def has_partial_probe(self) -> bool:
        return isinstance(self.gain, np.ndarray)

    @property
    def ordinary(self) -> bool:
        return self.kind in ("example", "near", "unit")

    @property
    def generic(self) -> bool:
        """Whether only chance could put it on a kink."""
        return self.kind in ("near", "unit", "far", "edge")

    def rng(self) -> np.random.Generator:
        """The same numbers each time, so that what is measured at a point depends on nothing that came before."""
        return np.random.default_rng(self.seed)


def beside(a: np.ndarray) -> np.ndarray:
    """An array like `a`, a little nearer the origin, with no zeros, ones or ties."""
    return a + np.random.default_rng(0).uniform(0.1, 0.2, a.shape) * np.where(a, -a, 1)


def _is_domain(node: Any) -> bool:
    return node is None or isinstance(node, Domain)


def _wrong_structure(error: Exception) -> InputError:
    return InputError(f"domain does not have the structure of the differentiated arguments: {error}")


def map_domains(function: Callable[[Domain | None, Any], Any], domain: Any, layout: Layout) -> Any:
    """`function` of each domain in the user's pytree of them, and of the numbers of the leaves that it is given for."""
    if not all(map(_is_domain, jax.tree.leaves(domain))):
        raise InputError(f"domain must be one of derivjax.domains, or a pytree of them and None; got {domain!r}.")

    def visit(given: Any, leaf_numbers: Any) -> Any:
        if isinstance(leaf_numbers, int) and type(given) in (list, tuple):  # for a list of numbers, which is one vector
            given = stacked(given) or given
        if _is_domain(given):
            return function(given, leaf_numbers)
        if isinstance(given, dict) and isinstance(leaf_numbers, dict) and given.keys() < leaf_numbers.keys():
            missing = ", ".join(repr(key) for key in leaf_numbers if key not in given)
            raise ValueError(f"it has no entry for {missing}. Give None for one that is free.")
        return jax.tree.map(visit, given, leaf_numbers, is_leaf=lambda node: node is not given)

    try:
        return visit(domain, layout.structure.unflatten(range(layout.structure.num_leaves)))
    except ValueError as error:
        raise _wrong_structure(error) from None


def with_charts(args: Sequence[Any], argnums: Argnums, domain: Any) -> tuple[list[Any], Any]:
    """The arguments with coordinates in the place of each chart's point, and the domain with those points in it."""
    args = list(args)
    if not any(isinstance(given, Chart) for given in jax.tree.leaves(domain)):
        return args, domain

    def anchored(given: Any, example: Any) -> Any:
        if isinstance(given, Chart):
            return Chart(given.retract, given.size, example)
        return given

    def in_coordinates(given: Any, example: Any) -> Any:
        if isinstance(given, Chart):
            return given.coordinates()
        return example

    is_single = not isinstance(argnums, Sequence)
    try:
        each = tuple(args[i] for i in as_sequence(argnums))
        varied = each[0] if is_single else each
        domain = jax.tree.map(anchored, domain, varied, is_leaf=_is_domain)
        varied = jax.tree.map(in_coordinates, domain, varied, is_leaf=_is_domain)
    except (ValueError, IndexError) as error:
        raise _wrong_structure(error) from None
    for i, value in zip(as_sequence(argnums), [varied] if is_single else varied):
        args[i] = value
    return args, domain


class Space:
    def __init__(self, arguments: Arguments, domain: Any, held: int = 0) -> None:
        """The last `held` leaves count as directions but stay at the example's values at every point."""
        self.layout, self.example = arguments.layout, arguments.example
        self.size, self._leaves = self.layout.size, arguments.leaves
        self.conjugates = arguments.framework.conjugates_gradients
        self.slots = [slot for slot in self.layout.slots if slot.number < len(self.layout.leaves) - held]
        self.free = self.slots[-1].span.stop  # how many entries are not held
        self._predicates: list[tuple[Callable[[Any], Any], Any]] = []  # each with its part's tree of leaf numbers
        given = self._per_leaf(domain)
        self._bounded = [
            (slot, self._checked(given[slot.number], slot)) for slot in self.layout.slots if slot.number in given
        ]
        self.couples = any(domain.couples for _, domain in self._bounded)
        self.manifolds = {slot.number: domain.manifold for slot, domain in self._bounded if domain.manifold}
        self._charts = [slot for slot, domain in self._bounded if isinstance(domain, Chart)]
        self._embedded = [(s, d.manifold) for s, d in self._bounded if isinstance(d.manifold, Embedded)]
        self.has_charts, self.is_embedded = bool(self._charts), bool(self._embedded)
        if not self._satisfies(self.example):
            raise InputError("The example is outside its domain: the predicate given to `where` is false there.")

    def _checked(self, declared: Domain, slot: Slot) -> Domain:
        """The domain for one array of the example. Raises `InputError` if that array is outside it."""
        leaf = slot.leaf
        array = self.example[slot.span].reshape(leaf.shape)
        domain = (declared.imaginary_part if slot.imaginary else declared).around(array)
        fault = domain.fault(array, rounding_of_example(leaf))
        if leaf.is_complex and declared.is_real:
            fault = "it is complex"
        if fault:
            raise InputError(f"The example of {leaf.name} is outside its domain, {declared.name}: {fault}.")
        return domain

    @property
    def rounding_of_charts(self) -> float:
        """A low-precision example is off its manifold by its rounding, and so is every point charted from it."""
        if not self.has_charts:
            return 0.0
        points = jax.tree.leaves([self.manifolds[slot.number].example for slot in self._charts])
        return _ROUNDINGS_IN_A_CHART * eps_of(*{dtype_of(array) for array in points if is_floating(array)})

    def _per_leaf(self, domain: Any) -> dict[int, Domain]:
        """The domains, by the numbers of the varied leaves that have one. Notes their predicates."""
        found: dict[int, Domain] = {}

        def assign(given: Domain | None, leaf_numbers: Any) -> None:
            if given is not None:
                found.update(dict.fromkeys(jax.tree.leaves(leaf_numbers), given))
                self._predicates += [(predicate, leaf_numbers) for predicate in given.predicates]

        map_domains(assign, domain, self.layout)
        return {number: found[position] for number, position in enumerate(self.layout.chosen) if position in found}

    def _satisfies(self, x: np.ndarray) -> bool:
        if not self._predicates:
            return True
        leaves = dict(enumerate(self._leaves))
        for i, array in zip(self.layout.chosen, self.layout.split(x.copy())):
            if is_tensor(leaves[i]):
                leaves[i] = like(array, leaves[i])
            else:
                leaves[i] = array
        answers = (predicate(jax.tree.map(leaves.get, leaf_numbers)) for predicate, leaf_numbers in self._predicates)
        return all(np.all(from_tensor(answer)) for answer in answers)

    def admits(self, x: np.ndarray) -> bool:
        """Whether the predicates of `where` hold. No other domain needs asking, since points are folded into it."""
        try:
            return self._satisfies(x)
        except (ArithmeticError, ValueError):  # such as a factorisation that does not exist there
            return False

    def _each(self, x: np.ndarray, change: Callable[[Domain, np.ndarray], Any], out: np.ndarray) -> np.ndarray:
        for slot, domain in self._bounded:
            changed = change(domain, x[slot.span].reshape(slot.leaf.shape))
            out[slot.span] = np.broadcast_to(changed, slot.leaf.shape).ravel()
        return out

    def fold(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """`x` if it is inside, else a point inside that is like it."""
        x = np.concatenate([x[: self.free], self.example[self.free :]])
        return self._each(x, lambda domain, a: domain.fold(a, rng), x)

    def along(self, v: Any, *, bound: bool = False, xp: Any = np) -> Any:
        """The part of each row of `v` that lies along the domain; see `Domain.along`."""
        if not self.couples:
            return v
        front, domains = v.shape[:-1], {slot.span.start: domain for slot, domain in self._bounded}
        blocks = [
            domains.get(s.span.start, Domain()).along(v[..., s.span].reshape(front + s.leaf.shape), bound=bound)
            for s in self.layout.slots
        ]
        return xp.concatenate([block.reshape((*front, -1)) for block in blocks], axis=-1)

    def tangent(self, v: np.ndarray, x: np.ndarray) -> np.ndarray:
        """The part of each row of `v` that is tangent, at `x`, to any sphere or other embedded manifold."""
        if not self._embedded:
            return v
        v = v.copy()
        for slot, manifold in self._embedded:
            base, block = manifold.onto(x[slot.span].reshape(slot.leaf.shape)), v[..., slot.span]
            block[...] = manifold.tangent(block.reshape(v.shape[:-1] + base.shape), base).reshape(block.shape)
        return v

    def distance(self, x: np.ndarray) -> float:
        """How far `x` lies off the embedded manifolds."""
        arrays = ((x[slot.span].reshape(slot.leaf.shape), manifold) for slot, manifold in self._embedded)
        return max(float(abs(manifold.onto(a) - a).max()) for a, manifold in arrays)

    def moved(self, x: np.ndarray, move: np.ndarray) -> np.ndarray:
        """x + move. A chart's share of the move is a step from its point, and follows `x` in a vector twice as long."""
        moved = x + move
        if not self._charts:
            return moved
        for slot in self._charts:
            moved[slot.span] = x[slot.span]
        return np.concatenate([moved, move])

    def sizes(self, x: np.ndarray) -> np.ndarray:
        """Each entry's size, and for a zero the median size in its leaf, or 1."""
        if x.all():
            return abs(x)
        return np.where(x == 0, self._medians(x), abs(x))

    def _medians(self, x: np.ndarray) -> np.ndarray:
        """For each entry, the median size of those in its leaf that are not zero; from a sample, if it is large."""
        medians = np.ones(self.size)
        for slot in self.layout.slots:
            entries = x[slot.span]
            sample = abs(entries[:: 1 + entries.size // _SAMPLED_ENTRIES])
            nonzero = np.count_nonzero(sample)
            if nonzero:
                medians[slot.span] = np.sort(sample)[-1 - nonzero // 2]
        return medians

    def step_scale(self, x: np.ndarray, *, inside: bool = True) -> np.ndarray:
        """For each entry, the length of which steps are fractions. Steps that long, all at once, stay `inside`."""
        scale = np.maximum(abs(x), self._medians(x))
        if not (inside and self._bounded):
            return scale
        return np.minimum(scale, self._each(x, lambda domain, a: domain.room(a), np.full(self.size, np.inf)))

    def direction(self, scale: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A random direction in which every entry moves by between half its `scale` and all of it."""
        share = rng.uniform(-0.5, 0.5, self.size)
        share += np.copysign(0.5, share)
        return self.along(scale * share)

    def outward(self, x: np.ndarray) -> np.ndarray:
        """The direction that scales `x`. It keeps zeros, ties and the rank of a matrix."""
        if not self._bounded:
            return x
        return self.along(np.copysign(np.minimum(abs(x), self.step_scale(x)), x))
