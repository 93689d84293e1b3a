"""The functions that every page knows, and stand-ins for those that a page leaves arbitrary."""

import math
import zlib
from collections.abc import Callable, Sequence

from derivjax.notes.errors import Unreadable
from derivjax.notes.meaning.algebra import is_guess, is_matrix, is_vector
from derivjax.notes.meaning.choices import Weight
from derivjax.notes.meaning.context import Context, Normal
from derivjax.notes.meaning.graph import Term, Variable
from derivjax.notes.pages.declarations import Domain
from derivjax.notes.pages.names import literal
from derivjax.notes.text.syntax import Node

ON_ARRAYS = ("tr", "det", "diag", "softmax", "logsumexp", "mean")  # the others act entry by entry


def standard_function(ctx: Context, function: str, args: Sequence[Term]) -> Term:
    graph = ctx.graph
    if len(args) > 1:
        return _of_several(ctx, function, args)
    (x,) = args
    if function in ("tr", "det"):
        return graph.of_square({"tr": "trace"}.get(function, function), x, f"\\{function}")
    if function in (*ON_ARRAYS, "max", "min"):
        return _of_array(ctx, function, x)
    if function == "relu":
        return graph.entrywise("max", x, graph.constant(0))
    if function in ("exp", "gamma") and is_matrix(x):
        ctx.doubt(f"{function} of a matrix is taken entry by entry")
    return graph.entrywise({"ln": "log"}.get(function, function), x)


def _of_several(ctx: Context, function: str, args: Sequence[Term]) -> Term:
    graph = ctx.graph
    if function in ("max", "min"):
        return graph.entrywise(function, *args)
    if function == "diag":
        return graph.diag(graph.stack([[arg] for arg in args]))
    if function == "divergence":
        if not all(map(is_vector, args)):
            raise graph.mismatch("a divergence needs two vectors, not {} and {}", *args, certain=False)
        ctx.doubt("nothing says that the arguments of a divergence sum to 1")
        return graph.inner(args[0], graph.entrywise("log", graph.divide(*args)))
    if function == "beta":
        log_gammas = graph.add(*(graph.entrywise("log_gamma", arg) for arg in args))
        return graph.entrywise("exp", graph.subtract(log_gammas, graph.entrywise("log_gamma", graph.add(*args))))
    raise Unreadable(f"{function} takes one argument, not {len(args)}")


def _of_array(ctx: Context, function: str, x: Term) -> Term:
    graph = ctx.graph
    if not x.shape:
        raise graph.mismatch(f"{function} needs an array, not {{}}", x, certain=False)
    match function:
        case "diag":
            return graph.diag(x)
        case "logsumexp":
            return graph.entrywise("log", graph.total(graph.entrywise("exp", x)))
        case "mean":
            if is_matrix(x):
                ctx.doubt("the mean of a matrix is taken over all its entries")
            return graph.divide(graph.total(x), graph.product([graph.size(dim) for dim in x.shape]))
        case "softmax":
            axis = ctx.choose("softmax", [1, 0], Weight.EITHER) if is_matrix(x) else len(x.shape) - 1
            return graph.make("softmax", (x,), x.shape, axis)
    return graph.total(x, function)


def absolute(ctx: Context, x: Term) -> Term:
    """Bars: the determinant of a matrix, else the absolute value, which some write for a vector's length."""
    if is_matrix(x) and ctx.choose("bars on a matrix", [True, False], Weight.FIRST):
        return ctx.graph.of_square("det", x, "a determinant")
    if is_vector(x) and ctx.choose("bars on a vector", [False, True], Weight.EITHER):
        return norm(ctx, x, None)
    return ctx.graph.entrywise("abs", x)


def norm(ctx: Context, x: Term, kind: Node | None) -> Term:
    graph = ctx.graph
    if not x.shape and is_guess(x):
        raise graph.mismatch("a norm needs an array, not {}", x, certain=False)
    order = 2 if kind is None or kind.text in ("F", r"\mathrm{F}", r"\mathcal{F}", r"\mathrm{Fro}") else literal(kind)
    if is_matrix(x) and kind is not None and literal(kind) is not None:
        ctx.doubt(f"the {kind}-norm of a matrix is taken over all its entries")
    if order == 2:
        return graph.entrywise("sqrt", graph.inner(x, x))
    magnitudes = graph.entrywise("abs", x)
    if order in (1, math.inf):
        return graph.total(magnitudes, "sum" if order == 1 else "max")
    assert kind
    weight = ctx.term(kind)
    if weight.shape:  # \|x\|_A^2 = x^T A x
        return graph.entrywise("sqrt", graph.inner(x, graph.times(weight, x)))
    total = graph.total(graph.entrywise("power", magnitudes, weight))
    return graph.entrywise("power", total, graph.divide(graph.constant(1), weight))


def normal_density(ctx: Context, x: Term, mean: Term, variance: Term) -> Term:
    graph = ctx.graph
    gap = graph.subtract(x, mean)
    if gap.shape != x.shape or len(variance.shape) != 2 * len(gap.shape):
        raise graph.mismatch(
            "a normal density on {} cannot have a mean of {} and a variance of {}", x, mean, variance, certain=False
        )
    if variance.op == "variable":
        _make_a_variance(variance.data)
    scaled = graph.times(graph.constant(2 * math.pi), variance)
    if gap.shape:
        precision, volume = graph.of_square("inverse", variance, "a covariance"), graph.of_square("det", scaled, "")
    else:
        precision, volume = graph.divide(graph.constant(1), variance), scaled
    exponent = graph.add(graph.entrywise("log", volume), graph.inner(gap, graph.times(precision, gap)))
    density = graph.entrywise("exp", graph.times(graph.constant(-0.5), exponent))
    ctx.reading.normals[density] = Normal(x, mean, variance)
    return density


def _make_a_variance(variable: Variable) -> None:
    variable.domain = variable.domain.narrowed(Domain(structure="spd") if variable.shape else Domain(low=0))


def each_entry(ctx: Context, function: Callable[[Term], Term], x: Term) -> Term:
    """A function of a number, applied to each entry of `x`."""
    graph = ctx.graph
    if not x.shape:
        return function(x)
    if is_vector(x) and len(x.shape) == 2:
        return graph.transpose(each_entry(ctx, function, graph.column(x)))
    index = graph.index(graph.sizes.new_range(""))
    return graph.table(index, each_entry(ctx, function, graph.entry(x, index)))


def arbitrary_curve(ctx: Context, name: str, x: Term) -> Term:
    """A smooth function into (0, 1), entry by entry, with no identities of its own and another for each name."""
    return ctx.graph.make("arbitrary", (x,), x.shape, zlib.crc32(name.encode()) / 2**32)


def arbitrary_number(ctx: Context, name: str, args: Sequence[Term], symmetric: bool = False) -> Term:
    """A smooth function from any arrays to a number, in which each entry plays a part of its own."""
    graph, totals = ctx.graph, []
    for position, arg in enumerate(args):
        part = f"{name}[{0 if symmetric else position}]"
        shifted = graph.entrywise("add", arg, ctx.hidden(part, arg.shape))
        totals.append(graph.total(arbitrary_curve(ctx, part, shifted)))
    return arbitrary_curve(ctx, name, graph.add(*totals))
