r"""The distribution of an expectation: `z \sim q`, `q(z \mid x)`, a bare `q`, or an earlier `z \sim ...`."""

from collections.abc import Sequence
from typing import NamedTuple

from derivjax.notes.meaning.context import Context
from derivjax.notes.meaning.graph import Term
from derivjax.notes.meaning.integrals import Integrand, integrate
from derivjax.notes.meaning.phrasing import phrased
from derivjax.notes.meaning.probability import probability
from derivjax.notes.pages.chance import NORMALS, Call, calls_in, subject_of, value_of, variable_letter
from derivjax.notes.pages.names import letter_of, symbol_of
from derivjax.notes.text.syntax import PLACEHOLDER, Node, base_of, listed, name, parts, plain, substitute, unwrapped

_MOST_GUESSES = 3  # of what a bare q stands for


class Measure(NamedTuple):
    call: Call  # of its density
    is_table: bool = False  # it has a name that is no function, as a data set has

    @property
    def variables(self) -> tuple[Node, ...]:
        return tuple(map(value_of, self.call.events))

    def density(self, ctx: Context) -> Term:
        table = probability(ctx, self.call) if self.is_table else None
        return table or ctx.term(Node("call", "", (self.call.head, phrased(ctx, self.call.arguments))))


Joint = tuple[Measure, ...]  # the outermost first


def variables_of(joint: Joint) -> list[Node]:
    return [variable for measure in joint for variable in measure.variables]


def expect(ctx: Context, joint: Joint, integrand: Integrand) -> Term:
    if not joint:
        return integrand(ctx)
    weighted = lambda inner: ctx.graph.times(joint[0].density(inner), expect(inner, joint[1:], integrand))
    return integrate(ctx, joint[0].variables, weighted)


def as_call(written: Node) -> Call | None:
    factors = parts(written, "product")
    if written.kind == "call":
        return Call(*written.args)
    if len(factors) == 2 and symbol_of(factors[0]) and factors[1].text in ("( )", "[ ]"):
        return Call(factors[0], factors[1].args[0])
    return None


def is_normal_law(call: Call) -> bool:
    r"""Whether it is `\mathcal{N}(m, v)`, which does not name its variable."""
    return plain(call.head.text) in NORMALS and call.arguments.text == ","


def joints_below(ctx: Context, below: Node) -> list[Joint]:
    """What the subscript of an expectation may mean, the likeliest first."""
    items = parts(unwrapped(below), "list")
    if not any(item.text == r"\sim" for item in items):
        return _named_by(ctx, unwrapped(below))
    choices, waiting = [], []
    for item in items:  # the x of `x, y \sim p` is an item of its own
        if item.text == r"\sim":
            choices.append(measures_of(ctx, item.args[1], [*waiting, *parts(unwrapped(item.args[0]), "list")]))
            waiting = []
        else:
            waiting.append(item)
    if waiting or not all(choices):
        return []
    return [(first, *(others[0] for others in choices[1:])) for first in choices[0]]


def _named_by(ctx: Context, below: Node) -> list[Joint]:
    r"""For a subscript without \sim: densities, a distribution's letter, or only the variables."""
    calls = list(calls_in(below))
    if calls and len(parts(below, "product")) > 2:  # q(z) p(x \mid z)
        return [tuple(Measure(call) for call in calls)]
    if calls or ctx.survey.chance.is_distribution(below):
        return [(measure,) for measure in measures_of(ctx, below, ())]
    written = Call(name("p"), below)
    if not all(map(symbol_of, written.events)):
        return []
    if len(written.events) == 1 and not written.conditions:
        laws = law_of(ctx, variable_letter(below))
        if laws:
            return [laws]
    known = [
        call for letter in sorted(ctx.survey.chance.letters) for call in _calls_of(ctx, name(letter), written.events)
    ]
    return [(Measure(call),) for call in known[:_MOST_GUESSES]]


def law_of(ctx: Context, letter: str) -> Joint:
    r"""The distribution that an earlier `z \sim ...` gives the one variable with this letter, if there is one."""
    laws = ctx.scope.laws(letter)
    symbol = symbol_of(laws[0].variable) if len(laws) == 1 else None
    if symbol is None or ctx.refer(symbol).indices:
        return ()
    return tuple(measures_of(ctx, laws[0].distribution, [laws[0].variable])[:1])


def measures_of(ctx: Context, distribution: Node, variables: Sequence[Node]) -> list[Measure]:
    """What a distribution of `variables` may be, as it is written. Without variables, it must name them itself."""
    call, chance = as_call(distribution), ctx.survey.chance
    if not all(map(symbol_of, variables)):
        return []
    if call is None and chance.is_distribution(distribution):
        known = [Measure(found) for found in _calls_of(ctx, distribution, variables)[:_MOST_GUESSES]]
        return known or ([Measure(Call(distribution, listed(*variables)))] if variables else [])
    if call and is_normal_law(call):
        arguments = Node("list", r"\mid ,", (*variables, *call.arguments.args))
        return [Measure(call._replace(arguments=arguments))] if len(variables) == 1 else []
    if call and (chance.is_distribution(call.head) or plain(call.head.text) in NORMALS):
        return [Measure(_with_events(call, variables))]
    return [Measure(Call(name(f"[{distribution}]"), listed(*variables)), is_table=True)] if variables else []


def _with_events(call: Call, variables: Sequence[Node]) -> Call:
    r"""`z \sim q(\cdot \mid x)` and `a \sim \pi(s)` leave the variable out."""
    if not variables:
        return call
    if len(variables) == len(call.events) == 1 and call.events[0] == PLACEHOLDER:
        return call._replace(arguments=substitute(call.arguments, PLACEHOLDER, variables[0]))
    letters = {variable_letter(subject_of(item)).lower() for item in call.events}
    drawn = {variable_letter(item).lower() for item in variables}
    if letters == drawn and len(variables) == len(call.events):
        return call._replace(arguments=_arguments(variables, call.conditions))
    given = [item for item in parts(call.arguments, "list") if variable_letter(subject_of(item)).lower() not in drawn]
    return call._replace(arguments=_arguments(variables, given))


def _arguments(events: Sequence[Node], conditions: Sequence[Node]) -> Node:
    if not conditions:
        return listed(*events)
    marks = [*("," for _ in events[1:]), r"\mid", *("," for _ in conditions[1:])]
    return Node("list", " ".join(marks), (*events, *conditions))


def _calls_of(ctx: Context, head: Node, variables: Sequence[Node]) -> list[Call]:
    """The page's calls of a distribution of these variables, or of any. Those in the claim come first."""
    chance, letter = ctx.survey.chance, letter_of(base_of(head).text)
    nearby = [call for call in calls_in(listed(*ctx.reading.sides)) if call.letter == letter]
    calls = [call for call in (*nearby, *chance.calls.get(letter, ())) if base_of(call.head) == base_of(head)]
    calls = [call for call in calls if all(symbol_of(value_of(event)) for event in call.events)]
    if variables:
        wanted = set(map(chance.variable_name, variables))
        calls = [_with_events(call, variables) for call in calls if set(chance.signature(call).events) == wanted]
    if head.kind == "scripted":
        calls = [call._replace(head=head) for call in calls]
    return list(dict.fromkeys(calls))
