"""Why logistic regression uses the log loss: squared error on a sigmoid is not convex, and descent can stick."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from matplotlib import pyplot

import derivjax as dj

X = np.array([[0.5]] * 6 + [[8.0]])
y = np.array([1] * 6 + [0])


def squared_loss(w, X, y):
    return jnp.mean((jax.nn.sigmoid(X @ w) - y) ** 2) / 2


def squared_grad(w, X, y):
    h = jax.nn.sigmoid(X @ w)
    return X.T @ ((h - y) * h * (1 - h)) / len(y)  # h (1 - h) vanishes however wrong a confident h is


logistic = dj.models.LogisticRegression(intercept=False)
models = {
    "Squared error": (dj.Model(squared_loss, squared_grad), lambda w: w),
    "Log loss": (logistic, lambda w: dj.Affine(w, np.zeros(()))),
}

weights, sgd = np.linspace(-3, 6, 300)[:, None], optax.sgd(0.5)
figure, axes = pyplot.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
curves, ends = {}, {}
for ax, (name, (model, as_params)) in zip(axes, models.items()):
    curves[name] = np.array(jax.jit(jax.vmap(lambda w, m=model, p=as_params: m.loss(p(w), X, y)))(weights))
    ax.plot(weights, curves[name], color="0.4")
    ends[name] = []
    for start in (-2.0, 2.0):
        result = dj.fit(model, X, y, optimizer=sgd, init=as_params(np.array([start])), max_steps=500, tol=0)
        ends[name].append(jax.tree.leaves(result.params)[0].item())
        ax.plot(ends[name][-1], result.losses[-1], "o" if start < 0 else "x", label=f"descent from w = {start:g}")
        print(f"{name}: from w = {start:g}, descent ends at w = {ends[name][-1]:.3f} with J = {result.losses[-1]:.4f}")
    ax.set(xlabel="w", ylabel="J", title=name)
    ax.legend()
figure.savefig("convexity.png")
