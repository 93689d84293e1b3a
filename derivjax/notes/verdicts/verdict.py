"""What can be said of a claim."""

import re
from typing import Literal, NamedTuple

from derivjax.notes.errors import Cause, Trouble, Unreadable


class Verdict(NamedTuple):
    """A formula that turns out to be a "definition" is no claim, and gets no verdict in the report."""

    verdict: Literal["pass", "fail", "unchecked", "definition"]
    lines: tuple[str, ...] = ()
    cause: Cause | None = None  # of an unchecked claim
    suggestions: tuple[str, ...] = ()  # directives that might let it be checked; advice.py tries them

    @property
    def trouble(self) -> Trouble | None:
        return self.cause and self.cause.trouble

    @property
    def doubted(self) -> bool:
        return self.trouble is Trouble.DOUBTED

    @property
    def is_decided(self) -> bool:
        return self.verdict in ("pass", "fail")

    def suggesting(self, *directives: str) -> "Verdict":
        return self._replace(suggestions=(*self.suggestions, *directives))


DEFINITION = Verdict("definition")


def failed(*lines: str) -> Verdict:
    return Verdict("fail", lines)


def unchecked(trouble: Trouble, reason: str, *details: str) -> Verdict:
    starts_with_word = re.match(r"(?!derivjax)(a (?!does )|[a-z]{2,}[ ,])", reason)  # and not with a symbol
    sentence = reason[0].upper() + reason[1:] if starts_with_word else reason
    return Verdict("unchecked", (f"{sentence}.", *details), Cause(trouble))


def doubted(reason: str, *details: str) -> Verdict:
    return unchecked(Trouble.DOUBTED, reason, *details)


def unread(reason: Unreadable) -> Verdict:
    return unchecked(reason.cause.trouble, str(reason))._replace(cause=reason.cause)
