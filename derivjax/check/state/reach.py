"""Finds what some functions can reach: closures, defaults, the globals that they name, `self`, classes and caches.

None of the user's code is run. The state of frameworks and of C extensions is not entered, and of the standard
library's objects only plain containers are.
"""

import argparse
import collections
import copy
import functools
import gc
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    GeneratorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import jax
import numpy as np
from jax.core import Tracer

from derivjax.check.arrays import is_module, is_pandas, is_tensor
from derivjax.check.state import stores
from derivjax.check.state.origins import Origin, home_of, origin_of_class, origin_of_code, origin_of_module
from derivjax.check.state.stores import Store

MOST_OBJECTS = 300_000  # not counting numbers and strings

_ATOMS = frozenset((type(None), bool, int, float, complex, str, bytes, np.float64, np.float32, np.int64, np.int32))
_PLAIN_RECORDS = (
    SimpleNamespace,
    argparse.Namespace,
    collections.UserDict,
    collections.UserList,
    collections.ChainMap,
    threading.local,
)
_RECORD_MODULES = ("weakref", "unittest.mock")  # their classes also do no more than hold values
_QUEUE_MODULES = ("queue", "_queue", "asyncio.queues", "multiprocessing.queues")
CACHE = type(functools.cache(len))


def _names_in(code: CodeType) -> Iterator[str]:
    """Its globals and attributes, and those of the functions defined inside it."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _is_plain_record(kind: type) -> bool:
    return issubclass(kind, _PLAIN_RECORDS) or kind.__module__ in _RECORD_MODULES


class Reach:
    """Everything that is reachable from the `roots`, the nearest first."""

    def __init__(self, roots: Sequence[Any]) -> None:
        self.stores: list[tuple[Store, stores.Contents]] = []  # each with what it holds now
        self.arrays: list[np.ndarray] = []
        self.jax_arrays: list[jax.Array] = []
        self.tensors: list[Any] = []
        self.devices: set[Any] = set()  # those of the tensors that have entries
        self.modules: list[Any] = []  # PyTorch's
        self.generators: list[Any] = []  # PyTorch's, of random numbers
        self.tracers: list[Tracer] = []
        self.has_queue = False  # what is put on one cannot be taken back, since another thread may have read it
        self.objects: dict[int, Any] = {}  # all that were met, by identity
        self.homes = frozenset(home_of(root) for root in roots if callable(root))
        self._waiting: collections.deque[Any] = collections.deque()
        self._follow(roots)
        self._visit_waiting()

    def _visit_waiting(self) -> None:
        while self._waiting and len(self.objects) < MOST_OBJECTS:
            thing = self._waiting.popleft()
            if id(thing) not in self.objects:
                self.objects[id(thing)] = thing
                self._visit(thing)
        self.is_complete = not self._waiting

    def extended(self) -> "Reach":
        """The same, with what its containers hold now. A package's code is large, and is not walked again."""
        other = copy.copy(self)
        vars(other).update({name: copy.copy(value) for name, value in vars(self).items()}, stores=[])
        for store, saved in self.stores:
            contents = store.read()
            other.stores.append((store, contents))
            if not stores.is_same(contents, saved):
                other._follow(stores.values_of(contents))
        other._visit_waiting()
        return other

    @property
    def why_trace_is_unsafe(self) -> str:
        """Why the side effects of a trace could not be undone; empty if they could."""
        if not self.is_complete:
            return "can reach too many objects for a trace to be undone"
        if self.has_queue:
            return "can reach a queue, from which a tracer could not be taken back"
        return ""

    def _follow(self, things: Iterable[Any]) -> None:
        self._waiting.extend([thing for thing in things if type(thing) not in _ATOMS])

    def _add(self, store: Store) -> None:
        contents = store.read()
        self.stores.append((store, contents))
        self._follow(stores.values_of(contents))

    def _visit(self, thing: Any) -> None:
        kind = type(thing)
        if issubclass(kind, Tracer):
            self.tracers.append(thing)
        elif issubclass(kind, np.ndarray):
            self._visit_array(thing)
        elif is_tensor(thing):
            self.tensors.append(thing)
            if not thing.is_meta:
                self.devices.add(thing.device)
            self._follow([stores.dict_of(thing)])  # such as the `main_grad` that a trainer hangs on a weight
        elif (kind.__module__, kind.__name__) == ("torch._C", "Generator"):
            self.generators.append(thing)
        elif kind is FunctionType:
            self._visit_function(thing)
        elif kind is MethodType:
            self._follow((thing.__self__, thing.__func__))
        elif kind in (BuiltinMethodType, MethodWrapperType):  # such as `log.append`
            self._follow([thing.__self__])
        elif kind is GeneratorType:
            self._follow(gc.get_referents(thing))  # its function and its local variables
        elif kind in (staticmethod, classmethod):
            self._follow([thing.__func__])
        elif kind is property:
            self._follow((thing.fget, thing.fset))
        elif kind in (functools.cached_property, functools.partialmethod):
            self._follow([thing.func])
        elif issubclass(kind, functools.partial):
            self._follow((thing.func, thing.args, thing.keywords))
        elif kind is CACHE:
            self._add(stores.of_cache(thing))
            self._follow([thing.__wrapped__])
        elif issubclass(kind, type):
            self._visit_class(thing)
        elif issubclass(kind, jax.Array):
            self.jax_arrays.append(thing)
        elif not issubclass(kind, ModuleType):
            self._visit_items(thing)
            self._visit_instance(thing)

    def _visit_array(self, array: np.ndarray) -> None:
        self.arrays.append(array)
        self._follow([stores.dict_of(array)])  # such as a masked array's mask
        if array.dtype == object:
            self._add(stores.of_object_array(array))

    def _visit_items(self, thing: Any) -> None:
        kind = type(thing)
        if issubclass(kind, dict):
            self._add(stores.of_dict(thing))
        elif issubclass(kind, list | set | collections.deque):
            self._add(stores.of_collection(thing))
        elif issubclass(kind, tuple | frozenset):
            self._follow(thing)

    def _visit_function(self, function: FunctionType) -> None:
        code = function.__code__
        origin = origin_of_code(code.co_filename, str(function.__globals__.get("__name__")), self.homes)
        cells = list(map(stores.of_cell, function.__closure__ or (), code.co_freevars))
        closed_over = [value for cell in cells for value in stores.values_of(cell.read())]
        if origin in (Origin.FRAMEWORK, Origin.SYSTEM):  # a wrapper, which matters only for what it wraps
            self._follow(filter(callable, closed_over))
            return
        for cell in cells:
            self._add(cell)
        self._follow((vars(function), function.__kwdefaults__))
        if function.__defaults__:
            self._add(stores.of_defaults(function))
        if origin is Origin.USER:
            names = dict.fromkeys(_names_in(code))
            imported = [sys.modules.get(name) for name in names]  # by a statement inside the function
            self._visit_globals(function.__globals__, names, [*closed_over, *imported], set())

    def _visit_globals(self, namespace: dict[str, Any], names: Any, others: Iterable[Any], seen: set[int]) -> None:
        """The globals of these names, and the same in each module of the user's among them or among the `others`."""
        seen.add(id(namespace))
        self._add(stores.of_names(namespace, names))
        for value in (*others, *(namespace.get(name) for name in names)):
            if type(value) is not ModuleType or id(vars(value)) in seen:
                continue
            if origin_of_module(value.__name__, self.homes) is Origin.USER:
                self._visit_globals(vars(value), names, (), seen)

    def _visit_class(self, kind: type) -> None:
        if origin_of_class(kind, self.homes) is Origin.USER:
            self._add(stores.of_class(kind))
        self._follow(kind.__bases__)

    def _visit_instance(self, instance: Any) -> None:
        kind, attributes = type(instance), stores.dict_of(instance)
        origin = origin_of_class(kind, self.homes)
        if is_module(instance):
            self.modules.append(instance)
        elif origin is Origin.SYSTEM and not _is_plain_record(kind):
            self.has_queue |= kind.__module__ in _QUEUE_MODULES
            return
        elif origin is Origin.FRAMEWORK:
            if callable(instance) and attributes:  # such as `jit` or `custom_vjp`, which wrap the user's functions
                self._follow(filter(callable, attributes.values()))
            return
        elif is_pandas(instance) and instance.ndim == 1:
            self._follow([instance.values])  # before pandas 3, `series += 1` writes to these
        self._follow((attributes, kind))
        if hasattr(kind, "__slots__"):
            self._add(stores.of_slots(instance))
