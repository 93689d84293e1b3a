"""What one use of a custom rule claims: that its derivative and its value are those of its function."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from derivjax.check.frontends.jax import trace
from derivjax.check.jaxpr import internals
from derivjax.check.jaxpr.interpreter import Program
from derivjax.check.jaxpr.primitives import is_float
from derivjax.check.jaxpr.rules import RuleCall
from derivjax.check.problem import kinds
from derivjax.check.problem.arguments import Arguments
from derivjax.check.problem.problem import Claim
from derivjax.check.rules.loop import MASKED

Operands = list[Any]


def _one(items: Sequence[Any]) -> Any:
    return items[0] if len(items) == 1 else tuple(items)


class RuleClaims:
    def __init__(self, use: RuleCall) -> None:
        self.use, eqn = use, use.eqn
        others = lambda e: internals.is_users_rule(e) and e is not use.rule_eqn
        if eqn is use.rule_eqn:
            self._ruled = eqn
        else:
            self._ruled = internals.bypassed(eqn, others)
        self._primal = internals.bypassed(eqn, internals.is_users_rule)
        self._is_forward = use.rule.kind == "custom_jvp"
        self.names = internals.operand_names(eqn)

    def _through(self, eqn: internals.Equation, values: Operands, varied: Sequence[int]) -> Callable[[Any], Any]:
        def function(x: Any) -> Any:
            operands = dict(enumerate(values)) | dict(zip(varied, x if len(varied) > 1 else [x]))
            out = internals.bind(eqn, [jnp.asarray(a) if isinstance(a, np.ndarray) else a for a in operands.values()])
            return _one([value for value, var in zip(out, eqn.outvars) if is_float(var)])

        return function

    def gives_a_derivative(self, values: Operands, i: int) -> bool:
        """Whether the rule gives this operand anything but None, zeros or an error."""
        ruled, rng = self._through(self._ruled, values, [i]), np.random.default_rng(0)
        like = lambda a: rng.uniform(0.5, 1.5, np.shape(a)).astype(a.dtype)

        def derivative(x: Any) -> Any:
            if self._is_forward:
                return jax.jvp(ruled, (x,), (like(x),))[1]
            out, pull = jax.vjp(ruled, x)
            return pull(jax.tree.map(like, out))

        with contextlib.suppress(Exception):
            jaxpr = trace(derivative, values[i])
            run = Program(jaxpr) if jaxpr else derivative
            places = values[i], (values[i] * like(values[i]) + like(values[i]) / 4).astype(values[i].dtype)
            return any(np.nan_to_num(a).any() for x in places for a in jax.tree.leaves(run(x)))
        return False

    def claims(
        self, calls: Sequence[Operands], varied: Sequence[int], *, skips_real_calls: bool
    ) -> tuple[Claim, Claim]:
        """For calls whose other operands are the same. The first is the example, and the rest are tried too."""
        primal, ruled = (self._through(eqn, calls[0], varied) for eqn in (self._primal, self._ruled))
        finite = lambda a: np.where(np.isfinite(a), a, np.nan_to_num(np.sign(a)) * MASKED).astype(a.dtype)
        examples = [[finite(call[i]) for i in varied] for call in calls]
        arguments = Arguments([_one(examples[0])], None, 0, ["x"])
        layout, named = arguments.layout, [self.names[i] for i in varied if np.size(calls[0][i])]
        layout.rename([leaf._replace(name=name) for leaf, name in zip(layout.leaves, named)])
        if self._is_forward:
            kind, derivative = kinds.Pushforward, lambda x, v: jax.jvp(ruled, (x,), (v,))[1]
            value = lambda x: jax.jvp(ruled, (x,), (x,))[0]
        else:
            kind, derivative = kinds.Pullback, lambda x, v: jax.vjp(ruled, x)[1](v)[0]
            value = lambda x: jax.vjp(ruled, x)[0]
        name, rule = self.use.rule.name, f"the {self.use.rule.kind} rule"
        others = [layout.join([example[i] for i in layout.chosen]) for example in examples[1:]]
        of_derivative = Claim(primal, derivative, name, rule, arguments, kind, interpreted=True)
        of_value = Claim(
            primal, value, name, f"the value that {rule} returns", arguments, kinds.Values, interpreted=True
        )
        return (
            dataclasses.replace(of_derivative, other_examples=others, skips_real_calls=skips_real_calls, is_part=True),
            dataclasses.replace(of_value, skips_real_calls=True),
        )
