"""How a check hands tensors to the user's code, and what differs from JAX."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import torch

from derivjax.check.frontends.framework import Framework, Style
from derivjax.check.frontends.operation import Source
from derivjax.check.frontends.torch.autograd import Plain, computed
from derivjax.check.frontends.torch.branches import SeenBranches
from derivjax.check.frontends.torch.devices import accelerator_for
from derivjax.check.frontends.torch.running import Running
from derivjax.check.tensors import CPU, device_of, dtype_of, has_float64, is_dense, like

_WATCHED_CALLS = 3


class _History:
    """To see each operation of a call takes longer than most operations do. So for a float64 example it is given up,
    at one size, once the first calls have needed nothing of it. A branch that they missed then runs as written."""

    def __init__(self) -> None:
        self._calls, self._has_intervened = 0, False

    def add(self, running: Running) -> None:
        self._calls += 1
        self._has_intervened |= running.has_intervened

    @property
    def needs_watching(self) -> bool:
        return self._has_intervened or self._calls < _WATCHED_CALLS


@dataclass(frozen=True)
class TensorStyle(Style):
    device: torch.device
    widens: bool = True  # whether a call with wide arguments is wide inside too
    history: _History | None = field(default=None, compare=False)  # without one, every operation is seen
    branches: SeenBranches | None = field(default=None, compare=False)
    is_own_last: ClassVar[bool] = True

    def varied(self, values: Any, original: Any, dtype: Any) -> Any:
        if original is None or isinstance(original, torch.Tensor):
            return self.tensor(values, original, dtype)
        return super().varied(values, original, dtype)

    def fixed(self, leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return super().fixed(leaf)
        if dtype_of(leaf) is None:
            return leaf.detach().clone()
        return self.tensor(leaf.detach(), leaf, self.dtype_for(dtype_of(leaf)))

    def tensor(self, values: Any, original: torch.Tensor | None = None, dtype: Any = None) -> torch.Tensor:
        """A fresh tensor of these values, which stands for `original`."""
        if original is None:
            return like(values, None, dtype, self.device)
        if not is_dense(original):
            return original.detach().to(torch.float64 if dtype == np.float64 else original.dtype, copy=True)
        tensor = like(values, original, dtype)
        if original.requires_grad and not tensor.requires_grad:
            tensor.requires_grad_()
        return tensor

    def run(self, call: Callable[[], Any]) -> Any:
        __tracebackhide__ = True
        running = Running(self.device, self.wide and self.widens, self.branches)
        if self.branches:
            self.branches.start_call()
        if self.history is None:
            return running.run(call)
        has_news = bool(self.branches and (self.branches.one_sided or self.branches.has_iterated))
        answer = running.run(call, sees_operations=self.history.needs_watching or has_news)
        self.history.add(running)
        return answer


class TorchFramework(Framework):
    can_trace = False
    conjugates_gradients = True
    widens_casts = True
    least_rtol = 1e-6  # PyTorch rounds a constant such as torch.tensor(0.1) to float32, whatever the example's type
    stop_name, autodiff_name = "detach", "autograd"

    def __init__(self, devices: Sequence[torch.device], *, widens: bool) -> None:
        self._device, self._widens = device_of(devices), widens
        self._branches = SeenBranches()

    def styles(self, wide: bool) -> list[Style]:
        return [TensorStyle(wide, self._device, self._widens, history=self._new_history(), branches=self._branches)]

    def _new_history(self) -> _History | None:
        return None if self._widens else _History()

    def reference_styles(self, wide: bool) -> list[Style]:
        """f runs in float64 if it can, even where the hand derivative cannot. It stays on its device: the CPU may run
        other code and draw other random numbers, and an extension may take the host's pointers for the device's."""
        styles: list[Style] = [TensorStyle(True, self._device, history=self._new_history(), branches=self._branches)]
        if not wide:
            styles += self.styles(False)
        return styles

    @property
    def may_branch(self) -> bool:
        return self._branches.may_branch

    @property
    def has_iterated(self) -> bool:
        return self._branches.has_iterated

    @property
    def turns(self) -> int:
        return self._branches.turns

    @property
    def one_sided_comparisons(self) -> Sequence[Source]:
        return self._branches.one_sided

    @property
    def is_on_accelerator(self) -> bool:
        return accelerator_for(self._device) != CPU

    @property
    def has_float64(self) -> bool:
        return has_float64(self._device)

    def require_working_device(self) -> None:
        """`Running` has seen to that after each call."""

    def cotangent(self, array: np.ndarray) -> Any:
        return like(array, None, device=self._device)

    def run_in_own_types(self, call: Callable[[], Any]) -> tuple[Any, float]:
        """The narrowest type may be none of the example's, as under autocast."""
        __tracebackhide__ = True
        running = Running(self._device)
        return running.run(call), running.eps

    def values_when_differentiated(self, f: Callable[[Any], list[Any]], x: np.ndarray, style: Style) -> list[Any]:
        return f(computed(style.varied(x, None, None)))

    def eager_autodiff(self, style: Style, *, heeds_stops: bool) -> Any:
        assert isinstance(style, TensorStyle)
        return Plain(style.device, style.wide, heeds_stops=heeds_stops)
