"""Each expression in the user's functions, and what was seen of it in one call."""

import ast
import enum
import functools
import inspect
import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import FrameType, ModuleType
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.sparse
from jax.core import Tracer

from derivjax.check.arrays import dtype_of, is_tensor
from derivjax.check.fixes.source import Cells, Definition
from derivjax.check.jaxpr.primitives import is_inexact
from derivjax.check.state.stores import attributes_of

PLACEHOLDER = re.compile(r"\b_n(\d+)\b")  # in a formula, the value or the text of the site with that number

# Functions whose arguments are all values, and none a size or an index.
_ARITHMETIC = frozenset(
    """abs sign sqrt rsqrt exp expm1 log log1p log2 log10 sin cos tan sinh cosh tanh atan arctan atan2 arctan2 erf hypot
    sigmoid expit softplus logaddexp relu square pow power float complex where clip clamp maximum minimum fmax fmin
    add sub subtract mul multiply div divide dot outer matmul pdf cdf set full_like array asarray tensor
    column_stack hstack vstack block r_ c_""".split()
)
_ARRAY_LIBRARIES = ("numpy", "jax", "jaxlib", "torch", "scipy")
_POINTERS = ("ctypes", "data", "data_ptr")
_MOST_ITEMS = 12  # of a dict, a tuple or an object, that are taken as names in scope


class Seen(NamedTuple):
    """An array or a number."""

    shape: tuple[int, ...]
    kind: str  # "f" for floating, "c" for complex, "i" for integer or "b" for boolean
    number: float | None = None  # if it is one real number
    library: str = "numpy"

    @property
    def is_floating(self) -> bool:
        return self.kind in "fc"

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic | jax.Array) or is_tensor(value) or scipy.sparse.issparse(value)


def seen(value: Any) -> Seen | None:
    if not (is_array(value) or isinstance(value, int | float | complex)):
        return None
    kind = _kind_of(value)
    if kind is None:
        return None
    shape = tuple(getattr(value, "shape", ()))
    is_one_real_number = not shape and kind in "fi" and not isinstance(value, Tracer)
    number = float(value) if is_one_real_number else None  # pyright: ignore[reportArgumentType]
    return Seen(shape, kind, number, _library_of(value))


def is_floating_value(value: Any) -> bool:
    found = seen(value)
    return found is not None and found.is_floating


def _kind_of(value: Any) -> str | None:
    if scipy.sparse.issparse(value):
        dtype = value.dtype
    else:
        dtype = dtype_of(value)
    if dtype is None:
        return None
    if dtype.kind in "cb":
        return dtype.kind
    if is_inexact(dtype):
        return "f"
    return "i" if dtype.kind in "iu" else None


def _library_of(value: Any) -> str:
    if is_tensor(value):
        return "torch"
    return "jax" if isinstance(value, jax.Array) else "numpy"


class Role(enum.IntEnum):
    """What is done with a value, and so how much of it an edit elsewhere may change."""

    FREE = 0
    OPERAND = 1  # of arithmetic: its shape too, if it is small
    ARGUMENT = 2  # of an array library, or an index: likewise, but no integer, text or single number in it
    FOREIGN = 3  # it goes to other code: only the entries of floating arrays


class Names(NamedTuple):
    """What can be written at a line."""

    values: dict[str, Seen]
    modules: dict[str, str]  # the name of each, by its own
    assigned: frozenset[str]  # those that the function itself computes


@dataclass(eq=False)
class Site:
    number: int
    node: Any
    parent: Any
    definition: Definition
    role: Role = Role.FREE
    # The rest is from the first time that the hand derivative met it.
    turn: int = -1  # how many sites it had met before; -1 if it never met this one
    seen: Seen | None = None
    varies: bool = False  # whether its one number differs at another point, or on another turn
    items: tuple[bool, ...] = ()  # of a tuple or a list, whether each is floating
    names: Names = field(default_factory=lambda: Names({}, {}, frozenset()))
    callee: Role = Role.FOREIGN  # if it is called, the role of the arguments

    @property
    def ref(self) -> str:
        return f"_n{self.number}"

    @property
    def text(self) -> str:
        return self.definition.file.segment(self.node)


def last_name(node: ast.AST) -> str:
    """The `sum` of `np.sum`."""
    return getattr(node, "attr", None) or getattr(node, "id", "")


def is_arithmetic(node: ast.AST) -> bool:
    """Whether it is a call such as `np.where(...)`, or `np.r_[...]`."""
    match node:
        case ast.Call(func=head) | ast.Subscript(value=head):
            return last_name(head) in _ARITHMETIC
    return False


def module_of(function: Any) -> str:
    """The top-level package of a function; for a method written in C, that of its object."""
    owner = getattr(function, "__self__", function)
    return str(getattr(function, "__module__", None) or type(owner).__module__).partition(".")[0]


def role_of_arguments(function: Any, hook: Any) -> Role:
    """Code that holds the `hook` is watched itself."""
    inner = inspect.unwrap(function.func if isinstance(function, functools.partial) else function)
    if any(constant is hook for constant in getattr(getattr(inner, "__code__", None), "co_consts", ())):
        return Role.FREE
    if isinstance(function, np.ufunc):
        return Role.OPERAND
    if module_of(function) in _ARRAY_LIBRARIES:
        return Role.ARGUMENT
    return Role.FOREIGN


def _expressions(node: ast.AST) -> Iterator[tuple[ast.expr, ast.AST]]:
    """Those that give a value, each with its parent."""
    for name, value in ast.iter_fields(node):
        for child in value if isinstance(value, list) else [value]:
            is_read = isinstance(getattr(child, "ctx", ast.Load()), ast.Load) and not isinstance(child, ast.Starred)
            if isinstance(child, ast.AST) and name not in ("annotation", "returns", "decorator_list"):
                if isinstance(child, ast.expr) and is_read:
                    yield child, node
                if not isinstance(child, ast.JoinedStr | ast.pattern | ast.ClassDef | ast.arguments):
                    yield from _expressions(child)


class Sites(dict[ast.AST, Site]):
    """By their nodes."""

    def __init__(self, definitions: list[Definition]) -> None:
        super().__init__()
        for definition in definitions:
            for node, parent in _expressions(definition.node):
                self.setdefault(node, Site(len(self), node, parent, definition))
        self.numbered = list(self.values())

    def seen_at(self, node: ast.AST) -> Seen | None:
        return self[node].seen if node in self else None

    def is_floating(self, node: ast.AST) -> bool:
        found = self.seen_at(node)
        return found is not None and found.is_floating

    def assign_roles(self) -> None:
        """Once a call has shown what each called name stands for."""
        for site in self.numbered:
            site.role = _role_by_syntax(site)
        for call in (site.node for site in self.numbered if isinstance(site.node, ast.Call)):
            role = self[call.func].callee
            for argument in (*call.args, *(keyword.value for keyword in call.keywords)):
                if argument in self:
                    self[argument].role = min(role, Role.OPERAND) if is_arithmetic(call) else role


def _role_by_syntax(site: Site) -> Role:
    """An argument of a call is FOREIGN until its function is known."""
    match site.parent:
        case ast.keyword() | ast.Starred():
            return Role.FOREIGN
        case ast.Call(func=function) if site.node is not function:
            return Role.FOREIGN
        case ast.Subscript(slice=index) if site.node is index:
            if is_arithmetic(site.parent):
                return Role.OPERAND
            return Role.ARGUMENT
        case ast.Slice():
            return Role.ARGUMENT
        case ast.Attribute(attr=name) if name in _POINTERS:
            return Role.FOREIGN
        case ast.Attribute() if site.seen:  # an array with a method, and not a list that is appended to
            return Role.OPERAND
        case ast.BinOp() | ast.Compare() | ast.AugAssign():
            return Role.OPERAND
        case ast.Assign(targets=[target, *_]) if not isinstance(target, ast.Name | ast.Tuple):  # it outlives the call
            if site.seen and site.seen.kind == "i":
                return Role.ARGUMENT
            return Role.FREE
    return Role.FREE


def _items(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """No property is read, since that would run code."""
    if type(value) is dict:
        yield from ((f"{name}[{key!r}]".replace("'", '"'), a) for key, a in value.items() if type(key) in (str, int))
    elif isinstance(value, tuple) and hasattr(value, "_fields"):
        yield from ((f"{name}.{key}", a) for key, a in zip(getattr(value, "_fields"), value))  # noqa: B009
    elif type(value) in (tuple, list):
        yield from ((f"{name}[{i}]", a) for i, a in enumerate(value[:4]))
    elif not (isinstance(value, ModuleType | type) or is_array(value)):
        yield from ((f"{name}.{key}", a) for key, a in attributes_of(value).items() if key.isidentifier())


def names_at(frame: FrameType, outer: Cells, words: set[str]) -> Names:
    """Of a module's own names, only the `words` that the code uses somewhere count."""
    code = frame.f_code
    own = {*code.co_varnames, *code.co_cellvars}
    visible = {name: a for name, a in (frame.f_globals | dict(outer)).items() if name not in own} | dict(frame.f_locals)
    modules = {a.__name__: name for name, a in visible.items() if isinstance(a, ModuleType)}
    values = {name: a for name, a in reversed(visible.items()) if name in words and name.isidentifier()}
    for name, value in list(values.items()):
        values |= itertools.islice((item for item in _items(name, value) if seen(item[1])), _MOST_ITEMS)
    assigned = own - set(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
    described = {name: seen(value) for name, value in values.items()}
    return Names({name: found for name, found in described.items() if found}, modules, frozenset(assigned))
