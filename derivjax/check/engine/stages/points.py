"""The first stage: the values of the derivative at the example's call, or at a smaller one."""

import functools

from derivjax.check.arrays import size_of
from derivjax.check.engine.runner import Runner
from derivjax.check.engine.shrink import Pass, shrink
from derivjax.check.engine.stages.attempts import Status, status_near_example, status_of
from derivjax.check.engine.stages.one_claim import resume, sample_each_claim
from derivjax.check.engine.stages.sizes import movable_groups
from derivjax.check.problem.call import Place, Variation
from derivjax.check.problem.operation import OperationSubject
from derivjax.check.sampling import indices
from derivjax.check.sampling.sizes import Group

_SMALL_ENOUGH = 2_000  # entries; a larger example of an operation has its values checked at smaller sizes
_SMALL_SIZES = (4, 6, 8, 12, 16, 24, 32, 64, 128)


def explore(runner: Runner, share: float) -> None:
    calls = runner.calls
    calls.sizes.find_ties(lambda place, value: _depends_on(runner, Variation(options={place: value})))
    if isinstance(calls.subject, OperationSubject) and calls.varies:
        calls.sizes.permutations = [
            place for place in indices.permutations(calls.sizes.example) if _must_not_repeat(runner, place)
        ]
        smaller = _smaller_call(runner, calls.subject)
        prepared = None
        if smaller.sizes:
            prepared = calls.prepare(smaller, in_full=True)
        if prepared and prepared.raised is None:
            runner.evidence.base = prepared
    sample_each_claim(runner, share)


def finish(runner: Runner, share: float) -> None:
    """The last stage gives the calls that the others have left to the points for which the first had none."""
    unfinished = [record for record in runner.evidence.records if record.cut_short and not record.options.points]
    for number, record in enumerate(unfinished):
        runner.budget.start_stage(1 / (len(unfinished) - number))
        if not runner.budget.is_spent:
            resume(runner, record)


def _depends_on(runner: Runner, variation: Variation) -> bool:
    """Whether the one option that this variation changes has an effect on the function or on its derivative."""
    [(place, value)] = variation.options.items()
    return runner.calls.matters(place, value) or status_near_example(runner, variation) is Status.DIFFERS


def _must_not_repeat(runner: Runner, place: Place) -> bool:
    """Labels may be a permutation by chance, and a longer one would then hold labels that do not exist."""
    return status_near_example(runner, Variation(options={place: indices.REPEATS})) is not Status.AGREES


def _smaller_call(runner: Runner, subject: OperationSubject) -> Variation:
    """A variation with few entries. One at which the derivative differs is taken only if it does at the example too."""
    sizes = runner.calls.sizes

    in_parameters = sum(map(size_of, subject.parameters.values()))  # which keep their sizes

    def is_small(variation: Variation) -> bool:
        return sum(map(size_of, sizes.apply(variation).arrays.values())) <= max(_SMALL_ENOUGH, in_parameters)

    if not sizes.groups or is_small(Variation()):
        return Variation()

    def reducing(group: Group) -> Pass[Variation]:
        def candidates(variation: Variation) -> list[Variation]:
            taken = {other.size for other in sizes.groups} | set(variation.sizes.values())
            free = [size for size in _SMALL_SIZES if size < group.size and size not in taken]
            if is_small(variation):
                return []
            return [variation.resized(group.axes, size) for size in free]

        return candidates

    status_of_example = functools.cache(lambda: status_of(runner, Variation()))

    def is_like_the_example(variation: Variation) -> bool:
        status = status_of(runner, variation)
        return status is Status.AGREES or (status is Status.DIFFERS and status_of_example() is Status.DIFFERS)

    largest_first = sorted(movable_groups(runner), key=lambda group: -group.size)
    return shrink(Variation(), map(reducing, largest_first), is_like_the_example)
