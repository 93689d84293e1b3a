"""Which of the user's functions belong to the forward pass, and so are never edited."""

import ast
from collections.abc import Collection, Iterator

from derivjax.check.diagnose.fixes.sites import Site, Sites, last_name
from derivjax.check.diagnose.fixes.source import Scope


def _own_nodes(scope: ast.AST) -> Iterator[ast.AST]:
    """Those outside any function that is defined inside it."""
    for child in ast.iter_child_nodes(scope):
        yield child
        if not isinstance(child, Scope):
            yield from _own_nodes(child)


def forward_sites(sites: Sites, run_by_f: Collection[int]) -> set[Site]:
    """Every site of each function that f runs, or calls by name on a branch that it did not take this time."""
    roots = {site.definition.node for site in sites.numbered}
    scopes = {node for root in roots for node in ast.walk(root) if isinstance(node, Scope)}
    own_sites = {scope: [sites[node] for node in _own_nodes(scope) if node in sites] for scope in scopes}
    waiting = [scope for scope in scopes if any(site.number in run_by_f for site in own_sites[scope])]
    forward = set(waiting)
    while waiting:
        called = {last_name(site.node.func) for site in own_sites[waiting.pop()] if isinstance(site.node, ast.Call)}
        reached = {scope for scope in scopes - forward if isinstance(scope, ast.FunctionDef) and scope.name in called}
        forward |= reached
        waiting += reached
    return {site for scope in forward for site in own_sites[scope]}
