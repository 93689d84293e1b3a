"""The property that the same values give the same gradients, whatever their layout and however they are asked for."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from derivjax.check import latest_call
from derivjax.check.arrays import from_tensor
from derivjax.check.compare.results import compare
from derivjax.check.compare.tolerance import between_runs
from derivjax.check.engine.outcomes import Agrees, Case, Differs, Outcome, Rejected
from derivjax.check.engine.properties.runs import outcome_of_exception
from derivjax.check.engine.spec import Options
from derivjax.check.engine.violations import Change, Changed, CrashesWhen, Overwrites
from derivjax.check.frontends.operation import Experiment, Overwritten, Refused
from derivjax.check.jaxpr.primitives import widest
from derivjax.check.problem.operation import OperationAtCall
from derivjax.check.problem.problem import Problem
from derivjax.check.raised import Raised
from derivjax.check.references.estimate import Estimate, Reading
from derivjax.check.sampling.sampler import Sampler


class Experiments:
    """The framework's experiments on one call, at each of two points."""

    def __init__(self, at_call: OperationAtCall, problem: Problem, options: Options) -> None:
        self.at_call, self.mode, self._options = at_call, problem.mode, options
        self._eps = max(problem.arguments.eps, at_call.survey.eps)
        self._has_domain = bool(jax.tree.leaves(problem.claim.domain))
        sampler = Sampler(problem, options.seed)
        points = (sampler.inside(sampler.near(0.3), "near", narrow=True) for _ in range(2))
        self.inputs = [point.x if point else at_call.arguments.example for point in points]
        self._applied = [at_call.applied(x) for x in self.inputs]

    def at(self, which: int) -> Iterator[Experiment]:
        cotangents = self.at_call.cotangents(self._options.seed + which)
        return self.at_call.operation.experiments(self._applied[which], cotangents, self._applied[1 - which])

    def invariants(self) -> Iterator["Invariant"]:
        for number, experiment in enumerate(self.at(0)):
            if experiment.keeps_point or not self._has_domain:
                yield Invariant(self, number, experiment)

    def change_in(self, experiment: Experiment) -> Change | None:
        """The first array that the experiment changes."""
        found, expected = experiment.run()
        pairs = [
            (key, ours, theirs) for key in found for ours, theirs in zip(_arrays(found, key), _arrays(expected, key))
        ]
        tolerances = between_runs([theirs for _, _, theirs in pairs], self._eps, self._options.rtol)
        for (key, ours, theirs), tolerance in zip(pairs, tolerances):
            name = "" if key is None else self._applied[0].names[key]
            if ours.shape != theirs.shape:
                return Change(name, ours, theirs, None)
            differs = _differs(ours, theirs, tolerance)
            if differs.any():
                return Change(name, ours, theirs, tuple(np.argwhere(differs)[0].tolist()))
        return None


class Invariant:
    """One experiment. A change counts only if it shows at both points."""

    def __init__(self, experiments: Experiments, number: int, experiment: Experiment) -> None:
        self._experiments, self._number, self._experiment = experiments, number, experiment

    def category(self, case: Case) -> str:
        return self._experiment.kind

    def test(self, case: Case) -> Outcome:
        experiments = self._experiments
        at_call, x = experiments.at_call, experiments.inputs[0]
        try:
            with latest_call.made_when(self._experiment.when):
                change = experiments.change_in(self._experiment)
                if change and experiments.change_in(next(itertools.islice(experiments.at(1), self._number, None))):
                    return Differs(violation=Changed(at_call, x, self._experiment, change))
        except Refused:
            return Rejected()
        except Overwritten as overwritten:
            return Differs(violation=Overwrites(at_call, x, *overwritten.args))
        except Exception as error:
            kind, when = self._experiment.kind, self._experiment.when
            found = CrashesWhen(at_call, x, when, kind, Raised.of(error))
            return outcome_of_exception(found, experiments.mode, guesses_sizes=kind == "size")
        return Agrees()


def _arrays(results: Mapping[Any, Any], key: int | None) -> Iterator[np.ndarray]:
    """An input's gradient, or for None the outputs, as NumPy arrays of 64 bits."""
    for given in results[key] if key is None else [results[key]]:
        array = np.asarray(from_tensor(given))
        yield array.astype(widest(array.dtype))


def _differs(found: np.ndarray, expected: np.ndarray, tolerance: float) -> np.ndarray:
    claim = Estimate(found.ravel(), np.array(tolerance))
    excess = compare(claim, Reading(Estimate(expected.ravel(), np.zeros(())), "exact")).excess.reshape(found.shape)
    return (excess > 1) | (np.isfinite(expected) & ~np.isfinite(found))
