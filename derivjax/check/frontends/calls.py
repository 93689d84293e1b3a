"""Calls the user's code for real, with the kind of array that it takes, and under a time limit."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

from derivjax.check.frontends.framework import Style
from derivjax.check.frontends.jax import LoopGuard
from derivjax.check.frontends.timeout import Timeout


class Caller:
    """Calls a function in the first of the `styles` that it takes. `first` is its answer at the example.

    If every style raises there, the error for the example's own style is passed on.
    """

    def __init__(self, at_example: Callable[[Style], Any], styles: Sequence[Style]) -> None:
        __tracebackhide__ = True
        self.least_seconds = math.inf
        self._timeout: Timeout | None = None
        errors = []
        try:
            for style in styles:
                self.style, self.guard = style, LoopGuard()
                try:
                    self.first = self(at_example)
                    return
                except Exception as error:
                    errors.append(error)
            raise errors[-1] if self.style.is_own_last else errors[0]
        finally:
            errors.clear()  # or this frame and their tracebacks would keep each other alive

    def __call__(self, call: Callable[[Style], Any], *, narrow: bool = False, example: bool = True) -> Any:
        """A call at the `example` has no time limit, and sets that of the others."""
        __tracebackhide__ = True
        style = self.style.narrowed() if narrow else self.style
        start = time.monotonic()
        with self.guard.active():
            if example or self._timeout is None:
                answer = call(style)
                self._timeout = Timeout(time.monotonic() - start)
            else:
                answer = self._timeout.call(lambda: call(style))
        self.least_seconds = min(self.least_seconds, time.monotonic() - start)
        return answer
