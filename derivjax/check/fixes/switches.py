"""Which values choose among the code's formulas, and whether another value of each could be tried safely."""

import ast
import enum
import re
from collections.abc import Iterator
from types import FrameType
from typing import Any

from derivjax.check.fixes.sites import Role, Site, Sites, last_name

Switch = int | str | enum.Enum | None  # a boolean is an int

_MESSAGES = re.compile(r"print|warn|debug|info|error")
_PLACING = ("dtype", "device")  # keywords that choose no formula


class SwitchUse(enum.Enum):
    IDLE = enum.auto()  # it is only passed on, or decides a message or an error
    SAFE = enum.auto()  # another value would only compute something else
    UNKNOWN = enum.auto()  # other values cannot be guessed, or may do more than compute


def _is_message(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and bool(_MESSAGES.match(last_name(node.func)))


def _use_of_branch(branch: ast.If | ast.Match | ast.IfExp) -> SwitchUse:
    statements = [node for node in ast.walk(branch) if isinstance(node, ast.stmt)]
    is_effect = lambda node: isinstance(node, ast.With) or (isinstance(node, ast.Expr) and not _is_message(node.value))
    if any(map(is_effect, statements)):
        return SwitchUse.UNKNOWN
    is_idle = all(
        isinstance(node, ast.If | ast.Match | ast.Expr | ast.Raise | ast.Assert | ast.Pass) for node in statements
    )
    if statements and is_idle:  # a conditional expression has no statements, and computes
        return SwitchUse.IDLE
    return SwitchUse.SAFE


def _conditions(sites: Sites) -> Iterator[tuple[ast.AST, SwitchUse]]:
    """Each expression that decides a branch, an assertion or a message."""
    for site in sites.numbered:
        node, parent = site.node, site.parent
        if isinstance(parent, ast.Assert | ast.Raise) or _is_message(node):
            yield node, SwitchUse.IDLE
        elif isinstance(parent, ast.If | ast.IfExp) and node is parent.test:  # noqa: SIM114
            yield node, _use_of_branch(parent)
        elif isinstance(parent, ast.Match):  # whose only expression is its subject
            yield node, _use_of_branch(parent)


class Switches:
    """Listens to calls of f and of the hand derivative."""

    def __init__(self, sites: Sites) -> None:
        self._sites = sites
        self._uses = {node: use for condition, use in _conditions(sites) for node in ast.walk(condition)}
        self._calls = {keyword: node for node in sites if isinstance(node, ast.Call) for keyword in node.keywords}
        self.values: dict[SwitchUse, list[Switch]] = {use: [] for use in SwitchUse}
        branches = {site.parent for site in sites.numbered if isinstance(site.parent, ast.Match)}
        patterns = (node.value for match in branches for node in ast.walk(match) if isinstance(node, ast.MatchValue))
        compared = [*patterns, *(node for node, use in self._uses.items() if use is SwitchUse.SAFE)]
        texts = (node.value for node in compared if isinstance(node, ast.Constant) and isinstance(node.value, str))
        self.labels = sorted(set(texts))  # what a text may be compared with

    def _use(self, site: Site, value: Switch) -> SwitchUse:
        if site.node in self._uses:
            return self._uses[site.node]
        if isinstance(value, int) and not isinstance(value, bool | enum.Enum):  # a number, which `Usage` follows
            return SwitchUse.IDLE
        parent: Any = self._calls.get(site.parent, site.parent)
        if isinstance(parent, ast.Call):
            role = self._sites[parent.func].callee
            if role is Role.FREE or getattr(site.parent, "arg", "") in _PLACING:
                return SwitchUse.IDLE
            if isinstance(value, bool) and role is not Role.FOREIGN:
                return SwitchUse.SAFE
            return SwitchUse.UNKNOWN
        if isinstance(parent, ast.Compare | ast.BoolOp | ast.UnaryOp | ast.Attribute | ast.Subscript):
            return SwitchUse.UNKNOWN
        return SwitchUse.IDLE

    def note(self, site: Site, value: Any, _: FrameType) -> None:
        is_read = isinstance(site.node, ast.Name | ast.Attribute | ast.Subscript) and last_name(site.node) != "newaxis"
        if is_read and isinstance(value, Switch):
            values = self.values[self._use(site, value)]
            if value not in values:
                values.append(value)
