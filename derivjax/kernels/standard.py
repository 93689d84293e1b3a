"""The linear, Gaussian and polynomial kernels. Each gradient is that of S = Σ G * k(A, B)."""

import math
from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from derivjax.fused.gaussian import embed, embedded_gram, full_product, is_compact
from derivjax.fused.gram import TILE, gram_times
from derivjax.kernels.arguments import as_setting
from derivjax.kernels.base import Kernel, KernelGradient
from derivjax.pytree import pytree_dataclass, static

MAX_DEGREE = 100


@pytree_dataclass
class Linear(Kernel):
    """k(a, b) = ⟨a, b⟩, whose features are the point itself.

    K = A Bᵀ,   dS/dA = G B,   dS/dB = Gᵀ A
    """

    def _gram(self, A: jax.Array, B: jax.Array) -> jax.Array:
        return A @ B.T

    def _times(self, A: jax.Array, B: jax.Array | None, V: jax.Array) -> jax.Array:
        return A @ (V.T @ (A if B is None else B)).T

    def _grad(self, A: jax.Array, B: jax.Array, G: jax.Array) -> KernelGradient:
        return KernelGradient(self, G @ B, G.T @ A)

    def _feature_dim(self, n: int) -> int:
        return n

    def _features(self, X: jax.Array) -> jax.Array:
        return X


@pytree_dataclass
class Gaussian(Kernel):
    """k(a, b) = exp(-‖a - b‖² / 2σ²), whose feature map has infinite dimension. scikit-learn's gamma is 1 / 2σ².

    With the exponent E, K = exp(E) and W = G * K:

        dS/da_i = Σ_j W_ij (b_j - a_i) / σ²,   dS/db_j = Σ_i W_ij (a_i - b_j) / σ²,   dS/dσ = -2 Σ W * E / σ

    With `sigma=None`, a kernel machine takes σ from its data.
    """

    sigma: Any = 1.0

    def __post_init__(self) -> None:
        if self.sigma is not None:
            vars(self).update(sigma=as_setting(self.sigma, "sigma"))

    def _gram(self, A: jax.Array, B: jax.Array) -> jax.Array:
        return self._of_exponent(jnp.exp, A, B)

    def _times(self, A: jax.Array, B: jax.Array | None, V: jax.Array) -> jax.Array:
        general = partial(super()._times, A, B, V)
        if B is not None or len(A) <= TILE:
            return general()
        points, half_norms = embed(A, self._width)  # once, rather than in every tile
        return jax.lax.cond(
            is_compact(half_norms, A.dtype), lambda: gram_times(embedded_gram, points, None, V), general
        )

    def _grad(self, A: jax.Array, B: jax.Array, G: jax.Array) -> KernelGradient:
        E = self._of_exponent(jnp.positive, A, B)
        W, (a, b) = G * jnp.exp(E), self._standardise(A, B)
        return KernelGradient(
            self._with_leaves(-2 * jnp.sum(W * E) / self.sigma),
            (full_product(W, b) - W.sum(axis=1)[:, None] * a) / self.sigma,
            (full_product(a.T, W).T - W.sum(axis=0)[:, None] * b) / self.sigma,
        )

    def _feature_dim(self, n: int) -> float:
        return math.inf

    def _standardise(self, A: jax.Array, B: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The points as seen from the middle of B, in units of σ. Their differences are all that matters."""
        middle = jax.lax.stop_gradient(B.mean(axis=0, keepdims=True))
        return (A - middle) * (1 / self._width), (B - middle) * (1 / self._width)

    @property
    def _width(self) -> Any:
        if self.sigma is None:
            raise ValueError("This Gaussian has no sigma yet. Give it one, or use result.model.kernel after a fit.")
        return self.sigma

    def _of_exponent(self, finish: Callable[[jax.Array], jax.Array], A: jax.Array, B: jax.Array) -> jax.Array:
        """`finish(E)`, with E good to two thirds of the float's digits wherever the points lie.

        E = ⟨a, b⟩ - ‖a‖²/2 - ‖b‖²/2 is a matrix product, and loses eps ‖b‖² to cancellation. Where B is spread over
        too many σ for that, the differences are taken one feature at a time.
        """
        a, b = self._standardise(A, B)
        half_norms = jnp.sum(b * b, axis=1) / 2

        def by_product() -> jax.Array:
            E = full_product(a, b.T) - jnp.sum(a * a, axis=1)[:, None] / 2 - half_norms[None]
            return finish(E - jax.lax.stop_gradient(jnp.maximum(E, 0)))  # rounding can leave E above 0

        @partial(jax.checkpoint, prevent_cse=False)  # or autodiff would store a matrix for each feature
        def add_feature(E: jax.Array, columns: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
            return E - ((columns[0][:, None] - columns[1][None]) / self.sigma) ** 2 / 2, None

        def by_differences() -> jax.Array:
            return finish(jax.lax.scan(add_feature, jnp.zeros((len(a), len(b)), a.dtype), (A.T, B.T))[0])

        return jax.lax.cond(is_compact(half_norms, b.dtype), by_product, by_differences)


def with_widths(kernel: Kernel, X: Any, sample_weight: Any = None) -> Kernel:
    """`kernel`, in which each Gaussian that has no σ gets the one for which 2σ² is the total variance of X's columns.

    On centred columns that is scikit-learn's gamma="scale". Unlike it, σ does not change when a column is shifted.
    """

    def resolved(part: Any) -> Any:
        if not isinstance(part, Gaussian) or part.sigma is not None:
            return part
        return Gaussian(sigma=_spread(X, sample_weight))

    return jax.tree.map(resolved, kernel, is_leaf=lambda part: isinstance(part, Gaussian))


def _spread(X: Any, sample_weight: Any) -> Any:
    """The root of half the total variance of the columns; or 1 if the rows are all the same, since any σ then does."""
    xp = X.__array_namespace__()
    weights = xp.ones(len(X), X.dtype) if sample_weight is None else sample_weight
    share = weights / weights.sum()
    deviation = X - X[share.argmax()][None]  # which makes a constant column exactly 0
    deviation = deviation - (share @ deviation)[None]
    largest = xp.maximum(abs(deviation).max(), jnp.finfo(X.dtype).tiny)  # in this unit, no square overflows
    sigma = largest * xp.sqrt((share @ (deviation / largest) ** 2).sum() / 2)
    return xp.where(sigma > 0, sigma, 1)


@pytree_dataclass
class Polynomial(Kernel):
    """k(a, b) = (⟨a, b⟩ + R)^d, for a whole `degree` d and an `offset` R ≥ 0.

    Its features are the monomials of degree up to d, C(n + d, d) of them. With R = 0 only the C(n + d - 1, d) of
    degree exactly d remain. With W = G * d (A Bᵀ + R)^(d - 1):

        dS/dA = W B,   dS/dB = Wᵀ A,   dS/dR = Σ W
    """

    degree: int = static(default=3)
    offset: Any = 1.0

    def __post_init__(self) -> None:
        degree = self.degree
        if isinstance(degree, bool) or not isinstance(degree, Real) or degree not in range(1, MAX_DEGREE + 1):
            raise ValueError(f"degree must be a whole number from 1 to {MAX_DEGREE}, not {degree!r}.")
        offset = as_setting(self.offset, "offset", zero=True, hint="With a negative offset this is not a kernel.")
        vars(self).update(degree=int(degree), offset=offset)

    def _gram(self, A: jax.Array, B: jax.Array) -> jax.Array:
        return (A @ B.T + self.offset) ** self.degree

    def _grad(self, A: jax.Array, B: jax.Array, G: jax.Array) -> KernelGradient:
        W = G * self.degree * (A @ B.T + self.offset) ** (self.degree - 1)
        return KernelGradient(self._with_leaves(W.sum()), W @ B, (A.T @ W).T)

    def _feature_dim(self, n: int) -> int:
        return math.comb(n + self._has_offset() + self.degree - 1, self.degree)

    def _features(self, X: jax.Array) -> jax.Array:
        """⟨a, b⟩ + R is the inner product of (√R, a) and (√R, b), and the multinomial theorem expands its power."""
        if self._has_offset():
            X = jnp.hstack([jnp.full((len(X), 1), self.offset**0.5, X.dtype), X])
        return _monomials(X, self.degree)

    def _has_offset(self) -> bool:
        """A traced offset may have any value, and the longer map is right for all of them."""
        traced = isinstance(self.offset, jax.core.Tracer)  # pyright: ignore[reportAttributeAccessIssue]
        return traced or bool(self.offset)


@partial(jax.jit, static_argnames="degree")
def _monomials(X: jax.Array, degree: int) -> jax.Array:
    """Each product of `degree` columns of X, in lexical order, times the root of its multinomial coefficient.

    A monomial of degree k is one of degree k - 1 times a column no earlier than its last. That multiplies the
    coefficient by k over the column's new power.
    """
    n = X.shape[1]
    products, last, power = X, np.arange(n), np.ones(n, int)
    for k in range(2, degree + 1):
        children = n - last
        parent = np.repeat(np.arange(len(last)), children)
        column = np.arange(len(parent)) - np.repeat(np.cumsum(children) - n, children)
        last, power = column, np.where(column == last[parent], power[parent] + 1, 1)
        products = products[:, parent] * X[:, column] * np.sqrt(k / power).astype(X.dtype)[None]
    return products
