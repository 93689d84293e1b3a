"""The parameters that an iterative solver starts from."""

from typing import Any

import jax
import numpy as np

from derivjax.models import Affine, Model, Network
from derivjax.models.machines import KernelMachine
from derivjax.train.data import as_numbers, cast
from derivjax.train.problem import Problem


def starting_point(problem: Problem) -> tuple[Problem, Any]:
    """The problem, with a kernel machine bound to its centres, and the user's start or else the model's."""
    if isinstance(problem.model, KernelMachine) and problem.model.centres is None:
        problem = problem._replace(model=problem.model.bind(problem.X))
    if problem.init is not None:
        return problem, problem.init
    seeded = {"seed": problem.seed} if isinstance(problem.model, Network) else {}
    params = problem.model.init(problem.X, problem.y, **seeded)
    return problem, jax.tree.map(lambda leaf: np.array(leaf, problem.X.dtype), params)


def require_finite_start(loss: float) -> None:
    if not np.isfinite(loss):
        raise ValueError(
            "The loss or its gradient is not finite at the starting parameters. "
            "Pass an init where both are, or scale down data that overflows."
        )


def read_init(problem: Problem, dtype: np.dtype) -> Any:
    """The start that the user gave, as fresh arrays in the fit's precision. A `Model`'s own `init` counts as given."""
    model, init = problem.model, problem.init
    if isinstance(model, Model):
        if init is None and model.init is None:
            raise ValueError("There are no starting parameters. Pass init= to fit, or give the Model an init(X, y).")
        paths, structure = jax.tree.flatten_with_path(
            model.init(problem.X, problem.y) if init is None and model.init else init, is_leaf=_is_numbers
        )
        if not paths:
            raise ValueError(f"init holds no parameters: it is {structure}.")
        return structure.unflatten([_read(leaf, path, dtype) for path, leaf in paths])
    if init is None:
        return None
    own = starting_point(problem._replace(init=None))[1]

    def read_like(path: Any, expected: np.ndarray, given: Any) -> np.ndarray:
        leaf = _read(given, path, expected.dtype)
        if leaf.shape != expected.shape:
            name = f"init{jax.tree_util.keystr(path)}"
            raise ValueError(f"{name} has shape {leaf.shape}, but this model and data need {expected.shape}.")
        return leaf

    init = tuple(init) if isinstance(init, list) and type(own) is tuple else init
    try:
        jax.tree.structure(own).flatten_up_to(init)
    except ValueError:
        raise ValueError(f"init must be laid out like model.init(X, y): {jax.tree.map(np.shape, own)}.") from None
    init = jax.tree.map_with_path(read_like, own, init)
    return init if getattr(model, "intercept", True) else Affine(init.weights, np.zeros_like(init.bias))


def _read(leaf: Any, path: Any, dtype: np.dtype) -> np.ndarray:
    name = f"init{jax.tree_util.keystr(path)}"
    return np.array(cast(np.asarray(as_numbers(leaf, name)), dtype, name))


def _is_numbers(value: Any) -> bool:
    """Whether `value` is an array typed as a list."""
    return isinstance(value, list) and bool(value) and all(isinstance(v, int | float) or _is_numbers(v) for v in value)
