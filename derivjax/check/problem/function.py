"""The user's function f, on flat vectors."""

import contextlib
import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jax.tree_util import keystr

from derivjax.check.errors import InputError, Unrepeatable
from derivjax.check.frontends.arrays import from_tensor, has_jax_array, pytorch
from derivjax.check.frontends.calls import Caller, Style
from derivjax.check.frontends.jax import Mode, trace
from derivjax.check.frontends.timeout import Result
from derivjax.check.jaxpr.interpreter import Program
from derivjax.check.jaxpr.primitives import EPS, eps_of, is_inexact
from derivjax.check.problem.arguments import Arguments, dtype_of
from derivjax.check.problem.layout import Layout, Leaf
from derivjax.check.problem.overwrites import overwritten
from derivjax.check.problem.space import Space, beside
from derivjax.check.state.guard import guarded_reach, tracing

_SAME = 1e-2  # relative; two widths that differ by more than this, and than rounding, compute different things
_FAR_OUT = 1e-8  # in place of epsilon, for two libraries' special functions far from the example
_UNDERFLOWING = 1e-30  # JAX flushes what is subnormal in float32 to zero, and the interpreter does not


def is_repeat(first: np.ndarray, second: np.ndarray, eps: float) -> bool:
    """Whether two answers are the same, but for the order in which threads summed."""
    largest = abs(np.nan_to_num(first, posinf=0, neginf=0)).max()
    return np.allclose(first, second, rtol=0, atol=64 * eps * largest, equal_nan=True)


def reproduces(
    program: Program,
    args: list[np.ndarray],
    flat: Callable[[list[Any]], Any],
    real: np.ndarray,
    *,
    ordinary: bool = True,
) -> bool:
    """Whether a trace gives what a real call gave, as nearly as rounding allows.

    Away from `ordinary` points, JAX and NumPy overflow and underflow differently, so only finite values are compared.
    """
    traced = flat(program(*args))
    if not ordinary:
        real = np.where(np.isfinite(real) & np.isfinite(traced), real, traced)
    # Two libraries' special functions differ by more than one rounding.
    if is_repeat(real, traced, 1e4 * EPS if ordinary else _FAR_OUT):
        return True
    moved = abs(flat(program.rounding(args, EPS, np.random.default_rng(0), 8)))
    if (abs(traced - real) > 16 * moved + (0 if ordinary else _UNDERFLOWING)).any():
        return False
    return bool((np.isnan(traced) == np.isnan(real)).all())


def require_same(name: str, wide: np.ndarray, given: np.ndarray, share: float) -> None:
    """A kernel may read float64 memory as float32, and random numbers may differ with the width."""
    if np.isfinite(given).all() and not np.linalg.norm(wide - given) <= share * np.linalg.norm(given):
        raise ArithmeticError(f"{name} gives other values there than in the example's types")


def unrepeatable(name: str, change: float = 0.0) -> Unrepeatable:
    return Unrepeatable(
        f"{name} differs between two calls with the same arguments. Fix its random numbers, "
        "for instance by passing a key or a seed, and clear any state that it keeps.",
        change,
    )


def unfaithful(name: str) -> str:
    return f"The trace of {name}, as the interpreter runs it, does not give the values of a real call"


def _describe_output(name: str, output: Any, scalar: bool) -> Layout:
    found = [(path, from_tensor(leaf)) for path, leaf in jax.tree.leaves_with_path(output)]
    if not found or any(dtype_of(leaf) is None for _, leaf in found):
        raise InputError(f"{name} must return {'a scalar' if scalar else 'arrays'}, but it returned {output!r:.60}.")
    floats = [i for i, (_, leaf) in enumerate(found) if is_inexact(dtype_of(leaf))]
    chosen = [i for i in floats or range(len(found)) if np.size(found[i][1])]
    leaves = [
        Leaf(keystr(path), keystr(path), np.shape(leaf), dtype_of(leaf) if floats else np.dtype(float))
        for path, leaf in (found[i] for i in chosen)
    ]
    if scalar and len(found) > 1:
        raise InputError(
            f"{name} must return a scalar, but it returned a {type(output).__name__} of {len(found)} values. "
            "If that is (value, gradient), pass grad=True; if (value, aux), has_aux=True."
        )
    if not leaves or (scalar and (np.size(found[0][1]) != 1 or leaves[0].is_complex)):
        raise InputError(
            f"{name} must return {'a real scalar' if scalar else 'some numbers'}, but it returned "
            f"{dtype_of(found[0][1])} of shape {np.shape(found[0][1])}. Sum it, or use check_jacobian or check_vjp."
        )
    return Layout(output, leaves, chosen)


class Function:
    """f. It runs from its jaxpr while that gives the values of real calls, and is otherwise called.

    A function that returns NumPy values is not traced, since `a -= b`, views and `a.sort()` mean something else to a
    tracer. One that JAX itself differentiates `needs_trace` all the same. If it is `trusted`, no real call is compared.
    """

    def __init__(
        self,
        f: Callable[..., Any],
        name: str,
        arguments: Arguments,
        space: Space,
        mode: Mode,
        *,
        scalar: bool,
        trusted: bool = False,
        needs_trace: bool = False,
        why_opaque: str = "",
    ) -> None:
        """`why_opaque` is a reason not to trace it, if one is known already."""
        __tracebackhide__ = True
        self._f, self._name, self._arguments, self._space, self._scalar = f, name, arguments, space, scalar
        self.output: Layout
        self.program: Program | None = None
        self.eps = EPS
        self.overwritten: dict[str, None] = {}  # the names of the arguments that a call has written to
        self.why_opaque = why_opaque or self._why_untraceable()
        self._caller: Caller | None = None
        self._point: tuple[np.ndarray, np.ndarray | Exception] | None = None  # the input being tried, with its value
        self._is_trusted = trusted
        if trusted and not self.why_opaque:
            self._trace(mode, arguments.styles(mode.wide))
        if self.program:
            self.style = self._traced_style
            self.at_example = self._require_finite(self.program(arguments.example)[0])
            return
        self._caller = Caller(self._first_call, arguments.reference_styles(mode.wide))
        self.style = self._traced_style = self._caller.style
        self.at_example = self._require_finite(self._caller.first)
        if not trusted and not is_repeat(self._caller.first, self.for_real(arguments.example, example=True), self.eps):
            raise unrepeatable(name)
        if not (self.why_opaque or self._returns_jax or needs_trace):
            self.why_opaque = f"JAX does not trace {name}, which returns NumPy values"
        first_call = self._caller.guard.interception
        if not self.why_opaque:
            self._trace_if_faithful(mode, self._caller)
        mode.inspect_call(first_call, is_traced=self.program is not None)

    def _why_untraceable(self) -> str:
        name = self._name
        if self._arguments.tensors:
            return f"{name} takes tensors"
        if self._space.has_charts:
            return f"{name} takes the point of a chart"
        if any(leaf.labels for leaf in self._arguments.layout.leaves):
            return f"{name} takes a Series"
        if why := guarded_reach().why_trace_is_unsafe:
            return f"{name} {why}"
        return ""

    def _require_finite(self, value: np.ndarray) -> np.ndarray:
        if not np.isfinite(value).all():
            bad = value[~np.isfinite(value)][0]
            raise InputError(
                f"{self._name} is not finite at the example: it gives {bad}. Choose a point inside its domain."
            )
        return value

    def _first_call(self, style: Style) -> np.ndarray:
        __tracebackhide__ = True
        arguments, given = self._arguments, None
        answer = self.call(arguments.example, style)
        self.output = _describe_output(self._name, answer, self._scalar)
        self._returns_jax = has_jax_array(answer)
        self.eps = max(eps_of(*{leaf.dtype for leaf in self.output.leaves}), EPS if style.wide else arguments.eps)
        with contextlib.suppress(Exception):  # a plain reference need not run in the example's types
            if arguments.tensors and style.wide and not (self._is_trusted and arguments.eps == EPS):
                given, eps = arguments.tensors.run_as_given(
                    self.prepared(arguments.example, arguments.styles(False)[0])
                )
                arguments.narrows_to(eps)
        if given is not None:
            require_same(self._name, self._flat(answer), self._flat(given), max(arguments.eps**0.5, _SAME))
            self.output = _describe_output(self._name, given, self._scalar)  # a cotangent has these types
        return self._flat(answer)

    def _trace(self, mode: Mode, styles: Sequence[Style]) -> None:
        """Sets `program`, or else `why_opaque`. Fixed arrays may have to be JAX's, as when a tracer indexes them."""

        def flat(style: Style, x: Any) -> Any:
            answer = self.call(x, style)
            self.output = _describe_output(self._name, answer, self._scalar)
            return self.output.join(self.output.read(answer), jnp)

        x = self._arguments.example
        self.why_opaque = f"JAX cannot trace {self._name}"
        for style in styles:
            if jaxpr := trace(functools.partial(flat, style), x):
                mode.inspect(jaxpr)
                with contextlib.suppress(Exception):
                    program = Program(jaxpr)
                    program(x)
                    self.program, self._traced_style, self.why_opaque = program, style, ""
                return

    def _trace_if_faithful(self, mode: Mode, caller: Caller) -> None:
        """Zeros or sorted entries in the example may hide a difference, so a point beside it is compared too."""
        output, x = self.output, self._arguments.example
        self._trace(mode, list(dict.fromkeys([self.style, Style(mode.wide, jax.device_put)])))
        has_same_outputs = [leaf.shape for leaf in output.leaves] == [leaf.shape for leaf in self.output.leaves]
        self.output = output
        if self.program is None:
            return
        if has_same_outputs and reproduces(self.program, [x], np.concatenate, caller.first):
            caller.guard.avoid_compiling(self.program.jaxpr)
            other = self._space.fold(beside(x), np.random.default_rng(0))
            if not np.isfinite(self(other)).all() or self.agrees_with_real_call(other, ordinary=True):
                self.eps = EPS
                return
        self.program, self.why_opaque = None, unfaithful(self._name)

    def agrees_with_real_call(self, x: np.ndarray, *, ordinary: bool) -> bool:
        """Whether its trace gives the value of a real call at `x`."""
        assert self.program
        try:
            real = self._call_watched(x)
        except Exception:
            return False
        return reproduces(self.program, [x], np.concatenate, real, ordinary=ordinary)

    def _call_watched(self, x: np.ndarray) -> np.ndarray:
        """The value of a real call. Notes which arguments it overwrites."""
        assert self._caller
        arguments, manifolds = self._arguments, self._space.manifolds
        args, kwargs = arguments.at(x, self.style, manifolds)
        call = functools.partial(self._f, *args, **kwargs)
        value = self._flat(self._caller(lambda style: style.run(call), example=False))
        fresh = arguments.by_name(*arguments.at(x, self.style, manifolds))
        self.overwritten |= dict.fromkeys(overwritten(arguments.by_name(args, kwargs), fresh))
        return value

    def call(self, x: Any, style: Style | None = None) -> Any:
        """What f itself returns at `x`, which may be a tracer."""
        __tracebackhide__ = True
        style = style or (self._traced_style if isinstance(x, Tracer) else self.style)
        return style.run(self.prepared(x, style))

    def prepared(self, x: Any, style: Style) -> Callable[[], Any]:
        args, kwargs = self._arguments.at(x, style, self._space.manifolds)
        return functools.partial(self._f, *args, **kwargs)

    def with_arguments(self, arguments: Arguments) -> "Function":
        """The same function, for real calls with other fixed arguments."""
        other = copy.copy(self)
        other._arguments, other.program, other._point = arguments, None, None
        return other

    def while_differentiated(self, x: np.ndarray) -> np.ndarray:
        """The value that f has when a gradient is asked for. A custom rule computes it then, in code of its own."""
        if tensors := self.style.tensors:
            return self._flat(self.call(pytorch().computed(tensors(x))))
        with tracing():
            values, _ = jax.vjp(lambda x: self.output.read(self.call(x)), x)
        return self.output.join(values)

    def in_time(self, call: Callable[[], Result]) -> Result:
        """The result of a call that costs about as much as f does, under the same time limit."""
        assert self._caller
        return self._caller(lambda _: call(), example=False)

    def _flat(self, answer: Any) -> np.ndarray:
        return self.output.join(self.output.read(answer)).reshape(self.output.size)

    def for_real(self, x: np.ndarray, *, example: bool = False) -> np.ndarray:
        value_at = lambda x: lambda style: self._flat(self.call(x, style))
        self._caller = self._caller or Caller(value_at(self._arguments.example), [self.style])
        return self._caller(value_at(x), example=example)

    def at_point(self, x: np.ndarray, *, watched: bool) -> np.ndarray | Exception:
        """The value or exception at an input that is about to be tried. It is kept, since every difference needs it."""
        self._point = None
        self._point = x, self._attempt(x, watched=watched)
        return self._point[1]

    def _attempt(self, x: np.ndarray, *, watched: bool = False) -> np.ndarray | Exception:
        if self._point and x is self._point[0]:
            return self._point[1]
        if not self._space.admits(x):
            return np.full(self.output.size, np.nan)
        try:
            if self.program:
                return self.program(x)[0]
            return self._call_watched(x) if watched else self.for_real(x)
        except Exception as error:
            return error.with_traceback(None)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """The value, which is NaN wherever f raises."""
        value = self._attempt(x)
        return np.full(self.output.size, np.nan) if isinstance(value, Exception) else value
