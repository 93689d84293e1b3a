"""Notation as strangers use it. Each true claim stands beside a false one, which the same reading must not pass."""

import pytest

SQUARE = r"$A, B \in \mathbb{R}^{n \times n}$, $x, u \in \mathbb{R}^n$. "


def twins(setup, left, right, wrong):
    return f"{setup} $${left} = {right}$$\n\n$${left} = {wrong}$$"


@pytest.mark.parametrize(
    "text",
    [
        twins(SQUARE, r"\nabla_x x^T x", r"[2x_1, 2x_2, \dots, 2x_n]^T", r"[x_1, x_2, \dots, x_n]^T"),
        twins(SQUARE, r"[2, \dots, 2] x", r"2 \sum_i x_i", r"\sum_i x_i"),
        twins(SQUARE, r"(1, x_1, \dots, x_n) (c, u_1, \dots, u_n)^T", "c + x^T u", "c - x^T u"),
        twins(SQUARE, r"\log(e^{x_1} e^{x_2} \cdots e^{x_n})", r"x_1 + \dots x_n", r"2 \sum_i x_i"),
        twins(
            SQUARE,
            r"\begin{bmatrix} A_{11} & \cdots & A_{1n} \\ & \ddots \\ A_{n1} & \cdots & A_{nn} \end{bmatrix} x",
            "Ax",
            "A^T x",
        ),
        twins("", r"(1 - t)(1 + t + t^2 + \dots + t^n)", "1 - t^{n+1}", "1 + t^{n+1}"),
        twins("$$g(t) = t^3$$", r"\frac{dg}{dt}(t)", "3t^2", "t^2"),
        twins("$$g(t) = t^3$$", r"\frac{dg}{dt}(a)", "3a^2", "a^2"),
        twins(
            SQUARE + "In Einstein's notation,",
            r"\frac{\partial (A_{ij} x_i u_j)}{\partial x_k}",
            "A_{kj} u_j",
            "A_{jk} u_j",
        ),
        twins(
            r"$$y_i = w t_i + \epsilon_i$$ $$Q = \sum_i \epsilon_i^2$$",
            r"\frac{\partial Q}{\partial w}",
            r"-2 \sum_i t_i \epsilon_i",
            r"2 \sum_i t_i \epsilon_i",
        ),
        twins(
            r"$$L = \sum_{i \in M} y_i w^T x_i$$", r"\nabla_w L", r"\sum_{i \in M} y_i x_i", r"-\sum_{i \in M} y_i x_i"
        ),
        twins(
            r"$$L = \frac{1}{|D|} \sum_{(x, y) \in D} (wx - y)^2$$",
            r"\partial_w L",
            r"\frac{2}{|D|} \sum_{(x, y) \in D} (wx - y) x",
            r"\frac{1}{|D|} \sum_{(x, y) \in D} (wx - y) x",
        ),
        twins(r"$$z^1 = a x$$ $$z^2 = b z^1$$", r"\frac{\partial z^2}{\partial x}", "ab", "-ab"),
        twins("", r"\frac{\partial}{\partial \phi} (\phi \varphi)", r"\varphi", r"2 \varphi"),
        twins(
            r"$$X = \begin{bmatrix} - x_1^T - \\ \vdots \\ - x_m^T - \end{bmatrix}$$",
            "X^T X w",
            r"\sum_{i=1}^m x_i x_i^T w",
            r"-\sum_{i=1}^m x_i x_i^T w",
        ),
        twins("$$f_1(t) = t^3$$", "f_1'(t)", "3t^2", "t^2"),
        twins("$$h(x) = a^T x$$", r"\frac{\partial h}{x_k}", "a_k", "-a_k"),
        twins(r"$$L = \sum_i \sum_j z_{ij}^2$$", r"\frac{\partial L}{\partial z_{kl}}", "2 z_{kl}", "z_{kl}"),
        twins("", r"\frac{d}{dx} (2 {x^2 + x})", "4x + 1", "4x + 2"),
        twins(r"$x \in \mathbb{R}^{100}$ $$k := e^{-\|x\|^2}$$", r"\nabla_x k", "-2kx", "2kx"),
        twins(r"$$s(t) := \frac{1}{1 + e^{700 - t}}$$", "s'(t)", "s(t) (1 - s(t))", "s(t) (1 + s(t))"),
        twins(
            r"$A \in \mathbb{R}^{30 \times 30}$",
            r"\operatorname{tr}(A + I)",
            r"\operatorname{tr} A + 30",
            r"\operatorname{tr} A - 30",
        ),
        twins(r"$$u = \mystery{x}$$ $$G(a) = (a - u)^2$$", "G'(a)", "2(a - u)", "a - u"),
        twins(SQUARE + "\n# Numbers\n", r"\frac{d}{dx} (x \sin x)", r"\sin x + x \cos x", r"\sin x - x \cos x"),
        twins(
            "",
            r"\mathbb{E}[(X - \mu)^2]",
            r"\mathbb{E}[X^2] - 2\mu \mathbb{E}[X] + \mu^2",
            r"\mathbb{E}[X^2] + 2\mu \mathbb{E}[X] + \mu^2",
        ),
        twins("", r"\int_0^1 a (t + 1) \, dt", r"a \int_0^1 (t + 1) dt", r"-a \int_0^1 (t + 1) dt"),
    ],
)
def test_the_true_claim_passes_and_its_twin_fails(verdicts, text):
    assert verdicts(text) == "pass fail"


@pytest.mark.parametrize(
    "text",
    [
        twins("", r"\arg\max_w e^{-(w - c)^2}", r"\arg\min_w (w - c)^2", r"\arg\min_w (w + c)^2"),
        twins("", r"\lim_{h \to 0} \frac{(x + h)^2 - x^2}{h}", r"\lim_{h \to 0} (2x + h)", r"\lim_{h \to 0} (x + h)"),
    ],
)
def test_the_true_claim_passes_and_its_twin_is_doubted(verdicts, text):
    assert verdicts(text) == "pass doubted"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r"$$\frac{d}{db} \int_0^b t \, dt = 0$$", "unchecked"),
        (r"$$\mathbb{E}[XY] = X \mathbb{E}[Y]$$", "unchecked"),
        (r"$$u = \mystery{x}$$ $$\frac{d}{dx} (xu) = u$$", "unchecked"),
        (r"$$\sum_{i \in A} x_i = \sum_{i \in B} x_i$$", "unchecked"),
        (r"$$1 + 3 + \dots + n = \sum_{i=1}^n i$$", "unchecked"),
        (r"$$w_j = w_j - a \frac{\partial}{\partial w_j} F(u)$$", "unchecked"),
        (r"$$\frac{\partial (ab)}{\partial c} = 2 \frac{\partial (ba)}{\partial c}$$", "unchecked"),
        (r"$$\frac{d}{d\theta} f_\theta(x) = 0$$ $$\frac{d}{dt} g(x) = 0$$", "unchecked unchecked"),
        (r"So $a^2 + b = 2c + 1$, that is $a^2 + b - 1 = 2c$.", "pass"),
        (r"$$\sum_{i=1}^{9} 1 = \sum_{j=1}^{12} 1 - 1$$", "fail"),
        ("$$z = w^2$$\n# Next\n" r"$$\frac{d}{dw} (wz) = z$$ $$\frac{d}{dw} (w + z) = 1$$", "unchecked unchecked"),
        (r"$$\overline{x^2} = \bar{x}^2$$", "unchecked"),
    ],
)
def test_what_was_not_understood_does_not_pass(verdicts, text, expected):
    assert verdicts(text) == expected


ROWS = r"$$\frac{\partial u^T x}{\partial x} = u^T$$ $$\frac{\partial x^T x}{\partial x} = 2x^T$$ "
COLUMNS = ROWS.replace("^T$", "$")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            r"$a, b > 0$ $$\partial_a \log a b = b/a$$ $$\partial_b \log a b = \log a$$ $$\partial_a \log a b = 1/a$$",
            "pass pass unchecked",
        ),
        (SQUARE + ROWS, "pass pass"),
        (SQUARE + COLUMNS + r"$$\frac{\partial u^T A x}{\partial x} = u^T A$$", "pass pass fail"),
        (r"$$g(s) = s^2$$ $$g'(s) = 2s$$ Next, $$g(s) = e^s$$ $$g'(s) = e^s$$ $$g'(s) = -e^s$$", "pass pass fail"),
        (r"$$J(w) = (w - y)^2$$ It is handier to take $$J(w) = \frac12 (w - y)^2$$ $$J'(w) = w - y$$", "doubted pass"),
        (r"At three, $\frac{d}{dx} x^2 = 2x = 6$.", "pass"),
        (r"$$\frac{d}{dx} x^3 = 3 r$$ Here, $$r := x^2$$", "pass"),
        (r"$$0 = -2 (a - bw) = a - bw$$", "unchecked unchecked"),
        (r"$$E = (y - wx)^2$$ Take $x = 2$, $y = 5$ and $w = 1$. $$\frac{dE}{dw} = -12$$", "pass"),
        (r"$$\mathrm{Var}(aX + b) = a^2 \mathrm{E}((X - \mathrm{E}(X))^2)$$", "pass"),
        (r"$$y = e^x$$ $$x = \log y$$ $$\frac{dy}{dx} = y$$", "pass pass"),
        (r"$$w_{t+1} = w_t - a g_t$$ $$\frac{d}{dx} x^2 = x + x = s$$ $$s = 2x$$", "pass pass"),
    ],
)
def test_a_section_has_one_reading_and_names_may_be_reused(verdicts, text, expected):
    assert verdicts(text) == expected


def test_a_chain_is_compared_across_an_operator_of_the_authors_own(check):
    chain = r"$$\frac{d}{dx} x^3 = \mathrm{chain}(x^2, x) = %s x^2$$"
    assert [check(chain % factor).claims[1].verdict for factor in "36"] == ["pass", "fail"]


def test_a_repair_blames_the_side_that_is_wrong(check):
    into, out_of = check(r"$$\frac{d}{dx} x^3 = 6x^2 = 3 x x$$").claims
    assert "right side is multiplied by 1/2" in into.message
    assert "left side is multiplied by 1/2" in out_of.message
    assert "left side is negated" in check(r"$$\sin x = \frac{d}{dx} \cos x$$").claims[0].message
