"""Printing expressions as LaTeX and reading them back, and feeding the reader any text at all."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from derivjax.notes import load_notes
from derivjax.notes.text import vocabulary
from derivjax.notes.text.macros import Macros, split_tex
from derivjax.notes.text.parser import parse
from derivjax.notes.text.syntax import Node, latex, name, number, parenthesised, scripted
from derivjax.notes.text.tokens import classify


def read(text):
    return parse(classify(Macros().expand(split_tex(text))))


def _trees(children):
    bracket = st.sampled_from(["( )", "[ ]", r"\lVert \rVert", r"\lvert \rvert"])
    enclosed = st.builds(lambda pair, inner: Node("brackets", pair, (parenthesised(inner),)), bracket, children)
    script = st.builds(lambda kind, inner: Node(kind, "", (inner,)), st.sampled_from(["sub", "sup"]), children)
    factor = st.one_of(
        LEAVES,
        enclosed,
        st.builds(lambda base, above: scripted(base, (above,)), NAMES | enclosed, script),
        st.builds(lambda *args: Node("fraction", "", args), children, children),
        st.builds(lambda inner: Node("root", "", (number(2), inner)), children),
    )
    term = factor | st.builds(lambda *args: Node("product", "", args), factor, factor)
    signed = term | term.map(lambda inner: Node("minus", "", (inner,)))
    return term | st.lists(signed, min_size=2, max_size=3).map(lambda terms: Node("sum", "", tuple(terms)))


NAMES = st.sampled_from(["x", "W", r"\theta", r"\mathbf{\hat{y}}", r"\mathcal{L}", r"\mathrm{loss}"]).map(name)
LEAVES = NAMES | st.integers(0, 99).map(number) | st.sampled_from([Node("function", "log"), Node("function", "tr")])


@settings(max_examples=150)
@given(st.recursive(LEAVES, _trees, max_leaves=12))
def test_a_printed_tree_is_read_back(tree):
    assert read(latex(tree)) == tree


VALUES = {"a": 0.7, "b": -1.3, r"\beta": 0.4}
SPELLINGS = [
    ([r"{0} + {1}"], lambda x, y: x + y),
    ([r"{0} - {1}", r"-{1} + {0}"], lambda x, y: x - y),
    ([r"{0} {1}", r"{0} \cdot {1}", r"{0} \times {1}", r"{0}\,{1}"], lambda x, y: x * y),
    ([r"\frac{{{0}}}{{1 + {1}^2}}", r"{0} / (1 + {1}²)", r"{{{0} \over 1+{1}^{{2}}}}"], lambda x, y: x / (1 + y**2)),
    ([r"\tanh {0} + e^{{-{1}^2}}", r"tanh{0} + \exp(-{1}^2)"], lambda x, y: np.tanh(x) + np.exp(-(y**2))),
    ([r"|{0}| \max({0}, {1})", r"\sqrt{{{0}^2}} \max\{{{0}, {1}\}}"], lambda x, y: abs(x) * max(x, y)),
]


@st.composite
def _combined(draw, children):
    (left, x), (right, y) = draw(children), draw(children)
    templates, function = draw(st.sampled_from(SPELLINGS))
    wrap = draw(st.sampled_from(["({})", r"\left( {} \right)", r"\bigl[{}\bigr]"])).format
    return draw(st.sampled_from(templates)).format(wrap(left), wrap(right)), function(x, y)


@settings(max_examples=40)
@given(st.recursive(st.sampled_from(list(VALUES.items())), _combined, max_leaves=6))
def test_a_printed_expression_has_its_value(write, expression):
    text, value = expression
    f = load_notes(write(rf"$a, b, \beta \in \mathbb{{R}}$ $$f(a, b, \beta) := {text}$$")).functions["f"]
    with jax.enable_x64(True):
        assert f(*VALUES.values()) == pytest.approx(value)


PIECES = [
    *sorted(vocabulary.SYMBOLS)[::3],
    *r"x y i j A f d e 0 1 2.5 = = = + - ( ) { } { } _ ^ _i ^2 ^T ^{(i)} ' , | & \\ $ $$ % # #1".split(),
    *r"\frac \sum \partial \nabla \log \max \hat \mathbf \text \left \right \in \mathbb{R} \newcommand \sqrt".split(),
    *r"\begin{cases} \end{cases} \begin{aligned} \end{aligned} \begin{bmatrix} \end{bmatrix} \dots \quad".split(),
]


@settings(max_examples=150)
@given(
    st.lists(st.sampled_from(PIECES), max_size=14).map(" ".join) | st.text(max_size=30).filter(lambda t: "\0" not in t)
)
def test_no_text_makes_the_reader_raise(check, text):
    report = check(f"${text}$\n\n$$ x^2 = {text} $$\n\n$$ {text} = x $$\n\n<!-- derivjax: {text} -->")
    assert all(line.isprintable() for line in str(report).split("\n"))


@pytest.mark.parametrize(
    ("messy", "plain"),
    [
        (r"\dfrac12 {{x}_{i}}", r"\frac{1}{2} x_i"),
        (r"\boldsymbol\theta^\intercal \hat{\mathbf{y}}", r"\mathbf{\theta}^\top \mathbf{\hat y}"),
        (r"{\bf x}^{\rm T}", r"\mathbf{x}^T"),
        ("‖θ − α₁‖² · 𝐱", r"\|\theta - \alpha_1\|^2 \cdot \mathbf{x}"),
        (
            r"||x|| + \left\| y \right\| + |a||b|",
            r"\lVert x \rVert + \lVert y \rVert + \lvert a \rvert \lvert b \rvert",
        ),
        (r"ylog(p) + \operatorname{Tr} A", r"y \log(p) + \mathrm{tr} A"),
        (r"\underbrace{a + b}_{\text{both}} + \textcolor{red}{c}\,\!", "a + b + c"),
        (r"\newcommand{\pd}[2]{\frac{\partial #1}{\partial #2}} \pd Jw", r"\frac{\partial J}{\partial w}"),
        (r"\def\w{\mathbf{w}} \DeclareMathOperator{\cost}{cost} \cost(\w)", r"\mathrm{cost}(\mathbf{w})"),
    ],
)
def test_spellings_of_one_formula_give_one_tree(messy, plain):
    assert read(messy) == read(plain)
