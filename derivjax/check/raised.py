"""An exception from the user's code, and whether it is a refusal or a crash."""

import dis
import re
import traceback
from types import FrameType
from typing import NamedTuple

import jax

from derivjax.check import display

# These say that something is not supported or not defined there, whoever raises them.
_REFUSALS = (AssertionError, NotImplementedError, ArithmeticError, TimeoutError, MemoryError, jax.errors.JAXTypeError)
_UNSUPPORTED = re.compile(r"not (yet )?(support|implemented)")


class Raised(NamedTuple):
    error: Exception  # without its traceback, which would keep arrays alive
    source: tuple[str, int] | None  # the last line of the user's on the way
    is_crash: bool  # whether nobody meant it, as against a `raise` or an `assert` of the user's

    @staticmethod
    def of(error: Exception) -> "Raised":
        frames = list(traceback.walk_tb(error.__traceback__))
        places = [(frame.f_code.co_filename, line) for frame, line in frames]
        source = next((place for place in reversed(places) if display.is_users(place[0])), None)
        is_refusal = isinstance(error, _REFUSALS) or "LinAlgError" in type(error).__name__
        if isinstance(error, ValueError | RuntimeError):  # JAX removes the frames of its own example kernels too
            is_refusal |= bool(_UNSUPPORTED.search(str(error)))
        if frames and source == places[-1]:
            is_refusal |= _has_raise_statement(*frames[-1])
        is_checkers = source is None and bool(frames) and _is_checkers(frames[-1][0], error)
        return Raised(error.with_traceback(None), source, not (is_refusal or is_checkers))

    @property
    def text(self) -> str:
        return display.exception(self.error)

    @property
    def lines(self) -> list[str]:
        """As a failure shows it."""
        return [display.exception(self.error, 400), *display.quote(self.source)]


def _has_raise_statement(frame: FrameType, line: int) -> bool:
    raising = (step for step in dis.get_instructions(frame.f_code) if step.opname == "RAISE_VARARGS")
    return any(step.positions and step.positions.lineno == line for step in raising)


def _is_checkers(frame: FrameType, error: Exception) -> bool:
    """JAX removes its own frames from a traceback, which then ends in the module that called it. It also removes those
    of some libraries, so only an error of the kinds with which JAX rejects a rule's result is taken for a crash."""
    module = frame.f_globals.get("__name__", "")
    is_rejection = module.endswith(".jax_operation") and isinstance(error, TypeError | ValueError)
    return module.startswith("derivjax.check.") and not is_rejection
