"""Undoes what edited code does to the user's objects, and refuses a search whose effects could not be undone."""

import ast
import collections
import contextlib
import linecache
import re
import sys
import threading
import traceback
from collections.abc import Iterator, Sequence
from types import FrameType, ModuleType
from typing import Any

import numpy as np

from derivjax.check import display
from derivjax.check.fixes.sites import Role, Site, is_array, last_name, module_of
from derivjax.check.frontends.timeout import waiting_thread
from derivjax.check.state.origins import Origin, origin_of_code, origin_of_module
from derivjax.check.state.reach import MOST_OBJECTS, Reach
from derivjax.check.state.snapshot import Entries, Snapshot, bytes_to_save, has_mapped_array

MOST_BYTES = 2**28  # of the arrays that the functions can reach, which are copied

_HARMLESS_MODULES = ("builtins", "collections", "logging", "warnings", "time")  # containers, messages and clocks
# The rest of the standard library that only computes. Its other modules may write to a file, a queue or a database.
_PURE_MODULES = frozenset(
    """abc bisect cmath contextlib copy dataclasses decimal enum fractions functools heapq inspect itertools math
    numbers operator random re statistics types typing weakref""".split()
)
_SAVING = re.compile(r"save(z|z_compressed|txt|mat|_npz|_file|_checkpoint)?|dump|tofile|to_(csv|hdf|parquet|pickle)")
_SENDING = re.compile(r"open|write.*|send.*|put(_nowait)?|execute.*")


class NoSearch(Exception):
    """No edit is sought, for this reason."""


def _can_undo_call(site: Site, function: Any) -> bool:
    call, name = site.parent, last_name(site.node)
    if name == "print":
        return all("std" in ast.unparse(keyword.value) for keyword in call.keywords if keyword.arg == "file")
    return site.callee is not Role.FOREIGN or module_of(function) in _HARMLESS_MODULES


def _does_input_or_output(function: Any) -> bool:
    module = module_of(function)
    is_pure = module.lstrip("_") in _PURE_MODULES or module.lstrip("_") in _HARMLESS_MODULES
    return module in sys.stdlib_module_names and not is_pure


def _is_named_for_output(name: str) -> bool:
    return bool(_SAVING.fullmatch(name) or _SENDING.fullmatch(name))


def _has_packages_setter(target: Any) -> bool:
    """Whether an installed package decides what `target.name = value` does, as pandas does."""
    module = getattr(type(target).__setattr__, "__module__", "builtins")
    return origin_of_module(module, frozenset()) is Origin.PACKAGE


def _can_undo_store(site: Site, target: Any) -> bool:
    if isinstance(target, np.ndarray) and target.dtype.hasobject:
        return target.dtype == object  # a record with objects in its fields is not saved
    if isinstance(site.parent, ast.Subscript):
        return is_array(target) or isinstance(target, dict | list | collections.deque)
    has_attributes = hasattr(target, "__dict__") or hasattr(type(target), "__slots__")
    return is_array(target) or (has_attributes and not _has_packages_setter(target))


class Effects:
    """Listens to ordinary calls, for the objects that they write to and for any write that no snapshot would hold."""

    def __init__(self, sites: Sequence[Site]) -> None:
        self._callees = {site.parent: site for site in sites if getattr(site.parent, "func", None) is site.node}
        self._functions: dict[ast.AST, Any] = {}  # what each call that was made last called
        self._lasting: list[Site] = []
        self.targets: dict[int, Any] = {}

    def note(self, site: Site, value: Any, _: FrameType) -> None:
        parent = site.parent
        is_container = isinstance(parent, ast.Subscript | ast.Attribute) and parent.value is site.node
        if is_container and isinstance(site.parent.ctx, ast.Store):
            self._note_store(site, value)
        if self._callees.get(parent) is site:
            self._note_callee(site, value)
        if site.node in self._functions and (value is None or isinstance(parent, ast.Expr)):
            self._note_procedure(self._callees[site.node], self._functions[site.node])

    def _note_store(self, site: Site, target: Any) -> None:
        self.targets[id(target)] = target
        if not _can_undo_store(site, target):
            self._lasting.append(site)

    def _note_callee(self, site: Site, function: Any) -> None:
        self._functions[site.parent] = function
        is_watched = site.callee is Role.FREE
        if not is_watched and (_SAVING.fullmatch(last_name(site.node)) or _does_input_or_output(function)):
            self._lasting.append(site)

    def _note_procedure(self, site: Site, function: Any) -> None:
        """A call whose result is None, or is not used, is made for what it does."""
        owner = getattr(function, "__self__", None)
        self.targets[id(owner)] = owner
        if not _can_undo_call(site, function):
            self._lasting.append(site)

    def first_lasting(self) -> Site | None:
        """A write that could not be undone. A call that was not made, such as a checkpoint's, goes by its name."""
        unmade = [site for call, site in self._callees.items() if call not in self._functions]
        writing = [site for site in unmade if _is_named_for_output(last_name(site.node))]
        return next(iter([*self._lasting, *writing]), None)


def _another_thread_runs_users_code(homes: frozenset[str]) -> bool:
    def is_users(frame: FrameType) -> bool:
        file, module = frame.f_code.co_filename, str(frame.f_globals.get("__name__"))
        return origin_of_code(file, module, homes) is Origin.USER and bool(linecache.getlines(file))

    idle = (threading.get_ident(), waiting_thread.get())
    others = [frame for thread, frame in sys._current_frames().items() if thread not in idle]
    return any(is_users(frame) for top in others for frame, _ in traceback.walk_stack(top))


class Undo:
    """The state that the `roots` can reach, as it is now. Raises `NoSearch` if it could not be put back."""

    def __init__(self, roots: Sequence[Any], effects: Effects) -> None:
        site = effects.first_lasting()
        if site:
            place = display.place((site.definition.file.name, site.node.lineno))
            raise NoSearch(f"what {place} does with an edited value could not be undone")
        self.snapshot = Snapshot(Reach([*roots, *effects.targets.values()]))
        reach = self.snapshot.reach
        if not reach.is_complete or bytes_to_save(reach) > MOST_BYTES:
            raise NoSearch(
                f"the code can reach over {MOST_OBJECTS:,} objects or {MOST_BYTES >> 20} MB of arrays, "
                "which is too much to put back after each trial"
            )
        if has_mapped_array(reach):
            raise NoSearch("the code can write to a memory-mapped array, where a trial's values would outlast a crash")
        is_code = lambda value: callable(value) or isinstance(value, ModuleType)
        has_state = not all(is_code(value) for _, value in self.snapshot.named_values())
        if has_state and _another_thread_runs_users_code(reach.homes):
            raise NoSearch("another thread is running your code, and could meet the values of a trial")
        self._entries = Entries(reach)

    def restore(self, *, quickly: bool = False) -> None:
        self.snapshot.restore(quickly=quickly)
        self._entries.restore(quickly=quickly)

    @contextlib.contextmanager
    def afterwards(self, *, quickly: bool = False) -> Iterator[None]:
        """Whatever happens inside, the state is then put back.

        `quickly` is for one trial of thousands. It puts back only what earlier calls were seen to change, so it must
        lie inside a scope that puts back everything.
        """
        try:
            yield
        finally:
            self.restore(quickly=quickly)
