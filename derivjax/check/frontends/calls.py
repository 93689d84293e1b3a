"""Calls the user's code for real, with the kind of array that it takes, and never for ever."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from derivjax.check.frontends.jax import LoopGuard
from derivjax.check.frontends.timeout import Timeout

Placement = Callable[[Any], Any]  # from a NumPy array to a framework's


class Style(NamedTuple):
    """How arrays are handed to a function: at 64 bits or as given, and as which framework's."""

    wide: bool
    place: Placement | None = None  # None leaves each array NumPy's, unless the style `keeps_jax`
    tensors: Any = None  # for PyTorch, the same as `place`
    keeps_jax: bool = False  # whether what is a JAX array in the example stays one

    def run(self, call: Callable[[], Any]) -> Any:
        __tracebackhide__ = True
        return self.tensors.run(call, self.wide) if self.tensors else call()


class Caller:
    """Calls a function in the first of the `styles` that it takes. `first` is its answer at the example.

    If every style raises there, the error for the example's own types is passed on.
    """

    def __init__(self, at_example: Callable[[Style], Any], styles: Sequence[Style]) -> None:
        __tracebackhide__ = True
        errors = []
        self.least_seconds = math.inf
        try:
            for style in styles:
                self.style, self.guard, self._timeout = style, LoopGuard(), None
                try:
                    self.first = self(at_example)
                    return
                except Exception as error:
                    errors.append(error)
            raise errors[-1 if self.style.tensors else 0]
        finally:
            errors.clear()

    def __call__(self, call: Callable[[Style], Any], *, narrow: bool = False, example: bool = True) -> Any:
        """A call at the `example` has no time limit, and sets that of the others."""
        __tracebackhide__ = True
        style, start = self.style._replace(wide=self.style.wide and not narrow), time.monotonic()
        timeout = None if example else self._timeout
        with self.guard.active():
            answer = timeout.call(lambda: call(style)) if timeout else call(style)
        seconds = time.monotonic() - start
        self.least_seconds = min(self.least_seconds, seconds)
        if timeout is None:
            self._timeout = Timeout(seconds)
        return answer
