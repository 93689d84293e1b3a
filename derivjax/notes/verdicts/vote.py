"""Each ambiguity gets one option for a whole section: the one under which most of its claims are true."""

import collections
import contextlib
import itertools
from collections.abc import Hashable, Sequence

from derivjax.notes.meaning.calculus import LAYOUTS, MATRIX_LAYOUT
from derivjax.notes.meaning.choices import Weight
from derivjax.notes.verdicts.equation import HORIZON, Equation
from derivjax.notes.verdicts.readings import (
    Picks,
    is_true,
    likeliest,
)
from derivjax.notes.verdicts.redefinitions import Redefinitions
from derivjax.notes.verdicts.settled import Settled, contained

Voters = dict[int, list[Settled]]  # for each option of a fork, the claims that are true with it
_CONFIRMING = 4  # later claims that are asked whether they follow a new definition


class Vote:
    def __init__(self, names: Redefinitions, seed: int) -> None:
        self.names, self.seed = names, seed
        self.layouts = collections.Counter[tuple[Hashable, int]]()  # of the true claims so far

    def __call__(self, section: Sequence[Settled]) -> None:
        usual, pinned = self._tally(section)
        for settled in section:
            with contained(settled):
                self._conform(settled, usual, pinned)
        for n, settled in enumerate(section):
            settled.is_followed = not settled.seems_true and self._is_followed(settled, section[n + 1 :])

    def _tally(self, section: Sequence[Settled]) -> tuple[dict[Hashable, int], dict[Hashable, int]]:
        """The option that the true claims mostly take at each fork, and those of them that all claims must take."""
        voters: dict[Hashable, Voters] = collections.defaultdict(dict)
        binding: set[Hashable] = set()
        for settled in section:
            true = settled.true_reading
            if true is None or self.names.forbids(settled.claim, settled.equation, true):
                continue
            for key, option in _open_choices(true).items():
                voters[key].setdefault(option, []).append(settled)
                if true.choices.forks[key].weight is Weight.EITHER:
                    binding.add(key)
        winners = {key: self._winner(key, options, key in binding) for key, options in voters.items()}
        usual = {key: option for key, option in winners.items() if option is not None}
        return usual, {key: option for key, option in usual.items() if key in binding}

    def _winner(self, key: Hashable, voters: Voters, is_binding: bool) -> int | None:
        """None where only one claim speaks for an option that could hide a slip."""
        votes = {option: len(found) for option, found in voters.items()}
        if key in LAYOUTS:  # an author keeps to one from section to section
            self.layouts.update({(key, option): count for option, count in votes.items()})
            return 1 if self._transposed_layouts(key) > 1 else 0
        if is_binding:  # most claims are true either way, and those have no say
            for option, other in itertools.permutations(voters, 2):
                votes[option] += sum(self._holds_with(settled, key, option) for settled in voters[other])
        best = max(sorted(votes), key=votes.__getitem__)
        if key == HORIZON:  # most claims are true at any horizon
            return 1 if votes.get(1, 0) > 1 else 0
        return best if is_binding or votes[best] > 1 or not voters[best][0].rival else None

    def _transposed_layouts(self, key: Hashable) -> int:
        """Whoever writes a gradient as a row is likely to transpose the gradient by a matrix too."""
        keys = (MATRIX_LAYOUT, LAYOUTS[0]) if key == MATRIX_LAYOUT else (key,)
        return sum(self.layouts[each, 1] for each in keys)

    def _holds_with(self, settled: Settled, key: Hashable, option: int) -> bool:
        true = settled.true_reading
        assert true
        with contextlib.suppress(Exception):
            return is_true(likeliest(true.question, {**true.choices.picks, key: option}, [key]), self.seed)
        return False

    def _conform(self, settled: Settled, usual: Picks, pinned: Picks) -> None:
        """Read a claim as its section does."""
        equation, true = settled.equation, settled.true_reading
        if equation is None:
            return
        own = equation.choices.taken()
        if true and _is_borne_out(true, equation, usual, pinned):
            if not self.names.forbids(settled.claim, equation, true):
                settled.outcome, settled.seems_true, settled.rival = true, True, None
        elif any(usual.get(key, option) != option for key, option in own.items() if key != HORIZON):
            self._reread(settled, {**own, **usual, HORIZON: own[HORIZON]}, pinned)
        if true and self._breaks_with_layout(true):
            settled.rival = None

    def _reread(self, settled: Settled, start: Picks, pinned: Picks) -> None:
        true, outcome, was_true = settled.true_reading, settled.outcome, settled.seems_true
        settled.read(settled.question, self.seed, start, pinned)
        if isinstance(outcome, Equation) and not was_true and not isinstance(settled.outcome, Equation):
            settled.outcome = outcome
        settled.rival = None if settled.seems_true else true

    def _breaks_with_layout(self, true: Equation) -> bool:
        """Whether it needs a transposed layout that the page is known not to have. By a matrix, few pages have it."""
        transposed = [key for key, option in true.choices.taken().items() if option and key in LAYOUTS]
        if MATRIX_LAYOUT in transposed and self._transposed_layouts(MATRIX_LAYOUT) <= 1:
            return True
        return any(self.layouts[key, 0] > 1 for key in transposed)

    def _is_followed(self, settled: Settled, later: Sequence[Settled]) -> bool:
        for new in settled.claim.redefinitions:
            key = "definition", new
            users = [s for s in later if s.seems_true and s.equation and new in s.equation.reading.bodies]
            if any(not self._holds_with(user, key, 1) for user in users[:_CONFIRMING]):
                return True
        return False


def _open_choices(equation: Equation) -> dict[Hashable, int]:
    """The options that a reading takes, where a section should agree on them."""
    forks = equation.choices.forks
    return {key: option for key, option in equation.choices.taken().items() if forks[key].weight is not Weight.ANY}


def _is_borne_out(true: Equation, first: Equation, usual: Picks, pinned: Picks) -> bool:
    """Whether the section takes every option that the true reading of a claim needs."""
    for key, option in _open_choices(true).items():
        is_guess = true.choices.forks[key].weight is Weight.UNSURE and option != first.choices.picks.get(key, 0)
        if key == HORIZON and is_guess:
            # To leave out a step of the chain rule is a slip, though it looks like forgetting an earlier section.
            forgets = bool(first.reading.bodies.keys() - true.reading.bodies.keys())
            if any(side.order for side in true.sides) and (forgets or usual.get(key) != option):
                return False
        elif (usual.get(key) if is_guess else pinned.get(key, option)) != option:
            return False
    return True
