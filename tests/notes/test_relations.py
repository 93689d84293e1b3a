"""Claims other than identities of whole arrays: bounds, proportionality, blocks, and steps in solving an equation."""

import pytest

LOG_NORMAL = r"\log \mathcal{N}(x \mid m, s^2)"
RIDGE = r"$X \in \mathbb{R}^{m \times n}$ $$X^T (Xw - y) + \lambda w = 0$$ $$(X^T X + \lambda I) w = X^T y$$ "
STEPS = r"$$s = \sum_t x_t$$ $$d_t = x_t - x_{t-1}$$ "


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r"$$x^2 + y^2 \ge 2xy$$", "pass"),
        (r"$u, v \in \mathbb{R}^n$ $$|u^T v| \le \|u\| \|v\|$$", "pass"),
        (r"$$e^t \le 1 + t$$", "fail"),
        (r"$$x^2 + y^2 \ge 2.01 xy$$", "unchecked"),  # false only near a line
        (r"$$\|u\|_1 \le 2.5 \|u\|_2$$", "unchecked"),  # false only at larger sizes
        (r"$$x^2 \le 4000$$", "unchecked"),  # false only far out
        (r"$a \in \mathbb{R}^n$ $$\|a\|_1 \le 5 \|a\|_2$$ $$\|a\|_1 \le \sqrt{n} \|a\|_2$$", "unchecked pass"),
        (r"$$e^x > 1 + x$$ $$x^2 + 9 > 6x$$ $$x^2 + 2 > 2x$$", "unchecked unchecked pass"),
        (r"$$-\mathbb{E}_{q(z)}[\log q(z)] \le 2$$", "unchecked"),  # true of a small table
        (r"$$f(t) \le 1$$", "unchecked"),
        (r"$$(x + 1)^2 < x^2 + 2x + 1$$", "unchecked"),
        (r"$$e^t \approx 1 + t$$", "unchecked"),
        (rf"$${LOG_NORMAL} = -\frac{{(x-m)^2}}{{2 s^2}} + \text{{const}}$$", "pass"),
        (rf"$${LOG_NORMAL} = -\frac{{(x-m)^2}}{{s^2}} + \text{{const}}$$", "fail"),
        (rf"$s > 0$ $${LOG_NORMAL} = -\frac{{(x-m)^2}}{{2 s^2}} + \log s + \text{{const}}$$", "doubted"),
    ],
)
def test_bounds_and_constants(verdicts, text, expected):
    assert verdicts(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (RIDGE + r"$$\hat w = (X^T X + \lambda I)^{-1} X^T y$$", "unchecked pass pass"),
        (RIDGE + r"$$\hat w = (X^T X - \lambda I)^{-1} X^T y$$", "unchecked pass fail"),
        (r"$$2ax - b = 0$$ $$x = \frac{b}{2a}$$", "unchecked pass"),
        (r"$$2ax - b = 0$$ $$x = \frac{b}{a}$$", "unchecked fail"),
        (r"$$\frac{h}{u} - \frac{t}{1 - u} = 0$$ $$u^* = \frac{t}{h + t}$$", "unchecked unchecked"),
        (r"$$f(x) = x^2 := x \cdot x := 2 x x$$", "pass fail"),
        (STEPS + r"$$d_t + d_{t-1} = x_t - x_{t-2}$$ $$d_t + d_{t-1} = x_t + x_{t-2}$$", "pass fail"),
        (r"$0 < a_t < 1$ $$x_t = a_t x_0 + n$$ $$\frac{x_t - n}{a_t} = x_0$$", "pass"),
        (r"$$(a+b)^2 =& (a+b)(a+b) =& \text{by definition} \\ =& a^2 + 2ab + \red{b^2}$$", "pass pass"),
        (r"$$z = wh$$ $$\frac{dL}{dh} = \frac{dL}{dz} \frac{dz}{dh} + \frac{dL}{dh}$$", "unchecked"),
        (r"$$\frac{d}{dx} x^3 = x^2 + 2x^2$$ As $\frac{d}{dx} x = 1$, $$= 3x^2$$", "pass pass pass"),
        (r"$$f(x) = 0 \equiv x \text{ is a root}$$ $$\frac{d}{dx} x^2 = x + x$$", "unchecked unchecked pass"),
    ],
)
def test_steps(verdicts, text, expected):
    assert verdicts(text) == expected


def test_block_matrices(verdicts):
    product = r"\begin{bmatrix} I & B \\ 0 & I \end{bmatrix} \begin{bmatrix} u \\ v \end{bmatrix}"
    claim = lambda top: rf"$${product} = \begin{{bmatrix}} {top} \\ v \end{{bmatrix}}$$"
    assert verdicts(r"$B \in \mathbb{R}^{m \times n}$" + claim("u + Bv") + claim("u - Bv")) == "pass fail"


def test_a_sign_within_a_block_is_named(check):
    shapes = r"$A \in \mathbb{R}^{n \times n}$, $B \in \mathbb{R}^{n \times m}$"
    inverse = r"\begin{pmatrix} A & B \\ 0 & I \end{pmatrix}^{-1}"
    (claim,) = check(
        shapes + rf"$${inverse} = \begin{{pmatrix}} A^{{-1}} & A^{{-1}} B \\ 0 & I \end{{pmatrix}}$$"
    ).claims
    assert (claim.verdict, claim.message.startswith("Wrong sign")) == ("fail", True)


def test_capitals_that_may_be_matrices_do_not_pass_by_commuting(verdicts):
    claim = r"$$\frac{d}{dt} (A + tB)^2 = 2 B (A + tB)$$"
    assert (verdicts(claim), verdicts(r"$A, B \in \mathbb{R}$" + claim)) == ("unchecked", "pass")


def test_a_case_that_only_the_text_names_is_not_failed(check):
    quotient = r"\frac{\partial}{\partial z_i} \frac{e^{z_j}}{\sum_k e^{z_k}}"
    worked = (
        r"e^{z_j} \frac{\partial}{\partial z_i} (\sum_k e^{z_k})^{-1} = -\frac{e^{z_j} e^{z_i}}{(\sum_k e^{z_k})^2}"
    )
    first, second = check(rf"$z \in \mathbb{{R}}^n$. Off the diagonal, $${quotient} = {worked}$$").claims
    assert (first.verdict, second.verdict) == ("unchecked", "pass")
    assert r"\ne" in first.remedies[0]


def test_an_overflow_on_the_way_is_no_counterexample(verdicts):
    total = r"\sum_i e^{o_i}"
    claim = rf"\frac{{e^{{o_k}}}}{{p}} \frac{{1}}{{({total})^2}} e^{{o_j}}"
    claim += rf" = \frac1p \frac{{e^{{o_k}}}}{{{total}}} \frac{{e^{{o_j}}}}{{{total}}}"
    assert verdicts(rf"$o \in \mathbb{{R}}^n$, $p \in \mathbb{{R}}$ $${claim}$$") == "pass"


def test_layers_that_only_their_index_letters_tell_apart(verdicts):
    page = r"$$z_j = \sum_i w_{ij} a_i$$ $$a_j = g(z_j)$$ $$z_k = \sum_j w_{jk} a_j$$ $$a_k = g(z_k)$$"
    page += r"$$E = \frac12 \sum_k (a_k - t_k)^2$$ $$\delta_k = (a_k - t_k) g'(z_k)$$"
    page += r"$$\frac{\partial E}{\partial w_{jk}} = \delta_k a_j$$"
    hidden = r"$$\frac{\partial E}{\partial w_{ij}} = %s g'(z_j) a_i \sum_k \delta_k w_{jk}$$"
    assert verdicts(page + hidden % "" + hidden % "-") == "pass pass fail"


def test_a_factor_that_fits_by_coincidence_is_not_named(check):
    """The squares of x - 2 mu have the same sum as those of x."""
    page = r"$$\mu := \frac1n \sum_{i=1}^n x_i$$ $$v := \frac1n \sum_{i=1}^n (x_i - \mu)^2$$"
    _, second = check(page + r"$$1 + v - 1 = v = \frac1n \sum_{i=1}^n x_i^2$$").claims
    assert (second.verdict, "multiplied by 2" in second.message) == ("fail", False)
