r"""Claims that are no plain equalities, as two sides that must be equal.

f \propto g             f(x) / f(x') = g(x) / g(x')
f = g + const           f(x) - f(x') = g(x) - g(x')
x = s, after f = g      f = g, with s in place of x
"""

from derivjax.notes.errors import Cause, Trouble, Unreadable
from derivjax.notes.meaning.choices import Weight
from derivjax.notes.meaning.context import Context
from derivjax.notes.meaning.graph import Term
from derivjax.notes.meaning.sizes import Mismatch
from derivjax.notes.pages.chance import Call, calls_in, subject_of, variable_letter
from derivjax.notes.pages.names import symbol_of
from derivjax.notes.text.syntax import Node, name, names_in, number, parts, scripted, split_scripts
from derivjax.notes.text.vocabulary import CONSTANT

Sides = tuple[Term, Term]
_USUAL_VARIABLES = ("x", r"\theta", "w", "z", r"\mu", r"\beta")  # in order, for sides that name no variable
_PARAMETERS = {r"\theta", "w", r"\beta", r"\mu", r"\sigma", r"\Sigma", r"\lambda", r"\phi"}  # of a likelihood


def without_constants(ctx: Context, sides: tuple[Node, ...]) -> tuple[Node, ...]:
    """The sides without their terms `const`. A term C that nothing defines may be one too."""
    is_const = lambda term: names_in(term) == {CONSTANT}
    is_c = lambda term: names_in(term) == {"C"} and not any(ctx.scope.defined_with("C"))
    has_c = any(side.kind == "sum" and any(map(is_c, side.args)) for side in sides)
    drops_c = has_c and ctx.choose("C is a constant", [False, True], Weight.ANY)
    is_kept = lambda term: not is_const(term) and not (drops_c and is_c(term))
    kept = (list(filter(is_kept, parts(side, "sum"))) for side in sides)
    return tuple(Node("sum", "", tuple(terms)) if terms[1:] else next(iter(terms), number(0)) for terms in kept)


def up_to_constant(
    ctx: Context, sides: Sides, head: Node | None, is_factor: bool, varies_all: bool
) -> tuple[Sides, str]:
    """Sides that are equal if these differ by a constant factor or term, and what that must be constant in."""
    graph = ctx.graph
    compare = graph.divide if is_factor else graph.subtract
    left, right = sides
    if left.shape and is_factor:  # parallel arrays
        size = lambda side: graph.inner(side, right)
        return (graph.divide(left, size(left)), graph.divide(right, size(right))), "its entries"
    subject, moved = _subject(ctx, sides, head)
    if varies_all:
        shared = graph.among(left.below & right.below, "variable")
        moved = list(dict.fromkeys([*moved, *(term for term in shared if not term.data.hidden)]))
    elsewhere = list(sides)
    for term in moved:
        if term.op == "index":
            elsewhere = [graph.reduce("sum" if is_factor else "max", term, side) for side in elsewhere]
        else:
            twin = ctx.hidden(f"{term.data.name}'[elsewhere]", term.shape, term.data.domain)
            twin.data.span = term.data.span
            elsewhere = [graph.replace(side, term, twin) for side in elsewhere]
    return (compare(left, elsewhere[0]), compare(right, elsewhere[1])), subject


def _subject(ctx: Context, sides: Sides, head: Node | None) -> tuple[str, list[Term]]:
    """What the two sides are functions of: the variables of the chain's first call, else one that both have."""
    left, right = sides
    variables = [term for term in ctx.graph.among(left.below | right.below, "variable") if not term.data.hidden]
    by_letter: dict[str, list[Term]] = {}
    for term in variables:
        by_letter.setdefault(variable_letter(name(term.data.name)), []).append(term)
    groups = [letters for letters in _arguments_of(head) if letters <= by_letter.keys()]
    if groups:
        letters = sorted(ctx.choose("the variable of a proportion", groups, Weight.ANY))
        return ", ".join(letters), [term for letter in letters for term in by_letter[letter]]
    shared = {
        letter: [index] for letter, index in ctx.reading.free_indices.items() if left.loose & right.loose & index.bit
    }
    for letter in dict.fromkeys((*_USUAL_VARIABLES, *by_letter)):
        if any(left.depends_on(term) and right.depends_on(term) for term in by_letter.get(letter, ())):
            shared.setdefault(letter, by_letter[letter])
    if not shared:
        raise Unreadable("its sides have no variable in common, so it states a model", Cause(Trouble.EQUATION))
    letter = ctx.choose("a shared variable", list(shared), Weight.UNSURE, "which variable the constant is free of")
    return letter, shared[letter]


def _arguments_of(head: Node | None) -> list[set[str]]:
    """Of a density, its variables. Of a likelihood, its parameters too."""
    call: Call | None = next(calls_in(head), None) if head else None
    if call is None:
        return []
    events, conditions = (
        {variable_letter(subject_of(item)) for item in items} for items in (call.events, call.conditions)
    )
    parameters = conditions & _PARAMETERS
    return [events, parameters] if parameters and not events & _PARAMETERS else [events]


def substituted(ctx: Context, unknown: Node, solution: Term, equation: Sides) -> Sides:
    r"""The sides of `equation` with `solution` for its unknown, which may be written `\hat{w}` or `\sigma^2`."""
    graph, symbol = ctx.graph, symbol_of(unknown)
    assert symbol
    below = equation[0].below | equation[1].below
    namesakes = [term for term in graph.among(below, "variable") if not term.data.hidden]
    namesakes = [term for term in namesakes if variable_letter(name(term.data.name)) == variable_letter(unknown)]
    base, scripts = split_scripts(unknown)
    written = ctx.term(scripted(base, tuple(found for found in scripts if found not in symbol.rest)))
    variable = written.whole if written.whole in namesakes else next(iter(namesakes), None)
    if variable is None or solution.depends_on(variable) or (len(namesakes) > 1 and variable is not written.whole):
        raise Unreadable(f"{unknown} is not the unknown of the equation before it")
    value = graph.entrywise("sqrt", solution) if symbol.rest else solution
    while written.op == "entry" and written.args[1].op == "index":  # a formula for each entry
        value, written = graph.table(written.args[1], value), written.args[0]
    if not graph.sizes.unify_shapes(value.shape, variable.shape):
        raise Mismatch(f"the solution does not have the shape of {unknown}", value.below | variable.bit, certain=False)
    return graph.replace(equation[0], variable, value), graph.replace(equation[1], variable, value)
