"""JAX: how to trace a function, the scope in which a check runs, and the care that its caches need.

JAX remembers its conversion of a NumPy array by identity, whatever the width. While a cached trace closes over a
float64 array, that array keeps its first width in the other mode too: silently float32 for a check, or an error for the
user's later calls. Clearing the caches cures both, but makes everything recompile, so it is done only on evidence.
"""

import contextlib
import functools
import gc
import itertools
import logging
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import numpy as np

from derivjax.check import display, latest_call
from derivjax.check.errors import InputError, RaisesUnderX64
from derivjax.check.frontends.numpy import quiet
from derivjax.check.frontends.timeout import watchdog
from derivjax.check.jaxpr import internals
from derivjax.check.jaxpr.interpreter import Program, declared
from derivjax.check.jaxpr.primitives import EPS, eps_of, widest
from derivjax.check.state.guard import start_again, tracing
from derivjax.devices import cpu, default_device, supports
from derivjax.recording.jax.internals import x64_is_on

Prepared = TypeVar("Prepared")
Answer = TypeVar("Answer")

_generations = itertools.count()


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
    device: Any = None  # JAX's default one
    eps: float = EPS  # of the example's narrowest type
    cleared: bool = False
    why_narrow: str = ""  # what kept the check from a more precise mode
    exposed: bool = False  # whether the user's code may have left a conversion in the caches

    def inspect(self, jaxpr: internals.Jaxpr | None) -> None:
        """Take note of one of the user's functions: its jaxpr, or None if it cannot be traced."""
        self.exposed |= jaxpr is None or any(isinstance(c, np.ndarray) for c in internals.captured(jaxpr))
        if jaxpr is not None and self.switched and self.x64:
            if not self.cleared and any(map(_is_stale, internals.captured(jaxpr))):
                raise StaleCache
            self._require_own_draws(internals.draws_at_64_bits(jaxpr))

    def inspect_call(self, call: internals.Interception, *, is_traced: bool) -> None:
        """The same from a real call, which shows what a function does only once, or where it cannot be traced."""
        self.exposed |= call.has_run and not is_traced
        self._require_own_draws(call.draws_at_64_bits)

    def _require_own_draws(self, at_64_bits: bool) -> None:
        if at_64_bits and self.switched and self.x64:
            raise DrawsAtRandom("its random numbers differ with the float width")


def trace(function: Callable[..., Any], *args: Any) -> internals.Jaxpr | None:
    """The jaxpr, or None if JAX cannot trace the function."""
    failures: list[InputError | None] = []

    def guarded(*args: Any) -> Any:  # new each time, so never cached
        # The trace must end normally: JAX 0.10 holds an abandoned one, and the arrays that it has met, for ever.
        try:
            return function(*args)
        except Exception as error:
            failures.append(InputError(*error.args) if isinstance(error, InputError) else None)
            return None

    with tracing():
        jaxpr = jax.make_jaxpr(guarded)(*args)
    if failures and failures[0]:
        raise failures[0]
    return None if failures else jaxpr


def new_traces() -> Callable[[], contextlib.AbstractContextManager[Any]]:
    """A context that shares no cached trace with any other: `jit` runs Python anew in it, and nothing leaks out."""
    return functools.partial(internals.generation, next(_generations))


class LoopGuard:
    """Nothing can stop a compiled while loop. So when the user's code is called for real, the interpreter runs each
    such loop in it. That slows JAX down, so it is kept up only if the first call had one, or
    in the context of `new_traces`."""

    def __init__(self) -> None:
        self._programs: dict[int, tuple[Any, Program, Any]] = {}
        self._is_new, self._has_loops = True, False
        self.interception = internals.Interception(self._run, ["while"])

    def avoid_compiling(self, jaxpr: internals.Jaxpr) -> None:
        """From now on, the interpreter also runs the scans and branches that JAX would compile anew on each call."""
        self.interception = internals.Interception(self._run, ["while", "scan", "cond"])
        self._has_loops |= internals.recompiles(jaxpr)

    def active(self) -> contextlib.AbstractContextManager[Any]:
        needed, self._is_new = self._is_new or self._has_loops, False
        if needed or internals.generation.value is not None:
            return self.interception.active()
        return contextlib.nullcontext()

    def _run(self, key: Any, call: Callable[..., Any], args: Sequence[Any]) -> Any:
        self._has_loops = True
        if key is None or id(key) not in self._programs:
            jaxpr, shapes = jax.make_jaxpr(call, return_shape=True)(*args)
            self._programs[id(key)] = key, Program(jaxpr), jax.tree.structure(shapes)
        _, program, structure = self._programs[id(key)]
        held = [
            np.array(a, widest(v.dtype)) if isinstance(v.dtype, np.dtype) else a
            for a, v in zip(args, program.jaxpr.in_avals)
        ]
        return structure.unflatten(jax.device_put(list(map(declared, program(*held), program.jaxpr.out_avals))))


def require_working_device() -> None:
    """Raises `DeviceLost` if the default device takes no more work, as after a kernel has met an illegal address."""
    device = default_device()
    try:
        np.asarray(jax.device_put(np.zeros(1, np.float32), device) + 1)
    except (RuntimeError, ValueError) as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise latest_call.loss_of(device, error) from None


@contextlib.contextmanager
def scope(x64: bool, device: Any = None, eps: float = EPS) -> Iterator[None]:
    """Where a check runs: by default on the CPU. Points far from the example provoke warnings and NaN, which are no
    concern of the user's.

    An accelerator's float32 products are in TF32 or bfloat16 by default. Only a half-precision example on a TPU, which
    is never widened, loses nothing by that. Even from the CPU, work may follow a user's array to an accelerator.
    """
    device = device or cpu() or default_device()
    has_accelerator = device != cpu() or jax.default_backend() != "cpu"
    is_half_on_a_tpu = device.platform == "tpu" and eps > eps_of(np.float32)
    needs_full_products = has_accelerator and not is_half_on_a_tpu
    with (
        jax.enable_x64(x64),
        jax.default_device(device),
        jax.default_matmul_precision("highest") if needs_full_products else contextlib.nullcontext(),
        jax.debug_nans(False),
        jax.debug_infs(False),
        jax.check_tracer_leaks(False),
        jax.transfer_guard("allow"),
        jax.numpy_dtype_promotion("standard"),
        internals.plain_scans(),
        quiet(),
        watchdog(),
        contextlib.ExitStack() as afterwards,
    ):
        afterwards.callback(internals.kernels.clear)
        # JAX logs the traceback of a callback that raises, on a thread of its own, and then raises it too.
        logger, silence = logging.getLogger("jax._src.callback"), lambda _: False
        logger.addFilter(silence)
        afterwards.callback(logger.removeFilter, silence)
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


def in_best_mode(
    prepare: Callable[[Mode], Prepared],
    work: Callable[[Prepared], Answer],
    devices: Sequence[Any],
    *,
    eps: float,
    may_set_x64: bool = True,
) -> Answer:
    """`work(prepare(mode))`, on the first of the `devices` on which `prepare` can run the user's code."""
    __tracebackhide__ = True
    has_begun = False

    def begin(prepared: Prepared) -> Answer:
        __tracebackhide__ = True
        nonlocal has_begun
        has_begun = True
        return work(prepared)

    *preferred, last = devices
    for device in preferred:
        try:
            return _in_best_precision(prepare, begin, device, eps, may_set_x64=may_set_x64)
        except Exception as error:
            if has_begun or isinstance(error, InputError):
                raise
    return _in_best_precision(prepare, work, last, eps, may_set_x64=may_set_x64)


def _in_best_precision(
    prepare: Callable[[Mode], Prepared],
    work: Callable[[Prepared], Answer],
    device: Any,
    eps: float,
    *,
    may_set_x64: bool,
) -> Answer:
    """Some valid float32 functions raise in float64. Then they run with the example as given, under the user's own
    setting, and what they raise there is passed on."""
    __tracebackhide__ = True
    own_x64 = x64_is_on()
    switches = may_set_x64 and not own_x64
    precise = Mode(x64=own_x64 or switches, wide=True, switched=switches, device=device, eps=eps)
    as_given = Mode(x64=own_x64, wide=False, switched=False, device=device, eps=eps)
    is_as_given = own_x64 and may_set_x64 and eps == EPS
    try:
        as_given.why_narrow = "its device has none"
        if supports(device, np.float64):
            is_finished, answer = _attempt(precise, prepare, work, is_last=is_as_given)
            if switches and precise.exposed:
                forget_wide_conversions()
            if is_finished:
                return answer
            as_given.why_narrow = precise.why_narrow
        return _attempt(as_given, prepare, work, is_last=True)[1]
    except BaseException as error:
        _clear_own_frames(error)
        if switches:
            forget_wide_conversions()
        raise


def _clear_own_frames(error: BaseException) -> None:
    """A jaxpr that lives on in a traceback would defeat the clearing of JAX's caches."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_globals.get("__name__", "").startswith("derivjax.check."):
            with contextlib.suppress(RuntimeError):  # it is still running
                frame.clear()


def _may_be_from_stale_cache(error: Exception) -> bool:
    return isinstance(error, StaleCache | jax.errors.JaxRuntimeError) or "verifier errors" in str(error)


def _attempt(
    mode: Mode, prepare: Callable[[Mode], Prepared], work: Callable[[Prepared], Any], *, is_last: bool
) -> tuple[bool, Any]:
    """Whether the work could be done in this mode, and its result. If not, the mode's `why_narrow` says why."""
    __tracebackhide__ = True
    prepared = None
    try:
        with scope(mode.x64, mode.device, mode.eps):
            prepared = prepare(mode)
            return True, work(prepared)
    except Exception as error:
        is_worth_clearing = mode.switched and not mode.cleared and _may_be_from_stale_cache(error)
        if not is_worth_clearing:
            if isinstance(error, RaisesUnderX64):
                mode.exposed, mode.why_narrow = True, str(error)
                return False, None
            if is_last or prepared is not None or isinstance(error, InputError):
                raise
            if isinstance(error, DrawsAtRandom):
                start_again()  # the code may have kept numbers that it would not draw for the user
            mode.exposed, mode.why_narrow = True, display.exception(error)
            return False, None
    prepared, mode.cleared = None, True
    forget()
    return _attempt(mode, prepare, work, is_last=is_last)
