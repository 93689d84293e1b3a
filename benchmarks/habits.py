"""Seeded random programs that are written as people write them, each with a right gradient and a wrong one.

The mathematics is that of `programs`. What varies here is the code around it: NumPy steps that work in place through an
alias, a view or a helper; classes and closures with caches, counters, logs and buffers; and constants that come from
settings and data, whose values in the example are chosen to look like plain numbers.
"""

import linecache
import textwrap
from typing import NamedTuple

import jax.numpy as jnp
import jax.scipy.special
import numpy as np

from benchmarks import programs
from benchmarks.programs import CURVES, JOINS, MIXERS, PIECES, PRODUCT, TIMES, TOTALS, Operation, pointwise

# "methods" uses only operators and array methods, which JAX can trace and will misread. "mixed" takes NumPy steps and
# then returns a JAX array. "jax" is given JAX's arrays.
DIALECTS = ("methods", "numpy", "mixed", "jax")

RATIONAL = [
    pointwise("{0} ** 2", "(2 * {0})"),
    pointwise("{0} / (1 + {0} ** 2)", "((1 - {0}**2) / (1 + {0}**2) ** 2)"),
    pointwise("(1 + {0} ** 2) ** 0.5", "({0} / {y})"),
]
METHOD_TOTALS = [
    Operation("({0} ** 2).sum()", ("{g} * 2 * {0}",)),
    Operation("({0} ** 2).mean()", ("{g} * 2 * {0} / len({0})",)),
]
# Each backward rule is for NumPy's meaning. To JAX, each of these is the identity.
IN_PLACE = [
    Operation("{y} = {0}.copy(); alias = {y}; alias *= 3", ("3 * {g}",)),
    Operation("{y} = {0}.copy(); tail = {y}[1:]; tail *= -2", ("{g} * np.where(np.arange(len({0})), -2, 1)",)),
    Operation("{y} = {0}.copy(); centre({y})", ("{g} - {g}.mean()",)),
    Operation("{y} = {0}.copy(); {y}.sort()", ("{g}[np.argsort(np.argsort({0}))]",)),
]
RAMP = Operation("{0} * ramp(len({0}))", ("{g} * ramp(len({0}))",))
KINDS = ("sign", "scale", "term", "chain_factor", "setting", "setting", "setting", "meaning")


class Constant(NamedTuple):
    """A factor that comes from a setting or from data."""

    name: str
    text: str  # with {} for the name
    examples: tuple  # values that hide a mistake, or make its factor look like a plain number
    others: tuple


CONSTANTS = [
    Constant("lam", "{}", (0.5, 2.0, 0.25, 0.1, 1.0), (0.37, 1.9)),
    Constant("T", "(1 / {})", (0.5, 2.0, 2, 4), (3, 5)),
    Constant("sigma", "(1 / {}**2)", (0.5, 2.0, 2**0.5), (0.8, 1.7)),
    Constant("k", "{}", (2, 3, 4), (5, 7)),
    Constant("flag", "(1 + {})", (0, 1, True, False), (0, 1)),
    Constant("halve", "(0.5 if {} else 1)", (True, False), (True, False)),
    Constant("grid", "(1 / ({0}[1] - {0}[0]))", (np.linspace(0, 1, 11), np.arange(0, 2, 0.5)), (np.arange(7) * 0.3,)),
    Constant("rows", "(1 / len({}))", (np.ones(2), np.ones(4), np.ones(20)), (np.ones(7), np.ones(9))),
    Constant(
        "mask", "(1 / {}.sum())", (np.array([1.0, 0, 1]), np.array([1.0, 0, 1, 1, 1])), (np.arange(11.0) % 3 % 2,)
    ),
]
PLACES = {"argument": "{}", "default": "{}", "global": "{}", "own": "self.{}", "table": 'options["{}"]'}

HEADER = """\
import functools

options = dict(given)
log, calls = [], 0


@functools.{cache}
def ramp(n):
    return {ramp}.arange(1, n + 1) / n


def centre(a):
    a -= a.mean()


def copied(p):
    return {{name: a.copy() for name, a in p.items()}}
"""


class Design(NamedTuple):
    """All that decides a program's text, apart from its mistake."""

    steps: list
    dialect: str
    places: dict  # of each constant and of X, by name
    is_class: bool
    shares_forward: bool  # whether the gradient calls the function that computes the loss
    remembers: bool  # whether that keeps its last point and results
    has_buffer: bool  # whether the gradient is written into an array that outlives the call
    bounded_cache: bool


class Built(NamedTuple):
    f: object
    grad: object
    args: tuple  # those after the parameters
    namespace: dict


def _graph(rng, dialect, constants):
    steps = []
    pick = lambda items: items[rng.integers(len(items))]

    def add(operation, *operands):
        steps.append((f"t{len(steps)}", operation, operands))
        return steps[-1][0]

    groups = [RATIONAL] if dialect == "methods" else [CURVES, CURVES, PIECES, MIXERS]
    terms, earlier = [], "b"
    for start, factor in zip(((PRODUCT, "W", "w"), (TIMES, "s", "b")), constants):
        h = add(*start)
        if rng.random() < 0.7:
            step = pick(IN_PLACE[: 3 if dialect == "jax" else 4])
            h = add(step._replace(backward=("{g}",)) if dialect == "jax" else step, h)
        for _ in range(rng.integers(1, 3)):
            h = add(pick(pick(groups)), h)
        h = add(RAMP, h) if rng.random() < 0.4 else h
        h = earlier = add(pick(JOINS), h, earlier) if rng.random() < 0.5 else h
        h = add(PRODUCT, "X", h) if rng.random() < 0.5 else h
        total = add(pick(METHOD_TOTALS if dialect == "methods" else TOTALS[:3]), h)
        terms.append(add(Operation(f"{factor} * {{0}}", (f"{factor} * {{g}}",)), total))
    add(JOINS[0], *terms)
    return steps


def _plant(kind, design, rng):
    steps = design.steps
    if kind == "setting":  # a constant is left out, or is applied upside down
        weighted = [step for step in steps if any(name in step[1].text for name in design.places if name != "X")]
        out, operation, _ = weighted[rng.integers(len(weighted))]
        factor = operation.text.removesuffix(" * {0}")
        return {out: (str(rng.choice(["{g}", "{g}", f"{{g}} / {factor}"])),)}
    if kind == "meaning":  # an in-place step is differentiated as the other library would run it
        texts = {operation.text: operation for operation in IN_PLACE}
        if not (places := [step for step in steps if step[1].text in texts]):
            return None
        out, operation, _ = places[rng.integers(len(places))]
        return {out: texts[operation.text].backward if design.dialect == "jax" else ("{g}",)}
    return programs.plant(kind, steps, rng)


def _forward_lines(design):
    lines = ["w, b, W, s = (p[name] for name in 'wbWs')"]
    if design.places["X"] == "own":
        lines.append("self.X = self.X.reshape(len(self.X), -1)")
    if design.places["X"] in ("own", "table"):
        lines.append(f"X = {PLACES[design.places['X']].format('X')}")
    for out, operation, operands in design.steps:
        text = operation.text if "{y}" in operation.text else "{y} = " + operation.text
        lines += text.format(*operands, y=out).split("; ")
    return lines


def _function(name, parameters, lines):
    return f"def {name}({', '.join(parameters)}):\n" + textwrap.indent("\n".join(lines), "    ") + "\n"


def write(design, changes):
    """The source of a module that defines `f` and `grad`, from the values in a dict called `given`."""
    at = lambda place: [name for name, where in design.places.items() if where == place]
    passed, total = ["p", *at("argument")], design.steps[-1][0]
    parameters = [*["self"] * design.is_class, *passed, *(f"{name}=given[{name!r}]" for name in at("default"))]
    results = ", ".join(["w, b, W, s, X", *(out for out, _, _ in design.steps)])
    forward, functions = _forward_lines(design), []
    if design.shares_forward:
        lines = [*forward, f"return {results}"]
        if design.remembers:
            key = f"[np.array(a) for a in (*p.values(), {', '.join(passed[1:])})]"
            lines = [f"key = {key}", "if self.at is None or not all(map(np.array_equal, key, self.at)):"]
            lines += [f"    {line}" for line in (*forward, f"self.at, self.kept = key, ({results})")]
            lines.append("return self.kept")
        functions.append(_function("forward", parameters, lines))
        forward = [f"{results} = {'self.' * design.is_class}forward({', '.join([*passed, *at('default')])})"]
    noted = f"(copied(p), {', '.join(passed[1:])})"
    counting = ["self.calls += 1"] if design.is_class else ["global calls", "calls += 1"]
    logged = f"log.append(('f', {noted}, {total}))"
    functions.append(_function("f", parameters, [*counting, *forward, logged, f"return {total}"]))
    backward = programs.backward_lines(design.steps, changes)
    gradients = {leaf: changes.get(leaf, "d{0}").format(leaf) for leaf in "wbWs"}
    if design.has_buffer:
        backward.append(f"self.out[:] = {gradients['w']}")
        gradients["w"] = "self.out"
    backward.append("result = {" + ", ".join(f"'{leaf}': {text}" for leaf, text in gradients.items()) + "}")
    logged = f"log.append(('grad', {noted}, copied(result)))"
    functions.append(_function("grad", parameters, [*forward, *backward, logged, "return result"]))
    header = HEADER.format(
        cache="lru_cache(8)" if design.bounded_cache else "cache", ramp="xp" if design.dialect == "jax" else "np"
    )
    constants = "".join(f"{name} = given[{name!r}]\n" for name in at("global"))
    if not design.is_class:
        return "\n\n".join([header, constants, *functions])
    start = ["self.calls, self.at = 0, None", "self.out = np.zeros(given['X'].shape[1])"]
    start += [f"self.{name} = given[{name!r}]" for name in at("own")]
    body = textwrap.indent("\n".join([_function("__init__", ["self"], start), *functions]), "    ")
    return "\n\n".join([header, constants, f"class Model:\n{body}", "model = Model()\nf, grad = model.f, model.grad\n"])


def build(design, source, given, name):
    """Runs the source as a new module, on its own copies of the values."""
    given = {key: a.copy() if isinstance(a, np.ndarray) else a for key, a in given.items()}
    is_jax = design.dialect in ("mixed", "jax")
    xp, special = (jnp, jax.scipy.special) if is_jax else (np, programs.NUMPY_SPECIAL)
    namespace = {"__name__": name.removesuffix(".py"), "np": np, "xp": xp, "special": special, "given": given}
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    exec(compile(source, name, "exec"), namespace)
    args = tuple(given[key] for key, place in design.places.items() if place == "argument")
    return Built(namespace["f"], namespace["grad"], args, namespace)


class Program(NamedTuple):
    design: Design
    right: str  # the two sources
    wrong: str
    planted: str
    example: dict
    given: dict  # the settings and the data
    others: list[dict]  # the same with other values and sizes, which no check sees

    def placed(self, p):
        """Parameters as the program's callers pass them."""
        return jax.tree.map(jnp.asarray, p) if self.design.dialect == "jax" else p


def draw_parameters(rng, d, dtype=float):
    return {name: rng.normal(size=shape).astype(dtype) for name, shape in _shapes(d).items()}


def _shapes(d):
    return {"w": (d,), "b": (d,), "W": (d, d), "s": ()}


def _design(rng, constants):
    dialect, is_class = DIALECTS[rng.integers(len(DIALECTS))], bool(rng.random() < 0.6)
    choices = [place for place in PLACES if is_class or place != "own"]
    places = {name: str(rng.choice(choices)) for name in ("X", *(constant.name for constant in constants))}
    factors = [constant.text.format(PLACES[places[constant.name]].format(constant.name)) for constant in constants]
    shares, remembers, has_buffer, bounded = (bool(draw < 0.5) for draw in rng.random(4))
    steps = _graph(rng, dialect, factors)
    return Design(
        steps, dialect, places, is_class, shares, is_class and shares and remembers, is_class and has_buffer, bounded
    )


def _has_effect(program, seed, rng):
    """Whether the mistake shows at the example's settings."""
    design, d = program.design, len(program.example["w"])
    given = program.given | {"X": program.given["X"].astype(float)}

    def gradient(source, name):
        built = build(design, source, given, name)
        return lambda p, _: built.namespace["copied"](built.grad(program.placed(p), *built.args))

    with jax.enable_x64(True), np.errstate(all="ignore"):
        right, wrong = gradient(program.right, f"right{seed}.py"), gradient(program.wrong, f"wrong{seed}.py")
        return bool(programs.true_kinds(program.planted, right, wrong, None, _shapes(d), rng))


def generate(seed):
    """A sixth of the programs are float32, and a third have zeros or sorted entries as their example."""
    rng = np.random.default_rng([seed, 2])
    kind, d = KINDS[seed // 2 % len(KINDS)], int(rng.choice([3, 5, 6]))
    dtype = np.float32 if rng.random() < 1 / 6 else np.float64
    example = draw_parameters(rng, d, dtype)
    hiding = rng.choice([np.zeros_like, lambda a: np.sort(abs(a)) if a.ndim else a, *[np.copy] * 4])
    example = {name: hiding(a) for name, a in example.items()}
    while True:
        constants = [CONSTANTS[i] for i in rng.choice(len(CONSTANTS), 2, replace=False)]
        design = _design(rng, constants)
        if not (changes := _plant(kind, design, rng)):
            continue
        given = {constant.name: constant.examples[rng.integers(len(constant.examples))] for constant in constants}
        given["X"] = rng.normal(size=(int(rng.choice([2, 4, 11, 11])), d)).astype(dtype)
        others = [
            {c.name: c.others[turn % len(c.others)] for c, turn in zip(constants, turns)}
            | {"X": rng.normal(size=(13, 7))}
            for turns in ((0, 0), (0, 1), (1, 0), (1, 1))
        ]
        program = Program(design, write(design, {}), write(design, changes), kind, example, given, others)
        if _has_effect(program, seed, rng):
            return program
