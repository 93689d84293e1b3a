"""Pytrees of arrays as flat real vectors, and a user's answer read against the tree that it should mirror."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.tree_util import keystr

from derivjax.check.arrays import from_tensor, unsharded
from derivjax.check.errors import Mismatch


class Leaf(NamedTuple):
    path: str  # as keystr gives it
    name: str  # as the user would write it
    shape: tuple[int, ...]
    dtype: Any
    labels: tuple[Any, ...] = ()  # of a pandas Series

    @property
    def is_complex(self) -> bool:
        return np.dtype(self.dtype).kind == "c"


class Slot(NamedTuple):
    """A leaf's place in the flat vector. A complex leaf has two, for its real and imaginary parts."""

    number: int
    leaf: Leaf
    span: slice
    imaginary: bool


class Layout:
    """The chosen leaves of a tree, laid end to end."""

    def __init__(self, tree: Any, leaves: Sequence[Leaf], chosen: Sequence[int]) -> None:
        self.leaves, self.chosen = list(leaves), list(chosen)
        self.structure = jax.tree.structure(tree)
        self.slots: list[Slot] = []
        self.size = 0
        for number, leaf in enumerate(leaves):
            self._add_slot(number, leaf, imaginary=False)
            if leaf.is_complex:
                self._add_slot(number, leaf, imaginary=True)

    def _add_slot(self, number: int, leaf: Leaf, *, imaginary: bool) -> None:
        start, self.size = self.size, self.size + math.prod(leaf.shape)
        self.slots.append(Slot(number, leaf, slice(start, self.size), imaginary))

    def rename(self, leaves: Sequence[Leaf]) -> None:
        """Give the leaves these paths and names."""
        self.leaves = list(leaves)
        self.slots = [slot._replace(leaf=self.leaves[slot.number]) for slot in self.slots]

    def split(self, flat: Any, xp: Any = np) -> list[Any]:
        if xp is np:
            pieces = [flat[slot.span] for slot in self.slots]
        elif len(self.slots) == 1:
            pieces = [flat]
        else:  # one equation, whose transpose is one too
            pieces = xp.split(flat, [slot.span.start for slot in self.slots[1:]])
        leaves = []
        for slot, piece in zip(self.slots, pieces):
            piece = piece.reshape(slot.leaf.shape)
            if slot.imaginary:
                leaves[-1] = leaves[-1] + 1j * piece
            else:
                leaves.append(piece)
        return leaves

    def join(self, leaves: Sequence[Any], xp: Any = np) -> Any:
        pieces = []
        for slot in self.slots:
            leaf = xp.asarray(unsharded(leaves[slot.number])).reshape(-1)
            if slot.leaf.is_complex:
                leaf = leaf.imag if slot.imaginary else leaf.real
            pieces.append(leaf)
        return xp.concatenate([piece.astype(float, copy=False) for piece in pieces])

    def tree(self, leaves: Sequence[Any], others: Sequence[Any] | None = None) -> Any:
        """The tree with these as its chosen leaves, and the rest taken from `others`, or None."""
        if others is not None:
            filled = list(others)
        else:
            filled = [None] * self.structure.num_leaves
        for i, leaf in zip(self.chosen, leaves):
            filled[i] = leaf
        return self.structure.unflatten(filled)

    def read(self, answer: Any) -> list[Any]:
        """`pick`, with tensors as NumPy arrays."""
        return list(map(from_tensor, self.pick(answer)))

    def pick(self, answer: Any) -> list[Any]:
        """What `answer` holds in the place of each chosen leaf. Tuples, lists and named tuples stand for each other."""
        found: dict[int, Any] = {}
        _match(self.structure, answer, "", 0, frozenset(self.chosen), found)
        return [found[i] for i in self.chosen]


def _children(node: Any) -> list[tuple[Any, Any]]:
    return [(path[0], child) for path, child in jax.tree.leaves_with_path(node, lambda n: n is not node) if path]


def _match(structure: Any, answer: Any, path: str, first: int, chosen: frozenset[int], found: dict[int, Any]) -> None:
    if chosen.isdisjoint(range(first, first + structure.num_leaves)):
        return
    if jax.tree_util.treedef_is_leaf(structure):
        found[first] = answer
        return
    node = structure.unflatten(range(structure.num_leaves))
    keys = [key for key, _ in _children(node)]
    if isinstance(node, tuple | list) and (isinstance(answer, tuple | list) or getattr(answer, "ndim", 0)):
        if len(answer) != len(keys):
            raise Mismatch(path, f"has {len(answer)} items, where {len(keys)} are expected")
        given = dict(zip(keys, answer))
    else:
        given = dict(_children(dict(answer) if isinstance(answer, Mapping) else answer))
        if not given or given.keys() - keys:
            if given:
                have = f"the keys {', '.join(map(str, given))}"
            else:
                have = f"the type {type(answer).__name__}"
            raise Mismatch(
                path, f"has {have}, where a {type(node).__name__} with {', '.join(map(str, keys))} is expected"
            )
    for key, child in zip(keys, structure.children()):
        _match(child, given.get(key), path + keystr((key,)), first, chosen, found)
        first += child.num_leaves
