"""The values that a variable is tried at. The checker varies a raw array of reals, from which the value is made."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from derivjax.check import domains
from derivjax.notes.errors import MAX_ENTRIES, Unreadable
from derivjax.notes.meaning.graph import Variable
from derivjax.notes.meaning.sizes import Sizes

REACH = 5.0
_NEWTON_STEPS = 50
_MOST_UNKNOWNS = 2_000


class Sampler:
    """`kinds` are the structures that the variable is to have, where its shape allows them."""

    def __init__(self, variable: Variable, kinds: set[str], sizes: Sizes, size_values: Mapping[str, int]) -> None:
        self.variable = variable
        self.shape = shape = tuple(sizes.value(dim, size_values) for dim in variable.shape)
        if math.prod(shape) > MAX_ENTRIES:
            raise Unreadable(f"{variable} has more than the limit of {MAX_ENTRIES:,} entries")
        fits = {"symmetric": len(shape) > 1 and shape[-1] == shape[-2], "orthonormal": len(shape) == 2}
        self.kinds = {kind for kind in (*kinds, variable.domain.structure) if fits.get(kind, bool(shape and kind))}
        self.values = variable.domain.values
        if variable.span and not self.values:
            first, last = sizes.bounds(variable.span, size_values)
            self.values = range(first, min(last, first + MAX_ENTRIES) + 1)
        self.low, self.high = variable.domain.low, variable.domain.high
        if self.values or "simplex" in self.kinds:
            self.low, self.high = 0, 1 if self.values else math.inf

    def domain(self, reach: float) -> domains.Domain:
        """Where the raw array may lie: within `reach` of its bound or of 0, since further out formulas overflow."""
        if self.kinds & {"spd", "symmetric"}:
            return domains.spd if "spd" in self.kinds else domains.symmetric
        if math.isfinite(self.low) != math.isfinite(self.high):
            ends = (
                (self.low + 1e-3, self.low + reach)
                if math.isfinite(self.low)
                else (self.high - reach, self.high - 1e-3)
            )
            return domains.interval(*ends)
        return domains.interval(self.low, self.high) if math.isfinite(self.low) else domains.interval(-reach, reach)

    def draw(self, rng: np.random.Generator, gentle: bool) -> np.ndarray:
        """A raw array at random. A `gentle` one has small positive entries, where most logarithms and roots exist."""
        low, high, shape = self.low, self.high, self.shape
        share = rng.random(shape) if self.values else rng.uniform(0.15, 0.85, shape)
        if math.isfinite(low) and math.isfinite(high):
            raw = low + (high - low) * share
        elif math.isfinite(low) or math.isfinite(high):
            raw = low + 2 * share if math.isfinite(low) else high - 2 * share
        else:
            raw = share if gentle else rng.normal(size=shape).clip(-3, 3)
        if self.kinds & {"spd", "symmetric"}:
            raw = (raw + raw.mT) / 2
        if "spd" in self.kinds or (
            gentle and len(shape) == 2 and shape[0] == shape[1] and low <= 0 and high == math.inf
        ):
            raw = raw / abs(raw).sum(-1).max() + 1.2 * np.eye(shape[-1])
        return np.asarray(raw)

    def make(self, raw: jax.Array) -> jax.Array:
        if self.values and "simplex" in self.kinds:
            return jax.nn.one_hot(raw.argmax(-1), raw.shape[-1], dtype=raw.dtype)
        if self.values:
            position = jnp.minimum(raw * len(self.values), len(self.values) - 1).astype("int32")
            return jnp.take(np.array(self.values, float), position, mode="clip")
        if self.kinds & {"spd", "symmetric"}:
            return (raw + raw.mT) / 2
        if "centred" in self.kinds:
            raw = raw - raw.mean(0, keepdims=True)
        if "simplex" in self.kinds:
            return raw / raw.sum(-1, keepdims=True)
        if "orthonormal" in self.kinds:
            return jnp.linalg.qr(raw)[0] if raw.shape[0] >= raw.shape[1] else raw * jnp.nan
        if "unit" in self.kinds:
            return raw / jnp.linalg.norm(raw, axis=-1, keepdims=True)
        return jnp.where(np.indices(raw.shape)[-1] == 0, 1, raw) if "leading one" in self.kinds else raw


def onto_zeros(
    residuals: Callable[..., Any], samplers: Sequence[Sampler], point: list[np.ndarray]
) -> list[np.ndarray] | None:
    """A point near `point` at which some residuals are zero, by Gauss-Newton steps.

    `residuals(*point)` gives them and their Jacobians.
    """
    if sum(raw.size for raw in point) > _MOST_UNKNOWNS:
        raise Unreadable(f"an assumed equation has more than the limit of {_MOST_UNKNOWNS:,} unknowns")
    last = math.inf
    for _ in range(_NEWTON_STEPS):
        values, jacobians = residuals(*point)
        size = abs(values).max(initial=0)
        if not all(np.isfinite(part).all() for part in (values, *jacobians)):
            return None
        if size < 1e-13 and (size == 0 or size > last / 4):  # as small as rounding lets it be
            is_inside = all(s.domain(REACH).fault(raw, 1e-12) is None for s, raw in zip(samplers, point))
            return point if is_inside else None
        # An entry near a bound of its domain moves little.
        rooms = [np.minimum(np.minimum(raw - s.low, s.high - raw), 1) for s, raw in zip(samplers, point)]
        matrix = np.hstack([(part * room).reshape(len(values), -1) for part, room in zip(jacobians, rooms)])
        steps = np.split(np.linalg.lstsq(matrix, values, 1e-10)[0], np.cumsum([raw.size for raw in point])[:-1])
        point = [np.asarray(raw - room * step.reshape(raw.shape)) for raw, room, step in zip(point, rooms, steps)]
        last = size
    return None
