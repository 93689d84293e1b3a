"""A quartic overfits. Adding 1000 θ3² + 1000 θ4² to its cost leaves a quadratic; one λ for all goes on to underfit."""

import numpy as np
from matplotlib import pyplot

import derivjax as dj

m, truth = 5, lambda x: 1 + 2 * x - 0.5 * x**2
x, x_new = np.linspace(0.3, 2.3, m), np.linspace(0, 2.6, 200)
y = truth(x) + np.array([-0.05, 0.15, -0.15, 0.15, -0.05])  # noise, which a quartic through five points follows exactly


def powers(x):
    return x[:, None] ** np.arange(1, 5)[None]


def quartic(l2):
    return dj.fit(dj.models.LinearRegression(l2=l2), powers(x), y)


def error(result, x, y):
    return np.mean((result.predict(powers(x)) - y) ** 2) / 2


free = quartic(0.0)
tamed = quartic(2 * m * np.array([0, 0, 1000, 1000]))  # the penalty is Σ l2 θ² / 2m
print("θ1..θ4, free: ", free.params.weights.round(4))
print("θ1..θ4, tamed:", tamed.params.weights.round(4))

lambdas = np.geomspace(1e-7, 1e6, 40)
fits = [quartic(lam) for lam in lambdas]
training = np.array([error(result, x, y) for result in fits])
unseen = np.array([error(result, x_new, truth(x_new)) for result in fits])
print(f"The best λ is {lambdas[unseen.argmin()]:.2g}. At λ = 1e6 only θ0 is left: {fits[-1].params.bias:.3f}")

figure, (left, right) = pyplot.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
left.plot(x, y, "ko", zorder=3)
for name, result in {"no penalty": free, "+ 1000 θ3² + 1000 θ4²": tamed, "λ = 1e6": fits[-1]}.items():
    left.plot(x_new, result.predict(powers(x_new)), label=name)
left.set(xlabel="x", ylabel="y", title="Three quartics")
right.loglog(lambdas, training, "k--", label="on the training points")
right.loglog(lambdas, unseen, "k", label="against the true curve")
right.set(ylim=(1e-3, 1), xlabel="λ", ylabel="squared error / 2", title="From overfitting to underfitting")
left.legend()
right.legend()
figure.savefig("quartic.png")
