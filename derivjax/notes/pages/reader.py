"""Reading a document from top to bottom: which passages hold claims, and what the sentences between them add."""

import functools
import math
from collections.abc import Callable

from derivjax.notes.errors import Trouble, Unreadable, as_unreadable
from derivjax.notes.pages.chains import ChainReader
from derivjax.notes.pages.chance import Chance
from derivjax.notes.pages.conditions import COMPARISONS, Condition, structure_in
from derivjax.notes.pages.declarations import declared_by
from derivjax.notes.pages.formulas import all_formulas, as_formula, stands_alone, statements_of, with_conventions
from derivjax.notes.pages.heads import definitions_of
from derivjax.notes.pages.ledger import Ledger
from derivjax.notes.pages.names import letter_of, literal, symbol_of
from derivjax.notes.pages.page import Page
from derivjax.notes.pages.prose import announces_definition, remarks_in
from derivjax.notes.pages.roles import Role, has_derivative
from derivjax.notes.pages.scope import Definition, History, Horizon
from derivjax.notes.pages.survey import Survey
from derivjax.notes.text.macros import Macros
from derivjax.notes.text.passages import Document, Passage
from derivjax.notes.text.statements import Statement
from derivjax.notes.text.syntax import listed, names_in, parts


def read_page(document: Document) -> Page:
    passages, macros = document.passages, Macros()
    formulas = with_conventions(passages, [statements_of(passage, macros) for passage in passages])
    chance = Chance(all_formulas(formulas))
    whole = Survey(all_formulas(formulas), chance)
    page = Page(History(whole, document.lines))

    def survey_of(start: int, end: int | None) -> Callable[[], Survey]:
        return functools.cache(lambda: Survey(all_formulas(formulas[start:end]), chance, whole.index_letters))

    reader = _Reader(page)
    section_ends = iter([*(n for n, passage in enumerate(passages) if passage.kind == "heading"), None])
    section = Horizon(0, 0, survey_of(0, next(section_ends)))
    for n, (passage, statements) in enumerate(zip(passages, formulas)):
        now = page.history.time
        if passage.kind == "heading":
            section = Horizon(now, now, survey_of(n, next(section_ends)))
        reader.ledger.horizons = section, Horizon(section.declarations, now, survey_of(n, n + 1))
        try:
            reader.read(passage._replace(kind="display") if stands_alone(passages, n) else passage, statements)
        except Exception as error:  # it costs only this formula
            reader.ledger.leave_unread(as_unreadable(error), passage.start)
    reader.ledger.end_block(ends_section=True)
    _note_prose(page, passages, formulas)
    return page


def _note_prose(page: Page, passages: list[Passage], formulas: list[list[Statement]]) -> None:
    """Find the symbols that the sentences speak of, and what they say of those."""
    subjects, introduces, seen = [], [], set()
    for passage, statements in zip(passages, formulas):
        inline = statements if passage.kind == "inline" else []
        heads = (symbol_of(item) for statement in inline for item in parts(statement.sides[0], "list"))
        letters = {letter_of(symbol.stem) for symbol in heads if symbol}
        subjects.append(letters)
        introduces.append(seen.isdisjoint(letters) or any(declared_by(as_formula(found)) for found in inline))
        if not any(statement.relations for statement in inline):
            page.spoken_of |= letters
        seen |= names_in(listed(*map(as_formula, statements)))
    page.remarks = list(dict.fromkeys(remarks_in(passages, subjects, introduces)))


def _is_whole_relation(statement: Statement) -> bool:
    return bool(statement.relations) and all(side.kind not in ("unreadable", "previous") for side in statement.sides)


class _Reader:
    def __init__(self, page: Page) -> None:
        self.page, self.history = page, page.history
        self.ledger = Ledger(page)
        self.chains = ChainReader(self.ledger)

    def read(self, passage: Passage, statements: list[Statement]) -> None:
        ledger = self.ledger
        if passage.kind == "heading":
            ledger.end_block(ends_section=True)
            self.history.section += 1
        elif passage.kind == "directive":
            self._directive(passage, statements)
        elif passage.kind == "inline":
            for statement in statements:
                self._in_sentence(statement)
        elif passage.kind in ("display", "unread"):
            ledger.end_block()
            ledger.block += 1
            for statement in statements:
                self.chains.read_row([statement, *statement.asides])
            self.chains.end_directives()
        self.chains.is_announced = passage.kind == "prose" and announces_definition(passage.text)

    def _directive(self, passage: Passage, statements: list[Statement]) -> None:
        word = passage.text.split()[:1]
        if word == ["skip"]:
            self.chains.skips = True
            return
        for statement in (found for main in statements for found in (main, *main.asides)):
            if word == ["given"]:
                is_understood = self._take_as_given(statement)
            else:
                is_understood = self.ledger.declare(statement, firmly=True) or self._obey(statement, word != ["assume"])
            if is_understood:
                continue
            reason = Unreadable("this directive is not understood")
            unread = next((side for side in statement.sides if side.kind == "unreadable"), None)
            if unread:
                reason = Unreadable(f"{reason}: {unread.text}", unread.cause)
            self.ledger.leave_unread(reason, passage.start)

    def _take_as_given(self, statement: Statement) -> bool:
        formula = as_formula(statement)
        is_understood = _is_whole_relation(statement) and set(formula.text.split()) <= COMPARISONS
        if is_understood:
            self.chains.given.append(Condition(formula, statement.relations[0].line))
        return is_understood

    def _obey(self, statement: Statement, may_define: bool) -> bool:
        """Take a directive's definition or assumption. A case, such as `i = j`, ends the last one on its letters."""
        formula = as_formula(statement)
        if not _is_whole_relation(statement):
            return False
        line = statement.relations[0].line
        if formula.text == ":=" or (formula.text == "=" and may_define):
            definitions = definitions_of(formula.args[0], formula.args[1], self.history.now(), line)
            if definitions:
                self.ledger.define(definitions)
                return True
        if not set(formula.text.split()) <= COMPARISONS:
            return False
        key = names_in(formula) if self.ledger.is_case(statement) else formula
        self.chains.assumed[key] = Condition(formula, line)
        return True

    def _in_sentence(self, main: Statement) -> None:
        if self._is_worked(main):
            self.chains.read_row([main, *main.asides], is_inline=True)
            self.chains.end_directives()
            return
        for statement in (main, *main.asides):
            if statement.relations and not self.ledger.declare(statement) and not self._gives_value(statement):
                for link in range(len(statement.relations)):
                    self.ledger.hint(statement, link, is_displayed=False)

    def _is_worked(self, statement: Statement) -> bool:
        """Whether an inline formula works something out, where most only name a thing or give it a value."""
        marks, head = [relation.text for relation in statement.relations], statement.sides[0]
        if "=" not in marks or self.ledger.is_case(statement) or declared_by(as_formula(statement)):
            return False
        if has_derivative(head):
            return True
        is_chain = sum(mark in ("=", "<", r"\le", ">", r"\ge", r"\propto") for mark in marks) > 1
        if is_chain or head.kind == "previous":
            return bool(names_in(listed(*statement.sides[1:])))
        return marks == ["="] and self._is_lone_claim(statement)

    def _is_lone_claim(self, statement: Statement) -> bool:
        head, body = statement.sides
        if head.kind == "list" or structure_in(as_formula(statement)):
            return False
        role, _ = self.ledger.roles.of(head, body, statement.relations[0], statement.implied)
        gives_value = symbol_of(head) or literal(body) is not None
        return role is Role.CLAIM and ("'" in str(head) or not gives_value)

    def _gives_value(self, statement: Statement) -> bool:
        """Record what an inline `name = formula` does. False if it is only a relation that a claim may rest on."""
        ledger, relation, (head, body) = self.ledger, statement.relations[0], statement.sides[:2]
        limit = self._limit(statement)
        if limit:
            ledger.define(limit, tentatively=True)
            as_equation = statement._replace(relations=(relation._replace(text="="),))
            ledger.hint(as_equation, 0, is_displayed=False, definitions=limit, is_point=True)
            return True
        is_formula = body.kind != "unreadable" and bool(names_in(body)) and not ledger.is_case(statement)
        if relation.text not in (":=", r"\equiv") and not (relation.text == "=" and is_formula):
            return False
        role, definitions = ledger.roles.of(head, body, relation, statement.implied)
        return self._record(statement, role, definitions)

    def _record(self, statement: Statement, role: Role, definitions: list[Definition]) -> bool:
        ledger, body = self.ledger, statement.sides[1]
        is_comparison = statement.relations[0].text == "=" and symbol_of(body) and ledger.roles.is_used(definitions)
        if role is Role.DEFINITION and not is_comparison:  # but not w = w^*
            ledger.define(definitions)
            if body.cause.trouble is Trouble.TYPO:
                ledger.leave_unread(Unreadable(body.text, body.cause), statement.relations[0].at)
            return True
        if role is Role.REWRITE and definitions[0].arguments and letter_of(definitions[0].name) not in names_in(body):
            ledger.define(definitions, tentatively=True)
            self.page.restated += definitions
            return True
        if role in (Role.SOLUTION, Role.VALUE):
            ledger.define(definitions, tentatively=True)
            ledger.hint(statement, 0, is_displayed=False, definitions=definitions, is_point=role is Role.VALUE)
        return role in (Role.SOLUTION, Role.VALUE, Role.MODEL, Role.STEP)

    def _limit(self, statement: Statement) -> list[Definition]:
        r"""The value that a remark gives a symbol beyond where it is sampled: \lambda = 0 after \lambda > 0."""
        formula, scope = as_formula(statement), self.history.now()
        head, body = statement.sides[:2]
        symbol, value = symbol_of(head), literal(body)
        if formula.text not in ("=", r"\to") or symbol is None or value is None or not math.isfinite(value):
            return []
        domains = [found.domain for found in scope.declarations(scope.refer(symbol).name)]
        is_beyond = any(not domain.values and not domain.low < value < domain.high for domain in domains)
        return (
            definitions_of(head, body, scope, statement.relations[0].line) if is_beyond or formula.text != "=" else []
        )
