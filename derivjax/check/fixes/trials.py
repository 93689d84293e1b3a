"""Runs the user's code as it is, but for one value, and stops it before that can do harm.

Every expression reports its value as it is computed. A trial replaces one by a formula of values that are already
there, so no call of the user's is made twice or left out. What the code then hands on is compared with what it handed
on without the edit.
"""

import ast
import collections
import contextlib
import contextvars
import functools
import math
import operator
import os
import sys
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax.core import Tracer

from derivjax.check.arrays import from_tensor, is_tensor
from derivjax.check.fixes import source
from derivjax.check.fixes.sites import (
    PLACEHOLDER,
    Role,
    Site,
    Sites,
    is_arithmetic,
    is_array,
    is_floating_value,
    last_name,
    seen,
)
from derivjax.check.frontends.framework import pytorch

MOST_ENTRIES = 2**22  # in an array that an edit may cause, unless the code makes as large a one anyway
_LONGER = 4  # times as many steps as without the edit
_VIEWS = ("ravel", "flatten", "squeeze", "conj")

Listener = Callable[[Site, Any, FrameType], None]


class Stopped(BaseException):
    """The trial is not safe to go on with. Not an `Exception`, so that the user's handlers let it through."""


def _shapes(value: Any) -> Hashable:
    if type(value) in (tuple, list):
        return tuple(map(_shapes, value))
    if is_array(value) and value.shape:
        return (tuple(value.shape), value.dtype)
    return None


def _settings(value: Any) -> Hashable:
    """All of a value that could be an index, a size or a path. One number may be a step, or a time to wait."""
    if type(value) in (tuple, list, dict):
        items = value.values() if type(value) is dict else value
        return tuple(_settings(item) for item in items if not is_floating_value(item))
    if isinstance(value, str | bytes | int | np.bool | range | os.PathLike):
        return str(value)
    found = seen(value)
    if found and found.shape and found.kind == "i" and not isinstance(value, Tracer):
        return hash(np.asarray(from_tensor(value)).tobytes())
    return found and repr(found.number)


def _size(value: Any) -> int:
    if type(value) in (tuple, list):
        return sum(map(_size, value))
    return math.prod(getattr(value, "shape", ()))


@dataclass
class Baseline:
    """What a call does without an edit."""

    value: Any = None  # of f
    steps: int = 0
    entries: int = 0  # in all its operands together
    dispatched: int = 0  # how many of those were JAX's or PyTorch's
    largest: int = 1
    shapes: set[Hashable] = field(default_factory=set)
    settings: set[tuple[int, Hashable]] = field(default_factory=set)

    def note(self, site: Site, value: Any, _: FrameType) -> None:
        self.steps += 1
        if site.role:
            size = _size(value) if is_array(value) else 1
            self.entries, self.largest = self.entries + size, max(self.largest, size)
            if isinstance(value, jax.Array) or is_tensor(value):
                self.dispatched += 1
            self.shapes.add((site.number, _shapes(value)))
        if site.role >= Role.ARGUMENT:
            self.settings.add((site.number, _settings(value)))


def _totals(array: np.ndarray, index: Any, values: Any) -> np.ndarray:
    """For each place in the index, the sum of the values that go to the same entry."""
    totals = np.zeros_like(array)
    np.add.at(totals, index, values)
    return totals[index]


_OPERATORS = {"Add": "add", "Sub": "sub", "Mult": "mul", "Div": "truediv", "Pow": "pow", "MatMult": "matmul"}


@functools.lru_cache(64)
def _compiled(formula: str) -> tuple[CodeType, ast.expr]:
    """With each operator as a call, so that the size of its result is known before it is made."""

    def checked(node: Any, copy: Any) -> Any:
        if isinstance(node, ast.BinOp) and type(node.op).__name__ in _OPERATORS:
            name = _OPERATORS[type(node.op).__name__]
            return ast.Call(ast.Name("_operate", ast.Load()), [ast.Constant(name), copy.left, copy.right], [])
        return copy

    tree = ast.parse(f"({formula}\n)", mode="eval")
    return compile(ast.fix_missing_locations(source.rebuilt(tree, checked)), "<edit>", "eval"), tree.body


class _Trial:
    def __init__(self, bench: "Bench", site: Site, formula: str, baseline: Baseline) -> None:
        self._bench, self._site, self._baseline = bench, site, baseline
        self._code, self._top = _compiled(formula)
        self._needed = set(map(int, PLACEHOLDER.findall(formula)))
        self._values: dict[str, Any] = {"_operate": self._operate, "_totals": _totals}
        self._steps_left = _LONGER * baseline.steps + 100
        self._copied_tensors: list[tuple[Any, int]] = []

    def __call__(self, site: Site, value: Any, frame: FrameType) -> Any:
        self._steps_left -= 1
        if self._steps_left < 0:
            raise Stopped
        if site.number in self._needed:
            self._values[site.ref] = value
        if site is self._site:
            value = self._edited(value, frame)
        if site.role and not (self._has_safe_shape(site, value) and self._has_usual_settings(site, value)):
            raise Stopped
        return value

    def _has_safe_shape(self, site: Site, value: Any) -> bool:
        if (site.number, _shapes(value)) in self._baseline.shapes:
            return True
        largest_broadcast = _size(value) * max(self._baseline.largest, _size(value))
        return site.role is not Role.FOREIGN and largest_broadcast <= MOST_ENTRIES

    def _has_usual_settings(self, site: Site, value: Any) -> bool:
        if site.role < Role.ARGUMENT or site.number in self._bench.nondeterministic_sites:
            return True
        return (site.number, _settings(value)) in self._baseline.settings

    def _operate(self, name: str, left: Any, right: Any) -> Any:
        a, b = (tuple(getattr(value, "shape", ())) for value in (left, right))
        if a != b or name == "matmul":
            if name == "matmul":
                shape = (*a[:-1], *b[:-2], *b[1:][-1:])
            else:
                shape = np.broadcast_shapes(a, b)
            if math.prod(shape) > max(MOST_ENTRIES, self._baseline.largest):
                raise Stopped
        operand = seen(right)
        if not (seen(left) and operand):  # a list would be repeated
            raise Stopped
        if name == "truediv" and (operand.kind == "b" or operand.number == 0):  # infinity may tip a comparison
            raise Stopped
        return getattr(operator, name)(left, right)

    def _edited(self, value: Any, frame: FrameType) -> Any:
        try:
            new = eval(
                self._code, frame.f_globals, collections.ChainMap(self._values, frame.f_locals, dict(self._bench.outer))
            )
        except Exception:
            raise Stopped from None
        before, after = seen(value), seen(new)
        if (before is None) != (after is None):
            raise Stopped
        if before and after and after.kind == "b" != before.kind:  # other callers would add or negate booleans
            raise Stopped
        if self._is_fresh(self._top):
            return new
        return jax.tree.map(self._protected_copy, new)

    def _is_fresh(self, node: Any) -> bool:
        """Whether it makes a new array, so that writing to it harms nothing."""
        number = PLACEHOLDER.fullmatch(getattr(node, "id", ""))
        if number:
            node = self._bench.sites.numbered[int(number[1])].node
            return isinstance(node, ast.BinOp | ast.UnaryOp) or (is_arithmetic(node) and "array" not in ast.dump(node))
        is_computed = isinstance(node, ast.Call) and last_name(node.func) not in _VIEWS
        return is_computed or is_arithmetic(node) or isinstance(node, ast.BinOp | ast.UnaryOp | ast.Compare)

    def _protected_copy(self, array: Any) -> Any:
        """An edit may put the user's data where the code writes in place. It gets a copy, which must stay as it is."""
        if is_tensor(array):
            array = array.clone()
            self._copied_tensors.append((array, pytorch().version_of(array)))
        elif isinstance(array, np.ndarray):
            array = array.copy("K")
            array.flags.writeable = False
        if scipy.sparse.issparse(array):
            return array.copy()
        return array

    def end(self) -> None:
        if any(pytorch().version_of(tensor) != version for tensor, version in self._copied_tensors):
            raise Stopped


class Bench:
    """The user's functions, ready to report each value. `outer` holds names that an enclosing function could lend."""

    def __init__(self, definitions: list[source.Definition], outer: source.Cells) -> None:
        self.sites, self.outer = Sites(definitions), outer
        self.nondeterministic_sites: set[int] = set()  # whose settings differ between calls, as an address does
        self._listener: contextvars.ContextVar[Any] = contextvars.ContextVar("listener", default=None)
        self._codes = {d: d.compiled(source.rebuilt(d.node, self._reporting(d)), self) for d in definitions}

    def _reporting(self, definition: source.Definition) -> Callable[[Any, Any], Any]:
        def change(node: Any, copy: Any) -> Any:
            traced = sorted(definition.called.traced)
            if node is definition.node and traced:
                placed = lambda name: source.hook_call("place", ast.Name(name, ast.Load()))
                first: list[Any] = [ast.NamedExpr(ast.Name(name, ast.Store()), placed(name)) for name in traced]
                if isinstance(node, ast.Lambda):
                    copy.body = ast.Subscript(ast.Tuple([*first, copy.body], ast.Load()), ast.Constant(-1), ast.Load())
                else:
                    copy.body = [*map(ast.Expr, first), *copy.body]
                return copy
            is_site = node in self.sites and node is not definition.node
            if is_site:
                return source.hook_call("see", ast.Constant(self.sites[node].number), copy)
            return copy

        return change

    def see(self, number: int, value: Any) -> Any:
        listener = self._listener.get()
        if listener is None:
            return value
        new = listener(self.sites.numbered[number], value, sys._getframe(1))
        return value if new is None else new

    def place(self, argument: Any) -> Any:
        """While `jit` is off, a function gets the NumPy arrays that `jit` would make JAX's, and could write them."""
        if self._listener.get() is None or not jax.config.jax_disable_jit:  # pyright: ignore[reportAttributeAccessIssue]
            return argument
        return jax.tree.map(lambda a: jnp.asarray(a) if isinstance(a, np.ndarray) else a, argument)

    def telling(self, listener: Listener) -> contextlib.AbstractContextManager[None]:
        """Inside, on this thread, the listener is given each value, and may return another."""
        return source.swapped(self._codes, self._listener, listener)

    @contextlib.contextmanager
    def editing(self, site: Site, formula: str, baseline: Baseline) -> Iterator[None]:
        """Raises `Stopped`."""
        trial = _Trial(self, site, formula, baseline)
        with self.telling(trial):
            yield
        trial.end()
