"""Everything that leans on `jax.extend` or on the layout of a jaxpr. None of it is stable, so each piece has a test.

JAX stages a custom rule in two ways: as `custom_jvp_call` or `custom_vjp_call`, or as `call_hi_primitive`, whose
parameter is an object that can expand itself into plain equations. The functions here hide the difference.
"""

import contextlib
import hashlib
import inspect
import itertools
import math
import operator
import os
import sys
import sysconfig
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.extend.core as core
import numpy as np
from jax import lax
from jax.core import eval_context
from jax.extend import source_info_util

from derivjax import recording
from derivjax.recording.jax.internals import Jaxpr, bare, constants, is_jaxpr, jaxprs_in

Equation = Any
Literal = core.Literal
Source = tuple[str, int]  # a file and a line

_CALLS = {"jit": "jaxpr", "remat2": "jaxpr", "closed_call": "call_jaxpr", "eval_jaxpr": "call_jaxpr"}
_RULES = {
    **dict.fromkeys(("custom_jvp_call", "CustomJVPTraced"), "custom_jvp"),
    **dict.fromkeys(("custom_vjp_call", "CustomVJPTraced"), "custom_vjp"),
}
RECOMPILED = frozenset(("pallas_call", "scan", "while", "cond"))  # outside `jit`, JAX compiles these on each call
KERNELS = frozenset(("pallas_call", "core_map", "mpmd_map", "ffi_call", "triton_kernel_call"))  # which check no bounds
_JAX = os.path.dirname(jax.__file__) + os.sep
_EXAMPLE_KERNELS = os.path.join(_JAX, "experimental", "pallas", "ops")  # which people copy, and check as their own
_CHECKER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_RECORDER = os.path.dirname(recording.__file__) + os.sep
_INSTALLED = sysconfig.get_path("purelib") + os.sep


def as_function(jaxpr: Jaxpr) -> Callable[..., list[Any]]:
    return core.jaxpr_as_fun(jaxpr)


def _high(eqn: Equation) -> Any:
    """The object behind a `call_hi_primitive`, from under any `vmap`; None for any other equation."""
    found = eqn.params.get("_prim")
    while type(found).__name__ == "VmapOf":
        found = found.prim
    return found


def _expanded(eqn: Equation) -> Jaxpr:
    """The plain equations of a `call_hi_primitive`. They are kept on its object, so that they stay the same ones."""
    kept = vars(eqn.params["_prim"])
    if "derivjax_expanded" not in kept:
        expand = lambda *args: eqn.primitive.to_lojax(*args, **eqn.params)
        kept["derivjax_expanded"] = jax.make_jaxpr(expand)(*(v.aval for v in eqn.invars))
    return kept["derivjax_expanded"]


def name_of(eqn: Equation) -> str:
    high = _high(eqn)
    if high is None:
        return eqn.primitive.name
    return type(high).__name__


def children(eqn: Equation) -> list[Jaxpr]:
    if "_prim" in eqn.params:
        return [_expanded(eqn)]
    return list(jaxprs_in(eqn.params))


def equations(jaxpr: Jaxpr) -> Iterator[Equation]:
    """Every equation, at any depth."""
    for eqn in bare(jaxpr).eqns:
        yield eqn
        yield from within(eqn)


def within(eqn: Equation) -> Iterator[Equation]:
    """Every equation inside this one."""
    for child in children(eqn):
        yield from equations(child)


def recompiles(jaxpr: Jaxpr) -> bool:
    """Whether it has a kernel, a loop or a branch outside `jit`."""
    return any(eqn.primitive.name in RECOMPILED for eqn in bare(jaxpr).eqns)


def has_any(jaxpr: Jaxpr, names: Collection[str]) -> bool:
    """Whether one of these primitives is anywhere inside it."""
    return any(eqn.primitive.name in names for eqn in equations(jaxpr))


def is_refused_by_triton(eqn: Equation) -> bool:
    """Whether it is a Pallas kernel for Triton with an array whose size is no power of two."""
    if eqn.primitive.name != "pallas_call" or "triton" not in repr(type(eqn.params.get("compiler_params"))):
        return False
    sizes = (
        math.prod(getattr(v.aval, "shape", ())) for child in children(eqn) for e in equations(child) for v in e.outvars
    )
    return any(size.bit_count() > 1 for size in sizes)


def draws_at_64_bits(jaxpr: Jaxpr) -> bool:
    """Whether it draws random numbers that would be others with x64 off."""
    draws = (eqn for eqn in equations(jaxpr) if eqn.primitive.name.startswith("random_"))
    return any(str(v.aval.dtype) in ("uint64", "float64") for eqn in draws for v in eqn.outvars)


def captured(jaxpr: Jaxpr) -> Iterator[Any]:
    """Every array that the jaxpr closes over, at any depth."""
    yield from constants(jaxpr)
    for eqn in equations(jaxpr):
        yield from (v.val for v in eqn.invars if isinstance(v, Literal) and np.ndim(v.val))
        for child in children(eqn):
            yield from constants(child)


def without_constants(jaxpr: Jaxpr) -> Jaxpr:
    """The same operations, with the arrays that they close over as the first arguments."""
    inner = bare(jaxpr)
    inputs = [*inner.constvars, *inner.invars]
    opened = core.Jaxpr([], inputs, inner.outvars, inner.eqns, inner.effects, inner.debug_info.with_unknown_names())
    return core.ClosedJaxpr(opened, [])


def fingerprint(jaxpr: Jaxpr, *, callables: bool = True) -> Hashable:
    """A key that two jaxprs share only if they compute the same values. Their derivative rules may differ.

    The arrays that the outermost one closes over are not part of it. Without `callables`, nor are the callbacks and
    other opaque objects that it holds, which are new in each trace.
    """
    inner = bare(jaxpr)
    inputs = [*inner.constvars, *inner.invars]
    numbers = {variable: number for number, variable in enumerate(inputs)}

    def operand(atom: Any) -> Hashable:
        return (atom.aval, contents(atom.val)) if isinstance(atom, Literal) else numbers[atom]

    steps = []
    for eqn in inner.eqns:
        body = primal(eqn) or callee(eqn)
        parameters = _parameter_key(tuple(sorted(eqn.params.items())) if body is None else body, callables)
        steps.append((eqn.primitive, tuple(map(operand, eqn.invars)), parameters))
        numbers.update({variable: (len(steps), i) for i, variable in enumerate(eqn.outvars)})
    return tuple(variable.aval for variable in inputs), tuple(steps), tuple(map(operand, inner.outvars))


def contents(value: Any) -> Hashable:
    """A digest of a constant's bytes. A mutable array is read when it is used, so only its identity counts."""
    if isinstance(value, jax.Ref):
        return id(value)
    if isinstance(value, jax.Array) and jax.numpy.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    return hashlib.sha1(np.asarray(value).tobytes(), usedforsecurity=False).digest()


def _parameter_key(value: Any, callables: bool) -> Hashable:
    if is_jaxpr(value):
        return fingerprint(value, callables=callables), tuple(map(contents, constants(value)))
    if isinstance(value, tuple):
        return tuple(_parameter_key(item, callables) for item in value)
    if not callables and not isinstance(value, int | float | str):
        return None
    return value if isinstance(value, Hashable) else object()


def callee(eqn: Equation) -> Jaxpr | None:
    """The body of a plain call, which has no derivative rule of its own."""
    name = name_of(eqn)
    if name == "RematTraced":
        return _expanded(eqn)
    return eqn.params.get(_CALLS[name]) if name in _CALLS else None


def primal(eqn: Equation) -> Jaxpr | None:
    """The function under a derivative rule, be that the user's or JAX's own."""
    if "_prim" in eqn.params:
        if name_of(eqn) == "RematTraced":
            return None
        return _expanded(eqn)
    if eqn.primitive.name in _RULES:
        return eqn.params["call_jaxpr"]
    return None


def checkpoint_name(eqn: Equation) -> str | None:
    """The name that `jax.ad_checkpoint.checkpoint_name` gave to a value."""
    name = name_of(eqn)
    if name == "name":
        return eqn.params["name"]
    return _high(eqn).name if name == "CheckpointName" else None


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


def _frames(eqn: Equation) -> list[Any]:
    traceback = eqn.source_info.traceback
    return traceback.frames if traceback else []


def source(eqn: Equation) -> Source | None:
    """The file and line that made an equation: the user's own if there is one, else a library's other than JAX."""
    lines = []
    for frame in _frames(eqn):
        if frame.file_name.startswith(_CHECKER):
            break
        if not frame.file_name.startswith((_JAX, _RECORDER)) and not frame.file_name.endswith("contextlib.py"):
            lines.append((frame.file_name, frame.line_num))
    return min(lines, key=lambda line: line[0].startswith(_INSTALLED), default=None)


class Rule(NamedTuple):
    """A custom derivative: what it is called, and where its function and its rule were written."""

    kind: str  # "custom_vjp", "custom_jvp" or "primitive"
    name: str
    function_at: Source
    rule_at: Source

    @property
    def written_at(self) -> Source | None:
        return next((at for at in (self.rule_at, self.function_at) if at[1] and not at[0].startswith(_JAX)), None)


def _origin(function: Any) -> tuple[str, Source]:
    """The name and place of a jaxpr or a wrapped function, from JAX's "name at file:line"."""
    name, _, place = (function.debug_info.func_src_info or "").partition(" at ")
    file, _, line = place.rpartition(":")
    return name, (file, int(line) if line.isdecimal() else 0)


def stages_users_code(jaxpr: Jaxpr) -> bool:
    """Whether any function from outside JAX is traced on its own in it, as by `jit` or `scan`. JAX caches those."""
    bodies = (bare(child) for eqn in equations(jaxpr) for child in children(eqn))
    return any(not _origin(body)[1][0].startswith(_JAX) for body in bodies)


def defined_at(function: Any) -> Source:
    """Where a Python function was written, from under any wrappers."""
    function = inspect.unwrap(function)
    while hasattr(function, "func"):
        function = inspect.unwrap(function.func)
    code = getattr(function, "__code__", None)
    if code:
        return (code.co_filename, code.co_firstlineno)
    return ("", 0)


def rule_of(eqn: Equation) -> Rule | None:
    kind, high = _RULES.get(name_of(eqn)), _high(eqn)
    if kind and high is None:
        rule = eqn.params.get("bwd") or eqn.params["jvp_jaxpr_fun"]
        return Rule(kind, *_origin(bare(eqn.params["call_jaxpr"])), _origin(rule)[1])
    if kind:
        rule = inspect.unwrap(getattr(high, "bwd", None) or high.jvp_rule)
        if defined_at(rule)[0].endswith("hijax.py"):  # JAX's wrapper, which closes over the rule as it was written
            held = inspect.getclosurevars(rule).nonlocals
            rule = held.get("bwd") or held.get("jvp_fun") or rule
        return Rule(kind, *_origin(bare(high.traced.jaxpr)), defined_at(rule))
    return high and Rule("primitive", type(high).__name__, *[defined_at(type(high).expand)] * 2)


def is_users_rule(eqn: Equation) -> bool:
    rule = rule_of(eqn)
    if rule is None:
        return False
    file, rule_file = rule.function_at[0], rule.rule_at[0]
    if not (file.startswith(_JAX) and rule_file.startswith(_JAX)) or rule_file.startswith(_EXAMPLE_KERNELS):
        return True
    if not rule_file.endswith("custom_derivatives.py"):
        return False
    # `custom_gradient` and `custom_jvp(jnp.tanh).defjvps(...)` point wholly inside JAX, as `relu` does; but only
    # `relu` is found under its name as a function with a rule.
    module = sys.modules.get("jax." + file.removeprefix(_JAX).removesuffix(".py").replace(os.sep, "."))
    found = getattr(module, rule.name, None)
    return not any(isinstance(f, jax.custom_jvp) for f in (found, getattr(found, "__wrapped__", None)))


def is_users_stop(eqn: Equation) -> bool:
    """Whether this is a `stop_gradient` other than those, like `softmax`'s, that JAX knows to change nothing."""
    if eqn.primitive.name != "stop_gradient":
        return False
    frames = _frames(eqn)
    callers = [b.file_name for a, b in itertools.pairwise(frames) if a.function_name == "stop_gradient"]
    libraries = tuple(os.path.join(_JAX, "_src", name) for name in ("nn", "numpy", "scipy", "ops", "lax"))
    return not (callers and callers[0].startswith(libraries))


def bypassed(eqn: Equation, chosen: Callable[[Equation], bool]) -> Equation:
    """The same values, with the chosen custom rules and `stop_gradient`s hidden from autodiff."""

    def parameter(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(parameter, value))
        return bypass(value, chosen) if is_jaxpr(value) else value

    body = primal(eqn)
    if body is not None and not chosen(eqn):
        return eqn
    if body is not None or "_prim" in eqn.params:
        eqn = eqn.replace(primitive=core.primitives.closed_call_p, params={"call_jaxpr": body or callee(eqn)})
    elif chosen(eqn):
        return eqn.replace(primitive=lax.copy_p)
    return eqn.replace(params={key: parameter(value) for key, value in eqn.params.items()})


def bypass(jaxpr: Jaxpr, chosen: Callable[[Equation], bool]) -> Jaxpr:
    """`bypassed`, for each equation of a jaxpr."""
    if not any(map(chosen, equations(jaxpr))):
        return jaxpr
    inner = bare(jaxpr).replace(eqns=[bypassed(eqn, chosen) for eqn in bare(jaxpr).eqns])
    if bare(jaxpr) is jaxpr:
        return inner
    return jaxpr.replace(jaxpr=inner)


def with_added_callbacks(
    params: dict[str, Any], callbacks_for: Callable[[Jaxpr], Sequence[tuple[Callable[..., Any], Sequence[Any]]]]
) -> dict[str, Any]:
    """An equation's parameters. Each jaxpr in them, at any depth, ends with a `debug_callback` for each function and
    variables that `callbacks_for` gives for its bare form."""
    [template] = jax.make_jaxpr(lambda: jax.debug.callback(print))().eqns

    def in_jaxpr(jaxpr: Jaxpr) -> Jaxpr:
        inner = bare(jaxpr)
        eqns = list(map(in_equation, inner.eqns))
        for callback, variables in callbacks_for(inner):
            eqns.append(template.replace(invars=list(variables), params=template.params | {"callback": callback}))
        if len(eqns) == len(inner.eqns) and all(map(operator.is_, eqns, inner.eqns)):
            return jaxpr
        changed = inner.replace(eqns=eqns, effects=inner.effects | template.effects)
        return changed if inner is jaxpr else jaxpr.replace(jaxpr=changed)

    def in_equation(eqn: Equation) -> Equation:
        changed = in_parameters(eqn.params)
        if all(map(operator.is_, jaxprs_in(changed), jaxprs_in(eqn.params))):
            return eqn
        return eqn.replace(params=changed, effects=eqn.effects | template.effects)

    def in_value(value: Any) -> Any:
        if type(value) is tuple and any(map(is_jaxpr, value)):
            return tuple(map(in_value, value))
        return in_jaxpr(value) if is_jaxpr(value) else value

    def in_parameters(params: dict[str, Any]) -> dict[str, Any]:
        return {key: in_value(value) for key, value in params.items()}

    return in_parameters(params)


def writes_to_references(eqn: Equation) -> bool:
    return any(type(effect).__name__ in ("WriteEffect", "AccumEffect") for effect in eqn.effects)


def compiled(function: Callable[..., Any], *, quickly: bool = False, rounding: bool = False) -> Callable[..., Any]:
    """`jax.jit`, without the fusion by which JAX 0.10's CPU compiler miscomputes sums over some matrix products.

    `quickly` leaves out optimisation, which halves the time to compile. With `rounding`, no result is kept in a wider
    type than its own.
    """
    options: dict[str, Any] = {}
    if jax.__version_info__ < (0, 12):
        options["xla_cpu_experimental_ynn_fusion_type"] = ""
    if rounding:
        options["xla_allow_excess_precision"] = False
    if quickly:
        options["xla_backend_optimization_level"] = 0
    return jax.jit(function, compiler_options=options or None)


def plain_scans() -> contextlib.AbstractContextManager[Any]:
    """Turns `jax_scan3` off on this thread. It gives the same values, but hides a scan's carry in mutable arrays."""
    flag = jax.config._value_holders.get("jax_scan3")
    return flag(False) if callable(flag) else contextlib.nullcontext()  # pyright: ignore[reportReturnType]


kernels: dict[Any, Callable[..., Any]] = {}  # compiled operations, shared within a check and then dropped
generation = jax.make_user_context()  # part of the key of every trace and executable that JAX caches


with eval_context(), core.take_current_trace() as _eager:
    _EagerTrace: Any = type(_eager)


def _is_plain_library_function(jaxpr: Jaxpr) -> bool:
    is_jax_own = _origin(bare(jaxpr))[1][0].startswith(_JAX) and not stages_users_code(jaxpr)
    return is_jax_own and not has_any(jaxpr, RECOMPILED)


def is_compiled_when_eager(primitive: Any) -> bool:
    """`stage` turns a Python number into an array, and is compiled only for one."""
    implementation = getattr(getattr(primitive.impl, "func", None), "__name__", "")
    return implementation == "apply_primitive" or primitive.name == "stage"


def _run_kernel(primitive: Any, params: dict[str, Any], args: Sequence[Any]) -> Any:
    key = primitive, *sorted(params.items())
    if key not in kernels:
        kernels[key] = compiled(lambda *args: primitive.bind(*args, **params), quickly=True)
    with generation(None), jax.disable_jit(False):
        return kernels[key](*args)


class Interception(_EagerTrace):
    """While `active`, JAX runs eagerly as ever, except that `run` is given each call that holds a while loop, and
    each call of the primitives that have these `names`.

    JAX keeps the executable of each eager operation for ever, at over a megabyte. So in a `generation`, where nobody
    could use one again, JAX's own functions run one primitive at a time, and those are compiled into `kernels`.
    """

    def __init__(self, run: Callable[[Any, Callable[..., Any], Sequence[Any]], Any], names: Collection[str]) -> None:
        """`run` gets the jaxpr that tells this call from others, the call as a function, and its operands."""
        super().__init__()
        self._run, self._names = run, names
        self.has_run = self.draws_at_64_bits = False

    def active(self) -> contextlib.AbstractContextManager[Any]:
        return core.set_current_trace(self)

    def process_primitive(self, primitive: Any, args: Sequence[Any], params: dict[str, Any]) -> Any:
        call = lambda *args: primitive.bind(*args, **primitive.get_bind_params(params))
        bodies = list(jaxprs_in(params))
        self.has_run = True
        self.draws_at_64_bits |= any(map(draws_at_64_bits, bodies))
        with eval_context():
            if primitive.name in self._names or any(e.primitive.name == "while" for b in bodies for e in equations(b)):
                return self._run(bodies[0] if primitive.name == "jit" else None, call, args)
            if "_prim" in params:
                return super().process_primitive(primitive, args, params)
            if generation.value is None:
                return call(*args)
            if primitive.name == "jit" and _is_plain_library_function(bodies[0]):
                with self.active():
                    return as_function(bodies[0])(*args)
            if is_compiled_when_eager(primitive):
                return _run_kernel(primitive, params, args)
            return call(*args)

    def process_custom_jvp_call(self, _: Any, function: Any, *rules_and_args: Any, **__: Any) -> Any:
        with self.active():
            return function.call_wrapped(*rules_and_args[-1])

    process_custom_vjp_call = process_custom_jvp_call
