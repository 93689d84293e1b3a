"""The hand derivative, as a function from a point to a claim."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from derivjax.check.errors import InputError, Mismatch
from derivjax.check.frontends.arrays import has_jax_array
from derivjax.check.frontends.calls import Caller, Style
from derivjax.check.frontends.jax import Mode, trace
from derivjax.check.frontends.numpy import Flag, watching
from derivjax.check.jaxpr import internals
from derivjax.check.jaxpr.interpreter import Program
from derivjax.check.jaxpr.primitives import EPS, eps_of
from derivjax.check.problem.arguments import Arguments, dtype_of
from derivjax.check.problem.function import Function, is_repeat, reproduces, require_same, unrepeatable
from derivjax.check.problem.kinds import DerivativeKind, Mend
from derivjax.check.problem.overwrites import overwritten
from derivjax.check.problem.space import Point
from derivjax.check.state.guard import guarded_reach, tracing

_GARBLED = 0.5  # relative; no rounding parts a derivative in float64 this far from the same in the example's types


class Answer(NamedTuple):
    """What the hand derivative says at one point."""

    claim: np.ndarray  # along the domain; NaN if the function raised
    eps: float = EPS  # of the narrowest type that it was given or returned
    flags: Set[Flag] = frozenset()
    raised: Exception | None = None
    error: np.ndarray | float = 0.0  # what a diagnosis adds to its error bar; infinite for entries to ignore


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
        *,
        interpreted: bool,
        trusted: bool,
        traced: bool,
        runs_f: bool,
    ) -> None:
        """A hand derivative that `runs_f` itself, as an operation's does, cannot depend on an earlier call of f."""
        __tracebackhide__ = True
        self._hand, self._name, self._arguments, self._kind, self._wide = hand, name, arguments, kind, mode.wide
        example = Point(arguments.example, "example", kind.draw(arguments.example, np.random.default_rng(0)))
        self._before: Function | None = None  # f, if the hand derivative reads what its last call stored
        self._caller: Caller | None = None
        self._latest: tuple[Point, Answer] | None = None  # of `call_watched`, until it is asked for
        self.overwritten: dict[str, None] = {}  # the names of the arguments that a call has written to
        has_labels = any(leaf.labels for leaf in arguments.layout.leaves)
        if guarded_reach().why_trace_is_unsafe or arguments.tensors or kind.space.manifolds or has_labels:
            traced = False
        self.program = self._trace(example, mode, arguments.styles(mode.wide)) if trusted and traced else None
        self.interpreted = self.program is not None
        if self.interpreted:
            return
        if not (interpreted or runs_f):
            f.for_real(example.x, example=True)  # in case the hand derivative reads what f stores
        at_example = functools.partial(self._call, example.x, example.probe)
        self._caller = Caller(at_example, arguments.styles(mode.wide))
        first_call = self._caller.guard.interception
        with contextlib.suppress(Mismatch):  # the first point will report it
            first = self._read(self._caller.first, example)
            if arguments.tensors and mode.wide and arguments.eps > EPS and not trusted:
                require_same(name, first.claim, self(example._replace(narrow=True)).claim, _GARBLED)
            if not interpreted:
                self._require_repeatable(first, example, None if runs_f else f)
            if traced and not (self._before or trusted) and has_jax_array(self._caller.first):
                program = self._trace(example, mode, [self._caller.style, Style(mode.wide, jax.device_put)])
                if program and reproduces(program, [example.x, example.probe], self.assemble, first.claim):
                    self.program = program
                    self.interpreted = interpreted or internals.recompiles(program.jaxpr)
                    self._caller.guard.avoid_compiling(program.jaxpr)
        self._caller.first = None  # which may be large
        mode.inspect_call(first_call, is_traced=self.program is not None)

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
        space = self._kind.space
        args, kwargs = self._arguments.at(x, style, space.manifolds)
        probe = space.tangent(probe, x) if self._kind.probed is space.layout else probe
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

    @functools.cached_property
    def _compiled(self) -> Callable[[np.ndarray, np.ndarray], list[Any]] | None:
        """In the example's own types, if JAX would otherwise compile it anew on each call."""
        assert self._caller
        names = {eqn.primitive.name for eqn in internals.equations(self.program.jaxpr)} if self.program else set()
        if not self.interpreted or "while" in names or names.isdisjoint(internals.RECOMPILED):  # a loop may never end
            return None
        arrays, x = functools.partial(self._arrays, self._caller.style._replace(wide=False)), self._arguments.example
        if trace(arrays, x, self._kind.draw(x, np.random.default_rng(0))):
            return internals.compiled(arrays, quickly=True, rounding=True)
        return None

    def _trace(self, example: Point, mode: Mode, styles: Sequence[Style]) -> Program | None:
        traces = (trace(functools.partial(self._arrays, style), example.x, example.probe) for style in styles)
        mode.inspect(jaxpr := next(filter(None, traces), None))
        with contextlib.suppress(Exception):
            program = Program(jaxpr)
            program(example.x, example.probe)
            return program
        return None

    def _rows(self, arrays: list[Any]) -> list[list[Any]]:
        width = len(self._kind.columns.leaves) if self._kind.columns else 1
        return [arrays[i : i + width] for i in range(0, len(arrays), width)]

    def assemble(self, arrays: list[Any], *, bound: bool = False) -> np.ndarray:
        """The claim, from the outputs of `program`."""
        claim = self._kind.assemble(self._rows(arrays))
        return self._kind.project(abs(claim) if bound else claim, bound=bound)

    def _read(self, answer: Any, point: Point, mends: Mapping[str, Mend] | None = None) -> Answer:
        if answer is None:
            raise InputError(f"{self._name} returned None. It must return the {self._kind.noun}: is a return missing?")
        arrays = self._kind.read(answer)
        claim = self._kind.project(self._kind.assemble(arrays, mends))
        narrow = [a for row in arrays for a in row if (dtype := dtype_of(a)) is not None and eps_of(dtype) > EPS]
        eps, space = (
            eps_of(*{dtype_of(a) for a in narrow if np.any(a)}),
            self._kind.space,
        )  # zeros are exact in any type
        if not space.is_embedded:
            return Answer(claim, eps)
        # The part across the manifold leaves its rounding behind, and an example lies on it only so nearly.
        rounding = max(eps, self._arguments.eps * point.narrow) + space.distance(point.x)
        error = 8 * rounding * abs(claim).max(1, keepdims=True)
        return Answer(space.tangent(claim, point.x) if self._kind.columns else claim, eps, error=error)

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
        given_eps = self._arguments.eps if point.narrow else EPS
        unknown = lambda **more: Answer(np.full(self._kind.shape, np.nan), given_eps, **more)
        if not self._kind.space.admits(point.x):
            return unknown()
        with watching() as flags:
            try:
                if self.program and self.is_interpreted(point) and not for_real:
                    arrays = self._rows(self.program(point.x, point.probe))
                    return Answer(self._kind.project(self._kind.assemble(arrays, mends)), given_eps, flags)
                assert self._caller
                if point.narrow and not for_real and self._compiled:
                    arrays = self._rows(self._compiled(point.x.copy(), point.probe.copy()))
                    return Answer(self._kind.project(self._kind.assemble(arrays, mends)), given_eps, flags)
                if self._before:
                    self._before.for_real(point.x)
                call = functools.partial(self._call_watched if watched else self._call, point.x, point.probe)
                is_example = point.x is self._arguments.example and not for_real
                returned = self._caller(call, narrow=point.narrow, example=is_example)
            except Mismatch:
                raise
            except Exception as error:
                return unknown(flags=flags, raised=error.with_traceback(None))
        answer = self._read(returned, point, mends)
        return answer._replace(eps=max(answer.eps, given_eps), flags=flags)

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
