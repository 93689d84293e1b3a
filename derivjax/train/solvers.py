"""Which solvers suit which model."""

from collections.abc import Callable
from typing import Any

import numpy as np

from derivjax.models.base import Affine
from derivjax.models.linear import LinearModel
from derivjax.models.machines import KernelMachine
from derivjax.models.network import Network
from derivjax.models.penalties import Penalty
from derivjax.train.descent import descend
from derivjax.train.devices import to_host
from derivjax.train.lbfgs import lbfgs
from derivjax.train.linear import linear_solvers
from derivjax.train.linear.separation import SEPARABLE
from derivjax.train.machines import machine_solvers
from derivjax.train.networks import train_network
from derivjax.train.problem import Problem, Solution, Solver
from derivjax.train.result import call_method

# For each class of model, a function from one such model to the solvers that suit it, by name, the default first.
_SOLVERS: dict[type, Callable[[Any], dict[str, Solver]]] = {
    LinearModel: linear_solvers,
    KernelMachine: machine_solvers,
    Network: lambda _: {"lbfgs": train_network},
}


def choose_solver(model: Any, name: str | None, optimizer: Any, batch_size: int | None) -> Solver:
    """The loop for an optimiser, or the model's solver of that name, or its best one. L-BFGS suits every model."""
    if optimizer is not None:
        if name is not None:
            raise ValueError(f"Give solver={name!r} or an optimizer, not both.")
        if not all(callable(getattr(optimizer, part, None)) for part in ("init", "update")):
            raise ValueError(f"optimizer must be an optax optimiser, such as optax.adam(1e-3), not {optimizer!r}.")
        return noticing_separation(descend)
    if batch_size is not None:
        raise ValueError(
            "A solver sees all the rows. With batch_size, pass an optimizer too, such as optax.adam(1e-3)."
        )
    solvers = next((suited(model) for kind, suited in _SOLVERS.items() if isinstance(model, kind)), {})
    solvers.setdefault("lbfgs", noticing_separation(lbfgs))
    if name is None:
        return next(iter(solvers.values()))
    if name not in solvers:
        raise ValueError(
            f"solver={name!r} does not suit this {type(model).__name__}. Choose from {', '.join(map(repr, solvers))}, "
            "or pass an optax optimiser as optimizer=."
        )
    return solvers[name]


def noticing_separation(solve: Solver) -> Solver:
    """`solve`, which knows no model, made to say so when a linear classifier's loss has no minimum."""

    def solver(problem: Problem) -> Solution:
        solution, model = solve(problem), problem.model
        if not isinstance(model, LinearModel) or model.task == "regression" or problem.tol == 0:
            return solution
        weights, bias = solution.params
        free = np.add(*Penalty.on(weights, model.l2, model.l1)) == 0
        if not free.any():
            return solution
        wrong = to_host(call_method(model, "predict", Affine(weights * free, bias), problem.X)) != to_host(problem.y)
        if (wrong if problem.sample_weight is None else wrong * to_host(problem.sample_weight)).any():
            return solution
        return solution._replace(converged=False, reason=SEPARABLE)

    return solver
