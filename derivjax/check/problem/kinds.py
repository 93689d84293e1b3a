"""The kinds of claim. Each is a real matrix, with the autodiff that gives it and the curves whose slopes test it."""

import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from derivjax.check.arrays import dtype_of, in_order
from derivjax.check.errors import InputError, Mismatch
from derivjax.check.frontends.framework import Style
from derivjax.check.problem.arguments import cast
from derivjax.check.problem.layout import Layout, Leaf, Slot
from derivjax.check.problem.space import Point, Space

Flat = Callable[[Any], Any]  # a function between flat real vectors
Autodiff = Callable[[Any, Any], Any]  # (x, probe) -> the claim's entries

MOST_DENSE = 2**22  # entries of a Jacobian or a Hessian that is checked as a whole
_COUPLED = 1e-6  # relative; an entry that moves by more when others do is no function of its own input alone
_ABSENT = Slot(0, Leaf("", "", (), float), slice(0, 1), False)


def _slots_of(axis: Layout | None) -> list[Slot]:
    """An axis that a claim lacks, as a gradient lacks rows, has one entry."""
    return axis.slots if axis else [_ABSENT]


def _size_of(axis: Layout | None) -> int:
    return axis.size if axis else 1


class Part(NamedTuple):
    """One array of the user's answer (for a complex one, its real or imaginary part), as a block of the matrix."""

    row: Slot
    column: Slot

    @property
    def block(self) -> tuple[slice, slice]:
        return self.row.span, self.column.span

    @property
    def shape(self) -> tuple[int, ...]:
        return self.row.leaf.shape + self.column.leaf.shape

    @property
    def path(self) -> str:
        return self.row.leaf.path + self.column.leaf.path

    @property
    def name(self) -> str:
        return ", ".join(dict.fromkeys(filter(None, (self.row.leaf.name, self.column.leaf.name))))

    @property
    def imaginary(self) -> bool:
        return self.row.imaginary != self.column.imaginary


Mend = Callable[[np.ndarray], np.ndarray] | Part  # a change to an array, or the part whose array to take instead


class Curve(NamedTuple):
    """Values of f whose derivative at t = 0, of the kind's order, should be `rows @ claim @ weights`.

    With no `rows`, there is one derivative for each row of the claim. Steps in t are fractions of 1.
    """

    at: Callable[[float], np.ndarray]
    move: np.ndarray  # the curve runs along x + t move
    weights: np.ndarray
    mix: np.ndarray | None = None  # the values are `mix @ at(t)`
    rows: np.ndarray | None = None


class DerivativeKind:
    """A claim as a matrix. As it stands it is the Jacobian of f, and each other kind changes what it must."""

    noun = "derivative"
    scalar = False  # whether f must return a scalar
    order = 1
    one_at_a_time = False  # whether differences can only test single entries
    is_elementwise = False
    probed: Layout | None = None

    def __init__(self, space: Space, output: Layout) -> None:
        self.space, self.output = space, output
        self.rows, self.columns = self.axes()
        self.shape = _size_of(self.rows), _size_of(self.columns)
        if self.order == 2 and space.is_embedded:
            raise InputError(
                "On a manifold, a second derivative depends on the retraction: give that with domains.chart."
            )
        if self.rows and self.columns and math.prod(self.shape) > MOST_DENSE:
            raise too_large(self.shape, self.order)
        self.is_conjugated = space.conjugates and self.rows is None
        self.parts = [Part(row, column) for row in _slots_of(self.rows) for column in _slots_of(self.columns)]

    def axes(self) -> tuple[Layout | None, Layout | None]:
        return self.output, self.space.layout

    @property
    def is_gradient(self) -> bool:
        return self.order == 1 and not (self.rows or self.probed)

    def require(self, function: Flat, name: str) -> None:
        """Raises if f or the hand derivative is not what this kind of claim takes it for."""

    def draw(self, x: np.ndarray, rng: np.random.Generator, *, sparse: bool = False) -> np.ndarray:
        """A probe. A sparse one keeps a small entry from hiding behind a large one."""
        if self.probed is None:
            return np.zeros(0)
        probe = rng.normal(size=self.probed.size)
        if sparse:
            probe[np.arange(probe.size) != rng.integers(probe.size)] = 0
        return self.as_probe(probe, x)

    def as_probe(self, vector: np.ndarray, x: np.ndarray) -> np.ndarray:
        """A tangent must lie along the domain at `x`. A cotangent may be any vector."""
        if self.probed is not self.space.layout:
            return vector
        can_move = self.space.step_scale(x) > 0
        return self.space.tangent(self.space.along(np.where(can_move, vector, 0)), x)

    def probe_arguments(self, probe: Any, style: Style) -> list[Any]:
        if self.probed:
            return [self.probed.tree(cast(self.probed, probe, style))]
        return []

    def read(self, answer: Any) -> list[list[Any]]:
        """The answer's arrays, by leaf of the rows and of the columns."""
        outer = self.rows.read(answer) if self.rows else [answer]
        return [self.columns.read(item) if self.columns else [item] for item in outer]

    def assemble(self, arrays: list[list[Any]], mends: Mapping[str, Mend] | None = None) -> np.ndarray:
        """The claim. A complex entry c acts as Re(c t) on a real output, which is `jax.grad`'s convention.

        `mends` are what a diagnosis is trying on arrays of the wrong shape, by their paths.
        """
        claim = np.empty(self.shape)
        for part in self.parts:
            array = _array_for(part, arrays, (mends or {}).get(part.path))
            if self.is_conjugated:
                array = array.conj()
            if part.column.imaginary:
                array = 1j * array
            entries = np.imag(array) if part.row.imaginary else np.real(array)
            claim[part.block] = entries.reshape(claim[part.block].shape)
        return claim

    def as_answer(self, claim: np.ndarray) -> Any:
        """The inverse of `assemble`: NumPy arrays, in the structure of the user's answer."""
        arrays: dict[tuple[int, int], Any] = {}
        for part in self.parts:
            if part.column.imaginary and part.row.leaf.is_complex:  # the real column has told it all
                continue
            at, entries = (part.row.number, part.column.number), claim[part.block].reshape(part.shape)
            if at not in arrays:
                arrays[at] = entries.copy()
            elif part.row.imaginary or self.is_conjugated:
                arrays[at] = arrays[at] + 1j * entries
            else:
                arrays[at] = arrays[at] - 1j * entries

        def tree(layout: Layout | None, leaf: Callable[[int], Any]) -> Any:
            if layout:
                return layout.tree(list(map(leaf, range(len(layout.leaves)))))
            return leaf(0)

        return tree(self.rows, lambda row: tree(self.columns, lambda column: arrays[row, column]))

    def project(self, claim: np.ndarray, *, bound: bool = False) -> np.ndarray:
        """What is left of a claim when only directions along the domain count."""
        if self.columns:
            return self.space.along(claim, bound=bound)
        return claim

    def differentiated(self, f: Flat) -> Flat:
        """The function whose first derivative is claimed."""
        if self.order == 1:
            return f
        return lambda x: self.space.along(_pull(f, x, jnp.ones(1)), xp=jnp)

    def autodiff(self, f: Flat) -> Autodiff:
        """The claim by autodiff, given the function that `differentiated` returns."""
        if self.shape[0] < self.shape[1]:
            return lambda x, _: _either(lambda: jax.jacrev(f)(x), lambda: jax.jacfwd(f)(x))
        return lambda x, _: _either(lambda: jax.jacfwd(f)(x), lambda: jax.jacrev(f)(x))

    def sides(self, point: Point, u: np.ndarray, v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The vectors on each side of the Jacobian that give `u @ claim @ v`."""
        return u, v

    def curve(self, f: Flat, point: Point, v: np.ndarray, rows: Callable[[], np.ndarray]) -> Curve:
        """A test of the claim along `v`. `rows` gives the rows to try, where each has a cost."""
        return Curve(self._line(f, point.x, v), v, v)

    def _line(self, f: Flat, x: np.ndarray, move: np.ndarray) -> Callable[[float], np.ndarray]:
        return lambda t: f(self.space.moved(x, t * move) if t else x)

    def _mixed(self, f: Flat, x: np.ndarray, rows: np.ndarray, v: np.ndarray) -> Curve:
        """u H v for each row u, as the curvature along (v + u) / 2 less that along (v - u) / 2."""
        moves = [(v + sign * u) / 2 for u in rows for sign in (1, -1)]
        lines, mix = [self._line(f, x, move) for move in moves], np.kron(np.eye(len(rows)), [1, -1])
        return Curve(lambda t: np.concatenate([line(t) for line in lines]), moves[0], v, mix)

    def _shortened(self, point: Point, v: np.ndarray) -> float:
        """The multiple of `v` that is as long as a step may be."""
        return 1 / (np.nanmax(abs(v) / self.space.step_scale(point.x), initial=0) or 1)


class Jacobian(DerivativeKind):
    """A row for each entry of the output, and a column for each entry of the input."""


class Gradient(DerivativeKind):
    scalar = True

    def axes(self) -> tuple[Layout | None, Layout | None]:
        return None, self.space.layout

    def autodiff(self, f: Flat) -> Autodiff:
        return lambda x, _: _pull(f, x, jnp.ones(1))


class Pullback(Gradient):
    scalar = False

    def __init__(self, space: Space, output: Layout) -> None:
        super().__init__(space, output)
        self.probed = output

    def probe_arguments(self, probe: Any, style: Style) -> list[Any]:
        arguments = super().probe_arguments(probe, style)
        if self.is_conjugated:
            return arguments
        return jax.tree.map(lambda a: a.conj() if a.dtype.kind == "c" else a, arguments)

    def autodiff(self, f: Flat) -> Autodiff:
        return lambda x, u: _pull(f, x, u)

    def sides(self, point: Point, u: np.ndarray, v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return u * point.probe, v

    def curve(self, f: Flat, point: Point, v: np.ndarray, rows: Callable[[], np.ndarray]) -> Curve:
        return Curve(self._line(f, point.x, v), v, v, point.probe[None])


class Pushforward(DerivativeKind):
    def __init__(self, space: Space, output: Layout) -> None:
        super().__init__(space, output)
        self.probed = space.layout

    def axes(self) -> tuple[Layout | None, Layout | None]:
        return self.output, None

    def autodiff(self, f: Flat) -> Autodiff:
        return lambda x, v: jax.jvp(f, (x,), (v,))[1]

    def sides(self, point: Point, u: np.ndarray, v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return u, v * point.probe

    def curve(self, f: Flat, point: Point, v: np.ndarray, rows: Callable[[], np.ndarray]) -> Curve:
        length = self._shortened(point, point.probe)
        move = length * point.probe
        return Curve(self._line(f, point.x, move), move, np.array([length]))


class Hessian(DerivativeKind):
    noun, scalar, order = "second derivative", True, 2

    def axes(self) -> tuple[Layout | None, Layout | None]:
        if any(leaf.is_complex for leaf in self.space.layout.leaves):
            raise InputError("A Hessian in complex variables is not one matrix; use check_hvp.")
        return self.space.layout, self.space.layout

    def project(self, claim: np.ndarray, *, bound: bool = False) -> np.ndarray:
        return self.space.along(self.space.along(claim, bound=bound).T, bound=bound).T

    def curve(self, f: Flat, point: Point, v: np.ndarray, rows: Callable[[], np.ndarray]) -> Curve:
        chosen = rows()
        return self._mixed(f, point.x, chosen, v)._replace(rows=chosen)


class HessianProduct(Pullback):
    """H v, which is also v H: the pullback of v through the gradient."""

    noun, scalar, order = "second derivative", True, 2

    def __init__(self, space: Space, output: Layout) -> None:
        super().__init__(space, output)
        self.probed = space.layout

    def probe_arguments(self, probe: Any, style: Style) -> list[Any]:
        return DerivativeKind.probe_arguments(self, probe, style)

    def autodiff(self, f: Flat) -> Autodiff:
        return lambda x, v: jax.jvp(f, (x,), (v,))[1]

    def curve(self, f: Flat, point: Point, v: np.ndarray, rows: Callable[[], np.ndarray]) -> Curve:
        length = self._shortened(point, point.probe)
        return self._mixed(f, point.x, length * point.probe[None], v)._replace(weights=length * v)


class HessianDiagonal(Gradient):
    noun, order, one_at_a_time = "second derivative", 2, True

    def axes(self) -> tuple[Layout | None, Layout | None]:
        if self.space.couples or any(leaf.is_complex for leaf in self.space.layout.leaves):
            raise InputError("A Hessian's diagonal needs real entries that can each move alone; use check_hvp.")
        return super().axes()

    def autodiff(self, f: Flat) -> Autodiff:
        n = self.space.size

        def diagonal(x: Any, _: Any) -> Any:
            times = lambda v: jax.jvp(f, (x,), (v,))[1]
            entry = lambda i: times((jnp.arange(n) == i).astype(x.dtype))[i]
            if n <= 64:
                return jax.vmap(entry)(jnp.arange(n))
            # A sum of terms in one entry each, such as a boosting objective, needs two products rather than n.
            v, sums = jnp.asarray(2.0 ** np.random.default_rng(0).integers(-9, 9, n), x.dtype), times(jnp.ones_like(x))
            is_separable = jnp.all(times(v) == sums * v)
            return jax.lax.cond(is_separable, lambda: sums, lambda: jax.lax.map(entry, jnp.arange(n), batch_size=32))

        return diagonal

    def curve(self, f: Flat, point: Point, v: np.ndarray, rows: Callable[[], np.ndarray]) -> Curve:
        return Curve(self._line(f, point.x, v), v, v * v)


class Elementwise(DerivativeKind):
    """The slope of each entry of f by the same entry of its input. Each is a row, so it has its own step and error."""

    is_elementwise = True

    def axes(self) -> tuple[Layout | None, Layout | None]:
        given, returned = ([leaf.shape for leaf in layout.leaves] for layout in (self.space.layout, self.output))
        if len(given) > 1 or self.space.couples or self.space.layout.leaves[0].is_complex:
            raise InputError(
                "elementwise=True needs one real array to differentiate, whose entries can each move alone."
            )
        if given != returned:
            raise InputError(
                f"With elementwise=True, f must return the shape of its input, {given[0]}, and not {returned[0]}."
            )
        return self.space.layout, None

    def require(self, function: Flat, name: str) -> None:
        """Any two entries differ in some bit of their index, so moving those with each bit shows if they are tied."""
        x, rng = self.space.example, np.random.default_rng(0)
        before, index = np.ravel(function(x)), np.arange(len(x))
        other = x + 0.3 * self.space.direction(self.space.step_scale(x), rng)
        for bit, side in itertools.product(range((len(x) - 1).bit_length()), (0, 1)):
            kept = (index >> bit & 1) == side
            moves = (np.where(kept, x, x + share * (other - x)) for share in (1, 1e-2))
            after = next((a for a in (np.ravel(function(y)) for y in moves) if np.isfinite(a[kept]).all()), before)
            tied = kept & (abs(after - before) > _COUPLED * (abs(before) + np.median(abs(before))))
            if tied.any():
                at = [int(i) for i in np.unravel_index(np.argmax(tied), self.space.layout.leaves[0].shape)]
                raise InputError(
                    f"{name} is not elementwise: its entry {at} changes when other entries of its input do."
                )

    def differentiated(self, f: Flat) -> Flat:
        if self.order == 1:
            return f
        return lambda x: self.autodiff(f)(x, None)

    def autodiff(self, f: Flat) -> Autodiff:
        return lambda x, _: _either(
            lambda: jax.jvp(f, (x,), (jnp.ones_like(x),))[1], lambda: _pull(f, x, jnp.ones_like(x))
        )

    def sides(self, point: Point, u: np.ndarray, v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return u, v * np.ones(len(u))

    def curve(self, f: Flat, point: Point, v: np.ndarray, rows: Callable[[], np.ndarray]) -> Curve:
        move = self.space.step_scale(point.x)
        line = self._line(f, point.x, move)
        return Curve(lambda t: line(t) / move**self.order, move, np.ones(1))


class ElementwiseCurvature(Elementwise):
    noun, order = "second derivative", 2


class Values(DerivativeKind):
    """The values of f themselves."""

    noun, order = "value", 0

    def axes(self) -> tuple[Layout | None, Layout | None]:
        return self.output, None

    def differentiated(self, f: Flat) -> Flat:
        return f

    def autodiff(self, f: Flat) -> Autodiff:
        return lambda x, _: f(x)


def too_large(shape: tuple[int, ...], order: int) -> InputError:
    if order == 1:
        noun, products = ("Jacobian", "check_jvp or check_vjp")
    else:
        noun, products = ("Hessian", "check_hvp")
    return InputError(
        f"A dense {noun} of {shape[0]:,} x {shape[1]:,} is past the limit of {MOST_DENSE:,} entries. Check its "
        f"product with a vector by {products}, or return a SciPy sparse matrix or a LinearOperator."
    )


def _array_for(part: Part, arrays: list[list[Any]], mend: Mend | None) -> np.ndarray:
    """The user's array for this part. Raises `Mismatch`."""
    source = mend if isinstance(mend, Part) else part
    array = _as_numbers(arrays[source.row.number][source.column.number], part)
    if callable(mend):
        array = mend(array)
    if array.shape != part.shape:
        raise Mismatch(part.path, f"has shape {array.shape}, where {part.shape} is expected", array.shape)
    is_real = not (part.row.leaf.is_complex or part.column.leaf.is_complex)
    if (
        is_real and array.dtype.kind == "c" and abs(np.imag(array)).max() > 1e-5 * abs(array).max()
    ):  # an FFT leaves less
        raise Mismatch(part.path, "is complex, where a real array is expected")
    return array


def _as_numbers(array: Any, part: Part) -> np.ndarray:
    """An array of the user's answer, at 64 bits."""
    if hasattr(array, "toarray") or hasattr(array, "matvec"):
        if math.prod(array.shape) > MOST_DENSE:
            raise Mismatch(part.path, f"has shape {array.shape}, where {part.shape} is expected")
        if hasattr(array, "toarray"):
            array = array.toarray()
        else:
            array = array @ np.eye(array.shape[1])
    labels = [slot.leaf.labels for slot in part if slot.leaf.labels]
    if labels:
        array = in_order(array, *labels)
    try:
        c = np.asarray(array)
    except ValueError:
        c = np.asarray(None)
    if c.dtype.kind in "OSU" or dtype_of(c) == jax.dtypes.float0:
        if array is None:
            problem = "is missing"
        else:
            problem = f"is a {type(array).__name__}"
        raise Mismatch(part.path, f"{problem}, where an array of shape {part.shape} is expected")
    return c.astype(complex if c.dtype.kind == "c" else float, copy=False)


def _either(first: Callable[[], Any], second: Callable[[], Any]) -> Any:
    """A while loop has no reverse mode, and a `custom_vjp` no forward mode."""
    try:
        return first()
    except (TypeError, ValueError, NotImplementedError):
        return second()


def _pull(f: Flat, x: Any, u: Any) -> Any:
    def forward() -> Any:
        if math.prod(x.shape) > 2048:
            raise NotImplementedError("forward mode would cost one pass for each entry")
        return u @ jax.jacfwd(f)(x)

    return _either(lambda: jax.vjp(f, x)[1](u)[0], forward)
