"""A progress bar that shows itself only when someone is waiting and watching."""

import time
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.progress import Progress

PATIENCE_SECONDS = 1.0


class ProgressBar:
    """Call it with (steps, most steps, loss) inside a `with` block.

    With `wanted=None` it appears in a terminal or notebook once the steps have gone on for a while, compiling aside.
    """

    def __init__(self, wanted: bool | None) -> None:
        self._wanted = wanted
        self._first_call: float | None = None
        self._bar: Progress | None = None
        self._cell: Any = None

    def __enter__(self) -> "ProgressBar":
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.stop()

    def __call__(self, steps: int, max_steps: int, loss: float) -> None:
        self._first_call = self._first_call or time.monotonic()
        due = self._wanted is None and time.monotonic() - self._first_call >= PATIENCE_SECONDS
        if self._bar is None and (self._wanted or due):
            self._open()
        if self._bar is not None:
            self._bar.update(self._bar.task_ids[0], completed=steps, total=max_steps, loss=loss, visible=True)
            if self._cell is None:
                self._bar.refresh()
            else:
                self._cell.update(self._bar)

    def _open(self) -> None:
        from rich import progress  # most fits end before they need it
        from rich.console import Console

        console = Console(stderr=True)
        if not (self._wanted or console.is_terminal or console.is_jupyter):
            self._wanted = False
            return
        self._bar = progress.Progress(
            progress.BarColumn(),
            progress.TextColumn("step {task.completed:,} of {task.total:,}, loss {task.fields[loss]:.6g}"),
            progress.TimeRemainingColumn(),
            console=console,
            auto_refresh=False,
            redirect_stdout=False,
            disable=console.is_jupyter,  # where rich's own live display would need ipywidgets
        )
        self._bar.add_task("fit", visible=False)
        if console.is_jupyter:
            from IPython.display import display  # pyright: ignore[reportMissingImports]

            self._cell = display(self._bar, display_id=True)
        self._bar.start()
