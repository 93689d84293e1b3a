"""One way to read and rewrite each kind of mutable container: a dict, a list, a closure's cell, a cache."""

import collections
import contextlib
import gc
import operator
import threading
from collections.abc import Callable, Collection
from types import CellType, FunctionType, MemberDescriptorType
from typing import Any, NamedTuple

import numpy as np

Contents = dict[Any, Any] | list[Any]


class Store(NamedTuple):
    read: Callable[[], Contents]  # a shallow copy
    write: Callable[[Any], None]
    only_forgets: bool = False  # `write` drops an entry that differs, and cannot put one in


def values_of(contents: Contents) -> Collection[Any]:
    if isinstance(contents, dict):
        return contents.values()
    return contents


def is_same(first: Contents, second: Contents) -> bool:
    """Whether they hold the very same objects."""
    if len(first) != len(second):
        return False
    has_same_keys = not isinstance(first, dict) or all(map(operator.is_, first, second))
    return has_same_keys and all(map(operator.is_, values_of(first), values_of(second)))


def _keyed(read: Callable[[], dict], put: Callable[[Any, Any], None], remove: Callable[[Any], None]) -> Store:
    """Only the entries that differ are written, so that the container is never seen empty."""

    def write(contents: dict[Any, Any]) -> None:
        present = read()
        for key in present.keys() - contents.keys():
            remove(key)
        for key, value in contents.items():
            if key not in present or present[key] is not value:
                put(key, value)

    return Store(read, write)


def of_dict(table: dict[Any, Any]) -> Store:
    return _keyed(lambda: dict.copy(table), table.__setitem__, table.__delitem__)


def of_names(namespace: dict[str, Any], names: Collection[str]) -> Store:
    """Some of a module's globals. A name need not be bound yet."""

    def read() -> dict[str, Any]:
        return {name: namespace[name] for name in names if name in namespace}

    return _keyed(read, namespace.__setitem__, namespace.__delitem__)


def of_collection(items: list[Any] | set[Any] | collections.deque[Any]) -> Store:
    add_all = items.update if isinstance(items, set) else items.extend

    def write(contents: list[Any]) -> None:
        items.clear()
        add_all(contents)

    return Store(lambda: list(items), write)


def of_object_array(array: np.ndarray) -> Store:
    entries = np.asarray(array)

    def write(contents: list[Any]) -> None:
        for i, item in enumerate(contents):
            entries.flat[i] = item

    return Store(lambda: list(entries.flat), write)


def of_cell(cell: CellType, name: str) -> Store:
    def read() -> dict[str, Any]:
        try:
            return {name: cell.cell_contents}
        except ValueError:  # it is not bound yet
            return {}

    return _keyed(
        read, lambda _, value: setattr(cell, "cell_contents", value), lambda _: delattr(cell, "cell_contents")
    )


def of_defaults(function: FunctionType) -> Store:
    """Those of its positional parameters, by name."""
    code, count = function.__code__, len(function.__defaults__ or ())
    names = code.co_varnames[code.co_argcount - count : code.co_argcount]

    def write(contents: dict[str, Any]) -> None:
        function.__defaults__ = tuple(contents.values())

    return Store(lambda: dict(zip(names, function.__defaults__ or ())), write)


def of_class(kind: type) -> Store:
    def read() -> dict[str, Any]:
        return {name: value for name, value in vars(kind).items() if name not in ("__dict__", "__weakref__")}

    return _keyed(read, lambda name, value: type.__setattr__(kind, name, value), lambda n: type.__delattr__(kind, n))


def of_slots(instance: Any) -> Store:
    bases = [vars(base) for base in type(instance).__mro__ if "__slots__" in vars(base)]
    slots = {name: member for base in bases for name, member in base.items() if type(member) is MemberDescriptorType}

    def read() -> dict[str, Any]:
        found = {}
        for name, slot in slots.items():
            with contextlib.suppress(AttributeError):  # it is not set yet
                found[name] = slot.__get__(instance)
        return found

    return _keyed(
        read, lambda name, value: slots[name].__set__(instance, value), lambda n: slots[n].__delete__(instance)
    )


def dict_of(instance: Any) -> dict[str, Any] | None:
    """Its `__dict__`, without running any `__getattr__`."""
    base = threading.local if issubclass(type(instance), threading.local) else object  # it has one for each thread
    with contextlib.suppress(AttributeError):
        attributes = base.__getattribute__(instance, "__dict__")
        return attributes if isinstance(attributes, dict) else None
    return None


def attributes_of(instance: Any) -> dict[str, Any]:
    """Those in its `__dict__` and in its slots."""
    return (dict_of(instance) or {}) | dict(of_slots(instance).read())


def of_cache(function: Any) -> Store:
    """The results that `functools.cache` or `lru_cache` holds.

    `cache_clear` would also drop what the user computed before the check, so single entries are removed from the
    cache's own dict, which only the garbage collector shows. CPython allows for that, since another thread may do it.
    """
    tables = [held for held in gc.get_referents(function) if type(held) is dict and held is not vars(function)]
    table = tables[-1]  # any before it is a result

    def read() -> dict[Any, Any]:
        if function.cache_parameters()["maxsize"] is None:
            return dict(table)
        # A bounded cache maps each key to a link. The collector lists the link's key, its result and its type.
        links = {(id(key), id(type(link))) for key, link in table.items()}
        held = gc.get_referents(function)
        return {key: result for key, result, kind in zip(held, held[1:], held[2:]) if (id(key), id(kind)) in links}

    def write(contents: dict[Any, Any]) -> None:
        for key, result in read().items():
            if key not in contents or contents[key] is not result:
                del table[key]
        if not table:
            function.cache_clear()  # which also frees the links

    return Store(read, write, only_forgets=True)
