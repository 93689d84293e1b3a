"""Edits that add no name: a sign, an operator, an order, a transpose, an axis, a comparison or a bracket."""

import ast
import itertools
import math
import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from derivjax.check.fixes import edits
from derivjax.check.fixes.edits import Edit
from derivjax.check.fixes.numbers import NUMERIC
from derivjax.check.fixes.sites import Role, Seen, is_arithmetic, last_name
from derivjax.check.fixes.trials import MOST_ENTRIES
from derivjax.check.fixes.writer import Writer

MOST_SWAPPED = 6  # items of one tuple

_SYMBOLS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.MatMult: "@", ast.Pow: "**"}
_OTHER_OPERATORS = {"+": "- *", "-": "+", "*": "/ @ ** +", "/": "*", "@": "*", "**": "*"}


class _Regrouping(NamedTuple):
    """It matches `x outer (a inner b)` if the inner operation is on the right, and else `(a inner b) outer x`."""

    outer: str
    side: Literal["left", "right"]
    inner: str
    replacement: str


_REGROUPINGS = (
    _Regrouping("+ -", "right", "* /", "({x} {outer} {a}) {inner} {b}"),
    _Regrouping("+ -", "left", "* / @ -", "{a} {inner} ({b} {outer} {x})"),
    _Regrouping("*", "left", "/ @", "{a} {inner} ({b} {outer} {x})"),
    _Regrouping("* /", "left", "+ -", "{a} {inner} {b} {outer} {x}"),
    _Regrouping("* /", "left", "+ -", "{a} {outer} {x} {inner} {b}"),
    _Regrouping("* / @ -", "right", "+ - *", "{x} {outer} {a} {inner} {b}"),
)

# The functions of one line are mistaken for each other.
_ALIKE = (
    "sum mean",
    "sin cos tan",
    "sinh cosh tanh",
    "exp expm1 log",
    "log log1p log2 log10",
    "maximum minimum",
    "max min",
    "abs sign",
    "sqrt rsqrt square",
    "triu tril",
    "zeros_like ones_like",
    "std var",
    "real imag",
    "set add",
    "dot outer multiply",
)
_REDUCTIONS = ("sum", "mean", "max", "min", "amax", "prod", "var", "std", "norm", "cumsum", "softmax", "logsumexp")
_ORDERED = ("dot", "matmul", "mm", "outer", "solve", "cross", "kron", "arctan2", "atan2", "subtract", "divide")


def small(at: Writer) -> Iterator[Edit]:
    if at.site.seen is None:
        yield from _of_a_tuple(at)
        return
    yield from _by_syntax(at)
    if at.is_number:
        yield at.edit(f"-{at.own}", edits.SIGN, 0.05)
        yield from _of_an_assignment(at)
        yield from _scatter(at)
        yield from _by_shape(at)


def _by_syntax(at: Writer) -> Iterator[Edit]:
    match at.node:
        case ast.Compare(left=left):
            for sign in (">", "<", ">=", "<="):
                yield at.edit(re.sub(r"[<>=!]=?", sign, at.as_typed(), count=1), edits.CONDITION)
            yield at.edit(at.as_typed({left: f"abs({at.ref(left)})"}), edits.CONDITION, 0.5)
        case ast.BinOp(op=operator) if type(operator) in _SYMBOLS and at.seen.is_floating:
            yield from _of_an_operator(at)
            yield from _regroupings(at)
        case ast.UnaryOp(operand=operand):
            yield at.edit(at.ref(operand), edits.SIGN, -0.1)
        case ast.Call() if at.seen.is_floating:
            yield from _of_a_call(at)
        case ast.Attribute(value=matrix, attr="T" | "mT"):
            yield at.edit(at.ref(matrix), edits.TRANSPOSE, -0.1)
        case ast.Subscript(value=array) if re.search(r"None|newaxis", at.site.text) and not is_arithmetic(at.node):
            for index in ("", "[:, None]", "[None, :]"):
                yield at.edit(at.ref(array) + index, edits.AXIS)


def _of_a_tuple(at: Writer) -> Iterator[Edit]:
    """Or of a list or a dict: two items swapped, or all negated."""
    items = getattr(at.node, "elts", None) or getattr(at.node, "values", [])
    is_none = lambda item: isinstance(item, ast.Constant) and item.value is None
    gradients = [item for item in items if is_none(item) or at.sites.is_floating(item)]
    for a, b in itertools.combinations(gradients[:MOST_SWAPPED], 2):
        yield at.edit(at.as_typed({a: at.ref(b), b: at.ref(a)}), edits.SWAPPED)
    negated = at.each("-{}".format)
    if negated:
        yield at.edit(negated, edits.SIGN, 0.5)


def _of_an_assignment(at: Writer) -> Iterator[Edit]:
    """`=`, `+=` and `-=` in each other's place."""
    own = at.own
    match at.parent:
        case ast.AugAssign(target=node, op=ast.Sub()):
            yield at.edit(f"-{own}", edits.SIGN, statement=f"{at.file.segment(node)} += {own}")
        case ast.AugAssign(target=node, op=ast.Add()):
            target = at.file.segment(node)
            yield at.edit(f"-{own}", edits.SIGN, statement=f"{target} -= {own}")
            if "(" not in target:
                yield at.edit(f"{own} - {target}", edits.ACCUMULATION, statement=f"{target} = {own}")
        case ast.Assign(targets=[node]):
            target = at.file.segment(node)
            if target in at.names or ("[" in target and "(" not in target):
                yield at.edit(f"{target} + {own}", edits.ACCUMULATION, statement=f"{target} += {own}")


def _scatter(at: Writer) -> Iterator[Edit]:
    """`a[i] += v` adds only once where an index repeats."""
    numpy = at.site.names.modules.get("numpy")
    match at.parent:
        case ast.Assign(targets=[ast.Subscript() as target, *_]) | ast.AugAssign(ast.Subscript() as target, ast.Add()):
            array, index = at.file.segment(target.value), at.file.segment(target.slice)
        case _:
            return
    if not numpy or at.seen.library != "numpy" or ":" in index or "(" in array + index:
        return
    if "," in index:
        index = f"({index})"
    operands = f"{array}, {index}, {at.own}"
    yield at.edit(f"_totals({operands})", edits.ACCUMULATION, 0.3, statement=f"{numpy}.add.at({operands})")


def _by_shape(at: Writer) -> Iterator[Edit]:
    own, shape, whole = at.own, at.shape, at.sites.seen_at(at.parent)
    if len(shape) > 1 and (at.may_reshape or shape[-1] == shape[-2]):
        transposed = f"{own}.T" if len(shape) == 2 else f"{own}.mT"
        yield at.edit(transposed, edits.TRANSPOSE)
        yield at.edit(f"({own} + {transposed}) / 2", edits.ASYMMETRY)
    if len(shape) == 1 and isinstance(at.parent, ast.BinOp) and whole and whole.shape == (shape[0], shape[0]):
        yield at.edit(f"{own}[:, None]", edits.AXIS)
    if at.seen.kind == "c":
        yield at.edit(f"{own}.conj()", edits.MISSING, -0.5)
    if at.may_reshape and shape:
        yield from (at.edit(formula, edits.MISSING) for formula in _other_shapes(at))


def _other_shapes(at: Writer) -> Iterator[str]:
    own, axes = at.own, range(len(at.shape))
    yield f"{own}.ravel()"
    yield f"{own}[:, None]"
    for how, axis in itertools.product(("sum", "mean"), ("", *axes)):
        yield f"{own}.{how}({axis})"
    for axis in axes:
        yield at.reduced(own, "sum", axis)
    if len(at.shape) == 2 or at.seen.size**2 <= MOST_ENTRIES:
        yield at.call("diag", own)


def _of_an_operator(at: Writer) -> Iterator[Edit]:
    node = at.node
    symbol, left, right = _SYMBOLS[type(node.op)], at.ref(node.left), at.ref(node.right)
    for other in _OTHER_OPERATORS[symbol].split():
        if {symbol, other} == {"+", "-"}:
            slip = edits.SIGN
        else:
            slip = edits.OPERATOR
        yield at.edit(at.as_typed().replace(symbol, other, 1), slip)
    if symbol in ("-", "/", "@"):
        yield at.edit(at.as_typed({node.left: right, node.right: left}), edits.SIGN if symbol == "-" else edits.ORDER)
    vectors = [seen for seen in map(at.sites.seen_at, (node.left, node.right)) if seen and len(seen.shape) == 1]
    if symbol in ("*", "@") and len(vectors) == 2 and vectors[0].size * vectors[1].size <= MOST_ENTRIES:
        yield at.edit(at.call("outer", f"{left}, {right}"), edits.OPERATOR, 0.5)
    for kept, dropped in ((left, node.right), (right, node.left)):
        if isinstance(dropped, ast.Constant):
            yield at.edit(kept, edits.SURPLUS, -0.1, idea=NUMERIC)
        else:
            yield at.edit(kept, edits.SURPLUS, 0.3)


def _regroupings(at: Writer) -> Iterator[Edit]:
    node, outer = at.node, _SYMBOLS[type(at.node.op)]
    for rule in _REGROUPINGS:
        if rule.side == "left":
            nested, x = (node.left, node.right)
        else:
            nested, x = (node.right, node.left)
        if outer not in rule.outer.split() or not isinstance(nested, ast.BinOp):
            continue
        inner = _SYMBOLS.get(type(nested.op))
        if inner in rule.inner.split():
            a, b = at.ref(nested.left), at.ref(nested.right)
            yield at.edit(rule.replacement.format(x=at.ref(x), a=a, b=b, outer=outer, inner=inner), edits.BRACKETS)


def _operands(at: Writer) -> list[Any]:
    """The positional arguments of a call, after the array whose method it is."""
    receiver = getattr(at.node.func, "value", at.node.func)
    arguments = [argument for argument in at.node.args if argument in at.sites]
    if at.sites.seen_at(receiver):
        return [receiver, *arguments]
    return arguments


def _writes_in_place(call: ast.Call) -> bool:
    has_output = any(str(keyword.arg).startswith(("out", "overwrite", "inplace")) for keyword in call.keywords)
    return has_output or last_name(call.func).endswith("_")


def _of_a_call(at: Writer) -> Iterator[Edit]:
    node, name, operands = at.node, last_name(at.node.func), _operands(at)
    first = at.sites.seen_at(operands[0]) if operands else None
    if first is None or _writes_in_place(node):
        return
    yield at.edit(at.ref(operands[0]), edits.TRANSPOSE if name in ("t", "transpose") else edits.SURPLUS, 0.2)
    if name == "where":
        yield from (at.edit(at.ref(branch), edits.CONDITION) for branch in operands[1:])
    is_pure = at.sites[node.func].callee is not Role.FOREIGN or is_arithmetic(node) or name in ("sum", "max", "min")
    if is_pure:  # only a library's pure function is called again
        yield from _other_calls(at, operands)
        if name in _REDUCTIONS and len(first.shape) > 1:
            yield from _other_axes(at, operands, first)


def _other_calls(at: Writer, operands: list[Any]) -> Iterator[Edit]:
    """A similar function, or the last two arguments swapped."""
    name, arguments = last_name(at.node.func), at.node.args
    outer_product_fits = math.prod(seen.size for seen in map(at.sites.seen_at, operands) if seen) <= MOST_ENTRIES
    for family in map(str.split, _ALIKE):
        if name in family and (outer_product_fits or "outer" not in family):
            slip = edits.MEAN if "mean" in family else edits.OPERATOR
            yield from (at.edit(at.as_typed(name=other), slip) for other in family if other != name)
    if (name == "where" and len(arguments) == 3) or (name in _ORDERED and len(arguments) == 2 and outer_product_fits):
        a, b = arguments[-2:]
        yield at.edit(at.as_typed({a: at.ref(b), b: at.ref(a)}), edits.ORDER)


def _other_axes(at: Writer, operands: list[Any], reduced: Seen) -> Iterator[Edit]:
    keywords = {keyword.arg: keyword.value for keyword in at.node.keywords}
    if reduced.library == "torch":
        word, keep = ("dim", "keepdim")
    else:
        word, keep = ("axis", "keepdims")
    axis = keywords.get("axis") or keywords.get("dim")
    if axis is None and len(operands) > 1 and last_name(at.node.func) != "norm":  # whose second argument is its order
        axis = operands[1]

    def with_arguments(text: str) -> str:
        return re.sub(r",?\s*\)$", f", {text})", at.as_typed()).replace("(, ", "(")

    for other in range(len(reduced.shape)):
        if axis:
            yield at.edit(at.as_typed({axis: str(other)}), edits.AXIS)
        else:
            yield at.edit(with_arguments(f"{word}={other}"), edits.AXIS)
            yield at.edit(with_arguments(f"{word}={other}, {keep}=True"), edits.AXIS, 0.1)
    if axis and keep not in keywords:
        yield at.edit(with_arguments(f"{keep}=True"), edits.AXIS)
