"""The settings of a call, and other values for them."""

import contextlib
import enum
import inspect
import math
import re
import typing
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from derivjax.check.frontends.attributes import Attribute, attributes_of, is_configuration, is_few, with_attribute
from derivjax.check.problem.arguments import is_numbers
from derivjax.check.problem.call import AttributeKey, Call, Key, Place, is_array
from derivjax.check.sampling import indices

_MOVED = 0.7  # times a float: inside (0, 1) if it was, and no power or reciprocal of it is special
_FROM_ZERO = 0.3
_MOST_AXES = 3
# Names whose meaning PyTorch, NumPy and JAX have settled.
_AXIS = re.compile(r"dim|(.*_)?axis")
_LABEL = re.compile(r"ignore_(index|idx|label)|pad(ding)?_(index|idx|id)|blank")
_SAYS_HOW_TO_RUN = re.compile(r"(.*_)?(debug|verbose|progress|print|plot|show|interpret)(_.*)?")  # and no setting


class Setting(NamedTuple):
    place: Place
    name: str  # the last word of what a report calls it
    value: Any


class Option(NamedTuple):
    place: Place
    value: Any
    declared: bool = False
    only_if_it_matters: bool = False  # a number that only the derivative takes, such as a count, may be tied to others
    may_overrun: bool = False  # whether it could lead a kernel that checks nothing past the end of an array


class Variable(NamedTuple):
    """The options to try, and the places of the settings and the data for which none could be guessed."""

    options: Sequence[Option] = ()
    held: Sequence[Place] = ()


def moved(value: Any) -> Any:
    return type(value)(f"{_MOVED * value:.3g}") or type(value)(_FROM_ZERO)


def _is_float(value: Any) -> bool:
    return isinstance(value, float | np.floating)


def _is_integer(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool | enum.Enum)


def _is_single(value: Any) -> bool:
    """As against an array. A NumPy number has a shape too."""
    return not is_array(value) or isinstance(value, np.generic)


def _is_data(value: Any) -> bool:
    return is_numbers(value) and not (is_few(value, int) or is_few(value, float))


def _in_arguments(call: Call, is_differentiated: Collection[Place]) -> Iterator[Setting]:
    """An argument that holds a long list of numbers is data, as an array is."""
    for key, value in call.values.items():
        leaves = {place: leaf for place, leaf in call.leaves.items() if place.key == key}
        if is_few(value, int) or value is None:
            leaves = {Place(key): value}
        elif leaves and any(map(_is_data, jax.tree.leaves(value, is_numbers))):
            continue
        for place, leaf in leaves.items():
            if _is_single(leaf) and place not in is_differentiated:
                yield Setting(place, re.findall(r"\w+", call.name(place))[-1], leaf)


def _in_defaults(call: Call, signature: inspect.Signature) -> Iterator[Setting]:
    """The keywords of a `partial` are among them."""
    for name, parameter in signature.parameters.items():
        is_given = name in call.names or name in call.kwargs
        if not (is_given or parameter.default is parameter.empty or parameter.kind is parameter.POSITIONAL_ONLY):
            yield Setting(Place(name), name, parameter.default)


def _sizes(arrays: Iterable[Any]) -> set[int]:
    """Those that an integer may stand for. 0 and 1 are more likely settings."""
    return {size for array in arrays for size in (*array.shape, math.prod(array.shape)) if size > 1}


class _Guesses:
    """Other values for the settings of an operation, as far as they are safe to try."""

    def __init__(self, call: Call, parameters: Iterable[Any]) -> None:
        self._rank = next((len(array.shape) for array in call.arrays.values()), 0)
        self._sizes = _sizes((*call.arrays.values(), *parameters))
        self._labels = [int(a.flat[0]) for a in indices.integer_arrays(call).values()][:1]

    def of(self, setting: Setting) -> list[Option]:
        place, _, value = setting
        is_attribute = isinstance(place.key, AttributeKey)  # which may be there to change the gradient on purpose
        if isinstance(value, bool | np.bool):
            return [Option(place, not value, only_if_it_matters=is_attribute)]
        if isinstance(value, enum.Enum):
            return [
                Option(place, other, only_if_it_matters=is_attribute) for other in type(value) if other is not value
            ]
        if _is_float(value):
            return [Option(place, moved(value), only_if_it_matters=True)]
        if _is_integer(value):
            return self._of_integer(setting)
        if is_few(value, float):
            return [Option(place, type(value)(map(moved, value)), only_if_it_matters=True)]
        if is_configuration(value):
            return list(self._of_configuration(place, value))
        if is_few(value, int) and self._sizes.isdisjoint(value):
            return [Option(place, type(value)(item + 1 for item in value), only_if_it_matters=True, may_overrun=True)]
        return []

    def _of_configuration(self, place: Place, configuration: Any) -> Iterator[Option]:
        """Copies of it, each with another value for one of its fields."""
        for path, attribute in attributes_of(configuration).items():
            for option in self.of(Setting(place, path.rpartition(".")[2], attribute.value)):
                other = with_attribute(configuration, path, option.value)
                yield option._replace(value=other, only_if_it_matters=True)

    def _of_integer(self, setting: Setting) -> list[Option]:
        place, name, value = setting
        if _AXIS.fullmatch(name) and -self._rank <= value < self._rank:
            others = [axis for axis in range(self._rank) if axis != value % self._rank]
            return [Option(place, axis) for axis in others[:_MOST_AXES]]
        if _LABEL.fullmatch(name):
            return [Option(place, label, only_if_it_matters=True) for label in self._labels if label != value]
        if value in self._sizes:
            return []
        return [Option(place, value + 1, only_if_it_matters=True, may_overrun=True)]


def _key_of(name: str, call: Call) -> Key:
    return call.names.index(name) if name in call.names else name


def _from_signature(call: Call, signature: inspect.Signature, hints: Mapping[str, Any]) -> Iterator[Option]:
    """Each default fallen back to, and each `Literal` taken."""
    for name, parameter in signature.parameters.items():
        key, others = _key_of(name, call), _choices(hints.get(name))
        if parameter.default is not parameter.empty and not _SAYS_HOW_TO_RUN.fullmatch(name):
            others.insert(0, parameter.default)
        value = call.values.get(key, parameter.default)
        yield from (Option(Place(key), other) for other in others if not _is_same(other, value))


def _choices(annotation: Any) -> list[Any]:
    if typing.get_origin(annotation) is Literal:
        return list(typing.get_args(annotation))
    return [choice for part in typing.get_args(annotation) for choice in _choices(part)]


def _listed(call: Call, vary: Any, signature: inspect.Signature, attributes: Collection[str]) -> dict[Key, Any]:
    """The values in the user's `vary`. Raises ValueError."""
    if isinstance(vary, bool):
        return {}
    is_listed = lambda values: isinstance(values, Collection) and not isinstance(values, str)
    if not isinstance(vary, Mapping) or not all(map(is_listed, vary.values())):
        raise ValueError(f"vary must be True, False, or lists of values such as dict(eps=[0.1]); got {vary!r:.60}.")
    parameters, found = signature.parameters, {}
    takes_any = not parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    for name, values in vary.items():
        key = _key_of(name, call)
        if name in attributes and key not in call.values and name not in parameters:
            key = AttributeKey(name)
        elif key not in call.values and name not in parameters and not takes_any:
            known = ", ".join([*parameters, *attributes])
            raise ValueError(f"vary names {name!r}, but the settings and arguments are {known}.")
        found[key] = values
    return found


def _combined(
    listed: Mapping[Key, Any], current: Mapping[Key, Any], guessed: Iterable[Option], fixed: Iterable[Place]
) -> Variable:
    """What is `listed` for a name replaces what is `guessed` for it."""
    options = [Option(Place(key), value, declared=True) for key, values in listed.items() for value in values]
    options = [o for o in options if not (o.place.key in current and _is_same(o.value, current[o.place.key]))]
    for option in guessed:
        if option.place.key not in listed and not any(_is_repeat(option, earlier) for earlier in options):
            options.append(option)
    varied = [option.place for option in options]
    held = [p for p in fixed if p.key not in listed and not any(overlap(p, other) for other in varied)]
    return Variable(options, held)


def overlap(first: Place, second: Place) -> bool:
    return first == second or (first.key == second.key and None in (first.leaf, second.leaf))


def _is_repeat(first: Option, second: Option) -> bool:
    return overlap(first.place, second.place) and _is_same(first.value, second.value)


def _is_same(first: Any, second: Any) -> bool:
    if is_configuration(first):  # whose comparison may not be defined for its arrays
        return first is second
    has_array = any(np.ndim(leaf) for leaf in jax.tree.leaves((first, second)) if is_array(leaf))
    if has_array:
        return first is second
    return first is second or (type(first) is type(second) and bool(first == second))


def _has_numbers_in_a_list(call: Call, key: Key) -> bool:
    has_leaves = any(place.key == key for place in call.leaves)
    return has_leaves and any(map(is_numbers, jax.tree.leaves(call.values[key], is_numbers)))


def of_formula(call: Call, varied: Collection[Key], vary: Any, signature: inspect.Signature) -> Variable:
    """Its fixed arrays and lists are the user's data. An integer may count that data, unless it is one of the two
    values that hide a factor or a term."""
    listed = _listed(call, vary, signature, ())
    if not vary:
        return Variable()
    with_lists = {key for key in call.values if _has_numbers_in_a_list(call, key)}
    settings = [s for s in _in_arguments(call, ()) if s.place.key not in varied and s.place.key not in with_lists]
    floats = [Option(s.place, moved(s.value), only_if_it_matters=True) for s in settings if _is_float(s.value)]
    integers = [setting for setting in settings if _is_integer(setting.value)]
    hiding = [Option(s.place, s.value + 1, only_if_it_matters=True) for s in integers if s.value in (0, 1)]
    return _combined(listed, call.values, [*floats, *hiding], [setting.place for setting in integers])


def of_operation(
    call: Call,
    differentiated: Collection[Place],
    vary: Any,
    signature: inspect.Signature,
    hints: Mapping[str, Any],
    attributes: Mapping[str, Attribute],
    parameters: Iterable[Any],
) -> Variable:
    listed = _listed(call, vary, signature, attributes)
    if not vary:
        return Variable()
    outside = list(_in_defaults(call, signature))
    for path, attribute in attributes.items():
        if _is_single(attribute.value):
            outside.append(Setting(Place(AttributeKey(path)), path.rpartition(".")[2], attribute.value))
    settings = [s for s in (*_in_arguments(call, differentiated), *outside) if not _SAYS_HOW_TO_RUN.fullmatch(s.name)]
    guesses, guessed = _Guesses(call, parameters), list(_from_signature(call, signature, hints))
    for path, attribute in attributes.items():
        others = (choice for choice in _choices(attribute.annotation) if choice != attribute.value)
        guessed += [Option(Place(AttributeKey(path)), other, only_if_it_matters=True) for other in others]
    guessed += [Option(place, indices.REPEATS, only_if_it_matters=True) for place in indices.without_repeats(call)]
    guessed += [option for setting in settings for option in guesses.of(setting)]
    fixed = [setting.place for setting in settings if _could_be_listed(setting.value)]
    fixed += [place for place, array in call.arrays.items() if place not in differentiated and not _is_single(array)]
    current = call.values | {setting.place.key: setting.value for setting in outside}
    return _combined(listed, current, guessed, fixed)


def _could_be_listed(value: Any) -> bool:
    """As against a function or a device, which no report need name."""
    return value is None or is_array(value) or isinstance(value, str | int | tuple | list)


def annotations(function: Any, signature: inspect.Signature) -> dict[str, Any]:
    """Those that are text are resolved if they can be, as `typing` does."""
    found = {name: p.annotation for name, p in signature.parameters.items()}
    function = getattr(function, "func", function)
    for holder in (function, type(function).__call__):
        with contextlib.suppress(Exception):
            return found | typing.get_type_hints(holder)
    return found
