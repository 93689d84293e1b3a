"""The default solver for networks: L-BFGS in standard units, from several starts where they cost little."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from derivjax.models import Affine, Network
from derivjax.models.network import Layers
from derivjax.train.lbfgs import lbfgs
from derivjax.train.problem import Problem, Solution
from derivjax.train.start import starting_point

TOL = 1e-4
MOST_STARTS = 10
CHEAP = 100_000  # rows times parameters, summed over the starts


class Units(NamedTuple):
    """Standard units, in which the columns are (values - centre) / scale."""

    centre: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, values: Any, sample_weight: Any, floor: Any = 0.0) -> "Units":
        """Each column's mean and spread, with `floor` added to its variance. A constant column keeps its scale."""
        xp = values.__array_namespace__()
        share = xp.ones_like(values[:, 0]) if sample_weight is None else sample_weight
        share = share / share.sum()
        centre = share @ values
        centre += share @ (values - centre[None])
        deviation = xp.where(share[:, None] > 0, xp.abs(values - centre[None]), 0)
        reach = np.asarray(deviation.max(axis=0))
        constant = reach <= 2 * np.finfo(values.dtype).eps * np.abs(np.asarray(centre))
        reach = np.where(constant, 1, reach)
        spread = reach * np.sqrt(np.asarray(share @ (deviation / reach[None]) ** 2))
        scale = np.hypot(np.where(constant, 1, np.maximum(spread, reach / REACH)), np.sqrt(floor))
        return cls(np.asarray(centre), scale.astype(values.dtype))

    def convert(self, values: Any) -> Any:
        return (values - self.centre[None]) / self.scale[None]


REACH = 3
RESCALE = False


def train_network(problem: Problem) -> Solution:
    """Minimise the network's own loss. The change of units is exact, and only makes the way there shorter."""
    problem = problem._replace(tol=TOL if problem.tol is None else problem.tol)
    model, (_, params) = problem.model, starting_point(problem)
    l2 = model.penalties(params)[0].l2.max(axis=1) / problem.m
    inputs, outputs = Units.of(problem.X, problem.sample_weight), _output_units(problem)
    inputs = Units.of(problem.X, problem.sample_weight, l2 / outputs.scale[0] ** 2)
    y = problem.y if model.task != "regression" else outputs.convert(_as_matrix(problem.y))
    standard = problem._replace(model=_standard_model(model, params, inputs, outputs), X=inputs.convert(problem.X), y=y)
    if problem.init is not None:
        best = lbfgs(standard._replace(init=_convert(params, inputs, outputs)), rescale=RESCALE)
    else:
        best = _best_of_starts(standard, sum(leaf.size for leaf in jax.tree.leaves(params)))
    inverse = lambda units: Units(-units.centre / units.scale, 1 / units.scale)
    params = _convert(best.params, inverse(inputs), inverse(outputs))
    return best._replace(params=params, losses=best.losses * outputs.scale[0] ** 2, model=None)


def _best_of_starts(problem: Problem, size: int) -> Solution:
    """A very small network often ends in a local minimum: with two hidden units, XOR does about every other time."""
    starts = int(np.clip(CHEAP // (size * (len(problem.X) - problem.padding)), 1, MOST_STARTS))
    seeds = np.random.default_rng(problem.seed).integers(2**31, size=starts)
    best = lbfgs(problem._replace(seed=int(seeds[0])), rescale=RESCALE)
    for seed in seeds[1:]:
        if best.losses[-1] < 1e-3:
            break
        other = lbfgs(problem._replace(seed=int(seed)), rescale=RESCALE)
        if other.losses[-1] < 0.99 * best.losses[-1]:
            best = other
    return best


def _output_units(problem: Problem) -> Units:
    """Units for linear outputs, with one scale for all, so that the loss only changes by a factor."""
    if problem.model.task != "regression":
        return Units(np.zeros(1, problem.X.dtype), np.ones(1, problem.X.dtype))
    centre, scale = Units.of(_as_matrix(problem.y), problem.sample_weight)
    return Units(centre, scale.max(keepdims=True))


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


def _as_matrix(y: Any) -> Any:
    return y.reshape(len(y), -1)
