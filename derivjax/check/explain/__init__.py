"""Says what is wrong with a derivative that did not pass. It may run the engine again, but never changes a verdict."""

import dataclasses

from derivjax.check.engine.decide import Verdict, is_small
from derivjax.check.engine.evidence import Evidence
from derivjax.check.engine.spec import Options, Spec
from derivjax.check.explain import claims, domains, variations, violations
from derivjax.check.explain.explanation import Explanation
from derivjax.check.explain.rerun import Rerun
from derivjax.check.reasons import Reason

__all__ = ["Explanation", "explain"]


def explain(spec: Spec, options: Options, evidence: Evidence, verdict: Verdict) -> Explanation | None:
    """None for a pass, and for a doubt that is not about a difference."""
    __tracebackhide__ = True
    may_be_bias = verdict.doubt is not None and verdict.doubt.reason is Reason.SOLVER_BIAS
    if not (options.explain and (verdict.status == "fail" or may_be_bias)):
        return None
    rerun, record = Rerun(spec, options, evidence), verdict.record
    if verdict.violation:
        explanation = violations.explain(rerun, verdict.violation)
    elif record and may_be_bias:
        explanation = variations.with_conditions(rerun, record, claims.explain_bias(record))
        if is_small(record):
            return explanation
    elif record and record.variation != evidence.base.variation:
        explanation = variations.explain(rerun, record)
    else:
        assert record
        explanation = variations.explain_at_base(rerun, record)
    found = None
    is_surrogate = explanation.mistake is not None and explanation.mistake.kind == "surrogate"
    if spec.suggests_domain and not is_surrogate:
        found = domains.find(rerun, verdict, explanation)
    if found is None:
        return explanation
    return dataclasses.replace(explanation, holds_on=found.domain, lines=[*found.lines, *explanation.lines])
