"""The solvers of the kernel machines."""

from derivjax.models.machines import KernelMachine, KernelRidge
from derivjax.models.svm import SVM
from derivjax.train.machines.features import solve_in_features
from derivjax.train.machines.gram import solve_logistic, solve_ridge
from derivjax.train.machines.svm import solve_dual
from derivjax.train.problem import Solver

__all__ = ["machine_solvers"]


def machine_solvers(model: KernelMachine) -> dict[str, Solver]:
    """The solvers that suit `model`, the best first."""
    if isinstance(model, SVM):
        return {"dual": solve_dual}
    if model.centres is not None or not getattr(model, "l2", None):
        return {"features": solve_in_features}
    direct = {"cholesky": solve_ridge} if isinstance(model, KernelRidge) else {"newton": solve_logistic}
    return direct | {"features": solve_in_features}
