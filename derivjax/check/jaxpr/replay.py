"""Applies a jaxpr in JAX equation by equation, so that a visitor can alter each one, also inside calls and loops."""

import collections
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax

from derivjax.check.jaxpr import internals
from derivjax.check.jaxpr.internals import Equation, Jaxpr, Source
from derivjax.check.jaxpr.primitives import is_float


class Visit(NamedTuple):
    """One equation, at one place in the program."""

    path: tuple[int, ...]
    eqn: Equation
    active: list[bool]  # for each operand, whether it is a float that depends on the program's inputs
    uses: collections.Counter  # of each variable, in the equation's own jaxpr
    outer: "Visit | None"
    turns: tuple[tuple[Any, int], ...]  # the counter and length of each enclosing scan

    @property
    def source(self) -> Source | None:
        return internals.source(self.eqn) or (self.outer and self.outer.source)


Apply = Callable[[Sequence[Any]], list[Any]]
Visitor = Callable[[Visit, list[Any], Apply], list[Any]]  # (site, operands, what the equation does) -> results


def replay(
    jaxpr: Jaxpr,
    args: Sequence[Any],
    visit: Visitor,
    active: Sequence[bool] | None = None,
    outer: Visit | None = None,
) -> list[Any]:
    inner = internals.bare(jaxpr)
    values = dict(zip([*inner.constvars, *inner.invars], [*internals.constants(jaxpr), *args]))
    live = {v for v, is_active in zip(inner.invars, active or [True] * len(args)) if is_active and is_float(v)}
    operands = [v for eqn in inner.eqns for v in eqn.invars] + list(inner.outvars)
    uses = collections.Counter(v for v in operands if not isinstance(v, internals.Literal))
    read = lambda v: v.val if isinstance(v, internals.Literal) else values[v]
    path, turns = (outer.path, outer.turns) if outer else ((), ())
    for i, eqn in enumerate(inner.eqns):
        flags = [not isinstance(v, internals.Literal) and v in live for v in eqn.invars]
        site = Visit((*path, i), eqn, flags, uses, outer, turns)
        results = visit(site, [read(v) for v in eqn.invars], lambda args, site=site: _apply(site, args, visit))
        values.update(zip(eqn.outvars, results))
        if any(flags) and eqn.primitive.name != "stop_gradient":
            live.update(filter(is_float, eqn.outvars))
    return [read(v) for v in inner.outvars]


def is_entered(eqn: Equation) -> bool:
    """Whether a visitor is shown the equations inside this one."""
    is_loop_or_branch = eqn.primitive.name in ("scan", "cond") and not eqn.params.get("branches_platforms")
    return is_loop_or_branch or internals.callee(eqn) is not None


def _apply(site: Visit, args: Sequence[Any], visit: Visitor) -> list[Any]:
    eqn = site.eqn
    if not is_entered(eqn):
        return internals.bind(eqn, args)
    body = internals.callee(eqn)
    if body is not None:
        return replay(body, args, visit, site.active, site)
    if eqn.primitive.name == "cond":
        branches = [
            lambda *args, b=b, i=i: replay(b, args, visit, site.active[1:], site._replace(path=(*site.path, i)))
            for i, b in enumerate(eqn.params["branches"])
        ]
        return lax.switch(args[0], branches, *args[1:])
    (fixed, carried), length = internals.scan_counts(eqn), eqn.params["length"]
    active = [flag or (any(site.active) and fixed <= i < fixed + carried) for i, flag in enumerate(site.active)]

    def turn(carry: list[Any], row: tuple[Any, list[Any]]) -> tuple[list[Any], list[Any]]:
        inside = site._replace(turns=(*site.turns, (row[0], length)))
        out = replay(eqn.params["jaxpr"], [*args[:fixed], *carry, *row[1]], visit, active, inside)
        return out[:carried], out[carried:]

    rows = (jnp.arange(length), list(args[fixed + carried :]))
    carry, stacked = lax.scan(turn, list(args[fixed : fixed + carried]), rows, reverse=eqn.params["reverse"])
    return [*carry, *stacked]
