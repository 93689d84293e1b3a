"""What kernel machines share, and the two that are smooth: kernel ridge and kernel logistic regression."""

from collections.abc import Callable
from dataclasses import field, replace
from functools import partial
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from derivjax.fused.gram import bucket, gram_pull_back, pad_rows
from derivjax.kernels import Gaussian
from derivjax.kernels.arguments import as_setting
from derivjax.kernels.base import as_kernel
from derivjax.kernels.standard import with_widths
from derivjax.models.base import Affine, AutodiffReference, Mean, Task, as_affine, as_column, as_features
from derivjax.models.losses import LOGISTIC, SQUARED, Pointwise, binary_probabilities
from derivjax.pytree import pytree_dataclass


@pytree_dataclass
class KernelMachine(AutodiffReference):
    """A linear model in a kernel's feature space, whose weights are a sum over centres: w = Σ a_j φ(c_j).

    `params.weights` is a. With K = k(X, centres) and Kc = k(centres, centres), the scores are z = K a + b and
    ‖w‖² = aᵀ Kc a. For a loss l of each score, the share s of each row in the mean, and two numbers u and v:

        J     = u Σ s l(z, y) + v aᵀ Kc a / 2
        dJ/da = Kᵀ r + v Kc a,   dJ/db = Σ r,       where r = u s dl/dz

    `loss` and `grad` take `sample_weight`, and `m`: the size of the whole set when X is a batch of it. The default
    kernel is a Gaussian whose width `fit` takes from the training data. Before a fit, the centres stand in for that.
    """

    kernel: Any = Gaussian(sigma=None)
    centres: Any = field(default=None, repr=False)

    task: ClassVar[Task]
    pointwise: ClassVar[Any]
    intercept: ClassVar[bool] = True

    def __post_init__(self) -> None:
        vars(self).update(kernel=as_kernel(self.kernel), centres=_as_centres(self.centres))

    def bind(self, X: Any) -> Self:
        """This model with the rows of X (c, n) as its centres."""
        return replace(self, centres=X)

    def init(self, X: Any, y: Any) -> Affine:
        """Zeros: one weight for each centre or, before `bind`, for each row of X."""
        centres, outputs = _as_centres(X) if self.centres is None else self.centres, self._outputs(y)
        return Affine(np.zeros((len(centres), *outputs), centres.dtype), np.zeros(outputs, centres.dtype))

    def loss(self, params: Affine, X: Any, y: Any, sample_weight: Any = None, m: Any = None) -> jax.Array:
        """J, for X (rows, n) and y (rows,)."""
        return self._for_jax()._loss(*self._read(params, X, y, sample_weight, m))

    def grad(self, params: Affine, X: Any, y: Any, sample_weight: Any = None, m: Any = None) -> Affine:
        """The gradient of J. It makes each row of K once and half of Kc, and stores neither."""
        return self._for_jax()._grad(*self._read(params, X, y, sample_weight, m))

    def loss_and_grad(
        self, params: Affine, X: Any, y: Any, sample_weight: Any = None, m: Any = None
    ) -> tuple[jax.Array, Affine]:
        """`loss` and `grad` together, at the cost of `grad`."""
        return self._for_jax()._loss_and_grad(*self._read(params, X, y, sample_weight, m))

    def row_slopes(self, z: Any, y: Any, mean: Mean) -> Any:
        """r = u s dl/dz, for NumPy or JAX arrays."""
        return self._strengths(mean.m)[0] * mean.weigh(self.pointwise.slope(z, self.pointwise.targets(y, z)))

    def centre_slopes(self, a: Any, mean: Mean) -> Any:
        """v a. In feature space dJ/dw = Σ r_i φ(x_i) + Σ v a_j φ(c_j), and `grad` and the solvers all start there."""
        return self._strengths(mean.m)[1] * a

    @jax.jit
    def _loss(self, params: Affine, X: jax.Array, y: jax.Array, mean: Mean) -> jax.Array:
        (a, b), (u, v) = params, self._strengths(mean.m)
        z = self.kernel(X, self.centres) @ a + b[None]
        penalty = jnp.sum(a * (self.kernel(self.centres, self.centres) @ a)) / 2
        return u * mean.of(self.pointwise.value(z, self.pointwise.targets(y, z))) + v * penalty

    @jax.jit
    def _grad(self, *args: Any) -> Affine:
        return self._loss_and_grad(*args)[1]  # the compiler drops the loss

    @jax.jit
    def _loss_and_grad(self, params: Affine, X: jax.Array, y: jax.Array, mean: Mean) -> tuple[jax.Array, Affine]:
        (a, b), u = params, self._strengths(mean.m)[0]

        def residual_and_loss(z: jax.Array, y: jax.Array, share: jax.Array) -> tuple[jax.Array, jax.Array]:
            z, part = z + b[None], mean._replace(share=share)
            return self.row_slopes(z, y, part), u * part.weigh(self.pointwise.value(z, self.pointwise.targets(y, z)))

        da, db, losses = gram_pull_back(residual_and_loss, self.kernel, X, self.centres, a, y, mean.share)
        pull = self.kernel.times(self.centres, None, self.centre_slopes(a, mean))
        grad = Affine((da + pull).astype(a.dtype), (db * self.intercept).astype(b.dtype))
        return losses.sum() + jnp.sum(a * pull) / 2, grad

    def _apply(self, link: Callable[[jax.Array], jax.Array], params: Affine, X: Any) -> jax.Array:
        """`link` of the scores. NumPy rows and centres are padded first, so that sizes share compiled code."""
        model, arrays = self._for_jax(), (X, self.centres, getattr(params, "weights", None))
        on_host = all(isinstance(array, np.ndarray) and array.size for array in arrays)
        if not on_host or X.ndim != 2 or params.weights.shape[:1] != self.centres.shape[:1]:
            return model._link_scores(link, self._params(params), self._features(X))
        rows, centres = len(X), bucket(len(self.centres))
        vars(model)["centres"] = pad_rows(model.centres, centres, "edge")
        params = Affine(pad_rows(params.weights.view(), centres, "constant"), np.array(params.bias))
        scores = model._link_scores(link, params, pad_rows(X.view(), 1 if rows == 1 else bucket(rows), "edge"))
        return jax.device_put(np.asarray(scores)[:rows])

    @partial(jax.jit, static_argnames="link")
    def _link_scores(self, link: Callable[[jax.Array], jax.Array], params: Affine, X: Any) -> jax.Array:
        a, b = self._params(params)
        return link(self.kernel.times(self._features(X), self.centres, a) + b[None])

    def _for_jax(self) -> Self:
        """A copy whose kernel has all its widths.

        It has a new view of the centres, since JAX remembers an array's conversion, whatever the float width.
        """
        model = jax.tree.map(lambda leaf: leaf.view() if isinstance(leaf, np.ndarray) else leaf, self)
        if self.centres is not None:
            vars(model)["kernel"] = with_widths(model.kernel, model.centres)
        return model

    def _params(self, params: Affine) -> Affine:
        if self.centres is None:
            raise ValueError(
                f"This {type(self).__name__} has no centres yet. Use model.bind(X), or result.model after a fit."
            )
        a, b = as_affine(params, self._weight_axes(params))
        if len(a) != len(self.centres):
            raise ValueError(f"params.weights has {len(a)} rows, but the model has {len(self.centres)} centres.")
        return Affine(a, b if self.intercept else np.zeros(b.shape, b.dtype))

    def _features(self, X: Any) -> jax.Array:
        return as_features(X, self.centres.shape[1])

    def _read(
        self, params: Affine, X: Any, y: Any, sample_weight: Any, m: Any
    ) -> tuple[Affine, jax.Array, jax.Array, Mean]:
        params, X = self._params(params), self._features(X)
        return params, X, as_column(y, len(X), "y"), Mean.over(X, sample_weight, m)

    def _strengths(self, m: Any) -> tuple[Any, Any]:
        """u and v, for a set of m rows."""
        raise NotImplementedError

    def _outputs(self, y: Any) -> tuple[int, ...]:
        """The shape of one row's scores."""
        return ()

    def _weight_axes(self, params: Affine) -> int:
        return 1


def _as_centres(centres: Any) -> Any:
    """A float matrix of the model's own. NumPy's float64 is kept, whatever JAX's settings."""
    if centres is None:
        return None
    if not isinstance(centres, jax.Array) and not scipy.sparse.issparse(centres):
        centres = np.array(centres)
        if centres.dtype.kind not in "iubf" or not np.isfinite(centres := centres * 1.0).all():
            raise ValueError("The centres must be finite real numbers.")
        centres.flags.writeable = False
    if centres.ndim != 2 or not centres.size:
        raise ValueError(f"The centres must be a matrix with one centre per row, but they have shape {centres.shape}.")
    return centres if isinstance(centres, np.ndarray) else as_features(centres)


@pytree_dataclass
class SmoothMachine(KernelMachine):
    """A mean loss plus l2 ‖w‖² / 2m, as in the linear models."""

    l2: Any = 1.0

    pointwise: ClassVar[Pointwise]

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(l2=as_setting(self.l2, "l2", zero=True))

    def hvp(self, params: Affine, v: Affine, X: Any, y: Any, sample_weight: Any = None, m: Any = None) -> Affine:
        """The Hessian of J times v = (da, db): (Kᵀ dr + l2 Kc da / m, Σ dr), for dr = s (d²l/dz²) (K da + db)."""
        return self._for_jax()._hvp(self._params(v), *self._read(params, X, y, sample_weight, m))

    def row_curvatures(self, z: Any, y: Any, mean: Mean) -> Any:
        """dr/dz = s d²l/dz², for NumPy or JAX arrays."""
        ones = z.__array_namespace__().ones_like(z)
        return mean.weigh(self.pointwise.curvature(z, self.pointwise.targets(y, z)).times(ones))

    @jax.jit
    def _hvp(self, v: Affine, params: Affine, X: jax.Array, y: jax.Array, mean: Mean) -> Affine:
        def slope_changes(both: jax.Array, y: jax.Array, share: jax.Array) -> jax.Array:
            z, dz = both[:, 0] + params.bias, both[:, 1] + v.bias
            return self.row_curvatures(z, y, mean._replace(share=share)) * dz

        both = jnp.stack([params.weights, v.weights], axis=1)
        da, db = gram_pull_back(slope_changes, self.kernel, X, self.centres, both, y, mean.share)
        da += self.kernel.times(self.centres, None, self.centre_slopes(v.weights, mean))
        return Affine(da.astype(params.weights.dtype), (db * self.intercept).astype(params.bias.dtype))

    def _strengths(self, m: Any) -> tuple[Any, Any]:
        return 1, self.l2 / m


@pytree_dataclass
class KernelRidge(SmoothMachine):
    """Ridge regression in a kernel's feature space. It has no bias: `params.bias` is ignored and stays 0.

    For X (m, n), y (m,), weights a (c,), K = k(X, centres), Kc = k(centres, centres) and h = K a:

        J     = Σ (h - y)² / 2m + l2 aᵀ Kc a / 2m
        dJ/da = (Kᵀ (h - y) + l2 Kc a) / m

    When the centres are the rows of X, that is K ((K + l2 I) a - y) / m, which vanishes at a = (K + l2 I)⁻¹ y.
    """

    task: ClassVar[Task] = "regression"
    pointwise: ClassVar[Pointwise] = SQUARED
    intercept: ClassVar[bool] = False

    def predict(self, params: Affine, X: Any) -> jax.Array:
        """h = K a, of shape (m,)."""
        return self._apply(jnp.positive, params, X)


@pytree_dataclass
class KernelLogisticRegression(SmoothMachine):
    """Logistic regression in a kernel's feature space, for two classes.

    For X (m, n), y (m,) in {0, 1}, weights a (c,), K = k(X, centres), Kc = k(centres, centres), h = sigmoid(K a + b):

        J     = -Σ (y log h + (1 - y) log(1 - h)) / m + l2 aᵀ Kc a / 2m
        dJ/da = (Kᵀ (h - y) + l2 Kc a) / m,      dJ/db = Σ (h - y) / m
    """

    task: ClassVar[Task] = "binary"
    pointwise: ClassVar[Pointwise] = LOGISTIC

    def decision_function(self, params: Affine, X: Any) -> jax.Array:
        """The log-odds of class 1, (m,)."""
        return self._apply(jnp.positive, params, X)

    def predict_proba(self, params: Affine, X: Any) -> jax.Array:
        """The probabilities of classes 0 and 1, (m, 2)."""
        return self._apply(binary_probabilities, params, X)

    def predict(self, params: Affine, X: Any) -> jax.Array:
        """The likelier class, (m,)."""
        return self._apply(_likelier, params, X)


def _likelier(z: jax.Array) -> jax.Array:
    return (z > 0).astype(int)
