"""The hand derivative, as a function from a point to a claim."""

import contextlib
import functools
from collections.abc import Callable, Set
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from derivjax.check.arguments import EPS, Arguments, Style, dtype_of, unit_of
from derivjax.check.forms import Form
from derivjax.check.functions import Function, first_call, is_repeat, rounding_unit, trace, unrepeatable
from derivjax.check.interpreter import Program
from derivjax.check.layout import Mismatch
from derivjax.check.patience import Patience
from derivjax.check.precision import InputError, Mode
from derivjax.check.space import Point
from derivjax.check.strain import Flag, watching


class Answer(NamedTuple):
    claim: np.ndarray  # NaN if the function raised
    unit: float = EPS
    flags: Set[Flag] = frozenset()
    raised: str | None = None
    declined: bool = False  # whether it raised as a function does outside its domain


class Hand:
    """The hand derivative. It is always called for real, unless it is to be `interpreted`; its jaxpr, if it has one,
    only tells about its thresholds and its rounding."""

    def __init__(
        self,
        hand: Callable[..., Any],
        name: str,
        f: Function,
        arguments: Arguments,
        form: Form,
        mode: Mode,
        *,
        interpreted: bool,
    ) -> None:
        __tracebackhide__ = True
        self._hand, self._name, self._arguments, self._form, self._wide = hand, name, arguments, form, mode.wide
        example = Point(arguments.example, "example", form.draw(arguments.example, np.random.default_rng(0)))
        self._style, self._patience = Style(mode.wide), Patience(1e4)
        self._before: Function | None = None  # f, if the hand derivative reads what its last call stored
        self.program = self._trace(example) if interpreted else None
        self._interpreted = self.program is not None
        if not self._interpreted:
            call = lambda style: self._call(example.x, example.probe, style)
            answer, self._style, self._patience = first_call(call, mode.wide, arguments)
            with contextlib.suppress(Mismatch):  # the judge will report it
                first = self._read(answer)
                repeats = lambda: is_repeat(first.claim, self(example).claim, max(first.unit, 1e-7))
                if f.program is None:
                    f(form.space.fold(0.9 * example.x + 0.01, np.random.default_rng(0)))
                if not repeats():
                    self._before = f
                    if f.program or not repeats():
                        raise unrepeatable(name)
                self.program = None if self._before else self._trace(example)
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
            if jaxpr := trace(functools.partial(arrays, Style(self._wide, in_jax)), example.x, example.probe):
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
        if self._before:
            self._before(point.x)
        with watching() as flags:
            try:
                with self._patience.limit():
                    if self.program and self._interpreted:
                        return Answer(self.assemble(self.program(point.x, point.probe)), flags=flags)
                    style = self._style._replace(wide=self._wide and not point.narrow)
                    answer = self._call(point.x, point.probe, style)
            except Mismatch:
                raise
            except Exception as error:
                return self._raised(error, flags)
        return self._read(answer)._replace(flags=flags)

    def _raised(self, error: Exception, flags: set[Flag]) -> Answer:
        """Python's own arithmetic raises where NumPy's would give NaN or infinity."""
        if isinstance(error, ArithmeticError):
            flags.add("overflow" if isinstance(error, OverflowError) else "singular")
        if is_stray := "math domain" in str(error):
            flags.add("stray")
        declined = isinstance(error, ValueError | AssertionError | TimeoutError | RuntimeError) and not is_stray
        return Answer(
            np.full(self._form.shape, np.nan), EPS, flags, f"{type(error).__name__}: {error!s:.100}", declined
        )
