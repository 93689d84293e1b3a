"""The last questions about a rule that is wrong near a recorded call. Each can show that the program is not."""

import contextlib
import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from derivjax.check.arrays import dtype_of, from_tensor, is_dense
from derivjax.check.engine.spec import Options
from derivjax.check.operations import OperationCheck
from derivjax.check.report import Report
from derivjax.check.rules.examples import example_of, floating_arrays, has_infinite_entry
from derivjax.check.rules.guesses import has_only_floats, other_guesses
from derivjax.check.rules.judge import PACE, RADII, judge, operation_of
from derivjax.check.rules.judged import Judged, local, unsure
from derivjax.check.rules.loop import briefly
from derivjax.check.rules.neighbourhoods import neighbourhood, structures_of
from derivjax.check.rules.traits import traits_of
from derivjax.check.state.guard import guarding
from derivjax.recording.calls import Example, RecordedCall
from derivjax.recording.jax.operands import JaxCall

_UNNAMED = ("other", "region", "entries", "nonfinite", "size", "option")
_ORDINARY = 0.7  # stands in for an infinite entry
_NEGLIGIBLE = 1e-12
_MOST_WITH_COTANGENTS = 3  # calls


def excuse_of_call(call: RecordedCall, failure: Judged, options: Options) -> Judged | None:
    """If the calls that were checked differ from the program's in a way that may matter."""
    report = failure.report
    if isinstance(call, JaxCall) and call.is_guessed and not _fails_for_any_values(call, options):
        return unsure(report, "the values of its operands were never known, and others stood in", options)
    if any(map(has_infinite_entry, floating_arrays(call.values()))) and not _fails_when_finite(call, options):
        return unsure(report, "only at a call with an infinite entry", options)
    if call.is_aliased:
        return unsure(
            report, "another argument holds one of its operands too, and only the operand was varied", options
        )
    if failure.near is None:  # the backward pass raises
        return None
    if _is_right_but_for_phases(call, options):
        return local(report, "right near the recorded calls, as long as the phases of its outputs do not matter")
    if _is_right_for_equal_operands(call, options):
        return local(report, "right near the recorded calls, as long as two operands that were equal there stay so")
    return None


def excuse_of_mistake(failure: Judged, calls: Sequence[RecordedCall], options: Options) -> Judged | None:
    """Values that differ in a way that has no name, and that no edit mends, may be meant to. An approximate algorithm
    is often given the gradient of what it approximates; and a rule may count on what its caller does with the
    outputs."""
    report = failure.report
    if _is_negligible(report):
        return unsure(report, f"both are below {_NEGLIGIBLE:g}, as what is left over from an iteration may be", options)
    is_named = report.fix is not None or (report.mistake is not None and report.mistake.kind not in _UNNAMED)
    if is_named or failure.near is None:
        return None
    if failure.near.approximates:
        return unsure(report, "that may be meant, since it is random, iterative or discrete", options)
    with_cotangents = [call for call in calls if call.with_own_cotangents()][:_MOST_WITH_COTANGENTS]
    if any(_is_right_only_for_own_cotangents(call, options) for call in with_cotangents):
        return local(report, "right for the cotangents that reached it, but not for all")
    return None


def _is_negligible(report: Report) -> bool:
    if (
        report.yours is None
        or report.true is None
        or not all(np.isfinite(a).all() for a in jax.tree.leaves(report.yours))
    ):
        return False
    return not any((abs(array) >= _NEGLIGIBLE).any() for array in jax.tree.leaves((report.yours, report.true)))


def _fails_for_any_values(call: JaxCall, options: Options) -> bool:
    def is_right(guess: JaxCall) -> bool:
        with contextlib.suppress(Exception):  # the forward pass does not take these values
            return judge(guess, briefly(options), vary=False).verdict in ("pass", "local")
        return False

    return has_only_floats(call) and not any(map(is_right, other_guesses(call)))


def _fails_when_finite(call: RecordedCall, options: Options) -> bool:
    """With an ordinary number for each infinite entry, as of a mask."""
    with example_of(call, infinity=_ORDINARY) as example, guarding(example), contextlib.suppress(Exception):
        is_finite = not any(map(has_infinite_entry, floating_arrays((example.args, example.kwargs))))
        return is_finite and not _passes_nearby(operation_of(example, options, vary=False), options)
    return False


def _passes_nearby(operation: OperationCheck, options: Options) -> bool:
    arguments, options = operation.arguments, options.without_explanation()
    domains = (neighbourhood(structure, arguments, RADII[0]) for structure in structures_of(arguments))
    return any(operation.check_unasked(domain, options, pace=PACE) for domain in domains)


def _is_right_only_for_own_cotangents(call: RecordedCall, options: Options) -> bool:
    at_the_call = dataclasses.replace(options, points=1)
    with example_of(call) as example, guarding(example), contextlib.suppress(Exception):
        plain = operation_of(example, options, vary=False)
        ignored = plain.spec(None).with_calls(traits_of).ignored_outputs
        plain.leave_out_outputs([number for number in ignored if number not in call.cotangents])
        contracted = operation_of(example._replace(function=call.with_own_cotangents()), options, vary=False)
        return _passes_nearby(contracted, at_the_call) and not _passes_nearby(plain, at_the_call)
    return False


def _is_right_but_for_phases(call: RecordedCall, options: Options) -> bool:
    """The phase of a complex eigenvector or singular vector is arbitrary, and has no derivative."""
    with example_of(call) as example, guarding(example), contextlib.suppress(Exception):
        rule = _callable_of(example)

        def without_phases(*args: Any, **kwargs: Any) -> Any:
            outputs = floating_arrays(rule(*args, **kwargs))
            if not any(map(_is_complex_matrix, outputs)):
                raise ValueError("it returns no complex matrix")
            return [y * y[..., :1, :].conj() if _is_complex_matrix(y) else y for y in outputs]

        return _passes_nearby(operation_of(example._replace(function=without_phases), options, vary=False), options)
    return False


def _is_complex_matrix(array: Any) -> bool:
    return dtype_of(array).kind == "c" and array.ndim > 1


def _callable_of(example: Example) -> Any:
    """A PyTorch `Function` is called through its `apply`."""
    return getattr(example.function, "apply", example.function)


def _is_right_for_equal_operands(call: RecordedCall, options: Options) -> bool:
    """As a kernel of x with itself may be, or a rule that is given a detached copy of an operand."""
    with example_of(call) as example, guarding(example), contextlib.suppress(Exception):
        pairs = itertools.combinations(range(len(example.args)), 2)
        for kept, dropped in (pair for pair in pairs if _are_equal(*(example.args[i] for i in pair))):
            if _passes_nearby(operation_of(_tied(example, kept, dropped), options, vary=True), options):
                return True
    return False


def _are_equal(first: Any, second: Any) -> bool:
    """Arrays that are filled with one number are equal by chance."""
    if not (_is_array(first) and _is_array(second)):
        return False
    entries = np.asarray(from_tensor(first))
    return np.array_equal(entries, from_tensor(second)) and bool((entries != entries.flat[0]).any())


def _is_array(arg: Any) -> bool:
    return any(array is arg for array in floating_arrays(arg)) and is_dense(arg)


def _tied(example: Example, kept: int, dropped: int) -> Example:
    """The call without the later of two arguments, in whose place the rule gets the earlier."""
    rule = _callable_of(example)

    def tied(*args: Any, **kwargs: Any) -> Any:
        return rule(*args[:dropped], args[kept], *args[dropped:], **kwargs)

    args = (*example.args[:dropped], *example.args[dropped + 1 :])
    return Example(tied, args, example.kwargs, [*example.marked, args[kept]])
