"""Finds what a call uses beside its arguments: modules, other tensors that need gradients, and random numbers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from derivjax.check.frontends.attributes import Attribute, joined, own_attributes
from derivjax.check.frontends.torch import random_numbers
from derivjax.check.frontends.torch.autograd import nodes_behind
from derivjax.check.frontends.torch.internals import tree_leaves, unwatched
from derivjax.check.frontends.torch.running import BACKWARD_PASSES, Running
from derivjax.check.state.guard import guarded_names, guarded_reach
from derivjax.check.tensors import is_floating


class Slot(NamedTuple):
    name: str  # of a parameter
    owner: torch.nn.Module
    key: str


class Surroundings(NamedTuple):
    modules: dict[str, torch.nn.Module]  # the outermost ones that the call uses, by name; an only one has no name
    parameters: dict[str, torch.nn.Parameter]  # those that are differentiated
    others: Sequence[str] = ()  # the names of the other tensors that it uses and that need a gradient
    draws_from_pytorch: bool = False
    draws_from_others: bool = False
    differentiates: bool = False  # whether the forward pass itself asks autograd for a gradient

    @staticmethod
    def of(op: Any) -> "Surroundings":
        """What is known without a call."""
        if not isinstance(op, torch.nn.Module):
            return Surroundings({}, {})
        return Surroundings({"": op}, dict(_trainable({"": op})))

    def attributes(self) -> dict[str, Attribute]:
        found = {}
        for root_name, root in self.modules.items():
            for path, module in root.named_modules(prefix=root_name):
                buffers = {name: b for name, b in module.named_buffers(recurse=False) if is_floating(b)}
                own = own_attributes(module, path, buffers)
                own.pop(joined(path, "training"), None)
                found |= own
            found[joined(root_name, "training")] = Attribute(root.training, root_name, True)
        return found


def slots_of(modules: Iterable[torch.nn.Module], parameters: Iterable[tuple[str, Any]]) -> list[Slot]:
    """Where the modules hold these parameters. A tied one is held in several places."""
    names = {id(parameter): name for name, parameter in parameters}
    owners = [owner for module in modules for owner in module.modules()]
    held = [(owner, key, id(parameter)) for owner in owners for key, parameter in owner._parameters.items()]
    return [Slot(names[identity], owner, key) for owner, key, identity in held if identity in names]


def _trainable(modules: dict[str, torch.nn.Module]) -> Iterator[tuple[str, torch.nn.Parameter]]:
    seen = set()
    for prefix, module in modules.items():
        for name, parameter in module.named_parameters(prefix):
            if parameter.requires_grad and parameter.numel() and id(parameter) not in seen:
                seen.add(id(parameter))
                yield name, parameter


class _Explorer(Running):
    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self.used: dict[int, Any] = {}  # tensors and modules, by identity
        self.differentiates = False

    def before_module(self, module: torch.nn.Module) -> None:
        self.used[id(module)] = module
        super().before_module(module)

    def operate(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        self.differentiates |= func in BACKWARD_PASSES
        result = super().operate(func, types, args, kwargs)
        if any(map(is_floating, tree_leaves(result))):  # to ask for a shape or a device is no use of the values
            self.used |= {id(leaf): leaf for leaf in tree_leaves((args, kwargs)) if is_floating(leaf)}
        return result


def _named_modules(op: Any, used: set[int]) -> dict[str, torch.nn.Module]:
    """Only those that the user's code could reach beforehand: any other is made anew by each call."""
    modules = [m for m in guarded_reach().modules if not used.isdisjoint(map(id, (m, *m.parameters(recurse=False))))]
    if isinstance(op, torch.nn.Module):
        modules.insert(0, op)
    inner = {id(child) for module in modules for child in module.modules() if child is not module}
    outermost = list({id(module): module for module in modules if id(module) not in inner}.values())
    names, found = guarded_names(), {}
    for number, module in enumerate(outermost):
        name = names.get(id(module)) or type(module).__name__
        if module is op or len(outermost) == 1:
            name = ""
        found[f"{name}{number}" if name in found else name] = module
    return found


def explore(op: Any, call: Callable[[], list[Any]], device: torch.device) -> Surroundings:
    """`call` runs `op` on tensors of its own, and gives its outputs. This raises what that raises."""
    explorer = _Explorer(device)

    def watched_call() -> tuple[set[int], bool, bool]:
        explorer.seed(0, all_generators=True)
        before = random_numbers.state_of_others()
        outputs = call()
        with unwatched():
            in_graph = {id(node.variable) for node in nodes_behind(outputs) if hasattr(node, "variable")}
            return in_graph, random_numbers.has_drawn_from_pytorch(device), random_numbers.state_of_others() != before

    in_graph, *draws = explorer.run(watched_call)
    used = {*explorer.used, *in_graph, id(getattr(op, "__self__", op))}
    modules = _named_modules(op, used)
    own = set(map(id, Surroundings.of(op).parameters.values()))
    parameters = {name: p for name, p in _trainable(modules) if id(p) in own | in_graph}
    left = used - set(map(id, parameters.values()))
    names = guarded_names() | {id(p): name for name, p in _trainable(modules)}
    others = [names.get(id(t)) or "a tensor" for t in guarded_reach().tensors if id(t) in left and t.requires_grad]
    return Surroundings(modules, parameters, others, *draws, differentiates=explorer.differentiates)
