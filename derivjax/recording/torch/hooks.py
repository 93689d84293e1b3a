"""Sees each call of a `Function` or of a library operator."""

import contextlib
import functools
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from derivjax.recording.calls import NoExample
from derivjax.recording.hooks import wrapped
from derivjax.recording.recorder import Recorder, harmless
from derivjax.recording.rules import Rule
from derivjax.recording.sample import Likeness, Sample, option_key
from derivjax.recording.torch import internals, operands, rules
from derivjax.recording.torch.operands import TorchCall, is_tensor

_LARGEST_COTANGENT = 2**14  # bytes


class Copied(NamedTuple):
    sample: Sample
    call: TorchCall
    likeness: Likeness
    context: Any = None  # the `ctx` of a Function whose `forward` takes one


class Hooks:
    nbytes = 0

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._applied: Any = None  # the Function whose `apply` is about to look up its `forward`
        self._depth = 0  # of forward passes inside each other

    def install(self, stack: contextlib.ExitStack, *, seeks_old_traces: bool) -> None:
        stack.enter_context(wrapped(type(torch.autograd.Function), "__getattribute__", self._wrap_lookup))
        for owner in internals.OPERATOR_CLASSES:
            stack.enter_context(wrapped(owner, "__call__", self._wrap_operator))

    def defined_rules(self) -> Iterator[Rule]:
        return rules.defined_rules(self._recorder.scope)

    def _wrap_lookup(self, real: Callable[..., Any]) -> Callable[..., Any]:
        """`Function.apply` is bound early by users, and newer versions run it in C++. But it always makes a context and
        then looks up `forward`. Only that lookup and those of `torch.func` get a stand-in, so that the program and
        `torch.compile` see the real function."""

        @internals.hidden_from_compiler(with_callees=True)
        def look_up(function: Any, name: str) -> Any:
            found = real(function, name)
            if name == internals.CONTEXT_CLASS:
                self._applied = function
            return self._stand_in(function, found) if name == "forward" else found

        return look_up

    def _stand_in(self, function: Any, forward: Callable[..., Any]) -> Callable[..., Any]:
        if self._applied is function:
            self._applied = None
            return functools.partial(self._forward, function, forward)
        if internals.is_compiling():
            sample = self._recorder.sample_of(function, rules.rule_of_function)
            if sample:
                sample.why_no_example = "it ran only inside torch.compile"
        elif internals.is_in_torch_func(sys._getframe(2)):
            return functools.update_wrapper(functools.partial(self._forward, function, forward), forward)
        return forward

    @internals.hidden_from_compiler(with_callees=False)
    def _forward(self, function: Any, real: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        copied = self._before_function(function, args, kwargs)
        return self._run(copied, real, args, kwargs)

    def _wrap_operator(self, real: Callable[..., Any]) -> Callable[..., Any]:
        @internals.hidden_from_compiler(with_callees=False)
        def call(operator: Any, /, *args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            if internals.is_built_in(operator):
                return real(operator, *args, **kwargs)
            return self._run(self._before_operator(operator, args, kwargs), real, (operator, *args), kwargs)

        return call

    @internals.hidden_from_compiler(with_callees=False)
    def _run(self, copied: Copied | None, real: Callable[..., Any], args: Sequence[Any], kwargs: Any) -> Any:
        __tracebackhide__ = True
        self._depth += 1
        try:
            answer = real(*args, **kwargs)
        finally:
            self._depth -= 1
        if copied:
            self._keep(copied, answer)
        return answer

    @internals.hidden_from_compiler(with_callees=True)
    def _before_function(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Copied | None:
        sample = self._recorder.sample_of(function, rules.rule_of_function)
        if sample is None:
            return None
        if not (args and isinstance(args[0], torch.autograd.function.BackwardCFunction)):
            return self._copy_if_wanted(sample, function, args, kwargs)
        copied = self._copy_if_wanted(sample, function, args[1:], kwargs)
        return copied and copied._replace(context=args[0])

    @internals.hidden_from_compiler(with_callees=True)
    def _before_operator(self, called: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Copied | None:
        operator = internals.overload_for(called, args, kwargs)
        sample = operator and self._recorder.sample_of(operator, rules.rule_of_operator)
        return sample and self._copy_if_wanted(sample, operator, args, kwargs)

    def _copy_if_wanted(self, sample: Sample, function: Any, args: Sequence[Any], kwargs: Any) -> Copied | None:
        with internals.unwatched():
            signature = (id(function), *map(_signature, args), *map(option_key, kwargs.values()))
        if not sample.is_due(signature, self._recorder.test):
            return None
        with harmless(sample), internals.unseen():
            leaves, structure = internals.tree_flatten((tuple(args), kwargs))
            likeness = self._likeness(function, leaves)
            if sample.welcomes(likeness, signature):
                return Copied(sample, self._copy(sample, function, leaves, structure, likeness.nbytes), likeness)
        return None

    def _likeness(self, function: Any, leaves: Sequence[Any]) -> Likeness:
        kind = tuple((x.dtype, x.ndim, x.requires_grad) if is_tensor(x) else option_key(x) for x in leaves)
        tensors = list(filter(is_tensor, leaves))
        shapes = tuple(tensor.shape for tensor in tensors)
        return self._recorder.likeness(function, kind, shapes, sum(map(operands.nbytes_of, tensors)))

    def _copy(self, sample: Sample, function: Any, leaves: Sequence[Any], structure: Any, nbytes: int) -> TorchCall:
        if internals.is_tracing():
            raise NoExample("it was called only while torch.jit traced it")
        held = operands.held_by(function, leaves)
        nbytes_held = sum(map(operands.nbytes_of, held))
        self._recorder.require_room_to_hold(nbytes_held)
        marked = frozenset(i for i, leaf in enumerate(leaves) if is_tensor(leaf) and leaf.requires_grad)
        room = sample.room(self._recorder.free)
        copies = operands.copies(leaves, room)
        return TorchCall(
            function,
            structure,
            copies,
            marked,
            test=self._recorder.test,
            nbytes=nbytes_held + sum(operands.nbytes_of(copy) for leaf, copy in zip(leaves, copies) if is_tensor(leaf)),
            is_cropped=nbytes > room,
            is_aliased=not {id(leaves[i]) for i in marked}.isdisjoint(map(id, held)),
            is_nested=self._depth > 0,
        )

    @internals.hidden_from_compiler(with_callees=True)
    def _keep(self, copied: Copied, answer: Any) -> None:
        sample, call, likeness, context = copied
        with harmless(sample), internals.unseen():
            outputs = filter(is_tensor, internals.tree_leaves(answer))
            if not all(map(operands.is_below_infinity, outputs)):
                raise NoExample("none of its calls was finite")
            sample.add(call, likeness)
            if context is not None and call.marked:
                returned = answer if isinstance(answer, tuple) else (answer,)
                floating = [i for i, output in enumerate(returned) if operands.is_floating(output)]
                context.register_prehook(functools.partial(_note_cotangents, weakref.ref(call), floating))


def _signature(argument: Any) -> Any:
    """The sizes of another class of tensor may be symbols."""
    if type(argument) in (torch.Tensor, torch.nn.Parameter) and not argument.is_nested:
        return argument.dtype, argument.shape, argument.requires_grad
    return option_key(argument)


@internals.hidden_from_compiler(with_callees=True)
def _note_cotangents(kept: "weakref.ref[TorchCall]", floating: Sequence[int], cotangents: Sequence[Any]) -> None:
    """The first that reaches each floating output."""
    call = kept()
    for number, cotangent in enumerate(cotangents[position] for position in floating):
        if call is None or cotangent is None or number in call.cotangents:
            continue
        call.cotangents[number] = None
        with contextlib.suppress(Exception), internals.unseen():
            if operands.nbytes_of(cotangent) <= _LARGEST_COTANGENT:
                [call.cotangents[number]] = operands.copies([cotangent], _LARGEST_COTANGENT)
                call.nbytes += operands.nbytes_of(cotangent)
