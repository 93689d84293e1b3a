import linecache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit

import derivjax as dj

_rng = np.random.default_rng(7)
X = _rng.normal(size=(13, 4))
y = 1.0 * (_rng.random(13) < 0.5)
w = _rng.normal(size=4)
A = _rng.normal(size=(4, 4))


def failure(*args, check=dj.check_grad, **options):
    """The report of a check that must fail."""
    with pytest.raises(dj.DerivativeError) as caught:
        check(*args, **options)
    assert caught.value.report.verdict == "fail", caught.value.report
    return caught.value.report


def opaque(f):
    """`f`, closed to JAX's tracing."""
    return lambda x, *args: f({k: np.asarray(a) for k, a in x.items()} if isinstance(x, dict) else np.asarray(x), *args)


def cell(text, name="<cell>", **names):
    """Runs code as a notebook does, with its source in `linecache` alone."""
    linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
    namespace = {"np": np, "jnp": jnp, "jax": jax, "expit": expit, "X": X, "A": A, "y": y, **names}
    exec(compile(text, name, "exec"), namespace)
    return namespace
