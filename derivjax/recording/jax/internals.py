"""The private names of JAX on which recording leans. None of them is stable, so each has a test."""

import importlib
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.extend.core as core
import numpy as np
from jax.core import Tracer
from jax.extend import source_info_util

Jaxpr = Any  # open or closed: two classes on JAX 0.10, one on 0.12
Var = core.Var

# JAX would otherwise give a hook's line as that of the user's code.
source_info_util.register_exclusion(os.path.dirname(__file__) + os.sep)

_hijax: Any = importlib.import_module("jax._src.hijax")
pjit: Any = importlib.import_module("jax._src.pjit")
FIRST_CALL = "_run_python_pjit"  # which each jitted function calls until it has been compiled for its arguments

HighPrimitive = getattr(_hijax, "HiPrim", None) or _hijax.VJPHiPrimitive
RULE_CLASSES: tuple[type, ...] = (jax.custom_vjp, jax.custom_jvp)
if "__new__" in vars(jax.custom_vjp):  # which on JAX 0.10 may return this other class
    RULE_CLASSES += (_hijax.custom_vjp3,)

jit_p = core.primitives.jit_p
# These are bound with a finished jaxpr, before any transformation has altered it.
CALLERS = (jit_p, *(getattr(core.primitives, f"{name}_p") for name in ("scan", "while", "cond", "remat")))


def x64_is_on() -> bool:
    return jax.dtypes.canonicalize_dtype(float) == np.float64


def bare(jaxpr: Jaxpr) -> Jaxpr:
    """The object that holds the variables and equations."""
    return jaxpr if isinstance(jaxpr, core.Jaxpr) else jaxpr.jaxpr


def constants(jaxpr: Jaxpr) -> Any:
    return getattr(jaxpr, "consts", ())


def is_jaxpr(value: Any) -> bool:
    return isinstance(value, core.Jaxpr | core.ClosedJaxpr)


def jaxprs_in(params: dict[str, Any]) -> Iterator[Jaxpr]:
    for value in params.values():
        yield from filter(is_jaxpr, value if isinstance(value, tuple) else (value,))


def variables(jaxpr: Jaxpr) -> Iterator[Var]:
    """Those that it defines, outside any inner jaxpr."""
    inner = bare(jaxpr)
    yield from (*inner.constvars, *inner.invars)
    for eqn in inner.eqns:
        yield from eqn.outvars


def forget_dispatch() -> None:
    """Each jitted function then passes through `FIRST_CALL` once more. Nothing is traced or compiled again."""
    pjit._cpp_pjit_cache_fun_only.clear()
    pjit._cpp_pjit_cache_explicit_attributes.clear()


def has_rule_from_before(jaxpr: Jaxpr, hook_file: str) -> bool:
    """Whether any equation was made inside a call of a custom rule that did not go through the hook in this file."""
    for eqn in bare(jaxpr).eqns:
        traceback = eqn.source_info.traceback
        codes, _ = traceback.raw_frames() if traceback else ((), ())
        is_in_rule = any(code.co_qualname.startswith(("custom_vjp", "custom_jvp")) for code in codes)
        if is_in_rule and not any(code.co_filename == hook_file and code.co_name == "call_rule" for code in codes):
            return True
        if any(has_rule_from_before(child, hook_file) for child in jaxprs_in(eqn.params)):
            return True
    return False


def is_rule(thing: Any) -> bool:
    return isinstance(thing, (*RULE_CLASSES, HighPrimitive))


def functions_of(rule: Any) -> tuple[Any, Any]:
    """The function of a rule, and its hand-written derivative or None."""
    if isinstance(rule, HighPrimitive):
        names = ("vjp_bwd_retval", "vjp_bwd", "jvp", "linearized")
        methods = ((getattr(type(rule), name, None), getattr(HighPrimitive, name, None)) for name in names)
        return type(rule).expand, next((own for own, default in methods if own is not default), None)
    held = vars(rule)
    return held.get("fun") or held.get("f"), held.get("bwd") or held.get("jvp")


def static_positions(rule: Any) -> Any:
    """Those of the arguments that the rule declares not to be differentiable."""
    held = {} if isinstance(rule, HighPrimitive) else vars(rule)
    return held.get("nondiff_argnums") or held.get("static_argnums") or ()


class Traced(NamedTuple):
    """What lies under the tracers of an operand."""

    value: Any  # an array or a number; a variable of a jaxpr that is being traced; or None if it is not known
    batch_axes: tuple[int, ...]  # that `vmap` has hidden, each counted once the ones before it are gone
    needs_gradient: bool


def under_tracers(operand: Any) -> Traced:
    axes, needs_gradient = [], False
    while isinstance(operand, Tracer):
        tracer: Any = operand
        match type(tracer).__name__:
            case "JVPTracer" | "LinearizeTracer":
                needs_gradient |= type(tracer.tangent).__name__ != "Zero"
                operand = tracer.primal
            case "BatchTracer":
                axes += [] if tracer.batch_dim is None else [tracer.batch_dim]
                operand = tracer.val
            case "ShardMapTracer":  # whose value has a row for each device
                axes.append(0)
                operand = tracer.val
            case "DynamicJaxprTracer":
                operand = tracer.val.val if isinstance(tracer.val, core.Literal) else tracer.val
            case _:
                operand = None
    return Traced(operand, tuple(reversed(axes)), needs_gradient)
