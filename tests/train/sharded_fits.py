"""Fits whose rows are shared among devices. JAX fixes its devices when it starts, so this runs as its own process:

python -m tests.train.sharded_fits OUTPUT                 # on virtual devices
python -m tests.train.sharded_fits OUTPUT ADDRESS INDEX   # as one of two processes
"""

import pickle
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

import derivjax as dj
from derivjax.models import LinearRegression, LogisticRegression, Network, SoftmaxRegression
from tests.train.shared import ADAM, LABELS, SGD, THREE, VALUES, WEIGHTS, X, compilations

OWN = dj.Model(
    lambda w, X, y: ((X @ w - y["value"] * y["times"]) ** 2).mean() / 2,
    lambda w, X, y: X.T @ (X @ w - y["value"] * y["times"]) / len(X),
)
PARTS = {"value": VALUES, "times": THREE}
LOG_COSH = dj.Loss(
    lambda z, y: jnp.logaddexp(z - y, y - z), lambda z, y: jnp.tanh(z - y), lambda z, y: 1 - jnp.tanh(z - y) ** 2
)
STEPS = {"max_steps": 10, "tol": 0}

# Each is a model, its y and its options. There are 61 rows, which no number of devices here divides.
FITS = {
    "least squares": (LinearRegression(l2=1.0), VALUES, {}),
    "logistic": (LogisticRegression(l2=1.0), LABELS, {"sample_weight": WEIGHTS}),
    "sparse softmax": (SoftmaxRegression(l1=2.0, l2=0.1), THREE, {}),
    "own loss": (dj.models.GLM(loss=LOG_COSH), VALUES, {"check": False}),
    "descent": (LinearRegression(), VALUES, {"optimizer": SGD, **STEPS}),
    "network": (Network(hidden=3, l2=1.0), THREE, {**STEPS, "max_steps": 3}),
    "network on batches": (Network(hidden=3, l2=1.0), THREE, {"optimizer": ADAM, "batch_size": 8, **STEPS}),
    "offset": (LogisticRegression(l2=1.0), LABELS, {"offset": VALUES / 3}),
    "own": (OWN, PARTS, {"optimizer": SGD, "init": np.zeros(3), **STEPS}),
}
ACROSS_PROCESSES = ("least squares", "logistic", "network", "network on batches")
ALREADY_SHARDED = ("logistic", "network")  # padded to 64 rows, by rows of weight 0


def fit(name, **where):
    model, y, options = FITS[name]
    result = dj.fit(model, X, y, **options, **where)
    return result.params, result.losses[-1]


def fit_sharded(name):
    """On a mesh with explicit axes, with each process bringing its own rows."""
    sharding = NamedSharding(jax.make_mesh((jax.device_count(),), ("data",)), PartitionSpec("data"))

    def shard(array, mode="edge"):
        padded = np.pad(array, [(0, 3)] + [(0, 0)] * (array.ndim - 1), mode)
        local = np.split(padded, jax.process_count())[jax.process_index()]
        with jax.enable_x64(True):
            return jax.make_array_from_process_local_data(sharding, local)

    model, y, options = FITS[name]
    weights = shard(options.get("sample_weight", np.ones(61)), "constant")
    features, targets = shard(X), shard(y)
    with jax.set_mesh(sharding.mesh):
        result = dj.fit(model, features, targets, **{**options, "sample_weight": weights})
    np.testing.assert_allclose(result.predict_proba(features)[:61], result.predict_proba(X), rtol=1e-12)
    return result.params, result.losses[-1]


def main(output, address=None, index=0):
    if address:
        jax.distributed.initialize(
            address,
            2,
            int(index),
            coordinator_bind_address=address,
            cluster_detection_method="deactivate",
            heartbeat_timeout_seconds=600,
        )
    assert jax.device_count() == (2 if address else 4)
    results = {name: fit(name, devices=jax.devices()) for name in (ACROSS_PROCESSES if address else FITS)}
    results |= {f"{name}, already sharded": fit_sharded(name) for name in ALREADY_SHARDED}
    with compilations() as seen:
        fit("network on batches", devices=jax.device_count(), seed=1)
    assert not seen
    with np.testing.assert_raises_regex(ValueError, "SVM trains on one device"):
        dj.fit(dj.models.SVM(), X, LABELS, devices=2)
    with open(output, "wb") as file:
        pickle.dump(results, file)


if __name__ == "__main__":
    main(*sys.argv[1:])
