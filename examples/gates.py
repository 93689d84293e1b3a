"""One sigmoid unit makes AND, OR or NOT. XNOR and XOR need a hidden layer, whose weights can also be learned."""

import numpy as np
from matplotlib import pyplot

import derivjax as dj
from derivjax.models import gates

inputs = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])

print("NOT ", gates.NOT([[0], [1]]))
for name in ("AND", "OR", "NOR", "XNOR", "XOR"):
    gate = getattr(gates, name)
    print(f"{name:4}", gate(inputs), "bias first:", *(theta.tolist() for theta in dj.models.to_bias_first(gate.params)))

xor = gates.XOR(inputs)
line = dj.fit(dj.models.LogisticRegression(l2=0.01), inputs, xor)
learned = dj.fit(dj.models.Network(hidden=(2,)), inputs, xor)
print("P(XOR = 1) from one unit:        ", line.predict_proba(inputs)[:, 1].round(2))
print("P(XOR = 1) from two hidden units:", learned.predict_proba(inputs)[:, 1].round(2))

figure, (left, right) = pyplot.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
dj.plot.decision_boundary(learned, inputs, xor, ax=left).set(title="XOR, learned by two hidden units")
dj.plot.loss_curves(learned, ax=right).set(title="Its loss")
figure.savefig("gates.png")
