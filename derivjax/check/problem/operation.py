"""What an operation claims: that its passes are the derivatives of its values."""

import dataclasses
import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from derivjax.check.arrays import from_tensor
from derivjax.check.caching import cached_property
from derivjax.check.errors import InputError
from derivjax.check.frontends.jax import Mode
from derivjax.check.frontends.operation import Applied, Context, Operation, Survey
from derivjax.check.jaxpr.primitives import widest
from derivjax.check.problem import kinds
from derivjax.check.problem.arguments import Arguments
from derivjax.check.problem.call import RANDOM_SEED, Call, Place, is_array
from derivjax.check.problem.coarse_products import may_be_in_tf32
from derivjax.check.problem.inputs import Inputs, floating
from derivjax.check.problem.problem import Claim, Problem
from derivjax.check.problem.signatures import function_name
from derivjax.check.problem.space import beside
from derivjax.check.problem.subject import CallCounter, Subject
from derivjax.check.reasons import Reason

Outputs = Callable[[Sequence[Any], dict[str, Any]], list[Any]]  # (args, kwargs) -> the floating outputs

BACKWARD, FORWARD = "the backward pass", "the forward mode"


def packed(items: Sequence[Any]) -> Any:
    """A tuple of the items, or the item itself if there is only one."""
    return items[0] if len(items) == 1 else tuple(items)


def _unpacked(item: Any) -> Sequence[Any]:
    return item if isinstance(item, tuple) else [item]


def _with_names_as_paths(arguments: Arguments) -> Arguments:
    """A module's parameters are a dict without a name, so `['weight']` becomes `weight`."""
    leaves = []
    for leaf in arguments.layout.leaves:
        if leaf.name.startswith("["):
            name = leaf.name[2:-2]
        else:
            name = leaf.name
        leaves.append(leaf._replace(path=name, name=name))
    arguments.layout.rename(leaves)
    return arguments


def _applied(function: Outputs, arguments: Arguments, args: Any, kwargs: Any) -> Applied:
    call = Call(args, kwargs, arguments.names)
    varied = [place for key in arguments.argnums for place in call.leaves if place.key == key]
    names = {varied[i]: leaf.name for i, leaf in zip(arguments.layout.chosen, arguments.layout.leaves)}

    def is_parameter(place: Place) -> bool:
        return isinstance(place.key, int) and not arguments.names[place.key]

    places = sorted((place for place in call.leaves if place in names or place in call.arrays), key=is_parameter)

    def f(arrays: Sequence[Any]) -> list[Any]:
        __tracebackhide__ = True
        changed = call.replaced(dict(zip(places, arrays)))
        return function(changed.args, changed.kwargs)

    return Applied(
        f,
        arrays=[call.leaves[place] for place in places],
        names=[names.get(place) or call.name(place) for place in places],
        varied=[places.index(place) for place in names],
        given=sum(not is_parameter(place) for place in places),
    )


class OperationAtCall:
    """An operation at one call. Making it runs the forward pass, which may raise."""

    def __init__(self, subject: "OperationSubject", call: Call) -> None:
        __tracebackhide__ = True
        self.subject, self.operation, self.arguments = subject, subject.operation, subject.arguments(call)
        self._positional = len(call.args)
        self._seed = call.attributes.get(RANDOM_SEED, subject.seed)
        self._attributes = {key.path: value for key, value in call.attributes.items() if key != RANDOM_SEED}
        self._kept: Sequence[int] | None = None  # the outputs that are differentiated
        self._masks: list[np.ndarray] = []  # of the entries that are minus infinity, for each floating output
        example = self.arguments.example
        if subject.has_masked_outputs:
            args, kwargs = self._in_own_types(example)
            found = self.arguments.own_style(False).run(functools.partial(self.values, args, kwargs))
            self._masks = [np.asarray(np.asarray(from_tensor(output)) == -np.inf) for output in found]
        if subject.reference is not None and not self.arguments.framework.can_trace:  # it refuses what crashes a kernel
            style = self.arguments.own_style(self.arguments.framework.has_float64)
            args, kwargs = self.arguments.at(example, style)
            style.run(functools.partial(self.values, args, kwargs, subject.reference))
        outputs = self.operation.outputs(self.applied(example))
        if not outputs:
            raise InputError(f"{subject.name} returns no floating-point array, so there is nothing to differentiate.")
        self.arguments.narrows_to(outputs[0].eps)
        self._total = len(outputs)
        # If no output has a gradient, that is a mistake for the comparison to find.
        used = [i for i in range(self._total) if i not in subject.unused_outputs]
        self._kept = [i for i in used if outputs[i].is_differentiable] or range(self._total)
        self.outputs, self.kept_outputs = [outputs[i] for i in self._kept], self._kept
        self.left_out = [i for i in range(self._total) if i not in self._kept]

    def values(self, args: Sequence[Any], kwargs: dict[str, Any], reference: Any = None) -> list[Any]:
        """The differentiated outputs. Every call of the user's code goes through here."""
        __tracebackhide__ = True
        self.subject.counter.count += 1
        by_name = args[self._positional] if len(args) > self._positional else {}
        parameters = {name: by_name[name] for name in self.subject.parameters}
        keywords = {name: array for name, array in by_name.items() if name not in parameters}
        context = Context(parameters, self._attributes, self._seed)
        found = self.operation.call(context, args[: self._positional], kwargs | keywords, reference)
        if len(found) == len(self._masks):
            found = list(map(self.operation.masked, found, self._masks))
        if self._kept is None or len(found) == len(self._kept):
            return found
        if len(found) != self._total:
            raise InputError(
                f"The reference returns {len(found)} floating arrays, and {self.subject.name} {self._total}."
            )
        return [found[i] for i in self._kept]

    @property
    def _is_random(self) -> bool:
        needed = self.operation.draws_with
        return needed is not None and all(self._attributes.get(path) is value for path, value in needed.items())

    def _in_own_types(self, x: np.ndarray) -> tuple[list[Any], dict[str, Any]]:
        return self.arguments.at(x, self.arguments.own_style(False))

    def args(self, x: np.ndarray) -> tuple[Any, ...]:
        """The operation's positional arguments at a point, in the example's own types."""
        args, _ = self._in_own_types(x)
        return tuple(args[: self._positional])

    def applied(self, x: np.ndarray, reference: Any = None) -> Applied:
        """At a point, in the example's own types."""
        return _applied(functools.partial(self.values, reference=reference), self.arguments, *self._in_own_types(x))

    def cotangents(self, seed: int, *, biased: bool = False) -> list[Any]:
        """If `biased`, each column has a mean, so that sums grow. The means differ, or a softmax would cancel them."""
        rng = np.random.default_rng(seed)

        def draw(shape: tuple[int, ...], dtype: Any) -> Any:
            means = rng.normal(1, 1, shape[-1:])
            array = np.array(rng.normal(means if biased else 0, 1, shape), widest(dtype))
            if array.dtype.kind == "c":
                array = array + 1j * rng.normal(size=shape)
            return self.arguments.framework.cotangent(np.asarray(array).astype(dtype))

        return [draw(output.shape, output.dtype) for output in self.outputs]

    @cached_property
    def survey(self) -> Survey:
        survey = self.operation.survey(self.applied(self.arguments.example), self.cotangents(0))
        self.subject.rules_by_call.append(survey.rules)
        return survey

    def survey_of_reference(self) -> Survey:
        return self.operation.survey(self.applied(self.arguments.example, self.subject.reference), self.cotangents(0))

    def raises_in_own_types(self) -> bool:
        """Whether the backward pass does."""
        try:
            self.operation.rounded_pullback(self.applied(self.arguments.example), self.cotangents(0), plain=False)
        except Exception:
            return True
        return False

    def without_gradient(self) -> list[str]:
        """The arrays whose gradient is None or zeros, at the example and beside it."""
        example = self.arguments.example
        here, there = (
            self.operation.rounded_pullback(self.applied(x), self.cotangents(0), plain=False)
            for x in (example, beside(example))
        )
        leaves = zip(self.arguments.layout.leaves, here, there)
        return [leaf.name for leaf, *gradients in leaves if not any(np.any(from_tensor(g)) for g in gradients)]

    def claims(self, domain: Any) -> Iterator[Claim]:
        subject = self.subject
        if subject.reference is not None and not subject.is_surrogate:
            yield self._first_order(kinds.Values, subject.name, domain)
        for name in subject.passes:
            claim = self._first_order(kinds.Pullback if name == BACKWARD else kinds.Pushforward, name, domain)
            # JAX derives the backward pass from the same rule, whose trace has been compared with a real call.
            is_confirmed = name != subject.passes[0] and self.outputs[0].is_costly
            yield dataclasses.replace(claim, skips_real_calls=is_confirmed)
        if subject.order == 2:
            yield self._second_order(domain)

    def _hand(self, kind: type[kinds.DerivativeKind], function: Outputs, arguments: Arguments) -> Callable[..., Any]:
        """What the framework gives for this kind of derivative of `function`."""

        def values(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            return packed(function(args, kwargs))

        def product(first: Any, probe: Any, *rest: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            applied = _applied(function, arguments, (first, *rest), kwargs)
            if kind is kinds.Pushforward:
                return packed(self.operation.pushforward(applied, arguments.layout.pick(probe)))
            return arguments.layout.tree(self.operation.pullback(applied, _unpacked(probe)))

        return values if kind is kinds.Values else product

    def _first_order(self, kind: type[kinds.DerivativeKind], name: str, domain: Any) -> Claim:
        reference = self.subject.reference
        return Claim(
            f=self._hand(kinds.Values, functools.partial(self.values, reference=reference), self.arguments),
            hand=self._hand(kind, self.values, self.arguments),
            f_name=self.subject.name if reference is None else function_name(reference, "the reference"),
            hand_name=name,
            arguments=self.arguments,
            kind=kind,
            domain=domain,
            interpreted=self.operation.is_interpreted,
            probe_name="tangent" if kind is kinds.Pushforward else "cotangent",
            marked=self.subject.inputs.marked,
            is_operation=True,
            other_examples=self.subject.other_examples,
            ties_widths=self._is_random,
            may_multiply=may_be_in_tf32(self.arguments) and self.survey.may_multiply,
        )

    def _second_order(self, domain: Any) -> Claim:
        """The backward pass is itself an operation, of the same arguments and of the cotangent."""
        first = self.arguments

        def backward(args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
            __tracebackhide__ = True
            applied = _applied(self.values, first, args[:-1], kwargs)
            return self.operation.pullback(applied, _unpacked(args[-1]), again=True)

        args, argnums = (*first.args, packed(self.cotangents(0))), (*first.argnums, len(first.args))
        names = [*first.names[: len(first.args)], "cotangent"]
        arguments = Arguments(
            args, first.kwargs, argnums, names, only_arrays=True, constants=self.subject.inputs.constants
        )
        arguments = _with_names_as_paths(arguments)
        has_one_for_each = isinstance(domain, tuple) and not first.single
        if has_one_for_each:
            domains = domain
        else:
            domains = (domain,) * len(first.argnums)
        return Claim(
            f=self._hand(kinds.Values, backward, arguments),
            hand=self._hand(kinds.Pullback, backward, arguments),
            f_name=f"the backward pass of {self.subject.name}",
            hand_name="the second backward pass",
            arguments=arguments,
            kind=kinds.Pullback,
            domain=(*domains, None),
            interpreted=self.operation.is_interpreted,
            may_stop=False,
            is_operation=True,
        )


@dataclasses.dataclass
class OperationSubject(Subject):
    """The differentiated parameters and keyword arguments become one more argument, a dict without a name."""

    operation: Operation
    inputs: Inputs
    parameters: dict[str, Any]  # those that are differentiated
    single: bool = False  # whether a domain is for the only argument, and not a tuple of them
    reference: Any = None
    is_surrogate: bool = False  # whether only the derivative is meant to be the reference's, and not the values
    order: int = 1
    seed: int = 0  # of the global generators
    passes: tuple[str, ...] = (BACKWARD,)
    has_masked_outputs: bool = False  # whether entries that are minus infinity at a call's example are left out
    unused_outputs: Sequence[int] = ()  # which are left out
    other_examples: list[np.ndarray] = dataclasses.field(default_factory=list)  # flat points, if no call is varied

    def __post_init__(self) -> None:
        self.name, self.argnums, self.counter = self.operation.name, self.inputs.argnums, CallCounter()
        self.rules_by_call: list[Sequence[str] | None] = []  # as each survey has found them
        self._at_calls: weakref.WeakKeyDictionary[Call, OperationAtCall] = weakref.WeakKeyDictionary()

    @property
    def has_named_arrays(self) -> bool:
        return bool(self.parameters or self.inputs.keywords)

    def differentiates(self, place: Place) -> bool:
        return self.inputs.has(place)

    def mask_outputs(self) -> None:
        self.has_masked_outputs = True
        self._at_calls.clear()

    def without(self, place: Place, call: Call) -> "OperationSubject | None":
        """The same with this array as a constant; None if nothing else is differentiated."""
        others = [other for other in floating(call) if other != place and self.differentiates(other)]
        if not (others or self.parameters):
            return None
        return dataclasses.replace(self, inputs=Inputs.at(call, others), single=False)

    def at(self, call: Call) -> OperationAtCall:
        __tracebackhide__ = True
        if call not in self._at_calls:
            self._at_calls[call] = OperationAtCall(self, call)
        return self._at_calls[call]

    def arguments(self, call: Call) -> Arguments:
        """An argument that has fallen back to a default of None is no longer differentiated."""
        args, argnums = call.args, [i for i in self.argnums if call.args[i] is not None]
        keywords = {name: call.kwargs[name] for name in self.inputs.keywords if is_array(call.kwargs[name])}
        if self.has_named_arrays:
            args, argnums = (*args, self.parameters | keywords), [*argnums, len(args)]
        kwargs = {name: value for name, value in call.kwargs.items() if name not in keywords}
        chosen, constants = argnums[0] if self.single else argnums, self.inputs.constants
        arguments = Arguments(args, kwargs, chosen, [*call.names, ""], only_arrays=True, constants=constants)
        arguments.attributes = {key.path: value for key, value in call.attributes.items()}
        return _with_names_as_paths(arguments)

    def claims(self, call: Call, domain: Any, mode: Mode) -> Iterator[Claim]:
        __tracebackhide__ = True
        return self.at(call).claims(domain)

    def survey(self, call: Call, problem: Problem) -> Survey:
        """That of the operation or of its reference, whichever is more work."""
        own = self.at(call).survey
        if self.reference is None:
            return own
        plain = self.at(call).survey_of_reference()
        return own._replace(steps=max(own.steps, plain.steps), entries=max(own.entries, plain.entries))

    def silent_misuses(self, call: Call) -> list[Reason]:
        at_call = self.at(call)
        return self.operation.silent_misuses(at_call.applied(at_call.arguments.example))
