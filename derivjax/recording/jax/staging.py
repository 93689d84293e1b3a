"""Follows the operands of a rule that is called while JAX traces, as under `jit`, when they have no values yet.

Such an operand is a variable of the jaxpr being traced. A `Watch` waits until that jaxpr is bound to operands of its
own, which may be variables of an outer jaxpr in turn. The outermost operands are copied, in a `Run`. The checker later
evaluates the jaxprs from those, so nothing is added to what the program compiles.
"""

import collections
import dataclasses
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from derivjax.devices import home_device
from derivjax.recording.jax import internals, operands
from derivjax.recording.jax.internals import Jaxpr, Traced, Var, x64_is_on
from derivjax.recording.jax.operands import JaxCall
from derivjax.recording.recorder import Recorder
from derivjax.recording.sample import Sample

_MOST_WAITING = 200  # variables; the oldest belong to jaxprs that never ran
_RUNS_PER_CALL = 2


@dataclasses.dataclass(eq=False)
class RuleWatch:
    """For the operands of a rule."""

    operands: Sequence[Traced]
    call: JaxCall
    sample: Sample
    runs: int = 0

    def rule_watches(self) -> Iterator["RuleWatch"]:
        yield self

    @property
    def is_kept(self) -> bool:
        return self.call in self.sample.calls


@dataclasses.dataclass(eq=False)
class CallerWatch:
    """For the operands of a `jit`, a loop or a branch. They are followed by the `carried` variables: those of outer
    jaxprs that the inner watches need too."""

    operands: Sequence[Traced]
    primitive: Any
    params: dict[str, Any]
    inner: Sequence["Watch"]
    carried: Sequence[Var]
    nbytes: int  # of the operands that have values, and of the jaxprs' constants

    def rule_watches(self) -> Iterator[RuleWatch]:
        for watch in self.inner:
            yield from watch.rule_watches()


Watch = RuleWatch | CallerWatch


@dataclasses.dataclass(eq=False)
class Run:
    """A watch whose operands all have values."""

    watch: CallerWatch
    test: str
    x64: bool
    device: Any


def variables_of(watch: Watch) -> list[Var]:
    return [operand.value for operand in watch.operands if isinstance(operand.value, Var)]


def _nbytes(watch: Watch) -> int:
    """Apart from those of its recorded calls."""
    return watch.nbytes + sum(map(_nbytes, watch.inner)) if isinstance(watch, CallerWatch) else 0


def bodies(params: dict[str, Any]) -> Iterator[Jaxpr]:
    """The jaxprs of a caller, and those inside them that no other caller was bound with, such as a `shard_map`'s."""
    for jaxpr in internals.jaxprs_in(params):
        yield jaxpr
        for eqn in internals.bare(jaxpr).eqns:
            if eqn.primitive not in internals.CALLERS:
                yield from bodies(eqn.params)


class Staging:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.runs: list[Run] = []
        self._waiting: collections.OrderedDict[Var, list[Watch]] = collections.OrderedDict()
        self._without_watches: weakref.WeakSet[Jaxpr] = weakref.WeakSet()

    @property
    def nbytes(self) -> int:
        """What is no longer needed is dropped first."""
        self.runs = [run for run in self.runs if any(watch.is_kept for watch in run.watch.rule_watches())]
        wanted = (
            (variable, list(filter(self._is_wanted, watches))) for variable, watches in list(self._waiting.items())
        )
        self._waiting = collections.OrderedDict((variable, watches) for variable, watches in wanted if watches)
        waiting = {watch for watches in self._waiting.values() for watch in watches}
        return sum(map(_nbytes, (*waiting, *(run.watch for run in self.runs))))

    def wait_for(self, watch: Watch) -> None:
        for variable in dict.fromkeys(variables_of(watch)):
            self._waiting.setdefault(variable, []).append(watch)
        while len(self._waiting) > _MOST_WAITING and not self._recorder.keeps_all:
            self._waiting.popitem(last=False)

    def _is_wanted(self, watch: Watch) -> bool:
        return self._recorder.keeps_all or any(w.is_kept and w.runs < _RUNS_PER_CALL for w in watch.rule_watches())

    def watches_in(self, params: dict[str, Any]) -> list[Watch]:
        """Those that wait for a variable of this caller's jaxprs. This is asked at each call, so it must be quick."""
        if not self._waiting:
            return []
        jaxprs = list(map(internals.bare, internals.jaxprs_in(params)))
        if all(jaxpr in self._without_watches for jaxpr in jaxprs):
            return []
        defined = (variable for body in bodies(params) for variable in internals.variables(body))
        found = dict.fromkeys(watch for variable in defined for watch in self._waiting.get(variable, ()))
        wanted = list(filter(self._is_wanted, found))
        if not wanted:
            self._without_watches.update(jaxprs)
        return wanted

    def bind(self, primitive: Any, params: dict[str, Any], given: Sequence[Traced], watches: Sequence[Watch]) -> None:
        """Notes that the jaxprs which these watches wait for are called with the given operands."""
        jaxprs = list(bodies(params))
        defined = {variable for body in jaxprs for variable in internals.variables(body)}
        # JAX makes an operand of each variable that a jaxpr closes over. Any other belongs to a trace that was dropped.
        known = defined | {operand.value for operand in given if isinstance(operand.value, Var)}
        watches = [watch for watch in watches if known.issuperset(variables_of(watch))]
        if not watches:
            return
        carried = list(dict.fromkeys(v for watch in watches for v in variables_of(watch) if v not in defined))
        closed_over = [value for body in jaxprs for value in internals.constants(body)]
        concrete = [operand.value for operand in given if not isinstance(operand.value, Var)]
        nbytes = sum(map(operands.nbytes_of, (*concrete, *closed_over)))
        self._recorder.require_room_to_hold(nbytes)
        copies = [*map(copied, given), *(Traced(variable, (), False) for variable in carried)]
        caller = CallerWatch(copies, primitive, params, watches, carried, nbytes)
        if variables_of(caller):
            if not jax.check_tracer_leaks.value:  # a jaxpr may hold a tracer of the one around it
                self.wait_for(caller)
            return
        for watch in caller.rule_watches():
            watch.runs += 1
        self.runs.append(Run(caller, self._recorder.test, x64_is_on(), home_device(concrete)))


def copied(operand: Traced) -> Traced:
    if isinstance(operand.value, Var):
        return operand
    value = operands.on_host(operand.value)
    return operand._replace(value=value.copy() if isinstance(value, np.ndarray) else value)
