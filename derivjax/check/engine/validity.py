"""A function may take a call that it was not meant for. These experiments on its values tell, so that a derivative is
not blamed there."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from derivjax.check.arrays import from_tensor, is_floating, like
from derivjax.check.engine.calls import Calls
from derivjax.check.problem.call import Axis, Call, Place, Variation
from derivjax.check.reasons import Caveat, Reason
from derivjax.check.sampling.sizes import with_repeats


def takes_a_batch(calls: Calls, variation: Variation) -> bool:
    """Whether copies along the leading axis give copies of each output, or their sum or mean."""
    size, single = calls.sizes.batch_size(variation), dataclasses.replace(variation, batched=())
    batch = calls.values(calls.sizes.apply(variation, jitter=False))
    plain = batch and calls.values(calls.sizes.apply(single, jitter=False))
    if plain is None or batch is None or len(plain) != len(batch):
        return False
    for one, many in zip(plain, batch):
        copies, mean, total = np.stack([one] * size), one, size * one
        if not any(calls.is_same([expected], [many]) for expected in (copies, mean, total)):
            return False
    return True


def why_variation_is_invalid(
    calls: Calls, base: Variation, variation: Variation, differs: Callable[[Variation, Call], bool]
) -> Caveat | None:
    """Why a derivative that is wrong at these sizes may be no mistake. It is right at `base`, and `differs` tries it
    at another call."""
    has_example_sizes = all(size == calls.sizes.size(axis) for axis, size in variation.sizes.items())
    if (has_example_sizes or variation.sizes == base.sizes) and not variation.batched:
        return None
    base = dataclasses.replace(base, options=variation.options)
    call, base_call = calls.call(variation), calls.call(base)
    if calls.subject.reads_out_of_bounds(call) and not calls.subject.reads_out_of_bounds(base_call):
        return Caveat(Reason.OUT_OF_BOUNDS)
    if not (variation.declared or variation.batched):
        ignored = _ignored_axes(calls, call)
        if ignored:
            ignored -= _ignored_axes(calls, base_call)
        if ignored:
            return Caveat(Reason.IGNORED_ENTRIES, {"array": call.name(min(ignored, key=str).place)})
    resized = _resized_fixed_arrays(calls, base_call, call)
    if resized and differs(base, with_repeats(base_call, resized)):
        return Caveat(Reason.REPEATED_ENTRIES, {"array": call.name(resized[0])})
    return None


def _ignored_axes(calls: Calls, call: Call) -> set[Axis]:
    """The axes whose last entries have no effect on the values."""
    values, found = calls.values(call), set()
    for place, array in call.arrays.items():
        if not is_floating(array) or 0 in array.shape:
            continue
        for number in range(len(array.shape)):
            changed = (call.replaced({place: _with_last_entries(array, number, scale)}) for scale in (3, -3))
            if all(calls.is_same(values, calls.values(other)) for other in changed):
                found.add(Axis(place, number))
    return found


def _with_last_entries(array: Any, axis: int, scale: float) -> Any:
    """A copy whose last entries along the axis are `scale` times larger than any other."""
    copy = np.array(from_tensor(array))
    last = np.moveaxis(copy, axis, 0)[-1:]
    last[...] = scale * (1 + abs(copy).max()) * np.random.default_rng(0).uniform(1, 2, last.shape)
    return like(copy, array)


def _resized_fixed_arrays(calls: Calls, before: Call, after: Call) -> list[Place]:
    found = []
    for place, old in before.arrays.items():
        if place not in after.arrays or not old.shape:
            continue
        new = after.arrays[place]
        is_differentiated = place.key in calls.subject.argnums and is_floating(new)
        if not is_differentiated and not np.array_equal(from_tensor(new), from_tensor(old)):
            found.append(place)
    return found
