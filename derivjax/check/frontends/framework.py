"""What a check must know about the framework of an example's arrays. This is NumPy and JAX; `torch.framework`
overrides what differs for tensors."""

import dataclasses
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import jax
import numpy as np
import scipy.sparse

from derivjax.check.arrays import dtype_of, has_jax_array, is_pandas, is_tensor, like, sharding_of
from derivjax.check.frontends.jax import require_working_device
from derivjax.check.frontends.operation import Source
from derivjax.check.jaxpr.primitives import EPS, is_inexact, widest
from derivjax.check.state.guard import tracing
from derivjax.devices import cpu, default_device


@dataclass(frozen=True)
class Style:
    """How arrays are handed to the user's code. This one hands them over as NumPy's."""

    wide: bool  # whether floats get 64 bits, or keep the example's types
    is_own_last: ClassVar[bool] = False  # whether the example's own style is the last that is tried, and not the first

    def narrowed(self) -> Self:
        return dataclasses.replace(self, wide=False)

    def dtype_for(self, dtype: Any) -> Any:
        return widest(dtype) if self.wide else dtype

    def varied(self, values: Any, original: Any, dtype: Any) -> Any:
        """A fresh array of these values, which stands for the example's `original`; None for a probe."""
        array = np.array(values, dtype)
        if self._is_for_jax(original):
            return jax.device_put(array, sharding_of(original))
        if isinstance(original, np.ndarray) and not original.flags.c_contiguous:
            return like(array, original)
        if isinstance(original, numbers.Number):
            return array[()]
        return array

    def fixed(self, leaf: Any) -> Any:
        """A copy of an array that the user's code may overwrite or donate. Any other object is returned as it is."""
        if scipy.sparse.issparse(leaf) or is_pandas(leaf):
            return leaf.copy()
        if not isinstance(leaf, np.ndarray | np.floating | jax.Array) or dtype_of(leaf) is None:
            return leaf
        dtype = self.dtype_for(leaf.dtype)
        if isinstance(leaf, jax.Array):
            copy = np.array(leaf, dtype)
        else:
            copy = leaf.astype(dtype)
        if self._is_for_jax(leaf) and (is_inexact(dtype) or dtype.kind in "biu"):
            return jax.device_put(copy, sharding_of(leaf))
        return copy

    def _is_for_jax(self, original: Any) -> bool:
        return False

    def run(self, call: Callable[[], Any]) -> Any:
        __tracebackhide__ = True
        return call()


class JaxStyle(Style):
    def _is_for_jax(self, original: Any) -> bool:
        return True


class MixedStyle(Style):
    """Each array is JAX's if it is in the example."""

    def _is_for_jax(self, original: Any) -> bool:
        return isinstance(original, jax.Array)


class Framework:
    can_trace = True  # whether JAX may be given the code to trace, and may have its x64 setting changed for it
    conjugates_gradients = False  # whether a complex gradient is df/dx + i df/dy, and not `jax.grad`'s
    widens_casts = False  # whether a wide call is wide inside too, so that it may compute something else
    least_rtol = 0.0
    stop_name, autodiff_name = "stop_gradient", "jax.grad"

    def __init__(self, varied: Sequence[Any], fixed: Sequence[Any]) -> None:
        """Of the leaves of the arguments that vary, and of the others."""
        has_numpy_array = any(isinstance(leaf, np.ndarray) for leaf in (*varied, *fixed))
        if has_jax_array(varied) and has_numpy_array:
            self._styles = (MixedStyle, JaxStyle, Style)
        elif has_jax_array(varied):
            self._styles = (JaxStyle, Style)
        elif has_jax_array(fixed):
            self._styles = (MixedStyle, Style, JaxStyle)
        else:
            self._styles = (Style, JaxStyle)

    def styles(self, wide: bool) -> list[Style]:
        """The ways to hand arrays to the hand derivative, in the order tried. The first is the example's own."""
        return [style(wide) for style in self._styles]

    def reference_styles(self, wide: bool) -> list[Style]:
        """The same for f."""
        return self.styles(wide)

    @property
    def may_branch(self) -> bool:
        """False only if the calls so far have shown the code to have no threshold."""
        return True

    @property
    def has_iterated(self) -> bool:
        """Whether a call so far has run a loop that ends on a test of values, where no jaxpr would tell."""
        return False

    @property
    def turns(self) -> int:
        """Those of such loops, in the latest call."""
        return 0

    @property
    def one_sided_comparisons(self) -> Sequence[Source]:
        """The lines of those that have had one outcome in all calls so far, where no jaxpr would tell."""
        return ()

    @property
    def is_on_accelerator(self) -> bool:
        """Whether the user's code runs on one, in the present scope."""
        return default_device() != cpu()

    @property
    def has_float64(self) -> bool:
        """JAX's mode has seen to that already."""
        return True

    def require_working_device(self) -> None:
        """Raises `DeviceLost`."""
        if self.is_on_accelerator:
            require_working_device()

    def cotangent(self, array: np.ndarray) -> Any:
        return array

    def run_in_own_types(self, call: Callable[[], Any]) -> tuple[Any, float]:
        """The result, and the epsilon of the narrowest type on the way, if that can be seen."""
        return call(), 0.0

    def values_when_differentiated(self, f: Callable[[Any], list[Any]], x: np.ndarray, style: Style) -> list[Any]:
        """A custom rule computes them then, in code of its own."""
        with tracing():
            return jax.vjp(f, x)[0]

    def eager_autodiff(self, style: Style, *, heeds_stops: bool) -> Any:
        """What differentiates a real call of f without its rules; None if that takes a jaxpr."""
        return None


def framework_of(varied: Sequence[Any], fixed: Sequence[Any], eps: float) -> Framework:
    """`eps` is that of the narrowest type among the leaves."""
    devices = [leaf.device for leaf in varied if is_tensor(leaf)]
    if not devices:
        return Framework(varied, fixed)
    # Only a narrow example is also tried as given, so the casts in the code of any other are left to act.
    return pytorch().TorchFramework(devices, widens=eps > EPS)


def pytorch():  # noqa: ANN201
    """The PyTorch front end. Ask for it only once a tensor or a module has been met."""
    from derivjax.check.frontends import torch

    return torch
