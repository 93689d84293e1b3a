"""The derivative of one term by another.

The gradient of a number has its variable's shape, and a Jacobian has a row for each output (numerator layout).
"""

from derivjax.notes.meaning.algebra import is_row
from derivjax.notes.meaning.context import Context
from derivjax.notes.meaning.graph import Term


def slope(ctx: Context, body: Term, target: Term) -> Term:
    graph = ctx.graph
    if target.op == "transpose" and is_row(target):  # \partial f / \partial x^T
        result = slope(ctx, body, target.args[0])
        return result if body.shape else graph.transpose(result)
    if target.op == "transpose" and not body.shape:
        return graph.transpose(slope(ctx, body, target.args[0]))
    inner = _reparametrised(target)
    if inner and not (body.shape and target.shape):
        return _by_chain_rule(ctx, slope(ctx, body, inner), target, inner)
    if target.whole.op in ("constant", "size", "index"):
        raise graph.mismatch("a derivative is taken by something fixed ({})", target, certain=False)
    if target.shape and is_row(body):
        return slope(ctx, graph.column(body), target)
    shape = body.shape + (target.shape[1:] if body.shape and is_row(target) else target.shape)
    return graph.make("derivative", (body, target), shape)


def _by_chain_rule(ctx: Context, by_inner: Term, target: Term, inner: Term) -> Term:
    """The derivative by `target`, which is a power, the logarithm or the inverse of the symbol `inner`."""
    graph = ctx.graph
    if target.op == "inverse":  # dX = -X d(X^-1) X
        return graph.negative(graph.product([graph.transpose(inner), by_inner, graph.transpose(inner)]))
    rate = graph.divide(graph.constant(1), inner)
    if target.op == "power":
        rate = graph.entrywise("multiply", graph.times(graph.constant(target.data), target), rate)
    return graph.entrywise("divide", by_inner, rate)


def _reparametrised(target: Term) -> Term | None:
    r"""The \sigma of \sigma^2, \log \sigma or \Sigma^{-1}: a derivative by these reaches every use of the symbol."""
    if target.op in ("power", "inverse") or (target.op == "entrywise" and target.data == "log"):
        inner = target.args[0]
        return inner if inner.whole.op in ("variable", "named") or _reparametrised(inner) else None
    return None


def variable_of(target: Term) -> Term:
    """The term that moves when a derivative is taken by `target`."""
    inner = target.args[0] if target.op == "transpose" else _reparametrised(target)
    return variable_of(inner) if inner else target.whole
