"""Computes the operands of the rules that were called while JAX traced. `recording/jax/staging.py` has kept the jaxprs
and their outermost operands; here each gets a marker equation for each watch, and is interpreted."""

import collections
import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax

from derivjax.check.frontends.jax import new_traces, scope, trace
from derivjax.check.jaxpr import internals
from derivjax.check.jaxpr.dependence import active_operands
from derivjax.check.jaxpr.internals import Equation, Jaxpr
from derivjax.check.jaxpr.interpreter import Program, Step, declared, held
from derivjax.check.rules.guesses import guessed
from derivjax.recording.calls import RecordedCall
from derivjax.recording.jax import internals as staged
from derivjax.recording.jax.operands import JaxCall, members, on_host
from derivjax.recording.jax.staging import CallerWatch, RuleWatch, Run, Watch, bodies, variables_of
from derivjax.recording.recorder import Recorder
from derivjax.recording.sample import MEGABYTE, Sample


class Limits(NamedTuple):
    members: int  # of each batch
    kept: int  # calls for each watch, of which between half and all are left
    seen: float  # calls in one run, after which it is stopped
    nbytes: float  # of one call


_EVERY_CALL = Limits(members=32, kept=256, seen=math.inf, nbytes=math.inf)
_A_FEW_CALLS = Limits(members=2, kept=3, seen=500, nbytes=16 * MEGABYTE)


def record_by_tracing(
    recorder: Recorder, function: Callable[..., Any], values: Sequence[Any], marked: Sequence[bool]
) -> bool:
    """Records the rules that `function(*values)` calls, without running it. Returns whether JAX could trace it."""
    with new_traces()(), recorder.recording(is_private=True):
        jaxpr = trace(function, *values)
        if jaxpr is None:
            return False
        staging, params = recorder.hooks["jax"].staging, {"jaxpr": jaxpr}
        given = [staged.Traced(value, (), is_marked) for value, is_marked in zip(values, marked)]
        watches = staging.watches_in(params)
        if watches:
            staging.bind(staged.jit_p, params, given, watches)
    return True


class _Enough(Exception):
    pass


class _Found:
    """The calls that have reached one watch, evenly spaced."""

    def __init__(self) -> None:
        self.calls: list[JaxCall] = []
        self.count, self._stride = 0, 1

    def add(self, make: Callable[[], JaxCall], most: int) -> None:
        if self.count % self._stride == 0:
            self.calls.append(make())
        self.count += 1
        if len(self.calls) > most:
            self.calls, self._stride = self.calls[::2], 2 * self._stride


class Replay:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._limits = _EVERY_CALL if recorder.keeps_all else _A_FEW_CALLS
        self._found: dict[RecordedCall, _Found] = collections.defaultdict(_Found)  # by the staged call
        self._replayed: set[Run] = set()
        self._seen = 0

    def calls(self, sample: Sample) -> list[RecordedCall]:
        """Each with values. A call that no run reaches, as in a branch that was not taken, has guessed ones."""
        if any(map(_is_staged, sample.calls)):
            for run in self._recorder.hooks["jax"].staging.runs:
                if run not in self._replayed and any(watch.sample is sample for watch in run.watch.rule_watches()):
                    self._replayed.add(run)
                    self._replay(run)
        return [found for call in sample.calls for found in self._with_values(call)]

    def count(self, sample: Sample) -> int:
        """Of all the calls that were made, once `calls` has been asked for."""
        return sum(max(self._found[call].count, 1) for call in sample.calls)

    def _with_values(self, call: RecordedCall) -> Sequence[RecordedCall]:
        if isinstance(call, JaxCall) and call.is_staged:
            return self._found[call].calls or [guessed(call, self._limits.nbytes)]
        return [call]

    def _replay(self, run: Run) -> None:
        self._seen = 0
        marked = functools.cache(_Marked)

        def deliver(watch: Watch, values: Sequence[Any], active: Sequence[bool]) -> None:
            active = [operand.needs_gradient or is_active for operand, is_active in zip(watch.operands, active)]
            for member in members(values, [operand.batch_axes for operand in watch.operands], self._limits.members):
                if isinstance(watch, RuleWatch):
                    self._keep(run, watch, member, active)
                else:
                    marked(watch).run(member, active, deliver)

        values = [operand.value for operand in run.watch.operands]
        # The calls that it has not reached get guessed values.
        with contextlib.suppress(Exception), scope(run.x64, run.device):
            deliver(run.watch, values, [False] * len(values))

    def _keep(self, run: Run, watch: RuleWatch, values: Sequence[Any], active: Sequence[bool]) -> None:
        call = dataclasses.replace(watch.call, test=run.test, device=run.device)
        make = lambda: call.with_operands(values, active, self._limits.nbytes)
        self._found[watch.call].add(make, self._limits.kept)
        self._seen += 1
        if self._seen > self._limits.seen:
            raise _Enough


def _is_staged(call: RecordedCall) -> bool:
    return isinstance(call, JaxCall) and call.is_staged


class _Marker:
    """The callback of an equation whose operands are a watch's variables. The interpreter calls it; and so does JAX,
    inside an equation that the interpreter leaves to it, such as a `shard_map`."""

    def __init__(self, watch: Watch, variables: Sequence[Any]) -> None:
        self.watch, self.variables = watch, variables
        self.receive: Callable[[_Marker, Sequence[Any]], None] = lambda marker, values: None

    def __call__(self, *values: Any) -> tuple[()]:
        self.receive(self, values)
        return ()


def _marker_of(eqn: Equation) -> _Marker | None:
    callback = eqn.params.get("callback")
    return callback if isinstance(callback, _Marker) else None


class _Marked:
    """The call that a watch is for, with a marker for each of its inner watches."""

    def __init__(self, watch: CallerWatch) -> None:
        self._watch, self._count = watch, len(watch.operands) - len(watch.carried)
        homes = {variable: internals.bare(body) for body in bodies(watch.params) for variable in staged.variables(body)}
        self._markers: dict[Jaxpr, list[_Marker]] = collections.defaultdict(list)
        for inner in watch.inner:
            inside = [variable for variable in dict.fromkeys(variables_of(inner)) if variable in homes]
            if len({homes[variable] for variable in inside}) == 1:
                self._markers[homes[inside[0]]].append(_Marker(inner, inside))
        self._params = internals.with_added_callbacks(watch.params, self._callbacks_for)
        self._program: Program | None = None

    def _callbacks_for(self, jaxpr: Jaxpr) -> list[tuple[Callable[..., Any], Sequence[Any]]]:
        return [(marker, marker.variables) for marker in self._markers.get(jaxpr, ())]

    def _program_for(self, values: Sequence[Any]) -> Program:
        if self._program is None:
            jaxpr = self._params.get("jaxpr")
            if self._watch.primitive is not staged.jit_p:
                jaxpr = jax.make_jaxpr(functools.partial(self._watch.primitive.bind, **self._params))(*values)
            self._program = Program(jaxpr, only=lambda eqn: _marker_of(eqn) is not None)
        return self._program

    def run(self, values: Sequence[Any], active: Sequence[bool], deliver: Callable[..., None]) -> None:
        """Calls `deliver` with each inner watch, its operands and which of them are active, whenever it is reached."""
        program, count = self._program_for(values[: self._count]), self._count
        outer = dict(zip(self._watch.carried, zip(values[count:], active[count:])))
        flags = {_marker_of(eqn): found for eqn, found in active_operands(program.jaxpr, active[:count])}
        from_jax: list[tuple[_Marker, Sequence[Any]]] = []  # which calls back on a thread of its own

        def receive(marker: _Marker, found: Sequence[Any]) -> None:
            typed = [declared(value, variable.aval) for value, variable in zip(found, marker.variables)]
            known = outer | dict(zip(marker.variables, zip(typed, flags.get(marker, itertools.repeat(False)))))
            deliver(marker.watch, *zip(*_operands(marker.watch, known)))

        def observe(step: Step, inputs: list[Any], _: list[Any]) -> None:
            marker = _marker_of(step.eqn)
            if marker:
                receive(marker, inputs)

        for marker in itertools.chain(*self._markers.values()):
            marker.receive = lambda marker, found: from_jax.append((marker, list(map(on_host, found))))
        program(*map(held, values[:count], (v.aval for v in internals.bare(program.jaxpr).invars)), observe=observe)
        jax.effects_barrier()
        for marker, found in from_jax:
            receive(marker, found)


def _operands(watch: Watch, known: dict[Any, tuple[Any, bool]]) -> Iterator[tuple[Any, bool]]:
    for operand in watch.operands:
        yield known[operand.value] if isinstance(operand.value, staged.Var) else (operand.value, False)
