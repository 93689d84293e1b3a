"""Checks a whole operation, from PyTorch or JAX, over the calls that it will meet."""

from collections.abc import Callable, Mapping
from typing import Any

from derivjax.check.engine.spec import Options
from derivjax.check.operations import OperationCheck
from derivjax.check.problem.arguments import Argnums
from derivjax.check.report import Report, conclude
from derivjax.check.specs import Shapes, Vary, require_function
from derivjax.check.state.guard import guarding


def check_op(
    op: Callable[..., Any] | Any,
    *args: Any,
    argnums: Argnums | None = None,
    kwargs: Mapping[str, Any] | None = None,
    shapes: Shapes = None,
    vary: Vary = True,
    reference: Callable[..., Any] | None = None,
    gradient_of: Callable[..., Any] | None = None,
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
        argnums: the arguments to differentiate. By default these are the tensors that have `requires_grad`, or if none
            has, all floating arrays among `args`; and the parameters of any module that `op` is or uses.
        kwargs: keyword arguments.
        shapes: for each argument its shape in jaxtyping's notation, such as "batch d", or None to keep it as it is.
            Declared sizes must work. By default jaxtyping annotations are read, and elsewhere equal sizes go together.
        vary: False keeps the call as given. A dict such as `dict(reduction=["sum"])` gives values that must work,
            in place of the guessed ones for that name.
        reference: a plain version of `op`, which must have the same values, and is differentiated in float64.
        gradient_of: for a surrogate gradient, the function whose derivative it is meant to be. It takes the same
            arguments, and its values may differ.
        order: 2 checks the derivative of the backward pass too.
        domain: one of `derivjax.domains`, or a tuple with one or None for each differentiated argument.

    Other options are `check_grad`'s.
    """
    __tracebackhide__ = True
    options = Options.of(points, rtol, seed)
    if order not in (1, 2):
        raise ValueError(f"order must be 1 or 2, not {order!r}.")
    if reference is not None and gradient_of is not None:
        raise ValueError("Give reference, which has the values of op, or gradient_of, which need not; but not both.")
    for name, function in (("op", op), ("reference", reference), ("gradient_of", gradient_of)):
        if function is not None or name == "op":
            require_function(name, getattr(function, "apply", function))
    with guarding(op, reference, gradient_of, args, kwargs):
        operation = OperationCheck(
            op,
            args,
            kwargs,
            argnums=argnums,
            shapes=shapes,
            vary=vary,
            reference=reference,
            gradient_of=gradient_of,
            order=order,
            seed=options.seed,
        )
        return conclude(operation.check(domain, options), raise_exception)
