"""The scope in which a check runs, and the care that JAX's caches need when the float width changes.

JAX remembers its conversion of a NumPy array by identity, whatever the width. While a cached trace closes over a
float64 array, that array keeps its first width in the other mode too: silently float32 for a check, or an error for the
user's later calls. Clearing the caches cures both, but makes everything recompile, so it is done only on evidence.
"""

import contextlib
import gc
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import numpy as np

from derivjax.check import internals

Prepared = TypeVar("Prepared")
Answer = TypeVar("Answer")


class InputError(ValueError):
    """Input that no other float width would mend."""


class StaleCache(Exception):
    """JAX's caches hold a float32 copy of an array that the check needs in float64."""


class DrawsAtRandom(Exception):
    """The function draws random numbers, which differ with the float width: it must run at the user's own."""


@dataclass
class Mode:
    """One way to run the user's code."""

    x64: bool
    wide: bool  # whether float32 arguments are widened
    switched: bool  # whether `x64` differs from the user's own setting
    cleared: bool = False
    exposed: bool = False  # whether the user's code may have left a conversion in the caches

    def inspect(self, jaxpr: internals.Jaxpr | None) -> None:
        """Take note of one of the user's functions: its jaxpr, or None if it cannot be traced."""
        self.exposed |= jaxpr is None or any(isinstance(c, np.ndarray) for c in internals.captured(jaxpr))
        if jaxpr is not None and self.switched and self.x64:
            if not self.cleared and any(map(_is_stale, internals.captured(jaxpr))):
                raise StaleCache
            if any(eqn.params.get("bit_width") == 64 for eqn in internals.equations(jaxpr)):
                raise DrawsAtRandom


def x64_is_on() -> bool:
    return jax.dtypes.canonicalize_dtype(float) == np.float64


@contextlib.contextmanager
def scope(x64: bool) -> Iterator[None]:
    """On the CPU, which always has float64, and deaf to the warnings that points far from the example provoke."""
    with (
        jax.enable_x64(x64),
        jax.default_device("cpu"),
        jax.debug_nans(False),
        jax.debug_infs(False),
        warnings.catch_warnings(action="ignore"),
        np.errstate(all="ignore"),
    ):
        yield


def _conversion(array: np.ndarray) -> Any:
    return next(internals.captured(jax.make_jaxpr(lambda: jax.lax.copy_p.bind(array))()))


def _is_stale(conversion: Any) -> bool:
    """Whether it is a float32 copy of a float64 array, rather than a view of a float32 one."""
    is_narrow = isinstance(conversion, np.ndarray) and conversion.dtype.char in "fF"
    return is_narrow and isinstance(conversion.base, np.ndarray) and _conversion(conversion.base) is not conversion


def _live_conversions() -> list[Any]:
    kind = type(_conversion(np.zeros(2, np.float32)))
    return [o for o in gc.get_referrers(kind) if type(o) is kind]


def any_stale() -> bool:
    """Whether any function at all could be meeting a stale copy. An untraceable one gives no better sign."""
    return any(c.ndim and _is_stale(c) for c in _live_conversions())


def forget() -> None:
    jax.clear_caches()
    gc.collect()


def forget_wide_conversions() -> None:
    """Clear the caches if they hold a 64-bit conversion of an array that someone else can still use."""
    # Two references are the conversion's own and getrefcount's.
    is_shared = lambda c: c.dtype.char in "dDlLqQ" and c.base is not None and sys.getrefcount(c.base) > 2
    for remedy in (gc.collect, forget):
        if not any(map(is_shared, _live_conversions())):
            return
        remedy()


def in_best_mode(prepare: Callable[[Mode], Prepared], work: Callable[[Prepared], Answer], *, narrow: bool) -> Answer:
    """`work(prepare(mode))`, in the most precise mode in which `prepare` can run the user's code.

    Some valid float32 functions raise in float64. If every mode raises, the last, which is the example as given, is
    passed on. `narrow` tells whether the example has anything to widen.
    """
    __tracebackhide__ = True
    ambient = x64_is_on()
    ways = [(True, True), *[(True, False)] * narrow, *[(False, False)] * (not ambient)]
    modes = [Mode(x64, wide, x64 != ambient) for x64, wide in ways]
    try:
        for mode in modes:
            finished, answer = _attempt(mode, prepare, work, last=mode is modes[-1])
            if mode.switched and mode.exposed:
                forget_wide_conversions()
            if finished:
                return answer
        raise AssertionError("the last mode either finishes or raises")
    except BaseException as error:
        for frame, _ in traceback.walk_tb(error.__traceback__):  # a jaxpr that lives on would defeat the clearing
            if frame.f_globals.get("__package__") == __package__:
                with contextlib.suppress(RuntimeError):
                    frame.clear()
        if not ambient:
            forget_wide_conversions()
        raise


def _attempt(
    mode: Mode, prepare: Callable[[Mode], Prepared], work: Callable[[Prepared], Any], *, last: bool
) -> tuple[bool, Any]:
    __tracebackhide__ = True
    while True:
        prepared = None
        try:
            with scope(mode.x64):
                prepared = prepare(mode)
                return True, work(prepared)
        except Exception as error:
            stale = isinstance(error, StaleCache | jax.errors.JaxRuntimeError) or "verifier errors" in str(error)
            if not (stale and mode.switched and not mode.cleared):
                if last or prepared is not None or isinstance(error, InputError):
                    raise
                mode.exposed = True
                return False, None
        prepared, mode.cleared = None, True
        forget()
