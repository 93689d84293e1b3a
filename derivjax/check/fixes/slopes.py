"""The derivatives of elementwise functions, as people write them."""

import re
from collections.abc import Collection

from derivjax.check.fixes.numbers import Clues, literal

# For an operation in f, what a hand derivative may have to multiply by. `a` is its operand or its result, `c` a number.
_LOGISTIC = ("a * (1 - a)", "1 / (1 + exp(-a))")
_STEPS = ("a > 0", "a > c", "a < c", "abs(a) < c")
_SLOPES = {
    "tanh": ("1 - a**2", "1 - tanh(a)**2"),
    "sigmoid expit logistic": (*_LOGISTIC, "exp(-a) / (1 + exp(-a))**2"),
    "exp expm1": ("exp(a)", "exp(-a)", *_LOGISTIC),
    "softplus logaddexp log_sigmoid logsigmoid": (_LOGISTIC[1], "1 / (1 + exp(a))"),
    "sin": ("cos(a)",),
    "cos": ("sin(a)",),
    "tan": ("1 + a**2", "1 / cos(a)**2"),
    "sinh": ("cosh(a)",),
    "cosh": ("sinh(a)", "tanh(a)"),
    "arctan atan": ("1 / (1 + a**2)",),
    "arcsin asin arccos acos": ("1 / sqrt(1 - a**2)",),
    "log": ("1 / a", "1 / (1 - a)"),
    "log1p": ("1 / (1 + a)", "a / (1 + a**2)"),
    "sqrt rsqrt norm hypot": ("1 / sqrt(a)", "a / sqrt(1 + a**2)"),
    "erf": ("exp(-a**2)",),
    "abs fabs norm": ("sign(a)",),
    "relu maximum minimum max min where select_n clip clamp hardtanh": _STEPS,
    "pow power integer_pow": ("a**2", "1 / a**2", "a**3"),
}
_MOST_THRESHOLDS = 4


def slopes_of(operations: Collection[str] | None, clues: Clues) -> list[str]:
    """Formulas in `a`, with each of the first numbers in f as `c`. None stands for any operation."""
    thresholds = [literal(number) for number in clues.literals if number][:_MOST_THRESHOLDS]
    found = []
    for names, slopes in _SLOPES.items():
        if operations is not None and set(names.split()).isdisjoint(operations):
            continue
        for slope in slopes:
            if slope.endswith(" c"):
                found += [re.sub(r"c$", threshold, slope) for threshold in thresholds]
            else:
                found.append(slope)
    return list(dict.fromkeys(found))
