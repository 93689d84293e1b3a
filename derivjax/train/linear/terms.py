"""What a block of rows adds to a linear model's loss and derivatives, for `Rows.sum`, in NumPy or JAX.

Each takes A (rows, n), y (rows,), the rows' weights s or None, and theta (K, n + 1): a row of weights and then the bias
for each of the K scores.
"""

from typing import Any, NamedTuple

import jax

from derivjax.models.base import scale_rows
from derivjax.models.losses import Loss, Softmax, Squared, one_hot

# A row far on the wrong side has a slope but, to rounding, no curvature. Crediting it with this much of its squared
# slope keeps every Newton step finite, and is too little to slow convergence.
_FLOOR = 1e-7


def value_and_gradient(loss: type[Loss], A: Any, y: Any, s: Any, theta: Any) -> tuple[Any, Any]:
    """Σ s l, and its gradient rᵀ [A 1] with r = s dl/dz."""
    z, y = _scores(A, theta), _targets(loss, y, theta)
    r = loss.slope(z, y)
    if loss is Softmax:  # a row of slopes sums to 0, which gives back the digits that p - 1 loses when p is near 1
        r = r - y * r.sum(axis=1, keepdims=True)
    r = _weigh(r, s)
    gradient = A.__array_namespace__().concatenate([r.T @ A, r.sum(axis=0)[:, None]], axis=1)
    return _weigh(loss.value(z, y), s).sum(), gradient


def value_and_autodiff(loss: type[Loss], A: Any, y: Any, s: Any, theta: Any) -> tuple[Any, Any]:
    """The same by `jax.grad`."""
    value = lambda theta: _weigh(loss.value(_scores(A, theta), _targets(loss, y, theta)), s).sum()
    return jax.value_and_grad(value)(theta)


def target_sums(loss: type[Loss], A: Any, y: Any, s: Any, theta: Any) -> Any:
    """Σ s y, for each score."""
    return _weigh(_targets(loss, y, theta), s).sum(axis=0)


def gram(loss: type[Loss], A: Any, y: Any, s: Any, theta: Any, columns: Any) -> Any:
    """[A 1]ᵀ diag(s h) [A 1] on `columns` of A (None for all), where h is a row's curvature averaged over its scores.

    With one score, that is the Hessian.
    """
    h = _mean_curvature(loss, A, y, s, theta)
    return _bordered_gram(A if columns is None else A.take(columns, axis=1), h)[0]


def normal_equation(loss: type[Loss], A: Any, y: Any, s: Any, theta: Any) -> tuple[Any, Any]:
    """The Hessian and the gradient of the squared loss, at a theta whose weights are 0, from one read of A."""
    return _bordered_gram(A, s, theta[0, -1] - y)


def gram_diagonal(loss: type[Loss], A: Any, y: Any, s: Any, theta: Any) -> tuple[Any, Any, Any]:
    """The diagonal of `gram` for the weights, its border and its corner."""
    h = _mean_curvature(loss, A, y, s, theta)
    h = A.__array_namespace__().ones(len(A), A.dtype) if h is None else h
    return h @ (A * A), h @ A, h.sum()


def softmax_hessian(loss: type[Loss], A: Any, y: Any, s: Any, theta: Any, columns: Any) -> tuple[Any, Any]:
    """The parts of the Hessian whose (k, j) block is Cᵀ diag(s p_k ([k = j] - p_j)) C, with C = [A 1].

    They are one product for all the blocks as if k ≠ j, and the K diagonal blocks, where that would cancel.
    """
    xp, z = A.__array_namespace__(), _scores(A, theta)
    p = (1 - _FLOOR) * Softmax.output(z) + _FLOOR * _targets(loss, y, theta)
    A = A if columns is None else A.take(columns, axis=1)
    C = _weigh(xp.concatenate([A, xp.ones((len(A), 1), A.dtype)], axis=1), None if s is None else xp.sqrt(s))
    spread = lambda factors: (factors[:, :, None] * C[:, None, :]).reshape(len(C), -1)
    others = p @ (1 - xp.eye(len(theta), dtype=p.dtype))  # 1 - p, without cancellation
    diagonal, B = spread(p * others).T @ C, spread(p)
    return -(B.T @ B), diagonal


def curvature_along(loss: type[Loss], A: Any, y: Any, s: Any, theta: Any, directions: Any) -> Any:
    """VᵀHV for `directions` V (q, K, n + 1). From the changes in the scores, so it keeps digits that H has lost."""
    xp, z, y = A.__array_namespace__(), _scores(A, theta), _targets(loss, y, theta)
    q, K, _ = directions.shape
    dz = _scores(A, directions.reshape(q * K, -1)).reshape(-1, q, K)
    z, y = z[:, None], y[:, None]
    if loss is Softmax:  # only differences count, and those from a row's own class are the ones that keep their digits
        dz = dz - (y * dz).sum(axis=2, keepdims=True)
    dr = loss.curvature(z, y, dz)
    if loss is not Squared:
        slope = loss.slope(z, y)
        dr = dr + _FLOOR * slope * (slope * dz).sum(axis=2, keepdims=True)
    return xp.tensordot(dz, _weigh(dr, s), ((0, 2), (0, 2)))


def weight_moved(loss: type[Loss], A: Any, y: Any, s: Any, theta: Any, step: Any) -> Any:
    """The total weight of the rows whose log-odds `step` changes by over a half, and by more than a thousandth."""
    z, dz = _scores(A, theta), _scores(A, step)
    if loss is Softmax:
        own = _targets(loss, y, theta)
        z, dz = (scores - (own * scores).sum(axis=1, keepdims=True) for scores in (z, dz))
    return _weigh((abs(dz) > 0.5 + 1e-3 * abs(z)).any(axis=1).astype(A.dtype), s).sum()


def weight_misclassified(loss: type[Loss], A: Any, y: Any, s: Any, theta: Any) -> Any:
    """The total weight of the rows whose own class has a probability of a half or less."""
    values = loss.value(_scores(A, theta), _targets(loss, y, theta)).sum(axis=1)
    return _weigh((values > 0.69).astype(A.dtype), s).sum()


class Term(NamedTuple):
    """One of the functions above, bound to a loss. Equal terms share a compilation, which partials would not."""

    function: Any
    loss: type[Loss]

    def __call__(self, *args: Any) -> Any:
        return self.function(self.loss, *args)


def _bordered_gram(A: Any, h: Any, *vectors: Any) -> tuple[Any, Any]:
    """CᵀDC and a row vᵀDC for each vector, where C = [A 1] and D = diag(h), or the identity if h is None.

    The product is of one matrix with itself, which BLAS does in half the time, and C is never built.
    """
    xp = A.__array_namespace__()
    root = xp.ones(len(A), A.dtype) if h is None else xp.sqrt(h)
    B, V = A if h is None else A * root[:, None], xp.stack([root, *(root * v for v in vectors)])
    square, edges = B.T @ B, xp.concatenate([V @ B, (V @ root)[:, None]], axis=1)
    return xp.concatenate([xp.concatenate([square, edges[:1, :-1].T], axis=1), edges[:1]]), edges[1:]


def _scores(A: Any, theta: Any) -> Any:
    return A @ theta[:, :-1].T + theta[None, :, -1]


def _targets(loss: type[Loss], y: Any, theta: Any) -> Any:
    return one_hot(y, len(theta), theta.dtype) if loss is Softmax else y[:, None].astype(theta.dtype)


def _weigh(values: Any, s: Any) -> Any:
    return values if s is None else scale_rows(values, s)


def _mean_curvature(loss: type[Loss], A: Any, y: Any, s: Any, theta: Any) -> Any:
    """s h for each row, or None if that is 1."""
    if loss is Squared:
        return s
    z, y = _scores(A, theta), _targets(loss, y, theta)
    if loss is Softmax:
        p = Softmax.output(z)
        h = p * (1 - p)
    else:
        h = loss.curvature(z, y, 1)
    return _weigh((h + _FLOOR * loss.slope(z, y) ** 2).mean(axis=1), s)
