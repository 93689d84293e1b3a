"""Whether a linear model's loss has a minimum, and whether a point where Newton's method stops is one."""

import dataclasses

import numpy as np

from derivjax.models.losses import SQUARED
from derivjax.train.devices import to_host
from derivjax.train.linear import terms
from derivjax.train.linear.cholesky import submatrix
from derivjax.train.linear.iterative import SMALL, conjugate_gradients, diagonal_inverse
from derivjax.train.linear.objective import Objective, Point, Step, as_theta
from derivjax.train.stopping import UNBOUNDED, is_unbounded

_SMALL_LOSS = 1e-5  # the same for any number of rows, so that weighted and repeated rows stop at the same step
_UNEVEN = 1e-10  # of the heaviest row's weight. Newton's tolerance cannot see what only lighter rows decide
_ADVICE = (
    "so the loss has no minimum and the weights would grow without end. The fit stopped at large weights, whose size "
    "means nothing. Add a penalty, such as l2=1.0."
)
SWAMPED = (
    "A few rows have sample weights so large that the others are lost in rounding, yet only those others decide some "
    "of the model's weights. Bring the sample weights closer together."
)
_SADDLE = (
    "The loss is not convex, and the fit stopped where its gradient is 0 but it curves downwards: at a saddle or a "
    "maximum. Start elsewhere, with init=."
)
_PLATEAU = (
    "The loss is not convex, and the fit stopped with most rows on a plateau of it, far from their targets. Start "
    "nearer, with init= the parameters of a LinearRegression or of a convex loss."
)


def may_have_none(objective: Objective) -> bool:
    """Whether some parameter is free to run off. With two classes or more in y, a classifier's bias is not."""
    if objective.loss.quadratic:
        return False
    return not objective.loss.from_zero or objective.has_unpenalised_weight


def flat(objective: Objective, point: Point) -> float:
    """The gain at which a step that still runs on shows that there is no minimum: far less than one row offers."""
    if not may_have_none(objective):
        return 0.0
    unit = 1 if objective.loss.from_zero else min(objective.misfit(point), 1)
    return unit * min(max(1e-11, objective.rows.eps), 1e-2 / len(objective.rows.y))


def runs_on(objective: Objective, point: Point, step: Step, doubtful: bool) -> bool:
    """Whether the step is long for some row. That costs a pass, so it is asked only if it may be, or is `doubtful`."""
    if objective.loss.quadratic or not (doubtful or may_have_none(objective)):
        return False
    direction = objective.split(step.direction)
    return bool(objective.mean(terms.weight_running, point.theta, direction, objective.least_damping))


def why_none(objective: Objective, point: Point, running_off: bool) -> str | None:
    """What to tell the user, if the point or the step from it shows that the loss has no minimum."""
    if not may_have_none(objective):
        return None
    if is_unbounded(point.loss, point.theta):
        return UNBOUNDED
    fitted = objective.loss.from_zero and point.loss < _SMALL_LOSS
    if fitted and not objective.mean(terms.weight_misclassified, point.theta * objective.unpenalised):
        return f"The classes are separable, {_ADVICE}"
    return f"{objective.loss.runaway}, {_ADVICE}" if running_off else None


def fault(objective: Objective, theta: np.ndarray, rng: np.random.Generator) -> str | None:
    """Why a point with a small Newton step may still not be a minimum."""
    if not objective.loss.convex and objective.mean(terms.weight_stranded, theta) > 0.5:
        return _PLATEAU
    if not objective.loss.convex and _is_saddle(objective, theta, rng):
        return _SADDLE
    return SWAMPED if _is_swamped(objective) else None


def _is_saddle(objective: Objective, theta: np.ndarray, rng: np.random.Generator) -> bool:
    """Conjugate gradients cannot solve for a random vector without meeting any negative curvature that there is."""
    if not objective.mean(terms.weight_concave, theta):
        return False
    free = objective.free & ((theta != 0) | (objective.penalty.l1 == 0))
    outline = objective.mean(terms.mean_diagonal, theta, objective.least_damping)
    inverse, diagonal = diagonal_inverse(objective, *outline)

    def times(v: np.ndarray) -> np.ndarray:
        change = objective.mean(terms.hessian_times, theta, objective.split(v))
        return free * (as_theta(change) + objective.penalty.curvature(v))

    right = free * rng.normal(size=theta.shape) * np.sqrt(diagonal)
    if not diagonal[0, -1] > np.finfo(float).tiny:  # no row curves upwards
        inverse, right = lambda g: g, free * rng.normal(size=theta.shape)
    return conjugate_gradients(times, lambda g: free * inverse(g), right, 1e-10, 100).concave


def _is_swamped(objective: Objective) -> bool:
    """Whether the rows span more directions than they seem to once they are weighted."""
    rows, n = objective.rows, objective.shape[1]
    if rows.weight is None:
        return False
    weight = to_host(rows.weight)
    light = weight < _UNEVEN * weight.max()
    if not weight[light].any():
        return False
    if n > SMALL:  # too many to compare ranks, so count the rows that are seen
        return bool(np.count_nonzero(~light) < n and not objective.penalty.l2.any())
    free, theta = objective.free[-1], np.zeros((1, n))
    penalty = objective.penalty._replace(l2=objective.penalty.l2[-1:])

    def rank(weight: np.ndarray, l2: np.ndarray, floor: float) -> int:
        plain = dataclasses.replace(
            objective, rows=rows._replace(weight=weight), loss=SQUARED, penalty=penalty._replace(l2=l2)
        )
        H = submatrix(plain.hessian(theta, 0), free)
        scale = np.sqrt(np.maximum(H.diagonal(), np.finfo(float).tiny))
        return int(np.count_nonzero(np.linalg.eigvalsh(H / scale[:, None] / scale[None]) > floor))

    return rank(rows.weight, penalty.l2, _UNEVEN) < rank((rows.weight > 0).astype(rows.weight.dtype), theta, 1e-5)
