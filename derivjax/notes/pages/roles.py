"""What `name = formula` does, given how the page has used that name so far."""

import enum
from collections.abc import Collection, Iterator
from dataclasses import replace

from derivjax.notes.pages.conditions import structure_in
from derivjax.notes.pages.heads import definitions_of
from derivjax.notes.pages.names import LAYERS, letter_of, shifted, symbol_of
from derivjax.notes.pages.scope import Definition, History, Scope
from derivjax.notes.pages.survey import derivative_parts
from derivjax.notes.text.macros import Token
from derivjax.notes.text.statements import Statement
from derivjax.notes.text.syntax import DOTS, Node, listed, names_in, number, parenthesised, parts, plain, walk
from derivjax.notes.text.vocabulary import CONSTANT

_NOISE = (r"\epsilon", r"\varepsilon", r"\xi", r"\mathrm{noise}")
_FIXED = {"e", r"\pi", "d", r"\mathrm{d}", "I", "T", r"\top"}  # letters that are no variables


class Role(enum.Enum):
    CLAIM = enum.auto()
    DEFINITION = enum.auto()
    REWRITE = enum.auto()  # a claim about a defined name, or else its new definition
    UPDATE = enum.auto()
    STEP = enum.auto()  # w_{t+1} = w_t - ..., which is an update beyond doubt
    MODEL = enum.auto()  # y = Xw, where the page measures how far y is from that
    SOLUTION = enum.auto()  # the value of an unknown that the page has solved for
    VALUE = enum.auto()  # picks a point, as h(x) = 1/2 does: later formulas are still meant in general


class Roles:
    def __init__(self, history: History) -> None:
        self.history, self.survey = history, history.survey
        self.used: set[str] = set()  # the names that formulas have used so far
        self.varied: set[str] = set()  # those that something was differentiated by
        self.met: set[str] = set()  # also those of formulas in a single variable

    def note_use(self, formula: Node) -> None:
        """A formula in a single variable, such as the sigmoid's slope, does not lay claim to that letter."""
        scope, names = self.history.now(), set(self._names(formula))
        self.met |= names
        if sum(name not in _FIXED and not scope.function(name) for name in names) > 1:
            self.used |= names
            self.varied |= {name for _, variable in derivative_parts(formula) for name in self._names(variable)}

    def is_unheard_of(self, side: Node, statement: Statement) -> bool:
        """Whether the last side of a chain is a symbol that no formula has used before."""
        symbol = symbol_of(side)
        known = {*names_in(listed(*statement.sides[:-1])), *_FIXED - {"e"}, *self.survey.sizes, "0", "1"}
        if symbol is None or symbol.rest or letter_of(symbol.stem) in known or symbol.stem == CONSTANT:
            return False
        return self.met.isdisjoint(self._names(side)) and not self.history.now().entries(symbol.stem)

    def is_used(self, definitions: list[Definition]) -> bool:
        return any(plain(definition.name) in self.used for definition in definitions)

    def of(self, head: Node, body: Node, relation: Token, is_implied: bool) -> tuple[Role, list[Definition]]:
        """The role of `head = body`, and the definitions that it would make."""
        scope, is_plain = self.history.now(), relation.text == "="
        definitions = definitions_of(head, body, scope, relation.line)
        if not definitions:
            is_step = _is_step(head, body) and not any(scope.defined_with(letter_of(str(head))))
            return Role.STEP if is_step else Role.CLAIM, []
        if is_plain and structure_in(Node("relation", "=", (head, body))):
            return Role.CLAIM, []
        new = definitions[len(definitions) // 2]
        old = next((found for found in scope.definitions(new.name) if _is_same_thing(found, new)), None)
        role = self._if_recursive(new, old, body, is_plain)
        if role:
            return role, definitions if role is Role.DEFINITION else []
        if not is_plain:
            return Role.DEFINITION, [replace(definition, is_explicit=True) for definition in definitions]
        return self._of_equals_sign(definitions, old, body, is_implied)

    def _if_recursive(self, new: Definition, old: Definition | None, body: Node, is_plain: bool) -> Role | None:
        """The role of a formula that has its own name on the right, unless it only rewrites that name."""
        is_function = new.arguments is not None or self.history.now().function(new.name)
        if is_function or plain(new.name) not in self._names(body):
            return None
        if not old and DOTS in walk(body):  # x = (x_1, ..., x_n)
            return Role.DEFINITION
        if not old and self._starts_from_first(new, body):
            return Role.DEFINITION
        if old and is_plain and new.head not in parts(body, "sum"):
            return None
        return Role.STEP if _is_step(new.head, body) else Role.UPDATE

    def _starts_from_first(self, new: Definition, body: Node) -> bool:
        """As x_t = a_t x_0 + noise does."""
        own = [found for found in map(symbol_of, walk(body)) if found and found.stem == new.name and found.scripts]
        return bool(new.letters and own) and all(found.scripts == (number(0),) for found in own)

    def _of_equals_sign(
        self, definitions: list[Definition], old: Definition | None, body: Node, is_implied: bool
    ) -> tuple[Role, list[Definition]]:
        scope, new = self.history.now(), definitions[len(definitions) // 2]
        if "'" in new.name and not old and self._is_operation(new, scope):
            return Role.CLAIM, []
        if self._picks_a_point(new, old, scope):
            is_call = new.arguments is not None or (old is not None and old.arguments is not None)
            return Role.VALUE, [] if is_call and is_constant(body, self.survey.sizes) else definitions
        residual = self._residual(new.head, body, scope, new.line) if new.arguments is None else []
        if residual:
            return Role.DEFINITION, residual
        role = _of_defined_name(new, old, is_implied) if old else self._of_undefined_name(new, body, is_implied)
        return role, [] if role in (Role.CLAIM, Role.MODEL) else definitions

    def _of_undefined_name(self, new: Definition, body: Node, is_implied: bool) -> Role:
        if new.arguments is not None:
            return Role.DEFINITION
        if self._is_model(new):
            return Role.MODEL
        if new.layer is None and self._inverts_a_definition(new, body):
            return Role.SOLUTION
        if new.head.text in {r"\pi", "I"} | (self.survey.index_letters & {"i", "j", "k"}):
            return Role.CLAIM
        is_declared = any(found.sizes is not None for found in self.history.now().declarations(new.name))
        is_unknown = plain(new.name) in self.varied or (self.is_used([new]) and (is_declared or is_implied))
        means = {rf"\bar{{{name}}}" for name in self.used}
        new_symbols = (
            set(self._names(body)) - self.used - means - _FIXED - self.survey.sizes - self.survey.index_letters
        )
        return Role.SOLUTION if is_unknown and (is_implied or not new_symbols) else Role.DEFINITION

    def _inverts_a_definition(self, new: Definition, body: Node) -> bool:
        r"""As `x = \log y` does, after `y = e^x` in the same section."""
        scope = self.history.now()
        used = (found for letter in names_in(body) for found in scope.defined_with(letter))
        here = (found for found in used if found.section == self.history.section and found.arguments is None)
        return any(plain(new.name) in self._names(found.body) for found in here)

    def _is_operation(self, primed: Definition, scope: Scope) -> bool:
        """Whether a prime is a derivative or a transpose, rather than part of a name as in h' = tanh(Wh)."""
        name = primed.name.replace("'", "")
        may_transpose = bool(scope.entries(name)) and not self.survey.has_transposes
        return primed.arguments is not None or any(scope.definitions(name)) or may_transpose

    def _picks_a_point(self, new: Definition, old: Definition | None, scope: Scope) -> bool:
        """Whether a function, or a name in use, is set to a number; or a defined name to a mere variable."""
        sizes = self.survey.sizes
        if old and is_constant(new.body, sizes):
            return not is_constant(old.body, sizes)
        if is_constant(new.body):
            return bool(new.arguments) or plain(new.name) in self.met - sizes - self.survey.index_letters - _FIXED
        symbol = symbol_of(new.body)
        if not old or not symbol or symbol.rest or symbol.primes or any(scope.defined_with(letter_of(symbol.stem))):
            return False
        return plain(scope.refer(symbol).name) in self.met - _FIXED or (new.arguments is not None)

    def _names(self, node: Node) -> Iterator[str]:
        """The names that `node` uses, without their indices."""
        symbol = symbol_of(node)
        if symbol:
            yield plain(self.history.now().refer(symbol).name)
            node = Node("list", "", symbol.rest)
        for child in node.args if node.kind != "sub" else ():
            yield from self._names(child)

    def _is_model(self, new: Definition) -> bool:
        letters = names_in(new.body) - self.survey.index_letters - _FIXED
        return bool(letters) and any(letters <= others for others in self.survey.residuals.get(letter_of(new.name), ()))

    def _residual(self, head: Node, body: Node, scope: Scope, line: int) -> list[Definition]:
        r"""A model with noise, `y = Xw + \epsilon`, says what the noise is: the data do not move with w."""
        terms = parts(body, "sum")
        for term in terms[1:]:
            symbol = symbol_of(term)
            if symbol and not symbol.rest and not any(scope.definitions(symbol.stem)):
                is_small = any(found.domain.low == 0 for found in scope.declarations(symbol.stem))
                if plain(symbol.stem) in self.survey.random or (plain(symbol.stem) in _NOISE and not is_small):
                    others = (Node("minus", "", (parenthesised(other),)) for other in terms if other is not term)
                    return definitions_of(term, Node("sum", "", (head, *others)), scope, line)
        return []


def _of_defined_name(new: Definition, old: Definition, is_implied: bool) -> Role:
    if is_implied:
        return Role.SOLUTION
    is_special_layer = old.layer is not None and new.layer is None and not has_derivative(old.body)
    return Role.DEFINITION if is_special_layer else Role.REWRITE


def _is_step(head: Node, body: Node) -> bool:
    """Whether the right side holds the same symbol at the time before."""
    now = symbol_of(head)
    if now is None or now.rest:
        return False
    earlier = [symbol for symbol in map(symbol_of, walk(body)) if symbol and symbol.stem == now.stem]
    pairs = (pair for before in earlier for pair in zip(map(shifted, now.scripts), map(shifted, before.scripts)))
    return any(a and b and a[0] not in LAYERS and a == (b[0], b[1] + 1) for a, b in pairs)


def _is_same_thing(old: Definition, new: Definition) -> bool:
    """The matrix K_{ij} is not the function K(a, b), nor is J(w, b) the earlier J(w), nor z^{(i)} the earlier z."""
    if old.signature and new.signature and not old.signature.matches(new.signature):
        return False
    if old.arguments is None:
        return old.tagged >= new.tagged
    return len(new.arguments) <= len(old.arguments) if new.arguments is not None else not new.letters


def is_constant(node: Node, sizes: Collection[str] = ()) -> bool:
    is_plain = all(part.kind not in ("unreadable", "table", "list", "dots") for part in walk(node))
    return is_plain and names_in(node) <= {"e", r"\pi", "0", *sizes}


def has_derivative(node: Node) -> bool:
    return any(part.text in (r"\partial", r"\nabla") for part in walk(node)) or any(derivative_parts(node))
