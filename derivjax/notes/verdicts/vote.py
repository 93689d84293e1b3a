"""Each ambiguity gets one option for a whole section: the one under which most of its claims are true."""

import collections
import contextlib
from collections.abc import Hashable, Sequence
from dataclasses import replace

from derivjax.notes.meaning.calculus import LAYOUTS
from derivjax.notes.meaning.choices import Weight
from derivjax.notes.verdicts.equation import HORIZON, Equation
from derivjax.notes.verdicts.readings import (
    Picks,
    is_true,
    likeliest,
)
from derivjax.notes.verdicts.redefinitions import Redefinitions
from derivjax.notes.verdicts.settled import Settled, contained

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
        voters: dict[Hashable, dict[int, list[Settled]]] = collections.defaultdict(dict)
        pinned: dict[Hashable, int] = {}
        for settled in section:
            if (true := settled.true_reading) and not self.names.forbids(settled.claim, settled.equation, true):
                for key, option in true.reading.choices.taken().items():
                    voters[key].setdefault(option, []).append(settled)
                    if true.reading.choices.forks[key].weight is Weight.EITHER:
                        pinned[key] = option
        usual = {}
        for key, options in voters.items():
            votes = {option: len(found) for option, found in options.items()}
            if key in pinned and len(options) > 1:  # most claims are true either way, and those have no say
                others = lambda option, options=options: [s for o in options if o != option for s in options[o]]
                votes = {o: votes[o] + sum(self._holds_with(s, key, o) for s in others(o)) for o in options}
            best = max(sorted(votes), key=votes.__getitem__)
            if key == HORIZON:  # most claims are true at any horizon
                best = int(len(options.get(1, ())) > 1)
            if key in LAYOUTS:  # an author keeps to one from section to section
                self.layouts.update({(key, option): count for option, count in votes.items()})
                usual[key] = int(self.layouts[key, 1] > 1)
            elif key in pinned or votes.get(best, 0) > 1 or not options.get(best, section)[0].rival:
                usual[key] = best
        return usual, {key: usual[key] for key in pinned}

    def _holds_with(self, settled: Settled, key: Hashable, option: int) -> bool:
        true = settled.true_reading
        assert true
        with contextlib.suppress(Exception):
            return is_true(likeliest(true.question, {**true.reading.choices.picks, key: option}, [key]), self.seed)
        return False

    def _conform(self, settled: Settled, usual: Picks, pinned: Picks) -> None:
        """Read a claim as its section does."""
        if not (equation := settled.equation):
            return
        true, own = settled.true_reading, equation.reading.choices.taken()
        taken = true.reading.choices.taken() if true else {}
        is_unsure = lambda key: bool(true) and true.reading.choices.forks[key].weight is Weight.UNSURE
        guessed = {key: usual.get(key) for key in taken if is_unsure(key) and taken[key] != own.get(key, 0)}
        # To leave out a step of the chain rule is a slip, though it looks the same as forgetting an earlier section.
        if true and HORIZON in guessed and equation.reading.bodies.keys() - true.reading.bodies.keys():
            guessed[HORIZON] = None if any(side.order for side in true.sides) else guessed[HORIZON]
        if true and all({**pinned, **guessed}.get(key, option) == option for key, option in taken.items()):
            if not self.names.forbids(settled.claim, equation, true):
                settled.outcome, settled.seems_true, settled.rival = true, True, None
        elif any(usual.get(key, option) != option for key, option in own.items() if key != HORIZON):
            before = replace(settled)
            settled.read(settled.question, self.seed, {**own, **usual, HORIZON: own[HORIZON]}, pinned)
            is_misfit = not isinstance(settled.outcome, Equation) and isinstance(before.outcome, Equation)
            if is_misfit and not before.seems_true:
                settled.outcome = before.outcome
            settled.rival = None if settled.seems_true else true
        if any(taken.get(key) and self.layouts[key, 0] > 1 for key in LAYOUTS):
            settled.rival = None

    def _is_followed(self, settled: Settled, later: Sequence[Settled]) -> bool:
        for new in settled.claim.redefinitions:
            key = "definition", new
            users = [s for s in later if s.seems_true and s.equation and new in s.equation.reading.bodies]
            if any(not self._holds_with(user, key, 1) for user in users[:_CONFIRMING]):
                return True
        return False
