"""The rows of a data set, wherever they live, behind one operation: a sum over them, returned to the host in float64.

A solver written on `Rows.sum` runs unchanged on host data, through NumPy's BLAS with nothing copied or compiled, and on
JAX arrays, which stay on their devices. Sparse rows are a SciPy CSR array on the host.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.sparse
from jax.experimental import multihost_utils
from jax.sharding import NamedSharding, PartitionSpec

from derivjax.fused.blocks import sum_blocks

_FAR = 30  # an offset of this many spreads costs a Gram matrix three digits; a smaller one is not worth subtracting
_DEVICE_BLOCK = 2**24  # entries


class Rows(NamedTuple):
    X: Any
    y: Any
    weight: Any | None
    total: float  # the number of rows, or the sum of their weights
    origin: np.ndarray  # (n,), subtracted from each row of X as it is read; a sparse X has lost it already

    @classmethod
    def of(cls, X: Any, y: Any, weight: Any | None, total: float, *, centre: bool) -> "Rows":
        """With `centre`, columns far from 0 are read from an origin among their values; a constant one reads as 0."""
        rows = cls(X, y, weight, total, np.zeros(X.shape[1]))
        if rows.is_sparse:
            return rows._replace(**_centre_sparse(X.astype(float, copy=False), centre))
        if _is_on_one_cpu(X):
            rows = rows.to_host()  # a view of the same memory
        return rows._replace(origin=rows._find_origin()) if centre else rows

    @property
    def on_host(self) -> bool:
        return not isinstance(self.X, jax.Array)

    @property
    def is_sparse(self) -> bool:
        return scipy.sparse.issparse(self.X)

    @property
    def eps(self) -> float:
        """The rounding unit of `sum`. The host works in float64, whatever the data."""
        return float(np.finfo(np.float64 if self.on_host else self.X.dtype).eps)

    def sum(self, term: Callable[..., Any], *args: Any, width: int = 0, whole: bool = False) -> Any:
        """`term(A, y, weight, *args)` summed over blocks of rows, where A = X - origin and `weight` may be None.

        `term` must be hashable, and work on NumPy and JAX arrays alike. `width` is the most floats it holds per row.
        `whole` says that it copies no rows and gains nothing from blocks, so it may get them all at once.
        """
        width = max(width, self.X.shape[1], 16)
        if self.is_sparse:
            return term(self.X, self.y, self.weight, *args)
        if whole and self.on_host and self.X.dtype == float and self.X.flags.forc and not self.origin.any():
            return term(self.X, self.y, self.weight, *args)
        if self.on_host:
            parts = (term(*block, *args) for block in self.blocks(width))
            return functools.reduce(lambda a, b: jax.tree.map(np.add, a, b), parts)
        narrow = lambda a: np.asarray(a, self.X.dtype) if np.result_type(a) == np.float64 else a
        origin, args = jax.tree.map(narrow, (self.origin, args))
        sharding = self.X.sharding if isinstance(self.X.sharding, NamedSharding) else None
        sums = _device_sum(term, max(_DEVICE_BLOCK // width, 1), sharding, (self.X, self.y, self.weight), origin, args)
        return jax.tree.map(lambda a: a.astype(float), jax.device_get(sums))

    def blocks(self, width: int, entries: int = 2**19) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray | None]]:
        """Host rows as (A, y, weight) in float64: about `entries` at a time, or up to 32 MB if they are wide."""
        size = max(min(max(entries // width, 8 * width), 2**22 // width), 1)
        shifted = self.origin.any()
        for start in range(0, len(self.X), size):
            X, y = self.X[start : start + size], self.y[start : start + size]
            weight = None if self.weight is None else self.weight[start : start + size].astype(float, copy=False)
            yield X - self.origin if shifted else X.astype(float, copy=False), y, weight

    def sample(self, size: int, rng: np.random.Generator) -> "Rows":
        """`size` host rows, one from each equal stretch of the total weight, so that sorted rows are sampled fairly."""
        places = (np.arange(size) + rng.random(size)) / size
        if self.weight is None:
            chosen = (places * len(self.X)).astype(int)
        else:
            ends = np.cumsum(self.weight, dtype=float)
            chosen = np.searchsorted(ends, places * ends[-1])
        return Rows(self.X[chosen], self.y[chosen], None, size, self.origin)

    def to_host(self) -> "Rows":
        """All the rows as NumPy arrays, in every process."""
        fetch = lambda a: multihost_utils.process_allgather(a, tiled=True) if _is_remote(a) else np.asarray(a)
        X, y, weight = jax.tree.map(fetch, (self.X, self.y, self.weight))
        return self._replace(X=X, y=y, weight=weight)

    def _find_origin(self) -> np.ndarray:
        if self.on_host:
            return _far_middles(self.sample(65, np.random.default_rng(0)).X.astype(float))
        rows = self
        for _ in range(2):  # the second mean removes the rounding error of the first
            mean = rows.origin + rows.sum(_column_sums) / self.total
            rows = rows._replace(origin=mean.astype(self.X.dtype).astype(float))
        return rows.origin


def _far_middles(X: np.ndarray) -> np.ndarray:
    """The median of each column that lies far from 0, and 0 for the rest."""
    origin = np.zeros(X.shape[1])
    one_sided = np.flatnonzero(abs(X.sum(axis=0)) > 0.9 * abs(X).sum(axis=0))  # only these are worth sorting
    if not len(one_sided):
        return origin
    X = X[:, one_sided]
    middle = np.sort(X, axis=0)[len(X) // 2]
    origin[one_sided] = np.where(abs(middle) / _FAR > abs(X - middle[None]).mean(axis=0), middle, 0)
    return origin


def _centre_sparse(X: Any, centre: bool) -> dict[str, Any]:
    """X less its origin, and that. Only a column with an entry in every row can be moved, as a time beside text."""
    origin, (m, n) = np.zeros(X.shape[1]), X.shape
    some = X[np.linspace(0, m - 1, min(m, 65)).astype(int)]
    full = np.flatnonzero(np.bincount(some.indices, minlength=n) == some.shape[0])
    origin[full] = _far_middles(some[:, full].toarray()) * centre
    if origin.any():
        origin *= np.bincount(X.indices, minlength=n) == m
        X = scipy.sparse.csr_array((X.data - origin[X.indices], X.indices, X.indptr), X.shape)
    return {"X": X, "origin": origin}


def _is_on_one_cpu(X: Any) -> bool:
    return isinstance(X, jax.Array) and [device.platform for device in X.sharding.device_set] == ["cpu"]


def _is_remote(array: Any) -> bool:
    return isinstance(array, jax.Array) and not array.is_fully_addressable


def _column_sums(A: Any, y: Any, weight: Any) -> Any:
    return A.sum(axis=0) if weight is None else weight @ A


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _device_sum(
    term: Callable[..., Any], size: int, sharding: NamedSharding | None, rows: Any, origin: Any, args: Any
) -> Any:
    axes = sharding.spec[0] if sharding is not None and len(sharding.spec) else None

    def local(rows: Any, origin: Any, args: Any) -> Any:
        sums = sum_blocks(lambda X, y, weight: term(X - origin[None], y, weight, *args), rows, size)
        return sums if axes is None else jax.lax.psum(sums, axes)

    if sharding is None or axes is None:
        return local(rows, origin, args)
    whole = PartitionSpec()
    specs = (PartitionSpec(axes), whole, whole)
    return jax.shard_map(local, mesh=sharding.mesh, in_specs=specs, out_specs=whole, check_vma=False)(
        rows, origin, args
    )
