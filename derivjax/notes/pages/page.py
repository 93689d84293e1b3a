"""What reading a document gives: its claims and definitions, and what it says around them."""

from dataclasses import dataclass, field
from typing import NamedTuple

from derivjax.notes.pages.conditions import Condition
from derivjax.notes.pages.prose import Remark
from derivjax.notes.pages.scope import Definition, History, Horizon, Scope
from derivjax.notes.text.passages import Position
from derivjax.notes.text.syntax import Node


class Hint(NamedTuple):
    """A relation on the page that is no claim of its own, and that a later claim may rest on."""

    condition: Condition
    block: int  # how many displays came before it
    is_displayed: bool
    definitions: tuple[Definition, ...] = ()  # if it gives a known name a value
    is_point: bool = False  # it picks a point, as h(x) = 1/2 does
    section: int | None = None  # the one that it is confined to, if it is a remark on symbols already worked with


@dataclass(eq=False)
class Claim:
    left: Node
    right: Node
    at: Position  # of its relation sign
    scope: Scope
    block: int
    section: int = 0
    relation: str = "="
    head: Node | None = None  # the first side of its chain
    conditions: tuple[Condition, ...] = ()
    given: tuple[Condition, ...] = ()  # premises that a directive offers it
    horizons: tuple[Horizon, ...] = ()  # its section, and the same with only the definitions of its display
    continues: bool = False  # it is not the first link of its chain
    is_continued: bool = False  # it is not the last
    is_point: bool = False  # it picks one, as h(x) = 1/2 does
    hints: int | None = None  # how many of the page's came before it, if it stands among them in a sentence
    is_implied: bool = False  # it stands beside \Rightarrow
    is_remark: bool = False  # it stands within a sentence, where an equation is no claim
    is_optional: bool = False  # it is also a definition, and is reported only if it passes, or seems to be a slip
    is_announced: bool = False  # by a word such as "Let"
    equation: str = ""  # why it need not hold for all values, if so
    redefinitions: tuple[Definition, ...] = ()  # what it would define, were its left side not defined already
    fallbacks: tuple[Definition, ...] = ()  # of the name that its chain defines, if the sides so far cannot be read
    later: Scope | None = None  # with what the text right after it adds, as in "where r = y - Xw"

    @property
    def line(self) -> int:
        return self.at.line


@dataclass
class Page:
    history: History
    claims: list[Claim] = field(default_factory=list)
    definitions: list[Definition] = field(default_factory=list)
    hints: list[Hint] = field(default_factory=list)
    remarks: list[Remark] = field(default_factory=list)
    restated: list[Definition] = field(default_factory=list)  # functions that the prose gives a new formula
    spoken_of: set[str] = field(default_factory=set)  # letters that stand alone in the prose, which may define them
