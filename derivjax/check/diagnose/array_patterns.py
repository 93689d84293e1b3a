"""Hypotheses that need only the claimed and the true arrays: a factor, a transpose, a swap, a missing penalty."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from derivjax.check.compare.tables import PENALTY_SLOPES, Table, fit_factor
from derivjax.check.diagnose.factors import Factor
from derivjax.check.diagnose.failures import Failures
from derivjax.check.diagnose.hypothesis import Hypothesis, Repair
from derivjax.check.problem.kinds import Part
from derivjax.check.problem.space import Point
from derivjax.check.report import Mistake

Change = Callable[[np.ndarray], np.ndarray]

_MOST_SWAPPED, _MOST_LISTED = 4, 6  # arrays


def _changing(changes: Sequence[tuple[Part, Change]]) -> Repair:
    def repair(_: Point, claim: np.ndarray) -> np.ndarray:
        claim = claim.copy()
        for part, change in changes:
            block = claim[part.block]
            block[...] = change(block.reshape(part.shape)).reshape(block.shape)
        return claim

    return repair


def _dividing(factors: Sequence[tuple[Part, Factor]]) -> Repair:
    return _changing([(part, functools.partial(np.multiply, 1 / factor.value)) for part, factor in factors])


def _subject(failures: Failures, part: Part | None = None) -> str:
    """How a sentence names this part, or else the first wrong one."""
    noun = failures.kind.noun
    if len(failures.kind.parts) == 1 or not failures.wrong_parts:
        return f"The {noun}"
    return f"The {noun} for {(part or failures.wrong_parts[0]).name}"


def _fit_factors(failures: Failures, parts: Sequence[Part]) -> list[Factor]:
    """The constant that hand / true may be throughout these parts: first as it is explained, then as measured."""
    if not failures.is_widespread:
        return []
    if failures.wrong:
        claim, truth, tolerance = (
            np.concatenate([array[:, *part.block].ravel() for part in parts]) for array in failures.stacked()
        )
    else:
        dispute = failures.results[0].dispute
        if not (dispute and dispute.reading.source == "differences"):
            return []
        if not (dispute.reading.has_random_signs or list(parts) == failures.wrong_parts):  # it is about one array
            return []
        claim, truth, tolerance = dispute.claimed, dispute.reading.estimate.value, dispute.tolerance
    fitted = fit_factor(truth, claim, tolerance)
    if fitted is None:
        return []
    factors = failures.factors.explained_and_measured(*fitted)
    return factors if factors[0].value else []


def _scale_mistake(factor: Factor, path: str) -> Mistake:
    return Mistake("sign" if factor.value == -1 else "scale", factor.value, path)


def _scaled(failures: Failures, parts: Sequence[Part], subject: str, path: str) -> Iterator[Hypothesis]:
    for factor in _fit_factors(failures, parts):
        if factor.value == -1:
            finding, change = f"{subject} has the wrong sign.", "Negated"
        else:
            finding, change = f"{subject} is off by a factor of {factor}.", f"Multiplied by {factor.inverse}"
        yield Hypothesis(_scale_mistake(factor, path), [finding], _dividing([(part, factor) for part in parts]), change)


def whole_is_scaled(failures: Failures) -> Iterator[Hypothesis]:
    paths = {part.path for part in failures.judged_parts}
    path = paths.pop() if len(paths) == 1 else ""
    yield from _scaled(failures, failures.judged_parts, f"The whole {failures.kind.noun}", path)


def one_array_is_scaled(failures: Failures) -> Iterator[Hypothesis]:
    wrong = failures.wrong_parts
    if len({part.path for part in wrong}) == 1 and len(wrong) < len(failures.kind.parts):
        yield from _scaled(failures, wrong, _subject(failures), failures.path)


def each_array_is_scaled(failures: Failures) -> Iterator[Hypothesis]:
    fits = [_fit_factors(failures, [part]) for part in failures.wrong_parts]
    if len(fits) < 2 or not all(fits):
        return
    factors = [(part, fit[0]) for part, fit in zip(failures.wrong_parts, fits)]
    lines = [f"{_subject(failures, part)} is off by a factor of {factor}." for part, factor in factors[:_MOST_LISTED]]
    mistake = _scale_mistake(fits[0][0], failures.path)
    yield Hypothesis(mistake, lines, _dividing(factors), "With each of those divided out")


def conjugated(failures: Failures) -> Iterator[Hypothesis]:
    changes = [(part, np.negative) for part in failures.judged_parts if part.imaginary]
    if changes:
        finding = (
            "It is the complex conjugate of the true one. As in jax.grad, the gradient for z = x + iy is "
            "df/dx - i df/dy; for tensors it is PyTorch's and most textbooks', df/dx + i df/dy."
        )
        yield Hypothesis(Mistake("sign", None, failures.path), [finding], _changing(changes), "Conjugated")


def _transposition(part: Part) -> Change | None:
    """None if the part is not square."""
    rows, columns = part.row.leaf.shape, part.column.leaf.shape
    if rows and rows == columns:
        return lambda block: block.reshape(np.prod(rows), -1).T
    if len(part.shape) > 1 and part.shape[-1] == part.shape[-2] > 1:
        return lambda block: block.mT
    return None


def transposed(failures: Failures) -> Iterator[Hypothesis]:
    changes = []
    for part in failures.wrong_parts or failures.kind.parts:
        change = _transposition(part)
        if change is None:
            return
        changes.append((part, change))
    finding = f"{_subject(failures)} is transposed."
    yield Hypothesis(Mistake("transpose", None, failures.path), [finding], _changing(changes), "Transposed back")


def swap_of(first: Part, second: Part, noun: str) -> Hypothesis:
    def repair(_: Point, claim: np.ndarray) -> np.ndarray:
        repaired = claim.copy()
        repaired[first.block], repaired[second.block] = claim[second.block], claim[first.block]
        return repaired

    finding = f"The {noun}s for {first.name} and {second.name} are in each other's place."
    return Hypothesis(Mistake("swapped", None, first.path), [finding], repair, "Swapped back")


def swapped(failures: Failures) -> Iterator[Hypothesis]:
    for first, second in itertools.combinations(failures.wrong_parts[:_MOST_SWAPPED], 2):
        if first.shape == second.shape and first.row.leaf.shape == second.row.leaf.shape:
            yield swap_of(first, second, failures.kind.noun)


def misused_cotangent(failures: Failures) -> Iterator[Hypothesis]:
    """A product must be linear in its vector v. That needs no reference: it is seen by calling with 0, v and 2 v."""
    if not (failures.kind.probed and failures.wrong and failures.is_widespread):
        return
    findings = {_nonlinearity(failures, table) for table in failures.wrong[:3]}
    finding = findings.pop()
    if finding and not findings:
        yield Hypothesis(Mistake("cotangent", None, failures.path), [f"{_subject(failures)} {finding}"])


def _nonlinearity(failures: Failures, table: Table) -> str | None:
    point, mask, name = table.point, failures.mask, failures.record.problem.claim.probe_name
    if name != "v":
        name = f"the {name}"
    once = table.claim[mask]
    if not once.any():
        return None
    zero, twice = (failures.comparator.claim(point._replace(probe=times * point.probe))[mask] for times in (0, 2))
    is_same = functools.partial(np.allclose, rtol=1e-6, atol=1e-9 * abs(once).max())
    if is_same(twice, once) and is_same(zero, once):
        return f"ignores {name}: it is the same for any."
    if is_same(twice, 4 * once):
        return f"uses {name} twice: with that doubled, it is four times as large."
    if is_same(twice + zero, 2 * once) and not is_same(zero, 0):
        return f"has a term that ignores {name}: with that at zero, it is not zero."
    return None


def _times_slope(slope: Change, columns: np.ndarray) -> Repair:
    return lambda point, claim: claim * np.where(columns, slope(point.x), 1)


def reparametrised(failures: Failures) -> Iterator[Hypothesis]:
    """A derivative by a scale where the argument is its logarithm, or the reverse."""
    kind, parts = failures.kind, failures.wrong_parts
    if not (kind.columns and kind.order == 1 and failures.wrong):
        return
    if len({part.column.number for part in parts}) == 1:
        name = parts[0].column.leaf.name
    else:
        name = "x"
    in_wrong_arrays = np.zeros(kind.shape[1], bool)
    for part in parts:
        in_wrong_arrays[part.column.span] = True
    for slope, variable, change in (
        (np.exp, f"exp({name})", f"Multiplied by exp({name})"),
        (np.reciprocal, f"log({name})", f"Divided by {name}"),
    ):
        for columns, where in ((in_wrong_arrays, ""), (np.asarray(failures.mask.any(0)), ", where it is wrong,")):
            finding = f"{_subject(failures)}{where} is the one by {variable}, and not by {name}."
            mistake = Mistake("chain_factor", None, failures.path)
            yield Hypothesis(mistake, [finding], _times_slope(slope, columns), change, is_for_smooth_points=True)


def _minus(multiple: float, term: Change) -> Repair:
    return lambda point, claim: claim - multiple * term(point.x)


def missing_penalty(failures: Failures) -> Iterator[Hypothesis]:
    """Without a jaxpr to search, the commonest terms can still be recognised: c x, c sign(x) and c."""
    kind, parts = failures.kind, failures.wrong_parts
    if not (failures.wrong and kind.is_gradient):
        return
    claim, truth, tolerance = failures.stacked()
    in_wrong_arrays = failures.entries_of(parts)
    measured = np.isfinite(truth + tolerance).any(0) & in_wrong_arrays
    penalised = in_wrong_arrays & (failures.mask | ~measured)  # a bias may not be
    wrong_count = failures.mask.sum()
    if wrong_count <= measured.sum() / 2 or (wrong_count == 1 and kind.shape[1] > 1):
        return
    name = parts[0].name if len(parts) == 1 else "x"
    for slope, formula in PENALTY_SLOPES:
        term = lambda x, slope=slope: kind.project(slope(x) * penalised)
        fitted = fit_factor(np.array([term(table.point.x) for table in failures.wrong]), claim - truth, tolerance)
        if fitted:
            finding = f"A term is missing or has the wrong size: true - yours = {-fitted[0]:.6g}{formula.format(name)}."
            mistake, repair = Mistake("term", None, failures.path), _minus(fitted[0], term)
            yield Hypothesis(mistake, [finding], repair, "With that added", is_for_smooth_points=True)
