"""A function may take a call that it was not meant for. These experiments on its values tell, so that a derivative is
not blamed there."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from derivjax.check.arrays import from_tensor, is_dense, is_floating, like
from derivjax.check.engine.calls import Calls
from derivjax.check.frontends.attributes import Attribute
from derivjax.check.problem.call import AttributeKey, Axis, Call, Place, Variation
from derivjax.check.problem.operation import OperationSubject
from derivjax.check.reasons import Caveat, Reason
from derivjax.check.sampling.sizes import with_repeats

Differs = Callable[[Variation, Call], bool]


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


def why_variation_is_invalid(calls: Calls, base: Variation, variation: Variation, differs: Differs) -> Caveat | None:
    """Why a derivative that is wrong at this variation may be no mistake. It is right at `base`, and `differs` tries
    it at another call."""
    return _why_sizes_are_invalid(calls, base, variation, differs) or _why_options_are_invalid(
        calls, base, variation, differs
    )


def _why_options_are_invalid(calls: Calls, base: Variation, variation: Variation, differs: Differs) -> Caveat | None:
    guessed = {option.place for option in calls.options if not option.declared} & variation.options.keys()
    if not (guessed and isinstance(calls.subject, OperationSubject)):
        return None
    base_call = calls.call(base)
    misuse = _new_misuse(calls, base_call, calls.call(variation))
    if misuse:
        return misuse
    for place in guessed:
        for other, value in _possibly_tied(calls.subject.operation.attributes, place):
            if calls.matters(other, value) or differs(base, base_call.replaced({other: value})):
                return Caveat(Reason.TIED_ATTRIBUTES, {"first": base_call.name(place), "second": base_call.name(other)})
    return None


def _possibly_tied(attributes: Mapping[str, Attribute], place: Place) -> Iterator[tuple[Place, Any]]:
    """The other attributes of the same module that its constructor may have computed from this one, or this one from.
    Each comes with another value."""
    if not isinstance(place.key, AttributeKey) or place.key.path.rpartition(".")[2] == "training":
        return
    changed = attributes[place.key.path]
    for path, other in attributes.items():
        if other is changed or other.owner != changed.owner or (other.is_given and changed.is_given):
            continue
        if is_floating(other.value):
            yield Place(AttributeKey(path)), other.value + 0.1
        elif type(other.value) is int:
            yield Place(AttributeKey(path)), other.value - 1  # which, unlike a larger size, overruns nothing


def _new_misuse(calls: Calls, before: Call, after: Call) -> Caveat | None:
    found = calls.subject.silent_misuses(after)
    if found:
        known = calls.subject.silent_misuses(before)
        return next((Caveat(reason) for reason in found if reason not in known), None)
    return None


def _why_sizes_are_invalid(calls: Calls, base: Variation, variation: Variation, differs: Differs) -> Caveat | None:
    has_example_sizes = all(size == calls.sizes.size(axis) for axis, size in variation.sizes.items())
    if (has_example_sizes or variation.sizes == base.sizes) and not variation.batched:
        return None
    base = dataclasses.replace(base, options=variation.options)
    call, base_call = calls.call(variation), calls.call(base)
    misuse = _new_misuse(calls, base_call, call)
    if misuse:
        return misuse
    if not (variation.declared or variation.batched):
        moved = {axis for axes in calls.sizes.moved(base, variation) for axis in axes}
        related = {axis for group in calls.sizes.groups if moved.intersection(group.axes) for axis in group.axes}
        ignored = _ignored_axes(calls, call)
        if calls.sizes.broadcast_array(variation):  # one row of a table then serves fewer indices than all did
            ignored &= related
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
        if not is_dense(array) or 0 in array.shape:
            continue
        for number in range(len(array.shape)):
            others = _with_other_last_entries(array, number)
            if others and all(calls.is_same(values, calls.values(call.replaced({place: a}))) for a in others):
                found.add(Axis(place, number))
    return found


def _with_other_last_entries(array: Any, axis: int) -> list[Any]:
    """Floats get large ones of each sign. Integers get the least and the largest of their own, which are valid."""
    entries = np.asarray(from_tensor(array))
    last = np.moveaxis(entries, axis, 0)[-1:]
    if is_floating(array):
        large = (1 + abs(entries).max()) * np.random.default_rng(0).uniform(3, 6, last.shape)
        replacements = [large, -large]
    elif entries.dtype.kind in "iu":
        replacements = [value for value in (entries.min(), entries.max()) if (last != value).any()]
    else:
        return []
    copies = [entries.copy() for _ in replacements]
    for copy, replacement in zip(copies, replacements):
        np.moveaxis(copy, axis, 0)[-1:] = replacement
    return [like(copy, array) for copy in copies]


def _resized_fixed_arrays(calls: Calls, before: Call, after: Call) -> list[Place]:
    found = []
    for place, old in before.arrays.items():
        if place not in after.arrays or not old.shape or place in calls.sizes.permutations or not is_dense(old):
            continue
        new = after.arrays[place]
        is_differentiated = calls.subject.differentiates(place) and is_floating(new)
        if not is_differentiated and not np.array_equal(from_tensor(new), from_tensor(old)):
            found.append(place)
    return found
