"""Functions that a page calls and does not define: those with a usual meaning, and arbitrary ones."""

from collections.abc import Callable

from derivjax.notes.meaning.choices import Weight
from derivjax.notes.meaning.context import Context
from derivjax.notes.meaning.graph import Term
from derivjax.notes.meaning.standard import arbitrary_curve, arbitrary_number, normal_density, standard_function
from derivjax.notes.meaning.symbols import index_value, indexed
from derivjax.notes.pages.chance import NORMALS, variable_letter
from derivjax.notes.pages.heads import USUAL_PARAMETERS
from derivjax.notes.pages.names import Symbol, symbol_of
from derivjax.notes.pages.scope import call_arguments, function_name
from derivjax.notes.text.syntax import Node, plain
from derivjax.notes.text.vocabulary import DIVERGENCE, usual_function

Function = Callable[[list[Term]], Term]
_KERNELS = ("K", "k", r"\kappa")
_OF_WHOLE_ARRAYS = ("f", "J", "L", "p", "P")  # the others more likely act entry by entry


def undefined_function(ctx: Context, symbol: Symbol, arguments: Node) -> Function:
    letter, written = plain(symbol.stem), call_arguments(arguments)
    usual = usual_function(letter)
    if usual:
        return lambda args: indexed(ctx, standard_function(ctx, usual, args), symbol.items)
    if letter in NORMALS and len(written) == 3:
        return lambda args: normal_density(ctx, args[0], args[1], _variance(ctx, written[2], args[2]))
    special = None if symbol.scripts else _special_function(ctx, letter, len(written))
    if special:
        return lambda args: standard_function(ctx, special, args)
    return _arbitrary_function(ctx, symbol, arguments)


def _variance(ctx: Context, written: Node, value: Term) -> Term:
    r"""Some write the standard deviation: `\mathcal{N}(x \mid \mu, \sigma)`."""
    symbol = symbol_of(written)
    is_sigma = symbol and symbol.stem == r"\sigma" and not symbol.rest and not value.shape
    if is_sigma and ctx.choose("standard deviation", [True, False], Weight.EITHER, r"whether \sigma is a variance"):
        return ctx.graph.power(value, ctx.graph.constant(2))
    return value


def _special_function(ctx: Context, letter: str, count: int) -> str | None:
    r"""\psi and B are common names for any function, and are the special ones only on a page that has \Gamma."""
    has_gamma = r"\Gamma" in ctx.scope.history.survey.stems
    if letter == r"\sigma" and count == 1:
        ctx.doubt(r"\sigma is not defined, and is taken to be the logistic function")
        return "sigmoid"
    if letter == DIVERGENCE and count == 2:
        return "divergence"
    if letter == r"\Gamma" and count == 1:
        return "gamma"
    if letter in (r"\psi", r"\Psi") and count == 1 and _is_special(ctx, letter, has_gamma):
        return "digamma"
    if letter in ("B", r"\mathrm{Beta}") and count == 2 and _is_special(ctx, letter, has_gamma):
        return "beta"
    return None


def _is_special(ctx: Context, letter: str, is_likely: bool) -> bool:
    """Without that sign, it is the special function only in a claim that is true of it."""
    return is_likely or ctx.choose(("special", letter), [False, True], Weight.ANY)


def _arbitrary_function(ctx: Context, symbol: Symbol, arguments: Node) -> Function:
    letter, ref = plain(symbol.stem), ctx.refer(symbol)
    ctx.reading.unspecified.append(
        f"the function {symbol.label(ctx.layers)} is not defined, and is taken to be arbitrary"
    )
    name, extras = function_name(ref.name, arguments), [index_value(ctx, item) for item in ref.indices]
    if symbol.items and not extras and all(variable_letter(item) in USUAL_PARAMETERS for item in symbol.items):
        name, extras = function_name(symbol.stem, arguments), [ctx.term(item) for item in symbol.items]
    if ctx.survey.chance.is_distribution(Node("name", symbol.stem)):
        name += " ".join(map(variable_letter, call_arguments(arguments)))  # p(x) and p(z) are two functions

    def arbitrary(args: list[Term]) -> Term:
        if len(args) == 1 and not extras:
            options = [False, True] if letter in _OF_WHOLE_ARRAYS else [True, False]
            if not args[0].shape or ctx.choose(("entrywise", name), options, Weight.FIRST):
                return arbitrary_curve(ctx, name, args[0])
        return arbitrary_number(ctx, name, [*args, *extras] or [ctx.graph.constant(0)], letter in _KERNELS)

    return arbitrary
