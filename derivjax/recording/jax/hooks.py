"""Sees each call of a custom rule, and each call of a `jit`, a loop or a branch that holds one."""

import contextlib
import dataclasses
import functools
import inspect
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.core import Tracer

from derivjax.devices import home_device
from derivjax.recording.calls import NoExample
from derivjax.recording.hooks import wrapped
from derivjax.recording.jax import internals, operands, rules
from derivjax.recording.jax.internals import Traced, Var, x64_is_on
from derivjax.recording.jax.operands import JaxCall
from derivjax.recording.jax.staging import RuleWatch, Staging, copied
from derivjax.recording.recorder import Recorder, harmless
from derivjax.recording.rules import Rule
from derivjax.recording.sample import Likeness, Sample, option_key

_MOST_TRACED_BEFORE = 32  # functions
_MOST_MEMBERS = 32  # of a batch, if every call is kept


@dataclasses.dataclass
class _Copied:
    sample: Sample
    calls: list[JaxCall]
    likeness: Likeness
    staged: Sequence[Traced] = ()  # the operands, if some have no value yet


class _Thread(threading.local):
    def __init__(self) -> None:
        self.rules: list[Any] = []  # whose calls are under way
        self.is_binding = False  # whether a transformation may be binding a watched jaxpr again


class Hooks:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._thread = recorder, _Thread()
        self.staging = Staging(recorder)
        self._traced_before: dict[int, JaxCall] = {}
        self._seeks_old_traces = False

    @property
    def nbytes(self) -> int:
        return self.staging.nbytes + sum(call.nbytes for call in self._traced_before.values())

    def install(self, stack: contextlib.ExitStack, *, seeks_old_traces: bool) -> None:
        for owner in (*internals.RULE_CLASSES, internals.HighPrimitive):
            stack.enter_context(wrapped(owner, "__call__", self._wrap_rule))
        for primitive in internals.CALLERS:
            stack.enter_context(wrapped(primitive, "bind", functools.partial(self._wrap_bind, primitive)))
        stack.enter_context(wrapped(internals.pjit, internals.FIRST_CALL, self._wrap_first_call))
        self._seeks_old_traces = seeks_old_traces
        if seeks_old_traces:
            internals.forget_dispatch()

    def take_traced_before(self) -> list[JaxCall]:
        """The calls of jitted functions that met a rule before the recording began, for the checker to trace again."""
        calls, self._traced_before = list(self._traced_before.values()), {}
        return calls

    def defined_rules(self) -> Iterator[Rule]:
        return rules.defined_rules(self._recorder.scope)

    def _wrap_rule(self, real: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(real)
        def call_rule(rule: Any, /, *args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            under_way = self._thread.rules
            is_own_forward_pass = any(rule is other for other in under_way)
            sample = None if is_own_forward_pass else self._recorder.sample_of(rule, rules.rule_of)
            if sample is None:
                return real(rule, *args, **kwargs)
            found = None
            with harmless(sample):
                found = self._copy_if_wanted(sample, rule, args, kwargs)
            under_way.append(rule)
            try:
                answer = real(rule, *args, **kwargs)
            finally:
                under_way.pop()
            if found:
                with harmless(sample):
                    self._keep(found, answer)
            return answer

        return call_rule

    def _copy_if_wanted(self, sample: Sample, rule: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> _Copied | None:
        if kwargs:
            bound = inspect.signature(internals.functions_of(rule)[0]).bind(*args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args, bound.kwargs
        leaves, structure = jax.tree.flatten((tuple(args), kwargs))
        signature = (id(rule), *map(_signature, leaves))
        if not sample.is_due(signature, self._recorder.test):
            return None
        arrays = [leaf for leaf in leaves if isinstance(leaf, operands.Array)]
        kind = tuple((x.dtype, x.ndim) if isinstance(x, operands.Array) else option_key(x) for x in leaves)
        shapes = tuple(array.shape for array in arrays)
        likeness = self._recorder.likeness(rule, kind, shapes, sum(map(operands.nbytes_of, arrays)))
        if not sample.welcomes(likeness, signature):
            return None
        static = internals.static_positions(rule)
        is_static = [position in static for position, arg in enumerate(args) for _ in jax.tree.leaves(arg)]
        call, given = self._without_values(rule, structure, leaves, is_static)
        if any(isinstance(operand.value, Var) for operand in given):
            call.nbytes += _nbytes_of_values(given)
            self._recorder.require_room_to_hold(call.nbytes)
            return _Copied(sample, [call], likeness, list(map(copied, given)))
        return _Copied(sample, self._with_values(call, given, sample.room(self._recorder.free)), likeness)

    def _without_values(
        self, function: Any, structure: Any, leaves: Sequence[Any], is_static: Sequence[bool] = ()
    ) -> tuple[JaxCall, list[Traced]]:
        """The call with a type in the place of each operand, and what lies under the operands."""
        static = {i for i, flag in enumerate(is_static) if flag}
        is_operand = lambda i, leaf: isinstance(leaf, jax.Array if i in static else operands.Array | jax.Ref | float)
        positions = [i for i, leaf in enumerate(leaves) if is_operand(i, leaf)]
        held = operands.held_by([function, structure, *(leaf for i, leaf in enumerate(leaves) if i not in positions)])
        if held.has_tracer and jax.check_tracer_leaks.value:
            raise NoExample("it closes over a tracer, and JAX was checking that none is kept")
        self._recorder.require_room_to_hold(held.nbytes)
        positions += range(len(leaves), len(leaves) + len(held.cells))
        leaves = [*leaves, *(cell.cell_contents for cell in held.cells)]
        given = [internals.under_tracers(leaves[i]) for i in positions]
        if any(operand.value is None for operand in given):
            raise NoExample("it was called only under a transformation that derivjax cannot see through")
        for i in positions:
            leaves[i] = jax.typeof(leaves[i])
        call = JaxCall(
            function,
            structure,
            leaves,
            marked=frozenset(i for i, operand in zip(positions, given) if operand.needs_gradient),
            test=self._recorder.test,
            nbytes=held.nbytes,
            operands=positions,
            constants=frozenset(static),
            cells=held.cells,
            x64=x64_is_on(),
            device=home_device(operand.value for operand in given),
            is_staged=True,
        )
        return call, given

    def _with_values(self, call: JaxCall, given: Sequence[Traced], room: float) -> list[JaxCall]:
        values = [operands.on_host(operand.value) for operand in given]
        batch_axes = [operand.batch_axes for operand in given]
        most = _MOST_MEMBERS if self._recorder.keeps_all else 1
        return [call.with_operands(member, (), room) for member in operands.members(values, batch_axes, most)]

    def _keep(self, found: _Copied, answer: Any) -> None:
        traced = map(internals.under_tracers, jax.tree.leaves(answer))
        outputs = [output for output in traced if isinstance(output.value, operands.Array)]
        arrays = [operands.on_host(output.value) for output in outputs]
        [first_member] = operands.members(arrays, [output.batch_axes for output in outputs], 1)
        if not all(map(operands.is_below_infinity, first_member)):
            raise NoExample("none of its calls was finite")
        for call in found.calls:
            found.sample.add(call, found.likeness)
        if found.staged:
            self.staging.wait_for(RuleWatch(found.staged, found.calls[0], found.sample))

    def _wrap_bind(self, primitive: Any, real: Callable[..., Any]) -> Callable[..., Any]:
        def bind(*args: Any, **params: Any) -> Any:
            __tracebackhide__ = True
            with self._binding(primitive, params, args):
                return real(*args, **params)

        return bind

    def _wrap_first_call(self, real: Callable[..., Any]) -> Callable[..., Any]:
        """A jitted function that is given arrays runs without being bound."""

        def first_call(traced: Any, flat: Sequence[Any], function: Any, args: Any, kwargs: Any) -> Any:
            __tracebackhide__ = True
            if self._seeks_old_traces and self._recorder.is_listening():
                with contextlib.suppress(Exception):
                    self._note_if_traced_before(traced.params["jaxpr"], function, args, kwargs)
            with self._binding(internals.jit_p, traced.params, flat):
                return real(traced, flat, function, args, kwargs)

        return first_call

    @contextlib.contextmanager
    def _binding(self, primitive: Any, params: dict[str, Any], args: Sequence[Any]) -> Iterator[None]:
        is_heard = not self._thread.is_binding and self._recorder.is_listening()
        watches = self.staging.watches_in(params) if is_heard else []
        if not watches:
            yield
            return
        with contextlib.suppress(Exception):  # the rules are then left without values
            self.staging.bind(primitive, params, list(map(internals.under_tracers, args)), watches)
        self._thread.is_binding = True
        try:
            yield
        finally:
            self._thread.is_binding = False

    def _note_if_traced_before(self, jaxpr: internals.Jaxpr, function: Any, args: Any, kwargs: Any) -> None:
        if id(jaxpr) in self._traced_before or len(self._traced_before) >= _MOST_TRACED_BEFORE:
            return
        leaves, structure = jax.tree.flatten((args, kwargs))
        is_staged = any(isinstance(internals.under_tracers(x).value, Var) for x in leaves if isinstance(x, Tracer))
        if is_staged or rules.is_own_function(function) or not internals.has_rule_from_before(jaxpr, __file__):
            return
        call, given = self._without_values(function, structure, leaves, [type(leaf) is float for leaf in leaves])
        self._recorder.require_room_to_hold(_nbytes_of_values(given))
        [self._traced_before[id(jaxpr)], *_] = self._with_values(call, given, np.inf)


def _signature(leaf: Any) -> Any:
    if isinstance(leaf, operands.Array):
        return type(leaf), leaf.dtype, leaf.shape
    return option_key(leaf)


def _nbytes_of_values(given: Sequence[Traced]) -> int:
    return sum(operands.nbytes_of(operand.value) for operand in given if not isinstance(operand.value, Var))
