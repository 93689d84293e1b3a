"""A whole default check beside a peer's default check of one call, in time and in calls. It needs PyTorch.

    python -m benchmarks.checker_races

Each time is the median of three runs, after one that warms up. Both sides get float64 and must pass the gradient.
"""

import statistics
import time

import numpy as np
import scipy.optimize
import torch

import derivjax as dj

calls = []


class Standardise(torch.autograd.Function):
    """A layer norm with a gain."""

    @staticmethod
    def forward(ctx, x, gain):
        calls.append(None)
        centred = x - x.mean(-1, keepdim=True)
        ctx.scale = (centred.square().mean(-1, keepdim=True) + 1e-5) ** -0.5
        ctx.unit, ctx.gain = centred * ctx.scale, gain
        return ctx.unit * gain

    @staticmethod
    def backward(ctx, dy):
        dunit = dy * ctx.gain
        along_unit = (dunit * ctx.unit).mean(-1, keepdim=True)
        dx = ctx.scale * (dunit - dunit.mean(-1, keepdim=True) - ctx.unit * along_unit)
        return dx, (dy * ctx.unit).sum_to_size(ctx.gain.shape)


class Kepler(torch.autograd.Function):
    """The E with E - sin(E) / 2 = M, by bisection. Autograd through that gives a wrong derivative."""

    @staticmethod
    def forward(ctx, M):
        calls.append(None)
        low, high = M - 0.5, M + 0.5
        for _ in range(55):
            middle = (low + high) / 2
            is_below = middle - middle.sin() / 2 < M
            low, high = torch.where(is_below, middle, low), torch.where(is_below, high, middle)
        ctx.E = low.clone()
        return low

    @staticmethod
    def backward(ctx, dE):
        return dE / (1 - ctx.E.cos() / 2)


def operation(function, *shapes):
    torch.manual_seed(0)
    args = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    return "`gradcheck`", lambda: dj.check_op(function, *args), lambda: torch.autograd.gradcheck(function.apply, args)


def poisson(rows, columns):
    rng = np.random.default_rng(0)
    X, y, start = rng.normal(size=(rows, columns)) / columns**0.5, rng.poisson(1, rows), rng.normal(size=columns)

    def loss(w):
        calls.append(None)
        z = X @ w
        return np.mean(np.exp(z) - y * z)

    def grad(w):
        return X.T @ (np.exp(X @ w) - y) / rows

    def peer():
        return scipy.optimize.check_grad(loss, grad, start) < 1e-4

    return "SciPy's `check_grad`", lambda: dj.check_grad(loss, grad, start), peer


RACES = {
    "a layer norm, 4 by 8": (operation, Standardise, (4, 8), (8,)),
    "a layer norm, 32 by 64": (operation, Standardise, (32, 64), (64,)),
    "a bisection, 4 by 8": (operation, Kepler, (4, 8)),
    "a bisection, 32 by 32": (operation, Kepler, (32, 32)),
    "Poisson regression in NumPy, 20 weights": (poisson, 2000, 20),
    "Poisson regression in NumPy, 2,000 weights": (poisson, 2000, 2000),
}


def measure(check):
    """The seconds and the calls of one check."""
    times = []
    for _ in range(4):
        calls.clear()
        start = time.perf_counter()
        assert check()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:]), len(calls)


def main():
    print("| Function | Ours | The peer | The peer's time over ours |\n| --- | --- | --- | --- |")
    for name, (make, *settings) in RACES.items():
        peer, *checks = make(*settings)
        (ours, our_calls), (theirs, their_calls) = map(measure, checks)
        cells = f"{ours:.2g} s, {our_calls:,} calls", f"{peer}: {theirs:.2g} s, {their_calls:,} calls"
        print(f"| {name} | {cells[0]} | {cells[1]} | {theirs / ours:.2g} |", flush=True)


if __name__ == "__main__":
    main()
