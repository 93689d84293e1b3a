"""Whether another formula for a defined name is a new definition, and which formula counts from then on."""

from derivjax.notes.pages.names import letter_of
from derivjax.notes.pages.page import Claim, Page
from derivjax.notes.pages.scope import Definition
from derivjax.notes.text.syntax import Node, names_in, walk
from derivjax.notes.verdicts.equation import Equation


class Redefinitions:
    def __init__(self, page: Page) -> None:
        self.adopted = frozenset(page.restated)  # a later claim may mean these, or the ones before
        self.replacing: set[Definition] = set(page.restated)  # those of them that are sure to mean something new

    def adopt(self, claim: Claim, *, is_sure: bool) -> None:
        is_circular = any(letter_of(new.name) in names_in(claim.right) for new in claim.redefinitions if new.arguments)
        if not is_circular and not _trails_off(claim.right):
            self.adopted |= set(claim.redefinitions)
            self.replacing.update(claim.redefinitions if is_sure else ())

    def goes_back(self, reading: Equation) -> bool:
        """Whether a reading prefers an old definition to the one that replaced it."""
        taken = reading.choices.taken()
        return any(taken.get(("definition", new)) for new in self.replacing)

    def forbids(self, claim: Claim, false: Equation | None, true: Equation) -> bool:
        """An old definition may be meant only by a claim that restates it, or has symbols that the new one lacks."""
        is_excused = claim.redefinitions or not (false and false.fits) or false is true or false.one_sided_variables(1)
        return not is_excused and self.goes_back(true)

    def reads_as_new(self, claim: Claim, false: Equation) -> bool:
        """It is announced, opens another section, has other shapes or symbols, or is made of redefined parts."""
        if not claim.redefinitions:
            return False
        new = claim.redefinitions[len(claim.redefinitions) // 2]
        old = next(claim.scope._replace(adopted=self.adopted).definitions(new.name))
        has_new_parts = any(used in self.adopted and used.line > old.line for used in false.reading.bodies)
        is_other = has_new_parts or old.section != new.section or not false.fits or bool(false.one_sided_variables(1))
        return claim.is_announced or is_other


def _trails_off(formula: Node) -> bool:
    """Whether it is a series, such as 1 + x + ..., which expands a definition and makes none."""
    return formula.kind == "sum" and any(part.kind == "dots" for part in walk(formula.args[-1]))
