"""Times a check against one cold call of jit(jax.grad(f)), apart from the time inside a NumPy hand gradient.

python -m benchmarks.checker_cost
"""

import time

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import scipy.special
from jax.experimental import pallas

import derivjax as dj
from benchmarks.programs import generate
from derivjax.check.explain import claims


def seconds(call):
    jax.clear_caches()
    start = time.perf_counter()
    jax.block_until_ready(call())
    return time.perf_counter() - start


def expect(passes, report):
    assert report.verdict == ("pass" if passes else "fail"), report


def check_time(f, grad, args, passes, rtol):
    inside = []

    def timed_grad(*args):
        start = time.perf_counter()
        try:
            return grad(*args)
        finally:
            inside.append(time.perf_counter() - start)

    return seconds(lambda: expect(passes, dj.check_grad(f, timed_grad, *args, rtol=rtol, raise_exception=False))) - sum(
        inside
    )


def cold_time(f, args):
    with jax.enable_x64(True):
        return seconds(lambda: jax.jit(jax.grad(f))(*args))


def gradient_times(f, right, wrong, args, rtol=None):
    return cold_time(f, args), check_time(f, right, args, True, rtol), check_time(f, wrong, args, False, rtol)


def special(f, slope):
    """A special function of five numbers."""
    return lambda x: jnp.sum(f(x)), slope, lambda x: slope(x) + 1 / x, (np.linspace(0.3, 3.7, 5),)


def kernel_times():
    """`check_rules` on a float32 sine whose forward and backward passes are interpreted Pallas kernels."""

    def kernel(formula, *args):
        def body(*refs):
            refs[-1][...] = formula(*(ref[...] for ref in refs[:-1]))

        return pallas.pallas_call(body, jax.ShapeDtypeStruct(args[0].shape, args[0].dtype), interpret=True)(*args)

    def sine(factor):
        op = jax.custom_vjp(lambda x: kernel(jnp.sin, x))
        op.defvjp(lambda x: (op(x), x), lambda x, g: (kernel(lambda x, g: factor * g * jnp.cos(x), x, g),))
        return lambda x: op(x).sum()

    x = np.linspace(-1, 1, 8, dtype=np.float32)
    checks = (seconds(lambda c=c: expect(c == 1, dj.check_rules(sine(c), x, raise_exception=False))) for c in (1, 2))
    return cold_time(sine(1), (x,)), *checks


def main():
    claims.find_fix = lambda *_: None  # the search for an edit has a budget of its own
    tiny = (lambda x: jnp.sum(jnp.sin(x) + x**2), lambda x: np.cos(x) + 2 * x, lambda x: np.cos(x) + x, (np.ones(5),))
    psi = scipy.special.digamma
    betaln = special(lambda x: jax.scipy.special.betaln(x, 2.5), lambda x: psi(x) - psi(x + 2.5))
    expi = special(jax.scipy.special.expi, lambda x: np.exp(x) / x)
    programs = [p[:4] for p in map(generate, range(30)) if not p.black_box]
    gradient_times(*tiny)  # imports and JAX's start-up belong to neither side
    table = {
        "`sum(sin(x) + x**2)`": [gradient_times(*tiny) for _ in range(3)],
        f"{len(programs)} generated programs": [gradient_times(*program) for program in programs],
        "`betaln` of 5 numbers": [gradient_times(*betaln, rtol=1e-5) for _ in range(3)],  # JAX's own errs by 2e-6
        "`expi` of 5 numbers, which loops": [gradient_times(*expi) for _ in range(3)],
        "a Pallas kernel of 8 entries, by `check_rules`": [kernel_times() for _ in range(3)],
    }
    print("| f | Cold `jit(grad)` | A pass | A diagnosis |\n| --- | --- | --- | --- |")
    for name, times in table.items():
        (cold, *checks), ratios = np.median(times, axis=0), np.array(times)[:, 1:] / np.array(times)[:, :1]
        cells = (
            f"{s:.2f} s, {r:.1f}x (at most {most:.1f}x) |"
            for s, r, most in zip(checks, np.median(ratios, 0), ratios.max(0))
        )
        print(f"| {name} | {cold:.2f} s |", *cells)


if __name__ == "__main__":
    main()
