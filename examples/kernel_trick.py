"""(⟨a, b⟩ + 1)^d is the inner product of C(n + d, d) features. The kernel gives it without forming one of them."""

import timeit

import jax
import numpy as np
from matplotlib import pyplot

from derivjax.kernels import Polynomial

n, degrees = 16, [1, 2, 3, 4, 5]
X = jax.device_put(np.random.default_rng(0).normal(0, n**-0.5, (300, n)).astype(np.float32))


@jax.jit
def by_kernel(kernel, X):
    return kernel(X, X)


@jax.jit
def by_features(kernel, X):
    features = kernel.features(X)
    return features @ features.T


def milliseconds(gram, kernel):
    """The fastest of several calls, which leaves out the one that compiles."""
    return 1000 * min(timeit.repeat(lambda: gram(kernel, X).block_until_ready(), number=1, repeat=5))


dimensions, differences, times = [], [], []
print("degree  dimension  by features  by kernel  difference")
for degree in degrees:
    kernel = Polynomial(degree=degree, offset=1.0)
    explicit, implicit = np.array(by_features(kernel, X)), np.array(by_kernel(kernel, X))
    dimensions.append(kernel.feature_dim(n))
    differences.append(np.abs(explicit - implicit).max() / np.abs(implicit).max())
    times.append([milliseconds(by_features, kernel), milliseconds(by_kernel, kernel)])
    print(f"{degree:6} {dimensions[-1]:10,} {times[-1][0]:9.2f} ms {times[-1][1]:7.2f} ms {differences[-1]:11.0e}")
print(f"Degree 10 on 400 pixels would take {Polynomial(degree=10).feature_dim(400):.1e} features.")

figure, ax = pyplot.subplots(figsize=(5.5, 3.6), layout="constrained")
ax.loglog(dimensions, times, "o-", label=["explicit features", "the kernel"])
ax.set(xlabel="features, at degrees 1 to 5", ylabel="milliseconds", title="The Gram matrix of 300 rows")
ax.legend()
figure.savefig("kernel_trick.png")
