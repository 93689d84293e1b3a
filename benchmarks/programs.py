"""Seeded random programs, each with a right hand gradient and one with a planted mistake.

A program is a sum of a few terms over a graph of vector operations. Its function and its gradient are written out as
source text, one operation a line. The gradient is a NumPy backward pass from the table below, and owes nothing to JAX.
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
    backward: tuple[str, ...]  # for each operand, its cotangent, from the cotangent {g} of the result {y}
    wrong_branch: tuple[str, ...] = ()  # a backward rule that is right only in part of its domain


def pointwise(text, slope, wrong_slope=None):
    return Operation(text, (f"{{g}} * {slope}",), (f"{{g}} * {wrong_slope}",))


CURVES = [
    pointwise("xp.tanh({0})", "(1 - {y}**2)"),
    pointwise("xp.sin({0})", "np.cos({0})"),
    pointwise("special.expit({0})", "({y} * (1 - {y}))"),
    pointwise("xp.logaddexp({0}, 0)", "special.expit({0})"),
    pointwise("{0} ** 2", "(2 * {0})"),
    pointwise("xp.arctan({0})", "(1 / (1 + {0}**2))"),
    pointwise("xp.log1p({0} ** 2)", "(2 * {0} / (1 + {0}**2))"),
    pointwise("xp.sqrt(1 + {0} ** 2)", "({0} / {y})"),
    pointwise("xp.exp(-({0} ** 2) / 2)", "(-{0} * {y})"),
]
PIECES = [
    pointwise("xp.maximum({0}, 0)", "({0} > 0)", "(np.abs({0}) > 0)"),
    pointwise("xp.abs({0})", "np.sign({0})", "({0} > 0)"),
    pointwise("xp.clip({0}, -7, 7)", "(np.abs({0}) < 7)", "({0} > -7)"),
    pointwise(
        "xp.where(xp.abs({0}) < 3, {0} ** 2 / 2, 3 * xp.abs({0}) - 4.5)",
        "np.clip({0}, -3, 3)",
        "np.where(np.abs({0}) < 3, {0}, np.sign({0}))",
    ),
]
MIXERS = [
    Operation("special.softmax({0})", ("{y} * ({g} - {g} @ {y})",)),
    Operation("xp.cumsum({0})", ("np.cumsum({g}[::-1])[::-1]",)),
    Operation("{0} - xp.mean({0})", ("{g} - {g}.mean()",)),
    Operation(
        "{0} / xp.sqrt(xp.mean({0} ** 2) + 0.1)",
        ("({g} - {y} * np.mean({g} * {y})) / np.sqrt(np.mean({0}**2) + 0.1)",),
    ),
    Operation(
        "{0}[np.arange(len({0})) // 2]", ("np.bincount(np.arange(len({0})) // 2, {g}, len({0})).astype({0}.dtype)",)
    ),
]
JOINS = [
    Operation("{0} + {1}", ("{g}", "{g}")),
    Operation("{0} - {1}", ("{g}", "-{g}")),
    Operation("{0} * {1}", ("{g} * {1}", "{g} * {0}")),
]
TOTALS = [
    Operation("xp.sum({0})", ("{g} * np.ones_like({0})",)),
    Operation("xp.mean({0} ** 2)", ("{g} * 2 * {0} / len({0})",)),
    Operation("special.logsumexp({0})", ("{g} * special.softmax({0})",)),
    Operation("xp.max({0})", ("{g} * (np.arange(len({0})) == np.argmax({0}))",)),
]
PRODUCT = Operation("{0} @ {1}", ("np.outer({g}, {1})", "{g} @ {0}"))
TIMES = Operation("{0} * {1}", ("{g} @ {1}", "{g} * {0}"))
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
        terms.append(add(Operation(f"{weight} * {{0}}", (f"{weight} * {{g}}",)), add(pick(TOTALS), h)))
    while len(terms) > 1:
        terms.append(add(JOINS[0], terms.pop(), terms.pop()))
    return steps


def _compile(steps, name, black_box, ending):
    lines = ["def f(p, X):", "    w, b, W, s = (convert(p[name]) for name in 'wbWs')"]
    lines += [f"    {out} = {operation.text.format(*operands)}" for out, operation, operands in steps]
    source = "\n".join([*lines, *(f"    {line}" for line in ending), ""])
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    modules = (np, NUMPY_SPECIAL, np.asarray) if black_box else (jnp, jax.scipy.special, lambda a: a)
    namespace = dict(zip(("xp", "special", "convert"), modules), np=np)
    exec(compile(source, name, "exec"), namespace)
    return namespace["f"], source


def backward_lines(steps, changes):
    """`changes` maps a step's name to the rule to use in place of its own."""
    last = steps[-1][0]
    lines, started = [f"d{last} = np.ones_like({last})"], {last, "X"}
    for out, operation, operands in reversed(steps):
        for operand, rule in zip(operands, changes.get(out, operation.backward)):
            if operand != "X":
                value = rule.format(*operands, g=f"d{out}", y=out)
                lines.append(f"d{operand} = {f'd{operand} + ({value})' if operand in started else value}")
                started.add(operand)
    return lines


def _gradient(steps, name, changes=None):
    """`changes` may also map a leaf's name to what is returned for it."""
    changes = changes or {}
    lines = backward_lines(steps, changes)
    results = (f"'{leaf}': {changes.get(leaf, 'd{0}').format(leaf)}" for leaf in "wbWs")
    return _compile(steps, name, True, [*lines, f"return {{{', '.join(results)}}}"])[0]


def plant(kind, steps, rng):
    """The changes that make one mistake of this kind, or None if the program has no place for it."""
    factor = float(rng.choice([2, 0.5, 1 / 11, 1.01, 1.001]))
    leaf, entry = str(rng.choice(["w", "b", "W"])), rng.integers(3)
    times = lambda c, text: {1: text, -1: f"-({text})", 1 / 11: f"({text}) / len(X)"}.get(c, f"{c} * ({text})")
    if kind in ("sign", "scale"):
        return dict.fromkeys("wbWs" if rng.random() < 0.6 else leaf, times(-1 if kind == "sign" else factor, "d{0}"))
    if kind == "transpose":
        return {"W": "dW.T"}
    if kind == "shape":
        return {leaf: "d{0}[..., None]"}
    if kind == "entries":
        c = float(rng.choice([0, -1, factor]))
        return {leaf: f"d{{0}} * np.where(np.arange(len({{0}})) == {entry}, {c}, 1).astype({{0}}.dtype)"}
    if kind == "nonfinite":
        return {leaf: "d{0} * np.sqrt({0} + 0.3) / np.sqrt({0} + 0.3)"}
    suits = {"term": lambda op: op in JOINS, "chain_factor": lambda op: op in CURVES, "region": lambda op: op in PIECES}
    if not (places := [step for step in steps if suits[kind](step[1])]):
        return None
    out, operation, _ = places[rng.integers(len(places))]
    factors = rng.permutation([1, rng.choice([0, 0, -1, factor])]).tolist()
    term = tuple(map(times, factors, operation.backward))
    return {out: {"term": term, "chain_factor": ("{g}",), "region": operation.wrong_branch}[kind]}


def true_kinds(kind, right, wrong, X, shapes, rng):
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
        right, changes = _gradient(steps, f"right{seed}.py"), plant(kind, steps, rng)
        wrong = changes and _gradient(steps, f"wrong{seed}.py", changes)
        with np.errstate(all="ignore"):
            if wrong and (kinds := true_kinds(kind, right, wrong, X.astype(float), shapes, rng)):
                f, source = _compile(steps, f"program{seed}.py", black_box, [f"return {steps[-1][0]}"])
                return Program(f, right, wrong, (example, X), kind, kinds, black_box, source)
