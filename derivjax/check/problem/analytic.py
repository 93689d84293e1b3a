"""The hand derivative, as a function from a point to a claim."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from derivjax.check.arrays import dtype_of, has_jax_array
from derivjax.check.caching import cached_property
from derivjax.check.errors import InputError, Mismatch
from derivjax.check.frontends.calls import Caller
from derivjax.check.frontends.framework import JaxStyle, Style
from derivjax.check.frontends.jax import Mode, trace
from derivjax.check.frontends.numpy import Flag, watching
from derivjax.check.jaxpr import internals
from derivjax.check.jaxpr.interpreter import Program
from derivjax.check.jaxpr.primitives import EPS, eps_of
from derivjax.check.problem.agreement import is_repeat, reproduces, require_same, unrepeatable
from derivjax.check.problem.arguments import Arguments
from derivjax.check.problem.function import Function
from derivjax.check.problem.kinds import DerivativeKind, Mend
from derivjax.check.problem.overwrites import overwritten
from derivjax.check.problem.space import Point
from derivjax.check.raised import Raised
from derivjax.check.state.guard import guarded_reach, tracing

_PROJECTION = 8  # roundings of the largest entry, in a projection on a tangent space
_GARBLED = 0.5  # relative; no rounding parts a derivative in float64 this far from the same in the example's types


def _eps_of_answer(array: Any) -> float:
    """Zeros are exact in any type."""
    dtype = dtype_of(array)
    if dtype is None or eps_of(dtype) == EPS or not np.asarray(array).any():
        return EPS
    return eps_of(dtype)


class Answer(NamedTuple):
    """What the hand derivative says at one point."""

    claim: np.ndarray  # along the domain; NaN if the function raised
    eps: float = EPS  # of the narrowest type that it was given or returned
    flags: Set[Flag] = frozenset()
    raised: Exception | None = None
    error: np.ndarray | float = 0.0  # what a diagnosis adds to its error bar; infinite for entries to ignore
    is_crash: bool = False  # whether what it raised is no refusal of the user's


class HowToRun(NamedTuple):
    may_trace: bool
    interpreted: bool  # whether it may run from its jaxpr
    skips_real_calls: bool  # use that jaxpr without comparing it with a direct call
    runs_f: bool  # whether it calls f itself, as an operation's does, and so cannot depend on an earlier call of f
    ties_widths: bool  # as in `Claim`


class AnalyticDerivative:
    """It is called for real, and its jaxpr, if it has one, only tells of its thresholds and its rounding. But it runs
    from the jaxpr if it is `interpreted`, or if JAX would compile it anew on each call. Like f, it has no jaxpr if it
    returns NumPy values."""

    def __init__(
        self,
        hand: Callable[..., Any],
        name: str,
        f: Function,
        arguments: Arguments,
        kind: DerivativeKind,
        mode: Mode,
        how: HowToRun,
    ) -> None:
        __tracebackhide__ = True
        self._hand, self._name, self._arguments, self._kind, self._wide = hand, name, arguments, kind, mode.wide
        self._before: Function | None = None  # f, if the hand derivative reads what its last call stored
        self._caller: Caller | None = None
        self._latest: tuple[Point, Answer] | None = None  # of `call_watched`, until it is asked for
        self.overwritten: dict[str, None] = {}  # the names of the arguments that a call has written to
        self.program: Program | None = None
        example = Point(arguments.example, "example", kind.draw(arguments.example, np.random.default_rng(0)))
        how = how._replace(may_trace=how.may_trace and self._is_traceable())
        if how.skips_real_calls and how.may_trace:
            self.program = self._trace(example, mode, arguments.framework.styles(mode.wide))
        self.interpreted = self.program is not None
        if not self.interpreted:
            self._make_first_calls(example, f, mode, how)

    def _is_traceable(self) -> bool:
        has_labels = any(leaf.labels for leaf in self._arguments.layout.leaves)
        is_unsafe = guarded_reach().why_trace_is_unsafe
        return self._arguments.framework.can_trace and not (is_unsafe or has_labels or self._kind.space.manifolds)

    def _make_first_calls(self, example: Point, f: Function, mode: Mode, how: HowToRun) -> None:
        __tracebackhide__ = True
        framework = self._arguments.framework
        if not (how.interpreted or how.runs_f):
            f.for_real(example.x, example=True)  # in case the hand derivative reads what f stores
        caller = Caller(functools.partial(self._call, example.x, example.probe), framework.styles(mode.wide))
        self._caller, first_call = caller, caller.guard.interception
        with contextlib.suppress(Mismatch):  # the first point will report it
            first = self._read(caller.first, example)
            if framework.widens_casts and mode.wide and self._arguments.eps > EPS:
                self._require_same_in_own_types(first, example, how)
            if not how.interpreted:
                self._require_repeatable(first, example, None if how.runs_f else f)
            if how.may_trace and not (self._before or how.skips_real_calls) and has_jax_array(caller.first):
                self._trace_if_faithful(example, first, mode, how)
        caller.first = None  # which may be large
        mode.inspect_call(first_call, is_traced=self.program is not None)

    def _require_same_in_own_types(self, wide: Answer, example: Point, how: HowToRun) -> None:
        """Random numbers may differ with the width. That can be lost in f's values, and still change a gradient."""
        if how.skips_real_calls and not how.ties_widths:
            return
        share = self._arguments.eps**0.5 if how.ties_widths else _GARBLED
        require_same(self._name, wide.claim, self(example._replace(narrow=True)).claim, share)

    def _trace_if_faithful(self, example: Point, first: Answer, mode: Mode, how: HowToRun) -> None:
        assert self._caller
        program = self._trace(example, mode, [self._caller.style, JaxStyle(mode.wide)])
        if program and reproduces(program, [example.x, example.probe], self.assemble, first.claim):
            self.program = program
            self.interpreted = how.interpreted or internals.recompiles(program.jaxpr)
            self._caller.guard.avoid_compiling(program.jaxpr)

    def _require_repeatable(self, first: Answer, example: Point, f: Function | None) -> None:
        """If the answer changes after `f` has been called elsewhere, `f` is from then on called before it each time."""
        eps = max(first.eps, eps_of(np.float32))
        elsewhere = self._kind.space.fold(0.9 * example.x + 0.01, np.random.default_rng(0))
        with contextlib.suppress(Exception):
            if f and self._kind.space.admits(elsewhere):
                f.for_real(elsewhere)
        second = self(example).claim
        if f and not is_repeat(first.claim, second, eps):
            self._before = f
            second = self(example).claim
        if not is_repeat(first.claim, second, eps):
            change = np.nanmax(abs(first.claim - second)) / np.nanmax(abs(second))
            raise unrepeatable(self._name, float(change))

    def agrees_with_real_call(self, point: Point) -> bool:
        """Whether its trace gives the value of a real call, in the types in which it was traced."""
        assert self._caller and self.program
        try:
            returned = self._caller(functools.partial(self._call_watched, point.x, point.probe), example=False)
            real = self._read(returned, point).claim
        except Exception:
            return False
        return reproduces(self.program, [point.x, point.probe], self.assemble, real, ordinary=point.ordinary)

    def call_watched(self, point: Point) -> None:
        """Makes the point's call now, and notes which arguments it overwrites."""
        with contextlib.suppress(Mismatch):  # the comparison will report it
            self._latest = point, self(point, watched=True)

    def _call_watched(self, x: np.ndarray, probe: np.ndarray, style: Style) -> Any:
        args, kwargs = self.arguments_at(x, probe, style)
        returned = style.run(functools.partial(self._hand, *args, **kwargs))
        fresh = self._by_name(*self.arguments_at(x, probe, style))
        self.overwritten |= dict.fromkeys(overwritten(self._by_name(args, kwargs), fresh))
        return returned

    @property
    def seconds(self) -> float:
        """The time of its quickest real call, which includes no compilation; 0 if it has had none."""
        return self._caller.least_seconds if self._caller else 0.0

    def _by_name(self, args: list[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        if not self._kind.probed:
            return self._arguments.by_name(args, kwargs)
        first, probe, *rest = args
        return {"v": probe} | self._arguments.by_name([first, *rest], kwargs)

    def arguments_at(self, x: Any, probe: Any, style: Style) -> tuple[list[Any], dict[str, Any]]:
        """A probe is the second argument."""
        space = self._kind.space
        args, kwargs = self._arguments.at(x, style, space.manifolds)
        if self._kind.probed is space.layout:
            probe = space.tangent(probe, x)
        return [args[0], *self._kind.probe_arguments(probe, style), *args[1:]], kwargs

    def _call(self, x: Any, probe: Any, style: Style) -> Any:
        __tracebackhide__ = True
        args, kwargs = self.arguments_at(x, probe, style)
        return style.run(functools.partial(self._hand, *args, **kwargs))

    def _arrays(self, style: Style, x: Any, probe: Any) -> list[Any]:
        """For tracers."""
        with tracing():
            answer = self._call(x, probe, style)
        return [jnp.asarray(a) for row in self._kind.read(answer) for a in row]

    @cached_property
    def _compiled(self) -> Callable[[np.ndarray, np.ndarray], list[Any]] | None:
        """In the example's own types, if JAX would otherwise compile it anew on each call."""
        if not (self._caller and self.program and self.interpreted):
            return None
        names = {eqn.primitive.name for eqn in internals.equations(self.program.jaxpr)}
        if "while" in names or names.isdisjoint(internals.RECOMPILED):  # a compiled loop could not be stopped
            return None
        arrays, x = functools.partial(self._arrays, self._caller.style.narrowed()), self._arguments.example
        if trace(arrays, x, self._kind.draw(x, np.random.default_rng(0))):
            return internals.compiled(arrays, quickly=True, rounding=True)
        return None

    def _trace(self, example: Point, mode: Mode, styles: Sequence[Style]) -> Program | None:
        traces = (trace(functools.partial(self._arrays, style), example.x, example.probe) for style in styles)
        jaxpr = next(filter(None, traces), None)
        mode.inspect(jaxpr)
        with contextlib.suppress(Exception):
            program = Program(jaxpr)
            program(example.x, example.probe)
            return program
        return None

    def _rows(self, arrays: list[Any]) -> list[list[Any]]:
        """A flat list of outputs, as `DerivativeKind.read` gives them."""
        if self._kind.columns:
            width = len(self._kind.columns.leaves)
        else:
            width = 1
        return [arrays[i : i + width] for i in range(0, len(arrays), width)]

    def assemble(self, arrays: list[Any], mends: Mapping[str, Mend] | None = None) -> np.ndarray:
        """The claim, from the outputs of `program`."""
        return self._kind.project(self._kind.assemble(self._rows(arrays), mends))

    def assemble_bound(self, arrays: list[Any]) -> np.ndarray:
        """A bound on each entry of the claim, from bounds on the outputs of `program`."""
        return self._kind.project(abs(self._kind.assemble(self._rows(arrays))), bound=True)

    def _read(self, returned: Any, point: Point, mends: Mapping[str, Mend] | None = None) -> Answer:
        if returned is None:
            raise InputError(f"{self._name} returned None. It must return the {self._kind.noun}: is a return missing?")
        rows, space = self._kind.read(returned), self._kind.space
        claim = self._kind.project(self._kind.assemble(rows, mends))
        eps = max(_eps_of_answer(array) for row in rows for array in row)
        if not space.is_embedded:
            return Answer(claim, eps)
        # The part across the manifold leaves its rounding behind, and an example lies on it only so nearly.
        rounding = max(eps, self._eps_of_arguments(point)) + space.distance(point.x)
        error = _PROJECTION * rounding * abs(claim).max(1, keepdims=True)
        if self._kind.columns:
            claim = space.tangent(claim, point.x)
        return Answer(claim, eps, error=error)

    def _eps_of_arguments(self, point: Point) -> float:
        return self._arguments.eps if point.narrow else EPS

    def is_interpreted(self, point: Point) -> bool:
        """A jaxpr at 64 bits says nothing of what the code does with narrow arguments."""
        return self.interpreted and not (point.narrow and self._wide and self._caller)

    def __call__(
        self, point: Point, mends: Mapping[str, Mend] | None = None, *, for_real: bool = False, watched: bool = False
    ) -> Answer:
        """Raises `Mismatch` if the answer has the wrong shape. `for_real`, its Python runs, and under a time limit."""
        latest, self._latest = self._latest, None
        if latest and latest[0] is point and not (mends or for_real):
            return latest[1]
        eps = self._eps_of_arguments(point)
        if not self._kind.space.admits(point.x):
            return Answer(np.full(self._kind.shape, np.nan), eps)
        with watching() as flags:
            try:
                outputs = None if for_real else self._run_without_python(point)
                if outputs is not None:
                    return Answer(self.assemble(outputs, mends), eps, flags)
                returned = self._run_python(point, has_time_limit=for_real, watched=watched)
            except Mismatch:
                raise
            except Exception as error:
                raised = Raised.of(error)
                return Answer(np.full(self._kind.shape, np.nan), eps, flags, raised.error, is_crash=raised.is_crash)
        answer = self._read(returned, point, mends)
        return answer._replace(eps=max(answer.eps, eps), flags=flags)

    def _run_without_python(self, point: Point) -> list[Any] | None:
        """The outputs of its jaxpr, or of its compiled version; None if it must be called."""
        if self.program and self.is_interpreted(point):
            return self.program(point.x, point.probe)
        if point.narrow and self._compiled:
            return self._compiled(point.x.copy(), point.probe.copy())
        return None

    def _run_python(self, point: Point, *, has_time_limit: bool, watched: bool) -> Any:
        assert self._caller
        if self._before:
            self._before.for_real(point.x)
        call = functools.partial(self._call_watched if watched else self._call, point.x, point.probe)
        is_example = point.x is self._arguments.example and not has_time_limit
        return self._caller(call, narrow=point.narrow, example=is_example)

    def as_returned(self, point: Point) -> Any:
        """Whatever its shape."""
        call = functools.partial(self._call, point.x, point.probe)
        return self._caller and self._caller(call, narrow=point.narrow, example=False)

    def flags(self, point: Point, answer: Answer) -> Set[Flag]:
        """The floating-point exceptions behind an answer. JAX raises none, but its jaxpr does when run in NumPy."""
        with watching() as flags, contextlib.suppress(Exception):
            if self.program:
                self.program(point.x, point.probe)
        return flags | answer.flags
