"""From a result and its data to a table, or to the reason why there is none."""

from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from derivjax.models import Model
from derivjax.models.linear import LinearModel
from derivjax.train import parts, user_model
from derivjax.train.inference.covariance import Covariance
from derivjax.train.inference.linear import linear_covariance
from derivjax.train.inference.own import own_covariance
from derivjax.train.inference.table import Summary
from derivjax.train.inference.whitening import NoCurvature
from derivjax.train.inputs import read_inputs
from derivjax.train.precision import any_precision, precision_of, usual_rules
from derivjax.train.predicting import require_features
from derivjax.train.problem import Problem

if TYPE_CHECKING:
    from derivjax.train.result import Result

_BIAS_HINT = " The model has a bias of its own, so a constant column, or a full set of dummies, needs intercept=False."
_FURTHEST = 0.1  # standard errors by which an estimate may miss the minimum
_ROWS_PER_PARAMETER = 10  # with fewer, robust errors are too unreliable to speak against the plain ones
_MISFIT = 1.5  # a factor between the two kinds of standard error, beyond which the loss is not the data's likelihood


def summarise(result: "Result", X: Any, y: Any, sample_weight: Any, offset: Any, robust: bool) -> Summary:
    model = result.model
    if not isinstance(model, LinearModel | Model):
        raise ValueError(
            f"A summary is for a linear model or a dj.Model. The data does not decide each weight of a "
            f"{type(model).__name__}, so they have no standard errors."
        )
    if not result.converged:
        cause = f' (stop="{result.stop}")' if result.stop else ""
        raise ValueError(f"The fit did not converge{cause}, and standard errors hold only at a minimum.")
    names = _names(result)
    try:
        with usual_rules(), np.errstate(all="ignore"):
            found = _covariance(result, X, y, sample_weight, offset, robust)
    except NoCurvature as error:
        hint = _BIAS_HINT if isinstance(model, LinearModel) and model.intercept else ""
        raise ValueError(error.explain(names) + hint) from None
    _require_minimum(found, names)
    if robust:
        covariance = found.directions @ found.products @ found.directions.T
    else:
        covariance = found.dispersion * found.directions @ found.directions.T
    degrees = None if robust else found.degrees_of_freedom
    notes = (*_method(found, robust), *found.notes)
    if sample_weight is not None:
        notes += (f"The sample weights are read as frequencies, of {found.rows:g} rows in all.",)
    return Summary(tuple(names), found.estimates, (covariance + covariance.T) / 2, degrees, notes)


def _covariance(result: "Result", X: Any, y: Any, sample_weight: Any, offset: Any, robust: bool) -> Covariance:
    model, dtype = result.model, jax.tree.leaves(result.params)[0].dtype
    with any_precision():
        inputs = read_inputs(model, X, y, sample_weight, offset, dtype)
    require_features(parts.count_features(inputs.X), result.n_features)
    if not np.array_equal(inputs.classes, result.classes):  # pyright: ignore[reportArgumentType]
        raise ValueError("y has other classes than those of the fit. Pass the data that the model was fitted to.")
    if isinstance(model, Model) and y is None:
        model = user_model.taking_y(model)
    problem = Problem(model, inputs.X, inputs.y, inputs.sample_weight, inputs.total_weight, result.params)
    if isinstance(model, LinearModel):
        with precision_of(np.dtype(float)):
            return linear_covariance(problem, robust)
    with precision_of(dtype):
        problem = problem._replace(y=user_model.unbroadcast(problem))
    with user_model.training_scope(problem):
        return own_covariance(user_model.with_new_traces(problem), robust)


def _require_minimum(found: Covariance, names: list[str]) -> None:
    """Raise if one Newton step would move an estimate by much of its standard error."""
    if np.linalg.norm(found.gradient) <= found.rounding:
        return
    errors = np.sqrt(found.dispersion) * np.linalg.norm(found.directions, axis=1)
    distances = abs(found.directions @ found.gradient) / np.where(errors > 0, errors, np.inf)
    if not distances.max() <= _FURTHEST:
        raise ValueError(
            f"The parameters are not at the minimum of the loss on this data: {names[distances.argmax()]!r} is "
            f"{distances.max():.2g} standard errors from it. Pass the X, y, sample_weight and offset of the fit. If "
            "these are they, fit again with the default solver and tolerance, in float64."
        )


def _method(found: Covariance, robust: bool) -> list[str]:
    """How the standard errors were made, and whether the data speaks against that."""
    if robust:
        return ["Standard errors are robust: the sandwich estimate, HC0."]
    if found.degrees_of_freedom is not None:
        noise = np.sqrt(found.dispersion)
        return [
            f"The noise has a standard deviation of {noise:.4g}, on {found.degrees_of_freedom:g} degrees of freedom."
        ]
    notes = ["Standard errors are from the inverse Hessian, with the loss read as a negative log-likelihood."]
    if found.products is not None and found.rows >= _ROWS_PER_PARAMETER * len(found.products):
        ratio = np.sqrt(found.products.diagonal().mean())
        if not 1 / _MISFIT < ratio < _MISFIT:
            notes.append(
                f"The data speaks against that: robust standard errors are about {ratio:.2g} times these. Counts may "
                "be overdispersed, or the loss may leave out a factor, such as the variance of the noise. Pass "
                "robust=True."
            )
    return notes


def _names(result: "Result") -> list[str]:
    """A name for each entry of the flattened parameters."""
    if isinstance(result.model, Model):
        return [name for path, leaf in jax.tree.leaves_with_path(result.params) for name in _entries(path, leaf)]
    numbered = tuple(range(result.n_features))
    features = [f"x{j}" for j in numbered] if result.columns in (None, numbered) else map(str, result.columns or ())
    if result.classes is None or not result.model.pointwise.joint:
        return [*features, "bias"]
    return [f"{feature}[{label}]" for feature in [*features, "bias"] for label in result.classes.tolist()]


def _entries(path: Any, leaf: np.ndarray) -> list[str]:
    name = jax.tree_util.keystr(path, simple=True, separator=".") or "params"
    return [f"{name}{list(index)}" if index else name for index in np.ndindex(leaf.shape)]
