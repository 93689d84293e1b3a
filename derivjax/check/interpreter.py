"""Runs a jaxpr in NumPy. It compiles nothing for common operations, and sees every intermediate value, so it can
measure rounding by disturbing each operation, and report each comparison."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from jax import lax
from jax.core import Tracer

from derivjax.check import internals
from derivjax.check.internals import Equation, Jaxpr
from derivjax.check.operations import Operation, is_inexact, operation, widest

Observer = Callable[[Equation, list[Any], list[Any]], None]
Role = Literal["moves", "rounds", "sums", "decides", "opaque", "control"]

_LONGEST_LOOP = 400  # operations; a longer scan is quicker compiled
_LARGE = 1000  # entries; smaller values are not worth freeing
_MOVES = frozenset(
    "broadcast_in_dim reshape squeeze transpose rev slice dynamic_slice dynamic_update_slice concatenate stack split "
    "unstack tile pad iota gather scatter select_n max min clamp reduce_max reduce_min abs neg real imag conj complex "
    "copy stop_gradient name".split()
)
_TAILS = frozenset(("exp", "exp2", "logistic", "erfc", "cosh", "sinh"))
_STEPS = frozenset(("sign", "floor", "ceil", "round"))
_SUMS = frozenset(("reduce_sum", "cumsum", "dot_general", "conv_general_dilated", "fft"))


def role(eqn: Equation) -> Role:
    """Whether an equation only moves numbers, rounds them, sums many, or turns them into a discrete choice."""
    name = eqn.primitive.name
    takes, gives = ([is_inexact(getattr(v.aval, "dtype", bool)) for v in vs] for vs in (eqn.invars, eqn.outvars))
    if any(takes) and (not any(gives) or (name in _STEPS and eqn.outvars[0].aval.dtype.kind != "c")):
        return "decides"
    if name in _MOVES or not any(gives) or (name == "convert_element_type" and not any(takes)):
        return "moves"
    return "sums" if name in _SUMS else "rounds"


@dataclass
class Run:
    """How one evaluation goes. A disturbed run can repeat another's decisions, lest a broken tie pass for rounding."""

    observe: Observer | None = None
    rng: np.random.Generator | None = None
    unit: float = 0.0
    flush: bool = False
    repeats: Iterator[list[Any]] | None = None
    decisions: list[list[Any]] = field(default_factory=list)

    def shake(self, value: Any, units: Any = 1.0) -> Any:
        if self.rng is None or not isinstance(value, np.ndarray | np.generic) or not is_inexact(value.dtype):
            return value
        return value * (1 + (self.rng.random(value.shape) - 0.5) * (2 * units * self.unit))


class _Step(NamedTuple):
    apply: Operation
    inputs: list[int]
    outputs: list[int]
    role: Role
    many: bool  # whether `apply` returns a list
    eqn: Equation


def _host(value: Any, aval: Any) -> Any:
    dtype = getattr(aval, "dtype", None)
    if not isinstance(dtype, np.dtype) or isinstance(value, jax.Ref):
        return value
    return np.array(value, widest(dtype))


def declared(value: Any, aval: Any) -> Any:
    return np.array(value, aval.dtype) if isinstance(value, np.ndarray | np.generic) else value


def _in_jax(eqn: Equation, function: Callable[..., Sequence[Any]] | None = None) -> Operation:
    def apply(*args: Any) -> list[Any]:
        typed = [declared(a, v.aval) for a, v in zip(args, eqn.invars)]
        out = function(*typed) if function else internals.bind(eqn, typed)
        return [_host(value, v.aval) for value, v in zip(out, eqn.outvars)]

    return apply


def _bounded_while(eqn: Equation) -> Operation:
    """A compiled loop that gives up after far more turns than its first run took: a solver may never stop elsewhere."""
    p = eqn.params
    test, body = internals.as_function(p["cond_jaxpr"]), internals.as_function(p["body_jaxpr"])
    a, b, limits = p["cond_nconsts"], p["cond_nconsts"] + p["body_nconsts"], []
    if p["cond_jaxpr"].out_avals[0].shape:  # a loop under vmap
        return _in_jax(eqn)

    @internals.compiled
    def loop(limit: Any, *args: Any) -> Any:
        going = lambda state: (state[0] < limit) & test(*args[:a], *state[1])[0]
        return lax.while_loop(going, lambda s: (s[0] + 1, body(*args[a:b], *s[1])), (limit * 0, list(args[b:])))

    def run(*args: Any) -> Any:
        limit = min(limits, default=2**31 - 1)
        turns, out = loop(np.int32(limit), *args)
        if int(turns) == limit:
            raise TimeoutError("a while loop does not end")
        if not limits:
            limits.append(min(20_000 + 100 * int(turns), limit))
        return out

    return _in_jax(eqn, run)


def _scan(eqn: Equation, body: "Program") -> Operation:
    fixed, carried = internals.scan_counts(eqn)
    way = -1 if eqn.params["reverse"] else 1

    def apply(run: Run, *args: Any) -> list[Any]:
        carry, rows = args[fixed : fixed + carried], []
        for i in range(eqn.params["length"])[::way]:
            out = body.run([*args[:fixed], *carry, *(x[i] for x in args[fixed + carried :])], run)
            carry = out[:carried]
            rows.append(out[carried:])
        return [*carry, *(np.stack(column[::way]) for column in zip(*rows))]

    return apply


def _cond(branches: list[Callable[[], "Program"]]) -> Operation:
    return lambda run, index, *args: branches[min(max(int(index), 0), len(branches) - 1)]().run(args, run)


class Program:
    """A jaxpr as a flat list of NumPy steps.

    With `thorough`, every loop runs in NumPy and observers are also shown each call of a custom rule.
    """

    def __init__(self, jaxpr: Jaxpr, *, thorough: bool = False) -> None:
        self.jaxpr, self._thorough = jaxpr, thorough
        self._cells: list[Any] = []  # a constant's value, or None where a run computes it
        self._steps: list[_Step] = []
        self._inputs = [self._cell() for _ in internals.bare(jaxpr).invars]
        with np.errstate(all="ignore"):
            self._outputs = self._inline(jaxpr, self._inputs)
        self._prune()

    def _cell(self, value: Any = None) -> int:
        self._cells.append(value)
        return len(self._cells) - 1

    def _inline(self, jaxpr: Jaxpr, inputs: Sequence[int]) -> list[int]:
        inner = internals.bare(jaxpr)
        cells = dict(zip(inner.invars, inputs))
        cells |= {v: self._cell(_host(c, v.aval)) for v, c in zip(inner.constvars, internals.constants(jaxpr))}
        read = lambda v: self._cell(_host(v.val, v.aval)) if isinstance(v, internals.Literal) else cells[v]
        for eqn in inner.eqns:
            cells.update(zip(eqn.outvars, self._add(eqn, [read(v) for v in eqn.invars])))
        return [read(v) for v in inner.outvars]

    def _add(self, eqn: Equation, inputs: list[int]) -> list[int]:
        name, p = eqn.primitive.name, eqn.params
        if (body := internals.callee(eqn)) is not None:
            return self._inline(body, inputs)
        if name in internals.RULES:
            if self._thorough:
                self._steps.append(_Step(lambda *_: [], inputs, [], "control", True, eqn))
            return self._inline(p["call_jaxpr"], inputs)
        if name == "custom_linear_solve":
            lengths, start = p["const_lengths"], p["const_lengths"].matvec + p["const_lengths"].vecmat
            return self._inline(p["jaxprs"].solve, inputs[start : start + lengths.solve] + inputs[sum(lengths) :])
        if name.startswith("debug_"):
            return []
        apply, kind, many = self._lower(eqn)
        if kind in ("moves", "decides") and not eqn.effects and all(self._cells[i] is not None for i in inputs):
            out = apply(*(self._cells[i] for i in inputs))
            return [self._cell(value) for value in (out if many else [out])]
        outputs = [self._cell() for _ in eqn.outvars]
        self._steps.append(_Step(apply, inputs, outputs, kind, many, eqn))
        return outputs

    def _lower(self, eqn: Equation) -> tuple[Operation, Role, bool]:
        name, p = eqn.primitive.name, eqn.params
        program = functools.partial(Program, thorough=self._thorough)
        if name == "cond":
            return _cond([functools.cache(functools.partial(program, b)) for b in p["branches"]]), "control", True
        in_jax = "opaque" if role(eqn) == "rounds" else role(eqn)
        if name == "while":
            return _bounded_while(eqn), in_jax, True
        if name == "scan":
            work = p["length"] * sum(1 for _ in internals.equations(p["jaxpr"]))
            if 0 < work <= (math.inf if self._thorough else _LONGEST_LOOP):
                return _scan(eqn, program(p["jaxpr"])), "control", True
            return _in_jax(eqn, internals.compiled(lambda *args: internals.bind(eqn, args))), in_jax, True
        if (apply := operation(eqn)) is not None:
            return apply, role(eqn), eqn.primitive.multiple_results
        return _in_jax(eqn), in_jax, True

    def _prune(self) -> None:
        """Drop the steps that no output needs, and note when each large value can be freed."""
        needed, kept, self._frees = set(self._outputs), [], []
        for step in reversed(self._steps):
            if not step.outputs or step.eqn.effects or needed.intersection(step.outputs):
                kept.append(step)
                large = any(getattr(v.aval, "size", 0) > _LARGE for v in step.eqn.invars)
                self._frees.append(set(step.inputs) - needed if large else ())
                needed.update(step.inputs)
        self._steps, self._frees = kept[::-1], self._frees[::-1]

    def run(self, args: Sequence[Any], run: Run) -> list[Any]:
        cells = self._cells.copy()
        for i, value in zip(self._inputs, args):
            cells[i] = value
        cell, plain = cells.__getitem__, run.rng is None and run.observe is None
        for (apply, inputs, outputs, kind, many, eqn), frees in zip(self._steps, self._frees):
            if plain and not many and not frees and kind != "decides":  # most steps, and most of a check's time
                cells[outputs[0]] = apply(*map(cell, inputs))
                continue
            values = list(map(cell, inputs))
            if kind == "sums" and run.rng is not None:  # so that the noise has the size of the terms, not of their sum
                smaller = min(range(len(values)), key=lambda i: values[i].size)
                terms = max(v.size for v in values) / max(eqn.outvars[0].aval.size, 1)
                values[smaller] = run.shake(values[smaller], max(terms, 1) ** 0.25 if run.unit < 1e-5 else 1)
            elif kind == "opaque" and run.rng is not None:  # as good as an exact result for slightly other operands
                values = [run.shake(value) for value in values]
            out = apply(run, *values) if kind == "control" else apply(*values)
            out = out if many else [out]
            if kind == "decides":
                out = out if run.repeats is None else next(run.repeats)
                run.decisions.append(out)
            elif run.rng is not None and kind in ("rounds", "sums", "opaque"):
                tail = run.flush and eqn.primitive.name in _TAILS
                units = np.fmin(np.maximum(abs(out[0]), 1 / abs(out[0])), 0.5 / run.unit) if tail else 1
                out = [run.shake(value, units) for value in out]
            if run.observe is not None:
                run.observe(eqn, values, out)
            for i, value in zip(outputs, out):
                cells[i] = value
            for i in frees:
                cells[i] = None
        return [cells[i] for i in self._outputs]

    def __call__(self, *args: Any, observe: Observer | None = None) -> list[Any]:
        return self.run(args, Run(observe))

    def noise(
        self,
        args: Sequence[Any],
        unit: float,
        rng: np.random.Generator,
        samples: int,
        *,
        keep_decisions: bool = True,
        flush: bool = False,
    ) -> list[np.ndarray]:
        """How far each output moves when the inputs and every operation are disturbed by up to `unit`.

        With `flush`, the tail of an exponential is disturbed as much as if it had been added to 1.
        """
        first = Run()
        clean = self.run(args, first)
        moved = [np.zeros(np.shape(value)) for value in clean]
        for _ in range(samples):
            run = Run(rng=rng, unit=unit, flush=flush, repeats=iter(first.decisions) if keep_decisions else None)
            shaken = self.run([run.shake(a) for a in args], run)
            moved = [np.maximum(m, np.abs(np.subtract(a, b))) for m, a, b in zip(moved, shaken, clean)]
        return moved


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
            out = program(*map(_host, leaves, avals))
            return result.unflatten(map(declared, out, program.jaxpr.out_avals))

    return run
