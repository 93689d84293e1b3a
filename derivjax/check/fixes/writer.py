"""What can be written at one site, and how the user's code would spell it."""

import ast
import itertools
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from derivjax.check.caching import cached_property
from derivjax.check.diagnose.hypothesis import Hint
from derivjax.check.fixes.edits import Edit, Slip
from derivjax.check.fixes.numbers import Clues
from derivjax.check.fixes.sites import Seen, Site, Sites, last_name
from derivjax.check.fixes.slopes import slopes_of

_CHANGES_SOMETHING = re.compile(r"_\(|out=|pop|next")
_MOST_PHRASES, _LONGEST_PHRASE = 8, 24
_LIBRARIES = ("numpy", "jax", "torch")  # where a line has arrays of two, the later one's functions take both


def bracketed(formula: str) -> str:
    """So that it can be multiplied."""
    top = ast.parse(f"({formula}\n)", mode="eval").body
    is_loose = isinstance(top, ast.Compare) or isinstance(getattr(top, "op", None), ast.Add | ast.Sub)
    return f"({formula})" if is_loose else formula


def product(value: str, factor: str) -> str:
    if factor.startswith("1 / "):
        return f"{value} / {factor.removeprefix('1 / ')}"
    return f"{value} * {bracketed(factor)}"


def _broadcasts_to(shape: tuple[int, ...], into: tuple[int, ...]) -> bool:
    return len(shape) <= len(into) and all(a in (1, b) for a, b in zip(shape[::-1], into[::-1]))


class Writer:
    """`may_reshape` is whether the mistake is one of shape, so that an edit may change the value's."""

    def __init__(self, site: Site, sites: Sites, clues: Clues, hint: Hint, *, may_reshape: bool) -> None:
        self.site, self.sites, self.clues, self.hint, self.may_reshape = site, sites, clues, hint, may_reshape
        self.node, self.parent, self.file = site.node, site.parent, site.definition.file
        self.own = site.ref  # stands for the value as it is
        self.seen = site.seen or Seen((), "b")
        self.shape, self.is_number = self.seen.shape, self.seen.kind != "b"

    def edit(self, formula: str, slip: Slip, cost: float = 0.0, **more: Any) -> Edit:
        return Edit(self.site, formula, slip, cost, **more)

    def ref(self, node: ast.AST) -> str:
        return self.sites[node].ref

    @cached_property
    def library(self) -> str:
        """That of the value, or for a single number that of the arrays around it."""
        if self.shape:
            return self.seen.library
        values = self.site.names.values.values()
        libraries = {seen.library for seen in values if seen.shape or seen.library != "numpy"}
        return max(libraries, key=_LIBRARIES.index, default="")

    def as_typed(self, changes: Mapping[Any, str] | None = None, name: str | None = None) -> str:
        """The expression, with these children changed, or with another `name` for its function."""
        node, spans, changes = self.node, {}, changes or {}
        children: list[Any] = list(ast.iter_child_nodes(node))
        if isinstance(node, ast.Call):
            own_name, end = last_name(node.func), self.file.span(node.func)[1]
            spans[end - len(own_name.encode()), end] = name or own_name
            children = [getattr(node.func, "value", None), *node.args, *(keyword.value for keyword in node.keywords)]
        for child in children:
            if child in self.sites:
                spans[self.file.span(child)] = changes.get(child) or self.ref(child)
        return self.file.segment(node, spans)

    def function(self, name: str) -> str:
        """NumPy's or JAX's, by the name under which the module is imported."""
        modules = self.site.names.modules
        if self.library == "jax":
            preferred = ("jax.numpy", "numpy")
        else:
            preferred = ("numpy", "jax.numpy", "math")
        return next((f"{modules[module]}.{name}" for module in preferred if module in modules), name)

    def call(self, name: str, argument: str) -> str:
        modules = self.site.names.modules
        if name == "abs":
            return f"abs({argument})"
        if self.library != "torch":
            return f"{self.function(name)}({argument})"
        if "torch" in modules:
            return f"{modules['torch']}.{name}({argument})"
        return f"({argument}).{name}()"

    def without_first_entry(self, vector: str) -> str:
        """As for an intercept that is not penalised."""
        return f"{self.function('r_')}[0, {vector}[1:]]"

    @property
    def axes(self) -> tuple[int | None, ...]:
        """Those along which people reduce a value of this shape."""
        if len(self.shape) > 1:
            return -1, 0
        return (None,) if self.shape else ()

    def reduced(self, text: str, how: str, axis: int | None) -> str:
        if axis is None:
            return f"{text}.{how}()"
        keep = "keepdim" if self.library == "torch" else "keepdims"
        return f"{text}.{how}({axis}, {keep}=True)"

    def each(self, change: Callable[[str], str]) -> str:
        """The value so changed; for a tuple or a dict, each floating item. Empty if it has no such thing."""
        if self.site.seen:
            return change(self.own) if self.is_number else ""
        items = [child for child in ast.iter_child_nodes(self.node) if self.sites.is_floating(child)]
        if isinstance(self.node, ast.Tuple | ast.List | ast.Dict) and len(items) > 1:
            return self.as_typed({item: change(self.ref(item)) for item in items})
        return ""

    def is_inside(self, *operators: type) -> bool:
        """Whether it is one link of a product or of a sum, so that an edit of the whole does the same."""
        return isinstance(getattr(self.parent, "op", None), operators) and self.sites.is_floating(self.parent)

    @cached_property
    def names(self) -> dict[str, Seen]:
        """The floating values and masks in scope."""
        return {name: seen for name, seen in self.site.names.values.items() if seen.kind != "i" or seen.shape}

    @cached_property
    def phrases(self) -> dict[str, Seen]:
        """The latest short expressions that the function has computed, and not named."""
        site, by_text = self.site, {}
        in_function = [other for other in self.sites.numbered if other.definition is site.definition]
        for other in sorted(in_function, key=lambda other: -other.turn):
            if 0 <= other.turn < site.turn and self._is_phrase(other):
                by_text.setdefault(other.text, other)
        return {other.ref: other.seen for other in itertools.islice(by_text.values(), _MOST_PHRASES)}

    def _is_phrase(self, site: Site) -> bool:
        if not isinstance(site.node, ast.BinOp | ast.Call | ast.Subscript) or isinstance(site.parent, ast.stmt):
            return False
        if not self.sites.is_floating(site.node) or len(site.text) > _LONGEST_PHRASE:
            return False
        return site.text not in self.names and not _CHANGES_SOMETHING.search(site.text)

    def fitting(self, values: Mapping[str, Seen]) -> list[str]:
        """Those that broadcast to the site, or beside it. A returned number may stand for a slope of any shape."""
        shape, whole = self.shape, self.sites.seen_at(self.parent)
        if whole and isinstance(self.parent, ast.BinOp) and _broadcasts_to(shape, whole.shape):
            shape = whole.shape
        takes_any = isinstance(self.node, ast.Constant) and isinstance(self.parent, ast.Lambda | ast.Return)
        found = [name for name, seen in values.items() if takes_any or _broadcasts_to(seen.shape, shape)]
        found.sort(key=lambda name: values[name].shape != shape)
        if len(shape) == 2:
            found += [f"{name}[:, None]" for name, seen in values.items() if seen.shape == shape[:1]]
        return found

    def slopes_at(self, values: Mapping[str, Seen], operations: Collection[str] | None = None) -> Iterator[str]:
        """The slopes of these operations, or else of all in f, at each value that fits."""
        if not operations:
            operations = {*self.clues.words, "pow"} if self.clues.sites else None
        floating = [name for name in self.fitting(values) if name in values and values[name].is_floating]
        operands = [name for name in floating if values[name].shape == values[floating[0]].shape]
        for slope, operand in itertools.product(slopes_of(operations, self.clues), operands):
            yield self._slope_at(slope, operand)

    def _slope_at(self, slope: str, operand: str) -> str:
        """`a` is hidden inside calls before they are spelled, since a module may be named `a` too."""
        slope = re.sub(r"\b([a-z]{3,})\(([^()]*)\)", lambda call: self.call(call[1], call[2].replace("a", "\0")), slope)
        return re.sub(r"\0|\ba\b(?!\.)", lambda _: operand, slope).replace(f"({operand}).", f"{operand}.")
