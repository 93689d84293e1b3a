"""How messages name a claim, an entry, an input and a call."""

import copy
from typing import Any

import numpy as np

from derivjax.check import display
from derivjax.check.arrays import from_tensor, is_floating, like
from derivjax.check.compare.results import Compared, Comparison, Entry, NotFinite
from derivjax.check.diagnose.entries import part_at, worst_entry
from derivjax.check.problem.call import RANDOM_SEED, Alteration, Place, Variation, is_array
from derivjax.check.problem.kinds import DerivativeKind
from derivjax.check.problem.layout import Leaf
from derivjax.check.problem.manifolds import Chart
from derivjax.check.problem.problem import Claim, Problem
from derivjax.check.sampling.sizes import Sizes

_MOST_ENTRIES = 16  # of an array that is written out
_MOST_LEAVES = 3


def names_of(claim: Claim) -> dict[str, str]:
    """The fields that the sentence of any `Reason` may have."""
    return {"f": claim.f_name, "hand": claim.hand_name, "noun": claim.kind.noun}


def truth_of(claim: Claim) -> str:
    """What the hand derivative is compared with."""
    if claim.kind.order == 0:
        return claim.f_name
    return f"the {claim.kind.noun} of {claim.f_name}"


def gradient_name(name: str) -> str:
    if name.isidentifier():
        return f"d{name}"
    return f"the gradient of {name}"


def entry_name(kind: DerivativeKind, row: int, column: int) -> str:
    part, index = part_at(kind, row, column)
    words = []
    if part.row.leaf.is_complex or part.column.leaf.is_complex:
        words.append("the imaginary part" if part.imaginary else "the real part")
    if index:
        labels = [slot.leaf.labels for slot in part for _ in slot.leaf.shape]
        words.append(f"entry {[names[i] if names else i for names, i in zip(labels, index)]}")
    if len(kind.parts) > 1 and part.name:
        words.append(part.name)
    return " of ".join(words) or "its value"


def _setting(name: str, value: Any, place: Place) -> str:
    if isinstance(value, Alteration):
        return f"{name} {value.description}"
    if place.key == RANDOM_SEED:
        return f"{name} is {value}"
    if isinstance(value, np.generic):
        return f"{name}={value!s}"
    if is_array(value):
        return f"{name}=an array"
    return f"{name}={value!r:.40}"


def conditions_of(sizes: Sizes, base: Variation, variation: Variation, *, with_sizes: bool = True) -> list[str]:
    """How a variation differs from the base. The example's own call needs no condition."""
    call, conditions = sizes.example, []
    for place, value in variation.options.items():
        conditions.append(_setting(call.name(place), value, place))
    if variation.batched:
        conditions.append(f"a leading axis is added to {' and '.join(map(call.name, variation.batched))}")
    if with_sizes and variation.sizes:
        conditions += [
            f"{sizes.axis_name(axis)} is {sizes.size_in(variation, axis)}" for axis, *_ in sizes.moved(base, variation)
        ]
    return conditions


def _array(array: np.ndarray) -> str:
    """A large array of nearly all zeros is given by its other entries."""
    if array.size <= _MOST_ENTRIES or np.count_nonzero(array) > 3:
        return display.array(array)
    entries = [f"{index.tolist()} = {display.array(array[tuple(index)])}" for index in np.argwhere(array)]
    if entries:
        return f"zeros{array.shape} but for {', '.join(entries)}"
    return f"zeros{array.shape}"


def _leaf(leaf: Leaf, array: np.ndarray, manifold: object) -> str:
    if isinstance(manifold, Chart):
        point = from_tensor(manifold.point(copy.deepcopy(manifold.example), like(array, manifold.coordinates()), None))
        if is_floating(point):
            return _array(np.asarray(point))
        return "(in report.counterexample)"
    if leaf.labels:
        items = [f"{label!r}: {display.array(value)}" for label, value in zip(leaf.labels[:_MOST_ENTRIES], array)]
        return f"{{{display.listing(items, array.size)}}}"
    return _array(array)


def inputs(x: np.ndarray, problem: Problem, most: int = _MOST_LEAVES) -> str:
    space = problem.space
    numbers = range(min(most, space.slots[-1].number + 1))
    leaves = zip(numbers, space.layout.leaves, space.layout.split(x))
    return ", ".join(f"{leaf.name} = {_leaf(leaf, array, space.manifolds.get(n))}" for n, leaf, array in leaves)


def whole_input(x: np.ndarray, problem: Problem) -> str:
    """It says if some leaves are left out, since one of those may be the cause."""
    more = problem.space.slots[-1].number + 1 - _MOST_LEAVES
    return inputs(x, problem) + (f", with other values for {more} more" if more > 0 else "")


def simplest_input(result: Compared | NotFinite, problem: Problem) -> str:
    probed, text = problem.kind.probed, inputs(result.point.x, problem)
    if probed:
        for leaf, array in zip(probed.leaves[:2], probed.split(result.point.probe)):
            if leaf.path[:1].isalpha():
                path = f" of {leaf.path}"
            else:
                path = leaf.path
            text += f", {problem.claim.probe_name}{path} = {_array(array)}"
    if problem.space.slots[-1].number >= _MOST_LEAVES:
        text += " (the rest in report.counterexample)"
    return f"Simplest failing input: {text}{difference(result, problem.kind)}"


def difference(result: Compared | NotFinite, kind: DerivativeKind) -> str:
    """A clause such as "; entry [3]: yours 1.2, true 2.6"."""
    entry = worst_entry(result)
    if isinstance(result, NotFinite):
        assert entry
        return _at_entry(kind, entry, result.claim[entry], np.nan)
    dispute = result.dispute
    assert dispute
    if dispute.reading.source == "subgradient":
        return _at_kink(dispute, entry_name(kind, *entry) if entry else "as the input is scaled")
    if entry is None:
        yours, true = display.numbers(dispute.claimed[dispute.worst], dispute.reading.estimate.value[dispute.worst])
        return f"; along a random direction: yours {yours}, true {true}"
    claimed = result.claim.value[entry]
    return _at_entry(kind, entry, claimed, _true_entry(dispute, entry, claimed))


def _at_kink(dispute: Comparison, where: str) -> str:
    value, error = (array[dispute.worst] for array in dispute.reading.estimate)
    low, high = (f"{bound + 0:.4g}" for bound in np.round([value - error, value + error], 12))
    if low == high:
        nearby = f"the slope nearby is {low}"
    else:
        nearby = f"the slopes nearby run from {low} to {high}"
    return f"; {where}: yours {dispute.claimed[dispute.worst]:.5g}, but {nearby}"


def _true_entry(dispute: Comparison, entry: Entry, claimed: float) -> float:
    """A direction along one column gives the error in the slope, and so the error in the entry."""
    reading, (row, column) = dispute.reading, entry
    if reading.weights is None:
        return reading.estimate.value[entry]
    length = reading.weights @ reading.weights / reading.weights[column]
    if reading.rows is not None:
        length *= reading.rows[row, row]
    return claimed + (reading.estimate.value[row] - dispute.claimed[row]) / length


def _at_entry(kind: DerivativeKind, entry: Entry, claimed: float, true: float) -> str:
    part, _ = part_at(kind, *entry)
    if part.column.imaginary and not (part.row.imaginary or kind.is_conjugated):  # as `jax.grad` gives it
        claimed, true = -claimed, -true
    name, (yours, theirs) = entry_name(kind, *entry), display.numbers(claimed, true)
    if name == "its value":
        text = f"; yours {yours}"
    else:
        text = f"; {name}: yours {yours}"
    return text if np.isnan(true) else f"{text}, true {theirs}"
