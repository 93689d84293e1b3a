"""Other values for a call's options."""

import contextlib
import enum
import inspect
import typing
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import jax

from derivjax.check.problem.arguments import is_numbers
from derivjax.check.problem.call import Call, Key, Place, is_array

_MOVED = 0.7  # times a float: inside (0, 1) if it was, and no power or reciprocal of it is special
_FROM_ZERO = 0.3


class Option(NamedTuple):
    place: Place
    value: Any
    declared: bool = False
    only_if_it_matters: bool = False  # a number that only the derivative takes, such as a count, may be tied to others


def _moved(place: Place, value: float) -> Option:
    return Option(place, float(f"{_MOVED * value:.3g}") or _FROM_ZERO, only_if_it_matters=True)


def floats(call: Call, varied: Collection[Key]) -> Iterator[Option]:
    """A list of numbers is data, as an array is."""
    for key, value in call.values.items():
        leaves = {place: leaf for place, leaf in call.leaves.items() if place.key == key}
        if key not in varied and leaves and not any(map(is_numbers, jax.tree.leaves(value, is_numbers))):
            yield from (_moved(place, leaf) for place, leaf in leaves.items() if type(leaf) is float)


def declared(call: Call, vary: Any, signature: inspect.Signature) -> Iterator[Option]:
    if isinstance(vary, bool):
        return
    is_listed = lambda values: isinstance(values, Collection) and not isinstance(values, str)
    if not isinstance(vary, Mapping) or not all(map(is_listed, vary.values())):
        raise ValueError(f"vary must be True, False, or lists of values such as dict(eps=[0.1]); got {vary!r:.60}.")
    parameters = signature.parameters
    takes_any = not parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    for name, values in vary.items():
        key = call.names.index(name) if name in call.names else name
        if key not in call.values and name not in parameters and not takes_any:
            raise ValueError(f"vary names {name!r}, but the parameters are {', '.join(parameters)}.")
        yield from (Option(Place(key), v, True) for v in values if not _is_same(v, call.values.get(key, signature)))


def _is_same(first: Any, second: Any) -> bool:
    is_plain = type(first) is type(second) and not any(map(is_array, jax.tree.leaves((first, second))))
    return first is second or (is_plain and bool(first == second))


def distinct(options: Sequence[Option]) -> list[Option]:
    is_repeat = lambda a, b: (
        a.place.key == b.place.key and None in (a.place.leaf, b.place.leaf) and _is_same(a.value, b.value)
    )
    return [option for i, option in enumerate(options) if not any(is_repeat(option, seen) for seen in options[:i])]


def annotations(function: Any, signature: inspect.Signature) -> dict[str, Any]:
    """Those that are text are resolved if they can be, as `typing` does."""
    found = {name: p.annotation for name, p in signature.parameters.items()}
    function = getattr(function, "func", function)
    for holder in (function, type(function).__call__):
        with contextlib.suppress(Exception):
            return found | typing.get_type_hints(holder)
    return found


def _choices(annotation: Any) -> list[Any]:
    if typing.get_origin(annotation) is Literal:
        return list(typing.get_args(annotation))
    return [choice for part in typing.get_args(annotation) for choice in _choices(part)]


def from_signature(call: Call, signature: inspect.Signature, hints: Mapping[str, Any]) -> Iterator[Option]:
    """Each boolean flipped, each default fallen back to, each choice taken, and each default float moved."""
    yield from (Option(place, not leaf) for place, leaf in call.leaves.items() if type(leaf) is bool)
    for name, parameter in signature.parameters.items():
        key, default = call.names.index(name) if name in call.names else name, parameter.default
        value = call.values.get(key, default)
        others = _choices(hints.get(name))
        if default is not parameter.empty:
            others.insert(0, default)
        if isinstance(value, enum.Enum):
            others += list(type(value))
        elif type(value) is bool:
            others.append(not value)
        yield from (Option(Place(key), other) for other in others if not _is_same(other, value))
        if key not in call.values and type(value) is float:
            yield _moved(Place(key), value)
