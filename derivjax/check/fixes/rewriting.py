"""Turns an edit into the text that a person would type, and that text into running code."""

import ast
import contextlib
import contextvars
import functools
import itertools
import textwrap
from collections.abc import Callable
from typing import Any

from derivjax.check.fixes import source
from derivjax.check.fixes.edits import Edit
from derivjax.check.fixes.sites import PLACEHOLDER, Sites
from derivjax.check.frontends.jax import new_traces

_BINDING = (ast.BinOp, ast.UnaryOp, ast.Attribute, ast.Subscript, ast.Compare, ast.BoolOp, ast.IfExp, ast.Starred)


def _regrouped(_: Any, node: Any) -> Any:
    """a * (b * c) as a * b * c, and the like, since nobody would write those brackets."""
    match node:
        case ast.UnaryOp(ast.USub(), ast.BinOp(left, ast.Mult() | ast.Div() | ast.MatMult() as inner, right)):
            first = ast.UnaryOp(node.op, left)
        case (
            ast.BinOp(_, ast.Mult(), ast.BinOp(left, ast.Mult() | ast.Div() as inner, right))
            | ast.BinOp(ast.Constant(), ast.Mult(), ast.BinOp(left, ast.MatMult() as inner, right))
            | ast.BinOp(_, ast.Add(), ast.BinOp(left, ast.Add() | ast.Sub() as inner, right))
        ):
            first = ast.BinOp(node.left, node.op, left)
        case _:
            return node
    return ast.BinOp(_regrouped(None, first), inner, right)


def _meaning(text: str, is_statement: bool = False) -> str | None:
    with contextlib.suppress(SyntaxError):
        return ast.dump(source.rebuilt(ast.parse(text if is_statement else f"({text}\n)"), _regrouped))
    return None


def _filled(formula: str, sites: Sites, is_statement: bool) -> str:
    """With the text of each site in it, in brackets only where they are needed."""
    pieces = PLACEHOLDER.split(formula)
    texts = {i: sites.numbered[int(pieces[i])].text for i in range(1, len(pieces), 2)}
    pieces = [f"({texts[i]})" if i in texts else piece for i, piece in enumerate(pieces)]
    meant = _meaning("".join(pieces), is_statement)
    for i, text in texts.items():
        bare = [*pieces[:i], text, *pieces[i + 1 :]]
        if _meaning("".join(bare), is_statement) == meant:
            pieces = bare
    return "".join(pieces)


class Rewrite:
    """An edit as a change to the text of its file."""

    def __init__(self, sites: Sites, edit: Edit) -> None:
        site, self._is_statement = edit.site, bool(edit.statement)
        self.file, self._node = site.definition.file, site.parent if self._is_statement else site.node
        self._text = _filled(edit.statement or edit.formula, sites, self._is_statement)
        (start, end), text = self._placed(site.parent)
        self.edited = self.file.text[:start] + text.encode() + self.file.text[end:]
        old, new = (whole.decode().split("\n") for whole in (self.file.text, self.edited))
        same = lambda a, b: sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(a, b)))
        first = min(same(old, new), len(old) - 1)
        last = same(old[:first:-1], new[:first:-1])
        self.line = first + 1
        self.old, self.new = (textwrap.dedent("\n".join(a[first : len(a) - last])).strip() for a in (old, new))

    def _placed(self, parent: Any) -> tuple[tuple[int, int], str]:
        """Brackets are added where its surroundings need them, and those that they no longer need are dropped."""
        file, text = self.file, self._text
        start, end = span = file.span(self._node)
        if self._is_statement or not isinstance(parent, _BINDING):
            return span, text
        is_bracketed = file.text[start - 1 : start] + file.text[end : end + 1] == b"()" and "\n" not in text
        is_inside = file.span(parent)[0] < start and end < file.span(parent)[1]
        ways = [(span, text), (span, f"({text})")]
        if is_bracketed and is_inside:
            ways.insert(0, ((start - 1, end + 1), text))
        meanings = [_meaning(file.segment(parent, dict([way]))) for way in ways]
        return ways[meanings.index(meanings[-1])]

    def compiled(self, definitions: list[source.Definition], outer: source.Cells) -> "Edited":
        """Raises SyntaxError if the file would not parse."""
        ast.parse(self.edited)
        tree: Any = ast.parse(self._text if self._is_statement else f"({self._text}\n)").body[0]

        def lent(node: Any, copy: Any) -> Any:
            is_lent = isinstance(node, ast.Name) and node.id in outer.keys() - known
            if is_lent:
                return source.hook_call("outer", ast.Constant(node.id))
            return copy

        def either(node: Any, copy: Any) -> Any:
            if node is not self._node:
                return copy
            new, is_on = source.rebuilt(tree, lent), source.hook_call("is_on")
            for part in ast.walk(new):
                ast.copy_location(part, node)
            if self._is_statement:
                return ast.If(is_on, [new], [copy])
            return ast.IfExp(is_on, new.value, copy)

        edited = Edited(outer)
        for definition in (d for d in definitions if any(node is self._node for node in ast.walk(d.node))):
            code = definition.called.code
            known = {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
            edited.codes[definition] = definition.compiled(source.rebuilt(definition.node, either), edited)
        return edited


class Edited:
    """The user's code as it would be with an edit typed in. Only what runs inside `applied` meets the edit, and
    that must not share JAX's traces with any other call."""

    def __init__(self, outer: source.Cells) -> None:
        self.codes: dict[source.Definition, Any] = {}
        self._switch, self._traces = contextvars.ContextVar("edit", default=False), new_traces()
        self.is_on, self.outer = self._switch.get, outer.get

    def applied(self) -> contextlib.AbstractContextManager[None]:
        return source.swapped(self.codes, self._switch, True)

    def version_of(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function, updated=())
        def edited(*args: Any, **kwargs: Any) -> Any:
            with self.applied(), self._traces():
                return function(*args, **kwargs)

        return edited
