"""Finds each `custom_vjp` and `custom_jvp` inside a function, with the operands that reach it."""

import collections
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from derivjax.check import display
from derivjax.check.arrays import dtype_of
from derivjax.check.checker import check
from derivjax.check.engine.spec import EditTarget, Options, Spec
from derivjax.check.frontends.framework import Style
from derivjax.check.frontends.jax import Mode
from derivjax.check.jaxpr import internals, rules
from derivjax.check.jaxpr.primitives import is_float
from derivjax.check.problem.arguments import Arguments, cast
from derivjax.check.problem.function import Function
from derivjax.check.problem.kinds import Pullback
from derivjax.check.problem.problem import Claim
from derivjax.check.problem.signatures import function_name
from derivjax.check.problem.space import Space
from derivjax.check.report import Report
from derivjax.check.rules.jax_claims import Operands, RuleClaims
from derivjax.check.rules.jax_fixes import carries, with_fix
from derivjax.check.rules.loop import RuleFinder, RuleUse, passes_with_nonzero_derivative

_MOST_TURNS = 128  # of a loop


class JaxRules(RuleFinder):
    """It must be used in the scope in which it was made. It `skips_real_calls` if f has been called before."""

    sought = "custom_vjp or custom_jvp"

    def __init__(
        self,
        f: Callable[..., Any],
        arguments: Arguments,
        skip: Sequence[Any],
        domain: Any,
        mode: Mode,
        *,
        skips_real_calls: bool,
    ) -> None:
        __tracebackhide__ = True
        self.arguments, self.domain, self.mode, self._f, self._skip = arguments, domain, mode, f, skip
        self.name, self.unchecked = function_name(f, "f"), []
        space = Space(arguments, domain)
        self.function = Function(
            f, self.name, arguments, space, mode, scalar=False, skips_real_calls=skips_real_calls, needs_trace=True
        )

    def find_rules(self, options: Options) -> Iterator[RuleUse]:
        __tracebackhide__ = True
        assert self.function.program
        jaxpr, uses = self.function.program.jaxpr, []
        found = list(rules.uses(jaxpr))
        unmatched = (item for item in self._skip if not any(_is_named_by(item, use) for use in found))
        self.unmatched = [item if isinstance(item, str) else function_name(item, "a lambda") for item in unmatched]
        for use in found:
            if not any(map(is_float, use.eqn.outvars)):
                continue
            if any(_is_named_by(item, use) for item in self._skip):
                self.unchecked.append(f"the rule of {use.rule.name}, which is in skip.")
            else:
                uses.append(use)
        operands, rng = rules.operands(jaxpr, self.arguments.example, uses), np.random.default_rng(options.seed)
        for use in uses:
            calls = operands.get(id(use.eqn)) or [[_stand_in(var, rng) for var in use.eqn.invars]]
            yield from self._uses_of(RuleClaims(use), self.spread(use.rule.name, calls, _MOST_TURNS))

    def _uses_of(self, claims: RuleClaims, calls: Sequence[Operands]) -> Iterator[RuleUse]:
        """Calls whose fixed operands are the same are checked together."""
        use = claims.use
        if use.eqn is not use.rule_eqn:
            holder = use.eqn.primitive.name
            self.unchecked.append(
                f"the rule of {use.rule.name} on its own: it was checked through the {holder} that holds it."
            )
        varied = self._varied_operands(claims, calls[0])
        if not varied:
            return
        alike = collections.defaultdict(list)
        for call in calls:
            alike[tuple(_as_bytes(operand) for i, operand in enumerate(call) if i not in varied)].append(call)
        for group in alike.values():
            yield _Derivative(self, claims, group, varied)
            yield _Value(self, claims, group, varied)

    def _varied_operands(self, claims: RuleClaims, operands: Operands) -> list[int]:
        """Those that depend on the arguments, and any other to which the rule gives a derivative."""
        use, varied = claims.use, []
        for i, var in enumerate(use.eqn.invars):
            could_have_one = is_float(var) and i >= internals.closed_over(use.eqn) and var.aval.size
            if use.active[i] or (could_have_one and claims.gives_a_derivative(operands, i)):
                varied.append(i)
            elif could_have_one:
                self.unchecked.append(f"{claims.names[i]} of {use.rule.name}, to which its rule gives no derivative.")
        return varied

    def spec_of_whole(self, f: Callable[..., Any]) -> Spec:
        """That the derivative which JAX gives `f`, a function of the flat vector, is that of its values."""
        arguments = self.arguments
        example = arguments.layout.tree(cast(arguments.layout, arguments.example, Style(wide=False)), arguments.leaves)
        if arguments.single:
            name = arguments.names[arguments.argnums[0]]
        else:
            name = "x"
        whole = Arguments([example], None, 0, [name], only_arrays=True)
        of_leaves = lambda leaves: f(whole.layout.join(leaves, jnp))
        values = lambda x: of_leaves(whole.layout.read(x))
        pullback = lambda x, v: whole.layout.tree(jax.vjp(of_leaves, whole.layout.read(x))[1](v)[0])
        hand_name = "the derivative that JAX gives"
        claim = Claim(values, pullback, self.name, hand_name, whole, Pullback, self.domain, is_operation=True)
        return Spec.of_claim(claim, self.mode, EditTarget(self._f, has_rules=True))

    def check_as_a_whole(self, why: str, options: Options) -> Report:
        """A rule around NumPy code works under an eager `jax.grad`, though it leaves no jaxpr to find it in."""
        __tracebackhide__ = True
        headline = f"{why}, so its rules cannot be told apart"
        try:
            report = check(self.spec_of_whole(self.function.call), options)
        except TypeError as error:
            cause = display.exception(error)
            advice = f"Nor can JAX differentiate it ({cause}). Check each rule's backward function with check_vjp."
            return Report("inconclusive", headline, (advice,), seed=options.seed)
        mistake = report.mistake and report.mistake._replace(path=self.name)
        left_out = f"the derivatives by anything but the arguments in argnums: {headline}."
        return dataclasses.replace(report, mistake=mistake, unchecked=[*report.unchecked, left_out])


class _Use(RuleUse):
    def __init__(self, finder: JaxRules, claims: RuleClaims, calls: list[Operands], varied: list[int]) -> None:
        self._finder, self._claims, self._calls, self._varied = finder, claims, calls, varied
        self._use, self.rule, self.name = claims.use, claims.use.rule, claims.use.rule.name
        self.shapes = tuple(var.aval for var in claims.use.eqn.invars)

    def _spec(self, claim: Claim) -> Spec:
        """The jaxpr has fixed the types, and has been searched for stale arrays."""
        return Spec.of_claim(claim, dataclasses.replace(self._finder.mode, wide=False, cleared=True))

    def _with_source(self, report: Report) -> Report:
        source = self._use.source
        if report.mistake is None or source is None:
            return report
        mistake = report.mistake._replace(source=report.mistake.source or display.place(source))
        return dataclasses.replace(
            report, mistake=mistake, details=("The rule:", *display.quote(source), *report.details)
        )


class _Value(_Use):
    """That the rule returns the value of its function."""

    is_always_brief = True

    @property
    def subject(self) -> str:  # pyright: ignore[reportIncompatibleVariableOverride]
        return f"the value that the {self._use.rule.kind} rule returns"

    def check(self, options: Options, *, is_repeat: bool) -> Report:
        _, claim = self._claims.claims(self._calls, self._varied, skips_real_calls=True)
        return self._with_source(check(self._spec(claim), options))

    def is_right_in_place(self, options: Options) -> bool:
        return False


class _Derivative(_Use):
    @property
    def subject(self) -> str:  # pyright: ignore[reportIncompatibleVariableOverride]
        return f"the {self._use.rule.kind} rule"

    def check(self, options: Options, *, is_repeat: bool) -> Report:
        __tracebackhide__ = True
        claim, _ = self._claims.claims(self._calls, self._varied, skips_real_calls=is_repeat)
        points = options.points and options.points + len(self._calls) - 1  # each other call is one more point
        report = check(self._spec(claim), dataclasses.replace(options, points=points))
        if report.verdict == "fail" and options.explain:
            f, x = self._finder.function, self._finder.arguments.example
            report = with_fix(report, f, x, self._use, self._calls[0], self._varied, options)
        return self._with_source(report)

    def is_right_in_place(self, options: Options) -> bool:
        finder, use = self._finder, self._use
        if finder.domain is None or finder.function.program is None or not any(use.active):
            return False
        constants = [i for i in self._varied if not use.active[i]]  # the whole has no derivative by these
        if constants:
            claim, _ = self._claims.claims(self._calls[:1], constants, skips_real_calls=True)
            if not check(self._spec(claim), options.without_explanation()):
                return False

        def is_other_rule_or_stop(eqn: internals.Equation) -> bool:
            return (internals.is_users_rule(eqn) and eqn is not use.rule_eqn) or internals.is_users_stop(eqn)

        alone = internals.as_function(internals.bypass(finder.function.program.jaxpr, is_other_rule_or_stop))
        try:
            return passes_with_nonzero_derivative(finder.spec_of_whole(lambda x: alone(x)[0]), options)
        except (TypeError, ValueError):  # JAX cannot differentiate the whole, as through a while loop
            return False


def _is_named_by(item: Any, use: rules.RuleCall) -> bool:
    """`item` is one of the user's `skip`."""
    if isinstance(item, str):
        return item == use.rule.name
    return carries(item, use)


def _stand_in(var: Any, rng: np.random.Generator) -> Any:
    """An operand for a rule that the example does not reach."""
    shape, dtype = var.aval.shape, var.aval.dtype
    if not isinstance(dtype, np.dtype):
        return jnp.zeros(shape, dtype)  # a random key
    if is_float(var):
        return rng.uniform(0.25, 0.75, shape).astype(dtype)
    return np.zeros(shape, dtype)


def _as_bytes(operand: Any) -> bytes:
    is_key = dtype_of(operand) is None
    return np.asarray(jax.random.key_data(operand) if is_key else operand).tobytes()
