"""What linear models share, and three of them: linear, logistic and softmax regression."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from derivjax.fused.sparse import SparseRows
from derivjax.models import chain
from derivjax.models.base import (
    Affine,
    AutodiffReference,
    HostRows,
    Mean,
    Task,
    WithOffset,
    affine_map,
    as_affine,
    as_column,
    as_features,
    as_offset,
    without_offset,
)
from derivjax.models.losses import LOGISTIC, SOFTMAX, SQUARED, Pointwise, binary_probabilities
from derivjax.models.penalties import Penalty, as_strength
from derivjax.pytree import pytree_dataclass, static


@pytree_dataclass
class LinearModel(AutodiffReference):
    """A pointwise loss l of the scores z = X w + b, averaged over rows, plus penalties on w.

    With s the share of each row in the mean (1/m, or its sample weight over their sum):

        J = Σ s l(z, y) + Σ l2 w² / 2m + Σ l1 |w| / m

    J and its derivatives take `sample_weight`, and `m`: the size of the whole set when X is a batch of it. They and the
    predictions take `offset`, a known term that is added to z. X may be a SciPy sparse matrix. The derivatives of the
    first term are those of `chain`, which the solvers call too.
    """

    l2: Any = 0.0
    l1: Any = 0.0
    intercept: bool = static(default=True)

    task: ClassVar[Task]
    pointwise: ClassVar[Pointwise]

    def __post_init__(self) -> None:
        if not isinstance(self.intercept, bool | np.bool_):
            raise ValueError(f"intercept must be True or False, not {self.intercept!r}.")
        vars(self).update(l2=as_strength(self.l2, "l2"), l1=as_strength(self.l1, "l1"), intercept=bool(self.intercept))

    def init(self, X: Any, y: Any) -> Affine:
        """Zeros, in the precision of X."""
        X = X if hasattr(X, "dtype") else np.asarray(X)
        if X.ndim != 2:
            raise ValueError(f"X must be a matrix with one row per example, but it has shape {X.shape}.")
        dtype = X.dtype if jnp.issubdtype(X.dtype, jnp.floating) else float
        y = without_offset(y)
        outputs = (int(y.max() if hasattr(y, "max") else np.max(y)) + 1,) if self.pointwise.joint else ()
        return Affine(np.zeros((X.shape[1], *outputs), dtype), np.zeros(outputs, dtype))

    def loss(
        self, params: Affine, X: Any, y: Any, sample_weight: Any = None, m: Any = None, *, offset: Any = None
    ) -> jax.Array:
        """J, for X (rows, n) and y (rows,)."""
        params, X, y, mean, penalty = self._read(params, X, y, sample_weight, m, offset)
        return chain.value(self.pointwise, params, X, y, mean.share) + penalty.value(params.weights) / mean.m

    def grad(
        self, params: Affine, X: Any, y: Any, sample_weight: Any = None, m: Any = None, *, offset: Any = None
    ) -> Affine:
        """The gradient of J. Since dz = X dw + db, with r = s dl/dz:

        dJ/dw = Xᵀ r + (l2 w + l1 sign(w)) / m        sign(0) = 0
        dJ/db = Σ r
        """
        return self._gradient(*self._read(params, X, y, sample_weight, m, offset), with_value=False)[1]

    def loss_and_grad(
        self, params: Affine, X: Any, y: Any, sample_weight: Any = None, m: Any = None, *, offset: Any = None
    ) -> tuple[jax.Array, Affine]:
        """`loss` and `grad` together, from one read of X."""
        return self._gradient(*self._read(params, X, y, sample_weight, m, offset), with_value=True)

    def hvp(
        self, params: Affine, v: Affine, X: Any, y: Any, sample_weight: Any = None, m: Any = None, *, offset: Any = None
    ) -> Affine:
        """The Hessian of J times `v`: the change in the gradient along v = (dw, db).

        With dz = X dw + db and dr = s (d²l/dz²) dz, it is (Xᵀ dr + l2 dw / m, Σ dr).
        """
        params, X, y, mean, penalty = self._read(params, X, y, sample_weight, m, offset)
        v = self._affine(v, "v")
        if v.weights.shape != params.weights.shape:
            raise ValueError(f"v.weights has shape {v.weights.shape}, but params.weights has {params.weights.shape}.")
        weights, bias = chain.hessian_times(self.pointwise, params, v, X, y, mean.share)
        return self._like(params, weights + penalty.curvature(v.weights) / mean.m, bias)

    def hessian(
        self, params: Affine, X: Any, y: Any, sample_weight: Any = None, m: Any = None, *, offset: Any = None
    ) -> Affine:
        """The Hessian of J, nested as `jax.hessian` nests it: `H.weights.bias` is d²J/dw db.

        With D = s d²l/dz², a number for each row or, for softmax, a K x K matrix:

            d²J/dw² = Xᵀ D X + diag(l2) / m,    d²J/dw db = Xᵀ D,    d²J/db² = Σ D
        """
        params, rows, y, mean, penalty = self._read(params, X, y, sample_weight, m, offset)
        z, n, K = affine_map(params, rows), rows.shape[1], params.bias.size
        curvature, share = self.pointwise.curvature(*chain.loss_inputs(self.pointwise, z, y)), mean.share
        if isinstance(rows, SparseRows):  # SciPy multiplies two sparse matrices, so this case cannot be traced
            rows, (curvature, share) = scipy.sparse.csr_array(X, dtype=z.dtype), jax.device_get((curvature, share))
        H = jnp.asarray(chain.hessian(curvature, rows, share, signed=True), z.dtype)
        H = H.reshape(K, n + 1, K, n + 1).transpose(1, 0, 3, 2)
        ww = H[:n, :, :n].reshape(n * K, n * K) + jnp.diag(penalty.l2.ravel() / mean.m)
        wb, bw, bb = (part * self.intercept for part in (H[:n, :, n], H[n, :, :n], H[n, :, n]))
        w, b = params.weights.shape, params.bias.shape
        return Affine(Affine(ww.reshape(w + w), wb.reshape(w + b)), Affine(bw.reshape(b + w), bb.reshape(b + b)))

    def _gradient(
        self, params: Affine, X: Any, y: Any, mean: Mean, penalty: Penalty, with_value: bool
    ) -> tuple[Any, Affine]:
        (weights, bias), value = chain.gradient(self.pointwise, params, X, y, mean.share, with_value)
        grad = self._like(params, weights + penalty.slope(params.weights) / mean.m, bias)
        return value + penalty.value(params.weights) / mean.m if with_value else None, grad

    def _scores(self, params: Affine, X: Any, offset: Any) -> jax.Array:
        if isinstance(X, HostRows):
            z = affine_map(params, X.X) if self.intercept else X.X @ params.weights
            return z if offset is None else z + offset
        z = self._linear_part(params, X)
        return z if offset is None else z + as_offset(offset, z.shape).astype(z.dtype)

    def _linear_part(self, params: Affine, X: Any) -> jax.Array:
        params = self._affine(params)
        traced = any(isinstance(leaf, jax.core.Tracer) for leaf in params)  # pyright: ignore[reportAttributeAccessIssue]
        if scipy.sparse.issparse(X) and X.shape[1:] == params.weights.shape[:1] and not traced:
            return jnp.asarray(affine_map(jax.device_get(params), X))  # or each number of non-zeros would compile
        return affine_map(params, as_features(X, len(params.weights), sparse=True))

    def _affine(self, params: Affine, name: str = "params") -> Affine:
        params = as_affine(params, 2 if self.pointwise.joint else 1, name)
        return params if self.intercept else params._replace(bias=jnp.zeros_like(params.bias))

    def _read(
        self, params: Affine, X: Any, y: Any, sample_weight: Any, m: Any, offset: Any
    ) -> tuple[Affine, Any, Any, Mean, Penalty]:
        params = self._affine(params)
        X = as_features(X, len(params.weights), sparse=True)
        mean, penalty = Mean.over(X, sample_weight, m), Penalty.on(params.weights, self.l2, self.l1)
        if isinstance(y, WithOffset):
            y, offset = y.y, y.offset
        y = as_column(y, len(X), "y")
        if offset is not None:
            y = WithOffset(y=y, offset=as_offset(offset, (len(X), *params.bias.shape)))
        return params, X, y, mean, penalty

    def _like(self, params: Affine, weights: jax.Array, bias: jax.Array) -> Affine:
        """A derivative with the dtypes of `params`. Without an intercept, nothing depends on the bias."""
        bias = bias if self.intercept else jnp.zeros_like(bias)
        return Affine(weights.astype(params.weights.dtype), bias.astype(params.bias.dtype))


@pytree_dataclass
class LinearRegressor(LinearModel):
    """A linear model of values, with one score for each row."""

    task: ClassVar[Task] = "regression"

    def predict(self, params: Affine, X: Any, *, offset: Any = None) -> jax.Array:
        """The prediction h for each row, (m,)."""
        return self.pointwise.output(self._scores(params, X, offset))


@pytree_dataclass
class LinearRegression(LinearRegressor):
    """Least squares; ridge with `l2`, the lasso with `l1`, and the elastic net with both.

    For X (m, n), y (m,), weights w (n,) and h = X w + b:

        J       = Σ (h - y)² / 2m + Σ l2 w² / 2m + Σ l1 |w| / m
        dJ/dw   = (Xᵀ (h - y) + l2 w + l1 sign(w)) / m,      dJ/db = Σ (h - y) / m
        d²J/dw² = (Xᵀ X + diag(l2)) / m

    `l2` and `l1` are numbers, or one per weight. With `intercept=False`, b is ignored and stays 0.
    """

    pointwise: ClassVar[Pointwise] = SQUARED


@pytree_dataclass
class LogisticRegression(LinearModel):
    """Two classes, with P(y = 1) = h = sigmoid(z) and z = X w + b.

    For X (m, n), y (m,) in {0, 1} and weights w (n,), since dh/dz = h (1 - h):

        J       = -Σ (y log h + (1 - y) log(1 - h)) / m + Σ l2 w² / 2m + Σ l1 |w| / m
        dl/dz   = (h - y) / (h (1 - h)) dh/dz = h - y
        dJ/dw   = (Xᵀ (h - y) + l2 w + l1 sign(w)) / m,      dJ/db = Σ (h - y) / m
        d²J/dw² = (Xᵀ diag(h (1 - h)) X + diag(l2)) / m

    `l2` and `l1` are numbers, or one per weight. With `intercept=False`, b is ignored and stays 0.
    """

    task: ClassVar[Task] = "binary"
    pointwise: ClassVar[Pointwise] = LOGISTIC

    def decision_function(self, params: Affine, X: Any, *, offset: Any = None) -> jax.Array:
        """The log-odds of class 1, (m,)."""
        return self._scores(params, X, offset)

    def predict_proba(self, params: Affine, X: Any, *, offset: Any = None) -> jax.Array:
        """The probabilities of classes 0 and 1, (m, 2)."""
        return binary_probabilities(self._scores(params, X, offset))

    def predict(self, params: Affine, X: Any, *, offset: Any = None) -> jax.Array:
        """The likelier class, (m,)."""
        return (self._scores(params, X, offset) > 0).astype(int)


@pytree_dataclass
class SoftmaxRegression(LinearModel):
    """K classes, with probabilities P = softmax(X W + b) along each row.

    For X (m, n), y (m,) in 0..K-1 with one-hot rows Y, and weights W (n, K), since d(log p_k)/dz_j = [k = j] - p_j:

        J              = -Σ Y log P / m + Σ l2 W² / 2m + Σ l1 |W| / m
        dJ/dW          = (Xᵀ (P - Y) + l2 W + l1 sign(W)) / m,      dJ/db = Σ (P - Y) / m
        d²J/dW_k dW_j  = (Xᵀ diag(p_k ([k = j] - p_j)) X + [k = j] diag(l2)) / m

    `l2` and `l1` are numbers, one per feature (n,) or one per weight (n, K). With `intercept=False`, b is ignored and
    stays 0.
    """

    task: ClassVar[Task] = "multiclass"
    pointwise: ClassVar[Pointwise] = SOFTMAX

    def decision_function(self, params: Affine, X: Any, *, offset: Any = None) -> jax.Array:
        """The logits, (m, K). With two classes there is one per row: the log-odds of class 1."""
        z = self._scores(params, X, offset)
        return z[:, 1] - z[:, 0] if z.shape[1] == 2 else z

    def predict_proba(self, params: Affine, X: Any, *, offset: Any = None) -> jax.Array:
        """The probability of each class, (m, K)."""
        return SOFTMAX.output(self._scores(params, X, offset))

    def predict(self, params: Affine, X: Any, *, offset: Any = None) -> jax.Array:
        """The likeliest class, (m,)."""
        return self._scores(params, X, offset).argmax(axis=1)
