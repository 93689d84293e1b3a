"""An edit, and the slips that edits undo."""

from typing import NamedTuple

from derivjax.check.fixes.sites import Site
from derivjax.check.report import MistakeKind


class Slip(NamedTuple):
    kind: MistakeKind
    sentence: str
    cost: float  # how large the edit is, and how unlikely the slip


SIGN = Slip("term", "One term has the wrong sign.", 0.3)
FACTOR = Slip("term", "One term is off by a constant factor.", 0.0)
TERM = Slip("term", "A term is missing.", 2.0)
SURPLUS = Slip("term", "One term or factor does not belong.", 0.6)
MEAN = Slip("term", "A sum and a mean are mixed up.", 0.2)
ACCUMULATION = Slip("term", "A sum over several steps is not kept as it should be.", 0.6)
SLOPE = Slip("chain_factor", "A factor of the chain rule is missing.", 2.0)
WRONG_SLOPE = Slip("chain_factor", "A factor of the chain rule is wrong.", 2.5)
TRANSPOSE = Slip("transpose", "A matrix stands where its transpose should.", 0.4)
ASYMMETRY = Slip("term", "A matrix is taken for symmetric, and is not.", 1.0)
SWAPPED = Slip("swapped", "Two values are in each other's place.", 0.3)
ORDER = Slip("other", "Two operands are in the wrong order.", 0.5)
OPERATOR = Slip("other", "One operation is the wrong one.", 0.7)
BRACKETS = Slip("other", "A bracket is in the wrong place.", 0.5)
NAME = Slip("other", "One value is taken for another.", 0.8)
AXIS = Slip("other", "An axis is wrong.", 0.3)
CONDITION = Slip("region", "A condition is wrong.", 0.3)
MISSING = Slip("other", "One operation is missing.", 1.2)


class Edit(NamedTuple):
    """A formula for the expression at a site. In it, `_n7` stands for the value or the text of site number 7."""

    site: Site
    formula: str
    slip: Slip
    cost: float = 0.0  # beside the slip's
    statement: str | None = None  # what to write, if that is the whole statement and not the formula
    term: str | None = None  # what the formula adds, if a constant multiple of that is as good a guess
    factor: float | None = None  # what the value is multiplied by, if that is all
    idea: str = ""  # shared by edits that come to the same in any call
