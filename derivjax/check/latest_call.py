"""Remembers the latest call on an accelerator. Once a device is lost, nothing on it can be read to name that call."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from derivjax.check import display
from derivjax.check.errors import DeviceLost


@dataclass
class _Latest:
    describe: Callable[[], str] = lambda: "the example"
    condition: str = ""


_latest: contextvars.ContextVar[_Latest | None] = contextvars.ContextVar("latest_call", default=None)


@contextlib.contextmanager
def remembering() -> Iterator[None]:
    """The scope of a whole check. A loss that it has made no report of leaves it as a RuntimeError."""
    token = _latest.set(_Latest())
    try:
        yield
    except DeviceLost as lost:
        raise RuntimeError(str(lost)) from None
    finally:
        _latest.reset(token)


def note(describe: Callable[[], str]) -> None:
    """`describe` names the arguments, and uses only what is on the host."""
    latest = _latest.get()
    if latest:
        latest.describe = describe


@contextlib.contextmanager
def made_when(condition: str) -> Iterator[None]:
    """For calls that differ from others in more than their arguments' values, such as "x is transposed in memory"."""
    latest = _latest.get() or _Latest()
    latest.condition = condition
    try:
        yield
    finally:
        latest.condition = ""


def loss_of(device: object, error: Exception) -> DeviceLost:
    """`error` is what the device now raises for any work."""
    latest = _latest.get() or _Latest()
    when = f", when {latest.condition}" if latest.condition else ""
    return DeviceLost(str(device), f"{latest.describe()}{when}", display.exception(error))
