"""How the code uses its numbers: which enter its arithmetic, which it averages over, and which choose its branches."""

import ast
import collections
import enum
import math
import re
from types import FrameType, ModuleType
from typing import Any

from jax.core import Tracer

from derivjax.check.diagnose.fixes.sites import Role, Seen, Site, Sites, is_arithmetic, last_name, module_of, seen

Switch = int | str | enum.Enum | None  # what may choose a formula; a boolean is an int

_AVERAGES = ("mean", "nanmean", "average", "var", "std")
_LOSSES = re.compile(r"loss|entropy|_norm$|kl_div|^cov$|pool")  # a library's functions that may average over any axis


def _only_computes(statements: list[ast.stmt]) -> bool:
    """Whether taking this branch could do no more than change values. One that raises only guards."""
    for statement in statements:
        if isinstance(statement, ast.If):
            if not (_only_computes(statement.body) and _only_computes(statement.orelse)):
                return False
        elif not isinstance(statement, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Return | ast.Raise | ast.Pass):
            return False
    return True


def _chooses_a_formula(node: ast.AST) -> bool:
    if isinstance(node, ast.If):
        return _only_computes([node]) and not isinstance(node.body[0], ast.Raise)
    return isinstance(node, ast.IfExp)


class Usage:
    """Listens to any number of calls of one function."""

    def __init__(self, sites: Sites) -> None:
        self._sites = sites
        self._seen: dict[ast.AST, Seen | None] = {}
        self._numbers: dict[Site, set[float]] = collections.defaultdict(set)
        self._modules: set[ast.AST] = set()
        self._opaque_calls: set[ast.Call] = set()  # of code that is neither watched nor an array library's
        self._calls = {keyword: node for node in sites if isinstance(node, ast.Call) for keyword in node.keywords}
        tests = (
            site.node for site in sites.numbered if _chooses_a_formula(site.parent) and site.parent.test is site.node
        )
        self._tested = {node for test in tests for node in ast.walk(test)}
        self.switches: list[Switch] = []  # the values by which it chose a formula
        self.labels: dict[str, None] = {}  # the texts that those were compared with

    def note(self, site: Site, value: Any, _: FrameType) -> None:
        node = site.node
        found = self._seen[node] = seen(value)
        is_foreign_callee = getattr(site.parent, "func", None) is node and site.callee is Role.FOREIGN
        if isinstance(value, bool):
            self._numbers[site].add(float(value))
        elif found and found.number is not None:
            self._numbers[site].add(found.number)
        elif found and found.kind == "i" and found.size and not isinstance(value, Tracer):  # such as weights of 2
            self._numbers[site] |= {float(value.min()), float(value.max())}
        elif isinstance(value, ModuleType):
            self._modules.add(node)
        elif is_foreign_callee and module_of(value) not in ("builtins", "math"):
            self._opaque_calls.add(site.parent)
        if node in self._tested and isinstance(value, Switch):
            if isinstance(node, ast.Name | ast.Attribute | ast.Subscript) and value not in self.switches:
                self.switches.append(value)
            elif isinstance(node, ast.Constant) and isinstance(value, str):
                self.labels[value] = None

    def _enters_arithmetic(self, site: Site) -> bool:
        """Whether its value, or an integer worked out from it, is an operand of floating-point arithmetic."""
        parent: Any = self._calls.get(site.parent, site.parent)
        is_floating = lambda node: bool((found := self._seen.get(node)) and found.is_floating)
        if isinstance(parent, ast.AugAssign):
            return True
        if isinstance(parent, ast.Compare):
            return any(map(is_floating, (parent.left, *parent.comparators)))
        if isinstance(parent, ast.BinOp | ast.UnaryOp) or is_arithmetic(parent) or parent in self._opaque_calls:
            return is_floating(parent) or self._enters_arithmetic(self._sites[parent])
        return False

    def _is_literal(self, site: Site) -> bool:
        """Whether it is made of literals and a library's constants alone, as `2 * np.pi` is."""
        names = (node for node in ast.walk(site.node) if isinstance(node, ast.Name))
        return all(name in self._modules for name in names)

    def _goes_to_a_library(self, site: Site) -> bool:
        """Whether its value, or an integer worked out from it, is an argument of `range` or of an array library."""
        parent: Any = self._calls.get(site.parent, site.parent)
        if isinstance(parent, ast.BinOp | ast.UnaryOp):
            return self._goes_to_a_library(self._sites[parent])
        is_call = isinstance(parent, ast.Call)
        return is_call and (last_name(parent.func) == "range" or self._sites[parent.func].callee is Role.ARGUMENT)

    def movable(self) -> set[float]:
        """The single numbers that it only computes with, so that another value can do no harm."""
        used = (site for site in self._numbers if self._enters_arithmetic(site) or self._goes_to_a_library(site))
        return {number for site in used if not self._is_literal(site) for number in self._numbers[site]}

    def constants(self, *, only_integers: bool = False) -> set[float]:
        """Those operands that were the same every time."""
        found = set()
        for site, numbers in self._numbers.items():
            if not self._enters_arithmetic(site) or self._is_literal(site):
                continue
            is_integer = (last := self._seen[site.node]) is not None and not last.is_floating
            if len(numbers) == 1 and (is_integer or not only_integers):
                found |= numbers
        return {abs(number) for number in found if number and math.isfinite(number)}

    def counts(self) -> set[float]:
        """The numbers of entries that it averaged over, or that a library's function may have."""
        found: set[float] = set()
        for call, result in self._seen.items():
            if not (isinstance(call, ast.Call) and result and result.is_floating):
                continue
            name, operands = last_name(call.func), (getattr(call.func, "value", call), *call.args)
            arrays = [a for node in operands if node is not call and (a := self._seen.get(node)) and a.shape]
            if name in _AVERAGES and arrays and result.size:
                count = arrays[0].size / result.size
                found |= {count, count - 1} if name in ("var", "std") else {count}
            elif _LOSSES.search(name) or call in self._opaque_calls:
                found |= {size for array in arrays for size in (*array.shape, array.size)}
        return found - {0}
