"""Puts into words what a survey saw that is true but no mistake."""

from derivjax.check import display
from derivjax.check.outcome import Outcome
from derivjax.check.survey import Survey


def findings(survey: Survey) -> list[str]:
    claim, space = survey.judge.subject.claim, survey.sampler.space
    f, hand = claim.f_name, claim.hand_name
    texts = {
        "kink": f"{f} has a kink or a jump at {{}}; {hand} was held to the slopes nearby.",
        "autodiff": f"autodiff is wrong or not finite at {{}}; differences of {f} decided there.",
        "overflow": "a formula overflows, underflows or loses its digits at {}.",
        "singular": f"{hand} is not finite at {{}}.",
        "declined": f"{hand} raises at {{}}, where {f} does not.",
    }

    def such_as(outcomes: list[Outcome]) -> str:
        first = outcomes[0]
        leaf, value = space.layout.leaves[0], space.layout.split(first.point.x)[0]
        place = "the example" if first.point.kind == "example" else f"{leaf.name} = {display.array(value, 6)}"
        place += f" ({first.raised})" if first.raised else ""
        return place if len(outcomes) == 1 else f"{len(outcomes)} points, such as {place}"

    if survey.failures:  # a wrong formula's overflows and kinks are beside the point
        return [texts[remark].format(such_as(seen)) for remark, seen in survey.remarks.items() if remark == "autodiff"]
    found = [texts[remark].format(such_as(seen)) for remark, seen in survey.remarks.items()]
    if survey.is_zero:
        found.append(f"the {claim.form.noun} is zero at every point tried, so the resolution is an absolute one.")
    if survey.too_small:
        found.append(f"{survey.too_small:,} of the entries are too small to check beside the rounding of {f}.")
    return found
