"""Calls: of the page's own functions, of standard ones, and of probabilities."""

from derivjax.notes.errors import Unreadable
from derivjax.notes.meaning.choices import Weight
from derivjax.notes.meaning.context import Context, misfit_of
from derivjax.notes.meaning.definitions import find_function, instance, pick, unless_unreadable, usable
from derivjax.notes.meaning.expectations import divergence, entropy
from derivjax.notes.meaning.graph import Term
from derivjax.notes.meaning.phrasing import phrased
from derivjax.notes.meaning.probability import probability
from derivjax.notes.meaning.slopes import slope
from derivjax.notes.meaning.standard import ON_ARRAYS, each_entry, standard_function
from derivjax.notes.meaning.symbols import index_value, indexed
from derivjax.notes.meaning.undefined import Function, undefined_function
from derivjax.notes.meaning.variables import variable
from derivjax.notes.pages.chance import Call
from derivjax.notes.pages.names import TRANSPOSES, Symbol, integer, is_bold, is_capital, symbol_of
from derivjax.notes.pages.scope import Declaration, Definition, Reference, call_arguments
from derivjax.notes.text.syntax import DOTS, Node, base_of, names_in, parts, plain, script, split_scripts, walk
from derivjax.notes.text.vocabulary import usual_function

Valued = tuple[Term, tuple[Node, ...]]  # a value, and the powers and transposes that remain to be applied
_ARRAY_NOTATION = (r"\lVert \rVert", r"\langle \rangle", r"\sum", r"\prod", r"\nabla")


def application(ctx: Context, head: Node, argument: Node) -> Valued:
    r"""A standard function, with the scripts of `\log_2`, `\tanh^2` or `\tanh'`."""
    graph, (base, scripts) = ctx.graph, split_scripts(head)
    if DOTS in parts(argument, "list"):  # \max(x_1, \dots, x_n)
        argument = Node("brackets", "( )", (argument,))
    args = [ctx.term(item) for item in parts(argument, "list")]
    function = lambda values: standard_function(ctx, base.text, values)
    value = _primed(ctx, function, args, sum(found.text == "'" for found in scripts))
    below = script(head, "sub")
    if below:
        if base.text != "log":
            raise Unreadable(f"the subscript of {head} is not understood")
        value = graph.divide(value, graph.entrywise("log", ctx.term(phrased(ctx, below))))
    return value, _powers(head, tuple(found for found in scripts if found.kind == "sup"))


def _powers(head: Node, scripts: tuple[Node, ...]) -> tuple[Node, ...]:
    if any(found.args and integer(found.args[0]) == -1 for found in scripts):
        raise Unreadable(f"the inverse function {head} is not known")
    return scripts


def call(ctx: Context, head: Node, arguments: Node) -> Valued:
    symbol, written = symbol_of(head), Call(head, arguments)
    assert symbol
    is_own = ctx.scope.function(symbol.stem) and all(map(symbol_of, call_arguments(arguments)))
    if ctx.survey.chance.is_divergence(written) and not is_own:
        return divergence(ctx, arguments), ()
    if ctx.survey.chance.is_entropy(written) and not is_own:
        return entropy(ctx, arguments), ()
    if ctx.survey.chance.is_distribution(head) and ctx.argument(symbol.stem):
        raise Unreadable(f"the distribution {head} is passed as an argument")
    value = _of_definition(ctx, symbol, written)
    if value is None and not symbol.primes and _names_its_inputs(ctx, symbol, call_arguments(arguments)):
        return ctx.term(head), ()
    if value is None and ctx.survey.chance.is_distribution(head) and _probabilities(ctx) != "functions":
        value = probability(ctx, written)
    if value is None:
        function = undefined_function(ctx, symbol, arguments)
        value = _primed(ctx, function, [ctx.term(argument) for argument in call_arguments(arguments)], symbol.primes)
    return value, _powers(head, symbol.rest)


def _probabilities(ctx: Context) -> str:
    """How the claim's distributions are read. What is true of any table, or of any function, is true of the page's."""
    return ctx.choose("probabilities", ["as defined", "tables", "functions"], Weight.ANY)


def _of_definition(ctx: Context, symbol: Symbol, written: Call) -> Term | None:
    """None if the page has no definition of this function that can be used."""
    passed, definitions = call_arguments(written.arguments), []
    if symbol.primes:  # f' may have a formula of its own
        primed = usable(ctx, ctx.scope.definitions(symbol.label(ctx.layers) + "'" * symbol.primes))
        definitions = [found for found in primed if len(found.arguments or ()) >= len(passed)]
    if definitions:
        symbol = symbol._replace(primes=0)
    elif not (symbol.primes and ctx.survey.chance.is_distribution(written.head)):  # q' is another distribution
        definitions = find_function(ctx, *written)
    if not definitions:
        return None
    definition = pick(ctx, definitions)
    if definition.signature and _probabilities(ctx) != "as defined":
        ctx.reading.opaque[definition] = misfit_of(definition)
        return None
    return unless_unreadable(ctx, definition, lambda: defined_call(ctx, definition, symbol, passed))


def _names_its_inputs(ctx: Context, symbol: Symbol, written: tuple[Node, ...]) -> bool:
    """As J(w) does, after J = ... was defined without arguments."""
    is_defined = any(found.arguments is None for found in ctx.scope.definitions(ctx.refer(symbol).name))
    inputs = ctx.reading.reach({plain(symbol.stem)})
    return is_defined and all(symbol_of(item) and plain(base_of(item).text) in inputs for item in written)


def defined_call(ctx: Context, definition: Definition, symbol: Symbol, written: tuple[Node, ...]) -> Term:
    """A call of the page's own function."""
    given = _given(ctx, definition, symbol, written)
    on_numbers = _acts_on_numbers(ctx, definition)
    first = (definition.arguments or ())[:1] if symbol.primes or on_numbers else ()

    def function(values: list[Term]) -> Term:
        passed = dict(zip(first, values))
        for parameter, argument in given.items():
            if parameter not in passed and not _is_itself(ctx, parameter, argument):
                passed[parameter] = _argument(ctx, parameter, argument)
        return _instance(ctx, definition, passed, given)

    values = [ctx.term(given[parameter]) for parameter in first]
    if symbol.primes:
        value = _primed(ctx, function, values, symbol.primes, on_numbers)
    elif first:
        value = _on_each_entry(ctx, definition, function, values[0])
    else:
        value = function(values)
    return indexed(ctx, value, ctx.refer(symbol).indices) if definition.letters and not definition.parameters else value


def _given(ctx: Context, definition: Definition, symbol: Symbol, written: tuple[Node, ...]) -> dict[Node, Node]:
    """What stands for each parameter. Arguments that are left out keep the names that the definition gives them."""
    expected = definition.arguments or ()
    by_name = len(written) < len(expected) and set(written) <= set(expected)
    given = dict(zip(written if by_name else expected, written))
    if definition.parameters and symbol.items:
        if len(symbol.items) != len(definition.parameters):
            raise Unreadable(f"the subscript of {definition.head} has {len(definition.parameters)} parameter(s)")
        given |= dict(zip(definition.parameters, symbol.items))
    return given | {parameter: phrased(ctx, parameter) for parameter in expected if parameter not in given}


def _on_each_entry(ctx: Context, definition: Definition, function: Function, argument: Term) -> Term:
    if argument.shape and not ctx.choose(("each", definition), [True, False], Weight.FIRST):
        return function([argument])
    key = "each", definition, argument, frozenset(ctx.bound.items())
    if key not in ctx.reading.instances:
        ctx.reading.instances[key] = each_entry(ctx, lambda entry: function([entry]), argument)
    return ctx.reading.instances[key]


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
        symbol = symbol_of(parameter)
        if symbol is None:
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
    if len(definition.arguments or ()) != 1 or definition.letters or definition.parameters or depth > 8:
        return False
    (parameter,) = definition.inputs
    if parameter.kind != "name" or is_capital(parameter.text) or is_bold(parameter.text):
        return False
    if any(map(_needs_an_array, walk(definition.body))):
        return False
    return all(_is_about_numbers(ctx, letter, depth) for letter in names_in(definition.body) - {parameter.text})


def _needs_an_array(part: Node) -> bool:
    is_array_function = part.text in ON_ARRAYS or usual_function(part.text) in ON_ARRAYS
    return is_array_function or part.kind == "sub" or part in TRANSPOSES or part.text in _ARRAY_NOTATION


def _is_about_numbers(ctx: Context, letter: str, depth: int) -> bool:
    entry = next(iter(ctx.scope.entries(letter)), None)
    if isinstance(entry, Definition):
        return _acts_on_numbers(ctx, entry, depth + 1)
    if isinstance(entry, Declaration):
        return not entry.sizes
    return not is_capital(letter) and (letter == "e" or (letter, 0) not in ctx.survey.arrays)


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
