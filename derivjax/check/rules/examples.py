"""Makes a recorded call ready to be checked."""

import contextlib
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from derivjax.check.arrays import from_tensor, is_dense, is_floating, is_tensor, size_of
from derivjax.check.frontends.framework import pytorch
from derivjax.check.problem.call import is_array
from derivjax.check.problem.signatures import function_name
from derivjax.recording.calls import Example, RecordedCall
from derivjax.recording.jax.internals import is_rule
from derivjax.recording.rules import Rule

_MASKED = 1e4  # stands in for an infinite entry, as in a softmax's mask, so that the operand can be varied


def floating_arrays(tree: Any) -> list[Any]:
    return [leaf for leaf in jax.tree.leaves(tree) if is_array(leaf) and is_floating(leaf) and size_of(leaf)]


def has_infinite_entry(array: Any) -> bool:
    return is_dense(array) and bool(np.isinf(np.asarray(from_tensor(array))).any())


def _finite(array: Any, size: float) -> Any:
    if is_tensor(array):
        return array.detach().nan_to_num(np.nan, size, -size).requires_grad_(array.requires_grad)
    entries = np.asarray(array)
    return np.where(np.isinf(entries), np.sign(entries) * size, entries).astype(entries.dtype)


@contextlib.contextmanager
def example_of(call: RecordedCall, infinity: float = _MASKED) -> Iterator[Example]:
    """The call, with finite stand-ins for the infinite entries of the arrays that need a gradient."""
    with call.restored() as example:
        finite = {id(array): _finite(array, infinity) for array in example.marked if has_infinite_entry(array)}
        if finite:
            replace = lambda tree: jax.tree.map(lambda leaf: finite.get(id(leaf), leaf), tree)
            example = Example(example.function, *replace(example[1:]))
        yield example


class Skipped:
    """The user's `skip`: rules, or their names."""

    def __init__(self, skip: Any) -> None:
        given = [skip] if isinstance(skip, str) or callable(skip) else list(skip)
        self.items = list(map(_rule_or_name, given))

    def has(self, rule: Rule, function: Any = None) -> bool:
        """Whether it has the rule's name, or this one of the objects that the rule's source has made."""
        return any(item is function or (isinstance(item, str) and item == rule.name) for item in self.items)

    def unmatched(self, rules: Collection[Rule], calls: Sequence[RecordedCall]) -> list[str]:
        names = {rule.name for rule in rules}
        missing = [item for item in self.items if isinstance(item, str) and item not in names]
        objects = (item for item in self.items if not isinstance(item, str))
        return missing + [_name(item) for item in objects if not any(call.function is item for call in calls)]


def _is_from_pytorch(item: Any) -> bool:
    owner = getattr(item, "__self__", item)
    bases = (owner if isinstance(owner, type) else type(owner)).__mro__
    return any(base.__module__.startswith("torch.") for base in bases)


def _rule_or_name(item: Any) -> Any:
    if isinstance(item, str) or is_rule(item):
        return item
    rule = pytorch().rule_of(item) if _is_from_pytorch(item) else None
    if rule is None:
        raise ValueError(
            "skip takes custom_vjp and custom_jvp functions, Functions and library operators, or their names; "
            f"got {item!r:.60}."
        )
    return rule


def _name(rule: Any) -> str:
    return function_name(rule, "a lambda") if is_rule(rule) else pytorch().rule_name(rule)
