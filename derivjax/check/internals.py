"""Everything that leans on `jax.extend` or on the layout of a jaxpr. None of it is stable, so each piece has a test."""

import itertools
import os
import sys
import sysconfig
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.extend.core as core
import numpy as np
from jax import lax
from jax.extend import source_info_util

Jaxpr = Any  # open or closed: two classes on JAX 0.10, one on 0.12
Equation = Any
Literal = core.Literal

RULES = ("custom_jvp_call", "custom_vjp_call")
_CALLS = {"jit": "jaxpr", "remat2": "jaxpr", "closed_call": "call_jaxpr", "eval_jaxpr": "call_jaxpr"}
_JAX = os.path.dirname(jax.__file__) + os.sep
_CHECKER = os.path.dirname(__file__) + os.sep
_INSTALLED = sysconfig.get_path("purelib") + os.sep


def bare(jaxpr: Jaxpr) -> Jaxpr:
    """The object that holds the variables and equations."""
    return jaxpr if isinstance(jaxpr, core.Jaxpr) else jaxpr.jaxpr


def constants(jaxpr: Jaxpr) -> Sequence[Any]:
    return getattr(jaxpr, "consts", ())


def as_function(jaxpr: Jaxpr) -> Callable[..., list[Any]]:
    return core.jaxpr_as_fun(jaxpr)


def _is_jaxpr(value: Any) -> bool:
    return isinstance(value, core.Jaxpr | core.ClosedJaxpr)


def children(eqn: Equation) -> Iterator[Jaxpr]:
    for value in eqn.params.values():
        yield from filter(_is_jaxpr, value if isinstance(value, tuple) else (value,))


def equations(jaxpr: Jaxpr) -> Iterator[Equation]:
    """Every equation, at any depth."""
    for eqn in bare(jaxpr).eqns:
        yield eqn
        for child in children(eqn):
            yield from equations(child)


def captured(jaxpr: Jaxpr) -> Iterator[Any]:
    """Every array that the jaxpr closes over, at any depth."""
    yield from constants(jaxpr)
    for eqn in equations(jaxpr):
        yield from (v.val for v in eqn.invars if isinstance(v, Literal) and np.ndim(v.val))
        for child in children(eqn):
            yield from constants(child)


def callee(eqn: Equation) -> Jaxpr | None:
    """The body of a plain call, which has no derivative rule of its own."""
    key = _CALLS.get(eqn.primitive.name)
    return eqn.params.get(key) if key else None


def bind(eqn: Equation, args: Sequence[Any]) -> list[Any]:
    """Apply one equation in JAX, with its derivative rule and its source line."""
    with source_info_util.user_context(eqn.source_info.traceback), eqn.ctx.manager:
        out = eqn.primitive.bind(*args, **eqn.primitive.get_bind_params(eqn.params))
    return list(out) if eqn.primitive.multiple_results else [out]


def scan_counts(eqn: Equation) -> tuple[int, int]:
    """How many of a scan's operands are constants, and how many are carried. Scanned ones have an extra axis."""
    body = bare(eqn.params["jaxpr"])
    whole = lambda outer, inner: sum(a.aval.ndim == b.aval.ndim for a, b in zip(outer, inner))
    carried = whole(eqn.outvars, body.outvars)
    return whole(eqn.invars, body.invars) - carried, carried


def is_in_jax(file: str) -> bool:
    return file.startswith(_JAX)


def is_installed(file: str) -> bool:
    """Whether a file is a library's rather than the user's own."""
    return file.startswith(_INSTALLED)


def _frames(eqn: Equation) -> list[Any]:
    traceback = eqn.source_info.traceback
    return traceback.frames if traceback else []


def source(eqn: Equation) -> tuple[str, int] | None:
    """The file and line that made an equation: the user's own if there is one, else a library's other than JAX."""
    lines = []
    for frame in _frames(eqn):
        if frame.file_name.startswith(_CHECKER):
            break
        if not frame.file_name.startswith(_JAX) and not frame.file_name.endswith("contextlib.py"):
            lines.append((frame.file_name, frame.line_num))
    return min(lines, key=lambda line: is_installed(line[0]), default=None)


def _origin(function: Any) -> tuple[str, str, int]:
    """Name, file and line, from JAX's "name at file:line"."""
    name, _, place = function.debug_info.func_src_info.partition(" at ")
    file, _, line = place.rpartition(":")
    return name, file, int(line) if line.isdecimal() else 0


def rule_origins(eqn: Equation) -> tuple[tuple[str, str, int], tuple[str, str, int]]:
    """Where the function under a custom rule was written, and where the rule was."""
    return _origin(bare(eqn.params["call_jaxpr"])), _origin(eqn.params.get("bwd") or eqn.params["jvp_jaxpr_fun"])


def is_users_rule(eqn: Equation) -> bool:
    if eqn.primitive.name not in RULES:
        return False
    (name, file, _), (_, rule_file, _) = rule_origins(eqn)
    if not (file.startswith(_JAX) and rule_file.startswith(_JAX)):
        return True
    if not rule_file.endswith("custom_derivatives.py"):
        return False
    # `custom_gradient` and `custom_jvp(jnp.tanh).defjvps(...)` point wholly inside JAX, as `relu` does; but only
    # `relu` is found under its name as a function with a rule.
    module = sys.modules.get("jax." + file.removeprefix(_JAX).removesuffix(".py").replace(os.sep, "."))
    found = getattr(module, name, None)
    return not any(isinstance(f, jax.custom_jvp) for f in (found, getattr(found, "__wrapped__", None)))


def is_users_stop(eqn: Equation) -> bool:
    """Whether this is a `stop_gradient` other than those, like `softmax`'s, that JAX knows to change nothing."""
    if eqn.primitive.name != "stop_gradient":
        return False
    frames = _frames(eqn)
    callers = [b.file_name for a, b in itertools.pairwise(frames) if a.function_name == "stop_gradient"]
    libraries = tuple(os.path.join(_JAX, "_src", name) for name in ("nn", "numpy", "scipy", "ops", "lax"))
    return not (callers and callers[0].startswith(libraries))


def bypass(jaxpr: Jaxpr, chosen: Callable[[Equation], bool]) -> Jaxpr:
    """The same values, with the chosen custom rules and `stop_gradient`s no longer heard by autodiff."""

    def parameter(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(parameter, value))
        return bypass(value, chosen) if _is_jaxpr(value) else value

    def rewritten(eqn: Equation) -> Equation:
        if eqn.primitive.name in RULES:
            if not chosen(eqn):
                return eqn
            eqn = eqn.replace(primitive=core.primitives.closed_call_p, params={"call_jaxpr": eqn.params["call_jaxpr"]})
        elif chosen(eqn):
            return eqn.replace(primitive=lax.copy_p)
        return eqn.replace(params={key: parameter(value) for key, value in eqn.params.items()})

    if not any(map(chosen, equations(jaxpr))):
        return jaxpr
    inner = bare(jaxpr).replace(eqns=[rewritten(eqn) for eqn in bare(jaxpr).eqns])
    return inner if bare(jaxpr) is jaxpr else jaxpr.replace(jaxpr=inner)


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jax.jit`, without the fusion by which JAX 0.10's CPU compiler miscomputes sums over some matrix products."""
    faulty = jax.__version_info__ < (0, 12)
    return jax.jit(function, compiler_options={"xla_cpu_experimental_ynn_fusion_type": ""} if faulty else None)
