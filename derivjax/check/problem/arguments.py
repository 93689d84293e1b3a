"""The user's example: which leaves vary, and fresh arguments for any point."""

import copy
import inspect
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax.core import Tracer
from jax.tree_util import keystr

from derivjax.check.frontends.arrays import (
    from_tensor,
    has_jax_array,
    is_module,
    is_pandas,
    is_tensor,
    labelled,
    labels_of,
    leaves_with_names,
    like,
    pytorch,
    size_of,
)
from derivjax.check.frontends.calls import Style
from derivjax.check.frontends.jax import Answer, Mode, Prepared, in_best_mode
from derivjax.check.jaxpr.primitives import EPS, eps_of, is_inexact, widest
from derivjax.check.problem.layout import Layout, Leaf
from derivjax.check.problem.manifolds import Chart, Embedded

Argnums = int | Sequence[int]


def dtype_of(leaf: Any) -> Any:
    """The type of a number or array, or None for any other object."""
    if isinstance(leaf, numbers.Number | np.generic | np.ndarray):
        return np.asarray(leaf).dtype
    dtype = pytorch().dtype_of(leaf) if is_tensor(leaf) else getattr(leaf, "dtype", None)
    return dtype if isinstance(dtype, np.dtype) and hasattr(leaf, "__array__") else None


def is_floating(leaf: Any) -> bool:
    return (dtype := dtype_of(leaf)) is not None and is_inexact(dtype)


def is_numbers(node: Any) -> bool:
    """Whether it is a plain list or tuple of numbers, or of such rows, all of one shape."""
    if type(node) not in (list, tuple) or not node:
        return False
    if all(isinstance(item, numbers.Number) and not isinstance(item, bool) for item in node):
        return True
    return all(map(is_numbers, node)) and len({np.shape(row) for row in node}) == 1


def _with_arrays(tree: Any) -> Any:
    """A list of numbers is a vector, as it is to SciPy, and not a pytree of scalars."""
    as_array = lambda a: a.astype(float) if a.dtype.kind in "iuO" else a
    return jax.tree.map(lambda node: as_array(np.array(node)) if is_numbers(node) else node, tree, is_leaf=is_numbers)


def _is_count(leaf: Any) -> bool:
    """An integer that may stand for a real number. A pair of uint32 is a random key."""
    dtype = dtype_of(leaf)
    return dtype is not None and dtype.kind in "iu" and (dtype, np.shape(leaf)[-1:]) != (np.uint32, (2,))


def _fresh(leaf: Any, style: Style) -> Any:
    """A copy that the user's code may overwrite or donate."""
    if style.tensors and is_tensor(leaf):
        return style.tensors(leaf, leaf, widest(dtype_of(leaf)) if style.wide else dtype_of(leaf))
    if scipy.sparse.issparse(leaf) or is_pandas(leaf):
        return leaf.copy()
    if not isinstance(leaf, np.ndarray | np.floating | jax.Array) or dtype_of(leaf) is None:
        return leaf
    dtype = widest(leaf.dtype) if style.wide else leaf.dtype
    array = np.array(leaf, dtype) if isinstance(leaf, jax.Array) else leaf.astype(dtype)
    if style.keeps_jax and isinstance(leaf, jax.Array):
        return jax.device_put(array)
    is_placed = not style.tensors and (is_inexact(dtype) or dtype.kind in "biu")
    return style.place(array) if style.place and is_placed else array


def _fresh_tree(tree: Any, style: Style) -> Any:
    try:
        leaves, structure = jax.tree.flatten(tree)
    except (TypeError, ValueError):  # any object may be a fixed argument, such as a dict whose keys do not sort
        return tree
    copies = [_fresh(leaf, style) for leaf in leaves]
    return tree if all(a is b for a, b in zip(leaves, copies)) else structure.unflatten(copies)


def function_name(function: Any, otherwise: str) -> str:
    name = getattr(getattr(function, "func", function), "__name__", "<lambda>")
    name = type(function).__name__ if is_module(function) else name
    return otherwise if name == "<lambda>" else name


def signature_of(function: Any) -> inspect.Signature:
    try:
        return inspect.signature(function.forward if is_module(function) else function)
    except (TypeError, ValueError):
        return inspect.Signature()


def positional_names(signature: inspect.Signature, count: int) -> list[str]:
    names = [p.name for p in signature.parameters.values() if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return names[:count] + [f"args[{i}]" for i in range(len(names), count)]


def parameter_names(function: Any, count: int) -> list[str]:
    return positional_names(signature_of(function), count)


class Arguments:
    def __init__(
        self,
        args: Sequence[Any],
        kwargs: Mapping[str, Any] | None,
        argnums: Argnums,
        names: Sequence[str],
        *,
        only_arrays: bool = False,
    ) -> None:
        """With `only_arrays`, a Python float beside arrays stays fixed, like the settings of a module."""
        self.args, self.kwargs, self.names = tuple(args), dict(kwargs or {}), names
        self.single = not isinstance(argnums, Sequence)
        self.argnums = self._positions(argnums if isinstance(argnums, Sequence) else [argnums])
        args = self.args = tuple(_with_arrays(arg) if i in self.argnums else arg for i, arg in enumerate(args))
        self.leaves, described, chosen = [], [], []
        self.integers: list[str] = []  # the names of those that stay fixed though they could have been meant to vary
        for position, argnum in enumerate(self.argnums):
            found = jax.tree.leaves_with_path(args[argnum])
            whole_numbers = all(_is_count(leaf) for _, leaf in found)
            has_arrays = only_arrays and any(is_floating(leaf) and np.ndim(leaf) for _, leaf in found)
            for path, leaf in found:
                if isinstance(leaf, Tracer):
                    raise ValueError("A check needs concrete values; call it outside jit, grad and vmap.")
                if (whole_numbers or is_floating(leaf)) and size_of(leaf) and not (has_arrays and type(leaf) is float):
                    dtype = np.dtype(float) if whole_numbers else dtype_of(leaf)
                    full_path = keystr(path) if self.single else f"[{position}]{keystr(path)}"
                    described.append(
                        Leaf(full_path, names[argnum] + keystr(path), tuple(np.shape(leaf)), dtype, labels_of(leaf))
                    )
                    chosen.append(len(self.leaves))
                elif _is_count(leaf):
                    self.integers.append(names[argnum] + keystr(path))
                self.leaves.append(leaf)
            if not chosen or chosen[-1] < len(self.leaves) - len(found):
                kinds = sorted({_describe(leaf) for _, leaf in found}) or ["no array"]
                raise ValueError(
                    f"Nothing to differentiate in argument {argnum} ({names[argnum]}): it holds {' and '.join(kinds)}. "
                    "Give it floating-point values, or choose another argument with argnums."
                )
        varied = tuple(args[i] for i in self.argnums)
        self.layout = Layout(varied[0] if self.single else varied, described, chosen)
        self._unvaried = list(self.leaves)
        for i in chosen:
            self._unvaried[i] = None
        self.example = self.layout.join([np.asarray(from_tensor(self.leaves[i])) for i in chosen])
        for slot in self.layout.slots:
            if not np.isfinite(self.example[slot.span]).all():
                raise ValueError(f"The example is not finite: {slot.leaf.name} holds NaN or infinity.")
        fixed = [leaf for leaf in self.fixed().values() if is_floating(leaf)]
        self.varied_eps = eps_of(*{leaf.dtype for leaf in described})
        self.eps = max(self.varied_eps, eps_of(*set(map(dtype_of, fixed))))
        self.tensors: Any = None  # where the hand derivative's tensors are put, if the example is PyTorch's
        if devices := [leaf.device for leaf in self.leaves if is_tensor(leaf)]:
            # Only a narrow example is also tried as given, so the casts in the code of any other are left to act.
            self.tensors = pytorch().Tensors(max(devices, key=lambda d: d.type != "cpu"), widens=self.eps > EPS)
            self.eps = self.tensors.eps(self.eps)

    def narrows_to(self, eps: float) -> None:
        """Code that works in a still narrower type than a narrow example's is judged in that one."""
        self.eps = max(self.eps, eps) if self.eps > EPS else self.eps

    def styles(self, wide: bool) -> list[Style]:
        """The ways to hand arrays to the hand derivative, in the order tried. The first is the example's own."""
        if self.tensors:
            return [Style(wide, self.tensors, self.tensors)]
        as_numpy, as_jax = Style(wide), Style(wide, jax.device_put)
        if has_jax_array(self.leaves):
            is_mixed = any(isinstance(leaf, np.ndarray) for leaf in (*self.leaves, *self.fixed().values()))
            return [Style(wide, keeps_jax=True), as_jax, as_numpy] if is_mixed else [as_jax, as_numpy]
        if has_jax_array(list(self.fixed().values())):
            return [Style(wide, keeps_jax=True), as_numpy, as_jax]
        return [as_numpy, as_jax]

    def reference_styles(self, wide: bool) -> list[Style]:
        """The same for f. With tensors it runs in float64 if it can, even where the hand derivative cannot."""
        if not self.tensors:
            return self.styles(wide)
        return [Style(True, t, t) for t in self.tensors.for_references] + self.styles(False) * (not wide)

    def in_best_mode(self, prepare: Callable[[Mode], Prepared], work: Callable[[Prepared], Answer]) -> Answer:
        __tracebackhide__ = True
        return in_best_mode(prepare, work, narrow=self.eps > EPS, tensors=self.tensors is not None)

    def _positions(self, argnums: Sequence[Any]) -> tuple[int, ...]:
        count = len(self.args)
        if not count:
            raise ValueError("Nothing to differentiate: give an example of the function's arguments.")
        if not argnums or not all(isinstance(i, numbers.Integral) and -count <= int(i) < count for i in argnums):
            raise ValueError(f"argnums must choose among the {count} positional arguments; got {tuple(argnums)}.")
        positions = tuple(int(i) % count for i in argnums)
        if len(set(positions)) < len(positions):
            raise ValueError(f"argnums names an argument twice: {tuple(argnums)}.")
        return positions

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
        layout, manifolds = self.layout, manifolds or {}
        originals = [self.leaves[position] for position in layout.chosen]
        leaves = cast(layout, x, style, originals, {i: m.onto for i, m in manifolds.items() if isinstance(m, Embedded)})
        for i, chart in ((i, m) for i, m in manifolds.items() if isinstance(m, Chart)):
            step = cast(layout, x[layout.size :], style, originals)[i] if len(x) > layout.size else None
            leaves[i] = chart.point(_fresh_tree(_with_arrays(chart.example), style), leaves[i], step)
        tree = self.layout.tree(leaves, [_fresh(leaf, style) for leaf in self._unvaried])
        varied = dict(zip(self.argnums, (tree,) if self.single else tree))
        args = [varied[i] if i in varied else _fresh_tree(arg, style) for i, arg in enumerate(self.args)]
        return args, {key: _fresh_tree(value, style) for key, value in self.kwargs.items()}


def cast(
    layout: Layout,
    x: Any,
    style: Style,
    originals: Sequence[Any] | None = None,
    changes: Mapping[int, Any] | None = None,
) -> list[Any]:
    """The leaves of a flat vector, as fresh arrays of the style's types, laid out in memory as the `originals` are."""
    dtypes = [widest(leaf.dtype) if style.wide else leaf.dtype for leaf in layout.leaves]
    arrays = layout.split(x, jnp if isinstance(x, Tracer) else np)
    for i, change in (changes or {}).items():
        arrays[i] = change(arrays[i])
    if isinstance(x, Tracer):
        return [a.astype(jax.dtypes.canonicalize_dtype(d)) for a, d in zip(arrays, dtypes)]

    def fresh(a: Any, dtype: Any, original: Any, leaf: Leaf) -> Any:
        if style.tensors and (original is None or is_tensor(original)):
            return style.tensors(a, original, dtype)
        a = np.array(a, dtype)
        if leaf.labels:
            return labelled(a, leaf.labels)
        if style.place and not style.tensors:
            return style.place(a)
        if style.keeps_jax and isinstance(original, jax.Array):
            return jax.device_put(a)
        is_reordered = isinstance(original, np.ndarray) and not original.flags.c_contiguous
        return like(a, original) if is_reordered else a[()] if isinstance(original, numbers.Number) else a

    return list(map(fresh, arrays, dtypes, originals or [None] * len(dtypes), layout.leaves))


def _describe(leaf: Any) -> str:
    if jnp.issubdtype(getattr(leaf, "dtype", bool), jax.dtypes.prng_key):
        return "a random key"
    if (dtype := dtype_of(leaf)) is None:
        return f"an object of type {type(leaf).__name__}"
    if not size_of(leaf):
        return "an empty array"
    return "booleans" if dtype.kind == "b" else "a random key" if dtype == np.uint32 else f"{dtype} values"
