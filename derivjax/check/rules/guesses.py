"""Values for a call of a JAX rule whose own were never known, as under `eval_shape` or in a very large `jit`."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np

from derivjax.check.jaxpr.primitives import is_inexact
from derivjax.check.problem import domains
from derivjax.check.problem.structures import ASCENDING, LOG_SIMPLEX, TRIANGULAR
from derivjax.recording.jax.operands import JaxCall

_STRUCTURES = (domains.simplex, LOG_SIMPLEX, ASCENDING, domains.sphere, domains.spd, domains.stiefel, *TRIANGULAR[-2:])
_SCALES = (-1, 10, 0.01)


def guessed(call: JaxCall, room: float) -> JaxCall:
    """Floats lie between 0 and 1, where most functions are defined, and integers are 0."""

    def zeros(aval: Any) -> Any:
        if isinstance(aval.dtype, np.dtype):
            return np.broadcast_to(np.zeros((), aval.dtype), aval.shape)
        return jnp.zeros(aval.shape, aval.dtype)  # a random key

    at_zero, rng = (
        call.with_operands([zeros(call.leaves[i]) for i in call.operands], (), room),
        np.random.default_rng(0),
    )
    return _with_floats(
        dataclasses.replace(at_zero, is_guessed=True), lambda array: rng.uniform(0.25, 0.75, array.shape)
    )


def has_only_floats(call: JaxCall) -> bool:
    return all(_is_float(call.leaves[i]) for i in call.operands)


def other_guesses(call: JaxCall) -> Iterator[JaxCall]:
    """At other scales, and on each structure that an operand's shape allows."""
    for scale in _SCALES:
        yield _with_floats(call, lambda array, scale=scale: scale * array)
    for structure in _STRUCTURES:
        moved = _with_floats(call, lambda array, structure=structure: _onto(structure, array))
        if not all(np.array_equal(moved.leaves[i], call.leaves[i]) for i in call.operands):
            yield moved


def _onto(structure: domains.Domain, array: np.ndarray) -> np.ndarray:
    entries = np.real(array).astype(float)
    try:
        moved = structure.fold(entries, np.random.default_rng(0))
    except (ValueError, IndexError, TypeError):  # it has too few axes, or is not square
        return array
    return array if moved.shape != array.shape or structure.fault(moved, 1e-9) else moved


def _is_float(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray) and is_inexact(leaf.dtype)


def _with_floats(call: JaxCall, change: Callable[[np.ndarray], np.ndarray]) -> JaxCall:
    leaves = list(call.leaves)
    for i in call.operands:
        if _is_float(leaves[i]):
            leaves[i] = np.array(change(leaves[i]), leaves[i].dtype)
    return dataclasses.replace(call, leaves=leaves)
