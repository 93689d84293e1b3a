"""What may be varied in a kernel of the user's on an accelerator.

PyTorch's own operators are tried on the CPU first, and XLA's clamp their indices. A kernel can be given neither
protection. One bad address or failed assert in it costs the process its device, and a bad write may hit another array.
"""

import contextlib
import dataclasses
import enum
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from derivjax.check import display
from derivjax.check.arrays import is_floating, is_tensor
from derivjax.check.engine.properties.matches_reference import MatchesReference
from derivjax.check.engine.spec import Options
from derivjax.check.frontends.jax import Mode
from derivjax.check.jaxpr.primitives import EPS
from derivjax.check.problem import domains
from derivjax.check.problem.arguments import Arguments
from derivjax.check.problem.call import Call
from derivjax.check.problem.domain import Domain
from derivjax.check.problem.operation import BACKWARD, OperationSubject
from derivjax.check.problem.problem import Problem
from derivjax.check.problem.space import map_domains
from derivjax.check.reasons import Caveat, Reason
from derivjax.check.sampling.options import Option
from derivjax.check.sampling.sizes import LARGEST_AXIS_NUMBER, Group, Sizes
from derivjax.check.state.guard import guarded_reach

_NOT_NEGATIVE = domains.interval(0, np.inf)
_WORDS = {domains.unit_interval: "outside 0 to 1", domains.positive: "below 0", _NOT_NEGATIVE: "below 0"}


def runs_a_kernel(subject: OperationSubject, call: Call, options: Sequence[Option], domain: Any, mode: Mode) -> bool:
    """Whether the operation has code that its framework cannot see through: at this call, or at another option."""
    __tracebackhide__ = True
    alone = dataclasses.replace(subject, reference=None, passes=(BACKWARD,))
    if _is_hidden(alone, call, domain, mode):
        return True
    for option in options:
        with contextlib.suppress(Exception):  # the operation refuses it
            is_switch = isinstance(option.value, bool | str | enum.Enum | None)
            if is_switch and _is_hidden(alone, call.replaced({option.place: option.value}), domain, mode):
                return True
    return False


def _is_hidden(subject: OperationSubject, call: Call, domain: Any, mode: Mode) -> bool:
    """Plain code may stand in for the kernel in float64, so the example's own types are tried too."""
    __tracebackhide__ = True
    if subject.at(call).survey.has_kernel:
        return True
    claim = dataclasses.replace(next(subject.claims(call, domain, mode)), ties_widths=True, may_multiply=False)
    modes = [mode]
    if mode.wide and claim.arguments.eps > EPS:
        modes.insert(0, dataclasses.replace(mode, wide=False))
    options = Options.of(None, None, 0)
    return any(MatchesReference(Problem(claim, one), options).calibration.is_hidden for one in modes)


def _range_of(array: np.ndarray) -> Domain | None:
    """Weights that start as all ones or all zeros say nothing of a range."""
    is_initial = array.size > 1 and array.min() == array.max() and array.min() in (0, 1)
    if array.dtype.kind != "f" or is_initial or array.min() < 0:
        return None
    if array.max() <= 1:
        return domains.unit_interval
    return domains.positive if array.min() > 0 else _NOT_NEGATIVE


def _takes_tensors(arguments: Arguments) -> bool:
    return any(map(is_tensor, arguments.leaves))


def safe_domain(subject: OperationSubject, arguments: Arguments, given: Any) -> tuple[Any, list[str]]:
    """The user's domain, and what this adds to `unchecked`. A tensor that has none, and looks like probabilities or
    rates, is kept in the range that a CUDA kernel may assert. Training may move a parameter anywhere."""
    layout, left_out = arguments.layout, []
    arrays = dict(zip(layout.chosen, zip(layout.leaves, layout.split(arguments.example))))

    def range_at(number: int) -> Domain | None:
        if number not in arrays:
            return None
        leaf, array = arrays[number]
        found = None if leaf.name in subject.parameters else _range_of(array)
        if found:
            left_out.append(f"{leaf.name} {_WORDS[found]}")
        return found

    if not _takes_tensors(arguments):
        return given, []
    domain = map_domains(lambda own, numbers: own or jax.tree.map(range_at, numbers), given, layout)
    if not left_out:
        return given, []
    return domain, [Caveat(Reason.UNSAFE_VALUES, {"values": display.some_of(left_out)}).sentence()]


def safe_sizes(sizes: Sizes, given: Call, arguments: Arguments) -> tuple[Sizes, list[str]]:
    """Those that were declared, and perhaps fewer rows than the example's; and what this adds to `unchecked`."""
    guessed = [group for group in sizes.groups if not group.name]
    # The last block may overrun, and only a tensor has room for that.
    shrinking = [group for group in guessed if _takes_tensors(arguments) and _counts_rows(group, given)]
    safe = sizes.restricted(shrinking)
    if not guessed:
        return safe, []
    larger = [f"{sizes.axis_name(group.axes[0])} above {group.size}" for group in shrinking]
    held = [sizes.axis_name(group.axes[0]) for group in guessed if group not in shrinking]
    which = [*larger, f"other values of {display.some_of(held)}"] if held else larger
    return safe, [Caveat(Reason.UNSAFE_SIZES, {"sizes": ", and ".join(which)}).sentence()]


def _counts_rows(group: Group, given: Call) -> bool:
    """Whether it is the first size of the first array, on which nothing else seems to depend. Any other size may be
    fixed in the kernel, or be half of another that it equals by chance."""
    first, *others = (array.shape for array in given.arrays.values() if array.shape)
    if group.size != first[0] or any(axis.number for axis in group.axes):
        return False
    own = set(map(id, given.leaves.values()))
    outside = [tensor for tensor in guarded_reach().tensors if id(tensor) not in own and tensor.ndim]
    has_other_rows = any(shape[0] not in first for shape in others)
    has_count = any(type(leaf) is int and leaf > LARGEST_AXIS_NUMBER for leaf in given.leaves.values())
    is_used_outside = any(group.size in tensor.shape or not is_floating(tensor) for tensor in outside)
    return not (has_other_rows or has_count or is_used_outside)
