"""The rules: what is a claim, how ambiguous notation is read, and when a false claim fails."""

import pytest

import derivjax as dj

DATA = r"$X \in \mathbb{R}^{m \times n}$, $y \in \mathbb{R}^m$, $w \in \mathbb{R}^n$, $\lambda > 0$. "
SQUARE = r"$A, B \in \mathbb{R}^{n \times n}$, $x, u, v \in \mathbb{R}^n$. "
COST = DATA + r"$$J(w) := \frac12 \|Xw - y\|^2$$ "
SIGMOID = r"$$\sigma(z) := \frac{1}{1 + e^{-z}}$$ "
SOFTMAX = r"$z \in \mathbb{R}^K$ $$p = \operatorname{softmax}(z)$$ "


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r"$a, b, c \in \mathbb{R}$ $$a(b + c) = ab + ac$$", "pass"),
        (r"$$a(t) := t^2$$ $$a(b + c) = b^2 + 2bc + c^2$$", "pass"),
        (r"$W^{(2)} \in \mathbb{R}$ $$\frac{\partial W^{(2)} x}{\partial W^{(2)}} = x$$", "pass"),
        (r"$\theta, \theta_{MLE} \in \mathbb{R}^n$ $$\nabla_\theta \, \theta^T \theta_{MLE} = \theta_{MLE}$$", "pass"),
        (r"$\theta \in \mathbb{R}^2$ $$\theta^T \theta = \theta_1^2 + \theta_2^2$$", "pass"),
        (r"$\theta \in \mathbb{R}^2$ $$\theta^T \theta = \theta_0^2 + \theta_1^2$$", "pass"),
        (r"$\theta \in \mathbb{R}^2$ $$\theta^T \theta = \theta_1^2 + \theta_3^2$$", "unchecked"),
        (DATA + r"$$w^T w = \sum_{i=1}^m w_i^2$$", "unchecked"),
        (r"$$\nabla_x \|x - x_0\|^2 = 2(x - x_0)$$", "pass"),
        (r"$$h_\theta(x) := \theta^T x$$ $$\nabla_\theta h_\theta(u) = u$$", "pass"),
        (SQUARE + r"$$\frac{\partial (Ax)}{\partial x} = A^T$$", "unchecked"),
        (SQUARE + r"$$\frac{\partial u^T x}{\partial x} = u^T$$", "unchecked"),
        (SQUARE + r"$$R(x) := x^T A x$$ At the optimum, $$Ax = R(x) x$$", "unchecked"),
        (SQUARE + r"$$(Ax)' u = x' A' u$$", "pass"),
        (SQUARE + r"$$\sum_i x_i u_i + 1 = 1 + x \cdot u$$", "pass"),
        (SQUARE + r"$$|AB| = |A| |B|$$", "pass"),
        (r"$S \succ 0$ $$\nabla_S \log |S| = S^{-1}$$", "pass"),
        (SQUARE + r"$$\nabla_A \log |\det A| = A^{-1}$$", "fail"),
        (SQUARE + r"$$\Big( \sum_i x_i \Big)^2 = \sum_i x_i^2 + 2 \sum_{i<j} x_i x_j$$", "pass"),
        (SQUARE + r"$$\sum_{i=1}^{n-1} (x_{i+1} - x_i) = x_n - x_1$$", "pass"),
        (SQUARE + r"$$\sum_{i=1}^n \sum_{j=1}^i x_j = \sum_{j=1}^n (n - j + 1) x_j$$", "pass"),
        (SQUARE + r"$$s := \sum_i x_i - u_i$$ $$\nabla_u s = -\mathbf{1}$$", "pass"),
        (SOFTMAX + r"$$L = -\log p_y$$ $$\nabla_z L = p - e_y$$", "pass"),
        (SQUARE + r"$$\nabla_x \sum_{k'} x_{k'}^2 = (2x_1, \dots, 2x_n)^T$$", "pass"),
        (r"$$K(u, v) := u^T v$$ $$K_{ij} = K(x_i, x_j)$$ $$K_{ij} = K_{ji}$$", "pass"),
        (r"We fit $y = Xw$. $$J(w) = \|Xw - y\|^2$$ $$\nabla J = X^T (Xw - y)$$", "fail"),
        (SOFTMAX + r"$\delta_{ij}$ is 1 if $i = j$. $$\partial_{z_j} p_i = p_i (\delta_{ij} - p_i)$$", "fail"),
        (DATA + r"$$J(w) = \sum_{i=1}^m \log(1 + e^{x_i^T w})$$ $$J(0) = m \log 2$$ $$J(0) = \log 2$$", "pass fail"),
        (r"$$\frac{d}{dx} 1/2 x^2 = x$$", "pass"),
        (r"$$y = x^2$$ $$y' = 2x$$ $$y'' = 3$$", "pass fail"),
        (r"$$\frac{d}{dx} \max(0, x - 7) = [x > 6]$$", "fail"),
        (r"$$\frac{d}{dx} \sqrt{x^2} = 1$$", "fail"),
        (r"$W \in \mathbb{R}^{64 \times 784}$ $$\nabla_W \frac12 \|Wx\|^2 = W x x^T$$", "pass"),
    ],
)
def test_notation_is_read_by_the_rules(verdicts, text, expected):
    assert verdicts(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        COST + r"$$\nabla J = 0$$",
        COST + r"$$X^T X w = X^T y$$",
        COST + r"$$w = (X^T X)^{-1} X^T y$$",
        COST + r"$$\Rightarrow \nabla J = X^T y$$",
        COST + r"$$w = w - \lambda \nabla J$$",
        COST + r"$$\nabla J = X^T r$$",
        SQUARE + r"$$AB = BA$$",
        SQUARE + r"$$A = A^T$$",
        SQUARE + r"$$A^T A = I$$",
        SQUARE + r"$$Ax + u = Ax$$",
        SIGMOID + r"$$\sigma(z) = 0.5$$",
        SIGMOID + r"$$\sigma(2) = 0.88$$",
        SIGMOID + r"$$\sigma(z) = z$$",
        SIGMOID + r"$$g(z) := z \sigma(z)$$ $$2 g(z) = \sigma(z) + 1$$",
        SQUARE + r"$$R(x) := x^T A x$$ $$R(x) x = Ax$$",
        r"$$f(x) = 0$$",
        r"$$f(x, y) := xy$$ $$g(x, y) := x + y$$ $$\nabla f = \lambda \nabla g$$",
        r"$$x^2 = 2x + 1$$",
        r"$$\frac{dy}{dx} = 2x$$",
        r"$$\frac{\partial L}{\partial W} = \delta x^T$$",
        r"$$E[XY] = E[X] E[Y]$$",
        r"$U \in O(n)$ $$\nabla_x \|Ux\|^2 = 2x$$",
    ],
)
def test_what_may_not_be_an_identity_is_unchecked(verdicts, text):
    assert verdicts(text) in ("unchecked", "doubted")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (SIGMOID + r"$$\sigma(z) = 0.5$$ $$\sigma'(z) = \sigma(z) (1 - \sigma(z))$$", "unchecked pass"),
        (
            SIGMOID + r"$$\sigma(z) = 0.5$$ $$\sigma(z) + \sigma(-z) = 1$$ $$\sigma'(z) = 0$$",
            "unchecked pass unchecked",
        ),
        (SIGMOID + r"$$\sigma(z) = 0.5$$ $$a = 3t$$ $$\sigma(-z) = \sigma(z)$$", "unchecked fail"),
        (r"$$s = w^T u$$ $$s = 0$$ $$\nabla_w s = u$$ $$\nabla_w s = 2u$$", "unchecked pass fail"),
        (r"$$p = Xw$$ $$J = \|p - y\|^2$$ $$p = y$$ $$\nabla_w J = 2X^T (Xw - y)$$", "unchecked pass"),
        (r"$$p = Xw$$ $$J = \|p - y\|^2$$ $$\Rightarrow p = 2y$$ $$\nabla_w J = 2X^T (Xw - y)$$", "unchecked pass"),
        (r"$$f(x) = x^3$$ $$x = 1$$ $$f'(x) = 3x$$ $$f'(x) = 3$$ $$f'(x) = 2$$", "unchecked doubted pass fail"),
        (r"$$g(z) = \tanh z$$ With $g(z) = z$, $$g'(z) = 1$$", "pass"),
        (SOFTMAX + r"$$p_i = \frac{1}{K}$$ $$\sum_i p_i^2 = \|p\|^2$$", "unchecked pass"),
        (r"$$a = gx$$ $$b = x^2$$ $$c = e^a b$$ $$c = b$$ $$\frac{\partial c}{\partial g} = cx$$", "unchecked pass"),
        (r"$$J(w) = c w^2 + w$$ $$c = 1$$ $$J'(w) = 2w + 1$$ $$J'(w) = 2cw + 1$$", "unchecked doubted pass"),
        (r"$S \succ 0$, $u \in \mathbb{R}^n$ $$Su = cu$$ $$u^T S u = c u^T u = c$$", "unchecked pass unchecked"),
        (COST + r"$$w = 0$$ $$\nabla J = Xw - y$$", "unchecked fail"),
        (r"$$q(t) = 0$$ $$\frac{d}{dt} q(t)^2 = q(t) q'(t)$$", "unchecked fail"),
    ],
)
def test_a_condition_that_picks_a_point_redefines_nothing(verdicts, text, expected):
    assert verdicts(text) == expected


RIDGE = COST + "\n# Ridge\n" + r"$$J(w) = \frac12 \|Xw - y\|^2 + \frac{\lambda}{2} w^T w$$ "
TANH = SIGMOID + "\n# Next\n" + r"$$\sigma(z) = \tanh z$$ "


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (RIDGE + r"$$\nabla J = X^T (Xw - y)$$ $$\nabla J = X^T (Xw - y) + \lambda w$$", "unchecked pass"),
        (RIDGE + r"For $\lambda = 0$, $$\nabla J = X^T (Xw - y)$$", "unchecked unchecked"),
        (RIDGE + r"As $\lambda \to 0$, $$\nabla^2 J = X^T X$$", "unchecked unchecked"),
        (RIDGE + r"$$J(w) = \frac12 \|Xw - y\|^2$$ $$\nabla J = X^T (Xw - y)$$", "unchecked pass pass"),
        (TANH + r"$$\sigma'(z) = \sigma(z) (1 - \sigma(z))$$ $$\sigma'(z) = 1 - \sigma(z)^2$$", "unchecked pass"),
        (SIGMOID + r"Now $\sigma(z) = \tanh z$. $$\sigma'(z) = \sigma(z) (1 - \sigma(z))$$", "unchecked"),
        (r"$$f(x) = x^2$$ Let $$f(x) = 2x^2$$ $$f'(x) = 4x$$ $$f'(x) = 2x$$", "pass unchecked"),
        ("$$f(x) = x^2$$\n# Next\n$$f(x) = x^3 + 1$$ $$f'(x) = 3x^2$$ $$f'(x) = 2x$$", "pass unchecked"),
        (r"$$f(x) = x^2$$ $$f(x) = x^3 + 1$$ $$f'(x) = 3x^2$$ $$f'(x) = 2x$$", "pass unchecked"),
        (r"$$a = \max(0, z)$$ $$a = e^z$$ $$\frac{da}{dz} = a$$ $$\frac{da}{dz} = [z > 0]$$", "pass unchecked"),
        (
            r"$$a = z$$ $$L = a^2/2$$" "\n# Next\n" r"$$a = \tanh(uz)$$ $$L = a^2$$ $$\partial_a L = 2a$$",
            "unchecked doubted pass",
        ),
        (r"$$L = x^2$$ $$L = L + 1$$ $$\frac{dL}{dx} = 2x$$", "unchecked pass"),
        (SQUARE + r"$$x' = A^T x$$ $$\frac{\partial x'}{\partial x} = A^T$$", "pass"),
        (COST + r"$$J(w) = \frac12 r^T r$$ $$\nabla J = X^T (Xw - y)$$", "unchecked pass"),
        (r"$$f(x) = e^x$$ $$f(x) = 1 + x + \dots$$ $$f'(x) = f(x)$$", "unchecked pass"),
    ],
)
def test_a_claim_is_judged_by_the_newest_definition(verdicts, text, expected):
    assert verdicts(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (DATA + r"$X^T X = I$" "\n# Next\n" r"$$\nabla_w \|Xw\|^2 = 2w$$", "pass"),
        (
            COST + r"$$\nabla^2 J = X^T X$$ $$r = Xw$$ If $X^T X = I$, $$\nabla^2 J = I$$"
            "\n# Next\n"
            r"$$\nabla^2 J = I$$",
            "pass pass unchecked",
        ),
        (
            r"$$r(u) = \max(0, u)$$ If $u > 0$, $$r'(u) = 1$$ So $$r(u) = (u + |u|)/2$$ $$(r(u)^2)' = 2u$$",
            "pass pass fail",
        ),
        (r"$y \in \{0, 1\}$ $$l(p) = yp + (1 - y) p^2$$ Spam is $y = 1$, ham $y = 0$. $$l'(p) = y$$", "unchecked"),
    ],
)
def test_a_remark_in_passing_does_not_make_a_claim_pass(verdicts, text, expected):
    assert verdicts(text) == expected


def test_a_false_expansion_of_defined_names_fails(verdicts):
    assert verdicts(SIGMOID + r"$$\sigma(z) (1 - \sigma(z)) = \frac{e^{-z}}{1 + e^{-z}}$$") == "fail"


def test_updates_are_neither_claims_nor_definitions(check):
    report = check(DATA + r"$$w := w - \lambda X^T y$$ $$w \leftarrow 2w$$")
    assert report.claims == report.definitions == ()


def test_definitions_are_listed_since_a_typo_can_make_one(check):
    report = check(COST + "\n\n" + r"$$j(w) = \frac12 \|y - Xw\|^2$$")
    assert [(found.line, found.name) for found in report.definitions] == [(1, "J(w)"), (3, "j(w)")]
    assert "notes.md:3: defines j(w)" in report.findings(verbose=True)[-1]


def test_only_the_step_that_breaks_a_chain_fails(check):
    report = check("$$\n\\frac{d}{dx} x^3\n= 3x^2\n= 3x\n= x + 2x\n$$")
    assert [(claim.line, claim.verdict) for claim in report.claims] == [(3, "pass"), (4, "fail"), (5, "pass")]


def test_the_sides_around_an_unreadable_one_are_compared(check):
    report = check(r"$$x + x = 2x = \mystery{x} = x + x = 2x$$")
    assert [claim.verdict for claim in report.claims] == ["pass", "unchecked", "pass", "pass"]
    assert r"\mystery is not notation" in report.claims[1].message


def test_a_claim_that_needs_an_unreadable_definition_says_where_that_is(check):
    (claim,) = check("$$F(x) := \\oint_0^x t \\, dt$$\n\n$$F'(x) = 2x$$").claims
    assert (claim.verdict, "definition of F on line 1, contour integrals" in claim.message) == ("unchecked", True)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (COST + r"$$\nabla J = X^T (y - Xw)$$", "Wrong sign"),
        (DATA + r"$$\nabla_w \frac{1}{2m} \|Xw - y\|^2 = X^T (Xw - y)$$", "is multiplied by 1/m"),
        (COST + r"$$\nabla J = X (Xw - y)$$", r"X is replaced by X^{\top}"),
        (COST + r"$$\nabla J = Xw - y$$", "the left side is a vector of n and the right side is a vector of m"),
        (COST + r"$$\nabla J = X^T (Xw - y) + \lambda w$$", r"\lambda w is dropped"),
        (
            DATA + r"$$J := \|Xw\|^2 + \lambda w^T w$$ $$\nabla_w J = 2 X^T X w$$",
            r"leaves out what comes from the term \lambda w^T w",
        ),
        (SQUARE + r"$$(AB)^T = A^T B^T$$", "Wrong order"),
        (r"$$\frac{d}{dx} e^{ax} = e^{ax}$$", "multiplied by a"),
        (SIGMOID + r"$$\sigma'(z) = \sigma(z) (1 + \sigma(z))$$", r"the term \sigma(z) is negated"),
    ],
)
def test_the_mistake_is_named(check, text, words):
    (claim,) = check(text).claims
    assert (claim.verdict, words in claim.message) == ("fail", True), claim.message


def test_a_failure_shows_the_source_the_reading_and_a_counterexample(write):
    with pytest.raises(dj.DerivativeError) as raised:
        dj.check_notes(write(r"$$\frac{d}{dx} \sin x = \sin x$$"))
    assert str(raised.value).split("\n")[1:6] == [
        r"    | $$\frac{d}{dx} \sin x = \sin x$$",
        r"    Read as: \frac{\partial \sin(x)}{\partial x} = \sin(x)",
        r"      with x \in \mathbb{R} (inferred)",
        "    Counterexample: x = 0",
        "      gives left 1, right 0",
    ]


def test_a_claim_is_tried_at_unequal_sizes(verdicts):
    assert verdicts(DATA + r"$$\nabla_w \frac1m w^T w = \frac2n w$$ $$\nabla_w \frac1n w^T w = w$$") == "unchecked fail"


QUADRATIC = r" $$\nabla_x (x^T A x) = 2Ax$$"
CROSS_ENTROPY = r" $$L = -\sum_k y_k \log p_k$$ $$\nabla_z L = p - y$$"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (SQUARE + QUADRATIC, "fail"),
        (SQUARE + "$A$ need not be symmetric." + QUADRATIC, "doubted"),
        (SQUARE + "$B$ is symmetric." + QUADRATIC, "fail"),
        (SQUARE + "Some authors take $A$ to be symmetric." + QUADRATIC, "unchecked"),
        (r"Let $A \in \mathbb{R}^{n \times n}$ be symmetric." + QUADRATIC, "pass"),
        (SQUARE + QUADRATIC + "<!-- derivjax: assume A = A^T -->" + QUADRATIC, "fail pass"),
        (SOFTMAX + r"$y \in \mathbb{R}^K$" + CROSS_ENTROPY, "fail"),
        (SOFTMAX + r"$y \in \{0, 1\}^K$ <!-- derivjax: assume \sum_k y_k = 1 -->" + CROSS_ENTROPY, "pass"),
        (SQUARE + r"<!-- derivjax: assume Av = cv --> $$v^T A A v = c^2 v^T v = -c v^T A v$$", "pass fail"),
        (r"<!-- derivjax: assume a > b --> $$|a - b| = a - b$$", "pass"),
        (COST + r"$$\nabla J = X^T r$$ where $r = Xw - y$.", "pass"),
        (COST + r"$$\nabla J = X^T r$$ where $r = y - Xw$.", "fail"),
        (r"<!-- derivjax: asume x --> $$x + x = 2x$$", "unchecked pass"),
    ],
)
def test_conditions(verdicts, text, expected):
    assert verdicts(text) == expected


def test_shapes_that_cannot_be_inferred_get_a_declaration_to_paste(check, verdicts):
    text = r"$$\frac{d}{dt} (A + tB)^2 = 2 B (A + tB)$$"
    (claim,) = check(text).claims
    assert claim.verdict == "unchecked"
    assert verdicts(claim.message[claim.message.index("<!--") :] + text) == "pass"


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        (r"$$\newcommand{\a}{\a\a} \a = 1$$", "macros expand to more than the limit"),
        (r"$$\newcommand{\a}[1]{\a{#1#1}} \a x = 1$$", "macros expand to more than the limit"),
        ("$$" + "(" * 500 + "x" + ")" * 500 + " = x$$", "nest deeper than the limit"),
        ("$$" + "{" * 500 + "x" + "}" * 500 + " = x$$", "nest deeper than the limit"),
        ("$$" + r"\log " * 3000 + "x = x + 1$$", "nests deeper than the limit"),
        ("$$" + "x + " * 20_000 + "x = x$$", "more than the limit"),
        (r"$x \in \mathbb{R}^{1000000000}$ $$99 x^T x = 99 \|x\|^2$$", "limit of 1,000,000 entries"),
        (r"$$\sum_{i=1}^{1000000000} 2i = \sum_{i=1}^{1000000000} i$$", "limit of 1,000,000 entries"),
        (r"$$\frac{d^9}{dx^9} x = 0$$", "higher order than the limit"),
        (
            "".join(f"$$f_{{{n + 1}}}(x) := f_{{{n}}}(f_{{{n}}}(x))$$" for n in range(30)) + "$$f_{30}(x) = x$$",
            "operations",
        ),
    ],
    ids=lambda value: value[:24],
)
def test_past_a_limit_one_claim_is_refused_and_the_rest_are_checked(check, text, limit):
    refused, other = check(text + "\n\n$$1 + 1 = 2$$").claims
    assert (refused.verdict, limit in refused.message, other.verdict) == ("unchecked", True, "pass"), refused.message


def test_a_reading_that_the_section_chose_is_also_tried_on_symmetric_matrices(verdicts):
    """Beside z^T, a prime is first read as part of a name. Only the other claims show that it is a transpose."""
    page = r"$$z^T z = \|z\|^2$$ $z \in \mathbb{R}^n$. Note that M is symmetric. "
    page += "$$(C z)' u = z' C' u$$ $$(D z)' u = z' D' u$$ $$z' C' M D z = z' D' M C z$$"
    assert verdicts(page).split()[-1] == "unchecked"
