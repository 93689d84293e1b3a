"""Any derivjax model as a scikit-learn estimator, for pipelines, cross-validation and grid searches."""

import dataclasses
from typing import Any, Literal, Self, cast

import numpy as np

try:
    from joblib import wrap_non_picklable_objects
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
except ModuleNotFoundError as error:
    raise ModuleNotFoundError('derivjax.sklearn needs scikit-learn: pip install "derivjax[sklearn]"') from error
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from derivjax.models import GLM, Model, Network
from derivjax.models.linear import LinearModel
from derivjax.train import fit
from derivjax.train.frames import column_names, require_columns, require_one_row_order, with_aligned_penalties

__all__ = ["Classifier", "Regressor"]

_FLOATS = (np.float64, np.float32)  # the first is for data that is neither
_UNSEEN = -36.0  # the score of a class with no weight, against the mean of the others: log-odds as low as float64 tells


class _Estimator(BaseEstimator):
    def __init__(
        self,
        model: Any,
        *,
        solver: str | None = None,
        optimizer: Any = None,
        init: Any = None,
        batch_size: int | None = None,
        max_steps: int | None = None,
        tol: float | None = None,
        early_stopping: bool | None = None,
        gradient: Literal["analytic", "autodiff"] = "analytic",
        dtype: Any = None,
        seed: int = 0,
        check: bool | dict[str, Any] = True,
    ) -> None:
        self.model = model
        self.solver = solver
        self.optimizer = optimizer
        self.init = init
        self.batch_size = batch_size
        self.max_steps = max_steps
        self.tol = tol
        self.early_stopping = early_stopping
        self.gradient = gradient
        self.dtype = dtype
        self.seed = seed
        self.check = check

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The settings; if `deep`, also the model's, under names such as `model__l2` and `model__kernel__sigma`."""
        params = super().get_params(deep=False)
        return params | _settings(self.model, "model__") if deep else params

    def set_params(self, **params: Any) -> Self:
        """Change any of `get_params`. A model is immutable, so the estimator gets a changed copy of it."""
        nested = {name.removeprefix("model__"): params.pop(name) for name in list(params) if name.startswith("model__")}
        if nested:
            params["model"] = _replace(params.get("model", self.model), nested)
        return super().set_params(**params)

    def __getstate__(self) -> dict[str, Any]:
        """An optimiser is made of local functions, as a user's model may be, and those pickle only by value."""
        state = dict(cast(dict[str, Any], super().__getstate__()))
        for name in ("optimizer", *["model", "result_"] * isinstance(self.model, Model | GLM)):
            if state.get(name) is not None:
                state[name] = wrap_non_picklable_objects(state[name], keep_wrapper=False)
        return state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = isinstance(self.model, LinearModel)
        return tags

    @property
    def coef_(self) -> np.ndarray:
        """A linear model's weights as scikit-learn lays them out: (n,), or for a classifier (1, n) or (K, n)."""
        weights = self._linear_params().weights
        return np.atleast_2d(self._per_class(weights, 0).T) if isinstance(self, Classifier) else weights

    @property
    def intercept_(self) -> Any:
        """A linear model's bias: a number, or for a classifier one for each row of `coef_`."""
        bias = self._linear_params().bias
        return self._per_class(bias[None], _UNSEEN).ravel() if isinstance(self, Classifier) else bias[()]

    def _linear_params(self) -> Any:
        check_is_fitted(self, "result_")
        if not isinstance(self.result_.model, LinearModel):
            raise AttributeError("Only a linear model has coef_ and intercept_. See result_.params.")
        return self.result_.params

    def _validate(self, *data: Any, **options: Any) -> Any:
        sparse = "csr" if isinstance(self.model, LinearModel) else False
        return validate_data(self, *data, dtype=_FLOATS, accept_sparse=sparse, **options)

    def _fit(self, X: Any, y: Any, sample_weight: Any, columns: tuple[Any, ...] | None) -> None:
        settings = self.get_params(deep=False) | {"model": with_aligned_penalties(self.model, columns)}
        result = fit(X=X, y=y, sample_weight=sample_weight, progress=False, **settings)
        self.result_ = result._replace(columns=columns)

    def _apply(self, method: str, X: Any) -> np.ndarray:
        check_is_fitted(self, "result_")
        rows = self._validate(X, reset=False)
        require_columns(column_names(X), self.result_.columns)  # scikit-learn compares only names that are all text
        return getattr(self.result_, method)(rows)

    @property
    def _task(self) -> str | None:
        return (
            "binary"
            if isinstance(self.model, GLM) and isinstance(self, Classifier)
            else getattr(self.model, "task", None)
        )


class Regressor(RegressorMixin, _Estimator):
    """A regression model of `dj.models`, or a `dj.Model` with a `predict`, as a scikit-learn regressor.

    The other settings are those of `dj.fit`. After `fit`, `result_` is its `Result`.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to X (m, n) and y (m,). A network or a `dj.Model` also takes y (m, K)."""
        if self._task in ("binary", "multiclass"):
            raise ValueError(f"This {type(self.model).__name__} predicts classes. Wrap it in Classifier.")
        require_one_row_order({"X": X, "y": y, "sample_weight": sample_weight})
        rows, y = self._validate(X, y, y_numeric=True, multi_output=self._multi_output)
        self._fit(rows, y, sample_weight, column_names(X))
        return self

    def predict(self, X: Any) -> np.ndarray:
        """A prediction for each row of X."""
        return self._apply("predict", X)

    @property
    def _multi_output(self) -> bool:
        return isinstance(self.model, Network | Model)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = self._multi_output
        tags.target_tags.positive_only = (
            isinstance(self.model, LinearModel) and self.model.pointwise.target_range[0] == 0
        )
        return tags


class Classifier(ClassifierMixin, _Estimator):
    """A classifier of `dj.models`, or a `dj.Model` with a `predict`, as a scikit-learn classifier.

    A `dj.Model` is given y as classes 0..K-1. Its `predict` returns such classes (m,), or a score for each (m, K).
    A `GLM` is for two classes, and predicts the second where its score is positive. Its loss is given y as -1 and 1 if
    those are the labels, and otherwise as 0 and 1.
    The other settings are those of `dj.fit`. After `fit`, `result_` is its `Result`.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to X (m, n) and labels y (m,)."""
        if self._task == "regression":
            raise ValueError(f"This {type(self.model).__name__} predicts values. Wrap it in Regressor.")
        require_one_row_order({"X": X, "y": y, "sample_weight": sample_weight})
        rows, y = self._validate(X, y)
        check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
        if self._task == "binary" and len(classes) > 2:
            raise ValueError(
                f"Only binary classification is supported by {type(self.model).__name__}, but y has {len(classes)} "
                "classes. Use SoftmaxRegression, Network or SVM, or wrap this estimator in OneVsRestClassifier."
            )
        if isinstance(self.model, GLM) and len(classes) < 2:
            raise ValueError(f"y has only one class: {classes.tolist()[0]!r}. A classifier needs at least two.")
        as_given = not isinstance(self.model, Model | GLM) or (self._task == "binary" and classes.tolist() == [-1, 1])
        self._fit(rows, y if as_given else codes, sample_weight, column_names(X))
        self.classes_ = classes
        return self

    def predict(self, X: Any) -> np.ndarray:
        """One of `classes_` for each row of X."""
        if isinstance(self.model, GLM):
            positive = self.decision_function(X) > 0
            return self.classes_[positive.astype(int)]
        predicted = self._apply("predict", X)
        return self._labels(predicted) if isinstance(self.result_.model, Model) else predicted

    @available_if(lambda self: hasattr(self.model, "predict_proba"))
    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities (m, K), with a column for each of `classes_`."""
        seen = self._apply("predict_proba", X)
        probabilities = np.zeros((len(seen), len(self.classes_)), seen.dtype)
        probabilities[:, np.isin(self.classes_, self.result_.classes)] = seen  # pyright: ignore[reportArgumentType]
        return probabilities

    @available_if(lambda self: hasattr(self.model, "decision_function"))
    def decision_function(self, X: Any) -> np.ndarray:
        """Scores (m, K). With two classes there is one per row, positive for `classes_[1]`."""
        return self._per_class(self._apply("decision_function", X), _UNSEEN)

    def _per_class(self, scores: np.ndarray, unseen: float) -> np.ndarray:
        """`scores`, with a column too for each class whose rows all weighed 0, as they may in a bootstrap sample."""
        seen = self.result_.classes
        if seen is None or len(seen) == len(self.classes_):
            return scores
        scores = np.stack([-scores / 2, scores / 2], axis=1) if scores.ndim == 1 else scores
        full = np.repeat(scores.mean(axis=1, keepdims=True) + unseen, len(self.classes_), axis=1)
        full[:, np.isin(self.classes_, seen)] = scores
        return full

    def _labels(self, predicted: np.ndarray) -> np.ndarray:
        count = len(self.classes_)
        if predicted.shape[1:] == (count,):
            return self.classes_[predicted.argmax(axis=1)]
        if predicted.shape[1:] not in ((), (1,)) or not np.isin(predicted, range(count)).all():
            raise ValueError(
                f"A classifier's predict must return classes 0..{count - 1}, or scores with {count} columns, but it "
                f"returned shape {predicted.shape}, from {predicted.min():g} to {predicted.max():g}. "
                "Compare a single score with its threshold first, as in `z > 0`."
            )
        return self.classes_[predicted.ravel().astype(int)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self._task != "binary"  # pyright: ignore[reportOptionalMemberAccess]
        return tags


def _fields(value: Any) -> dict[str, Any]:
    """The settings of a model or a kernel. Anything else has none."""
    if not dataclasses.is_dataclass(value) or isinstance(value, type):
        return {}
    return {
        field.metadata.get("keyword", field.name): getattr(value, field.name) for field in dataclasses.fields(value)
    }


def _settings(value: Any, prefix: str) -> dict[str, Any]:
    settings = {}
    for name, setting in _fields(value).items():
        settings |= {prefix + name: setting} | _settings(setting, f"{prefix}{name}__")
    return settings


def _replace(value: Any, changes: dict[str, Any]) -> Any:
    """A copy of `value` with new settings. Given both `kernel` and `kernel__sigma`, it is the new kernel's sigma."""
    settings, nested = _fields(value), {}
    for path, change in changes.items():
        name, _, rest = path.partition("__")
        if name not in settings:
            raise ValueError(f"Invalid parameter {name!r} for {value!r}. Valid parameters are: {sorted(settings)}.")
        if rest:
            nested.setdefault(name, {})[rest] = change
        else:
            settings[name] = change
    return type(value)(**settings | {name: _replace(settings[name], inner) for name, inner in nested.items()})
