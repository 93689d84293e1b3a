"""Whole pages in the manner of lecture notes and blogs. A claim passes unless its line has a mark such as %fail."""

import re
from pathlib import Path

import pytest

from derivjax.notes import check_notes

PAGES = sorted((Path(__file__).parent / "pages").glob("*.md"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_claim_gets_the_verdict_that_its_line_expects(page):
    lines = page.read_text(encoding="utf-8").split("\n")
    marked = {n: found[1] for n, line in enumerate(lines, 1) if (found := re.search("%(fail|doubted|unchecked)", line))}
    report = check_notes(page, raise_exception=False)
    found = {c.line: "doubted" if c.doubted else c.verdict for c in report.claims if c.verdict != "pass"}
    assert found == marked, report.findings(verbose=True)
    assert sum(claim.verdict == "pass" for claim in report.claims) >= 10
