"""The verdicts on a recorded rule."""

import typing
from typing import Literal

# Where the calls of a rule get different verdicts, the first of these stands.
RuleVerdict = Literal["fail", "local", "surrogate", "pass", "inconclusive", "skipped", "not run"]
VERDICTS: tuple[RuleVerdict, ...] = typing.get_args(RuleVerdict)
