"""A cached property that takes no lock."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeVar

Value = TypeVar("Value")


def cached_property(function: Callable[[Any], Value]) -> "functools.cached_property[Value]":
    """Python 3.11's own has one lock for all instances, so a check that never ends would block every later one."""
    cached = functools.cached_property(function)
    vars(cached)["lock"] = contextlib.nullcontext()
    return cached
