"""Finds what a call uses beside its arguments: modules, other tensors that need gradients, and random numbers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from derivjax.check.frontends.attributes import Attribute, attributes_of, joined
from derivjax.check.frontends.torch import random_numbers
from derivjax.check.frontends.torch.autograd import leaves_behind
from derivjax.check.frontends.torch.running import BACKWARD_PASSES, Running
from derivjax.check.state.guard import guarded_names, guarded_reach
from derivjax.recording.torch.internals import parameters_of, tree_leaves, unwatched
from derivjax.recording.torch.operands import is_floating


class Slot(NamedTuple):
    name: str  # of a parameter
    owner: torch.nn.Module
    key: str


class Surroundings(NamedTuple):
    modules: dict[str, torch.nn.Module]  # the outermost ones that the call uses, by name; an only one has no name
    parameters: dict[str, torch.nn.Parameter]  # those that are differentiated
    others: Sequence[str] = ()  # the names of the other tensors that it uses and that need a gradient

    @staticmethod
    def of(op: Any) -> "Surroundings":
        """What is known without a call."""
        if not isinstance(op, torch.nn.Module):
            return Surroundings({}, {})
        return Surroundings({"": op}, dict(_trainable({"": op})))

    def attributes(self) -> dict[str, Attribute]:
        """A buffer of one number may hold what the constructor computed from a setting."""
        found = {}
        for root_name, root in self.modules.items():
            for path, module in root.named_modules(prefix=root_name):
                found |= attributes_of(module, path)
                found.pop(joined(path, "training"), None)
                for name, buffer in module.named_buffers(recurse=False):
                    if is_floating(buffer) and buffer.numel() == 1:
                        found[joined(path, name)] = Attribute(buffer, path, is_given=False)
            found[joined(root_name, "training")] = Attribute(root.training, root_name, is_given=True)
        return found


def slots_of(modules: Iterable[torch.nn.Module], parameters: Iterable[tuple[str, Any]]) -> list[Slot]:
    """Where the modules hold these parameters. A tied one is held in several places."""
    names = {id(parameter): name for name, parameter in parameters}
    owners = [owner for module in modules for owner in module.modules()]
    held = [(owner, key, id(parameter)) for owner in owners for key, parameter in parameters_of(owner).items()]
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


class Watched(NamedTuple):
    """What one forward pass has shown. Tensors and modules are given by their identities."""

    used: set[int]
    in_graph: set[int]  # the tensors that would get a gradient
    draws_from_pytorch: bool
    draws_from_others: bool
    differentiates: bool  # whether it asks autograd for a gradient itself


def watch(call: Callable[[], list[Any]], device: torch.device) -> Watched:
    """`call` runs the operation on tensors of its own, and gives its outputs. This raises what that raises."""
    explorer = _Explorer(device)

    def watched_call() -> Watched:
        explorer.seed(0, all_generators=True)
        before = random_numbers.state_of_others()
        outputs = call()
        with unwatched():
            in_graph = set(map(id, leaves_behind(outputs)))
            return Watched(
                used={*explorer.used, *in_graph},
                in_graph=in_graph,
                draws_from_pytorch=random_numbers.has_drawn_from_pytorch(device),
                draws_from_others=random_numbers.state_of_others() != before,
                differentiates=explorer.differentiates,
            )

    return explorer.run(watched_call)


def surroundings_of(op: Any, watched: Watched) -> Surroundings:
    """A module that is the operation has all its parameters differentiated, and any other those in the graph."""
    modules = _named_modules(op, watched.used | {id(getattr(op, "__self__", op))})
    own = set(map(id, Surroundings.of(op).parameters.values()))
    trainable = list(_trainable(modules))
    parameters = {name: p for name, p in trainable if id(p) in own or id(p) in watched.in_graph}
    unchecked = watched.used - set(map(id, parameters.values()))
    names = guarded_names() | {id(p): name for name, p in trainable}
    others = [names.get(id(t)) or "a tensor" for t in guarded_reach().tensors if id(t) in unchecked and t.requires_grad]
    return Surroundings(modules, parameters, others)
