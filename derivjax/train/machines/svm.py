"""Fit an SVM through its dual: one two-class machine for each pair of classes."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import numpy as np

from derivjax.fused.memory import require_memory
from derivjax.models.base import Affine
from derivjax.train.machines.problems import TooNarrow, require_finite_kernel, take_rows, weights_of, widening
from derivjax.train.machines.small_pairs import Pair, solve_small_pairs
from derivjax.train.machines.working_sets import Iterate, dual_steps
from derivjax.train.problem import Problem, Solution

TOL = 1e-3  # libsvm's, on the same measure
MAX_STEPS = 10_000


class _Machine(NamedTuple):
    support: np.ndarray  # rows of X
    beta: np.ndarray
    bias: float
    losses: list[float]
    gap: float
    converged: bool
    reason: str  # empty unless rounding stopped it


@widening
def solve_dual(problem: Problem) -> Solution:
    """The support vectors, as the model's centres, with their weights. A step is one working set of each machine."""
    if problem.gradient == "autodiff" or any(leaf.any() for leaf in jax.tree.leaves(problem.init)):
        option = 'gradient="autodiff"' if problem.gradient == "autodiff" else "init"
        raise ValueError(
            f"The SVM's dual solver cannot use {option}: it starts from α = 0, and updates its own gradient as it "
            'goes. Leave that out, or train the primal with optimizer= or solver="lbfgs".'
        )
    y = np.asarray(problem.y)
    class_pairs = list(itertools.combinations(range(int(y.max()) + 1), 2))
    require_memory(
        3 * len(y) * len(class_pairs) * problem.X.dtype.itemsize,
        f"An SVM for {y.max() + 1:,} classes has {len(class_pairs):,} machines, and on {len(y):,} rows it",
        "SoftmaxRegression and Network suit many classes.",
    )
    costs = (problem.model.C * weights_of(problem)).astype(problem.X.dtype)
    most = MAX_STEPS if problem.max_steps is None else problem.max_steps
    tol = TOL if problem.tol is None else problem.tol
    pairs = [_pair(y, costs, *classes) for classes in class_pairs]
    machines: list[_Machine] = []

    def report(steps: int, loss: float) -> None:
        problem.progress(len(machines) * most + steps, len(pairs) * most, loss)

    for pair, solution in zip(pairs, solve_small_pairs(problem.model.kernel, problem.X, pairs, tol)):
        if solution is None:
            steps = dual_steps(problem.model.kernel, take_rows(problem.X, pair.rows), pair.signs, pair.costs, tol)
        else:
            steps = iter([solution])
        machines.append(_follow(problem, pair.rows, steps, most, tol, report))
    return _assemble(problem, machines)


def _pair(y: np.ndarray, costs: np.ndarray, first: int, second: int) -> Pair:
    rows = np.flatnonzero((y == first) | (y == second))
    return Pair(rows, np.where(y[rows] == second, 1, -1).astype(costs.dtype), costs[rows])


def _follow(
    problem: Problem, rows: np.ndarray, steps: Iterator[Iterate], most: int, tol: float, report: Callable[..., None]
) -> _Machine:
    """The machine at the last of its `steps`, or after the `most` allowed."""
    losses = []
    while True:
        point = next(steps)
        require_finite_kernel(math.isfinite(point.primal), problem)
        error = max(point.violation, point.noise)
        if 4 * point.noise > (tol or TOL) or (point.last and error > (tol or TOL)):
            TooNarrow.signal(problem)
        losses.append(point.primal)
        report(len(losses), point.primal)
        if point.last or len(losses) == most:
            break
    reason = (
        f"Rounding stopped the SVM about {error:.1g} from optimal, short of tol={tol:g}. The larger C and the kernel's "
        "values are, the sooner that happens: scale the features, lower C, or raise tol."
    )
    beta, stuck = np.asarray(point.box.beta)[: len(rows)], point.last and error > tol > 0
    return _Machine(rows[beta != 0], beta[beta != 0], point.bias, losses, point.gap, error <= tol, reason * stuck)


def _assemble(problem: Problem, machines: list[_Machine]) -> Solution:
    support = np.unique(np.concatenate([machine.support for machine in machines]))
    support = support if len(support) else np.zeros(1, int)  # a constant model still needs a centre
    steps, dtype = max(len(machine.losses) for machine in machines), problem.X.dtype
    weights, losses = np.zeros((len(support), len(machines)), dtype), np.zeros(steps, dtype)
    for column, machine in enumerate(machines):
        weights[np.searchsorted(support, machine.support), column] = machine.beta
        losses += machine.losses + machine.losses[-1:] * (steps - len(machine.losses))
    params = Affine(weights, np.array([machine.bias for machine in machines], dtype))
    reason = next((machine.reason for machine in machines if machine.reason), None)
    return Solution(
        params if len(machines) > 1 else jax.tree.map(lambda leaf: leaf[..., 0], params),
        losses,
        steps,
        "converged" if all(machine.converged for machine in machines) else "stalled" if reason else "max_steps",
        problem.model.bind(take_rows(problem.X, support)),
        sum(machine.gap for machine in machines),
        reason,
    )
