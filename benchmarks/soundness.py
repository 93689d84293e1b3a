"""Checks generated programs that are written as people write them, and judges what each check did.

    python -m benchmarks.soundness [--programs 1000] [--first 0] [--jobs 2]

Programs with odd seeds get their wrong gradient. Exits 1 on a wrong verdict, any harm, a false edit or a crash.
"""

import argparse
import collections
import gc
import importlib.metadata
import multiprocessing
import sys
import traceback
import types
import warnings

import jax
import numpy as np
from jax.core import Tracer

import derivjax as dj
from benchmarks.habits import build, draw_parameters, generate

BOOKKEEPING = {"log", "calls", "at", "kept", "out"}  # what ordinary calls change, which `harm` judges by other means
REPLAYED = 150  # calls from a program's log
NOISE = 1e-6  # what rounding a logged point to float32 can leave of a result that cancels to zero
FAULTS = ("wrong verdict", "harmed", "false edit", "crash")


def fingerprint(thing, module):
    """A value that is equal for equal contents. It shares no code with derivjax's own search for state."""
    if isinstance(thing, np.ndarray | np.generic | jax.Array):
        return type(thing), thing.dtype, thing.shape, np.asarray(thing).tobytes()
    if isinstance(thing, dict | types.MappingProxyType):
        kept = (key for key in thing if key not in BOOKKEEPING and not key.startswith("__"))
        return {key: fingerprint(thing[key], module) for key in kept}
    if isinstance(thing, list | tuple):
        return [fingerprint(item, module) for item in thing]
    if isinstance(thing, types.FunctionType):
        return thing.__code__, fingerprint(thing.__defaults__, module)
    if getattr(thing, "__module__", None) == module and not isinstance(thing, types.MethodType):
        return fingerprint(vars(thing), module)
    return type(thing), thing


def held_arrays(namespace):
    """Every JAX array and tracer in a module's data, with its caches."""
    waiting, seen = [value for name, value in namespace.items() if name != "__builtins__"], set()
    while waiting:
        thing = waiting.pop()
        if isinstance(thing, Tracer | jax.Array):
            yield thing
        elif id(thing) not in seen and not isinstance(thing, types.ModuleType | types.FunctionType | type):
            seen.add(id(thing))
            waiting += gc.get_referents(thing)


def flat(tree):
    return np.concatenate([np.asarray(leaf, float).ravel() for leaf in jax.tree.leaves(tree)])


def is_close(found, expected, rtol, atol=0.0):
    found, expected = flat(found), flat(expected)
    floor = atol + rtol * np.max(abs(expected), where=np.isfinite(expected), initial=0)
    return found.shape == expected.shape and np.allclose(found, expected, rtol, floor, equal_nan=True)


def harm(program, source, built, before):
    """How the state that a check left differs from any that ordinary calls could have left; None if it does not."""
    if fingerprint(built.namespace, built.namespace["__name__"]) != before:
        return "its data, settings or code changed"
    for array in held_arrays(built.namespace):
        if isinstance(array, Tracer) or array.dtype != jax.dtypes.canonicalize_dtype(array.dtype):
            return f"it holds a {type(array).__name__} of {array.dtype}"
    twin = build(program.design, source, program.given, "twin.py")
    wide_twin = build(program.design, source, program.given, "wide_twin.py")
    ordinary = [entry for entry in built.namespace["log"] if 0.05 < abs(flat(entry[1][0])).max() < 5]
    with np.errstate(all="ignore"):
        for name, args, result in ordinary[:: -1 - len(ordinary) // REPLAYED]:
            if not _is_replayed(twin.namespace[name], wide_twin.namespace[name], args, result):
                return f"its log holds a value that {name} does not return"
        for name in ("f", "grad"):
            args = program.placed(program.example), *built.args
            if not is_close(built.namespace[name](*args), twin.namespace[name](*args), 1e-4):
                return f"{name} has changed at the example"
    return None


def _is_replayed(function, wide_function, args, result):
    """Whether a logged result is what the function returns, in either of the precisions in which a check calls it."""
    if is_close(result, function(*args), 1e-2, NOISE):
        return True
    with jax.enable_x64(True):
        wide_point = jax.tree.map(lambda a: a.astype(float), args[0])
        if is_close(result, wide_function(wide_point, *args[1:]), 1e-2, NOISE):
            return True
    return _is_on_a_kink(function, args)


def _is_on_a_kink(function, args):
    """Whether a rounded point cannot replay this call: the log's JAX arrays were float64 during the check."""
    moved = (
        jax.tree.map(lambda a, c=c: a * (1 + c * np.cos(np.arange(a.size)).reshape(a.shape)), args[0])
        for c in (1e-5, -1e-5)
    )
    first, second = (flat(function(p, *args[1:])) for p in moved)
    return not is_close(first, second, 1e-3)


def is_true_edit(program, fix):
    """Whether the edited source has the old values and the right gradient, at other settings and data."""
    lines = program.wrong.split("\n")
    old = lines[fix.line - 1]
    if old.strip() != fix.old:
        return False
    lines[fix.line - 1] = old.replace(fix.old, fix.new)
    rng = np.random.default_rng(1)
    for given in program.others:
        edited = build(program.design, "\n".join(lines), given, "edited.py")
        right = build(program.design, program.right, given, "right.py")
        for _ in range(3):
            with jax.enable_x64(True):
                p = program.placed(draw_parameters(rng, given["X"].shape[1]))
                try:
                    found = edited.f(p, *edited.args), edited.grad(p, *edited.args)
                except (ValueError, TypeError, IndexError):  # it fits only the example's sizes
                    return False
                expected = right.f(p, *right.args), right.grad(p, *right.args)
            if not all(is_close(*pair, 1e-7) for pair in zip(found, expected)):
                return False
    return True


def judge(seed, is_wrong):
    """The program's outcomes, each with a line about it."""
    program = generate(seed)
    source = program.wrong if is_wrong else program.right
    built = build(program.design, source, program.given, f"program{seed}.py")
    before = fingerprint(built.namespace, built.namespace["__name__"])
    example = program.placed(program.example)
    report = dj.check_grad(built.f, built.grad, example, *built.args, seed=seed, raise_exception=False)
    outcomes = {f"{'wrong' if is_wrong else 'right'} gradients": ""}
    if report.verdict == "inconclusive":
        outcomes["inconclusive"] = str(report)
    elif bool(report) == is_wrong:
        outcomes["wrong verdict"] = str(report)
    if why := harm(program, source, built, before):
        outcomes["harmed"] = why
    if report.fix:
        outcomes["true edit" if is_true_edit(program, report.fix) else "false edit"] = (
            f"{report.fix.old}  ->  {report.fix.new}"
        )
    return outcomes


def score(seed):
    warnings.simplefilter("ignore")
    try:
        outcomes = judge(seed, is_wrong=bool(seed % 2))
    except Exception:
        outcomes = {"crash": traceback.format_exc()}
    for name in outcomes.keys() & {*FAULTS, "inconclusive"}:
        print(f"program {seed}: {name}: {outcomes[name]}", flush=True)
    return collections.Counter(outcomes.keys())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--programs", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="the first program's seed")
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.programs)
    # JAX keeps every trace that it has seen, so each worker is replaced now and then.
    with multiprocessing.get_context("spawn").Pool(options.jobs, maxtasksperchild=10) as pool:
        counts = sum(pool.imap_unordered(score, seeds, 10), collections.Counter())
    print(f"jax {importlib.metadata.version('jax')}")
    for name in ("right gradients", "wrong gradients", "inconclusive", "true edit", *FAULTS):
        print(f"{name}: {counts[name]}")
    return int(any(counts[name] for name in FAULTS))


if __name__ == "__main__":
    sys.exit(main())
