"""The user's two functions, on flat vectors: f, and the hand derivative."""

import contextlib
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import keystr

from derivjax.check import internals
from derivjax.check.arguments import EPS, Arguments, Style, dtype_of, unit_of
from derivjax.check.forms import Form
from derivjax.check.interpreter import Observer, Program, role
from derivjax.check.layout import Layout, Leaf, Mismatch
from derivjax.check.operations import is_inexact
from derivjax.check.patience import Patience
from derivjax.check.precision import InputError, Mode
from derivjax.check.space import Point


def trace(function: Callable[..., Any], *args: Any) -> internals.Jaxpr | None:
    """The jaxpr, or None if JAX cannot trace the function."""
    try:
        return jax.make_jaxpr(lambda *args: function(*args))(*args)  # a new function each time, so never cached
    except InputError:
        raise
    except Exception:
        return None


def rounding_unit(jaxpr: internals.Jaxpr) -> float:
    """That of the narrowest float that the jaxpr rounds to or closes over, or an inner solver's tolerance."""
    dtypes = {c.dtype for c in internals.captured(jaxpr) if np.ndim(c) and dtype_of(c) is not None}
    tolerance = 0.0
    for eqn in internals.equations(jaxpr):
        if role(eqn) in ("rounds", "sums"):
            dtypes.update(v.aval.dtype for v in eqn.outvars if hasattr(v.aval, "dtype"))
        for test in internals.equations(eqn.params["cond_jaxpr"]) if eqn.primitive.name == "while" else ():
            if role(test) == "decides":
                bounds = [abs(float(v.val)) for v in test.invars if isinstance(v, internals.Literal)]
                tolerance = max(tolerance, 1e-8, *(10 * bound for bound in bounds if bound <= 1e-5))
    return max(unit_of(*dtypes), tolerance)


def first_call(call: Callable[[Style], Any], wide: bool, arguments: Arguments) -> tuple[Any, Style, Patience]:
    """The answer at the example, the kind of array that the function takes, and how long later calls may last."""
    __tracebackhide__ = True
    given_in_jax = any(isinstance(leaf, jax.Array) for leaf in arguments.leaves)
    start, errors = time.process_time(), []
    for style in (Style(wide), Style(wide, in_jax=True)):
        try:
            return call(style), style, Patience(time.process_time() - start)
        except Exception as error:
            errors.append(error)
    try:
        raise errors[given_in_jax]
    finally:
        errors.clear()


def _require_repeatable(name: str, first: np.ndarray, second: np.ndarray, unit: float) -> None:
    if (abs(first - second) > 64 * unit * abs(np.nan_to_num(first)).max()).any():
        raise InputError(
            f"{name} differs between two calls with the same arguments. Fix its random numbers, "
            "for instance by passing a key or a seed, and clear any state that it keeps."
        )


def _describe_output(name: str, output: Any, scalar: bool) -> Layout:
    found = jax.tree.leaves_with_path(output)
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
    """f. It runs from its jaxpr if JAX can trace it, and is otherwise called. It is NaN wherever it raises."""

    def __init__(self, f: Callable[..., Any], name: str, arguments: Arguments, mode: Mode, *, scalar: bool) -> None:
        __tracebackhide__ = True
        self._f, self._name, self._arguments, self._scalar = f, name, arguments, scalar
        self.program: Program | None = None
        self.output: Layout
        x = arguments.example
        for self._style in (Style(mode.wide), Style(mode.wide, in_jax=True)):
            if jaxpr := trace(self._traced, x):
                mode.inspect(jaxpr)
                with contextlib.suppress(Exception):
                    program = Program(jaxpr)
                    self.at_example, self.program = program(x)[0], program
                break
        if self.program is None:
            mode.inspect(None)
            answer, self._style, self._patience = first_call(lambda style: self.call(x, style), mode.wide, arguments)
            self.output = _describe_output(name, answer, scalar)
            self.at_example = self.output.join(self.output.read(answer))
        self.unit = rounding_unit(self.program.jaxpr) if self.program else EPS
        self.unit = max(self.unit, unit_of(*(leaf.dtype for leaf in self.output.leaves), float if mode.x64 else "f"))
        if not np.isfinite(self.at_example).all():
            bad = self.at_example[~np.isfinite(self.at_example)][0]
            raise InputError(f"{name} is not finite at the example: it gives {bad}. Choose a point inside its domain.")

    def require_repeatable(self) -> None:
        x = self._arguments.example
        again = trace(self._traced, x) if self.program else None
        _require_repeatable(self._name, self.at_example, Program(again)(x)[0] if again else self(x), self.unit)

    def call(self, x: Any, style: Style | None = None) -> Any:
        """What f itself returns at `x`, which may be a tracer."""
        __tracebackhide__ = True
        args, kwargs = self._arguments.at(x, style or self._style)
        return self._f(*args, **kwargs)

    def _traced(self, x: Any) -> Any:
        answer = self.call(x)
        self.output = _describe_output(self._name, answer, self._scalar)
        return self.output.join(self.output.read(answer), jnp)

    def __call__(self, x: np.ndarray, observe: Observer | None = None) -> np.ndarray:
        with contextlib.suppress(Exception):
            if self.program:
                return self.program(x, observe=observe)[0]
            with self._patience.limit():
                return self.output.join(self.output.read(self.call(x))).reshape(self.output.size)
        return np.full(self.output.size, np.nan)


class Answer(NamedTuple):
    claim: np.ndarray  # NaN if the function raised
    unit: float = EPS
    flags: frozenset[str] = frozenset()  # NumPy's floating-point errors: "overflow", "underflow", ...
    raised: str | None = None
    declined: bool = False  # whether it raised as a function does outside its domain


class Hand:
    """The hand derivative. It is always called for real, unless it is to be `interpreted`; its jaxpr, if it has one,
    only tells about its thresholds and its rounding."""

    def __init__(
        self, hand: Callable[..., Any], name: str, arguments: Arguments, form: Form, mode: Mode, *, interpreted: bool
    ) -> None:
        __tracebackhide__ = True
        self._hand, self._name, self._arguments, self._form, self._wide = hand, name, arguments, form, mode.wide
        example = Point(arguments.example, "example", form.draw(arguments.example, np.random.default_rng(0)))
        self._style, self._patience = Style(mode.wide), Patience(1e4)
        self.program = self._trace(example) if interpreted else None
        self._interpreted = self.program is not None
        if not self._interpreted:
            call = lambda style: self._call(example.x, example.probe, style)
            answer, self._style, self._patience = first_call(call, mode.wide, arguments)
            with contextlib.suppress(Mismatch):  # the judge will report it
                first = self._read(answer)
                _require_repeatable(name, first.claim, self(example).claim, max(first.unit, 1e-7))
                self.program = self._trace(example)
        mode.inspect(self.program and self.program.jaxpr)
        self.unit = rounding_unit(self.program.jaxpr) if self.program else EPS

    def arguments_at(self, x: Any, probe: Any, style: Style) -> tuple[list[Any], dict[str, Any]]:
        args, kwargs = self._arguments.at(x, style)
        return [args[0], *self._form.probe_arguments(probe, style), *args[1:]], kwargs

    def _call(self, x: Any, probe: Any, style: Style) -> Any:
        __tracebackhide__ = True
        args, kwargs = self.arguments_at(x, probe, style)
        return self._hand(*args, **kwargs)

    def _trace(self, example: Point) -> Program | None:
        def arrays(style: Style, x: Any, probe: Any) -> list[Any]:
            return [jnp.asarray(a) for row in self._form.read(self._call(x, probe, style)) for a in row]

        for in_jax in (False, True):
            if jaxpr := trace(lambda *args, s=Style(self._wide, in_jax): arrays(s, *args), example.x, example.probe):
                with contextlib.suppress(Exception):
                    return Program(jaxpr)
        return None

    def assemble(self, arrays: list[Any]) -> np.ndarray:
        """The claim, from the outputs of `program`."""
        width = len(self._form.columns.leaves) if self._form.columns else 1
        return self._form.assemble([arrays[i : i + width] for i in range(0, len(arrays), width)])

    def _read(self, answer: Any) -> Answer:
        if answer is None:
            raise InputError(f"{self._name} returned None. It must return the {self._form.noun}: is a return missing?")
        arrays = self._form.read(answer)
        dtypes = [dtype for row in arrays for a in row if (dtype := dtype_of(a)) is not None]
        return Answer(self._form.assemble(arrays), unit_of(*dtypes))

    def __call__(self, point: Point) -> Answer:
        flags: set[str] = set()
        try:
            with np.errstate(all="call", call=lambda flag, _: flags.add(flag)), self._patience.limit():
                if self.program and self._interpreted:
                    return Answer(self.assemble(self.program(point.x, point.probe)), flags=frozenset(flags))
                answer = self._call(point.x, point.probe, self._style._replace(wide=self._wide and not point.narrow))
        except Mismatch:
            raise
        except Exception as error:
            flags |= {OverflowError: {"overflow"}, ZeroDivisionError: {"divide by zero"}}.get(type(error), set())
            declined = isinstance(error, ValueError | AssertionError | TimeoutError | RuntimeError)
            raised = f"{type(error).__name__}: {error!s:.100}"
            return Answer(np.full(self._form.shape, np.nan), EPS, frozenset(flags), raised, declined)
        return self._read(answer)._replace(flags=frozenset(flags))
