"""Work in the precision of the data, whatever JAX's global settings say."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

import jax
import numpy as np

from derivjax.devices import default_device, supports


@contextmanager
def precision_of(dtype: np.dtype) -> Iterator[None]:
    """Inside, float64 stays float64, on the CPU if need be, and float32 products are not cut to TF32 or bfloat16.

    A mesh that the caller has set is put aside, since here the data decides where the work is done.
    """
    with (
        jax.set_mesh(None),
        nullcontext() if supports(default_device(), dtype) else jax.default_device("cpu"),
        jax.enable_x64(dtype == np.float64),
        jax.default_matmul_precision("highest"),
    ):
        yield


@contextmanager
def usual_rules() -> Iterator[None]:
    """Set aside the guards that a caller has put on their own code. To fit is to move data and to mix types."""
    with jax.transfer_guard("allow"), jax.numpy_dtype_promotion("standard"):
        yield


def full_products(platform: str) -> AbstractContextManager[None]:
    """Float32 products in full, for code that is known to run on that platform.

    A CPU gives that by default. Asking it for "highest" only makes JAX 0.12 multiply by a vector several times slower.
    """
    return jax.default_matmul_precision(None if platform == "cpu" else "highest")


@contextmanager
def any_precision() -> Iterator[None]:
    """For reading data whose precision is not known yet: a JAX array may be float64 even while x64 is off."""
    with ExitStack() as scopes:
        try:
            scopes.enter_context(jax.set_mesh(None))
        except ValueError as error:  # JAX refuses inside a trace
            raise ValueError(
                "fit and a result's methods cannot run under jit, grad or vmap. There, use the model's pure methods, "
                "such as result.model.predict(result.params, X)."
            ) from error
        scopes.enter_context(jax.enable_x64(True))
        yield
