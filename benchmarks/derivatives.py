"""Hand derivatives against autodiff, for every row of the table of models. The data is float32, on the device.

Each section's docstring is its caption in the results.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax

import derivjax as dj
from benchmarks.rows import OURS, Row, size_of, some_of
from derivjax.models import SVM, Network
from derivjax.models.cases import case_on
from derivjax.models.catalog import MODELS
from derivjax.models.linear import LinearModel
from derivjax.models.machines import KernelMachine
from derivjax.timing import Prepared, compiled, race, relative_difference, timed

TOLERANCE = 1e-3  # float32 rounding stays well below it, and a wrong derivative well above
SHAPES = {LinearModel: (500_000, 64), Network: (20_000, 64), KernelMachine: (4_096, 16)}
UNITS = 128  # in each hidden layer
CLASSES = 4
STEPS = 20
OPTIMISER = optax.chain(optax.clip_by_global_norm(1.0), optax.sgd(0.01))  # one step size suits every loss


def case(name, scale, shape=None):
    """That row of the table of models, with its random parameters and data, at a share `scale` of the rows."""
    rng = np.random.default_rng(0)
    rows, features = shape or next(
        shape for family, shape in SHAPES.items() if isinstance(MODELS[name](rng, 1), family)
    )
    model, rows = MODELS[name](rng, features), max(int(rows * scale), 100)
    if isinstance(model, Network):
        model = dataclasses.replace(model, hidden=[UNITS] * len(model.hidden))
    X = rng.standard_normal((rows, features), np.float32)
    classes = 2 if model.task == "binary" or isinstance(model, SVM) else CLASSES
    regression = model.task == "regression"
    y = model.pointwise.draw_targets(rng, rows).astype(np.float32) if regression else rng.integers(classes, size=rows)
    model, params, X, y = case_on(model, rng, X, y)
    return model, *jax.device_put((params, X, y))


def duel(label, hand, reference, args, scale, others=()):
    """The rows of a hand derivative, its reference, and any named `others` that are ready to be timed."""
    named = {OURS: compiled(hand, *args), "autodiff": compiled(reference, *args), **dict(others)}
    ours, theirs, *_ = [jax.block_until_ready(entrant.call()) for entrant in named.values()]
    error = relative_difference(ours, theirs)
    first, *rest = [
        Row(label, name, *timing) for name, timing in zip(named, race(list(named.values()), seconds=0.7 * scale))
    ]
    return [first._replace(error=error, accurate=error <= TOLERANCE), *rest]


def by_hand(model, *args):
    return model.grad(*args)


def by_autodiff(model, *args):
    return model.autodiff_grad(*args)


def gradient(scale):
    """The hand gradient against `jit(jax.grad)`. The error is their relative difference."""
    for name in MODELS:
        model, params, X, y = args = case(name, scale)
        yield from duel(f"{name}, {size_of(X)}", by_hand, by_autodiff, args, scale)
        if isinstance(model, SVM):
            args, reference = (model, abs(params.weights), X, y), jax.grad(SVM.dual_loss, argnums=1)
            yield from duel(f"{name} dual, {size_of(X)}", SVM.dual_grad, reference, args, scale)
    args = case("LogisticRegression", 1, shape=(100, 10))
    yield from duel("LogisticRegression, 100 x 10", by_hand, by_autodiff, args, scale)


def read(scale):
    """The logistic gradient against one read of X, the least that any gradient must do: the faster of X w and Σ X."""
    for width in (32, 256):
        _, params, X, _ = args = case("LogisticRegression", scale, shape=(2**26 // width, width))
        reads = {"X w": compiled(jnp.dot, X, params.weights), "Σ X": compiled(jnp.sum, X)}
        ours, autodiff, *reads = duel(f"LogisticRegression, {size_of(X)}", by_hand, by_autodiff, args, scale, reads)
        fastest = min(reads, key=lambda row: row.warm)
        yield from (
            ours,
            autodiff,
            fastest._replace(contender="one read", settings=f"{X.nbytes / fastest.warm / 1e9:.0f} GB/s"),
        )


def hessian(scale):
    """Hand Hessians against `jit(jax.hessian)`, and Hessian-vector products against `jax.jvp` of `jax.grad`.

    A model with no `hvp` of its own takes `jax.jvp` of its hand gradient.
    """
    for name in some_of(MODELS, scale):
        model, params, X, y = case(name, scale)
        args = model, params, jax.tree.map(jnp.sin, params), X, y
        hand = type(model).hvp if hasattr(model, "hvp") else along(by_hand)
        yield from duel(f"{name}, {size_of(X)}, product", hand, along(by_autodiff), args, scale)
        if hasattr(model, "hessian"):
            args, reference = case(name, scale / 10), jax.hessian(type(model).loss, argnums=1)
            yield from duel(f"{name}, {size_of(args[2])}, matrix", type(model).hessian, reference, args, scale)


def along(grad):
    """The change in `grad` along a direction v."""
    return lambda model, params, v, X, y: jax.jvp(lambda p: grad(model, p, X, y), (params,), (v,))[1]


def loop(scale):
    """20 full-batch steps of `fit`, with `gradient="analytic"` against `"autodiff"`. Each step also records the loss.

    The error is the relative difference of the distances that the parameters moved.
    """
    for name in some_of(MODELS, scale):
        model, start, X, y = case(name, scale / 2)
        train = functools.partial(dj.fit, model, X, y, optimizer=OPTIMISER, init=start, max_steps=STEPS, tol=0)
        calls = [functools.partial(train, gradient=kind, progress=False) for kind in ("analytic", "autodiff")]
        firsts, results = zip(*map(timed, calls))
        error = relative_difference(*(jax.tree.map(np.subtract, result.params, start) for result in results))
        ours, theirs = race([Prepared(call, first, None) for call, first in zip(calls, firsts)], 0.7 * scale, rounds=3)
        yield Row(f"{name}, {size_of(X)}", OURS, *ours, error, error <= 10 * TOLERANCE)
        yield Row(f"{name}, {size_of(X)}", "autodiff", *theirs)
