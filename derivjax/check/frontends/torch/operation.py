"""An operation in PyTorch: a function, a `Function`, a library operator or a module."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from derivjax.check.frontends.attributes import attributes_of_function, joined, with_attribute
from derivjax.check.frontends.operation import Applied, Arrays, Context, Experiment, Operation, Output, Survey
from derivjax.check.frontends.torch import effects
from derivjax.check.frontends.torch.autograd import NeedsBackward, Plain, backward, computed, nodes_behind
from derivjax.check.frontends.torch.framework import TensorStyle
from derivjax.check.frontends.torch.running import Running, current, is_uninitialised, set_attribute, set_parameter
from derivjax.check.frontends.torch.surroundings import Surroundings, Watched, slots_of, surroundings_of, watch
from derivjax.check.frontends.torch.survey import Surveyor, backward_source, has_backward, rule_name, rule_of
from derivjax.check.tensors import device_of, dtype_of
from derivjax.recording.torch.internals import (
    compiled_rule_name,
    memory_of,
    registered_forward,
    tree_leaves,
    tree_map_only,
    unwatched,
)
from derivjax.recording.torch.operands import is_floating
from derivjax.recording.torch.rules import has_setup_context, is_function


def _device(applied: Applied) -> torch.device:
    return device_of(tensor.device for tensor in applied.primals)


def _needing_gradient(tensor: torch.Tensor) -> torch.Tensor:
    if is_floating(tensor) and not tensor.requires_grad:
        return computed(tensor)
    return tensor


def _set_if_present(module: torch.nn.Module, prefix: str, path: str, value: Any) -> None:
    """`prefix` is the name of the module, with which the path of any attribute of its own begins."""
    if prefix and not path.startswith(f"{prefix}."):
        return
    with contextlib.suppress(AttributeError, KeyError):
        set_attribute(module, path.removeprefix(f"{prefix}."), value)


class TorchOperation(Operation):
    """A check runs `call`, `pullback` and `pushforward` as it does any function of tensors; the rest run themselves."""

    def __init__(self, op: Any) -> None:
        self._op, self.declaration, rule = op, op, rule_of(op)
        inner = getattr(op, "func", op)
        self.name = getattr(inner, "__name__", type(inner).__name__).replace("<lambda>", "op")
        if isinstance(op, torch.nn.Module):
            self.declaration = op.forward
            if any(map(is_uninitialised, op.modules())):
                raise ValueError(
                    f"{self.name} has lazy parameters. Call it once before the check, so that it makes them."
                )
        elif is_function(rule):
            self.name, self.declaration, self._op = rule_name(rule), rule.forward, self._apply
            self._function, self.skipped = rule, int(not has_setup_context(rule))
        elif rule is not None:
            self.name, self.declaration = rule_name(rule), registered_forward(rule) or op
        self._adopt(Surroundings.of(op))
        self._differentiates = self._draws_from_others = False
        self._is_reentrant = False  # until its backward pass refuses `torch.autograd.grad`

    def _adopt(self, surroundings: Surroundings) -> None:
        self._surroundings = surroundings
        self._slots = slots_of(surroundings.modules.values(), surroundings.parameters.items())
        self.parameters = {name: parameter.detach() for name, parameter in surroundings.parameters.items()}
        self._own_attributes = attributes_of_function(self._op)  # if it is a callable object, and no module
        self.attributes, self.unreached = self._own_attributes | surroundings.attributes(), surroundings.others

    def can_differentiate(self, leaf: Any) -> bool:
        return isinstance(leaf, torch.Tensor)

    def explore(self, applied: Applied) -> None:
        tensors = [array for array in (*applied.arrays, *self.parameters.values()) if isinstance(array, torch.Tensor)]
        device = device_of(tensor.device for tensor in tensors)
        detached = tree_map_only(torch.Tensor, torch.Tensor.detach, list(applied.arrays))
        copies = applied._replace(arrays=list(map(TensorStyle(False, device).fixed, detached)))

        def call(attributes: Mapping[str, Any]) -> list[Any]:
            self._set_attributes(self._surroundings.modules.items(), attributes)
            own = Surroundings.of(self._op)
            for name, owner, key in slots_of(own.modules.values(), own.parameters.items()):
                set_parameter(owner, key, computed(own.parameters[name].detach()))
            return copies.of([computed(x) for x in copies.primals])

        watched = watch(lambda: call({}), device)
        self._adopt(surroundings_of(self._op, watched))
        self._differentiates = watched.differentiates
        self._note_draws(watched, {})
        in_training = {
            joined(name, "training"): True for name, m in self._surroundings.modules.items() if not m.training
        }
        if in_training and self.draws_with is None:
            with contextlib.suppress(Exception):
                self._note_draws(watch(lambda: call(in_training), device), in_training)

    def _note_draws(self, watched: Watched, attributes: Mapping[str, Any]) -> None:
        self._draws_from_others = watched.draws_from_others
        if watched.draws_from_pytorch or watched.draws_from_others:
            self.draws_with = attributes

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        """`apply` takes keywords only as their places. So options often come as a dict, which `forward` may empty."""
        __tracebackhide__ = True
        args = tuple(dict(arg) if type(arg) is dict else arg for arg in args)
        if kwargs:
            bound = self.signature.bind(*args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args, bound.kwargs
        return self._function.apply(*args, **kwargs)

    def call(self, context: Context, args: Any, kwargs: Any, reference: Any = None) -> list[Any]:
        __tracebackhide__ = True
        with unwatched():
            self._enter(context, reference)
        if self._differentiates:
            args = tree_map_only(torch.Tensor, _needing_gradient, args)
        function = self._op if reference is None else reference
        for path, value in context.attributes.items():
            if path in self._own_attributes and path in attributes_of_function(function):
                function = with_attribute(function, path, value)
        answer = function(*args, **kwargs)
        return [y for y in tree_leaves(answer) if is_floating(y) and y.numel()]

    def _enter(self, context: Context, reference: Any) -> None:
        """A reference may read the operation's parameters and attributes, or have its own by the same names."""
        surroundings = self._surroundings
        current().seed(context.seed, all_generators=self._draws_from_others)
        modules, slots = list(surroundings.modules.items()), self._slots
        if isinstance(reference, torch.nn.Module):
            modules.append(("", reference))
            slots = [*slots, *slots_of([reference], reference.named_parameters())]
        for name, owner, key in slots:
            if name in context.parameters:
                set_parameter(owner, key, context.parameters[name])
        self._set_attributes(modules, context.attributes)

    def _set_attributes(self, modules: Iterable[tuple[str, torch.nn.Module]], attributes: Mapping[str, Any]) -> None:
        for prefix, module in modules:
            for path, value in attributes.items():
                if path not in self._own_attributes:
                    _set_if_present(module, prefix, path, value)

    def masked(self, output: Any, mask: np.ndarray) -> Any:
        return output.masked_fill(torch.as_tensor(mask, device=output.device), 0)

    def outputs(self, applied: Applied) -> list[Output]:
        __tracebackhide__ = True
        running = Running(_device(applied))
        found = running.run(lambda: applied.of([computed(x) for x in applied.primals]))
        return [Output(tuple(y.shape), dtype_of(y), y.requires_grad, running.eps) for y in found]

    def pullback(self, applied: Applied, cotangents: Arrays, *, again: bool = False) -> list[Any]:
        __tracebackhide__ = True
        leaves = [x if again and x.requires_grad else x.detach().requires_grad_() for x in applied.primals]
        outputs = applied.of([computed(x) for x in leaves])
        try:
            return backward(outputs, leaves, cotangents, again=again, is_reentrant=self._is_reentrant)
        except NeedsBackward:
            if again:
                raise
        self._is_reentrant = True
        return self.pullback(applied, cotangents)

    def pushforward(self, applied: Applied, tangents: Arrays) -> list[Any]:
        __tracebackhide__ = True
        with forward_ad.dual_level():
            outputs = applied.of([forward_ad.make_dual(x, t) for x, t in zip(applied.primals, tangents)])
            return [torch.zeros_like(y) if t is None else t for y, t in map(forward_ad.unpack_dual, outputs)]

    def rounded_pullback(self, applied: Applied, cotangents: Arrays, *, plain: bool) -> list[Any]:
        if plain:
            running = Plain(_device(applied), False, heeds_stops=False)
        else:
            running = Running(_device(applied))
        return running.run(lambda: self.pullback(applied, cotangents))

    def survey(self, applied: Applied, cotangents: Arrays) -> Survey:
        """Runs both passes under watch. `Survey` says what is learned."""
        surveyor, sources = Surveyor(_device(applied)), {}
        in_cpp: list[str] = []

        def both_passes() -> float:
            leaves = [x.detach().requires_grad_() for x in applied.primals]
            outputs = applied.of([computed(x) for x in leaves])
            eps = surveyor.eps  # that of the forward pass alone
            surveyor.writers.clear()
            with unwatched():
                in_cpp.extend(filter(None, map(compiled_rule_name, nodes_behind(outputs))))
            with contextlib.suppress(Exception):  # the check itself reports a backward pass that raises
                gradients = backward(outputs, leaves, cotangents, is_reentrant=self._is_reentrant)
                for i, gradient in zip(applied.varied, gradients):
                    line = surveyor.writers.get(memory_of(gradient))
                    if line:
                        sources[applied.names[i]] = line
            return eps

        eps = surveyor.run(both_passes)
        rules = surveyor.rules
        places = set(filter(None, map(backward_source, rules)))
        if len(places) == 1:
            sources[""] = places.pop()  # the line of the only backward function
        return Survey(
            entries=surveyor.entries,
            eps=eps,
            has_forward_mode=any(is_function(rule) and rule.jvp is not torch.autograd.Function.jvp for rule in rules),
            rules=[*map(rule_name, filter(has_backward, rules)), *in_cpp],
            sources=sources,
            may_multiply=surveyor.may_have_multiplied,
        )

    def experiments(self, applied: Applied, cotangents: Arrays, other: Applied) -> Iterator[Experiment]:
        return effects.Rig(applied, cotangents, _device(applied), is_reentrant=self._is_reentrant).experiments(other)
