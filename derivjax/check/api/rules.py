"""Checks each `custom_vjp` and `custom_jvp` inside a function, on its own and at the values that reach it."""

import collections
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from derivjax.check import display
from derivjax.check.api.conclusion import finish, with_author
from derivjax.check.api.rule_claims import Operands, RuleClaims
from derivjax.check.api.rule_fixes import carries, with_fix
from derivjax.check.api.rule_reports import FEW_POINTS, brief, failure, without_failure
from derivjax.check.api.torch_rules import check_torch_rules
from derivjax.check.errors import InputError, RaisesUnderX64
from derivjax.check.frontends.arrays import is_tensor, pytorch
from derivjax.check.frontends.calls import Style
from derivjax.check.frontends.jax import Mode, in_best_mode
from derivjax.check.jaxpr import internals, rules
from derivjax.check.jaxpr.interpreter import Program
from derivjax.check.jaxpr.primitives import EPS, is_float
from derivjax.check.problem.arguments import Argnums, Arguments, cast, dtype_of, function_name, parameter_names
from derivjax.check.problem.function import Function
from derivjax.check.problem.kinds import Pullback
from derivjax.check.problem.problem import Claim, Problem
from derivjax.check.problem.space import Space
from derivjax.check.report import Report, conclude, merged
from derivjax.check.problem.call import Call
from derivjax.check.state.guard import guarding
from derivjax.check.verdict import Examined, Options, examine

_MOST_TURNS = 128  # of a loop, spread evenly over it


def _is_named(use: rules.Use, skip: Sequence[Any]) -> bool:
    return any(item == use.rule.name if isinstance(item, str) else carries(item, use) for item in skip)


def _stand_in(var: Any, rng: np.random.Generator) -> Any:
    """An operand for a rule that the example does not reach."""
    if not isinstance(var.aval.dtype, np.dtype):
        return jnp.zeros(var.aval.shape, var.aval.dtype)  # a random key
    return (rng.uniform(0.25, 0.75, var.aval.shape) * is_float(var)).astype(var.aval.dtype)


class _Search:
    """With `again`, the rules have been checked in float64, and this is a short look at them in the example's types."""

    def __init__(
        self, f: Callable[..., Any], arguments: Arguments, domain: Any, mode: Mode, *, again: bool = False
    ) -> None:
        __tracebackhide__ = True
        self._f, self._arguments, self._domain, self._mode, self._again = f, arguments, domain, mode, again
        self._name, space = function_name(f, "f"), Space(arguments, domain)
        self._function = Function(f, self._name, arguments, space, mode, scalar=False, trusted=again, needs_trace=True)
        self._seen: set[Any] = set()  # the rules and shapes that have been checked in full
        self._unchecked: list[str] = []

    def _as_a_whole(self, f: Callable[..., Any], options: Options) -> Examined:
        """Check the derivative that JAX gives `f` against the values of `f`."""
        __tracebackhide__ = True
        arguments = self._arguments
        example = arguments.layout.tree(cast(arguments.layout, arguments.example, Style(wide=False)), arguments.leaves)
        name = arguments.names[arguments.argnums[0]] if arguments.single else "x"
        whole = Arguments([example], None, 0, [name], only_arrays=True)
        of_leaves = lambda leaves: f(whole.layout.join(leaves, jnp))
        values = lambda x: of_leaves(whole.layout.read(x))
        pullback = lambda x, v: whole.layout.tree(jax.vjp(of_leaves, whole.layout.read(x))[1](v)[0])
        claim = Claim(values, pullback, self._name, "the derivative that JAX gives", whole, Pullback, self._domain)
        return examine(Problem(dataclasses.replace(claim, is_operation=True), self._mode), options)

    def _untraced(self, why: str, options: Options) -> Examined:
        """A rule around NumPy code works under an eager `jax.grad`, though it leaves no jaxpr to find it in."""
        headline = f"{why}, so its rules cannot be told apart"
        try:
            whole = lambda _, options: self._as_a_whole(self._function.call, options)
            report, distance = whole(None, with_author(whole, None, options, self._f, has_rules=True))
        except TypeError as error:
            cause = display.exception(error)
            advice = f"Nor can JAX differentiate it ({cause}). Check each rule's backward function with check_vjp."
            return Examined(Report("inconclusive", headline, (advice,), seed=options.seed))
        mistake = report.mistake and report.mistake._replace(path=self._name)
        left_out = [*report.unchecked, f"the derivatives by anything but the arguments in argnums: {headline}."]
        return Examined(dataclasses.replace(report, mistake=mistake, unchecked=left_out), distance)

    def run(self, options: Options, skip: Sequence[Any]) -> Examined:
        __tracebackhide__ = True
        if self._function.program is None:
            return self._untraced(self._function.why_opaque, options)
        try:
            return self._each(self._function.program, options, skip)
        except jax.errors.UnexpectedTracerError:
            pass
        except (TypeError, ValueError) as error:  # as JAX raises where two types do not match
            if self._mode.switched and not isinstance(error, InputError):
                raise RaisesUnderX64(display.exception(error)) from None
            raise
        return self._untraced(f"A rule closes over a value that {self._name} computes", options)

    def _each(self, program: Program, options: Options, skip: Sequence[Any]) -> Examined:
        __tracebackhide__ = True
        found = [use for use in rules.uses(program.jaxpr) if any(map(is_float, use.eqn.outvars))]
        self._unchecked += [f"the rule of {use.rule.name}, which is in skip." for use in found if _is_named(use, skip)]
        found = [use for use in found if not _is_named(use, skip)]
        calls, rng = rules.operands(program.jaxpr, self._arguments.example, found), np.random.default_rng(options.seed)
        failures: dict[internals.Rule, Examined] = {}
        reports, names = [], {}
        for use in found:
            reached = calls.get(id(use.eqn)) or [[_stand_in(v, rng) for v in use.eqn.invars]]
            for report, distance in self._check(use, reached, options) if use.rule not in failures else ():
                names[use.rule.name] = None
                if report.verdict == "fail":
                    failures[use.rule] = Examined(_blamed(use, report), distance)
                    break
                reports.append(report)
        if failures:  # they may be only for operands that f never makes near the example, which is worth one try
            report, distance = failure(self._name, [(rule.name, examined) for rule, examined in failures.items()])
            is_worth_it = options.explain and self._domain is None
            return Examined(report, distance or is_worth_it * (abs(self._arguments.example).max() or 1.0))
        examined = Examined(
            without_failure(self._name, "custom_vjp or custom_jvp", reports, list(names), self._unchecked, options)
        )
        if examined.report and self._mode.wide and self._arguments.eps > EPS:
            return self._in_own_types(examined.report, options, skip)
        return examined

    def _in_own_types(self, wide: Report, options: Options, skip: Sequence[Any]) -> Examined:
        mode = dataclasses.replace(self._mode, wide=False)
        report, distance = _Search(self._f, self._arguments, self._domain, mode, again=True).run(options, skip)
        if report.verdict == "fail":
            return Examined(report, distance)
        if not report:
            return Examined(
                dataclasses.replace(wide, unchecked=[*wide.unchecked, f"the example's own types: {report.headline}."])
            )
        return Examined(
            merged([wide, dataclasses.replace(report, findings=[], unchecked=[], error=0.0)], wide.headline)
        )

    def _varied(self, claims: RuleClaims, values: Operands) -> list[int]:
        """The operands that depend on the arguments, and any other to which the rule gives a derivative."""
        use, varied = claims.use, []
        for i, var in enumerate(use.eqn.invars):
            if use.active[i] or (is_float(var) and i >= internals.closed_over(use.eqn) and var.aval.size):
                if use.active[i] or claims.gives_a_derivative(values, i):
                    varied.append(i)
                else:
                    self._unchecked.append(
                        f"{claims.names[i]} of {use.rule.name}, to which its rule gives no derivative."
                    )
        return varied

    def _check(self, use: rules.Use, calls: list[Operands], options: Options) -> Iterator[Examined]:
        claims, name = RuleClaims(use), use.rule.name
        if use.eqn is not use.rule_eqn:
            self._unchecked.append(
                f"the rule of {name} on its own: it was checked through the {use.eqn.primitive.name} that holds it."
            )
        if len(calls) > _MOST_TURNS:
            self._unchecked.append(f"the operands of {name} at all but {_MOST_TURNS} of its {len(calls):,} calls.")
            calls = [calls[round(i)] for i in np.linspace(0, len(calls) - 1, _MOST_TURNS)]
        varied, alike = self._varied(claims, calls[0]), collections.defaultdict(list)
        for call in calls if varied else ():
            fixed = (
                a if dtype_of(a) is not None else jax.random.key_data(a) for i, a in enumerate(call) if i not in varied
            )
            alike[tuple(np.asarray(a).tobytes() for a in fixed)].append(call)
        few = min(options.points or FEW_POINTS, FEW_POINTS)
        for group in alike.values():
            signature = use.rule, tuple(v.aval for v in use.eqn.invars)
            is_repeat = signature in self._seen
            self._seen.add(signature)
            derivative, value = claims.claims(group, varied, trusted=is_repeat)
            points = few if is_repeat or self._again else options.points
            examined = self._examine(
                derivative, dataclasses.replace(options, points=points and points + len(group) - 1)
            )
            if examined.report.verdict == "fail" and self._is_right_in_place(claims, group, varied, options):
                note = f"the rule of {name} is right for what the domain lets reach it, but not for all inputs."
                examined = Examined(
                    dataclasses.replace(examined.report, verdict="pass", mistake=None, findings=[note], error=0.0)
                )
            if examined.report.verdict == "fail" and options.explain:
                x = self._arguments.example
                examined = examined._replace(
                    report=with_fix(examined.report, self._function, x, use, group[0], varied, options)
                )
            yield brief(examined) if is_repeat else examined
            yield brief(self._examine(value, dataclasses.replace(options, points=few)))

    def _examine(self, claim: Claim, options: Options) -> Examined:
        try:  # the jaxpr has fixed the types, and has been inspected
            return examine(Problem(claim, dataclasses.replace(self._mode, wide=False, cleared=True)), options)
        except InputError as error:
            headline = f"{claim.hand_name} of {claim.f_name} could not be tried at the operands that reach it"
            return Examined(Report("inconclusive", headline, (str(error),), seed=options.seed))

    def _is_right_in_place(
        self, claims: RuleClaims, calls: list[Operands], varied: list[int], options: Options
    ) -> bool:
        """Whether a rule fails only for operands that the domain keeps from it."""
        if self._domain is None or not self._function.program:
            return False
        use, options = claims.use, dataclasses.replace(options, explain=False)
        constant = [i for i in varied if not use.active[i]]  # the whole has no derivative by these
        if constant and not self._examine(claims.claims(calls[:1], constant, trusted=True)[0], options).report:
            return False
        others = lambda eqn: (internals.is_users_rule(eqn) and eqn is not use.rule_eqn) or internals.is_users_stop(eqn)
        alone = internals.as_function(internals.bypass(self._function.program.jaxpr, others))
        try:
            whole = self._as_a_whole(lambda x: alone(x)[0], options).report
        except (TypeError, ValueError):  # JAX cannot differentiate the whole, as through a while loop
            return False
        return any(use.active) and bool(whole and whole.picture and whole.picture.true.any())  # zeros vouch for nothing


def _blamed(use: rules.Use, report: Report) -> Report:
    if report.mistake is None:
        return report
    mistake = report.mistake._replace(path=use.rule.name, source=report.mistake.source or display.place(use.source))
    where = display.quote(use.source)
    return dataclasses.replace(report, mistake=mistake, details=(*["The rule:"] * bool(where), *where, *report.details))


def check_rules(
    f: Callable[..., Any],
    *args: Any,
    argnums: Argnums = 0,
    skip: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    domain: Any = None,
    points: int | None = None,
    rtol: float | None = None,
    seed: int | None = None,
    raise_exception: bool = True,
) -> Report:
    """Check each `custom_vjp` and `custom_jvp` inside `f`, other than JAX's own, against its function's values; or
    if `args` holds tensors, each `torch.autograd.Function` and `torch.library` operator.

    `f` may be large, jitted and return any arrays. Each rule is checked on its own, from the operands that reach it on
    each turn of a loop; the counterexample is in those operands. Every floating operand counts if the rule gives it a
    derivative, or if it depends on the arguments in `argnums`. With no rule to check, the verdict is "inconclusive".

    `skip` lists the functions, or their names, whose rules are meant to differ from the slope. Other options are
    `check_grad`'s.
    """
    __tracebackhide__ = True
    skip, options = [skip] if isinstance(skip, str) or callable(skip) else list(skip), Options.of(points, rtol, seed)
    if any(map(is_tensor, Call(args, None, ()).leaves.values())):
        if strays := [item for item in skip if not (isinstance(item, str) or pytorch().rule_of(item))]:
            raise ValueError(f"skip takes Functions and library operators, or their names; got {strays[0]!r:.60}.")
        with guarding(f, args, kwargs):
            return conclude(check_torch_rules(f, args, kwargs, argnums, skip, domain, options).report, raise_exception)
    arguments = Arguments(args, kwargs, argnums, parameter_names(f, len(args)), only_arrays=True)
    if strays := [item for item in skip if not (isinstance(item, str) or hasattr(item, "fun") or hasattr(item, "f"))]:
        raise ValueError(f"skip takes custom_vjp and custom_jvp functions, or their names; got {strays[0]!r:.60}.")

    def on(domain: Any, options: Options) -> Examined:
        __tracebackhide__ = True
        prepare, work = lambda mode: _Search(f, arguments, domain, mode), lambda search: search.run(options, skip)
        return in_best_mode(prepare, work, narrow=arguments.eps > EPS)

    with guarding(f, args, kwargs):
        return finish(on, arguments, domain, options, raise_exception)
