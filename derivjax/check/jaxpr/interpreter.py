"""Runs a jaxpr in NumPy. It compiles nothing for common operations, and sees every intermediate value, so it can
measure rounding by disturbing each operation, and report each comparison."""

import contextlib
import dataclasses
import functools
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax
from jax.core import Tracer

from derivjax.check.caching import cached_property
from derivjax.check.jaxpr import internals
from derivjax.check.jaxpr.internals import Equation, Jaxpr
from derivjax.check.jaxpr.primitives import (
    TABLE,
    TRANSCENDENTAL,
    Operation,
    Role,
    eps_of,
    is_inexact,
    operation,
    role,
    rounding_of,
    widest,
)

_WORTH_COMPILING = 20_000  # operations that NumPy runs in about the time that a loop takes to compile
_TURNS_AT_ONCE = 4096  # of a compiled loop, between which Ctrl-C can interrupt
_LIBRARY_ERROR = 4  # epsilons, for a transcendental function
_SLOW_CALL = 0.02  # seconds
_LARGE = 1000  # entries; smaller values are not worth freeing


class Step(NamedTuple):
    apply: Operation
    inputs: list[int]
    outputs: list[int]
    role: Role | None  # None for a loop or a branch, whose `apply` takes the run first
    many: bool  # whether `apply` returns a list
    eqn: Equation
    outer: tuple[Equation, ...]  # the calls that were inlined to reach it, outermost first

    def results(self, operands: Sequence[Any]) -> list[Any]:
        out = self.apply(*operands)
        return out if self.many else [out]


Observer = Callable[[Step, list[Any], list[Any]], None]  # (step, operands, results)


@dataclass
class Run:
    """How one evaluation goes."""

    observe: Observer | None = None
    watched: float = math.inf  # the turns of a while loop after which the observer may miss some
    rng: np.random.Generator | None = None  # if given, every operation is disturbed
    eps: float = 0.0  # the least disturbance; an operation in a narrow type has its own
    overrun: int = 0  # each loop that tests a float goes on for this many times its turns
    turns: int = 0  # of all while loops so far
    most_turns: float = math.inf

    def shake(self, value: Any, eps: float) -> Any:
        if self.rng is None or not isinstance(value, np.ndarray | np.generic) or not is_inexact(value.dtype):
            return value
        return np.multiply(value, 1 + (self.rng.random(value.shape) - 0.5) * (2 * eps))

    def count(self, turns: int) -> None:
        self.turns += turns
        if self.turns > self.most_turns:
            raise TimeoutError("a while loop does not end")


def held(value: Any, aval: Any) -> Any:
    """A value of this type as a program holds it: in NumPy, at 64 bits."""
    dtype = getattr(aval, "dtype", None)
    if not isinstance(dtype, np.dtype) or isinstance(value, jax.Ref):
        return value
    return np.array(value, widest(dtype))


def declared(value: Any, aval: Any) -> Any:
    """A value that is held at 64 bits, in the type that the jaxpr gives it."""
    if isinstance(value, np.ndarray | np.generic):
        return np.array(value, aval.dtype)
    return value


class _CompiledIfSlow:
    """A library's own primitive may hide a solver, which each eager call compiles anew."""

    def __init__(self, call: Callable[..., list[Any]]) -> None:
        self._call, self._slow_calls = call, 0

    def __call__(self, *args: Any) -> list[Any]:
        start = time.process_time()
        results = self._call(*args)
        self._slow_calls += int(time.process_time() - start > _SLOW_CALL)
        if self._slow_calls == 2:  # a first call may be slow in any case
            self._slow_calls += 1
            with contextlib.suppress(Exception):  # it cannot be compiled
                compiled = internals.compiled(self._call, quickly=True)
                compiled(*args)
                self._call = compiled
        return results


def _in_jax(eqn: Equation) -> Operation:
    call = lambda *args: internals.bind(eqn, args)
    if internals.children(eqn) or eqn.primitive.name == "random_gamma":  # these compile anew on each eager call
        is_small = all(getattr(v.aval, "size", 0) <= _LARGE for v in eqn.invars)
        call = internals.compiled(call, quickly=is_small and eqn.primitive.name != "scan")
        if eqn.primitive.name == "pallas_call":
            call = internals.kernels.setdefault((*map(id, eqn.params.values()), *(v.aval for v in eqn.invars)), call)
    elif not internals.is_compiled_when_eager(eqn.primitive):
        call = _CompiledIfSlow(call)

    def apply(*args: Any) -> list[Any]:
        operands = [declared(a, v.aval) for a, v in zip(args, eqn.invars)]
        # A library's own primitive may count on JAX's arrays, as by using `.at`.
        out = call(*(jax.device_put(a) if isinstance(a, np.ndarray) else a for a in operands))
        return [held(value, v.aval) for value, v in zip(out, eqn.outvars)]

    return apply


class _Loop:
    """A loop runs in NumPy until it has cost as much as compiling it would. One that is being observed, or that holds
    a while loop, stays there."""

    def __init__(self, eqn: Equation, body: "Program") -> None:
        self._eqn, self._body, self._work = eqn, body, 0
        self._holds_while = any(inner.primitive.name == "while" for inner in internals.within(eqn))

    def _interprets(self, turns: int, *, observed: bool) -> bool:
        if observed:
            return True
        self._work += turns * (len(self._body.steps) + 1)
        return self._work < _WORTH_COMPILING or self._holds_while

    def _shaken(self, run: Run, values: Sequence[Any]) -> list[Any]:
        """A compiled loop's result is as good as an exact one for slightly other operands."""
        eps = max(run.eps, rounding_of(self._eqn)) if run.rng else 0
        return [run.shake(value, eps) for value in values]


class _Scan(_Loop):
    @cached_property
    def _compiled(self) -> Operation:
        return _in_jax(self._eqn)

    def __call__(self, run: Run, *args: Any) -> list[Any]:
        length, way = self._eqn.params["length"], -1 if self._eqn.params["reverse"] else 1
        if not length or not self._interprets(length, observed=run.observe is not None):
            return self._shaken(run, self._compiled(*self._shaken(run, args)))
        fixed, carried = internals.scan_counts(self._eqn)
        carry, rows = args[fixed : fixed + carried], []
        for i in range(length)[::way]:
            out = self._body.run([*args[:fixed], *carry, *(x[i] for x in args[fixed + carried :])], run)
            carry = out[:carried]
            rows.append(out[carried:])
        stack = lambda column: (jax.numpy if isinstance(column[0], jax.Array) else np).stack(column[::way])  # keys
        return [*carry, *map(stack, zip(*rows))]


def _where_going(going: Any, new: Sequence[Any], old: Sequence[Any], xp: Any) -> list[Any]:
    """Under `vmap`, a loop's test has a result for each member of the batch, and those that are done stand still."""
    if not np.ndim(going):
        return list(new)
    return [xp.where(going.reshape(going.shape + (1,) * (a.ndim - going.ndim)), a, b) for a, b in zip(new, old)]


class _While(_Loop):
    def __init__(self, eqn: Equation, body: "Program") -> None:
        super().__init__(eqn, body)
        self._test = Program(eqn.params["cond_jaxpr"])
        self._a, self._b = np.cumsum([eqn.params["cond_nconsts"], eqn.params["body_nconsts"]])
        self._converges = any(role(e) == "decides" for e in internals.equations(self._test.jaxpr))

    @cached_property
    def _compiled(self) -> Callable[..., Any]:
        test, body = (internals.as_function(program.jaxpr) for program in (self._test, self._body))

        def some_turns(most: Any, forced: Any, *args: Any) -> Any:
            going = lambda state: test(*args[: self._a], *state)[0] | forced
            turn = lambda s: (
                s[0] + 1,
                _where_going(going(s[1]), body(*args[self._a : self._b], *s[1]), s[1], jax.numpy),
            )
            return lax.while_loop(lambda s: (s[0] < most) & going(s[1]).any(), turn, (most * 0, list(args[self._b :])))

        return internals.compiled(some_turns)

    def _advance(self, run: Run, args: list[Any], most: float, *, forced: bool) -> int:
        """Takes turns in place until the test fails, or `most` of them whatever it says if `forced`."""
        a, b, turns = self._a, self._b, 0
        while turns < most:
            if self._interprets(1, observed=run.observe is not None and turns <= run.watched):
                going = self._test.run([*args[:a], *args[b:]], Run())[0] | forced
                done = int(going.any())
                if done:
                    args[b:] = _where_going(going, self._body.run(args[a:], run), args[b:], np)
            else:
                asked = np.int32(min(most - turns, _TURNS_AT_ONCE, run.most_turns + 1))
                typed = [declared(value, v.aval) for value, v in zip(self._shaken(run, args), self._eqn.invars)]
                done, state = self._compiled(asked, forced, *typed)
                done, args[b:] = int(done), [held(value, v.aval) for value, v in zip(state, self._eqn.outvars)]
                if done < asked:  # the test has failed
                    most = 0
            if not done:
                break
            turns += done
            run.count(done)
        return turns

    def __call__(self, run: Run, *operands: Any) -> list[Any]:
        args = list(operands)
        turns = self._advance(run, args, math.inf, forced=False)
        if run.overrun and self._converges:
            self._advance(run, args, run.overrun * turns, forced=True)
        return self._shaken(run, args[self._b :])


def _cond(branches: list[Callable[[], "Program"]]) -> Operation:
    return lambda run, index, *args: branches[min(max(int(index), 0), len(branches) - 1)]().run(args, run)


def _is_short(value: Any, bits: int, largest: float = 2**24) -> bool:
    """Whether it holds only whole numbers below `largest` and those of a few binary digits, such as 0.75."""
    if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind != "f" or not value.size:
        return not np.iscomplexobj(value)
    first = float(value.item(0))  # which nearly always settles it
    if math.isfinite(first) and math.frexp(first)[0] * 2**bits % 1 and first % 1:
        return False
    value = np.extract(np.isfinite(value), value)
    digits = np.frexp(value)[0] * 2**bits
    return bool(((digits == np.trunc(digits)) | ((value == np.trunc(value)) & (abs(value) < largest))).all())


def _is_rounded_to_float32(value: Any) -> bool:
    """Whether a constant was float32 once: it fits that type, and has more digits than half precision does."""
    return (
        not _is_short(value, 12, np.inf) and value.dtype.kind == "f" and bool((value.astype(np.float32) == value).all())
    )


class Program:
    """A jaxpr as a flat list of NumPy steps.

    The first call may take as long as it needs; later ones raise TimeoutError if their while loops take far more turns.
    If `only` is given, observers are shown the equations that it picks. No callback of the user's then runs, and the
    outermost program has no results.
    """

    def __init__(self, jaxpr: Jaxpr, only: Callable[[Equation], bool] | None = None, *, is_inner: bool = False) -> None:
        self.jaxpr, self._only, self._most_turns = jaxpr, only, math.inf
        self._cells: list[Any] = []  # a constant's value, or None where a run computes it
        self._known: dict[Any, Any] = {}  # the cells of each scalar constant and each computation met so far
        self.steps: list[Step] = []
        self.turns = 0  # of all while loops in the latest call
        self._inputs = [self._cell() for _ in internals.bare(jaxpr).invars]
        with np.errstate(all="ignore"):
            self._outputs = self._inline(jaxpr, self._inputs, ())
        if only and not is_inner:
            self._outputs = []
        self._prune()

    def _cell(self, value: Any = None) -> int:
        self._cells.append(value)
        return len(self._cells) - 1

    def _constant(self, value: Any, aval: Any) -> int:
        if isinstance(aval.dtype, np.dtype) and not aval.shape:
            key = (aval.dtype, np.asarray(value).tobytes())
        else:
            key = id(value)
        if key not in self._known:
            self._known[key] = self._cell(held(value, aval))
        return self._known[key]

    def _inline(self, jaxpr: Jaxpr, inputs: Sequence[int], outer: tuple[Equation, ...]) -> list[int]:
        inner = internals.bare(jaxpr)
        cells = dict(zip(inner.invars, inputs))
        cells |= {v: self._constant(c, v.aval) for v, c in zip(inner.constvars, internals.constants(jaxpr))}
        read = lambda v: self._constant(v.val, v.aval) if isinstance(v, internals.Literal) else cells[v]
        for eqn in inner.eqns:
            cells.update(zip(eqn.outvars, self._add(eqn, [read(v) for v in eqn.invars], outer)))
        return [read(v) for v in inner.outvars]

    def _add(self, eqn: Equation, inputs: list[int], outer: tuple[Equation, ...]) -> list[int]:
        name, p = eqn.primitive.name, eqn.params
        if self._only and self._only(eqn):
            self.steps.append(Step(lambda *_: [], inputs, [], None, True, eqn, outer))
        body = internals.callee(eqn) or internals.primal(eqn)
        if body is not None:
            return self._inline(body, inputs, (*outer, eqn))
        if name == "custom_linear_solve":
            lengths, start = p["const_lengths"], p["const_lengths"].matvec + p["const_lengths"].vecmat
            operands = inputs[start : start + lengths.solve] + inputs[sum(lengths) :]
            return self._inline(p["jaxprs"].solve, operands, (*outer, eqn))
        if name.startswith("debug_"):
            return []
        if name not in TABLE or p.get("update_jaxpr"):
            return self._emit(eqn, inputs, outer)
        # What is computed twice is rounded the same way twice, so that `a == max(a)` holds under any disturbance.
        key = name, *inputs, repr(p)
        if key not in self._known:
            self._known[key] = self._emit(eqn, inputs, outer)
        return self._known[key]

    def _emit(self, eqn: Equation, inputs: list[int], outer: tuple[Equation, ...]) -> list[int]:
        (apply, kind, many), name = self._lower(eqn), eqn.primitive.name
        is_exact = kind in ("moves", "decides") or name.startswith("random_")
        if is_exact and not eqn.effects and all(self._cells[i] is not None for i in inputs):
            out = apply(*(self._cells[i] for i in inputs))
            return [self._cell(value) for value in (out if many else [out])]
        outputs = [self._cell() for _ in eqn.outvars]
        self.steps.append(Step(apply, inputs, outputs, kind, many, eqn, outer))
        return outputs

    def _lower(self, eqn: Equation) -> tuple[Operation, Role | None, bool]:
        program, p = functools.partial(Program, only=self._only, is_inner=True), eqn.params
        match eqn.primitive.name:
            case "cond":
                return _cond([functools.cache(functools.partial(program, b)) for b in p["branches"]]), None, True
            case "while":
                return _While(eqn, program(p["body_jaxpr"])), None, True
            case "scan":
                return _Scan(eqn, program(p["jaxpr"])), None, True
        apply = operation(eqn)
        if apply is not None:
            return apply, role(eqn), eqn.primitive.multiple_results
        return _in_jax(eqn), role(eqn), True

    def _acts(self, eqn: Equation) -> bool:
        """Whether it must run even if its results are not needed."""
        if self._only is None:
            return bool(eqn.effects)
        return internals.writes_to_references(eqn) or any(map(self._only, (eqn, *internals.within(eqn))))

    def _prune(self) -> None:
        """Drop the steps that no output needs, and note when each large value can be freed."""
        needed, kept, self._frees = set(self._outputs), [], []
        for step in reversed(self.steps):
            if self._acts(step.eqn) or needed.intersection(step.outputs):
                kept.append(step)
                large = any(getattr(v.aval, "size", 0) > _LARGE for v in step.eqn.invars)
                self._frees.append(set(step.inputs) - needed if large else ())
                needed.update(step.inputs)
        self.steps, self._frees = kept[::-1], self._frees[::-1]

    @cached_property
    def _rounded_constants(self) -> list[int]:
        with np.errstate(all="ignore"):
            return [i for i, value in enumerate(self._cells) if _is_rounded_to_float32(value)]

    def run(self, args: Sequence[Any], run: Run) -> list[Any]:
        cells = self._cells.copy()
        for i, value in zip(self._inputs, args):
            cells[i] = value
        if run.rng:
            for i in self._rounded_constants:
                cells[i] = run.shake(cells[i], eps_of(np.float32))
        cell, plain = cells.__getitem__, run.rng is None and run.observe is None
        for step, frees in zip(self.steps, self._frees):
            apply, inputs, outputs, _, many, _, _ = step
            if plain and not many and not frees:  # most steps, and most of a check's time
                cells[outputs[0]] = apply(*map(cell, inputs))
                continue
            values = list(map(cell, inputs))
            out = _applied(step, values, run)
            if run.observe is not None:
                run.observe(step, values, out)
            for i, value in zip(outputs, out):
                cells[i] = value
            for i in frees:
                cells[i] = None
        return [cells[i] for i in self._outputs]

    def __call__(self, *args: Any, **how: Any) -> list[Any]:
        """`how` are fields of `Run`."""
        run = Run(most_turns=self._most_turns, **how)
        out = self.run(args, run)
        self.turns = run.turns
        if self._most_turns == math.inf:
            self._most_turns = 2000 + 100 * run.turns  # a solver that stops at the example may never do so elsewhere
        return out

    def broken_ties(self, args: Sequence[Any], eps: float, rng: np.random.Generator) -> int:
        """The most equalities of one operation that a disturbance of `eps` undoes."""
        if not any(eqn.primitive.name == "eq" for eqn in internals.equations(self.jaxpr)):
            return 0
        counts: list[dict[int, int]] = []

        def count(step: Step, _: list[Any], out: list[Any]) -> None:
            if step.eqn.primitive.name == "eq" and out:
                counts[-1][id(step)] = int(np.count_nonzero(out[0]))

        for run in (Run(), Run(rng=rng, eps=eps)):
            counts.append({})
            self.run(args, dataclasses.replace(run, observe=count, most_turns=self._most_turns))
        return max([0, *(ties - counts[1].get(step, ties) for step, ties in counts[0].items())])

    def rounding(self, args: Sequence[Any], eps: float, rng: np.random.Generator, samples: int) -> list[np.ndarray]:
        """Monte Carlo arithmetic: the furthest that each output moves when the inputs and every operation are
        disturbed at random, each by its own type's epsilon or by `eps`, whichever is larger."""
        clean, avals = self(*args), [v.aval for v in internals.bare(self.jaxpr).invars]
        moved = [np.zeros(np.shape(value)) for value in clean]
        for _ in range(samples):
            run = Run(rng=rng, eps=eps, most_turns=self._most_turns)
            try:
                shaken = self.run([run.shake(a, max(eps, eps_of(aval.dtype))) for a, aval in zip(args, avals)], run)
            except Exception:  # a rounding can trip an assertion or keep a loop going, so nothing is known
                return [np.full(np.shape(value), np.inf) for value in clean]
            moved = [np.fmax(m, np.abs(np.subtract(a, b))) for m, a, b in zip(moved, shaken, clean)]
        return moved


def _applied(step: Step, values: list[Any], run: Run) -> list[Any]:
    if step.role is None:
        return step.apply(run, *values)
    if run.rng and step.role in ("rounds", "sums"):
        return _disturbed(step, values, run)
    return step.results(values)


def _disturbed(step: Step, values: list[Any], run: Run) -> list[Any]:
    if all(_is_short(value, 8) for value in values):  # such as an index that is worked out in floats
        out = step.results(values)
        if all(_is_short(value, 8) for value in out):
            return out
    eps = max(run.eps, rounding_of(step.eqn))
    if step.eqn.primitive.name in TRANSCENDENTAL:  # half precision is computed in float32, and then rounded once
        eps = max(eps, _LIBRARY_ERROR * min(eps, eps_of(np.float32)))
    if step.role == "sums" and values:
        # Disturb the terms, so that the noise has their size and not that of their sum. It grows slowly with their
        # number, except in half precision, whose sums are taken in float32.
        terms = max(v.size for v in values) / max(step.eqn.outvars[0].aval.size, 1)
        growth = max(1, terms**0.25 * min(1, eps_of(np.float32) / eps))
        chosen = None
        if step.eqn.primitive.name == "dot_general":
            chosen = min(values, key=lambda v: v.size)
        values = [run.shake(v, eps * growth) if chosen is None or v is chosen else v for v in values]
    return [run.shake(value, eps) for value in step.results(values)]


def interpreted(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, of pytrees of arrays, traced once per shape and then run in NumPy: `jit` without the compiler."""
    programs: dict[Any, tuple[Program, Any]] = {}

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = jax.tree.flatten((args, kwargs))
        if any(isinstance(leaf, Tracer) for leaf in leaves):
            return function(*args, **kwargs)
        avals = tuple(map(jax.typeof, leaves))
        if (structure, avals) not in programs:
            jaxpr, shapes = jax.make_jaxpr(lambda a, k: function(*a, **k), return_shape=True)(args, kwargs)
            programs[structure, avals] = Program(jaxpr), jax.tree.structure(shapes)
        program, result = programs[structure, avals]
        with np.errstate(all="ignore"):
            out = program(*map(held, leaves, avals))
            return result.unflatten(map(declared, out, program.jaxpr.out_avals))

    return run
