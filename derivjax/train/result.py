"""A fitted model."""

from typing import Any, NamedTuple

import jax
import numpy as np

from derivjax.train.data import as_matrix, cast, float_dtype
from derivjax.train.precision import precision_of


class Result(NamedTuple):
    """What `fit` returns. It holds NumPy arrays only, so it pickles exactly."""

    params: Any
    model: Any
    losses: np.ndarray
    steps: int
    converged: bool
    n_features: int
    classes: np.ndarray | None = None
    duality_gap: float | None = None

    def predict(self, X: Any) -> np.ndarray:
        """A value for each row of X; from a classifier, one of the labels it was fitted with."""
        predicted = self._apply("predict", X)
        return predicted if self.classes is None else self.classes[predicted.astype(np.intp)]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities of shape (m, K), with columns in the order of `classes`."""
        return self._apply("predict_proba", X)

    def decision_function(self, X: Any) -> np.ndarray:
        """A classifier's scores. With two classes there is one per row, positive for `classes[1]`."""
        return self._apply("decision_function", X)

    def _apply(self, method: str, X: Any) -> np.ndarray:
        X = as_matrix(X)
        if X.shape[1] != self.n_features:
            raise ValueError(f"X has {X.shape[1]} features, but the model was fitted with {self.n_features}.")
        dtype = float_dtype(X, *jax.tree.leaves(self.params))
        with precision_of(dtype):
            params = jax.tree.map(lambda leaf: cast(leaf, dtype, "params"), self.params)
            return np.array(getattr(self.model, method)(params, cast(X, dtype, "X")))
