"""The verdict on one recorded call, with its report."""

import dataclasses
from typing import NamedTuple

from derivjax.check.engine.spec import Options
from derivjax.check.report import Report
from derivjax.check.rules.neighbourhoods import Structure
from derivjax.recording.verdicts import RuleVerdict


class NearFailure(NamedTuple):
    """What is known about a failure near the recorded call."""

    structure: Structure
    unused_outputs: list[int]
    approximates: bool


class Judged(NamedTuple):
    verdict: RuleVerdict
    report: Report
    summary: str = ""  # one line
    near: NearFailure | None = None


def doubt(headline: str, options: Options, *details: str) -> Judged:
    return Judged("inconclusive", Report("inconclusive", headline, details, seed=options.seed), headline)


def unsure(failure: Report, why: str, options: Options) -> Judged:
    return doubt(f"it differs from the derivative, but {why}", options, failure.headline, *failure.details)


def local(failure: Report, summary: str) -> Judged:
    return Judged("local", dataclasses.replace(failure, details=(f"It is {summary}.", *failure.details)), summary)
