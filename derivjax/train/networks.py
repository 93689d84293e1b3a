"""The default solver for networks: L-BFGS in standard units, with a warm-up, from several starts if that is cheap."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import numpy as np

from derivjax.fused.gram import bucket
from derivjax.models import Affine, Network
from derivjax.models.network import Layers
from derivjax.train.lbfgs import MAX_STEPS, lbfgs
from derivjax.train.overfitting import HeldOut
from derivjax.train.problem import Problem, Solution
from derivjax.train.start import starting_point

TOL = 1e-4
WARM_UP_STEPS, WARM_UP_PENALTY = 150, 2e-4
WARM_STAGES, FREE_STAGES = (4, 4, 4, 6, 12, 24, 96), (100, 250, 500)  # the steps between looks at held-out rows
FEW_ROWS = 1024
MOST_STARTS = 10
LARGE = 4  # the spread of the first layer's scores in a start from large weights
CHEAP = 100_000  # rows times parameters, summed over the starts


class Units(NamedTuple):
    """Units in which a matrix's columns are (values - centre) / scale."""

    centre: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, values: Any, sample_weight: Any) -> "Units":
        """Each column's mean and standard deviation; or a third of its largest deviation, so that a rare value, such
        as a pixel that is seldom lit, does not become huge. A constant column keeps its scale."""
        xp = values.__array_namespace__()
        share = xp.ones_like(values[:, 0]) if sample_weight is None else sample_weight
        share = share / share.sum()
        centre = share @ values
        centre += share @ (values - centre[None])
        deviation = xp.where(share[:, None] > 0, xp.abs(values - centre[None]), 0)
        centre, reach = np.asarray(centre), np.asarray(deviation.max(axis=0))
        constant = reach <= 2 * np.finfo(values.dtype).eps * np.abs(centre)
        reach = np.where(constant, 1, reach)
        spread = np.sqrt(np.asarray(share @ (deviation / reach[None]) ** 2))
        return cls(centre, np.where(constant, 1, reach * np.maximum(spread, 1 / 3)))

    def convert(self, values: Any) -> Any:
        return (values - self.centre[None]) / self.scale[None]

    def inverse(self) -> "Units":
        return Units(-self.centre / self.scale, 1 / self.scale)


def train_network(problem: Problem) -> Solution:
    """Minimise the network's own loss. The change of units is exact, and only makes the way there shorter."""
    if isinstance(problem.X, np.ndarray) and len(problem.X) <= FEW_ROWS:
        problem = _with_distinct_rows(problem)
    model, params, y = problem.model, starting_point(problem)[1], problem.y
    outputs = Units(np.zeros(1, problem.X.dtype), np.ones(1, problem.X.dtype))
    if model.task == "regression":  # one scale for all outputs, so that the loss only changes by a factor
        y = y.reshape(len(y), -1)
        centre, scale = Units.of(y, problem.sample_weight)
        outputs = Units(centre, scale.max(keepdims=True))
        y = outputs.convert(y)
    centre, scale = Units.of(problem.X, problem.sample_weight)
    stiffness = np.sqrt(model.penalties(params)[0].l2.max(axis=1) / problem.m) / outputs.scale
    inputs = Units(centre, np.hypot(scale, stiffness))  # for a feature in tiny units, the penalty sets the scale
    standard = problem._replace(
        model=_standard_model(model, params, inputs, outputs),
        X=inputs.convert(problem.X),
        y=y,
        tol=TOL if problem.tol is None else problem.tol,
        max_steps=MAX_STEPS if problem.max_steps is None else problem.max_steps,
    )
    if problem.init is None:
        size = sum(leaf.size for leaf in jax.tree.leaves(params))
        penalised = any(np.any(strength) for strength in jax.tree.leaves((model.l2, model.l1)))
        unbridled = model.hidden and not penalised and problem.tol is None and problem.max_steps is None
        solution = (unbridled and _stopped_early(standard, size)) or _best_of_starts(standard, size)
    else:
        solution = lbfgs(standard._replace(init=_convert(params, inputs, outputs)))
    params = _convert(solution.params, inputs.inverse(), outputs.inverse())
    if solution.losses[-1] < standard.tol:  # no loss is negative, so this one is within tol of the least
        solution = solution._replace(converged=True, reason=None)
    return solution._replace(params=params, losses=solution.losses * outputs.scale**2, model=None)


def _with_distinct_rows(problem: Problem) -> Problem:
    """The same problem with its rows sorted, equal ones merged, and weightless ones added up to a round number.

    L-BFGS magnifies rounding, so only this makes a weight of 2 give exactly the network that a repeated row gives.
    Small sets of different sizes then share their compiled code too.
    """
    X, y = problem.X, problem.y
    weights = np.ones(len(X), X.dtype) if problem.sample_weight is None else problem.sample_weight
    kept = np.flatnonzero(weights)
    _, first, group = np.unique(np.column_stack([X, y])[kept], axis=0, return_index=True, return_inverse=True)
    padding = bucket(len(X)) - len(first)
    rows = np.pad(kept[first], (0, padding), "edge")
    merged = np.bincount(group.ravel(), weights[kept], minlength=len(rows)).astype(X.dtype)
    return problem._replace(X=X[rows], y=y[rows], sample_weight=merged, padding=padding)


def _stopped_early(problem: Problem, size: int) -> Solution | None:
    """If training on some of the rows comes to fit their noise: its best point, after a few steps on all the rows."""
    held_out = HeldOut.of(problem, size)
    if held_out is None:
        return None
    trial, path = problem._replace(sample_weight=held_out.training_weights), []
    for model, stages in ((_shrunk(problem), WARM_STAGES), (problem.model, FREE_STAGES)):
        for steps in stages:
            path.append(_continue(path[-1] if path else None, trial._replace(model=model), steps))
    best = held_out.best_if_overfitted(path)
    return None if best is None else _continue(best, problem, WARM_STAGES[0])._replace(converged=True)


def _best_of_starts(problem: Problem, size: int) -> Solution:
    """A very small network often ends in a local minimum: with two hidden units, XOR does about every other time."""
    starts = np.clip(CHEAP // (size * (len(problem.X) - problem.padding)), 1, MOST_STARTS)
    solutions = []
    for seed in np.random.default_rng(problem.seed).integers(2**31, size=starts):
        solutions.append(_after_warm_up(problem._replace(seed=int(seed))))
        if solutions[-1].losses[-1] < 1e-3:
            break
    if all(solution.converged and solution.losses[-1] > 0.8 * solution.losses[:10][-1] for solution in solutions):
        solutions.append(_from_large_weights(problem))
    # A later start must win clearly, so that rounding does not choose among equals.
    return functools.reduce(lambda best, other: other if other.losses[-1] < 0.99 * best.losses[-1] else best, solutions)


def _from_large_weights(problem: Problem) -> Solution:
    """Small weights make a network nearly linear, and it stays so where no line helps, as on a chequerboard."""
    first, *rest = starting_point(problem)[1]
    rng, spread = np.random.default_rng(problem.seed), LARGE / np.sqrt(len(first.weights))
    first = jax.tree.map(lambda leaf: rng.normal(0, spread, leaf.shape).astype(leaf.dtype), first)
    return lbfgs(problem._replace(init=(first, *rest)))


def _after_warm_up(problem: Problem) -> Solution:
    """Begin under a small extra L2 penalty. Of the many minima, that leads to one that generalises better."""
    max_steps = problem.max_steps or MAX_STEPS
    if max_steps < 2 * WARM_UP_STEPS:
        return lbfgs(problem)
    first = _continue(None, problem._replace(model=_shrunk(problem)), WARM_UP_STEPS)
    return _continue(first, problem, max_steps - first.steps)


def _shrunk(problem: Problem) -> Network:
    return dataclasses.replace(problem.model, l2=[l2 + WARM_UP_PENALTY * problem.m for l2 in problem.model.l2])


def _continue(before: Solution | None, problem: Problem, steps: int) -> Solution:
    """Up to `steps` of L-BFGS on `problem`, from where `before` ended and counted with it."""
    init, earlier = (None, np.zeros(0, problem.X.dtype)) if before is None else (before.params, before.losses)
    progress = lambda done, _, loss: problem.progress(len(earlier) + done, problem.max_steps or MAX_STEPS, loss)
    rest = lbfgs(problem._replace(init=init, max_steps=steps, progress=progress))
    return rest._replace(losses=np.concatenate([earlier, rest.losses]), steps=len(earlier) + rest.steps)


def _standard_model(model: Network, params: Layers, inputs: Units, outputs: Units) -> Network:
    """The network whose loss in standard units is that of `model`, over the square of the outputs' scale."""
    sigma = float(outputs.scale[0])
    factors: list[Any] = [1.0] * len(params)  # each layer's weights are these times its standard weights
    factors[0] /= inputs.scale[:, None].astype(float)
    factors[-1] *= sigma
    penalties = model.penalties(params)
    return dataclasses.replace(
        model,
        l2=[penalty.l2 * (factor / sigma) ** 2 for penalty, factor in zip(penalties, factors)],
        l1=[penalty.l1 * factor / sigma**2 for penalty, factor in zip(penalties, factors)],
    )


def _convert(params: Layers, inputs: Units, outputs: Units) -> Layers:
    """The same function, between inputs and outputs in those units."""
    layers = list(params)
    weights, bias = layers[0]
    layers[0] = Affine(inputs.scale[:, None] * weights, bias + inputs.centre @ weights)
    weights, bias = layers[-1]
    layers[-1] = Affine(weights / outputs.scale, (bias - outputs.centre) / outputs.scale)
    return tuple(layers)
