"""Reading the rows of a display: which links of a chain define a name, and which are claims."""

from typing import NamedTuple

from derivjax.notes.errors import Trouble, Unreadable
from derivjax.notes.pages.chance import calls_in, variable_letter
from derivjax.notes.pages.conditions import COMPARISONS, INEQUALITIES, Condition, structure_in
from derivjax.notes.pages.formulas import as_formula
from derivjax.notes.pages.heads import definitions_of
from derivjax.notes.pages.ledger import Ledger
from derivjax.notes.pages.names import is_zero, letter_of, literal, shifted, symbol_of
from derivjax.notes.pages.page import Claim
from derivjax.notes.pages.roles import Role, has_derivative, is_constant
from derivjax.notes.pages.scope import Definition
from derivjax.notes.text.macros import Token
from derivjax.notes.text.statements import Statement
from derivjax.notes.text.syntax import DOTS, Node, listed, names_in, parts

_DEFINING = (":=", "=:", r"\equiv")
_EQUALITIES = ("=", "!=", *_DEFINING)
_EQUATIONS = {
    Role.UPDATE: r"it has its own name on the right, like an update step (write := or \leftarrow for one)",
    Role.MODEL: "it states a model",
    Role.SOLUTION: "it reads as an equation to be solved, or as its solution",
    Role.VALUE: "it reads as a condition that picks a point (write := for a new definition)",
}


class _Link(NamedTuple):
    statement: Statement
    place: int
    is_first: bool  # of its chain, which may have begun in an earlier display
    conditions: tuple[Condition, ...]
    is_inline: bool

    @property
    def left(self) -> Node:
        return self.statement.sides[self.place]

    @property
    def right(self) -> Node:
        return self.statement.sides[self.place + 1]

    @property
    def sign(self) -> Token:
        return self.statement.relations[self.place]

    @property
    def is_last(self) -> bool:
        return self.place + 1 == len(self.statement.relations)


class ChainReader:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger, self.history, self.roles = ledger, ledger.history, ledger.roles
        self.assumed: dict[object, Condition] = {}
        self.given: list[Condition] = []  # by directives, for the next claims only
        self.skips = False  # a directive leaves the next claims out
        self.is_announced = False  # by a word such as "Let"
        self._head = self._last = Node("unreadable", "it begins with = and follows no formula")
        self._displayed = self._head, self._last
        self._defines_head = False  # each later side of the chain is then another formula for that name

    def end_directives(self) -> None:
        """Of those that cover one display, or one inline claim."""
        self.given, self.skips = [], False

    def read_row(self, statements: list[Statement], is_inline: bool = False) -> None:
        """The statements of one row. Those that pick a case are conditions on the others."""
        rest = [found for found in statements if not self.ledger.declare(found) and found.sides != (DOTS,)]
        rest = [found for found in rest if not _is_conditional_law(found)]
        if len(rest) == 1 and self._only_names_a_case(rest[0]):
            self.ledger.hint(rest[0], 0, is_displayed=False)
            return
        cases = self._cases(rest)
        conditions = (*self.assumed.values(), *(Condition(as_formula(case), case.relations[0].line) for case in cases))
        chains = [found for found in rest if found not in cases and (found.relations or found is statements[0])]
        for place, statement in enumerate(chains):
            if place > 0 and structure_in(as_formula(statement)):  # a reason given beside a step
                self.ledger.hint(statement, 0, is_displayed=False)
            else:
                self._chain(statement, conditions, is_inline)

    def _only_names_a_case(self, statement: Statement) -> bool:
        """As `i = j` does, on a line of its own."""
        is_index = lambda side: side.kind == "name" and side.text in self.ledger.survey.index_letters
        return len(statement.relations) == 1 and all(map(is_index, statement.sides))

    def _cases(self, statements: list[Statement]) -> list[Statement]:
        related = [found for found in statements if found.relations]
        cases = list(filter(self.ledger.is_case, related))
        if len(cases) < len(related):
            return cases
        is_bound_with_cases = len(cases) > 1 and not self._is_bare(cases[0].sides)
        return [case for case in cases[1:] if self._is_bare(case.sides)] if is_bound_with_cases else []

    def _is_bare(self, sides: tuple[Node, ...]) -> bool:
        """Whether these are only numbers and free symbols, between which a bound can only be a condition."""
        scope = self.history.now()
        for item in (item for side in sides for item in parts(side, "list")):
            symbol = symbol_of(item)
            is_free = symbol and not symbol.rest and not any(scope.definitions(scope.refer(symbol).name))
            if not (is_free or literal(item) is not None or item == DOTS or (shifted(item) and not symbol)):
                return False
        return True

    def _chain(self, statement: Statement, conditions: tuple[Condition, ...], is_inline: bool) -> None:
        continues = statement.sides[0].kind in ("previous", "dots")
        if continues and not is_inline:  # it takes up the last display, and not a formula in the sentence between
            self._head, self._last = self._displayed
        if continues:
            statement = statement._replace(sides=(self._last, *statement.sides[1:]))
        else:
            self._head = statement.sides[0]
        statement = _without_omitted_steps(statement)
        self._last, self._defines_head = statement.sides[-1], False
        if continues or not is_inline or self._displayed[0].kind == "unreadable":
            self._displayed = self._head, self._last
        for place in range(len(statement.relations)):
            self._link(_Link(statement, place, place == 0 and not continues, conditions, is_inline))
        self.roles.note_use(as_formula(statement))

    def _link(self, link: _Link) -> None:
        sign = link.sign.text
        role, definitions = self._role(link)
        if link.place == 0:
            self._defines_head = role in (Role.DEFINITION, Role.REWRITE)
        if sign not in _EQUALITIES:
            self._defines_head = False
            self._other_relation(link)
        elif role is Role.STEP:  # a recurrence, on which later claims may rest
            self.ledger.hint(link.statement, link.place, is_displayed=not link.is_inline)
        elif role is Role.DEFINITION:
            self._definition(link, definitions)
        elif not self.skips and not (sign == ":=" and role is Role.UPDATE):
            self._equality(link, role, definitions)

    def _role(self, link: _Link) -> tuple[Role, list[Definition]]:
        sign = link.sign.text
        if link.is_first and (sign in (":=", r"\equiv") or (sign == "=" and not self.skips)):
            role, definitions = self.roles.of(link.left, link.right, link.sign, link.statement.implied)
            if role is not Role.CLAIM:
                return role, definitions
        names_result = sign == "=" and link.is_last and not link.is_first
        if sign in _DEFINING or (names_result and self.roles.is_unheard_of(link.right, link.statement)):
            scope = self.history.now()
            definitions = definitions_of(link.right, link.left, scope, link.sign.line)  # the new name is on the right
            if definitions and (sign == "=:" or self._is_fresh(definitions[0], link)):
                return Role.DEFINITION, definitions
        return Role.CLAIM, []

    def _is_fresh(self, definition: Definition, link: _Link) -> bool:
        is_in_chain = definition.name in names_in(listed(*link.statement.sides[: link.place + 1]))
        return not is_in_chain and not any(self.history.now().definitions(definition.name))

    def _definition(self, link: _Link, definitions: list[Definition]) -> None:
        for side in (link.left, link.right):
            if side.cause.trouble is Trouble.TYPO and link.is_last and not self.skips:
                self.ledger.leave_unread(Unreadable(side.text, side.cause), link.sign.at)
        if link.sign.text == "=" and link.is_first and self._may_be_a_rule(definitions[0]):
            self._claim(link).is_optional = True
        elif link.sign.text == "=" and link.is_first and self._may_be_a_solution(definitions[0], link.left):
            claim = self._claim(link)
            claim.is_optional, claim.equation = True, _EQUATIONS[Role.SOLUTION]
        self.ledger.define(definitions)
        self._defines_head &= all(found.head == link.statement.sides[0] for found in definitions)

    def _may_be_a_rule(self, definition: Definition) -> bool:
        """Whether it gives the normal density, or a probability in terms of others, as Bayes' rule does."""
        letter, called = letter_of(definition.name), {call.letter for call in calls_in(definition.body)}
        is_normal_density = letter == r"\mathcal{N}" and len(definition.arguments or ()) == 3
        return is_normal_density or (definition.signature is not None and letter in called)

    def _may_be_a_solution(self, definition: Definition, head: Node) -> bool:
        r"""As `w`, `\hat{w}`, `w^*` and `w_{MAP}` may be, where a formula has used w."""
        is_symbol = definition.head == head and definition.arguments is None
        return is_symbol and variable_letter(head) in self.roles.used

    def _other_relation(self, link: _Link) -> None:
        sign = link.sign.text
        is_claim = sign in (r"\propto", r"\approx") or (
            sign in INEQUALITIES and not self._is_bare((link.left, link.right))
        )
        if is_claim and not self.skips:
            self._claim(link).relation = sign
        if sign in COMPARISONS:
            self.ledger.hint(link.statement, link.place, is_displayed=not link.is_inline)

    def _claim(self, link: _Link) -> Claim:
        ledger = self.ledger
        claim = Claim(
            link.left,
            link.right,
            link.sign.at,
            self.history.now(),
            block=ledger.block + 1 if link.is_inline else ledger.block,  # as if it were the next display
            section=self.history.section,
            head=self._head,
            conditions=link.conditions,
            given=tuple(self.given),
            horizons=ledger.horizons,
            continues=not link.is_first,
            is_continued=not link.is_last,
            hints=len(ledger.page.hints) if link.is_inline else None,
            is_implied=link.statement.implied,
            is_remark=link.is_inline,
            is_announced=self.is_announced,
        )
        ledger.page.claims.append(claim)
        return claim

    def _equality(self, link: _Link, role: Role, definitions: list[Definition]) -> None:
        claim = self._claim(link)
        claim.equation = _why_equation(Role.UPDATE if self._accumulates(link) else role, link)
        claim.is_point = role is Role.VALUE or (role is Role.REWRITE and symbol_of(link.right) is not None)
        claim.fallbacks = self._fallbacks(link)
        if role is Role.REWRITE:
            claim.redefinitions = tuple(definitions)
        self.ledger.define(claim.fallbacks, tentatively=True)
        self.ledger.define(definitions, tentatively=True)
        for definition in (*definitions, *claim.fallbacks):
            definition.is_claimed = True
        stands_alone = bool(claim.equation) or len(link.statement.relations) == 1
        if (claim.is_point or role in (Role.CLAIM, Role.SOLUTION)) and stands_alone and not has_derivative(link.left):
            is_displayed = not link.is_inline
            self.ledger.hint(
                link.statement, link.place, is_displayed=is_displayed, definitions=definitions, is_point=claim.is_point
            )

    def _accumulates(self, link: _Link) -> bool:
        """As dL/dh = ... + dL/dh does, where code has +=."""
        terms = parts(link.right, "sum")
        return len(terms) > 1 and self._head in terms and self._head not in parts(link.left, "sum")[1:]

    def _fallbacks(self, link: _Link) -> tuple[Definition, ...]:
        if not self._defines_head or link.place == 0 or is_constant(link.right):
            return ()
        found = definitions_of(link.statement.sides[0], link.right, self.history.now(), link.sign.line)
        is_circular = any(letter_of(new.name) in names_in(link.right) for new in found)
        return () if is_circular else tuple(found)


def _is_conditional_law(statement: Statement) -> bool:
    r"""In `X \mid Z = 0 \sim N(0, 1)` the equals sign claims nothing."""
    signs = [sign.text for sign in statement.relations]
    return signs == ["=", r"\sim"] and statement.sides[0].kind in ("unreadable", "list")


def _without_omitted_steps(statement: Statement) -> Statement:
    r"""`a = \dots = b` claims that a = b."""
    if DOTS not in statement.sides[1:-1]:
        return statement
    kept = [(sign, side) for sign, side in zip(statement.relations, statement.sides[1:]) if side != DOTS]
    return statement._replace(
        sides=(statement.sides[0], *(side for _, side in kept)), relations=tuple(sign for sign, _ in kept)
    )


def _why_equation(role: Role, link: _Link) -> str:
    if link.statement.implied:
        return "it stands beside an implication, so it is a step in solving an equation"
    is_set = is_zero(link.left) or is_zero(link.right) or link.sign.text == "!="
    return _EQUATIONS.get(role, _EQUATIONS[Role.SOLUTION] if is_set else "")
