"""Searching for the point at which an inequality comes nearest to being false."""

from collections.abc import Callable, Sequence

import numpy as np

from derivjax.notes.verdicts.sampling import Sampler

Point = list[np.ndarray]
_ROUNDS, _OFFSPRING = 30, 24
_LARGEST = 1e3  # beyond it, rounding decides


def tightest_point(samplers: Sequence[Sampler], scores: Callable[[Point], np.ndarray], seed: int) -> Point:
    """By a (1 + λ) evolution strategy for each row of `scores`, which maps a stack of points to rows of numbers."""
    if not samplers:
        return []
    rng = np.random.default_rng(seed)
    points = [sampler.draw(2 * _OFFSPRING, seed) for sampler in samplers]
    for _ in range(_ROUNDS):
        parents = np.repeat(scores(points).argmax(-1), _OFFSPRING)
        steps = 10 ** rng.uniform(-2.5, 0.5, len(parents))
        steps[::_OFFSPRING] = 0  # each parent lives on
        points = [_mutated(sampler, raw[parents], steps, rng) for sampler, raw in zip(samplers, points)]
    best = scores(points)[-1].argmax()
    return [raw[best] for raw in points]


def _mutated(sampler: Sampler, raw: np.ndarray, steps: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    steps = steps.reshape(-1, *(1,) * len(sampler.shape))
    moved = raw + steps * (0.1 + abs(raw)) * rng.normal(size=raw.shape)
    return sampler.domain.fold(moved.clip(-_LARGEST, _LARGEST), rng)
