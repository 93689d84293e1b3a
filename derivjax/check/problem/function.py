"""The user's function f, on flat vectors."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import keystr

from derivjax.check.errors import InputError
from derivjax.check.frontends.arrays import from_tensor
from derivjax.check.frontends.calls import PLACEMENTS, Caller, Style
from derivjax.check.frontends.jax import Mode, trace
from derivjax.check.frontends.timeout import Result
from derivjax.check.jaxpr import internals
from derivjax.check.jaxpr.interpreter import Program
from derivjax.check.jaxpr.primitives import EPS, eps_of, is_inexact
from derivjax.check.problem.arguments import Arguments, dtype_of
from derivjax.check.problem.layout import Layout, Leaf
from derivjax.check.problem.space import Space

_SAME = 1e-2  # relative; two widths that differ by more than this, and than rounding, compute different things


def is_repeat(first: np.ndarray, second: np.ndarray, eps: float) -> bool:
    """Whether two answers are the same, but for the order in which threads summed."""
    largest = abs(np.nan_to_num(first, posinf=0, neginf=0)).max()
    return np.allclose(first, second, rtol=0, atol=64 * eps * largest, equal_nan=True)


def reproduces(program: Program, args: list[np.ndarray], flat: Callable[[list[Any]], Any], real: np.ndarray) -> bool:
    """Whether the interpreter gives what a real call gave, as nearly as rounding allows."""
    ours = flat(program(*args))
    if is_repeat(real, ours, 1e4 * EPS):  # two libraries' special functions differ by more than one rounding
        return True
    moved = abs(flat(program.rounding(args, EPS, np.random.default_rng(0), 8)))
    return not (abs(ours - real) > 16 * moved).any() and bool((np.isnan(ours) == np.isnan(real)).all())


def require_same(name: str, wide: np.ndarray, given: np.ndarray, share: float) -> None:
    """A kernel may read float64 memory as float32, and random numbers may differ with the width."""
    if np.isfinite(given).all() and not np.linalg.norm(wide - given) <= share * np.linalg.norm(given):
        raise ArithmeticError(f"{name} gives other values there than in the example's types")


def unrepeatable(name: str) -> InputError:
    return InputError(
        f"{name} differs between two calls with the same arguments. Fix its random numbers, "
        "for instance by passing a key or a seed, and clear any state that it keeps."
    )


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
    """f. It runs from its jaxpr if JAX can trace it, and is otherwise called; `why_opaque` then says why.

    Unless it is `trusted`, the interpreter must first give JAX's own value at the example.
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
        traced: bool = True,
    ) -> None:
        __tracebackhide__ = True
        self._f, self._name, self._arguments, self._space, self._scalar = f, name, arguments, space, scalar
        self.output: Layout
        self._caller: Caller | None = None
        self.why_opaque = f"JAX cannot trace {name}" if traced else f"{name} stores what its derivative reads"
        if space.has_charts or any(leaf.labels for leaf in arguments.layout.leaves):
            traced, self.why_opaque = (
                False,
                f"{name} takes {'the point of a chart' if space.has_charts else 'a Series'}",
            )
        traced = traced and not arguments.tensors
        self.program, self.eps, x = self._trace(mode, trusted) if traced else None, EPS, arguments.example
        if self.program:
            value = self.program(x)[0]
        else:
            mode.inspect(None)
            self._caller = Caller(self._at_example, arguments.reference_styles(mode.wide), arguments.placement)
            self.style, value = self._caller.style, self._caller.first
        if not np.isfinite(value).all():
            bad = value[~np.isfinite(value)][0]
            raise InputError(f"{name} is not finite at the example: it gives {bad}. Choose a point inside its domain.")
        if not (self.program or trusted) and not is_repeat(value, self.for_real(x, example=True), self.eps):
            raise unrepeatable(name)

    def _at_example(self, style: Style) -> np.ndarray:
        __tracebackhide__ = True
        arguments, given = self._arguments, None
        answer = self.call(arguments.example, style)
        self.output = _describe_output(self._name, answer, self._scalar)
        self.eps = max(eps_of(*{leaf.dtype for leaf in self.output.leaves}), EPS if style.wide else arguments.eps)
        with contextlib.suppress(Exception):  # a plain reference need not run in the example's types
            if arguments.tensors and style.wide:
                given, eps = arguments.tensors.run_as_given(
                    self.prepared(arguments.example, arguments.styles(False)[0])
                )
                arguments.narrows_to(eps)
        if given is not None:
            require_same(self._name, self._flat(answer), self._flat(given), max(arguments.eps**0.5, _SAME))
            self.output = _describe_output(self._name, given, self._scalar)  # a cotangent has these types
        return self._flat(answer)

    def _trace(self, mode: Mode, trusted: bool) -> Program | None:
        def flat(x: Any) -> Any:
            answer = self.call(x)
            self.output = _describe_output(self._name, answer, self._scalar)
            return self.output.join(self.output.read(answer), jnp)

        x = self._arguments.example
        for place in PLACEMENTS:
            self.style = Style(mode.wide, place)
            if jaxpr := trace(flat, x):
                mode.inspect(jaxpr)
                self.why_opaque = f"The interpreter does not give JAX's own value for {self._name}"
                with contextlib.suppress(Exception):
                    program = Program(jaxpr)
                    program(x)  # first, since it can be interrupted
                    if trusted or reproduces(
                        program, [x], np.concatenate, np.array(internals.compiled(flat, quickly=True)(x.copy()))
                    ):
                        return program
                break
        return None

    def call(self, x: Any, style: Style | None = None) -> Any:
        """What f itself returns at `x`, which may be a tracer."""
        __tracebackhide__ = True
        style = style or self.style
        return style.run(self.prepared(x, style))

    def prepared(self, x: Any, style: Style) -> Callable[[], Any]:
        args, kwargs = self._arguments.at(x, style, self._space.manifolds)
        return functools.partial(self._f, *args, **kwargs)

    def in_time(self, call: Callable[[], Result]) -> Result:
        """The result of a call that costs about as much as f does, under the same time limit."""
        assert self._caller
        return self._caller(lambda _: call(), example=False)

    def _flat(self, answer: Any) -> np.ndarray:
        return self.output.join(self.output.read(answer)).reshape(self.output.size)

    def for_real(self, x: np.ndarray, *, example: bool = False) -> np.ndarray:
        value_at = lambda x: lambda style: self._flat(self.call(x, style))
        self._caller = self._caller or Caller(value_at(self._arguments.example), [self.style], None)
        return self._caller(value_at(x), example=example)

    def attempt(self, x: np.ndarray) -> np.ndarray | Exception:
        """The value, or what was raised instead."""
        if not self._space.admits(x):
            return np.full(self.output.size, np.nan)
        try:
            return self.program(x)[0] if self.program else self.for_real(x)
        except Exception as error:
            return error.with_traceback(None)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """The value, which is NaN wherever f raises."""
        value = self.attempt(x)
        return np.full(self.output.size, np.nan) if isinstance(value, Exception) else value
