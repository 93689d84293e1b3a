"""What a block of rows adds to the sums that a solver needs, for `Rows.sum`. The derivatives are those of `chain`.

Each takes A (rows, n), y (rows,), the rows' weights s or None, and the parameters as the model lays them out. A
`damping` of None stands for the true curvature, which may be negative.
"""

from typing import Any, NamedTuple

import jax
import scipy.sparse

from derivjax.fused.linear import transposed_times
from derivjax.fused.sparse import SparseRows
from derivjax.models import chain
from derivjax.models.base import Affine, affine_map, scale_rows, without_offset
from derivjax.models.losses import Curvature, Pointwise


def gradient(loss: Pointwise, A: Any, y: Any, s: Any, params: Affine) -> tuple[Affine, Any]:
    """The gradient of Σ s l, and its value."""
    return chain.gradient(loss, params, A, y, s, with_value=True)


def autodiff_gradient(loss: Pointwise, A: Any, y: Any, s: Any, params: Affine) -> tuple[Affine, Any]:
    """The same by `jax.grad`."""
    A = SparseRows.of(A) if scipy.sparse.issparse(A) else A
    return jax.value_and_grad(chain.value, argnums=1)(loss, params, A, y, s)[::-1]


def hessian(loss: Pointwise, A: Any, y: Any, s: Any, params: Affine, damping: Any, columns: Any) -> Any:
    """The damped Hessian, for `columns` of A (None for all) and the bias."""
    at = curvature(loss, A, y, params, damping)
    signed = damping is None and not loss.convex
    return chain.hessian(at, A if columns is None else A[:, columns], s, signed)


def normal_equation(loss: Pointwise, A: Any, y: Any, s: Any, params: Affine) -> tuple[Any, Affine]:
    """The Hessian and the gradient, while the block is in cache."""
    return hessian(loss, A, y, s, params, 0, None), chain.gradient(loss, params, A, y, s, with_value=False)[0]


def hessian_times(loss: Pointwise, A: Any, y: Any, s: Any, params: Affine, v: Affine) -> Affine:
    """The true Hessian times v."""
    return chain.hessian_times(loss, params, v, A, y, s)


def damped_times(loss: Pointwise, A: Any, y: Any, s: Any, params: Affine, damping: Any, v: Affine) -> Affine:
    """The damped Hessian times v."""
    return chain.hessian_times(loss, curvature(loss, A, y, params, damping), v, A, y, s)


def mean_hessian(loss: Pointwise, A: Any, y: Any, s: Any, params: Affine, damping: Any) -> Any:
    """The damped Hessian of one score whose curvature is the mean of a row's."""
    return chain.hessian(Curvature(_mean_curvature(curvature(loss, A, y, params, damping), A)), A, s)


def mean_diagonal(loss: Pointwise, A: Any, y: Any, s: Any, params: Affine, damping: Any) -> tuple[Any, Any, Any]:
    """The `outline` of `mean_hessian`."""
    return outline(curvature(loss, A, y, params, damping), A, A * A, s)


def curvature_along(loss: Pointwise, A: Any, y: Any, s: Any, params: Affine, damping: Any, directions: Affine) -> Any:
    """VᵀHV for q `directions` V, stacked along a first axis. From their scores, so it keeps digits that H has lost."""
    z, y = _loss_inputs(loss, A, y, params)
    dz = _score_changes(loss, A, y, directions)
    at = Curvature(*(part if part is None else part[:, None] for part in _damped(loss, z, y, damping)))
    others = (0, *range(2, dz.ndim))
    return dz.__array_namespace__().tensordot(dz, scale_rows(at.times(dz), s), (others, others))


def gradient_products(loss: Pointwise, A: Any, y: Any, s: Any, params: Affine, directions: Affine) -> Any:
    """Σ s (Vᵀg)(Vᵀg)ᵀ, where g is one row's gradient and V holds q `directions`."""
    z, y = _loss_inputs(loss, A, y, params)
    along = loss.slope(z, y)[:, None] * _score_changes(loss, A, y, directions)
    along = along.sum(axis=2) if loss.joint else along
    return along.T @ scale_rows(along, s)


def target_sums(loss: Pointwise, A: Any, y: Any, s: Any, params: Affine) -> tuple[Any, Any]:
    """Σ s y for each score, and Σ s |y|."""
    y = scale_rows(loss.targets(without_offset(y), params.bias[None]), s)
    return y.sum(axis=0), abs(y).sum()


def value_sums(loss: Pointwise, A: Any, y: Any, s: Any, params: Affine) -> tuple[Any, Any]:
    """Σ s l and Σ s |l|."""
    values = scale_rows(loss.value(*_loss_inputs(loss, A, y, params)), s)
    return values.sum(), abs(values).sum()


def weight_running(loss: Pointwise, A: Any, y: Any, s: Any, params: Affine, step: Affine, damping: Any) -> Any:
    """The total weight of the scores for which `step` is long."""
    z, y = _loss_inputs(loss, A, y, params)
    running = loss.runs_on(z, y, affine_map(step, A), damping)
    return scale_rows(running.astype(A.dtype), s).sum()


def weight_misclassified(loss: Pointwise, A: Any, y: Any, s: Any, params: Affine) -> Any:
    """The total weight of the rows whose own class has a probability of a half or less, without any offset."""
    z, y = _loss_inputs(loss, A, without_offset(y), params)
    values = loss.value(z, y).reshape(len(z), -1).sum(axis=1)
    return scale_rows((values > 0.69).astype(A.dtype), s).sum()


def weight_concave(loss: Pointwise, A: Any, y: Any, s: Any, params: Affine) -> Any:
    """The total weight of the rows whose curvature is negative."""
    z, y = _loss_inputs(loss, A, y, params)
    return scale_rows((loss.curvature(z, y).diagonal < 0).astype(A.dtype), s).sum()


def weight_stranded(loss: Pointwise, A: Any, y: Any, s: Any, params: Affine) -> Any:
    """The total weight of the rows on a plateau: a score equal to y would cost less, but no slope leads there."""
    z, y = _loss_inputs(loss, A, y, params)
    stranded = abs(loss.slope(z, y) * (z - y)) < 1e-6 * (loss.value(z, y) - loss.value(y, y))
    return scale_rows((stranded & (loss.curvature(z, y).diagonal <= 0)).astype(A.dtype), s).sum()


class Term(NamedTuple):
    """One of the functions above, bound to a loss. Equal terms share a compilation, which partials would not."""

    function: Any
    loss: Pointwise

    def __call__(self, *args: Any) -> Any:
        return self.function(self.loss, *args)


def curvature(loss: Pointwise, A: Any, y: Any, params: Affine, damping: Any) -> Curvature:
    """Each row's damped curvature. That of a quadratic loss is the same anywhere, so it costs no product."""
    z = params.bias[None] if loss.quadratic else affine_map(params, A)
    return _damped(loss, *chain.loss_inputs(loss, z, y), damping)


def outline(at: Curvature, A: Any, squares: Any, s: Any) -> tuple[Any, Any, Any]:
    """For the mean curvature of a row's scores: the Hessian's diagonal for the weights, its border and its corner."""
    h = scale_rows(_mean_curvature(at, A), s)
    return transposed_times(squares, h), transposed_times(A, h), h.sum()


def _loss_inputs(loss: Pointwise, A: Any, y: Any, params: Affine) -> tuple[Any, Any]:
    return chain.loss_inputs(loss, affine_map(params, A), y)


def _damped(loss: Pointwise, z: Any, y: Any, damping: Any) -> Curvature:
    return loss.curvature(z, y) if damping is None else loss.damped(z, y, damping)


def _score_changes(loss: Pointwise, A: Any, y: Any, directions: Affine) -> Any:
    """The change in the scores along each of q directions, (rows, q) or (rows, q, K), for the targets y."""
    weights, bias = directions
    columns = bias.__array_namespace__().moveaxis(weights, 0, 1).reshape(A.shape[1], -1)
    dz = (A @ columns).reshape(-1, *bias.shape) + bias[None]
    return loss.contrasts(dz, y[:, None])


def _mean_curvature(at: Curvature, A: Any) -> Any:
    if at.diagonal is None:
        return chain.namespace(A).ones(A.shape[0], A.dtype)
    return at.diagonal if at.coupling is None else at.diagonal.mean(axis=1)
