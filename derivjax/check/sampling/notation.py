"""Reads declared shapes, in jaxtyping's notation: "batch d", "*batch 3", "... n+1"."""

import ast
import operator
from collections.abc import Mapping, Sequence
from typing import Any

_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.FloorDiv: operator.floordiv}


def is_variadic(notation: str) -> bool:
    return any(map(_is_many, notation.split()))


def _is_many(word: str) -> bool:
    return word == "..." or word.lstrip("#_?").startswith("*")


def axis_names(notation: str, shape: Sequence[int], array: str) -> list[str | None]:
    """For each axis a name, a formula of names, or None if its size is fixed. An anonymous axis gets its own name."""
    words, names = notation.split(), []
    misfit = ValueError(f"The shape {notation!r} does not fit {array}, whose shape is {tuple(shape)}.")
    variadic = sum(map(_is_many, words))
    extra = len(shape) - len(words) + variadic  # axes that the variadic word stands for
    if variadic > 1 or extra < 0 or (extra and not variadic):
        raise misfit
    for word in words:
        name = word.rpartition("=")[2].lstrip("#*?")
        positions = range(extra, 0, -1) if _is_many(word) else [0]
        for from_end in positions:
            size = shape[len(names)]
            if ("#" in word and size == 1) or "{" in name:  # it broadcasts, or is an f-string
                names.append(None)
            elif not name.isdecimal():
                names.append(_label(name, from_end, size, anonymous=f"{array}:{len(names)}"))
            elif size == int(name):
                names.append(None)
            else:
                raise misfit
    return names


def _label(name: str, from_end: int, size: int, anonymous: str) -> str:
    """`from_end` counts the axes of a variadic word, from 1. It is 0 for any other word."""
    if name == "...":  # it stands for the same axes wherever their sizes agree
        return f"...{from_end}:{size}"
    if name.startswith("_") or not name:
        return anonymous
    return f"{name}:{from_end}" if from_end else name


def is_formula(name: str) -> bool:
    return ":" not in name and not name.isidentifier()


def evaluate(formula: str, sizes: Mapping[str, int]) -> int:
    def value(node: Any) -> int:
        if isinstance(node, ast.BinOp):
            return _OPERATORS[type(node.op)](value(node.left), value(node.right))
        if isinstance(node, ast.Name):
            return sizes[node.id]
        return operator.index(node.value)

    try:
        return value(ast.parse(formula, mode="eval").body)
    except (SyntaxError, KeyError, AttributeError, TypeError, ZeroDivisionError, RecursionError):
        raise ValueError(
            f"Cannot work out the size {formula!r}. It may hold whole numbers, + - * //, and the names of other axes."
        ) from None
