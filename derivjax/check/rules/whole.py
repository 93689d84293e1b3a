"""The function that `check_rules` was given, as one operation."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import jax

from derivjax.check.jaxpr import internals
from derivjax.check.operations import OperationCheck
from derivjax.check.problem.arguments import Argnums
from derivjax.check.problem.signatures import function_name


class Whole(NamedTuple):
    f: Callable[..., Any]
    args: Sequence[Any]
    kwargs: Mapping[str, Any] | None
    argnums: Argnums
    takes_tensors: bool

    @property
    def name(self) -> str:
        return function_name(self.f, "f")

    @property
    def sought(self) -> str:
        """What its framework calls a rule."""
        return "Function or library operator" if self.takes_tensors else "custom_vjp or custom_jvp"

    def operation(self, skipped: Collection[Any], checked: Collection[Any], seed: int) -> OperationCheck:
        """Without the `skipped` rules, which would spoil its gradient. Raises ValueError if they must stay."""
        f, names = self.f, _names(skipped)
        if names and (self.takes_tensors or names & _names(checked)):
            raise ValueError("The skipped rules cannot be told from the others.")
        if names:
            f = _bypassing(f, names)
        return OperationCheck(f, self.args, self.kwargs, argnums=self.argnums, vary=False, seed=seed)


def _names(rules: Collection[Any]) -> set[str]:
    """As a jaxpr has them."""
    return {function_name(rule, "<lambda>") for rule in rules}


def _bypassing(f: Callable[..., Any], names: Collection[str]) -> Callable[..., Any]:
    def is_named(eqn: internals.Equation) -> bool:
        rule = internals.rule_of(eqn)
        return rule is not None and rule.name in names

    def bypassed(*args: Any, **kwargs: Any) -> Any:
        jaxpr = jax.make_jaxpr(functools.partial(f, *args, **kwargs))()
        return internals.as_function(internals.bypass(jaxpr, is_named))()

    return bypassed
