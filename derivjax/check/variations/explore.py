"""A whole check: the values at one call, and then its variations."""

import dataclasses
import itertools
from collections.abc import Sequence

from derivjax.check.progress import progress
from derivjax.check.report import merged
from derivjax.check.problem.call import Variation
from derivjax.check.sampling.options import Option
from derivjax.check.variations import glance
from derivjax.check.variations.attempts import Attempts, Found, Visit
from derivjax.check.variations.resizing import Resizing
from derivjax.check.variations.trials import Trials
from derivjax.check.verdict import Examined, examine

_MOST_OPTIONS, _MOST_PAIRS = 24, 12


def _vary_options(attempts: Attempts, options: Sequence[Option], odd: Variation) -> None:
    """Each alone, each at the `odd` sizes too, and some in pairs."""
    base, accepted = attempts.base, []
    if len(options) > _MOST_OPTIONS:
        attempts.limits.append(f"all but the first {_MOST_OPTIONS} of {len(options)} other values of the options.")
    for option in options[:_MOST_OPTIONS]:
        if option.only_if_it_matters and not attempts.trials.matters(option.place, option.value):
            continue
        changed = {option.place: option.value}
        one = dataclasses.replace(base, options=changed, declared=option.declared)
        if attempts.attempt(one, closely=True).status == "agrees":
            accepted.append(option)
            if odd.sizes != base.sizes:
                attempts.attempt(dataclasses.replace(odd, options=changed))
    pairs = (pair for pair in itertools.combinations(accepted, 2) if pair[0].place.key != pair[1].place.key)
    for pair in itertools.islice(pairs, _MOST_PAIRS):
        attempts.attempt(dataclasses.replace(base, options={option.place: option.value for option in pair}))


def _judge_the_example(trials: Trials) -> None:
    """A smaller call does not keep its zeros and ties."""
    options = dataclasses.replace(trials.options, points=1)
    for problem in trials.problems:
        if not glance.agrees_at_the_example(problem, options.seed, trials.rtol):
            report = examine(problem, options).report
            if report.verdict == "fail":
                raise Found(trials.subject.located(report, trials.sizes.example, problem.claim))


def explore(trials: Trials, options: Sequence[Option], visit: Visit = lambda *_: None, *, shrinks: bool) -> Examined:
    """If it `shrinks`, a large example has its values checked at smaller sizes."""
    __tracebackhide__ = True
    with progress(f"Varying the call of {trials.subject.name}", "calls") as tick:
        attempts, reports = Attempts(trials, tick, visit), []
        needs = lambda place, value: trials.glance(Variation(options={place: value})).status == "differs"
        trials.sizes.find_ties(lambda place, value: trials.matters(place, value) or needs(place, value))
        resizing = Resizing(attempts)
        problems, base = (resizing.shrink() if shrinks else None) or trials.problems, attempts.base
        for problem in problems:
            report, distance = examine(problem, trials.options)
            if not report:
                report = trials.subject.located(report, trials.call(base), problem.claim)
                smaller = (f"The example was made smaller: {trials.shapes(base)}.",) * bool(base.sizes)
                return Examined(dataclasses.replace(report, details=(*report.details, *smaller)), distance)
            reports.append(report)
        trials.rtol = max(trials.rtol, 10 * max(report.error for report in reports))
        try:
            visit(attempts, base, problems)
            if base.sizes:
                attempts.attempt(Variation(), closely=True)
                _judge_the_example(trials)
            _vary_options(attempts, options, resizing.vary())
        except Found as found:
            return Examined(found.report)
    first, *rest = (report for _, report in sorted(zip(problems, reports), key=lambda pair: not pair[0].kind.order))
    report = merged([first, *rest], first.headline) if rest else first
    details = (*report.details, *(f"Also, {other.headline}." for other in rest), *attempts.tried())
    return Examined(dataclasses.replace(report, details=details, unchecked=[*report.unchecked, *attempts.unchecked()]))
