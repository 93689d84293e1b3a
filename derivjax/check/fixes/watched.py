"""The hand derivative and f, called for real under watch: what they are made of, and what an edit makes of them."""

import ast
import contextlib
import re
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import jax
import numpy as np

from derivjax.check.errors import Mismatch
from derivjax.check.fixes import source
from derivjax.check.fixes.editable import is_editable
from derivjax.check.fixes.numbers import Clues
from derivjax.check.fixes.scopes import forward_sites, shared_helpers
from derivjax.check.fixes.settings import Moves, Settings
from derivjax.check.fixes.sites import Site, Sites, is_floating_value, last_name, names_at, role_of_arguments, seen
from derivjax.check.fixes.switches import Switches
from derivjax.check.fixes.trials import Baseline, Bench, Listener, Stopped
from derivjax.check.fixes.undoing import Effects, NoSearch, Undo
from derivjax.check.fixes.usage import Usage
from derivjax.check.frontends.jax import LoopGuard, new_traces
from derivjax.check.jaxpr import internals
from derivjax.check.jaxpr.interpreter import Program
from derivjax.check.problem.agreement import is_repeat
from derivjax.check.problem.analytic import Answer
from derivjax.check.problem.arguments import Arguments
from derivjax.check.problem.function import Function
from derivjax.check.problem.space import Point
from derivjax.check.sampling.sampler import Sampler
from derivjax.check.state.guard import guarded_roots

_MOST_ITEMS = 12
_SLOW = 0.25  # seconds for one call; a search needs dozens
_BESIDE = 1e-4  # the relative distance of a point that is like another, but that no cache of the user's has met


class NoSource(Exception):
    """There is no code to edit, or it cannot be run under watch."""


class WatchedCode:
    """`point` is one at which the claim fails, and `other` any other. Raises `NoSource` or `NoSearch`."""

    def __init__(self, sampler: Sampler, home: str, point: Point, other: Point) -> None:
        self._sampler, self._problem, self._traces = sampler, sampler.problem, new_traces()
        self._baselines: dict[Any, Baseline] = {}
        self.clues, start = Clues(), time.monotonic()
        before = self._hand(point)  # after this, a helper that remembers its results no longer runs, and is left alone
        if before and before.raised:
            raise NoSource
        if time.monotonic() - start > _SLOW:
            raise NoSearch(f"one call of {self._problem.claim.hand_name} takes over {_SLOW} s, and a search needs many")
        f, hand = self._problem.f, self._problem.hand
        with self._retracing(hand.program):
            called = source.functions_run_by(lambda: self._hand(point), home)
        if not called:
            raise NoSource
        with self._retracing(f.program):
            called_by_f = source.functions_run_by(lambda: self._look_into_f(point), home)
        stages = any(program and not _is_eager(program) for program in (f.program, hand.program))
        self._is_traced = stages or any(one.traced for one in (*called.values(), *called_by_f.values()))
        self.definitions = source.definitions(called_by_f | called)
        own = [d for d in self.definitions if id(d.called.code) in called]
        if not own:
            raise NoSource
        self._shared = shared_helpers(own)
        self.bench = Bench(self.definitions, _shared_cells(own, self.definitions))
        self.sites: Sites = self.bench.sites
        self.texts = "\n".join(d.file.segment(d.node) for d in self.definitions)
        given = self._problem.arguments.unvaried()
        functions = [function for definition in self.definitions for function in definition.functions]
        self.undo = Undo([*guarded_roots(), given, *functions], self._watch_ordinary_calls(point))
        with self.undo.afterwards():
            self._learn(point, before)
            self._find_nondeterministic_sites(point, other)
            self._find_forward_pass(point)
            self._find_settings(given, point, other)

    def _retracing(self, program: Program | None) -> contextlib.AbstractContextManager[Any]:
        """A scope in which the function of this program runs all of its Python."""
        if _is_eager(program):
            return contextlib.nullcontext()
        return self._traces()

    def _watch_ordinary_calls(self, point: Point) -> Effects:
        """Notes the clues in f, what each called name stands for, and what the two functions write to."""
        effects = Effects(self.sites.numbered)

        def in_either(site: Site, value: Any, frame: FrameType) -> None:
            self._note_callee(site, value)
            effects.note(site, value, frame)

        def in_f(site: Site, value: Any, frame: FrameType) -> None:
            in_either(site, value, frame)
            self.clues.note(site, value, frame)

        with self.fresh_traces(), self.bench.telling(in_f):
            self._look_into_f(point)
        program = self._problem.f.program
        if program:
            self.clues.words |= dict.fromkeys(eqn.primitive.name for eqn in internals.equations(program.jaxpr))
        with self.fresh_traces(), self.bench.telling(in_either):
            self._hand(self._beside(point))
        return effects

    def _note_callee(self, site: Site, value: Any) -> None:
        if getattr(site.parent, "func", None) is site.node:
            site.callee = role_of_arguments(value, self.bench)

    def _learn(self, point: Point, before: Answer | None) -> None:
        words, scopes, turns = {last_name(node) for node in self.sites}, {}, iter(range(len(self.sites)))
        words |= {name for d in self.definitions for name in d.called.code.co_varnames}

        def in_hand(site: Site, value: Any, frame: FrameType) -> None:
            if site.turn >= 0:
                return
            line = id(frame.f_code), site.node.lineno
            if line not in scopes:
                scopes[line] = names_at(frame, self.bench.outer, words)
            site.turn, site.seen, site.names = next(turns), seen(value), scopes[line]
            if isinstance(value, tuple | list):
                site.items = tuple(map(is_floating_value, value[:_MOST_ITEMS]))
            self._note_callee(site, value)

        with self._eagerly(quickly=False), self.bench.telling(in_hand):
            after = self._hand(point)
        if (before is None) != (after is None) or (before and after and not is_repeat(before.claim, after.claim, 1e-7)):
            raise NoSource  # the file is not what was loaded
        self.sites.assign_roles()

    def _find_nondeterministic_sites(self, point: Point, other: Point) -> None:
        """An address differs from call to call, and a float that differs from point to point is data."""
        events = bytearray()
        with source.listening(lambda *_: events.append(0)):
            again = self._measure(point, self._hand)
        self.events, self.usual = len(events), self._baseline(point, self._hand)
        self.bench.nondeterministic_sites |= {number for number, _ in self.usual.settings ^ again.settings}

        def note(site: Site, value: Any, _: FrameType) -> None:
            if site.seen and site.seen.number is not None and site.seen != seen(value):
                site.varies = True
                if site.seen.kind == "f" and not _is_measure(site):
                    self.bench.nondeterministic_sites.add(site.number)

        with self._eagerly(quickly=False), self.bench.telling(note):
            self._hand(other)

    def _find_forward_pass(self, point: Point) -> None:
        """No site of a function that f runs is edited. But a function that returns the derivative may compute the value
        too, as a custom rule does, and then each edit of a site in it must be shown to leave that value alone."""
        problem, self._value_sites = self._problem, set()
        if problem.claim.returns_both:
            forward = set()
        else:
            forward = forward_sites(self.sites, self.clues.sites)
        private = (site for site in self.sites.numbered if site not in forward and site.definition not in self._shared)
        self.editable = [site for site in private if is_editable(site, self.sites)]
        equations = ()
        if problem.f.program:
            equations = internals.equations(problem.f.program.jaxpr)
        self._has_rules = problem.claim.is_operation or any(map(internals.is_users_rule, equations))
        if problem.claim.returns_both or self._has_rules:
            with self._eagerly(quickly=False), self.bench.telling(lambda site, *_: self._value_sites.add(site.number)):
                self._value(point)

    def _find_settings(self, given: dict[str, Any], point: Point, other: Point) -> None:
        """Chooses other values for the settings, and notes the numbers that even so stay as they are."""
        clues, problem, in_f, in_hand = self.clues, self._problem, Usage(self.sites), Usage(self.sites)
        self._probes = [self._beside(point).x, self._beside(other).x]
        switches = Switches(self.sites)
        self._values_of_f(problem.arguments, _both(in_f.note, switches.note))
        for at in (point, other):
            with self._eagerly(), self.bench.telling(_both(in_hand.note, switches.note)):
                self._hand(at)
        words = {*clues.words, *(last_name(node) for node in self.sites)}
        self.settings = settings = Settings(self.undo, problem.arguments, given, words)
        settings.choose(self._values_of_f, in_f.movable(), switches)
        for moves in settings.rounds():
            with settings.moved(moves) as arguments:
                self._values_of_f(arguments, in_f.note)
        self._note_fixed_numbers(in_f, in_hand)
        for names in {id(site.names): site.names for site in self.sites.numbered}.values():
            for name, found in list(names.values.items()):
                is_idle_switch = found.kind == "b" and not found.shape and not _is_read(name, clues)
                if name not in names.assigned and (is_idle_switch or clues.is_idle(found.number)):
                    del names.values[name]

    def _note_fixed_numbers(self, in_f: Usage, in_hand: Usage) -> None:
        clues, settings = self.clues, self.settings
        clues.unmoved = settings.unmoved()
        averaged = in_f.counts() | in_hand.counts()
        lengths = in_f.constants(of_counts=True) | (in_hand.constants(of_counts=True) & settings.sizes)
        if not clues.sites:  # without its source, f may use any of them
            lengths |= settings.sizes | {abs(number) for number in clues.unmoved if number}
        names = settings.named_sizes()
        whole_settings = names.keys() & in_f.constants(of_counts=True)
        computed = in_f.constants(of_counts=False)
        others = computed | whole_settings
        clues.constants = averaged | lengths | others
        clues.sizes = clues.constants - others
        shared = {number for number in whole_settings if number in computed or names[number] > 1}
        clues.twofold = (others & (averaged | in_f.lengths)) | shared

    def _values_of_f(self, arguments: Arguments, listener: Listener = lambda *_: None) -> np.ndarray | None:
        """At the two probes; None if it raises or is not finite."""
        f = self._problem.f.with_arguments(arguments)
        with (
            contextlib.suppress(Exception),
            self._eagerly(quickly=False),
            self.bench.telling(listener),
        ):
            values = np.concatenate([f.for_real(x) for x in self._probes])
            return values if np.isfinite(values).all() else None
        return None

    def _beside(self, point: Point) -> Point:
        sampler = self._sampler
        return sampler.inside(sampler.near(_BESIDE, point.x), "edge", narrow=point.narrow) or point

    def _look_into_f(self, point: Point) -> None:
        f, sampler = self._problem.f, self._sampler
        x = sampler.space.fold(sampler.near(_BESIDE, point.x), sampler.rng)
        with contextlib.suppress(Exception):
            if sampler.space.admits(x):
                f.for_real(x)
        f.for_real(point.x, example=True)  # JAX may compile anew, so there is no time limit

    def fresh_traces(self) -> contextlib.AbstractContextManager[Any]:
        """A scope in which `jit` runs the user's Python again. Every operation is compiled anew in it, so code that JAX
        never traces goes without."""
        if self._is_traced:
            return new_traces()()
        return contextlib.nullcontext()

    @contextlib.contextmanager
    def _eagerly(self, *, quickly: bool = True) -> Iterator[None]:
        """So that Python runs on every call, and nothing that a trial traces or writes is met again."""
        with self.undo.afterwards(quickly=quickly), contextlib.ExitStack() as scopes:
            if self._is_traced:
                scopes.enter_context(self._traces())
                scopes.enter_context(jax.disable_jit())
                scopes.enter_context(LoopGuard().active())
            yield

    def _hand(self, point: Point) -> Answer | None:
        try:
            return self._problem.hand(point, for_real=True)
        except Mismatch:
            return None

    def _value(self, point: Point, f: Function | None = None) -> np.ndarray:
        """That of f, as the code that computes the derivative gives it."""
        f = f or self._problem.f
        if self._has_rules:
            return f.while_differentiated(point.x)
        return f.for_real(point.x)

    def _measure(self, point: Point, call: Callable[[Point], Any]) -> Baseline:
        baseline = Baseline()
        with self._eagerly(), self.bench.telling(baseline.note):
            result = call(point)
        if call == self._value:
            baseline.value = result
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
        """An edit must not bend f to the derivative."""
        if site.number not in self._value_sites:
            return False
        value = self._edited(site, formula, point, self._value)
        return value is None or not is_repeat(self._baseline(point, self._value).value, value, self._problem.f.eps)

    def changes_f_when_moved(self, site: Site, applied: Callable[[], Any], moves: Moves, point: Point) -> bool:
        """The same at other settings, where the site may bear on the value. `applied` is the scope of the edit."""
        if site.number not in self._value_sites:
            return False
        values = []
        for scope in (contextlib.nullcontext, applied):
            with self.settings.moved(moves) as arguments, scope(), self._eagerly():
                values.append(self._value(point, self._problem.f.with_arguments(arguments)))
        return not is_repeat(values[0], values[1], self._problem.f.eps)


def _both(first: Listener, second: Listener) -> Listener:
    def listener(site: Site, value: Any, frame: FrameType) -> None:
        first(site, value, frame)
        second(site, value, frame)

    return listener


def _is_eager(program: Program | None) -> bool:
    """Whether it is known to run all of its Python on every call."""
    return program is not None and not internals.stages_users_code(program.jaxpr)


def _is_read(name: str, clues: Clues) -> bool:
    """Whether f reads the last part of a name such as `self.flag` or `options["flag"]`."""
    return re.findall(r"\w+", name)[-1] in clues.words


def _is_measure(site: Site) -> bool:
    """Whether it is a float that may stand for a size or a time."""
    is_step = isinstance(site.parent, ast.Slice | ast.keyword)
    return is_step or last_name(getattr(site.parent, "func", site.parent)) in ("arange", "sleep")


def _shared_cells(own: list[source.Definition], every: list[source.Definition]) -> source.Cells:
    """What f takes from an enclosing function that is the hand derivative's too."""
    cells = {}
    for definition in every:
        scopes = [node for node in definition.around if isinstance(node, source.Scope)]
        if len(definition.functions) == 1 and scopes and all(scopes[-1] in d.around for d in own):
            cells |= zip(definition.called.code.co_freevars, definition.functions[0].__closure__ or ())
    return source.Cells(cells)
