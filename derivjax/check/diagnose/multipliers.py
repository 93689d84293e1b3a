"""Puts tangent multipliers on the edges of a jaxpr, and lists the ways in which setting them imitates a mistake.

A multiplier d is an identity whose tangent is (1 + d) t. A bypass adds d times an operand's tangent to a result's:
with the usual path shut, it replaces the slope of an elementwise operation by 1.
"""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import jax

from derivjax.check.jaxpr import internals
from derivjax.check.jaxpr.primitives import TABLE, is_float
from derivjax.check.jaxpr.replay import Apply, Visit

_SUMS = ("add", "sub", "add_any")
_SLOPE_ONE = (*_SUMS, "neg", "copy", "name", "stop_gradient", "real", "imag", "conj", "complex", "reduce_precision")
_SPOKEN = {
    "mul": "the product",
    "div": "the quotient",
    "integer_pow": "the power",
    "pow": "the power",
    "select_n": "where",
}

Key = tuple[tuple[int, ...], Literal["edge", "result", "bypass"], int]  # a site's path, and an operand's number

_ROOT = -1  # in place of an operand's number

# Among candidates that are equivalent, the first of these is the most natural to name.
INNER_SLOPE, TERM, EDGE, RESULT, SLOPE, COMPOSITE, REPEATED, PAIR = range(8)


class Candidate(NamedTuple):
    """A way to be wrong: these multipliers, set to these multiples of one amount."""

    multipliers: Mapping[Key, float]
    sources: tuple[internals.Source | None, ...]
    rank: int
    linear: bool  # whether a path through the program is altered at most once
    operation: str | None = None  # whose slope is replaced by 1; None for a term
    likeness: Any = None  # shared by the candidates that one line makes each time it runs


@jax.custom_jvp
def _scaled(value: Any, multiplier: Any) -> Any:
    return value


@jax.custom_jvp
def _bypassed(value: Any, operand: Any, multiplier: Any) -> Any:
    return value


_scaled.defjvp(lambda p, t: (p[0], (1 + p[1]).astype(p[0].dtype) * t[0]))
_bypassed.defjvp(lambda p, t: (p[0], t[0] + p[2].astype(p[0].dtype) * t[1].astype(p[0].dtype)))


def _is_elementwise(eqn: internals.Equation) -> bool:
    """A call or a custom rule may be, which its shapes will show."""
    if len(eqn.outvars) != 1 or not is_float(eqn.outvars[0]):
        return False
    name = eqn.primitive.name
    if name in TABLE:
        return TABLE[name].elementwise
    return name == "jit" or internals.rule_of(eqn) is not None


def _spoken(eqn: internals.Equation) -> str:
    """How a message names the operation."""
    name: str = eqn.primitive.name
    rule = internals.rule_of(eqn)
    if rule:
        return rule.name
    if name == "jit":
        return eqn.params["name"].strip("_")
    return _SPOKEN.get(name, name)


class Wiring:
    """A visitor that wires the given multipliers into a program. Given none, it only lists the candidates."""

    def __init__(self, multipliers: Mapping[Key, Any]) -> None:
        self._multipliers = multipliers
        self.candidates: dict[Any, Candidate] = {}
        # By scope and variable: the site that made it; and what it is an elementwise function of, with that value.
        self._makers: dict[Any, Visit] = {}
        self._roots: dict[Any, tuple[Any, Any]] = {}

    def _candidate(
        self,
        site: Visit,
        multipliers: Mapping[Key, float],
        rank: int,
        operation: str | None = None,
        named: Visit | None = None,
    ) -> None:
        if not self._multipliers:
            eqn, source = site.eqn, (named or site).source
            shapes = tuple(getattr(v.aval, "shape", None) for v in eqn.invars)
            likeness = source, eqn.primitive.name, shapes, tuple((key[1:], w) for key, w in multipliers.items())[-1]
            self.candidates[tuple(multipliers.items())] = Candidate(
                multipliers, (source,), rank, not site.turns, operation, likeness
            )

    def _multiplied(self, key: Key, value: Any) -> Any:
        if key in self._multipliers:
            return _scaled(value, self._multipliers[key])
        return value

    def __call__(self, site: Visit, operands: list[Any], apply: Apply) -> list[Any]:
        eqn, scope = site.eqn, site.path[:-1]
        active = [i for i, is_active in enumerate(site.active) if is_active]
        if not active:
            return apply(operands)
        for i in active:
            self._list_edge(site, i, is_one_of_several=len(active) > 1)
        results = apply([self._multiplied((site.path, "edge", i), operand) for i, operand in enumerate(operands)])
        results = [self._multiplied((site.path, "result", i), result) for i, result in enumerate(results)]
        for i, var in enumerate(eqn.outvars):
            self._makers[scope, var] = site
            if is_float(var) and site.uses[var] > 1:
                self._candidate(site, {(site.path, "result", i): 1}, RESULT)
        if _is_elementwise(eqn):
            return [self._with_bypasses(site, active, operands, results[0])]
        return results

    def _list_edge(self, site: Visit, operand: int, *, is_one_of_several: bool) -> None:
        """A term of a sum is named by the line that makes it; any other edge by the line that uses it."""
        eqn = site.eqn
        edge: dict[Key, float] = {(site.path, "edge", operand): 1}
        maker = self._makers.get((site.path[:-1], eqn.invars[operand]))
        is_shared = site.uses[eqn.invars[operand]] > 1
        enters_a_loop = site.turns and maker is None
        if is_one_of_several and eqn.primitive.name in _SUMS:
            self._candidate(site, edge, TERM, named=None if is_shared else maker)
        elif is_one_of_several or is_shared or enters_a_loop:  # any other edge is equivalent to its neighbour
            self._candidate(site, edge, EDGE)
        if maker and _is_elementwise(eqn) and eqn.primitive.name not in (*_SLOPE_ONE, "mul", "div"):
            self._promote(maker)

    def _promote(self, inner: Visit) -> None:
        """To forget the 3 of sin(3 x) is to forget a chain factor, rather than to scale a term."""
        for i in range(len(inner.active)):
            key = (((inner.path, "result", 0), -1), ((inner.path, "bypass", i), 1))
            if key in self.candidates:
                self.candidates[key] = self.candidates[key]._replace(rank=INNER_SLOPE)

    def _with_bypasses(self, site: Visit, active: list[int], operands: list[Any], result: Any) -> Any:
        eqn, path = site.eqn, site.path
        starts = self._starts_of_bypasses(site, active, operands)
        if eqn.primitive.name in _SLOPE_ONE or internals.checkpoint_name(eqn) is not None:
            return result
        for i, start in starts.items():
            bypass: Key = (path, "bypass", i)
            usual: Key = (path, "result", 0)
            if i == _ROOT:
                for sign in (1, -1):  # in exp(-X @ w), the minus comes before the product
                    self._candidate(site, {usual: -1, bypass: sign}, COMPOSITE, "the elementwise function")
            else:
                if len(active) > 1:
                    usual = (path, "edge", i)
                self._candidate(site, {usual: -1, bypass: 1}, SLOPE, _spoken(eqn))
            if bypass in self._multipliers:
                result = _bypassed(result, start, self._multipliers[bypass])
        return result

    def _starts_of_bypasses(self, site: Visit, active: list[int], operands: list[Any]) -> dict[int, Any]:
        """The operands of the result's shape, by number. If several operations act as one elementwise function, as in
        1 / (1 + exp(-z)), its argument z is there too, as `_ROOT`."""
        eqn, scope = site.eqn, site.path[:-1]
        alike = [i for i in active if eqn.invars[i].aval.shape == eqn.outvars[0].aval.shape]
        starts = {i: operands[i] for i in alike}
        roots = [self._roots.get((scope, eqn.invars[i]), (eqn.invars[i], operands[i])) for i in alike]
        if alike == active and all(var is roots[0][0] for var, _ in roots):
            variable, value = self._roots[scope, eqn.outvars[0]] = roots[0]
            if len(active) > 1 or variable is not eqn.invars[active[0]]:
                starts[_ROOT] = value
        return starts
