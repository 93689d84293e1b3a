"""Which expressions an edit may change."""

import ast
import re

from derivjax.check.fixes.sites import Site, Sites, is_arithmetic, last_name


def is_editable(site: Site, sites: Sites) -> bool:
    """A floating value, a whole number that only serves floating arithmetic, a comparison of floats, or a tuple."""
    node, seen = site.node, site.seen
    if site.turn < 0 or _is_written_or_dropped(site) or _is_only_recorded(site, sites):
        return False
    if seen is None:
        return _is_tuple_of_floats(site, sites)
    if seen.kind == "b":
        return isinstance(node, ast.Compare) and len(node.ops) == 1 and _has_floats(sites, node.left, *node.comparators)
    if seen.kind == "i" and not seen.shape:
        return _serves_floating_arithmetic(site, sites)
    return seen.is_floating


def _has_floats(sites: Sites, *nodes: ast.AST) -> bool:
    return any(map(sites.is_floating, nodes))


def _is_written_or_dropped(site: Site) -> bool:
    parent = site.parent
    is_written = isinstance(getattr(parent, "ctx", None), ast.Store) or getattr(parent, "arg", "") == "out"
    return is_written or isinstance(parent, ast.Expr) or isinstance(site.node, ast.NamedExpr)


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
            site = next(call for call in sites.numbered if parent in getattr(call.node, "keywords", ()))
        elif parent in sites and not isinstance(parent, ast.Lambda):
            site = sites[parent]
        else:
            return isinstance(parent, ast.Assert | ast.Raise)


def _is_tuple_of_floats(site: Site, sites: Sites) -> bool:
    """One that is written out, or one that is unpacked."""
    node, parent = site.node, site.parent
    if isinstance(parent, ast.Assign) and isinstance(parent.targets[0], ast.Tuple) and sum(site.items) > 1:
        return True
    return isinstance(node, ast.Tuple | ast.List | ast.Dict) and _has_floats(sites, *ast.iter_child_nodes(node))


def _serves_floating_arithmetic(site: Site, sites: Sites) -> bool:
    parent = site.parent
    while isinstance(parent, ast.List | ast.Tuple) and parent in sites:
        if isinstance(site.node, ast.Constant) and isinstance(parent, ast.List) and _has_floats(sites, *parent.elts):
            return True
        parent = sites[parent].parent
    if isinstance(parent, ast.Compare):
        return _has_floats(sites, parent.left, *parent.comparators)
    return (isinstance(parent, ast.BinOp) or is_arithmetic(parent)) and _has_floats(sites, parent)
