"""A user's own loss and hand gradient: as a model to fit, or as a function for the rest of JAX."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from derivjax.models.traceable import traceable_grad, traceable_loss


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Model:
    """Your own loss with its hand gradient. `fit` checks the pair before it trains.

    loss(params, X, y)    one number; it is also given `sample_weight=` when `fit` is
    grad(params, X, y)    a pytree shaped like `params`; it takes `sample_weight=` likewise
    init(X, y)            the starting parameters; without it, pass `init=` to `fit`
    predict(params, X)    what `result.predict` calls

    They may be written with JAX or NumPy. y reaches them as numbers: `fit` does not encode labels for them. If `fit`
    gets no y, they need not take one.
    """

    loss: Callable[..., Any]
    grad: Callable[..., Any]
    init: Callable[..., Any] | None = None
    predict: Callable[..., Any] | None = None

    task: ClassVar[None] = None

    def __post_init__(self) -> None:
        for name, fn in vars(self).items():
            if not callable(fn) and (fn is not None or name in ("loss", "grad")):
                hint = " To start from given parameters, pass them to fit as init=." * (name == "init")
                raise ValueError(f"A Model's {name} must be a function, not a {type(fn).__name__}.{hint}")

    def autodiff_grad(self, params: Any, X: Any, y: Any, **options: Any) -> Any:
        """`jax.grad` of `loss`."""
        return jax.grad(self.loss)(params, X, y, **options)


def with_grad(f: Callable[..., Any], grad: Callable[..., Any]) -> Callable[..., Any]:
    """The scalar function `f`, whose derivative in its first argument is now `grad`, which takes the same arguments.

    It works under `jit`, `vmap`, and forward and reverse mode. Derivatives in the other arguments, and in values that
    `f` closes over, are still autodiff's; second derivatives differentiate `grad`. Either function may be NumPy.
    Nothing is checked here: call `check_grad(f, grad, ...)` for that.
    """

    @functools.wraps(f)
    def differentiable(params: Any, *args: Any, **kwargs: Any) -> Any:
        if not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(params)):  # pyright: ignore[reportAttributeAccessIssue]
            return f(params, *args, **kwargs)
        value, value_inputs = _lifted(lambda p: traceable_loss(f)(p, *args, **kwargs), params)
        slope, slope_inputs = _lifted(lambda p: traceable_grad(grad)(p, *args, **kwargs), params)

        def primal(params: Any, value_inputs: list[Any], slope_inputs: list[Any]) -> Any:
            return value(params, value_inputs)

        def rule(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Any, Any]:
            params, value_inputs, slope_inputs = primals
            result, tangent = paired(*primals), 0
            for g, t in zip(jax.tree.leaves(slope(params, slope_inputs)), jax.tree.leaves(tangents[0])):
                if not isinstance(t, SymbolicZero):
                    tangent += jnp.sum(g * t).real
            if moving := {i: t for i, t in enumerate(tangents[1]) if not isinstance(t, SymbolicZero)}:
                others = lambda moved: value(params, [moved.get(i, fixed) for i, fixed in enumerate(value_inputs)])
                tangent += jax.jvp(others, ({i: value_inputs[i] for i in moving},), (moving,))[1]
            return result, jnp.asarray(tangent, result.dtype)

        # By these, check_rules names the user's function and points to the user's gradient.
        primal.__name__, vars(rule)["__wrapped__"] = getattr(f, "__name__", "f"), grad
        paired = jax.custom_jvp(primal)
        paired.defjvp(rule, symbolic_zeros=True)
        return paired(params, value_inputs, slope_inputs)

    return differentiable


def _lifted(fn: Callable[[Any], Any], params: Any) -> tuple[Callable[[Any, list[Any]], Any], list[Any]]:
    """`fn(params)` with the arrays it closes over as inputs, and those arrays: a rule cannot close over a tracer."""
    traced, shapes = jax.make_jaxpr(fn, return_shape=True)(params)

    def call(params: Any, inputs: list[Any]) -> Any:
        results = jax.core.eval_jaxpr(traced.jaxpr, inputs, *jax.tree.leaves(params))  # pyright: ignore[reportAttributeAccessIssue]
        return jax.tree.structure(shapes).unflatten(results)

    return call, list(traced.consts)
