r"""Vectors and matrices that are written out, with or without ellipses."""

from collections.abc import Sequence

from derivjax.notes.meaning.algebra import is_row, is_vector
from derivjax.notes.meaning.blocks import blocks
from derivjax.notes.meaning.context import Context
from derivjax.notes.meaning.graph import Term
from derivjax.notes.meaning.phrasing import phrased
from derivjax.notes.meaning.runs import with_runs
from derivjax.notes.meaning.sums import counting
from derivjax.notes.pages.names import is_zero
from derivjax.notes.text.syntax import DOTS, Node, parts


def matrix(ctx: Context, node: Node) -> Term:
    rows = [[item for cell in row.args for item in parts(cell, "list")] for row in node.args]
    while len(rows) > 1 and set(rows[0]) == set(rows[-1]) == {DOTS}:  # what is left of the bars around columns
        rows = rows[1:-1]
    value = _matrix(ctx, rows)
    return ctx.graph.of_square("det", value, "a determinant") if node.text == "vmatrix" else value


def _matrix(ctx: Context, rows: list[list[Node]]) -> Term:
    if len(rows) == 1 or all(len(row) == 1 for row in rows):
        return vector(ctx, [cell for row in rows for cell in row], is_column=len(rows) > 1)
    if any(DOTS in row for row in rows):
        lines = [DOTS if set(row) == {DOTS} else Node("line", "", tuple(with_runs(row))) for row in rows]
        return vector(ctx, lines, is_column=True)
    return _assembled(ctx, [[ctx.term(cell) for cell in row] for row in rows])


def _assembled(ctx: Context, rows: list[list[Term]]) -> Term:
    has_blocks = any(cell.shape for row in rows for cell in row)
    return blocks(ctx.graph, rows) if has_blocks else ctx.graph.stack(rows)


def vector(ctx: Context, cells: Sequence[Node], is_column: bool) -> Term:
    """Numbers and vectors end to end, the rows or columns of a matrix, or a row or a column of blocks."""
    graph, cells = ctx.graph, with_runs(cells)
    pieces = [_run(ctx, cell, is_column) if cell.kind == "run" else ctx.term(cell) for cell in cells]
    arrays = [piece for piece in pieces if piece.shape]
    has_run = any(cell.kind == "run" for cell in cells)
    if len(cells) == 1 and has_run:
        whole = pieces[0]
    elif len(arrays) == 1 and is_vector(arrays[0]) and not _pads_with_zeros(cells):  # as in [1, x]
        shape = (arrays[0].shape[-1].plus(len(pieces) - 1),)
        whole = graph.make("stack", tuple(pieces), shape, shape)
    elif has_run:
        raise graph.mismatch("a run beside other blocks is not read", *pieces, certain=False)
    else:
        return _assembled(ctx, [[piece] for piece in pieces] if is_column else [pieces])
    return whole if is_column else graph.transpose(whole)


def _pads_with_zeros(cells: Sequence[Node]) -> bool:
    return any(map(is_zero, cells)) and all(cell.kind != "run" for cell in cells)


def _run(ctx: Context, run: Node, is_column: bool) -> Term:
    """Its members along the first axis."""
    graph = ctx.graph
    if not run.text:
        index, member = graph.index(graph.sizes.new_range("")), ctx.term(run.args[0])
    else:
        inner, index = counting(ctx, run.text, run.args[0], phrased(ctx, run.args[1]))
        member = inner.term(run.args[2])
        graph.sizes.unify(index.data.dim, index.data.high.plus(1 - index.data.low.offset))
    if member.shape and not (is_vector(member) and is_row(member) == is_column):
        raise graph.mismatch("a run of blocks ({}) is not read", member, certain=False)
    return graph.table(index, graph.column(member))
