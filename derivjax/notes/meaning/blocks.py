"""Block matrices."""

from collections.abc import Sequence

from derivjax.notes.meaning.algebra import Algebra, simplest
from derivjax.notes.meaning.graph import Term
from derivjax.notes.meaning.sizes import ROW, Dim


def blocks(graph: Algebra, rows: Sequence[Sequence[Term]]) -> Term:
    """The blocks of a row have one height, and those of a column one width. A 0 takes whatever size fits."""
    cells = [cell for row in rows for cell in row]
    if len({len(row) for row in rows}) > 1 or any(len(cell.shape) > 2 for cell in cells):
        raise graph.mismatch("the rows of a block matrix are ragged", *cells, certain=False)
    heights = [_common_size(graph, row, 0) for row in rows]
    widths = [_common_size(graph, column, 1) for column in zip(*rows)]
    if len(heights) == len(widths):  # only zeros in a row or a column: its block on the diagonal is square
        heights, widths = ([a or b for a, b in zip(*pair)] for pair in ((heights, widths), (widths, heights)))
    heights, widths = (tuple(dim or graph.sizes.fresh() for dim in dims) for dims in (heights, widths))
    filled = []
    for height, row in zip(heights, rows):
        for width, cell in zip(widths, row):
            filled.append(graph.broadcast(cell, (height, width)) if _is_zero(cell) else cell)
    shape = simplest((graph.sizes.total(heights), graph.sizes.total(widths)))
    return graph.make("blocks", tuple(filled), shape, (heights, widths))


def _is_zero(cell: Term) -> bool:
    return cell.op == "constant" and cell.data == 0


def _common_size(graph: Algebra, cells: Sequence[Term], axis: int) -> Dim | None:
    sized = [cell for cell in cells if not _is_zero(cell)]
    dims = [(*cell.shape, ROW, ROW)[axis] for cell in sized]
    for cell, dim in zip(sized, dims):
        if not graph.sizes.unify(dim, dims[0]):
            raise graph.mismatch("the blocks {} and {} do not line up", sized[0], cell, certain=False)
    return dims[0] if dims else None
