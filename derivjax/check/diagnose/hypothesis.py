"""What a diagnosis gives."""

from typing import NamedTuple

from derivjax.check.report import Mistake


class Hint(NamedTuple):
    """What the search for an edit should try first."""

    operation: str | None = None  # whose slope is missing
    names: frozenset[str] = frozenset()  # on the lines of f whose derivative is wrong


class Diagnosis(NamedTuple):
    mistake: Mistake
    lines: list[str]
    exact: bool = False  # whether a repair makes the claim right
    hint: Hint = Hint()
