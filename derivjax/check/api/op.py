"""Checks a whole operation, from PyTorch or JAX, over the calls that it will meet."""

import dataclasses
import traceback
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from derivjax.check import display
from derivjax.check.api.conclusion import finish, with_author
from derivjax.check.api.varied import Shapes, Vary, declared_shapes
from derivjax.check.frontends.arrays import is_module, is_tensor, pytorch
from derivjax.check.frontends.jax import Mode
from derivjax.check.frontends.jax_operation import JaxOperation
from derivjax.check.frontends.operation import Operation
from derivjax.check.problem.arguments import Argnums, Arguments, is_floating, positional_names
from derivjax.check.problem.problem import Problem, raised_by
from derivjax.check.report import Mistake, Report
from derivjax.check.sampling import options as other
from derivjax.check.problem.call import Call, Key, Place, Variation
from derivjax.check.sampling.options import Option
from derivjax.check.sampling.sizes import Sizes
from derivjax.check.state.guard import guarding
from derivjax.check.variations.attempts import Attempts
from derivjax.check.variations.conduct import check_conduct
from derivjax.check.variations.explore import explore
from derivjax.check.variations.passes import BACKWARD, FORWARD, AtCall, Passes, floating_arguments
from derivjax.check.variations.precision import check_precision
from derivjax.check.variations.trials import Trials
from derivjax.check.verdict import Examined, Options


def _annotated_shapes(hints: Mapping[str, Any], call: Call) -> dict[Key, str]:
    """jaxtyping keeps an annotation's shape as `dim_str`."""
    found: dict[Key, str] = {}
    for key in call.values:
        hint = hints.get(call.names[key] if isinstance(key, int) else key)
        for part in (hint, *typing.get_args(hint)):
            if isinstance(shape := getattr(part, "dim_str", None), str):
                found.setdefault(key, shape)
    return found


class OperationCheck:
    """A check of one operation at one example, ready to run on any domain."""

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
        """A tensor that needs no gradient and gets none is a constant, if another needs one or it is `as_marked`."""
        __tracebackhide__ = True
        given = Call(args, kwargs, ())
        tensors = {place: leaf for place, leaf in given.leaves.items() if is_tensor(leaf)}
        is_torch = bool(tensors) or is_module(op)
        operation: Operation = (
            pytorch().TorchOperation(op) if is_torch else JaxOperation(op, args, given.kwargs, [*given.leaves.values()])
        )
        names = positional_names(operation.signature, len(args))
        call = self._call = Call(args, kwargs, names).replaced({place: t.detach() for place, t in tensors.items()})
        if argnums is None:
            chosen, parameters = floating_arguments(call), operation.parameters
            if not (chosen or parameters):
                raise ValueError(f"Nothing to differentiate: give {operation.name} a floating array as an argument.")
            marked = {place.key for place, tensor in tensors.items() if tensor.requires_grad}
            self._unmarked = [i for i in chosen if i not in marked and (marked or as_marked)]
        else:
            chosen, parameters, self._unmarked = Arguments(call.args, None, argnums, names).argnums, {}, []
        single = not parameters and len(chosen) == 1 and not isinstance(argnums, Sequence)
        self._passes = Passes(operation, chosen, parameters, single, reference, order)
        self.arguments, self._vary = self._passes.arguments(call), vary
        hints = other.annotations(operation.declaration, operation.signature)
        declared = (
            declared_shapes(shapes, call) if shapes is not None else _annotated_shapes(hints if vary else {}, call)
        )
        sizes = Sizes(call, declared, chosen, inferred=call.values if shapes is None else call.kwargs)
        self._sizes = sizes if vary else Sizes(call, {}, chosen)
        options = [*other.declared(call, vary, operation.signature)]
        if vary:
            options += [*other.from_signature(call, operation.signature, hints), *other.floats(call, chosen)]
        self._options: list[Option] = other.distinct(options)

    def domain(self, given: Any) -> Any:
        """As the claims take it: for a module, with one more entry, which is for its parameters."""
        passes, count = self._passes, len(self._passes.argnums)
        if passes.single:
            is_wrapped = isinstance(given, tuple) and not isinstance(self._call.args[passes.argnums[0]], tuple | list)
            return given[passes.argnums[0] if len(given) == len(self._call.args) else 0] if is_wrapped else given
        if isinstance(given, tuple) and len(given) == len(self._call.args) > count + bool(passes.parameters):
            given = tuple(given[i] for i in passes.argnums)
        if not passes.parameters:
            return given
        each = given if isinstance(given, tuple) else (given,) * count
        return (*each, None) if len(each) == count else each

    def _absent(self) -> list[str]:
        """The parameters that are None, for which no value can be guessed."""
        call, tried = self._call, {option.place.key for option in self._options}
        values = {
            name: p.default for name, p in self._passes.operation.signature.parameters.items() if name not in call.names
        }
        return [
            call.name(Place(key)) for key, value in (values | call.values).items() if value is None and key not in tried
        ]

    def _prepare(self, domain: Any, mode: Mode, options: Options) -> tuple[Trials, list[str]]:
        """The trials, and what they leave out."""
        __tracebackhide__ = True
        passes, call = self._passes, self._call
        at = AtCall(passes, call)
        unchecked = [f"output {i} of {passes.name}, which has no gradient." for i in at.left_out]
        if self._vary and (absent := self._absent()):
            unchecked.append(f"other values than None for {', '.join(absent)}. Give one, or list some in vary=.")
        keywords = [p for p, a in call.arrays.items() if isinstance(p.key, str) and is_floating(a)]
        if held := [call.name(p) for p, leaf in call.leaves.items() if p in keywords or is_module(leaf)]:
            names = display.listing(held[:4], len(held))
            unchecked.append(f"the gradient of {names}: only arrays among the positional arguments get one.")
        if self._unmarked:
            is_constant = lambda i: not dataclasses.replace(passes, argnums=(i,), parameters={}).gives_gradients(call)
            constants = list(filter(is_constant, self._unmarked))
            if isinstance(domain, tuple):
                domain = tuple(d for i, d in zip((*passes.argnums, -1), domain) if i not in constants)
            passes = dataclasses.replace(passes, argnums=tuple(i for i in passes.argnums if i not in constants))
            unchecked += [f"{call.names[i]}, which needs no gradient in the example and gets none." for i in constants]
        modes = [BACKWARD, FORWARD] if passes.survey(call).has_forward_mode else [BACKWARD]
        while True:
            try:
                return Trials(
                    dataclasses.replace(passes, modes=tuple(modes)), self._sizes, domain, mode, options
                ), unchecked
            except Exception as error:
                # JAX derives the backward pass of a custom_jvp, so the user did not write what raises.
                is_derived = raised_by(error) == BACKWARD and not at.arguments.tensors
                if len(modes) == 1 or raised_by(error) not in modes:
                    raise
                if not (is_derived or isinstance(error, NotImplementedError)):
                    raise
                modes = [name for name in modes if name != raised_by(error)]
                unchecked.append(f"{raised_by(error)}, which raises {display.exception(error)}.")

    def _visit(self, attempts: Attempts, variation: Variation, problems: Sequence[Problem]) -> None:
        passes, call = attempts.trials.subject, attempts.trials.call(variation)
        assert isinstance(passes, Passes)
        if BACKWARD not in passes.modes:
            return
        problem, when = next(p for p in problems if p.claim.hand_name == BACKWARD), attempts.conditions(variation)
        check_precision(attempts, passes, call, problem, when)
        # In JAX, each experiment is a new trace, and an option is seldom to blame.
        if self._vary and variation.sizes == attempts.base.sizes and (problem.arguments.tensors or not when):
            check_conduct(attempts, passes, call, problem, when)

    def __call__(self, domain: Any, options: Options) -> Examined:
        __tracebackhide__ = True

        def work(prepared: tuple[Trials, list[str]]) -> Examined:
            __tracebackhide__ = True
            report, distance = explore(prepared[0], self._options, self._visit, shrinks=bool(self._vary))
            return Examined(dataclasses.replace(report, unchecked=[*prepared[1], *report.unchecked]), distance)

        try:
            return self.arguments.in_best_mode(lambda mode: self._prepare(domain, mode, options), work)
        except Exception as error:
            if raised_by(error) in (None, self._passes.name):
                raise
            return Examined(self._raises(error, options))

    def _raises(self, error: Exception, options: Options) -> Report:
        frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
        source = next((at for at in frames[::-1] if display.is_users(at[0])), None)
        return Report(
            "fail",
            f"{raised_by(error)} raises at the example, though {self._passes.name} does not",
            (f"{type(error).__name__}: {' '.join(str(error).split()):.400}", *display.quote(source)),
            mistake=Mistake("other", source=display.place(source)),
            counterexample=self._call.args,
            seed=options.seed,
        )


def check_op(
    op: Callable[..., Any] | Any,
    *args: Any,
    argnums: Argnums | None = None,
    kwargs: Mapping[str, Any] | None = None,
    shapes: Shapes = None,
    vary: Vary = True,
    reference: Callable[..., Any] | None = None,
    order: int = 1,
    domain: Any = None,
    points: int | None = None,
    rtol: float | None = None,
    seed: int | None = None,
    raise_exception: bool = True,
) -> Report:
    """Check the backward pass that PyTorch or JAX gives `op`, and any forward mode that you wrote.

    After the values at many points, it varies the call: sizes, options, memory layouts, side effects and precision.
    A failure is shrunk, and its `counterexample` holds the positional arguments of `op`.

    Args:
        op: a `torch.autograd.Function` or its `apply`, a `torch.library` operator, an `nn.Module`, an Equinox or Flax
            module, or any function of tensors or of JAX's arrays.
        *args: an example, on the device where `op` should run.
        argnums: the arguments to differentiate. By default, all that hold floating arrays, and a module's parameters.
        kwargs: keyword arguments, which are not differentiated.
        shapes: for each argument its shape in jaxtyping's notation, such as "batch d", or None to keep it as it is.
            Declared sizes must work. By default jaxtyping annotations are read, and elsewhere equal sizes go together.
        vary: False keeps the call as given. A dict such as `dict(reduction=["sum"])` adds values that must work.
        reference: a plain version of `op`, which must have the same values, and is differentiated in float64.
        order: 2 checks the derivative of the backward pass too.
        domain: one of `derivjax.domains`, or a tuple with one or None for each differentiated argument.

    Other options are `check_grad`'s.
    """
    __tracebackhide__ = True
    options = Options.of(points, rtol, seed)
    if order not in (1, 2):
        raise ValueError(f"order must be 1 or 2, not {order!r}.")
    for name, function in (("op", op), ("reference", op if reference is None else reference)):
        if not (callable(function) or hasattr(function, "apply")):
            raise TypeError(
                f"Expected a function for {name}, got {type(function).__name__}: pass it without calling it."
            )
    with guarding(op, reference, args, kwargs):
        check = OperationCheck(
            op, args, kwargs, argnums=argnums, shapes=shapes, vary=vary, reference=reference, order=order
        )
        domain = check.domain(domain)
        options = with_author(check, domain, options, op, has_rules=True)
        return finish(check, check.arguments, domain, options, raise_exception)
