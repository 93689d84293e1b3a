"""An operation in JAX: a function, or an Equinox or Flax module."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jax.experimental import checkify
from jax.tree_util import keystr

from derivjax.check.arrays import leaves_with_names, sharded_like
from derivjax.check.frontends.attributes import (
    attributes_of,
    attributes_of_function,
    is_callable_object,
    with_attribute,
)
from derivjax.check.frontends.jax import trace
from derivjax.check.frontends.operation import Applied, Arrays, Context, Experiment, Operation, Output, Survey, refusing
from derivjax.check.jaxpr import internals
from derivjax.check.jaxpr.interpreter import interpreted
from derivjax.check.jaxpr.primitives import TABLE, eps_of, is_float, is_inexact
from derivjax.check.reasons import Reason
from derivjax.check.state.guard import guarded_names, guarded_reach, tracing
from derivjax.devices import cpu, home_device

_MOST_MODULES = 100  # behind a lambda, whose settings are named
_MOST_ALONE = 6  # arrays that are each tried as the only one to be differentiated


def _is_floating(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray | np.generic | jax.Array) and is_inexact(leaf.dtype) and leaf.size > 0


def _has_tracer(tree: Any) -> bool:
    return any(isinstance(leaf, Tracer) for leaf in leaves_with_names({"": tree}).values())


def _may_multiply(eqn: internals.Equation) -> bool:
    name = eqn.primitive.name
    is_known = name in TABLE or bool(internals.children(eqn))
    return name in ("dot_general", "conv_general_dilated") or not is_known


def _for_jax(arrays: Any) -> Any:
    return jax.tree.map(lambda a: jax.device_put(a) if isinstance(a, np.ndarray | np.generic) else a, arrays)


def _typed_like(probe: Any, array: Any) -> Any:
    return sharded_like(jnp.asarray(probe, array.dtype), array)


def _named_leaves(module: Any) -> dict[str, Any]:
    """Flax NNX keeps each array as the `value` of a variable."""
    found = jax.tree.leaves_with_path(module)
    return {keystr(path, simple=True, separator=".").removesuffix(".value"): leaf for path, leaf in found}


def _is_linen(op: Any) -> bool:
    return any(base.__module__ == "flax.linen.module" for base in type(op).__mro__)


def _as_pytree(op: Any, args: Any, kwargs: Any) -> Any:
    """A Flax Linen module takes its variables first, or is given fresh ones."""
    if not _is_linen(op):
        return op
    if args and isinstance(args[0], Mapping) and "params" in args[0]:
        return op.apply
    return jax.tree_util.Partial(op.apply, op.init(jax.random.key(0), *args, **kwargs))


class JaxOperation(Operation):
    has_two_forward_passes = True

    def __init__(self, op: Any, args: Any, kwargs: Any, leaves: Arrays) -> None:
        self._op = _as_pytree(op, args, kwargs)
        inner = getattr(op, "func", op)
        self.name = getattr(inner, "__name__", type(inner).__name__).replace("<lambda>", "op")
        self.declaration = self._op
        if _is_linen(op):
            if hasattr(self._op, "func"):
                self.declaration = op.__call__
            else:
                self.declaration = lambda variables, *args, **kwargs: None
        self.parameters = {name: a for name, a in _named_leaves(self._op).items() if _is_floating(a)}
        self.attributes = attributes_of_function(self._op)
        self.is_interpreted = home_device([*leaves, *self.parameters.values()]) == cpu()

    def can_differentiate(self, leaf: Any) -> bool:
        return True

    def explore(self, applied: Applied) -> None:
        """It does not raise, since JAX has no way to refuse a gradient in the forward pass."""
        if not self.attributes:
            modules = filter(is_callable_object, guarded_reach().objects.values())
            settings = (attributes_of(module) for module in itertools.islice(modules, _MOST_MODULES))
            self.unreached_settings = [
                path for found in settings for path, a in found.items() if type(a.value) is float
            ]
        own, names = {id(array) for array in (*applied.arrays, *self.parameters.values())}, guarded_names()
        held = {key: name for key, name in names.items() if key not in own}
        if not any(_is_floating(array) and id(array) in held for array in guarded_reach().jax_arrays):
            return
        jaxpr = trace(applied.of, applied.primals)
        captured = filter(_is_floating, internals.captured(jaxpr)) if jaxpr else ()
        used = [held[id(array)] for array in captured if id(array) in held]
        self.unreached = list(dict.fromkeys("parameters" if name.startswith("_") else name for name in used))

    def call(self, context: Context, args: Any, kwargs: Any, reference: Any = None) -> list[Any]:
        __tracebackhide__ = True
        function, parameters = self._op if reference is None else reference, context.parameters
        leaves = _named_leaves(function)
        missing = parameters.keys() - leaves.keys()
        if missing:
            raise ValueError(
                f"The reference has no parameter {min(missing)}. Give a module like {self.name}, "
                "or choose arguments with argnums."
            )
        function = jax.tree.structure(function).unflatten([parameters.get(name, a) for name, a in leaves.items()])
        for path, value in context.attributes.items():
            if reference is None or path in attributes_of_function(function):
                function = with_attribute(function, path, value)
        with tracing() if _has_tracer((parameters, args)) else contextlib.nullcontext():
            answer = function(*args, **kwargs)
        return list(filter(_is_floating, jax.tree.leaves(answer)))

    def masked(self, output: Any, mask: np.ndarray) -> Any:
        return jnp.where(mask, 0, output)

    def outputs(self, applied: Applied) -> list[Output]:
        __tracebackhide__ = True
        jaxpr = trace(applied.of, applied.primals)
        if jaxpr:
            is_costly = internals.has_any(jaxpr, internals.RECOMPILED)
            return [Output(a.shape, a.dtype, is_costly=is_costly) for a in jaxpr.out_avals]
        return [Output(a.shape, a.dtype) for a in applied.of(_for_jax(applied.primals))]

    def pullback(self, applied: Applied, cotangents: Arrays, *, again: bool = False) -> list[Any]:
        __tracebackhide__ = True
        with tracing():
            outputs, pull = jax.vjp(applied.of, _for_jax(applied.primals))
            return pull(list(map(_typed_like, cotangents, outputs)))[0]

    def pushforward(self, applied: Applied, tangents: Arrays) -> list[Any]:
        __tracebackhide__ = True
        with tracing():
            primals = _for_jax(applied.primals)
            return jax.jvp(applied.of, (primals,), (list(map(_typed_like, tangents, primals)),))[1]

    def _pull(self, applied: Applied) -> Callable[[Arrays, Arrays], list[Any]]:
        return lambda primals, cotangents: self.pullback(applied.at(primals), cotangents)

    def _compiled(self, function: Callable[..., Any], *args: Any) -> Any:
        return internals.compiled(function, quickly=True, rounding=True)(*_for_jax(args))

    def rounded_pullback(self, applied: Applied, cotangents: Arrays, *, plain: bool) -> list[Any]:
        if plain:
            jaxpr = internals.bypass(jax.make_jaxpr(applied.of)(applied.primals), internals.is_users_rule)
            applied = applied._replace(f=lambda a, varied=applied.varied: _run(jaxpr, [a[i] for i in varied]))
        pull, args = self._pull(applied), (applied.primals, cotangents)
        if trace(pull, *args):
            return self._compiled(pull, *args)
        return pull(*args)

    def survey(self, applied: Applied, cotangents: Arrays) -> Survey:
        forward = trace(applied.of, applied.primals)
        both = trace(self._pull(applied), applied.primals, cotangents) or forward
        if forward is None:
            return Survey()
        results = lambda jaxpr: [v.aval for e in internals.equations(jaxpr) for v in e.outvars if is_float(v)]
        rules = [internals.rule_of(e) for e in internals.equations(forward) if internals.is_users_rule(e)]
        places = {rule.written_at for rule in rules if rule and rule.written_at}
        return Survey(
            steps=sum(1 for _ in internals.equations(both)),
            entries=sum(math.prod(a.shape) for a in results(both)),
            eps=eps_of(*{a.dtype for a in results(forward)}),
            has_forward_mode={rule.kind for rule in rules if rule} == {"custom_jvp"},
            rules=list(dict.fromkeys(rule.name for rule in rules if rule)),
            sources={"": places.pop()} if len(places) == 1 else {},
            has_kernel=internals.has_any(both, internals.KERNELS),
            may_multiply=any(map(_may_multiply, internals.equations(both))),
        )

    def experiments(self, applied: Applied, cotangents: Arrays, other: Applied) -> Iterator[Experiment]:
        applied = applied.at([jnp.asarray(x) for x in applied.primals])
        pull, primals = self._pull(applied), applied.primals
        is_traced = trace(pull, primals, cotangents) and trace(applied.of, primals)
        if is_traced and self.is_interpreted:
            quick = interpreted
        else:
            quick = lambda function: function
        named = lambda gradients: dict(zip(applied.varied, gradients))
        plainly = functools.cache(lambda: named(quick(pull)(primals, cotangents)))

        def value() -> Any:
            found = quick(lambda primals: jax.vjp(applied.of, primals)[0])(primals)
            return {None: found}, {None: quick(applied.of)(primals)}

        def alone(i: int) -> Any:
            one = applied._replace(varied=[i])
            return {i: quick(self._pull(one))(one.primals, cotangents)[0]}, plainly()

        def under_jit() -> Any:
            with refusing():
                jax.eval_shape(applied.of, primals)
            return named(self._compiled(pull, primals, cotangents)), named(pull(primals, cotangents))

        def under_vmap() -> Any:
            stacked, mapped = [np.stack(pair) for pair in zip(other.primals, primals)], jax.vmap(applied.of)
            with refusing():
                jax.eval_shape(mapped, stacked)
            batch = Applied(mapped, stacked, (), range(len(stacked)))
            gradients = quick(self._pull(batch))(stacked, [np.stack([-v, v]) for v in map(np.asarray, cotangents)])
            return named([np.asarray(g)[1] for g in gradients]), plainly()

        yield Experiment("side_effect", "a gradient is asked for", value)
        if len(applied.varied) > 1:
            for i in applied.varied[:_MOST_ALONE]:
                when = f"only {applied.names[i]} needs a gradient"
                yield Experiment("side_effect", when, functools.partial(alone, i))
        yield Experiment("side_effect", "it runs under jit", under_jit)
        yield Experiment("size", "it runs under vmap", under_vmap)

    def silent_misuses(self, applied: Applied) -> list[Reason]:
        jaxpr = trace(applied.of, applied.primals)
        if jaxpr and any(map(internals.is_refused_by_triton, internals.equations(jaxpr))):
            return [Reason.NOT_FOR_A_GPU]
        return [Reason.OUT_OF_BOUNDS] if self._reads_out_of_bounds(applied) else []

    def _reads_out_of_bounds(self, applied: Applied) -> bool:
        with contextlib.suppress(Exception):
            checked = checkify.checkify(applied.of, errors=checkify.index_checks)
            return internals.compiled(checked, quickly=True)(applied.primals)[0].get() is not None
        return False


def _run(jaxpr: internals.Jaxpr, primals: Arrays) -> list[Any]:
    return internals.as_function(jaxpr)(*primals)
