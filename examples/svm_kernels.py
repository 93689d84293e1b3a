"""An SVM under each kernel, on two interlocking moons that no line separates."""

import numpy as np
from matplotlib import pyplot
from sklearn.datasets import make_moons

import derivjax as dj
from derivjax.kernels import Gaussian, Linear, Polynomial

X, y = make_moons(120, noise=0.15, random_state=0)
X_test, y_test = make_moons(500, noise=0.15, random_state=1)
kernels = {"Linear": Linear(), "Polynomial": Polynomial(degree=3, offset=1.0), "Gaussian": Gaussian(sigma=0.7)}

figure, axes = pyplot.subplots(1, 3, figsize=(10.5, 4.0), sharey=True, layout="constrained")
accuracy = {}
for ax, (name, kernel) in zip(axes, kernels.items()):
    result = dj.fit(dj.models.SVM(kernel=kernel, C=10.0), X, y)
    accuracy[name] = np.mean(result.predict(X_test) == y_test)
    vectors, gap = len(result.model.centres), result.duality_gap
    print(f"{name}: {accuracy[name]:.1%} of new points, {vectors} support vectors, duality gap {gap:.1e}")
    dj.plot.decision_boundary(result, X, y, ax=ax).set(title=f"{name}: {accuracy[name]:.0%} of new points")
figure.savefig("svm_kernels.png")
