"""How a fit's time and memory grow with its rows. The section's docstring is its caption in the results."""

import multiprocessing

from benchmarks.memory import peak_memory
from benchmarks.problems import LINEAR, NONLINEAR
from benchmarks.rows import Row, size_of, some_of
from derivjax.timing import Prepared, format_bytes, race, timed

PROBLEMS = LINEAR | NONLINEAR
FAMILIES = ("Ridge", "Lasso", "Logistic", "Softmax", "Network (softmax)", "SVM", "Kernel ridge", "Kernel logistic")


def growth(scale):
    """`fit` at two sizes, the second with ten times the rows.

    Memory is how far the peak of a fresh process rises, so it includes the data and whatever the compiler takes.
    """
    context = multiprocessing.get_context("forkserver")  # a spawned process would inherit this one's peak
    context.set_forkserver_preload([__name__])
    for name in some_of(FAMILIES, scale):
        with context.Pool(1) as pool:
            yield from pool.apply(two_sizes, (name, scale))


def two_sizes(name, scale):
    PROBLEMS[name](0).fit()  # the smallest problem loads the libraries and the compiler
    baseline, rows = peak_memory(), []
    for share in (scale / 10, scale):
        problem = PROBLEMS[name](share)
        (timing,) = race([Prepared(problem.fit, timed(problem.fit)[0], None)], seconds=0.5 * scale, rounds=3)
        timing = timing._replace(memory=peak_memory() - baseline)
        rows.append(Row(name, size_of(problem.X), *timing, settings=f"X is {format_bytes(problem.X.nbytes)}"))
    return rows
