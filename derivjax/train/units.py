"""Standard units for a network's inputs and outputs, and the network and parameters that go with them."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from derivjax.models import Affine, Network
from derivjax.models.network import Layers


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

    @classmethod
    def unchanged(cls, dtype: np.dtype) -> "Units":
        return cls(np.zeros(1, dtype), np.ones(1, dtype))

    def convert(self, values: Any) -> Any:
        return (values - self.centre[None]) / self.scale[None]

    def inverse(self) -> "Units":
        return Units(-self.centre / self.scale, 1 / self.scale)


def standard_model(model: Network, params: Layers, inputs: Units, outputs: Units) -> Network:
    """The network whose loss in standard units is that of `model`, over the square of the outputs' scale.

    If the outputs have scales of their own, that holds for the last layer alone, one output at a time.
    """
    scale = outputs.scale[None].astype(float)
    sigmas = [scale.max()] * (len(params) - 1) + [scale]
    factors: list[Any] = [1.0] * len(params)  # each layer's weights are these times its standard weights
    factors[0] = 1 / inputs.scale[:, None].astype(float)
    factors[-1] = factors[-1] * scale
    penalties = model.penalties(params)
    return dataclasses.replace(
        model,
        l2=[penalty.l2 * (factor / sigma) ** 2 for penalty, factor, sigma in zip(penalties, factors, sigmas)],
        l1=[penalty.l1 * factor / sigma**2 for penalty, factor, sigma in zip(penalties, factors, sigmas)],
    )


def convert(params: Layers, inputs: Units, outputs: Units) -> Layers:
    """The same function, between inputs and outputs in those units."""
    layers = list(params)
    weights, bias = layers[0]
    layers[0] = Affine(inputs.scale[:, None] * weights, bias + inputs.centre @ weights)
    weights, bias = layers[-1]
    layers[-1] = Affine(weights / outputs.scale, (bias - outputs.centre) / outputs.scale)
    return tuple(layers)
