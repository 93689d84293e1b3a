"""What can go wrong in reading notes, and the limits past which input is refused."""

import enum
from typing import NamedTuple

MAX_FILE_BYTES = 2_000_000  # of Markdown or LaTeX; a textbook chapter has about 100,000
MAX_NOTEBOOK_BYTES = 200_000_000  # a notebook also holds its pictures
MAX_INCLUDED_BYTES = 10_000_000  # of a LaTeX file with all that it includes
MAX_INCLUSIONS = 2_000
MAX_TOKENS = 20_000  # in one formula, after its macros are expanded
MAX_NESTING = 40  # brackets within brackets, and files within files
MAX_OPERATIONS = 3_000  # in one claim, after its definitions are written out
MAX_ORDER = 4  # of a derivative
MAX_ENTRIES = 1_000_000  # in one array while a claim is checked


class NotesError(ValueError):
    """A whole file cannot be read."""


class Trouble(enum.Enum):
    """Why a claim has no verdict. Each value is the heading under which a summary counts such claims."""

    NOT_UNDERSTOOD = "notation that was not understood"
    UNKNOWN_COMMAND = "unknown commands"
    TYPO = "typos"
    UNSUPPORTED = "notation that is not checked"  # the heading is the cause's subject, such as "limits"
    LIMIT = "past a limit"
    FAULT = "a fault in derivjax"
    EQUATION = "equations and conditions, which are not identities"
    APPROXIMATION = "approximations"
    SHAPES = "shapes"
    UNDEFINED = "symbols that no formula defines"
    PREMISE = "claims that may rest on an assumption"
    AMBIGUOUS = "notation with more than one reading"
    REDEFINITION = "names that get a new formula"
    NO_VALUE = "no value"
    DOUBTED = "doubted"


class Cause(NamedTuple):
    trouble: Trouble = Trouble.NOT_UNDERSTOOD
    subject: str = ""  # the unknown command, or the kind of notation that is not supported
    line: int | None = None  # where the trouble is, if that is not the claim's own line
    column: int | None = None

    @property
    def heading(self) -> str:
        return self.subject if self.trouble is Trouble.UNSUPPORTED else self.trouble.value

    def on_line(self, line: int) -> "Cause":
        return self._replace(line=line) if self.line is None else self


NOT_UNDERSTOOD, PAST_A_LIMIT = Cause(), Cause(Trouble.LIMIT)


class Unreadable(Exception):
    """One formula has no meaning that we can be sure of. The claims that need it are left unchecked."""

    def __init__(self, message: str, cause: Cause = NOT_UNDERSTOOD) -> None:
        super().__init__(message)
        self.cause = cause


class TooLarge(Unreadable):
    def __init__(self) -> None:
        super().__init__(f"checking it needs an array of more than the limit of {MAX_ENTRIES:,} entries", PAST_A_LIMIT)


def unsupported(subject: str, written: object = None) -> Unreadable:
    """For a kind of notation that cannot be evaluated, such as "limits", and how it was written."""
    example = "" if written is None else f" ({written})"
    return Unreadable(f"{subject}{example} are not checked", Cause(Trouble.UNSUPPORTED, subject))


def as_unreadable(error: Exception) -> Unreadable:
    """Whatever goes wrong in the work on a claim costs only that claim."""
    if isinstance(error, Unreadable):
        return error
    if isinstance(error, RecursionError):
        return Unreadable("written out, it nests deeper than the limit", PAST_A_LIMIT)
    return Unreadable(f"derivjax itself failed on it, with {type(error).__name__}: {error}", Cause(Trouble.FAULT))
