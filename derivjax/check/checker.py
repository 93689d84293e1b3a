"""A whole check. Every public function states a `Spec`, and calls this."""

from derivjax.check.engine.calls import Calls
from derivjax.check.engine.decide import decide
from derivjax.check.engine.run import run
from derivjax.check.engine.spec import Options, Spec
from derivjax.check.errors import DeviceLost
from derivjax.check.explain import explain
from derivjax.check.render import render, render_loss
from derivjax.check.report import Report


def check(spec: Spec, options: Options) -> Report:
    __tracebackhide__ = True
    has_failed = False

    def check_calls(calls: Calls) -> Report:
        __tracebackhide__ = True
        nonlocal has_failed
        evidence = run(calls, options)
        verdict = decide(evidence)
        has_failed = verdict.status == "fail"
        explanation = explain(spec, options, evidence, verdict)
        return render(options, evidence, verdict, explanation)

    try:
        return spec.with_calls(check_calls)
    except DeviceLost as lost:
        if not spec.reports_lost_device:
            raise
        return render_loss(options, lost, has_failed=has_failed)
