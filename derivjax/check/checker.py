"""A whole check. Every public function states a `Spec`, and calls this."""

from derivjax.check.engine.calls import Calls
from derivjax.check.engine.decide import decide
from derivjax.check.engine.run import run
from derivjax.check.engine.spec import Options, Spec
from derivjax.check.explain import explain
from derivjax.check.render import render
from derivjax.check.report import Report


def check(spec: Spec, options: Options) -> Report:
    __tracebackhide__ = True

    def check_calls(calls: Calls) -> Report:
        __tracebackhide__ = True
        evidence = run(calls, options)
        verdict = decide(evidence)
        explanation = explain(spec, options, evidence, verdict)
        return render(options, evidence, verdict, explanation)

    return spec.with_calls(check_calls)
