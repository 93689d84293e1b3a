"""Which solvers suit which model."""

from collections.abc import Callable
from typing import Any

from derivjax.models.linear import LinearModel
from derivjax.models.machines import KernelMachine
from derivjax.models.network import Network
from derivjax.train.confirm import confirmed
from derivjax.train.descent import descend
from derivjax.train.lbfgs import lbfgs
from derivjax.train.linear import linear_solvers
from derivjax.train.linear.minimum import may_have_none
from derivjax.train.linear.newton import newton
from derivjax.train.linear.objective import Objective, as_theta
from derivjax.train.machines import machine_solvers
from derivjax.train.networks import train_network
from derivjax.train.problem import Problem, Solution, Solver, no_progress

NEWTON_STEPS = 60  # each adds about 1 to a score that runs off, and exp(-30) is enough to tell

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
        return noticing_no_minimum(confirmed(descend))
    if batch_size is not None:
        raise ValueError(
            "A solver sees all the rows. With batch_size, pass an optimizer too, such as optax.adam(1e-3)."
        )
    solvers = next((suited(model) for kind, suited in _SOLVERS.items() if isinstance(model, kind)), {})
    solvers.setdefault("lbfgs", noticing_no_minimum(_centred_lbfgs if isinstance(model, LinearModel) else lbfgs))
    if name is None:
        return next(iter(solvers.values()))
    if name not in solvers:
        raise ValueError(
            f"solver={name!r} does not suit this {type(model).__name__}. Choose from {', '.join(map(repr, solvers))}, "
            "or pass an optax optimiser as optimizer=."
        )
    return solvers[name]


def _centred_lbfgs(problem: Problem) -> Solution:
    """A column far from 0 is so nearly the intercept's that a gradient cannot tell them apart. So move it."""
    objective = Objective.of(problem)
    rows, dtype = objective.rows, problem.X.dtype
    if not rows.origin.any():
        return lbfgs(problem)
    X = rows.X.astype(dtype) if rows.is_sparse else problem.X - rows.origin.astype(dtype)[None]
    init = None if problem.init is None else objective.split(objective.to_theta(problem.init).astype(dtype))
    solution = lbfgs(problem._replace(X=X, init=init))
    return solution._replace(params=objective.to_params(as_theta(solution.params).astype(float)))


def noticing_no_minimum(solve: Solver) -> Solver:
    """`solve`, which knows no model, made to say so when a linear model's loss has no minimum.

    Down the tail of such a loss the gradient vanishes as it does at a minimum. Only Newton's steps tell the two apart.
    """

    def solver(problem: Problem) -> Solution:
        solution = solve(problem)
        in_doubt = isinstance(problem.model, LinearModel) and problem.tol != 0 and solution.stop != "no_minimum"
        if not (in_doubt and may_have_none(Objective.of(problem))):
            return solution
        start = None if problem.model.pointwise.convex else problem.init
        verdict = newton(problem._replace(init=start, max_steps=NEWTON_STEPS, tol=None, progress=no_progress))
        return solution._replace(stop=verdict.stop, reason=verdict.reason) if verdict.stop == "no_minimum" else solution

    return solver
