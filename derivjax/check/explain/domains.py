"""Finds a domain on which a failed claim passes: a neighbourhood of the example, or a manifold that it lies on."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from derivjax.check import clock
from derivjax.check.engine.decide import Verdict, decide
from derivjax.check.engine.record import Record
from derivjax.check.errors import InputError
from derivjax.check.explain.explanation import Explanation
from derivjax.check.explain.rerun import Rerun
from derivjax.check.problem import domains
from derivjax.check.problem.arguments import Arguments
from derivjax.check.problem.domain import Domain
from derivjax.check.problem.manifolds import Chart
from derivjax.check.problem.space import map_domains, rounding_of_example
from derivjax.check.sampling.sampler import CLOSEST

_MARGIN = 4  # the radius tried is this much less than the distance to the nearest failure, so that other seeds pass too
_TRIES = 5
_MANIFOLDS = (domains.stiefel, domains.sphere, domains.symmetric, domains.spd)


class PassingDomain(NamedTuple):
    domain: Any
    lines: tuple[str, ...]


class Result(NamedTuple):
    """Of a check on some domain."""

    passes: bool
    nearest_failure: float = np.inf  # its distance from the example; 0 if the claim is wrong right beside the example
    is_zero: bool = False  # whether the derivative is, so that any multiple of it would pass


CheckOn = Callable[[Any], Result]


def find(rerun: Rerun, verdict: Verdict, explanation: Explanation) -> PassingDomain | None:
    spec, record = rerun.spec, verdict.record

    def check_on(domain: Any) -> Result:
        if clock.is_over():
            return Result(False, 0.0)
        evidence = rerun.on(domain)
        found = decide(evidence)
        is_zero = all(record.resolution.is_zero for record in evidence.records)
        if found.status == "fail":
            return Result(False, _nearest_failure(found.record, evidence.base.variation))
        return Result(found.passes, is_zero=is_zero)

    if record and record.problem.is_huge:
        return None
    found = neighbourhood(
        check_on, spec.arguments, spec.domain, _nearest_failure(record, rerun.evidence.base.variation)
    )
    if found is None and explanation.mistake and explanation.mistake.kind != "shape":
        return manifold(check_on, spec.arguments, spec.domain)
    return found


def _nearest_failure(record: Record | None, base: Any) -> float:
    """0 unless the claim is wrong only away from the example."""
    if record is None or record.variation != base:
        return 0.0
    sampler = record.sampler
    distance = min(float(abs(failure.point.x - sampler.example).max()) for failure in record.failures)
    if not distance:
        return 0.0
    for _ in range(2):
        beside = sampler.inside(sampler.near(CLOSEST), "near")
        if beside is None or record.comparator.compare_at(beside).fails:
            return 0.0
    return distance


def smallest_radius(arguments: Arguments) -> float:
    sizes = abs(arguments.example[arguments.example != 0])
    return CLOSEST * (float(np.median(sizes)) if sizes.size else 1) / _MARGIN


def within(radius: float, arguments: Arguments, domain: Any) -> Any:
    """The part of the domain that lies within the radius of the example."""
    near = domains.near(radius)
    return map_domains(lambda given, _: given & near if given else near, domain, arguments.layout)


def neighbourhood(check_on: CheckOn, arguments: Arguments, domain: Any, distance: float) -> PassingDomain | None:
    """`distance` is that of the nearest failure."""
    if any(isinstance(given, Chart) for given in jax.tree.leaves(domain)):
        return None
    for _ in range(_TRIES):
        if distance / _MARGIN < smallest_radius(arguments):
            break
        digits, exponent = f"{distance / _MARGIN:e}".split("e")
        radius = float(f"{digits[0]}e{exponent}")  # rounded down, to be short
        narrowed = within(radius, arguments, domain)
        result = check_on(narrowed)
        if result.passes:
            lines = (
                "They agree around the example, and differ only further out. If the function clips or is guarded there",
                f"on purpose, check again with domain={narrowed!r}, which passes.",
            )
            return PassingDomain(narrowed, lines)
        distance = min(radius, result.nearest_failure)
    return None


def manifold(check_on: CheckOn, arguments: Arguments, domain: Any) -> PassingDomain | None:
    for candidate in manifolds_of_the_example(arguments, domain, _MANIFOLDS):
        with contextlib.suppress(InputError):  # not every kind of derivative has a meaning there
            result = check_on(candidate)
            if result.passes and not result.is_zero:
                lines = (
                    "They agree along a set that the example lies on, and differ only off it. If the inputs are meant "
                    "to stay",
                    f"on it, check again with domain={candidate!r}, which passes.",
                )
                return PassingDomain(candidate, lines)
    return None


def manifolds_of_the_example(arguments: Arguments, domain: Any, manifolds: Sequence[Domain]) -> Iterator[Any]:
    """The domain, with a manifold for each free array that lies on it: one kind at a time, and then all together."""
    layout, seen = arguments.layout, set()
    arrays = dict(zip(layout.chosen, zip(layout.leaves, layout.split(arguments.example))))

    def first_that_fits(choices: Sequence[Domain], number: int) -> Domain | None:
        if number not in arrays:
            return None
        leaf, array = arrays[number]
        if array.size < 2:
            return None
        choices = [choice for choice in choices if not (leaf.is_complex and choice.is_real)]
        return next((choice for choice in choices if not choice.fault(array, rounding_of_example(leaf))), None)

    def with_choices(choices: Sequence[Domain]) -> Any:
        def choose(given: Domain | None, leaf_numbers: Any) -> Any:
            return given or jax.tree.map(lambda number: first_that_fits(choices, number), leaf_numbers)

        return map_domains(choose, domain, layout)

    for choices in (*([one] for one in manifolds), manifolds):
        found = with_choices(choices)
        if len(jax.tree.leaves(found)) > len(jax.tree.leaves(domain)) and repr(found) not in seen:
            seen.add(repr(found))
            yield found
