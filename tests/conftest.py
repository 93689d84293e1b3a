import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the workers already fill the cores, and waiting threads spin

import jax
from hypothesis import HealthCheck, settings

jax.config.update("jax_numpy_rank_promotion", "raise")
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=20, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
