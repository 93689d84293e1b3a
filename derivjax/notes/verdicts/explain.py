"""The words and numbers of a verdict: how a claim was read, where it is false, and what to declare."""

import math
from collections.abc import Mapping

import numpy as np

from derivjax.notes.meaning.graph import Variable
from derivjax.notes.meaning.sizes import Dim
from derivjax.notes.pages.page import Page
from derivjax.notes.verdicts.equation import Equation
from derivjax.notes.verdicts.trial import Witness

_MOST_ENTRIES = 30  # shown of one array


def declaration(equation: Equation, variable: Variable, names: Mapping[str, str] | None = None) -> str:
    r"""How a variable was read, as a declaration: `x^{(i)} \in \mathbb{R}^{n}`. `names` are for open sizes."""

    def size(dim: Dim) -> str:
        dim = equation.graph.sizes.find(dim)
        return str(dim._replace(name=(names or {}).get(dim.name, dim.name)))

    if variable.span:
        space = rf"\{{{variable.span.low or 1}, \dots, {size(variable.span.high or variable.span.dim)}\}}"
    elif variable.domain.values:
        space = r"\{" + ", ".join(f"{value:g}" for value in variable.domain.values) + r"\}"
    elif (variable.domain.low, variable.domain.high) == (0, math.inf):
        space = r"\mathbb{R}_{+}"
    else:
        space = r"\mathbb{R}"
    sizes = r" \times ".join(map(size, variable.shape[len(variable.letters) :]))
    return rf"{variable} \in {space}^{{{sizes}}}" if sizes else rf"{variable} \in {space}"


def directive(text: str, page: Page) -> str:
    """As it is typed in this kind of file."""
    is_latex = page.history.lines[0].file.lower().endswith(".tex")
    return f"% derivjax: {text}" if is_latex else f"<!-- derivjax: {text} -->"


def how_read(equation: Equation) -> list[str]:
    sides = equation.reading.sides or equation.question.sides
    lines = [f"Read as: {sides[0]} {equation.question.relation} {sides[1]}"]
    listed = {}
    for variable in equation.named_variables():
        listed[declaration(equation, variable) + ("" if variable.declared else " (inferred)")] = None
    if listed:
        lines.append(f"  with {', '.join(listed)}")
    if equation.subject:
        lines.append(f"  as functions of {equation.subject}, each compared with its value at another point")
    return lines


def counterexample(equation: Equation, witness: Witness) -> list[str]:
    left, right = witness.left, witness.right
    worst = np.unravel_index(np.argmax(np.nan_to_num(abs(left - right))), left.shape)
    firsts = [equation.graph.sizes.bounds(index.data, witness.sizes)[0] for index in equation.free.values()]
    point = [f"{name} = {value}" for name, value in witness.sizes.items() if name[0] not in "?123456789"]
    point += [f"{letter} = {first + at}" for letter, first, at in zip(equation.free, firsts, worst)]
    point += [f"{found.name} = {_numbers(value)}" for found, value in witness.values.items() if not found.hidden]
    if equation.reading.tables:
        point.append(f"random tables for {', '.join(equation.reading.tables)}")
    entry = ", ".join(str(at + 1) for at in worst[len(firsts) :])
    where = f", in entry ({entry})," if entry else ""
    values = f"  gives{where} {_told_apart(left[worst], right[worst])}"
    return [f"Counterexample: {', '.join(point)}", values] if point else [values]


def _told_apart(left: float, right: float) -> str:
    digits = next((n for n in range(4, 17) if f"{left:.{n}g}" != f"{right:.{n}g}"), 17)
    return f"left {left + 0:.{digits}g}, right {right + 0:.{digits}g}"


def _numbers(value: np.ndarray) -> str:
    if value.size > _MOST_ENTRIES:
        return "(" + " × ".join(map(str, value.shape)) + " numbers)"
    return "[" + ", ".join(map(_numbers, value)) + "]" if value.ndim else f"{value + 0:.4g}"
