"""Tell, on rows that are held out, when further training only fits the noise."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from derivjax.train.devices import to_host
from derivjax.train.predicting import call_method
from derivjax.train.problem import Problem, Solution

FOLDS = 5  # one row in this many is held out
FEWEST_ROWS = 50  # with fewer, those held out cannot tell
ROWS_PER_PARAMETER = 20  # with more, a model has no room for the noise


class HeldOut(NamedTuple):
    """A share of a network's rows, on the host. Equal rows fall on one side, and their order does not matter."""

    problem: Problem
    weights: np.ndarray  # of each row, or 0 if it is trained on
    training_weights: np.ndarray  # of each row, or 0 if it is held out

    @classmethod
    def of(cls, problem: Problem, parameters: int) -> "HeldOut | None":
        """Every fifth distinct row along a random direction; None if there are too few to judge, or to overfit."""
        X, given = problem.X, problem.sample_weight
        weights = np.ones(len(X), X.dtype) if given is None else to_host(given)
        direction = np.random.default_rng(problem.seed).normal(size=(1, X.shape[1])).astype(X.dtype)
        places, rank = np.unique(to_host((X * direction).sum(axis=1))[weights > 0], return_inverse=True)
        most = len(X) if problem.early_stopping else ROWS_PER_PARAMETER * parameters
        if not FEWEST_ROWS <= len(places) <= most:
            return None
        held = np.zeros(len(X), bool)
        held[weights > 0] = rank % FOLDS == FOLDS // 2
        return cls(problem, weights * held, weights * ~held)

    def best_if_overfitted(self, path: Sequence[Solution], cut_short: bool) -> Solution | None:
        """The point of `path` that predicts best, if what was learnt after it is noise.

        Where that point leaves little error, there is no noise to fear. Otherwise a regression must still be improving,
        since it can swing far out between its rows unseen. A classifier cannot, and may go on until it is clearly
        worse; or to the end if it never beat a constant, since rows like those of parity are only learnt by heart.
        A path that was `cut_short` may only be slow, so it must have got worse.
        """
        *errors, of_constant = self._errors(path)
        best = int(np.argmin(errors[:-1]))
        least, last = errors[best], errors[-1]
        if self.problem.model.task == "regression":
            stuck = path[-1].converged and last < 1.01 * least  # at a minimum that did no harm: it may be underfitted
            overfitted = least > 1e-3 * of_constant and last > (1 if cut_short else 0.9) * least and not stuck
        else:
            overfitted = 0.3 * of_constant < least < 0.9 * of_constant and last > 1.25 * least
        return path[best] if overfitted else None

    def _errors(self, path: Sequence[Solution]) -> list[float]:
        """The squared error of each point, then of a constant. A log loss would grow with mere confidence."""
        problem = self.problem
        outputs = [to_host(call_method(problem.model, "forward", point.params, problem.X)) for point in path]
        y, shape = to_host(problem.y), outputs[0].shape
        targets = y.reshape(shape) if y.size == outputs[0].size else y[:, None] == np.arange(shape[1])
        constant = np.average(targets, axis=0, weights=self.training_weights)
        return [float(self.weights @ ((h - targets) ** 2).sum(axis=1)) for h in (*outputs, constant)]
