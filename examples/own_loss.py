"""A loss of your own, derived, checked and trained: Student's t regression, which learns to ignore outliers.

With residuals r = X w - y, a scale σ = exp(s), ν degrees of freedom and u = r² / νσ²:

    J     = s + (ν + 1) / 2 · mean(log(1 + u))
    dJ/du = (ν + 1) / (2m (1 + u)),      du/dw = 2 r x / νσ²,      du/ds = -2u
"""

import jax.numpy as jnp
import numpy as np
from matplotlib import pyplot

import derivjax as dj

NU = 3.0


def loss(params, X, y):
    r = X @ params["w"] - y
    u = r**2 / (NU * jnp.exp(2 * params["s"]))
    return params["s"] + (NU + 1) / 2 * jnp.mean(jnp.log1p(u))


def grad(params, X, y):
    r, spread = X @ params["w"] - y, NU * jnp.exp(2 * params["s"])
    u = r**2 / spread
    dJ_du = (NU + 1) / (2 * len(y) * (1 + u))
    return {"w": X.T @ (dJ_du * 2 * r / spread), "s": 1 - 2 * dJ_du @ u}


def first_try(params, X, y):
    """It forgets that J also holds s on its own."""
    right = grad(params, X, y)
    return {"w": right["w"], "s": right["s"] - 1}


rng = np.random.default_rng(0)
x = np.sort(rng.uniform(0, 5, 80))
X, y = np.column_stack([np.ones(80), x]), 1 + 2 * x + rng.normal(0, 0.4, 80)
y[-24::3] -= rng.uniform(7, 12, 8)
start = {"w": np.zeros(2), "s": np.zeros(())}

caught = dj.check_grad(loss, first_try, start, X, y, raise_exception=False)
print(caught, dj.check_grad(loss, grad, start, X, y), sep="\n")

robust = dj.fit(dj.Model(loss, grad, predict=lambda params, X: X @ params["w"]), X, y, init=start)
plain = dj.fit(dj.models.LinearRegression(intercept=False), X, y)
print(f"The slope is 2. Student's t finds {robust.params['w'][1]:.2f}, least squares {plain.params.weights[1]:.2f}.")

figure, ax = pyplot.subplots(figsize=(5.5, 3.6), layout="constrained")
ax.plot(x, y, ".", color="0.4")
ax.plot(x, robust.predict(X), label="Student's t")
ax.plot(x, plain.predict(X), "--", label="least squares")
ax.set(xlabel="x", ylabel="y", title="One row in ten is an outlier")
ax.legend()
figure.savefig("own_loss.png")
