"""Putting an equation to the checker, at small and unequal sizes."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree

from derivjax.check import check_steps, domains, interpreted
from derivjax.notes.equation import Equation
from derivjax.notes.errors import MAX_ENTRIES, Unreadable
from derivjax.notes.evaluate import Evaluator
from derivjax.notes.graph import Variable
from derivjax.notes.names import letter_of

_SIZES_TO_PASS = 2
_POINTS = 12
_NEWTON_STEPS = 60


class Witness(NamedTuple):
    sizes: Mapping[str, int]
    values: dict[Variable, np.ndarray]
    left: np.ndarray
    right: np.ndarray


class Trial:
    """An equation at one set of sizes. The checker varies one raw array for each variable, from which we make it."""

    def __init__(self, equation: Equation, size_values: Mapping[str, int]) -> None:
        self.equation, self.size_values = equation, size_values
        self.variables = equation.variables
        self.shapes = [self._evaluator({}).shape(variable.shape) for variable in self.variables]
        if any(math.prod(shape) > MAX_ENTRIES for shape in self.shapes):
            raise Unreadable(f"checking it needs an array of more than the limit of {MAX_ENTRIES:,} entries")
        self.structures = [self._structure(variable, shape) for variable, shape in zip(self.variables, self.shapes)]
        self.sides = interpreted(lambda *raw: tuple(self._side(side)(*raw) for side in (0, 1)))

    def _evaluator(self, given: Mapping[Variable, jax.Array]) -> Evaluator:
        return Evaluator(self.equation.graph.sizes, self.size_values, given, np.float64, checking=True)

    def _structure(self, variable: Variable, shape: tuple[int, ...]) -> str:
        kind = self.equation.structures.get(letter_of(variable.name), "")
        kind = variable.domain.structure or kind
        is_square = len(shape) > 1 and shape[-1] == shape[-2]
        fits = {"symmetric": is_square, "orthonormal": len(shape) == 2}.get(kind, bool(shape))
        return kind if fits else ""

    def _bounds(self, variable: Variable, structure: str) -> tuple[float, float]:
        if variable.is_discrete:
            return 0, 1
        return (0, math.inf) if structure == "simplex" else (variable.domain.low, variable.domain.high)

    def domains(self) -> list[domains.Domain | None]:
        found = []
        for variable, structure in zip(self.variables, self.structures):
            bounds = self._bounds(variable, structure)
            simple = {(0, math.inf): domains.positive, (-math.inf, math.inf): None}
            matrices = {"symmetric": domains.symmetric, "spd": domains.spd}
            found.append(matrices.get(structure) or (simple[bounds] if bounds in simple else domains.interval(*bounds)))
        return found

    def example(self, rng: np.random.Generator, gentle: bool) -> list[np.ndarray]:
        """A random point. A `gentle` one has small positive entries, at which most logarithms and roots exist."""
        point = []
        for variable, shape, structure in zip(self.variables, self.shapes, self.structures):
            low, high = self._bounds(variable, structure)
            raw = rng.uniform(0.15, 0.85, shape)
            if structure in ("symmetric", "spd") or (gentle and len(shape) == 2 and shape[0] == shape[1] and high > 9):
                raw = (raw + raw.mT) / 2 if structure else raw
                raw = raw + np.eye(shape[-1]) * shape[-1] * (0.85 if structure == "spd" or gentle else 0)
            elif math.isfinite(low) and math.isfinite(high):
                raw = low + (high - low) * (rng.random(shape) if variable.is_discrete else raw)
            elif math.isfinite(low) or math.isfinite(high):
                raw = low + 2 * raw if math.isfinite(low) else high - 2 * raw
            elif not gentle:
                raw = rng.normal(size=shape)
            point.append(np.asarray(raw))
        return point

    def _made(self, raw: Sequence[jax.Array]) -> dict[Variable, jax.Array]:
        return {v: self._make(v, structure, x) for v, structure, x in zip(self.variables, self.structures, raw)}

    def _make(self, variable: Variable, structure: str, raw: jax.Array) -> jax.Array:
        if variable.is_discrete:
            if structure == "simplex":
                return jax.nn.one_hot(raw.argmax(-1), raw.shape[-1], dtype=raw.dtype)
            bounds = variable.span and self.equation.graph.sizes.bounds(variable.span, self.size_values)
            values = np.array(
                variable.domain.values or range(bounds[0], bounds[1] + 1) if bounds else variable.domain.values, float
            )
            return jnp.asarray(values)[jnp.clip(raw * len(values), 0, len(values) - 1).astype("int32")]
        match structure:
            case "simplex":
                return raw / raw.sum(-1, keepdims=True)
            case "unit":
                return raw / jnp.linalg.norm(raw, axis=-1, keepdims=True)
            case "centred":
                return raw - raw.mean(0, keepdims=True)
            case "orthonormal":
                return jnp.linalg.qr(raw)[0] if raw.shape[0] >= raw.shape[1] else raw * jnp.nan
            case "symmetric" | "spd":
                return (raw + raw.mT) / 2
        return raw

    def _values(self, *raw: jax.Array) -> dict[Variable, jax.Array]:
        return self._made(self._onto_conditions(raw) if self.equation.zeros else raw)

    def _onto_conditions(self, raw: Sequence[jax.Array]) -> Sequence[jax.Array]:
        """A point near `raw` at which the assumed equations hold, by Gauss-Newton steps; NaN if none is found."""
        start, unravel = ravel_pytree(list(raw))
        ends = [self._bounds(variable, structure) for variable, structure in zip(self.variables, self.structures)]
        low, high = (np.concatenate([np.full(x.size, end[n], float) for x, end in zip(raw, ends)]) for n in (0, 1))
        residual = lambda x: jnp.concatenate(
            [self._evaluator(self._made(unravel(x)))(z).ravel() for z in self.equation.zeros]
        )

        def step(_: int, x: jax.Array) -> jax.Array:
            room = jnp.minimum(jnp.minimum(x - low, high - x), 1)  # an entry near a bound moves little
            return x - room * (jnp.linalg.pinv(jax.jacfwd(residual)(x) * room[None], rtol=1e-10) @ residual(x))

        x = lax.fori_loop(0, _NEWTON_STEPS, step, start)
        holds = (abs(residual(x)).max() < 1e-13) & ((low <= x) & (x <= high)).all() & (abs(x).max() < 20)
        return unravel(jnp.where(holds, x, jnp.nan))

    def _side(self, side: int) -> Callable[..., jax.Array]:
        def value(*raw: jax.Array) -> jax.Array:
            evaluate = self._evaluator(self._values(*raw))
            result = evaluate(self.equation.sides[side])
            for guard in self.equation.guards:
                result = jnp.where(evaluate(guard) != 0, result, jnp.nan)
            return result

        return value

    def finite_example(self, rng: np.random.Generator) -> list[np.ndarray] | None:
        """A point at which both sides have a value."""
        for attempt in range(40):
            point = self.example(rng, gentle=attempt % 4 == 3)
            if all(np.isfinite(side).all() for side in self.sides(*point)):
                return point
        return None

    def check(self, seed: int) -> bool | Witness | None:
        """True if the sides agree, a witness if they differ, and None if that cannot be told."""
        point = self.finite_example(np.random.default_rng(seed))
        if point is None:
            return None
        steps: list[Any] = [lambda _, *raw, side=side: self._side(side)(*raw) for side in (0, 1)]
        domain = (None, *self.domains())  # the first argument is idle: a claim may have no variable at all
        report = check_steps(
            steps, np.ones(()), *point, domain=domain, points=_POINTS, seed=seed, raise_exception=False
        )
        if report.verdict != "fail":
            return report.verdict == "pass" or None
        point = [np.asarray(raw, float) for raw in report.counterexample[1:]] if report.counterexample else point
        values = interpreted(lambda *raw: list(self._values(*raw).values()))(*point)
        return Witness(self.size_values, dict(zip(self.variables, values)), *self.sides(*point))


def trials(equation: Equation) -> list[Trial]:
    return [Trial(equation, values) for values in equation.graph.sizes.samples(equation.dims())]


def check_equation(equation: Equation, seed: int) -> bool | Witness | None:
    """`Trial.check` at several sizes. Sizes at which a side has no value, such as a singular X^T X, do not count."""
    passes = 0
    for n, trial in enumerate(trials(equation)):
        result = trial.check(seed + n)
        if isinstance(result, Witness):
            return result
        passes += bool(result)
        if passes == _SIZES_TO_PASS:
            break
    return passes > 0 or None


def glance(equation: Equation) -> tuple[np.ndarray, np.ndarray] | None:
    """Both sides at a single point."""
    for trial in trials(equation):
        if (point := trial.finite_example(np.random.default_rng(0))) is not None:
            return trial.sides(*point)
    return None


def holds(equation: Equation, seed: int) -> bool:
    """Whether an equation passes. Most that we ask this of do not, and one point shows it."""
    sides = glance(equation)
    return sides is not None and np.allclose(*sides, rtol=1e-6, atol=1e-9) and check_equation(equation, seed) is True
