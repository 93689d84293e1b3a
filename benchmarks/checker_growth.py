"""The time and peak memory of a passing check, at one size and at ten times that. Each runs in a process of its own.

    python -m benchmarks.checker_growth

Then the memory that stays behind from one failing check to the next, which needs Linux.
"""

import gc
import multiprocessing
import pathlib
import resource
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

import derivjax as dj
from benchmarks.memory import peak_memory


def gradient(n):
    x = np.random.default_rng(0).normal(size=n).astype(np.float32)
    return dj.check_grad(lambda x: jnp.sum(jnp.sin(x) * x), lambda x: np.sin(x) + x * np.cos(x), x)


def tridiagonal(n):
    f = lambda x: np.sin(x) - np.r_[0, x[:-1]] - 2 * np.r_[x[1:], 0]
    jac = lambda x: scipy.sparse.diags([-np.ones(n - 1), np.cos(x), np.full(n - 1, -2.0)], [-1, 0, 1], format="csr")
    return dj.check_jacobian(f, jac, np.ones(n))


def elementwise(n):
    return dj.check_grad(jnp.tanh, lambda x: np.cosh(x) ** -2, np.linspace(-2, 2, n), elementwise=True)


CASES = [
    ("A float32 gradient", gradient, 10**6),
    ("A sparse tridiagonal Jacobian", tridiagonal, 10**4),
    ("An elementwise slope", elementwise, 2 * 10**4),
]


def measure(check, n):
    start = time.process_time()
    check(n)
    peak = peak_memory()
    return f"{time.process_time() - start:.1f} s, {peak / 2**20:,.0f} MB"


def resident_megabytes():
    gc.collect()
    pages = int(pathlib.Path("/proc/self/statm").read_text().split()[1])
    return pages * resource.getpagesize() / 2**20


def failing_operation():
    def backward(x, dy):
        return (dy * jax.nn.sigmoid(x),)  # it lacks the product rule's second term

    silu = jax.custom_vjp(lambda x: x * jax.nn.sigmoid(x))
    silu.defvjp(lambda x: (silu(x), x), backward)
    assert not dj.check_op(silu, jnp.linspace(-2, 2, 24).reshape(3, 8), raise_exception=False)


def kept_by_each_check(count=5):
    """Each check is of a new function. The first two fill the caches that all share."""
    for _ in range(2):
        failing_operation()
    before = resident_megabytes()
    for _ in range(count):
        failing_operation()
    return (resident_megabytes() - before) / count


def main():
    print("| Check | Inputs | Processor time and peak memory | At ten times the size |\n| --- | --- | --- | --- |")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name, check, n in CASES:
            print(
                f"| {name} | {n:,} |", *(pool.apply(measure, (check, size)) + " |" for size in (n, 10 * n)), flush=True
            )
        if sys.platform == "linux":
            print(f"\nEach failing check_op in JAX keeps {pool.apply(kept_by_each_check):.0f} MB.")


if __name__ == "__main__":
    main()
