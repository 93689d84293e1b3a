"""The verdicts on a recorded rule."""

import typing
from typing import Literal

# Where several processes have each checked their own calls of a rule, the first of these that any gave stands.
RuleVerdict = Literal["fail", "surrogate", "local", "pass", "inconclusive", "skipped", "not run"]
VERDICTS: tuple[RuleVerdict, ...] = typing.get_args(RuleVerdict)
