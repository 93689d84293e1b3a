"""Finds the term of f's derivative that the hand derivative drops, negates or scales, or the slope that it forgets.

One gradient of a slope with respect to all multipliers gives what each edge of the jaxpr contributes to it. The fault
is the candidate whose contributions are proportional to the hand derivative's errors, over many points and directions.
"""

import collections
import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from derivjax.check.compare.tables import fit_factor
from derivjax.check.diagnose.failures import Failures
from derivjax.check.diagnose.hypothesis import Repair
from derivjax.check.diagnose.multipliers import EDGE, PAIR, REPEATED, TERM, Candidate, Key, Wiring
from derivjax.check.frontends.jax import trace
from derivjax.check.jaxpr import internals
from derivjax.check.jaxpr.interpreter import Program
from derivjax.check.jaxpr.replay import replay
from derivjax.check.problem.space import Point
from derivjax.check.references.autodiff import Autodiff

MOST_EQUATIONS = 1500
_SCREENED_EQUATIONS = 8000  # candidates that are tried outright, times the size of the program
_MOST_FORWARD_MULTIPLIERS = 200
_MOST_PAIRED_TERMS, _MOST_PAIRS = 300, 4
_LIKELY_COSINE = 0.7


class NotSearched(Exception):
    """f is beyond the budget, or JAX cannot differentiate its multipliers. Any message is for the user."""


class Fault(NamedTuple):
    candidate: Candidate
    amount: float  # a term's factor is 1 + amount
    error: float
    repair: Callable[[float], Repair]
    is_idle: Callable[[Point], bool]  # whether it makes no difference at a point


def _joined(group: list[Candidate], rank: int) -> Candidate:
    multipliers = {key: weight for candidate in group for key, weight in candidate.multipliers.items()}
    return Candidate(multipliers, tuple(dict.fromkeys(s.sources[0] for s in group)), rank, False, group[0].operation)


class EdgeSearch:
    def __init__(self, failures: Failures) -> None:
        reference, kind = failures.comparator.exact, failures.kind
        if not isinstance(reference, Autodiff) or kind.one_at_a_time or not failures.wrong:
            raise NotSearched
        self._failures, self._kind, self._point = failures, kind, failures.wrong[0].point
        if kind.order == 1:
            jaxpr = reference.jaxpr
        else:
            jaxpr = trace(lambda x: [reference.function(x)], self._point.x)
        if jaxpr is None:
            raise NotSearched
        self._size = sum(1 for _ in internals.equations(jaxpr))
        if self._size > MOST_EQUATIONS:
            raise NotSearched(f"With over {MOST_EQUATIONS:,} operations, the function was not searched term by term.")
        self._jaxpr, wiring = jaxpr, Wiring({})
        trace(lambda x: replay(jaxpr, [x], wiring), self._point.x)
        self._candidates = list(wiring.candidates.values())
        keys = dict.fromkeys(key for candidate in self._candidates for key in candidate.multipliers)
        if not keys:
            raise NotSearched
        self._keys = {key: number for number, key in enumerate(keys)}
        self._gather_rows()
        self._program = self._slope_program()

    def _multiplied(self, multipliers: Mapping[Key, Any]) -> Callable[[Any], Any]:
        return lambda x: replay(self._jaxpr, [x], Wiring(multipliers))[0]

    def _slope_program(self) -> Program:
        """(x, u, v, *multipliers) -> u J v, and its derivative by each multiplier."""

        def slope(amounts: list[Any], x: Any, u: Any, v: Any) -> Any:
            return u @ jax.jvp(self._multiplied(dict(zip(self._keys, amounts))), (x,), (v,))[1]

        def backward(x: Any, u: Any, v: Any, *amounts: Any) -> Any:
            return jax.value_and_grad(slope)(list(amounts), x, u, v)

        def forward(x: Any, u: Any, v: Any, *amounts: Any) -> Any:  # through a while loop; each multiplier has its cost
            slopes, value = jax.jacfwd(lambda d: (slope(list(d), x, u, v),) * 2, has_aux=True)(jnp.stack(amounts))
            return value, list(slopes)

        if len(self._keys) <= _MOST_FORWARD_MULTIPLIERS:
            ways = [backward, forward]
        else:
            ways = [backward]
        for way in ways:
            with contextlib.suppress(Exception):  # JAX may stage what it cannot run, such as a custom_vjp's tangent
                program = Program(trace(way, *self._rows[0], *np.zeros(len(self._keys))))
                program(*self._rows[0], *np.zeros(len(self._keys)))
                return program
        raise NotSearched

    def _gather_rows(self) -> None:
        """Pairs of point and direction, with the hand derivative's error along each."""
        sampler = self._failures.sampler
        self._rows, errors, tolerances = [], [], []
        count = 6 if sampler.problem.is_large else 20
        for table in itertools.islice(itertools.cycle(self._failures.wrong[:10]), count):
            known = np.isfinite(table.truth + table.tolerance)
            tolerance, gap = np.where(known, table.tolerance, 0), np.where(known, table.claim - table.truth, 0)
            u, v = sampler.rng.normal(size=len(gap)), sampler.rng.normal(size=gap.shape[1])
            widest = tolerance.max(0)
            usual = np.median(widest[widest > 0]) if widest.any() else 1
            v *= known.all(0) / (1 + widest / usual)  # so that a noisy column does not hide the others
            if self._kind.columns:
                v = sampler.space.along(v)
            self._rows.append((table.point.x, *self._kind.sides(table.point, u, v)))
            errors.append(u @ gap @ v)
            tolerances.append(np.sqrt(u**2 @ tolerance**2 @ v**2) + 1e-9 * abs(errors[-1]))
        self._errors, self._tolerances = np.array(errors), np.array(tolerances)
        self._sizes = abs(self._errors) + 10 * self._tolerances + 1e-300

    def _evaluate(self, amounts: np.ndarray, rows: slice = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        table = np.array([self._program(*row, *amounts) for row in self._rows[rows]], float)
        return table[:, 0], table[:, 1:]

    def _vector(self, candidate: Candidate) -> np.ndarray:
        vector = np.zeros(len(self._keys))
        vector[[self._keys[key] for key in candidate.multipliers]] = list(candidate.multipliers.values())
        return vector

    def _groups(self, contributions: np.ndarray) -> list[Candidate]:
        """The same slip in several places: on a line that runs often, in each use of an operation, or in two terms."""
        alike = collections.defaultdict(list)
        for candidate in self._candidates:
            alike[candidate.likeness].append(candidate)
            if candidate.operation:
                alike[candidate.operation, candidate.likeness[-1]].append(candidate)
        repeated = [_joined(group, REPEATED) for group in alike.values() if len(group) > 1]
        return repeated + self._likeliest_pairs(contributions)

    def _likeliest_pairs(self, contributions: np.ndarray) -> list[Candidate]:
        """The pairs of terms whose summed effect has the largest cosine with the errors."""
        terms = [one for one in self._candidates if one.operation is None and one.rank <= EDGE][:_MOST_PAIRED_TERMS]
        if len(terms) < 2:
            return []
        effects = np.array([contributions @ self._vector(term) / self._sizes for term in terms])
        gram, along = effects @ effects.T, effects @ (self._errors / self._sizes)
        cosines = abs(along + along[:, None]) / np.sqrt(np.diag(gram) + np.diag(gram)[:, None] + 2 * gram)
        best = np.argsort(-np.triu(np.nan_to_num(cosines, posinf=0), 1), axis=None)[:_MOST_PAIRS]
        return [_joined([terms[i] for i in divmod(int(flat), len(terms))], PAIR) for flat in best]

    def faults(self) -> Iterator[Fault]:
        """The candidates that explain every error seen, the most natural first."""
        base, contributions = self._evaluate(np.zeros(len(self._keys)))
        usable = np.isfinite(base) & (np.isfinite(contributions).mean(1) > 0.5)
        tolerances = np.where(usable, self._tolerances, np.inf)
        contributions = np.where(usable[:, None], np.nan_to_num(contributions, posinf=0, neginf=0), 0)
        candidates = self._candidates + self._groups(contributions)
        effects = np.array([contributions @ self._vector(candidate) for candidate in candidates])
        for number in self._shortlist(candidates, effects, usable, base):
            candidate, effect = candidates[number], effects[number]
            if not candidate.linear:
                solved = self._solve(candidate, base)
            elif not candidate.operation:
                solved = fit_factor(effect, self._errors, tolerances)
            elif (abs(effect - self._errors) <= 4 * tolerances).all():
                solved = (1.0, 0.0)
            else:
                solved = None
            if solved:
                yield self._fault(candidate, *solved)

    def _shortlist(
        self, candidates: list[Candidate], effects: np.ndarray, usable: np.ndarray, base: np.ndarray
    ) -> list[int]:
        """The numbers of the candidates that are worth solving for, the most natural first."""
        scaled, target = effects / self._sizes, np.where(usable, self._errors / self._sizes, 0)
        cosines = np.nan_to_num(abs(scaled @ target) / np.linalg.norm(scaled, axis=1) / np.linalg.norm(target))
        chosen = [i for i, candidate in enumerate(candidates) if candidate.linear and cosines[i] > _LIKELY_COSINE]
        # Where b has no effect, as with a penalty of 0, the term a + b is only the term a under a misleading name.
        terms = [i for i in chosen if candidates[i].rank == TERM]
        aliases = {j for i, j in itertools.combinations(terms, 2) if np.array_equal(effects[i], effects[j])}
        chosen = [i for i in reversed(chosen) if i not in aliases]
        # Multipliers in series, as in a loop, act nonlinearly, so the cosine is only a hint. The likeliest of those are
        # solved for in full, and so is any other that explains one row when it is dropped outright.
        nonlinear = [i for i in np.argsort(-cosines) if not candidates[i].linear]
        if self._failures.record.problem.is_large:
            chosen += nonlinear[:4]
        else:
            row, screened = int(np.argmax(abs(target))), nonlinear[10:][: _SCREENED_EQUATIONS // self._size]
            chosen += nonlinear[:10] + [i for i in screened if self._explains_if_dropped(candidates[i], row, base)]
        return sorted(chosen, key=lambda i: candidates[i].rank)

    def _explains_if_dropped(self, candidate: Candidate, row: int, base: np.ndarray) -> bool:
        amount = 1 if candidate.operation else -1
        values, _ = self._evaluate(amount * self._vector(candidate), slice(row, row + 1))
        return abs(self._errors[row] - values[0] + base[row]) <= 4 * (self._tolerances[row] + 1e-7 * self._sizes[row])

    def _solve(self, candidate: Candidate, base: np.ndarray) -> tuple[float, float] | None:
        """The amount, by Gauss-Newton on a few rows, from the starts that people's mistakes make likely."""
        vector, few = self._vector(candidate), slice(0, 3)
        sizes, precision = self._sizes[few], self._tolerances[few] / self._sizes[few] + 1e-7
        starts, steps = (0.0, -1.0, -2.0), 6
        if candidate.operation:  # a slope is missing altogether, or not at all
            starts, steps = (1.0,), 1
        for amount in starts:
            for _ in range(steps):
                values, slopes = self._evaluate(amount * vector, few)
                misses, slope = (self._errors[few] - values + base[few]) / sizes, np.nan_to_num(slopes) @ vector / sizes
                if (abs(misses) <= 4 * max(1, abs(amount)) * precision).all():
                    return amount, float(4 * precision.max() / abs(slope).max())
                step = float(slope @ misses / (slope @ slope))
                if not abs(step) > 0.5 * np.linalg.norm(misses) / np.linalg.norm(slope):  # no amount will do
                    break
                amount += step
        return None

    def _fault(self, candidate: Candidate, amount: float, error: float) -> Fault:
        def derivative(x: Any, probe: Any, d: Any) -> Any:
            multipliers = {key: weight * d for key, weight in candidate.multipliers.items()}
            return self._kind.autodiff(self._multiplied(multipliers))(x, probe)

        jaxpr = trace(derivative, self._point.x, self._point.probe, np.zeros(()))
        if jaxpr is None:
            raise NotSearched
        program, kind = Program(jaxpr), self._kind

        def change(point: Point, d: float) -> np.ndarray:
            turned, plain = (program(point.x, point.probe, np.array(d))[0] for d in (d, 0.0))
            difference = (turned - plain).reshape(kind.shape)
            if point.ordinary or not point.generic:  # far out, an overflow in autodiff says nothing about the repair
                difference = np.nan_to_num(difference)
            return kind.project(difference)

        repair = lambda d: lambda point, claim: claim - change(point, d)
        return Fault(candidate, amount, error, repair, lambda point: not change(point, amount).any())
