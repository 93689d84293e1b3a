"""The words and numbers of a verdict: how a claim was read, where it is false, and what to declare."""

from collections.abc import Iterable

import numpy as np

from derivjax.notes.meaning.graph import Variable
from derivjax.notes.pages.page import Page
from derivjax.notes.verdicts.equation import Equation
from derivjax.notes.verdicts.trial import Witness

_MOST_ENTRIES = 30  # shown of one array


def declaration(equation: Equation, variable: Variable) -> str:
    r"""How a variable was read, as LaTeX that declares it so: `x^{(i)} \in \mathbb{R}^{n}`."""
    sizes = r" \times ".join(str(equation.graph.sizes.find(dim)) for dim in variable.shape[len(variable.letters) :])
    domain = variable.domain
    space = r"\{" + ", ".join(f"{value:g}" for value in domain.values) + r"\}" if domain.values else r"\mathbb{R}"
    if span := variable.span:
        space = rf"\{{{span.low or 1}, \dots, {equation.graph.sizes.find(span.high or span.dim)}\}}"
    return rf"{variable} \in {space}" + f"^{{{sizes}}}" * bool(sizes)


def declarations(equation: Equation, variables: Iterable[Variable]) -> list[str]:
    return list(dict.fromkeys(declaration(equation, variable) for variable in variables))


def directive(text: str, page: Page) -> str:
    """As it is typed in this kind of file."""
    is_latex = page.history.lines[0].file.lower().endswith(".tex")
    return f"% derivjax: {text}" if is_latex else f"<!-- derivjax: {text} -->"


def how_read(equation: Equation) -> list[str]:
    left, right = equation.reading.sides
    variables = [term.data for term in equation.graph.among(-1, "variable") if not term.data.hidden]
    listed = [declaration(equation, v) + " (inferred)" * (not v.declared) for v in variables]
    return [f"Read as: {left} = {right}", *([f"  with {', '.join(dict.fromkeys(listed))}"] if listed else [])]


def counterexample(equation: Equation, witness: Witness) -> list[str]:
    sizes = [f"{name} = {value}" for name, value in witness.sizes.items() if name[0] not in "?123456789"]
    values = [f"{v.name} = {_numbers(value)}" for v, value in witness.values.items() if not v.hidden]
    left, right = witness.left, witness.right
    worst = np.unravel_index(np.argmax(np.nan_to_num(abs(left - right))), left.shape)
    firsts = [equation.graph.sizes.bounds(index.data, witness.sizes)[0] for index in equation.free.values()]
    indices = [f"{letter} = {first + at}" for letter, first, at in zip(equation.free, firsts, worst)]
    entry = ", ".join(str(at + 1) for at in worst[len(firsts) :])
    digits = next((n for n in range(4, 17) if f"{left[worst]:.{n}g}" != f"{right[worst]:.{n}g}"), 17)
    point = [f"Counterexample: {', '.join([*sizes, *indices, *values])}"] if sizes or indices or values else []
    found = f"left {left[worst] + 0:.{digits}g}, right {right[worst] + 0:.{digits}g}"
    return [*point, f"  gives{f', in entry ({entry}),' * bool(entry)} {found}"]


def _numbers(value: np.ndarray) -> str:
    if value.size > _MOST_ENTRIES:
        return "(" + " × ".join(map(str, value.shape)) + " numbers)"
    return "[" + ", ".join(map(_numbers, value)) + "]" if value.ndim else f"{value + 0:.4g}"
