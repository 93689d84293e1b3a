"""Reading a document from top to bottom: which statements declare, which define, and which are claims."""

import functools
import math
import re

from derivjax.notes.errors import Unreadable, as_unreadable
from derivjax.notes.pages.conditions import Condition, structure_in
from derivjax.notes.pages.declarations import Declared, Domain, declared_by
from derivjax.notes.pages.formulas import all_formulas, as_formula, stands_alone, statements_of, with_conventions
from derivjax.notes.pages.heads import declarations_of, definitions_of
from derivjax.notes.pages.names import integer, is_zero, letter_of, literal, shifted, symbol_of
from derivjax.notes.pages.page import Claim, Hint, Page
from derivjax.notes.pages.prose import announces_definition, remarks_in, statistic_named
from derivjax.notes.pages.roles import Role, Roles, has_derivative, is_constant
from derivjax.notes.pages.scope import Definition, History, Horizon
from derivjax.notes.pages.survey import Survey
from derivjax.notes.text.macros import Macros
from derivjax.notes.text.passages import Document, Passage
from derivjax.notes.text.statements import Statement
from derivjax.notes.text.syntax import DOTS, Node, names_in, parts, split_scripts, walk

_COMPARISONS = {"=", r"\ne", "<", r"\le", ">", r"\ge"}
_KINK = re.compile(r"\\(max|min|lvert)\b|cases")
_EQUATIONS = {
    Role.UPDATE: r"it has its own name on the right, like an update step (write := or \leftarrow for one)",
    Role.MODEL: "it states a model",
    Role.SOLUTION: "it reads as an equation to be solved, or as its solution",
    Role.VALUE: "it reads as a condition that picks a point (write := for a new definition)",
}


def read_page(document: Document) -> Page:
    passages, macros = document.passages, Macros()
    formulas = with_conventions(passages, [statements_of(passage, macros) for passage in passages])
    whole = Survey(all_formulas(formulas))
    survey = lambda start, end: functools.cache(lambda: Survey(all_formulas(formulas[start:end]), whole.index_letters))
    reader = _Reader(Page(History(whole, document.lines)))
    ends = iter([*(n for n, passage in enumerate(passages) if passage.kind == "heading"), None])
    subjects, firm, seen, section = [], [], set(), Horizon(0, 0, survey(0, next(ends)))
    for n, (passage, statements) in enumerate(zip(passages, formulas)):
        if passage.kind == "heading":
            section = Horizon(reader.history.time, reader.history.time, survey(n, next(ends)))
        reader.horizons = section, Horizon(section.declarations, reader.history.time, survey(n, n + 1))
        try:
            reader.read(passage._replace(kind="display") if stands_alone(passages, n) else passage, statements)
        except Exception as error:  # it costs only this formula
            reader.leave_unread(as_unreadable(error), passage.line)
        heads = [item for found in statements for item in parts(found.sides[0], "list")] * (passage.kind == "inline")
        subjects.append({letter_of(s.stem) for s in map(symbol_of, heads) if s})
        firm.append(not subjects[-1] & seen or any(declared_by(as_formula(found)) for found in statements))
        if heads and not any(found.relations for found in statements):
            reader.page.spoken_of |= subjects[-1]
            reader.name_statistic(heads[0], statistic_named(passages[n - 1].text, passages[n + 1].text), passage.line)
        seen |= {letter for found in statements for side in found.sides for letter in names_in(side)}
    reader.end_block(ends_section=True)
    reader.page.remarks = list(dict.fromkeys(remarks_in(passages, subjects, firm)))
    return reader.page


class _Reader:
    def __init__(self, page: Page) -> None:
        self.page, self.history, self.survey = page, page.history, page.history.survey
        self.assumed: dict[object, Condition] = {}
        self.roles = Roles(page.history)
        self.claimed: set[str] = set()  # the letters of the claims before this display
        self.kinked: set[str] = set()  # the arguments of functions with a max, bars or cases
        self.section = self.block = self.settled = 0
        self.horizons: tuple[Horizon, ...] = ()
        self.mean: Node | None = None  # the last symbol that the prose called one
        self.skips = self.is_announced = self.is_inline = False
        self.last = Node("unreadable", "it begins with = and follows no formula")

    def read(self, passage: Passage, statements: list[Statement]) -> None:
        if passage.kind == "heading":
            self.end_block(ends_section=True)
            self.section = self.history.section = self.section + 1
        elif passage.kind == "directive":
            self._directive(passage, statements)
        elif passage.kind == "inline":
            for main in statements:
                if self._is_worked(main):
                    self.is_inline = True
                    self._row([main, *main.asides])
                    self.is_inline = self.skips = False
                else:
                    for statement in (main, *main.asides):
                        self._inline(statement)
        elif passage.kind in ("display", "unread"):
            self.end_block()
            self.block += 1
            for statement in statements:
                self._row([statement, *statement.asides])
            self.skips = False
        self.is_announced = passage.kind == "prose" and announces_definition(passage.text)

    def name_statistic(self, symbol: Node, statistic: str | None, line: int) -> None:
        """Take "c is the mean" to speak of the x_i in `x_i - c`, as a premise for the claims that need one."""
        self.mean = symbol if statistic == "mean" else self.mean
        if statistic and self.mean and (member := self.survey.centred.get(self.mean)) and (found := symbol_of(member)):
            index = str((found.tags + found.items)[0])
            term = str(member) if statistic == "mean" else f"({member} - {self.mean})^2"
            text = rf"{symbol} = \frac{{\sum_{{{index}}} {term}}}{{\sum_{{{index}}} 1}}"
            for statement in statements_of(Passage("inline", text, line), Macros()):
                definitions = definitions_of(statement.sides[0], statement.sides[1], self.history.now(), line)
                if definitions and not any(self.history.now().definitions(definitions[0].name)):
                    self._define(definitions, tentatively=True)
                    self._hint(statement, 0, False, definitions)

    def end_block(self, *, ends_section: bool = False) -> None:
        """What a claim uses may be explained up to the end of the next display."""
        for claim in self.page.claims[self.settled :]:
            self.claimed |= names_in(claim.left) | names_in(claim.right)
            claim.later = self.history.now() if self.history.time > claim.scope.time else None
            self.settled += ends_section or claim.block < self.block

    def _directive(self, passage: Passage, statements: list[Statement]) -> None:
        word = passage.text.split()[:1]
        if word == ["skip"]:
            self.skips = True
            return
        for statement in (found for main in statements for found in (main, *main.asides)):
            if not self._declare(statement, firmly=True) and not self._obey(statement, may_define=word != ["assume"]):
                unread = next((side for side in statement.sides if side.kind == "unreadable"), None)
                reason = Unreadable("this directive is not understood")
                if unread:
                    reason = Unreadable(f"{reason}: {unread.text}", unread.cause)
                self.leave_unread(reason, passage.line)

    def leave_unread(self, reason: Unreadable, line: int) -> None:
        problem = Node("unreadable", str(reason), cause=reason.cause)
        self.page.claims.append(Claim(problem, problem, line, self.history.now(), self.block, self.section))

    def _obey(self, statement: Statement, may_define: bool) -> bool:
        """Take a directive's definition or assumption. A case, such as `i = j`, ends the last one on its letters."""
        formula = as_formula(statement)
        if not statement.relations or any(side.kind in ("unreadable", "previous") for side in statement.sides):
            return False
        line, is_definition = statement.relations[0].line, formula.text == ":=" or (formula.text == "=" and may_define)
        if is_definition and self._define(definitions_of(formula.args[0], formula.args[1], self.history.now(), line)):
            return True
        if set(formula.text.split()) <= _COMPARISONS:
            self.assumed[frozenset(names_in(formula)) if self._is_case(statement) else formula] = Condition(
                formula, line
            )
            return True
        return False

    def _declare(self, statement: Statement, firmly: bool = False) -> bool:
        """Record a declaration. A bound that is also reversed, on a defined name or at a kink, only picks a case."""
        formula, scope = as_formula(statement), self.history.now()
        declared = declared_by(formula) if formula.kind == "relation" else None
        if not declared:
            return False
        entries = declarations_of(declared, scope, statement.relations[0].line)
        if declared.sizes is None and not declared.domain.structure:
            is_case = not firmly and any(
                self.survey.splits_cases(s.label()) or s.label() in self.kinked
                for s in map(symbol_of, declared.heads)
                if s
            )
            is_index = any(head.text in self.survey.index_letters for head in declared.heads)
            if is_case or is_index or any(next(scope.definitions(entry.name), None) for entry in entries):
                return False
        for entry in entries:
            self.history.add(entry)
        return bool(entries)

    def _define(self, definitions: list[Definition], tentatively: bool = False) -> bool:
        for definition in definitions:
            definition.tentative = tentatively
            if self._is_listing(definition):
                return True
            self.history.add(definition)
            self.roles.note_use(definition.body)
            if definition.arguments and _KINK.search(str(definition.body)):
                self.kinked.update(argument.text for argument in definition.arguments)
        self.page.definitions += definitions if not tentatively else []
        return bool(definitions)

    def _is_listing(self, definition: Definition) -> bool:
        r"""`x = (x_1, \dots, x_n)^T` only says that x is an array, and `n = 100` only gives an example."""
        if definition.mentions <= self.survey.sizes and definition.body.kind != "unreadable":
            return definition.name in self.survey.sizes
        if not any(part.kind == "dots" for part in walk(definition.body)) or definition.body.kind == "sum":
            return False
        entries = [
            s for part in walk(definition.body) if (s := symbol_of(part)) and s.stem == letter_of(definition.name)
        ]
        last = [symbol.items for symbol in entries if symbol.items][-1:]
        if last and len(last[0]) == 1 and not definition.letters and not self.history.now().entries(definition.name):
            counts_from_zero = any(symbol.items[:1] == (Node("number", "0"),) for symbol in entries)
            size = Node("sum", "", (last[0][0], Node("number", "1"))) if counts_from_zero else last[0][0]
            for entry in declarations_of(
                Declared((definition.head,), Domain(), (size,)), self.history.now(), definition.line
            ):
                self.history.add(entry)
        computes = any(part.kind in ("sum", "fraction", "function", "operator") for part in walk(definition.body))
        return split_scripts(definition.body)[0].kind in ("brackets", "table") and not computes

    def _is_case(self, statement: Statement) -> bool:
        r"""Whether it picks a case, as `i \ne j`, `y = 1` and `z > 0` do."""
        is_index = lambda side: (found := shifted(side)) and found[0] in self.survey.index_letters | {"k"}
        if not statement.relations or not {relation.text for relation in statement.relations} <= _COMPARISONS:
            return False
        if is_index(statement.sides[0]):
            return all(shifted(side) or integer(side) is not None for side in statement.sides)
        is_bound = all(relation.text != "=" for relation in statement.relations)
        return is_bound or (symbol_of(statement.sides[0]) is not None and literal(statement.sides[-1]) is not None)

    def _hint(
        self, statement: Statement, link: int, is_displayed: bool, definitions: list[Definition], is_point: bool = False
    ) -> None:
        sides, relation = statement.sides[link : link + 2], statement.relations[link]
        is_displayed &= not self.is_inline
        if relation.text in {*_COMPARISONS, "!="} and all(
            side.kind not in ("unreadable", "previous") for side in sides
        ):
            condition = Condition(Node("relation", relation.text.lstrip("!"), sides), relation.line)
            is_remark = not is_displayed and names_in(sides[0]) - {"T", r"\top"} <= self.claimed
            section = self.section if is_remark else None
            self.page.hints.append(Hint(condition, self.block, is_displayed, tuple(definitions), is_point, section))

    def _is_worked(self, statement: Statement) -> bool:
        """Whether an inline formula works something out, where most only name a thing or give it a value."""
        marks, (head, *rest) = [relation.text for relation in statement.relations], statement.sides
        if "=" not in marks or self._is_case(statement) or declared_by(as_formula(statement)):
            return False
        if marks.count("=") > 1 or has_derivative(head) or head.kind == "previous":
            return any(names_in(side) for side in rest) or has_derivative(head)
        if marks != ["="] or head.kind == "list" or structure_in(as_formula(statement)):
            return False
        is_claim = self.roles.of(head, rest[0], statement.relations[0], statement.implied)[0] is Role.CLAIM
        return is_claim and ("'" in str(head) or not (symbol_of(head) or literal(rest[0]) is not None))

    def _inline(self, statement: Statement) -> None:
        if not statement.relations or self._declare(statement):
            return
        (head, body, *_), relation = statement.sides, statement.relations[0]
        is_value = body.kind != "unreadable" and bool(names_in(body)) and not self._is_case(statement)
        if limit := self._limit(statement):
            self._define(limit, tentatively=True)
            self._hint(statement._replace(relations=(relation._replace(text="="),)), 0, False, limit, is_point=True)
            return
        if relation.text in (":=", r"\equiv") or (relation.text == "=" and is_value):
            role, definitions = self.roles.of(head, body, relation, statement.implied)
            is_comparison = relation.text == "=" and symbol_of(body) and self.roles.is_used(definitions)  # w = w^*
            if role is Role.DEFINITION and not is_comparison:
                self._define(definitions)
                return
            if (
                role is Role.REWRITE
                and definitions[0].arguments
                and letter_of(definitions[0].name) not in names_in(body)
            ):
                self._define(definitions, tentatively=True)
                self.page.restated += definitions
                return
            if role in (Role.SOLUTION, Role.VALUE):
                self._define(definitions, tentatively=True)
                self._hint(statement, 0, False, definitions, role is Role.VALUE)
            if role in (Role.SOLUTION, Role.VALUE, Role.MODEL, Role.STEP):
                return
        for link in range(len(statement.relations)):
            self._hint(statement, link, False, [])

    def _limit(self, statement: Statement) -> list[Definition]:
        r"""The value that a remark gives a symbol beyond where it is sampled: \lambda = 0 after \lambda > 0."""
        (head, body, *rest), relation, scope = statement.sides, statement.relations[0], self.history.now()
        symbol, value = symbol_of(head), literal(body)
        if rest or symbol is None or value is None or not math.isfinite(value) or relation.text not in ("=", r"\to"):
            return []
        domains = [found.domain for found in scope.declarations(scope.refer(symbol).name)]
        is_beyond = any(not domain.values and not domain.low < value < domain.high for domain in domains)
        return definitions_of(head, body, scope, relation.line) if is_beyond or relation.text != "=" else []

    def _row(self, statements: list[Statement]) -> None:
        """The statements of one row. Those that pick a case are conditions on the others."""
        rest = [found for found in statements if not self._declare(found) and found.sides != (DOTS,)]
        cases = [found for found in rest if self._is_case(found)]
        if all(not found.relations for found in rest if found not in cases):
            cases = []
        conditions = tuple(Condition(as_formula(found), found.relations[0].line) for found in cases)
        chains = [found for found in rest if found not in cases and (found.relations or found is statements[0])]
        for n, statement in enumerate(chains):
            if n and structure_in(as_formula(statement)):  # a reason given beside a step
                self._hint(statement, 0, False, [])
            else:
                self._chain(statement, (*self.assumed.values(), *conditions))

    def _chain(self, statement: Statement, conditions: tuple[Condition, ...]) -> None:
        continues = statement.sides[0].kind in ("previous", "dots")
        sides = (self.last if continues else statement.sides[0], *statement.sides[1:])
        if DOTS in sides[1:-1]:  # steps were left out
            kept = [n for n, side in enumerate(sides) if side != DOTS or n == 0]
            sides, marks = tuple(sides[n] for n in kept), tuple(statement.relations[n - 1] for n in kept[1:])
            statement = statement._replace(relations=marks)
        statement, defined = statement._replace(sides=sides), False
        self.last = sides[-1]
        for link, (left, relation, right) in enumerate(zip(sides, statement.relations, sides[1:])):
            is_first = link == 0 and not continues
            role, definitions = self._role(statement, link, is_first)
            defined = defined if link else role in (Role.DEFINITION, Role.REWRITE)
            if role in (Role.DEFINITION, Role.STEP):
                self._define(definitions)
                defined &= all(found.head == sides[0] for found in definitions)
            elif relation.text in ("=", "!=", r"\equiv") and not self.skips:
                block = self.block + self.is_inline  # as if it were the next display
                claim = Claim(
                    left, right, relation.line, self.history.now(), block, self.section, conditions, self.horizons
                )
                claim.hints = len(self.page.hints) if self.is_inline else None
                claim.is_remark, claim.is_implied = self.is_inline, statement.implied
                if defined and link and not is_constant(right):
                    claim.fallbacks = tuple(definitions_of(sides[0], right, claim.scope, relation.line))
                    claim.fallbacks *= not any(letter_of(new.name) in names_in(right) for new in claim.fallbacks)
                    self._define(list(claim.fallbacks), tentatively=True)
                claim.continues, claim.is_continued = not is_first, link + 2 < len(sides)
                claim.is_announced = self.is_announced
                claim.equation = _why_equation(role, statement, link)
                claim.redefinitions = tuple(definitions) if role is Role.REWRITE else ()
                self.page.claims.append(claim)
                self._define(definitions, tentatively=True)
                for definition in (*definitions, *claim.fallbacks):
                    definition.is_claimed = True
                stands_alone = bool(claim.equation) or len(sides) == 2
                is_point = role is Role.VALUE or (role is Role.REWRITE and symbol_of(right) is not None)
                claim.is_point = is_point
                if (is_point or role in (Role.CLAIM, Role.SOLUTION)) and stands_alone and not has_derivative(left):
                    self._hint(statement, link, True, definitions, is_point)
            elif relation.text in _COMPARISONS:
                self._hint(statement, link, True, [])
        self.roles.note_use(as_formula(statement))

    def _role(self, statement: Statement, link: int, is_first: bool) -> tuple[Role, list[Definition]]:
        (left, right), relation = statement.sides[link : link + 2], statement.relations[link]
        role, definitions = Role.CLAIM, []
        if is_first and relation.text in (":=", r"\equiv", *["="] * (not self.skips)):
            role, definitions = self.roles.of(left, right, relation, statement.implied)
        is_named = not is_first and link + 2 == len(statement.sides) and self.roles.is_unheard_of(right, statement)
        if role is Role.CLAIM and (
            relation.text in ("=:", ":=", r"\equiv") or is_named
        ):  # the new name is on the right
            scope = self.history.now()
            definitions = definitions_of(right, left, scope, relation.line)
            return (
                (Role.DEFINITION, definitions)
                if definitions and not any(scope.definitions(definitions[0].name))
                else (role, [])
            )
        return role, definitions


def _why_equation(role: Role, statement: Statement, link: int) -> str:
    if statement.implied:
        return "it stands beside an implication, so it is a step in solving an equation"
    has_zero = any(map(is_zero, statement.sides[link : link + 2]))
    is_set = has_zero or statement.relations[link].text == "!="
    return _EQUATIONS.get(role, _EQUATIONS[Role.SOLUTION] if is_set else "")
