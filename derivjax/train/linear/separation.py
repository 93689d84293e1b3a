"""Classes that unpenalised weights can separate, wholly or in part. The loss then falls as the weights grow."""

from derivjax.models.losses import Squared
from derivjax.train.linear import terms
from derivjax.train.linear.objective import Objective, Point, Step

_SMALL_LOSS = 1e-5  # the same for any number of rows, so that weighted and repeated rows stop at the same step
_ADVICE = (
    "so the loss has no minimum and the weights would grow without end. The fit stopped at large weights, whose size "
    "means nothing. Add a penalty, such as l2=1.0."
)
SEPARABLE = f"The classes are separable, {_ADVICE}"
_PARTLY = f"The classes are quasi-separable: some rows can be classified perfectly at no cost to the rest, {_ADVICE}"


def diagnose(objective: Objective, point: Point, step: Step) -> str | None:
    """What to tell the user, if `point` and the Newton step from it show separation."""
    if not _possible(objective):
        return None
    if point.loss < _SMALL_LOSS and not objective.mean(terms.weight_misclassified, point.theta * objective.unpenalised):
        return SEPARABLE
    if step.gain <= flat(objective) and runs_on(objective, point, step):
        return _PARTLY
    return None


def flat(objective: Objective) -> float:
    """The gain at which a step is examined for partial separation: far less than any one row could offer."""
    return min(max(1e-11, objective.rows.eps), 1e-2 / len(objective.rows.X)) if _possible(objective) else 0.0


def runs_on(objective: Objective, point: Point, step: Step) -> bool:
    """Whether the step is long for some row. Near a minimum steps shrink; down the tail of exp(-z) each adds 1 to z."""
    return objective.loss is not Squared and bool(objective.mean(terms.weight_moved, point.theta, step.direction))


def _possible(objective: Objective) -> bool:
    return objective.loss is not Squared and bool(objective.unpenalised[:, :-1].any())
