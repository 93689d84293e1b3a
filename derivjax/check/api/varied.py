"""What the checks that vary their call have in common."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from derivjax.check.frontends.jax import Mode
from derivjax.check.problem.arguments import Arguments, signature_of
from derivjax.check.problem.problem import Claim
from derivjax.check.report import Report
from derivjax.check.sampling import options as other
from derivjax.check.problem.call import Call, Key
from derivjax.check.sampling.sizes import Sizes
from derivjax.check.variations.explore import explore
from derivjax.check.variations.subject import Subject
from derivjax.check.variations.trials import Trials
from derivjax.check.verdict import Examined, Options

Shapes = Sequence[str | None] | str | None
Vary = bool | Mapping[str, Sequence[Any]]


def declared_shapes(shapes: Shapes, call: Call) -> dict[Key, str]:
    given = [shapes] if isinstance(shapes, str) else list(shapes or [None] * len(call.args))
    if len(given) != len(call.args) or not all(shape is None or isinstance(shape, str) for shape in given):
        raise ValueError(
            f'shapes needs an entry such as "batch d", or None, for each of the {len(call.args)} positional '
            f"arguments; got {shapes!r:.60}."
        )
    if strays := [i for i, shape in enumerate(given) if shape and all(place.key != i for place in call.arrays)]:
        raise ValueError(f"shapes gives {given[strays[0]]!r} for {call.names[strays[0]]}, which holds no array.")
    return {i: shape for i, shape in enumerate(given) if shape is not None}


@dataclass(frozen=True)
class _Formula(Subject):
    name: str
    argnums: tuple[int, ...]
    single: bool
    state: Callable[[Arguments, Any, Mode], Iterable[Claim]]
    reword: Callable[[Report, Claim], Report]

    def arguments(self, call: Call) -> Arguments:
        return Arguments(call.args, call.kwargs, self.argnums[0] if self.single else self.argnums, call.names)

    def claims(self, call: Call, domain: Any, mode: Mode) -> Iterator[Claim]:
        __tracebackhide__ = True
        yield from self.state(self.arguments(call), domain, mode)

    def located(self, report: Report, call: Call, claim: Claim) -> Report:
        return self.reword(report, claim)


def with_variations(
    f: Callable[..., Any],
    name: str,
    state: Callable[[Arguments, Any, Mode], Iterable[Claim]],
    arguments: Arguments,
    shapes: Shapes,
    vary: Vary,
    reword: Callable[[Report, Claim], Report] = lambda report, _: report,
) -> Callable[[Any, Options], Examined]:
    """The check of a formula, whose fixed arrays are the user's data: only Python floats and what is declared vary."""
    call = Call(arguments.args, arguments.kwargs, arguments.names)
    subject, signature = _Formula(name, arguments.argnums, arguments.single, state, reword), signature_of(f)
    options = [*other.declared(call, vary, signature), *(other.floats(call, arguments.argnums) if vary else ())]
    sizes = Sizes(call, declared_shapes(shapes, call), arguments.argnums)
    sizes = sizes if vary else Sizes(call, {}, ())

    def on(domain: Any, settings: Options) -> Examined:
        __tracebackhide__ = True
        work = functools.partial(explore, options=options, shrinks=False)
        return arguments.in_best_mode(lambda mode: Trials(subject, sizes, domain, mode, settings), work)

    return on
