"""Runs the engine again, in the mode of the check that failed: with edited code, another domain or another call."""

import dataclasses
from typing import Any

from derivjax.check.engine.calls import Calls
from derivjax.check.engine.decide import decide
from derivjax.check.engine.evidence import Evidence
from derivjax.check.engine.run import run
from derivjax.check.engine.runner import Runner
from derivjax.check.engine.spec import Options, Spec
from derivjax.check.problem.problem import Claim


class Rerun:
    def __init__(self, spec: Spec, options: Options, evidence: Evidence) -> None:
        self.spec, self.options, self.evidence, self.calls = spec, options, evidence, evidence.calls

    def on(self, domain: Any) -> Evidence:
        """The whole check, up to its first failure."""
        return run(self.spec.prepare(domain, self.calls.mode), self.options.without_explanation())

    def points_that_agree(self) -> int:
        """At how many points the whole check passes, with the code as it is now; 0 if it does not."""
        evidence = self.on(self.spec.domain)
        if decide(evidence).passes:
            return sum(record.judged for record in evidence.records)
        return 0

    def claim_passes(self, claim: Claim) -> bool:
        """At fresh points, without any variation."""
        options = dataclasses.replace(self.options, seed=self.options.seed + 1, explain=False)
        return decide(run(Calls.of_claims([claim], claim.domain, self.calls.mode), options)).passes

    def runner(self) -> Runner:
        """For single trials. It starts with what the check has learned about the function."""
        runner = Runner.after(self.evidence, self.options)
        runner.budget.start_claim(1)
        return runner
