"""Seeded random programs, each with a right hand gradient and one with a planted mistake.

A program is a sum of a few terms over a graph of vector operations. Its function is written out as source text, one
operation a line. Its gradient is a NumPy backward pass from the table below, which owes nothing to JAX.
"""

import linecache
import types
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import jax.scipy.special
import numpy as np
from scipy.special import expit


def softmax(a):
    e = np.exp(a - a.max())
    return e / e.sum()


NUMPY_SPECIAL = types.SimpleNamespace(expit=expit, softmax=softmax, logsumexp=np.logaddexp.reduce)  # SciPy's are slow


class Operation(NamedTuple):
    text: str
    backward: Callable  # (cotangent, result, *operands) -> one cotangent for each operand
    wrong_branch: Callable | None = None  # a backward rule that is right only in part of its domain
    elementwise: bool = False


def pointwise(text, slope, wrong_slope=None):
    wrong = wrong_slope and (lambda g, y, a: (g * wrong_slope(a, y),))
    return Operation(text, lambda g, y, a: (g * slope(a, y),), wrong, elementwise=True)


def normalised_backward(g, y, a):
    return ((g - y * np.mean(g * y)) / np.sqrt(np.mean(a**2) + 0.1),)


CURVES = [
    pointwise("xp.tanh({0})", lambda a, y: 1 - y**2),
    pointwise("xp.sin({0})", lambda a, y: np.cos(a)),
    pointwise("special.expit({0})", lambda a, y: y * (1 - y)),
    pointwise("xp.logaddexp({0}, 0)", lambda a, y: expit(a)),
    pointwise("{0} ** 2", lambda a, y: 2 * a),
    pointwise("xp.arctan({0})", lambda a, y: 1 / (1 + a**2)),
    pointwise("xp.log1p({0} ** 2)", lambda a, y: 2 * a / (1 + a**2)),
    pointwise("xp.sqrt(1 + {0} ** 2)", lambda a, y: a / y),
    pointwise("xp.exp(-({0} ** 2) / 2)", lambda a, y: -a * y),
]
PIECES = [
    pointwise("xp.maximum({0}, 0)", lambda a, y: a > 0, lambda a, y: np.abs(a) > 0),
    pointwise("xp.abs({0})", lambda a, y: np.sign(a), lambda a, y: a > 0),
    pointwise("xp.clip({0}, -7, 7)", lambda a, y: np.abs(a) < 7, lambda a, y: a > -7),
    pointwise(
        "xp.where(xp.abs({0}) < 3, {0} ** 2 / 2, 3 * xp.abs({0}) - 4.5)",
        lambda a, y: np.clip(a, -3, 3),
        lambda a, y: np.where(np.abs(a) < 3, a, np.sign(a)),
    ),
]
MIXERS = [
    Operation("special.softmax({0})", lambda g, y, a: (y * (g - g @ y),)),
    Operation("xp.cumsum({0})", lambda g, y, a: (np.cumsum(g[::-1])[::-1],)),
    Operation("{0} - xp.mean({0})", lambda g, y, a: (g - g.mean(),)),
    Operation("{0} / xp.sqrt(xp.mean({0} ** 2) + 0.1)", normalised_backward),
    Operation(
        "{0}[np.arange(len({0})) // 2]",
        lambda g, y, a: (np.bincount(np.arange(len(a)) // 2, g, len(a)).astype(a.dtype),),
    ),
]
JOINS = [
    Operation("{0} + {1}", lambda g, y, a, b: (g, g)),
    Operation("{0} - {1}", lambda g, y, a, b: (g, -g)),
    Operation("{0} * {1}", lambda g, y, a, b: (g * b, g * a)),
]
TOTALS = [
    Operation("xp.sum({0})", lambda g, y, a: (g * np.ones_like(a),)),
    Operation("xp.mean({0} ** 2)", lambda g, y, a: (g * 2 * a / len(a),)),
    Operation("special.logsumexp({0})", lambda g, y, a: (g * softmax(a),)),
    Operation("xp.max({0})", lambda g, y, a: (g * (np.arange(len(a)) == np.argmax(a)),)),
]
PRODUCT = Operation("{0} @ {1}", lambda g, y, A, b: (np.outer(g, b), g @ A))
TIMES = Operation("{0} * {1}", lambda g, y, s, b: (g @ b, g * s))
KINDS = ("sign", "scale", "transpose", "shape", "term", "term", "chain_factor", "entries", "region", "nonfinite")


class Program(NamedTuple):
    f: Callable
    right: Callable
    wrong: Callable
    args: tuple
    planted: str
    kinds: set[str]  # the planted kind, and any other that describes the same wrong gradient truly
    black_box: bool
    source: str


def _graph(rng):
    """Steps of (name, operation, operand names), ending in the total."""
    steps, vectors = [], ["w", "b"]

    def add(operation, *operands):
        steps.append((f"t{len(steps)}", operation, operands))
        return steps[-1][0]

    pick = lambda items: items[rng.integers(len(items))]
    terms = []
    for start in ("w", "b", None)[: rng.integers(2, 4)]:
        h = start or pick(vectors)
        h = add(PRODUCT, "W", h) if start == "w" else add(TIMES, "s", h) if start == "b" else h
        for _ in range(rng.integers(1, 5)):
            group = pick([CURVES, CURVES, CURVES, PIECES, MIXERS, JOINS, None])
            h = add(pick(group), h, *[pick(vectors)] * (group is JOINS)) if group else add(PRODUCT, "W", h)
            vectors.append(h)
        h = add(pick(CURVES), add(PRODUCT, "X", h)) if rng.random() < 0.5 else h
        weight = float(pick([1, 1, 0.5, 3, 1e-2, 1e-4, 1e3]))
        terms.append(add(Operation(f"{weight} * {{0}}", lambda g, y, a, c=weight: (c * g,)), add(pick(TOTALS), h)))
    while len(terms) > 1:
        terms.append(add(JOINS[0], terms.pop(), terms.pop()))
    return steps


def _compile(steps, name, black_box, result):
    lines = ["def f(p, X):", "    w, b, W, s = (convert(p[name]) for name in 'wbWs')"]
    lines += [f"    {out} = {operation.text.format(*operands)}" for out, operation, operands in steps]
    source = "\n".join([*lines, f"    return {result}", ""])
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    modules = (np, NUMPY_SPECIAL, np.asarray) if black_box else (jnp, jax.scipy.special, lambda a: a)
    namespace = dict(zip(("xp", "special", "convert"), modules), np=np)
    exec(compile(source, name, "exec"), namespace)
    return namespace["f"], source


def _backward(steps, forward, change=None):
    """The gradient. `change` maps a step's name to the rule to use in place of its own."""

    def grad(p, X):
        values = forward(p, X)
        cotangents = {name: np.zeros_like(value) for name, value in values.items() if name != "p"}
        cotangents[steps[-1][0]] += 1
        for out, operation, operands in reversed(steps):
            rule = (change or {}).get(out, operation.backward)
            for name, g in zip(operands, rule(cotangents[out], values[out], *(values[name] for name in operands))):
                cotangents[name] = cotangents[name] + g
        return {name: np.asarray(cotangents[name]) for name in "wbWs"}

    return grad


def _plant(kind, steps, forward, rng):
    """A gradient with one mistake of this kind, or None if the program has no place for it."""
    right = _backward(steps, forward)
    factor = rng.choice([2, 0.5, 1 / 11, 1.01, 1.001])
    leaf, entry = rng.choice(["w", "b", "W"]), rng.integers(3)
    after = lambda alter: lambda p, X: (g := right(p, X)) | alter(g, p)
    if kind in ("sign", "scale"):
        leaves, c = "wbWs" if rng.random() < 0.6 else leaf, -1 if kind == "sign" else float(factor)
        return after(lambda g, p: {name: c * g[name] for name in leaves})
    if kind == "transpose":
        return after(lambda g, p: {"W": g["W"].T})
    if kind == "shape":
        return after(lambda g, p: {leaf: g[leaf][..., None]})
    if kind == "entries":
        c = float(rng.choice([0, -1, factor]))
        return after(
            lambda g, p: {leaf: g[leaf] * np.where(np.arange(len(g[leaf])) == entry, c, 1).astype(g[leaf].dtype)}
        )
    if kind == "nonfinite":
        return after(lambda g, p: {leaf: g[leaf] * np.sqrt(p[leaf] + 0.3) / np.sqrt(p[leaf] + 0.3)})
    suits = {"term": lambda op: op in JOINS, "chain_factor": lambda op: op in CURVES, "region": lambda op: op in PIECES}
    if not (places := [step for step in steps if suits[kind](step[1])]):
        return None
    out, operation, _ = places[rng.integers(len(places))]
    factors = rng.permutation([1, rng.choice([0, 0, -1, factor])]).tolist()
    rules = {
        "term": lambda *args: tuple(c * g for c, g in zip(factors, operation.backward(*args))),
        "chain_factor": lambda g, y, a: (g,),
        "region": operation.wrong_branch,
    }
    return _backward(steps, forward, {out: rules[kind]})


def _true_kinds(kind, right, wrong, X, shapes, rng):
    """The kinds that describe the mistake, judged from float64 values alone; none if it has too little effect."""
    if kind == "shape":
        return {kind}
    points = [{name: scale * rng.normal(size=shape) for name, shape in shapes.items()} for scale in [1] * 12 + [10] * 4]
    points += [{name: sign * np.abs(a) for name, a in p.items()} for p in points[:4] for sign in (1, -1)]
    flat = lambda grad: np.array([np.concatenate([np.ravel(a) for a in grad(p, X).values()]) for p in points])
    true, given = flat(right), flat(wrong)
    if kind == "nonfinite":
        return {kind}
    # An effect below float32's reach, in the entries it touches, makes no fair case for any checker.
    sizes = np.abs(true) + np.abs(true).max(1, keepdims=True) * 1e-6
    if (np.abs(given - true) > 5e-4 * sizes).any(1).sum() < 3:
        return set()
    off = np.abs(given - true) > 1e-9 * sizes
    kinds, live = {kind}, (np.abs(true) + np.abs(given)).max(0) > 0
    touched = off.any(0) & (np.abs(true) > 1e-3 * sizes.max(1, keepdims=True) * 1e-3)
    ratios = (given / true)[touched] if touched.any() else np.array([np.nan])
    if np.ptp(ratios) < 1e-6:
        kinds |= {"term", "sign" if abs(ratios[0] + 1) < 1e-6 else "scale"}
    if (live & ~off.any(0)).any():
        kinds.add("entries")
    if kind == "region":  # a wrong branch is also a wrong factor on the paths through it
        kinds |= {"term", "chain_factor"}
    if (off.any(0) & ~off & (np.abs(true) > 1e-3 * sizes.max(1, keepdims=True))).any():
        kinds.add("region")
    return kinds


def generate(seed):
    """A quarter of the programs are NumPy black boxes, a fifth are float32, and a third have a treacherous example."""
    rng = np.random.default_rng(seed)
    kind, black_box = KINDS[seed % len(KINDS)], rng.random() < 0.25
    dtype = np.float32 if rng.random() < 0.2 else np.float64
    d = int(rng.choice([3, 4, 6]))
    X, shapes = rng.normal(size=(11, d)).astype(dtype), {"w": (d,), "b": (d,), "W": (d, d), "s": ()}
    draw = rng.choice([np.zeros, np.ones, lambda s: rng.uniform(0.1, 1, s), *[lambda s: rng.normal(size=s)] * 6])
    example = {name: np.asarray(draw(shape), dtype) for name, shape in shapes.items()}
    while True:
        steps = _graph(rng)
        forward, _ = _compile(steps, "<forward>", True, "locals()")
        right, wrong = _backward(steps, forward), _plant(kind, steps, forward, rng)
        with np.errstate(all="ignore"):
            if wrong and (kinds := _true_kinds(kind, right, wrong, X.astype(float), shapes, rng)):
                f, source = _compile(steps, f"program{seed}.py", black_box, steps[-1][0])
                return Program(f, right, wrong, (example, X), kind, kinds, black_box, source)
