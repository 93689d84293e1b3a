"""The rules of shapes: which sums, products and powers of numbers, vectors and matrices make sense, and as what."""

import functools
from collections.abc import Sequence

from derivjax.notes.errors import Unreadable
from derivjax.notes.meaning.choices import Choices, Weight
from derivjax.notes.meaning.graph import Graph, Term, Variable
from derivjax.notes.meaning.sizes import ROW, Dim, Mismatch, Range, Shape, Sizes


def is_row(term: Term) -> bool:
    return len(term.shape) == 2 and term.shape[0] == ROW


def is_vector(term: Term) -> bool:
    return len(term.shape) == 1 or is_row(term)


def is_matrix(term: Term) -> bool:
    return len(term.shape) == 2 and not is_row(term)


def is_guess(term: Term) -> bool:
    """Whether `term` is a symbol that has a shape only because we gave it one."""
    return term.whole.op == "variable" and not term.whole.data.declared


def simplest(shape: Shape) -> Shape:
    """An n × 1 matrix is a column, and a 1 × 1 matrix is a number."""
    while shape and shape[-1] == ROW:
        shape = shape[:-1]
    return shape


class Algebra(Graph):
    def __init__(self, sizes: Sizes, choices: Choices) -> None:
        super().__init__(sizes)
        self.choices = choices

    def mismatch(self, template: str, *terms: Term, certain: bool = True) -> Mismatch:
        """An error whose `template` has a {} for the shape of each term."""
        culprits = 0
        for term in terms:
            culprits |= term.below
        # Authors lay out the factors of a chain rule as suits them, which is no slip in the mathematics.
        certain &= not any(term.op == "derivative" and term.shape for term in terms)
        message = template
        for term in terms:
            message = message.replace("{}", self.sizes.describe(term.shape), 1)
        error = Mismatch(message, culprits, certain=certain)
        error.template = template
        return error

    def constant(self, value: float) -> Term:
        return self.make("constant", (), (), float(value))

    def size(self, dim: Dim) -> Term:
        return self.make("size", (), (), dim)

    def variable(self, variable: Variable) -> Term:
        return self.make("variable", (), variable.shape, variable)

    def index(self, span: Range) -> Term:
        return self.make("index", (), (), span)

    def node(self, shape: Shape) -> Term:
        """A new variable for a quadrature to run over."""
        return self.make("node", (), shape, object())

    def named(self, term: Term, name: object) -> Term:
        """`term` as a node of its own, by which one can differentiate."""
        return self.make("named", (term,), term.shape, name)

    def identity(self, dim: Dim) -> Term:
        return self.make("identity", (), (dim, dim), dim)

    def broadcast(self, term: Term, shape: Shape, axes: tuple[int, ...] = ()) -> Term:
        return self.make("broadcast", (term,), shape, (shape, axes))

    def entrywise(self, function: str, *args: Term) -> Term:
        """Numbers combine with anything, and a vector with each row or column of a matrix."""
        inner = _unnamed(args[0])
        if function == "log" and inner.data == "exp":
            return inner.args[0]
        if function == "log" and inner.data == "factorial":  # which overflows from 171, and in float32 from 35
            return self.entrywise("log_factorial", inner.args[0])
        if function == "log" and inner.data == "gamma":
            return self.entrywise("log_gamma", inner.args[0])
        widest = max(args, key=lambda arg: (len(arg.shape), is_matrix(arg)))
        fitted = tuple(self._fit(arg, widest) for arg in args)
        return self.make("entrywise", fitted, widest.shape, function)

    def _fit(self, term: Term, widest: Term) -> Term:
        if is_vector(term) and is_matrix(widest):
            axes = [1] if is_row(term) else [0, 1]
            axis = self.choices.choose(("broadcast", getattr(term.whole.data, "name", "")), axes, Weight.EITHER)
            if self.sizes.unify(term.shape[-1], widest.shape[axis]):
                return self.broadcast(self.column(term), widest.shape, (axis,))
        elif not term.shape or self.sizes.unify_shapes(term.shape, widest.shape):
            return term
        raise self.mismatch("{} and {} cannot be combined entry by entry", widest, term)

    def add(self, *terms: Term) -> Term:
        shapes = {len(term.shape) for term in terms if term.op != "constant"}
        for term in terms:
            bare = term.args[0] if term.data == "negative" else term
            if len(shapes) > 1 and is_guess(bare) and len(bare.shape) == max(shapes):
                raise self.mismatch("{} is added to something smaller", bare, *terms, certain=False)
        return terms[0] if len(terms) == 1 else self.entrywise("add", *terms)

    def negative(self, term: Term) -> Term:
        return self.constant(-term.data) if term.op == "constant" else self.entrywise("negative", term)

    def subtract(self, a: Term, b: Term) -> Term:
        return self.add(a, self.negative(b))

    def product(self, factors: Sequence[Term]) -> Term:
        return functools.reduce(self.times, factors) if factors else self.constant(1)

    def times(self, a: Term, b: Term) -> Term:
        """The product of matrix algebra."""
        if not a.shape or not b.shape:
            return self.entrywise("multiply", a, b)
        if len(a.shape) > 2 or len(b.shape) > 2:
            raise self.mismatch("{} cannot multiply {}", a, b, certain=False)
        rows, inner = (*a.shape, ROW)[:2]
        if not self.sizes.unify(inner, (*b.shape, ROW)[0]):
            raise self.mismatch("{} cannot multiply {}", a, b)
        return self.make("matmul", (a, b), simplest((rows, *b.shape[1:])))

    def chain(self, outer: Term, derivative: Term, count: int) -> Term:
        """The chain rule: sum over the last `count` axes of `outer` and the first of `derivative`."""
        if not self.sizes.unify_shapes(outer.shape[-count:], derivative.shape[:count]):
            raise self.mismatch("{} cannot multiply {}", outer, derivative)
        return self.make("contract", (outer, derivative), outer.shape[:-count] + derivative.shape[count:], count)

    def inner(self, a: Term, b: Term) -> Term:
        a, b = self.column(a), self.column(b)
        if not self.sizes.unify_shapes(a.shape, b.shape):
            raise self.mismatch("{} and {} have no inner product", a, b)
        return self.total(self.entrywise("multiply", a, b))

    def divide(self, a: Term, b: Term) -> Term:
        if is_matrix(b) and (is_guess(b) or not is_matrix(a)):
            raise self.mismatch("{} is divided by a matrix, {}", a, b, certain=False)
        return self.entrywise("divide", a, b)

    def total(self, term: Term, function: str = "sum") -> Term:
        """The sum, or the "max" or "min", of all entries."""
        return self.make("total", (term,), (), function) if term.shape else term

    def column(self, term: Term) -> Term:
        return self.transpose(term) if is_row(term) else term

    def transpose(self, term: Term) -> Term:
        if len(term.shape) > 2 or (not term.shape and is_guess(term)):
            raise self.mismatch("{} is transposed", term, certain=False)
        if term.op == "transpose" or not term.shape:
            return term.args[0] if term.shape else term
        return self.make("transpose", (term,), simplest((*term.shape, ROW)[1::-1]))

    def square(self, term: Term, purpose: str) -> Dim:
        if not is_matrix(term) or not self.sizes.unify(*term.shape):
            raise self.mismatch(f"{purpose} needs a square matrix, not {{}}", term)
        return term.shape[0]

    def of_square(self, op: str, term: Term, purpose: str) -> Term:
        """The "trace", "det" or "inverse" of a square matrix, or of a number that was not a guess."""
        if not term.shape and not is_guess(term):
            return self.divide(self.constant(1), term) if op == "inverse" else term
        dim = self.square(term, purpose)
        return self.make(op, (term,), (dim, dim) if op == "inverse" else ())

    def power(self, base: Term, exponent: Term) -> Term:
        whole = exponent.op == "constant" and exponent.data.is_integer() and abs(exponent.data) <= 64
        inner = _unnamed(base)
        if whole and exponent.data == 2 and inner.data == "sqrt":
            # Exact, and smooth at 0. A named root keeps its node, for derivatives by it.
            return inner.args[0] if inner is base else self.make("power", (base,), base.shape, 2)
        if is_matrix(base):
            options = ["matrix", "entrywise"] if whole and exponent.data > 0 else ["matrix"]
            if self.choices.choose("matrix power", options, Weight.EITHER) == "matrix":
                return self._matrix_power(base, exponent, whole)
        is_square = is_vector(base) and exponent.data == 2
        if is_square and self.choices.choose("vector squared", ["entrywise", "norm"], Weight.FIRST) == "norm":
            return self.inner(base, base)
        if whole:
            return self.make("power", (base,), base.shape, int(exponent.data))
        return self.entrywise("power", base, exponent)

    def _matrix_power(self, base: Term, exponent: Term, whole: bool) -> Term:
        if not whole:
            raise self.mismatch("only whole powers of a matrix ({}) are read", base, certain=False)
        result = self.identity(self.square(base, "an inverse" if exponent.data < 0 else "a power"))
        factor = self.of_square("inverse", base, "an inverse") if exponent.data < 0 else base
        for n in range(abs(int(exponent.data))):
            result = self.times(result, factor) if n else factor
        return result

    def diag(self, term: Term) -> Term:
        if is_vector(term):
            identity = self.identity(term.shape[-1])
            return self.entrywise("multiply", identity, self.broadcast(self.column(term), identity.shape, (0,)))
        index = self.index(self.sizes.new_range("", None, None))
        self.square(term, "diag")
        return self.table(index, self.entry(self.entry(term, index), index))

    def entry(self, array: Term, index: Term, axis: int = 0) -> Term:
        """`array` at one position of an axis. `index` is an index with a shift, a number, a size or a class label."""
        array = self.column(array) if axis == 0 else array
        if axis >= len(array.shape):
            raise self.mismatch("{} has too many indices", array, certain=False)
        dim, counter, shift = array.shape[axis], index, 0
        if index.data == "add" and len(index.args) == 2 and index.args[1].op == "constant":
            counter, shift = index.args[0], int(index.args[1].data)
        if counter.op in ("constant", "size"):
            fixed = counter.data if counter.op == "size" else Dim("", int(counter.data))
            span = self.sizes.new_range(str(fixed), fixed, fixed)
        else:
            span = self.range_of(counter)
        span.uses.append((dim, shift))
        if span.low is not None and span.low.plus(shift) == Dim("", 0):
            self.sizes.from_zero.append(dim)
        if span.high is None and not self.sizes.unify(span.dim, dim):
            sizes = f"{self.sizes.find(span.dim)} and {self.sizes.find(dim)}"
            raise Mismatch(f"the index {span.letter} runs over axes of unequal sizes, {sizes}", certain=False)
        shape = array.shape[:axis] + array.shape[axis + 1 :]
        return self.make("entry", (array, index), shape, axis)

    def range_of(self, counter: Term) -> Range:
        """The values of an index. A symbol that is used as one, such as a class label, takes whole values."""
        if counter.op == "index":
            return counter.data
        if counter.op == "named" and counter.args[0].op == "index":
            return counter.args[0].data
        if counter.shape or counter.whole.op != "variable":
            raise Mismatch("an index is neither a letter nor a label", counter.below, certain=False)
        variable = counter.whole.data
        variable.span = variable.span or self.sizes.new_range(variable.name)
        return variable.span

    def table(self, index: Term, body: Term) -> Term:
        """The array of `body` at each value of `index`."""
        return self.make("table", (index, body), (index.data.dim, *body.shape))

    def reduce(self, function: str, index: Term, body: Term) -> Term:
        if function == "prod" and is_matrix(body):
            raise Unreadable(r"a \prod of matrices is not read")
        return self.make("reduce", (index, body), body.shape, function)

    def stack(self, rows: list[list[Term]]) -> Term:
        """A matrix literal, whose cells are numbers."""
        cells = tuple(cell for row in rows for cell in row)
        if any(cell.shape for cell in cells) or len({len(row) for row in rows}) > 1:
            raise self.mismatch("ragged rows are not read", *cells, certain=False)
        shape = simplest((Dim("", len(rows)), Dim("", len(rows[0]))))
        return self.make("stack", cells, shape, shape)


def _unnamed(term: Term) -> Term:
    return _unnamed(term.args[0]) if term.op == "named" and term.args[0].data == "sqrt" else term
