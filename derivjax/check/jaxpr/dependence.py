"""Finds which values in a jaxpr depend on some of its inputs, so that they would need a gradient."""

from collections.abc import Iterator, Sequence

from derivjax.check.jaxpr import internals
from derivjax.check.jaxpr.internals import Equation, Jaxpr
from derivjax.check.jaxpr.primitives import is_float


def active_operands(jaxpr: Jaxpr, given: Sequence[bool]) -> Iterator[tuple[Equation, list[bool]]]:
    """Each equation at any depth, with whether each operand is a float that depends on the `given` inputs."""
    live = {v for v, is_active in zip(internals.bare(jaxpr).invars, given) if is_active and is_float(v)}
    for eqn in internals.bare(jaxpr).eqns:
        active = [not isinstance(v, internals.Literal) and v in live for v in eqn.invars]
        if any(active) and eqn.primitive.name != "stop_gradient":
            live.update(filter(is_float, eqn.outvars))
        yield eqn, active
        for body, flags in _bodies(eqn, active):
            yield from active_operands(body, flags)


def _bodies(eqn: Equation, active: list[bool]) -> list[tuple[Jaxpr, list[bool]]]:
    """The jaxprs inside an equation, each with which of its inputs are active."""
    name, p = eqn.primitive.name, eqn.params
    carrying = lambda start, stop: [flag or (any(active) and start <= i < stop) for i, flag in enumerate(active)]
    if name == "cond":
        return [(branch, active[1:]) for branch in p["branches"]]
    if name == "scan":
        fixed, carried = internals.scan_counts(eqn)
        return [(p["jaxpr"], carrying(fixed, fixed + carried))]
    if name == "while":
        return [(p["body_jaxpr"], carrying(p["cond_nconsts"] + p["body_nconsts"], len(active))[p["cond_nconsts"] :])]
    return [(body, active) for body in internals.children(eqn) if len(internals.bare(body).invars) == len(active)]
