"""Findings as the workflow commands of GitHub Actions, which show them beside the lines of a pull request."""

import secrets
from collections.abc import Sequence

from derivjax.notes.report import ClaimReport
from derivjax.text import printable

_IN_MESSAGE = str.maketrans({"%": "%25", "\n": "%0A"})
_IN_PROPERTY = {**_IN_MESSAGE, **str.maketrans({":": "%3A", ",": "%2C"})}


def annotation(claim: ClaimReport) -> str:
    """A line of a notebook's cell is no line of its file, so there the title gives the place."""
    title = f"derivjax: {claim.label}"
    if claim.cell:
        properties = {"file": claim.file, "title": f"{title}, on line {claim.line} of cell {claim.cell}"}
    else:
        properties = {"file": claim.file, "line": claim.line, "col": claim.column, "title": title}
    listed = ",".join(f"{key}={printable(str(value)).translate(_IN_PROPERTY)}" for key, value in properties.items())
    level = "error" if claim.verdict == "fail" else "warning"
    return f"::{level} {listed}::{printable(claim.message).translate(_IN_MESSAGE)}"


def as_text(lines: Sequence[str]) -> list[str]:
    """`lines`, between marks that keep the runner from obeying any command in them."""
    token = secrets.token_hex(16)
    return [f"::stop-commands::{token}", *lines, f"::{token}::"]
