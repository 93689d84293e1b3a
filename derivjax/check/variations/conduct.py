"""Judges the experiments on an operation: the same values must give the same gradients, however they are asked for."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from derivjax.check import display
from derivjax.check.frontends.arrays import from_tensor
from derivjax.check.frontends.operation import Experiment, Overwritten, Refused
from derivjax.check.jaxpr.primitives import widest
from derivjax.check.problem.problem import Problem
from derivjax.check.report import Mistake, Report
from derivjax.check.problem.call import Call
from derivjax.check.sampling.values import Sampler
from derivjax.check.variations.attempts import Attempts, Found
from derivjax.check.variations.passes import BACKWARD, AtCall, Passes, gradient_name

# Another order of sums moves a result by a few roundings, and a misread array by its own size. This lies between.
_LEAST_CHANGE = 1e-3
_DEAD = 1e-2  # an array that is all rounding is held to this share of the largest one's size


def _numbers(array: Any) -> np.ndarray:
    array = np.asarray(from_tensor(array))
    return array.astype(widest(array.dtype))


def _change(found: Mapping[Any, Any], expected: Mapping[Any, Any], rtol: float) -> tuple[int | None, str] | None:
    """Which array differs, and how."""
    listed = lambda key, table: map(_numbers, table[key] if key is None else [table[key]])
    pairs = [(key, *pair) for key in found for pair in zip(listed(key, found), listed(key, expected))]
    sizes = [np.max(abs(b), where=np.isfinite(b), initial=0) for _, _, b in pairs]
    for (key, a, b), size in zip(pairs, sizes):
        if a.shape != b.shape:
            return key, f"It has shape {a.shape}, and otherwise {b.shape}."
        differs = np.isfinite(b) & ~(abs(a - b) <= rtol * max(size, _DEAD * max(sizes)))
        if differs.any():
            at = tuple(np.argwhere(differs)[0].tolist())
            entry = f"Its entry {list(at)}" if at else "It"
            return key, f"{entry} is {display.array(a[at])}, and otherwise {display.array(b[at])}, for the same values."
    return None


def check_conduct(attempts: Attempts, passes: Passes, call: Call, problem: Problem, when: list[str]) -> None:
    """Raises `Found` for a change that shows at two points."""
    options, at = attempts.trials.options, AtCall(passes, call)
    sampler, eps = Sampler(problem, options.seed), max(problem.arguments.eps, passes.survey(call).eps)
    drawn = (sampler.inside(sampler.near(0.3), "near", narrow=True) for _ in range(2))
    xs = [point.x if point else at.arguments.example for point in drawn]
    first, second = map(at.applied, xs)
    rtol = max(_LEAST_CHANGE, eps**0.5, options.rtol)
    experiments = passes.operation.experiments(first, at.cotangents(options.seed), second)

    def failure(experiment: Experiment, headline: str, details: list[str], path: str, source: Any) -> Found:
        mistake = Mistake(experiment.kind, None, path, display.place(source))
        example = at.args(xs[0])
        return Found(
            Report("fail", headline, tuple(details), mistake=mistake, counterexample=example, seed=options.seed)
        )

    for number, experiment in enumerate(experiments):
        conditions = [*when, experiment.when]
        try:
            if change := _change(*experiment.run(), rtol):
                again = passes.operation.experiments(second, at.cotangents(options.seed + 1), first)
                change = change if _change(*next(itertools.islice(again, number, None)).run(), rtol) else None
        except Refused:
            continue
        except Overwritten as overwritten:
            which, name, source = overwritten.args
            headline = f"the {which} pass of {passes.name} overwrites {name}" + " when ".join(["", *when][:2])
            advice = "Whatever else uses that tensor then gets a wrong gradient. Write to a new one"
            advice += ", or call ctx.mark_dirty on it and return it." if which == "forward" else "."
            raise failure(experiment, headline, [*display.quote(source), advice], name, source) from None
        except Exception as error:
            attempts.leave_out(conditions, f"only {BACKWARD} raises {display.exception(error)}")
            continue
        if change:
            name = "" if change[0] is None else first.names[change[0]]
            sources = passes.survey(call).sources if name else {}
            source = sources.get(name) or sources.get("")
            headline = f"{gradient_name(name)} is wrong" if name else f"the value of {passes.name} changes"
            details = [change[1], *display.quote(source)]
            raise failure(experiment, f"{headline} when {' and '.join(conditions)}", details, name, source)
        attempts.counts[experiment.kind] += 1
