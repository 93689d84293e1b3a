"""A user's functions that draw random numbers from NumPy or Python. A trace would freeze them at one draw."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from derivjax.check.frontends.jax import trace
from derivjax.check.jaxpr import internals
from derivjax.train.devices import to_host
from derivjax.train.problem import Problem
from derivjax.train.programs import on_data

_ROUNDING = 1e-5  # by which two calls may differ, relative to the largest entry, as when threads add in another order


def with_fresh_draws(problem: Problem) -> Problem:
    """The problem, with each function of its `Model` that draws at random called on the host at every step.

    Raises if the fit cannot work so.
    """
    args = problem.init, problem.X, problem.y, problem.sample_weight
    names = ("loss", "grad") if problem.gradient == "analytic" else ("loss",)
    random = [name for name in names if draws_at_random(on_data(getattr(problem.model, name)), args)]
    if not random:
        return problem
    cause = f"The model's {random[0]} gives other values on each call, as when it draws random numbers from NumPy"
    if problem.gradient == "autodiff":
        raise ValueError(
            f'{cause}. With gradient="autodiff" it would be traced, and frozen at one draw. '
            "Give a hand gradient, or draw the numbers once and pass them in X."
        )
    if problem.optimizer is None:
        raise ValueError(
            f"{cause}, and L-BFGS needs the same loss at the same parameters. "
            "Pass an optimizer such as optax.adam(0.01), or draw the numbers once and pass them in X."
        )
    functions = {name: _untraceable(getattr(problem.model, name)) for name in random}
    return problem._replace(model=dataclasses.replace(problem.model, **functions))


def draws_at_random(function: Callable[..., Any], args: tuple[Any, ...]) -> bool:
    """Whether two traces of `function` differ or, if it cannot be traced, two calls."""
    first = trace(function, *args)
    second = None if first is None else trace(function, *args)
    if first is None or second is None:
        return _calls_differ(function, args)
    if internals.fingerprint(first, callables=False) != internals.fingerprint(second, callables=False):
        return True
    pairs = zip(internals.constants(first), internals.constants(second))
    return any(a is not b and internals.contents(a) != internals.contents(b) for a, b in pairs)


def _calls_differ(function: Callable[..., Any], args: tuple[Any, ...]) -> bool:
    """Near the start, and not at it: weights of 0 would hide noise that multiplies them."""
    params, *data = args
    rng = np.random.default_rng(0)
    params = jax.tree.map(lambda leaf: (leaf + 0.01 * rng.random(leaf.shape)).astype(leaf.dtype), params)

    def call() -> list[Any]:
        copies = jax.tree.map(lambda array: np.array(to_host(array)), (params, *data))
        with np.errstate(all="ignore"):
            return [np.array(leaf, float) for leaf in jax.tree.leaves(function(*copies))]

    try:
        pairs = list(zip(call(), call()))
    except Exception:  # the point may be outside its domain. Any other fault comes up again in the fit
        return False
    return any((abs(a - b) > _ROUNDING * abs(a).max(initial=0)).any() for a, b in pairs)


def _untraceable(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, made to refuse tracers, so that compiled code calls it on the host."""

    @functools.wraps(function)
    def on_values(params: Any, *args: Any, **kwargs: Any) -> Any:
        return function(jax.tree.map(np.asarray, params), *args, **kwargs)

    return on_values
