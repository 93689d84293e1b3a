"""Undoes what edited code does to the user's objects, and refuses a search whose effects could not be undone."""

import ast
import collections
import contextlib
import linecache
import sys
import threading
import traceback
from collections.abc import Iterator, Sequence
from types import FrameType, ModuleType
from typing import Any

import numpy as np

from derivjax.check import display
from derivjax.check.diagnose.fixes.sites import Role, Site, is_array, last_name, module_of
from derivjax.check.state.origins import Origin, origin_of_code
from derivjax.check.state.reach import MOST_OBJECTS
from derivjax.check.state.snapshot import Entries, Snapshot, bytes_to_save, has_mapped_array

MOST_BYTES = 2**28  # of the arrays that the functions can reach, which are copied

_HARMLESS_MODULES = ("builtins", "collections", "logging", "warnings", "time")  # containers, messages and clocks
_SAVING = frozenset("save savez savez_compressed savetxt savemat save_npz tofile dump".split())


class NoSearch(Exception):
    """No edit is sought, for this reason."""


def _can_undo_call(site: Site, function: Any) -> bool:
    call, name = site.parent, last_name(site.node)
    if name == "print":
        return all("std" in ast.unparse(keyword.value) for keyword in call.keywords if keyword.arg == "file")
    return site.callee is not Role.FOREIGN or module_of(function) in _HARMLESS_MODULES


def _can_undo_store(site: Site, target: Any) -> bool:
    if isinstance(target, np.ndarray) and target.dtype.hasobject:
        return target.dtype == object  # a record with objects in its fields is not saved
    if isinstance(site.parent, ast.Subscript):
        return is_array(target) or isinstance(target, dict | list | collections.deque)
    has_attributes = hasattr(target, "__dict__") or hasattr(type(target), "__slots__")
    return is_array(target) or has_attributes


class Effects:
    """Listens to ordinary calls, for the objects that they write to and for any write that no snapshot would hold."""

    def __init__(self, sites: Sequence[Site]) -> None:
        self._statements = {site.node for site in sites if isinstance(site.parent, ast.Expr)}
        self.targets: dict[int, Any] = {}
        self.lasting: Site | None = None

    def note(self, site: Site, value: Any, _: FrameType) -> None:
        parent = site.parent
        is_target = isinstance(parent, ast.Subscript | ast.Attribute) and parent.value is site.node
        is_callee = isinstance(parent, ast.Call) and parent.func is site.node
        if is_target and isinstance(site.parent.ctx, ast.Store):
            self.targets[id(value)] = value
            can_undo = _can_undo_store(site, value)
        elif is_callee and last_name(site.node) in _SAVING:
            can_undo = site.callee is Role.FREE
        elif is_callee and parent in self._statements:  # it is made only for what it does
            owner = getattr(value, "__self__", None)
            self.targets[id(owner)] = owner
            can_undo = _can_undo_call(site, value)
        else:
            return
        if not can_undo:
            self.lasting = self.lasting or site


def _another_thread_runs_users_code(homes: frozenset[str]) -> bool:
    def is_users(frame: FrameType) -> bool:
        file, module = frame.f_code.co_filename, str(frame.f_globals.get("__name__"))
        return origin_of_code(file, module, homes) is Origin.USER and bool(linecache.getlines(file))

    others = [frame for thread, frame in sys._current_frames().items() if thread != threading.get_ident()]
    return any(is_users(frame) for top in others for frame, _ in traceback.walk_stack(top))


class Undo:
    """The state that the `roots` can reach, as it is now. Raises `NoSearch` if it could not be put back."""

    def __init__(self, roots: Sequence[Any], effects: Effects) -> None:
        if site := effects.lasting:
            place = display.place((site.definition.file.name, site.node.lineno))
            raise NoSearch(f"what {place} does with an edited value could not be undone")
        self.snapshot = Snapshot([*roots, *effects.targets.values()])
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
