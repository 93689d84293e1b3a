"""The kinds of edit, in the order in which they are tried. Each lists candidates, and a trial throws out the wrong."""

import ast
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from derivjax.check.fixes import edits
from derivjax.check.fixes.edits import Edit
from derivjax.check.fixes.numbers import literal
from derivjax.check.fixes.slopes import slopes_of
from derivjax.check.fixes.small_edits import MOST_SWAPPED, small
from derivjax.check.fixes.writer import Writer, bracketed, product

_MOST_LITERALS = 8


def renamings(at: Writer) -> Iterator[Edit]:
    """Another name in scope, another number, or a small function of the value."""
    if not at.is_number:
        yield from _unpackings(at)
        return
    yield from (at.edit(formula, edits.NAME) for formula in _other_numbers(at))
    if isinstance(at.node, ast.Name | ast.Attribute | ast.Subscript | ast.Constant):
        yield from _other_names(at)
    if at.seen.is_floating and not isinstance(at.node, ast.Constant):
        formulas = [f"{at.own}**2", f"1 - {at.own}", f"1 / {at.own}"]
        formulas += [at.call(name, at.own) for name in ("abs", "sign", "sqrt", "exp")]
        yield from (at.edit(formula, edits.MISSING) for formula in formulas)
        if len(at.shape) == 1 and at.library != "torch" and "numpy" in at.site.names.modules:
            yield at.edit(at.without_first_entry(at.own), edits.MISSING, 0.5)


def _unpackings(at: Writer) -> Iterator[Edit]:
    """As of saved tensors, in another order than they were saved."""
    targets = []
    if isinstance(at.parent, ast.Assign):
        targets = getattr(at.parent.targets[0], "elts", [])
    if len(targets) != len(at.site.items):
        return
    floating = [i for i, is_floating in enumerate(at.site.items) if is_floating]
    for i, j in itertools.combinations(floating[:MOST_SWAPPED], 2):
        order = list(range(len(targets)))
        order[i], order[j] = j, i
        formula = ", ".join(f"{at.own}[{k}]" for k in order)
        texts = {at.file.span(targets[k]): at.file.segment(targets[order[k]]) for k in (i, j)}
        yield at.edit(formula, edits.SWAPPED, 1.0, statement=at.file.segment(at.parent, texts))


def _other_numbers(at: Writer) -> Iterator[str]:
    number = at.seen.number
    if isinstance(at.node, ast.Constant) and number is not None:
        for other in dict.fromkeys([number + 1, number - 1, 0, 1, *list(at.clues.literals)[:_MOST_LITERALS]]):
            may_be_a_size = not at.clues.constants.isdisjoint([abs(other), abs(other) + 1])  # or a size less 1
            if other != number and not may_be_a_size:
                yield literal(other)
    elif isinstance(at.parent, ast.BinOp) and isinstance(at.parent.op, ast.Pow) and not at.shape:
        yield f"{at.own} - 1"
        yield f"{at.own} + 1"


def _other_names(at: Writer) -> Iterator[Edit]:
    for name, seen in at.names.items():
        if name != at.site.text and seen.is_floating and (seen.shape == at.shape or at.may_reshape):
            cost = 0.0 if name.isidentifier() else 0.3
            if isinstance(at.node, ast.Constant):
                cost += 0.5
            yield at.edit(name, edits.NAME, cost)


def _takes_factors(at: Writer) -> bool:
    return at.is_number and not at.is_inside(ast.Mult, ast.Div, ast.USub)


def _takes_terms(at: Writer) -> bool:
    return at.seen.is_floating and not at.is_inside(ast.Add, ast.Sub)


def _times(at: Writer, factor: str, cost: float = 0.0) -> Edit:
    is_one = isinstance(at.node, ast.Constant) and at.node.value == 1
    return at.edit(factor if is_one else product(at.own, factor), edits.SLOPE, cost)


def _plus(at: Writer, term: str, cost: float = 0.0) -> Edit:
    term = bracketed(term)
    return at.edit(f"{at.own} + {term}", edits.TERM, cost, term=term)


def hinted(at: Writer) -> Iterator[Edit]:
    """The factor or the term that the diagnosis of f found missing, in the names of the line that it blamed."""
    named = {name: seen for name, seen in at.names.items() if name in at.hint.names}
    if at.hint.operation and _takes_factors(at):
        operation = at.hint.operation.split()[-1]
        operations = None
        if slopes_of([operation], at.clues):
            operations = [operation]
        for factor in (*at.slopes_at(named or at.names, operations), *at.fitting(named)):
            yield _times(at, factor)
    elif not at.hint.operation and _takes_terms(at):
        yield from (_plus(at, name) for name in at.fitting(named))


def factors(at: Writer) -> Iterator[Edit]:
    """Times or over a value in scope."""
    if _takes_factors(at):
        for name in at.fitting(at.names):
            yield _times(at, name, -0.5)
            yield _times(at, f"1 / {name}", -0.4)


def slopes(at: Writer) -> Iterator[Edit]:
    """Times the slope of one of f's operations."""
    if _takes_factors(at):
        yield from (_times(at, slope) for slope in at.slopes_at(at.names))


def terms(at: Writer) -> Iterator[Edit]:
    """Plus a constant, a value in scope, or the slope of a penalty."""
    if not _takes_terms(at):
        return
    yield _plus(at, "1", -0.5)
    for name in at.fitting(at.names):
        yield _plus(at, name)
        seen = at.names.get(name)
        if seen and seen.shape == at.shape and seen.is_floating:
            yield _plus(at, at.call("sign", name), 0.5)
            if len(at.shape) == 1 and at.library != "torch":
                yield _plus(at, at.without_first_entry(name), 0.5)
    if len(at.shape) == 2 and at.shape[0] == at.shape[1]:
        yield _plus(at, f"{at.own}.T")
    for axis in at.axes:
        yield _plus(at, at.reduced(at.own, "mean", axis), 0.5)


def other_slopes(at: Writer) -> Iterator[Edit]:
    """The slope of one of f's operations, in place of the value or of all but the first factor of a long product."""
    if not at.seen.is_floating or isinstance(at.node, ast.Name | ast.Attribute | ast.Subscript):
        return
    first_factor, count = at.node, 1
    while isinstance(first_factor, ast.BinOp) and isinstance(first_factor.op, ast.Mult | ast.Div):
        first_factor, count = first_factor.left, count + 1
    used = {node.id for node in ast.walk(at.node) if isinstance(node, ast.Name)}
    names = dict(sorted(at.names.items(), key=lambda item: item[0] not in used))
    cost = 0.01 * len(at.site.text)
    for slope in (*at.fitting(names), *at.slopes_at(names)):
        yield at.edit(slope, edits.WRONG_SLOPE, cost)
        if count > 2:
            yield at.edit(product(at.ref(first_factor), slope), edits.WRONG_SLOPE, cost)


def compound(at: Writer) -> Iterator[Edit]:
    """Factors and terms that are made of expressions, or of two values."""
    if not at.seen.is_floating:
        return
    for phrase in at.fitting(at.phrases):
        yield from (_times(at, phrase, 0.5), _times(at, f"1 / {phrase}", 0.5), _plus(at, phrase, 0.5))
    alike = [name for name, seen in (at.names | at.phrases).items() if seen.shape == at.shape and seen.is_floating]
    for a, axis in itertools.product(alike, at.axes):  # as behind a softmax, or a normalisation
        along = at.reduced(f"({at.own} * {a})", "sum", axis)
        for term in (along, f"{a} * {along}", f"{a} * {at.reduced(at.own, 'sum', axis)}"):
            yield _plus(at, term, 1)
    yield from (_plus(at, slope, 1) for slope in at.slopes_at(at.names))
    yield from (_times(at, slope, 1) for slope in at.slopes_at(at.phrases))
    yield from (_plus(at, f"{a} * {b}", 1) for a, b in itertools.combinations(at.fitting(at.names), 2))
    yield from (_plus(at, term, 1) for term in _matrix_products(at))
    for a, b, axis in itertools.product(alike, alike, at.axes):
        yield _plus(at, f"{a} * {at.reduced(f'({b} * {a})', 'sum', axis)}", 1.5)


def _matrix_products(at: Writer) -> Iterator[str]:
    """Those of two values in scope that have the site's shape."""
    for (a, matrix), (b, other) in itertools.permutations(at.names.items(), 2):
        if len(matrix.shape) != 2:
            continue
        for text, (rows, columns) in ((a, matrix.shape), (f"{a}.T", matrix.shape[::-1])):
            if other.shape[:1] == (columns,) and (rows, *other.shape[1:]) == at.shape:
                yield f"{text} @ {b}"


class Kind(NamedTuple):
    candidates: Callable[[Writer], Iterator[Edit]]
    takes_a_coefficient: bool = True  # whether a constant multiple of what it adds is as good a guess


# The edits of one round compete, and the likeliest is printed. A later round is tried only if none of them holds.
FIRST_ROUND = (Kind(small, takes_a_coefficient=False),)  # beside the constant factors, which the search measures
LATER_ROUNDS = (
    (Kind(hinted),),
    (Kind(renamings, takes_a_coefficient=False),),
    (Kind(factors), Kind(slopes)),
    (Kind(terms),),
    (Kind(other_slopes),),
)
LAST_ROUND = (Kind(compound),)
