"""Finds the term of f's derivative that the hand derivative drops, negates or scales, or the slope that it forgets.

Each edge of f's jaxpr gets a dial d: an identity whose tangent is (1 + d) t. One gradient of a slope with respect to
all dials gives what each edge contributes to it. The edge whose contributions are proportional to the hand derivative's
errors is the culprit. A second kind of dial replaces the slope of an elementwise operation by 1.
"""

import collections
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from derivjax.check import internals
from derivjax.check.evidence import Evidence
from derivjax.check.functions import trace
from derivjax.check.interpreter import Program
from derivjax.check.judge import Repair
from derivjax.check.operations import ELEMENTWISE
from derivjax.check.replay import Apply, Site, is_float, replay
from derivjax.check.space import Point

MOST_EQUATIONS = 1500
_SUMS = ("add", "sub", "add_any")
_SLOPE_ONE = (*_SUMS, "neg", "copy", "name", "stop_gradient", "real", "imag", "conj", "complex", "reduce_precision")

Key = tuple[tuple[int, ...], str, int]  # a site's path; "edge", "result", "bypass" or "chain"; the operand's number
Source = tuple[str, int] | None


class Suspect(NamedTuple):
    """A way to be wrong: these dials, turned by these multiples of one amount."""

    dials: Mapping[Key, float]
    sources: tuple[Source, ...]
    operation: str | None = None  # whose slope is replaced by 1; None for a term
    rank: int = 0  # among suspects that are equivalent, the lowest is the most natural to name
    linear: bool = True  # whether a path through the program meets at most one of the dials, once


@jax.custom_jvp
def _blend(value: Any, other: Any, own: Any, others: Any) -> Any:
    """`value`, with the tangent of `own * value + others * other`."""
    return value


@_blend.defjvp
def _blend_jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Any, Any]:
    value, _, own, others = primals
    tangent = own.astype(value.dtype) * tangents[0]
    return value, tangent if others is None else tangent + others.astype(value.dtype) * tangents[1].astype(value.dtype)


def _is_elementwise(site: Site) -> bool:
    eqn, name = site.eqn, site.eqn.primitive.name
    if len(eqn.outvars) != 1 or not is_float(eqn.outvars[0]):
        return False
    return name in ELEMENTWISE or name in ("mul", "div", "integer_pow", "erf", "erfc", "jit", *internals.RULES)


def _operation(eqn: internals.Equation) -> str:
    name = eqn.primitive.name
    if name in internals.RULES:
        return internals.rule_origins(eqn)[0][0]
    names = {"mul": "the product", "div": "the quotient", "integer_pow": "the power", "pow": "the power"}
    return eqn.params["name"].strip("_") if name == "jit" else names.get(name, "where" if name == "select_n" else name)


class _Board:
    """A visitor that wires the given dials into a program, and lists the suspects as it goes."""

    def __init__(self, dials: Mapping[Key, Any]) -> None:
        self._dials = dials
        self.suspects: dict[Key, Suspect] = {}
        self._made: dict[
            Any, tuple[Site, Key | None]
        ] = {}  # by scope and variable: its site, and that site's chain dial
        self._roots: dict[Any, tuple[Any, Any]] = {}  # the variable, and value, of which it is an elementwise function

    def _scaled(self, key: Key, value: Any) -> Any:
        return _blend(value, None, 1 + self._dials[key], None) if key in self._dials else value

    def __call__(self, site: Site, operands: list[Any], apply: Apply) -> list[Any]:
        eqn, scope, linear = site.eqn, site.path[:-1], not site.turns
        active = [i for i, flag in enumerate(site.active) if flag]
        if not active:
            return apply(operands)
        dialled = list(operands)
        for i in active:
            maker, chain = self._made.get((scope, eqn.invars[i]), (None, None))
            if len(active) > 1 or site.uses[eqn.invars[i]] > 1 or (site.turns and maker is None):
                # A term of a sum is named by the line that makes it; any other edge by the line that uses it.
                whole = eqn.primitive.name in _SUMS and len(active) > 1
                source = (whole and maker and site.uses[eqn.invars[i]] == 1 and maker.source) or site.source
                key = site.path, "edge", i
                self.suspects[key] = Suspect({key: 1}, (source,), None, 1 if whole else 2, linear)
                dialled[i] = self._scaled(key, operands[i])
            if chain and _is_elementwise(site) and eqn.primitive.name not in (*_SLOPE_ONE, "mul", "div"):
                self.suspects[chain] = self.suspects[chain]._replace(rank=0)  # an inner slope, as in sin(3 x)
        results = apply(dialled)
        chain = None
        if _is_elementwise(site):
            results[0], chain = self._chain(site, active, operands, results[0])
        for i, var in enumerate(eqn.outvars):
            if is_float(var):
                self._made[scope, var] = site, chain
                if site.uses[var] > 1:
                    key = site.path, "result", i
                    self.suspects[key] = Suspect({key: 1}, (site.source,), None, 3, linear)
                    results[i] = self._scaled(key, results[i])
        return results

    def _chain(self, site: Site, active: list[int], operands: list[Any], result: Any) -> tuple[Any, Key | None]:
        eqn, scope, out = site.eqn, site.path[:-1], site.eqn.outvars[0]
        alike = [i for i in active if eqn.invars[i].aval.shape == out.aval.shape]
        curved, single = eqn.primitive.name not in _SLOPE_ONE, None
        suspect = lambda dials, name: Suspect(dials, (site.source,), name, 4, not site.turns)
        for i in alike if curved else ():
            key = site.path, "bypass", i
            if len(active) == 1:
                single, self.suspects[key] = key, suspect({key: 1}, _operation(eqn))
            else:
                self.suspects[key] = suspect({key: 1, (site.path, "edge", i): -1}, _operation(eqn))
            if key in self._dials:
                d = self._dials[key]
                result = _blend(result, operands[i], 1 - d * (len(active) == 1), d)
        roots = [self._roots.get((scope, eqn.invars[i]), (eqn.invars[i], operands[i])) for i in alike]
        if alike == active and all(var is roots[0][0] for var, _ in roots):  # several operations, as in a sigmoid
            self._roots[scope, out], key = roots[0], (site.path, "chain", 0)
            if curved and (len(active) > 1 or roots[0][0] is not eqn.invars[active[0]]):
                self.suspects[key] = suspect({key: 1}, "the elementwise function")._replace(rank=5)
                if key in self._dials:
                    result = _blend(result, roots[0][1], 1 - self._dials[key], self._dials[key])
        return result, single


class Culprit(NamedTuple):
    suspect: Suspect
    amount: float  # a term's factor is 1 + amount
    error: float
    repair: Callable[[float], Repair]
    idle: Callable[[Point], bool]  # whether it makes no difference at a point


class Dials:
    def __init__(self, evidence: Evidence) -> None:
        """Raises NotImplementedError if f is beyond the budget or JAX cannot differentiate the dials."""
        reference, self._form = evidence.judge.reference, evidence.form
        if reference is None or not self._form.order or not evidence.wrong:
            raise NotImplementedError
        self._evidence, self._reference, self._point = evidence, reference, evidence.wrong[0].point
        jaxpr = reference.jaxpr if self._form.order == 1 else trace(lambda x: [reference.function(x)], self._point.x)
        board = _Board({})
        if jaxpr is None or sum(1 for _ in internals.equations(jaxpr)) > MOST_EQUATIONS:
            raise NotImplementedError
        self._jaxpr = jaxpr
        trace(lambda x: replay(jaxpr, [x], board), self._point.x)
        self._suspects = list(board.suspects.values())
        self._keys = {key: i for i, key in enumerate(board.suspects)}
        self._gather_rows()
        self._program = self._slope_program()

    def _dialled(self, keys: Sequence[Key], amounts: Sequence[Any]) -> Callable[[Any], Any]:
        return lambda x: replay(self._jaxpr, [x], _Board(dict(zip(keys, amounts))))[0]

    def _slope_program(self) -> Program:
        """(x, u, v, *dials) -> u J v, and its derivative by each dial."""

        def slope(amounts: list[Any], x: Any, u: Any, v: Any) -> Any:
            return u @ jax.jvp(self._dialled(list(self._keys), amounts), (x,), (v,))[1]

        def backward(x: Any, u: Any, v: Any, *amounts: Any) -> Any:
            return jax.value_and_grad(slope)(list(amounts), x, u, v)

        def forward(x: Any, u: Any, v: Any, *amounts: Any) -> Any:  # through a while loop, or a rule of JAX's own
            value = lambda d: (slope(list(d), x, u, v),) * 2
            slopes, at = jax.jacfwd(value, has_aux=True)(jnp.stack(amounts))
            return at, list(slopes)

        for way in (backward, forward)[: 1 + (len(self._keys) <= 200)] if self._keys else ():
            if jaxpr := trace(way, *self._rows[0], *np.zeros(len(self._keys))):
                return Program(jaxpr)
        raise NotImplementedError

    def _gather_rows(self) -> None:
        """Pairs of point and direction, with the hand derivative's error along each."""
        rng, wrong = self._evidence.sampler.rng, self._evidence.wrong
        self._rows, errors, tolerances = [], [], []
        count = 6 if self._evidence.sampler.is_large else 20
        for outcome in itertools.islice(itertools.cycle(wrong[:10]), count):
            assert outcome.truth is not None and outcome.tolerance is not None
            known = np.isfinite(outcome.truth + outcome.tolerance)
            tolerance, gap = np.where(known, outcome.tolerance, 0), np.where(known, outcome.claim - outcome.truth, 0)
            u, v = rng.normal(size=len(gap)), rng.normal(size=gap.shape[1])
            spread = tolerance.max(0)  # small entries count as much as large ones
            v *= known.all(0) / (1 + spread / (np.median(spread[spread > 0]) if spread.any() else 1))
            v = self._form.project(v[None])[0] if self._form.order == 1 else self._evidence.sampler.space.along(v)
            sides = self._form.sides(outcome.point, u, v) if not self._form.one_at_a_time else None
            if sides is None:
                raise NotImplementedError
            self._rows.append((outcome.point.x, *sides))
            errors.append(u @ gap @ v)
            tolerances.append(np.sqrt(u**2 @ tolerance**2 @ v**2) + 1e-9 * abs(errors[-1]))
        self._errors, self._tolerances = np.array(errors), np.array(tolerances)

    def _evaluate(self, amounts: np.ndarray, rows: slice = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        table = np.array([self._program(*row, *amounts) for row in self._rows[rows]], float)
        return table[:, 0], table[:, 1:]

    def _vector(self, suspect: Suspect) -> np.ndarray:
        vector = np.zeros(len(self._keys))
        vector[[self._keys[key] for key in suspect.dials]] = list(suspect.dials.values())
        return vector

    def _groups(self, contributions: np.ndarray) -> list[Suspect]:
        """The same slip in several places: on one line that runs many times, in one operation, or in two terms."""
        alike = collections.defaultdict(list)
        for (_, kind, operand), suspect in zip(self._keys, self._suspects):
            alike[suspect.sources, kind, operand, suspect.operation, suspect.rank].append(suspect)
            if suspect.operation:
                alike[kind, suspect.operation].append(suspect)
        terms = [i for i, s in enumerate(self._suspects) if s.operation is None and s.rank < 3][:300]
        c = contributions[:, terms]
        gram, along = c.T @ c, c.T @ (self._errors / self._weights)
        cosines = np.nan_to_num(
            abs(along + along[:, None]) / np.sqrt(np.diag(gram) + np.diag(gram)[:, None] + 2 * gram), posinf=0
        )
        best = np.argsort(-np.triu(cosines, 1), axis=None)[:4] if len(terms) > 1 else []
        pairs = [[self._suspects[terms[i]] for i in divmod(int(flat), len(terms))] for flat in best]
        return [
            Suspect(
                {key: weight for s in group for key, weight in s.dials.items()},
                tuple(dict.fromkeys(s.sources[0] for s in group)),
                group[0].operation,
                rank,
                linear=False,
            )
            for rank, groups in ((6, alike.values()), (7, pairs))
            for group in groups
            if len(group) > 1
        ]

    def culprits(self) -> Iterator[Culprit]:
        """The suspects that explain every error seen, the most natural first."""
        self._base, contributions = self._evaluate(np.zeros(len(self._keys)))
        self._weights = abs(self._errors) + 10 * self._tolerances + 1e-300
        self._usable = np.isfinite(self._base) & (np.isfinite(contributions).mean(1) > 0.5)
        contributions = np.nan_to_num(contributions, posinf=0, neginf=0) * self._usable[:, None]
        suspects = self._suspects + self._groups(contributions / self._weights[:, None])
        effects = np.array([contributions @ self._vector(s) for s in suspects])
        scaled, target = effects / self._weights, self._errors / self._weights * self._usable
        cosines = np.nan_to_num(abs(scaled @ target) / np.linalg.norm(scaled, axis=1) / np.linalg.norm(target))
        # Dials in series, as in a loop, act nonlinearly: the likeliest of those are solved for in full.
        nonlinear = [i for i in np.argsort(-cosines) if not suspects[i].linear][
            : 4 if self._evidence.sampler.is_large else 14
        ]
        chosen = [i for i, s in enumerate(suspects) if s.linear and cosines[i] > 0.7] + nonlinear
        found = []
        for i in sorted(chosen, key=lambda i: (suspects[i].rank, -i if suspects[i].linear else 0)):
            suspect = suspects[i]
            if suspect.rank > 5 and found:
                break
            solved = self._solve(suspect) if not suspect.linear else self._solve_linear(suspect, effects[i])
            if solved:
                found.append(suspect)
                yield self._culprit(suspect, *solved)

    def _solve_linear(self, suspect: Suspect, effect: np.ndarray) -> tuple[float, float] | None:
        tolerances = np.where(self._usable, self._tolerances, np.inf)
        if suspect.operation:
            return (1.0, 0.0) if (abs(effect - self._errors) <= 4 * tolerances).all() else None
        return self._evidence.fit(effect, self._errors, tolerances)

    def _solve(self, suspect: Suspect) -> tuple[float, float] | None:
        vector, few = self._vector(suspect), slice(0, 3)
        for amount in (1.0,) if suspect.operation else (0.0, -1.0, -2.0):
            for _ in range(1 if suspect.operation else 6):  # Gauss-Newton
                values, slopes = self._evaluate(amount * vector, few)
                misses = (self._errors[few] - (values - self._base[few])) / self._weights[few]
                slope = np.nan_to_num(slopes) @ vector / self._weights[few]
                if (abs(misses) <= 4 * max(1, abs(amount)) * self._tolerances[few] / self._weights[few] + 1e-7).all():
                    return amount, 0.0 if suspect.operation else 1e-6 + float(
                        (self._tolerances[few] / self._weights[few]).min() / abs(slope).max()
                    )
                step = slope @ misses / (slope @ slope)
                if not np.isfinite(step) or abs(step) < 1e-3 * np.linalg.norm(misses) / np.linalg.norm(slope):
                    break
                amount += float(step)
        return None

    def _culprit(self, suspect: Suspect, amount: float, error: float) -> Culprit:
        def derivative(x: Any, probe: Any, d: Any) -> Any:
            return self._form.autodiff(self._dialled(list(suspect.dials), [w * d for w in suspect.dials.values()]))(
                x, probe
            )

        jaxpr = trace(derivative, self._point.x, self._point.probe, np.zeros(()))
        if jaxpr is None:
            raise NotImplementedError
        program = Program(jaxpr)

        def change(point: Point, d: float) -> np.ndarray:
            turned, plain = (program(point.x, point.probe, np.array(d))[0] for d in (d, 0.0))
            return self._form.project(np.nan_to_num(turned - plain).reshape(self._form.shape))

        repair = lambda d: lambda point, claim: claim - change(point, d)
        return Culprit(suspect, amount, error, repair, lambda point: not change(point, amount).any())
