"""Shows on the standard error stream that a long check is alive."""

import contextlib
import contextvars
import itertools
import sys
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from derivjax.text import printable

if TYPE_CHECKING:
    from rich.console import Console

QUIET_SECONDS = 5.0  # before the first word, and between lines where they cannot be overwritten

_is_inside_bar = contextvars.ContextVar("is_inside_bar", default=False)


@contextlib.contextmanager
def progress(title: str, noun: str = "points") -> Iterator[Callable[[], None]]:
    """Gives a function to call after each point."""
    start, count, width = time.monotonic(), 0, 0
    due = start + QUIET_SECONDS
    in_place = sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)

    def tick() -> None:
        nonlocal count, due, width
        count, now = count + 1, time.monotonic()
        if now >= due and sys.stderr is not None and not _is_inside_bar.get():
            line = printable(f"{title}: {count} {noun} in {now - start:.0f} s")
            print(line, end="\r" if in_place else "\n", file=sys.stderr, flush=True)
            if in_place:
                due, width = now + 0.2, len(line)
            else:
                due = now + 4 * QUIET_SECONDS

    try:
        yield tick
    finally:
        if width:
            print(" " * width, end="\r", file=sys.stderr, flush=True)


@contextlib.contextmanager
def progress_bar(total: int, console: "Console | None" = None) -> Iterator[Callable[[str], None]]:
    """Gives a function to call with each rule's name as its check begins. The bar is drawn only on a terminal."""
    from rich.console import Console  # here, since every check imports this module
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

    console = console or Console(file=sys.stderr)
    columns = (
        TextColumn("Checking rules"),
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("{task.description}", markup=False),
    )
    bar = Progress(
        *columns,
        console=console,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
        disable=not console.is_terminal,
    )
    task, done = bar.add_task("", total=total), itertools.count()
    with bar, contextlib.ExitStack() as afterwards:
        afterwards.callback(_is_inside_bar.reset, _is_inside_bar.set(console.is_terminal))
        yield lambda name: bar.update(task, description=printable(name), completed=next(done), refresh=True)
