"""A SciPy sparse matrix as a pytree, so that compiled code can multiply by it in memory that follows its non-zeros."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from derivjax.pytree import pytree_dataclass, static


@pytree_dataclass
class SparseRows:
    """The entries `values[i]` at `(rows[i], columns[i])`, in order of their rows. Row j's begin at `starts[j]`."""

    values: Any
    rows: Any
    columns: Any
    starts: Any
    shape: tuple[int, int] = static()
    room: int = static(default=0)  # the most entries that a call of `take` can gather

    ndim = 2
    __array_ufunc__ = None  # so that a NumPy array times this comes to `__rmatmul__`

    @classmethod
    def of(cls, X: Any, batch_size: int = 0) -> "SparseRows":
        """X, from which `take` may gather `batch_size` distinct rows."""
        X = scipy.sparse.csr_array(X)
        lengths = np.diff(X.indptr)
        values = jnp.asarray(X.data.view())
        return cls(
            values=values if X.dtype.kind == "f" else values.astype(float),
            rows=np.repeat(np.arange(len(lengths), dtype=X.indices.dtype), lengths),
            columns=X.indices.view(),
            starts=X.indptr.view(),
            shape=(len(lengths), X.shape[-1]),  # pyright: ignore[reportOptionalSubscript]
            room=int(np.sort(lengths)[len(lengths) - batch_size :].sum()),
        )

    @property
    def dtype(self) -> Any:
        return self.values.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __matmul__(self, w: Any) -> jax.Array:
        """X w, for w (n,) or (n, K)."""
        return self._sum(w, self.columns, self.rows, self.shape[0])

    def __rmatmul__(self, r: Any) -> jax.Array:
        """r X, for r (m,) or (K, m)."""
        return self._sum(r.T, self.rows, self.columns, self.shape[1]).T

    def take(self, chosen: jax.Array) -> "SparseRows":
        """Those rows. A compiled shape is fixed, so the places that they leave over hold zeros."""
        first = self.starts[chosen]
        lengths = self.starts[chosen + 1] - first
        starts = jnp.cumulative_sum(lengths, include_initial=True)
        rows = jnp.repeat(jnp.arange(len(chosen)), lengths, total_repeat_length=self.room)
        places = jnp.arange(self.room)
        source = jnp.where(places < starts[-1], (first - starts[:-1])[rows] + places, len(self.values))
        values, columns = (part.at[source].get(mode="fill", fill_value=0) for part in (self.values, self.columns))
        shape = len(chosen), self.shape[1]
        return dataclasses.replace(self, values=values, rows=rows, columns=columns, starts=starts, shape=shape)

    def _sum(self, vectors: Any, sources: Any, targets: Any, size: int) -> jax.Array:
        terms = self.values.reshape(-1, *[1] * (vectors.ndim - 1)) * jnp.asarray(vectors)[sources]
        return jax.ops.segment_sum(terms, targets, size)
