"""Keeps what only a check could make out of the user's objects: tracers, widened arrays and a module's updates.

What ordinary calls leave, such as a count or a cached result, stays.
"""

import contextlib
import contextvars
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.core import Tracer

from derivjax.check import latest_call
from derivjax.check.arrays import is_tensor
from derivjax.check.state.reach import Reach
from derivjax.check.state.snapshot import Snapshot, saved_tensors
from derivjax.recording.recorder import listening


class _Guard:
    def __init__(self, roots: Sequence[Any]) -> None:
        self.roots = roots
        self.first = self._latest = Snapshot(Reach(roots))
        self.is_tracing = False

    def now(self) -> Snapshot:
        if not self._latest.is_current():
            self._latest = Snapshot(self.first.reach.extended())
        return self._latest

    def remove_tracers(self, before: Snapshot) -> None:
        """Everything goes back, and not only the tracers, or a cache could keep a key and lose its result."""
        if not all(map(before.holds, self.now().reach.tracers)):
            before.restore()
            self._latest = before

    def narrow_new_arrays(self) -> None:
        """Gives each new JAX array the type that it would have had under the user's own setting of x64."""

        def is_too_wide(value: Any) -> bool:
            is_new = isinstance(value, jax.Array) and not isinstance(value, Tracer) and not self.first.holds(value)
            if not (is_new and isinstance(value.dtype, np.dtype)) or value.is_deleted():
                return False
            return value.dtype != jax.dtypes.canonicalize_dtype(value.dtype)

        now = self.now()
        wide = [value for value in now.reach.objects.values() if is_too_wide(value)]
        narrowed = {id(value): jax.device_put(np.array(value)) for value in wide}
        if narrowed:
            now.replace(lambda _, value: narrowed.get(id(value), value), in_caches=True)

    def forget_widened_tensors(self) -> None:
        """A narrow example also runs with every cast widened to float64, and a cache must not keep what that gave."""
        if not any(tensor.dtype.is_floating_point and tensor.dtype.itemsize < 8 for tensor in self.first.reach.tensors):
            return
        is_widened = lambda value: is_tensor(value) and value.dtype.is_floating_point and value.dtype.itemsize == 8
        tables = (saved for _, saved in self.now().reach.stores if isinstance(saved, dict))
        kept = (leaf for table in tables for value in table.values() for leaf in _items(value))
        if any(is_widened(value) and not self.first.holds(value) for value in kept):
            self.first.restore_tables()  # a list is more likely a log than a cache


def _items(value: Any) -> Sequence[Any]:
    return value if isinstance(value, tuple) else [value]


_current: contextvars.ContextVar[_Guard | None] = contextvars.ContextVar("guard", default=None)


def guarded_roots() -> Sequence[Any]:
    """The functions and arguments that the user gave to the check that is running."""
    guard = _current.get()
    return guard.roots if guard else ()


def guarded_reach() -> Reach:
    """What they could reach when it began."""
    guard = _current.get()
    return guard.first.reach if guard else Reach(())


def guarded_names() -> dict[int, str]:
    """The nearest name by which each object was held then, by its identity."""
    guard = _current.get()
    named = guard.first.named_values() if guard else []
    return {id(value): name for name, value in reversed(named) if name}


def start_again() -> None:
    """Undoes what the check's calls have stored so far."""
    guard = _current.get()
    if guard:
        guard.first.restore()


@contextlib.contextmanager
def guarding(*roots: Any) -> Iterator[None]:
    """The scope of a whole check, of these functions and arguments."""
    guard = _Guard((*guarded_roots(), *roots))
    modules = guard.first.reach.modules
    with contextlib.ExitStack() as afterwards:
        afterwards.enter_context(listening(None))
        afterwards.enter_context(latest_call.remembering())
        afterwards.callback(_current.reset, _current.set(guard))
        afterwards.callback(guard.narrow_new_arrays)
        afterwards.callback(guard.forget_widened_tensors)
        afterwards.callback(guard.remove_tracers, guard.first)
        if modules:
            afterwards.callback(saved_tensors().SavedModules(modules).restore)
        yield


@contextlib.contextmanager
def tracing() -> Iterator[None]:
    """The scope of a call that gives the user's code tracers. If it stores one, its side effects are undone."""
    guard = _current.get()
    if guard is None or guard.is_tracing:
        yield
        return
    before = guard.now()
    guard.is_tracing = True
    try:
        yield
    finally:
        guard.is_tracing = False
        guard.remove_tracers(before)
