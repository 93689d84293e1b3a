"""`dj.record()`."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from derivjax.recording.recorder import Recorder

if TYPE_CHECKING:
    from derivjax.check import Report


class Recording:
    """A few calls of each hand-written rule that ran inside `with dj.record()`."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def check(
        self,
        *,
        skip: Sequence[Any] = (),
        points: int | None = None,
        seed: int | None = None,
        raise_exception: bool = True,
    ) -> "Report":
        """Check each recorded rule as `check_op` would, and return one report.

        It fails only if a rule is wrong at or near a recorded call, or at other sizes or options that its forward pass
        takes. A surrogate gradient, or a rule that is wrong only far from the calls, gets a note.

        Args:
            skip: the rules to leave out, or their names.
            points, seed: as for `check_op`.
            raise_exception: whether to raise `DerivativeError` if a rule fails, or if none was recorded.
        """
        __tracebackhide__ = True
        from derivjax.check.api.recorded import check_recorded

        return check_recorded(self._recorder, skip, points, seed, raise_exception)


@contextlib.contextmanager
def record() -> Iterator[Recording]:
    """Record the calls of each `autograd.Function`, `torch.library` operator, `custom_vjp` and `custom_jvp` that is not
    the framework's own, also under `jit`. No result changes, and at most 256 MB are held.

        with dj.record() as recorded:
            train_for_a_few_steps()
        recorded.check()
    """
    recorder = Recorder()
    with recorder.recording(seeks_old_traces=True):
        yield Recording(recorder)
