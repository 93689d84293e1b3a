"""Calls: of the page's own functions, of standard ones, and of those that the page leaves arbitrary."""

from collections.abc import Callable

from derivjax.notes.errors import Unreadable
from derivjax.notes.meaning.choices import Weight
from derivjax.notes.meaning.context import Context
from derivjax.notes.meaning.definitions import find_function, instance, phrased, pick, unless_unreadable
from derivjax.notes.meaning.graph import Term
from derivjax.notes.meaning.slopes import slope
from derivjax.notes.meaning.standard import (
    ON_ARRAYS,
    arbitrary_curve,
    arbitrary_number,
    each_entry,
    normal_density,
    standard_function,
)
from derivjax.notes.meaning.symbols import index_value, indexed
from derivjax.notes.meaning.variables import variable
from derivjax.notes.pages.heads import USUAL_PARAMETERS
from derivjax.notes.pages.names import TRANSPOSES, Symbol, integer, is_bold, is_capital, symbol_of
from derivjax.notes.pages.scope import Definition, Reference, call_arguments, function_name
from derivjax.notes.text.syntax import DOTS, Node, names_in, parts, plain, script, split_scripts, walk
from derivjax.notes.text.vocabulary import USUAL_FUNCTIONS

Function = Callable[[list[Term]], Term]
Valued = tuple[Term, tuple[Node, ...]]  # a value, and the powers and transposes that remain to be applied
_KERNELS = ("K", "k", r"\kappa")


def application(ctx: Context, head: Node, argument: Node) -> Valued:
    r"""A standard function, with the scripts of `\log_2`, `\tanh^2` or `\tanh'`."""
    graph, (base, scripts) = ctx.graph, split_scripts(head)
    if DOTS in parts(argument, "list"):  # \max(x_1, \dots, x_n)
        argument = Node("brackets", "( )", (argument,))
    args = [ctx.term(item) for item in parts(argument, "list")]
    function = lambda values: standard_function(ctx, base.text, values)
    value = _primed(ctx, function, args, sum(found.text == "'" for found in scripts))
    if below := script(head, "sub"):
        if base.text != "log":
            raise Unreadable(f"the subscript of {head} is not understood")
        value = graph.divide(value, graph.entrywise("log", ctx.term(phrased(ctx, below))))
    return value, _powers(head, tuple(found for found in scripts if found.kind == "sup"))


def _powers(head: Node, scripts: tuple[Node, ...]) -> tuple[Node, ...]:
    if any(found.args and integer(found.args[0]) == -1 for found in scripts):
        raise Unreadable(f"the inverse function {head} is not known")
    return scripts


def call(ctx: Context, head: Node, arguments: Node) -> Valued:
    symbol = symbol_of(head)
    assert symbol
    written = call_arguments(arguments)
    primed = [found for found in ctx.scope.definitions(symbol.label(ctx.layers) + "'" * symbol.primes) if symbol.primes]
    primed = [found for found in primed if len(found.arguments or ()) >= len(written)]
    value = None
    if definitions := primed or find_function(ctx, head, arguments):
        definition, called = pick(ctx, definitions), symbol._replace(primes=0) if primed else symbol
        value = unless_unreadable(ctx, definition, lambda: defined_call(ctx, definition, called, written))
    elif not symbol.primes and _names_its_inputs(ctx, symbol, written):
        return ctx.term(head), ()
    if value is None:
        function = _undefined_function(ctx, symbol, arguments)
        value = _primed(ctx, function, [ctx.term(argument) for argument in written], symbol.primes)
    return value, _powers(head, symbol.rest)


def _names_its_inputs(ctx: Context, symbol: Symbol, written: tuple[Node, ...]) -> bool:
    """As J(w) does, after J = ... was defined without arguments."""
    is_defined = any(found.arguments is None for found in ctx.scope.definitions(ctx.refer(symbol).name))
    inputs = ctx.reading.reach({plain(symbol.stem)})
    return is_defined and all(symbol_of(item) and plain(split_scripts(item)[0].text) in inputs for item in written)


def defined_call(ctx: Context, definition: Definition, symbol: Symbol, written: tuple[Node, ...]) -> Term:
    """A call of the page's own function. Arguments that are left out keep the names that its definition gives them."""
    expected = definition.arguments or ()
    by_name = len(written) < len(expected) and set(written) <= set(expected)
    given = dict(zip(written if by_name else expected, written))
    if definition.parameters and symbol.items:
        if len(symbol.items) != len(definition.parameters):
            raise Unreadable(f"the subscript of {definition.head} has {len(definition.parameters)} parameter(s)")
        given |= dict(zip(definition.parameters, symbol.items))
    for parameter in expected:
        if parameter not in given:
            given[parameter] = phrased(ctx, parameter)
    first = expected[:1] if symbol.primes or _acts_on_numbers(ctx, definition) else ()

    def function(values: list[Term]) -> Term:
        terms = dict(zip(first, values))
        passed = {
            p: terms.get(p) or _argument(ctx, p, a) for p, a in given.items() if p in terms or not _is_itself(ctx, p, a)
        }
        return _instance(ctx, definition, passed, given)

    values = [ctx.term(given[parameter]) for parameter in first]
    if symbol.primes:
        value = _primed(ctx, function, values, symbol.primes, _acts_on_numbers(ctx, definition))
    elif first and (not values[0].shape or ctx.choose(("each", definition), [True, False], Weight.FIRST)):
        key = "each", definition, values[0], frozenset(ctx.bound.items())
        if key not in ctx.reading.instances:
            ctx.reading.instances[key] = each_entry(ctx, lambda entry: function([entry]), values[0])
        value = ctx.reading.instances[key]
    else:
        value = function(values)
    return indexed(ctx, value, ctx.refer(symbol).indices) if definition.letters and not definition.parameters else value


def _argument(ctx: Context, parameter: Node, argument: Node) -> Term:
    """In J(0), the 0 has the shape of the parameter that it stands for."""
    value, symbol = ctx.term(argument), symbol_of(parameter)
    if value.op != "constant" or value.data != 0 or symbol is None or symbol.items or symbol.tags:
        return value
    outside = Context(ctx.reading)
    return ctx.graph.broadcast(value, variable(outside, outside.refer(symbol)).shape)


def _is_itself(ctx: Context, parameter: Node, argument: Node) -> bool:
    return parameter == argument and parameter.kind == "name" and parameter.text not in ctx.indices


def _instance(ctx: Context, definition: Definition, passed: dict[Node, Term], written: dict[Node, Node]) -> Term:
    differentiates = any(part.text in (r"\partial", r"\nabla", "d", r"\mathrm{d}") for part in walk(definition.body))
    bound, indices = {}, {}
    for parameter, term in passed.items():
        term = ctx.graph.named(term, (definition, parameter)) if differentiates else term
        if (symbol := symbol_of(parameter)) is None:
            bound[f"[{parameter}]", ()] = term
            continue
        ref = Context(ctx.reading).refer(symbol._replace(stem=symbol.stem + "'" * symbol.primes))
        moved = _moved_indices(ctx, ref, written[parameter])
        if not moved or symbol.rest or any(indices.setdefault(own, new) is not new for own, new in moved.items()):
            bound[ref.name, ref.indices] = ctx.graph.entrywise("sqrt", term) if symbol.rest else term  # as in \sigma^2
    return instance(ctx, definition, bound, indices)


def _moved_indices(ctx: Context, parameter: Reference, argument: Node) -> dict[str, Term]:
    """If f(x_i) is called as f(x_k), only its index is new: the i of its whole formula becomes k."""
    symbol = symbol_of(argument)
    ref = ctx.refer(symbol) if symbol and not symbol.rest else None
    if not ref or ref.name != parameter.name or len(ref.indices) != len(parameter.indices) or ctx.argument(ref.name):
        return {}
    if not all(own.kind == "name" for own in parameter.indices):
        return {}
    return {own.text: index_value(ctx, new) for own, new in zip(parameter.indices, ref.indices)}


def _acts_on_numbers(ctx: Context, definition: Definition, depth: int = 0) -> bool:
    """Whether a definition is of a function of one number, which acts on an array entry by entry."""
    if (
        not definition.arguments
        or len(definition.arguments) != 1
        or definition.letters
        or definition.parameters
        or depth > 8
    ):
        return False
    parameter = definition.arguments[0]
    if parameter.kind != "name" or is_capital(parameter.text) or is_bold(parameter.text):
        return False
    for part in walk(definition.body):
        is_matrix_notation = part.text in (
            r"\lVert \rVert",
            r"\langle \rangle",
            r"\sum",
            r"\prod",
            r"\nabla",
            *ON_ARRAYS,
        )
        if is_matrix_notation or part.kind == "sub" or part in TRANSPOSES or part.text[8:-1] in ON_ARRAYS:
            return False
    for letter in names_in(definition.body) - {parameter.text}:
        for entry in ctx.scope.entries(letter)[:1]:
            if (
                _acts_on_numbers(ctx, entry, depth + 1)
                if isinstance(entry, Definition)
                else not getattr(entry, "sizes", 0)
            ):
                break
            return False
        else:
            if is_capital(letter) or (letter, 0) in ctx.survey.arrays - {("e", 0)}:
                return False
    return True


def _primed(ctx: Context, function: Function, args: list[Term], primes: int, on_numbers: bool = True) -> Term:
    """`function`, or its derivative by its first argument, at `args`."""
    if not primes:
        return function(args)

    def at(point: Term) -> Term:
        point = ctx.graph.named(point, "prime")
        value = function([point, *args[1:]])
        for _ in range(primes):
            value = slope(ctx, value, point)
        return value

    return each_entry(ctx, at, args[0]) if on_numbers else at(args[0])


def _undefined_function(ctx: Context, symbol: Symbol, arguments: Node) -> Function:
    letter, name = plain(symbol.stem), function_name(symbol.label(ctx.layers), arguments)
    if letter[8:-1] in USUAL_FUNCTIONS and letter.startswith(r"\mathrm"):
        function = lambda args: standard_function(ctx, letter[8:-1], args)
        return lambda args: indexed(ctx, function(args), symbol.items)
    if letter in (r"\mathcal{N}", "N") and len(call_arguments(arguments)) == 3:
        return lambda args: normal_density(ctx, *args)
    if letter == r"\sigma" and not symbol.items and arguments.kind != "list":
        ctx.doubt(r"\sigma is not defined, and is taken to be the logistic function")
        return lambda args: standard_function(ctx, "sigmoid", args)
    ctx.doubt(f"the function {name} is not defined, and is taken to be arbitrary")
    index_terms = [index_value(ctx, item) for item in ctx.refer(symbol).indices]
    name = function_name(ctx.refer(symbol).name, arguments)
    if not index_terms and symbol.items and all(plain(item.text) in USUAL_PARAMETERS for item in symbol.items):
        index_terms, name = [ctx.term(item) for item in symbol.items], function_name(symbol.stem, arguments)

    def arbitrary(args: list[Term]) -> Term:
        if len(args) == 1 and not index_terms:
            options = [False, True] if letter in ("f", "J", "L", "p", "P") and args[0].shape else [True, False]
            if not args[0].shape or ctx.choose(("entrywise", name), options, Weight.FIRST):
                return arbitrary_curve(ctx, name, args[0])
        return arbitrary_number(ctx, name, [*args, *index_terms] or [ctx.graph.constant(0)], letter in _KERNELS)

    return arbitrary
