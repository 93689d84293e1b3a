"""Check every hand derivative of a model against its loss."""

import dataclasses
import functools
import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
import scipy.sparse
from jax.core import Tracer

from derivjax import seeds
from derivjax.check import Report, check_grad, check_hessian, check_hvp, interpreted
from derivjax.check.jaxpr.internals import compiled
from derivjax.check.report import conclude, merged
from derivjax.check.state.origins import home_of
from derivjax.models.base import DENSE_ONLY, AutodiffReference
from derivjax.models.cases import Case, case_on, random_case
from derivjax.models.glm import GLM, may_be_constant
from derivjax.models.linear import LinearModel

_LARGEST_HESSIAN = 200  # parameters. Past this only its product with a vector is checked
_FEW = 24  # the targets at which a `Loss` is checked, and the rows and columns taken from a sparse X

# What a user's loss might take as y, from the widest set to the narrowest
_TARGETS: dict[str, Callable[[np.random.Generator, int], np.ndarray]] = {
    "any real y": lambda rng, rows: rng.standard_normal(rows),
    "y in {1, 2, 3}": lambda rng, rows: rng.permutation(rows) % 3 + 1,
    "y in {0, 1}": lambda rng, rows: rng.permutation(rows) % 2,
    "y in {-1, 1}": lambda rng, rows: rng.permutation(rows) % 2 * 2.0 - 1,
}


def check_model(
    model: Any,
    X: Any = None,
    y: Any = None,
    params: Any = None,
    seed: int | None = None,
    *,
    raise_exception: bool = True,
) -> Report:
    """Check `model.grad` against `model.loss`, and `hessian`, `hvp` and `dual_grad` where the model has them.

    Of a `GLM` it checks the slope and the curvature of its `Loss`, which are all that it adds to the chain rule.
    What is not given is drawn at random: shapes, data, parameters and sample weights. The report is that of the first
    check that does not pass, or one pass for them all.

    Args:
        model: a built-in model, or a `Model` of your own.
        X: data to check on, as `fit` takes it.
        y: its targets. Give both or neither.
        params: an example of the parameters; other points are drawn around it. Needed if the model has no `init`.
        seed: 0 unless given, here or by pytest's `--derivjax-seed`.
        raise_exception: if False, a report that is not a pass is returned rather than raised.

    Raises:
        DerivativeError: unless the verdict is "pass".
    """
    __tracebackhide__ = True
    if isinstance(model, type) or not all(callable(getattr(model, name, None)) for name in ("loss", "grad")):
        raise ValueError(f"check_model takes a model, such as dj.models.LinearRegression(), not {model!r:.80}.")
    if (X is None) != (y is None):
        raise ValueError("Give both X and y, or neither.")
    if scipy.sparse.issparse(X):
        X, y, params, model = _dense_corner(model, X, y, params)
    if params is None and getattr(model, "init", None) is None:
        raise ValueError("This model has no init, so check_model needs an example of its parameters: pass params=.")
    seed = seeds.resolve(seed)
    rng = np.random.default_rng(seed)
    if isinstance(model, GLM) and y is None:
        report = _on_any_targets(lambda y: check_formulas(model, y, seed), _FEW, rng, "targets")
    elif isinstance(model, GLM):
        report = check_formulas(model, np.ravel(y), seed)
    elif isinstance(model, AutodiffReference):
        report = _combine(model, _builtin_checks(model, X, y, params, rng, seed))
    elif X is None:
        report = _check_without_data(model, params, rng, seed)
    else:
        report = _check_own(model, params, _as_arrays(X), _as_arrays(y), rng, seed)
    return conclude(report, raise_exception)


def _dense_corner(model: Any, X: Any, y: Any, params: Any) -> tuple[Any, ...]:
    """A linear model's problem on the first rows of a sparse X, and on the columns that they use most."""
    if not isinstance(model, LinearModel):
        raise ValueError(DENSE_ONLY)
    X = scipy.sparse.csr_array(X)[:_FEW]
    columns = np.argsort(-np.bincount(X.indices, minlength=X.shape[1]), kind="stable")[:_FEW]
    model = jax.tree.map(lambda leaf: leaf[columns] if np.ndim(leaf) else leaf, model)
    params = params and params._replace(weights=params.weights[columns])
    return X[:, columns].toarray(), _as_targets(model, np.asarray(y))[:_FEW], params, model


def _builtin_checks(model: Any, X: Any, y: Any, params: Any, rng: np.random.Generator, seed: int) -> Iterator[Report]:
    """The gradient with no options; then every derivative with all of them."""
    if X is None:
        cases = [random_case(model, rng, int(rng.integers(6, 12)), int(rng.integers(2, 6)), params) for _ in range(2)]
    else:
        cases = [case_on(model, rng, np.asarray(X), _as_targets(model, np.asarray(y)), params)] * 2
    yield next(_checks(cases[0], {}, seed))
    yield check_as_batch(cases[1], rng, seed)


def check_as_batch(case: Case, rng: np.random.Generator, seed: int, points: int | None = None) -> Report:
    """Every derivative of a built-in model, in its most general form: on weighted rows of a larger set."""
    weights = rng.uniform(0.2, 2, len(case.X))
    return _combine(case.model, _checks(case, {"sample_weight": weights, "m": 3 * weights.sum()}, seed, points))


def check_formulas(model: GLM, y: np.ndarray, seed: int, options: Mapping[str, Any] | None = None) -> Report:
    """The slope of a `Loss` against its value, and its curvature against its slope, across the range of y.

    `options` are those of `check_grad`.
    """
    options = {**(options or {}), "seed": seed, "raise_exception": False}
    rng, loss, formulas = np.random.default_rng(seed), model.pointwise, model.formulas
    y = np.quantile(np.asarray(y, float), np.linspace(0, 1, _FEW), method="nearest")
    with jax.enable_x64(True), np.errstate(all="ignore"):
        z = _likely_scores(loss, y, rng)
        for name, formula in (("value", loss.value), ("slope", loss.slope)):
            if not np.allclose(formula(z[::2], y[::2]), formula(z, y)[::2], rtol=1e-4, atol=0, equal_nan=True):
                raise ValueError(
                    f"A Loss's {name} must act on each entry alone, but a row's {name} depends on the other rows. "
                    "Take no mean, and do not divide by len(y): GLM does that."
                )
    named = {"value": formulas.value, "slope": formulas.slope, "curvature": may_be_constant(formulas.curvature)}

    def check(of: str, by: str) -> Report:
        total, derivative = (lambda z, y: named[of](z, y).sum()), (lambda z, y: named[by](z, y))
        for function, name in ((total, of), (derivative, by)):
            function.__name__ = name
        return check_grad(total, derivative, z, y, **options)

    return _combine(model, (check(of, by) for of, by in itertools.pairwise(named)))


def _likely_scores(loss: Any, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Scores such as a fit will meet: around its start and, for every other row, near y if the loss is lower there."""
    value = lambda z: np.nan_to_num(loss.value(z, y), nan=np.inf, posinf=np.inf, neginf=np.inf)
    z = min((start + 0 * y for start in loss.starts(y.mean()[None], y)), key=lambda z: value(z).sum())
    if not np.isfinite(value(z)).all():
        raise ValueError(
            f"The Loss's value is not finite for y = {y[np.isinf(value(z)).argmax()]:g} at any of the scores tried, "
            "such as 0, ±1 and the mean of y. Check that the loss is meant for these targets."
        )
    z = np.where((np.arange(len(y)) % 2 == 0) & (value(y) < value(z)), y, z)
    shaken = z + rng.normal(size=len(y)) * 10 ** rng.uniform(-2, 0, len(y))
    return np.where(np.isfinite(value(shaken)), shaken, z)


def _as_targets(model: Any, y: np.ndarray) -> np.ndarray:
    """Labels as `fit` takes them, turned into the classes 0..K-1 of the pure methods."""
    if model.task == "regression" or y.shape[1:] not in ((), (1,)):
        return y
    if y.dtype.kind in "iuf" and np.isin(y, np.arange(2 if model.task == "binary" else len(y))).all():
        return y
    return np.unique(y.ravel(), return_inverse=True)[1]


def _as_arrays(data: Any) -> Any:
    """One array, or for data in parts a pytree of them."""
    is_array = lambda node: isinstance(node, list) and not any(isinstance(item, dict) for item in node)
    return jax.tree.map(np.asarray, data, is_leaf=is_array)


def _check_own(model: Any, params: Any, X: Any, y: Any, rng: np.random.Generator, seed: int) -> Report:
    case = Case(model, model.init(X, y) if params is None else params, X, y)
    options: list[dict[str, Any]] = [{}]
    if all("sample_weight" in inspect.signature(function).parameters for function in (model.loss, model.grad)):
        options.append({"sample_weight": rng.uniform(0.2, 2, len(jax.tree.leaves(X)[0]))})
    return _combine(model, (report for kwargs in options for report in _checks(case, kwargs, seed)))


def _check_without_data(model: Any, params: Any, rng: np.random.Generator, seed: int) -> Report:
    lengths = [len(leaf) for leaf in jax.tree.leaves(params) if np.ndim(leaf)]
    X = rng.standard_normal((int(rng.integers(6, 12)), lengths[0] if lengths else int(rng.integers(2, 6))))
    check = lambda y: _check_own(model, params, X, y, rng, seed)
    return _on_any_targets(check, len(X), rng, f"data, with X of shape {X.shape}")


def _on_any_targets(check: Callable[[np.ndarray], Report], rows: int, rng: np.random.Generator, tried: str) -> Report:
    """Nothing says which targets a user's loss is meant for, so a gradient right for only some is inconclusive."""
    failure, errors = None, []
    for targets, draw in _TARGETS.items():
        try:
            report = check(draw(rng, rows))
        except (ValueError, TypeError, IndexError) as error:
            errors.append(error)
            continue
        if report and failure is None:
            return report
        if report and failure is not None:
            advice = f"It agrees for {targets}, though. Pass X and y like yours to settle it."
            return dataclasses.replace(failure, verdict="inconclusive", details=(advice,), mistake=None)
        failure = report if failure is None else failure
    if failure is None:
        errors[0].add_note(f"check_model tried random {tried}. Pass X and y like yours.")
        raise errors[0]
    return failure


def _checks(case: Case, kwargs: dict[str, Any], seed: int, points: int | None = None) -> Iterator[Report]:
    """A report for each hand derivative, the gradient first."""
    model, params, X, y = case
    options: dict[str, Any] = {"seed": seed, "points": points, "raise_exception": False}
    loss = _loss(model, "loss")
    yield check_grad(loss, _hand(model, "grad"), params, X, y, kwargs=kwargs, **options)
    if hasattr(model, "hvp"):
        yield check_hvp(loss, _hand(model, "hvp"), params, X, y, kwargs=kwargs, **options)
    if hasattr(model, "hessian") and sum(map(np.size, jax.tree.leaves(params))) <= _LARGEST_HESSIAN:
        yield check_hessian(loss, _hand(model, "hessian"), params, X, y, kwargs=kwargs, **options)
    if hasattr(model, "dual_grad"):
        alpha = np.random.default_rng(seed).random((len(X), *np.shape(params.bias)))
        yield check_grad(_loss(model, "dual_loss"), _hand(model, "dual_grad"), alpha, X, y, **options)


def _is_built_in(model: Any, method: Any) -> bool:
    """A subclass may have its own method, written in NumPy."""
    return isinstance(model, AutodiffReference) and home_of(method) == "derivjax"


def _loss(model: Any, name: str) -> Callable[..., Any]:
    """A built-in model's is compiled whole, which is quicker than compiling each of its operations."""
    method = getattr(model, name)
    if not _is_built_in(model, method):
        return method
    whole = compiled(method, quickly=True)

    @functools.wraps(method)
    def loss(*args: Any, **kwargs: Any) -> Any:
        is_traced = any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(args))
        try:
            return (method if is_traced else whole)(*args, **kwargs)
        except jax.errors.JAXTypeError:  # it may call a part that a subclass has written in NumPy
            return method(*args, **kwargs)

    return loss


def _hand(model: Any, name: str) -> Callable[..., Any]:
    """A hand derivative. A built-in model's is interpreted, since compiling it would take longer than the check."""
    method = getattr(model, name)
    if not _is_built_in(model, method):
        return method
    traced = interpreted(method)

    @functools.wraps(method)
    def hand(*args: Any, **kwargs: Any) -> Any:
        try:
            return jax.device_put(traced(*args, **kwargs))  # a check does not trace what returns NumPy values
        except jax.errors.JAXTypeError:  # as in `_loss`
            return method(*args, **kwargs)

    return hand


def _combine(model: Any, reports: Iterator[Report]) -> Report:
    passed = []
    for report in reports:
        if not report:
            return report
        passed.append(report)
    points = sum(report.points for report in passed)
    return merged(passed, f"the hand derivatives of {type(model).__name__} agree with its loss at {points} points")
