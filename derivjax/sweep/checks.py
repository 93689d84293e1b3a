"""Checks the rules that have run, with the progress on the terminal. It is imported only once the tests are over."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence

from rich.console import Console

from derivjax.check.engine.spec import Options
from derivjax.check.progress import progress_bar
from derivjax.check.rules.examples import Skipped
from derivjax.check.rules.sweep import CheckedRule, Sweep
from derivjax.recording.recorder import Recorder
from derivjax.recording.rules import Rule
from derivjax.text import printable


def check_each(
    recorder: Recorder, rules: Sequence[Rule], before: Callable[[Rule], None], *, is_silent: bool
) -> Iterator[tuple[Rule, CheckedRule, float]]:
    """Each with its seconds. The rule being checked is always on the screen, in case it ends the process."""
    console = Console(file=sys.stdout, quiet=is_silent, markup=False, highlight=False, emoji=False, soft_wrap=True)
    sweep = Sweep(recorder, Skipped(()), Options.of(None, None, None))
    with progress_bar(len(rules), console) as begin, _without_output():
        for number, rule in enumerate(rules, 1):
            before(rule)
            begin(rule.name)
            label = f"derivjax [{number}/{len(rules)}] {printable(rule.name)}: "
            if not console.is_terminal:
                console.print(label, end="")
            start = time.monotonic()
            checked = sweep.check(rule)
            console.print(label + checked.verdict if console.is_terminal else checked.verdict)
            yield rule, checked, time.monotonic() - start


@contextlib.contextmanager
def _without_output() -> Iterator[None]:
    """A rule that prints would do so at each of a thousand calls."""
    with (
        open(os.devnull, "w", encoding="utf-8") as sink,
        contextlib.redirect_stdout(sink),
        contextlib.redirect_stderr(sink),
    ):
        yield
