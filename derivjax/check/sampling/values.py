"""Points near the example and at other scales, and the special points that hide real bugs."""

import functools
import itertools
from collections.abc import Callable, Iterator

import numpy as np

from derivjax.check import display
from derivjax.check.frontends.arrays import from_tensor, size_of
from derivjax.check.jaxpr.primitives import EPS
from derivjax.check.problem.arguments import is_floating
from derivjax.check.problem.problem import Problem
from derivjax.check.problem.space import Kind, Point

Recipe = tuple[Kind, Callable[[], np.ndarray]]

CLOSEST = 1e-3  # the relative distance of the points that lie closest to the example
_LOUD = 1e3  # times its usual size, for one probe
_FOR_LARGE = 11  # recipes


class Sampler:
    def __init__(self, problem: Problem, seed: int) -> None:
        self.problem, self.space, self.rng = problem, problem.space, np.random.default_rng(seed)
        self.example = problem.space.example
        self.refused: dict[str, np.ndarray] = {}  # a point without a value, by what f raised there, or by ""

    def point(self, x: np.ndarray, kind: Kind, *, narrow: bool = False, sparse: bool = False) -> Point:
        narrow = narrow or not self.problem.mode.wide
        x = self.problem.arguments.rounded(x) if narrow and x is not self.example else x
        return Point(x, kind, self.problem.kind.draw(x, self.rng, sparse=sparse), narrow, int(self.rng.integers(2**62)))

    def _normal(self) -> np.ndarray:
        return self.rng.normal(size=self.space.size)

    def near(self, spread: float, centre: np.ndarray | None = None) -> np.ndarray:
        """Around the example, with its signs. Zeros, ones and symmetry do not survive."""
        x, step = np.asarray(self.example if centre is None else centre), spread * self._normal()
        return np.where(x == 0, step * self.space.sizes(x), x * np.exp(step))

    def _attempts(self, x: np.ndarray, kind: Kind) -> Iterator[np.ndarray]:
        """Undeclared domains are often a matter of signs, or of distance."""
        yield x
        if kind in ("near", "unit", "far"):
            yield np.where(self.example == 0, abs(x), np.copysign(x, self.example))
        if kind in ("near", "unit"):
            yield from (self.example + share * (x - self.example) for share in (0.1, 1e-3, 1e-6))

    def _with_strays_replaced(self, x: np.ndarray) -> np.ndarray:
        """Of an elementwise function, each entry at which it is not finite is moved on its own."""
        x = self.space.fold(x, self.rng)
        for other in (-x, self.near(0.3), self.near(CLOSEST)):
            if (is_finite := np.isfinite(self.problem.f(x))).all():
                break
            self.refused.setdefault("", x)
            x = np.where(is_finite, x, self.space.fold(other, self.rng))
        return x

    def inside(self, x: np.ndarray, kind: Kind, *, narrow: bool = False) -> Point | None:
        """A point like `x` at which f is finite."""
        for attempt in self._attempts(self._with_strays_replaced(x) if self.problem.kind.is_elementwise else x, kind):
            sparse = kind == "far" and self.rng.random() < 0.5
            point = self.point(self.space.fold(attempt, self.rng), kind, narrow=narrow, sparse=sparse)
            if np.isfinite(point.x).all() and self.space.admits(point.x):
                value = self.problem.f.attempt(point.x)
                if not isinstance(value, Exception) and np.isfinite(value).all():
                    return point
                why = display.exception(value) if isinstance(value, Exception) else ""
                if not any(seen.partition(":")[0] == why.partition(":")[0] for seen in self.refused):
                    self.refused[why] = point.x
        return None

    def ordinary(self, count: int) -> list[Point]:
        """Fresh points, near the example and near the origin in turn."""
        drawn = (
            self.inside(self._normal(), "unit") if i % 2 else self.inside(self.near(0.3), "near") for i in range(count)
        )
        return [point for point in drawn if point]

    def points(self) -> Iterator[Point]:
        """The most telling points first, so that any first few are a fair sample."""
        narrow = self.problem.mode.wide and self.problem.arguments.eps > EPS
        yield self.point(self.example, "example", narrow=narrow)
        recipes = self._recipes()
        for i, (kind, recipe) in enumerate(recipes[:_FOR_LARGE] if self.problem.is_large else recipes):
            if point := self.inside(recipe(), kind):
                yield point
            for x in self.problem.claim.other_examples if i == 2 else ():
                yield from [self.point(x, "example")] if np.isfinite(self.problem.f(x)).all() else ()
            if narrow and i < 3 and (point := self.inside(recipe(), kind, narrow=True)):
                yield point
            if (
                point and i == 1 and self.problem.kind.probed
            ):  # a backward pass that clips is not linear in its cotangent
                yield point._replace(kind="far", probe=_LOUD * point.probe, gain=_LOUD)
            if narrow and i == 0:  # a float32 simplex or symmetric matrix is made exact in float64
                yield self.point(
                    self.space.fold(self.example, self.rng) if self.space.couples else self.example, "example"
                )

    def _recipes(self) -> list[Recipe]:
        rng, z, slots = self.rng, self._normal(), self.space.slots
        near = lambda spread: ("near", lambda: self.near(spread))
        far = lambda scale: ("far", lambda: scale * self._normal())
        wild = lambda decades: 10 ** rng.uniform(-decades, decades, self.space.size)
        in_each_leaf = lambda kind, change, *args: (kind, lambda: self._in_each_leaf(change, *args))

        def opposite(scale: float) -> list[Recipe]:
            """So that even one number is tried on both sides at each scale."""
            return [("far", lambda sign=sign: sign * scale * np.copysign(0.5 + abs(z), z)) for sign in (1, -1)]

        recipes: list[Recipe] = [
            near(0.3),
            ("unit", self._normal),
            near(0.1),
            ("unit", lambda: -self.near(0.3)),
            ("special", lambda: np.zeros(self.space.size)),
            ("far", lambda: self._normal() * wild(3)),
            in_each_leaf("single", self._zero),
            far(30),
            in_each_leaf("single", _tie, np.argmax),
            near(CLOSEST),
            far(1e-3),
            ("unit", lambda: abs(self._normal())),
            ("unit", lambda: -abs(self._normal())),
            *opposite(4),
            ("special", lambda: self.near(0.3) * (rng.random(self.space.size) < 0.5)),
            ("special", lambda: np.ones(self.space.size)),
            near(0.3),
            ("unit", lambda: self.space.example_sizes * self._normal()),
            *opposite(20),
            ("special", lambda: np.round(2 * self._normal())),
            in_each_leaf("single", self._zero),
            in_each_leaf("single", _tie, np.argmin),
            near(0.03),
            ("unit", self._normal),
            *opposite(150),
            far(0.1),
            ("far", lambda: self.near(0.3) * 10),
            ("far", lambda: self.near(0.3) * wild(2)),
            *opposite(3e3),
            opposite(1e-4)[0],  # small norms, where a series often takes over from a formula
            opposite(1e-5)[1],
        ]
        if any(len(slot.leaf.shape) > 1 and min(slot.leaf.shape[-2:]) > 1 for slot in slots):
            recipes += [in_each_leaf("special", _lower_rank, rank) for rank in ("repeat", "column", "zero", "one")]
        for slot in rng.permutation(len(slots))[: 3 * (len(slots) > 1)]:
            recipes.append(
                ("far", functools.partial(self._with_leaf, slots[slot].span, 1e-4 * np.copysign(0.5 + abs(z), z)))
            )
        recipes += self._at_fixed_arguments()
        # A maximum over a relu shows a branch only if every entry takes it. So each two leaves get opposite signs.
        pairs = itertools.product(range(min((len(slots) - 1).bit_length(), 4)), (1, -1))
        if not self.problem.f.program:  # it hides its thresholds, and may saturate soon beyond one
            recipes += [*opposite(1.5), *map(far, (1.5, 2, 2, 3, 3, 5, 8))]
        recipes.extend(("far", functools.partial(self._signed_by_leaf, *pair)) for pair in pairs)
        return recipes

    def _with_leaf(self, span: slice, values: np.ndarray) -> np.ndarray:
        x = self.near(0.3)
        x[span] = values[span]
        return x

    def _at_fixed_arguments(self) -> list[Recipe]:
        """A residual or a kernel is at its liveliest where a leaf is close to a fixed array of its shape."""
        fixed = [a for a in self.problem.arguments.fixed().values() if is_floating(a) and np.ndim(a)]
        pairs = [(slot.span, a) for slot in self.space.slots for a in fixed if a.shape == slot.leaf.shape]

        def close_to(span: slice, a: np.ndarray) -> np.ndarray:
            x = self.near(0.3)
            x[span] = np.real(from_tensor(a)).astype(float).ravel() + self._normal()[span] / np.sqrt(size_of(a))
            return x

        return [("far", functools.partial(close_to, *pair)) for pair in pairs[:2]]

    def _signed_by_leaf(self, bit: int, sign: int) -> np.ndarray:
        x = sign * abs(self._normal())
        for i, slot in enumerate(self.space.slots):
            x[slot.span] *= (-1) ** (i >> bit)
        return x

    def _in_each_leaf(self, change: Callable[..., None], *args: object) -> np.ndarray:
        """A scalar beside arrays is left alone: a zero in it would make a kink in every entry that it scales."""
        x, slots = self.near(0.3), self.space.slots
        for slot in [slot for slot in slots if slot.span.stop - slot.span.start > 1] or slots:
            change(x[slot.span].reshape(-1, *(1, 1, *slot.leaf.shape)[-2:]), *args)
        return x

    def _zero(self, matrices: np.ndarray) -> None:
        matrices.flat[self.rng.integers(matrices.size)] = 0


def _tie(matrices: np.ndarray, extreme: Callable[[np.ndarray], np.intp]) -> None:
    *row, column = np.unravel_index(extreme(matrices), matrices.shape)
    matrices[*row, column - 1] = matrices[*row, column]


def _lower_rank(matrices: np.ndarray, how: str) -> None:
    """Exactly. Unless it is only a "column", the same is done to rows, so that a symmetric matrix stays so."""
    for view in (matrices, matrices.mT)[: 1 + (how != "column")] if min(matrices.shape[1:]) > 1 else ():
        view[..., : None if how == "one" else 1] = 0 if how == "zero" else view[..., 1:2]
