"""What a property other than `MatchesReference` can find."""

from typing import Any, Literal, NamedTuple

import numpy as np

from derivjax.check.frontends.operation import Experiment, Source
from derivjax.check.problem.operation import OperationAtCall
from derivjax.check.raised import Raised


class DerivativeRaises(NamedTuple):
    """At a call that the function itself takes."""

    raised: Raised


class CrashesWhen(NamedTuple):
    """The backward pass runs at this call, but not when it is asked for in some other way."""

    at_call: OperationAtCall
    x: np.ndarray
    when: str
    kind: Literal["layout", "side_effect", "size", "precision"]
    raised: Raised


class FirstCallDiffers(NamedTuple):
    """The first backward pass at some sizes or options gives other gradients than the second."""

    change: float  # relative to the largest entry


class Change(NamedTuple):
    """An array of an experiment beside the same array when it is computed plainly."""

    name: str  # of the input whose gradient it is; empty for an output
    found: np.ndarray
    expected: np.ndarray
    entry: tuple[int, ...] | None  # one that differs; None if the shapes do


class Changed(NamedTuple):
    at_call: OperationAtCall
    x: np.ndarray
    experiment: Experiment
    change: Change


class Overwrites(NamedTuple):
    at_call: OperationAtCall
    x: np.ndarray
    which_pass: str
    name: str
    source: Source | None


class Imprecise(NamedTuple):
    """A gradient errs by more than its type explains. Both figures are relative to its norm."""

    at_call: OperationAtCall
    x: np.ndarray
    name: str
    dtype: Any
    is_right_in_float64: bool
    error: float | None = None  # None if it is lost at the example's own ties
    allowed: float = 0.0


Finding = DerivativeRaises | CrashesWhen | FirstCallDiffers | Changed | Overwrites | Imprecise
