"""A fitted model."""

import os
from typing import Any, NamedTuple

import jax
import numpy as np

from derivjax.models import Model, Network
from derivjax.train import archive, frames, parts
from derivjax.train.inference import Summary, summarise
from derivjax.train.precision import usual_rules
from derivjax.train.predicting import predict
from derivjax.train.problem import Stop


class Result(NamedTuple):
    """What `fit` returns. It holds NumPy arrays, so it pickles exactly, and it predicts in the data's precision.

    Attributes:
        params: the fitted parameters.
        model: the model. A kernel machine now holds its centres.
        losses: the loss after each step. On minibatches, each is that of one batch.
        steps: how many steps were taken.
        converged: whether a minimum was reached, to the tolerance.
        n_features: the width of X.
        classes: a classifier's labels, sorted.
        columns: the names of the features, if X was a data frame.
        duality_gap: for an SVM, a bound on how far the loss is above its minimum.
        stop: why the fit stopped. A file of format 1 does not say.
        has_offset: whether the fit had an offset, which the methods then need too.
    """

    params: Any
    model: Any
    losses: np.ndarray
    steps: int
    converged: bool
    n_features: int
    classes: np.ndarray | None = None
    columns: tuple[Any, ...] | None = None
    duality_gap: float | None = None
    stop: Stop | None = None
    has_offset: bool = False

    def __repr__(self) -> str:
        loss = f"{self.losses[-1]:.6g}" if len(self.losses) else None
        stop = "" if self.stop in (None, "converged") else f", stop={self.stop!r}"
        return f"Result({self.model!r}, steps={self.steps}, converged={self.converged}{stop}, loss={loss})"

    def predict(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """A prediction for each row of X, in the form that y had: values, labels, or rows of 0 and 1."""
        if self._fitted_to_matrix:
            h = self._apply("forward", X, offset)
            chosen = h > 0.5 if self.model.output == "sigmoid" else np.arange(h.shape[1]) == h.argmax(axis=1)[:, None]
            return chosen.astype(int)
        predicted = self._apply("predict", X, offset)
        return predicted if self.classes is None else self.classes[predicted]

    def predict_proba(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """Probabilities (m, K), with a column for each of `classes`, or for each column of a matrix y."""
        return self._apply("forward" if self._fitted_to_matrix else "predict_proba", X, offset)

    def decision_function(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """A classifier's scores. With two classes there is one per row, positive for `classes[1]`."""
        return self._apply("decision_function", X, offset)

    def summary(
        self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None, robust: bool = False
    ) -> Summary:
        """The estimates with their standard errors, from the data of the fit. It prints as a table.

        The covariance is the inverse Hessian of the negative log-likelihood or, if `robust`, the sandwich estimate
        (HC0). It is for linear models, and for a `Model` whose loss is a sum or a mean over rows.

        Raises `ValueError` where there are no standard errors: under an L1 penalty, for a singular Hessian, for a fit
        that did not converge, and for other data than that of the fit.
        """
        self._require_like_fit(X, offset)
        return summarise(self, X, y, sample_weight, offset, robust)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write this result to one .npz file at `path`, for `load`. If that fails, a file already there stays whole."""
        archive.write(path, self._asdict())

    @property
    def _fitted_to_matrix(self) -> bool:
        return isinstance(self.model, Network) and self.model.task != "regression" and self.classes is None

    def _apply(self, name: str, X: Any, offset: Any) -> Any:
        if getattr(self.model, name, None) is None:
            hint = " Give it one: dj.Model(loss, grad, predict=...)." if name == "predict" else ""
            raise ValueError(f"This {type(self.model).__name__} has no {name}.{hint}")
        self._require_like_fit(X, offset)
        return predict(self, name, X, offset)

    def _require_like_fit(self, X: Any, offset: Any) -> None:
        if self.has_offset and offset is None:
            raise ValueError("The model was fitted with an offset, so it needs offset= here too. Pass zeros for none.")
        if offset is not None and not self.has_offset:
            raise ValueError("The model was fitted without an offset, so it cannot take one here.")
        found = None if self.columns is None else parts.column_names(X)
        if found is None or self.columns is None:
            return
        if len(found) == len(self.columns):
            frames.require_columns(found, self.columns)
        elif isinstance(self.model, Model):  # X may leave out parts. Any other wrong width has a message of its own
            frames.require_order_of_columns(found, self.columns)


def load(path: str | os.PathLike[str]) -> Result:
    """The result that `Result.save` wrote to `path`. Nothing in the file is run as code."""
    return archive.read(path, _whole_result)


def _whole_result(fields: dict[str, Any]) -> Result:
    """The result with these fields, if they agree with each other. Tracing the model once finds out."""
    result = Result(**fields)
    X = jax.ShapeDtypeStruct((1, result.n_features), np.float32)
    with jax.enable_x64(False), usual_rules():
        method = result.model.predict if result.classes is None else result.model.decision_function
        scores = jax.eval_shape(method, jax.tree.map(np.copy, result.params), X)
    if result.classes is not None and result.classes.shape != (scores.shape[1:] or (2,)):
        raise ValueError(f"its {len(result.classes)} labels do not match its parameters")
    return result
