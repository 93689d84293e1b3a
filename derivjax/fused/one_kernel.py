"""Compile a loop over short vectors as one CPU kernel.

Before JAX 0.12 each operation in such a loop is dispatched on its own, which takes longer than its work.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax.experimental.xla_metadata import set_xla_metadata

_IS_AUTOMATIC = jax.__version_info__ >= (0, 12)


def in_one_kernel(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`, for a CPU, inside `jit_with_kernels`. It must hold no matrix product, sort or callback."""
    if _IS_AUTOMATIC:
        return function(*args)
    # XLA gives these attributes itself to a loop that it judges small
    return set_xla_metadata(jax.jit(function)(*args), xla_cpu_small_call="true", inlineable="false")


def jit_with_kernels(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jax.jit`, without handing long sums to the YNNPACK library, which one kernel cannot call."""
    return jax.jit(function, compiler_options=None if _IS_AUTOMATIC else {"xla_cpu_experimental_ynn_fusion_type": ""})
