"""Gradient descent on the contours of the cost: a small step crawls, and a large one zigzags across the valley."""

import numpy as np
import optax
from matplotlib import pyplot

import derivjax as dj

rng = np.random.default_rng(0)
X = rng.uniform(0, 3, (60, 1))
y = 2 + 1.5 * X[:, 0] + rng.normal(0, 0.4, 60)

model = dj.models.LinearRegression()
start = dj.Affine(weights=np.array([-1.0]), bias=np.array(-1.0))
best = dj.fit(model, X, y)  # the normal equation's solution

results, paths = {}, {}
for alpha in (0.03, 0.42):
    sgd, name = optax.sgd(alpha), f"α = {alpha}"
    runs = [dj.fit(model, X, y, optimizer=sgd, init=start, max_steps=steps, tol=0) for steps in range(1, 51)]
    results[name] = runs[-1]
    paths[name] = np.array([(p.bias, p.weights[0]) for p in [start, *(run.params for run in runs)]])
    print(f"{name}: J = {runs[-1].losses[-1]:.4f} after 50 steps; the minimum is {best.losses[-1]:.4f}")

figure, (left, right) = pyplot.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
theta0, theta1 = np.meshgrid(np.linspace(-1.5, 4.5, 100), np.linspace(-1.5, 5.5, 100))
cost = np.mean((theta0[..., None] + theta1[..., None] * X[:, 0] - y) ** 2, axis=-1) / 2
left.contour(theta0, theta1, cost, levels=np.geomspace(0.1, 30, 10), colors="0.8", linewidths=0.8)
for path in paths.values():
    left.plot(*path.T, ".-", linewidth=0.8)
left.plot(best.params.bias, best.params.weights[0], "k*")
left.set(xlabel="θ0", ylabel="θ1", title="Steps on the contours of J")
dj.plot.loss_curves(results, ax=right).set(title="J after each step")
figure.savefig("descent.png")
