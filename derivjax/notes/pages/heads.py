"""The left side of a definition or a declaration: which name it introduces, with which indices and arguments."""

from collections.abc import Mapping
from dataclasses import replace

from derivjax.notes.pages.chance import LETTERS, NORMALS, Call, calls_in, value_of
from derivjax.notes.pages.declarations import Declared
from derivjax.notes.pages.names import LAYERS, Symbol, integer, join_increments, letter_of, symbol_of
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
    walk,
)
from derivjax.notes.text.vocabulary import CONSTANT, DIFFERENTIALS, MOMENTS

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
            letters = _letters(ref)
            if letters is not None:
                found.append(replace(entry, name=ref.name, letters=letters, tagged=ref.tagged))
    return found


def definitions_of(head: Node, body: Node, scope: Scope, line: int) -> list[Definition]:
    """What `head := body` would define: nothing if `head` is no name, and several if it is one for each layer."""
    factors = list(parts(head, "product"))
    if not scope.entries(r"\Delta"):
        factors = join_increments(factors)
    if factors[0].kind == "function" and factors[0].text in ("log", "ln") and len(factors) > 1:  # \log p(x) = ...
        factors = list(parts(unwrapped(product(*factors[1:])), "product"))
        body = _applied("exp", body)
    symbol = symbol_of(_unbracketed(factors[0]))
    if symbol is None or len(factors) > 2:
        return []
    draft = Definition("", line, body=body, head=head)
    if len(factors) == 2:
        return _functions(draft, symbol, factors[0], factors[1], scope)
    if symbol.rest and not _is_spread(symbol):
        return []
    if symbol.rest and body.kind != "unreadable":
        draft.body = Node("root", "", (number(2), body))
    return _for_each_layer(draft, symbol, scope)


def _unbracketed(factor: Node) -> Node:
    """`x^{(2)}_j` for `(x^{(2)})_j`."""
    inner, scripts = split_scripts(factor)
    if inner.text != "( )" or not scripts:
        return factor
    base, own = split_scripts(inner.args[0])
    return scripted(base, own + scripts)


def _functions(draft: Definition, symbol: Symbol, head: Node, after: Node, scope: Scope) -> list[Definition]:
    brackets, scripts = split_scripts(after)
    if symbol.rest or brackets.text != "( )" or any(found.kind != "sub" for found in scripts):
        return []
    call, chance = Call(head, brackets.args[0]), scope.history.survey.chance
    arguments = call_arguments(call.arguments)
    if len(set(arguments)) < len(arguments) or not all(map(_is_parameter, arguments)):
        return []
    if _is_operator(call, draft.body, scope):
        return []
    if call.letter in NORMALS and CONSTANT in names_in(draft.body):  # that is a claim about the normal density
        return []
    draft.arguments = arguments
    if chance.is_distribution(call.head):
        draft.signature = chance.signature(call)
    if call.letter in LETTERS and len(call.events) == 1:
        draft.body = with_variable(draft.body, value_of(call.events[0]))
    if _are_parameters(symbol.items, draft.body, scope):
        draft.parameters = symbol.items
        symbol = symbol._replace(subscripts=())
    symbol = symbol._replace(subscripts=symbol.subscripts + tuple(found.args[0] for found in scripts))
    definitions = _for_each_layer(draft, symbol, scope)
    return [replace(found, name=function_name(found.name, call.arguments)) for found in definitions]


def _is_operator(call: Call, body: Node, scope: Scope) -> bool:
    """Whether it is a differential, a moment, an entropy or a divergence. A formula for one of those is a claim."""
    survey = scope.history.survey
    if call.head.text in DIFFERENTIALS:
        return len(survey.differentials) > 1 and call.arguments.kind != "list"
    if call.head.text == "E":
        return False
    if survey.chance.is_divergence(call) or survey.chance.is_entropy(call):
        return not _are_vectors(call_arguments(call.arguments), body)
    return call.head.text in MOMENTS


def _are_vectors(arguments: tuple[Node, ...], body: Node) -> bool:
    """Whether the body takes their entries, as in p_i, and calls none of them."""
    indexed = {symbol.stem for symbol in filter(None, map(symbol_of, walk(body))) if symbol.items}
    called = {call.letter for call in calls_in(body)}
    return all(argument.text in indexed - called for argument in arguments)


def with_variable(law: Node, variable: Node) -> Node:
    r"""`\mathcal{N}(x \mid m, v)` for `\mathcal{N}(m, v)`. Any other formula stays as it is."""
    factors = parts(law, "product")
    if len(factors) != 2 or plain(factors[0].text) not in NORMALS or factors[1].text != "( )":
        return law
    moments = factors[1].args[0]
    if moments.kind != "list" or moments.text != ",":
        return law
    return product(factors[0], parenthesised(Node("list", r"\mid ,", (variable, *moments.args))))


def _for_each_layer(draft: Definition, symbol: Symbol, scope: Scope) -> list[Definition]:
    sets_an_entry = integer(draft.body) is not None and plain(symbol.stem) in scope.history.survey.indexed  # x_0 = 1
    is_new = not sets_an_entry and not scope.entries(symbol.stem)
    found = []
    for layer in layers_meant(symbol):
        entry = replace(draft, layer=layer)
        ref = _introduced(symbol, scope, entry.layers, is_new=is_new)
        letters = _letters(ref)
        if letters is None:
            return []
        found.append(replace(entry, name=ref.name, letters=letters, tagged=ref.tagged))
    return found


def _applied(function: str, argument: Node) -> Node:
    return argument if argument.kind == "unreadable" else product(Node("function", function), parenthesised(argument))


def _is_spread(symbol: Symbol) -> bool:
    return symbol.rest == _SQUARED and plain(symbol.stem) in _SPREADS


def _is_parameter(node: Node) -> bool:
    """A symbol, or a call as in Cost(h(x), y)."""
    symbol = symbol_of(node)
    if symbol:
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
        labels = tuple(tag for tag in symbol.tags if tag not in tags)
        return Reference(symbol._replace(tags=labels).label(layers), tags, ref.tagged)
    is_labelled = symbol.items and not ref.tagged and not any(item.text in letters | {"k"} for item in symbol.items)
    is_family = letter_of(symbol.stem) in scope.history.survey.indexed and not symbol.stem[-1].isupper()
    if is_new and is_labelled and not is_family:
        return Reference(symbol.label(layers), (), False)
    return ref


def _letters(ref: Reference) -> tuple[str, ...] | None:
    """The indices of a head, if they are distinct plain letters."""
    letters = tuple(index.text for index in ref.indices if index.kind == "name")
    return letters if len(set(letters)) == len(ref.indices) else None
