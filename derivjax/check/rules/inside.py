"""Records every call of a rule that one call of a function makes."""

from collections.abc import Callable, Sequence
from typing import Any

import jax

from derivjax.check.arrays import is_floating, is_tensor
from derivjax.check.frontends.framework import pytorch
from derivjax.check.frontends.jax import Mode, new_traces
from derivjax.check.problem.arguments import Argnums, Arguments, as_sequence
from derivjax.check.problem.function import Function
from derivjax.check.problem.space import Space
from derivjax.check.rules.replay import record_by_tracing
from derivjax.recording.jax.internals import x64_is_on
from derivjax.recording.recorder import Recorder


def record_pytorch(f: Callable[..., Any], args: Sequence[Any], kwargs: Any, argnums: Argnums) -> Recorder:
    """An operand needs a gradient if it depends on the arguments in `argnums`, or on a module's parameters."""
    __tracebackhide__ = True
    recorder, chosen = Recorder(keeps_all=True), {i % len(args) for i in as_sequence(argnums)}

    def call() -> None:
        __tracebackhide__ = True
        copies = [_copied(arg, needs_gradient=i in chosen) for i, arg in enumerate(args)]
        keywords = _copied(dict(kwargs or {}), needs_gradient=False)
        with recorder.recording(is_private=True):
            f(*copies, **keywords)

    devices = [leaf.device for leaf in jax.tree.leaves(args) if is_tensor(leaf)]
    pytorch().Running(pytorch().device_of(devices)).run(call, sees_operations=False)
    return recorder


def _copied(tree: Any, *, needs_gradient: bool) -> Any:
    def copied(leaf: Any) -> Any:
        if not is_tensor(leaf):
            return leaf
        copy = leaf.detach().clone()
        if needs_gradient and is_floating(leaf):
            return pytorch().computed(copy)
        return copy

    return jax.tree.map(copied, tree)


def record_jax(f: Callable[..., Any], name: str, arguments: Arguments, domain: Any) -> Recorder:
    """f is traced in the example's own types. If it cannot be, as with a rule around NumPy code, it is called."""
    __tracebackhide__ = True
    own_x64 = x64_is_on()

    def prepare(mode: Mode) -> Function:
        __tracebackhide__ = True
        mode.wide = False
        return Function(f, name, arguments, Space(arguments, domain), mode, scalar=False, needs_trace=True)

    def record(function: Function) -> Recorder:
        __tracebackhide__ = True
        recorder, outputs = Recorder(keeps_all=True), lambda x: function.output.read(function.call(x))
        if not (function.program and record_by_tracing(recorder, outputs, [arguments.example], [True])):
            recorder = Recorder(keeps_all=True)
            with new_traces()(), recorder.recording(is_private=True):
                function.for_real(arguments.example)
        for call in (call for sample in recorder.samples.values() for call in sample.calls):
            vars(call)["x64"] = own_x64  # the check of each rule chooses its own mode
        return recorder

    return arguments.in_best_mode(prepare, record, may_move=False)
