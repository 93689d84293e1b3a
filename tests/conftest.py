import atexit
import gc
import importlib.util
import os

# The workers already fill the cores, and waiting threads spin. OpenBLAS, PyTorch and scikit-learn all read this.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Splitting a small program, to compile its parts on several threads, costs more than it gains.
os.environ.setdefault("XLA_FLAGS", "--xla_cpu_parallel_codegen_split_count=1")

import jax
import pytest
from hypothesis import HealthCheck, settings

collect_ignore = ["devices"]  # test_accelerators.py gives them a process of their own
jax.config.update("jax_numpy_rank_promotion", "raise")
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=20, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# A check searches the collector's objects, and need not search those of the libraries.
LIBRARIES = "torch._dynamo pandas scipy.stats sklearn.utils.estimator_checks matplotlib.figure equinox optax"
for library in (*LIBRARIES.split(), "jax.experimental.pallas"):
    if importlib.util.find_spec(library.partition(".")[0]):
        importlib.import_module(library)
SLOW_TO_START = "accelerators benchmarks devices docs examples promises random_programs sweep".split()
gc.freeze()
atexit.register(gc.unfreeze)  # or Triton reports its objects as leaked


@pytest.fixture(scope="module", autouse=True)
def small_caches():
    """Nor those of the traces that earlier files have left in JAX's caches."""
    jax.clear_caches()


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory, worker_id):
    """Real calls compile the same small operations again and again, so the workers share them on disk."""
    folder = tmp_path_factory.getbasetemp()
    shared = folder if worker_id == "master" else folder.parent
    jax.config.update("jax_compilation_cache_dir", str(shared / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """`pytest -m quick` runs the first test of each file, but for the files of whole programs and devices."""
    first_tests = {item.path: item for item in reversed(items)}
    for path, item in first_tests.items():
        if path.stem.removeprefix("test_") not in SLOW_TO_START:
            item.add_marker(pytest.mark.quick)
