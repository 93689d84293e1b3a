"""What must not change an operation's gradients in PyTorch, and what the operation must leave unchanged."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.autograd.graph import saved_tensors_hooks

from derivjax.check.frontends.operation import Applied, Arrays, Experiment, Overwritten, Refused, refusing
from derivjax.check.frontends.torch.autograd import backward, computed
from derivjax.check.frontends.torch.layouts import cotangent_layouts, layouts
from derivjax.check.frontends.torch.random_numbers import has_drawn_from_pytorch
from derivjax.check.frontends.torch.running import Running
from derivjax.check.frontends.torch.survey import Surveyor
from derivjax.check.state.saved_tensors import is_same
from derivjax.check.tensors import is_dense, like
from derivjax.recording.torch.internals import memory_of

Results = dict[int | None, Any]  # the outputs under None, and the gradient of each array under its number

_MOST_ARRAYS = 12  # that are each tried alone, and in each layout


def _copy(thing: Any) -> Any:
    if is_dense(thing):
        return like(thing.detach(), thing)
    return thing


def _gradients(results: Results) -> list[torch.Tensor]:
    return [gradient for key, gradient in results.items() if key is not None]


def _is_close(first: torch.Tensor, second: torch.Tensor) -> bool:
    """But for the order of a sum."""
    return bool((first - second).abs().max() <= torch.finfo(first.dtype).eps ** 0.5 * first.abs().max())


class Rig:
    """Every pass gets its own copies of the arrays and the cotangents."""

    def __init__(self, applied: Applied, cotangents: Arrays, device: torch.device, *, is_reentrant: bool) -> None:
        self._is_reentrant = is_reentrant
        self._applied, self._cotangents, self._device = applied, list(cotangents), device
        self._plainly = functools.cache(self._passes)

    def _forward(self, applied: Applied, needing: Sequence[int], given: Mapping[int, Any] = {}) -> tuple[Any, ...]:
        """The leaves, the inputs, the outputs and the inputs marked dirty. `given` tensors keep their layout."""
        arrays = [given[i] if i in given else _copy(a) for i, a in enumerate(applied.arrays)]
        leaves = {i: arrays[i].detach().requires_grad_() for i in needing}
        inputs = list(arrays)
        for i, leaf in leaves.items():
            inputs[i] = leaf if i in given else computed(leaf)
        graph = [getattr(a, "grad_fn", None) for a in inputs]
        with refusing():
            outputs = applied.f(inputs)
        dirty = {i for i, a in enumerate(inputs) if getattr(a, "grad_fn", None) is not graph[i]}
        return leaves, inputs, outputs, dirty

    def _backward(self, leaves: Mapping[int, Any], outputs: Arrays, given: Mapping[int, Any] = {}) -> Results:
        cotangents = [given[j] if j in given else _copy(v) for j, v in enumerate(self._cotangents)]
        values = [y.detach().clone() for y in outputs]
        gradients = backward(outputs, list(leaves.values()), cotangents, keep=True, is_reentrant=self._is_reentrant)
        return {None: values, **{i: gradient.detach().clone() for i, gradient in zip(leaves, gradients)}}

    def _run(self, call: Callable[[], Any]) -> Any:
        return Running(self._device).run(call)

    def _passes(
        self, needing: Any = None, inputs: Mapping[int, Any] = {}, cotangents: Mapping[int, Any] = {}
    ) -> Results:
        def both() -> Results:
            leaves, _, outputs, _ = self._forward(self._applied, needing or self._applied.varied, inputs)
            return self._backward(leaves, outputs, cotangents)

        return self._run(both)

    def _overwrites(self) -> tuple[Results, Results]:
        applied, surveyor, saved = self._applied, Surveyor(self._device), []

        def watch(which: str, watched: list[tuple[str, Any, Any]]) -> None:
            for name, now, before in watched:
                if not is_same(now, before):
                    raise Overwritten(which, name, surveyor.writers.get(memory_of(now)))

        def both() -> None:
            with saved_tensors_hooks(lambda t: saved.append(t.detach()) or saved[-1], lambda t: t):
                leaves, inputs, outputs, dirty = self._forward(applied, applied.varied)
            # An array that is not differentiated may be there to be written, as running statistics are. A module may
            # also set its own parameters, as ActNorm does on its first call.
            guarded = [i for i in applied.varied if i < applied.given and i not in dirty]
            watch("forward", [(applied.names[i], inputs[i], applied.arrays[i]) for i in guarded])
            cotangents = dict(enumerate(map(_copy, self._cotangents)))
            named = [*zip(applied.names, inputs), *(("its cotangent", v) for v in cotangents.values())]
            named += [("its output", y) for y in outputs]
            watched = [(name, t, t.detach().clone()) for name, t in named if is_dense(t)]
            kept = [("a tensor that was saved for it", t, t.detach().clone()) for t in saved if is_dense(t)]
            surveyor.writers.clear()
            first = self._backward(leaves, outputs, cotangents)
            watch("backward", watched)
            # Such a tensor may be a workspace, as that of PyTorch's LSTM is. Only a second pass could be harmed.
            is_written = not all(is_same(now, before) for _, now, before in kept)
            if is_written and not all(map(_is_close, _gradients(first), _gradients(self._backward(leaves, outputs)))):
                watch("backward", kept)

        surveyor.run(both)
        return {}, {}

    def _without_gradients(self) -> tuple[Results, Results]:
        unneeded = self._run(lambda: self._forward(self._applied, ())[2])
        return {None: self._plainly()[None]}, {None: unneeded}

    def _backward_after(self, other: Applied | None) -> tuple[Results, Results]:
        """After a forward pass at `other`, or else after a first backward pass."""
        applied = self._applied

        def both() -> Results:
            leaves, inputs, outputs, _ = self._forward(applied, applied.varied)
            if other is None:
                self._backward(leaves, outputs)
            else:
                arguments = [_copy(array) for array in other.arrays[: applied.given]]
                arguments = [computed(a) if i in applied.varied else a for i, a in enumerate(arguments)]
                with refusing():
                    other.f([*arguments, *inputs[applied.given :]])  # a module keeps its parameters
            return self._backward(leaves, outputs)

        return self._run(both), self._plainly()

    def _only_input(self, i: int) -> tuple[Results, Results]:
        return self._passes((i,)), self._plainly()

    def _only_output(self, j: int) -> tuple[Results, Results]:
        others = {k: torch.zeros_like(v) for k, v in enumerate(self._cotangents) if k != j}
        return self._passes(cotangents=dict.fromkeys(others)), self._passes(cotangents=others)

    def _input_as(self, i: int, tensor: torch.Tensor) -> tuple[Results, Results]:
        def draws() -> bool:
            self._forward(self._applied, ())
            return has_drawn_from_pytorch(self._device)

        if self._run(draws):  # random numbers are dealt out in the order of memory
            raise Refused
        expected = self._passes(inputs={i: like(tensor, self._applied.arrays[i])})
        return self._passes(inputs={i: tensor}), expected

    def _cotangent_as(self, j: int, tensor: torch.Tensor) -> tuple[Results, Results]:
        expected = self._passes(cotangents={j: like(tensor, None, device=tensor.device)})
        return self._passes(cotangents={j: tensor}), expected

    def experiments(self, other: Applied) -> Iterator[Experiment]:
        applied, many = self._applied, len(self._cotangents) > 1
        effect = lambda when, *run: Experiment("side_effect", when, functools.partial(*run))
        yield effect("its arrays are watched", self._overwrites)
        yield effect("a gradient is asked for", self._without_gradients)
        yield effect("the backward pass runs a second time", self._backward_after, None)
        yield effect("another call comes between the two passes", self._backward_after, other)
        if len(applied.varied) > 1:
            for i in applied.varied[:_MOST_ARRAYS]:
                yield effect(f"only {applied.names[i]} needs a gradient", self._only_input, i)
        if many:
            for j in range(len(self._cotangents))[:_MOST_ARRAYS]:
                yield effect(f"only output {j} is used", self._only_output, j)
        for j, v in enumerate(self._cotangents[:_MOST_ARRAYS]):
            if many:
                cotangent = f"the cotangent of output {j}"
            else:
                cotangent = "the cotangent"
            for how, tensor in cotangent_layouts(v):
                yield Experiment("layout", f"{cotangent} is {how}", functools.partial(self._cotangent_as, j, tensor))
        for i, array in enumerate(applied.arrays[: min(applied.given, _MOST_ARRAYS)]):
            if not is_dense(array):
                continue
            for how, tensor in layouts(array.detach()):
                run = functools.partial(self._input_as, i, tensor)
                yield Experiment("layout", f"{applied.names[i]} is {how}", run, keeps_point=all(tensor.stride()))
