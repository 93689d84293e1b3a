"""A network with 25 hidden units reads handwritten digits, trained by hand-written backpropagation."""

import numpy as np
from matplotlib import pyplot
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import derivjax as dj

X, X_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)

result = dj.fit(dj.models.Network(hidden=(25,)), X, y)
predicted = result.predict(X_test)
accuracy = np.mean(predicted == y_test)
print(f"{accuracy:.1%} of {len(y_test)} held-out digits are read rightly, after {result.steps} steps.")

figure = pyplot.figure(figsize=(9, 3.4), layout="constrained")
left, right = figure.subfigures(1, 2)
dj.plot.loss_curves(result, ax=left.subplots())
left.suptitle("The training loss")
right.suptitle("Held-out digits that it misreads")
cells = right.subplots(2, 4).ravel()
for ax in cells:
    ax.set_axis_off()
for ax, i in zip(cells, np.flatnonzero(predicted != y_test)):
    ax.imshow(X_test[i].reshape(8, 8), cmap="gray_r")
    ax.set_title(f"{y_test[i]} as {predicted[i]}", fontsize="medium")
figure.savefig("digits.png")
