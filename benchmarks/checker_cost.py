"""Times a check against one cold call of jit(jax.grad(f)), apart from the time inside the hand gradient.

python -m benchmarks.checker_cost
"""

import time

import jax
import jax.numpy as jnp
import numpy as np

import derivjax as dj
from benchmarks.programs import generate


def seconds(call):
    start = time.perf_counter()
    jax.block_until_ready(call())
    return time.perf_counter() - start


def check_time(f, grad, args):
    inside = []

    def timed_grad(*args):
        start = time.perf_counter()
        try:
            return grad(*args)
        finally:
            inside.append(time.perf_counter() - start)

    jax.clear_caches()
    return seconds(lambda: bool(dj.check_grad(f, timed_grad, *args, raise_exception=False))) - sum(inside)


def cold_time(f, args):
    jax.clear_caches()
    with jax.enable_x64(True):
        return seconds(lambda: jax.jit(jax.grad(f))(*args))


def main():
    tiny = (lambda x: jnp.sum(jnp.sin(x) + x**2), lambda x: np.cos(x) + 2 * x, lambda x: np.cos(x) + x, (np.ones(5),))
    programs = [p[:4] for p in map(generate, range(30)) if not p.black_box]
    check_time(*tiny[:2], tiny[3])  # imports and JAX's start-up belong to neither side
    cold_time(tiny[0], tiny[3])
    print("| f | Cold `jit(grad)` | A pass | A diagnosis |\n| --- | --- | --- | --- |")
    for name, cases in (("`sum(sin(x) + x**2)`", [tiny] * 3), (f"{len(programs)} random programs", programs)):
        rows = np.array(
            [[cold_time(f, a), check_time(f, right, a), check_time(f, wrong, a)] for f, right, wrong, a in cases]
        )
        ratios = rows[:, 1:] / rows[:, :1]
        cells = (f"{middle:.1f}x (at most {most:.1f}x) |" for middle, most in zip(np.median(ratios, 0), ratios.max(0)))
        print(f"| {name} | {np.median(rows[:, 0]):.2f} s |", *cells)


if __name__ == "__main__":
    main()
