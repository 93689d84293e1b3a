"""States the `Spec` of an operation: what is differentiated, which passes it has, and what is varied."""

import contextlib
import dataclasses
import typing
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from derivjax.check import clock, device_kernels, display
from derivjax.check.arrays import from_tensor, is_dense, is_floating, is_module, is_tensor
from derivjax.check.checker import check
from derivjax.check.engine.calls import Calls
from derivjax.check.engine.spec import EditTarget, Options, Spec
from derivjax.check.errors import MinusInfinity
from derivjax.check.frontends.framework import pytorch
from derivjax.check.frontends.jax import Mode
from derivjax.check.frontends.jax_operation import JaxOperation
from derivjax.check.frontends.operation import Operation
from derivjax.check.problem.arguments import Argnums
from derivjax.check.problem.call import AttributeKey, Call, Key, Place, is_array
from derivjax.check.problem.choice import Marks, choose_inputs
from derivjax.check.problem.inputs import floating
from derivjax.check.problem.operation import BACKWARD, FORWARD, OperationSubject
from derivjax.check.problem.problem import raised_by
from derivjax.check.problem.signatures import positional_names
from derivjax.check.raised import Raised
from derivjax.check.report import Mistake, Report
from derivjax.check.sampling import options as other_values
from derivjax.check.sampling.sizes import Sizes
from derivjax.check.specs import Shapes, Vary, declared_shapes
from derivjax.recording.calls import Example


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


def _is_alike(first: Any, second: Any, *, in_values: bool) -> bool:
    if not (is_array(first) and is_array(second)):
        return first is second or (
            isinstance(first, int | float | str) and type(first) is type(second) and first == second
        )
    if first.shape != second.shape or first.dtype != second.dtype or not is_dense(first):
        return False
    return not in_values or np.array_equal(from_tensor(first), from_tensor(second))


class OperationCheck:
    """Apart from `marks`, the arguments are those of `check_op`."""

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
        marks: Marks | None = None,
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
        self._op, self._vary, self._given = op, vary, given
        self._has_device_kernel: bool | None = None  # until a call on an accelerator has shown
        self.spares_forward_mode = False  # whether one that raises at the example is only named
        self.raised_at_example: Raised | None = None  # by a derivative, once a check has found that
        self._call = given.replaced({place: tensor.detach() for place, tensor in tensors.items()})
        chosen, parameters, self._left_out = choose_inputs(operation, given, argnums, marks)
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
        self.arguments = self._subject.arguments(self._call)
        hints = other_values.annotations(operation.declaration, operation.signature)
        self._sizes, self._variable = self._sizes_to_try(shapes, hints), self._options_to_try(hints)

    @staticmethod
    def of_example(example: Example, *, vary: bool, seed: int, only_unmarked: bool = False) -> "OperationCheck":
        __tracebackhide__ = True
        marks = Marks(example.marked, only_unmarked)
        return OperationCheck(example.function, example.args, example.kwargs, vary=vary, seed=seed, marks=marks)

    def include(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
        """Adds another call as one more point, if it differs only in the differentiated values. Returns whether."""
        own, other = self._call, Call(args, kwargs, self._call.names)
        if jax.tree.structure((own.args, own.kwargs)) != jax.tree.structure((other.args, other.kwargs)):
            return False
        for place, leaf in own.leaves.items():
            is_varied = self._subject.differentiates(place) and is_floating(leaf)
            if not _is_alike(leaf, other.leaves[place], in_values=not is_varied):
                return False
        with contextlib.suppress(ValueError):  # it is not finite
            self._subject.other_examples.append(self._subject.arguments(other).example)
        return True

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

    def spec(self, domain: Any) -> Spec:
        """`domain` is the user's."""
        target = EditTarget(self._op, has_rules=True)
        return Spec(self.arguments, self._domain_for_claims(domain), self._prepare, target, may_move=False)

    def check(self, domain: Any, options: Options, *, suggests_domain: bool = True) -> Report:
        __tracebackhide__ = True
        return self._check(dataclasses.replace(self.spec(domain), suggests_domain=suggests_domain), options)

    def check_unasked(self, domain: Any, options: Options, *, pace: float) -> Report:
        """For a rule that nobody has asked about: a failure gets no edit and no domain, and may be called meant."""
        spec = dataclasses.replace(
            self.spec(domain), edit_target=None, suggests_domain=False, infers_intent=True, reports_lost_device=False
        )
        return self._check(spec, options, pace)

    def leave_out_outputs(self, numbers: Sequence[int]) -> None:
        self._subject.unused_outputs = numbers

    def _check(self, spec: Spec, options: Options, pace: float = 1.0) -> Report:
        __tracebackhide__ = True
        try:
            with clock.running(is_limited=options.points is None, pace=pace):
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
                calls = self._calls(subject, domain, mode)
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
                calls.unchecked = [*unchecked, *calls.unchecked]
                return calls

    def _calls(self, subject: OperationSubject, domain: Any, mode: Mode) -> Calls:
        __tracebackhide__ = True
        may_have_kernel = self._has_device_kernel is not False
        if may_have_kernel and self.arguments.framework.is_on_accelerator:
            safe_domain, left_out = device_kernels.safe_domain(subject, self.arguments, domain)
            if self._has_device_kernel is None:
                self._has_device_kernel = device_kernels.runs_a_kernel(
                    subject, self._call, self._variable.options, safe_domain, mode
                )
            if self._has_device_kernel:
                sizes, sizes_left_out = device_kernels.safe_sizes(self._sizes, self._given, self.arguments)
                calls = Calls(subject, sizes, self._variable, safe_domain, mode, varies=bool(self._vary))
                calls.has_device_kernel, calls.unchecked = True, left_out + sizes_left_out
                return calls
        return Calls(subject, self._sizes, self._variable, domain, mode, varies=bool(self._vary))

    def _can_do_without(self, subject: OperationSubject, error: Exception) -> bool:
        """Whether one of two passes has raised, and the user did not write it. JAX derives that of a custom_jvp."""
        if len(subject.passes) == 1 or raised_by(error) not in subject.passes:
            return False
        is_derived = raised_by(error) == BACKWARD and self.arguments.framework.can_trace
        is_spared = raised_by(error) == FORWARD and self.spares_forward_mode
        return is_derived or is_spared or isinstance(error, NotImplementedError)

    def _report_on_error(self, error: Exception, options: Options) -> Report:
        """For a pass that raises at the example, where nothing can be run."""
        raised = self.raised_at_example = Raised.of(error)
        return Report(
            "fail",
            f"{raised_by(error)} raises at the example, though {self._subject.name} does not",
            tuple(raised.lines),
            mistake=Mistake("other", source=display.place(raised.source)),
            counterexample=self._call.args,
            seed=options.seed,
        )
