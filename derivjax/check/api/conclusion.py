"""The last step of every public check: find where a failed claim does hold, then raise or return."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from derivjax.check.fixes.confirmation import Author
from derivjax.check.errors import InputError
from derivjax.check.jaxpr.primitives import eps_of
from derivjax.check.problem import domains
from derivjax.check.problem.arguments import Arguments
from derivjax.check.problem.domain import Domain
from derivjax.check.problem.manifolds import Chart
from derivjax.check.problem.space import map_domains
from derivjax.check.report import Report, conclude
from derivjax.check.sampling.values import CLOSEST
from derivjax.check.verdict import Examined, Options

Check = Callable[[Any, Options], Examined]  # (domain, options)

_MARGIN = 4  # the radius tried is this much less than the distance to the nearest failure, so that other seeds pass too
_TRIES = 5
_SHAPES = (domains.stiefel, domains.sphere, domains.symmetric, domains.spd)


def _holds_on(check: Check, arguments: Arguments, domain: Any, options: Options, distance: float) -> Any:
    sizes = abs(arguments.example[arguments.example != 0])
    least = CLOSEST * (np.median(sizes) if sizes.size else 1) / _MARGIN
    for _ in range(_TRIES):
        if (radius := distance / _MARGIN) < least:
            break
        digits, exponent = f"{radius:e}".split("e")
        near = domains.near(radius := float(f"{digits[0]}e{exponent}"))  # rounded down, to be short
        narrowed = map_domains(lambda given, _, near=near: given & near if given else near, domain, arguments.layout)
        report, within = check(narrowed, dataclasses.replace(options, explain=False))
        if report:
            return narrowed
        distance = min(radius, within) if report.verdict == "fail" else radius
    return None


def _shapes_of_the_example(arguments: Arguments, domain: Any) -> Iterator[Any]:
    """The domain, with a manifold for each free array that lies on it: one kind at a time, and then all together."""
    layout, seen = arguments.layout, []
    arrays = dict(zip(layout.chosen, zip(layout.leaves, layout.split(arguments.example))))

    def fitting(choices: Sequence[Domain], number: int) -> Domain | None:
        leaf, a = arrays.get(number, (None, None))
        is_free = leaf is not None and a is not None and a.size > 1 and not leaf.is_complex
        return next((d for d in choices if is_free and not d.fault(a, eps_of(leaf.dtype) ** 0.6)), None)  # pyright: ignore

    for choices in (*([shape] for shape in _SHAPES), _SHAPES):
        found = map_domains(lambda d, part, c=choices: d or jax.tree.map(lambda i: fitting(c, i), part), domain, layout)
        if len(jax.tree.leaves(found)) > len(jax.tree.leaves(domain)) and repr(found) not in seen:
            seen.append(repr(found))
            yield found


def _holds_along(check: Check, arguments: Arguments, domain: Any, options: Options) -> Any:
    for shaped in _shapes_of_the_example(arguments, domain):
        with contextlib.suppress(InputError):  # not every kind of derivative has a meaning there
            report = check(shaped, dataclasses.replace(options, explain=False)).report
            if report and report.picture and abs(report.picture.true).max(initial=0) > report.resolution:
                return shaped  # where f is constant, any multiple of its gradient would pass
    return None


def with_author(check: Check, domain: Any, options: Options, function: Any, *, has_rules: bool = False) -> Options:
    """The options with which a failure is searched for the edit that mends `function`, or one of its rules."""
    again = lambda: check(domain, dataclasses.replace(options, explain=False)).report
    return dataclasses.replace(options, author=Author(function, has_rules, again, options.points))


def finish(check: Check, arguments: Arguments, domain: Any, options: Options, raise_exception: bool) -> Report:
    __tracebackhide__ = True
    report, distance = check(domain, options)
    found, lines, has_charts = None, (), any(isinstance(d, Chart) for d in jax.tree.leaves(domain))
    if distance and not has_charts and (found := _holds_on(check, arguments, domain, options, distance)) is not None:
        lines = (
            "They agree around the example, and differ only further out. If the function clips or is guarded there",
            f"on purpose, check again with domain={found!r}, which passes.",
        )
    elif report.mistake and report.mistake.kind != "shape":
        found = _holds_along(check, arguments, domain, options)
        lines = (
            "They agree along a set that the example lies on, and differ only off it. If the inputs are meant to stay",
            f"on it, check again with domain={found!r}, which passes.",
        )
    if found is not None:
        report = dataclasses.replace(report, holds_on=found, details=(*lines, *report.details))
    return conclude(report, raise_exception)
