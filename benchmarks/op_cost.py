"""The time and memory of check_op, all variations included, beside its peer's. It needs PyTorch, and Linux or macOS.

    python -m benchmarks.op_cost

Each row is the first call in a new process, so it includes any compilation. Memory is the process's peak, with Python,
JAX and PyTorch in it. `gradcheck` gets `fast_mode` for a large example, whose whole Jacobian it could not hold.
"""

import multiprocessing
import time
import warnings

import jax
import jax.test_util
import numpy as np
import torch

from benchmarks import fused_operations, operations
from benchmarks.memory import peak_memory
from derivjax import check_op


def fused(name, *sizes):
    return "torch", *fused_operations.cases(*sizes)[name][::2]


def linear(width):
    return "torch", torch.nn.Linear(width, width), (torch.randn(8, width),)


def norm_in_jax(rows, width):
    x, w = np.random.default_rng(0).normal(size=(rows, width)).astype(np.float32), np.ones(width, np.float32)
    return "jax", operations.in_jax(operations.norm, None, 1), (x, w, w)


ROWS = {
    "RMSNorm in bfloat16, 8 by 16": (fused, "RMSNorm"),
    "chunked cross-entropy, 8 by 16": (fused, "cross-entropy"),
    "blocked attention, 2 by 16 by 4": (fused, "attention"),
    "a norm in JAX, 8 by 16": (norm_in_jax, 8, 16),
    "RMSNorm in bfloat16, 1,024 by 1,024": (fused, "RMSNorm", 1024, 1024),
    "chunked cross-entropy, 1,024 by 1,024": (fused, "cross-entropy", 1024, 1024),
    "a norm in JAX, 1,024 by 1,024": (norm_in_jax, 1024, 1024),
    "`nn.Linear(1024, 1024)`, 8 rows": (linear, 1024),
}


def peer(framework, op, args):
    if framework == "jax":
        with jax.enable_x64(True):
            return jax.test_util.check_grads(op, [a.astype(float) for a in args], order=1, modes=["rev"])
    if isinstance(op, torch.nn.Module):
        op.double()
    doubles = [a.double().requires_grad_() if a.is_floating_point() else a for a in args]
    return torch.autograd.gradcheck(op, doubles, eps=1e-3, atol=1e-2, rtol=1e-2, fast_mode=args[0].numel() > 5_000)


def measure(name, is_ours):
    warnings.simplefilter("ignore")
    make, *sizes = ROWS[name]
    framework, op, args = make(*sizes)
    start = time.perf_counter()
    check_op(op, *args) if is_ours else peer(framework, op, args)
    peak = peak_memory()
    return time.perf_counter() - start, peak / 1e6


def main():
    print("| Operation | `check_op` | Peak memory | The peer | Ratio |\n| --- | --- | --- | --- | --- |")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name in ROWS:
            (ours, memory), (theirs, _) = (pool.apply(measure, (name, is_ours)) for is_ours in (True, False))
            print(f"| {name} | {ours:.1f} s | {memory:,.0f} MB | {theirs:.2f} s | {ours / theirs:.0f}x |", flush=True)


if __name__ == "__main__":
    main()
