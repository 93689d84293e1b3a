"""An accelerator may multiply float32 matrices in TF32, which has the digits of float16. Whether it does depends on the
kernel, on the user's settings and even on the sizes, so it is measured at each call."""

from collections.abc import Callable, Sequence

import numpy as np

from derivjax.check.jaxpr.primitives import eps_of
from derivjax.check.problem.arguments import Arguments

FLOAT32_EPS, TF32_EPS = eps_of(np.float32), eps_of(np.float16)
# Relative. The steps cross a few of TF32's roundings, and leave a smooth function a third difference of about 1e-8.
_STEPS = 2.3 * TF32_EPS * np.arange(4)
_THIRD_DIFFERENCE = np.array([1, -3, 3, -1]) / np.sqrt(20)  # scaled so that noise keeps its standard deviation
_DEVIATIONS = 4  # of its noise, in a type's epsilon
_FLOAT32_NOISE = 8 * FLOAT32_EPS  # what a few dozen operations in full float32 may leave


def may_be_in_tf32(arguments: Arguments) -> bool:
    return arguments.varied_eps <= FLOAT32_EPS <= arguments.eps and arguments.framework.is_on_accelerator


def _is_rounded_itself(entries: np.ndarray) -> bool:
    """TF32 rounds a product's operands, and sums in float32. Results with so few digits come from a cast."""
    mantissas = np.frexp(entries)[0]
    return bool((mantissas % (TF32_EPS / 2) == 0).all())


def measured_eps(at_step: Callable[[float], np.ndarray], blocks: Sequence[slice | np.ndarray]) -> float:
    """The epsilon, from float32's to TF32's, that the noisiest block of a function's flat values shows.

    Medians leave out the few entries that cross a kink.
    """
    values = np.array([at_step(step).ravel() for step in _STEPS])
    noise = 0.0
    for block in blocks:
        entries = values[:, block]
        entries = entries[:, (np.isfinite(entries) & (entries != 0)).all(0)]
        if entries.size and not _is_rounded_itself(entries):
            noise = max(noise, np.median(abs(_THIRD_DIFFERENCE @ entries)) / np.median(abs(entries)))
    eps = _DEVIATIONS * float(noise)
    return FLOAT32_EPS if eps < _FLOAT32_NOISE else min(eps, TF32_EPS)
