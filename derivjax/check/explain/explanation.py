"""What is said about a failure."""

from dataclasses import dataclass, field
from typing import Any

from derivjax.check.engine.record import Record
from derivjax.check.report import Fix, Mistake, Picture


@dataclass(frozen=True)
class Explanation:
    """The fields are those of `Report`. `record` is of the points that it describes, if it is about any."""

    headline: str
    lines: list[str]
    record: Record | None = None
    mistake: Mistake | None = None
    counterexample: tuple[Any, ...] | None = None
    yours: Any = None
    true: Any = None
    picture: Picture | None = None
    fix: Fix | None = None
    holds_on: Any = None
    unchecked: list[str] = field(default_factory=list)
