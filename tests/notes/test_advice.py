"""What an author is told to add, and that adding it works."""

import pytest

from derivjax.notes.report import summary

PAGES = {
    "unknown command": r"$$\frac{d}{dx} \hilite{x^3} = 3x^2$$" "\n\n" r"$$\hilite{x} + x = 2x$$",
    "shapes": r"$$\frac{d}{dt} (A + tB)^2 = 2 B (A + tB)$$",
    "after code": "```python\nx = 1\n```\n" r"$$\frac{d}{dt} (A + tB)^2 = 2 B (A + tB)$$",
    "a mean in words": "Here $c$ is the mean.\n\n" r"$$s = \sum_{i=1}^n (r_i - c)^2 = \sum_{i=1}^n r_i^2 - n c^2$$",
    "an independence": r"$$p(x, y, z) = p(x) p(y \mid x) p(z \mid x, y) = p(x) p(y \mid x) p(z \mid y)$$",
}


@pytest.mark.parametrize("name", ["notes.md", "notes.tex"])
@pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)
def test_with_the_advice_every_claim_passes(check, page, name):
    before = check(page, name)
    lines = page.split("\n")
    for root in sorted(before.root_causes, key=lambda root: -root.line):
        lines.insert(root.line - 1, root.advice)
    after = check("\n".join(lines), name)
    assert (before.verdict, after.verdict) == ("unchecked", "pass")
    gained = sum(claim.verdict == "unchecked" for claim in before.claims)
    assert sum(root.claims for root in before.root_causes) == gained


def test_no_advice_is_given_that_would_cost_a_verdict(check):
    page = PAGES["shapes"] + "\n\n" + r"$$(AB)^T = A^T B^T$$"
    report = check(page)
    assert report.claims[1].verdict == "fail"
    assert [root.advice for root in report.root_causes if root.advice] == []


def test_claims_are_grouped_by_the_line_that_blocks_them(check):
    report = check("$$F(x) := \\oint x \\, dt$$\n\n$$F'(x) = 2x$$\n\n$$F''(x) = 2$$")
    assert [(root.line, root.claims, root.advice) for root in report.root_causes] == [(1, 2, None)]
    assert "notes.md:1: In the definition of F" in summary([report])[-1]


def test_what_is_given_holds_for_one_display(verdicts):
    claim = r"$$g(t) = a^2 + ab = 2a^2$$ "
    assert verdicts("<!-- derivjax: given b = a --> " + claim + claim.replace("g(", "h(")).startswith("pass unchecked")


def test_a_stray_bracket_is_a_typo_at_its_column(check):
    (claim,) = check("Text.\n\n$$(a + b))^2 = a^2 + 2ab + b^2$$").claims
    assert (claim.label, claim.line, claim.column) == ("typo", 3, 10)


@pytest.mark.parametrize(
    ("before", "stray", "after"),
    [
        (r"\frac{d}{dx} x^2 = \frac{4x}", "{", "2"),
        (r"\frac{d}{dx} e^", "{", "2x = 2 e^{2x}"),
        (r"\frac{d}{dx} x^3 = 3 x^2", "}", ""),
        (r"\frac{d}{dx} \hat", "{", "x = 1"),
        (r"\label", "{", r"eq \frac{d}{dx} x^2 = 3x"),
        (r"\newcommand{\twice}[1]{2 #1} \frac{d}{dx} \twice", "{", "x = 3"),
        (r"f(x) := \sqrt", "{", "x"),
    ],
)
def test_a_stray_brace_is_a_typo_at_its_column(check, before, stray, after):
    (claim,) = check(f"$${before}{stray}{after}$$").claims
    assert (claim.label, claim.column) == ("typo", len("$$" + before + stray))


def test_a_stray_brace_spoils_only_its_own_side(verdicts):
    assert verdicts(r"$$\frac{d}{dx} x^2 = x + x = 2x = \frac{4x}{2$$") == "pass pass typo"


def test_a_brace_that_is_escaped_for_markdown_is_no_typo(verdicts):
    cases = r"\begin{array}{ll} 1 & x > 0 \\ -1 & x < 0 \end{array}"
    assert verdicts(rf"$$\frac{{d}}{{dx}} |x| = \left\\{{ {cases} \right.$$") == "pass"


def test_only_an_interval_may_be_half_open(verdicts):
    assert verdicts(r"$p \in (0, 1]$ $$\frac{d}{dx} (x + p)^2 = 2(x + p]$$") == "typo"


def test_advice_goes_before_a_table(check):
    report = check("Text.\n\n| Rule |\n| --- |\n| $" + PAGES["shapes"].strip("$") + "$ |")
    assert [root.line for root in report.root_causes if root.advice] == [3]


def test_a_claim_has_the_column_of_its_sign(check):
    line = r"> So $$x + x = 2x \le x^2 + 1$$"
    assert [claim.column for claim in check(line).claims] == [line.index("=") + 1, line.index(r"\le") + 1]


def test_a_message_keeps_the_case_of_a_symbol(check):
    (claim,) = check(r"$$\frac{dy}{dx} = 2x$$").claims
    assert not claim.message.startswith("Y")
