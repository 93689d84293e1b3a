"""The user's function f on flat vectors, and what it takes to call or trace any of the user's code."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import keystr

from derivjax.check import internals
from derivjax.check.arguments import EPS, Arguments, Style, dtype_of, unit_of
from derivjax.check.interpreter import Observer, Program, role
from derivjax.check.layout import Layout, Leaf
from derivjax.check.operations import is_inexact
from derivjax.check.patience import Patience
from derivjax.check.precision import InputError, Mode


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

    jaxpr = jax.make_jaxpr(guarded)(*args)
    if failures and failures[0]:
        raise failures[0]
    return None if failures else jaxpr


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


def is_repeat(first: np.ndarray, second: np.ndarray, unit: float) -> bool:
    """Whether two answers are the same, but for the order in which threads summed."""
    return np.allclose(
        first, second, rtol=0, atol=64 * unit * abs(np.nan_to_num(first, posinf=0, neginf=0)).max(), equal_nan=True
    )


def unrepeatable(name: str) -> InputError:
    return InputError(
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

    def __init__(
        self, f: Callable[..., Any], name: str, arguments: Arguments, mode: Mode, *, scalar: bool, traced: bool = True
    ) -> None:
        __tracebackhide__ = True
        self._f, self._name, self._arguments, self._scalar = f, name, arguments, scalar
        self.program: Program | None = None
        self.output: Layout
        x = arguments.example
        for self._style in (Style(mode.wide), Style(mode.wide, in_jax=True)):
            if traced and (jaxpr := trace(self._traced, x)):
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
        if not is_repeat(self.at_example, Program(again)(x)[0] if again else self(x), self.unit):
            raise unrepeatable(self._name)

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

    def iterates(self, points: Iterable[np.ndarray]) -> bool:
        """Whether an untraceable f runs more Python at some points than at others, as an inner solver does."""
        lengths, previous = [], sys.gettrace()

        def count(*_: Any) -> Any:
            lengths[-1] += 1
            return count

        for x in points if self.program is None else ():
            lengths.append(0)
            sys.settrace(count)
            try:
                self(x)
            finally:
                sys.settrace(previous)
        return len(set(lengths)) > 1
