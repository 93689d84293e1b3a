"""PyTorch's own autograd through the plain operations of a function, ignoring the user's backward passes."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.autograd.function import BackwardCFunction, FunctionCtx
from torch.autograd.graph import saved_tensors_hooks

from derivjax.check.errors import InputError
from derivjax.check.frontends.torch.running import Running
from derivjax.check.frontends.torch.saved import SavedCopies
from derivjax.check.state.guard import guarded_reach
from derivjax.check.tensors import CPU, with_spare_room
from derivjax.recording.torch.internals import (
    SET_GRAD_ENABLED,
    compiled_rule_name,
    has_accumulation_hooks,
    library_operator,
    overload_for,
    run_kernel,
    tree_leaves,
    tree_map,
    tree_map_only,
    unwatched,
)
from derivjax.recording.torch.operands import is_floating
from derivjax.recording.torch.rules import has_setup_context

_T = torch.Tensor
_STOPS = (_T.detach, torch.detach, _T.data.__get__)  # pyright: ignore[reportAttributeAccessIssue]
_EXITS = (_T.item, _T.tolist, _T.numpy, _T.__array__, _T.__float__, _T.data_ptr, _T.untyped_storage, _T.__dlpack__)


class Opaque(Exception):
    """A value leaves PyTorch, as for NumPy or a Triton kernel, so autograd would miss a part of the derivative."""


def computed(tensor: torch.Tensor) -> torch.Tensor:
    """A copy that needs a gradient and is no leaf, as inside a network, so that an operation may work in place."""
    return with_spare_room((tensor if tensor.requires_grad else tensor.detach().requires_grad_()).clone())


class NeedsBackward(InputError):
    """A backward pass that runs another, as a checkpoint's does, refuses `torch.autograd.grad`."""


def backward(
    outputs: Any, leaves: Any, cotangents: Any, *, again: bool = False, keep: bool = False, is_reentrant: bool = False
) -> list[Any]:
    """Each leaf's gradient, or zeros. An output whose cotangent is None is not used."""
    __tracebackhide__ = True
    used = [(y, v.to(y)) for y, v in zip(outputs, cotangents) if v is not None and y.requires_grad]
    if not used:
        return [torch.zeros_like(x) for x in leaves]
    ys, vs = zip(*used)
    if is_reentrant and not again:
        return _accumulated(ys, leaves, vs)
    try:
        found = torch.autograd.grad(ys, leaves, vs, retain_graph=keep or again, create_graph=again, allow_unused=True)
    except RuntimeError as error:
        if ".grad()" in str(error):
            raise NeedsBackward("A second derivative needs torch.autograd.grad: use use_reentrant=False.") from None
        raise
    if again:
        return [torch.zeros_like(x) if gradient is None else gradient for x, gradient in zip(leaves, found)]
    return list(map(_with_accumulated, leaves, found))


def _with_accumulated(leaf: torch.Tensor, gradient: torch.Tensor | None) -> torch.Tensor:
    """A reversible layer adds its parameters' gradients to `grad` itself. This takes them out again."""
    with unwatched():
        accumulated, leaf.grad = leaf.grad, None
        if gradient is None:
            return torch.zeros_like(leaf) if accumulated is None else accumulated
        return gradient if accumulated is None else gradient + accumulated


def _accumulated(outputs: Sequence[Any], leaves: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
    """By `backward()`, which also reaches the user's own tensors. Their gradients are put back."""
    __tracebackhide__ = True
    with unwatched():
        theirs = [t for t in (*leaves_behind(outputs), *guarded_reach().tensors) if t.is_leaf and t.requires_grad]
        if any(map(has_accumulation_hooks, theirs)):
            raise InputError("Its backward pass needs backward(), which would run your tensors' hooks on their grad.")
        saved = [(tensor, tensor.grad) for tensor in theirs]
        for tensor in theirs:
            tensor.grad = None
    try:
        torch.autograd.backward(outputs, cotangents, retain_graph=True)
        return [_with_accumulated(leaf, None) for leaf in leaves]
    finally:
        with unwatched():
            for tensor, gradient in saved:
                tensor.grad = gradient


def _is_live(tree: Any) -> bool:
    return any(isinstance(leaf, torch.Tensor) and leaf.requires_grad for leaf in tree_leaves(tree))


class Plain(Running):
    """Each `forward` and each library operator's kernel runs as ordinary code, in which `detach` and `no_grad` mean
    nothing. Elsewhere they are the user's stops, and count only if it `heeds_stops`."""

    intercepts_autograd_functions = True

    def __init__(self, device: torch.device, wide: bool, *, heeds_stops: bool) -> None:
        super().__init__(device, wide)
        self._heeds_stops, self._depth, self.has_stops = heeds_stops, 0, False
        # PyTorch ties what `forward` returns to the user's backward pass. So it is given tokens, and wherever one is
        # used, the plain result takes its place. By a token's id: the token, the result, and whether it is outermost.
        self._results: dict[int, tuple[torch.Tensor, torch.Tensor, bool]] = {}
        self._marked: list[torch.Tensor] = []  # the results that were marked non-differentiable
        self._discrete: dict[int, torch.Tensor] = {}  # by identity
        self._saved = SavedCopies()

    def _inside(self, call: Callable[[], Any], args: Any) -> Any:
        self._depth += 1
        try:
            out = call()
        finally:
            self._depth -= 1
        results = [leaf for leaf in tree_leaves(out) if is_floating(leaf)]
        if _is_live(args) and not _is_live(out) and not all(id(result) in self._discrete for result in results):
            raise Opaque
        return out

    def _note_if_discrete(self, args: Any, result: Any) -> None:
        """What is computed from integers or booleans has no gradient, though nothing has left PyTorch."""
        if isinstance(result, torch.Tensor) and not result.requires_grad:
            is_cast = not is_floating(result) and _is_live(args)
            if is_cast or any(id(leaf) in self._discrete for leaf in args):
                self._discrete[id(result)] = result

    def _stopped(self, result: torch.Tensor) -> torch.Tensor:
        self.has_stops |= result.requires_grad
        return result.detach() if self._heeds_stops else result

    def _plain(self, thing: Any) -> Any:
        if id(thing) in self._results:
            token, result, is_outermost = self._results[id(thing)]
            with unwatched():
                is_stopped = not token.requires_grad or any(result is marked for marked in self._marked)
                if is_outermost and is_stopped:
                    return self._stopped(result)
                return result
        if type(thing) in (tuple, list):
            return type(thing)(map(self._plain, thing))
        return thing

    def _token(self, result: Any) -> Any:
        if not is_floating(result):
            return result
        token = result.detach().clone()
        self._results[id(token)] = token, result, not self._depth
        return token

    def _with_context(self, call: Callable[[Any], Any], inputs: Sequence[Any]) -> Any:
        """It gets a stand-in for PyTorch's context, so that nothing is saved or marked dirty."""
        context: Any = FunctionCtx()
        context.needs_input_grad = tuple(isinstance(a, torch.Tensor) and a.requires_grad for a in inputs)
        out = call(context)
        self._marked += getattr(context, "non_differentiable", ())
        return out

    def forward(self, function: Any, real: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        takes_context = not has_setup_context(function)
        args = self._plain(args[1:] if takes_context else args)
        kwargs = {key: self._plain(value) for key, value in kwargs.items()}

        def call(context: Any) -> Any:
            operands = (context, *args) if takes_context else args
            return self._plain(real(*operands, **kwargs))

        with torch.enable_grad():
            out = self._inside(lambda: self._with_context(call, args), args)
        with unwatched():
            if isinstance(out, tuple):
                return tuple(map(self._token, out))
            return self._token(out)

    def setup_context(self, function: Any, real: Callable[..., Any], args: Sequence[Any], kwargs: Any) -> Any:
        inputs, outputs = self._plain(args[1]), tree_map(lambda t: self._results.get(id(t), (t, t))[1], args[2])
        self._inside(lambda: self._with_context(lambda context: real(context, inputs, outputs), inputs), ())

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self._results:
            args, kwargs = self._plain(args), {key: self._plain(value) for key, value in (kwargs or {}).items()}
        result = super().__torch_function__(func, types, args, kwargs)
        self._saved.end_operation()
        if self._depth:
            self._note_if_discrete(args, result)
        return result

    def operate(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        operator = library_operator(func) and overload_for(func, args, kwargs)
        if operator:
            with self:
                out = self._plain(self._inside(lambda: run_kernel(operator, args, kwargs), args))
            if self._depth or torch.is_grad_enabled():
                return out
            return tree_map_only(_T, self._stopped, out)
        if func in _EXITS and args[0].requires_grad:
            raise Opaque
        is_heeded = self._heeds_stops and not self._depth
        if func in _STOPS and args[0].requires_grad and not is_heeded:
            self.has_stops |= not self._depth
            return args[0]
        if is_heeded or torch.is_grad_enabled() or func is SET_GRAD_ENABLED:
            return super().operate(func, types, args, kwargs)
        with torch.enable_grad():
            result = super().operate(func, types, args, kwargs)
        self.has_stops |= not self._depth and _is_live(result)
        return result

    def products(
        self, prepare: Callable[[Any], Callable[[], list[Any]]], x: np.ndarray, order: int, vectors: Any, forward: bool
    ) -> np.ndarray:
        """Each of the vectors times the Jacobian, or the Jacobian times each if `forward`. At `order` 2, the Hessian.

        `prepare` turns a flat point into a call, which returns the function's outputs.
        """
        with torch.inference_mode(False):
            point = torch.tensor(x, requires_grad=True, device=CPU)
            call = prepare(point)

        def differentiate() -> np.ndarray:
            with saved_tensors_hooks(self._saved.pack, lambda saved: saved):
                outputs = self._plain(call())
            with unwatched():
                parts = [part for y in outputs for part in ((y.real, y.imag) if y.is_complex() else (y,))]
                y, source = torch.cat([part.reshape(-1).cpu().double() for part in parts]), point
                _require_plain(y)
            self._heeds_stops, self._depth = True, 0  # what is left is PyTorch's own backward passes
            if order == 2:
                y = _pull(y, point, torch.ones_like(y), again=True)
            elif forward:  # the pullback is linear in its cotangent, and the pullback of that is the pushforward
                source = torch.zeros_like(y, requires_grad=True)
                y = _pull(y, point, source, again=True)
            products = (_pull(y, source, torch.tensor(v, device=CPU), again=False) for v in vectors)
            return np.array([product.numpy(force=True) for product in products])

        return self.run(differentiate)


def nodes_behind(outputs: Sequence[torch.Tensor]) -> Iterator[Any]:
    """Those of autograd's graph."""
    waiting, seen = [y.grad_fn for y in outputs], set()
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            seen.add(node)
            yield node
            waiting += [earlier for earlier, _ in node.next_functions]


def leaves_behind(outputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """The tensors to whose `grad` a backward pass from these would add."""
    return [node.variable for node in nodes_behind(outputs) if hasattr(node, "variable")]


def _require_plain(y: torch.Tensor) -> None:
    """Raises if the graph holds a backward pass of the user's, which would then be compared with itself."""
    if any(isinstance(node, BackwardCFunction) or compiled_rule_name(node) for node in nodes_behind([y])):
        raise Opaque


def _pull(y: torch.Tensor, x: torch.Tensor, cotangent: torch.Tensor, *, again: bool) -> torch.Tensor:
    with unwatched():
        if not y.requires_grad:
            return torch.zeros_like(x)
        return torch.autograd.grad(y, x, cotangent, retain_graph=True, create_graph=again, materialize_grads=True)[0]
