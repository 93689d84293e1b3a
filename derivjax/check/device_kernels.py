"""What may be varied in a kernel of the user's on an accelerator.

PyTorch's own operators are tried on the CPU first, and XLA's clamp their indices. A kernel can be given neither
protection. One bad address or failed assert in it costs the process its device, and a bad write may hit another array.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from derivjax.check import display
from derivjax.check.arrays import is_floating
from derivjax.check.engine.properties.matches_reference import MatchesReference
from derivjax.check.engine.spec import Options
from derivjax.check.frontends.jax import Mode
from derivjax.check.problem import domains
from derivjax.check.problem.arguments import Arguments
from derivjax.check.problem.call import Call
from derivjax.check.problem.domain import Domain
from derivjax.check.problem.operation import BACKWARD, OperationSubject
from derivjax.check.problem.problem import Problem
from derivjax.check.reasons import Caveat, Reason
from derivjax.check.sampling.sizes import Group, Sizes
from derivjax.check.state.guard import guarded_reach

_WORDS = {domains.unit_interval: "outside 0 to 1", domains.positive: "below 0"}


def runs_a_kernel(subject: OperationSubject, call: Call, domain: Any, mode: Mode) -> bool:
    """Whether the operation has code that its framework cannot see through."""
    __tracebackhide__ = True
    alone = dataclasses.replace(subject, reference=None, passes=(BACKWARD,))
    if alone.at(call).survey.has_kernel:
        return True
    problem = Problem(next(alone.claims(call, domain, mode)), mode)
    return MatchesReference(problem, Options.of(None, None, 0)).calibration.is_hidden


def _range_of(array: np.ndarray) -> Domain | None:
    if array.dtype.kind != "f":
        return None
    if array.min() >= 0 and array.max() <= 1:
        return domains.unit_interval
    return domains.positive if array.min() > 0 else None


def _ranges(subject: OperationSubject, arguments: Arguments) -> Iterator[tuple[int, str, Domain]]:
    """For each array that looks like probabilities or rates, its number among the leaves, its name and its range.
    Training may move a parameter anywhere."""
    layout = arguments.layout
    for number, leaf, array in zip(layout.chosen, layout.leaves, layout.split(arguments.example)):
        found = _range_of(array)
        if found and leaf.name not in subject.parameters:
            yield number, leaf.name, found


def safe_domain(subject: OperationSubject, arguments: Arguments, given: Any) -> tuple[Any, list[str]]:
    """The user's, or else one that keeps each array in the range that a CUDA kernel may assert; and what that leaves
    out."""
    ranges = list(_ranges(subject, arguments))
    if jax.tree.leaves(given) or not ranges or arguments.framework.can_trace:
        return given, []
    by_number = {number: domain for number, _, domain in ranges}
    structure = arguments.layout.structure
    values = display.some_of([f"{name} {_WORDS[domain]}" for _, name, domain in ranges])
    left_out = Caveat(Reason.UNSAFE_VALUES, {"values": values}).sentence()
    return structure.unflatten(map(by_number.get, range(structure.num_leaves))), [left_out]


def safe_sizes(sizes: Sizes, given: Call, arguments: Arguments) -> tuple[Sizes, list[str]]:
    """Those that were declared, and some smaller than the example's; and what that leaves out."""
    safe = sizes.restricted(_groups_that_may_shrink(sizes, given, arguments))
    guessed = [group for group in sizes.groups if not group.name]
    if not guessed:
        return safe, []
    if all(group in safe.groups for group in guessed):
        which = "sizes above the example's"
    else:
        held = [sizes.axis_name(group.axes[0]) for group in guessed if group not in safe.groups]
        which = f"sizes above the example's, and other values of {display.some_of(held)}"
    return safe, [Caveat(Reason.UNSAFE_SIZES, {"sizes": which}).sentence()]


def _groups_that_may_shrink(sizes: Sizes, given: Call, arguments: Arguments) -> list[Group]:
    """A smaller call stays within its arrays if one of them has all the sizes, so that no two can disagree, and if no
    tensor from elsewhere shares a size or holds indices. The last block may overrun, which only a tensor has room for.
    """
    if arguments.framework.can_trace:
        return []
    own = set(map(id, given.leaves.values()))
    others = [tensor for tensor in guarded_reach().tensors if id(tensor) not in own and tensor.ndim]
    every_size = {group.size for group in sizes.groups} - {1}
    is_spanned = any(every_size <= set(array.shape) for array in given.arrays.values())
    if not (is_spanned and all(map(is_floating, others))):
        return []
    shared = {size for tensor in others for size in tensor.shape}
    return [group for group in sizes.groups if group.size not in shared]
