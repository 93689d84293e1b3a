"""What can go wrong in reading notes, and the limits past which input is refused."""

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


class Unreadable(Exception):
    """One formula has no meaning that we can be sure of. The claims that need it are left unchecked."""


class TooLarge(Unreadable):
    def __init__(self) -> None:
        super().__init__(f"checking it needs an array of more than the limit of {MAX_ENTRIES:,} entries")


def as_unreadable(error: Exception) -> Unreadable:
    """Whatever goes wrong in the work on a claim costs only that claim."""
    if isinstance(error, RecursionError):
        return Unreadable("written out, it nests deeper than the limit")
    fault = f"derivjax itself failed on it, with {type(error).__name__}: {error}"
    return error if isinstance(error, Unreadable) else Unreadable(fault)
