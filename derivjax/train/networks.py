"""The default solver for networks: L-BFGS in standard units, with a warm-up, from several starts if that is cheap."""

import dataclasses
import functools

import jax
import numpy as np

from derivjax.fused.gram import bucket
from derivjax.models import Network
from derivjax.train.devices import to_host
from derivjax.train.lbfgs import MAX_STEPS, lbfgs
from derivjax.train.overfitting import HeldOut
from derivjax.train.predicting import call_method
from derivjax.train.problem import Problem, Solution, Solver
from derivjax.train.start import starting_point
from derivjax.train.units import Units, convert, standard_model

TOL = 1e-4
WARM_UP_STEPS, WARM_UP_PENALTY = 150, 2e-4
WARM_STAGES, FREE_STAGES = (4, 4, 4, 6, 12, 24, 96), (100, 250, 500)  # the steps between looks at held-out rows
FEW_ROWS = 1024
MOST_STARTS = 10
LARGE = 4  # the spread of the first layer's scores in a start from large weights
CHEAP = 100_000  # rows times parameters, summed over the starts
UNLIKE = 3  # targets whose spreads differ by more than this factor are first learnt in units of their own
HARM = 0.01  # a rise in a target's squared error, as a share of its variance

_lbfgs = functools.partial(lbfgs, standardised=True)


def train_network(problem: Problem) -> Solution:
    """Minimise the network's own loss. The change of units is exact, and only makes the way there shorter."""
    if isinstance(problem.X, np.ndarray) and len(problem.X) <= FEW_ROWS:
        problem = _with_distinct_rows(problem)
    stops_early = _stops_early(problem)
    spares = problem.tol is None if problem.early_stopping is None else problem.early_stopping
    tol, max_steps = TOL if problem.tol is None else problem.tol, problem.max_steps or MAX_STEPS
    problem = problem._replace(tol=tol, max_steps=max_steps)
    solve = functools.partial(_from_start, stops_early=stops_early)
    if problem.model.task != "regression":
        return _in_units(solve, problem, Units.unchanged(problem.X.dtype))
    problem = problem._replace(y=problem.y.reshape(len(problem.y), -1))
    own = Units.of(problem.y, problem.sample_weight)
    common = Units(own.centre, own.scale.max(keepdims=True))  # so that the loss only changes by a factor
    if own.scale.max() <= UNLIKE * own.scale.min():
        return _in_units(solve, problem, common)
    return _with_unlike_targets(solve, problem, own, common, spares)


def _stops_early(problem: Problem) -> bool:
    """By default, if no penalty keeps the network from fitting noise, and no start or tolerance asks for a minimum."""
    model = problem.model
    if problem.early_stopping is not None:
        return problem.early_stopping
    penalised = any(np.any(strength) for strength in jax.tree.leaves((model.l2, model.l1)))
    return bool(model.hidden) and not penalised and problem.tol is None and problem.init is None


def _with_unlike_targets(solve: Solver, problem: Problem, own: Units, common: Units, spares: bool) -> Solution:
    """The loss hardly sees a target in small units. So learn all the targets as equals, and then minimise the loss.

    Its minimum may give up a small target to fit a large one's noise. If the fit `spares` them, it stops before that.
    """
    model, most = problem.model, problem.max_steps or MAX_STEPS

    def errors(solution: Solution) -> np.ndarray:
        h, y = to_host(call_method(model, "forward", solution.params, problem.X)), to_host(problem.y)
        weights = None if problem.sample_weight is None else to_host(problem.sample_weight)
        return np.average(((h - y) / own.scale[None]) ** 2, axis=0, weights=weights)

    if problem.init is not None and model.hidden:
        solution = _with_last_layer_refitted(_in_units(solve, problem, common), problem, own)
    else:
        solution = equals = _in_units(solve, problem, own)
        if model.hidden and equals.converged and equals.losses[-1] >= (problem.tol or 0) * common.scale[0] ** 2:
            solution = _then(equals, problem, most, lambda rest: _in_units(_lbfgs, rest, common))
            solution = _with_last_layer_refitted(solution, problem, own)
            if spares and (errors(solution) > errors(equals) + HARM).any():
                solution = equals._replace(stop="early_stopping")
    solution.losses[-1] = call_method(model, "loss", solution.params, problem.X, problem.y, problem.sample_weight)
    return solution


def _with_last_layer_refitted(solution: Solution, problem: Problem, own: Units) -> Solution:
    """There the loss is a sum of separate problems, so each can be solved in the units of its own target."""
    if not solution.converged:
        return solution
    (*hidden, last), penalty = solution.params, problem.model.penalties(solution.params)[-1]
    output_layer = problem._replace(
        model=Network(hidden=(), output="linear", l2=[penalty.l2], l1=[penalty.l1]),
        X=call_method(problem.model, "features", solution.params, problem.X),
    )

    def refit(rest: Problem) -> Solution:
        found = _in_units(_lbfgs, rest._replace(init=(last,)), own)
        return found._replace(params=(*hidden, *found.params))

    return _then(solution, output_layer, problem.max_steps or MAX_STEPS, refit)


def _in_units(solve: Solver, problem: Problem, outputs: Units) -> Solution:
    """`solve`, on standardised features and on targets in those units."""
    model, params = problem.model, starting_point(problem)[1]
    centre, scale = Units.of(problem.X, problem.sample_weight)
    stiffness = np.sqrt(model.penalties(params)[0].l2.max(axis=1) / problem.m) / outputs.scale.max()
    inputs = Units(centre, np.hypot(scale, stiffness))  # for a feature in tiny units, the penalty sets the scale
    standard = problem._replace(
        model=standard_model(model, params, inputs, outputs),
        X=inputs.convert(problem.X),
        y=outputs.convert(problem.y) if model.task == "regression" else problem.y,
        init=None if problem.init is None else convert(params, inputs, outputs),
    )
    solution = solve(standard)
    if solution.losses[-1] < (problem.tol or 0):  # no loss is negative, so this one is within tol of the least
        solution = solution._replace(stop="converged", reason=None)
    params = convert(solution.params, inputs.inverse(), outputs.inverse())
    return solution._replace(params=params, losses=solution.losses * outputs.scale.max() ** 2, model=None)


def _from_start(problem: Problem, stops_early: bool) -> Solution:
    size = sum(leaf.size for leaf in jax.tree.leaves(starting_point(problem)[1]))
    if stops_early and (solution := _stopped_early(problem, size)):
        return solution
    return _best_of_starts(problem, size) if problem.init is None else _lbfgs(problem)


def _with_distinct_rows(problem: Problem) -> Problem:
    """The same problem with its rows sorted, equal ones merged, and weightless ones added up to a round number.

    L-BFGS magnifies rounding, so only this makes a weight of 2 give exactly the network that a repeated row gives.
    Small sets of different sizes then share their compiled code too.
    """
    X, y = problem.X, problem.y
    weights = np.ones(len(X), X.dtype) if problem.sample_weight is None else problem.sample_weight
    kept = np.flatnonzero(weights)
    _, first, group = np.unique(np.column_stack([X, y])[kept], axis=0, return_index=True, return_inverse=True)
    padding = bucket(len(X)) - len(first)
    rows = np.pad(kept[first], (0, padding), "edge")
    merged = np.bincount(group.ravel(), weights[kept], minlength=len(rows)).astype(X.dtype)
    return problem._replace(X=X[rows], y=y[rows], sample_weight=merged, padding=padding)


def _stopped_early(problem: Problem, size: int) -> Solution | None:
    """If training on some of the rows comes to fit their noise: its best point, after a few steps on all the rows."""
    held_out, most = HeldOut.of(problem, size), (problem.max_steps or MAX_STEPS) - WARM_STAGES[0]
    if held_out is None:
        return None
    trial, path = problem._replace(sample_weight=held_out.training_weights), []
    stages = [(_shrunk(problem), steps) for steps in WARM_STAGES] + [(problem.model, steps) for steps in FREE_STAGES]
    for model, steps in stages:
        if (left := most - (path[-1].steps if path else 0)) > 0:
            path.append(_continue(path[-1] if path else None, trial._replace(model=model), min(steps, left)))
    best = held_out.best_if_overfitted(path, cut_short=path[-1].steps == most) if len(path) > 1 else None
    return (
        None if best is None else _continue(best, problem, WARM_STAGES[0])._replace(stop="early_stopping", reason=None)
    )


def _best_of_starts(problem: Problem, size: int) -> Solution:
    """A very small network often ends in a local minimum: with two hidden units, XOR does about every other time."""
    starts = np.clip(CHEAP // (size * (len(problem.X) - problem.padding)), 1, MOST_STARTS)
    solutions = []
    for seed in np.random.default_rng(problem.seed).integers(2**31, size=starts):
        solutions.append(_after_warm_up(problem._replace(seed=int(seed))))
        if solutions[-1].losses[-1] < 1e-3:
            break
    if all(solution.converged and solution.losses[-1] > 0.8 * solution.losses[:10][-1] for solution in solutions):
        solutions.append(_from_large_weights(problem))
    # A later start must win clearly, so that rounding does not choose among equals.
    return functools.reduce(lambda best, other: other if other.losses[-1] < 0.99 * best.losses[-1] else best, solutions)


def _from_large_weights(problem: Problem) -> Solution:
    """Small weights make a network nearly linear, and it stays so where no line helps, as on a chequerboard."""
    first, *rest = starting_point(problem)[1]
    rng, spread = np.random.default_rng(problem.seed), LARGE / np.sqrt(len(first.weights))
    first = jax.tree.map(lambda leaf: rng.normal(0, spread, leaf.shape).astype(leaf.dtype), first)
    return _lbfgs(problem._replace(init=(first, *rest)))


def _after_warm_up(problem: Problem) -> Solution:
    """Begin under a small extra L2 penalty. Of the many minima, that leads to one that generalises better."""
    max_steps = problem.max_steps or MAX_STEPS
    if max_steps < 2 * WARM_UP_STEPS:
        return _lbfgs(problem)
    first = _continue(None, problem._replace(model=_shrunk(problem)), WARM_UP_STEPS)
    return _continue(first, problem, max_steps - first.steps)


def _shrunk(problem: Problem) -> Network:
    return dataclasses.replace(problem.model, l2=[l2 + WARM_UP_PENALTY * problem.m for l2 in problem.model.l2])


def _continue(before: Solution | None, problem: Problem, steps: int) -> Solution:
    """Up to `steps` of L-BFGS on `problem`, from where `before` ended and counted with it."""
    if before is None:
        return _lbfgs(problem._replace(max_steps=steps))
    return _then(before, problem, before.steps + steps, _lbfgs)


def _then(before: Solution, problem: Problem, most: int, solve: Solver) -> Solution:
    """`solve` from where `before` ended, until the two have taken `most` steps."""
    if before.steps >= most:
        return before._replace(stop="max_steps")
    progress = lambda done, _, loss: problem.progress(before.steps + done, problem.max_steps or MAX_STEPS, loss)
    rest = solve(problem._replace(init=before.params, max_steps=most - before.steps, progress=progress))
    return rest._replace(losses=np.concatenate([before.losses, rest.losses]), steps=before.steps + rest.steps)
