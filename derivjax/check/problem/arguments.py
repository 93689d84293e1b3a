"""The user's example: which leaves vary, and fresh arguments for any point."""

import copy
import functools
import numbers
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jax.tree_util import keystr

from derivjax.check import display, latest_call
from derivjax.check.arrays import (
    dtype_of,
    from_tensor,
    is_floating,
    is_tensor,
    labelled,
    labels_of,
    leaves_with_names,
    sharded_like,
    size_of,
)
from derivjax.check.frontends.framework import Style, framework_of
from derivjax.check.frontends.jax import Answer, Mode, Prepared, in_best_mode
from derivjax.check.jaxpr.primitives import EPS, eps_of
from derivjax.check.problem.layout import Layout, Leaf
from derivjax.check.problem.manifolds import Chart, Embedded
from derivjax.devices import cpu, home_device

Argnums = int | Sequence[int]


def is_numbers(node: Any) -> bool:
    """Whether it is a plain list or tuple of numbers, or of such rows, all of one shape."""
    if type(node) not in (list, tuple) or not node:
        return False
    if all(isinstance(item, numbers.Number) and not isinstance(item, bool) for item in node):
        return True
    return all(map(is_numbers, node)) and len({np.shape(row) for row in node}) == 1


def _with_arrays(tree: Any) -> Any:
    """A list of numbers is a vector, as it is to SciPy, and not a pytree of scalars."""

    def as_array(node: Any) -> Any:
        if not is_numbers(node):
            return node
        array = np.array(node)
        if array.dtype.kind in "iuO":
            return array.astype(float)
        return array

    return jax.tree.map(as_array, tree, is_leaf=is_numbers)


def _has_array(tree: Any) -> bool:
    return any(is_floating(leaf) and (is_tensor(leaf) or np.ndim(leaf)) for leaf in jax.tree.leaves(tree))


def _is_count(leaf: Any) -> bool:
    """Whether it is an integer that may stand for a real number. A pair of uint32 is a random key."""
    dtype = dtype_of(leaf)
    if dtype is None or dtype.kind not in "iu":
        return False
    return not (dtype == np.uint32 and np.shape(leaf)[-1:] == (2,))


def _fresh_tree(tree: Any, style: Style) -> Any:
    try:
        leaves, structure = jax.tree.flatten(tree)
    except (TypeError, ValueError):  # any object may be a fixed argument, such as a dict whose keys do not sort
        return tree
    copies = [style.fixed(leaf) for leaf in leaves]
    if all(new is old for new, old in zip(copies, leaves)):
        return tree
    return structure.unflatten(copies)


def as_sequence(argnums: Argnums) -> Sequence[int]:
    return argnums if isinstance(argnums, Sequence) else [argnums]


class Arguments:
    """With `only_arrays`, a Python float beside arrays stays fixed, like the settings of a module. So do the
    `constants`, each of which is an argument's position and the number of one of its leaves."""

    def __init__(
        self,
        args: Sequence[Any],
        kwargs: Mapping[str, Any] | None,
        argnums: Argnums,
        names: Sequence[str],
        *,
        only_arrays: bool = False,
        constants: Collection[tuple[Any, Any]] = (),
    ) -> None:
        self.kwargs, self.names = dict(kwargs or {}), names
        self.single = not isinstance(argnums, Sequence)  # whether a derivative is one tree, and not a tuple of them
        self.argnums = _positions(as_sequence(argnums), len(args))
        with_settings = [i for i in self.argnums if only_arrays and _has_array(args[i])]
        with_vectors = set(self.argnums) - set(with_settings)
        self.args = tuple(_with_arrays(arg) if i in with_vectors else arg for i, arg in enumerate(args))
        self.leaves: list[Any] = []  # of the differentiated arguments, whether or not they vary
        self.integers: list[str] = []  # the names of those that stay fixed though they could have been meant to vary
        varying: dict[int, Leaf] = {}  # by their places among the leaves
        for argnum in self.argnums:
            varying |= self._add_leaves(argnum, constants, only_arrays=only_arrays)
        differentiated = tuple(self.args[i] for i in self.argnums)
        self.layout = Layout(differentiated[0] if self.single else differentiated, [*varying.values()], [*varying])
        self._unvaried = [None if i in varying else leaf for i, leaf in enumerate(self.leaves)]
        self.example = self.layout.join([np.asarray(from_tensor(self.leaves[i])) for i in varying])
        for slot in self.layout.slots:
            if not np.isfinite(self.example[slot.span]).all():
                raise ValueError(f"The example is not finite: {slot.leaf.name} holds NaN or infinity.")
        fixed = list(self.fixed().values())
        self.varied_eps = eps_of(*{leaf.dtype for leaf in varying.values()})
        self.eps = max(self.varied_eps, eps_of(*{dtype_of(leaf) for leaf in fixed if is_floating(leaf)}))
        self.framework = framework_of(self.leaves, fixed, self.eps)
        self.attributes: Mapping[str, Any] = {}  # of a module, which differ from its own in calls with these arguments

    def _add_leaves(self, argnum: int, constants: Collection[Any], *, only_arrays: bool) -> dict[int, Leaf]:
        """Returns those that vary. An argument that is typed wholly in integers is read as float64."""
        found, name, varying = jax.tree.leaves_with_path(self.args[argnum]), self.names[argnum], {}
        is_all_integers = all(_is_count(leaf) for _, leaf in found)
        holds_floats_fixed = only_arrays and _has_array(self.args[argnum])
        prefix = "" if self.single else f"[{self.argnums.index(argnum)}]"
        for number, (keys, leaf) in enumerate(found):
            if isinstance(leaf, Tracer):
                raise ValueError("A check needs concrete values; call it outside jit, grad and vmap.")
            path = keystr(keys)
            is_fixed = (argnum, number) in constants or (holds_floats_fixed and type(leaf) is float)
            if (is_all_integers or is_floating(leaf)) and size_of(leaf) and not is_fixed:
                dtype = np.dtype(float) if is_all_integers else dtype_of(leaf)
                varying[len(self.leaves)] = Leaf(
                    prefix + path, name + path, tuple(np.shape(leaf)), dtype, labels_of(leaf)
                )
            elif _is_count(leaf):
                self.integers.append(name + path)
            self.leaves.append(leaf)
        if not varying:
            held = " and ".join(sorted({_describe(leaf) for _, leaf in found})) or "no array"
            raise ValueError(
                f"Nothing to differentiate in argument {argnum} ({name}): it holds {held}. "
                "Give it floating-point values, or choose another argument with argnums."
            )
        return varying

    def narrows_to(self, eps: float) -> None:
        """Code that works in a still narrower type than a narrow example's is judged in that one."""
        if self.eps > EPS:
            self.eps = max(self.eps, eps)

    def own_style(self, wide: bool) -> Style:
        return self.framework.styles(wide)[0]

    def in_best_mode(
        self, prepare: Callable[[Mode], Prepared], work: Callable[[Prepared], Answer], *, may_move: bool
    ) -> Answer:
        """If it `may_move`, JAX code runs on the CPU if it can. That has float64, and is quick on small arrays."""
        __tracebackhide__ = True
        can_trace = self.framework.can_trace
        home = home_device([*self.leaves, *self.fixed().values()])
        if not can_trace:
            devices = [cpu() or home]
        elif may_move and cpu() not in (None, home):
            devices = [cpu(), home]
        else:
            devices = [home]
        return in_best_mode(prepare, work, devices, eps=self.eps, may_set_x64=can_trace)

    def by_name(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        return dict(zip(self.names, args)) | dict(kwargs)

    def unvaried(self) -> dict[str, Any]:
        """The arguments that do not vary, by name."""
        varied = {self.names[i] for i in self.argnums}
        return {name: arg for name, arg in self.by_name(self.args, self.kwargs).items() if name not in varied}

    def with_unvaried(self, values: Mapping[str, Any]) -> "Arguments":
        """The same, with other values of the same types for the arguments that do not vary."""
        other = copy.copy(self)
        other.args = tuple(values.get(name, arg) for name, arg in zip(self.names, self.args))
        other.kwargs = {name: values[name] for name in self.kwargs}
        return other

    def fixed(self) -> dict[str, Any]:
        """The numbers and arrays among the arguments that do not vary, by name."""
        return {name: leaf for name, leaf in leaves_with_names(self.unvaried()).items() if dtype_of(leaf) is not None}

    def rounded(self, x: np.ndarray) -> np.ndarray:
        """The nearest point that the example's own types can hold."""
        return self.layout.join([a.astype(leaf.dtype) for a, leaf in zip(self.layout.split(x), self.layout.leaves)])

    def at(self, x: Any, style: Style, manifolds: Mapping[int, Any] | None = None) -> tuple[list[Any], dict[str, Any]]:
        """Fresh arguments at the point `x`, which may be a tracer or a tensor. `manifolds` are by leaf."""
        if isinstance(x, np.ndarray) and self.framework.is_on_accelerator:
            latest_call.note(functools.partial(self._describe_call, x, style))
        leaves = self._varied_leaves(x, style, manifolds or {})
        tree = self.layout.tree(leaves, [style.fixed(leaf) for leaf in self._unvaried])
        varied = dict(zip(self.argnums, [tree] if self.single else tree))
        args = [varied[i] if i in varied else _fresh_tree(arg, style) for i, arg in enumerate(self.args)]
        return args, {key: _fresh_tree(value, style) for key, value in self.kwargs.items()}

    def _describe_call(self, x: np.ndarray, style: Style) -> str:
        """It reads no array of the example's, whose device may be lost."""
        parts = []
        for leaf, array in zip(self.layout.leaves, self.layout.split(x)):
            least, largest = display.numbers(array.real.min(), array.real.max())
            parts.append(f"{leaf.name} {leaf.shape} in {style.dtype_for(leaf.dtype)} from {least} to {largest}")
        for name, leaf in (leaves_with_names(self.unvaried()) | dict(self.attributes)).items():
            if hasattr(leaf, "shape") and not isinstance(leaf, np.generic):
                parts.append(f"{name} {tuple(leaf.shape)}")
            elif isinstance(leaf, numbers.Number | str):
                parts.append(f"{name}={leaf}")
        return "; ".join(parts)

    def _varied_leaves(self, x: Any, style: Style, manifolds: Mapping[int, Any]) -> list[Any]:
        layout, originals = self.layout, [self.leaves[position] for position in self.layout.chosen]
        projections = {i: manifold.onto for i, manifold in manifolds.items() if isinstance(manifold, Embedded)}
        leaves = cast(layout, x, style, originals, projections)
        for i, chart in manifolds.items():
            if not isinstance(chart, Chart):
                continue
            step = None
            if len(x) > layout.size:  # see `Space.moved`
                step = cast(layout, x[layout.size :], style, originals)[i]
            leaves[i] = chart.point(_fresh_tree(_with_arrays(chart.example), style), leaves[i], step)
        return leaves


def _positions(argnums: Sequence[Any], count: int) -> tuple[int, ...]:
    if not count:
        raise ValueError("Nothing to differentiate: give an example of the function's arguments.")
    if not argnums or not all(isinstance(i, numbers.Integral) and -count <= int(i) < count for i in argnums):
        raise ValueError(f"argnums must choose among the {count} positional arguments; got {tuple(argnums)}.")
    positions = tuple(int(i) % count for i in argnums)
    if len(set(positions)) < len(positions):
        raise ValueError(f"argnums names an argument twice: {tuple(argnums)}.")
    return positions


def cast(
    layout: Layout,
    x: Any,
    style: Style,
    originals: Sequence[Any] | None = None,
    projections: Mapping[int, Any] | None = None,
) -> list[Any]:
    """The leaves of a flat vector, as fresh arrays of the style's types, laid out in memory as the `originals` are."""
    is_traced = isinstance(x, Tracer)
    arrays, leaves = layout.split(x, jnp if is_traced else np), []
    for i, project in (projections or {}).items():
        arrays[i] = project(arrays[i])
    for array, leaf, original in zip(arrays, layout.leaves, originals or [None] * len(arrays)):
        dtype = style.dtype_for(leaf.dtype)
        if is_traced:
            leaves.append(sharded_like(array.astype(jax.dtypes.canonicalize_dtype(dtype)), original))
        elif leaf.labels:
            leaves.append(labelled(np.array(array, dtype), leaf.labels))
        else:
            leaves.append(style.varied(array, original, dtype))
    return leaves


def _describe(leaf: Any) -> str:
    dtype = dtype_of(leaf)
    if jnp.issubdtype(getattr(leaf, "dtype", bool), jax.dtypes.prng_key):
        return "a random key"
    if dtype is None:
        return f"an object of type {type(leaf).__name__}"
    if not size_of(leaf):
        return "an empty array"
    if dtype == np.uint32:
        return "a random key"
    if dtype.kind == "b":
        return "booleans"
    return f"{dtype} values"
