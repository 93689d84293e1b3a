"""Puts into words what a run saw that is no mistake, and what it did not see."""

from collections.abc import Iterator

from derivjax.check import display
from derivjax.check.diagnose.counterexample import inputs
from derivjax.check.problem.problem import Problem
from derivjax.check.compare.results import Compared, LeftOut
from derivjax.check.run import CheckRun
from derivjax.check.sampling import scan

_TEXTS = {
    "kink": "{f} has a kink at {at}; {hand} was held to the slopes nearby, as far as those settle it.",
    "autodiff": "autodiff is wrong or not finite at {at}; differences of {f} decided there.",
    "jump": "{f} has a jump at {at}.",
    "unknown": "no reference knows the {noun} at {at}.",
    "overflow": "a formula overflows, underflows or loses its digits at {at}.",
    "singular": "{hand} is not finite at {at}.",
    "raises": "{hand} raises at {at}, where {f} does not.",
}


def _lines(run: CheckRun, *reasons: str) -> Iterator[str]:
    claim = run.problem.claim
    for reason in reasons:
        if seen := [r for r in run.results if isinstance(r, Compared | LeftOut) and r.remark == reason]:
            first = seen[0]
            at = "the example" if first.point.kind == "example" else inputs(first.point.x, run.problem, 1)
            at += f" ({display.exception(first.raised)})" if isinstance(first, LeftOut) and first.raised else ""
            at = at if len(seen) == 1 else f"{len(seen)} points, such as {at}"
            yield _TEXTS[reason].format(f=claim.f_name, hand=claim.hand_name, noun=claim.kind.noun, at=at)


def overwrites(problem: Problem) -> Iterator[str]:
    claim = problem.claim
    for name, function in ((claim.f_name, problem.f), (claim.hand_name, problem.hand)):
        written = list(function.overwritten)
        if claim.is_operation and function is problem.hand:  # which runs the forward pass too
            written = [argument for argument in written if argument not in problem.f.overwritten]
        # A module's parameters are passed as a dict without a name, so they appear as ['weight'].
        parameters = [key[2:-2] for key in written if key.startswith("[")]
        arguments = [key for key in written if not key.startswith("[")]
        for noun, names in (("argument", arguments), ("parameter", parameters)):
            if names:
                yield (
                    f"{name} overwrites its {noun} {display.listing(names[:4], len(names))}. The check gave each "
                    "call its own copy; a caller who does not will find it changed."
                )
    if held := problem.held.overwritten():
        names = display.listing(held[:4], len(held))
        yield f"{claim.f_name} or {claim.hand_name} overwrites {names}. An object is not copied, so yours has changed."


def findings(run: CheckRun) -> Iterator[str]:
    yield from overwrites(run.problem)
    if run.failures:  # a wrong formula's overflows and kinks are beside the point
        yield from _lines(run, "autodiff")
        return
    yield from _lines(run, "kink", "autodiff", "jump", "overflow", "singular", "raises")
    if run.coverage.is_zero:
        yield f"the {run.problem.kind.noun} is zero at every point tried, so the resolution is an absolute one."


def unchecked(run: CheckRun) -> Iterator[str]:
    """What a run without a failure left out."""
    problem, coverage, f = run.problem, run.coverage, run.problem.claim.f_name
    yield from _lines(run, "jump", "unknown", "overflow", "singular", "raises")
    for why, x in run.refused.items():
        yield f"inputs at which {f} {f'raises {why}' if why else 'is not finite'}, such as {inputs(x, problem, 1)}."
    if integers := problem.arguments.integers:
        yield f"other values of {display.listing(integers[:4], len(integers))}: integers stay fixed, and floats vary."
    if problem.mode.why_narrow:
        yield f"float64, in which the code could not be run ({problem.mode.why_narrow})."
    if not problem.f.program:
        how = ", so differences were the only reference" * (problem.kind.order > 0)
        why = f"{problem.f.why_opaque}{how}."
        if problem.arguments.tensors:
            why = "" if run.comparator.exact else f"Autograd cannot see through {f}{how}."
        scanned = f", from {scan.SMALLEST:g} to {scan.LARGEST:g} times the example" * scan.applies(problem)
        yield f"any branch that sampling did not meet{scanned}. {why}".strip()
    elif run.comparator.exact is None:
        yield f"what differences cannot see. They were the only reference, since JAX cannot differentiate {f}."
    if run.is_cut_short:
        yield f"all but the first {run.most} of the points, as `points` asks; the later ones seek out branches."
    else:
        one_sided, cut_short = run.branches.unchecked()
        if one_sided:
            yield f"a side that no point reached, of a comparison at {display.listing(one_sided[:4], len(one_sided))}."
        if cut_short:
            yield f"some thresholds at {display.listing(cut_short[:4], len(cut_short))}: there are too many to visit."
    if coverage.seen.any() and (hidden := int(coverage.hidden.sum())):
        yield f"{hidden:,} of the {coverage.seen.size:,} entries, which are too small beside the rounding of {f}."
    if blurred := int(coverage.seen_only_wide.sum()):
        yield f"{blurred:,} of the entries in the example's own types, whose rounding hides them; float64 showed them."
    if coverage.seen.any() and not coverage.sees_the_example:
        yield f"the surroundings of the example, where the {problem.kind.noun} is zero or too small to measure."
