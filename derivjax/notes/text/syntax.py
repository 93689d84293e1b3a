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
    reduce             \sum, \max, \int or their like with its scripts, then the body, and an integral's variable
    moment             an expectation, a variance or a covariance
    derivative         the body, then the variables; `text` is \partial or \nabla
    run, line          the members around an ellipsis (see runs.py); a row of a matrix with ellipses
    differential, at   d(body); a body and the relation that says where it is evaluated
"""

import functools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from derivjax.notes.errors import NOT_UNDERSTOOD, Cause

remembered = functools.lru_cache(20_000)  # for pure functions that each reading of each claim calls again


class Node(NamedTuple):
    kind: str
    text: str = ""
    args: tuple["Node", ...] = ()
    cause: Cause = NOT_UNDERSTOOD  # of a node whose kind is "unreadable"; its text is the message

    def __str__(self) -> str:
        return latex(self)


DOTS = Node("dots", r"\dots")


def name(text: str) -> Node:
    return Node("name", text)


def number(value: int) -> Node:
    return Node("number", str(value))


def product(*factors: Node) -> Node:
    return factors[0] if len(factors) == 1 else Node("product", "", factors)


def parenthesised(node: Node) -> Node:
    return Node("brackets", "( )", (node,))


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
        yield (node := pending.pop())
        pending.extend(reversed(node.args))


@remembered
def names_in(node: Node) -> frozenset[str]:
    return frozenset(plain(found.text) for found in walk(node) if found.kind == "name")


def rewrite(node: Node, change: Callable[[Node], Node | None]) -> Node:
    """`node` with each outermost part for which `change` returns something replaced by that."""
    return change(node) or node._replace(args=tuple(rewrite(child, change) for child in node.args))


def substitute(node: Node, old: Node, new: Node) -> Node:
    return rewrite(node, lambda part: new if part == old else None)


@remembered
def plain(text: str) -> str:
    """A name without its bold face."""
    return re.sub(r"^\\mathbf\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*)\}", r"\1", text)


def latex(node: Node) -> str:
    """LaTeX that parses back to `node`. The kinds that phrases.py adds are printed with their reach in brackets."""
    text, args = node.text, [latex(child) for child in node.args]
    match node.kind:
        case "function":
            is_command = text in ("exp", "log", "ln", "sin", "cos", "tan", "tanh", "max", "min", "det")
            return "\\" + text if is_command else rf"\operatorname{{{text}}}"
        case "list" | "relation":
            marks = [f"{mark} " if mark in ",;" else f" {mark} " for mark in text.split()]
            return "".join(item + mark for item, mark in zip(args, [*marks, ""]))
        case "sum":
            signed = [f"- {arg[1:]}" if t.kind == "minus" else f"+ {arg}" for t, arg in zip(node.args, args)]
            return " ".join([args[0], *signed[1:]])
        case "minus":
            return f"-{args[0]}"
        case "product":
            return "".join(arg if not n or arg[:1] == "(" else f" {arg}" for n, arg in enumerate(args))
        case "scripted":
            return "".join(args)
        case "sub" | "sup":
            return {"sub": "_", "sup": "^"}[node.kind] + (args[0] if len(args[0]) == 1 else f"{{{args[0]}}}")
        case "brackets":
            opener, closer = text.split() or "{}"
            return f"{opener}{' ' * opener[-1].isalpha()}{args[0]}{' ' * closer[-1].isalpha()}{closer}"
        case "fraction" | "binomial":
            return "\\" + {"fraction": "frac", "binomial": "binom"}[node.kind] + f"{{{args[0]}}}{{{args[1]}}}"
        case "root":
            return rf"\sqrt{'' if args[0] == '2' else f'[{args[0]}]'}{{{args[1]}}}"
        case "table":
            return rf"\begin{{{text}}} " + r" \\ ".join(args) + rf" \end{{{text}}}"
        case "run":
            return rf"\dots, {args[-1]}, \dots"
        case "row" | "line":
            return " & ".join(args)
        case "moment":
            return f"{text}[{args[0]}]"
        case "call" | "apply":
            return f"{args[0]}({args[1]})"
        case "reduce":
            return f"{args[0]} [{latex(unwrapped(node.args[1]))}]" + "".join(f" d{bound}" for bound in args[2:])
        case "derivative" if text == r"\nabla":
            order = "^2" * (len(args) > 2 or node.args[1:] == (Node("any"),) * 2)
            return rf"\nabla{f'_{{{args[1]}}}' * bool(args[1])}{order} [{latex(unwrapped(node.args[0]))}]"
        case "derivative":
            below = " ".join(rf"\partial {variable}" for variable in args[1:])
            return rf"\frac{{\partial{f'^{len(args) - 1}' * (len(args) > 2)} {args[0]}}}{{{below}}}"
        case "differential":
            return rf"\mathrm{{d}}[{args[0]}]"
        case "at":
            return rf"\left. {args[0]} \right|_{{{args[1]}}}"
    return text
