"""The domains that a recorded call is evidence for: its close neighbourhood, within any structure that it has."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from derivjax.check.explain.domains import manifolds_of_the_example
from derivjax.check.problem import domains
from derivjax.check.problem.arguments import Arguments
from derivjax.check.problem.domain import Domain
from derivjax.check.problem.space import map_domains
from derivjax.check.problem.structures import (
    ASCENDING,
    COLUMN_SIMPLEX,
    HERMITIAN,
    LOG_SIMPLEX,
    RIGID_MOTIONS,
    SKEW,
    TRIANGULAR,
)

_ROUNDING = 1e-6  # relative; an array that is further off a structure, as a resized one is, is moved onto it
_WORDS = {
    domains.symmetric: "symmetric",
    HERMITIAN: "Hermitian",
    SKEW: "skew-symmetric",
    **dict.fromkeys(TRIANGULAR, "triangular"),
    domains.stiefel: "orthonormal",
    **dict.fromkeys(RIGID_MOTIONS, "a rigid motion"),
    domains.sphere: "of unit length",
    domains.simplex: "a probability distribution",
    COLUMN_SIMPLEX: "a probability distribution",
    LOG_SIMPLEX: "the logarithm of a distribution",
    ASCENDING: "sorted",
}


class Structure(NamedTuple):
    domain: Any  # a pytree with a domain for each array that has a structure; or None
    words: str  # such as "A is symmetric"


def structures_of(arguments: Arguments) -> Iterator[Structure]:
    """First none; then each kind that some arrays have; then all together."""
    yield Structure(None, "")
    layout = arguments.layout
    names = {position: leaf.name for position, leaf in zip(layout.chosen, layout.leaves)}
    for domain in manifolds_of_the_example(arguments, None, list(_WORDS)):
        describe = lambda given, position: given and f"{names[position]} is {_WORDS[given]}"
        yield Structure(domain, " and ".join(jax.tree.leaves(map_domains(describe, domain, layout))))


def neighbourhood(structure: Structure, arguments: Arguments, radius: float) -> Any:
    return map_domains(lambda given, _: _Close(given, radius), structure.domain, arguments.layout)


class _Close(Domain):
    """Each entry within a fraction of its own size from the example's. It follows a call to other sizes."""

    def __init__(self, structure: Domain | None, radius: float) -> None:
        self._structure, self._radius, self.name = structure, radius, "the neighbourhood of a call"

    @property
    def imaginary_part(self) -> Domain:
        return _Close(self._structure and self._structure.imaginary_part, self._radius)

    def around(self, example: np.ndarray) -> Domain:
        structure, centre = self._structure and self._structure.around(example), example
        if structure and structure.fault(example, _ROUNDING):
            centre = structure.fold(example, np.random.default_rng(0))
        typical = np.median(abs(centre[centre != 0])) if centre.any() else 1.0
        if structure and structure.couples:  # along which all entries move together
            sizes = np.maximum(abs(centre), typical)
        else:
            sizes = np.where(centre == 0, typical, abs(centre))
        reach = self._radius * sizes
        box = domains.between(np.minimum(centre, example) - reach, np.maximum(centre, example) + reach, self.name)
        return (structure & box).around(centre) if structure else box
