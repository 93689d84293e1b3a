"""Logic gates as sigmoid networks whose weights are set by hand.

Each unit's score is at least 10 away from 0 on inputs of 0 and 1, so its output is within 5e-5 of 0 or 1.

    >>> XOR([[0, 0], [0, 1], [1, 0], [1, 1]])
    array([0, 1, 1, 0])
"""

from typing import Any, NamedTuple

import jax
import numpy as np

from derivjax.models.network import Layers, Network, from_bias_first

__all__ = ["AND", "NOR", "NOT", "OR", "XNOR", "XOR", "Gate"]


class Gate(NamedTuple):
    """A network with its parameters. Calling it on rows of inputs, each 0 or 1, gives a 0 or 1 for each row."""

    model: Network
    params: Layers

    def __call__(self, X: Any) -> np.ndarray:
        return np.array(_predict(self.model, jax.tree.map(np.copy, self.params), np.array(X, float)), int)


_predict = jax.jit(Network.predict)


def _gate(*layers: list[tuple[int, ...]]) -> Gate:
    """A gate from its layers, each a list of units, and each unit its weights with the bias first."""
    return Gate(Network(hidden=[len(units) for units in layers[:-1]]), from_bias_first(layers))


_AND, _OR, _NOR = (-30, 20, 20), (-10, 20, 20), (10, -20, -20)

AND = _gate([_AND])
OR = _gate([_OR])
NOT = _gate([(10, -20)])
NOR = _gate([_NOR])
XNOR = _gate([_AND, _NOR], [_OR])  # both, or neither
XOR = _gate([_AND, _NOR], [_NOR])  # not both, and not neither
