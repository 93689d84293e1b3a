"""Draws random inputs, and turns an input into a point that lies in the domain and at which f is finite."""

from collections.abc import Iterator, Sequence

import numpy as np

from derivjax.check import clock, display
from derivjax.check.problem.problem import Problem
from derivjax.check.problem.space import Kind, Point

CLOSEST = 1e-3  # the relative distance of the points that lie closest to the example
# A solver may take far longer at some inputs, and a point needs up to a hundred calls. The second is in seconds.
_SLOWER, _HICCUP = 4, 0.05


class Sampler:
    def __init__(self, problem: Problem, seed: int | Sequence[int]) -> None:
        self.problem, self.space, self.rng = problem, problem.space, np.random.default_rng(seed)
        self.example = problem.space.example
        self._least_seconds = np.inf  # of a call of f
        # An input without a value, by what f raised there; under "" one at which it is not finite.
        self.refused: dict[str, np.ndarray] = {}

    def normal(self) -> np.ndarray:
        return self.rng.normal(size=self.space.size)

    def near(self, spread: float, centre: np.ndarray | None = None) -> np.ndarray:
        """An input around the example, or another centre, with its signs. Zeros, ones and symmetry do not survive."""
        x = self.example if centre is None else centre
        step = spread * self.normal()
        if x.all():
            return x * np.exp(step)
        return np.where(x == 0, step * self.space.sizes(x), x * np.exp(step))

    def point(self, x: np.ndarray, kind: Kind, *, narrow: bool = False, sparse: bool = False) -> Point:
        """The point at exactly this input, rounded to the example's types if it is `narrow`. It gets a random probe."""
        narrow = narrow or not self.problem.mode.wide
        if narrow and x is not self.example:
            x = self.problem.arguments.rounded(x)
        probe = self.problem.kind.draw(x, self.rng, sparse=sparse)
        return Point(x, kind, probe, narrow, seed=int(self.rng.integers(2**62)))

    def inside(self, x: np.ndarray, kind: Kind, *, narrow: bool = False) -> Point | None:
        """A point like `x` that lies in the domain and at which f is finite, if one is found."""
        if self.problem.kind.is_elementwise:
            x = self._with_finite_entries(x)
        for candidate in self._candidates(x, kind):
            sparse = kind == "far" and self.rng.random() < 0.5
            point = self.point(self.space.fold(candidate, self.rng), kind, narrow=narrow, sparse=sparse)
            if self._has_value(point.x):
                return point
        return None

    def ordinary(self, count: int) -> list[Point]:
        """Fresh points, near the example and near the origin in turn."""
        points = []
        for i in range(count):
            if i % 2:
                point = self.inside(self.normal(), "unit")
            else:
                point = self.inside(self.near(0.3), "near")
            if point is not None:
                points.append(point)
        return points

    def _candidates(self, x: np.ndarray, kind: Kind) -> Iterator[np.ndarray]:
        """Undeclared domains are often a matter of signs, or of distance from the example."""
        yield x
        if kind in ("near", "unit", "far"):
            yield np.where(self.example == 0, abs(x), np.copysign(x, self.example))
        if kind in ("near", "unit"):
            for share in (0.1, 1e-3, 1e-6):
                yield self.example + share * (x - self.example)

    def _has_value(self, x: np.ndarray) -> bool:
        if not (np.isfinite(x).all() and self.space.admits(x)):
            return False
        start = clock.elapsed()
        value = self.problem.value_at(x)
        seconds = clock.elapsed() - start
        self._least_seconds = min(self._least_seconds, seconds)
        if clock.is_slow() and seconds > _HICCUP + _SLOWER * self._least_seconds:
            value = TimeoutError("it is much slower there")
        if isinstance(value, Exception):
            self._note_refusal(display.exception(value), x)
            return False
        if not np.isfinite(value).all():
            self._note_refusal("", x)
            return False
        return True

    def _note_refusal(self, error: str, x: np.ndarray) -> None:
        """Keeps one input for each class of exception."""
        classes = {seen.partition(":")[0] for seen in self.refused}
        if error.partition(":")[0] not in classes:
            self.refused[error] = x

    def _with_finite_entries(self, x: np.ndarray) -> np.ndarray:
        """For an elementwise function, moves each entry at which it is not finite on its own."""
        x = self.space.fold(x, self.rng)
        for other in (-x, self.near(0.3), self.near(CLOSEST)):
            is_finite = np.isfinite(self.problem.f(x))
            if is_finite.all():
                break
            self._note_refusal("", x)
            x = np.where(is_finite, x, self.space.fold(other, self.rng))
        return x
