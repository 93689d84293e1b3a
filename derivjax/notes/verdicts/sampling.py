"""The values that a variable is tried at. The checker varies a raw array of reals, from which the value is made."""

import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace

import numpy as np

from derivjax.check import domains
from derivjax.notes import arrays
from derivjax.notes.errors import MAX_ENTRIES, PAST_A_LIMIT, TooLarge, Unreadable
from derivjax.notes.evaluate import Array
from derivjax.notes.meaning.graph import Variable
from derivjax.notes.meaning.sizes import Sizes

_NEWTON_STEPS, _PATIENCE = 20, 3  # in all, and without halving the residuals
_SPAN, _MARGIN = 6.0, 0.1  # how far from 0 or from a bound, and how near a lower bound, a moderate value lies
_MOST_UNKNOWNS = 2_000
_STEP = 1e-5  # of the differences that give Newton's method its Jacobian
_SOLVED = 1e-9  # a residual that holds a derivative is known no better


class Sampler:
    """`kinds` are the structures that the variable is to have, where its shape allows them."""

    def __init__(self, variable: Variable, kinds: set[str], sizes: Sizes, size_values: Mapping[str, int]) -> None:
        self.variable = variable
        self.shape = shape = tuple(sizes.value(dim, size_values) for dim in variable.shape)
        if math.prod(shape) > MAX_ENTRIES:
            raise TooLarge
        is_square = len(shape) > 1 and shape[-1] == shape[-2]
        fits = {"symmetric": is_square, "diagonal": is_square, "orthonormal": len(shape) == 2}
        self.kinds = {kind for kind in (*kinds, variable.domain.structure) if fits.get(kind, bool(shape and kind))}
        self.values = variable.domain.values
        if variable.span and not self.values:
            first, last = sizes.bounds(variable.span, size_values)
            self.values = range(first, min(last, first + MAX_ENTRIES) + 1)
        self.low, self.high = variable.domain.low, variable.domain.high
        if self.values or "simplex" in self.kinds:
            self.low, self.high = 0, 1 if self.values else math.inf
        self.domain = domains.interval(self.low, self.high)
        if self.kinds & {"spd", "symmetric"}:
            self.domain = domains.spd if "spd" in self.kinds else domains.symmetric

    def keep_moderate(self) -> None:
        """Keep the checker to values at which a quadrature cannot miss a narrow or a distant peak."""
        if self.values or self.kinds & {"spd", "symmetric"}:
            return
        low = (
            self.low + _MARGIN * min(self.high - self.low, 1) if math.isfinite(self.low) else min(self.high, 0) - _SPAN
        )
        self.domain = domains.interval(low, min(self.high, max(low, 0) + _SPAN))

    def draw(self, count: int, seed: int) -> np.ndarray:
        """Raw arrays of ordinary size, the same in every claim. Every other one has small positive entries, where
        most logarithms and roots exist."""
        rng = np.random.default_rng([seed, zlib.crc32(self.variable.name.encode())])
        low, high, shape = self.low, self.high, (count, *self.shape)
        raw = rng.random(shape) if self.values else rng.uniform(0.15, 0.85, shape)
        if math.isfinite(low) or math.isfinite(high):
            raw = low + min(high - low, 2) * raw if math.isfinite(low) else high - 2 * raw
        else:
            raw[::2] = rng.normal(size=raw[::2].shape)
        if len(self.shape) > 1 and shape[-1] == shape[-2] and low <= 0 and high == math.inf:
            dominant = raw / abs(raw).sum(-1).max() / 2 + 1.2 * np.eye(shape[-1])  # so its determinant is positive
            raw[1::4] = dominant[1::4]
            raw = dominant if "spd" in self.kinds else raw
        return self.domain.fold(raw, rng)

    def make(self, xp: SimpleNamespace, raw: Array) -> Array:
        """The value, or a stack of values, that raw arrays stand for."""
        total = lambda a, axis: a.sum(axis, keepdims=True)
        if self.values and "simplex" in self.kinds:
            return (raw.argmax(-1)[..., None] == np.indices(raw.shape)[-1]).astype(float)
        if self.values:
            position = xp.min(raw * len(self.values), len(self.values) - 1.0).astype("int32")
            if isinstance(self.values, range):
                return position.astype(float) + self.values.start
            return sum((position == n) * float(value) for n, value in enumerate(self.values))
        if "diagonal" in self.kinds:
            return raw * arrays.identity(raw)
        if self.kinds & {"spd", "symmetric"}:
            return (raw + raw.mT) / 2
        if "centred" in self.kinds:
            raw = raw - total(raw, -len(self.shape)) / self.shape[0]
        if "simplex" in self.kinds:
            return raw / total(raw, -1)
        if "orthonormal" in self.kinds:
            return xp.qr(raw)[0] if self.shape[0] >= self.shape[1] else raw * np.nan
        if "unit" in self.kinds:
            return raw / xp.sqrt(total(raw**2, -1))
        return xp.where(np.indices(raw.shape)[-1] == 0, 1, raw) if "leading one" in self.kinds else raw


Residuals = Callable[[list[np.ndarray]], np.ndarray]  # of stacks of points


def onto_zeros(residuals: Residuals, samplers: Sequence[Sampler], point: list[np.ndarray]) -> list[np.ndarray] | None:
    """A point near `point` at which some residuals are zero.

    The matrices stay as they are if that is enough. Else A x = 0 might be solved by making A singular.
    """
    everything = [True] * len(samplers)
    unknowns = [len(sampler.shape) < 2 for sampler in samplers]
    found = _gauss_newton(residuals, samplers, point, unknowns) if any(unknowns) and not all(unknowns) else None
    is_trivial = any(raw.ndim and np.allclose(raw, 0, atol=1e-6) for raw in found or ())  # as x = 0 is for A x = c x
    return found if found and not is_trivial else _gauss_newton(residuals, samplers, point, everything)


def _gauss_newton(
    residuals: Residuals, samplers: Sequence[Sampler], point: list[np.ndarray], may_move: Sequence[bool]
) -> list[np.ndarray] | None:
    x, ends = np.concatenate([raw.ravel() for raw in point]), np.cumsum([raw.size for raw in point])[:-1]
    if x.size > _MOST_UNKNOWNS:
        raise Unreadable(f"an assumed equation has more than the limit of {_MOST_UNKNOWNS:,} unknowns", PAST_A_LIMIT)
    split = lambda a: [part.reshape(a.shape[:-1] + s.shape) for part, s in zip(np.split(a, ends, -1), samplers)]
    low, high = np.concatenate(list(map(_bounds, samplers, may_move))).T
    least = [math.inf]
    for _ in range(_NEWTON_STEPS):
        room = np.minimum(x - low, high - x).clip(0, 1)  # an entry near a bound moves little, and a label not at all
        values = residuals(split(np.vstack([x, x + _STEP * np.diag(room)])))
        least.append(min(abs(values[0]).max(initial=0), least[-1]))
        is_stuck = len(least) > _PATIENCE and least[-1] > least[-1 - _PATIENCE] / 2
        if is_stuck or not np.isfinite(values).all() or abs(x).max() > 1e3:
            return None
        if least[-1] < _SOLVED:
            return _within_domains(samplers, split(x))
        x = x - room * np.linalg.lstsq((values[1:] - values[0]).T / _STEP, values[0], 1e-4)[0]
    return None


def _bounds(sampler: Sampler, may_move: bool) -> np.ndarray:
    """Of each entry. Those of a label leave it no room."""
    pair = (sampler.low, sampler.high) if may_move and not sampler.values else (np.inf, -np.inf)
    return np.tile(pair, (math.prod(sampler.shape), 1))


def _within_domains(samplers: Sequence[Sampler], point: list[np.ndarray]) -> list[np.ndarray] | None:
    point = [sampler.domain.along(raw) for sampler, raw in zip(samplers, point)]
    return None if any(sampler.domain.fault(raw, _SOLVED) for sampler, raw in zip(samplers, point)) else point
