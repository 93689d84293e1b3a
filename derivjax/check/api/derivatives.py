"""Checks of a gradient, Jacobian or Hessian, and of their products with a vector."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from derivjax.check.checker import check
from derivjax.check.engine.spec import Options
from derivjax.check.errors import InputError, Mismatch
from derivjax.check.frontends.calls import Caller
from derivjax.check.frontends.framework import Style
from derivjax.check.frontends.jax import Mode, trace
from derivjax.check.problem import kinds
from derivjax.check.problem.arguments import Argnums, Arguments
from derivjax.check.problem.matrices import by_products
from derivjax.check.problem.problem import Claim
from derivjax.check.problem.signatures import function_name, parameter_names
from derivjax.check.problem.space import Space, with_charts
from derivjax.check.report import Report, conclude
from derivjax.check.specs import Shapes, Vary, require_function, spec_of_formula
from derivjax.check.state.guard import guarding

Function = Callable[..., Any]
Kwargs = Mapping[str, Any] | None


class _Written(NamedTuple):
    """The function in which the user wrote a derivative."""

    function: Function
    returns_both: bool  # the value of f too


def _claim(
    kind: type[kinds.DerivativeKind],
    f: Function,
    hand: Function,
    role: str,
    args: Any,
    kwargs: Kwargs,
    argnums: Argnums,
    domain: Any,
) -> Claim:
    args, domain = with_charts(args, argnums, domain)
    takes_a_vector = issubclass(kind, kinds.Pullback | kinds.Pushforward)
    names = zip(*(parameter_names(function, len(args)) for function in (f, f if takes_a_vector else hand)))
    arguments = Arguments(args, kwargs, argnums, [name if name.isidentifier() else other for name, other in names])
    f_name, hand_name = function_name(f, "f"), function_name(hand, role)
    if hand_name == f_name:  # as for jax.jit(jax.grad(f)), which takes over the name
        hand_name = role if role != f_name else f"the given {role}"
    return Claim(f, hand, f_name, hand_name, arguments, kind, domain)


def _first_answer(claim: Claim, mode: Mode) -> Any:
    """What the hand derivative returns at the example; None if it raises, which the check will pass on."""
    arguments, manifolds = claim.arguments, Space(claim.arguments, claim.domain).manifolds

    def call(style: Style, x: Any = arguments.example) -> Any:
        args, kwargs = arguments.at(x, style, manifolds)
        return style.run(functools.partial(claim.hand, *args, **kwargs))

    is_matrix = claim.kind in (kinds.Jacobian, kinds.Hessian)
    if is_matrix and arguments.layout.size**2 > kinds.MOST_DENSE and arguments.framework.can_trace:
        mode.inspect(None)
        if trace(lambda x: jax.tree.map(jnp.asarray, call(Style(mode.wide), x)), arguments.example):
            return None  # it is dense, and may be too large to make
    with contextlib.suppress(Exception):
        return Caller(call, arguments.framework.styles(mode.wide)).first
    return None


def _parts(claim: Claim, mode: Mode) -> list[Claim]:
    """The claims that one comes to, which depends on what the hand derivative returns."""
    if claim.kind in (kinds.Jacobian, kinds.Hessian):
        return by_products(claim, _first_answer(claim, mode))
    is_curvature = claim.kind in (kinds.HessianDiagonal, kinds.ElementwiseCurvature)
    if not (is_curvature and _returns_gradient_too(claim, mode)):
        return [claim]

    def half(index: int, noun: str, kind: type[kinds.DerivativeKind]) -> Claim:
        hand, name = _item(claim.hand, index, "a pair"), f"the {noun} from {claim.hand_name}"
        return dataclasses.replace(claim, hand=hand, hand_name=name, kind=kind)

    if claim.kind.is_elementwise:
        first_order = kinds.Elementwise
    else:
        first_order = kinds.Gradient
    return [half(0, "gradient", first_order), half(1, "Hessian", claim.kind)]


def _returns_gradient_too(claim: Claim, mode: Mode) -> bool:
    """As a boosting objective does: a pair of arrays like its one input."""
    layout = claim.arguments.layout
    if not jax.tree_util.treedef_is_leaf(layout.structure):
        return False
    answer = _first_answer(claim, mode)
    return isinstance(answer, tuple | list) and [np.shape(item) for item in answer] == [layout.leaves[0].shape] * 2


def _check(
    claim: Claim, shapes: Shapes, vary: Vary, options: Options, raise_exception: bool, written: _Written | None = None
) -> Report:
    """`written` is given if the claim's derivative may be made from the user's function."""
    __tracebackhide__ = True
    require_function(claim.f_name, claim.f)
    require_function(claim.hand_name, claim.hand)
    function, returns_both = written or (claim.hand, False)
    claim = dataclasses.replace(claim, returns_both=returns_both)
    state = lambda arguments, domain, mode: _parts(dataclasses.replace(claim, arguments=arguments, domain=domain), mode)
    spec = spec_of_formula(claim.f, function, claim.f_name, state, claim.arguments, claim.domain, shapes, vary)
    with guarding(claim.f, function, claim.arguments.args, claim.arguments.kwargs):
        return conclude(check(spec, options), raise_exception)


def _separated(
    f: Function, hand: Function | Literal[True], noun: str, role: str
) -> tuple[Function, Function, _Written]:
    """f and its derivative. If `hand` is True, f returns both."""
    if hand is not True:
        return f, hand, _Written(hand, returns_both=False)
    value, derivative = (_item(f, i, f"(value, {noun}), since {role}=True") for i in (0, 1))
    if value.__name__ == "f":
        derivative.__name__ = f"its {noun}"
    else:
        derivative.__name__ = f"the {noun} from {value.__name__}"
    return value, derivative, _Written(f, returns_both=True)


def _item(function: Function, index: int, expected: str) -> Function:
    """One half of what a function returns."""

    def half(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        pair = function(*args, **kwargs)
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InputError(f"{function_name(function, 'f')} must return {expected}, but it returned {pair!r:.60}.")
        return pair[index]

    half.__wrapped__, half.__name__ = function, function_name(function, "f")  # pyright: ignore[reportFunctionMemberAccess]
    return half


def _without_aux(grad: Function, example: Arguments) -> Function:
    """`grad` may return the gradient alone, or with the aux as `jax.grad` does."""

    def gradient(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        answer, varied = grad(*args, **kwargs), tuple(args[i] for i in example.argnums)
        shapes = lambda tree: [np.shape(a) for a in example.layout.pick(tree)]
        with contextlib.suppress(Mismatch, ValueError):
            if shapes(answer) == shapes(varied[0] if example.single else varied):
                return answer
        if isinstance(answer, tuple) and len(answer) == 2:
            return answer[0]
        return answer

    return gradient


def check_grad(
    f: Function,
    grad: Function | Literal[True],
    *args: Any,
    argnums: Argnums = 0,
    has_aux: bool = False,
    elementwise: bool = False,
    kwargs: Kwargs = None,
    shapes: Shapes = None,
    vary: Vary = True,
    domain: Any = None,
    points: int | None = None,
    rtol: float | None = None,
    seed: int | None = None,
    raise_exception: bool = True,
) -> Report:
    """Check that `grad(*args)` is the gradient of the scalar `f(*args)`, at `args` and at many other points.

    Neither function need be traceable by JAX. Both get fresh copies of their arrays on every call.

    Args:
        f: the function.
        grad: its hand gradient, with the structure of the differentiated arguments; or True if `f` returns
            (value, gradient), as in SciPy. Complex gradients follow `jax.grad`, or for tensors PyTorch.
        *args: an example. The floating leaves of the differentiated arguments are varied; an argument typed wholly in
            integers is read as float64, and a list of numbers as an array. Other arguments may be any object.
        argnums: which argument is differentiated, or a tuple of them.
        has_aux: whether `f` returns (value, aux), as in JAX.
        elementwise: whether `f` returns an array like its input, and it and `grad` act on each entry alone.
        kwargs: fixed keyword arguments for both functions.
        shapes: for each argument its shape, such as "m n", or None to keep it as it is. Those sizes are varied too.
        vary: Python floats on which `f` depends are also tried at another value, unless this is False. A dict such as
            `dict(penalty=["l1", "l2"])` adds values to try.
        domain: one of `derivjax.domains`, or a pytree of them and None, if the inputs are restricted.
        points: at most how many points to judge, for a costly function.
        rtol: the relative error allowed to a derivative that is approximate on purpose. Rounding needs none.
        seed: 0 unless given, here or by pytest's `--derivjax-seed`.
        raise_exception: if False, a report that is not a pass is returned rather than raised.

    Raises:
        DerivativeError: unless the verdict is "pass". Its `report` says what is wrong.
        ValueError: if there is nothing to check, such as when `f` is not a finite scalar at the example.
    """
    __tracebackhide__ = True
    f, grad, written = _separated(f, grad, "gradient", "grad")
    if has_aux:
        f = _item(f, 0, "(value, aux)")
    kind = kinds.Elementwise if elementwise else kinds.Gradient
    claim = _claim(kind, f, grad, "grad", args, kwargs, argnums, domain)
    if has_aux:
        claim = dataclasses.replace(claim, hand=_without_aux(grad, claim.arguments))
    return _check(claim, shapes, vary, Options.of(points, rtol, seed), raise_exception, written)


def check_jacobian(
    f: Function,
    jac: Function | Literal[True],
    *args: Any,
    argnums: Argnums = 0,
    kwargs: Kwargs = None,
    shapes: Shapes = None,
    vary: Vary = True,
    domain: Any = None,
    points: int | None = None,
    rtol: float | None = None,
    seed: int | None = None,
    raise_exception: bool = True,
) -> Report:
    """Check that `jac(*args)` is the Jacobian of `f`, laid out as by `jax.jacobian`.

    It may be a SciPy sparse matrix or a `LinearOperator`, of any size; a dense one has at most 4,194,304 entries. With
    `jac=True`, `f` returns (value, Jacobian). Options are `check_grad`'s.
    """
    __tracebackhide__ = True
    f, jac, written = _separated(f, jac, "Jacobian", "jac")
    claim = _claim(kinds.Jacobian, f, jac, "jac", args, kwargs, argnums, domain)
    return _check(claim, shapes, vary, Options.of(points, rtol, seed), raise_exception, written)


def check_hessian(
    f: Function,
    hess: Function | Literal[True],
    *args: Any,
    argnums: Argnums = 0,
    diagonal: bool = False,
    elementwise: bool = False,
    kwargs: Kwargs = None,
    shapes: Shapes = None,
    vary: Vary = True,
    domain: Any = None,
    points: int | None = None,
    rtol: float | None = None,
    seed: int | None = None,
    raise_exception: bool = True,
) -> Report:
    """Check that `hess(*args)` is the Hessian of the scalar `f`, laid out as by `jax.hessian`.

    With `diagonal`, it is only the diagonal, shaped like the gradient; with `elementwise`, the second derivative of
    each entry of `f`. Either may come as a pair (gradient, diagonal), as from a boosting objective, and then both are
    checked. Other options, and the forms of a matrix, are `check_jacobian`'s.
    """
    __tracebackhide__ = True
    f, hess, written = _separated(f, hess, "Hessian", "hess")
    kind: type[kinds.DerivativeKind] = kinds.Hessian
    if elementwise:
        kind = kinds.ElementwiseCurvature
    elif diagonal:
        kind = kinds.HessianDiagonal
    claim = _claim(kind, f, hess, "hess", args, kwargs, argnums, domain)
    return _check(claim, shapes, vary, Options.of(points, rtol, seed), raise_exception, written)


def check_jvp(
    f: Function,
    jvp: Function,
    x: Any,
    *args: Any,
    kwargs: Kwargs = None,
    shapes: Shapes = None,
    vary: Vary = True,
    domain: Any = None,
    points: int | None = None,
    rtol: float | None = None,
    seed: int | None = None,
    raise_exception: bool = True,
) -> Report:
    """Check that `jvp(x, v, *args)` is the derivative of `f(x, *args)` along `v`. Options are `check_grad`'s."""
    __tracebackhide__ = True
    claim = _claim(kinds.Pushforward, f, jvp, "jvp", (x, *args), kwargs, 0, domain)
    return _check(claim, shapes, vary, Options.of(points, rtol, seed), raise_exception)


def check_vjp(
    f: Function,
    vjp: Function,
    x: Any,
    *args: Any,
    kwargs: Kwargs = None,
    shapes: Shapes = None,
    vary: Vary = True,
    domain: Any = None,
    points: int | None = None,
    rtol: float | None = None,
    seed: int | None = None,
    raise_exception: bool = True,
) -> Report:
    """Check that `vjp(x, v, *args)` is `v` times the Jacobian of `f(x, *args)`. Options are `check_grad`'s."""
    __tracebackhide__ = True
    claim = _claim(kinds.Pullback, f, vjp, "vjp", (x, *args), kwargs, 0, domain)
    return _check(claim, shapes, vary, Options.of(points, rtol, seed), raise_exception)


def check_hvp(
    f: Function,
    hvp: Function,
    x: Any,
    *args: Any,
    kwargs: Kwargs = None,
    shapes: Shapes = None,
    vary: Vary = True,
    domain: Any = None,
    points: int | None = None,
    rtol: float | None = None,
    seed: int | None = None,
    raise_exception: bool = True,
) -> Report:
    """Check that `hvp(x, v, *args)` is the Hessian of `f(x, *args)` times `v`. Options are `check_grad`'s."""
    __tracebackhide__ = True
    claim = _claim(kinds.HessianProduct, f, hvp, "hvp", (x, *args), kwargs, 0, domain)
    return _check(claim, shapes, vary, Options.of(points, rtol, seed), raise_exception)
