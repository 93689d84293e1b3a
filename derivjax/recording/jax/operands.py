"""Copies JAX's arrays to NumPy's, since the program may donate them, and makes calls from the copies."""

import contextlib
import dataclasses
import gc
import itertools
import math
import types
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray, Tracer, eval_context

from derivjax.recording.calls import Example, NoExample, RecordedCall
from derivjax.recording.cropping import cropped, cropped_option, cropped_sizes
from derivjax.recording.reachable import reachable

Array = jax.Array | np.ndarray | np.generic


@dataclasses.dataclass(eq=False)
class JaxCall(RecordedCall):
    """The last leaves are the values of `cells`: those of the function's closure that held a tracer."""

    operands: Sequence[int] = ()  # the leaves that are arrays of JAX's
    constants: frozenset[int] = frozenset()  # the leaves that the rule declares not to be differentiable
    cells: Sequence[types.CellType] = ()
    x64: bool = False
    device: Any = None
    is_staged: bool = False  # whether the operands are only types, whose values a `Run` will give

    def with_operands(self, values: Sequence[Any], needs_gradient: Sequence[bool], room: float) -> "JaxCall":
        """The same call with copies of these values. If they would take more bytes than `room`, they are cropped."""
        arrays = [value for value in values if isinstance(value, np.ndarray)]
        sizes = cropped_sizes([(array.shape, array.itemsize) for array in arrays], room)
        leaves = [cropped_option(leaf, sizes) for leaf in self.leaves]
        for i, value in zip(self.operands, values):
            is_array = isinstance(value, np.ndarray)
            leaves[i] = np.array(cropped(value, sizes, lambda a: a.dtype.kind in "iu")) if is_array else value
        self._settle_weak_types(leaves)
        marked = self.marked.union(itertools.compress(self.operands, needs_gradient))
        nbytes = self.nbytes + sum(leaves[i].nbytes for i in self.operands)
        return dataclasses.replace(
            self, leaves=leaves, marked=marked, nbytes=nbytes, is_staged=False, is_cropped=bool(sizes)
        )

    def _settle_weak_types(self, leaves: list[Any]) -> None:
        """A float that came from Python takes the type of the arrays that it meets, but its copy would not."""
        floats = [i for i in self.operands if jnp.issubdtype(leaves[i].dtype, np.floating)]
        weak = [i for i in floats if self.leaves[i].weak_type]
        narrowest = min((leaves[i].dtype for i in floats if i not in weak), key=lambda d: d.itemsize, default=None)
        for i in weak:
            leaves[i] = leaves[i].astype(narrowest or leaves[i].dtype)

    @contextlib.contextmanager
    def restored(self) -> Iterator[Example]:
        with jax.enable_x64(self.x64), jax.default_device(self.device), contextlib.ExitStack() as afterwards:
            leaves = list(self.leaves)
            for i in self.operands:
                leaves[i] = _restored(leaves[i])
            for cell, value in zip(self.cells, leaves[self.structure.num_leaves :]):
                afterwards.callback(setattr, cell, "cell_contents", cell.cell_contents)
                cell.cell_contents = value
            args, kwargs = self.structure.unflatten(leaves[: self.structure.num_leaves])
            yield Example(self.function, args, kwargs, [leaves[i] for i in self.marked - self.constants])


def _restored(copy: Any) -> Any:
    """A scalar float is NumPy's, which a check takes for a setting if it gets no gradient."""
    if copy.dtype in (np.float32, np.float64) and not copy.shape:
        return copy[()]
    with jax.enable_x64(True):
        return jax.device_put(copy)


def nbytes_of(array: Any) -> int:
    """Also of a tracer, or of a type."""
    return math.prod(getattr(array, "shape", ())) * getattr(getattr(array, "dtype", None), "itemsize", 8)


def on_host(value: Any) -> Any:
    """A NumPy array in the type that JAX gives the value, which may share its memory. A random key is copied."""
    if isinstance(value, jax.Ref) or not isinstance(jax.typeof(value), ShapedArray):
        raise NoExample(f"it was called with a {type(value).__name__}, which cannot be copied")
    dtype = jax.typeof(value).dtype
    with eval_context(), jax.transfer_guard("allow"):
        if isinstance(dtype, np.dtype):
            return np.asarray(value, dtype)
        bits = jax.device_put(np.array(jax.random.key_data(value)))
        return jax.random.wrap_key_data(bits, impl=jax.random.key_impl(value))


def members(values: Sequence[Any], batch_axes: Sequence[Sequence[int]], most: int) -> Iterator[list[Any]]:
    """The operands of at most so many members of a batch, evenly spaced from the first to the last."""
    sizes = [value.shape[axes[0]] for value, axes in zip(values, batch_axes) if axes]
    for fraction in np.linspace(0, 1, min(most, max(sizes, default=1))):
        yield [_member(value, axes, fraction) for value, axes in zip(values, batch_axes)]


def _member(value: Any, axes: Sequence[int], fraction: float) -> Any:
    for axis in axes:
        with eval_context():
            value = value[*[slice(None)] * axis, round(fraction * (value.shape[axis] - 1)), ...]
    return value


def is_below_infinity(array: Any) -> bool:
    """Whether it has neither NaN nor plus infinity. Minus infinity is what a mask gives."""
    return not jnp.issubdtype(array.dtype, np.floating) or not array.size or bool(array.max() < np.inf)


class Held(NamedTuple):
    """What some objects keep alive."""

    nbytes: int
    cells: list[types.CellType]  # of closures, that hold a tracer
    has_tracer: bool


def held_by(roots: Iterable[Any]) -> Held:
    found = list(reachable(roots, Array | Tracer))
    is_tracer = lambda thing: issubclass(type(thing), Tracer)
    arrays = [thing for thing in found if issubclass(type(thing), Array) and not is_tracer(thing)]
    cells = [cell for cell in found if type(cell) is types.CellType and any(map(is_tracer, gc.get_referents(cell)))]
    return Held(sum(map(nbytes_of, arrays)), cells, any(map(is_tracer, found)))
