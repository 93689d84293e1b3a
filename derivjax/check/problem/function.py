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

from derivjax.check.arrays import dtype_of, from_tensor, has_jax_array, is_floating
from derivjax.check.errors import InputError, MinusInfinity
from derivjax.check.frontends.calls import Caller
from derivjax.check.frontends.framework import JaxStyle, Style
from derivjax.check.frontends.jax import Mode, trace
from derivjax.check.frontends.timeout import Result
from derivjax.check.jaxpr import internals
from derivjax.check.jaxpr.interpreter import Program
from derivjax.check.jaxpr.primitives import EPS, eps_of
from derivjax.check.problem.agreement import is_repeat, reproduces, require_same, unfaithful, unrepeatable
from derivjax.check.problem.arguments import Arguments
from derivjax.check.problem.layout import Layout, Leaf
from derivjax.check.problem.overwrites import overwritten
from derivjax.check.problem.space import Space, beside
from derivjax.check.state.guard import guarded_reach

_SAME = 1e-2  # relative; two widths that differ by more than this, and than rounding, compute different things


def _layout_of_output(name: str, output: Any, *, scalar: bool) -> Layout:
    """Its floating leaves; or if it has none, all of them as floats. Raises `InputError`."""
    found = [(keystr(keys), from_tensor(leaf)) for keys, leaf in jax.tree.leaves_with_path(output)]
    if not found or any(dtype_of(leaf) is None for _, leaf in found):
        raise InputError(f"{name} must return {'a scalar' if scalar else 'arrays'}, but it returned {output!r:.60}.")
    if scalar:
        _require_scalar(name, output, [leaf for _, leaf in found])
    has_floats, chosen = any(is_floating(leaf) for _, leaf in found), {}
    for i, (path, leaf) in enumerate(found):
        if np.size(leaf) and is_floating(leaf) == has_floats:
            chosen[i] = Leaf(path, path, np.shape(leaf), dtype_of(leaf) if has_floats else np.dtype(float))
    if not chosen:
        raise _wrong_output(name, "some numbers", found[0][1])
    return Layout(output, [*chosen.values()], [*chosen])


def _require_scalar(name: str, output: Any, leaves: list[Any]) -> None:
    if len(leaves) > 1:
        raise InputError(
            f"{name} must return a scalar, but it returned a {type(output).__name__} of {len(leaves)} values. "
            "If that is (value, gradient), pass grad=True; if (value, aux), has_aux=True."
        )
    if np.size(leaves[0]) != 1 or dtype_of(leaves[0]).kind == "c":
        raise _wrong_output(name, "a real scalar", leaves[0])


def _wrong_output(name: str, expected: str, leaf: Any) -> InputError:
    return InputError(
        f"{name} must return {expected}, but it returned {dtype_of(leaf)} of shape {np.shape(leaf)}. "
        "Sum it, or use check_jacobian or check_vjp."
    )


class Function:
    """f. It runs from its jaxpr while that gives the values of real calls, and is otherwise called.

    A function that returns NumPy values is not traced, since `a -= b`, views and `a.sort()` mean something else to a
    tracer. One that JAX itself differentiates `needs_trace` all the same. If it `skips_real_calls`,
    the trace is not compared with one.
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
        skips_real_calls: bool = False,
        needs_trace: bool = False,
        ties_widths: bool = False,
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
        self._is_trusted = skips_real_calls
        if skips_real_calls and not self.why_opaque:
            self._trace(mode, arguments.framework.styles(mode.wide))
        if self.program:
            self.style = self._traced_style
            self.at_example = self._require_finite(self.program(arguments.example)[0])
            return
        styles = arguments.framework.reference_styles(mode.wide)
        if ties_widths:
            styles = arguments.framework.styles(mode.wide)
        self._caller = Caller(self._first_call, styles)
        self.style = self._traced_style = self._caller.style
        self.at_example = self._require_finite(self._caller.first)
        if not (skips_real_calls or needs_trace):
            self._require_repeatable()
        if not (self.why_opaque or self._returns_jax or needs_trace):
            self.why_opaque = f"JAX does not trace {name}, which returns NumPy values"
        first_call = self._caller.guard.interception
        if not self.why_opaque:
            self._trace_if_faithful(mode, self._caller, is_operation=needs_trace)
        if needs_trace and not (skips_real_calls or self.program):  # a faithful trace was a second call already
            self._require_repeatable()
        mode.inspect_call(first_call, is_traced=self.program is not None)

    def _require_repeatable(self) -> None:
        """Whatever f returns, it may sum in float32 in no fixed order, as atomics do."""
        __tracebackhide__ = True
        again = self.for_real(self._arguments.example, example=True)
        for eps in (self.eps, eps_of(np.float32)):
            if is_repeat(self.at_example, again, eps):
                self.eps = eps
                return
        raise unrepeatable(self._name)

    def _why_untraceable(self) -> str:
        name = self._name
        if not self._arguments.framework.can_trace:
            return f"{name} takes tensors"
        if self._space.has_charts:
            return f"{name} takes the point of a chart"
        if any(leaf.labels for leaf in self._arguments.layout.leaves):
            return f"{name} takes a Series"
        if guarded_reach().why_trace_is_unsafe:
            return f"{name} {guarded_reach().why_trace_is_unsafe}"
        return ""

    def _require_finite(self, value: np.ndarray) -> np.ndarray:
        if not np.isfinite(value).all():
            bad = value[~np.isfinite(value)]
            is_masked = len(bad) < len(value) and (bad == -np.inf).all()
            error = MinusInfinity if is_masked else InputError
            raise error(
                f"{self._name} is not finite at the example: it gives {bad[0]}. Choose a point inside its domain."
            )
        return value

    def _first_call(self, style: Style) -> np.ndarray:
        __tracebackhide__ = True
        arguments = self._arguments
        answer = self.call(arguments.example, style)
        self.output = _layout_of_output(self._name, answer, scalar=self._scalar)
        self._returns_jax = has_jax_array(answer)
        self.eps = eps_of(*{leaf.dtype for leaf in self.output.leaves})
        if not style.wide:
            self.eps = max(self.eps, arguments.eps)
        is_known_to_be_same = self._is_trusted and arguments.eps == EPS
        if style.wide and arguments.framework.widens_casts and not is_known_to_be_same:
            self._compare_with_own_types(answer)
        return self._flat(answer)

    def _compare_with_own_types(self, wide: Any) -> None:
        """Raises if float64 has changed what f computes. Notes the types that it has otherwise."""
        arguments = self._arguments
        try:
            call = self.prepared(arguments.example, arguments.own_style(False))
            given, eps = arguments.framework.run_in_own_types(call)
        except Exception:  # a plain reference need not run in the example's types
            return
        arguments.narrows_to(eps)
        require_same(self._name, self._flat(wide), self._flat(given), max(arguments.eps**0.5, _SAME))
        self.output = _layout_of_output(self._name, given, scalar=self._scalar)  # a cotangent has these types

    def _trace(self, mode: Mode, styles: Sequence[Style]) -> None:
        """Sets `program`, or else `why_opaque`. Fixed arrays may have to be JAX's, as when a tracer indexes them."""

        def flat(style: Style, x: Any) -> Any:
            answer = self.call(x, style)
            self.output = _layout_of_output(self._name, answer, scalar=self._scalar)
            return self.output.join(self.output.read(answer), jnp)

        x = self._arguments.example
        self.why_opaque = f"JAX cannot trace {self._name}"
        for style in styles:
            jaxpr = trace(functools.partial(flat, style), x)
            if jaxpr:
                mode.inspect(jaxpr)
                with contextlib.suppress(Exception):
                    program = Program(jaxpr)
                    program(x)
                    self.program, self._traced_style, self.why_opaque = program, style, ""
                return

    def _trace_if_faithful(self, mode: Mode, caller: Caller, *, is_operation: bool) -> None:
        """Keeps a trace only if it gives the values of real calls. Zeros or sorted entries in the example may hide a
        difference, so a point beside it is compared too, if f is finite there."""
        output, x = self.output, self._arguments.example  # tracing sets `output`, and the real call's is the true one
        self._trace(mode, list(dict.fromkeys([self.style, JaxStyle(mode.wide)])))
        has_same_outputs = [leaf.shape for leaf in output.leaves] == [leaf.shape for leaf in self.output.leaves]
        self.output = output
        if self.program is None:
            return
        if has_same_outputs and reproduces(self.program, [x], np.concatenate, caller.first):
            caller.guard.avoid_compiling(self.program.jaxpr)
            other = self._space.fold(beside(x), np.random.default_rng(0))
            is_costly = is_operation and internals.has_any(self.program.jaxpr, internals.RECOMPILED)
            if is_costly or not np.isfinite(self(other)).all() or self.agrees_with_real_call(other, ordinary=True):
                self.eps = EPS  # the interpreter computes in float64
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
        if style is None:
            if isinstance(x, Tracer):
                style = self._traced_style
            else:
                style = self.style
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
        """The value that f has when a gradient is asked for."""
        outputs = lambda x: self.output.read(self.call(x))
        return self.output.join(self._arguments.framework.values_when_differentiated(outputs, x, self.style))

    def in_time(self, call: Callable[[], Result]) -> Result:
        """The result of a call that costs about as much as f does, under the same time limit."""
        assert self._caller
        return self._caller(lambda _: call(), example=False)

    def _flat(self, answer: Any) -> np.ndarray:
        return self.output.join(self.output.read(answer)).reshape(self.output.size)

    def for_real(self, x: np.ndarray, *, example: bool = False) -> np.ndarray:
        """The value of a call, even if f has a trace. Raises what that raises."""

        def value_at(x: np.ndarray, style: Style) -> np.ndarray:
            return self._flat(self.call(x, style))

        if self._caller is None:
            self._caller = Caller(functools.partial(value_at, self._arguments.example), [self.style])
        return self._caller(functools.partial(value_at, x), example=example)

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
            if watched:
                return self._call_watched(x)
            return self.for_real(x)
        except Exception as error:
            return error.with_traceback(None)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """The value, which is NaN wherever f raises."""
        value = self._attempt(x)
        if isinstance(value, Exception):
            return np.full(self.output.size, np.nan)
        return value
