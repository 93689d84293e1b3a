"""States the `Spec` of an operation: what is differentiated, which passes it has, and what is varied."""

import dataclasses
import typing
from collections.abc import Mapping, Sequence
from typing import Any

from derivjax.check import clock, display
from derivjax.check.arrays import is_module, is_tensor
from derivjax.check.checker import check
from derivjax.check.engine.calls import Calls
from derivjax.check.engine.spec import EditTarget, Options, Spec
from derivjax.check.errors import MinusInfinity
from derivjax.check.frontends.framework import pytorch
from derivjax.check.frontends.jax import Mode
from derivjax.check.frontends.jax_operation import JaxOperation
from derivjax.check.frontends.operation import Operation
from derivjax.check.problem.arguments import Argnums
from derivjax.check.problem.call import AttributeKey, Call, Key, Place
from derivjax.check.problem.choice import choose_inputs
from derivjax.check.problem.inputs import floating
from derivjax.check.problem.operation import BACKWARD, FORWARD, OperationSubject
from derivjax.check.problem.problem import raised_by
from derivjax.check.problem.signatures import positional_names
from derivjax.check.raised import Raised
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
    """`as_marked` is explained at `choose_inputs`. The other arguments are those of `check_op`."""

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
        gradient_of: Any = None,
        order: int = 1,
        seed: int = 0,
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
        given = Call(args, kwargs, positional_names(operation.signature, len(args)))
        self._op, self._vary = op, vary
        self._call = given.replaced({place: tensor.detach() for place, tensor in tensors.items()})
        chosen, parameters, self._left_out = choose_inputs(operation, given, argnums, as_marked=as_marked)
        has_one_argument = len(chosen.argnums) == 1 and not (parameters or chosen.keywords)
        self._subject = OperationSubject(
            operation,
            chosen,
            parameters,
            single=has_one_argument and not isinstance(argnums, Sequence),
            reference=reference if gradient_of is None else gradient_of,
            is_surrogate=gradient_of is not None,
            order=order,
            seed=seed % 2**32,  # NumPy's global generator takes no more
        )
        self._arguments = self._subject.arguments(self._call)
        hints = other_values.annotations(operation.declaration, operation.signature)
        self._sizes, self._variable = self._sizes_to_try(shapes, hints), self._options_to_try(hints)

    def _sizes_to_try(self, shapes: Shapes, hints: Mapping[str, Any]) -> Sizes:
        call, varied = self._call, self._subject.argnums
        if shapes is not None:
            sizes = Sizes(call, declared_shapes(shapes, call), varied, inferred=call.kwargs)
        else:
            sizes = Sizes(call, _annotated_shapes(hints if self._vary else {}, call), varied, inferred=call.values)
        return sizes if self._vary else Sizes(call, {}, varied)

    def _options_to_try(self, hints: Mapping[str, Any]) -> other_values.Variable:
        call, operation = self._call, self._subject.operation
        differentiated = [place for place in floating(call) if self._subject.differentiates(place)]
        parameters = operation.parameters.values()
        variable = other_values.of_operation(
            call, differentiated, self._vary, operation.signature, hints, operation.attributes, parameters
        )
        unreached = [Place(AttributeKey(path)) for path in operation.unreached_settings if self._vary]
        return variable._replace(held=[*variable.held, *unreached])

    def spec(self, domain: Any, edited: Any = None) -> Spec:
        """`domain` is the user's. An edit is sought in the rules of the operation, or of `edited`."""
        target = EditTarget(self._op if edited is None else edited, has_rules=True)
        return Spec(self._arguments, self._domain_for_claims(domain), self._prepare, target)

    def check(self, domain: Any, options: Options, *, suggests_domain: bool = True, edited: Any = None) -> Report:
        __tracebackhide__ = True
        spec = dataclasses.replace(self.spec(domain, edited), suggests_domain=suggests_domain)
        try:
            with clock.running(is_limited=options.points is None):
                return check(spec, options)
        except Exception as error:
            if raised_by(error) in (None, self._subject.name):
                raise
            return self._report_on_error(error, options)

    def _domain_for_claims(self, given: Any) -> Any:
        """With an entry for each differentiated argument, and for a module one more, which is for its parameters."""
        subject, args = self._subject, self._call.args
        count, has_parameters = len(subject.argnums), subject.has_named_arrays
        has_one_for_each_argument = isinstance(given, tuple) and len(given) == len(args)
        if subject.single:
            if not isinstance(given, tuple) or isinstance(args[subject.argnums[0]], tuple | list):
                return given
            if has_one_for_each_argument:
                return given[subject.argnums[0]]
            return given[0] if len(given) == 1 else given
        if has_one_for_each_argument and len(given) > count + int(has_parameters):
            given = tuple(given[i] for i in subject.argnums)
        if not has_parameters:
            return given
        each = given if isinstance(given, tuple) else (given,) * count
        return (*each, None) if len(each) == count else each

    def _prepare(self, domain: Any, mode: Mode) -> Calls:
        __tracebackhide__ = True
        subject, call = dataclasses.replace(self._subject), self._call
        unchecked = list(self._left_out)
        unchecked += [f"output {i} of {subject.name}, which has no gradient." for i in subject.at(call).left_out]
        if subject.at(call).survey.has_forward_mode:
            subject.passes = (BACKWARD, FORWARD)
        while True:
            try:
                calls = Calls(subject, self._sizes, self._variable, domain, mode, varies=bool(self._vary))
            except MinusInfinity:
                if subject.has_masked_outputs:
                    raise
                subject.mask_outputs()
                unchecked.append(f"the entries of {subject.name} that are minus infinity at the example.")
            except Exception as error:
                if not self._can_do_without(subject, error):
                    raise
                subject.passes = tuple(name for name in subject.passes if name != raised_by(error))
                unchecked.append(f"{raised_by(error)}, which raises {display.exception(error)}.")
            else:
                calls.unchecked = unchecked
                return calls

    def _can_do_without(self, subject: OperationSubject, error: Exception) -> bool:
        """Whether one of two passes has raised, and the user did not write it. JAX derives that of a custom_jvp."""
        if len(subject.passes) == 1 or raised_by(error) not in subject.passes:
            return False
        is_derived = raised_by(error) == BACKWARD and self._arguments.framework.can_trace
        return is_derived or isinstance(error, NotImplementedError)

    def _report_on_error(self, error: Exception, options: Options) -> Report:
        """For a pass that raises at the example, where nothing can be run."""
        raised = Raised.of(error)
        return Report(
            "fail",
            f"{raised_by(error)} raises at the example, though {self._subject.name} does not",
            tuple(raised.lines),
            mistake=Mistake("other", source=display.place(raised.source)),
            counterexample=self._call.args,
            seed=options.seed,
        )
