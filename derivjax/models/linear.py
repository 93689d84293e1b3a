"""Linear, logistic and softmax regression: one affine map, three pointwise losses, and one chain rule for them all."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from derivjax.fused.linear import pull_back
from derivjax.models.base import (
    Affine,
    AutodiffReference,
    Mean,
    Task,
    affine_map,
    as_affine,
    as_column,
    as_features,
    scale_rows,
)
from derivjax.models.losses import Logistic, Loss, Softmax, Squared, one_hot
from derivjax.models.penalties import Penalty, as_strength
from derivjax.pytree import pytree_dataclass, static


@pytree_dataclass
class LinearModel(AutodiffReference):
    """A pointwise loss l of the scores z = X w + b, averaged over rows, plus penalties on w.

    With s the share of each row in the mean (1/m, or its sample weight over their sum):

        J = Σ s l(z, y) + Σ l2 w² / 2m + Σ l1 |w| / m

    Every method takes `sample_weight`, and `m`: the size of the whole set when X is a batch of it.
    """

    l2: Any = 0.0
    l1: Any = 0.0
    intercept: bool = static(default=True)

    task: ClassVar[Task]
    pointwise: ClassVar[type[Loss]]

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
        outputs = (int(y.max() if hasattr(y, "max") else np.max(y)) + 1,) if self.task == "multiclass" else ()
        return Affine(np.zeros((X.shape[1], *outputs), dtype), np.zeros(outputs, dtype))

    def loss(self, params: Affine, X: Any, y: Any, sample_weight: Any = None, m: Any = None) -> jax.Array:
        """J, for X (rows, n) and y (rows,)."""
        params, X, y, mean, penalty = self._read(params, X, y, sample_weight, m)
        z = affine_map(params, X)
        return mean.of(self.pointwise.value(z, self._targets(y, z))) + penalty.value(params.weights) / mean.m

    def grad(self, params: Affine, X: Any, y: Any, sample_weight: Any = None, m: Any = None) -> Affine:
        """The gradient of J. Since dz = X dw + db, with r = s dl/dz:

        dJ/dw = Xᵀ r + (l2 w + l1 sign(w)) / m        sign(0) = 0
        dJ/db = Σ r
        """
        params, X, y, mean, penalty = self._read(params, X, y, sample_weight, m)
        weights, bias = pull_back(self._residual, (params,), X, y, mean.share)
        return self._like(params, weights + penalty.slope(params.weights) / mean.m, bias)

    def loss_and_grad(
        self, params: Affine, X: Any, y: Any, sample_weight: Any = None, m: Any = None
    ) -> tuple[jax.Array, Affine]:
        """`loss` and `grad` together, from one read of X."""
        params, X, y, mean, penalty = self._read(params, X, y, sample_weight, m)
        weights, bias, losses = pull_back(self._residual_and_loss, (params,), X, y, mean.share)
        grad = self._like(params, weights + penalty.slope(params.weights) / mean.m, bias)
        return losses.sum() + penalty.value(params.weights) / mean.m, grad

    def hvp(self, params: Affine, v: Affine, X: Any, y: Any, sample_weight: Any = None, m: Any = None) -> Affine:
        """The Hessian of J times `v`: the change in the gradient along v = (dw, db).

        With dz = X dw + db and dr = s (d²l/dz²) dz, it is (Xᵀ dr + l2 dw / m, Σ dr).
        """
        params, X, y, mean, penalty = self._read(params, X, y, sample_weight, m)
        v = self._affine(v, "v")
        if v.weights.shape != params.weights.shape:
            raise ValueError(f"v.weights has shape {v.weights.shape}, but params.weights has {params.weights.shape}.")
        weights, bias = pull_back(self._residual_change, (params, v), X, y, mean.share)
        return self._like(params, weights + penalty.curvature(v.weights) / mean.m, bias)

    def hessian(self, params: Affine, X: Any, y: Any, sample_weight: Any = None, m: Any = None) -> Affine:
        """The Hessian of J, nested as `jax.hessian` nests it: `H.weights.bias` is d²J/dw db.

        With D = s d²l/dz², a number for each row or, for softmax, a K x K matrix:

            d²J/dw² = Xᵀ D X + diag(l2) / m,    d²J/dw db = Xᵀ D,    d²J/db² = Σ D
        """
        params, X, y, mean, penalty = self._read(params, X, y, sample_weight, m)
        z, (rows, n), K = affine_map(params, X), X.shape, params.bias.size

        def column(unit: jax.Array) -> jax.Array:
            dz = jnp.broadcast_to(unit.reshape(params.bias.shape), z.shape)
            return self._residual_change(z, dz, y, mean.share).reshape(rows, K)

        D = jax.vmap(column, out_axes=2)(jnp.eye(K, dtype=z.dtype))
        ww = jnp.einsum("ijkl,ip->jkpl", X[:, :, None, None] * D[:, None], X).reshape(n * K, n * K)
        ww += jnp.diag(penalty.l2.ravel() / mean.m)
        wb, bb = jnp.einsum("ikl,ij->jkl", D, X) * self.intercept, D.sum(axis=0) * self.intercept
        w, b = params.weights.shape, params.bias.shape
        return Affine(
            Affine(ww.reshape(w + w), wb.reshape(w + b)),
            Affine(jnp.moveaxis(wb, 2, 0).reshape(b + w), bb.reshape(b + b)),
        )

    def _scores(self, params: Affine, X: Any) -> jax.Array:
        params = self._affine(params)
        return affine_map(params, as_features(X, len(params.weights)))

    def _affine(self, params: Affine, name: str = "params") -> Affine:
        params = as_affine(params, 2 if self.task == "multiclass" else 1, name)
        return params if self.intercept else params._replace(bias=jnp.zeros_like(params.bias))

    def _read(
        self, params: Affine, X: Any, y: Any, sample_weight: Any, m: Any
    ) -> tuple[Affine, jax.Array, jax.Array, Mean, Penalty]:
        params = self._affine(params)
        X = as_features(X, len(params.weights))
        mean, penalty = Mean.over(X, sample_weight, m), Penalty.on(params.weights, self.l2, self.l1)
        return params, X, as_column(y, len(X), "y"), mean, penalty

    @classmethod
    def _residual(cls, z: jax.Array, y: jax.Array, share: Any) -> jax.Array:
        return scale_rows(cls.pointwise.slope(z, cls._targets(y, z)), share)

    @classmethod
    def _residual_and_loss(cls, z: jax.Array, y: jax.Array, share: Any) -> tuple[jax.Array, jax.Array]:
        return cls._residual(z, y, share), scale_rows(cls.pointwise.value(z, cls._targets(y, z)), share)

    @classmethod
    def _residual_change(cls, z: jax.Array, dz: jax.Array, y: jax.Array, share: Any) -> jax.Array:
        return scale_rows(cls.pointwise.curvature(z, cls._targets(y, z), dz), share)

    @classmethod
    def _targets(cls, y: jax.Array, z: jax.Array) -> jax.Array:
        return one_hot(y, z.shape[1], z.dtype) if cls.task == "multiclass" else y.astype(jnp.result_type(z, y))

    def _like(self, params: Affine, weights: jax.Array, bias: jax.Array) -> Affine:
        """A derivative with the dtypes of `params`. Without an intercept, nothing depends on the bias."""
        bias = bias if self.intercept else jnp.zeros_like(bias)
        return Affine(weights.astype(params.weights.dtype), bias.astype(params.bias.dtype))


@pytree_dataclass
class LinearRegression(LinearModel):
    """Least squares; ridge with `l2`, the lasso with `l1`, and the elastic net with both.

    For X (m, n), y (m,), weights w (n,) and h = X w + b:

        J       = Σ (h - y)² / 2m + Σ l2 w² / 2m + Σ l1 |w| / m
        dJ/dw   = (Xᵀ (h - y) + l2 w + l1 sign(w)) / m,      dJ/db = Σ (h - y) / m
        d²J/dw² = (Xᵀ X + diag(l2)) / m

    `l2` and `l1` are numbers, or one per weight. With `intercept=False`, b is ignored and stays 0.
    """

    task: ClassVar[Task] = "regression"
    pointwise: ClassVar[type[Loss]] = Squared

    def predict(self, params: Affine, X: Any) -> jax.Array:
        """h = X w + b, of shape (m,)."""
        return self._scores(params, X)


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
    pointwise: ClassVar[type[Loss]] = Logistic

    def decision_function(self, params: Affine, X: Any) -> jax.Array:
        """The log-odds of class 1, (m,)."""
        return self._scores(params, X)

    def predict_proba(self, params: Affine, X: Any) -> jax.Array:
        """The probabilities of classes 0 and 1, (m, 2)."""
        z = self._scores(params, X)
        return Logistic.output(jnp.stack([-z, z], axis=1))

    def predict(self, params: Affine, X: Any) -> jax.Array:
        """The likelier class, (m,)."""
        return (self._scores(params, X) > 0).astype(int)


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
    pointwise: ClassVar[type[Loss]] = Softmax

    def decision_function(self, params: Affine, X: Any) -> jax.Array:
        """The logits, (m, K). With two classes there is one per row: the log-odds of class 1."""
        z = self._scores(params, X)
        return z[:, 1] - z[:, 0] if z.shape[1] == 2 else z

    def predict_proba(self, params: Affine, X: Any) -> jax.Array:
        """The probability of each class, (m, K)."""
        return Softmax.output(self._scores(params, X))

    def predict(self, params: Affine, X: Any) -> jax.Array:
        """The likeliest class, (m,)."""
        return self._scores(params, X).argmax(axis=1)
