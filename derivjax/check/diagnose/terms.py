"""Hypotheses from the jaxpr of f: one term of its derivative is dropped, negated or scaled, or a slope is missing."""

import itertools
import re
from collections.abc import Iterator

from derivjax.check import display
from derivjax.check.diagnose.descriptions import region
from derivjax.check.diagnose.edges import EdgeSearch, Fault, NotSearched
from derivjax.check.diagnose.factors import Factor
from derivjax.check.diagnose.failures import Failures
from derivjax.check.diagnose.hypothesis import Hint, Hypothesis
from derivjax.check.diagnose.multipliers import Candidate
from derivjax.check.report import Mistake

_MOST_FAULTS, _MOST_QUOTED = 4, 3


def wrong_terms(failures: Failures) -> Iterator[Hypothesis]:
    try:
        for fault in itertools.islice(EdgeSearch(failures).faults(), _MOST_FAULTS):
            if fault.candidate.operation:
                factors = [Factor(1 + fault.amount)]
            else:
                factors = failures.factors.explained_and_measured(1 + fault.amount, fault.error)
            for factor in factors:
                yield _hypothesis(failures, fault, factor)
    except NotSearched as limit:
        failures.limits += limit.args


def _hypothesis(failures: Failures, fault: Fault, factor: Factor) -> Hypothesis:
    candidate = fault.candidate
    quoted = [line for source in candidate.sources[:_MOST_QUOTED] for line in display.quote(source)]
    finding, change = _in_words(candidate, factor)
    if not quoted:
        lines = [f"{finding}."]
    elif factor.value == 0 and not candidate.operation:
        lines = [f"{finding}, the derivative through:", *quoted]
    else:
        lines = [f"{finding}:", *quoted]
    mistake = Mistake("term", factor.value, failures.path, display.place(candidate.sources[0]))
    if candidate.operation:
        mistake = mistake._replace(kind="chain_factor", factor=None)
    if _is_in_an_unusual_branch(failures, fault):
        mistake = mistake._replace(kind="region")
        lines.insert(0, region(failures) or "It is right near the example, but not everywhere.")
    hint = Hint(candidate.operation, frozenset(re.findall(r"\w+", " ".join(quoted))))
    return Hypothesis(mistake, lines, fault.repair(factor.value - 1), change, is_for_smooth_points=True, hint=hint)


def _in_words(candidate: Candidate, factor: Factor) -> tuple[str, str]:
    """The finding, without its full stop, and the repair."""
    if candidate.operation:
        finding = f"The chain rule's factor for {candidate.operation} is missing, as if its slope were 1"
        return finding, "With that factor put in"
    subject, that = "One term is", "that term"
    if len(candidate.multipliers) > 1:
        subject, that = "Some terms are", "those terms"
    if factor.value == 0:
        return f"{subject} missing", f"With {that} added"
    if factor.value == -1:
        return f"{subject} of the wrong sign", f"With {that} negated"
    return f"{subject} off by a factor of {factor}", f"With {that} multiplied by {factor.inverse}"


def _is_in_an_unusual_branch(failures: Failures, fault: Fault) -> bool:
    """Whether the fault has no effect at most points near the example. To its author, that is a forgotten region."""
    near = [result for result in failures.record.results if result.point.kind == "near"]
    unaffected = [result for result in near if not result.fails and fault.is_idle(result.point)]
    return 2 * len(unaffected) > len(near)
