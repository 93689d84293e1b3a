"""Where a claim is tried: the table of sampling strategies. To add one, add a row to `STRATEGIES`.

The kind of a point decides how it is judged. Use "special" wherever f may have a kink or a jump exactly at the point,
and otherwise "far". Rows are tried in order, so a late one may be left out if a check runs out of calls.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from derivjax.check.arrays import from_tensor, is_floating, size_of
from derivjax.check.problem.problem import Problem, Size
from derivjax.check.problem.space import Kind, Point
from derivjax.check.sampling.probes import partial_probes
from derivjax.check.sampling.sampler import CLOSEST, Sampler

Points = Callable[[Sampler], Iterable[Point | None]]  # None where no valid point was found
Draw = Callable[[Sampler], np.ndarray]
Change = Callable[[np.ndarray, np.random.Generator], None]  # in place, of one leaf as a stack of matrices

_PROBE_GAIN = 1e3
_MOST_TINY_LEAVES = 3
_MOST_FIXED_ARRAYS = 2
_MOST_SIGN_BITS = 4


class Strategy(NamedTuple):
    """`name` and `finds` are for the reader of the table."""

    name: str
    finds: str  # the class of mistake
    points: Points
    applies: Callable[[Problem], bool] = lambda problem: True
    largest: Size = Size.SMALL  # a large array covers in a few points what a small one needs many for


def one(kind: Kind, draw: Draw, *, narrow: bool = False) -> Points:
    """The strategy of a single point. `Point` says what each kind means."""
    return lambda sampler: [sampler.inside(draw(sampler), kind, narrow=narrow)]


def near(spread: float, *, narrow: bool = False) -> Points:
    return one("near", lambda sampler: sampler.near(spread), narrow=narrow)


def far(scale: float) -> Points:
    return one("far", lambda sampler: scale * sampler.normal())


def both_signs(scale: float) -> Points:
    """A point and its negative, with no small entry, so that even one number is tried on both sides at this scale."""

    def points(sampler: Sampler) -> Iterator[Point | None]:
        x = scale * _away_from_zero(sampler)
        yield sampler.inside(x, "far")
        yield sampler.inside(-x, "far")

    return points


def in_each_leaf(kind: Kind, change: Change) -> Points:
    """A scalar beside arrays is left alone: a zero in it would make a kink in every entry that it scales."""

    def draw(sampler: Sampler) -> np.ndarray:
        x, slots = sampler.near(0.3), sampler.space.slots
        arrays = [slot for slot in slots if math.prod(slot.leaf.shape) > 1]
        for slot in arrays or slots:
            rows, columns = (1, 1, *slot.leaf.shape)[-2:]
            change(x[slot.span].reshape(-1, rows, columns), sampler.rng)
        return x

    return one(kind, draw)


def _away_from_zero(sampler: Sampler) -> np.ndarray:
    z = sampler.normal()
    return np.copysign(0.5 + abs(z), z)


def _scales(sampler: Sampler, decades: float) -> np.ndarray:
    return 10 ** sampler.rng.uniform(-decades, decades, sampler.space.size)


def _example(sampler: Sampler) -> Iterator[Point]:
    yield sampler.point(sampler.example, "example", narrow=sampler.problem.has_narrow_pass)


def _example_in_float64(sampler: Sampler) -> Iterator[Point]:
    """A float32 simplex or symmetric matrix is made exact."""
    if sampler.space.couples:
        x = sampler.space.fold(sampler.example, sampler.rng)
    else:
        x = sampler.example
    yield sampler.point(x, "example")


def _other_examples(sampler: Sampler) -> Iterator[Point]:
    for x in sampler.problem.claim.other_examples:
        if np.isfinite(sampler.problem.f(x)).all():
            yield sampler.point(x, "example")


def _large_probe(sampler: Sampler) -> Iterator[Point]:
    point = sampler.inside(sampler.normal(), "unit")
    if point is not None:
        yield point._replace(kind="far", probe=_PROBE_GAIN * point.probe, gain=_PROBE_GAIN)


def _one_tiny_leaf(sampler: Sampler) -> Iterator[Point | None]:
    slots = sampler.space.slots
    for number in sampler.rng.permutation(len(slots))[:_MOST_TINY_LEAVES]:
        x, span = sampler.near(0.3), slots[number].span
        x[span] = 1e-4 * _away_from_zero(sampler)[span]
        yield sampler.inside(x, "far")


def _beside_fixed_arrays(sampler: Sampler) -> Iterator[Point | None]:
    fixed = [a for a in sampler.problem.arguments.fixed().values() if is_floating(a) and np.ndim(a)]
    pairs = [(slot.span, a) for slot in sampler.space.slots for a in fixed if a.shape == slot.leaf.shape]
    for span, array in pairs[:_MOST_FIXED_ARRAYS]:
        x, offset = sampler.near(0.3), sampler.normal()[span] / np.sqrt(size_of(array))
        x[span] = np.real(from_tensor(array)).astype(float).ravel() + offset
        yield sampler.inside(x, "far")


def _one_sign_in_each_leaf(sampler: Sampler) -> Iterator[Point | None]:
    """Any two leaves differ in some bit of their numbers, and so get opposite signs at some point."""
    slots = sampler.space.slots
    bits = min((len(slots) - 1).bit_length(), _MOST_SIGN_BITS)
    for bit, sign in itertools.product(range(bits), (1, -1)):
        x = sign * abs(sampler.normal())
        for number, slot in enumerate(slots):
            x[slot.span] *= (-1) ** (number >> bit)
        yield sampler.inside(x, "far")


def _small_sizes(sampler: Sampler) -> Iterator[Point | None]:
    """A wrong series errs most just below the size at which it takes over. In a jaxpr that size is found by bisection.
    Elsewhere the sizes are close enough together that one falls within a small factor of it."""
    problem = sampler.problem
    count = 2 if problem.f.program and problem.hand.program else 7
    for number, scale in enumerate(np.geomspace(3e-4, 2e-6, count)):
        yield sampler.inside((-1) ** number * scale * _away_from_zero(sampler), "far")


def _moderate_scales(sampler: Sampler) -> Iterator[Point | None]:
    yield from both_signs(1.5)(sampler)
    for scale in (1.5, 2, 2, 3, 3, 5, 8):
        yield from far(scale)(sampler)


def _zero_one_entry(matrices: np.ndarray, rng: np.random.Generator) -> None:
    matrices.flat[rng.integers(matrices.size)] = 0


def _tie(extreme: Callable[[np.ndarray], np.intp]) -> Change:
    def change(matrices: np.ndarray, _: np.random.Generator) -> None:
        *row, column = np.unravel_index(extreme(matrices), matrices.shape)
        matrices[*row, column - 1] = matrices[*row, column]

    return change


def _lower_rank(columns: slice, *, to_zero: bool = False, symmetric: bool = True) -> Change:
    """Sets these columns to the second one, or to zero. To keep a matrix `symmetric`, the same is done to its rows."""

    def change(matrices: np.ndarray, _: np.random.Generator) -> None:
        if min(matrices.shape[1:]) < 2:
            return
        for view in (matrices, matrices.mT) if symmetric else (matrices,):
            view[..., columns] = 0 if to_zero else view[..., 1:2]

    return change


def _singular_matrices(sampler: Sampler) -> Iterator[Point | None]:
    first, every = slice(1), slice(None)
    for change in (
        _lower_rank(first),
        _lower_rank(first, symmetric=False),
        _lower_rank(first, to_zero=True),
        _lower_rank(every),
    ):
        yield from in_each_leaf("special", change)(sampler)


def _has_narrow_pass(problem: Problem) -> bool:
    return problem.has_narrow_pass


def _has_probe(problem: Problem) -> bool:
    return problem.kind.probed is not None


def _is_product_of_matrix(problem: Problem) -> bool:
    return problem.claim.matrix is not None and _has_probe(problem)


def _has_matrix(problem: Problem) -> bool:
    shapes = [slot.leaf.shape for slot in problem.space.slots]
    return any(len(shape) > 1 and min(shape[-2:]) > 1 for shape in shapes)


def _has_many_leaves(problem: Problem) -> bool:
    return len(problem.space.slots) > 1


def _is_black_box(problem: Problem) -> bool:
    return not problem.f.program


_FORMULA = "a wrong formula"
_NARROW = "a mistake in the example's own types"
_SIGNS = "a mistake for one sign"
_KINK = "NaN or a wrong subgradient at a kink"
_BRANCH = "a forgotten clip or branch, or an overflow"
_SERIES = "a wrong series for small arguments"
_UNIT = one("unit", Sampler.normal)

# The most informative points come first, so that the first n are a fair sample for `points=n`.
STRATEGIES = (
    Strategy("the example", _FORMULA, _example, largest=Size.HUGE),
    Strategy("near the example", _FORMULA, near(0.3), largest=Size.HUGE),
    Strategy("near, in own types", _NARROW, near(0.3, narrow=True), _has_narrow_pass, Size.HUGE),
    Strategy("the example in float64", _FORMULA, _example_in_float64, _has_narrow_pass, Size.LARGE),
    Strategy("size 1", _FORMULA, _UNIT, largest=Size.HUGE),
    Strategy("size 1, in own types", _NARROW, one("unit", Sampler.normal, narrow=True), _has_narrow_pass, Size.HUGE),
    Strategy("a large probe", "a backward pass that clips its cotangent", _large_probe, _has_probe, Size.LARGE),
    Strategy("part of a probe", "a small wrong entry of a matrix", partial_probes, _is_product_of_matrix, Size.HUGE),
    Strategy("nearer", _FORMULA, near(0.1), largest=Size.LARGE),
    Strategy("other examples", _FORMULA, _other_examples, largest=Size.HUGE),
    Strategy("nearer, in own types", _NARROW, near(0.1, narrow=True), _has_narrow_pass, Size.LARGE),
    Strategy("the example's negative", _SIGNS, one("unit", lambda s: -s.near(0.3)), largest=Size.HUGE),
    Strategy("all zeros", _KINK, one("special", lambda s: np.zeros(s.space.size)), largest=Size.LARGE),
    Strategy("mixed scales", _BRANCH, one("far", lambda s: s.normal() * _scales(s, 3)), largest=Size.HUGE),
    Strategy("one zero", _KINK, in_each_leaf("single", _zero_one_entry), largest=Size.LARGE),
    Strategy("size 30", _BRANCH, far(30), largest=Size.LARGE),
    Strategy("a tied maximum", _KINK, in_each_leaf("single", _tie(np.argmax)), largest=Size.LARGE),
    Strategy("nearest", "a mistake only around the example", near(CLOSEST), largest=Size.LARGE),
    Strategy("size 1e-3", _SERIES, far(1e-3), largest=Size.LARGE),
    Strategy("all positive", _SIGNS, one("unit", lambda s: abs(s.normal()))),
    Strategy("all negative", _SIGNS, one("unit", lambda s: -abs(s.normal()))),
    Strategy("size 4", _BRANCH, both_signs(4)),
    Strategy("half zeros", _KINK, one("special", lambda s: s.near(0.3) * s.rng.integers(2, size=s.space.size))),
    Strategy("all ones", _KINK, one("special", lambda s: np.ones(s.space.size))),
    Strategy("near, again", _FORMULA, near(0.3)),
    Strategy("the example's sizes", _SIGNS, one("unit", lambda s: s.space.sizes(s.example) * s.normal())),
    Strategy("size 20", _BRANCH, both_signs(20)),
    Strategy("small sizes", _SERIES, _small_sizes),
    Strategy("whole numbers", _KINK, one("special", lambda s: np.round(2 * s.normal()))),
    Strategy("another zero", _KINK, in_each_leaf("single", _zero_one_entry)),
    Strategy("a tied minimum", _KINK, in_each_leaf("single", _tie(np.argmin))),
    Strategy("very near", _FORMULA, near(0.03)),
    Strategy("size 1, again", _FORMULA, _UNIT),
    Strategy("size 150", _BRANCH, both_signs(150)),
    Strategy("size 0.1", _BRANCH, far(0.1)),
    Strategy("ten times the example", _BRANCH, one("far", lambda s: 10 * s.near(0.3))),
    Strategy("the example at mixed scales", _BRANCH, one("far", lambda s: s.near(0.3) * _scales(s, 2))),
    Strategy("size 3,000", _BRANCH, both_signs(3e3)),
    Strategy("singular matrices", "NaN at a repeated eigenvalue", _singular_matrices, _has_matrix),
    Strategy("one tiny leaf", _SERIES, _one_tiny_leaf, _has_many_leaves),
    Strategy("beside a fixed array", "a mistake at small residuals or distances", _beside_fixed_arrays),
    Strategy("moderate sizes", "a threshold that f saturates soon after", _moderate_scales, _is_black_box),
    Strategy("one sign in each leaf", "a branch that every entry must take", _one_sign_in_each_leaf, _has_many_leaves),
)

# For a call with other sizes or options, where the mistake is seldom one of particular values.
AT_OTHER_SIZES = (Strategy("near the example", _FORMULA, near(0.3), largest=Size.HUGE),)
AT_OTHER_OPTIONS = (
    *AT_OTHER_SIZES,
    Strategy("size 1", _SIGNS, _UNIT),
    Strategy("size 4", "a mistake in a branch that the option opens", far(4)),
)
# For an example that was too large to be sampled in full. A smaller call does not keep its zeros and ties.
AT_OWN_SIZES = (*AT_OTHER_SIZES, Strategy("the example", _KINK, _example_in_float64, largest=Size.HUGE))


def points(sampler: Sampler, strategies: Iterable[Strategy]) -> Iterator[Point]:
    """The points of those strategies that apply, each drawn only when it is asked for."""
    problem = sampler.problem
    for strategy in strategies:
        if problem.size <= strategy.largest and strategy.applies(problem):
            yield from filter(None, strategy.points(sampler))
