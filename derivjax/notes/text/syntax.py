r"""The syntax tree of a formula, and printing it as LaTeX.

The parser makes these kinds of node:

    number, name, function, operator, dots   leaves; `text` says which
    list, relation     items, with the separators or relations between them in `text`, split by blanks
    sum                terms; a subtracted one is a `minus` node
    product            factors, with `times` leaves for the signs that were written between them
    scripted           a base, then `sub`, `sup` and `postfix` nodes
    brackets           one child; `text` holds the two brackets, and is empty for braces
    fraction, binomial, root, table (of `row`s)

phrases.py then rewrites products, and adds:

    call               a function of the page: the name with its scripts, then a `list` of arguments
    apply              a standard function with its scripts, then its argument
    reduce             \sum, \max, \int or their like with its scripts, then the body, and an integral's variables
    moment             an expectation, a variance or a covariance: its letter with any subscript, then what it acts on
    derivative         the body, then the variables; `text` is \partial or \nabla
    run, line          the members around an ellipsis (see runs.py); a row of a matrix with ellipses
    differential, at   d(body); a body and the relation that says where it is evaluated
"""

import functools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from derivjax.notes.errors import NOT_UNDERSTOOD, Cause, Unreadable
from derivjax.notes.text.vocabulary import DIVERGENCE

remembered = functools.lru_cache(20_000)  # for pure functions that each reading of each claim calls again


class Node(NamedTuple):
    kind: str
    text: str = ""
    args: tuple["Node", ...] = ()
    cause: Cause = NOT_UNDERSTOOD  # of a node whose kind is "unreadable"; its text is the message

    def __str__(self) -> str:
        return latex(self)


DOTS = Node("dots", r"\dots")
PLACEHOLDER = Node("name", r"\cdot")  # of a variable, as in q(\cdot \mid x)


def unreadable(reason: Unreadable, names: tuple[Node, ...] = ()) -> Node:
    """Stands for a side that cannot be read, and keeps the names that were written in it."""
    return Node("unreadable", str(reason), names, reason.cause)


def name(text: str) -> Node:
    return Node("name", text)


def number(value: int) -> Node:
    return Node("number", str(value))


def product(*factors: Node) -> Node:
    return factors[0] if len(factors) == 1 else Node("product", "", factors)


def parenthesised(node: Node) -> Node:
    return Node("brackets", "( )", (node,))


def negated(node: Node) -> Node:
    return Node("minus", "", (node,))


def unsigned(term: Node) -> Node:
    return term.args[0] if term.kind == "minus" else term


def listed(*items: Node) -> Node:
    return items[0] if len(items) == 1 else Node("list", " ".join("," for _ in items[1:]), items)


def base_of(node: Node) -> Node:
    """`node` without its scripts."""
    return node.args[0] if node.kind == "scripted" else node


def scripted(base: Node, scripts: tuple[Node, ...]) -> Node:
    return Node("scripted", "", (base, *scripts)) if scripts else base


def split_scripts(node: Node) -> tuple[Node, tuple[Node, ...]]:
    return (node.args[0], node.args[1:]) if node.kind == "scripted" else (node, ())


def script(node: Node, kind: str) -> Node | None:
    """What stands in the first subscript ("sub") or superscript ("sup") of `node`."""
    return next((found.args[0] for found in split_scripts(node)[1] if found.kind == kind), None)


def parts(node: Node, kind: str) -> tuple[Node, ...]:
    """The items of a list, the terms of a sum or the factors of a product, where anything else is a single one."""
    return node.args if node.kind == kind else (node,)


def unwrapped(node: Node) -> Node:
    """`node` without the plain brackets around it."""
    while node.kind == "brackets" and node.text in ("", "( )", "[ ]", r"\{ \}"):
        node = node.args[0]
    return node


def walk(node: Node) -> Iterator[Node]:
    pending = [node]
    while pending:
        node = pending.pop()
        yield node
        pending.extend(reversed(node.args))


@remembered
def names_in(node: Node) -> frozenset[str]:
    return frozenset(plain(found.text) for found in walk(node) if found.kind == "name")


def rewrite(node: Node, change: Callable[[Node], Node | None]) -> Node:
    """`node` with each outermost part for which `change` returns something replaced by that."""
    return change(node) or node._replace(args=tuple(rewrite(child, change) for child in node.args))


def substitute(node: Node, old: Node, new: Node) -> Node:
    return rewrite(node, lambda part: new if part == old else None)


def substitute_members(node: Node, old: Node, new: Node) -> Node:
    """As `substitute`, where `old` may also be some of a sum's terms, or a run of a product's factors."""
    if node == old:
        return parenthesised(new) if new.kind in ("sum", "minus", "product") else new
    is_symbol = node.kind == "scripted" and node.args[0].kind == "name" and any(arg.kind == "sub" for arg in node.args)
    if is_symbol and old.kind == "name":  # x is no part of x_0
        return node
    args = [substitute_members(child, old, new) for child in node.args]
    if node.kind == old.kind == "sum" and all(term in args for term in old.args):
        args = [*(term for term in args if term not in old.args), parenthesised(new)]
    elif node.kind == old.kind == "product":
        width = len(old.args)
        start = next((n for n in range(len(args)) if tuple(args[n : n + width]) == old.args), None)
        if start is not None:
            args[start : start + width] = [parenthesised(new)]
    return node._replace(args=tuple(args))


@remembered
def plain(text: str) -> str:
    """A name without its bold face."""
    return re.sub(r"^\\mathbf\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*)\}", r"\1", text)


def latex(node: Node) -> str:
    """LaTeX that parses back to `node`. The kinds that phrases.py adds are printed with their reach in brackets."""
    args = [latex(child) for child in node.args]
    if node.kind in _TEMPLATES:
        return _TEMPLATES[node.kind].format(*args)
    if node.kind in _PRINTERS:
        return _PRINTERS[node.kind](node, args)
    return node.text


def _function(node: Node, args: list[str]) -> str:
    is_command = node.text in ("exp", "log", "ln", "sin", "cos", "tan", "tanh", "max", "min", "det")
    return "\\" + node.text if is_command else rf"\operatorname{{{node.text}}}"


def _call(node: Node, args: list[str]) -> str:
    head, arguments = node.args
    if head.text == DIVERGENCE and arguments.text == r"\mid":
        return rf"{head}({arguments.args[0]} \| {arguments.args[1]})"
    return f"{args[0]}({args[1]})"


def _separated(node: Node, args: list[str]) -> str:
    marks = [f"{mark} " if mark in ",;" else f" {mark} " for mark in node.text.split()]
    return "".join(item + mark for item, mark in zip(args, [*marks, ""]))


def _sum(node: Node, args: list[str]) -> str:
    signed = [f"- {arg[1:]}" if term.kind == "minus" else f"+ {arg}" for term, arg in zip(node.args, args)]
    return " ".join([args[0], *signed[1:]])


def _product(node: Node, args: list[str]) -> str:
    return args[0] + "".join(arg if arg.startswith("(") else f" {arg}" for arg in args[1:])


def _script(node: Node, args: list[str]) -> str:
    mark = "_" if node.kind == "sub" else "^"
    return mark + args[0] if len(args[0]) == 1 else f"{mark}{{{args[0]}}}"


def _brackets(node: Node, args: list[str]) -> str:
    opener, closer = node.text.split() or "{}"
    return f"{opener} {args[0]} {closer}" if opener[-1].isalpha() else f"{opener}{args[0]}{closer}"


def _root(node: Node, args: list[str]) -> str:
    degree = "" if args[0] == "2" else f"[{args[0]}]"
    return rf"\sqrt{degree}{{{args[1]}}}"


def _reduce(node: Node, args: list[str]) -> str:
    return f"{args[0]} [{unwrapped(node.args[1])}]" + "".join(f" d{variable}" for variable in args[2:])


def _derivative(node: Node, args: list[str]) -> str:
    body, *variables = args
    order = f"^{len(variables)}" if len(variables) > 1 else ""
    if node.text == r"\nabla":
        subscript = f"_{{{variables[0]}}}" if variables[0] else ""
        return rf"\nabla{subscript}{order} [{unwrapped(node.args[0])}]"
    below = " ".join(rf"\partial {variable}" for variable in variables)
    return rf"\frac{{\partial{order} {body}}}{{{below}}}"


_TEMPLATES = {
    "minus": "-{0}",
    "fraction": r"\frac{{{0}}}{{{1}}}",
    "binomial": r"\binom{{{0}}}{{{1}}}",
    "moment": "{0}[{1}]",
    "apply": "{0}({1})",
    "differential": r"\mathrm{{d}}[{0}]",
    "at": r"\left. {0} \right|_{{{1}}}",
}
_PRINTERS: dict[str, Callable[[Node, list[str]], str]] = {
    "call": _call,
    "function": _function,
    "list": _separated,
    "relation": _separated,
    "sum": _sum,
    "product": _product,
    "scripted": lambda node, args: "".join(args),
    "sub": _script,
    "sup": _script,
    "brackets": _brackets,
    "root": _root,
    "table": lambda node, args: rf"\begin{{{node.text}}} " + r" \\ ".join(args) + rf" \end{{{node.text}}}",
    "row": lambda node, args: " & ".join(args),
    "line": lambda node, args: " & ".join(args),
    "run": lambda node, args: rf"\dots, {args[-1]}, \dots",
    "reduce": _reduce,
    "derivative": _derivative,
}
