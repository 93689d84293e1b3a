"""Chooses what is differentiated in an operation's example, and says what is not."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from derivjax.check import display
from derivjax.check.arrays import from_tensor, is_dense, is_tensor
from derivjax.check.errors import NothingToDifferentiate
from derivjax.check.frontends.numpy import quiet
from derivjax.check.frontends.operation import Applied, Context, Operation
from derivjax.check.problem.arguments import Argnums, Arguments
from derivjax.check.problem.call import Call, Place
from derivjax.check.problem.inputs import Inputs, floating
from derivjax.check.problem.operation import OperationSubject


class Choice(NamedTuple):
    inputs: Inputs
    parameters: dict[str, Any]
    unchecked: list[str]


class Marks(NamedTuple):
    """Of a rule's recorded call. An operand that needed no gradient there is differentiated too, if it gets one."""

    arrays: Sequence[Any]  # those that needed one
    only_others: bool = False  # whether they are left out


def choose_inputs(operation: Operation, example: Call, argnums: Argnums | None, marks: Marks | None) -> Choice:
    """This also lets the operation explore what else it uses. Raises `NothingToDifferentiate`."""
    if marks:
        is_marked = lambda leaf: any(leaf is array for array in marks.arrays)
    else:
        is_marked = lambda leaf: getattr(leaf, "requires_grad", False)
    marked = [place for place in floating(example) if is_marked(example.leaves[place])]
    if argnums is not None:
        positions = Arguments(example.args, None, argnums, example.names, only_arrays=True).argnums
        _explore(operation, example, [place for place in floating(example) if place.key in positions])
        return Choice(Inputs(positions, marked=frozenset(map(example.name, marked))), {}, [])
    if marked or marks:
        places = [place for place in marked if _can_vary(operation, example, place)]
        _explore(operation, example, places)
    else:
        places = _accepted(operation, example, _candidates(operation, example))
    if marks:
        unmarked = [place for place in _candidates(operation, example) if place not in marked]
        others = [place for place in unmarked if _gets_a_gradient(operation, example, place)]
        places = others if marks.only_others else places + others
    if not (places or operation.parameters):
        raise NothingToDifferentiate(
            f"Nothing to differentiate: give {operation.name} a dense floating array as an argument."
        )
    inputs = Inputs.at(example, places, marked)
    expected = marked if marked and not marks else floating(example)  # those that a user takes to be checked
    left_out = [example.name(place) for place in expected if place not in places]
    return Choice(inputs, operation.parameters, list(_unchecked(operation, example, inputs, left_out)))


def _can_vary(operation: Operation, call: Call, place: Place) -> bool:
    leaf = call.leaves[place]
    if isinstance(place.key, str) and (leaf is not call.values[place.key] or place.key in operation.parameters):
        return False
    return operation.can_differentiate(leaf) and is_dense(leaf)


def _is_mask(leaf: Any) -> bool:
    entries = np.asarray(from_tensor(leaf))
    return bool(np.isinf(entries).any() and not np.isnan(entries).any())


def _candidates(operation: Operation, call: Call) -> list[Place]:
    """For an example that does not say what needs a gradient. An array with infinite entries is taken for a mask."""
    places = [place for place in floating(call) if isinstance(place.key, int) and _can_vary(operation, call, place)]
    return [place for place in places if not _is_mask(call.leaves[place])] or places


def _accepted(operation: Operation, call: Call, candidates: list[Place]) -> list[Place]:
    """Those for which the forward pass does not refuse a gradient. If it refuses all, the cause lies elsewhere."""
    if _explore(operation, call, candidates):
        return candidates
    accepted = [place for place in candidates if _explore(operation, call, [place])]
    if accepted or (operation.parameters and _explore(operation, call, [])):
        return accepted
    return candidates


def _explore(operation: Operation, call: Call, places: Collection[Place]) -> bool:
    """Lets the operation learn what else it uses, from a forward pass in which these arrays need a gradient. Returns
    whether that pass ran."""
    arrays = list(call.arrays or call.leaves)

    def f(values: Sequence[Any]) -> list[Any]:
        changed = call.replaced(dict(zip(arrays, values)))
        return operation.call(Context({}, {}, 0), changed.args, changed.kwargs)

    varied = [number for number, place in enumerate(arrays) if place in places]
    try:
        with quiet():
            operation.explore(Applied(f, [call.leaves[place] for place in arrays], (), varied))
    except Exception:
        return False
    return True


def _gets_a_gradient(operation: Operation, call: Call, place: Place) -> bool:
    plain = call.replaced({other: leaf.detach() for other, leaf in call.leaves.items() if is_tensor(leaf)})
    try:
        with quiet():
            return not OperationSubject(operation, Inputs.at(plain, [place]), {}).at(plain).without_gradient()
    except Exception:
        return False


def _unchecked(operation: Operation, call: Call, inputs: Inputs, constants: list[str]) -> Iterator[str]:
    if operation.unreached:
        names = display.some_of(operation.unreached)
        yield f"the gradient of {names}, which {operation.name} takes from outside. Pass such parameters as arguments."
    has_arrays, floats = bool(call.arrays), [place for place, leaf in call.leaves.items() if type(leaf) is float]
    if has_arrays and operation.can_differentiate(1.0):
        constants = constants + [call.name(place) for place in floats if place.key in inputs.argnums]
    if constants:
        yield f"the gradient of {display.some_of(constants)}, which the check took for constant."
