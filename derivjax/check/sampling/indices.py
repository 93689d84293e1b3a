"""Arrays of integers that are indices: what kind each is, and other values that are valid for that kind."""

from collections.abc import Collection

import numpy as np

from derivjax.check.arrays import dtype_of, from_tensor, is_dense, is_floating
from derivjax.check.problem.call import Alteration, Call, Place


def integer_arrays(call: Call) -> dict[Place, np.ndarray]:
    """A pair of uint32 is a random key."""
    arrays = {place: a for place, a in call.arrays.items() if dtype_of(a).kind in "iu" and is_dense(a) and a.shape}
    found = {place: np.asarray(from_tensor(array)) for place, array in arrays.items()}
    return {place: a for place, a in found.items() if a.size and not (a.dtype == np.uint32 and a.shape[-1] == 2)}


def _vectors(call: Call) -> dict[Place, np.ndarray]:
    return {place: a for place, a in integer_arrays(call).items() if a.ndim == 1 and len(a) > 1}


def _rises_to(a: np.ndarray, lengths: Collection[int]) -> bool:
    return int(a[-1]) in lengths and bool((a[1:] >= a[:-1]).all())


def _sizes_of_floats(call: Call) -> set[int]:
    return {size for array in call.arrays.values() if is_floating(array) for size in array.shape}


def row_offsets(call: Call) -> dict[Place, np.ndarray]:
    """The arrays that rise from 0 to the length of another array of integers, as in the CSR format."""
    vectors, found = _vectors(call), {}
    for place, a in vectors.items():
        if a[0] == 0 and _rises_to(a, {len(other) for other in vectors.values() if other is not a}):
            found[place] = a
    return found


def permutations(call: Call) -> list[Place]:
    """The arrays that hold each index of some floating array's axis once. They may also be labels."""
    sizes = _sizes_of_floats(call)
    is_permutation = lambda a: len(a) in sizes and np.array_equal(np.sort(a), np.arange(len(a)))
    return [place for place, a in _vectors(call).items() if is_permutation(a)]


def resized_permutation(a: np.ndarray, size: int, *, backward: bool = False) -> np.ndarray:
    """New entries make one cycle, and dropped ones are skipped in theirs. An inverse must go `backward`."""
    if size >= len(a):
        added = np.roll(np.arange(len(a), size), -1 if backward else 1)
        return np.concatenate([a, added]).astype(a.dtype)
    kept = a[:size].copy()
    while (kept >= size).any():
        kept = np.where(kept >= size, a[kept], kept)
    return kept


def _rows(a: np.ndarray) -> np.ndarray:
    return a.reshape(-1, a.shape[-1] if a.shape[-1] > 1 else a.size)


def _with_a_repeat(a: np.ndarray) -> np.ndarray:
    rows = _rows(a).copy()
    rows[:, 1:2] = rows[:, :1]
    return rows.reshape(a.shape)


REPEATS = Alteration("repeats an entry", _with_a_repeat)


def without_repeats(call: Call) -> list[Place]:
    """The arrays that may be indices, and have no entry twice in a row. Offsets and counts that split an axis are not
    among them, and nor is anything beside the offsets of a sparse matrix."""
    if row_offsets(call):
        return []
    sizes, found = _sizes_of_floats(call), []
    for place, a in integer_arrays(call).items():
        splits_an_axis = a.ndim == 1 and (_rises_to(a, sizes) or (a.min() > 0 and int(a.sum()) in sizes))
        if a.size > 1 and np.diff(np.sort(_rows(a))).all() and not splits_an_axis:
            found.append(place)
    return found
