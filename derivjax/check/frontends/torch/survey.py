"""Watches a call of PyTorch code: which of the user's rules it uses, how much it computes, and who wrote what."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from derivjax.check.frontends.operation import Source
from derivjax.check.frontends.torch.lines import NOT_THE_USERS, users_line
from derivjax.check.frontends.torch.running import BACKWARD_PASSES, Running
from derivjax.recording.rules import code_of
from derivjax.recording.torch.internals import (
    library_operator,
    memory_of,
    operator_of,
    registered_backward,
    registered_forward,
    tree_leaves,
    unwatched,
)
from derivjax.recording.torch.operands import is_floating
from derivjax.recording.torch.rules import is_function


def rule_of(op: Any) -> Any:
    """The `Function` or the library operator that `op` stands for, if any."""
    owner = getattr(op, "__self__", op)
    if is_function(owner):
        return owner
    return operator_of(op)


def rule_name(rule: Any) -> str:
    return rule.__name__ if is_function(rule) else rule.name()


def has_backward(rule: Any) -> bool:
    """A library operator may have none of its own."""
    return is_function(rule) or registered_forward(rule) is None or registered_backward(rule) is not None


def backward_source(rule: Any) -> Source | None:
    backward = rule.backward if is_function(rule) else registered_backward(rule)
    code = backward and code_of(backward)
    if not (code and code.file) or code.file.startswith(NOT_THE_USERS):
        return None
    return code.file, code.line


class Surveyor(Running):
    intercepts_autograd_functions = True

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self.rules: dict[Any, None] = {}  # the Functions and operators that ran inside no other, in order
        self.entries = 0
        self.writers: dict[int, Source] = {}  # the line that last wrote to each block of memory
        self._depth = 0

    def _use(self, rule: Any, call: Callable[[], Any]) -> Any:
        __tracebackhide__ = True
        if not self._depth:
            self.rules[rule] = None
        self._depth += 1
        try:
            return call()
        finally:
            self._depth -= 1

    def forward(self, function: Any, real: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        if function.__module__.startswith("torch."):
            return real(*args, **kwargs)
        return self._use(function, lambda: real(*args, **kwargs))

    def operate(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        __tracebackhide__ = True
        run, operator = lambda: Running.operate(self, func, types, args, kwargs), library_operator(func)
        if operator:
            result = self._use(operator, run)
        else:
            result = run()
        if func in BACKWARD_PASSES:
            return result
        name = getattr(func, "__name__", "")
        is_in_place = name == "__setitem__" or name.startswith("__i") or (name.endswith("_") and name[-2] != "_")
        written = args[:1] if name == "__setitem__" else result
        with unwatched():
            given = {memory_of(t) for t in tree_leaves(args) if isinstance(t, torch.Tensor)}
            for tensor in filter(is_floating, tree_leaves(written)):
                if is_in_place or memory_of(tensor) not in given:  # a view computes nothing
                    self._note_write(tensor, users_line())
        return result

    def _note_write(self, tensor: torch.Tensor, line: Source | None) -> None:
        self.entries += tensor.numel()
        self.writers.pop(memory_of(tensor), None)
        if line:
            self.writers[memory_of(tensor)] = line
