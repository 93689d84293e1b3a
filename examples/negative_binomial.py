"""From a page of notes to a table of results: negative binomial regression of counts, each over its own number of days.

The likelihood is read from negative_binomial.md, whose derivatives are checked as written. The gradient below is typed
from that page, and `fit` checks it against the page's likelihood before it trains.
"""

import pathlib

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import digamma

import derivjax as dj

PAGE = pathlib.Path(__file__).with_suffix(".md")
notes = dj.check_notes(PAGE)
print(notes)
row_loss = dj.load_notes(PAGE).functions["ell"]


def scores(params, X):
    return params["dose"] * X["dose"] + params["bias"] + jnp.log(X["days"])


def loss(params, X, y):
    return jnp.sum(row_loss(scores(params, X), params["s"], y))


def grad(params, X, y):
    mu, r = jnp.exp(scores(params, X)), jnp.exp(params["s"])
    dz = r * (mu - y) / (r + mu)
    ds = r * (digamma(r) - digamma(y + r) + jnp.log1p(mu / r) + (y - mu) / (r + mu))
    return {"dose": dz @ X["dose"], "bias": dz.sum(), "s": ds.sum()}


rng = np.random.default_rng(0)
dose, days = rng.uniform(0, 2, 400), rng.integers(1, 30, 400).astype(float)
mean = days * np.exp(0.2 - 0.5 * dose)
y = rng.negative_binomial(2, 2 / (2 + mean))  # r is 2, so s is 0.69
X = {"dose": dose, "days": days}

result = dj.fit(dj.Model(loss, grad), X, y, init={"dose": 0.0, "bias": 0.0, "s": 0.0})
table = result.summary(X, y)
print(table)

exposure = np.log(days)
plain = dj.fit(dj.models.PoissonRegression(), dose[:, None], y, offset=exposure)
poisson = plain.summary(dose[:, None], y, offset=exposure)
print(f"A Poisson model would claim a standard error of {poisson.standard_errors[0]:.4f} for the dose.")
