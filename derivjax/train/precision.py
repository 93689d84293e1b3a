"""Work in the precision of the data, whatever JAX's global settings say."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import jax
import numpy as np

from derivjax.check.frontends.jax import DrawsAtRandom, Mode, StaleCache, forget, forget_wide_conversions, trace
from derivjax.check.jaxpr import internals
from derivjax.devices import default_device, supports
from derivjax.recording.jax.internals import x64_is_on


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


@contextmanager
def own_precision(dtype: np.dtype, functions: list[Callable[..., Any]], *args: Any) -> Iterator[None]:
    """`precision_of(dtype)`, for a user's `functions` of `args`. It never turns x64 off.

    If it must turn x64 on, JAX's caches may hold an array that they close over at the wrong width: float32 on the way
    in, and float64 on the way out. The caches are cleared only then.
    """
    ambient = x64_is_on()
    mode = Mode(x64=ambient or dtype == np.float64, wide=False, switched=not ambient and dtype == np.float64)
    conversions: list[Any] = []  # held, so that every trace inside shares them; None if that is not known
    try:
        with precision_of(dtype), jax.enable_x64(mode.x64):
            stale = [_is_stale(mode, function, args, conversions) for function in functions if mode.switched]
            if any(stale):
                conversions[:] = [None]
                forget()
            yield
    finally:
        if mode.exposed and not _are_released(conversions):
            forget_wide_conversions()


def _is_stale(mode: Mode, function: Callable[..., Any], args: tuple[Any, ...], conversions: list[Any]) -> bool:
    """Whether `function` meets a float32 copy of a float64 array. Its NumPy arrays are added to `conversions`."""
    jaxpr = trace(function, *args)
    if jaxpr is None:
        return False
    conversions.extend(array for array in internals.captured(jaxpr) if isinstance(array, np.ndarray))
    try:
        mode.inspect(jaxpr)
    except StaleCache:
        return True
    except DrawsAtRandom:
        pass
    return False


def _are_released(conversions: list[Any]) -> bool:
    """Empties the list, and says whether nothing else holds its arrays. That saves a search of the whole heap."""
    if any(array is None for array in conversions):
        return False
    references = [weakref.ref(array) for array in conversions]
    conversions.clear()
    return all(reference() is None for reference in references)
