"""L1 sets weights to exactly 0, one after another. L2 shrinks them all, and none reaches 0."""

import numpy as np
from matplotlib import pyplot
from sklearn.datasets import load_diabetes

import derivjax as dj

X, y = load_diabetes(return_X_y=True)

lasso = dj.fit(dj.models.LinearRegression(l1=200.0), X, y)
ridge = dj.fit(dj.models.LinearRegression(l2=0.5), X, y)
for name, result in (("L1", lasso), ("L2", ridge)):
    print(f"{name} keeps {np.count_nonzero(result.params.weights)} of 10 features:", result.params.weights.round())

figure, axes = pyplot.subplots(1, 2, figsize=(9, 3.6), sharey=True, layout="constrained")
for ax, penalty in zip(axes, ("l1", "l2")):
    dj.plot.regularisation_path(dj.models.LinearRegression(), X, y, penalty=penalty, ax=ax).set(title=penalty.upper())
axes[0].get_legend().remove()
figure.savefig("l1_and_l2.png")
