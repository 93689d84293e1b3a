"""Whether another formula for a defined name is a slip or a new definition, and which formula counts from then on."""

from collections.abc import Hashable

from derivjax.notes.pages.names import letter_of
from derivjax.notes.pages.page import Claim, Page
from derivjax.notes.pages.scope import Definition
from derivjax.notes.text.syntax import Node, names_in, walk
from derivjax.notes.verdicts.equation import Equation

_FAMILIES = {
    **dict.fromkeys(("exp", "log", "sigmoid", "tanh", "softplus"), "exponential"),
    **dict.fromkeys(("max", "abs"), "kinked"),
}


class Redefinitions:
    def __init__(self, page: Page) -> None:
        self.adopted: set[Definition] = set(page.restated)  # a later claim may mean these, or the ones before
        self.replacing: set[Definition] = set()  # those of them that are sure to mean something new
        self.remarked = frozenset(page.restated)  # those in prose, which may only mention an alternative
        self.disputed: tuple[Definition, ...] = ()  # the last formula that failed, and may have been a new definition

    def adopt(self, claim: Claim) -> None:
        is_circular = any(letter_of(new.name) in names_in(claim.right) for new in claim.redefinitions if new.arguments)
        if claim.right.kind != "unreadable" and not is_circular and not _trails_off(claim.right):
            self.adopted.update(claim.redefinitions)

    def settled(self, claim: Claim, false: Equation) -> set[Hashable]:
        """The keys of the choices between a new and an old definition in which the old one cannot be meant.

        It may be meant only by a claim that restates it, or has symbols that the new one lacks.
        """
        if claim.redefinitions or false.strangers(1):
            return set()
        return {("definition", used) for used in false.reading.bodies if used in self.replacing}

    def is_in_new_section(self, claim: Claim) -> bool:
        return bool(claim.redefinitions) and self._old(claim).section != claim.redefinitions[0].section

    def is_surely_new(self, claim: Claim, false: Equation) -> bool:
        """Even if a repair would make it true: it is announced, or its section has redefined what it is made of."""
        if not claim.redefinitions:
            return False
        section = claim.redefinitions[0].section
        has_new_parts = any(used in self.replacing and used.section == section for used in false.reading.bodies)
        return claim.is_announced or (has_new_parts and self.is_in_new_section(claim))

    def reads_as_new(self, claim: Claim, false: Equation) -> bool:
        """Whether a name is given to something of another kind, as on a page that goes on to another model."""
        if not claim.redefinitions:
            return False
        old, new = self._old(claim), claim.redefinitions[0]
        if false.strangers(1) or any(used in self.adopted and used.line > old.line for used in false.reading.bodies):
            return True
        curves = [{t.data for t in false.graph.among(s.below, "entrywise")} & _FAMILIES.keys() for s in false.sides]
        before, after = ({_FAMILIES[curve] for curve in side} for side in curves)
        if after and after.isdisjoint(before) and not claim.is_continued:
            return True
        is_exercise = bool(new.arguments) and len(false.variables) == 1 and not claim.is_continued
        has_other_arguments = new.arguments not in (None, old.arguments) and len(false.variables) > 1
        is_other = is_exercise or curves[0] != curves[1] or (old.arguments is not None and has_other_arguments)
        return is_other and self.is_in_new_section(claim)

    def _old(self, claim: Claim) -> Definition:
        new = claim.redefinitions[len(claim.redefinitions) // 2]
        return next(claim.scope._replace(adopted=self.adopted).definitions(new.name))


def _trails_off(formula: Node) -> bool:
    """Whether it is a series, such as 1 + x + ..., which expands a definition and makes none."""
    return formula.kind == "sum" and any(part.kind == "dots" for part in walk(formula.args[-1]))
