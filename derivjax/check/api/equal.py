"""Checks that two expressions are equal. This is all that the checker of written mathematics needs of the engine."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from derivjax.check.compare.results import Compared, PointResult
from derivjax.check.diagnose.counterexample import simplest
from derivjax.check.engine.calls import Calls
from derivjax.check.engine.decide import decide
from derivjax.check.engine.run import run
from derivjax.check.engine.spec import Options
from derivjax.check.errors import InputError
from derivjax.check.frontends.jax import Mode
from derivjax.check.problem.arguments import Arguments
from derivjax.check.problem.kinds import Values
from derivjax.check.problem.problem import Claim, Problem
from derivjax.check.reasons import Caveat, Reason


class Inequality(NamedTuple):
    """The arguments at which two expressions differ, and their values there."""

    args: list[np.ndarray]
    left: np.ndarray
    right: np.ndarray


def check_equal(
    left: Callable[..., Any],
    right: Callable[..., Any],
    example: Sequence[np.ndarray],
    domain: Sequence[Any],
    *,
    seed: int,
    other_examples: Sequence[Sequence[np.ndarray]] = (),
    confirms: Callable[[Inequality], bool] = lambda _: True,
) -> bool | Inequality | None:
    """True if the two are equal wherever both are finite, the simplest `Inequality` if not, and None if that cannot be
    told. A difference counts only if the caller `confirms` it.

    Both are pure JAX functions of the example's arrays, each with its entry of `domain`. Call this inside `scope`.
    """
    # The first argument is idle, since an expression may have no variable at all.
    arguments = Arguments((1.0, *example), None, range(len(example) + 1), ["x"] * (len(example) + 1))
    claim = Claim(
        lambda _, *args: left(*args),
        lambda _, *args: right(*args),
        "left",
        "right",
        arguments,
        Values,
        interpreted=True,
        skips_real_calls=True,
        other_examples=[np.concatenate([[1.0], *map(np.ravel, args)]) for args in other_examples],
    )
    try:
        calls = Calls.of_claims([claim], (None, *domain), Mode(x64=True, wide=True, switched=False))
    except InputError:  # a side has no value at the example
        return None

    def excuse(result: PointResult) -> Caveat | None:
        is_refuted = isinstance(result, Compared) and not confirms(_inequality(calls.example.problems[0], result))
        return Caveat(Reason.NOTHING_KNOWN) if is_refuted else None

    calls.excuse = excuse
    verdict = decide(run(calls, Options(None, 0.0, seed, explain=False)))
    if verdict.status != "fail":
        return verdict.passes or None
    assert verdict.record
    record, failure = verdict.record, verdict.record.failures[0]
    if not isinstance(failure, Compared):
        return None
    simple = simplest(failure, None, record.comparator, record)
    return _inequality(record.problem, simple if isinstance(simple, Compared) and not excuse(simple) else failure)


def _inequality(problem: Problem, result: Compared) -> Inequality:
    x, shape = result.point.x, problem.f.output.leaves[0].shape
    args = [np.asarray(array) for array in problem.space.layout.split(x)[1:]]
    return Inequality(args, problem.f(x).reshape(shape), result.claim.value.reshape(shape))
