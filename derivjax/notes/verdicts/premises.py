"""What a page says around a claim that may make it true: cases, earlier equations, and words such as "symmetric"."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from derivjax.notes.meaning.graph import Term
from derivjax.notes.pages.conditions import ASSUMPTIONS, Condition, Structure, structure_in
from derivjax.notes.pages.names import is_zero, letter_of, literal, symbol_of
from derivjax.notes.pages.page import Claim, Hint, Page
from derivjax.notes.pages.roles import is_constant
from derivjax.notes.text.syntax import Node, name, names_in, number
from derivjax.notes.verdicts.equation import Equation, Question
from derivjax.notes.verdicts.readings import has_zero, is_true, likeliest
from derivjax.notes.verdicts.signs import gives_derivative, starts_with_definition
from derivjax.notes.verdicts.trial import check_equation, glances

_MOST = 5  # of each kind are tried
_RECENT = 10  # displays, over which a worked example keeps its values
_READINGS = 3  # of a claim under a premise
_LIKELY = {"simplex": ("y", "t", "p"), "symmetric": ("S", "K", "C", "H", "Q", "P")}  # of an undeclared symbol


class Premise(NamedTuple):
    question: Question  # the claim, under the premise
    text: str
    source: str | None  # where the page states it; None if we cannot be sure that it is meant
    is_equation: bool = False  # so the claim is about its solutions, of which the page may know more than it writes
    is_step: bool = False  # the claim is the next step in solving that equation

    def read(self, false: Equation) -> Equation | None:
        """The claim under this premise, read as `false` is."""
        if not false.fits and self.question.scope == false.question.scope and not self.question.substitutions:
            return None
        equation = likeliest(self.question, false.choices.picks, most=_READINGS)
        return equation if isinstance(equation, Equation) else None

    def makes_true(self, false: Equation, seed: int) -> Equation | None:
        equation = self.read(false)
        if equation is None or not is_true(equation, seed):
            return None
        # At the solution of an equation a gradient is zero, and so is any multiple of it.
        is_solved = bool(equation.zeros) or self.question.scope != false.question.scope
        is_telling = any(np.abs(glance.left).max(initial=0) > 1e-6 for _, glance in glances(equation, seed))
        is_earned = is_telling or not is_solved or (self.is_step and has_zero(equation))
        return equation if is_earned and check_equation(equation, seed) is True else None


class Premises:
    """`decided` holds the sides of the claims that are meant as identities, true or not. Those are no premises."""

    def __init__(self, page: Page, claim: Claim, false: Equation, decided: Collection[tuple[Node, ...]]) -> None:
        self.page, self.claim, self.false = page, claim, false
        self.variables = false.named_variables()
        earlier = (hint for hint in page.hints[: claim.hints] if self._is_available(hint, decided))
        hints = list({hint.condition.relation: hint for hint in earlier}.values())
        self.cases = [hint for hint in reversed(hints) if self._is_case(hint) and self._is_case_here(hint)][:_MOST]
        facts = [hint for hint in reversed(hints) if not self._is_case(hint) and self._bears_on_claim(hint)]
        self.facts = facts[:_MOST]
        newest_values = {hint.condition.relation.args[0]: hint for hint in hints if self._gives_value(hint)}
        self.values = list(newest_values.values())
        arrays = {letter_of(variable.name) for variable in self.variables if variable.shape}
        self.remarks = [remark for remark in page.remarks if remark.structure.letter in arrays]
        self.firm = list(dict.fromkeys(remark.structure for remark in self.remarks if remark.is_firm))

    def _is_available(self, hint: Hint, decided: Collection[tuple[Node, ...]]) -> bool:
        claim, sides = self.claim, hint.condition.relation.args
        is_later = hint.block > claim.block or (hint.is_displayed and hint.condition.line > claim.line)
        return not is_later and sides not in decided and sides != (claim.left, claim.right)

    def stated(self) -> Iterator[Premise]:
        """Those that the page is sure to mean. A claim that is true under one passes."""
        yield from self._given()
        is_worked_example = self.values and is_constant(self.claim.right) and not is_zero(self.claim.right)
        if is_worked_example and not self.claim.is_optional:
            yield self._under(self.values)._replace(source=self._source(self.values))
        if not self.claim.equation:
            yield from (premise for premise in self._of_hints() if premise.source)
            if self.firm:
                yield Premise(self.with_structures(self.firm), _spelled(self.firm), "as the text says")

    def _given(self) -> Iterator[Premise]:
        """Each alone, then all together. An equation is tried as a substitution first, which also works under a sum."""
        given, question = self.claim.given, self.false.question
        for group in dict.fromkeys([*((condition,) for condition in given), given] if given else []):
            text = ", ".join(str(condition.relation) for condition in group)
            source = f"from {self.page.history.place(group[0].line)}"
            if all(condition.relation.text == "=" for condition in group):
                yield Premise(replace(question, substitutions=tuple(found.relation for found in group)), text, source)
            yield Premise(replace(question, conditions=question.conditions + group), text, source)

    def unstated(self) -> Iterator[Premise]:
        """Those that the page or a convention only suggests. They give no verdict, but keep a claim from failing."""
        yield from (premise for premise in self._of_hints() if not premise.source)
        question = self.false.question
        for relation in self._usual_cases():
            case = Condition(relation, self.claim.line)
            yield Premise(replace(question, conditions=(*question.conditions, case)), str(relation), None)
        suggested = self._suggested_structures()
        groups = [(structure,) for structure in suggested] + [tuple(self._squares()), (*self.firm, *suggested)]
        for structures in dict.fromkeys(groups):
            if structures and list(structures) != self.firm:
                yield Premise(self.with_structures(structures), _spelled(structures), None)

    def _usual_cases(self) -> Iterator[Node]:
        """A bias is often left out unsaid, and "the other entries" of a Jacobian are often named only in words."""
        free, sizes = self.false.reading.free_indices, self.false.graph.sizes
        for letter, index in free.items():
            if index.data.low is None and sizes.origin(index.data.dim) == 0:
                yield Node("relation", r"\ge", (name(letter), number(1)))
        is_within_chain = self.claim.continues or self.claim.is_continued
        if len(free) == 2 and is_within_chain and not self._tells_apart(free.values()):
            yield Node("relation", r"\ne", tuple(map(name, free)))

    def _tells_apart(self, indices: Iterable[Term]) -> bool:
        r"""Whether the claim covers all cases of these indices, with a \delta_{ij} of its own."""
        tests = (term for term in self.false.graph.among(-1, "entrywise") if term.data in ("eq", "ne"))
        wanted = set(indices)
        return any(set(test.args) == wanted for test in tests)

    def _of_hints(self) -> Iterator[Premise]:
        yield from (self._under([hint]) for hint in self.cases + self.facts)
        if len(self.facts) > 1:
            yield self._under(self.facts)

    def narrowed(self) -> Question:
        return self.with_structures(self.firm)

    def with_structures(self, structures: Sequence[Structure]) -> Question:
        """The claim for arrays with these structures, and with those that the page's formulas state."""
        question = self.false.question
        sure = (hint.condition for hint in self.facts if not self._may_be_an_aside(hint))
        stated = tuple(condition for condition in sure if structure_in(condition.relation))
        return replace(question, conditions=question.conditions + stated, structures=tuple(structures))

    def _under(self, hints: list[Hint]) -> Premise:
        question = self.false.question
        adopted = question.scope.adopted.union(*(hint.definitions for hint in hints))
        conditions = question.conditions + tuple(hint.condition for hint in hints if not hint.definitions)
        return Premise(
            replace(question, scope=question.scope._replace(adopted=adopted), conditions=conditions),
            text=", ".join(str(hint.condition.relation) for hint in hints),
            source=None if any(map(self._may_be_an_aside, hints)) else self._source(hints),
            is_equation=any(hint in self.facts and not structure_in(hint.condition.relation) for hint in hints),
        )

    def _source(self, hints: list[Hint]) -> str:
        return "from " + " and ".join(dict.fromkeys(self.page.history.place(hint.condition.line) for hint in hints))

    def _letters(self, hint: Hint) -> frozenset[str]:
        return names_in(hint.condition.relation) - self.page.history.survey.sizes - {"T", r"\top", "I"}

    def _gives_value(self, hint: Hint) -> bool:
        relation, names = hint.condition.relation, {variable.name for variable in self.variables if not variable.shape}
        is_number = relation.text == "=" and literal(relation.args[1]) is not None
        is_recent = self.claim.block - hint.block < _RECENT
        return is_number and is_recent and not hint.is_displayed and relation.args[0].text in names

    def _is_case(self, hint: Hint) -> bool:
        r"""As `i \ne j`, `z > 0` and `y = 1` are. Such a hint counts only in the text next to a claim."""
        relation = hint.condition.relation
        is_about_indices = self._letters(hint) <= self.page.history.survey.index_letters | {"k"}
        if hint.is_point or relation.text != "=" or is_about_indices:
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
        return is_near and self._letters(hint) <= self.false.reading.mentioned and not self._tells_apart(free)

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

    def _squares(self) -> list[Structure]:
        """All undeclared square matrices as symmetric ones, if the page calls any matrix that."""
        if not any(remark.structure.kind == "symmetric" for remark in self.page.remarks):
            return []
        matrices = (v for v in self.variables if len(v.shape) == 2 and not v.declared and not v.letters)
        is_square = lambda variable: len(set(map(self.false.graph.sizes.find, variable.shape))) == 1
        return [Structure(letter_of(variable.name), "symmetric") for variable in filter(is_square, matrices)]

    def _suggested_structures(self) -> list[Structure]:
        """What the prose says of the claim's arrays in passing, or what two of these signs suggest: the word stands
        somewhere on the page, the letter is usual for it, or nothing is declared."""
        arrays = [variable for variable in self.variables if variable.shape]
        suggested = [remark.structure for remark in self.remarks]
        if self.page.history.survey.from_zero:
            letters = {letter_of(variable.name) for variable in arrays}
            suggested += [Structure(letter, "leading one") for letter in sorted(letters & {"x", "X"})]
        said = {remark.structure.kind for remark in self.page.remarks if not remark.structure.letter}
        for variable, kind in itertools.product(arrays, ASSUMPTIONS):
            letter, is_matrix = letter_of(variable.name), len(variable.shape) == 2
            is_likely = letter in _LIKELY.get(kind, ())
            fits = {"symmetric": is_matrix, "orthonormal": is_matrix, "simplex": is_likely}.get(kind, True)
            if fits and [kind in said, is_likely, not variable.declared].count(True) >= 2:
                suggested.append(Structure(letter, kind))
        return [found for found in dict.fromkeys(suggested) if found not in self.firm][:_MOST]


def _spelled(structures: Sequence[Structure]) -> str:
    return ", ".join(ASSUMPTIONS[kind].replace("#", letter) for letter, kind in structures)
