"""Which of the user's functions are never edited: those of the forward pass, and helpers that other code may use."""

import ast
import re
from collections.abc import Collection, Iterator, Sequence

from derivjax.check.fixes.sites import Site, Sites, last_name
from derivjax.check.fixes.source import Definition, Scope

_NAMES_A_DERIVATIVE = re.compile(
    r"grad|deriv|diff$|prime|slope|jac|hess|back|bwd|vjp|jvp|hvp|adjoint|(^|_)d(_|$)", re.I
)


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


def _is_private(helper: Definition, caller: Definition, own: Sequence[Definition]) -> bool:
    """Whether it is in its caller's file, and only the derivative's `own` functions name it there."""
    if helper.file is not caller.file:
        return False
    inside = {node for definition in own for node in ast.walk(definition.node)}
    outside = (node for node in ast.walk(helper.file.tree) if node not in inside)
    name = helper.called.code.co_name
    return not any(isinstance(node, ast.Name | ast.Attribute) and last_name(node) == name for node in outside)


def _is_adapter(caller: Definition, helper: Definition) -> bool:
    """Whether the caller only passes arguments on, as `lambda w: step(w, X, y)` does."""
    body = caller.node.body
    return isinstance(body, ast.Call) and last_name(body.func) == helper.called.code.co_name


def shared_helpers(own: Sequence[Definition]) -> set[Definition]:
    """Those of the derivative's `own` functions that may serve other code too, as a `softmax` serves `predict`."""
    by_code = {id(definition.called.code): definition for definition in own}
    shared = set()
    for helper in own:  # each comes after its caller
        called = helper.called
        caller = None
        if called.caller:
            caller = by_code.get(id(called.caller.code))
        if caller is None or _NAMES_A_DERIVATIVE.search(called.code.co_name) or _is_adapter(caller, helper):
            continue
        if caller in shared or not _is_private(helper, caller, own):
            shared.add(helper)
    return shared
