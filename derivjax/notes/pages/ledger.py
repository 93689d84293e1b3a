"""Entering declarations, definitions, hints and claims in a page, as its statements are read."""

import re
from collections.abc import Sequence

from derivjax.notes.errors import Unreadable
from derivjax.notes.pages.conditions import COMPARISONS, Condition
from derivjax.notes.pages.declarations import Declared, Domain, declared_by
from derivjax.notes.pages.formulas import as_formula
from derivjax.notes.pages.heads import declarations_of
from derivjax.notes.pages.names import integer, letter_of, literal, shifted, shifted_letter, symbol_of
from derivjax.notes.pages.page import Claim, Hint, Page
from derivjax.notes.pages.roles import Roles
from derivjax.notes.pages.scope import Definition, Horizon, Law
from derivjax.notes.text.passages import Position
from derivjax.notes.text.statements import Statement
from derivjax.notes.text.syntax import DOTS, Node, base_of, names_in, number, parts, unreadable, walk

_KINK = re.compile(r"\\(max|min|lvert)\b|cases")


class Ledger:
    def __init__(self, page: Page) -> None:
        self.page, self.history, self.survey = page, page.history, page.history.survey
        self.roles = Roles(page.history)
        self.block = 0  # how many displays have begun
        self.horizons: tuple[Horizon, ...] = ()
        self._claimed: set[str] = set()  # the letters of the claims before this display
        self._kinked: set[str] = set()  # the arguments of functions with a max, bars or cases
        self._closed = 0  # how many claims no later text can add to

    def end_block(self, *, ends_section: bool = False) -> None:
        """What a claim uses may be explained up to the end of the next display."""
        for claim in self.page.claims[self._closed :]:
            self._claimed |= names_in(claim.left) | names_in(claim.right)
            claim.later = self.history.now() if self.history.time > claim.scope.time else None
            if ends_section or claim.block < self.block:
                self._closed += 1

    def leave_unread(self, reason: Unreadable, at: Position) -> None:
        side = unreadable(reason)
        self.page.claims.append(Claim(side, side, at, self.history.now(), self.block, self.history.section))

    def declare(self, statement: Statement, firmly: bool = False) -> bool:
        """Record a declaration or a law, if the statement is one."""
        formula = as_formula(statement)
        if formula.kind == "relation" and formula.text == r"\sim" and formula.args[1].kind != "unreadable":
            for variable in filter(symbol_of, parts(formula.args[0], "list")):
                self.history.add_law(Law(variable, formula.args[1], statement.relations[0].line))
            return True
        declared = declared_by(formula)
        if not declared:
            return False
        entries = declarations_of(declared, self.history.now(), statement.relations[0].line)
        is_bound = declared.sizes is None and not declared.domain.structure
        if is_bound and self._only_picks_a_case(declared, [entry.name for entry in entries], firmly):
            return False
        for entry in entries:
            self.history.add(entry)
        return bool(entries)

    def _only_picks_a_case(self, bound: Declared, names: list[str], is_firm: bool) -> bool:
        """As a bound does that is on an index or a defined name, at a kink, or also written the other way round."""
        if any(head.text in self.survey.index_letters for head in bound.heads):
            return True
        if any(any(self.history.now().definitions(name)) for name in names):
            return True
        labels = [symbol.label() for symbol in map(symbol_of, bound.heads) if symbol]
        return not is_firm and any(self.survey.splits_cases(label) or label in self._kinked for label in labels)

    def define(self, definitions: Sequence[Definition], tentatively: bool = False) -> None:
        for definition in definitions:
            definition.tentative = tentatively
            if self._is_example_of_size(definition) or self._lists_entries(definition):
                return
            self.history.add(definition)
            self.roles.note_use(definition.body)
            if definition.arguments and _KINK.search(str(definition.body)):
                self._kinked.update(argument.text for argument in definition.arguments)
        if not tentatively:
            self.page.definitions += definitions

    def _is_example_of_size(self, definition: Definition) -> bool:
        """As `n = 100` is."""
        sizes = self.survey.sizes
        return definition.name in sizes and definition.mentions <= sizes and definition.body.kind != "unreadable"

    def _lists_entries(self, definition: Definition) -> bool:
        r"""`x = (x_1, \dots, x_n)^T` only says that x is an array of n entries. That much is declared."""
        body = definition.body
        if body.kind == "list" or (body.text == r"\{ \}" and body.args[0].kind == "list"):  # \theta = \{\mu, \sigma\}
            return True
        if DOTS not in walk(body) or body.kind == "sum":
            return False
        if not definition.letters and not self.history.now().entries(definition.name):
            self._declare_length(definition)
        computes = any(part.kind in ("sum", "fraction", "function", "operator") for part in walk(body))
        return base_of(body).kind in ("brackets", "table") and not computes

    def _declare_length(self, listing: Definition) -> None:
        symbols = filter(None, map(symbol_of, walk(listing.body)))
        subscripts = [symbol.items for symbol in symbols if symbol.items and symbol.stem == letter_of(listing.name)]
        if not subscripts or len(subscripts[-1]) != 1:
            return
        (length,) = subscripts[-1]
        if any(items[0] == number(0) for items in subscripts):
            length = Node("sum", "", (length, number(1)))
        for entry in declarations_of(Declared((listing.head,), Domain(), (length,)), self.history.now(), listing.line):
            self.history.add(entry)

    def is_case(self, statement: Statement) -> bool:
        r"""Whether it picks a case, as `i \ne j`, `y = 1` and `z > 0` do."""
        marks = {relation.text for relation in statement.relations}
        if not marks or not marks <= COMPARISONS:
            return False
        first, last = statement.sides[0], statement.sides[-1]
        if shifted_letter(first) in self.survey.index_letters | {"k"}:
            return all(shifted(side) or integer(side) is not None for side in statement.sides)
        return "=" not in marks or (symbol_of(first) is not None and literal(last) is not None)

    def hint(
        self,
        statement: Statement,
        link: int,
        *,
        is_displayed: bool,
        definitions: Sequence[Definition] = (),
        is_point: bool = False,
    ) -> None:
        sides, relation = statement.sides[link : link + 2], statement.relations[link]
        if relation.text not in {*COMPARISONS, "!="} or any(side.kind in ("unreadable", "previous") for side in sides):
            return
        condition = Condition(Node("relation", relation.text.lstrip("!"), sides), relation.line)
        is_remark = not is_displayed and names_in(sides[0]) - {"T", r"\top"} <= self._claimed
        section = self.history.section if is_remark else None
        self.page.hints.append(Hint(condition, self.block, is_displayed, tuple(definitions), is_point, section))
