"""Derivatives as they are written: by which variable, at which point, and what is held fixed."""

import itertools

from derivjax.notes.errors import Unreadable, unsupported
from derivjax.notes.meaning.algebra import is_matrix, is_row
from derivjax.notes.meaning.choices import Weight
from derivjax.notes.meaning.context import Context
from derivjax.notes.meaning.definitions import find_function
from derivjax.notes.meaning.graph import Term, Variable
from derivjax.notes.meaning.operators import ANY
from derivjax.notes.meaning.phrasing import phrased
from derivjax.notes.meaning.slopes import slope, variable_of
from derivjax.notes.meaning.standard import arbitrary_number
from derivjax.notes.pages.declarations import Domain
from derivjax.notes.pages.names import letter_of, symbol_of
from derivjax.notes.pages.scope import Definition, call_arguments
from derivjax.notes.text.syntax import (
    Node,
    base_of,
    listed,
    name,
    names_in,
    plain,
    split_scripts,
    substitute,
    unwrapped,
)

_USUAL_VARIABLES = (r"\theta", "w", r"\beta", "x", "W", "X", r"\alpha", "z")
MATRIX_LAYOUT = "the layout of a gradient by a matrix"
LAYOUTS = ("the layout of a gradient", "the layout of a Jacobian", MATRIX_LAYOUT)  # the keys of those choices
_POINT = name("[point]")


def derivative(ctx: Context, node: Node) -> Term:
    body, *variables = node.args
    coordinates = _coordinates(ctx, body) if variables == [ANY] else ()
    if coordinates:
        partials = (Node("derivative", r"\partial", (body, phrased(ctx, found))) for found in coordinates)
        return ctx.graph.stack([[derivative(ctx, partial)] for partial in partials])
    if ANY in variables:
        variables = [_implied_variable(ctx, body)] * len(variables)
    ctx, body, variables = _at_argument(ctx, body, variables)
    outside, ctx.reading.frozen_letters = ctx.reading.frozen_letters, set()
    value = ctx.term(body)
    if ctx.reading.frozen_letters & names_in(listed(*variables)):
        raise unsupported("derivatives of an expectation under an unspecified distribution")
    ctx.reading.frozen_letters |= outside
    is_of_row = is_row(value)
    if ctx.reading.blocks_derivatives:
        raise ctx.reading.blocks_derivatives
    for variable in variables:
        value = _by_one_variable(ctx, node, body, value, variable)
    return _laid_out(ctx, value, is_of_row) if len(variables) == 1 and node.text != r"\nabla" else value


def _by_one_variable(ctx: Context, node: Node, body: Node, value: Term, variable: Node) -> Term:
    target = _target(ctx, value, variable)
    moved = variable_of(target)
    for letter in names_in(base_of(variable)):
        ctx.reading.require_independent(body, letter)
    if not value.depends_on(moved):
        common = _only_common_variable(ctx, value, target)
        if common:
            return ctx.graph.divide(slope(ctx, value, common), slope(ctx, target, common))
        _note_independence(ctx, value, moved, f"{unwrapped(body)} does not depend on {variable}")
    elif moved.op not in ("variable", "named"):
        ctx.doubt(f"the derivative by {variable} moves only what is written in just that way")
    return slope(ctx, _direct(ctx, node, value, moved), target)


def _only_common_variable(ctx: Context, value: Term, target: Term) -> Term | None:
    """The number q, if the target s is defined by q alone and `value` depends on q: dy/ds = (dy/dq) / (ds/dq)."""
    variables = list(ctx.graph.among(target.below, "variable"))
    if target.op != "named" or target.shape or target.loose or len(variables) != 1:
        return None
    return variables[0] if not variables[0].shape and value.depends_on(variables[0]) else None


def _laid_out(ctx: Context, value: Term, is_of_row: bool) -> Term:
    """Some books write a gradient as a row, or as the transpose of its matrix, and others a Jacobian's transpose."""
    if value.op != "derivative" or len(value.shape) > 2:
        return value
    body, target = value.args
    if is_matrix(target):
        layout = MATRIX_LAYOUT
    elif len(target.shape) == 1:
        layout = "the layout of a row's Jacobian" if is_of_row else LAYOUTS[len(body.shape)]
    else:
        return value
    is_transposed = ctx.choose(layout, [False, True], Weight.EITHER if is_of_row else Weight.UNSURE, layout)
    return ctx.graph.transpose(value) if is_transposed else value


def _parameters(ctx: Context, body: Node) -> tuple[Node, ...] | None:
    """What the function that `body` calls or names is a function of; None if the page does not define it."""
    core = split_scripts(unwrapped(body))[0]
    if core.kind == "call":
        function = next(iter(find_function(ctx, *core.args)), None)
        return function and (function.parameters or function.arguments or ())
    symbol = symbol_of(core)
    function = ctx.scope.function(ctx.refer(symbol).name) if symbol else None
    return function.parameters or function.arguments or () if function else ()


def _coordinates(ctx: Context, body: Node) -> tuple[Node, ...]:
    r"""The arguments of f(x, y) or J(\theta_0, \theta_1), whose gradient is the list of their derivatives."""
    parameters = _parameters(ctx, body) or ()
    stems = {split_scripts(parameter)[0].text for parameter in parameters}
    return parameters if len(parameters) > 1 and (len(stems) == 1 or stems <= set("xyzuvst")) else ()


def _implied_variable(ctx: Context, body: Node) -> Node:
    r"""The variable of a `\nabla` without a subscript."""
    candidates = _parameters(ctx, body)
    if candidates is None:
        return _POINT
    if len(candidates) == 1:
        return phrased(ctx, candidates[0])
    letters = {plain(found.text) for found in candidates} or ctx.reading.reach(names_in(body))
    for letter in _USUAL_VARIABLES:
        if letter in letters:
            ctx.doubt(rf"\nabla has no subscript, and is taken to be by {letter}")
            return next((found for found in candidates if plain(found.text) == letter), name(letter))
    raise Unreadable(r"\nabla needs a subscript to name its variable")


def _at_argument(ctx: Context, body: Node, variables: list[Node]) -> tuple[Context, Node, list[Node]]:
    r"""In `\nabla_w J(u)` and `\nabla J(Aw)` the function is differentiated first, and then evaluated."""
    core = unwrapped(body)
    if core.kind != "call" or (ctx.survey.chance.is_distribution(core.args[0]) and _POINT not in variables):
        return ctx, body, variables
    written = call_arguments(core.args[1])
    definitions = find_function(ctx, *core.args)
    expected = definitions[0].arguments or () if definitions else (_POINT,)
    for parameter, argument in zip(expected, written):
        moved = [found for found in variables if plain(split_scripts(found)[0].text) == plain(parameter.text)]
        if parameter.kind != "name" or not moved or plain(argument.text) == plain(parameter.text):
            continue
        point = ctx.term(argument)
        if parameter is _POINT or moved[0] is parameter or not point.depends_on(variable_of(ctx.term(moved[0]))):
            head, arguments = core.args
            core = core._replace(args=(head, substitute(arguments, argument, parameter)))
            return ctx.binding(parameter.text, ctx.graph.named(point, "point")), core, variables
    return ctx, body, variables


def _target(ctx: Context, body: Term, variable: Node) -> Term:
    """The term to differentiate by. A name that was given to part of `body` afterwards stands for that part."""
    target = ctx.term(variable)
    while target.op == "named" and not body.depends_on(target) and body.depends_on(target.args[0]):
        target = target.args[0]
    return target


def _note_independence(ctx: Context, body: Term, moved: Term, reason: str) -> None:
    while body.op == "derivative" and body.args[0] in ctx.reading.arbitrary:
        body = body.args[0]
    if body.op == "variable" and not body.shape:
        ctx.reading.arbitrary.setdefault(body, []).append(moved)
    elif body.whole.op == "variable" and not body.whole.data.declared:
        raise ctx.graph.mismatch(f"{body.whole.data} ({{}}) is not defined", body, certain=False)
    else:
        ctx.doubt(reason)
        ctx.reading.has_constants = True
        is_unspecified = any(term.op in ("arbitrary", "probability") for term in ctx.graph.marked(body.below))
        ctx.reading.may_depend |= is_unspecified or bool(ctx.reading.opaque)
        if body.whole.op in ("named", "variable") or moved.op != "variable" or ctx.reading.may_depend:
            ctx.reading.idle_derivatives.append(reason)


def _direct(ctx: Context, node: Node, body: Term, moved: Term) -> Term:
    """`body`, or under another reading `body` with the quantities that it is written in held fixed."""
    held = _intermediates(body, moved)
    is_side, names = node in ctx.reading.sides, [term.data.name for term in held]
    # A whole side is the full derivative, unless the page also takes this one by a quantity in between.
    by_intermediates = set(itertools.product(names_in(node.args[0]), map(letter_of, names))) & ctx.survey.derivatives
    if not held or (is_side and not by_intermediates):
        return body
    question = f"whether {node} is taken with {' and '.join(names)} held fixed"
    if ctx.choose(("direct", is_side), [False, True], Weight.UNSURE if is_side else Weight.EITHER, question):
        for term in reversed(ctx.graph.marked(sum(term.bit for term in held))):
            body = ctx.graph.replace(body, term, ctx.graph.make("fixed", (term,), term.shape))
    return body


def _intermediates(body: Term, moved: Term) -> list[Term]:
    """The defined names through which `body` depends on `moved`, if it also depends on it directly."""
    held, is_direct = [], False
    pending, seen = [body.whole.args[0] if body.whole.op == "named" else body], set()
    while pending:
        term = pending.pop()
        if term in seen or not term.depends_on(moved):
            continue
        seen.add(term)
        if term is moved:
            is_direct = True
        elif term.op == "named" and isinstance(term.data, Definition) and term.data.arguments is None:
            held.append(term)
        else:
            pending += term.args
    return held if is_direct else []


def with_arbitrary_losses(ctx: Context, side: Term) -> Term:
    """`side`, with each undefined loss made a function of the last quantities by which the claim differentiates it."""
    for loss, targets in ctx.reading.arbitrary.items():
        targets = list(dict.fromkeys(targets))
        last = [target for target in targets if not any(t is not target and t.depends_on(target) for t in targets)]
        if any(target.below & loss.bit for target in last):
            raise Unreadable(f"{loss.data} is not defined")
        if len(last) > 1 or last[0].op != "named" or not all(s.depends_on(loss) for s in ctx.reading.terms):
            ctx.doubt(f"{loss.data} is not defined")
        side = ctx.graph.replace(side, loss, arbitrary_number(ctx, loss.data.name, last))
    return side


def prime(ctx: Context, body: Term) -> Term:
    """A prime after a formula: the transpose of an array, or the derivative of a function of one variable."""
    if body.shape:
        return ctx.graph.transpose(body)
    variables = list(ctx.graph.among(body.below, "variable"))
    usual = variables if len(variables) == 1 else [term for term in variables if term.data.name in ("x", "t", "z")]
    if len(usual) != 1 or usual[0].shape or body is usual[0]:
        raise ctx.graph.mismatch("a prime on {} does not say what to differentiate by", body, certain=False)
    return slope(ctx, body, usual[0])


def differential(ctx: Context, body: Term) -> Term:
    """The change of `body` to first order, when each symbol that the page writes after a d moves."""
    graph, moves = ctx.graph, []
    ctx.doubt("d is read as a differential")
    for term in graph.among(body.below, "variable"):
        if letter_of(term.data.name) in ctx.survey.differentials:
            key = "d" + term.data.name, len(term.shape)
            domain = Domain(structure="symmetric" if term.data.domain.structure in ("symmetric", "spd") else "")
            step = Variable(key[0], term.shape, domain, declared=True)
            moves += [term, ctx.reading.variables.setdefault(key, graph.variable(step))]
    if not moves:
        raise Unreadable("nothing in the differential varies")
    return graph.make("differential", (body, *moves), body.shape)
