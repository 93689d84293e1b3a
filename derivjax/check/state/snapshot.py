"""Saves the state that some functions can reach, so that it can be put back."""

import mmap
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from derivjax.check.state.reach import Reach
from derivjax.check.state.stores import Contents, Store, is_same

Change = Callable[[str, Any], Any]  # from a value and the name that it is held by, to the value to hold instead


def _changed(name: str, value: Any, change: Change) -> Any:
    """A tuple cannot be written to, so it is rebuilt if any of its items changes."""
    kind = type(value)
    is_named = tuple in kind.__mro__ and hasattr(kind, "_make")
    if not (is_named or kind is tuple):
        return change(name, value)
    names = value._fields if is_named else [name] * len(value)
    items = [_changed(*pair, change) for pair in zip(names, value)]
    if all(map(operator.is_, items, value)):
        return value
    return value._make(items) if is_named else tuple(items)


class Snapshot:
    """What each container holds. The entries of arrays are not in it: see `Entries`."""

    def __init__(self, reach: Reach) -> None:
        self.reach = reach
        self._rewritten: dict[int, tuple[Store, Contents]] = {}

    def is_current(self) -> bool:
        return all(is_same(store.read(), saved) for store, saved in self.reach.stores)

    def restore(self, *, quickly: bool = False) -> None:
        """`quickly` looks only at the containers that have had to be restored before."""
        for store, saved in list(self._rewritten.values()) if quickly else self.reach.stores:
            if not is_same(store.read(), saved):
                store.write(saved)
                self._rewritten[id(store)] = store, saved

    def restore_tables(self) -> None:
        """Only what is held by a name or a key."""
        for store, saved in self.reach.stores:
            if isinstance(saved, dict):
                store.write(saved)

    def holds(self, thing: Any) -> bool:
        return id(thing) in self.reach.objects

    def named_values(self) -> list[tuple[str, Any]]:
        """Each value outside a cache, with its name, or with "" if it is an item of a list."""
        found = []

        def note(name: str, value: Any) -> Any:
            found.append((name, value))
            return value

        self.replace(note, in_caches=False)
        return found

    def replace(self, change: Change, *, in_caches: bool) -> None:
        """Makes each container hold what it did, so changed. A cache forgets a result that changes."""
        for store, saved in self.reach.stores:
            if store.only_forgets and not in_caches:
                continue
            if isinstance(saved, dict):
                new = {key: _changed(key if isinstance(key, str) else "", a, change) for key, a in saved.items()}
            else:
                new = [_changed("", item, change) for item in saved]
            if not is_same(new, saved):
                store.write(new)


def _writable_arrays(reach: Reach) -> Iterator[np.ndarray]:
    plain = map(np.asarray, reach.arrays)
    return (array for array in plain if array.flags.writeable and not array.dtype.hasobject)


def _is_mapped(array: np.ndarray) -> bool:
    owner: Any = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if isinstance(owner, memoryview):
        owner = owner.obj
    return isinstance(owner, mmap.mmap)


def has_mapped_array(reach: Reach) -> bool:
    """Whether a writable array lies in a file, or in memory that is shared with another process."""
    return any(map(_is_mapped, _writable_arrays(reach)))


def saved_tensors():  # noqa: ANN201
    """It imports PyTorch, so ask for it only once a tensor or a module has been met."""
    from derivjax.check.state import saved_tensors

    return saved_tensors


def bytes_to_save(reach: Reach) -> int:
    tensors = saved_tensors().with_entries(reach.tensors) if reach.tensors else []
    return sum(array.nbytes for array in (*tensors, *_writable_arrays(reach)))


class Entries:
    """A copy of the entries of each array and tensor."""

    def __init__(self, reach: Reach) -> None:
        self._arrays = [(array.view(), array.tobytes()) for array in _writable_arrays(reach)]
        self._rewritten: dict[int, tuple[np.ndarray, bytes]] = {}
        self._tensors = saved_tensors().SavedTensors(reach.tensors) if reach.tensors else None

    def restore(self, *, quickly: bool = False) -> None:
        """As `Snapshot.restore`."""
        for array, saved in list(self._rewritten.values()) if quickly else self._arrays:
            if array.tobytes() != saved:
                array[...] = np.frombuffer(saved, array.dtype).reshape(array.shape)
                self._rewritten[id(array)] = array, saved
        if self._tensors:
            self._tensors.restore()
