"""The edits that undo the slips people make. Each is a formula for one expression, in the values of others."""

import ast
import functools
import itertools
import re
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from derivjax.check.diagnose.hypothesis import Hint
from derivjax.check.fixes.numbers import NUMERIC, Clues, literal
from derivjax.check.fixes.sites import Role, Seen, Site, Sites, is_arithmetic, last_name
from derivjax.check.fixes.trials import MOST_ENTRIES
from derivjax.check.report import MistakeKind


class Slip(NamedTuple):
    kind: MistakeKind
    sentence: str
    cost: float  # how large the edit is, and how unlikely the slip


SIGN = Slip("term", "One term has the wrong sign.", 0.3)
FACTOR = Slip("term", "One term is off by a constant factor.", 0.0)
TERM = Slip("term", "A term is missing.", 2.0)
SURPLUS = Slip("term", "One term or factor does not belong.", 0.6)
MEAN = Slip("term", "A sum and a mean are mixed up.", 0.2)
ACCUMULATION = Slip("term", "A sum over several steps is not kept as it should be.", 0.6)
SLOPE = Slip("chain_factor", "A factor of the chain rule is missing.", 2.0)
WRONG_SLOPE = Slip("chain_factor", "A factor of the chain rule is wrong.", 2.5)
TRANSPOSE = Slip("transpose", "A matrix stands where its transpose should.", 0.4)
ASYMMETRY = Slip("term", "A matrix is taken for symmetric, and is not.", 1.0)
SWAPPED = Slip("swapped", "Two values are in each other's place.", 0.3)
ORDER = Slip("other", "Two operands are in the wrong order.", 0.5)
OPERATOR = Slip("other", "One operation is the wrong one.", 0.7)
BRACKETS = Slip("other", "A bracket is in the wrong place.", 0.5)
NAME = Slip("other", "One value is taken for another.", 0.8)
AXIS = Slip("other", "An axis is wrong.", 0.3)
CONDITION = Slip("region", "A condition is wrong.", 0.3)
MISSING = Slip("other", "One operation is missing.", 1.2)


class Edit(NamedTuple):
    site: Site
    formula: str
    slip: Slip
    cost: float = 0.0  # beside the slip's
    statement: str | None = None  # what to write, if that is the whole statement and not the formula
    term: str | None = None  # what the formula adds, if a constant multiple of that is as good a guess
    factor: float | None = None  # what the value is multiplied by, if that is all
    idea: str = ""  # shared by edits that come to the same in any call


# For an operation in f, what a hand derivative may have to multiply by. `a` is its operand or its result, `c` a number.
_LOGISTIC = ("a * (1 - a)", "1 / (1 + exp(-a))")
_STEPS = ("a > 0", "a > c", "a < c", "abs(a) < c")
_SLOPES = {
    "tanh": ("1 - a**2", "1 - tanh(a)**2"),
    "sigmoid expit logistic": (*_LOGISTIC, "exp(-a) / (1 + exp(-a))**2"),
    "exp expm1": ("exp(a)", "exp(-a)", *_LOGISTIC),
    "softplus logaddexp log_sigmoid logsigmoid": (_LOGISTIC[1], "1 / (1 + exp(a))"),
    "sin": ("cos(a)",),
    "cos": ("sin(a)",),
    "tan": ("1 + a**2", "1 / cos(a)**2"),
    "sinh": ("cosh(a)",),
    "cosh": ("sinh(a)", "tanh(a)"),
    "arctan atan": ("1 / (1 + a**2)",),
    "arcsin asin arccos acos": ("1 / sqrt(1 - a**2)",),
    "log": ("1 / a", "1 / (1 - a)"),
    "log1p": ("1 / (1 + a)", "a / (1 + a**2)"),
    "sqrt rsqrt norm hypot": ("1 / sqrt(a)", "a / sqrt(1 + a**2)"),
    "erf": ("exp(-a**2)",),
    "abs fabs norm": ("sign(a)",),
    "relu maximum minimum max min where select_n clip clamp hardtanh": _STEPS,
    "pow power integer_pow": ("a**2", "1 / a**2", "a**3"),
}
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
_ORDERED = ("where", "dot", "matmul", "mm", "outer", "solve", "cross", "kron", "arctan2", "atan2", "subtract", "divide")
_SIGNS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.MatMult: "@", ast.Pow: "**"}
_FOR = {"+": "-*", "-": "+", "*": ("/", "@", "**", "+"), "/": "*", "@": "*", "**": "*"}
_CHANGES_SOMETHING = re.compile(r"_\(|out=|pop|next")
_MOST_PHRASES, _MOST_THRESHOLDS, _MOST_SWAPS = 8, 4, 6


def _slopes_of(operations: Collection[str] | None, clues: Clues) -> list[str]:
    """None stands for any operation."""
    keys = [key for key in _SLOPES if operations is None or not set(key.split()).isdisjoint(operations)]
    numbers = [literal(c) for c in clues.literals if c][:_MOST_THRESHOLDS]
    slopes = (slope for key in keys for slope in _SLOPES[key])
    return list(dict.fromkeys(re.sub(r"\bc\b", c, s) for s in slopes for c in (numbers if s[-2:] == " c" else ["c"])))


def bracketed(formula: str) -> str:
    """So that it can be multiplied."""
    top = ast.parse(f"({formula}\n)", mode="eval").body
    is_loose = isinstance(top, ast.Compare) or isinstance(getattr(top, "op", None), ast.Add | ast.Sub)
    return f"({formula})" if is_loose else formula


def _product(value: str, factor: str) -> str:
    return f"{value} {factor[2:]}" if factor.startswith("1 / ") else f"{value} * {bracketed(factor)}"


def _fits(shape: tuple[int, ...], into: tuple[int, ...]) -> bool:
    return len(shape) <= len(into) and all(a in (1, b) for a, b in zip(shape[::-1], into[::-1]))


def _is_only_recorded(site: Site, sites: Sites) -> bool:
    """Whether it goes to an assertion, a log, a file or a list outside the function, and not to the result."""
    while True:
        parent, node = site.parent, site.node
        is_dropped = isinstance(parent, ast.Expr) or (isinstance(parent, ast.BoolOp) and node is not parent.values[-1])
        if isinstance(node, ast.Call) and is_dropped:
            code, owner = site.definition.called.code, re.split(r"\W", site.text)[0]
            is_local = isinstance(node.func, ast.Attribute) and owner in (*code.co_varnames, *code.co_cellvars)
            return not (is_local or last_name(node.func) == "at")
        if isinstance(parent, ast.keyword):
            site = next(s for s in sites.numbered if parent in getattr(s.node, "keywords", ()))
        elif parent in sites and not isinstance(parent, ast.Lambda):
            site = sites[parent]
        else:
            return isinstance(parent, ast.Assert | ast.Raise)


def is_editable(site: Site, sites: Sites) -> bool:
    """A floating value, a whole number that only serves floating arithmetic, a comparison of floats, or a tuple."""
    node, parent = site.node, site.parent
    floats = lambda *nodes: any(n in sites and (found := sites[n].seen) and found.is_floating for n in nodes)
    is_written = isinstance(getattr(parent, "ctx", None), ast.Store) or getattr(parent, "arg", "") == "out"
    if site.turn < 0 or is_written or isinstance(parent, ast.Expr) or isinstance(node, ast.NamedExpr):
        return False
    if _is_only_recorded(site, sites):
        return False
    if site.seen is None:
        is_unpacked = (
            isinstance(parent, ast.Assign) and isinstance(parent.targets[0], ast.Tuple) and sum(site.items) > 1
        )
        return is_unpacked or (
            isinstance(node, ast.Tuple | ast.List | ast.Dict) and floats(*ast.iter_child_nodes(node))
        )
    if site.seen.kind == "b":
        return isinstance(node, ast.Compare) and len(node.ops) == 1 and floats(node.left, *node.comparators)
    if site.seen.kind == "i" and not site.seen.shape:
        while isinstance(parent, ast.List | ast.Tuple) and parent in sites:
            if isinstance(node, ast.Constant) and isinstance(parent, ast.List) and floats(*parent.elts):
                return True
            parent = sites[parent].parent
        if isinstance(parent, ast.Compare):
            return floats(parent.left, *parent.comparators)
        return (isinstance(parent, ast.BinOp) or is_arithmetic(parent)) and floats(parent)
    return site.seen.is_floating


class Edits:
    """Of one site. Each method lists a kind, and a trial throws out those that do not fit."""

    def __init__(self, site: Site, sites: Sites, clues: Clues, hint: Hint, *, reshapes: bool) -> None:
        self._site, self._sites, self._clues, self._hint, self._reshapes = site, sites, clues, hint, reshapes
        self._node, self._file, self._own = site.node, site.definition.file, site.ref
        self._seen = site.seen or Seen((), "b")
        self._shape, self._is_number = self._seen.shape, self._seen.kind != "b"
        libraries = {found.library for found in site.names.values.values() if found.shape or found.library != "numpy"}
        self._library = (
            self._seen.library if self._shape else max(libraries, key=["numpy", "jax", "torch"].index, default="")
        )

    def _edit(self, formula: str, slip: Slip, cost: float = 0.0, **more: Any) -> Edit:
        return Edit(self._site, formula, slip, cost, **more)

    def _ref(self, node: ast.AST) -> str:
        return self._sites[node].ref

    def _found(self, node: Any) -> Seen | None:
        return self._sites[node].seen if node in self._sites else None

    def _spelled(self, changes: dict[Any, str] | None = None, name: str | None = None) -> str:
        """The expression as it was typed, with these children changed, or with another `name` for its function."""
        node, spans = self._node, {}
        children = [getattr(c, "value") if isinstance(c, ast.keyword) else c for c in ast.iter_child_nodes(node)]  # noqa: B009
        if isinstance(node, ast.Call):
            end = self._file.span(node.func)[1]
            spans[end - len(last_name(node.func).encode()), end] = name or last_name(node.func)
            children[0] = getattr(node.func, "value", None)
        spans |= {self._file.span(c): (changes or {}).get(c) or self._ref(c) for c in children if c in self._sites}
        return self._file.segment(node, spans)

    def _call(self, name: str, argument: str) -> str:
        modules = self._site.names.modules
        order = ("jax.numpy", "numpy") if self._library == "jax" else ("numpy", "jax.numpy", "math")
        if name == "abs" or self._library != "torch":
            module = next((modules[m] + "." for m in order if m in modules and name != "abs"), "")
            return f"{module}{name}({argument})"
        return f"{modules['torch']}.{name}({argument})" if "torch" in modules else f"({argument}).{name}()"

    def _slope(self, slope: str, atom: str) -> str:
        slope = re.sub(
            r"\b([a-z]{3,})\(([^()]*)\)", lambda call: self._call(call[1], call[2].replace("a", "\0")), slope
        )
        return re.sub(r"\0|\ba\b(?!\.)", lambda _: atom, slope).replace(f"({atom}).", f"{atom}.")

    @functools.cached_property
    def _names(self) -> dict[str, Seen]:
        """The floating values and masks in scope."""
        return {name: found for name, found in self._site.names.values.items() if found.kind != "i" or found.shape}

    @functools.cached_property
    def _phrases(self) -> dict[str, Seen]:
        """The latest short expressions that the function has computed, and not named."""
        site, found = self._site, {}
        earlier = [s for s in self._sites.numbered if s.definition is site.definition and 0 <= s.turn < site.turn]
        for other in sorted(earlier, key=lambda s: -s.turn):
            is_phrase = isinstance(other.node, ast.BinOp | ast.Call | ast.Subscript) and not isinstance(
                other.parent, ast.stmt
            )
            is_short = is_phrase and other.seen and other.seen.is_floating and len(other.text) <= 24
            if is_short and other.text not in self._names and not _CHANGES_SOMETHING.search(other.text):
                found.setdefault(other.text, other)
        return {other.ref: other.seen for other in itertools.islice(found.values(), _MOST_PHRASES)}

    def _atoms(self, atoms: dict[str, Seen]) -> list[str]:
        """Those that broadcast to the site, or beside it. One number may stand for a slope of any shape."""
        outer = (self._sites.get(self._site.parent) or self._site).seen or self._seen
        shape = (
            outer.shape if isinstance(self._site.parent, ast.BinOp) and _fits(self._shape, outer.shape) else self._shape
        )
        is_open = isinstance(self._node, ast.Constant) and isinstance(self._site.parent, ast.Lambda | ast.Return)
        fitting = [name for name, found in atoms.items() if is_open or _fits(found.shape, shape)]
        column = lambda found: len(shape) == 2 and found.shape == shape[:1]
        fitting.sort(key=lambda name: atoms[name].shape != shape)
        return fitting + [f"{name}[:, None]" for name, found in atoms.items() if column(found)]

    def each(self, change: Callable[[str], str]) -> str:
        """The value so changed; for a tuple or a dict, each floating item. Empty if it has no such thing."""
        if self._site.seen:
            return change(self._own) if self._is_number else ""
        items = [c for c in ast.iter_child_nodes(self._node) if (found := self._found(c)) and found.is_floating]
        is_several = isinstance(self._node, ast.Tuple | ast.List | ast.Dict) and len(items) > 1
        return self._spelled({item: change(self._ref(item)) for item in items}) if is_several else ""

    def small(self) -> Iterator[Edit]:
        """A sign, an operator, an order, a transpose, an axis, a comparison, a bracket."""
        node, own, parent = self._node, self._own, self._site.parent
        if self._site.seen is None:
            yield from self._swaps()
            yield from [self._edit(negated, SIGN, 0.5) for negated in [self.each("-{}".format)] if negated]
        elif isinstance(node, ast.Compare):
            spelled = self._spelled()
            yield from (
                self._edit(re.sub(r"[<>=!]=?", sign, spelled, count=1), CONDITION) for sign in (">", "<", ">=", "<=")
            )
            yield self._edit(self._spelled({node.left: f"abs({self._ref(node.left)})"}), CONDITION, 0.5)
            return
        elif isinstance(node, ast.BinOp) and type(node.op) in _SIGNS and self._seen.is_floating:
            yield from self._operators()
        elif isinstance(node, ast.UnaryOp):
            yield self._edit(self._ref(node.operand), SIGN, -0.1)
        elif isinstance(node, ast.Call) and self._seen.is_floating:
            yield from self._calls()
        elif isinstance(node, ast.Attribute) and node.attr in ("T", "mT"):
            yield self._edit(self._ref(node.value), TRANSPOSE, -0.1)
        elif (
            isinstance(node, ast.Subscript) and re.search(r"None|newaxis", self._site.text) and not is_arithmetic(node)
        ):
            yield from (self._edit(self._ref(node.value) + index, AXIS) for index in ("", "[:, None]", "[None, :]"))
        if not self._is_number:
            return
        yield self._edit(f"-{own}", SIGN, 0.05)
        if isinstance(parent, ast.AugAssign) and isinstance(parent.op, ast.Add | ast.Sub):
            target, adds = self._file.segment(parent.target), isinstance(parent.op, ast.Add)
            yield self._edit(f"-{own}", SIGN, statement=f"{target} {'-' if adds else '+'}= {own}")
            if adds and "(" not in target:
                yield self._edit(f"{own} - {target}", ACCUMULATION, statement=f"{target} = {own}")
        elif isinstance(parent, ast.Assign) and len(parent.targets) == 1:
            target = self._file.segment(parent.targets[0])
            if target in self._names or ("[" in target and "(" not in target):
                yield self._edit(f"{target} + {own}", ACCUMULATION, statement=f"{target} += {own}")
        yield from self._scatters()
        if len(shape := self._shape) > 1 and (self._reshapes or shape[-1] == shape[-2]):
            yield self._edit(turned := f"{own}.{'T' if len(shape) == 2 else 'mT'}", TRANSPOSE)
            yield self._edit(f"({own} + {turned}) / 2", ASYMMETRY)
        if (
            len(shape) == 1
            and isinstance(parent, ast.BinOp)
            and (whole := self._found(parent))
            and whole.shape == shape * 2
        ):
            yield self._edit(f"{own}[:, None]", AXIS)
        if self._seen.kind == "c":
            yield self._edit(f"{own}.conj()", MISSING, -0.5)
        if self._reshapes and shape:
            axes = ["", *map(str, range(len(shape)))]
            formulas = [f"{own}.{how}({axis})" for how in ("sum", "mean") for axis in axes]
            formulas += [self._reduced(own, "sum", axis) for axis in range(len(shape))]
            yield from (self._edit(formula, MISSING) for formula in (f"{own}.ravel()", f"{own}[:, None]", *formulas))
            if len(shape) == 2 or self._seen.size**2 <= MOST_ENTRIES:
                yield self._edit(self._call("diag", own), MISSING)

    def _scatters(self) -> Iterator[Edit]:
        """`a[i] += v` adds only once where an index repeats."""
        parent, own, numpy = self._site.parent, self._own, self._site.names.modules.get("numpy")
        target = parent.targets[0] if isinstance(parent, ast.Assign) else getattr(parent, "target", None)
        adds = isinstance(getattr(parent, "op", ast.Add()), ast.Add)
        if adds and numpy and self._seen.library == "numpy" and isinstance(target, ast.Subscript):
            array, index = map(self._file.segment, (target.value, target.slice))
            if ":" not in index and "(" not in array + index:
                operands = f"{array}, {f'({index})' if ',' in index else index}, {own}"
                yield self._edit(f"_totals({operands})", ACCUMULATION, 0.3, statement=f"{numpy}.add.at({operands})")

    def _swaps(self) -> Iterator[Edit]:
        items = getattr(self._node, "elts", None) or getattr(self._node, "values", [])
        is_none = lambda item: isinstance(item, ast.Constant) and item.value is None
        items = [item for item in items if is_none(item) or ((found := self._found(item)) and found.is_floating)]
        for a, b in itertools.combinations(items[:_MOST_SWAPS], 2):
            yield self._edit(self._spelled({a: self._ref(b), b: self._ref(a)}), SWAPPED)

    def _unpackings(self) -> Iterator[Edit]:
        """As of saved tensors, in another order than they were saved."""
        parent = self._site.parent
        floating = [i for i, is_floating in enumerate(self._site.items) if is_floating]
        targets = getattr(parent.targets[0], "elts", []) if isinstance(parent, ast.Assign) else []
        for i, j in itertools.combinations(floating[:_MOST_SWAPS] * (len(targets) == len(self._site.items)), 2):
            formula = ", ".join(f"{self._own}[{({i: j, j: i}).get(k, k)}]" for k in range(len(targets)))
            texts = {self._file.span(targets[a]): self._file.segment(targets[b]) for a, b in ((i, j), (j, i))}
            yield self._edit(formula, SWAPPED, 1.0, statement=self._file.segment(parent, texts))

    def _operators(self) -> Iterator[Edit]:
        node, spelled = self._node, self._spelled()
        sign, left, right = _SIGNS[type(node.op)], self._ref(node.left), self._ref(node.right)
        for other in _FOR[sign]:
            yield self._edit(spelled.replace(sign, other, 1), SIGN if {sign, other} == {"+", "-"} else OPERATOR)
        if sign in "-/@":
            yield self._edit(self._spelled({node.left: right, node.right: left}), SIGN if sign == "-" else ORDER)
        sides = [found.size for found in map(self._found, (node.left, node.right)) if found and len(found.shape) == 1]
        if sign in "*@" and len(sides) == 2 and sides[0] * sides[1] <= MOST_ENTRIES:
            yield self._edit(self._call("outer", f"{left}, {right}"), OPERATOR, 0.5)
        for kept, dropped in ((left, node.right), (right, node.left)):
            is_number = isinstance(dropped, ast.Constant)
            yield self._edit(kept, SURPLUS, -0.1 if is_number else 0.3, idea=NUMERIC * is_number)
        inner = lambda n, *signs: isinstance(n, ast.BinOp) and _SIGNS.get(type(n.op)) in signs
        parts = lambda n: (self._ref(n.left), _SIGNS[type(n.op)], self._ref(n.right))
        if sign in "+-" and inner(node.right, "*", "/"):
            yield self._edit("({} {} {}) {} {}".format(left, sign, *parts(node.right)), BRACKETS)
        if (sign in "+-" and inner(node.left, "*", "/", "@", "-")) or (sign == "*" and inner(node.left, "/", "@")):
            yield self._edit("{} {} ({} {} {})".format(*parts(node.left), sign, right), BRACKETS)
        if sign in "*/" and inner(node.left, "+", "-"):
            a, plus, b = parts(node.left)
            yield from (
                self._edit(f, BRACKETS) for f in (f"{a} {plus} {b} {sign} {right}", f"{a} {sign} {right} {plus} {b}")
            )
        if sign in "*/@-" and inner(node.right, "+", "-", "*"):
            yield self._edit("{} {} {} {} {}".format(left, sign, *parts(node.right)), BRACKETS)

    def _calls(self) -> Iterator[Edit]:
        node, name = self._node, last_name(self._node.func)
        keywords = {keyword.arg: keyword.value for keyword in node.keywords}
        receiver = self._sites.get(getattr(node.func, "value", node.func))
        operands = [n for n in [*[receiver.node] * bool(receiver and receiver.seen), *node.args] if n in self._sites]  # pyright: ignore
        writes = name.endswith("_") or any(str(word).startswith(("out", "overwrite", "inplace")) for word in keywords)
        if not operands or writes or not (first := self._sites[operands[0]].seen):
            return
        yield self._edit(self._ref(operands[0]), TRANSPOSE if name in ("t", "transpose") else SURPLUS, 0.2)
        if name == "where":
            yield from (self._edit(self._ref(branch), CONDITION) for branch in operands[1:])
        sizes = [found.size for n in operands if (found := self._sites[n].seen)]
        is_small = np.prod(sizes, dtype=float) <= MOST_ENTRIES
        if (
            self._sites[node.func].callee is Role.FOREIGN
            and not is_arithmetic(node)
            and name not in ("sum", "max", "min")
        ):
            return  # only a library's pure function is called again
        for family in (family.split() for family in _ALIKE):
            for other in family if name in family and (is_small or "outer" not in family) else ():
                yield from [self._edit(self._spelled(name=other), MEAN if "mean" in family else OPERATOR)] * (
                    other != name
                )
        if name in _ORDERED and len(node.args) == 2 + (name == "where") and (is_small or name == "where"):
            a, b = node.args[-2:]
            yield self._edit(self._spelled({a: self._ref(b), b: self._ref(a)}), ORDER)
        if name in _REDUCTIONS and len(first.shape) > 1:
            word, keep = ("dim", "keepdim") if first.library == "torch" else ("axis", "keepdims")
            axis = keywords.get("axis") or keywords.get("dim") or (operands[1:2] * (name != "norm") or [None])[0]
            added = lambda text: re.sub(r",?\s*\)$", f", {text})", self._spelled()).replace("(, ", "(")
            for other in map(str, range(len(first.shape))):
                yield self._edit(self._spelled({axis: other}) if axis else added(f"{word}={other}"), AXIS)
                if not axis:
                    yield self._edit(added(f"{word}={other}, {keep}=True"), AXIS, 0.1)
            if axis and keep not in keywords:
                yield self._edit(added(f"{keep}=True"), AXIS)

    def renamings(self) -> Iterator[Edit]:
        """Another name in scope, another number, or a small function of the value."""
        node, own, shape = self._node, self._own, self._shape
        if not self._is_number:
            yield from self._unpackings()
            return
        if isinstance(node, ast.Constant) and (number := self._seen.number) is not None:
            others = [number + 1, number - 1, 0, 1, *list(self._clues.literals)[: 2 * _MOST_THRESHOLDS]]
            constants = self._clues.constants  # a number that equals one may stand for it, or for it less 1
            others = [c for c in dict.fromkeys(others) if c != number and not {abs(c), abs(c) + 1} & constants]
            yield from (self._edit(literal(c), NAME) for c in others)
        elif isinstance(self._site.parent, ast.BinOp) and isinstance(self._site.parent.op, ast.Pow) and not shape:
            yield from (self._edit(f"{own} {sign} 1", NAME) for sign in "-+")
        if isinstance(node, ast.Name | ast.Attribute | ast.Subscript | ast.Constant):
            for name, found in self._names.items():
                if name != self._site.text and found.is_floating and (found.shape == shape or self._reshapes):
                    yield self._edit(name, NAME, 0.3 * (not name.isidentifier()) + 0.5 * isinstance(node, ast.Constant))
        if self._seen.is_floating and not isinstance(node, ast.Constant):
            formulas = [
                f"{own}**2",
                f"1 - {own}",
                f"1 / {own}",
                *(self._call(f, own) for f in ("abs", "sign", "sqrt", "exp")),
            ]
            yield from (self._edit(formula, MISSING) for formula in formulas)
            if len(shape) == 1 and self._library != "torch" and "numpy" in self._site.names.modules:
                yield self._edit(self._call("r_", "").replace("()", f"[0, {own}[1:]]"), MISSING, 0.5)

    def _times(self, factor: str, cost: float) -> Edit:
        is_one = isinstance(self._node, ast.Constant) and self._node.value == 1
        return self._edit(factor if is_one else _product(self._own, factor), SLOPE, cost)

    def _slopes_at(self, atoms: dict[str, Seen], operations: Collection[str] | None = None) -> Iterator[str]:
        """Of the operations given, or else of all in f."""
        operations = operations or ({*self._clues.words, "pow"} if self._clues.sites else None)
        fitting = [a for a in self._atoms(atoms) if a in atoms and atoms[a].is_floating]
        varying = [a for a in fitting if atoms[a].shape == atoms[fitting[0]].shape]
        return (self._slope(slope, atom) for slope in _slopes_of(operations, self._clues) for atom in varying)

    def _is_inside(self, *operators: type) -> bool:
        """Whether it is one link of a product or of a sum, so that an edit of the whole does the same."""
        whole, operator = self._found(self._site.parent), getattr(self._site.parent, "op", None)
        return isinstance(operator, operators) and whole is not None and whole.is_floating

    @property
    def _takes_factors(self) -> bool:
        return self._is_number and not self._is_inside(ast.Mult, ast.Div, ast.USub)

    def hinted(self) -> Iterator[Edit]:
        """The factor or the term that the diagnosis of f found missing, in the names of the line that it blamed."""
        operation, named = self._hint.operation, {n: a for n, a in self._names.items() if n in self._hint.names}
        if operation and self._takes_factors:
            known = [operation.split()[-1]] * bool(_slopes_of([operation.split()[-1]], self._clues))
            slopes = [*self._slopes_at(named or self._names, known), *self._atoms(named)]
            yield from (self._times(slope, 0) for slope in slopes)
        elif self._seen.is_floating and not (operation or self._is_inside(ast.Add, ast.Sub)):
            yield from map(self._plus, self._atoms(named))

    def factors(self) -> Iterator[Edit]:
        """Times or over a value in scope."""
        for atom in self._atoms(self._names) if self._takes_factors else ():
            yield from (self._times(atom, -0.5), self._times(f"1 / {atom}", -0.4))

    def slopes(self) -> Iterator[Edit]:
        """Times the slope of one of f's operations."""
        return (self._times(slope, 0) for slope in self._slopes_at(self._names) if self._takes_factors)

    def _plus(self, term: str, cost: float = 0.0) -> Edit:
        term = bracketed(term)
        return self._edit(f"{self._own} + {term}", TERM, cost, term=term)

    def terms(self) -> Iterator[Edit]:
        """Plus a constant, a value in scope, or the slope of a penalty."""
        if not self._seen.is_floating or self._is_inside(ast.Add, ast.Sub):
            return
        own, shape = self._own, self._shape
        yield self._plus("1", -0.5)
        for atom in self._atoms(self._names):
            yield self._plus(atom)
            if (found := self._names.get(atom)) and found.shape == shape and found.is_floating:
                yield self._plus(self._call("sign", atom), 0.5)
                if len(shape) == 1 and self._library != "torch":
                    yield self._plus(self._call("r_", "").replace("()", f"[0, {atom}[1:]]"), 0.5)
        if len(shape) == 2 and shape[0] == shape[1]:
            yield self._plus(f"{own}.T")
        yield from (self._plus(self._reduced(own, "mean", axis), 0.5) for axis in self._axes)

    @property
    def _axes(self) -> tuple[int | None, ...]:
        return () if not self._shape else (None,) if len(self._shape) == 1 else (-1, 0)

    def _reduced(self, text: str, how: str, axis: int | None) -> str:
        keep = "keepdim" if self._library == "torch" else "keepdims"
        return f"{text}.{how}({'' if axis is None else f'{axis}, {keep}=True'})"

    def other_slopes(self) -> Iterator[Edit]:
        """The slope of one of f's operations, in place of what is there."""
        node, heads = self._node, [""]
        if not self._seen.is_floating or isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
            return
        while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult | ast.Div):
            node = node.left
            heads[1:] = [self._ref(node)] * (node is not self._node.left)
        used = {n.id for n in ast.walk(self._node) if isinstance(n, ast.Name)}
        names = dict(sorted(self._names.items(), key=lambda item: item[0] not in used))
        for slope, head in itertools.product([*self._atoms(names), *self._slopes_at(names)], heads):
            formula = _product(head, slope) if head else slope
            yield self._edit(formula, WRONG_SLOPE, 0.01 * len(self._site.text))

    def far_fetched(self) -> Iterator[Edit]:
        """Factors and terms that are made of expressions, or of two values."""
        if not self._seen.is_floating:
            return
        own, atoms = self._own, self._names | self._phrases
        for phrase in self._atoms(self._phrases):
            yield from (self._times(phrase, 0.5), self._times(f"1 / {phrase}", 0.5), self._plus(phrase, 0.5))
        alike = [a for a, found in atoms.items() if found.shape == self._shape and found.is_floating]
        for a, axis in itertools.product(alike, self._axes):  # as behind a softmax, or a normalisation
            along = self._reduced(f"({own} * {a})", "sum", axis)
            yield from (self._plus(along, 1), self._plus(f"{a} * {along}", 1))
            yield self._plus(f"{a} * {self._reduced(own, 'sum', axis)}", 1)
        yield from (self._plus(slope, 1) for slope in self._slopes_at(self._names))
        yield from (self._times(slope, 1) for slope in self._slopes_at(self._phrases))
        yield from (self._plus(f"{a} * {b}", 1) for a, b in itertools.combinations(self._atoms(self._names), 2))
        for (a, matrix), (b, other) in itertools.permutations(self._names.items(), 2):
            for text, shape in ((a, matrix.shape), (f"{a}.T", matrix.shape[::-1])) if len(matrix.shape) == 2 else ():
                if other.shape[:1] == shape[1:] and shape[:1] + other.shape[1:] == self._shape:
                    yield self._plus(f"{text} @ {b}", 1)
        for a, b, axis in itertools.product(alike, alike, self._axes):
            yield self._plus(f"{a} * {self._reduced(f'({b} * {a})', 'sum', axis)}", 1.5)
