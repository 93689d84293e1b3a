"""The run: the stages of a check, in order, until one of them has found something."""

import contextlib
from collections.abc import Callable
from typing import NamedTuple

from derivjax.check.engine.budget import OutOfCalls
from derivjax.check.engine.calls import Calls
from derivjax.check.engine.decide import decide
from derivjax.check.engine.evidence import Evidence
from derivjax.check.engine.runner import Refuted, Runner
from derivjax.check.engine.spec import Options
from derivjax.check.engine.stages import operations, options, points, random_numbers, sizes
from derivjax.check.errors import TraceDiffers
from derivjax.check.progress import progress


class Stage(NamedTuple):
    what: str  # that it tries, as a report names it
    explore: Callable[[Runner, float], None]  # is given its share of the calls that are left
    weight: float  # sets that share
    applies: Callable[[Calls], bool]


STAGES = (
    Stage("points", points.explore, 7, lambda calls: True),
    Stage("other random numbers", random_numbers.explore, 5, random_numbers.applies),
    Stage("layouts and side effects", operations.explore, 3, operations.applies),
    Stage("other values of the options", options.explore, 3, options.applies),
    Stage("other sizes", sizes.explore, 7, lambda calls: bool(calls.sizes.groups or calls.sizes.held)),
    Stage("combinations of options", options.combine, 2, options.applies),
    Stage("points", points.finish, 0, lambda calls: True),
)


def run(calls: Calls, settings: Options) -> Evidence:
    """If a trace gives another value than a real call, everything starts again without traces."""
    __tracebackhide__ = True
    with contextlib.suppress(TraceDiffers):
        return _run_stages(calls, settings)
    calls.stop_tracing()
    return _run_stages(calls, settings)


def _run_stages(calls: Calls, settings: Options) -> Evidence:
    __tracebackhide__ = True
    stages = [stage for stage in STAGES if stage.applies(calls)]
    with progress(f"Checking {calls.hand_name}") as tick:
        runner = Runner(calls, settings, tick)
        for number, stage in enumerate(stages):
            share = stage.weight / (sum(later.weight for later in stages[number:]) or 1)
            try:
                stage.explore(runner, share)
            except OutOfCalls:
                runner.evidence.cut_short[stage.what] = runner.budget.reason
            except Refuted:
                break
            if not decide(runner.evidence).passes:
                runner.evidence.stages_left = [later.what for later in stages[number + 1 :] if later.weight]
                break
    return runner.evidence
