"""Replaces a framework's attribute for as long as anyone needs. Scopes may overlap, and end in any order."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

Wrap = Callable[[Any], Any]  # from the attribute to its replacement


class _Hook:
    def __init__(self, owner: Any, name: str) -> None:
        self._owner, self._name = owner, name
        self._original, self._is_inherited = getattr(owner, name), name not in vars(owner)
        self.wraps: list[Wrap] = []

    def update(self) -> None:
        if self._is_inherited and not self.wraps:
            delattr(self._owner, self._name)
            return
        replacement = self._original
        for wrap in self.wraps:
            replacement = wrap(replacement)
        setattr(self._owner, self._name, replacement)


_lock = threading.Lock()
_hooks: dict[tuple[int, str], _Hook] = {}


@contextlib.contextmanager
def wrapped(owner: Any, name: str, wrap: Wrap) -> Iterator[None]:
    key = id(owner), name
    with _lock:
        if key not in _hooks:
            _hooks[key] = _Hook(owner, name)
        hook = _hooks[key]
        hook.wraps.append(wrap)
        hook.update()
    try:
        yield
    finally:
        with _lock:
            hook.wraps.remove(wrap)
            hook.update()
            if not hook.wraps:
                del _hooks[key]
