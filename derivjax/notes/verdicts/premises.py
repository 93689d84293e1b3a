"""What a page says around a claim that may make it true: cases, earlier equations, and words such as "symmetric"."""

import itertools
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

from derivjax.notes.pages.conditions import ASSUMPTIONS, Condition, Structure, structure_in
from derivjax.notes.pages.names import is_zero, letter_of, literal, symbol_of
from derivjax.notes.pages.page import Claim, Hint, Page
from derivjax.notes.pages.roles import has_derivative, is_constant
from derivjax.notes.text.syntax import Node, name, names_in, number
from derivjax.notes.verdicts.equation import Equation, Question
from derivjax.notes.verdicts.signs import gives_derivative, starts_with_definition

_MOST = 5  # of each kind are tried
_RECENT = 10  # displays, over which a worked example keeps its values
_LIKELY = {"simplex": ("y", "t", "p"), "symmetric": ("S", "K", "C", "H", "Q", "P")}  # of an undeclared symbol


class Premise(NamedTuple):
    question: Question  # the claim, under the premise
    text: str
    source: str | None  # where the page states it; None if we cannot be sure that it is meant
    is_equation: bool = False  # so the claim is about its solutions, of which the page may know more than it writes
    is_step: bool = False  # the claim is the next step in solving that equation


class Premises:
    """`decided` holds the sides of the claims that are meant as identities, true or not. Those are no premises."""

    def __init__(self, page: Page, claim: Claim, false: Equation, decided: Collection[tuple[Node, ...]]) -> None:
        self.page, self.claim, self.false = page, claim, false
        self.variables = [term.data for term in false.graph.among(-1, "variable") if not term.data.hidden]
        hints = {
            hint.condition.relation: hint
            for hint in page.hints[: claim.hints]
            if hint.block <= claim.block
            and not (hint.is_displayed and hint.condition.line > claim.line)
            and hint.condition.relation.args not in decided
            and hint.condition.relation.args != (claim.left, claim.right)
        }
        newest = list(hints.values())[::-1]
        self.cases = [hint for hint in newest if self._is_case(hint) and self._is_case_here(hint)][:_MOST]
        self.facts = [hint for hint in newest if not self._is_case(hint) and self._bears_on_claim(hint)][:_MOST]
        stated = (hint for hint in hints.values() if self._gives_value(hint) and claim.block - hint.block < _RECENT)
        self.values = list({hint.condition.relation.args[0]: hint for hint in stated}.values())
        self.firm, self.unsure = self._structures()

    def __iter__(self) -> Iterator[Premise]:
        if self.values and is_constant(self.claim.right) and not is_zero(self.claim.right):  # a worked example
            places = dict.fromkeys(self.page.history.place(hint.condition.line) for hint in self.values)
            yield self._under(self.values)._replace(source=f"from {' and '.join(places)}")
        if self.claim.equation:
            return
        for hints in [*([hint] for hint in self.cases + self.facts), *[self.facts] * (len(self.facts) > 1)]:
            yield self._under(hints)
        question, sizes = self.false.question, self.false.graph.sizes
        for letter, index in self.false.reading.free_indices.items():
            if index.data.low is None and sizes.origin(index.data.dim) == 0:  # a bias is often left out unsaid
                case = Condition(Node("relation", r"\ge", (name(letter), number(1))), self.claim.line)
                yield Premise(replace(question, conditions=(*question.conditions, case)), str(case.relation), None)
        if self.firm:
            yield Premise(self.with_structures(self.firm), _spelled(self.firm), "as the text says")
        if any(remark.structure.kind == "symmetric" for remark in self.page.remarks):  # of some matrix, somewhere
            guessed = (v for v in self.variables if len(v.shape) == 2 and not v.declared and not v.letters)
            squares = [
                Structure(letter_of(v.name), "symmetric") for v in guessed if len(set(map(sizes.find, v.shape))) == 1
            ]
            yield from [Premise(self.with_structures(squares), _spelled(squares), None)] * bool(squares)
        together = self.firm + self.unsure
        for structures in [*([found] for found in self.unsure), *[together] * (len(together) > 1)]:
            yield Premise(self.with_structures(structures), _spelled(structures), None)

    def step(self, earlier: Claim | None) -> Premise | None:
        """The equation before this one, from which it may follow. What sets a derivative to zero starts afresh."""
        claim, question = self.claim, self.false.question
        is_next = earlier and earlier.section == claim.section and claim.block - earlier.block <= 2
        is_identity = not claim.equation and (claim.continues or claim.is_continued or claim.redefinitions)
        if (
            not (earlier and is_next and self.false.fits)
            or is_identity
            or has_derivative(Node("list", "", question.sides))
        ):
            return None
        condition = Condition(Node("relation", "=", (earlier.left, earlier.right)), earlier.line)
        question, source = (
            replace(question, conditions=(*question.conditions, condition)),
            self.page.history.place(earlier.line),
        )
        return Premise(question, str(condition.relation), f"from {source}", is_equation=True, is_step=True)

    def narrowed(self) -> Question:
        return self.with_structures(self.firm)

    def with_structures(self, structures: list[Structure]) -> Question:
        """The claim for arrays with these structures, and with those that the page's formulas state."""
        question = self.false.question
        stated = tuple(hint.condition for hint in self.facts if structure_in(hint.condition.relation))
        return replace(question, conditions=question.conditions + stated, structures=tuple(structures))

    def _under(self, hints: list[Hint]) -> Premise:
        question = self.false.question
        if definitions := {found for hint in hints for found in hint.definitions}:
            question = replace(question, scope=question.scope._replace(adopted=question.scope.adopted | definitions))
        conditions = tuple(hint.condition for hint in hints if not hint.definitions)
        places = dict.fromkeys(self.page.history.place(hint.condition.line) for hint in hints)
        source = None if any(map(self._may_be_an_aside, hints)) else f"from {' and '.join(places)}"
        text = ", ".join(str(hint.condition.relation) for hint in hints)
        is_equation = any(hint in self.facts and not structure_in(hint.condition.relation) for hint in hints)
        return Premise(replace(question, conditions=question.conditions + conditions), text, source, is_equation)

    def _letters(self, hint: Hint) -> frozenset[str]:
        return names_in(hint.condition.relation) - self.page.history.survey.sizes - {"T", r"\top", "I"}

    def _gives_value(self, hint: Hint) -> bool:
        relation, names = hint.condition.relation, {variable.name for variable in self.variables if not variable.shape}
        is_number = relation.text == "=" and literal(relation.args[1]) is not None
        return is_number and not hint.is_displayed and relation.args[0].text in names

    def _is_case(self, hint: Hint) -> bool:
        r"""As `i \ne j`, `z > 0` and `y = 1` are. Such a hint counts only in the text next to a claim."""
        relation = hint.condition.relation
        if (
            hint.is_point
            or relation.text != "="
            or self._letters(hint) <= self.page.history.survey.index_letters | {"k"}
        ):
            return True
        subject = symbol_of(relation.args[0])
        return bool(subject and literal(relation.args[1]) is not None and not structure_in(relation))

    def _is_case_here(self, hint: Hint) -> bool:
        if hint.is_point:  # further on, it counts for a claim that has put the value in place of the name
            names = {letter_of(found.name) for found in hint.definitions}
            is_used = hint.block >= self.claim.block - 1 or bool(names and not names & names_in(self.claim.right))
            return is_used and bool(self._letters(hint) & self.false.reading.mentioned)
        is_near = hint.block >= self.claim.block - 1 and not hint.is_displayed
        free = {index for letter, index in self.false.reading.free_indices.items() if letter in self._letters(hint)}
        tests = (term for term in self.false.graph.among(-1, "entrywise") if term.data in ("eq", "ne"))
        covers_all_cases = any(set(test.args) == free for test in tests)  # with a \delta_{ij} of its own
        return is_near and self._letters(hint) <= self.false.reading.mentioned and not covers_all_cases

    def _may_be_an_aside(self, hint: Hint) -> bool:
        r"""A case after the claim, or a value such as \lambda = 0, more often makes a remark than sets a condition."""
        if hint not in self.cases:
            return hint.section not in (None, self.claim.section)
        newer = self.cases[: self.cases.index(hint)]
        if any(other.block == hint.block and self._letters(other) == self._letters(hint) for other in newer):
            return True  # the text names several cases, and this is not the last
        is_label = not hint.is_displayed and hint.condition.relation.args[0].text == "y"
        if hint.is_point and not is_label:  # it is meant by a number, as in a worked example, or if it is a function
            is_general = not any(map(is_constant, (self.claim.left, self.claim.right)))
            return is_general and not any(found.arguments for found in hint.definitions)
        relation, numbers = hint.condition.relation, {v.name for v in self.variables if not v.is_discrete} - {"y"}
        return hint.block == self.claim.block or (relation.text == "=" and relation.args[0].text in numbers)

    def _bears_on_claim(self, hint: Hint) -> bool:
        if not (self._letters(hint) - self.page.history.survey.index_letters) & self.false.reading.mentioned:
            return False
        if structure_in(hint.condition.relation) or not hint.is_displayed:
            return True
        if gives_derivative(self.false):
            return bool(hint.definitions)
        return self.claim.continues or self.claim.is_continued or starts_with_definition(self.false)

    def _structures(self) -> tuple[list[Structure], list[Structure]]:
        """What the prose says of the claim's arrays as it introduces them, and what it or convention only suggests."""
        arrays = [variable for variable in self.variables if variable.shape]
        letters = {letter_of(variable.name) for variable in arrays}
        remarks = [remark for remark in self.page.remarks if remark.structure.letter in letters]
        firm = list(dict.fromkeys(remark.structure for remark in remarks if remark.is_firm))
        unsure = [remark.structure for remark in remarks]
        if self.page.history.survey.from_zero:
            unsure += [Structure(letter, "leading one") for letter in sorted(letters & {"x", "X"})]
        said = {remark.structure.kind for remark in self.page.remarks if not remark.structure.letter}
        for variable, kind in itertools.product(arrays, ASSUMPTIONS):
            letter, is_matrix = letter_of(variable.name), len(variable.shape) == 2
            is_likely = letter in _LIKELY.get(kind, ())
            fits = {"symmetric": is_matrix, "orthonormal": is_matrix, "simplex": is_likely}.get(kind, True)
            if fits and (kind in said) + is_likely + (not variable.declared) >= 2:
                unsure.append(Structure(letter, kind))
        return firm, [found for found in dict.fromkeys(unsure) if found not in firm][:_MOST]


def _spelled(structures: list[Structure]) -> str:
    return ", ".join(ASSUMPTIONS[kind].replace("#", letter) for letter, kind in structures)
