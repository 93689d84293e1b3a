"""A function may take a call that it was not meant for. These experiments on its values tell, so that a derivative is
not blamed there."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from derivjax.check.frontends.arrays import from_tensor, like
from derivjax.check.problem.arguments import is_floating
from derivjax.check.problem.call import Axis, Call, Variation
from derivjax.check.sampling.sizes import with_repeats
from derivjax.check.variations.trials import Trials


def takes_a_batch(trials: Trials, variation: Variation) -> bool:
    """Whether copies along the leading axis give copies of each output, or their sum or mean."""
    size, one = trials.sizes.batch_size(variation), dataclasses.replace(variation, batched=())
    plain, batch = (trials.values(trials.sizes.apply(v, jitter=False)) for v in (one, variation))
    if plain is None or batch is None or len(plain) != len(batch):
        return False
    is_kept = lambda a, b: any(trials.is_same([c], [b]) for c in (np.stack([a] * size), a, size * a))
    return all(map(is_kept, plain, batch))


def _ignored(trials: Trials, call: Call) -> Iterator[Axis]:
    """The axes whose last entries have no effect on the values."""
    values = trials.values(call)
    for place, array in call.arrays.items():
        for index in range(len(array.shape)) if is_floating(array) and 0 not in array.shape else ():

            def changed(scale: float, array: object = array, index: int = index) -> object:
                a = np.array(from_tensor(array))
                last = np.moveaxis(a, index, 0)[-1:]
                last[...] = scale * (1 + abs(a).max()) * np.random.default_rng(0).uniform(1, 2, last.shape)
                return like(a, array)

            if all(trials.is_same(values, trials.values(call.replaced({place: changed(s)}))) for s in (3, -3)):
                yield Axis(place, index)


def excuse(trials: Trials, base: Variation, variation: Variation) -> str | None:
    """Why a derivative that is wrong at these sizes may be no mistake. `base` is a call at which it is right."""
    is_as_given = all(size == trials.sizes.size(axis) for axis, size in variation.sizes.items())
    if (is_as_given or variation.sizes == base.sizes) and not variation.batched:
        return None
    base = dataclasses.replace(base, options=variation.options)
    call, plain, name = trials.call(variation), trials.call(base), trials.subject.name
    if trials.subject.reads_out_of_bounds(call) and not trials.subject.reads_out_of_bounds(plain):
        return f"{name} reads out of bounds there"
    if not (variation.declared or variation.batched):
        ignored = set(_ignored(trials, call))
        if ignored and (ignored := ignored - set(_ignored(trials, plain))):
            return f"{name} ignores the end of {call.name(min(ignored, key=str).place)} there"
    is_fixed = lambda place: place.key not in trials.subject.argnums or not is_floating(call.arrays[place])
    resized = [p for p, a in plain.arrays.items() if p in call.arrays and is_fixed(p) and a.shape]
    resized = [p for p in resized if not np.array_equal(from_tensor(call.arrays[p]), from_tensor(plain.arrays[p]))]
    if resized and trials.glance(base, with_repeats(plain, resized)).status == "differs":
        return f"resizing repeats entries of {call.name(resized[0])}, which alone makes it differ, and may not be valid"
    return None
