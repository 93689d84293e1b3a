"""The support vector machine: its primal, its dual, and the vote among pairs of classes."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from derivjax.kernels.arguments import as_setting
from derivjax.kernels.standard import with_widths
from derivjax.models.base import Affine, Task, as_column, as_features, as_floats
from derivjax.models.losses import one_hot
from derivjax.models.machines import KernelMachine
from derivjax.pytree import pytree_dataclass


class Hinge:
    """l = max(0, 1 - t z) for a sign t, and dl/dz = -t where t z < 1. At the kink t z = 1 the slope is taken as 0.

    A sign of 0 marks a row that takes no part.
    """

    @staticmethod
    def value(z: jax.Array, t: jax.Array) -> jax.Array:
        return jnp.where(t * z >= 1, 0, t * t - t * z)

    @staticmethod
    def slope(z: jax.Array, t: jax.Array) -> jax.Array:
        return jnp.where(t * z >= 1, 0, -t)

    @staticmethod
    def targets(y: jax.Array, z: jax.Array) -> jax.Array:
        """Classes y (m,) as their signs in each pair's machine, shaped like z."""
        signs = _signs(z)
        return (one_hot(y, len(signs), z.dtype) @ signs).reshape(z.shape)


def dual_residual(before: Any, gram_times: Callable[[Any], Any], change: Any) -> Any:
    """r = -dD/dβ after β = t α has moved by `change`. Since D = βᵀKβ / 2 - tᵀβ, r is t at β = 0, and falls by K dβ.

    `dual_grad` takes one move from 0, and the solver many.
    """
    return before - gram_times(change)


@pytree_dataclass
class SVM(KernelMachine):
    """The soft-margin support vector machine.

    For X (m, n), y (m,) in {0, 1} with signs t = 2y - 1, weights a (c,), K = k(X, centres), Kc = k(centres, centres)
    and z = K a + b, `loss` is the primal, a sum over rows rather than a mean:

        J     = aᵀ Kc a / 2 + C Σ max(0, 1 - t z)
        dJ/da = Kc a - C Kᵀ (t [t z < 1]),      dJ/db = -C Σ t [t z < 1]

    More classes get one machine for each pair i < j, in the order (0, 1), (0, 2), ..., (1, 2), ..., with t = -1 on
    class i, +1 on class j and 0 elsewhere. Weights (c, P) then have a column for each pair, and J sums over pairs.
    """

    C: Any = 1.0

    task: ClassVar[Task] = "multiclass"
    pointwise: ClassVar[Any] = Hinge

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(C=as_setting(self.C, "C"))

    def dual_loss(self, alpha: Any, X: Any, y: Any) -> jax.Array:
        """D = ½ ΣΣ α_i α_j t_i t_j k(x_i, x_j) - Σ α_i, for alpha (m,), or (m, P) with more than two classes.

        It is to be minimised under 0 ≤ α ≤ C and Σ t α = 0. At the solution a = t α, and J = -D.
        """
        alpha, X, t = self._read_dual(alpha, X, y)
        kernel = with_widths(self.kernel, X)
        return jnp.sum(t * alpha * (kernel(X, X) @ (t * alpha))) / 2 - jnp.sum(t * t * alpha)

    def dual_grad(self, alpha: Any, X: Any, y: Any) -> jax.Array:
        """dD/dα = t * (k(X, X) (t α)) - 1, since the Gram matrix is symmetric. Half of it is made, and none stored."""
        alpha, X, t = self._read_dual(alpha, X, y)
        kernel = with_widths(self.kernel, X)
        return (-t * dual_residual(t, lambda beta: kernel.times(X, None, beta), t * alpha)).astype(alpha.dtype)

    def decision_function(self, params: Affine, X: Any) -> jax.Array:
        """z (m,) for two classes. For more, (m, K): each class's votes, plus less than 1/3 for its summed scores."""
        return self._apply(_decisions, params, X)

    def predict(self, params: Affine, X: Any) -> jax.Array:
        """The class that wins most pairs, (m,); the first of them in a tie."""
        return self._apply(_winner, params, X)

    def _strengths(self, m: Any) -> tuple[Any, Any]:
        return self.C * m, 1

    def _outputs(self, y: Any) -> tuple[int, ...]:
        classes = int(np.max(y)) + 1
        return (math.comb(classes, 2),) if classes > 2 else ()

    def _weight_axes(self, params: Affine) -> int:
        return 2 if isinstance(params, Affine) and np.ndim(params.weights) > 1 else 1

    def _read_dual(self, alpha: Any, X: Any, y: Any) -> tuple[jax.Array, jax.Array, jax.Array]:
        alpha, X = as_floats(alpha), as_features(X)
        if alpha.ndim not in (1, 2) or len(alpha) != len(X):
            raise ValueError(
                f"alpha must have one entry for each of the {len(X)} rows of X, but has shape {alpha.shape}."
            )
        return alpha, X, Hinge.targets(as_column(y, len(X), "y"), alpha)


def _signs(z: jax.Array) -> np.ndarray:
    """The sign (K, P) of each class in each pair's machine, for scores z (m,) or (m, P)."""
    pairs = math.prod(z.shape[1:])
    classes = math.isqrt(2 * pairs) + 1
    if math.comb(classes, 2) != pairs:
        raise ValueError(
            f"An SVM has one column for each pair of classes (1, 3, 6, 10, ...), but here there are {pairs}."
        )
    first, second = np.triu_indices(classes, 1)
    identity = np.eye(classes, dtype=z.dtype)
    return identity[:, second] - identity[:, first]


def _votes(z: jax.Array) -> jax.Array:
    """The number of pairs that each class wins, (m, K). Wins and losses add up to K - 1."""
    signs = _signs(z)
    outcomes = jnp.where(z >= 0, 1, -1).astype(z.dtype).reshape(len(z), signs.shape[1])
    return (outcomes @ signs.T + len(signs) - 1) / 2


def _winner(z: jax.Array) -> jax.Array:
    return _votes(z).argmax(axis=1)


def _decisions(z: jax.Array) -> jax.Array:
    if z.ndim == 1:
        return z
    total = z @ _signs(z).T
    return _votes(z) + total / (3 * (jnp.abs(total) + 1))
