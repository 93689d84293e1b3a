"""The set in which the varied leaves move, as flat vectors."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from derivjax.check.errors import InputError
from derivjax.check.frontends.arrays import from_tensor, is_tensor, like
from derivjax.check.jaxpr.primitives import eps_of
from derivjax.check.problem.arguments import Argnums, Arguments, dtype_of, is_floating
from derivjax.check.problem.domains import Domain, stacked
from derivjax.check.problem.layout import Layout
from derivjax.check.problem.manifolds import Chart, Embedded

Kind = Literal["example", "near", "unit", "far", "edge", "special", "single", "alone"]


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


def map_domains(function: Callable[[Domain | None, Any], Any], domain: Any, layout: Layout) -> Any:
    """`function` of each domain in the user's pytree of them, and of the numbers of the leaves that it is given for."""
    is_domain = lambda node: node is None or isinstance(node, Domain)
    if not all(map(is_domain, jax.tree.leaves(domain))):
        raise InputError(f"domain must be one of derivjax.domains, or a pytree of them and None; got {domain!r}.")

    def visit(given: Any, part: Any) -> Any:
        if isinstance(part, int) and type(given) in (list, tuple):  # for a list of numbers, which is one vector
            given = stacked(given) or given
        return (
            function(given, part)
            if is_domain(given)
            else jax.tree.map(visit, given, part, is_leaf=lambda n: n is not given)
        )

    try:
        return visit(domain, layout.structure.unflatten(range(layout.structure.num_leaves)))
    except ValueError as error:
        raise InputError(f"domain does not have the structure of the differentiated arguments: {error}") from None


def with_charts(args: Sequence[Any], argnums: Argnums, domain: Any) -> tuple[list[Any], Any]:
    """The arguments with coordinates in the place of each chart's point, and the domain with those points in it."""
    is_chart, args = lambda node: isinstance(node, Chart), list(args)
    if not any(map(is_chart, jax.tree.leaves(domain))):
        return args, domain
    positions, is_leaf = argnums if isinstance(argnums, Sequence) else [argnums], lambda node: node is None
    try:
        varied = tuple(args[i] for i in argnums) if isinstance(argnums, Sequence) else args[argnums]
        anchored = lambda d, x: Chart(d.retract, d.size, x) if is_chart(d) else d
        domain = jax.tree.map(anchored, domain, varied, is_leaf=is_leaf)
        varied = jax.tree.map(lambda d, x: d.coordinates() if is_chart(d) else x, domain, varied, is_leaf=is_leaf)
    except (ValueError, IndexError) as error:
        raise InputError(f"domain does not have the structure of the differentiated arguments: {error}") from None
    for i, value in zip(positions, varied if isinstance(argnums, Sequence) else [varied]):
        args[i] = value
    return args, domain


class Space:
    def __init__(self, arguments: Arguments, domain: Any, held: int = 0) -> None:
        """The last `held` leaves count as directions but stay at the example's values at every point."""
        self.layout, self.example = arguments.layout, arguments.example
        self.size, self._leaves = self.layout.size, arguments.leaves
        self.conjugates = arguments.tensors is not None  # PyTorch's complex gradients are the conjugates of JAX's
        self.slots = [slot for slot in self.layout.slots if slot.number < len(self.layout.leaves) - held]
        self.free = self.slots[-1].span.stop
        self._predicates: list[tuple[Callable[[Any], Any], Any]] = []  # each with its part's tree of leaf numbers
        given = self._per_leaf(domain)
        self._bounded = []  # the slots that have a domain, each with it
        for slot in self.layout.slots:
            if (declared := given[slot.number]) is not None:
                a, leaf = self.example[slot.span].reshape(slot.leaf.shape), slot.leaf
                self._bounded.append((slot, declared.around(a)))
                fault = self._bounded[-1][1].fault(a, eps_of(leaf.dtype) ** 0.6)
                if fault := "it is complex" if leaf.is_complex and declared.is_real else fault:
                    raise InputError(f"The example of {leaf.name} is outside its domain, {declared.name}: {fault}.")
        self.couples = any(declared.couples for _, declared in self._bounded)
        self.manifolds = {slot.number: domain.manifold for slot, domain in self._bounded if domain.manifold}
        self._charts = [slot for slot, domain in self._bounded if isinstance(domain, Chart)]
        self._embedded = [(s, d.manifold) for s, d in self._bounded if isinstance(d.manifold, Embedded)]
        self.has_charts, self.is_embedded = bool(self._charts), bool(self._embedded)
        # A narrow example lies on its manifold only so nearly, and so does every point that a chart reaches from it.
        points = jax.tree.leaves([self.manifolds[slot.number].example for slot in self._charts])
        self.rounding_of_charts = 30 * eps_of(*{dtype_of(a) for a in points if is_floating(a)}) * self.has_charts
        if not self._satisfies(self.example):
            raise InputError("The example is outside its domain: the predicate given to `where` is false there.")

    def _per_leaf(self, domain: Any) -> list[Domain | None]:
        found: dict[int, Domain | None] = {}

        def assign(given: Domain | None, part: Any) -> None:
            found.update(dict.fromkeys(jax.tree.leaves(part), given))
            self._predicates += [(predicate, part) for predicate in (given.predicates if given else ())]

        map_domains(assign, domain, self.layout)
        return [found[i] for i in self.layout.chosen]

    def _satisfies(self, x: np.ndarray) -> bool:
        if not self._predicates:
            return True
        leaves = dict(enumerate(self._leaves))
        for i, a in zip(self.layout.chosen, self.layout.split(x.copy())):
            leaves[i] = like(a, leaves[i]) if is_tensor(leaves[i]) else a
        return all(
            np.all(from_tensor(predicate(jax.tree.map(leaves.get, part)))) for predicate, part in self._predicates
        )

    def admits(self, x: np.ndarray) -> bool:
        """Whether the predicates of `where` hold. No other domain needs asking, since points are folded into it."""
        try:
            return self._satisfies(x)
        except (ArithmeticError, ValueError):  # such as a factorisation that does not exist there
            return False

    def _each(self, x: np.ndarray, change: Callable[[Domain, np.ndarray], Any], out: np.ndarray) -> np.ndarray:
        for slot, domain in self._bounded:
            out[slot.span] = np.broadcast_to(
                change(domain, x[slot.span].reshape(slot.leaf.shape)), slot.leaf.shape
            ).ravel()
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
        v = v.copy() if self._embedded else v
        for slot, manifold in self._embedded:
            a, block = manifold.onto(x[slot.span].reshape(slot.leaf.shape)), v[..., slot.span]
            block[...] = manifold.tangent(block.reshape(v.shape[:-1] + a.shape), a).reshape(block.shape)
        return v

    def distance(self, x: np.ndarray) -> float:
        """How far `x` lies off the embedded manifolds."""
        arrays = ((x[slot.span].reshape(slot.leaf.shape), manifold) for slot, manifold in self._embedded)
        return max(float(abs(manifold.onto(a) - a).max()) for a, manifold in arrays)

    def moved(self, x: np.ndarray, move: np.ndarray) -> np.ndarray:
        """x + move. A chart's share of the move is a step from its point, and follows `x` in a vector twice as long."""
        moved = x + move
        for slot in self._charts:
            moved[slot.span] = x[slot.span]
        return np.concatenate([moved, move]) if self._charts else moved

    @functools.cached_property
    def example_sizes(self) -> np.ndarray:
        return self.sizes(self.example)

    def sizes(self, x: np.ndarray) -> np.ndarray:
        """Each entry's size, and for a zero the middle size in its leaf, or 1."""
        return abs(x) if x.all() else np.where(x == 0, self._middles(x), abs(x))

    def _middles(self, x: np.ndarray) -> np.ndarray:
        middles = np.ones(self.size)
        for slot in self.layout.slots:
            sample = abs(x[slot.span][:: 1 + x[slot.span].size // 1000])
            if count := np.count_nonzero(sample):
                middles[slot.span] = np.sort(sample)[-1 - count // 2]
        return middles

    def step_scale(self, x: np.ndarray, *, inside: bool = True) -> np.ndarray:
        """For each entry, the length of which steps are fractions. Steps that long, all at once, stay `inside`."""
        scale = np.maximum(abs(x), self._middles(x))
        if not (inside and self._bounded):
            return scale
        return np.minimum(scale, self._each(x, lambda domain, a: domain.room(a), np.full(self.size, np.inf)))

    def direction(self, scale: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A random direction in which every entry moves by about its `scale`."""
        share = rng.uniform(-0.5, 0.5, self.size)
        return self.along(scale * (share + np.copysign(0.5, share)))

    def outward(self, x: np.ndarray) -> np.ndarray:
        """The direction that scales `x`. It keeps zeros, ties and the rank of a matrix."""
        return self.along(np.copysign(np.minimum(abs(x), self.step_scale(x)), x)) if self._bounded else x
