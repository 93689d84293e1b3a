"""The left side of a definition or a declaration: which name it introduces, with which indices and arguments."""

from collections.abc import Mapping

from derivjax.notes.pages.declarations import Declared
from derivjax.notes.pages.names import LAYERS, Symbol, integer, join_increments, letter_of, shifted, symbol_of
from derivjax.notes.pages.scope import (
    Declaration,
    Definition,
    Reference,
    Scope,
    call_arguments,
    function_name,
    layers_meant,
)
from derivjax.notes.text.syntax import (
    Node,
    names_in,
    number,
    parenthesised,
    parts,
    plain,
    product,
    scripted,
    split_scripts,
    unwrapped,
)

_SQUARED = (Node("sup", "", (number(2),)),)
_SPREADS = (r"\sigma", r"\hat{\sigma}", "s")  # whose square is what a page defines
USUAL_PARAMETERS = {r"\theta", r"\Theta", r"\phi", r"\beta", "w", "W", "b"}


def declarations_of(declared: Declared, scope: Scope, line: int) -> list[Declaration]:
    found = []
    for symbol in filter(None, map(symbol_of, declared.heads)):
        if symbol.rest and not _is_spread(symbol):
            continue
        for layer in layers_meant(symbol):
            entry = Declaration("", line, layer=layer, sizes=declared.sizes, domain=declared.domain)
            ref = _introduced(symbol, scope, entry.layers, is_new=declared.sizes is not None)
            if (letters := _letters(ref)) is not None:
                entry.name, entry.letters, entry.tagged = ref.name, letters, ref.tagged
                found.append(entry)
    return found


def definitions_of(head: Node, body: Node, scope: Scope, line: int) -> list[Definition]:
    """What `head := body` would define: nothing if `head` is no name, and several if it is one for each layer."""
    factors, written = list(parts(head, "product")), head
    factors = factors if scope.entries(r"\Delta") else join_increments(factors)
    if factors[0].kind == "function" and factors[0].text in ("log", "ln") and len(factors) > 1:  # \log p(x) = ...
        factors, body = list(parts(unwrapped(product(*factors[1:])), "product")), _applied("exp", body)
    inner, scripts = split_scripts(factors[0])
    if inner.text == "( )" and scripts:  # (x^{(2)})_j
        inner, own = split_scripts(inner.args[0])
        factors[0] = scripted(inner, own + scripts)
    symbol = symbol_of(factors[0])
    if symbol is None or len(factors) > 2 or (symbol.rest and not (_is_spread(symbol) and len(factors) == 1)):
        return []
    body = Node("root", "", (number(2), body)) if symbol.rest and body.kind != "unreadable" else body
    arguments, parameters = None, ()
    if len(factors) == 2:
        brackets, scripts = split_scripts(factors[1])
        if brackets.text != "( )" or any(found.kind != "sub" for found in scripts):
            return []
        arguments = call_arguments(brackets.args[0])
        if len(set(arguments)) < len(arguments) or not all(map(_is_parameter, arguments)):
            return []
        if _are_parameters(symbol.items, body, scope):
            symbol, parameters = symbol._replace(subscripts=()), symbol.items
        symbol = symbol._replace(subscripts=symbol.subscripts + tuple(found.args[0] for found in scripts))
    found = []
    for layer in layers_meant(symbol):
        entry = Definition("", line, layer=layer, body=body, head=written, parameters=parameters, arguments=arguments)
        is_new = not (integer(body) is not None and plain(symbol.stem) in scope.history.survey.indexed)  # x_0 = 1
        ref = _introduced(symbol, scope, entry.layers, is_new=is_new and not scope.entries(symbol.stem))
        if (letters := _letters(ref)) is None:
            return []
        entry.name = ref.name if arguments is None else function_name(ref.name, split_scripts(factors[1])[0].args[0])
        entry.letters, entry.tagged = letters, ref.tagged
        found.append(entry)
    return found


def _applied(function: str, argument: Node) -> Node:
    return argument if argument.kind == "unreadable" else product(Node("function", function), parenthesised(argument))


def _is_spread(symbol: Symbol) -> bool:
    return symbol.rest == _SQUARED and plain(symbol.stem) in _SPREADS


def _is_parameter(node: Node) -> bool:
    """A symbol, or a call as in Cost(h(x), y)."""
    if symbol := symbol_of(node):
        return not symbol.rest or _is_spread(symbol)
    factors = parts(node, "product")
    return len(factors) == 2 and symbol_of(factors[0]) is not None and factors[1].text == "( )"


def _are_parameters(items: tuple[Node, ...], body: Node, scope: Scope) -> bool:
    candidates = (names_in(body) | USUAL_PARAMETERS) - scope.history.survey.index_letters
    return bool(items) and all(item.kind == "name" and plain(item.text) in candidates for item in items)


def _introduced(symbol: Symbol, scope: Scope, layers: Mapping[str, int] = LAYERS, *, is_new: bool) -> Reference:
    """The name of a head. In a new one, only the page's index letters are indices: `W_1` and `W_q` are names."""
    symbol = symbol._replace(stem=symbol.stem + "'" * symbol.primes)
    ref = scope.refer(symbol, layers)
    letters = scope.history.survey.index_letters
    if is_new and symbol.items and any(integer(item) is not None for item in symbol.items):
        tags = ref.indices[: ref.tagged]
        return Reference(
            symbol._replace(tags=tuple(t for t in symbol.tags if t not in tags)).label(layers), tags, ref.tagged
        )
    is_labelled = symbol.items and not ref.tagged and not any(item.text in letters | {"k"} for item in symbol.items)
    is_family = letter_of(symbol.stem) in scope.history.survey.indexed and not symbol.stem[-1].isupper()
    if is_new and is_labelled and not is_family:
        return Reference(symbol.label(layers), (), False)
    return ref


def _letters(ref: Reference) -> tuple[str, ...] | None:
    """The indices of a head, if they are distinct plain letters."""
    letters = tuple(found[0] for index in ref.indices if (found := shifted(index)) and not found[1])
    return letters if len(set(letters)) == len(ref.indices) else None
