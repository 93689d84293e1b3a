"""The hand derivative and f, called for real under watch: what they are made of, and what an edit makes of them."""

import ast
import contextlib
import inspect
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import jax
import numpy as np

from derivjax.check.diagnose.fixes import source
from derivjax.check.diagnose.fixes.numbers import Clues
from derivjax.check.diagnose.fixes.sites import Site, Sites, last_name, names_at, role_of_arguments, seen
from derivjax.check.diagnose.fixes.trials import Baseline, Bench, Stopped
from derivjax.check.errors import Mismatch
from derivjax.check.frontends.jax import new_traces, trace
from derivjax.check.jaxpr import internals
from derivjax.check.problem.analytic import Answer
from derivjax.check.problem.function import is_repeat
from derivjax.check.problem.problem import Problem
from derivjax.check.problem.space import Point

_MOST_ITEMS = 12
_SLOW = 0.25  # seconds for one call; a search needs dozens


class NoSource(Exception):
    """There is no code to edit, or it cannot be run under watch."""


class Subject:
    """`point` is one at which the claim fails, and `other` any other. Raises `NoSource`."""

    def __init__(self, problem: Problem, home: str, point: Point, other: Point) -> None:
        self._problem, self._traces = problem, new_traces()
        self._baselines: dict[Any, Baseline] = {}
        self.clues, start = Clues(), time.monotonic()
        before = self._hand(point)  # after this, a helper that remembers its results no longer runs, and is left alone
        if time.monotonic() - start > _SLOW or (before and before.raised):
            raise NoSource
        with self._traces():
            called = source.functions_run_by(lambda: self._hand(point), home)
        self._jit_off = any(one.traced for one in called.values())
        if not called:
            raise NoSource
        with new_traces()():
            called_by_f = source.functions_run_by(lambda: self._look_into_f(point), home)
        self.definitions = source.definitions(called_by_f | called)
        own = [d for d in self.definitions if id(d.called.code) in called]
        if not own:
            raise NoSource
        self.bench = Bench(self.definitions, _lent(own, self.definitions))
        self.sites: Sites = self.bench.sites
        self.texts = "\n".join(d.file.segment(d.node) for d in self.definitions)
        self._learn(point, before)
        self._find_settings(point, other)

    def _learn(self, point: Point, before: Answer | None) -> None:
        words, scopes, turns = {last_name(node) for node in self.sites}, {}, iter(range(len(self.sites)))
        words |= {name for d in self.definitions for name in d.called.code.co_varnames}

        def note_callee(site: Site, value: Any) -> None:
            if getattr(site.parent, "func", None) is site.node:
                site.callee = role_of_arguments(value, self.bench)

        def in_f(site: Site, value: Any, frame: FrameType) -> None:
            note_callee(site, value)
            self.clues.note(site, value, frame)

        def in_hand(site: Site, value: Any, frame: FrameType) -> None:
            if site.turn < 0:
                if (line := (id(frame.f_code), site.node.lineno)) not in scopes:
                    scopes[line] = names_at(frame, self.bench.outer, words)
                site.turn, site.seen, site.names = next(turns), seen(value), scopes[line]
                items = list(map(seen, value[:_MOST_ITEMS])) if isinstance(value, tuple | list) else []
                site.items = tuple(bool(item and item.is_floating) for item in items)
                note_callee(site, value)

        with new_traces()(), self.bench.telling(in_f):
            self._look_into_f(point)
        if program := self._problem.f.program:
            self.clues.words |= dict.fromkeys(eqn.primitive.name for eqn in internals.equations(program.jaxpr))
        with self._eagerly(), self.bench.telling(in_hand):
            after = self._hand(point)
        if (before is None) != (after is None) or (before and after and not is_repeat(before.claim, after.claim, 1e-7)):
            raise NoSource  # the file is not what was loaded
        self.sites.assign_roles()

    def _find_settings(self, point: Point, other: Point) -> None:
        """An address differs from call to call, and a float that differs from point to point is data."""
        events = bytearray()
        with source.listening(lambda *_: events.append(0)):
            again = self._measure(point, self._hand)
        self.events, self.usual = len(events), self._baseline(point, self._hand)
        self.bench.restless |= {number for number, _ in self.usual.settings ^ again.settings}

        def note(site: Site, value: Any, _: FrameType) -> None:
            if site.seen and site.seen.number is not None and site.seen != seen(value):
                site.varies = True
                if site.seen.kind == "f" and not _is_measure(site):
                    self.bench.restless.add(site.number)

        with self._eagerly(), self.bench.telling(note):
            self._hand(other)

    def _look_into_f(self, point: Point) -> None:
        f = self._problem.f
        if f.program:
            trace(lambda x: f.output.read(f.call(x)), point.x)
        else:
            f.for_real(point.x)

    @contextlib.contextmanager
    def _eagerly(self) -> Iterator[None]:
        """So that Python runs on every call, and nothing that a trial traces is met again outside the search."""
        with self._traces(), jax.disable_jit() if self._jit_off else contextlib.nullcontext():
            yield

    def _hand(self, point: Point) -> Answer | None:
        try:
            return self._problem.hand(point, for_real=True)
        except Mismatch:
            return None

    def _f(self, point: Point) -> np.ndarray:
        with jax.disable_jit():
            return self._problem.f.for_real(point.x)

    def _measure(self, point: Point, call: Callable[[Point], Any]) -> Baseline:
        baseline = Baseline()
        with self._eagerly(), self.bench.telling(baseline.note):
            result = call(point)
        baseline.value = result if call == self._f else None
        return baseline

    def _baseline(self, point: Point, call: Callable[[Point], Any]) -> Baseline:
        key = hash(point.x.tobytes()), hash(point.probe.tobytes()), point.narrow, call.__name__
        if key not in self._baselines:
            self._baselines[key] = self._measure(point, call)
        return self._baselines[key]

    def _edited(self, site: Site, formula: str, point: Point, call: Callable[[Point], Any]) -> Any:
        try:
            baseline = self._baseline(point, call)
            with self._eagerly(), self.bench.editing(site, formula, baseline):
                return call(point)
        except (Stopped, Exception):
            return None

    def answer(self, site: Site, formula: str, point: Point) -> Answer | None:
        """None if it has the wrong shape, raises or was stopped."""
        answer = self._edited(site, formula, point, self._hand)
        return None if answer is None or answer.raised else answer

    def changes_f(self, site: Site, formula: str, point: Point) -> bool:
        """The two may share code, and a fix must not bend f to the derivative."""
        if site.number not in self.clues.sites:
            return False
        value = self._edited(site, formula, point, self._f)
        return value is None or not is_repeat(self._baseline(point, self._f).value, value, self._problem.f.eps)


def _is_measure(site: Site) -> bool:
    """Whether it is a float that may stand for a size or a time."""
    is_step = isinstance(site.parent, ast.Slice | ast.keyword)
    return is_step or last_name(getattr(site.parent, "func", site.parent)) in ("arange", "sleep")


def _lent(own: list[source.Definition], every: list[source.Definition]) -> dict[str, Any]:
    """What f takes from an enclosing function that is the hand derivative's too."""
    found = {}
    for definition in every:
        scopes = [node for node in definition.around if isinstance(node, source.Scope)]
        if len(definition.functions) == 1 and scopes and all(scopes[-1] in d.around for d in own):
            with contextlib.suppress(ValueError):  # a cell may be empty
                found |= inspect.getclosurevars(definition.functions[0]).nonlocals
    return found
