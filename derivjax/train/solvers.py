"""Which solvers suit which model."""

from collections.abc import Callable
from typing import Any

from derivjax.train.problem import Solver

# For each class of model, a function from one such model to the solvers that suit it, by name, the default first.
_SOLVERS: dict[type, Callable[[Any], dict[str, Solver]]] = {
    # one line per class
}


def choose_solver(model: Any, name: str | None) -> Solver:
    """The model's solver of that name, or its best one."""
    solvers = next((suited(model) for kind, suited in _SOLVERS.items() if isinstance(model, kind)), {})
    if name is None:
        return next(iter(solvers.values()))
    if name not in solvers:
        raise ValueError(
            f"solver={name!r} does not suit this {type(model).__name__}. Choose from {', '.join(map(repr, solvers))}."
        )
    return solvers[name]
