"""What an operation claims: that its passes are the derivatives of its values."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from derivjax.check import display
from derivjax.check.errors import InputError
from derivjax.check.frontends.arrays import from_tensor, size_of
from derivjax.check.frontends.jax import Mode
from derivjax.check.frontends.operation import Applied, Operation, Survey
from derivjax.check.jaxpr.primitives import widest
from derivjax.check.problem import kinds
from derivjax.check.problem.arguments import Arguments, function_name, is_floating
from derivjax.check.problem.problem import Claim, Problem
from derivjax.check.problem.space import beside
from derivjax.check.report import Report
from derivjax.check.sampling.calls import Call
from derivjax.check.variations.subject import Subject

Outputs = Callable[[Sequence[Any], dict[str, Any]], list[Any]]  # (args, kwargs) -> the floating outputs

BACKWARD, FORWARD = "the backward pass", "the forward mode"


def _one(items: Sequence[Any]) -> Any:
    return items[0] if len(items) == 1 else tuple(items)


def _all(item: Any) -> Sequence[Any]:
    return item if isinstance(item, tuple) else [item]


def _named(arguments: Arguments) -> Arguments:
    """Each leaf's path is its name in the code. An argument without a name is a dict of a module's parameters."""
    names = [leaf.name[2:-2] if leaf.name.startswith("[") else leaf.name for leaf in arguments.layout.leaves]
    arguments.layout.rename([leaf._replace(path=n, name=n) for leaf, n in zip(arguments.layout.leaves, names)])
    return arguments


def _applied(function: Outputs, arguments: Arguments, args: Any, kwargs: Any) -> Applied:
    call = Call(args, kwargs, arguments.names)
    varied = [place for key in arguments.argnums for place in call.leaves if place.key == key]
    names = {varied[i]: leaf.name for i, leaf in zip(arguments.layout.chosen, arguments.layout.leaves)}
    is_parameter = lambda place: isinstance(place.key, int) and not arguments.names[place.key]
    places = sorted((place for place in call.leaves if place in names or place in call.arrays), key=is_parameter)

    def f(arrays: Sequence[Any]) -> list[Any]:
        __tracebackhide__ = True
        changed = call.replaced(dict(zip(places, arrays)))
        return function(changed.args, changed.kwargs)

    return Applied(
        f,
        [call.leaves[place] for place in places],
        [names.get(place) or call.name(place) for place in places],
        list(map(places.index, names)),
        sum(not is_parameter(place) for place in places),
    )


class AtCall:
    """An operation at one call. Making it runs the forward pass, which may raise."""

    def __init__(self, passes: "Passes", call: Call) -> None:
        __tracebackhide__ = True
        self._passes, self._count, self.arguments = passes, len(call.args), passes.arguments(call)
        self._kept: Sequence[int] | None = None
        if passes.reference is not None and self.arguments.tensors:  # it refuses what a kernel would crash on
            style = self.arguments.styles(True)[0]
            style.run(
                functools.partial(self.values, *self.arguments.at(self.arguments.example, style), passes.reference)
            )
        found = passes.operation.outputs(self.applied(self.arguments.example))
        if not found:
            raise InputError(f"{passes.name} returns no floating-point array, so there is nothing to differentiate.")
        self.arguments.narrows_to(found[0].eps)
        # If no output has a gradient, that is a mistake for the comparison to find.
        self._kept = [i for i, output in enumerate(found) if output.is_differentiable] or range(len(found))
        self.outputs, self.left_out = [found[i] for i in self._kept], sorted({*range(len(found))} - {*self._kept})
        self._total = len(found)

    def values(self, args: Sequence[Any], kwargs: dict[str, Any], reference: Any = None) -> list[Any]:
        __tracebackhide__ = True
        parameters = args[self._count] if self._passes.parameters else {}
        found = self._passes.operation.call(parameters, args[: self._count], kwargs, reference)
        if self._kept is None or len(found) == len(self._kept):
            return found
        if len(found) != self._total:
            raise InputError(
                f"The reference returns {len(found)} floating arrays, and {self._passes.name} {self._total}."
            )
        return [found[i] for i in self._kept]

    def args(self, x: np.ndarray) -> tuple[Any, ...]:
        return tuple(self.arguments.at(x, self.arguments.styles(False)[0])[0][: self._count])

    def applied(self, x: np.ndarray, reference: Any = None) -> Applied:
        """At a point, in the example's own types."""
        args, kwargs = self.arguments.at(x, self.arguments.styles(False)[0])
        return _applied(functools.partial(self.values, reference=reference), self.arguments, args, kwargs)

    def cotangents(self, seed: int, *, biased: bool = False) -> list[Any]:
        """If `biased`, each column has a mean, so that sums grow. The means differ, or a softmax would cancel them."""
        rng, tensors = np.random.default_rng(seed), self.arguments.tensors

        def draw(shape: tuple[int, ...], dtype: Any) -> Any:
            a = np.array(rng.normal(biased * rng.normal(1, 1, shape[-1:]), 1, shape), widest(dtype))
            a = (a + 1j * rng.normal(size=shape) if a.dtype.kind == "c" else a).astype(dtype)
            return tensors(np.asarray(a)) if tensors else np.asarray(a)

        return [draw(output.shape, output.dtype) for output in self.outputs]

    def _claim(self, kind: Any, name: str, function: Outputs, arguments: Arguments, domain: Any) -> Claim:
        operation, layout = self._passes.operation, arguments.layout

        def hand(first: Any, *rest: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            if kind is kinds.Values:
                return _one(function((first, *rest), kwargs))
            applied = _applied(function, arguments, (first, *rest[1:]), kwargs)
            if kind is kinds.Pushforward:
                return _one(operation.pushforward(applied, layout.pick(rest[0])))
            return layout.tree(operation.pullback(applied, _all(rest[0])))

        reference = self._passes.reference if arguments is self.arguments else None
        truth = function if reference is None else functools.partial(function, reference=reference)  # pyright: ignore
        f_name = self._passes.name if reference is None else function_name(reference, "the reference")
        f = lambda *args, **kwargs: _one(truth(args, kwargs))
        probe = "tangent" if kind is kinds.Pushforward else "cotangent" if arguments is self.arguments else "v"
        claim = Claim(f, hand, f_name, name, arguments, kind, domain, operation.is_interpreted, probe_name=probe)
        return dataclasses.replace(claim, is_operation=True)

    def _second_order(self, domain: Any) -> Claim:
        """The backward pass is itself an operation, of the same arguments and of the cotangent."""
        first = self.arguments

        def backward(args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
            __tracebackhide__ = True
            applied = _applied(self.values, first, args[:-1], kwargs)
            return self._passes.operation.pullback(applied, _all(args[-1]), again=True)

        args, argnums = (*first.args, _one(self.cotangents(0))), (*first.argnums, len(first.args))
        arguments = _named(Arguments(args, first.kwargs, argnums, [*first.names, "cotangent"], only_arrays=True))
        each = domain if isinstance(domain, tuple) and not first.single else (domain,) * len(first.argnums)
        claim = self._claim(kinds.Pullback, "the second backward pass", backward, arguments, (*each, None))
        return dataclasses.replace(claim, f_name=f"the backward pass of {self._passes.name}", may_stop=False)

    def claims(self, domain: Any) -> Iterator[Claim]:
        passes = self._passes
        if passes.reference is not None:
            yield self._claim(kinds.Values, passes.name, self.values, self.arguments, domain)
        for name in passes.modes:
            kind = kinds.Pullback if name == BACKWARD else kinds.Pushforward
            yield self._claim(kind, name, self.values, self.arguments, domain)
        if passes.order == 2:
            yield self._second_order(domain)


@dataclasses.dataclass(frozen=True)
class Passes(Subject):
    operation: Operation
    argnums: tuple[int, ...]
    parameters: dict[str, Any]  # those that are differentiated, which become one more argument
    single: bool = False  # whether a domain is for the only argument, and not a tuple of them
    reference: Any = None
    order: int = 1
    modes: tuple[str, ...] = (BACKWARD,)

    @property
    def name(self) -> str:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.operation.name

    @property
    def fixed_sizes(self) -> frozenset[int]:  # pyright: ignore[reportIncompatibleVariableOverride]
        return frozenset(size for a in self.operation.parameters.values() for size in a.shape)

    def arguments(self, call: Call) -> Arguments:
        """An argument that has fallen back to a default of None is no longer differentiated."""
        argnums = [i for i in self.argnums if call.args[i] is not None] + [len(call.args)] * bool(self.parameters)
        args, names = (*call.args, *[self.parameters] * bool(self.parameters)), [*call.names, ""]
        return _named(Arguments(args, call.kwargs, argnums[0] if self.single else argnums, names, only_arrays=True))

    def claims(self, call: Call, domain: Any, mode: Mode) -> Iterator[Claim]:
        __tracebackhide__ = True
        return AtCall(self, call).claims(domain)

    def survey(self, call: Call, problem: Problem | None = None) -> Survey:
        """The costlier of the operation and its reference."""
        at = AtCall(self, call)
        x, cotangents = at.arguments.example, at.cotangents(0)
        own = self.operation.survey(at.applied(x), cotangents)
        if self.reference is None or problem is None:
            return own
        plain = self.operation.survey(at.applied(x, self.reference), cotangents)
        return own._replace(steps=max(own.steps, plain.steps), entries=max(own.entries, plain.entries))

    def wrong_part(self, claim: Claim, path: str) -> str:
        leaves = claim.arguments.layout.leaves
        name = path or (leaves[0].name if len(leaves) == 1 else "")
        return gradient_name(name) if name and claim.hand_name == BACKWARD else claim.hand_name

    def located(self, report: Report, call: Call, claim: Claim) -> Report:
        """With the operation's own arguments as the counterexample, and the line of the backward pass."""
        if report.mistake is None or report.counterexample is None:
            return report
        args, at = report.counterexample, AtCall(self, call)
        args = ((args[0], *args[2:]) if claim.kind.order else args)[: len(call.args)]  # without the probe
        names = [leaf.name for leaf in at.arguments.layout.leaves]
        mistake = report.mistake._replace(path=report.mistake.path or (names[0] if len(names) == 1 else ""))
        sources, lines = self.survey(call).sources if claim.hand_name == BACKWARD else {}, []
        if source := sources.get(mistake.path) if mistake.path else None:
            lines = [f"{gradient_name(mistake.path)} comes from:", *display.quote(source)]
        elif source := sources.get(""):
            lines = ["The rule:", *display.quote(source)]
        with contextlib.suppress(Exception):
            is_at_the_example = claim.hand_name == BACKWARD and mistake.kind not in ("size", "option")
            if is_at_the_example and mistake.path in self.without_gradient(call):
                lines.append(f"{mistake.path} gets no gradient at all. If it is a constant, leave it out with argnums.")
        mistake = mistake._replace(source=display.place(source) or mistake.source)
        return dataclasses.replace(report, mistake=mistake, counterexample=args, details=(*lines, *report.details))

    def without_gradient(self, call: Call) -> list[str]:
        """The arrays whose gradient is None or zeros, at the example and beside it."""
        at = AtCall(self, call)
        x, found = at.arguments.example, []
        for point in (x, beside(x)):
            found.append(self.operation.rounded_pullback(at.applied(point), at.cotangents(0), plain=False))
        leaves = zip(at.arguments.layout.leaves, *found)
        return [leaf.name for leaf, *gradients in leaves if not any(np.any(from_tensor(g)) for g in gradients)]

    def gives_gradients(self, call: Call) -> bool:
        """Whether any differentiated array gets one. Asking for it may raise."""
        count = len(self.arguments(call).layout.leaves)
        try:
            return len(self.without_gradient(call)) < count
        except Exception:
            return False

    def reads_out_of_bounds(self, call: Call) -> bool:
        at = AtCall(self, call)
        return self.operation.reads_out_of_bounds(at.applied(at.arguments.example))


def gradient_name(name: str) -> str:
    return f"d{name}" if name.isidentifier() else f"the gradient of {name}"


def floating_arguments(call: Call) -> tuple[int, ...]:
    """Those with floating arrays; or if there is no array at all, those with Python floats."""
    leaves = call.arrays or call.leaves
    keys = {place.key for place, leaf in leaves.items() if is_floating(leaf) and size_of(leaf)}
    return tuple(i for i in range(len(call.args)) if i in keys)
