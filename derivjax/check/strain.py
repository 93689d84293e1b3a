"""What floating point does to a formula at a point: it tells a NaN that is a mistake from one that is an overflow."""

import contextlib
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from derivjax.check.internals import Equation
from derivjax.check.interpreter import Program
from derivjax.check.operations import is_inexact

# "singular" is x / 0, 0 * inf and the like; "stray" is a function outside its domain, such as sqrt(-1).
Flag = Literal["overflow", "underflow", "singular", "stray", "saturation"]

_SATURATING = frozenset(("exp", "exp2", "expm1", "logistic", "tanh", "erf", "erfc", "cosh", "sinh"))
_ARITHMETIC = ("divide", "multiply", "add", "subtract", "matmul", "dot", "reduce")


class Flags(set[Flag]):
    def write(self, message: str) -> None:
        """Take down one of NumPy's floating-point errors."""
        if "invalid" in message and not message.strip().endswith(_ARITHMETIC):
            self.add("stray")
        else:
            self.add("overflow" if "overflow" in message else "underflow" if "underflow" in message else "singular")


@contextlib.contextmanager
def watching() -> Iterator[Flags]:
    flags = Flags()
    with np.errstate(all="log", call=flags):
        yield flags


def strain(program: Program | None, args: list[np.ndarray], unit: float) -> set[Flag]:
    """The flags that a program would raise, were it run in the type that has this rounding unit."""
    largest = float(np.finfo(np.float16 if 5e-4 < unit < 5e-3 else np.float32 if unit > 1e-7 else float).max)

    def observe(eqn: Equation, inputs: list[Any], outputs: list[Any]) -> None:
        size = lambda a: np.max(abs(a), where=np.isfinite(a), initial=0) if is_inexact(a.dtype) else 0
        if eqn.primitive.name in _SATURATING and size(inputs[0]) > -np.log(unit) / 8:
            flags.add("saturation")
        if eqn.primitive.name == "exp" and (np.real(inputs[0]) < -np.log(largest)).any(where=np.isfinite(inputs[0])):
            flags.add("underflow")
        if any(size(a) > largest for a in outputs):
            flags.add("overflow")

    with watching() as flags, contextlib.suppress(Exception):
        if program:
            program(*args, observe=observe)
    return flags
