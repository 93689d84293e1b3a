"""States the `Spec` of an operation: what is differentiated, which passes it has, and what is varied."""

import dataclasses
import traceback
import typing
from collections.abc import Mapping, Sequence
from typing import Any

from derivjax.check import display
from derivjax.check.arrays import is_floating, is_module, is_tensor
from derivjax.check.checker import check
from derivjax.check.engine.calls import Calls
from derivjax.check.engine.spec import EditTarget, Options, Spec
from derivjax.check.frontends.framework import pytorch
from derivjax.check.frontends.jax import Mode
from derivjax.check.frontends.jax_operation import JaxOperation
from derivjax.check.frontends.operation import Operation
from derivjax.check.problem.arguments import Argnums, Arguments
from derivjax.check.problem.call import Call, Key, Place
from derivjax.check.problem.operation import BACKWARD, FORWARD, OperationSubject, floating_arguments
from derivjax.check.problem.problem import raised_by
from derivjax.check.problem.signatures import positional_names
from derivjax.check.report import Mistake, Report
from derivjax.check.sampling import options as other_values
from derivjax.check.sampling.sizes import Sizes
from derivjax.check.specs import Shapes, Vary, declared_shapes


def _annotated_shapes(hints: Mapping[str, Any], call: Call) -> dict[Key, str]:
    """jaxtyping keeps an annotation's shape as `dim_str`."""
    found: dict[Key, str] = {}
    for key in call.values:
        hint = hints.get(call.name(Place(key)))
        for part in (hint, *typing.get_args(hint)):
            shape = getattr(part, "dim_str", None)
            if isinstance(shape, str):
                found.setdefault(key, shape)
    return found


class OperationCheck:
    """A tensor that needs no gradient and gets none is a constant, if another needs one or the check is `as_marked`.
    The other arguments are those of `check_op`."""

    def __init__(
        self,
        op: Any,
        args: Sequence[Any],
        kwargs: Mapping[str, Any] | None,
        *,
        argnums: Argnums | None = None,
        shapes: Shapes = None,
        vary: Vary = True,
        reference: Any = None,
        order: int = 1,
        as_marked: bool = False,
    ) -> None:
        __tracebackhide__ = True
        given = Call(args, kwargs, ())
        tensors = {place: leaf for place, leaf in given.leaves.items() if is_tensor(leaf)}
        operation: Operation
        if tensors or is_module(op):
            operation = pytorch().TorchOperation(op)
        else:
            operation = JaxOperation(op, args, given.kwargs, list(given.leaves.values()))
        names = positional_names(operation.signature, len(args))
        self._op, self._vary = op, vary
        self._call = Call(args, kwargs, names).replaced({place: tensor.detach() for place, tensor in tensors.items()})
        self._subject = _subject(operation, self._call, argnums, reference, order)
        self._arguments = self._subject.arguments(self._call)
        marked = {place.key for place, tensor in tensors.items() if tensor.requires_grad}
        has_marks = argnums is None and bool(marked or as_marked)
        self._unmarked = [i for i in self._subject.argnums if has_marks and i not in marked]
        hints = other_values.annotations(operation.declaration, operation.signature)
        self._sizes, self._options = self._sizes_to_try(shapes, hints), self._options_to_try(hints)

    def _sizes_to_try(self, shapes: Shapes, hints: Mapping[str, Any]) -> Sizes:
        call, varied = self._call, self._subject.argnums
        if shapes is not None:
            sizes = Sizes(call, declared_shapes(shapes, call), varied, inferred=call.kwargs)
        else:
            sizes = Sizes(call, _annotated_shapes(hints if self._vary else {}, call), varied, inferred=call.values)
        return sizes if self._vary else Sizes(call, {}, varied)

    def _options_to_try(self, hints: Mapping[str, Any]) -> list[other_values.Option]:
        call, signature = self._call, self._subject.operation.signature
        options = list(other_values.declared(call, self._vary, signature))
        if self._vary:
            options += other_values.from_signature(call, signature, hints)
            options += other_values.floats(call, self._subject.argnums)
        return other_values.distinct(options)

    def spec(self, domain: Any, edited: Any = None) -> Spec:
        """`domain` is the user's. An edit is sought in the rules of the operation, or of `edited`."""
        target = EditTarget(self._op if edited is None else edited, has_rules=True)
        return Spec(self._arguments, self._domain_for_claims(domain), self._prepare, target)

    def check(self, domain: Any, options: Options, *, suggests_domain: bool = True, edited: Any = None) -> Report:
        __tracebackhide__ = True
        try:
            return check(dataclasses.replace(self.spec(domain, edited), suggests_domain=suggests_domain), options)
        except Exception as error:
            if raised_by(error) in (None, self._subject.name):
                raise
            return self._report_on_error(error, options)

    def _domain_for_claims(self, given: Any) -> Any:
        """With an entry for each differentiated argument, and for a module one more, which is for its parameters."""
        subject, args = self._subject, self._call.args
        count, has_parameters = len(subject.argnums), bool(subject.parameters)
        has_one_for_each_argument = isinstance(given, tuple) and len(given) == len(args)
        if subject.single:
            if not isinstance(given, tuple) or isinstance(args[subject.argnums[0]], tuple | list):
                return given
            if has_one_for_each_argument:
                return given[subject.argnums[0]]
            return given[0]
        if has_one_for_each_argument and len(given) > count + int(has_parameters):
            given = tuple(given[i] for i in subject.argnums)
        if not has_parameters:
            return given
        each = given if isinstance(given, tuple) else (given,) * count
        return (*each, None) if len(each) == count else each

    def _prepare(self, domain: Any, mode: Mode) -> Calls:
        __tracebackhide__ = True
        subject, call = dataclasses.replace(self._subject), self._call
        unchecked = [f"output {i} of {subject.name}, which has no gradient." for i in subject.at(call).left_out]
        unchecked += self._fixed_arguments()
        constants = [i for i in self._unmarked if not self._gets_a_gradient(i)]
        if constants:
            if isinstance(domain, tuple):
                domain = tuple(given for i, given in zip((*subject.argnums, -1), domain) if i not in constants)
            subject = dataclasses.replace(subject, argnums=tuple(i for i in subject.argnums if i not in constants))
            unchecked += [f"{call.names[i]}, which needs no gradient in the example and gets none." for i in constants]
        if subject.at(call).survey.has_forward_mode:
            subject.passes = (BACKWARD, FORWARD)
        while True:
            try:
                calls = Calls(subject, self._sizes, self._options, domain, mode, varies=bool(self._vary))
            except Exception as error:
                if not self._can_do_without(subject, error):
                    raise
                subject.passes = tuple(name for name in subject.passes if name != raised_by(error))
                unchecked.append(f"{raised_by(error)}, which raises {display.exception(error)}.")
            else:
                calls.unchecked = unchecked
                return calls

    def _gets_a_gradient(self, argnum: int) -> bool:
        return dataclasses.replace(self._subject, argnums=(argnum,), parameters={}).gives_gradients(self._call)

    def _can_do_without(self, subject: OperationSubject, error: Exception) -> bool:
        """Whether one of two passes has raised, and the user did not write it. JAX derives that of a custom_jvp."""
        if len(subject.passes) == 1 or raised_by(error) not in subject.passes:
            return False
        is_derived = raised_by(error) == BACKWARD and self._arguments.framework.can_trace
        return is_derived or isinstance(error, NotImplementedError)

    def _fixed_arguments(self) -> list[str]:
        """Lines on the arguments for which no other value can be guessed, and on those that get no gradient."""
        call, lines = self._call, []
        parameters = self._subject.operation.signature.parameters
        defaults = {name: parameter.default for name, parameter in parameters.items() if name not in call.names}
        tried = {option.place.key for option in self._options}
        absent = [
            call.name(Place(key))
            for key, value in (defaults | call.values).items()
            if value is None and key not in tried
        ]
        if self._vary and absent:
            lines.append(f"other values than None for {', '.join(absent)}. Give one, or list some in vary=.")
        keywords = {place for place, array in call.arrays.items() if isinstance(place.key, str) and is_floating(array)}
        held = [call.name(place) for place, leaf in call.leaves.items() if place in keywords or is_module(leaf)]
        if held:
            lines.append(
                f"the gradient of {display.some_of(held)}: only arrays among the positional arguments get one."
            )
        return lines

    def _report_on_error(self, error: Exception, options: Options) -> Report:
        """For a pass that raises at the example, where nothing can be run."""
        frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
        source = next((frame for frame in reversed(frames) if display.is_users(frame[0])), None)
        return Report(
            "fail",
            f"{raised_by(error)} raises at the example, though {self._subject.name} does not",
            (f"{type(error).__name__}: {' '.join(str(error).split()):.400}", *display.quote(source)),
            mistake=Mistake("other", source=display.place(source)),
            counterexample=self._call.args,
            seed=options.seed,
        )


def _subject(operation: Operation, call: Call, argnums: Argnums | None, reference: Any, order: int) -> OperationSubject:
    if argnums is None:
        chosen, parameters = floating_arguments(call), operation.parameters
        if not (chosen or parameters):
            raise ValueError(f"Nothing to differentiate: give {operation.name} a floating array as an argument.")
    else:
        chosen, parameters = Arguments(call.args, None, argnums, call.names).argnums, {}
    is_single = not parameters and len(chosen) == 1 and not isinstance(argnums, Sequence)
    return OperationSubject(operation, chosen, parameters, is_single, reference, order)
