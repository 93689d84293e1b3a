"""The verdict on each claim of a page.

A claim passes when its sides agree. It fails only if they differ, nothing on the page accounts for that, and there is a
sign that it was meant to hold for all values. In every other case it is unchecked, with the reason.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from derivjax.notes import explain
from derivjax.notes.conditions import ASSUMPTIONS, Structure, structure_in
from derivjax.notes.equation import Equation, Question
from derivjax.notes.errors import MAX_NESTING, Unreadable
from derivjax.notes.names import letter_of, literal, symbol_of
from derivjax.notes.page import Claim, Hint, Page
from derivjax.notes.readings import Misfit, is_empty, likeliest, true_reading
from derivjax.notes.repairs import Repair, Repairer
from derivjax.notes.scope import Definition
from derivjax.notes.syntax import Node, names_in, parts, split_scripts, unwrapped, walk
from derivjax.notes.trial import Witness, check_equation, glance, holds

_MOST_HINTS = 5
_OPEN = "true or false, depending on"
_CURVES = ("exp", "log", "sigmoid", "tanh", "max", "softplus")
_LIKELY = {"simplex": ("y", "t", "p"), "symmetric": ("S", "K", "C", "H", "Q", "P")}  # of an undeclared symbol


class Verdict(NamedTuple):
    verdict: Literal["pass", "fail", "unchecked"]
    lines: tuple[str, ...] = ()


class Falsity(NamedTuple):
    """A claim that does not hold as we read it."""

    equation: Equation
    evidence: Witness | Misfit


def _unchecked(*lines: str) -> Verdict:
    return Verdict("unchecked", (lines[0][0].upper() + lines[0][1:].rstrip(".") + ".", *lines[1:]))


class Judge:
    def __init__(self, page: Page, seed: int) -> None:
        self.page, self.seed = page, seed
        self.adopted: set[Definition] = set(page.restated)
        self.is_chain_in_doubt = False
        self.decided: set[tuple[Node, Node]] = set()  # the sides of claims that passed or failed

    def __call__(self, claim: Claim) -> Verdict:
        """Claims must come in the page's order: one that turns out to be a new definition counts as one afterwards."""
        self.is_chain_in_doubt &= claim.continues
        try:
            verdict = self._judge(claim)
        except Unreadable as reason:
            verdict = _unchecked(str(reason))
        except RecursionError:
            verdict = _unchecked(f"written out, it nests deeper than the limit of {MAX_NESTING} allows")
        if verdict.verdict != "unchecked":
            self.decided.add((claim.left, claim.right))
        elif claim.redefinitions and claim.right.kind != "unreadable" and _OPEN not in verdict.lines[0]:
            self.adopted.update(claim.redefinitions)
        return verdict

    def _judge(self, claim: Claim) -> Verdict:
        question = Question((claim.left, claim.right), claim.scope._replace(adopted=self.adopted), claim.conditions)
        outcome = self._outcome(question)
        if claim.later and not (isinstance(outcome, Verdict) and outcome.verdict == "pass"):
            adopted = self.adopted - set(claim.redefinitions)
            later = replace(question, scope=claim.later._replace(adopted=adopted))
            second = self._outcome(later)
            if isinstance(second, Falsity) or second.verdict == "pass":
                is_better = isinstance(second, Verdict) or isinstance(outcome, Verdict) or self._is_unsure(outcome)
                question, outcome = (later, second) if is_better else (question, outcome)
        if isinstance(outcome, Verdict):
            return outcome
        if claim.equation:
            return _unchecked(f"it does not hold for all values, and {claim.equation}")
        return self._excused(claim, outcome) or self._conclude(claim, self._with_structures(claim, outcome))

    def _with_structures(self, claim: Claim, falsity: Falsity) -> Falsity:
        """The same claim, found false among the symmetric or one-hot arrays that the page speaks of."""
        question = falsity.equation.question
        firm, facts = self._structures(falsity.equation)[0], self._hints(claim, falsity.equation)[1]
        known = tuple(hint.condition for hint in facts if structure_in(hint.condition.relation))
        if not firm and not known:
            return falsity
        outcome = self._outcome(replace(question, conditions=question.conditions + known, structures=tuple(firm)))
        return outcome if isinstance(outcome, Falsity) else falsity

    def _is_unsure(self, falsity: Falsity) -> bool:
        equation = falsity.equation
        return isinstance(falsity.evidence, Misfit) or bool(equation.reading.doubts or equation.guesses())

    def _outcome(self, question: Question) -> Verdict | Falsity:
        try:
            equation = likeliest(question)
        except Unreadable as reason:
            return _unchecked(str(reason))
        if isinstance(equation, Misfit):
            return Falsity(equation.equation, equation)
        result = check_equation(equation, self.seed)
        if result is None:
            return _unchecked("too few points were found at which both sides have a value", *explain.how_read(equation))
        if result is True:
            return _unchecked(equation.reading.idle_derivatives[0]) if is_empty(equation) else Verdict("pass")
        if other := true_reading(equation, self.seed):
            if not other[1]:
                return Verdict("pass")
            questions = " and ".join(dict.fromkeys(fork.question for fork in other[1] if fork.question))
            guesses = other[0].guesses() if "shape" in questions else []
            paste = [f"It holds with {explain.declarations_to_paste(other[0], guesses)}"] if guesses else []
            return _unchecked(f"it is {_OPEN} {questions}", *paste)
        return Falsity(equation, result)

    def _excused(self, claim: Claim, falsity: Falsity) -> Verdict | None:
        """The verdict, if something else on the page makes the claim true."""
        for question, verdict in self._excuses(claim, falsity.equation):
            try:
                equation = likeliest(question)
                if isinstance(equation, Misfit) or is_empty(equation) or not holds(equation, self.seed):
                    continue
            except Unreadable:
                continue
            sides = glance(equation)
            if sides and (
                np.abs(sides[0]).max(initial=0) > 1e-9
                or (not equation.zeros and question.scope == falsity.equation.question.scope)
            ):
                return verdict
        return None

    def _excuses(self, claim: Claim, equation: Equation) -> Iterator[tuple[Question, Verdict]]:
        question, place = equation.question, self.page.history.place
        cases, facts = self._hints(claim, equation)
        for hints in [*([hint] for hint in cases), *([hint] for hint in facts), *[facts] * (len(facts) > 1)]:
            adopted = {*question.scope.adopted, *(found for hint in hints for found in hint.definitions)}
            conditions = tuple(hint.condition for hint in hints if not hint.definitions)
            scope = question.scope._replace(adopted=adopted) if len(conditions) < len(hints) else question.scope
            given = " and ".join(f"{hint.condition.relation} ({place(hint.condition.line)})" for hint in hints)
            verdict = Verdict("pass", (f"Given {given}.",))
            if any(hint in cases and self._fixes_a_number(hint, equation) for hint in hints):
                verdict = _unchecked(f"it holds only if {given}", _assume(str(conditions[0].relation)))
            yield replace(question, scope=scope, conditions=question.conditions + conditions), verdict
        firm, unsure = self._structures(equation)
        known = tuple(hint.condition for hint in facts if structure_in(hint.condition.relation))
        for structures in [firm, *([found] for found in unsure), *[firm + unsure] * (len(firm + unsure) > 1)]:
            if structures:
                given = ", ".join(ASSUMPTIONS[kind].replace("#", letter) for letter, kind in structures)
                verdict = _unchecked(f"it holds only if {given}", _assume(given))
                verdict = Verdict("pass", (f"Given {given}, as the text says.",)) if structures is firm else verdict
                yield replace(question, conditions=question.conditions + known, structures=tuple(structures)), verdict

    def _fixes_a_number(self, hint: Hint, equation: Equation) -> bool:
        """Prose such as "with \\lambda = 0" more often makes an aside than sets a condition."""
        symbol = symbol_of(hint.condition.relation.args[0])
        variables = [term.data for term in equation.graph.among(-1, "variable")]
        is_number = symbol and any(v.name == symbol.stem and not v.is_discrete and v.name != "y" for v in variables)
        return bool(is_number) and hint.condition.relation.text == "="

    def _hints(self, claim: Claim, equation: Equation) -> tuple[list[Hint], list[Hint]]:
        """The cases that the text next to a claim speaks of, and the equations that the page has stated before it."""
        survey, reading = self.page.history.survey, equation.reading
        cases, facts = [], []
        may_use_displays = claim.continues or claim.is_continued or _starts_with_definition(equation)
        for hint in reversed(self.page.hints):
            relation = hint.condition.relation
            is_own = relation.args == (claim.left, claim.right) or relation.args in self.decided
            if is_own or hint.block > claim.block or (hint.is_displayed and hint.condition.line > claim.line):
                continue
            letters = names_in(relation) - survey.sizes - {"T", r"\top", "I"}
            subject = symbol_of(relation.args[0])
            is_value = subject is not None and literal(relation.args[1]) is not None and not subject.rest
            is_entry = is_value and subject is not None and any(literal(item) is not None for item in subject.items)
            if relation.text != "=" or letters <= survey.index_letters | {"k"} or (is_value and not is_entry):
                is_near = hint.block >= claim.block - 1 and not hint.is_displayed
                cases += [hint] * (is_near and letters <= reading.mentioned)
            elif (letters - survey.index_letters) & reading.mentioned:
                is_derivative = _gives_derivative(equation) and not hint.definitions
                is_allowed = structure_in(relation) or not hint.is_displayed or (may_use_displays and not is_derivative)
                facts += [hint] * bool(is_allowed or (hint.definitions and _gives_derivative(equation)))
        unique = lambda hints: list({hint.condition.relation: hint for hint in hints}.values())[:_MOST_HINTS]
        return unique(cases), unique(facts)

    def _structures(self, equation: Equation) -> tuple[list[Structure], list[Structure]]:
        """What the prose says of the claim's arrays as it introduces them, and what it or convention only suggests."""
        arrays = [term.data for term in equation.graph.among(-1, "variable") if term.shape and not term.data.hidden]
        letters = {letter_of(variable.name) for variable in arrays}
        remarks = [remark for remark in self.page.remarks if remark.structure.letter in letters]
        firm = [remark.structure for remark in remarks if remark.is_firm]
        unsure = [remark.structure for remark in remarks]
        said = {remark.structure.kind for remark in self.page.remarks if not remark.structure.letter}
        if self.page.history.survey.from_zero:
            unsure += [Structure(letter, "leading one") for letter in letters & {"x", "X"}]
        for variable, kind in itertools.product(arrays, ASSUMPTIONS):
            letter, rank = letter_of(variable.name), len(variable.shape)
            is_likely = letter in _LIKELY.get(kind, ())
            fits = {"symmetric": rank == 2, "orthonormal": rank == 2, "simplex": is_likely}.get(kind, True)
            if fits and (
                (kind in said and (is_likely or not variable.declared)) or (is_likely and not variable.declared)
            ):
                unsure.append(Structure(letter, kind))
        return list(dict.fromkeys(firm)), [found for found in dict.fromkeys(unsure) if found not in firm][:_MOST_HINTS]

    def _conclude(self, claim: Claim, falsity: Falsity) -> Verdict:
        equation, evidence = falsity
        if isinstance(evidence, Misfit):
            return self._conclude_misfit(claim, evidence)
        details = (*explain.how_read(equation), *explain.counterexample(equation, evidence))
        strangers, doubts = equation.strangers(1), list(equation.reading.doubts)
        doubts += ["an earlier step of its chain rests on something unknown"] * self.is_chain_in_doubt
        doubts += ["its shapes are only a guess"] * (sum(equation.reading.choices.picks.values()) > 2)
        is_meant = self._is_meant(claim, equation)
        repair = Repairer(equation, self.seed).find(shapes_fit=True)
        may_be_new = bool(claim.redefinitions and strangers)
        is_unsure = bool(doubts) or may_be_new or any(not variable.declared for variable in strangers)
        if repair and _convinces(repair, is_meant, is_unsure):
            return Verdict("fail", (repair.message, *details))
        self.is_chain_in_doubt = True
        if may_be_new or (claim.redefinitions and self._reads_as_new(claim, equation)):
            name = claim.redefinitions[0].name
            return _unchecked(f"it differs from the earlier {name}, and is taken as a new definition; write := for one")
        if doubts:
            return _unchecked(f"it is false as read, but {doubts[0]}", *details)
        if strangers and is_meant:
            names = ", ".join(map(str, strangers))
            return _unchecked(
                f"it is false as read, but only its right side has {names}, which no formula defines", *details
            )
        if not is_meant:
            return _unchecked("it does not hold for all values, and reads as an equation or a condition", _SKIP)
        if any(part.kind == "number" and "." in part.text for side in equation.reading.sides for part in walk(side)):
            if np.allclose(evidence.left, evidence.right, rtol=0.02, atol=0.005):
                return _unchecked(r"it holds only to the digits shown; write \approx for a rounded value")
        self.is_chain_in_doubt = False
        if claim.redefinitions and self._old(claim).section != claim.redefinitions[0].section:
            self.adopted.update(claim.redefinitions)
            details += ("If this is meant as a new definition, write := in place of =.",)
        return Verdict("fail", ("The two sides differ.", *details))

    def _conclude_misfit(self, claim: Claim, misfit: Misfit) -> Verdict:
        equation, error = misfit
        if not equation.is_left_sound:
            return _unchecked(f"its left side cannot be read: {error}", *_paste(equation, error.culprits))
        is_meant = claim.continues or _gives_derivative(equation) or _starts_with_definition(equation)
        repair = Repairer(equation, self.seed).find(shapes_fit=False) if error.certain else None
        details = (f"Shapes do not match: {error}.", *explain.how_read(equation))
        if repair and _convinces(repair, is_meant, is_unsure=False):
            return Verdict("fail", (repair.message, *details))
        is_sure = error.certain and not equation.guesses(error.culprits) and not equation.reading.doubts
        is_new = claim.redefinitions and self._old(claim).section != claim.redefinitions[0].section
        if is_sure and not is_new and not self.is_chain_in_doubt and (is_meant or not equation.reading.terms):
            return Verdict("fail", details)
        return _unchecked(f"no reading was found in which the shapes fit: {error}", *_paste(equation, error.culprits))

    def _is_meant(self, claim: Claim, equation: Equation) -> bool:
        """Whether there is a sign that the claim was meant to hold for all values."""
        if not equation.variables or (_gives_derivative(equation) and not _balances_derivatives(equation)):
            return True
        if any(literal(side) is not None or side.text == "I" for side in equation.reading.sides):
            return False
        is_balanced = not equation.strangers(0) and not equation.strangers(1)
        uses_definition = any(
            isinstance(term.data, Definition) for term in equation.graph.among(equation.below, "named")
        )
        is_rewriting = is_balanced and (uses_definition or claim.is_continued)
        return (
            claim.continues or is_rewriting or (_starts_with_definition(equation) and not _ends_with_symbol(equation))
        )

    def _old(self, claim: Claim) -> Definition:
        new = claim.redefinitions[len(claim.redefinitions) // 2]
        return next(claim.scope._replace(adopted=self.adopted).definitions(new.name))

    def _reads_as_new(self, claim: Claim, equation: Equation) -> bool:
        """Whether a later section gives a name to something of another kind, as a page of several models does."""
        old, new = self._old(claim), claim.redefinitions[0]
        curves = [
            {t.data for t in equation.graph.among(side.below, "entrywise") if t.data in _CURVES}
            for side in equation.sides
        ]
        is_stale = any(
            used.line > old.line and used.name in names_in(old.body) and used in self.adopted
            for used in equation.reading.bodies
        )
        is_other = bool(curves[0]) != bool(curves[1]) or old.arguments != new.arguments or bool(equation.strangers(0))
        return is_stale or (old.section != new.section and is_other)


_SKIP = "Put <!-- derivjax: skip --> before a formula that is not an identity."


def _assume(conditions: str) -> str:
    return f"If that is meant, write <!-- derivjax: assume {conditions} -->"


def _paste(equation: Equation, culprits: int) -> list[str]:
    guesses = equation.guesses(culprits)
    return [f"Declare the shapes, as in {explain.declarations_to_paste(equation, guesses)}"] if guesses else []


def _convinces(repair: Repair, is_meant: bool, is_unsure: bool) -> bool:
    """Dropping a term or changing an index can make a mere equation true, so those show a slip only where all is known."""
    if repair.kind in ("term", "index", "factor"):
        return not is_unsure and (is_meant or (repair.kind == "term" and not repair.is_trivial))
    return is_meant or not repair.is_trivial


def _is_derivative(side: Node) -> bool:
    core = split_scripts(unwrapped(side.args[0] if side.kind == "minus" else side))[0]
    core = unwrapped(core.args[0] if core.kind == "at" else core)
    head = symbol_of(core.args[0]) if core.kind == "call" else symbol_of(unwrapped(side))
    is_primed = bool(head and head.primes) or (core.kind == "apply" and "'" in str(core.args[0]))
    return core.kind == "derivative" or (is_primed and core.kind != "name") or str(side).endswith(")'")


def _gives_derivative(equation: Equation) -> bool:
    return any(map(_is_derivative, equation.reading.sides))


def _balances_derivatives(equation: Equation) -> bool:
    r"""Whether it has the form of \nabla f = \lambda \nabla g, which is an equation to be solved."""
    has_derivative = lambda side: any(_is_derivative(factor) for factor in parts(side, "product"))
    return (
        all(map(has_derivative, equation.reading.sides)) and hasattr(equation, "sides") and bool(equation.strangers(1))
    )


def _starts_with_definition(equation: Equation) -> bool:
    left = equation.reading.sides[0] if equation.reading.sides else Node("unreadable")
    symbol = symbol_of(left.args[0] if left.kind == "call" else left)
    return symbol is not None and any(equation.reading.scope.defined_with(letter_of(symbol.stem)))


def _ends_with_symbol(equation: Equation) -> bool:
    """As in h(x) = y, which says when a prediction is right."""
    return symbol_of(equation.reading.sides[1]) is not None
