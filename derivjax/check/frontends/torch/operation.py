"""An operation in PyTorch: a function, a `Function`, a library operator or a module."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.autograd import forward_ad

from derivjax.check.frontends.operation import Applied, Arrays, Experiment, Operation, Output, Survey
from derivjax.check.frontends.torch import effects
from derivjax.check.frontends.torch.autograd import Plain, backward, computed
from derivjax.check.frontends.torch.internals import (
    memory_of,
    registered_forward,
    tree_leaves,
)
from derivjax.check.frontends.torch.running import Running, has_setup_context, with_parameters
from derivjax.check.frontends.torch.survey import (
    Surveyor,
    backward_source,
    is_function,
    rule_name,
    rule_of,
)
from derivjax.check.tensors import device_of, dtype_of, is_floating


def _device(applied: Applied) -> torch.device:
    return device_of(tensor.device for tensor in applied.primals)


class TorchOperation(Operation):
    """A check runs `call`, `pullback` and `pushforward` as it does any function of tensors; the rest run themselves."""

    def __init__(self, op: Any) -> None:
        self._op, self.declaration, self.parameters, rule = op, op, {}, rule_of(op)
        inner = getattr(op, "func", op)
        self.name = getattr(inner, "__name__", type(inner).__name__).replace("<lambda>", "op")
        if isinstance(op, torch.nn.Module):
            self.declaration = op.forward
            self.parameters = {name: p.detach() for name, p in op.named_parameters() if p.requires_grad and p.numel()}
        elif is_function(rule):
            self.name, self.declaration, self._op = rule_name(rule), rule.forward, self._apply
            self._function, self.skipped = rule, int(not has_setup_context(rule))
        elif rule is not None:
            self.name, self.declaration = rule_name(rule), registered_forward(rule) or op

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        """`apply` takes keywords only as their places."""
        __tracebackhide__ = True
        if kwargs:
            bound = self.signature.bind(*args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args, bound.kwargs
        return self._function.apply(*args, **kwargs)

    def call(self, parameters: Mapping[str, Any], args: Any, kwargs: Any, reference: Any = None) -> list[Any]:
        __tracebackhide__ = True
        for module in (self._op, reference):  # a reference may read the operation's parameters, or have their names
            if isinstance(module, torch.nn.Module):
                with_parameters(module, dict(parameters))
        answer = (self._op if reference is None else reference)(*args, **kwargs)
        return [y for y in tree_leaves(answer) if is_floating(y) and y.numel()]

    def outputs(self, applied: Applied) -> list[Output]:
        __tracebackhide__ = True
        running = Running(_device(applied))
        found = running.run(lambda: applied.of([computed(x) for x in applied.primals]))
        return [Output(tuple(y.shape), dtype_of(y), y.requires_grad, running.eps) for y in found]

    def pullback(self, applied: Applied, cotangents: Arrays, *, again: bool = False) -> list[Any]:
        __tracebackhide__ = True
        leaves = [x if again and x.requires_grad else x.detach().requires_grad_() for x in applied.primals]
        return backward(applied.of([computed(x) for x in leaves]), leaves, cotangents, again=again)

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

        def both_passes() -> float:
            leaves = [x.detach().requires_grad_() for x in applied.primals]
            outputs = applied.of([computed(x) for x in leaves])
            eps = surveyor.eps  # that of the forward pass alone
            surveyor.writers.clear()
            with contextlib.suppress(Exception):  # the check itself reports a backward pass that raises
                for i, gradient in zip(applied.varied, backward(outputs, leaves, cotangents)):
                    line = surveyor.writers.get(memory_of(gradient))
                    if line:
                        sources[applied.names[i]] = line
            return eps

        eps = surveyor.run(both_passes)
        rules = {use.rule for use in surveyor.uses}
        places = set(filter(None, map(backward_source, rules)))
        if len(places) == 1:
            sources[""] = places.pop()  # the line of the only backward function
        return Survey(
            entries=surveyor.entries,
            eps=eps,
            has_forward_mode=any(is_function(rule) and rule.jvp is not torch.autograd.Function.jvp for rule in rules),
            sources=sources,
        )

    def experiments(self, applied: Applied, cotangents: Arrays, other: Applied) -> Iterator[Experiment]:
        return effects.Rig(applied, cotangents, _device(applied)).experiments(other)
