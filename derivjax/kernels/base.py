"""What every kernel can do, and the ways to make one from others: sums, products, multiples and a user's function."""

from collections.abc import Callable
from decimal import Decimal
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from derivjax.fused.gram import gram_times
from derivjax.fused.host import on_host
from derivjax.kernels.arguments import as_pair, as_points, as_setting
from derivjax.pytree import pytree_dataclass, static

MAX_FEATURE_ENTRIES = 2**28  # of the matrix that `features` builds: 2 GiB in float64


class KernelGradient(NamedTuple):
    """The gradient of Σ G * k(A, B). `kernel` has the form of k, with a derivative in place of each parameter."""

    kernel: Any
    A: Any
    B: Any


class Kernel:
    """An inner product of features, k(a, b) = ⟨φ(a), φ(b)⟩. Combine kernels with `+`, `*` and positive numbers."""

    __array_ufunc__ = None  # so that a NumPy number times a kernel comes to `__rmul__`

    def __call__(self, A: Any, B: Any) -> jax.Array:
        """The Gram matrix (p, q) of the rows of A (p, n) and B (q, n)."""
        return _call(self, "_gram", *as_pair(A, B))

    def times(self, A: Any, B: Any, V: Any) -> jax.Array:
        """`k(A, B) @ V` for V (q,) or (q, K), without ever holding the whole Gram matrix.

        `B=None` stands for A, and halves the work, since k(A, A) is symmetric.
        """
        symmetric, (A, B), V = B is None, as_pair(A, A if B is None else B), jnp.asarray(V)
        if V.ndim not in (1, 2) or len(V) != len(B):
            raise ValueError(f"V must have one row for each of the {len(B)} rows of B, but it has shape {V.shape}.")
        return _call(self, "_times", A, None if symmetric else B, V)

    def grad(self, A: Any, B: Any, G: Any = None) -> KernelGradient:
        """The gradient of Σ G * k(A, B) in the kernel's parameters, in A and in B, derived by hand.

        G (p, q) is the derivative of some loss in the Gram matrix, so this is one step of the chain rule. It defaults
        to all ones.
        """
        return _call(self, "_grad", *_read_weighted(A, B, G))

    def autodiff_grad(self, A: Any, B: Any, G: Any = None) -> KernelGradient:
        """`jax.grad` of Σ G * k(A, B): the reference for `grad`."""
        A, B, G = _read_weighted(A, B, G)
        return KernelGradient(*jax.grad(lambda k, A, B: jnp.sum(G * k(A, B)), argnums=(0, 1, 2))(self, A, B))

    def feature_dim(self, n: int) -> int | float:
        """The length of φ(a) for a point with n features: an integer, or `math.inf`."""
        if not isinstance(n, Integral) or n < 1:
            raise ValueError(f"n must be a number of features, 1 or more, not {n!r}.")
        return self._feature_dim(int(n))

    def features(self, X: Any) -> jax.Array:
        """φ of each row of X (m, n), so that `k.features(A) @ k.features(B).T` is `k(A, B)`."""
        X = as_points(X, "X")
        dim = self.feature_dim(X.shape[1])
        if isinstance(dim, float):
            raise ValueError(f"The feature map of {self} has infinite dimension. Use the Gram matrix, k(A, B).")
        if max(len(X), 1) * dim > MAX_FEATURE_ENTRIES:
            gigabytes = Decimal(len(X) * dim * X.dtype.itemsize) / 10**9  # a float could overflow
            raise ValueError(
                f"The feature map is too large to build: {dim:,} features for each of {len(X):,} rows would take "
                f"{gigabytes:.3g} GB, and the limit is {MAX_FEATURE_ENTRIES:,} entries. Use the Gram matrix, k(A, B)."
            )
        return self._features(X)

    def __add__(self, other: Any) -> "Kernel":
        return Sum(left=self, right=other) if callable(other) else NotImplemented

    def __mul__(self, other: Any) -> "Kernel":
        return Product(left=self, right=other) if callable(other) else Scaled(factor=other, kernel=self)

    __radd__ = __add__
    __rmul__ = __mul__

    def _gram(self, A: jax.Array, B: jax.Array) -> jax.Array:
        raise NotImplementedError

    def _times(self, A: jax.Array, B: jax.Array | None, V: jax.Array) -> jax.Array:
        return gram_times(self._gram, A, B, V)

    def _grad(self, A: jax.Array, B: jax.Array, G: jax.Array) -> KernelGradient:
        raise NotImplementedError

    def _feature_dim(self, n: int) -> int | float:
        raise NotImplementedError

    def _features(self, X: jax.Array) -> jax.Array:
        raise NotImplementedError

    def _with_leaves(self, *leaves: Any) -> Any:
        """This kernel with other values for its parameters, in order. They are derivatives, so none is validated."""
        return jax.tree.unflatten(jax.tree.structure(self), jax.tree.leaves(leaves))


@partial(jax.jit, static_argnames="method")
def _call(kernel: Kernel, method: str, *arrays: jax.Array | None) -> Any:
    """One compilation for a whole method, which serves every value of the kernel's parameters."""
    return getattr(kernel, method)(*arrays)


def _read_weighted(A: Any, B: Any, G: Any) -> tuple[jax.Array, jax.Array, jax.Array]:
    A, B = as_pair(A, B)
    G = jnp.ones((len(A), len(B)), A.dtype) if G is None else jnp.asarray(G, A.dtype)
    if G.shape != (len(A), len(B)):
        raise ValueError(f"G must have the shape of the Gram matrix, {(len(A), len(B))}, but it has shape {G.shape}.")
    return A, B, G


def as_kernel(kernel: Any) -> Kernel:
    """A kernel as it is, and a function as a `Custom` kernel."""
    if isinstance(kernel, Kernel):
        return kernel
    if isinstance(kernel, type) or not callable(kernel):
        raise ValueError(
            "A kernel must be an instance such as dj.kernels.Gaussian(sigma=1.0), or a function k(A, B) that returns "
            f"the Gram matrix, not {kernel!r}."
        )
    return Custom(function=kernel)


@pytree_dataclass
class _Pair(Kernel):
    left: Any
    right: Any

    def __post_init__(self) -> None:
        vars(self).update(left=as_kernel(self.left), right=as_kernel(self.right))

    def _join(self, left: KernelGradient, right: KernelGradient) -> KernelGradient:
        return KernelGradient(self._with_leaves(left.kernel, right.kernel), left.A + right.A, left.B + right.B)


@pytree_dataclass
class Sum(_Pair):
    """`left + right`. Its features are those of both, side by side, and each part gets the gradient G."""

    def _gram(self, A: jax.Array, B: jax.Array) -> jax.Array:
        return self.left._gram(A, B) + self.right._gram(A, B)

    def _times(self, A: jax.Array, B: jax.Array | None, V: jax.Array) -> jax.Array:
        return self.left._times(A, B, V) + self.right._times(A, B, V)

    def _grad(self, A: jax.Array, B: jax.Array, G: jax.Array) -> KernelGradient:
        return self._join(self.left._grad(A, B, G), self.right._grad(A, B, G))

    def _feature_dim(self, n: int) -> int | float:
        return self.left._feature_dim(n) + self.right._feature_dim(n)

    def _features(self, X: jax.Array) -> jax.Array:
        return jnp.hstack([self.left._features(X), self.right._features(X)])


@pytree_dataclass
class Product(_Pair):
    """`left * right`. Its features are all products of one from each, and each part gets G times the other."""

    def _gram(self, A: jax.Array, B: jax.Array) -> jax.Array:
        return self.left._gram(A, B) * self.right._gram(A, B)

    def _grad(self, A: jax.Array, B: jax.Array, G: jax.Array) -> KernelGradient:
        left, right = self.left._gram(A, B), self.right._gram(A, B)
        return self._join(self.left._grad(A, B, G * right), self.right._grad(A, B, G * left))

    def _feature_dim(self, n: int) -> int | float:
        return self.left._feature_dim(n) * self.right._feature_dim(n)

    def _features(self, X: jax.Array) -> jax.Array:
        return jax.vmap(jnp.kron)(self.left._features(X), self.right._features(X))


@pytree_dataclass
class Scaled(Kernel):
    """`factor * kernel`, for a positive factor c. Its features are √c φ, and d/dc is Σ G * k(A, B)."""

    factor: Any
    kernel: Kernel

    def __post_init__(self) -> None:
        factor = as_setting(self.factor, "A kernel's factor", hint="Only a positive multiple of a kernel is a kernel.")
        vars(self).update(factor=factor, kernel=as_kernel(self.kernel))

    def _gram(self, A: jax.Array, B: jax.Array) -> jax.Array:
        return self.factor * self.kernel._gram(A, B)

    def _times(self, A: jax.Array, B: jax.Array | None, V: jax.Array) -> jax.Array:
        return self.factor * self.kernel._times(A, B, V)

    def _grad(self, A: jax.Array, B: jax.Array, G: jax.Array) -> KernelGradient:
        inner = self.kernel._grad(A, B, self.factor * G)
        return inner._replace(kernel=self._with_leaves(jnp.sum(G * self.kernel._gram(A, B)), inner.kernel))

    def _feature_dim(self, n: int) -> int | float:
        return self.kernel._feature_dim(n)

    def _features(self, X: jax.Array) -> jax.Array:
        return self.factor**0.5 * self.kernel._features(X)


@pytree_dataclass
class Custom(Kernel):
    """A user's own kernel. Wherever a kernel is expected, a bare function stands for `Custom(function=...)`.

    `function(A, B)` returns the Gram matrix (p, q) of A (p, n) and B (q, n). It must be pure, as under `jax.jit`. One
    that JAX cannot trace, such as NumPy or SciPy code, runs on the host. `derivative(A, B, G)`, in `jax.numpy`, returns
    the gradients of Σ G * function(A, B) in A and in B; only `grad` needs it.
    """

    function: Callable[[Any, Any], Any] = static()
    derivative: Callable[[Any, Any, Any], tuple[Any, Any]] | None = static(default=None)

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise ValueError(
                f"function must be a function k(A, B) that returns the Gram matrix, not {self.function!r}."
            )

    def _gram(self, A: jax.Array, B: jax.Array) -> jax.Array:
        try:
            gram = self.function(A, B)
        except Exception:  # libraries refuse a tracer in many ways
            gram = None
        if gram is None:
            # A fault of the function's own surfaces here as it is, rather than from inside compiled code.
            points = np.linspace(0.25, 0.75, 3 * A.shape[1], dtype=A.dtype).reshape(3, -1)
            with jax.ensure_compile_time_eval():
                for rows in (3, 2):  # equal sizes first, on which a function of two points runs far enough to be told
                    require_gram_shape(self.function(points[:rows], points), rows, 3)
            like = jnp.zeros((len(A), len(B)), A.dtype)
            return on_host(self.function, like, A, B) if like.size else like
        require_gram_shape(gram, len(A), len(B))
        return jnp.asarray(gram, A.dtype)

    def _grad(self, A: jax.Array, B: jax.Array, G: jax.Array) -> KernelGradient:
        if self.derivative is None:
            raise ValueError(
                "This kernel has no hand gradient. Give Custom a derivative(A, B, G), or use autodiff_grad."
            )
        return KernelGradient(self, *self.derivative(A, B, G))

    def _feature_dim(self, n: int) -> int | float:
        raise ValueError("The feature map of a user's own kernel function is not known.")


def require_gram_shape(gram: Any, p: int, q: int) -> None:
    """Raise unless a user's function has returned one value for each pair of rows."""
    if np.shape(gram) != (p, q):
        raise ValueError(
            f"A kernel function takes two matrices and returns one value for each pair of their rows. For {p} and {q} "
            f"rows that is shape {(p, q)}, but it returned shape {np.shape(gram)}."
        )
