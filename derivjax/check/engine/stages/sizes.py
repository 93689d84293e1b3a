"""The stage for other sizes: small ones, large ones, a leading batch axis, and one axis apart from its equals."""

import dataclasses
from collections.abc import Sequence

from derivjax.check import display
from derivjax.check.engine import validity
from derivjax.check.engine.properties.matches_reference import MatchesReference
from derivjax.check.engine.runner import Runner
from derivjax.check.engine.stages.attempts import Status, attempt
from derivjax.check.engine.stages.ladder import LARGE_SIZES, Ladder
from derivjax.check.problem.call import Axis, Variation
from derivjax.check.problem.operation import OperationSubject
from derivjax.check.reasons import Caveat, Reason
from derivjax.check.sampling.sizes import Group

_MOST_APART = 16  # axes that are each tried at another size than their equals


def is_opaque_kernel(runner: Runner) -> bool:
    """Such a kernel may check nothing, and run off the end of an array whose size it was not told."""
    problem = runner.calls.example.problems[0]
    if runner.calls.has_device_kernel:
        return True
    if problem.arguments.framework.can_trace or not problem.kind.order:
        return False
    calibration = runner.evidence.calibrations.get(problem.claim.hand_name)
    return (calibration or MatchesReference(problem, runner.options).calibration).is_hidden


def movable_groups(runner: Runner) -> list[Group]:
    """An opaque kernel keeps each size that one of its module's parameters has, unless that size was declared."""
    subject, groups = runner.calls.subject, runner.calls.sizes.groups
    parameters = {}
    if isinstance(subject, OperationSubject):
        parameters = subject.operation.parameters
    fixed = {size for array in parameters.values() for size in array.shape}
    if not (fixed and is_opaque_kernel(runner)):
        return groups
    return [group for group in groups if group.name or group.size not in fixed]


def explore(runner: Runner, share: float) -> None:
    runner.budget.start_stage(share)
    _Resizing(runner).explore()


class _Resizing:
    def __init__(self, runner: Runner) -> None:
        self._runner, self._sizes, self._base = runner, runner.calls.sizes, runner.evidence.base.variation
        self._groups = movable_groups(runner)
        self._ladders: dict[tuple[Axis, ...], Ladder] = {}  # by the axes that move together

    def _leave_out(self, reason: Reason, groups: Sequence[Group] = ()) -> None:
        names = [self._sizes.axis_name(group.axes[0]) for group in groups]
        self._runner.evidence.not_tried.append(Caveat(reason, {"sizes": display.some_of(names)}))

    def explore(self) -> None:
        """What finds most for its cost comes first, since the calls may run out."""
        if self._sizes.held:
            self._leave_out(Reason.SPARSE_INDICES, self._sizes.held)
        for group in self._groups:
            self._add_ladder(group.axes, declared=bool(group.name)).try_next_size()
        self._try_odd_sizes()
        for ladder in list(self._ladders.values()):
            ladder.try_small_sizes()
        for ladder in list(self._ladders.values()):
            ladder.try_large_sizes()
        self._try_a_batch()
        self._try_broadcasting()
        self._try_axes_apart()
        stuck = [group for group in self._groups if not self._has_moved(group)]
        if stuck and not self._try_together(stuck):
            self._leave_out(Reason.NO_OTHER_SIZE, stuck)
        self._try_odd_sizes()

    def _add_ladder(self, axes: tuple[Axis, ...], *, declared: bool = False, may_be_one: bool = True) -> Ladder:
        self._ladders[axes] = Ladder(self._runner, axes, declared=declared, may_be_one=may_be_one)
        return self._ladders[axes]

    def _has_moved(self, group: Group) -> bool:
        return any(ladder.agreeing for axes, ladder in self._ladders.items() if set(axes) <= set(group.axes))

    def _try_odd_sizes(self) -> None:
        """Finds a call whose sizes are all odd ones, as far as that is accepted. Options are tried there too."""
        odd, moved = self._base, 0
        for axes, ladder in reversed(self._ladders.items()):
            size = next((size for size in ladder.agreeing if size > 2 and size % 2), None)
            if size is not None:
                odd, moved = odd.resized(axes, size), moved + 1
        evidence = self._runner.evidence
        if odd != evidence.odd_sizes and (moved < 2 or attempt(self._runner, odd).agrees):
            evidence.odd_sizes = odd

    def _try_a_batch(self) -> None:
        is_declared = any(group.name for group in self._groups)
        for places in self._sizes.batches():
            self._runner.budget.require_calls()
            batch = dataclasses.replace(self._base, batched=places, declared=is_declared)
            if validity.takes_a_batch(self._runner.calls, batch):
                attempt(self._runner, batch)
                return

    def _groups_that_may_part(self) -> list[Group]:
        """Their axes may be equal only by chance, or may broadcast."""
        return [group for group in self._groups if len(group.axes) > 1 and group.size > 1 and not group.name]

    def _try_broadcasting(self) -> None:
        groups = self._groups_that_may_part()
        if groups and not is_opaque_kernel(self._runner):
            for axis in [axis for group in groups for axis in group.axes][:_MOST_APART]:
                attempt(self._runner, self._base.resized([axis], 1))

    def _try_axes_apart(self) -> None:
        groups = self._groups_that_may_part()
        if groups and is_opaque_kernel(self._runner):
            if not self._sizes.only_shrinks:  # which has a line of its own
                self._leave_out(Reason.UNGUARDED_KERNEL)
            return
        pairs = [(group, axis) for group in groups for axis in group.axes]
        for group, axis in pairs[:_MOST_APART]:
            together = self._ladders[group.axes].agreeing
            has_square_array = len({other.place for other in group.axes}) < len(group.axes)
            if not together:
                self._climb((axis,))
            elif has_square_array and together[-1] < LARGE_SIZES[1]:  # each alone may go further
                self._climb((axis,))
                self._climb(tuple(other for other in group.axes if other != axis))
            else:
                self._try_beside_its_size(axis)

    def _climb(self, axes: tuple[Axis, ...]) -> None:
        if axes not in self._ladders:
            ladder = self._add_ladder(axes, may_be_one=False)
            ladder.try_small_sizes()
            ladder.try_large_sizes()

    def _try_beside_its_size(self, axis: Axis) -> None:
        size = self._sizes.size_in(self._base, axis)
        for other in (size + 1, size - 1, 2 * size + 1) if size > 2 else (size + 1,):
            is_refused = attempt(self._runner, self._base.resized([axis], other)).status is Status.REFUSED
            if is_refused and other > size:
                return

    def _try_together(self, groups: Sequence[Group]) -> bool:
        """Sizes that cannot move alone may keep a ratio or a difference, as a head and its table of rotations do."""
        if len(groups) < 2:
            return False
        sizes = {axis: self._sizes.size_in(self._base, axis) for group in groups for axis in group.axes}
        longer = self._with_sizes({axis: size + 1 for axis, size in sizes.items()})
        tripled = self._with_sizes({axis: 3 * size for axis, size in sizes.items()})
        agreements = [attempt(self._runner, variation).agrees for variation in (longer, tripled)]
        return any(agreements)

    def _with_sizes(self, sizes: dict[Axis, int]) -> Variation:
        return dataclasses.replace(self._base, sizes={**self._base.sizes, **sizes})
