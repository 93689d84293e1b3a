"""What the public checks share in stating a `Spec`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from derivjax.check.engine.calls import Calls
from derivjax.check.engine.spec import EditTarget, Spec
from derivjax.check.frontends.jax import Mode
from derivjax.check.problem.arguments import Arguments
from derivjax.check.problem.call import Call, Key
from derivjax.check.problem.problem import Claim
from derivjax.check.problem.signatures import signature_of
from derivjax.check.problem.subject import Formula
from derivjax.check.sampling import options
from derivjax.check.sampling.sizes import Sizes

Shapes = Sequence[str | None] | str | None
Vary = bool | Mapping[str, Sequence[Any]]


def require_function(name: str, function: Any) -> None:
    __tracebackhide__ = True
    if not callable(function):
        raise TypeError(f"Expected a function for {name}, got {type(function).__name__}: pass it without calling it.")


def declared_shapes(shapes: Shapes, call: Call) -> dict[Key, str]:
    """The user's `shapes`, by position. Raises ValueError."""
    if isinstance(shapes, str):
        given = [shapes]
    else:
        given = list(shapes or [None] * len(call.args))
    if len(given) != len(call.args) or not all(shape is None or isinstance(shape, str) for shape in given):
        raise ValueError(
            f'shapes needs an entry such as "batch d", or None, for each of the {len(call.args)} positional '
            f"arguments; got {shapes!r:.60}."
        )
    with_arrays = {place.key for place in call.arrays}
    for i, shape in enumerate(given):
        if shape and i not in with_arrays:
            raise ValueError(f"shapes gives {shape!r} for {call.names[i]}, which holds no array.")
    return {i: shape for i, shape in enumerate(given) if shape is not None}


def spec_of_formula(
    f: Callable[..., Any],
    written: Callable[..., Any],
    name: str,
    state: Callable[[Arguments, Any, Mode], Iterable[Claim]],
    arguments: Arguments,
    domain: Any,
    shapes: Shapes,
    vary: Vary,
) -> Spec:
    """For a derivative that is `written` by hand. Only declared sizes vary."""
    call = Call(arguments.args, arguments.kwargs, arguments.names)
    variable = options.of_formula(call, arguments.argnums, vary, signature_of(f))
    sizes = Sizes(call, declared_shapes(shapes, call), arguments.argnums)
    if not vary:
        sizes = Sizes(call, {}, ())

    def prepare(domain: Any, mode: Mode) -> Calls:
        __tracebackhide__ = True
        return Calls(Formula(name, arguments, state), sizes, variable, domain, mode, varies=bool(vary))

    return Spec(arguments, domain, prepare, EditTarget(written))
