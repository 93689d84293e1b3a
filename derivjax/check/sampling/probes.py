"""Probes for a matrix that is known by its products. In a product, a small entry is lost beside the larger ones of its
row. So these probes are zero in the columns of the larger ones."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse

from derivjax.check.problem.space import Point
from derivjax.check.sampling.sampler import Sampler

_BAND = 1e2  # an entry is seen in a product if it is within this factor of the largest that is used in its row
_MOST_PROBES = 8
_DENSITIES = (1 / 2, 1 / 2, 1 / 4, 1 / 8)  # of the probes for an operator, whose entries are not known


def partial_probes(sampler: Sampler) -> Iterator[Point]:
    point = sampler.inside(sampler.near(0.3), "near")
    if point is None:
        return
    matrix, size = sampler.problem.matrix_at(point.x), len(point.probe)
    if scipy.sparse.issparse(matrix):
        masks = _columns_of_small_entries(abs(matrix.tocoo()), sampler.rng)
    else:
        masks = (sampler.rng.random(size) < density for density in _DENSITIES)
    for mask in masks:
        if mask.any():
            yield _with_probe_in(mask, point, sampler)


def _columns_of_small_entries(sizes: Any, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Sets of columns, such that each entry is seen in one of them or among all columns."""

    def seen_among(columns: np.ndarray) -> np.ndarray:
        used, largest = np.where(columns[sizes.col], sizes.data, 0), np.zeros(sizes.shape[0])
        np.maximum.at(largest, sizes.row, used)
        return columns[sizes.col] & (_BAND * used >= largest[sizes.row])

    unseen = (sizes.data > 0) & ~seen_among(np.ones(sizes.shape[1], bool))
    for _ in range(_MOST_PROBES):
        if not unseen.any():
            return
        columns = np.zeros(sizes.shape[1], bool)
        columns[sizes.col[unseen]] = True
        if 4 * (unseen & seen_among(columns)).sum() < unseen.sum():  # the same columns hold the large entries
            columns &= rng.random(len(columns)) < 0.5
        unseen &= ~seen_among(columns)
        yield columns


def _with_probe_in(mask: np.ndarray, point: Point, sampler: Sampler) -> Point:
    """The point with such a probe. Its gain says how much smaller each entry of the product is for the zeros."""
    hand = sampler.problem.hand

    def probe(mask: np.ndarray) -> np.ndarray:
        signs = sampler.rng.choice([-1.0, 1.0], len(mask))
        return sampler.problem.kind.as_probe(mask * signs * sampler.rng.uniform(0.5, 1.5, len(mask)), point.x)

    def size_of_product(mask: np.ndarray) -> np.ndarray:
        """The larger of two, since one may cancel by chance."""
        return np.fmax(*(abs(hand(point._replace(probe=probe(mask))).claim) for _ in range(2)))

    gain = np.fmin(size_of_product(mask) / size_of_product(np.ones_like(mask)), 1)
    return point._replace(probe=probe(mask), gain=gain, seed=int(sampler.rng.integers(2**62)))
