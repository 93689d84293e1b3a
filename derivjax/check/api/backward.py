"""Checks a backward pass delta by delta.

The true delta of a tapped value is the gradient of f for an offset added there, at 0. So the offsets become one more
argument, and the whole is a check of one gradient.
"""

import collections
import contextlib
import contextvars
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar, cast

import jax
import numpy as np
from jax.ad_checkpoint import checkpoint_name
from jax.core import Tracer

from derivjax.check.arrays import dtype_of, is_tensor, like
from derivjax.check.checker import check
from derivjax.check.engine.spec import Options
from derivjax.check.errors import InputError
from derivjax.check.frontends.calls import Caller
from derivjax.check.frontends.framework import Style
from derivjax.check.frontends.jax import Mode, trace
from derivjax.check.jaxpr import internals
from derivjax.check.jaxpr.primitives import widest
from derivjax.check.jaxpr.replay import Apply, Visit, replay
from derivjax.check.problem.arguments import Argnums, Arguments
from derivjax.check.problem.function import Function
from derivjax.check.problem.kinds import Gradient
from derivjax.check.problem.problem import Claim
from derivjax.check.problem.signatures import function_name, parameter_names
from derivjax.check.problem.space import Space
from derivjax.check.report import Report, conclude
from derivjax.check.specs import Shapes, Vary, spec_of_formula
from derivjax.check.state.guard import guarding, tracing

Array = TypeVar("Array")
Turns = tuple[tuple[Any, int], ...]  # the counter and the length of each enclosing scan
Listener = Callable[[str, Any, Turns], Any]  # (name, value, turns) -> value

_PREFIX = "derivjax.tap:"
_listener: contextvars.ContextVar[Listener | None] = contextvars.ContextVar("listener", default=None)


def tap(name: str, z: Array) -> Array:
    """`z`, marked so that `check_backward` can check dJ/dz. It costs nothing, and works under any transformation."""
    if isinstance(z, Tracer):
        return checkpoint_name(z, _PREFIX + name)
    listener = _listener.get()
    if listener is None:
        return z
    return cast(Array, listener(name, z, ()))


@contextlib.contextmanager
def _listening(listener: Listener | None) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def _run(f: Callable[[], Any], listener: Listener, *, traced: bool) -> Any:
    """f's value, with each tapped value replaced by what the listener makes of it."""
    __tracebackhide__ = True
    if not traced:
        with _listening(listener):
            return f()

    def visit(site: Visit, operands: list[Any], apply: Apply) -> list[Any]:
        name = internals.checkpoint_name(site.eqn) or ""
        if name.startswith(_PREFIX):
            return [listener(name.removeprefix(_PREFIX), operands[0], site.turns)]
        return apply(operands)

    with tracing(), _listening(lambda name, z, _: checkpoint_name(z, _PREFIX + name)):  # a tapped constant
        jaxpr = jax.make_jaxpr(f)()
    return replay(internals.bypass(jaxpr, internals.is_users_rule), [], visit)[0]


def _find_taps(
    f: Callable[..., Any], name: str, arguments: Arguments, domain: Any, mode: Mode
) -> tuple[dict[str, np.ndarray], bool]:
    """Zeros in the shape of each tap's delta, in the order of the forward pass; and whether f can be traced."""
    __tracebackhide__ = True
    function = Function(f, name, arguments, Space(arguments, domain), mode, scalar=True)
    found = collections.defaultdict(list)

    def note(tap_name: str, z: Any, turns: Turns) -> Any:
        shape = (*(length for _, length in turns), *np.shape(z))
        if is_tensor(z):
            found[tap_name].append(like(np.zeros(shape, dtype_of(z)), z.detach()))
        else:
            found[tap_name].append(np.zeros(shape, widest(jax.typeof(z).dtype)))
        return z

    if function.program:
        trace(lambda x: _run(lambda: function.call(x), note, traced=True), arguments.example)
    else:
        if arguments.framework.can_trace:
            style = function.style
        else:
            style = arguments.own_style(mode.wide)
        _run(lambda: function.call(arguments.example, style), note, traced=False)
    for tap_name, zeros in found.items():
        if len(zeros) > 1:
            raise InputError(f"{name} taps {tap_name!r} {len(zeros)} times. Give each tap its own name.")
    return {tap_name: zeros[0] for tap_name, zeros in found.items()}, function.program is not None


def _as_pair(answer: Any, name: str) -> tuple[Any, Mapping[str, Any]]:
    """The gradient and the deltas."""
    is_pair = isinstance(answer, tuple | list) and len(answer) == 2
    if not (is_pair and isinstance(answer[1], Mapping) and answer[1]):
        raise InputError(f"{name} must return (gradient, {{name of a tap: delta}}); got {answer!r:.60}.")
    return answer[0], answer[1]


def _deltas_at_example(backward: Callable[..., Any], name: str, arguments: Arguments, mode: Mode) -> Mapping[str, Any]:
    __tracebackhide__ = True

    def call(style: Style) -> Any:
        __tracebackhide__ = True
        args, kwargs = arguments.at(arguments.example, style)
        return style.run(lambda: _as_pair(backward(*args, **kwargs), name))

    return Caller(call, arguments.framework.styles(mode.wide)).first[1]


def _with_offsets(f: Callable[..., Any], name: str, *, traced: bool) -> Callable[..., Any]:
    """f with one more argument: a dict of offsets, each of which is added to the tapped value of its name."""

    def shifted(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        *own_args, offsets = args
        if not traced and isinstance(jax.tree.leaves(offsets)[0], Tracer):
            raise TypeError(f"{name} cannot be traced")

        def add(tap_name: str, z: Any, turns: Turns) -> Any:
            if tap_name not in offsets:
                return z
            offset = offsets[tap_name]
            if turns:
                offset = offset[tuple(turn for turn, _ in turns)]
            if traced:
                offset = offset.astype(z.dtype)
            return z + offset

        return _run(lambda: f(*own_args, **kwargs), add, traced=traced)

    return shifted


def _extended(arguments: Arguments, offsets: dict[str, np.ndarray]) -> Arguments:
    argnums = (*arguments.argnums, len(arguments.args))
    extended = Arguments((*arguments.args, offsets), arguments.kwargs, argnums, [*arguments.names, ""])
    last_leaves = zip(sorted(offsets), extended.layout.leaves[-len(offsets) :])
    deltas = [leaf._replace(path=name, name=f"the delta of {name}") for name, leaf in last_leaves]
    extended.layout.rename(arguments.layout.leaves + deltas)
    return extended


def _claim(f: Callable[..., Any], backward: Callable[..., Any], arguments: Arguments, domain: Any, mode: Mode) -> Claim:
    """That the gradient and the deltas are together the gradient of f, with the offsets as its last argument."""
    __tracebackhide__ = True
    f_name, hand_name = function_name(f, "f"), function_name(backward, "backward")
    taps, traced = _find_taps(f, f_name, arguments, domain, mode)
    given = _deltas_at_example(backward, hand_name, arguments, mode)
    unknown = [name for name in given if name not in taps]
    if unknown:
        known = ", ".join(map(repr, taps)) or "nothing: mark a value with z = derivjax.tap(name, z)"
        raise InputError(f"{hand_name} returns a delta for {unknown[0]!r}, but {f_name} taps {known}.")
    offsets = {name: zeros for name, zeros in taps.items() if name in given}

    def gradient_and_deltas(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
        __tracebackhide__ = True
        *own_args, _offsets = args
        gradient, deltas = _as_pair(backward(*own_args, **kwargs), hand_name)
        arguments.layout.read(gradient)  # so that a wrong structure is reported by the user's own paths
        if arguments.single:
            return (gradient, deltas)
        return (*gradient, deltas)

    has_one_for_each = isinstance(domain, tuple) and not arguments.single
    if has_one_for_each:
        domains = domain
    else:
        domains = [domain] * len(arguments.argnums)
    return Claim(
        _with_offsets(f, f_name, traced=traced),
        gradient_and_deltas,
        f_name,
        hand_name,
        _extended(arguments, offsets),
        Gradient,
        (*domains, None),
        taps=list(reversed(offsets)),  # in the order of the backward pass
    )


def check_backward(
    f: Callable[..., Any],
    backward: Callable[..., Any],
    *args: Any,
    argnums: Argnums = 0,
    kwargs: Mapping[str, Any] | None = None,
    shapes: Shapes = None,
    vary: Vary = True,
    domain: Any = None,
    points: int | None = None,
    rtol: float | None = None,
    seed: int | None = None,
    raise_exception: bool = True,
) -> Report:
    """Check a backward pass, and name the first delta in it that is wrong.

    The scalar `f(*args)` marks values with `z = tap("z", z)`, and `backward(*args)` returns the gradient and a dict of
    deltas, `{"z": dJ/dz}`. The delta of a tap inside `lax.scan` is stacked over its turns. Options are `check_grad`'s.
    """
    __tracebackhide__ = True
    arguments, options = Arguments(args, kwargs, argnums, parameter_names(f, len(args))), Options.of(points, rtol, seed)
    state = lambda arguments, domain, mode: [_claim(f, backward, arguments, domain, mode)]
    spec = spec_of_formula(f, backward, function_name(f, "f"), state, arguments, domain, shapes, vary)
    with guarding(f, backward, args, kwargs):
        return conclude(check(spec, options), raise_exception)
