"""Names the mistake. Each guess is a repair, which is stated only once it holds at fresh points."""

import itertools
import re
from collections.abc import Callable, Iterator

import numpy as np

from derivjax.check import display
from derivjax.check.compare.results import NotFinite
from derivjax.check.compare.tables import fit_factor
from derivjax.check.diagnose.edges import EdgeSearch, Fault, NotSearched
from derivjax.check.diagnose.factors import Factor, Factors
from derivjax.check.diagnose.failures import Failures, Repair, measure_the_rest
from derivjax.check.diagnose.hypothesis import Diagnosis, Hint
from derivjax.check.diagnose.patterns import region, wrong_entries
from derivjax.check.diagnose.wording import entry_name
from derivjax.check.problem.kinds import Part
from derivjax.check.problem.problem import Problem
from derivjax.check.problem.space import Point
from derivjax.check.report import Mistake


def _agree(change: str, count: int) -> str:
    return f"{change}, the two agree at {count} fresh points."


def swapped(a: Part, b: Part, noun: str, count: int) -> Diagnosis:
    lines = [f"The {noun}s for {a.name} and {b.name} are in each other's place.", _agree("Swapped back", count)]
    return Diagnosis(Mistake("swapped", None, a.path), lines, True)


def _in_parts(changes: dict[int, Callable[[np.ndarray], np.ndarray]], parts: list[Part]) -> Repair:
    def repair(_: Point, claim: np.ndarray) -> np.ndarray:
        claim = claim.copy()
        for i, change in changes.items():
            block = claim[parts[i].block]
            block[...] = change(block.reshape(parts[i].shape)).reshape(block.shape)
        return claim

    return repair


class Diagnostician:
    def __init__(self, failures: Failures) -> None:
        self._failures, self._claim, self._kind = failures, failures.record.problem.claim, failures.kind
        self._factors = Factors.of(self._claim)
        self._parts = self._kind.parts
        self._limits: list[str] = []
        if self._claim.taps:
            self._focus_on_first_wrong_tap()
        mask = failures.mask
        self._wrong = [i for i, part in enumerate(self._parts) if mask[part.block].any()]
        self._path = self._parts[self._wrong[0]].path if self._wrong else ""

    def _focus_on_first_wrong_tap(self) -> None:
        mask = self._failures.mask
        wrong = {part.path for part in self._parts if mask[part.block].any()}
        if first := next((tap for tap in self._claim.taps if tap in wrong), None):
            kept = np.zeros(mask.shape, bool)
            for part in self._parts:
                kept[part.block] = part.path == first
            self._failures.focus(kept)

    def diagnose(self) -> Diagnosis:
        guesses = (
            self._whole,
            self._transposed,
            self._one_part,
            self._swapped,
            self._cotangent,
            self._by_multipliers,
            self._each_part,
            self._reparametrised,
            self._extra_term,
        )
        for guess in (*guesses, self._region, self._entries) if self._failures.results else ():
            if found := guess():
                return found
        return Diagnosis(Mistake("other", None, self._path), ["No simple repair makes the two agree.", *self._limits])

    def _factor_of(self, parts: list[Part]) -> Iterator[Factor]:
        """The constant that hand / true may be throughout these parts: first as explained, then as measured."""
        if self._failures.wrong:
            pick = lambda a: np.concatenate([a[(slice(None), *part.block)].ravel() for part in parts])
            claim, truth, tolerance = map(pick, self._failures.stacked())
            found = fit_factor(truth, claim, tolerance)
        elif (seen := self._failures.results[0].dispute) and seen.reading.source == "differences":
            found = fit_factor(seen.reading.estimate.value, seen.claimed, seen.tolerance)
        else:
            found = None
        if found:
            yield from dict.fromkeys((self._factors.explain(*found), Factor(found[0])))

    def _scaled(self, chosen: list[int], what: str, path: str) -> Diagnosis | None:
        for factor in self._factor_of([self._parts[i] for i in chosen]) if self._failures.is_widespread else ():
            if not factor.value:
                return None
            if count := self._failures.holds(_in_parts(dict.fromkeys(chosen, lambda a: a / factor.value), self._parts)):  # noqa: B023
                if factor.value == -1:
                    lines = [f"{what} has the wrong sign.", _agree("Negated", count)]
                else:
                    lines = [
                        f"{what} is off by a factor of {factor}.",
                        _agree(f"Multiplied by {factor.inverse}", count),
                    ]
                return Diagnosis(Mistake("sign" if factor.value == -1 else "scale", factor.value, path), lines, True)
        return None

    def _whole(self) -> Diagnosis | None:
        live = [i for i, part in enumerate(self._parts) if not self._failures.ignored[part.block].all()]
        paths = {self._parts[i].path for i in live}
        if found := self._scaled(live, f"The whole {self._kind.noun}", paths.pop() if len(paths) == 1 else ""):
            return found
        imaginary = [i for i in live if self._parts[i].imaginary]
        if imaginary and (count := self._failures.holds(_in_parts(dict.fromkeys(imaginary, np.negative), self._parts))):
            lines = [
                "It is the complex conjugate of the true one. As in jax.grad, the gradient for z = x + iy is "
                "df/dx - i df/dy; for tensors it is PyTorch's and most textbooks', df/dx + i df/dy.",
                _agree("Conjugated", count),
            ]
            return Diagnosis(Mistake("sign", None, self._path), lines, True)
        return None

    def _transposed(self) -> Diagnosis | None:
        def turned(part: Part) -> Callable[[np.ndarray], np.ndarray] | None:
            rows, columns = part.row.leaf.shape, part.column.leaf.shape
            if rows and rows == columns:
                return lambda a: a.reshape(np.prod(rows), -1).T
            return (lambda a: a.mT) if len(part.shape) > 1 and part.shape[-1] == part.shape[-2] > 1 else None

        wrong = self._wrong or range(len(self._parts))
        changes = {i: change for i in wrong if (change := turned(self._parts[i]))}
        if len(changes) == len(wrong) and (count := self._failures.holds(_in_parts(changes, self._parts))):
            return Diagnosis(
                Mistake("transpose", None, self._path),
                [f"{self._subject()} is transposed.", _agree("Transposed back", count)],
                True,
            )
        return None

    def _subject(self, part: int | None = None) -> str:
        if len(self._parts) == 1 or not self._wrong:
            return f"The {self._kind.noun}"
        return f"The {self._kind.noun} for {self._parts[self._wrong[0] if part is None else part].name}"

    def _one_part(self) -> Diagnosis | None:
        if len({self._parts[i].path for i in self._wrong}) != 1 or len(self._wrong) == len(self._parts):
            return None
        return self._scaled(self._wrong, self._subject(), self._path)

    def _swapped(self) -> Diagnosis | None:
        for a, b in itertools.combinations([self._parts[i] for i in self._wrong[:4]], 2):

            def swap(_: Point, claim: np.ndarray, a: Part = a, b: Part = b) -> np.ndarray:
                swapped = claim.copy()
                swapped[a.block], swapped[b.block] = claim[b.block], claim[a.block]
                return swapped

            if (a.row.leaf.shape, a.shape) == (b.row.leaf.shape, b.shape) and (count := self._failures.holds(swap)):
                return swapped(a, b, self._kind.noun, count)
        return None

    def _cotangent(self) -> Diagnosis | None:
        """A product is linear in its vector. That needs no reference: it is seen by calling with 0, v and 2 v."""
        failures, name = self._failures, self._claim.probe_name
        if not (self._kind.probed and failures.wrong and failures.is_widespread):
            return None
        name, mask, seen = name if name == "v" else f"the {name}", failures.mask, set()
        for point, claim, _, _ in failures.wrong[:3]:
            zero, twice = (failures.comparator.claim(point._replace(probe=c * point.probe))[mask] for c in (0, 2))
            once = claim[mask]
            is_same = lambda a, b, once=once: np.allclose(a, b, rtol=1e-6, atol=1e-9 * abs(once).max()) and once.any()
            if is_same(twice, once) and is_same(zero, once):
                seen.add(f"ignores {name}: it is the same for any.")
            elif is_same(twice, 4 * once):
                seen.add(f"uses {name} twice: with that doubled, it is four times as large.")
            elif is_same(twice + zero, 2 * once) and not is_same(zero, 0):
                seen.add(f"has a term that ignores {name}: with that at zero, it is not zero.")
            else:
                return None
        lines = [f"{self._subject()} {text}" for text in seen]
        return Diagnosis(Mistake("cotangent", None, self._path), lines) if len(seen) == 1 else None

    def _reparametrised(self) -> Diagnosis | None:
        """A derivative by a scale where the argument is its logarithm, or the reverse."""
        if not (self._kind.columns and self._kind.order == 1 and self._failures.wrong):
            return None
        parts, columns = [self._parts[i] for i in self._wrong], np.zeros(self._kind.shape[1], bool)
        name = parts[0].column.leaf.name if len({part.column.number for part in parts}) == 1 else "x"
        for part in parts:
            columns[part.column.span] = True
        ways = (
            (np.exp, f"exp({name})", f"Multiplied by exp({name})"),
            (np.reciprocal, f"log({name})", f"Divided by {name}"),
        )
        for (slope, by, change), chosen in itertools.product(ways, (columns, self._failures.mask.any(0))):
            repair = lambda point, claim, s=slope, c=chosen: claim * np.where(c, s(point.x), 1)
            if count := self._failures.holds(repair, generic=True):
                where = "" if chosen is columns else ", where it is wrong,"
                lines = [f"{self._subject()}{where} is the one by {by}, and not by {name}.", _agree(change, count)]
                return Diagnosis(Mistake("chain_factor", None, self._path), lines, True)
        return None

    def _each_part(self) -> Diagnosis | None:
        factors = {i: next(self._factor_of([self._parts[i]]), None) for i in self._wrong}
        if len(factors) < 2 or not all(factor and factor.value for factor in factors.values()):
            return None
        values = {i: factor.value for i, factor in factors.items() if factor}
        if not (
            count := self._failures.holds(_in_parts({i: lambda a, c=c: a / c for i, c in values.items()}, self._parts))
        ):
            return None
        lines = [f"{self._subject(i)} is off by a factor of {factor}." for i, factor in list(factors.items())[:6]]
        first = values[self._wrong[0]]
        mistake = Mistake("sign" if first == -1 else "scale", first, self._path)
        return Diagnosis(mistake, [*lines, _agree("With each of those divided out", count)], True)

    def _by_multipliers(self) -> Diagnosis | None:
        try:
            for fault, _ in zip(EdgeSearch(self._failures).faults(), range(4)):
                if found := self._blame(fault):
                    return found
        except NotSearched as limit:
            self._limits += limit.args
        return None

    def _blame(self, fault: Fault) -> Diagnosis | None:
        candidate = fault.candidate
        raw = Factor(1 + fault.amount)
        for factor in dict.fromkeys(
            (raw,) if candidate.operation else (self._factors.explain(raw.value, fault.error), raw)
        ):
            if count := self._failures.holds(fault.repair(factor.value - 1), generic=True):
                break
        else:
            return None
        many = len(candidate.multipliers) > 1
        one, that = ("Some terms are", "those terms") if many else ("One term is", "that term")
        if candidate.operation:
            found, change = (
                f"The chain rule's factor for {candidate.operation} is missing, as if its slope were 1:",
                "that factor put in",
            )
        elif factor.value == 0:
            found, change = f"{one} missing, the derivative through:", f"{that} added"
        elif factor.value == -1:
            found, change = f"{one} of the wrong sign:", f"{that} negated"
        else:
            found, change = f"{one} off by a factor of {factor}:", f"{that} multiplied by {factor.inverse}"
        quoted = [line for source in candidate.sources[:3] for line in display.quote(source)]
        lines = [found if quoted else found.removesuffix(", the derivative through:").removesuffix(":") + ".", *quoted]
        lines.append(_agree(f"With {change}", count))
        hint = Hint(candidate.operation, frozenset(re.findall(r"\w+", " ".join(quoted))))
        kind, value = ("chain_factor", None) if candidate.operation else ("term", factor.value)
        # A slip in a branch that the example's surroundings never take is, to its author, a forgotten region.
        near = [result for result in self._failures.record.results if result.point.kind == "near"]
        if near and 2 * sum(not result.fails and fault.idle(result.point) for result in near) > len(near):
            kind, lines = (
                "region",
                [region(self._failures) or "It is right near the example, but not everywhere.", *lines],
            )
        return Diagnosis(Mistake(kind, value, self._path, display.place(candidate.sources[0])), lines, True, hint)

    def _extra_term(self) -> Diagnosis | None:
        """Without a jaxpr to search, the commonest terms can still be recognised: those of a penalty."""
        if not self._failures.wrong or self._kind.rows or self._kind.probed or self._kind.order != 1:
            return None
        claim, truth, tolerance = self._failures.stacked()
        covered = np.zeros(self._kind.shape, bool)
        for i in self._wrong:
            covered[self._parts[i].block] = True
        measured = np.isfinite(truth + tolerance).any(0) & covered
        covered &= ~measured | self._failures.mask  # such as a bias that is not penalised
        if self._failures.mask.sum() <= max(measured.sum() / 2, self._kind.shape[1] > 1):
            return None
        name = self._parts[self._wrong[0]].name if len(self._wrong) == 1 else "x"
        for shape, text in ((lambda x: x, f" * {name}"), (np.sign, f" * sign({name})"), (np.ones_like, "")):
            term = lambda x, shape=shape: self._kind.project(shape(x) * covered)
            found = fit_factor(
                np.array([term(table.point.x) for table in self._failures.wrong]), claim - truth, tolerance
            )
            if found and (
                count := self._failures.holds(lambda p, a, c=found[0], term=term: a - c * term(p.x), generic=True)
            ):
                amount = f"{-found[0]:.6g}{text}"
                lines = [
                    f"A term is missing or has the wrong size: true - yours = {amount}.",
                    _agree("With that added", count),
                ]
                return Diagnosis(Mistake("term", None, self._path), lines, True)
        return None

    def _region(self) -> Diagnosis | None:
        text = region(self._failures)
        return Diagnosis(Mistake("region", None, self._path), [text]) if text else None

    def _entries(self) -> Diagnosis | None:
        failures = self._failures
        if not failures.wrong:
            return None
        if not failures.ignored.any():
            measure_the_rest(failures.wrong[0], failures.record)  # so that the pattern is whole
        claim, truth, tolerance = failures.stacked()
        if not (abs(claim) > tolerance).any():
            return Diagnosis(
                Mistake("scale", 0.0, self._path), [f"The {self._kind.noun} given is zero, and the true one is not."]
            )
        is_clear = max(table.excess.max() for table in failures.wrong) > 3  # or the others may be as wrong, unseen
        for mask, text in wrong_entries(failures) if is_clear else ():
            if count := failures.holds(ignored=mask):
                found = fit_factor(truth[:, mask], claim[:, mask], tolerance[:, mask])
                repeated = np.isfinite(truth[:, mask]).sum() > 1
                factor = self._factors.explain(*found) if found and repeated else None
                size = "" if factor is None else f", by a factor of {factor}" if factor.value else ", given as 0"
                lines = [f"Wrong in {text}{size}.", f"The other entries agree at {count} fresh points."]
                return Diagnosis(Mistake("entries", factor and factor.value, self._path), lines)
        return None


def nonfinite(result: NotFinite, problem: Problem) -> Diagnosis:
    kind, claim = problem.kind, problem.claim
    bad = ~np.isfinite(result.claim)
    paths = [part.path for part in kind.parts if bad[part.block].any()]
    path = next((tap for tap in claim.taps if tap in paths), paths[0])
    where = "at the example" if result.point.kind == "example" else "at an ordinary point"
    if result.raised:
        text = f"{claim.hand_name} raises {where}: {display.exception(result.raised)}"
        return Diagnosis(Mistake("other", None, path), [text])
    first = tuple(np.argwhere(bad)[0])
    text = f"It is {result.claim[first]} {where}, in {entry_name(kind, *first)}, though {claim.f_name} is finite there."
    return Diagnosis(Mistake("nonfinite", None, path), [text])
