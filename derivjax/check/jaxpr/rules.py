"""Finds the user's custom rules in a jaxpr, and the operands that reach them."""

import collections
from collections.abc import Sequence
from typing import Any, NamedTuple

from derivjax.check.jaxpr import internals
from derivjax.check.jaxpr.internals import Equation, Jaxpr, Rule, Source
from derivjax.check.jaxpr.interpreter import Program, Step, declared
from derivjax.check.jaxpr.primitives import is_float


class RuleCall(NamedTuple):
    """One equation through which a rule can be checked."""

    rule: Rule
    rule_eqn: Equation
    eqn: Equation  # the rule's own; or, where that cannot be run alone, the one that holds it, such as a `shard_map`
    active: list[bool]  # for each operand of `eqn`, whether it is a float that depends on the program's inputs
    source: Source | None


def uses(jaxpr: Jaxpr) -> list[RuleCall]:
    found: dict[tuple[int, int], RuleCall] = {}

    def note(rule_eqn: Equation, eqn: Equation, active: list[bool], source: Source | None) -> None:
        rule, key = internals.rule_of(rule_eqn), (id(rule_eqn), id(eqn))
        assert rule
        before = found[key].active if key in found else active  # a jitted function is one jaxpr for all its calls
        found[key] = RuleCall(rule, rule_eqn, eqn, [a or b for a, b in zip(active, before)], rule.written_at or source)

    def walk(jaxpr: Jaxpr, given: Sequence[bool], outer: Source | None) -> None:
        live = {v for v, is_active in zip(internals.bare(jaxpr).invars, given) if is_active and is_float(v)}
        for eqn in internals.bare(jaxpr).eqns:
            active = [not isinstance(v, internals.Literal) and v in live for v in eqn.invars]
            if any(active) and eqn.primitive.name != "stop_gradient":
                live.update(filter(is_float, eqn.outvars))
            if not internals.children(eqn):
                continue
            source = internals.source(eqn) or outer
            if internals.is_users_rule(eqn):
                note(eqn, eqn, active, source)
            bodies = _bodies(eqn, active)
            if bodies is None:
                for inner in filter(internals.is_users_rule, internals.within(eqn)):
                    note(inner, eqn, active, source)
            for body, flags in bodies or ():
                walk(body, flags, source)

    walk(jaxpr, [True] * len(internals.bare(jaxpr).invars), None)
    return list(found.values())


def _bodies(eqn: Equation, active: list[bool]) -> list[tuple[Jaxpr, list[bool]]] | None:
    """The jaxprs inside an equation, each with which of its inputs are active. None if it is of an unknown kind."""
    name, p = eqn.primitive.name, eqn.params
    carrying = lambda start, stop: [flag or (any(active) and start <= i < stop) for i, flag in enumerate(active)]
    body = internals.callee(eqn) or internals.primal(eqn)
    if body is not None:
        return [(body, active)]
    if name == "cond":
        return [(branch, active[1:]) for branch in p["branches"]]
    if name == "scan":
        fixed, carried = internals.scan_counts(eqn)
        return [(p["jaxpr"], carrying(fixed, fixed + carried))]
    if name == "while":
        return [(p["body_jaxpr"], carrying(p["cond_nconsts"] + p["body_nconsts"], len(active))[p["cond_nconsts"] :])]
    return None


def operands(jaxpr: Jaxpr, x: Any, wanted: Sequence[RuleCall]) -> dict[int, list[list[Any]]]:
    """By the `id` of an equation, its operands at each of its calls when the jaxpr runs on `x`."""
    chosen, calls = {id(use.eqn) for use in wanted}, collections.defaultdict(list)

    def observe(step: Step, inputs: list[Any], _: list[Any]) -> None:
        if not step.outputs and id(step.eqn) in chosen:
            calls[id(step.eqn)].append([declared(value, v.aval) for value, v in zip(inputs, step.eqn.invars)])

    Program(jaxpr, shown=lambda eqn: id(eqn) in chosen)(x, observe=observe)
    return calls
