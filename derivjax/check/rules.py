"""Checks each `custom_vjp` and `custom_jvp` inside a function, on its own and at the values that reach it."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from derivjax.check import display, forms, internals, precision
from derivjax.check.arguments import EPS, Argnums, Arguments, function_name, parameter_names
from derivjax.check.engine import Options, conclude, examine
from derivjax.check.functions import Function
from derivjax.check.interpreter import Program, declared
from derivjax.check.precision import Mode
from derivjax.check.replay import Apply, Site, is_entered, is_float, replay
from derivjax.check.report import Report, merged
from derivjax.check.space import Space
from derivjax.check.subject import Claim, Subject

_POINTS_FOR_A_REPEAT = 4  # the same rule at the same shapes, as in each layer of a network


class _Rule(NamedTuple):
    site: Site
    name: str
    written_at: tuple[str, int] | None


def _describe(site: Site) -> _Rule:
    (name, file, line), (_, rule_file, rule_line) = internals.rule_origins(site.eqn)
    places = [
        place for place in ((rule_file, rule_line), (file, line)) if place[1] and not internals.is_in_jax(place[0])
    ]
    return _Rule(site, name, places[0] if places else site.source)


def _find_rules(jaxpr: internals.Jaxpr, x: np.ndarray) -> list[_Rule]:
    """The user's rules whose operands depend on the varied arguments."""
    found: dict[tuple[int, ...], _Rule] = {}

    def visit(site: Site, operands: list[Any], apply: Apply) -> list[Any]:
        eqn = site.eqn
        if any(site.active) and internals.is_users_rule(eqn):
            found[site.path] = _describe(site)
            return replay(eqn.params["call_jaxpr"], operands, visit, site.active, site)
        if any(site.active) and not is_entered(eqn):
            for i, inner in enumerate(e for child in internals.children(eqn) for e in internals.equations(child)):
                if internals.is_users_rule(inner):
                    active = [is_float(v) and k >= inner.params["num_consts"] for k, v in enumerate(inner.invars)]
                    found[*site.path, i] = _describe(site._replace(eqn=inner, active=active, outer=site))
        return apply(operands)

    jax.eval_shape(lambda x: replay(jaxpr, [x], visit), x)
    return list(found.values())


def _operands(jaxpr: internals.Jaxpr, x: np.ndarray) -> dict[int, list[Any]]:
    """By equation, the operands of a rule's first call at the example."""
    seen: dict[int, list[Any]] = {}

    def observe(eqn: internals.Equation, inputs: list[Any], _: list[Any]) -> None:
        if eqn.primitive.name in internals.RULES:
            seen.setdefault(id(eqn), inputs)

    Program(jaxpr, thorough=True)(x, observe=observe)
    return seen


def _stand_in(var: Any, rng: np.random.Generator) -> np.ndarray:
    """An operand for a rule that the example does not reach."""
    return rng.uniform(0.25, 0.75, var.aval.shape) if is_float(var) else np.zeros(var.aval.shape)


def _claims(rule: _Rule, values: list[Any]) -> list[Claim]:
    """That the rule's derivative is its function's, and that it computes the function's value too."""
    eqn, varied = rule.site.eqn, [i for i, active in enumerate(rule.site.active) if active]
    values = [declared(value, var.aval) for value, var in zip(values, eqn.invars)]
    floats = [i for i, var in enumerate(eqn.outvars) if is_float(var)]
    one = lambda items: items[0] if len(items) == 1 else tuple(items)

    def through(apply: Callable[[list[Any]], list[Any]]) -> Callable[[Any], Any]:
        def function(x: Any) -> Any:
            operands = dict(enumerate(values)) | dict(zip(varied, x if len(varied) > 1 else [x]))
            out = apply([jnp.asarray(a) if isinstance(a, np.ndarray) else a for a in operands.values()])
            return one([out[i] for i in floats])

        return function

    body = eqn.params["call_jaxpr"]
    primal, ruled = (
        through(lambda args: internals.as_function(body)(*args)),
        through(lambda args: internals.bind(eqn, args)),
    )
    arguments = Arguments([one([values[i] for i in varied])], None, 0, ["x"])
    if eqn.primitive.name == "custom_vjp_call":
        kind, form, derivative = "custom_vjp", forms.Pullback, lambda x, v: jax.vjp(ruled, x)[1](v)[0]
        value = lambda x: jax.vjp(ruled, x)[0]
    else:
        kind, form, derivative = "custom_jvp", forms.Pushforward, lambda x, v: jax.jvp(ruled, (x,), (v,))[1]
        value = lambda x: jax.jvp(ruled, (x,), (x,))[0]
    return [
        Claim(primal, derivative, rule.name, f"the {kind} rule", arguments, form, interpreted=True),
        Claim(
            primal,
            value,
            rule.name,
            f"the value that the {kind} rule returns",
            arguments,
            forms.Values,
            interpreted=True,
        ),
    ]


class _Search:
    def __init__(self, f: Callable[..., Any], arguments: Arguments, domain: Any, mode: Mode) -> None:
        __tracebackhide__ = True
        self._f, self._arguments, self._domain, self._mode = f, arguments, domain, mode
        self._name = function_name(f, "f")
        Space(arguments, domain)
        self._function = Function(f, self._name, arguments, mode, scalar=False)

    def _as_a_whole(self, f: Callable[..., Any], options: Options) -> Report:
        """Check the derivative that JAX gives `f` against the values of `f`."""
        __tracebackhide__ = True
        arguments = self._arguments
        x = (
            arguments.args[arguments.argnums[0]]
            if arguments.single
            else tuple(arguments.args[i] for i in arguments.argnums)
        )
        whole = Arguments([x], None, 0, [arguments.names[arguments.argnums[0]] if arguments.single else "x"])
        flat = lambda x: f(whole.layout.join(whole.layout.read(x), jnp))
        pullback = lambda x, v: whole.layout.tree(whole.layout.read(jax.vjp(flat, x)[1](v)[0]))
        claim = Claim(flat, pullback, self._name, "the derivative that JAX gives", whole, forms.Pullback, self._domain)
        return examine(Subject(claim, self._mode), options)

    def _untraced(self, options: Options) -> Report:
        """A rule around NumPy code works under an eager `jax.grad`, though it leaves no jaxpr to find it in."""
        headline = f"JAX cannot trace {self._name}, so its rules cannot be told apart"
        try:
            report = self._as_a_whole(self._function.call, options)
        except TypeError:
            advice = "Nor can JAX differentiate it. Check each rule's backward function with check_vjp."
            return Report("inconclusive", headline, (advice,), seed=options.seed)
        mistake = report.mistake and report.mistake._replace(path=self._name)
        return dataclasses.replace(report, mistake=mistake, findings=[*report.findings, headline + "."])

    def run(self, options: Options) -> Report:
        __tracebackhide__ = True
        program, x = self._function.program, self._arguments.example
        if program is None:
            return self._untraced(options)
        rules = _find_rules(program.jaxpr, x)
        if not rules:
            reason = "Only rules that are the user's, and whose operands depend on the differentiated arguments, count."
            return Report(
                "inconclusive", f"found no custom_vjp or custom_jvp in {self._name}", (reason,), seed=options.seed
            )
        operands, rng = _operands(program.jaxpr, x), np.random.default_rng(options.seed)
        mode, seen, reports = dataclasses.replace(self._mode, wide=False, cleared=True), set(), []
        for rule in rules:
            eqn = rule.site.eqn
            values = operands.get(id(eqn)) or [_stand_in(v, rng) for v in eqn.invars]
            signature = rule.name, rule.written_at, tuple(v.aval for v in eqn.invars)
            most = min(options.points or 99, _POINTS_FOR_A_REPEAT)
            few = dataclasses.replace(options, points=most)
            for claim, chosen in zip(_claims(rule, values), (few if signature in seen else options, few)):
                report = examine(Subject(claim, mode), chosen)
                if report.verdict == "fail" and self._domain is not None and self._is_right_in_place(rule, options):
                    note = (
                        f"the rule of {rule.name} is right for what the domain lets reach it, but not for all inputs."
                    )
                    report = dataclasses.replace(report, verdict="pass", mistake=None, findings=[note], error=0.0)
                if report.mistake:
                    return self._blame(rule, report)
                reports.append(report)
            seen.add(signature)
        names = list(dict.fromkeys(rule.name for rule in rules))
        headline = f"every custom rule in {self._name} is right: {display.listing(names[:8], len(names))}"
        doubtful = next((report for report in reports if not report), None)
        return merged(reports, headline) if doubtful is None else doubtful

    def _is_right_in_place(self, rule: _Rule, options: Options) -> bool:
        assert self._function.program
        others = lambda eqn: (internals.is_users_rule(eqn) and eqn is not rule.site.eqn) or internals.is_users_stop(eqn)
        alone = internals.as_function(internals.bypass(self._function.program.jaxpr, others))
        return bool(self._as_a_whole(lambda x: alone(x)[0], options))

    def _blame(self, rule: _Rule, report: Report) -> Report:
        assert report.mistake
        mistake = report.mistake._replace(
            path=rule.name, source=report.mistake.source or display.place(rule.written_at)
        )
        where = display.quote(rule.written_at)
        return dataclasses.replace(
            report, mistake=mistake, details=(*["The rule:"] * bool(where), *where, *report.details)
        )


def check_rules(
    f: Callable[..., Any],
    *args: Any,
    argnums: Argnums = 0,
    kwargs: Mapping[str, Any] | None = None,
    domain: Any = None,
    points: int | None = None,
    rtol: float | None = None,
    seed: int | None = None,
    raise_exception: bool = True,
) -> Report:
    """Check each `custom_vjp` and `custom_jvp` inside `f`, other than JAX's own, against its function's values.

    `f` may be large, jitted and return any arrays. Each rule is checked on its own, with the operands that reach it
    from `args` as its example; the counterexample is in those operands. With no rule to check, the verdict is
    "inconclusive". Options are `check_grad`'s.
    """
    __tracebackhide__ = True
    arguments, options = Arguments(args, kwargs, argnums, parameter_names(f, len(args))), Options.of(points, rtol, seed)
    prepare, work = lambda mode: _Search(f, arguments, domain, mode), lambda search: search.run(options)
    return conclude(precision.in_best_mode(prepare, work, narrow=arguments.unit > EPS), raise_exception)
