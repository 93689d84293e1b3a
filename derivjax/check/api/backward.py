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

from derivjax.check.checker import check
from derivjax.check.engine.spec import Options
from derivjax.check.errors import InputError
from derivjax.check.frontends.arrays import is_tensor, like
from derivjax.check.frontends.calls import Caller, Style
from derivjax.check.frontends.jax import Mode, trace
from derivjax.check.jaxpr import internals
from derivjax.check.jaxpr.primitives import widest
from derivjax.check.jaxpr.replay import Apply, Site, replay
from derivjax.check.problem.arguments import Argnums, Arguments, dtype_of, function_name, parameter_names
from derivjax.check.problem.function import Function
from derivjax.check.problem.kinds import Gradient
from derivjax.check.problem.problem import Claim
from derivjax.check.problem.space import Space
from derivjax.check.report import Report, conclude
from derivjax.check.specs import Shapes, Vary, spec_of_formula
from derivjax.check.state.guard import guarding, tracing

Array = TypeVar("Array")
Listener = Callable[[str, Any, tuple[tuple[Any, int], ...]], Any]  # (name, value, enclosing scans) -> value

_PREFIX = "derivjax.tap:"
_listener: contextvars.ContextVar[Listener | None] = contextvars.ContextVar("listener", default=None)


def tap(name: str, z: Array) -> Array:
    """`z`, marked so that `check_backward` can check dJ/dz. It costs nothing, and works under any transformation."""
    if isinstance(z, Tracer):
        return checkpoint_name(z, _PREFIX + name)
    listener = _listener.get()
    return cast(Array, listener(name, z, ()) if listener else z)


@contextlib.contextmanager
def _listening(listener: Listener | None) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def _run(f: Callable[[], Any], listener: Listener, traced: bool) -> Any:
    """f's value, with each tapped value replaced by what the listener makes of it."""
    __tracebackhide__ = True
    if not traced:
        with _listening(listener):
            return f()

    def visit(site: Site, operands: list[Any], apply: Apply) -> list[Any]:
        if (name := internals.checkpoint_name(site.eqn) or "").startswith(_PREFIX):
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

    def note(name: str, z: Any, turns: tuple[tuple[Any, int], ...]) -> Any:
        dtype = dtype_of(z) if is_tensor(z) else widest(jax.typeof(z).dtype)
        zeros = np.zeros((*(length for _, length in turns), *np.shape(z)), dtype)
        found[name].append(like(zeros, z.detach()) if is_tensor(z) else zeros)
        return z

    run = lambda x: _run(lambda: function.call(x), note, function.program is not None)
    if function.program is None:
        _run(
            lambda: function.call(arguments.example, arguments.styles(mode.wide)[0] if arguments.tensors else None),
            note,
            False,
        )
    else:
        trace(run, arguments.example)
    for tap_name, zeros in found.items():
        if len(zeros) > 1:
            raise InputError(f"{name} taps {tap_name!r} {len(zeros)} times. Give each tap its own name.")
    return {tap_name: zeros[0] for tap_name, zeros in found.items()}, function.program is not None


def _claim(f: Callable[..., Any], backward: Callable[..., Any], arguments: Arguments, domain: Any, mode: Mode) -> Claim:
    __tracebackhide__ = True
    f_name, hand_name = function_name(f, "f"), function_name(backward, "backward")
    taps, traced = _find_taps(f, f_name, arguments, domain, mode)

    def answer(*args: Any, **kwargs: Any) -> tuple[Any, Mapping[str, Any]]:
        __tracebackhide__ = True
        pair = backward(*args, **kwargs)
        if not (isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[1], Mapping) and pair[1]):
            raise InputError(f"{hand_name} must return (gradient, {{name of a tap: delta}}); got {pair!r:.60}.")
        return pair[0], pair[1]

    def at_example(style: Style) -> Any:
        __tracebackhide__ = True
        args, kwargs = arguments.at(arguments.example, style)
        return style.run(lambda: answer(*args, **kwargs))

    given = Caller(at_example, arguments.styles(mode.wide)).first[1]
    if unknown := [name for name in given if name not in taps]:
        known = ", ".join(map(repr, taps)) or "nothing: mark a value with z = derivjax.tap(name, z)"
        raise InputError(f"{hand_name} returns a delta for {unknown[0]!r}, but {f_name} taps {known}.")
    zeros = {name: a for name, a in taps.items() if name in given}

    def shifted(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if not traced and isinstance(jax.tree.leaves(args[-1])[0], Tracer):
            raise TypeError(f"{f_name} cannot be traced")

        def add(name: str, z: Any, turns: tuple[tuple[Any, int], ...]) -> Any:
            if name not in zeros:
                return z
            offset = args[-1][name][tuple(turn for turn, _ in turns)] if turns else args[-1][name]
            return z + (offset.astype(z.dtype) if traced else offset)

        return _run(lambda: f(*args[:-1], **kwargs), add, traced)

    def both(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
        __tracebackhide__ = True
        gradient, deltas = answer(*args[:-1], **kwargs)
        arguments.layout.read(gradient)  # so that a wrong structure is reported by the user's own paths
        return (*((gradient,) if arguments.single else gradient), deltas)

    count = len(arguments.args)
    extended = Arguments(
        (*arguments.args, zeros), arguments.kwargs, (*arguments.argnums, count), [*arguments.names, ""]
    )
    deltas = [
        leaf._replace(path=name, name=f"the delta of {name}")
        for name, leaf in zip(sorted(zeros), extended.layout.leaves[-len(zeros) :])
    ]
    extended.layout.rename(arguments.layout.leaves + deltas)
    domains = (
        (domain, None)
        if arguments.single
        else (*(domain if isinstance(domain, tuple) else [domain] * len(arguments.argnums)), None)
    )
    return Claim(shifted, both, f_name, hand_name, extended, Gradient, domains, taps=list(zeros)[::-1])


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
