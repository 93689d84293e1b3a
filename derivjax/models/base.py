"""What the built-in models share: their parameters, their reference gradient, and how they read and average rows."""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import scipy.sparse

from derivjax.fused.sparse import SparseRows
from derivjax.pytree import pytree_dataclass

Task = Literal["regression", "binary", "multiclass"]

DENSE_ONLY = (
    "X is a sparse matrix, which only the linear models take: not networks, kernel machines or a dj.Model. "
    "Pass X.toarray() if that fits in memory, or reduce its columns first, as with TruncatedSVD."
)


class Affine(NamedTuple):
    """The map `X @ weights + bias`: weights (n,) with a bias (), or weights (n, K) with a bias (K,)."""

    weights: Any
    bias: Any


@pytree_dataclass
class WithOffset:
    """A linear model's targets, with a known term to add to each row's scores. Solvers slice it as they would y."""

    y: Any
    offset: Any  # (m,), or (m, K) for K scores

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: Any) -> "WithOffset":
        return WithOffset(y=self.y[rows], offset=self.offset[rows])


def without_offset(y: Any) -> Any:
    """The targets alone."""
    return y.y if isinstance(y, WithOffset) else y


class HostRows(NamedTuple):
    """A NumPy or SciPy X that has been validated. A model predicts from it in NumPy, so that no size compiles."""

    X: Any


class AutodiffReference:
    """Gives a model the reference that its hand gradient is checked against."""

    def autodiff_grad(
        self: Any, params: Any, X: Any, y: Any, sample_weight: Any = None, m: Any = None, **options: Any
    ) -> Any:
        """`jax.grad` of `loss`. It shares no code with the hand gradient beyond reading the arguments."""
        return jax.grad(self.loss)(params, X, y, sample_weight=sample_weight, m=m, **options)


def as_floats(values: Any) -> jax.Array:
    """`values` as a JAX array. Integers and booleans become JAX's default float."""
    array = jnp.asarray(values)
    return array if jnp.issubdtype(array.dtype, jnp.inexact) else array.astype(float)


def as_features(X: Any, n: int | None = None, *, sparse: bool = False) -> Any:
    """`X` as a float matrix (m, n), with `n` columns if that is given. It may be `sparse` only if that is allowed."""
    if scipy.sparse.issparse(X) and not sparse:
        raise ValueError(DENSE_ONLY)
    if not isinstance(X, SparseRows) and not scipy.sparse.issparse(X):
        X = as_floats(X)
    if X.ndim != 2:
        raise ValueError(f"X must be a matrix with one row per example, but it has shape {X.shape}.")
    if n is not None and X.shape[1] != n:
        raise ValueError(f"X has {X.shape[1]} features, but the parameters are for {n}.")
    return SparseRows.of(X) if scipy.sparse.issparse(X) else X


def as_column(values: Any, rows: int, name: str) -> jax.Array:
    """One value per row, as a vector (rows,). A column (rows, 1) is flattened; nothing else is reshaped."""
    array = jnp.asarray(values)
    if array.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"{name} must hold one value for each of the {rows} rows of X, but has shape {array.shape}.")
    return array.reshape(rows)


def as_offset(values: Any, shape: tuple[int, ...]) -> jax.Array:
    """One offset for each of the scores, which have that shape."""
    if len(shape) == 1:
        return as_column(values, shape[0], "offset")
    array = jnp.asarray(values)
    if array.shape != shape:
        raise ValueError(f"offset must hold one value for each row and class, {shape}, but has shape {array.shape}.")
    return array


def as_affine(params: Any, ndim: int, name: str = "params") -> Affine:
    """`params` as float arrays, if its weights have `ndim` axes and its bias has one entry per output."""
    if not isinstance(params, Affine):
        raise ValueError(f"{name} must be a dj.Affine(weights, bias), not a {type(params).__name__}.")
    weights, bias = as_floats(params.weights), as_floats(params.bias)
    if weights.ndim != ndim:
        expected = "(features,)" if ndim == 1 else "(features, outputs)"
        raise ValueError(f"{name}.weights must have shape {expected}, but has shape {weights.shape}.")
    if bias.shape != weights.shape[1:]:
        raise ValueError(f"{name}.bias must have shape {weights.shape[1:]}, but has shape {bias.shape}.")
    return Affine(weights, bias)


def affine_map(params: Affine, X: Any) -> Any:
    """`X @ weights + bias`, of shape (m,) or (m, K)."""
    return X @ params.weights + params.bias[None]


class Mean(NamedTuple):
    """The weighted mean over the rows in hand, and the size `m` of the whole set, which divides the penalty."""

    share: Any  # each row's part of the mean: one number for all, or (rows,)
    m: Any

    @classmethod
    def over(cls, X: jax.Array, sample_weight: Any = None, m: Any = None) -> "Mean":
        """`m` defaults to the number of rows of `X`, or the sum of their weights. Weights all 0 give a mean of 0."""
        if not len(X):
            raise ValueError("X has no rows.")
        if m is not None and jnp.ndim(m):
            raise ValueError(f"m must be one number, the size of the whole set, but has shape {jnp.shape(m)}.")
        if sample_weight is None:
            return cls(1 / len(X), len(X) if m is None else m)
        weights = as_column(sample_weight, len(X), "sample_weight").astype(X.dtype)
        total = weights.sum()
        return cls(weights / jnp.where(total == 0, 1, total), total if m is None else m)

    def weigh(self, values: Any) -> Any:
        """Each row of `values`, (rows,) or (rows, K), times its share: the chain rule through `of`."""
        return scale_rows(values, self.share)

    def of(self, values: Any) -> Any:
        """The mean over rows of the sum along each row."""
        return self.weigh(values).sum()


def scale_rows(values: Any, factors: Any) -> Any:
    """`values` (rows, ...) with each row multiplied by its entry of `factors` (rows,), or all by one number.

    None stands for 1.
    """
    if factors is None:
        return values
    return values * (factors.reshape(-1, *[1] * (values.ndim - 1)) if getattr(factors, "ndim", 0) else factors)
