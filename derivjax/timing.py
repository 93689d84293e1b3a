"""What a hand gradient saves over `jit(jax.grad)`: time, compile time and memory."""

import functools
import time
import tracemalloc
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from derivjax.check import DerivativeError, Report, check_grad
from derivjax.check.arrays import is_floating
from derivjax.check.frontends.framework import Style
from derivjax.check.jaxpr.primitives import widest
from derivjax.check.problem.arguments import Argnums, Arguments
from derivjax.check.problem.signatures import parameter_names
from derivjax.devices import default_device
from derivjax.train.model_check import FEW_POINTS, LARGE
from derivjax.train.precision import full_products, own_precision

__all__ = ["Benchmark", "Timing", "benchmark"]

SECONDS = 0.5  # spent on warm calls, unless the fewest rounds take longer
FEWEST_ROUNDS = 5


class Timing(NamedTuple):
    """The cost of one function. Times are in seconds."""

    warm: float  # the median call
    spread: float  # the interquartile range of the calls
    compile: float | None = None  # to trace and compile; None if JAX cannot trace the function
    memory: int | None = None  # bytes of temporaries: what XLA plans or, if not compiled, what NumPy allocates


class Benchmark(NamedTuple):
    """What `benchmark` returns. It prints as a table.

    Attributes:
        analytic: the `Timing` of the hand gradient: `warm`, `spread` and `compile` in seconds, and `memory` in bytes.
        autodiff: that of `jit(jax.grad)`.
        difference: between the two gradients, relative to their norm. Near a minimum, both are mostly rounding.
        dtype: the precision in which both ran.
        device: where they ran.
        report: that of `check_grad`, unless it was skipped.
    """

    analytic: Timing
    autodiff: Timing
    difference: float
    dtype: np.dtype
    device: str
    report: Report | None

    @property
    def speedup(self) -> float:
        """Autodiff's warm time over the hand gradient's."""
        return self.autodiff.warm / self.analytic.warm

    def __repr__(self) -> str:
        rows = [("", "warm", "compile", "temporary memory")]
        for name, cost in (("by hand", self.analytic), ("jit(jax.grad)", self.autodiff)):
            rows.append((name, format_seconds(cost.warm), format_seconds(cost.compile), format_bytes(cost.memory)))
        if abs(self.analytic.warm - self.autodiff.warm) <= (self.analytic.spread + self.autodiff.spread) / 2:
            outcome = "as fast as autodiff, within noise"
        else:
            outcome = f"{self.speedup:.2f}x as fast" if self.speedup > 1 else f"{1 / self.speedup:.2f}x as slow"
        checked = "not run" if self.report is None else self.report.verdict
        return "\n".join(
            [
                *("{:13}  {:>8}  {:>8}  {:>16}".format(*row) for row in rows),
                f"The hand gradient is {outcome} ({self.dtype} on {self.device}).",
                f"check_grad: {checked}. Here the two gradients differ by {self.difference:.1e} of their norm.",
            ]
        )


def benchmark(
    f: Callable[..., Any],
    grad: Callable[..., Any],
    *args: Any,
    argnums: Argnums = 0,
    kwargs: Mapping[str, Any] | None = None,
    domain: Any = None,
    check: bool = True,
) -> Benchmark:
    """Time `grad(*args)` against `jit(jax.grad(f))(*args)`, on the default device and in the precision of the data.

    `grad` is compiled too, if JAX can trace it; otherwise it is timed as it is, on NumPy arrays. The arrays in `args`
    are copied first, and all other arguments are constants. `argnums`, `kwargs` and `domain` are as in `check_grad`,
    which runs first unless `check` is false, since the speed of a wrong gradient means nothing.

    Raises `DerivativeError` if the gradient is wrong, and `ValueError` if JAX cannot differentiate `f`.
    """
    __tracebackhide__ = True
    arguments = Arguments(args, kwargs, argnums, parameter_names(f, len(args)))
    leaves, structure = jax.tree.flatten(arguments.at(arguments.example, Style(wide=False)))
    arrays = {i: leaf for i, leaf in enumerate(leaves) if _is_array(leaf)}
    report = None
    if check:
        points = FEW_POINTS if sum(array.size for array in arrays.values()) > LARGE else None
        options = {"argnums": argnums, "kwargs": kwargs, "domain": domain, "points": points, "vary": False}
        if (report := check_grad(f, grad, *args, **options, raise_exception=False)).verdict == "fail":
            raise DerivativeError(report)

    def of_arrays(function: Callable[..., Any]) -> Callable[[dict[int, Any]], Any]:
        def call(arrays: dict[int, Any]) -> Any:
            args, kwargs = structure.unflatten([arrays.get(i, leaf) for i, leaf in enumerate(leaves)])
            return function(*args, **kwargs)

        return call

    wide = any(is_floating(array) and array.dtype == widest(array.dtype) for array in arrays.values())
    hand, reference = of_arrays(grad), of_arrays(jax.grad(f, argnums, allow_int=True))
    with own_precision(np.dtype(np.float64 if wide else np.float32), [hand, reference], jax.tree.map(np.copy, arrays)):
        answers, (analytic, autodiff) = _measure(hand, reference, arrays)
        device = default_device().device_kind
    difference = relative_difference(*(arguments.layout.join(arguments.layout.read(answer)) for answer in answers))
    return Benchmark(analytic, autodiff, difference, arguments.layout.leaves[0].dtype, device, report)


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray | np.inexact) and (is_floating(leaf) or leaf.dtype.kind in "biu")


class Prepared(NamedTuple):
    """A call with its arguments, ready to be timed, and what is known of its cost before that."""

    call: Callable[[], Any]
    compile: float | None
    memory: int | None


def _measure(
    hand: Callable[[Any], Any], reference: Callable[[Any], Any], arrays: Any
) -> tuple[list[Any], list[Timing]]:
    """Both answers, and both timings."""
    on_device = jax.device_put(jax.tree.map(np.copy, arrays))
    try:
        autodiff = compiled(reference, on_device)
    except Exception as error:
        raise ValueError("jax.grad cannot differentiate f, so there is no autodiff to compare with.") from error
    try:
        analytic = compiled(hand, on_device)
    except Exception:  # NumPy, Numba and C each refuse a tracer in their own way; a true fault is raised again below
        call = functools.partial(hand, arrays)
        analytic = Prepared(call, None, _allocated(functools.partial(hand, jax.tree.map(np.copy, arrays))))
    answers = [jax.tree.map(np.array, each.call()) for each in (analytic, autodiff)]
    return answers, race([analytic, autodiff], SECONDS)


def compiled(function: Callable[..., Any], *args: Any) -> Prepared:
    """`function(*args)`, compiled afresh, with float32 products in full."""
    _start_compiler()
    with full_products(default_device().platform):
        seconds, executable = timed(lambda: jax.jit(lambda *args: function(*args)).lower(*args).compile())
    plan = executable.memory_analysis()
    return Prepared(functools.partial(executable, *args), seconds, plan and plan.temp_size_in_bytes)


@functools.cache
def _start_compiler() -> None:
    """The first compilation of a process costs more, which must not be charged to whichever function comes first."""
    jax.jit(lambda x: jax.numpy.exp(x @ x))(np.ones((2, 2), np.float32))


def _allocated(call: Callable[[], Any]) -> int | None:
    """The most bytes that `call` holds at once, besides its result. None if the user's own trace would be spoilt."""
    if tracemalloc.is_tracing():
        return None
    tracemalloc.start()
    try:
        _result = call()
        held, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    return peak - held


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    """The seconds until the result of `call` is ready, and that result."""
    start = time.perf_counter()
    result = jax.block_until_ready(call())
    return time.perf_counter() - start, result


def race(entrants: Sequence[Prepared], seconds: float, rounds: int = FEWEST_ROUNDS) -> list[Timing]:
    """Time calls that have already run once. They take turns, so that a change in the machine's load hits all alike."""
    times, deadline = [], time.perf_counter() + seconds
    while len(times) < rounds or time.perf_counter() < deadline:
        times.append([timed(entrant.call)[0] for entrant in entrants])
    quartiles = np.percentile(times, [25, 50, 75], axis=0).T.tolist()
    return [Timing(median, high - low, *entrant[1:]) for entrant, (low, median, high) in zip(entrants, quartiles)]


def relative_difference(first: Any, second: Any) -> float:
    """The norm of the difference of two pytrees, over the larger of their norms."""
    a, b = (np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)], dtype=float) for tree in (first, second))
    with np.errstate(all="ignore"):
        return float(np.linalg.norm(a - b) / (max(np.linalg.norm(a), np.linalg.norm(b)) or 1))


def format_seconds(seconds: float | None) -> str:
    return _in_units(seconds, {"s": 1, "ms": 1e-3, "µs": 1e-6})


def format_bytes(size: int | None) -> str:
    return _in_units(size, {"GB": 1e9, "MB": 1e6, "kB": 1e3, "B": 1})


def _in_units(value: float | None, units: dict[str, float]) -> str:
    """Three digits of `value` in the largest unit that it reaches, or else the smallest. None is a dash."""
    if value is None:
        return "-"
    value = float(f"{value:.3g}")
    unit = next((unit for unit, size in units.items() if value >= size), list(units)[-1])
    return f"{value / units[unit]:g} {unit}"
