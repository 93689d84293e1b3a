"""The user's functions that a call runs: their syntax trees, and how to run them with other code for a while."""

import ast
import contextlib
import contextvars
import functools
import gc
import itertools
import linecache
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from types import CellType, CodeType, FrameType, FunctionType
from typing import Any

import jax
from jax.core import Tracer

from derivjax.check.state.origins import Origin, origin_of_code

Scope = ast.FunctionDef | ast.Lambda

HOOK = "<derivjax's hook>"  # a constant that stands for an object, so that no name is added to the user's module
SWAPPING = threading.RLock()  # held while any function has other code than its own


@contextlib.contextmanager
def listening(listener: Callable[[FrameType, str, Any], None]) -> Iterator[None]:
    """Tells of each call on this thread, by the hook that a profiler has left free."""
    if sys.getprofile():
        get, put = (sys.gettrace, sys.settrace)
    else:
        get, put = (sys.getprofile, sys.setprofile)
    before: Any = get()
    put(listener)
    try:
        yield
    finally:
        put(before)


@dataclass
class Called:
    """A function of the user's that ran."""

    code: CodeType
    caller: "Called | None"  # if the user's code called it directly
    traced: set[str] = field(default_factory=set)  # the parameters that JAX gave it tracers for


class Cells(Mapping[str, Any]):
    """The present values of some variables of a closure."""

    def __init__(self, cells: Mapping[str, CellType]) -> None:
        self._cells = {name: cell for name, cell in cells.items() if cell != CellType()}  # one may be empty

    def __getitem__(self, name: str) -> Any:
        return self._cells[name].cell_contents

    def __iter__(self) -> Iterator[str]:
        return iter(self._cells)

    def __len__(self) -> int:
        return len(self._cells)


def _is_opaque(node: Any) -> bool:
    """A long list is data, and is not worth looking through on every call."""
    return isinstance(node, list | tuple) and len(node) > 100


def functions_run_by(call: Callable[[], Any], home: str) -> dict[int, Called]:
    """By the identity of their code. An installed package counts as the user's only if it is `home`."""
    found: dict[int, Called] = {}

    @functools.cache
    def is_users(file: str, module: str) -> bool:
        return origin_of_code(file, module, frozenset([home])) is Origin.USER and bool(linecache.getlines(file))

    def note(frame: FrameType, event: str, _: Any) -> None:
        code = frame.f_code
        if event == "call" and is_users(code.co_filename, str(frame.f_globals.get("__name__"))):
            one = found.setdefault(id(code), Called(code, frame.f_back and found.get(id(frame.f_back.f_code))))
            for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]:
                with contextlib.suppress(Exception):  # such as an object that is still being built
                    if any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(frame.f_locals[name], _is_opaque)):
                        one.traced.add(name)

    with listening(note):
        call()
    return found


class File:
    """A module or a notebook's cell. Positions in it count bytes, as a syntax tree's do."""

    def __init__(self, name: str, text: str) -> None:
        self.name, self.text, self.tree = name, text.encode(), ast.parse(text)
        self._starts = [0, *itertools.accumulate(map(len, self.text.splitlines(keepends=True)))]

    def span(self, node: Any) -> tuple[int, int]:
        return self._starts[node.lineno - 1] + node.col_offset, self._starts[node.end_lineno - 1] + node.end_col_offset

    def segment(self, node: ast.AST, changes: Mapping[tuple[int, int], str] | None = None) -> str:
        """The text of a node, with that of some spans inside it changed."""
        (start, end), pieces = self.span(node), []
        for (first, last), text in sorted((changes or {}).items()):
            pieces, start = [*pieces, self.text[start:first].decode(), text], last
        return "".join([*pieces, self.text[start:end].decode()])

    def find(self, code: CodeType) -> tuple[Scope, list[ast.AST]] | None:
        """The definition of this code, and what encloses it."""
        places = [(line, first) for line, _, first, last in code.co_positions() if line and first is not None and last]

        def within(node: ast.AST, around: list[ast.AST]) -> Iterator[tuple[Scope, list[ast.AST]]]:
            first = min(getattr(n, "lineno", 0) for n in (node, *getattr(node, "decorator_list", ())))
            if not first <= code.co_firstlineno <= getattr(node, "end_lineno", code.co_firstlineno):
                return
            for child in ast.iter_child_nodes(node):
                yield from within(child, [*around, node])
            if first == code.co_firstlineno and isinstance(node, ast.FunctionDef) and node.name == code.co_name:
                yield node, around
            elif first == code.co_firstlineno and isinstance(node, ast.Lambda) and code.co_name == "<lambda>":
                body: Any = node.body  # a line may hold several
                if all((first, node.col_offset) <= at < (body.end_lineno, body.end_col_offset) for at in places):
                    yield node, around

        return next(within(self.tree, []), None)

    def lambdas_asserted_at(self, line: int) -> Iterator[tuple[Scope, list[ast.AST]]]:
        """Older versions of pytest give everything in an assertion the position of the whole."""

        def within(node: ast.AST, around: list[ast.AST]) -> Iterator[tuple[Scope, list[ast.AST]]]:
            if isinstance(node, ast.Lambda) and any(isinstance(n, ast.Assert) and n.lineno == line for n in around):
                yield node, around
            for child in ast.iter_child_nodes(node):
                yield from within(child, [*around, node])

        return within(self.tree, [])


@dataclass(eq=False)
class Definition:
    """A function's source, and the live functions that were made from it."""

    called: Called
    file: File
    node: Scope
    around: list[ast.AST]
    functions: list[FunctionType]

    def compiled(self, node: Any, hook: Any = HOOK) -> CodeType:
        """Code that can stand in for the function's own, from another tree for it. Nothing is run."""
        own = self.called.code
        # A class hides the function's own name from its body, and mangles private names as the real one did.
        owner = next((n.name for n in self.around[::-1] if isinstance(n, ast.ClassDef)), "_")
        if owner in own.co_freevars:
            unbound = "pass"
        else:
            unbound = f"global {owner}"
        shell: Any = ast.parse(f"def _({', '.join(own.co_freevars)}):\n {unbound}\n class {owner}: pass")
        shell.body[0].body[-1].body = [ast.Expr(node) if isinstance(node, ast.Lambda) else node]
        code = compile(ast.fix_missing_locations(shell), own.co_filename, "exec", dont_inherit=True)
        for _ in range(3):  # the shell, the class, and the function, which comes after any lambda among its defaults
            code = [constant for constant in code.co_consts if isinstance(constant, CodeType)][-1]
        return _with_hook(code, hook).replace(co_qualname=own.co_qualname)

    def is_as_loaded(self) -> bool:
        """The file may have changed since. The loaded code may hold more, since pytest rewrites assertions."""
        own, fresh = self.called.code, self.compiled(self.node)
        words = lambda c: {*c.co_names, *c.co_varnames, *(k for k in c.co_consts if isinstance(k, int | float))}
        return fresh.co_freevars == own.co_freevars and words(fresh) <= words(own)


def _with_hook(constant: Any, hook: Any) -> Any:
    """A code object or another constant, with the hook in the place of each `HOOK`."""
    if isinstance(constant, CodeType):
        return constant.replace(co_consts=tuple(_with_hook(inner, hook) for inner in constant.co_consts))
    if isinstance(constant, str) and constant == HOOK:
        return hook
    return constant


def definitions(called: Mapping[int, Called]) -> list[Definition]:
    """Of those that have source. One that a call makes and drops is part of its maker's."""
    if not called:
        return []
    holders, found = gc.get_referrers(*(one.code for one in called.values())), []
    read = functools.cache(_read)
    for one in called.values():
        functions = [holder for holder in holders if type(holder) is FunctionType and holder.__code__ is one.code]
        if functions:
            with contextlib.suppress(SyntaxError, ValueError):
                found.append(_definition_of(one, read(one.code.co_filename), functions))
    return [definition for definition in found if definition]


def _read(name: str) -> File:
    linecache.checkcache(name)
    return File(name, "".join(linecache.getlines(name)))


def _definition_of(called: Called, file: File, functions: list[FunctionType]) -> Definition | None:
    place = file.find(called.code)
    if place:
        definition = Definition(called, file, *place, functions)
        return definition if definition.is_as_loaded() else None
    if called.code.co_name != "<lambda>":
        return None
    words = lambda code: (code.co_names, code.co_varnames, code.co_freevars, code.co_consts)
    places = file.lambdas_asserted_at(called.code.co_firstlineno)
    candidates = [Definition(called, file, *place, functions) for place in places]
    alike = [candidate for candidate in candidates if words(candidate.compiled(candidate.node)) == words(called.code)]
    return alike[0] if len(alike) == 1 else None


def rebuilt(node: Any, change: Callable[[Any, Any], Any]) -> Any:
    """A copy of a tree, with `change(original, copy)` in the place of each node."""
    if not isinstance(node, ast.AST):
        if isinstance(node, list):
            return [rebuilt(item, change) for item in node]
        return node
    copy = type(node)(**{name: rebuilt(value, change) for name, value in ast.iter_fields(node)})
    return ast.copy_location(change(node, ast.copy_location(copy, node)), node)


def hook_call(method: str, *args: ast.expr) -> ast.Call:
    return ast.Call(ast.Attribute(ast.Constant(HOOK), method, ast.Load()), list(args), [])


@contextlib.contextmanager
def swapped(codes: Mapping[Definition, CodeType], switch: contextvars.ContextVar[Any], value: Any) -> Iterator[None]:
    """The functions run this code in place of their own, however they are reached. On this thread alone, `switch` has
    the `value`. Wherever it does not, the code must do what their own does."""
    with SWAPPING, contextlib.ExitStack() as afterwards:
        afterwards.callback(switch.reset, switch.set(value))
        for definition, code in codes.items():
            for function in definition.functions:
                afterwards.callback(setattr, function, "__code__", function.__code__)
                function.__code__ = code
        yield
