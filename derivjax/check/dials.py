"""Finds the term of f's derivative that the hand derivative drops, negates or scales, or the slope that it forgets.

One gradient of a slope with respect to all dials gives what each edge of the jaxpr contributes to it. The culprit is
the suspect whose contributions are proportional to the hand derivative's errors, over many points and directions.
"""

import collections
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from derivjax.check import internals
from derivjax.check.evidence import Evidence, fit
from derivjax.check.functions import trace
from derivjax.check.interpreter import Program
from derivjax.check.judge import Repair
from derivjax.check.replay import replay
from derivjax.check.space import Point
from derivjax.check.wiring import EDGE, PAIR, REPEATED, TERM, Board, Key, Suspect

MOST_EQUATIONS = 1500
_SCREENED_EQUATIONS = 8000  # suspects that are tried outright, times the size of the program


class NoDials(Exception):
    """f is beyond the budget, or JAX cannot differentiate its dials. Any message is for the user."""


class Culprit(NamedTuple):
    suspect: Suspect
    amount: float  # a term's factor is 1 + amount
    error: float
    repair: Callable[[float], Repair]
    idle: Callable[[Point], bool]  # whether it makes no difference at a point


def _joined(group: list[Suspect], rank: int) -> Suspect:
    dials = {key: weight for suspect in group for key, weight in suspect.dials.items()}
    return Suspect(dials, tuple(dict.fromkeys(s.sources[0] for s in group)), rank, False, group[0].operation)


class Dials:
    def __init__(self, evidence: Evidence) -> None:
        reference, form = evidence.judge.reference, evidence.form
        if reference is None or not form.order or form.one_at_a_time or not evidence.wrong:
            raise NoDials
        self._evidence, self._form, self._point = evidence, form, evidence.wrong[0].point
        jaxpr = reference.jaxpr if form.order == 1 else trace(lambda x: [reference.function(x)], self._point.x)
        if jaxpr is None:
            raise NoDials
        self._size = sum(1 for _ in internals.equations(jaxpr))
        if self._size > MOST_EQUATIONS:
            raise NoDials(f"With over {MOST_EQUATIONS:,} operations, the function was not searched term by term.")
        self._jaxpr, board = jaxpr, Board({})
        trace(lambda x: replay(jaxpr, [x], board), self._point.x)
        self._suspects = list(board.suspects.values())
        self._keys = {key: i for i, key in enumerate(dict.fromkeys(key for s in self._suspects for key in s.dials))}
        self._gather_rows()
        self._program = self._slope_program()

    def _dialled(self, dials: Mapping[Key, Any]) -> Callable[[Any], Any]:
        return lambda x: replay(self._jaxpr, [x], Board(dials))[0]

    def _slope_program(self) -> Program:
        """(x, u, v, *dials) -> u J v, and its derivative by each dial."""

        def slope(amounts: list[Any], x: Any, u: Any, v: Any) -> Any:
            return u @ jax.jvp(self._dialled(dict(zip(self._keys, amounts))), (x,), (v,))[1]

        def backward(x: Any, u: Any, v: Any, *amounts: Any) -> Any:
            return jax.value_and_grad(slope)(list(amounts), x, u, v)

        def forward(x: Any, u: Any, v: Any, *amounts: Any) -> Any:  # through a while loop; each dial has its cost
            slopes, value = jax.jacfwd(lambda d: (slope(list(d), x, u, v),) * 2, has_aux=True)(jnp.stack(amounts))
            return value, list(slopes)

        for way in (backward, forward)[: 1 + (len(self._keys) <= 200)] if self._keys else ():
            if jaxpr := trace(way, *self._rows[0], *np.zeros(len(self._keys))):
                return Program(jaxpr)
        raise NoDials

    def _gather_rows(self) -> None:
        """Pairs of point and direction, with the hand derivative's error along each."""
        sampler = self._evidence.sampler
        self._rows, errors, tolerances = [], [], []
        for outcome in itertools.islice(itertools.cycle(self._evidence.wrong[:10]), 6 if sampler.is_large else 20):
            assert outcome.truth is not None and outcome.tolerance is not None
            known = np.isfinite(outcome.truth + outcome.tolerance)
            tolerance, gap = np.where(known, outcome.tolerance, 0), np.where(known, outcome.claim - outcome.truth, 0)
            u, v, spread = sampler.rng.normal(size=len(gap)), sampler.rng.normal(size=gap.shape[1]), tolerance.max(0)
            v *= known.all(0) / (
                1 + spread / (np.median(spread[spread > 0]) if spread.any() else 1)
            )  # small ones count
            v = sampler.space.along(v) if self._form.columns else v
            self._rows.append((outcome.point.x, *self._form.sides(outcome.point, u, v)))
            errors.append(u @ gap @ v)
            tolerances.append(np.sqrt(u**2 @ tolerance**2 @ v**2) + 1e-9 * abs(errors[-1]))
        self._errors, self._tolerances = np.array(errors), np.array(tolerances)
        self._sizes = abs(self._errors) + 10 * self._tolerances + 1e-300

    def _evaluate(self, amounts: np.ndarray, rows: slice = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        table = np.array([self._program(*row, *amounts) for row in self._rows[rows]], float)
        return table[:, 0], table[:, 1:]

    def _vector(self, suspect: Suspect) -> np.ndarray:
        vector = np.zeros(len(self._keys))
        vector[[self._keys[key] for key in suspect.dials]] = list(suspect.dials.values())
        return vector

    def _groups(self, contributions: np.ndarray) -> list[Suspect]:
        """The same slip in several places: on a line that runs often, in each use of an operation, or in two terms."""
        alike = collections.defaultdict(list)
        for suspect in self._suspects:
            alike[suspect.likeness].append(suspect)
            if suspect.operation:
                alike[suspect.operation, suspect.likeness[-1]].append(suspect)
        terms = [s for s in self._suspects if s.operation is None and s.rank <= EDGE][:300]
        c = np.array([contributions @ self._vector(s) / self._sizes for s in terms]).reshape(-1, len(self._sizes))
        gram, along = c @ c.T, c @ (self._errors / self._sizes)
        cosines = abs(along + along[:, None]) / np.sqrt(np.diag(gram) + np.diag(gram)[:, None] + 2 * gram)
        best = np.argsort(-np.triu(np.nan_to_num(cosines, posinf=0), 1), axis=None)[: 4 * (len(terms) > 1)]
        pairs = [_joined([terms[i] for i in divmod(int(flat), len(terms))], PAIR) for flat in best]
        return [_joined(group, REPEATED) for group in alike.values() if len(group) > 1] + pairs

    def culprits(self) -> Iterator[Culprit]:
        """The suspects that explain every error seen, the most natural first."""
        base, contributions = self._evaluate(np.zeros(len(self._keys)))
        usable = np.isfinite(base) & (np.isfinite(contributions).mean(1) > 0.5)
        tolerances = np.where(usable, self._tolerances, np.inf)
        contributions = np.nan_to_num(contributions, posinf=0, neginf=0) * usable[:, None]
        suspects = self._suspects + self._groups(contributions)
        effects = np.array([contributions @ self._vector(s) for s in suspects])
        scaled, target = effects / self._sizes, self._errors / self._sizes * usable
        cosines = np.nan_to_num(abs(scaled @ target) / np.linalg.norm(scaled, axis=1) / np.linalg.norm(target))
        # Dials in series, as in a loop, act nonlinearly, so the cosine is only a hint. The likeliest of those are
        # solved for in full, and so is any other that explains one row when it is dropped outright.
        nonlinear = [i for i in np.argsort(-cosines) if not suspects[i].linear]
        likeliest, others = (4, 0) if self._evidence.sampler.is_large else (10, _SCREENED_EQUATIONS // self._size)
        row = int(np.argmax(abs(target)))
        chosen = [i for i, s in enumerate(suspects) if s.linear and cosines[i] > 0.7] + nonlinear[:likeliest]
        chosen += [i for i in nonlinear[likeliest:][:others] if self._explains_if_dropped(suspects[i], row, base)]
        # Where b has no effect, as with a penalty of 0, the term a + b is only the term a under a misleading name.
        terms = [i for i in chosen if suspects[i].rank == TERM and suspects[i].linear]
        aliases = {j for i, j in itertools.combinations(terms, 2) if np.array_equal(effects[i], effects[j])}
        for i in sorted(
            (i for i in chosen if i not in aliases), key=lambda i: (suspects[i].rank, -i * suspects[i].linear)
        ):
            suspect = suspects[i]
            if not suspect.linear:
                solved = self._solve(suspect, base)
            elif suspect.operation:
                solved = (1.0, 0.0) if (abs(effects[i] - self._errors) <= 4 * tolerances).all() else None
            else:
                solved = fit(effects[i], self._errors, tolerances)
            if solved:
                yield self._culprit(suspect, *solved)

    def _explains_if_dropped(self, suspect: Suspect, row: int, base: np.ndarray) -> bool:
        values, _ = self._evaluate((1 if suspect.operation else -1) * self._vector(suspect), slice(row, row + 1))
        return abs(self._errors[row] - values[0] + base[row]) <= 4 * (self._tolerances[row] + 1e-7 * self._sizes[row])

    def _solve(self, suspect: Suspect, base: np.ndarray) -> tuple[float, float] | None:
        """The amount, by Gauss-Newton on a few rows, from the starts that people's mistakes make likely."""
        vector, few = self._vector(suspect), slice(0, 3)
        sizes, precision = self._sizes[few], self._tolerances[few] / self._sizes[few] + 1e-7
        for amount in (1.0,) if suspect.operation else (0.0, -1.0, -2.0):
            for _ in range(1 if suspect.operation else 6):
                values, slopes = self._evaluate(amount * vector, few)
                misses, slope = (self._errors[few] - values + base[few]) / sizes, np.nan_to_num(slopes) @ vector / sizes
                if (abs(misses) <= 4 * max(1, abs(amount)) * precision).all():
                    return amount, float(4 * precision.max() / abs(slope).max())
                step = float(slope @ misses / (slope @ slope))
                if not abs(step) > 0.5 * np.linalg.norm(misses) / np.linalg.norm(slope):  # no amount will do
                    break
                amount += step
        return None

    def _culprit(self, suspect: Suspect, amount: float, error: float) -> Culprit:
        def derivative(x: Any, probe: Any, d: Any) -> Any:
            return self._form.autodiff(self._dialled({key: w * d for key, w in suspect.dials.items()}))(x, probe)

        jaxpr = trace(derivative, self._point.x, self._point.probe, np.zeros(()))
        if jaxpr is None:
            raise NoDials
        program, form = Program(jaxpr), self._form

        def change(point: Point, d: float) -> np.ndarray:
            turned, plain = (program(point.x, point.probe, np.array(d))[0] for d in (d, 0.0))
            return form.project(np.nan_to_num(turned - plain).reshape(form.shape))

        repair = lambda d: lambda point, claim: claim - change(point, d)
        return Culprit(suspect, amount, error, repair, lambda point: not change(point, amount).any())
