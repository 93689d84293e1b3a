"""The stage for operations: precision in the example's own types, then memory layouts and side effects."""

import itertools

from derivjax.check.engine.calls import Calls, PreparedCall
from derivjax.check.engine.outcomes import Case
from derivjax.check.engine.properties.invariant import Experiments
from derivjax.check.engine.properties.precise import PreciseInOwnType
from derivjax.check.engine.runner import Runner
from derivjax.check.engine.stages.attempts import attempt
from derivjax.check.jaxpr.primitives import EPS
from derivjax.check.problem.call import Variation
from derivjax.check.problem.operation import BACKWARD, OperationAtCall, OperationSubject
from derivjax.check.problem.problem import Problem


def applies(calls: Calls) -> bool:
    return isinstance(calls.subject, OperationSubject)


def explore(runner: Runner, share: float) -> None:
    runner.budget.start_stage(share)
    base, subject = runner.evidence.base, runner.calls.subject
    test_precision(runner, base)
    if base.variation.resizes:  # so far only a smaller call has been tried
        example = attempt(runner, Variation())
        if example.agrees:
            test_precision(runner, example.prepared)
    if runner.calls.varies:
        test_invariants(runner, base)
    elif isinstance(subject, OperationSubject) and subject.operation.has_two_forward_passes:
        test_invariants(runner, base, most=1)


def _backward_pass(runner: Runner, prepared: PreparedCall) -> tuple[OperationAtCall, Problem] | None:
    subject = runner.calls.subject
    if not (isinstance(subject, OperationSubject) and prepared.call and BACKWARD in subject.passes):
        return None
    problem = next(problem for problem in prepared.problems if problem.claim.hand_name == BACKWARD)
    return subject.at(prepared.call), problem


def test_precision(runner: Runner, prepared: PreparedCall) -> None:
    found = _backward_pass(runner, prepared)
    if found is None or found[1].arguments.eps == EPS:
        return
    is_example = prepared.variation == Variation()
    if is_example:
        found = _backward_pass(runner, runner.calls.example) or found  # which can also run in the example's own types
    guesses_sizes = prepared.variation.guesses_sizes(runner.evidence.base.variation)
    precise = PreciseInOwnType(*found, runner.options, is_example=is_example, guesses_sizes=guesses_sizes)
    runner.test(precise, Case(prepared.variation))


def test_invariants(runner: Runner, prepared: PreparedCall, most: int | None = None) -> None:
    found = _backward_pass(runner, prepared)
    if found is None:
        return
    runner.budget.require_calls()
    for invariant in itertools.islice(Experiments(*found, runner.options).invariants(), most):
        runner.budget.require_calls()
        runner.test(invariant, Case(prepared.variation))
