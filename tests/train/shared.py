"""Data of one shape and optimisers made once, so that the tests of training share their compilations."""

import contextlib
import re

import jax
import numpy as np
import optax

SGD = optax.sgd(0.1)
ADAM = optax.adam(0.02)

_rng = np.random.default_rng(0)
X = _rng.normal(size=(61, 3))
VALUES = X @ [1.0, -2.0, 0.5] + 3 + 0.3 * _rng.normal(size=61)
LABELS = (X @ [1.0, -2.0, 0.5] + _rng.logistic(size=61) > 0).astype(int)
THREE = np.digitize(VALUES + _rng.normal(size=61), [2, 4])
WEIGHTS = _rng.integers(0, 4, 61).astype(float)


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


def lowered_products(function, *args):
    """Lower for CUDA and TPU, which refuses any call to the host, and assert that each product is in full float32."""
    jitted = jax.jit(function)
    for platform in ("cuda", "tpu"):
        text = jax.export.export(jitted, platforms=[platform])(*args).mlir_module()
        products = re.findall(r"stablehlo\.dot_general.*", text)
        assert all("precision = [HIGHEST, HIGHEST]" in product for product in products)
        assert "f64" not in text
    return products


@contextlib.contextmanager
def compilations():
    """A list that gains an entry whenever XLA compiles."""
    seen = []

    def listen(event, *_, **__):
        if event.endswith("backend_compile_duration"):
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
