"""From a claim to its report. Every public check is an adapter over this."""

import contextlib
import dataclasses
import math
import numbers
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from derivjax import seeds
from derivjax.check import display, remarks, sieve
from derivjax.check.diagnose import counterexample, matrices
from derivjax.check.diagnose.diagnosis import Diagnosis, Diagnostician, nonfinite
from derivjax.check.diagnose.failures import Failures
from derivjax.check.fixes.confirmation import Author
from derivjax.check.fixes.search import find_fix
from derivjax.check.fixes.undoing import NoSearch
from derivjax.check.diagnose.patterns import verdicts
from derivjax.check.diagnose.shapes import misshapen
from derivjax.check.errors import RaisesUnderX64, TraceDiffers
from derivjax.check.frontends import jax as frontend
from derivjax.check.jaxpr.primitives import EPS
from derivjax.check.problem.problem import Claim, Problem
from derivjax.check.problem.space import Point
from derivjax.check.references.autodiff import exact_reference
from derivjax.check.references.exact import Exact
from derivjax.check.report import Mistake, Report, resolution_line
from derivjax.check.compare.results import Compared, Misshapen, NotFinite
from derivjax.check.run import CheckRun
from derivjax.check.sampling.values import CLOSEST

# The relative bias that the usual tolerance of an ODE solver or a root finder leaves in a slope. It is smooth, so
# values alone cannot tell it from a mistake of that size.
SOLVER_BIAS = 1e-4
_GROSS = 0.1  # a relative error that no tolerance explains


@dataclass(frozen=True)
class Options:
    points: int | None
    rtol: float
    seed: int
    explain: bool = True  # if False, a failure's report holds no more than that it is one
    author: Author | None = None  # if given, a failure that is explained is also searched for the edit that mends it

    @staticmethod
    def of(points: int | None, rtol: float | None, seed: int | None) -> "Options":
        if points is not None and (not isinstance(points, numbers.Integral) or points < 1):
            raise ValueError(f"points must be a whole number of 1 or more, not {points!r}.")
        if rtol is not None and (not isinstance(rtol, numbers.Real) or not 0 <= rtol < 1):
            raise ValueError(f"rtol must be a number from 0 up to, but not including, 1; got {rtol!r}.")
        return Options(points, float(rtol or 0), seeds.resolve(seed))


class Examined(NamedTuple):
    report: Report
    agrees_within: float = 0.0  # on a failure only away from the example, how far off the nearest failing point is


def require_functions(claim: Claim) -> None:
    __tracebackhide__ = True
    for name, function in ((claim.f_name, claim.f), (claim.hand_name, claim.hand)):
        if not callable(function):
            raise TypeError(
                f"Expected a function for {name}, got {type(function).__name__}: pass it without calling it."
            )


def check(claim: Claim, options: Options) -> Examined:
    __tracebackhide__ = True
    require_functions(claim)
    return claim.arguments.in_best_mode(lambda mode: Problem(claim, mode), lambda problem: examine(problem, options))


def examine(problem: Problem, options: Options) -> Examined:
    __tracebackhide__ = True
    with contextlib.suppress(TraceDiffers):
        return _examine(problem, options)
    problem.stop_tracing()
    return _examine(problem, options)


def _examine(problem: Problem, options: Options) -> Examined:
    __tracebackhide__ = True

    def run_with(exact: Exact | None, most: int | None = options.points) -> CheckRun:
        return CheckRun(problem, exact, most=most, rtol=options.rtol, seed=options.seed, explain=options.explain)

    def fails(claim: Claim) -> bool:
        return (
            examine(Problem(claim, problem.mode), Options(1, options.rtol, options.seed, False)).report.verdict
            == "fail"
        )

    if sieve.applies(problem, exact := exact_reference(problem)):
        report = sieve.Sieve(problem, exact, options.rtol, options.seed, fails).run(options.points)
        return Examined(dataclasses.replace(report, findings=list(remarks.overwrites(problem))))
    runs, notes, program = [run_with(exact)], [], problem.f.program
    has_stops = problem.claim.may_stop and exact and exact.has_stops
    if has_stops and (heeding := exact_reference(problem, heeds_stops=True)):  # then either answer may be meant
        stop, autodiff = ("detach", "autograd") if problem.arguments.tensors else ("stop_gradient", "jax.grad")
        note = f"{stop} parts {autodiff} from the slope of the values; the hand derivative is {{}}."
        if runs[0].failures or _doubt(runs[0]):
            runs.insert(0, run_with(heeding))
            if not runs[0].failures:
                return Examined(_without_failure(runs[0], options, [note.format(f"{autodiff}'s")]))
        elif run_with(heeding, 3).failures:
            notes.append(note.format("the slope"))
    if not runs[-1].failures:
        return Examined(_without_failure(runs[-1], options, notes))
    mode = problem.mode
    may_be_stale = mode.switched and mode.exposed and not mode.cleared and not (program and problem.hand.program)
    if may_be_stale and frontend.any_stale():
        raise frontend.StaleCache
    raised = [result.raised for result in runs[-1].failures if isinstance(result, NotFinite) and result.raised]
    if raised and mode.switched:
        raise RaisesUnderX64(display.exception(raised[0]))
    if not options.explain:
        return Examined(Report("fail", ""), _agrees_within(runs[-1]))
    explained = (_failure(run, options, is_last=run is runs[-1]) for run in runs)
    return next(examined for i, (examined, is_exact) in enumerate(explained, 1) if is_exact or i == len(runs))


def _compared(claim: Claim) -> str:
    return claim.f_name if claim.kind.order == 0 else f"the {claim.kind.noun} of {claim.f_name}"


def _report(run: CheckRun, options: Options, notes: list[str]) -> Report:
    """What every verdict shares."""
    return Report(
        "inconclusive",
        f"{run.problem.claim.hand_name} could not be compared with {_compared(run.problem.claim)}",
        resolution=run.coverage.resolution,
        findings=[*notes, *remarks.findings(run)],
        points=run.judged,
        error=run.error,
        seed=options.seed,
    )


def _doubt(run: CheckRun) -> str | None:
    """Why a run without failures is not a pass."""
    problem, name = run.problem, run.problem.claim.f_name
    if unsure := next((r for r in run.results if isinstance(r, Compared) and r.dispute), None):
        return (
            f"At {counterexample.inputs(unsure.point.x, problem)} it is not a subgradient"
            f"{counterexample.difference(unsure, problem.kind)}. That is a mistake, unless two kinks of {name} lie "
            "on top of each other there. To leave such points out, pass domain=dj.domains.where(...)."
        )
    doubt = run.coverage.doubt()
    if (doubt or run.has_few_points) and (raised := next(filter(None, run.refused), None)):
        return f"Too little could be measured, and {name} raises at some inputs: {raised}"
    if run.has_few_points:
        return (
            f"Only {run.agreed} of the points tried could be used: at the rest, a function was not finite, "
            "raised or had a kink. Give another example, or say where the inputs lie with domain=."
        )
    return doubt


def _without_failure(run: CheckRun, options: Options, notes: list[str]) -> Report:
    claim, coverage = run.problem.claim, run.coverage
    compared = [r for r in run.results if isinstance(r, Compared) and r.remark != "kink"]
    typical = min(compared, key=lambda r: not (r.point.generic and r.point.ordinary), default=None)
    picture = typical and counterexample.picture(typical, None, run)
    report = dataclasses.replace(_report(run, options, notes), unchecked=list(remarks.unchecked(run)), picture=picture)
    if doubt := _doubt(run):
        return dataclasses.replace(report, details=(doubt,))
    headline = f"{claim.hand_name} agrees with {_compared(claim)} at {run.judged} point{'s' * (run.judged > 1)}"
    line = resolution_line(report.resolution)
    if coverage.sharpest < report.resolution / 10:
        line += f" That is in the example's own types; in float64 it is {coverage.sharpest:.1e}."
    return dataclasses.replace(report, verdict="pass", headline=headline, details=(line,))


def _failure(run: CheckRun, options: Options, *, is_last: bool) -> tuple[Examined, bool]:
    """The report, and whether its repair makes the claim right."""
    problem, claim, report, last = run.problem, run.problem.claim, _report(run, options, []), run.failures[-1]
    if isinstance(last, Misshapen):
        headline = f"{claim.hand_name} does not have the shape of {_compared(claim)}"
        report, diagnosis = _with_fix(report, misshapen(last, run), run, options, None, last.point)
        return Examined(_failed(report, headline, diagnosis, last, run)), True
    counts, lines, failures = f"{len(run.failures)} of {run.judged} points", [], None
    invalid = [result for result in run.failures if isinstance(result, NotFinite)]
    if len(invalid) > 3 * sum(isinstance(result, Compared) and result.point.generic for result in run.failures):
        diagnosis = nonfinite(invalid[0], problem)
        shown = counterexample.shrink(invalid[0], None, run.comparator, run)
    else:
        failures = Failures(run)
        diagnosis, (usual, largest) = Diagnostician(failures).diagnose(), failures.gaps()
        table = next(iter(failures.wrong), None)
        first = next(result for result in failures.results if table is None or result.point is table.point)
        report = dataclasses.replace(report, picture=counterexample.picture(first, table, run))
        advice = f"If that is meant, pass rtol={10.0 ** math.ceil(math.log10(np.clip(largest, EPS, 1)) + 0.5):.0e}."
        is_slight = not (diagnosis.exact or invalid or first.remark == "kink") and largest < 100 * SOLVER_BIAS
        if is_slight and usual < SOLVER_BIAS:
            headline = f"{claim.hand_name} differs from {_compared(claim)} by about {usual:.0e}, at {counts}"
            # The run may have stopped at slight differences before it met a gross one.
            wider = not options.rtol and examine(problem, dataclasses.replace(options, rtol=100 * SOLVER_BIAS))
            if wider and wider.report.verdict == "fail" and wider.report.error > _GROSS:
                return wider, False
            why = "No simple repair explains that. It may be a small mistake, or a solver's or an approximation's bias."
            return Examined(dataclasses.replace(report, headline=headline, details=(why, advice))), False
        lines += verdicts(failures)
        lines += [f"The relative error is only {largest:.0e}. {advice}"] * is_slight
        shown, entry = None, table.worst if table else None
        if claim.matrix and problem.kind.probed:
            diagnosis.lines.insert(0, f"It was checked by its product with a vector {claim.probe_name}:")
            shown = entry and matrices.locate(run.comparator, first.point, entry)
            entry = entry if shown else None
        lines += matrices.remarks(run.comparator, (shown or first).point, entry) if claim.matrix else []
        shown = shown or counterexample.shrink(first, table, failures.comparator, run)
    lines.append(counterexample.describe(shown, problem))
    if math.isfinite(sharpest := run.coverage.sharpest):
        lines.append(f"Resolution {sharpest:.1e}")
    distance = _agrees_within(run)
    if is_last or diagnosis.exact:
        report, diagnosis = _with_fix(report, diagnosis, run, options, failures, shown.point)
    diagnosis = diagnosis._replace(lines=diagnosis.lines + lines)
    report = _failed(report, f"{claim.hand_name} disagrees with {_compared(claim)} at {counts}", diagnosis, shown, run)
    return Examined(report, distance), diagnosis.exact


def _with_fix(
    report: Report, diagnosis: Diagnosis, run: CheckRun, options: Options, failures: Failures | None, shown: Point
) -> tuple[Report, Diagnosis]:
    """The edit also names a mistake that the values could not."""
    if not (options.author and run.problem.kind.order):
        return report, diagnosis

    def passes(claim: Claim) -> bool:
        at_fresh_points = Options(options.points, options.rtol, options.seed + 1, explain=False)
        return bool(examine(Problem(claim, run.problem.mode), at_fresh_points).report)

    try:
        found = find_fix(run, failures, shown, options.author, diagnosis.hint, passes)
    except NoSearch as why:
        return dataclasses.replace(report, unchecked=[f"whether one edit mends it: {why}."]), diagnosis
    if found is None:
        return report, diagnosis
    (fix, slip, factor), mistake, lines = found, diagnosis.mistake, diagnosis.lines
    place = display.place((fix.file, fix.line))
    is_vague = mistake.kind == "entries" and slip.kind in ("transpose", "swapped")
    if mistake.kind == "other" or is_vague:
        sentence = f"One term is off by a factor of {factor:.6g}." if factor and slip.kind == "term" else slip.sentence
        mistake, lines = Mistake(slip.kind, factor, mistake.path, place), [*lines[: 2 * is_vague], sentence]
    elif mistake.kind in ("term", "chain_factor"):
        mistake = mistake._replace(source=mistake.source or place)
    return dataclasses.replace(report, fix=fix), diagnosis._replace(mistake=mistake, lines=[*lines, *fix.lines])


def _failed(
    report: Report, headline: str, diagnosis: Diagnosis, shown: Compared | NotFinite | Misshapen, run: CheckRun
) -> Report:
    point, problem = shown.point, run.problem
    yours, true = counterexample.derivatives(shown, run)
    style = problem.arguments.styles(problem.mode.wide and not point.narrow)[0]
    args, _ = problem.hand.arguments_at(point.x, point.probe, style)
    args = [args[0], *args[2:]] if problem.claim.matrix and problem.kind.probed else args
    return dataclasses.replace(
        report,
        verdict="fail",
        headline=headline,
        details=tuple(diagnosis.lines),
        mistake=diagnosis.mistake,
        counterexample=tuple(args[:-1] if problem.claim.taps else args),
        yours=yours,
        true=true,
    )


def _agrees_within(run: CheckRun) -> float:
    sampler = run.sampler
    nearest = min(float(abs(result.point.x - sampler.example).max()) for result in run.failures)
    closest = (sampler.inside(sampler.near(CLOSEST), "near") for _ in range(2))
    return nearest if nearest and all(p and not run.comparator.compare_at(p).fails for p in closest) else 0.0
