"""What a check returns."""

import html
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from derivjax.check.display import count, place
from derivjax.text import printable

Verdict = Literal["pass", "fail", "inconclusive"]
MistakeKind = (
    Literal["shape", "sign", "scale", "transpose", "term", "chain_factor", "entries", "region", "nonfinite", "other"]
    | Literal["cotangent", "swapped", "surrogate"]
    | Literal["size", "option", "layout", "side_effect", "precision"]  # it is right for the call that was given
)


class Mistake(NamedTuple):
    """What is wrong.

    Attributes:
        kind: such as "sign", "scale" or "term".
        factor: hand / true, for the wrong part.
        path: names that part. It is a leaf, such as "['w']", a tap, a rule's function or a step.
        source: its line in f, or else that of the edit which mends it, as "file.py:12".
    """

    kind: MistakeKind
    factor: float | None = None
    path: str = ""
    source: str | None = None


@dataclass(frozen=True)
class Fix:
    """One edit of the hand derivative's source, with which a whole new check has passed. No file is written.

    Attributes:
        file: the source file.
        line: where `old` begins.
        old: the line, or lines, as they are, without their indentation.
        new: the same, as they should be.
        points: at how many points the two then agreed.
        function: the derivative so edited; for an operation or a custom rule, the rule. A pickled report has None.
    """

    file: str
    line: int
    old: str
    new: str
    points: int
    function: Callable[..., Any] = field(compare=False, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Fix, (self.file, self.line, self.old, self.new, self.points, None)

    @property
    def lines(self) -> list[str]:
        """As a report prints it."""
        where = f"    {place((self.file, self.line))}  "
        diff = [f"{sign} {line}" for sign, text in (("-", self.old), ("+", self.new)) for line in text.split("\n")]
        diff = [where + diff[0], *(" " * len(where) + line for line in diff[1:])]
        return [f"With this edit, the two agree at {count(self.points, 'point')}:", *diff]


class Picture(NamedTuple):
    """The numbers behind `Report.plot`, all from one point."""

    hand: np.ndarray
    true: np.ndarray
    wrong: np.ndarray
    steps: np.ndarray
    remainders: np.ndarray  # of the Taylor expansion that the claim gives
    order: int  # of the claim; a right one leaves a remainder of the next order


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """The result of a check. It is true only on a pass, and prints as an explanation.

    Attributes:
        verdict: "pass", "fail", or "inconclusive" when the evidence is too thin for either.
        headline: the first line of the printed report, without the verdict.
        details: the lines that explain it.
        resolution: the smallest relative error that this run would have noticed.
        mistake: on a failure, what is wrong.
        counterexample: on a failure, the hand derivative's positional arguments at a simple point where it is wrong.
        yours: your derivative there, as NumPy arrays.
        true: the true derivative there. It is NaN where it was not measured.
        fix: on a failure, the edit that mends it, if one was found.
        holds_on: on a failure only away from the example, or off a manifold that it lies on, a domain
            on which a new check passes.
        findings: what is true but no mistake, such as overflow far out or a kink.
        unchecked: what the check left out, and why.
        points: how many points were judged.
        error: the worst relative difference seen at ordinary points.
        seed: replays the check.
    """

    verdict: Verdict
    headline: str
    details: tuple[str, ...] = ()
    resolution: float = float("inf")
    mistake: Mistake | None = None
    counterexample: tuple[Any, ...] | None = None
    findings: list[str] = field(default_factory=list)
    points: int = 0
    error: float = 0.0
    seed: int = 0
    picture: Picture | None = None
    unchecked: list[str] = field(default_factory=list)
    holds_on: Any = None
    fix: Fix | None = None
    yours: Any = None
    true: Any = None

    def __bool__(self) -> bool:
        return self.verdict == "pass"

    def __repr__(self) -> str:
        return self.text(self.verdict)

    def text(self, label: str) -> str:
        """As it prints, but under another label than its verdict."""
        replay = [] if self else [f"Replay: seed={self.seed}"]
        notes = [f"Note: {finding}" for finding in self.findings if finding not in self.unchecked]
        lines = [*self.details, *notes, *(f"Not checked: {line}" for line in self.unchecked), *replay]
        return printable("\n  ".join([f"{label.upper()}  {self.headline}", *lines]))

    def _repr_html_(self) -> str:
        colour = {"pass": "#1a7f37", "fail": "#cf222e", "inconclusive": "#9a6700"}[self.verdict]
        verdict, rest = html.escape(str(self)).split(" ", 1)
        style = f"border-left: 4px solid {colour}; padding-left: 0.8em; white-space: pre-wrap"
        return f'<pre class="tex2jax_ignore" style="{style}"><b style="color: {colour}">{verdict}</b> {rest}</pre>'

    def plot(self) -> Any:
        """A matplotlib figure of hand against true values, and of the Taylor remainder. Needs the `plot` extra."""
        from derivjax.check.report.drawing import draw

        if self.picture is None:
            raise ValueError(f"This report has no numbers to draw: {self.headline}")
        return draw(self.picture, printable(f"{self.verdict.upper()}  {self.headline}"))


class DerivativeError(AssertionError):
    """A check did not pass. `report` has the details."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report


def merged(reports: list[Report], headline: str) -> Report:
    """One pass from several."""
    return Report(
        "pass",
        headline,
        (resolution_line(max(r.resolution for r in reports)),),
        resolution=max(r.resolution for r in reports),
        findings=list(dict.fromkeys(finding for r in reports for finding in r.findings)),
        points=sum(r.points for r in reports),
        error=max(r.error for r in reports),
        seed=reports[0].seed,
        picture=reports[0].picture,
        unchecked=list(dict.fromkeys(line for r in reports for line in r.unchecked)),
    )


def resolution_line(resolution: float) -> str:
    return f"Resolution {resolution:.1e}: a larger relative error would have been noticed."


def conclude(report: Report, raise_exception: bool) -> Report:
    __tracebackhide__ = True
    if raise_exception and not report:
        raise DerivativeError(report)
    return report
