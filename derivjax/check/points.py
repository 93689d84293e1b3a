"""Where to look: the example, points near it and at other scales, and the special points that hide real bugs."""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from derivjax.check.space import Kind, Point
from derivjax.check.subject import Subject

LARGE = 100_000  # entries; so many cover the values that a small array needs more points to cover
Recipe = tuple[Kind, Callable[[], np.ndarray]]


class Sampler:
    def __init__(self, subject: Subject, rng: np.random.Generator) -> None:
        self.subject, self.space, self.rng = subject, subject.space, rng
        self.example = subject.space.example
        self.sizes = subject.space.sizes(self.example)
        self.is_large = max(subject.space.size, np.prod(subject.form.shape)) > LARGE

    def point(self, x: np.ndarray, kind: Kind, *, narrow: bool = False, sparse: bool = False) -> Point:
        narrow = narrow or not self.subject.mode.wide
        x = self.subject.arguments.rounded(x) if narrow else x
        probe = self.subject.form.draw(x, self.rng, sparse=sparse)
        return Point(x, kind, probe, narrow)

    def _normal(self) -> np.ndarray:
        return self.rng.normal(size=self.space.size)

    def near(self, spread: float, centre: np.ndarray | None = None) -> np.ndarray:
        """Around the example, with its signs. Zeros, ones and symmetry do not survive."""
        x, step = np.asarray(self.example if centre is None else centre), spread * self._normal()
        return np.where(x == 0, step * self.space.sizes(x), x * np.exp(step))

    def inside(self, x: np.ndarray, kind: Kind, *, narrow: bool = False) -> Point | None:
        """A point like `x` at which f is finite. Undeclared domains are often a matter of signs, or of distance."""
        signed = np.where(self.example == 0, abs(x), np.copysign(x, self.example))
        nearer = [self.example + share * (x - self.example) for share in (0.1, 1e-3, 1e-6)]
        for attempt in [x, signed, *nearer] if kind in ("near", "unit") else [x, signed] if kind == "far" else [x]:
            sparse = kind == "far" and self.rng.random() < 0.5
            point = self.point(self.space.fold(attempt, self.rng), kind, narrow=narrow, sparse=sparse)
            if np.isfinite(point.x).all() and np.isfinite(self.subject.f(point.x)).all():
                return point
        return None

    def ordinary(self, count: int) -> list[Point]:
        """Fresh points, near the example and near the origin in turn."""
        drawn = (
            self.inside(self._normal(), "unit") if i % 2 else self.inside(self.near(0.3), "near") for i in range(count)
        )
        return [point for point in drawn if point]

    def survey(self) -> Iterator[Point]:
        """The most telling points first, so that any first few are a fair sample."""
        arguments = self.subject.arguments
        narrow = self.subject.mode.wide and arguments.unit > np.finfo(float).eps
        yield self.point(self.example, "example", narrow=narrow)
        recipes = self._recipes()
        if narrow:
            yield self.point(self._within(self.example), "example")
        for i, (kind, recipe) in enumerate(recipes[:11] if self.is_large else recipes):
            if point := self.inside(recipe(), kind):
                yield point
            if narrow and i < 3 and (point := self.inside(recipe(), kind, narrow=True)):
                yield point

    def _within(self, x: np.ndarray) -> np.ndarray:
        """A float32 simplex or symmetric matrix, made exact in float64."""
        return self.space.fold(x, self.rng) if self.space.couples else x

    def _recipes(self) -> list[Recipe]:
        rng, z = self.rng, self._normal()
        near = lambda spread: ("near", lambda: self.near(spread))
        unit = lambda make: ("unit", make)
        far = lambda scale: ("far", lambda: scale * self._normal())
        wild = lambda decades: 10 ** rng.uniform(-decades, decades, self.space.size)

        def opposite(scale: float) -> list[Recipe]:
            """So that even one number is tried on both sides at each scale."""
            x = scale * np.copysign(0.5 + abs(z), z)
            return [("far", lambda: x), ("far", lambda: -x)]

        # A black box hides its thresholds, and beyond one it may soon saturate. So its scales lie closer together, and
        # each two of its leaves are given opposite signs throughout.
        bits = range(min((len(self.space.slots) - 1).bit_length(), 4))
        opposed = [("far", functools.partial(self._signed_by_leaf, bit, sign)) for bit in bits for sign in (1, -1)]
        blind = [] if self.subject.f.program else [*opposite(1.5), *map(far, (1.5, 2, 2, 3, 3, 5, 8)), *opposed]
        return [
            near(0.3),
            unit(self._normal),
            near(0.1),
            unit(lambda: -self.near(0.3)),
            ("special", lambda: np.zeros(self.space.size)),
            ("far", lambda: self._normal() * wild(3)),
            ("single", lambda: self._one_each(self._zero)),
            far(30),
            ("single", lambda: self._one_each(self._tie)),
            unit(lambda: abs(self._normal())),
            far(1e-3),
            near(1e-3),
            unit(lambda: -abs(self._normal())),
            *opposite(4),
            ("special", lambda: self.near(0.3) * (rng.random(self.space.size) < 0.5)),
            ("special", lambda: np.ones(self.space.size)),
            near(0.3),
            unit(lambda: self.sizes * self._normal()),
            *opposite(20),
            ("special", lambda: np.round(2 * self._normal())),
            ("single", lambda: self._one_each(self._zero)),
            ("single", lambda: self._one_each(lambda a: self._tie(a, np.argmin))),
            near(0.03),
            unit(self._normal),
            *opposite(150),
            far(0.1),
            ("far", lambda: self.near(0.3) * 10),
            ("far", lambda: self.near(0.3) * wild(2)),
            *opposite(3e3),
            *blind,
        ]

    def _signed_by_leaf(self, bit: int, sign: int) -> np.ndarray:
        x = sign * abs(self._normal())
        for i, slot in enumerate(self.space.slots):
            x[slot.span] *= (-1) ** (i >> bit)
        return x

    def _one_each(self, change: Callable[[np.ndarray], None]) -> np.ndarray:
        x = self.near(0.3)
        for slot in self.space.slots:
            if self.subject.f.program or self.is_lone_kink(slot.span.start):
                change(x[slot.span].reshape(-1, *slot.leaf.shape[-1:] or (1,)))
        return x

    def is_lone_kink(self, entry: int) -> bool:
        """Whether a zero in this entry is likely to make one kink. In a scalar that scales an array, it makes many."""
        alone = [slot.span.start for slot in self.space.slots if slot.span.stop - slot.span.start == 1]
        return entry not in alone or len(alone) == len(self.space.slots)

    def _zero(self, rows: np.ndarray) -> None:
        rows.flat[self.rng.integers(rows.size)] = 0

    def _tie(self, rows: np.ndarray, extreme: Callable[[np.ndarray], np.intp] = np.argmax) -> None:
        row, column = np.unravel_index(extreme(rows), rows.shape)
        rows[row, column - 1] = rows[row, column]
