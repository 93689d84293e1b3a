"""Work in the precision of the data, whatever JAX's global settings say."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax
import numpy as np


@contextmanager
def precision_of(dtype: np.dtype) -> Iterator[None]:
    """Inside, float64 stays float64, and float32 products are float32 rather than TF32 or bfloat16."""
    with jax.enable_x64(dtype == np.float64), jax.default_matmul_precision("highest"):
        yield
