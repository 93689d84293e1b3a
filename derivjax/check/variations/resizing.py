"""Chooses the sizes to try."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from derivjax.check import display
from derivjax.check.frontends.arrays import size_of
from derivjax.check.problem.problem import Problem
from derivjax.check.references.autodiff import exact_reference
from derivjax.check.problem.call import Axis, Variation
from derivjax.check.sampling.sizes import Group
from derivjax.check.variations import controls
from derivjax.check.variations.attempts import Attempts
from derivjax.check.variations.smallest import resized
from derivjax.check.variations.trials import Outcome, is_failure

_SMALL_ENOUGH = 2_000  # entries; a larger example has its values checked at smaller sizes
_SMALL_SIZES = (4, 6, 8, 12, 16, 24, 32, 64, 128)
_PAST_A_BLOCK = 17
_RUNGS = 131, 1031, 4099  # each just past a power of two, and tried if the last says that it can be afforded
_MOST_WORK = np.array([3e3, 2e7, 5e5])  # equations to trace, entries in all results, and entries to differentiate
_MOST_SECONDS = 2.0  # of processor time for a glance at a large size; nothing else tells what a black box will cost
_MOST_LEAVING = 16  # axes that are each tried at another size than their equals


class Resizing:
    def __init__(self, attempts: Attempts) -> None:
        self._attempts, self._trials, self._sizes = attempts, attempts.trials, attempts.trials.sizes

    @property
    def _base(self) -> Variation:
        return self._attempts.base

    def shrink(self) -> list[Problem] | None:
        """Makes the base a small call, which differs at a glance only if the example does. Gives its problems."""
        trials, entries = self._trials, lambda v: sum(map(size_of, self._sizes.apply(v).arrays.values()))
        if not self._sizes.groups or entries(self._base) <= _SMALL_ENOUGH:
            return None
        example, taken = trials.glance(self._base), {group.size for group in self._sizes.groups}
        if example.status == "differs" and not is_failure(trials.settle(example, explain=False)):
            return None
        status = example.status
        for group in sorted(self._movable(), key=lambda group: -group.size):
            for size in (size for size in _SMALL_SIZES if size < group.size and size not in taken):
                smaller = resized(self._base, group.axes, size)
                if (found := trials.glance(smaller).status) in ("agrees", status):
                    self._attempts.base, status = smaller, found
                    taken.add(size)
                    break
            if entries(self._base) <= _SMALL_ENOUGH:
                break
        return trials.problems_at(self._base) if self._base.sizes else None

    def _is_opaque(self) -> bool:
        """Such a kernel may check nothing, and run off the end of an array whose size it was not told."""
        problem = self._trials.problems[0]
        return problem.arguments.tensors is not None and exact_reference(problem) is None

    def _movable(self) -> list[Group]:
        fixed = self._trials.subject.fixed_sizes if self._is_opaque() else ()
        return [group for group in self._sizes.groups if group.name or group.size not in fixed]

    def vary(self) -> Variation:
        """Gives a call whose sizes are all odd ones, as far as that is accepted."""
        odd, groups = self._base, self._movable()
        if held := [self._sizes.axis_name(group.axes[0]) for group in self._sizes.held]:
            names = display.listing(held[:4], len(held))
            self._attempts.limits.append(f"other values of {names}: the indices of a sparse matrix are not resized.")
        leaving = [(group, axis) for group in groups for axis in group.axes if len(group.axes) > 1 and not group.name]
        leaving = [(group, axis) for group, axis in leaving if group.size > 1]  # or the rest would be broadcast
        if leaving and self._is_opaque():
            leaving = []
            self._attempts.limits.append(
                "one axis at another size than its equals, which a kernel may not guard against. Declare shapes=."
            )
        moved = {group: self._vary_axes(group.axes, declared=bool(group.name)) for group in groups}
        for group, axis in leaving[:_MOST_LEAVING]:
            size = self._size(axis)
            if moved[group] and moved[group][-1] < _RUNGS[1] and len({a.place for a in group.axes}) < len(group.axes):
                for axes in ([axis], [other for other in group.axes if other != axis]):  # it is square only by chance
                    if (part := group._replace(axes=tuple(axes))) not in moved:
                        moved[part] = self._vary_axes(axes, declared=False, least=2)
            elif moved[group]:
                for other in (size + 1, size - 1, 2 * size + 1)[: 3 if size > 2 else 1]:
                    if self._attempts.attempt(resized(self._base, [axis], other)).status == "refused" and other > size:
                        break
            else:  # the group was one only by chance
                moved[group._replace(axes=(axis,))] = self._vary_axes([axis], declared=False, least=2)
        stuck = [g for g in groups if not any(found for h, found in moved.items() if set(h.axes) <= set(g.axes))]
        if stuck and not self._vary_together(stuck):
            names = display.listing([self._sizes.axis_name(group.axes[0]) for group in stuck[:4]], len(stuck))
            self._attempts.limits.append(f"other values of {names}: none could be tried.")
        for places in self._sizes.batches():
            batch = dataclasses.replace(self._base, batched=places, declared=any(group.name for group in groups))
            if controls.takes_a_batch(self._trials, batch):
                self._attempts.attempt(batch)
                break
        for group, sizes in reversed(moved.items()):
            for size in [size for size in sizes if size > 2 and size % 2][:1]:
                odd = resized(odd, group.axes, size)
        if sum(map(bool, moved.values())) > 1 and self._attempts.attempt(odd).status != "agrees":
            return self._base
        return odd

    def _vary_together(self, groups: Sequence[Group]) -> bool:
        """Sizes that cannot move alone may keep a ratio or a difference, as a head and its table of rotations do."""
        moves = (lambda n: n + 1, lambda n: 3 * n) if len(groups) > 1 else ()
        sizes = ({axis: move(self._size(axis)) for group in groups for axis in group.axes} for move in moves)
        tried = [
            self._attempts.attempt(dataclasses.replace(self._base, sizes={**self._base.sizes, **each}))
            for each in sizes
        ]
        return any(outcome.status == "agrees" for outcome in tried)

    def _size(self, axis: Axis) -> int:
        return self._base.sizes.get(axis, self._sizes.size(axis))

    def _vary_axes(self, axes: Sequence[Axis], *, declared: bool, least: int = 1) -> list[int]:
        """Gives the sizes that agree."""
        size, base = self._size(axes[0]), dataclasses.replace(self._base, declared=declared)
        outcomes: dict[int, Outcome] = {}
        agreeing = lambda: sorted(other for other, outcome in outcomes.items() if outcome.status == "agrees")

        def attempt(*sizes: int) -> None:
            for other in sizes:
                if other != size and other not in outcomes:
                    outcomes[other] = self._attempts.attempt(resized(base, axes, other))

        attempt(size + 1, 2, past := max(_PAST_A_BLOCK, 2 ** size.bit_length() + 1))
        block = 1 if {size + 1, past} & set(agreeing()) else size  # it may take only even sizes, or whole blocks
        attempt(*[2 * size, 4 * size] * (block > 1))
        if not agreeing():
            return []
        attempt(*[1] * (least == 1))  # a constant of the old size would have been broadcast, had others been refused
        small = agreeing()
        for rung in (rung // block * block for rung in _RUNGS if rung > 2 * small[-1]):
            if not self._is_affordable(axes, {other: outcomes[other] for other in agreeing()}, rung):
                break
            attempt(rung)
            if rung not in agreeing():
                break
        if (largest := agreeing()[-1]) not in small:
            self._attempts.visit(self._attempts, outcomes[largest].variation, outcomes[largest].problems)
        if (reached := max(largest, self._sizes.size(axes[0]))) < _RUNGS[1] // 2:
            name = self._sizes.axis_name(axes[0])
            self._attempts.limits.append(f"{name} above {reached}: that is refused, or would take too long.")
        return agreeing()

    def _is_affordable(self, axes: Sequence[Axis], agreed: dict[int, Outcome], size: int) -> bool:
        """Whether the work at this size is within bounds, if it grows as it did between the last two."""
        if len(agreed) < 2:
            return False
        *_, first, second = agreed
        at = lambda size: resized(self._base, axes, size)
        surveys = (self._trials.survey(at(other), agreed[other]) for other in (first, second))
        low, high = (
            np.array([s.steps, s.entries, agreed[n].problems[0].space.size]) + 1.0
            for s, n in zip(surveys, (first, second))
        )
        powers = np.ceil(np.log(high / low) / np.log(second / first) - 0.2).clip(0)
        if (high * (size / second) ** powers > _MOST_WORK).any():
            return False

        def is_quick(seconds: float) -> bool:
            usual = min(outcome.seconds for outcome in agreed.values())
            before, now = (max(spent - usual, 0) for spent in (agreed[first].seconds, seconds))
            is_steep = first >= _RUNGS[0] // 2 and now > 2 * before * second / first  # below that, overhead hides it
            return second < _RUNGS[0] // 2 or now * (size / second) ** (1 + is_steep) <= _MOST_SECONDS

        seconds = agreed[second].seconds  # which a pause may have drawn out
        return is_quick(seconds) or (4 * seconds < _MOST_SECONDS and is_quick(self._trials.glance(at(second)).seconds))
