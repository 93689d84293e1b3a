"""How often the 95% intervals of `result.summary` hold the true parameters, on simulated data.

    python -m benchmarks.intervals [--runs 2000] [--rows 400] [--seed 0]

Exits 1 if a coverage that should be 95% is further from it than chance and a finite sample can explain.
"""

import argparse
import sys
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import digamma, gammaln

import derivjax as dj
from derivjax.models import LinearRegression, LogisticRegression, PoissonRegression, SoftmaxRegression

WEIGHTS, BIAS = np.array([0.6, -0.4, 0.0]), 0.3
TRUE = np.append(WEIGHTS, BIAS)
CLASSES = np.array([1.0, 0.0, -1.0])  # each class's score, as a multiple of z
SHAPE = 2.0  # of the negative binomial distribution
FINITE_SAMPLE = 0.015  # the error in coverage that a few hundred rows may leave, where the theory is asymptotic


def negative_binomial_loss(params, X, y):
    z, s = X @ params[:-2] + params[-2], params[-1]
    r = jnp.exp(s)
    return jnp.mean(gammaln(r) - gammaln(y + r) - r * s - y * z + (y + r) * jnp.logaddexp(s, z))


def negative_binomial_grad(params, X, y):
    mu, r = jnp.exp(X @ params[:-2] + params[-2]), jnp.exp(params[-1])
    dz = r * (mu - y) / (r + mu)
    ds = r * (digamma(r) - digamma(y + r) + jnp.log1p(mu / r) + (y - mu) / (r + mu))
    return jnp.append(dz @ X, jnp.array([dz.sum(), ds.sum()])) / len(y)


class Case(NamedTuple):
    model: object
    draw: Callable  # y, from the generator and the true scores
    true: np.ndarray = TRUE
    robust: bool = False
    has_offset: bool = False
    holds: bool = True  # whether the assumptions of the intervals do


def overdispersed(rng, z):
    return rng.negative_binomial(SHAPE, SHAPE / (SHAPE + np.exp(z)))


def uneven_noise(rng, z):
    return z + rng.normal(size=len(z)) * (0.2 + abs(z - BIAS))


def three_classes(rng, z):
    return np.argmax(np.outer(z, CLASSES) + rng.gumbel(size=(len(z), 3)), axis=1)


NEGATIVE_BINOMIAL = dj.Model(negative_binomial_loss, negative_binomial_grad, init=lambda X, y: np.zeros(5))
CASES = {
    "least squares": Case(LinearRegression(), lambda rng, z: z + rng.normal(size=len(z))),
    "logistic": Case(LogisticRegression(), lambda rng, z: z + rng.logistic(size=len(z)) > 0),
    "softmax": Case(SoftmaxRegression(), three_classes, np.outer(TRUE, CLASSES).ravel()),
    "Poisson with an offset": Case(PoissonRegression(), lambda rng, z: rng.poisson(np.exp(z)), has_offset=True),
    "negative binomial, as a dj.Model": Case(NEGATIVE_BINOMIAL, overdispersed, np.append(TRUE, np.log(SHAPE))),
    "least squares, uneven noise": Case(LinearRegression(), uneven_noise, holds=False),
    "least squares, uneven noise, robust": Case(LinearRegression(), uneven_noise, robust=True),
    "Poisson, overdispersed": Case(PoissonRegression(), overdispersed, holds=False),
    "Poisson, overdispersed, robust": Case(PoissonRegression(), overdispersed, robust=True),
}


def covered(case, rows, rng):
    """For one simulated data set, whether each parameter's interval holds its true value."""
    X = rng.normal(size=(rows, len(WEIGHTS)))
    z, offset = X @ WEIGHTS + BIAS, None
    if case.has_offset:
        offset = np.log(rng.uniform(0.2, 5, rows))
        z = z + offset
    y = case.draw(rng, z)
    result = dj.fit(case.model, X, y, offset=offset, check=False)
    low, high = result.summary(X, y, offset=offset, robust=case.robust).intervals.T
    return (low <= case.true) & (case.true <= high)


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.intervals", description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--rows", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(argv)
    allowed = FINITE_SAMPLE + 3 * (0.95 * 0.05 / options.runs) ** 0.5
    print("| Model and data | Mean coverage | Lowest | Highest |", "| --- | --- | --- | --- |", sep="\n")
    missed = []
    for name, case in CASES.items():
        rng = np.random.default_rng(options.seed)
        coverage = np.mean([covered(case, options.rows, rng) for _ in range(options.runs)], axis=0)
        print(f"| {name} | {coverage.mean():.1%} | {coverage.min():.1%} | {coverage.max():.1%} |", flush=True)
        if case.holds and abs(coverage - 0.95).max() > allowed:
            missed.append(name)
    for name in missed:
        print(f"The coverage is wrong: {name}")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
