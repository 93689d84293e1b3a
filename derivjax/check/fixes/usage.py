"""How the code uses its numbers: which enter its arithmetic, and which it averages over."""

import ast
import collections
import math
import re
from types import FrameType, ModuleType
from typing import Any

from jax.core import Tracer

from derivjax.check.fixes.sites import Role, Seen, Site, Sites, is_arithmetic, last_name, module_of, seen

_AVERAGES = ("mean", "nanmean", "average", "var", "std")
_MEASURES = ("len", "shape", "size", "numel")
_LOSSES = re.compile(r"loss|entropy|_norm$|kl_div|^cov$|pool")  # a library's functions that may average over any axis


class Usage:
    """Listens to any number of calls of one function."""

    def __init__(self, sites: Sites) -> None:
        self._sites = sites
        self._seen: dict[ast.AST, Seen | None] = {}
        self._numbers: dict[Site, set[float]] = collections.defaultdict(set)
        self._not_counts: set[Site] = set()  # a length or a size is a Python integer
        self.lengths: set[float] = set()  # the sizes that it has asked an array for
        self._modules: set[ast.AST] = set()
        self._opaque_calls: set[ast.Call] = set()  # of code that is neither watched nor an array library's
        self._calls = {keyword: node for node in sites if isinstance(node, ast.Call) for keyword in node.keywords}

    def note(self, site: Site, value: Any, _: FrameType) -> None:
        node = site.node
        found = self._seen[node] = seen(value)
        if not isinstance(value, int):
            self._not_counts.add(site)
        if _is_a_measure(site):
            self.lengths |= {n for n in (value if isinstance(value, tuple) else [value]) if isinstance(n, int)}
        is_foreign_callee = getattr(site.parent, "func", None) is node and site.callee is Role.FOREIGN
        if isinstance(value, bool):
            self._numbers[site].add(float(value))
        elif found and found.number is not None:
            self._numbers[site].add(found.number)
        elif found and found.kind in "if" and found.size and not isinstance(value, Tracer):
            self._note_array(site, value)
        elif isinstance(value, ModuleType):
            self._modules.add(node)
        elif is_foreign_callee and module_of(value) not in ("builtins", "math"):
            self._opaque_calls.add(site.parent)

    def _note_array(self, site: Site, array: Any) -> None:
        """One whose entries are all alike acts as a single number, unless that is 1."""
        least, most = array.min().item(), array.max().item()
        self._numbers[site] |= {least, most} if least != 1 else {0.0, 1.0}

    def _enters_arithmetic(self, site: Site) -> bool:
        """Whether its value, or an integer worked out from it, is an operand of floating-point arithmetic."""
        parent: Any = self._calls.get(site.parent, site.parent)

        def is_floating(node: ast.AST) -> bool:
            found = self._seen.get(node)
            return found is not None and found.is_floating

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

    def constants(self, *, of_counts: bool) -> set[float]:
        """The operands, other than literals, that were the same every time: those that may be counts, or the rest."""
        found = set()
        for site, numbers in self._numbers.items():
            is_operand = self._enters_arithmetic(site) and not self._is_literal(site)
            if is_operand and len(numbers) == 1 and of_counts != (site in self._not_counts):
                found |= numbers
        return {abs(number) for number in found if number and math.isfinite(number)}

    def counts(self) -> set[float]:
        """The numbers of entries that it averaged over, or that a library's function may have."""
        found: set[float] = set()
        for call, result in self._seen.items():
            if not (isinstance(call, ast.Call) and result and result.is_floating):
                continue
            name, operands = last_name(call.func), (getattr(call.func, "value", call), *call.args)
            values = (self._seen.get(node) for node in operands if node is not call)
            arrays = [value for value in values if value and value.shape]
            if name in _AVERAGES and arrays and result.size:
                count = arrays[0].size / result.size
                found |= {count, count - 1} if name in ("var", "std") else {count}
            elif _LOSSES.search(name) or call in self._opaque_calls:
                found |= {size for array in arrays for size in (*array.shape, array.size)}
        return found - {0}


def _is_a_measure(site: Site) -> bool:
    """Whether it is `len(a)`, `a.size`, `a.shape[0]`, a whole `a.shape` or the like."""
    node = site.node
    if isinstance(site.parent, ast.Subscript) and site.parent.value is node:
        return False
    if isinstance(node, ast.Subscript):
        node = node.value
    if isinstance(node, ast.Call):
        return last_name(node.func) in _MEASURES
    return isinstance(node, ast.Attribute) and node.attr in _MEASURES
